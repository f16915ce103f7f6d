"""The schema."""

from sqlalchemy import ForeignKeyConstraint, create_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

from provsql_py.integrations.sqlalchemy import RandomVariable, RandomVariableType

# The server is the one that PGHOST, PGUSER and libpq's other variables name.
engine = create_engine("postgresql+psycopg://")


class Base(DeclarativeBase):
    pass


class Arm(Base):
    __tablename__ = "arm"

    experiment: Mapped[str] = mapped_column(primary_key=True)
    name: Mapped[str] = mapped_column(primary_key=True)
    rate: Mapped[RandomVariable] = mapped_column(RandomVariableType)


class Visit(Base):
    __tablename__ = "visit"
    __table_args__ = (ForeignKeyConstraint(["experiment", "arm"], [Arm.experiment, Arm.name]),)

    id: Mapped[int] = mapped_column(primary_key=True)
    experiment: Mapped[str] = mapped_column(index=True)
    arm: Mapped[str]
    converted: Mapped[bool]
