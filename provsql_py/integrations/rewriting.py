"""psycopg cursors that send each query through `provsql.rewrite` before they run it."""

import re
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import aclosing
from typing import Any, Self

from psycopg import AsyncCursor, Cursor
from psycopg._queries import PostgresQuery
from psycopg.abc import Params
from psycopg.adapt import Transformer
from psycopg.rows import scalar_row

_REWRITE = "SELECT provsql.rewrite(%s, %s::pg_catalog.oid[]::pg_catalog.regtype[])"
_MARKS = re.compile(r"--[^\n\r]*|/\*|\w+")
_COMMENT_MARKS = re.compile(r"/\*|\*/")


def _is_query(statement: str) -> bool:
    """Whether the first word outside comments, which may nest, starts a query."""
    depth = position = 0
    while mark := (_COMMENT_MARKS if depth else _MARKS).search(statement, position):
        position = mark.end()
        depth += (mark[0] == "/*") - (mark[0] == "*/")
        if mark[0][0].isalpha():
            return mark[0].lower() in ("select", "with", "table", "values")
    return False


class _Rewriting:
    """The query is rewritten with its placeholders, so parameters never become SQL."""

    _original = _rewritten = b""

    def _question(self: Any, query: Any, params: Params | None) -> list[Any] | None:
        """The arguments of `rewrite`, or None for a statement that runs as it is."""
        converted = PostgresQuery(Transformer(self))
        converted.convert(query, params)
        self._original = self._rewritten = converted.query
        text = converted.query.decode(self.connection.info.encoding)
        return [text, list(map(str, converted.types))] if _is_query(text) else None

    def _take(self: Any, answer: str) -> None:
        self._rewritten = answer.encode(self.connection.info.encoding)

    def _convert_query(self, query: Any, params: Params | None = None) -> PostgresQuery:
        converted: PostgresQuery = super()._convert_query(query, params)  # type: ignore[misc]
        if converted.query == self._original:
            converted.query = self._rewritten
        return converted


class RewritingCursor(_Rewriting, Cursor[Any]):
    """Answers queries over uncertain rows. Other statements run unchanged."""

    def _rewrite(self, query: Any, params: Params | None) -> None:
        if question := self._question(query, params):
            with Cursor(self.connection, row_factory=scalar_row) as cursor:
                self._take(cursor.execute(_REWRITE, question).fetchall()[0])

    def execute(self, query: Any, params: Params | None = None, **options: Any) -> Self:
        self._rewrite(query, params)
        return super().execute(query, params, **options)

    def executemany(self, query: Any, params_seq: Iterable[Params], **options: Any) -> None:
        if rows := list(params_seq):
            self._rewrite(query, rows[0])
        super().executemany(query, rows, **options)

    def stream(self, query: Any, params: Params | None = None, **options: Any) -> Iterator[Any]:
        self._rewrite(query, params)
        yield from super().stream(query, params, **options)


class AsyncRewritingCursor(_Rewriting, AsyncCursor[Any]):
    """`RewritingCursor`, for an asynchronous connection."""

    async def _rewrite(self, query: Any, params: Params | None) -> None:
        if question := self._question(query, params):
            async with AsyncCursor(self.connection, row_factory=scalar_row) as cursor:
                await cursor.execute(_REWRITE, question)
                self._take((await cursor.fetchall())[0])

    async def execute(self, query: Any, params: Params | None = None, **options: Any) -> Self:
        await self._rewrite(query, params)
        return await super().execute(query, params, **options)

    async def executemany(self, query: Any, params_seq: Iterable[Params], **options: Any) -> None:
        if rows := list(params_seq):
            await self._rewrite(query, rows[0])
        await super().executemany(query, rows, **options)

    async def stream(
        self, query: Any, params: Params | None = None, **options: Any
    ) -> AsyncIterator[Any]:
        await self._rewrite(query, params)
        async with aclosing(super().stream(query, params, **options)) as rows:  # type: ignore[type-var]
            async for row in rows:
                yield row
