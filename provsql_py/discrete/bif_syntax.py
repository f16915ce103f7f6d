"""The grammar of the Bayesian Interchange Format: text to declarations, with no arithmetic."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from provsql_py import runtime
from provsql_py.discrete.document import invalid, shown
from provsql_py.errors import InvalidArgument

_COMMENT = r"//[^\n]*+|/\*.*?\*/"
_QUOTED = r'"[^"\n]*+"'
_SLASH = r"/(?![/*])"


def _pattern(text: str) -> re.Pattern[str]:
    return re.compile(text, re.DOTALL | re.IGNORECASE)


_GAP = _pattern(rf"(?:\s++|{_COMMENT})*+")
_KEYWORD = _pattern(r"[a-z]++")
_COUNT = _pattern(r"[0-9]{1,9}+")
_PROPERTY = _pattern(r'property\b(?:"[^"]*+"|[^;"{}]|\{[^;{}]*+\})*+;')
_NAME = _pattern(rf'{_QUOTED}|(?:[^\s,;"{{}}()|/]|{_SLASH})++')
_STATE = _pattern(rf'{_QUOTED}|(?:[^\s,;"{{}}/]|{_SLASH})++')
_ROW_STATE = _pattern(rf'{_QUOTED}|(?:[^\s,;"{{}}()/]|{_SLASH}|\([^\s,;()]*+\))++')
_NUMBER = _pattern(r"[-+]?+(?:[0-9]++\.?+[0-9]*+|\.[0-9]++)(?:e[-+]?+[0-9]{1,6}+)?+(?=[\s,;/])")


class Words(NamedTuple):
    """A list of names. Commas part its groups; some writers use only spaces."""

    groups: list[list[str]]

    def split(self, count: int) -> list[str]:
        """The names, reading spaces as separators only if that is what makes `count` of them."""
        if len(self.groups) == 1 and len(self.groups[0]) == count:
            return self.groups[0]
        return [" ".join(group) for group in self.groups]


class Variable(NamedTuple):
    """A `variable` block."""

    place: str
    name: str
    states: list[str]


class Entry(NamedTuple):
    """A statement of a `probability` block: a labelled row, `default` or `table`."""

    place: str
    key: Words | str
    numbers: list[str]


class Probability(NamedTuple):
    """A `probability` block. The child is the first of its names."""

    place: str
    names: list[str]
    entries: list[Entry]


class Parser:
    """A cursor over a file, which knows its line."""

    def __init__(self, text: str) -> None:
        self.network = "unknown"
        self._text = re.sub(r"\r\n?", "\n", text.removeprefix("\ufeff"))
        self._at = self._counted_to = 0
        self._line = 1
        self._take(_GAP)

    def blocks(self) -> Iterator[Variable | Probability]:
        """The file's declarations, in order."""
        while self._at < len(self._text):
            place = self._place()
            keyword = self._keyword("network", "variable", "probability")
            if keyword == "network":
                self.network = " ".join(self._words(_NAME, "{").split(1)) or self.network
                while self._in_block():
                    self._keyword("property")
            elif keyword == "variable":
                yield self._variable(place)
            else:
                yield self._probability(place)
            self._accept(";")

    def _variable(self, place: str) -> Variable:
        name = " ".join(self._words(_NAME, "{").split(1))
        states = None
        while self._in_block():
            if states is not None:
                raise self._unexpected('a property or "}"')
            self._keyword("type")
            self._keyword("discrete")
            self._expect("[")
            if (count := self._take(_COUNT)) is None:
                raise self._unexpected("the number of states")
            self._expect("]")
            self._expect("{")
            states = self._words(_STATE, "}").split(int(count))
            if len(states) != int(count):
                raise invalid(
                    place, f"{shown(name)} declares {count} states and lists {len(states)}"
                )
            self._accept(";")
        if not states:
            raise invalid(place, f"{shown(name)} has no states")
        return Variable(place, name, states)

    def _probability(self, place: str) -> Probability:
        self._expect("(")
        names = []
        while not self._accept(")"):
            names.append(self._word(_NAME, ")"))
            self._accept(
                "|" if len(names) == 1 and not self._text.startswith(",", self._at) else ","
            )
        self._expect("{")
        entries = []
        while self._in_block():
            at = self._place()
            labelled = self._accept("(")
            key = self._words(_ROW_STATE, ")") if labelled else self._keyword("table", "default")
            entries.append(Entry(at, key, self._numbers()))
        return Probability(place, names, entries)

    def _numbers(self) -> list[str]:
        numbers = []
        while not self._accept(";"):
            if (number := self._take(_NUMBER)) is None:
                raise self._unexpected('a probability or ";"')
            numbers.append(number)
            self._accept(",")
        return numbers

    def _in_block(self) -> bool:
        """Pass over properties, and over the closing brace if it is next."""
        while self._take(_PROPERTY):
            pass
        return not self._accept("}")

    def _words(self, pattern: re.Pattern[str], closer: str) -> Words:
        groups: list[list[str]] = [[]]
        while not self._accept(closer):
            groups[-1].append(self._word(pattern, closer))
            if self._accept(","):
                groups.append([])
        return Words([group for group in groups if group])

    def _word(self, pattern: re.Pattern[str], closer: str) -> str:
        if (word := self._take(pattern)) is None:
            raise self._unexpected(f'a name or "{closer}"')
        return word.strip('"')

    def _keyword(self, *allowed: str) -> str:
        match = _KEYWORD.match(self._text, self._at)
        if not match or match[0].lower() not in allowed:
            raise self._unexpected(" or ".join(map(shown, allowed)))
        self._skip_to(match.end())
        return match[0].lower()

    def _expect(self, mark: str) -> None:
        if not self._accept(mark):
            raise self._unexpected(shown(mark))

    def _accept(self, mark: str) -> bool:
        found = self._text.startswith(mark, self._at)
        if found:
            self._skip_to(self._at + 1)
        return found

    def _take(self, pattern: re.Pattern[str]) -> str | None:
        runtime.poll()
        match = pattern.match(self._text, self._at)
        if match:
            self._skip_to(match.end())
        return match[0] if match else None

    def _skip_to(self, position: int) -> None:
        gap = _GAP.match(self._text, position)
        self._at = gap.end() if gap else position

    def _place(self) -> str:
        self._line += self._text.count("\n", self._counted_to, self._at)
        self._counted_to = self._at
        return f"BIF line {self._line}"

    def _unexpected(self, expected: str) -> InvalidArgument:
        ahead = self._text[self._at : self._at + 30].partition("\n")[0]
        found = shown(ahead) if ahead else "the end of the file"
        return invalid(self._place(), f"expected {expected}, found {found}")
