"""Four ways to run a workload, each on a backend of its own."""

import ast
import csv
import io
import subprocess
import time
from contextlib import contextmanager
from functools import cache

import django
import sqlalchemy as sa
from django.conf import settings
from django.db import connection as django_connection
from django.db import models, transaction
from psycopg.conninfo import conninfo_to_dict

from benchmarks.harness import connect, cpu_seconds
from provsql_py.integrations.catalog import signatures
from provsql_py.integrations.django.expressions import expression_class, field_for
from provsql_py.integrations.psycopg import register
from provsql_py.integrations.sqlalchemy import func
from provsql_py.server.postgres import embedded_programs

_OPERATORS = {ast.Add: "rv_add", ast.Sub: "rv_sub", ast.Mult: "rv_mul", ast.Gt: "rv_cmp_gt"}
_parse = cache(lambda call: ast.parse(call, mode="eval").body)


class Interface:
    """A subclass says how to `execute` SQL, `select` an expression and `insert` values."""

    speaks_sql = False

    def __init__(self):
        [(self.backend,)] = self.rows(self.execute("SELECT pg_backend_pid()"))

    def clock(self):
        """The processor time of client and backend."""
        return time.process_time() + cpu_seconds(self.backend)

    def rows(self, result):
        return result

    @contextmanager
    def rolled_back(self):
        self.execute("BEGIN")
        try:
            yield
        finally:
            self.execute("ROLLBACK")

    def run(self, workload):
        if workload.sql and (self.speaks_sql or not workload.call):
            return self.execute(workload.sql)
        return self.select(workload.table, _parse(workload.call))

    def build(self, node, table):
        """A parsed call in this interface's own terms."""
        match node:
            case ast.Name(name):
                return self.column(table, name)
            case ast.Constant(value):
                return self.constant(value)
            case ast.List(items):
                return self.array([self.build(item, table) for item in items])
            case ast.BinOp(left, operator, right) | ast.Compare(left, [operator], [right]):
                function, arguments = _OPERATORS[type(operator)], [left, right]
            case ast.Call(ast.Name(function), arguments):
                pass
        return self.call(function, [self.build(argument, table) for argument in arguments])

    def constant(self, value):
        return value

    def array(self, items):
        return items


class _Sql(Interface):
    speaks_sql = True

    def column(self, table, name):
        return name

    def array(self, items):
        return f"ARRAY[{', '.join(items)}]"

    def call(self, function, arguments):
        return f"provsql.{function}({', '.join(arguments)})"

    def statement(self, table, node):
        if isinstance(node, ast.Call) and signatures()[node.func.id].columns:
            return f"SELECT result.* FROM {table}, {self.build(node, table)} result"
        return f"SELECT {self.build(node, table)} FROM {table}"


class Psql(_Sql):
    name = "psql"
    _END = "end of result:"

    def __init__(self, dsn):
        command = [embedded_programs().program("psql"), "-Xqt", "--csv", "--pset=null=NULL", dsn]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
        self.process = subprocess.Popen(command, text=True, **pipes)
        super().__init__()

    def clock(self):
        return cpu_seconds(self.process.pid) + cpu_seconds(self.backend)

    def constant(self, value):
        return repr(value)

    def execute(self, sql, data=""):
        self.process.stdin.write(f"{sql};\n{data}\\echo {self._END} :ERROR :LAST_ERROR_MESSAGE\n")
        self.process.stdin.flush()
        lines = []
        for line in self.process.stdout:
            if line.startswith(f"{self._END} false"):
                return "".join(lines)
            if line.startswith(self._END):
                raise RuntimeError(line.removeprefix(f"{self._END} true").strip())
            lines.append(line)
        raise RuntimeError("psql has ended")

    def rows(self, result):
        csv.field_size_limit(2**31)
        return list(csv.reader(io.StringIO(result)))

    def select(self, table, node):
        return self.execute(self.statement(table, node))

    def insert(self, column, values):
        lines = "".join(f"{value}\n" for value in values)
        self.execute(f"COPY inserted ({column}) FROM STDIN", lines + "\\.\n")


class Psycopg(_Sql):
    name = "psycopg"

    def __init__(self, dsn):
        self.connection = connect(dsn)
        register(self.connection)
        super().__init__()

    def constant(self, value):
        self.parameters.append(value)
        return "%s"

    def execute(self, sql, parameters=None):
        cursor = self.connection.execute(sql, parameters)
        return cursor.fetchall() if cursor.description else []

    def select(self, table, node):
        self.parameters = []
        return self.execute(self.statement(table, node), self.parameters)

    def insert(self, column, values):
        with self.connection.cursor().copy(f"COPY inserted ({column}) FROM STDIN") as copy:
            for value in values:
                copy.write_row((value,))


class SqlAlchemy(Interface):
    name = "SQLAlchemy"

    def __init__(self, dsn):
        options = {"connect_args": conninfo_to_dict(dsn), "isolation_level": "AUTOCOMMIT"}
        self.connection = sa.create_engine("postgresql+psycopg://", **options).connect()
        self.table = cache(
            lambda name: sa.Table(name, sa.MetaData(), autoload_with=self.connection)
        )
        super().__init__()

    def column(self, table, name):
        return self.table(table).c[name]

    def call(self, function, arguments):
        return getattr(func, function)(*arguments)

    def execute(self, sql):
        result = self.connection.exec_driver_sql(sql)
        return result.all() if result.returns_rows else []

    def select(self, table, node):
        statement = sa.select(self.build(node, table)).select_from(self.table(table))
        return self.connection.execute(statement).all()

    def insert(self, column, values):
        self.connection.execute(self.table("inserted").insert(), [{column: v} for v in values])


class Django(Interface):
    name = "Django"

    def __init__(self, dsn):
        options = conninfo_to_dict(dsn)
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
        settings.configure(DATABASES={"default": database | {"OPTIONS": options}})
        django.setup()
        self.model = cache(self._model)
        super().__init__()

    @contextmanager
    def rolled_back(self):
        with transaction.atomic():
            yield
            transaction.set_rollback(True)

    def _model(self, table):
        columns = self.execute(
            f"""SELECT attname, regexp_replace(format_type(atttypid, NULL),
                                               '^(random_variable|event|proposal)', 'provsql.\\1')
                FROM pg_attribute WHERE attrelid = '{table}'::regclass AND attnum > 0 ORDER BY attnum"""
        )
        fields = {name: field_for(sql_type) for name, sql_type in columns}
        fields[columns[0][0]].primary_key = True
        meta = type("Meta", (), {"app_label": "survey", "db_table": table})
        return type(table, (models.Model,), {"__module__": __name__, "Meta": meta, **fields})

    def column(self, table, name):
        return models.F(name)

    def constant(self, value):
        return models.Value(value) if isinstance(value, str) else value

    def call(self, function, arguments):
        self.aggregates |= signatures()[function].aggregate
        return expression_class(function)(*arguments)

    def execute(self, sql):
        with django_connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def select(self, table, node):
        self.aggregates = False
        expression, rows = self.build(node, table), self.model(table).objects
        if self.aggregates:
            return [(rows.aggregate(answer=expression)["answer"],)]
        return list(rows.values_list(expression))

    def insert(self, column, values):
        model = self.model("inserted")
        model.objects.bulk_create([model(id=0, **{column: v}) for v in values], batch_size=1000)
