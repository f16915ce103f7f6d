"""The migration operation."""

from typing import Any

from django.contrib.postgres.operations import CreateExtension


class ProvsqlExtension(CreateExtension):
    """Creates the extension, and PL/Python, which it needs. Reversed, it drops only ours."""

    def __init__(self) -> None:
        super().__init__("provsql_py")

    def database_forwards(self, *arguments: Any, **keywords: Any) -> None:
        CreateExtension("plpython3u").database_forwards(*arguments, **keywords)
        super().database_forwards(*arguments, **keywords)
