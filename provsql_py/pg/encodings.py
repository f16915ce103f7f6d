"""Text for databases and clients whose encoding is not UTF-8."""

import re

_PLAIN = str.maketrans(
    {"…": "...", "·": ".", "±": "+-", "≤": "<=", "≥": ">=", "│": "|", "𝟘": "0", "𝟙": "1"}
    | {"⊕": "+", "⊗": "*", "⊖": "-"}
    | dict.fromkeys("▌▋▊▉█", "#")
    | dict.fromkeys("▏▎▍", " ")
)
_LEXEME = re.compile(
    r"""\b[eE]'(?:[^'\\]|\\.|'')*'|'(?:[^']|'')*'|"(?:[^"]|"")*"|/\*.*?\*/|[\w\x80-\U0010ffff]+""",
    re.DOTALL,
)
_NOT_ASCII = re.compile(r"[^\x00-\x7f]")


def plain(text: str) -> str:
    """Our own symbols in ASCII, which every encoding has."""
    return text.translate(_PLAIN).replace("δ(", "delta(")


def escaped(sql: str) -> str:
    """The same query in ASCII. PL/Python sends a query as UTF-8, whatever the database's encoding."""
    return _LEXEME.sub(lambda match: _escaped_lexeme(match[0]), sql)


def _escaped_lexeme(text: str) -> str:
    if text.isascii():
        return text
    if text.startswith(("/*", "e'", "E'")):
        return _NOT_ASCII.sub(lambda match: f"\\U{ord(match[0]):08x}", text)
    if text[0] not in "'\"":
        text = f'"{text.encode().lower().decode()}"'  # PostgreSQL folds the case of ASCII only
    text = text.replace("\\", "\\\\")
    return " U&" + _NOT_ASCII.sub(lambda match: f"\\+{ord(match[0]):06x}", text)
