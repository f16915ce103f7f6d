"""Rewrites a query over uncertain rows into plain SQL that also builds each answer's event.

The rewritten query returns every row that is an answer in some possible world, with the event that
it is one. Only the clauses and the Boolean structure of a query are taken apart. All else is
copied as the user wrote it, and PostgreSQL itself is asked for its type.
"""
