"""Adapters for psycopg, SQLAlchemy, Alembic and Django, and pictures.

These run in the application, not in the server. The adapters import neither numpy nor the engine.
"""

from provsql_py.integrations.notices import ProvsqlWarning
from provsql_py.integrations.values import Event, Proposal, RandomVariable

__all__ = ["Event", "Proposal", "ProvsqlWarning", "RandomVariable"]
