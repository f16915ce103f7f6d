"""The text form of a gate, and keeping values small as they grow."""

from collections import Counter

import numpy as np

from provsql_py.circuit import gates, storage
from provsql_py.circuit.columns import number_text
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import name_of
from provsql_py.circuit.reading import parse
from provsql_py.circuit.walking import walk

# A longer value is looked at by `compact`. A wide one, such as one row of a regression, stays
# inline up to _WIDE_BYTES, since rows fold into a plate only while they carry their own gates.
INLINE_BYTES = 2048
_WIDE_BYTES = 131_072
_INLINE_DEPTH = 96
_REPEATED_BYTES = 80
_DEPTH_STEPS = bytes({40: 1, 41: 255}.get(byte, 0) for byte in range(256))


def write(root: Gate) -> str:
    """Text that `parse` reads as this gate. What is shared is written once, inside `let`."""
    order = walk([root])
    uses = Counter(arg for gate in order for arg in gate.args)
    texts: dict[Gate, str] = {}
    definitions: list[str] = []
    for gate in order:
        text = _spell(gate, [texts[arg] for arg in gate.args])
        # Long texts are set aside too, or a chain would be copied once for each of its steps.
        if gate is not root and len(text) > (_REPEATED_BYTES if uses[gate] > 1 else INLINE_BYTES):
            definitions.append(text)
            text = f"^{len(definitions) - 1}"
        texts[gate] = text
    return f"let({','.join(definitions)},{texts[root]})" if definitions else texts[root]


def _spell(gate: Gate, args: list[str]) -> str:
    op, data, identity = gate.op, gate.data, gate.identity
    if op == "value":
        return data.text() if gate.rows else number_text(data)
    if op == "array":
        return f"array({data.text()})"
    if op == "plate":
        return f"{data.op}[{data.rows}]({args[0]}){data.statistics}"
    if op in ("fitted", "clauses"):
        return f"{op}({''.join(args)}){data}"
    if op == "observe" and gate.args[2] is gates.UNIT:
        args = args[:2]
    tag = identity or ""
    name = data.name if op == "rv" else op
    return f"{name}({','.join(args)}){tag if isinstance(tag, str) else tag.text()}"


def sketch(root: Gate, limit: int = 200) -> str:
    """A gate for a message: cut short, with names in place of laws and no other identities."""
    texts: dict[Gate, str] = {}
    for gate in walk([root]):
        op, args = gate.op, [texts[arg] for arg in gate.args]
        name = name_of(gate.identity) if isinstance(gate.identity, str) else None
        if name and gate not in root.args[:1] and gate is not root:
            text = name
        elif op == "value" and not gate.rows:
            text = number_text(gate.data)
        elif op in ("value", "array", "plate"):
            text = f"{gate.data.op}(…)" if op == "plate" else "…"
        else:
            shown = args[:2] if op == "observe" else [*args, f"'{name}'"] if name else args
            text = f"{gate.data.name if op == 'rv' else op}({', '.join(shown)})"
        texts[gate] = text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"
    return texts[root]


def compact(text: str) -> str:
    """A token for a value that is deep or very long, and otherwise the value itself."""
    if len(text) <= INLINE_BYTES:
        return text
    if len(text) <= _WIDE_BYTES and text.count("(") <= _INLINE_DEPTH:
        return text
    if len(text) <= _WIDE_BYTES:
        steps = np.frombuffer(text.encode().translate(_DEPTH_STEPS, _NOT_BRACKETS), np.int8)
        if steps.cumsum().max() <= _INLINE_DEPTH:
            return text
    return stow(text)


_NOT_BRACKETS = bytes(byte for byte in range(256) if byte not in b"()")


def stow(text: str) -> str:
    """A token for a value or, where nothing can be stored, the value itself."""
    return storage.active.put(storage.CIRCUIT, text.encode()) or text


def combine(text: str, *parts: str) -> str:
    """Like `compact`, for a value made of `parts`, which may repeat each other.

    Without storage, `x + x` would double at every step: then its shared gates are written once.
    """
    text = compact(text)
    if len(text) > _WIDE_BYTES and max(map(len, parts)) < 0.75 * len(text):
        return write(parse(text))
    return text
