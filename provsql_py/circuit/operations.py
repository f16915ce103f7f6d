"""The kinds of gate: what each takes and gives, and how the arithmetic ones compute."""

from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

NUMBER, EVENT, VECTOR, ANY = "random_variable", "event", "vector", "any"


class Signature(NamedTuple):
    """`arguments` lists their kinds; a gate that `repeats` takes the last any number of times."""

    gate_type: str
    result: str
    arguments: tuple[str, ...]
    repeats: bool = False


def _special(name: str) -> Callable[[Any], Any]:
    def function(x: Any) -> Any:
        import scipy.special

        return getattr(scipy.special, name)(x)

    return function


# Gates of any number of arguments. A plate applies one of these across its rows.
REDUCTIONS: dict[str, np.ufunc] = {
    "add": np.add,
    "mul": np.multiply,
    "greatest": np.maximum,
    "least": np.minimum,
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "neg": np.negative,
    "exp": np.exp,
    "ln": np.log,
    "sqrt": np.sqrt,
    "abs": np.abs,
    "sigmoid": _special("expit"),
    "logit": _special("logit"),
    "normal_cdf": _special("ndtr"),
}
_BINARY = {"sub": np.subtract, "div": np.divide, "pow": np.power}
COMPARISONS: dict[str, np.ufunc] = {
    "lt": np.less,
    "le": np.less_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "ge": np.greater_equal,
    "gt": np.greater,
}
ORDERINGS = ("lt", "le", "ge", "gt")
MIRRORED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "ge": "le", "gt": "lt"}
NEGATED = {"lt": "ge", "le": "gt", "eq": "ne", "ne": "eq", "ge": "lt", "gt": "le"}


def _reducer(function: np.ufunc) -> Callable[..., Any]:
    return lambda *terms: reduce(function, terms)


# Every function here is made of ufuncs, so it takes numbers, arrays and tracers alike.
ARITHMETIC: dict[str, Callable[..., Any]] = {
    **_UNARY,
    **_BINARY,
    **{op: _reducer(function) for op, function in REDUCTIONS.items()},
    "log_add_exp": _reducer(np.logaddexp),
    "normal_quantile": _special("ndtri"),
    "just_above": lambda x: np.nextafter(x, np.inf),
    "just_below": lambda x: np.nextafter(x, -np.inf),
}

# What rewritten queries spell. These keep repeats, which semirings count, and know SQL's NULL.
# `provsql_py.lineage` turns them into the other gates before any question reaches inference.
OVER_ROWS: dict[str, Signature] = {
    "input": Signature("input", EVENT, ()),
    "join": Signature("times", EVENT, (EVENT,), repeats=True),
    "union": Signature("plus", EVENT, (EVENT,), repeats=True),
    "clauses": Signature("plus", EVENT, ()),  # a union of joins of tokens, as `a&b;a&c`
    "except": Signature("monus", EVENT, (EVENT, EVENT)),
    "delta": Signature("delta", EVENT, (EVENT,)),
    "when": Signature("semimod", NUMBER, (EVENT, NUMBER)),  # the number, or else NULL
    "defined": Signature("cmp", EVENT, (NUMBER,)),
    **{
        f"{name}_of": Signature("agg", NUMBER, (NUMBER,), repeats=True)
        for name in ("count", "sum", "avg", "min", "max")
    },
    "derived": Signature("derived", EVENT, (EVENT, NUMBER)),  # a numbered row, from these rules
    "rule": Signature("rule", EVENT, (NUMBER, EVENT)),
    "premise": Signature("premise", EVENT, (NUMBER,)),
}

# The gates that a value may spell, apart from numbers, leaves and plates.
SIGNATURES: dict[str, Signature] = {
    **dict.fromkeys(_UNARY, Signature("arith", NUMBER, (NUMBER,))),
    **dict.fromkeys(_BINARY, Signature("arith", NUMBER, (NUMBER, NUMBER))),
    **dict.fromkeys(REDUCTIONS, Signature("arith", NUMBER, (NUMBER,), repeats=True)),
    **dict.fromkeys(COMPARISONS, Signature("cmp", EVENT, (NUMBER, NUMBER))),
    "mixture": Signature("mixture", NUMBER, (EVENT, NUMBER, NUMBER)),
    "vector": Signature("vector", VECTOR, (NUMBER,), repeats=True),
    "element": Signature("arith", NUMBER, (VECTOR, NUMBER)),
    "named": Signature("named", NUMBER, (NUMBER,)),
    "conditioned": Signature("conditioned", ANY, (ANY, EVENT)),
    "one": Signature("one", EVENT, ()),
    "zero": Signature("zero", EVENT, ()),
    "skipped": Signature("one", EVENT, (NUMBER,)),
    **OVER_ROWS,
    "times": Signature("times", EVENT, (EVENT,), repeats=True),
    "plus": Signature("plus", EVENT, (EVENT,), repeats=True),
    "not": Signature("monus", EVENT, (EVENT,)),
    "observe": Signature("observe", EVENT, (NUMBER, NUMBER, NUMBER)),
    "fitted": Signature("fitted", EVENT, (EVENT,)),
}
