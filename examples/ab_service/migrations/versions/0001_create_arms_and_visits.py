"""Create arms and visits"""

import sqlalchemy as sa
from alembic import op

import provsql_py.integrations.alembic  # noqa: F401
from provsql_py.integrations.sqlalchemy import RandomVariableType

revision = "0001"
down_revision = None


def upgrade():
    op.create_provsql()
    op.create_table(
        "arm",
        sa.Column("experiment", sa.String(), nullable=False),
        sa.Column("name", sa.String(), nullable=False),
        sa.Column("rate", RandomVariableType(), nullable=False),
        sa.PrimaryKeyConstraint("experiment", "name"),
    )
    op.create_table(
        "visit",
        sa.Column("id", sa.Integer(), nullable=False),
        sa.Column("experiment", sa.String(), nullable=False),
        sa.Column("arm", sa.String(), nullable=False),
        sa.Column("converted", sa.Boolean(), nullable=False),
        sa.ForeignKeyConstraint(
            ["experiment", "arm"],
            ["arm.experiment", "arm.name"],
        ),
        sa.PrimaryKeyConstraint("id"),
    )
    op.create_index(op.f("ix_visit_experiment"), "visit", ["experiment"], unique=False)


def downgrade():
    op.drop_index(op.f("ix_visit_experiment"), table_name="visit")
    op.drop_table("visit")
    op.drop_table("arm")
    op.drop_provsql()
