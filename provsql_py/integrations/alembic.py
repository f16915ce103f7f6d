"""Alembic: import this module in `env.py`.

That adds `op.create_provsql()`, `op.upgrade_provsql()` and `op.drop_provsql()`, and teaches
autogenerate our column types and what in the database is ours.
"""

from typing import Any, Literal

import sqlalchemy as sa
from alembic.autogenerate import comparators, renderers
from alembic.autogenerate.api import AutogenContext
from alembic.operations import MigrateOperation, Operations, ops
from alembic.util import DispatchPriority

from provsql_py.integrations.sqlalchemy.types import RandomVariableArray, ValueType

_OUR_TABLES = """
SELECT c.relname FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
WHERE n.nspname = 'provsql' AND pg_catalog.pg_table_is_visible(c.oid)
"""
_STATE = """
SELECT pg_catalog.to_regtype('provsql.random_variable') IS NOT NULL, EXISTS (
  SELECT FROM pg_catalog.pg_attribute a
  JOIN pg_catalog.pg_class c ON c.oid = a.attrelid JOIN pg_catalog.pg_type t ON t.oid = a.atttypid
  WHERE t.typnamespace = pg_catalog.to_regnamespace('provsql') AND c.relnamespace <> t.typnamespace)
"""


class _ExtensionOp(MigrateOperation):
    statement: str

    def to_diff_tuple(self) -> tuple[str]:
        return (self.statement,)


@Operations.register_operation("create_provsql")
class CreateProvsqlOp(_ExtensionOp):
    statement = "CREATE EXTENSION IF NOT EXISTS provsql_py CASCADE"

    def __init__(self, already_there: bool = False) -> None:
        self.already_there = already_there

    @classmethod
    def create_provsql(cls, operations: Operations) -> None:
        """Create the extension, and PL/Python, unless the database has them."""
        operations.invoke(cls())

    def reverse(self) -> MigrateOperation:
        """Nothing, where something else made the extension and may still need it."""
        return ops.ModifyTableOps("", []) if self.already_there else DropProvsqlOp()


@Operations.register_operation("drop_provsql")
class DropProvsqlOp(_ExtensionOp):
    statement = "DROP EXTENSION IF EXISTS provsql_py"

    @classmethod
    def drop_provsql(cls, operations: Operations) -> None:
        """Drop the extension. PostgreSQL refuses while a column has one of its types."""
        operations.invoke(cls())


@Operations.register_operation("upgrade_provsql")
class UpgradeProvsqlOp(_ExtensionOp):
    def __init__(self, version: str | None) -> None:
        target = "" if version is None else ' TO "{}"'.format(version.replace('"', '""'))
        self.statement = "ALTER EXTENSION provsql_py UPDATE" + target

    @classmethod
    def upgrade_provsql(cls, operations: Operations, version: str | None = None) -> None:
        """Update the extension to a version, by default the one that the server has installed."""
        operations.invoke(cls(version))


@Operations.implementation_for(_ExtensionOp)
def _run(operations: Operations, operation: _ExtensionOp) -> None:
    operations.execute(operation.statement)


@renderers.dispatch_for(CreateProvsqlOp)
@renderers.dispatch_for(DropProvsqlOp)
def _render_operation(context: AutogenContext, operation: _ExtensionOp) -> str:
    context.imports.add(f"import {__name__}  # noqa: F401")
    verb = "create" if isinstance(operation, CreateProvsqlOp) else "drop"
    return f"{context.opts['alembic_module_prefix'] or ''}{verb}_provsql()"


def _is_ours(kind: object) -> bool:
    return isinstance(kind, ValueType | RandomVariableArray)


@comparators.dispatch_for("autogenerate", qualifier="postgresql", priority=DispatchPriority.FIRST)
def _before_comparing(context: AutogenContext, _: ops.UpgradeOps) -> Any:
    """Adds our hooks to those that `env.py` gave, if it gave any."""
    assert context.connection is not None
    visible = set(context.connection.scalars(sa.text(_OUR_TABLES)))
    declared = {table.name for table in context.sorted_tables if "provsql" in table.columns}

    def include_name(name: str | None, kind: str, parents: dict[str, Any]) -> bool:
        if kind == "table":  # on the search path, our tables pass for the default schema's
            return parents["schema_name"] is not None or name not in visible
        if kind == "column":  # the one that add_provenance() adds
            return name != "provsql" or parents["table_name"] in declared
        return (kind, name) != ("schema", "provsql")

    theirs = context.opts.get("render_item")

    def render_item(kind: str, item: Any, context: AutogenContext) -> str | Literal[False]:
        if theirs and (rendered := theirs(kind, item, context)) is not False:
            return rendered
        if kind != "type" or not _is_ours(item):
            return False
        context.imports.add(f"from provsql_py.integrations.sqlalchemy import {type(item).__name__}")
        return repr(item)

    context._name_filters.append(include_name)
    context.opts["render_item"] = render_item


@comparators.dispatch_for("autogenerate", qualifier="postgresql", priority=DispatchPriority.LAST)
def _after_comparing(context: AutogenContext, upgrade: ops.UpgradeOps) -> Any:
    """The migration that adds our first column creates the extension, wherever it is later run."""
    assert context.connection is not None
    kinds = [column.type for table in context.sorted_tables for column in table.columns]
    if upgrade.ops and any(_is_ours(getattr(kind, "item_type", kind)) for kind in kinds):
        installed, used = context.connection.execute(sa.text(_STATE)).one()
        if not used:
            upgrade.ops.insert(0, CreateProvsqlOp(installed))
