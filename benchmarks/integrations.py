"""The same queries through psql and through each adapter, as ratios to psql."""

import re
import subprocess
from collections import defaultdict

import django
import sqlalchemy as sa
from django.conf import settings
from django.db import models
from psycopg.conninfo import conninfo_to_dict

from benchmarks.harness import Table, best_of, check, connect, server
from provsql_py.integrations import django as expressions
from provsql_py.integrations.psycopg import register
from provsql_py.integrations.sqlalchemy import func
from provsql_py.server.postgres import embedded

QUERY = """SELECT provsql.expected(provsql.normal(0, {0}, 'mu'), provsql.and_agg(
  provsql.observe(provsql.normal(provsql.normal(0, {0}, 'mu'), 1), x))) FROM {1}"""
# Rows, statements timed in a turn, and the most that an adapter may take against psql.
SIZES = {"small": (10, 100, 3), "large": (200_000, 2, 1.2)}
TURNS = 4


def through_psql(dsn, table, spreads):
    """psql's own timer, which leaves out starting it."""
    script = "\\timing on\n" + "".join(QUERY.format(spread, table) + ";\n" for spread in spreads)
    command = [embedded().program("psql"), "-XAtq", "--set=ON_ERROR_STOP=1", dsn]
    output = subprocess.check_output(command, input=script, text=True)
    timings = re.findall(r"^(\S+)\nTime: ([\d.]+) ms", output, re.MULTILINE)
    return min(float(ms) for _, ms in timings) / 1000, float(timings[-1][0])


def fastest(ask, spreads):
    waiting = iter(spreads)
    return best_of(lambda: ask(next(waiting)), len(spreads))


def adapters(connection, engine, table):
    """For each adapter, a function from the prior's spread to the posterior mean."""
    column = sa.table(table, sa.column("x", sa.Double)).c.x
    meta = type("Meta", (), {"app_label": "benchmark", "db_table": table})
    members = {"__module__": __name__, "Meta": meta, "x": models.FloatField(primary_key=True)}
    model = type(table, (models.Model,), members)

    def with_psycopg(spread):
        return connection.execute(QUERY.format("%(s)s", table), {"s": spread}).fetchone()[0]

    def with_sqlalchemy(spread):
        mu = func.normal(0, spread, "mu")
        evidence = func.and_agg(func.observe(func.normal(mu, 1), column))
        return engine.scalar(sa.select(func.expected(mu, evidence)))

    def with_django(spread):
        mu = expressions.Normal(0, spread, name="mu")
        evidence = expressions.AndAgg(expressions.Observe(expressions.Normal(mu, 1), "x"))
        return model.objects.aggregate(mean=expressions.Expected(mu, evidence))["mean"]

    return {"psycopg": with_psycopg, "SQLAlchemy": with_sqlalchemy, "Django": with_django}


def main():
    with server() as dsn, connect(dsn) as connection:
        register(connection)
        options = conninfo_to_dict(dsn)
        engine = sa.create_engine("postgresql+psycopg://", connect_args=dict(options))
        database = {"ENGINE": "django.db.backends.postgresql", "NAME": options.pop("dbname")}
        settings.configure(DATABASES={"default": database | {"OPTIONS": options}})
        django.setup()
        report = Table()
        for table, (rows, repeats, target) in SIZES.items():
            connection.execute(
                f"CREATE TABLE {table} AS SELECT 3 + sin(i) AS x FROM generate_series(1, {rows}) i"
            )
            (total,) = connection.execute(f"SELECT sum(x) FROM {table}").fetchone()
            best = defaultdict(lambda: float("inf"))
            with engine.connect() as borrowed:
                asks = adapters(connection, borrowed, table)
                # The clients take turns, so that a busy moment falls on all of them.
                for turn in range(TURNS):
                    # A new prior for each statement, so that no posterior is cached.
                    spreads = [1.5 + turn * repeats + step for step in range(repeats)]
                    timings = {"psql": through_psql(dsn, table, spreads)}
                    timings |= {name: fastest(ask, spreads) for name, ask in asks.items()}
                    for name, (seconds, answer) in timings.items():
                        check(name, answer, total / (rows + spreads[-1] ** -2))
                        best[name] = min(best[name], seconds)
            for name in asks:
                report.at_most(f"{rows:,} rows, {name}", best[name], "psql", best["psql"], target)


if __name__ == "__main__":
    main()
