"""Prints the table of families in docs/language.md."""

from provsql_py import families


def table() -> str:
    """A Markdown row for each family."""
    lines = ["| Constructor | Law | Parameters |", "|---|---|---|"]
    for family in map(families.get, families.names()):
        names = ", ".join(parameter.name for parameter in family.parameters)
        calls = ", ".join(f"`{name}({names})`" for name in (family.name, *family.aliases))
        domains = [f"`{p.name}` {p.domain.description}" for p in family.parameters]
        demands = "; ".join(filter(None, (", ".join(domains), family.constraint)))
        lines.append(f"| {calls} | {family.label} | {demands} |")
    return "\n".join(lines)


if __name__ == "__main__":
    print(table())
