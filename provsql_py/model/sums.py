"""Sums of fresh leaves: the law of the total, and the laws of the terms given the total."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import UNIT, Gate, make
from provsql_py.circuit.identity import Ids
from provsql_py.circuit.walking import take, walk
from provsql_py.lowering.ranges import ranges
from provsql_py.model.factors import Usage

if TYPE_CHECKING:
    from provsql_py.families.base import Family

Recoveries = list[tuple[Gate, Gate]]  # leaves that are integrated out, each with its new law
MOST_SPLITS = 256
_MOST_TERMS = 1000  # of an aggregate, each of which takes gates of its own
_TINY = gates.value(1e-300)


def new_leaf(name: str, term: Gate, *parameters: Gate) -> Gate:
    """A new variable for each row of a term. In a mixture, the term itself may stand beside it."""
    ids = term.identity
    if isinstance(ids, Ids):
        ids = Ids.of([f"#{name}~{pattern}" for pattern in ids.patterns], ids.numbers, ids.codes)
    return gates.leaf(families.get(name), parameters, ids if term.rows else f"#{name}~{ids}")


def _chance(own: Gate, others: Gate) -> Gate:
    return make("div", own, make("greatest", make("add", own, others), _TINY))


# By the family of the total: a term's law given a total, its own size and the others' size.
_SHARES: dict[str, Callable[[Gate, Gate, Gate, Gate], Gate]] = {
    "poisson": lambda term, total, a, b: new_leaf("binomial", term, total, _chance(a, b)),
    "binomial": lambda term, total, a, b: new_leaf(
        "hypergeometric", term, make("add", a, b), a, total
    ),
    "negative_binomial": lambda term, total, a, b: new_leaf("beta_binomial", term, total, a, b),
    "gamma": lambda term, total, a, b: make("mul", total, new_leaf("beta", term, a, b)),
}
_OF_SIZE_ONE = {"bernoulli": "binomial", "exponential": "gamma"}


class Pool(NamedTuple):
    """Leaves whose first parameters, their sizes, add up because the others are equal."""

    family: "Family"
    terms: Sequence[Gate]
    sizes: Sequence[Gate]
    shared: tuple[Gate, ...]

    @property
    def leaf(self) -> Gate:
        """The total. It borrows the identity of the last term, which is what the others leave."""
        parameters = make("add", *self.sizes), *self.shared
        return gates.leaf(self.family, parameters, self.terms[-1].identity)

    def split(self, total: Gate) -> Recoveries:
        """Each term's law, given the total and the terms before it."""
        later = [self.sizes[-1]]
        for size in self.sizes[-2:0:-1]:
            later.append(make("add", size, later[-1]))
        pairs = []
        for term, size, others in zip(self.terms, self.sizes, reversed(later), strict=False):
            pairs.append((term, _SHARES[self.family.name](term, total, size, others)))
            total = make("sub", total, pairs[-1][1])
        return [*pairs, (self.terms[-1], total)]


def _terms(gate: Gate, rows: int, usage: Usage) -> list[Gate]:
    """The terms of a sum of fresh leaves, bracketed or aggregated. None for any other gate."""
    found = walk([gate], children=lambda each: each.args if each.op == "add" else ())[:-1]
    terms = []
    for each in found if gate.op == "add" else [gate]:
        if each.op == "plate" and each.data.op == "add" and each.data.rows <= _MOST_TERMS:
            (column,) = each.args
            is_fresh = usage.is_private(each, 0) and usage.is_private(column, column.rows)
            if rows or not is_fresh or column.op != "rv" or not _pool([column]):
                return []
            terms += [take([column], row)[0] for row in range(column.rows)]
        elif not usage.is_private(each, rows):
            return []
        elif each.op != "add":
            terms.append(each)
    return terms if all(term.op == "rv" for term in terms) else []


def _pool(terms: Sequence[Gate]) -> Pool | None:
    kinds, sizes = set(), []
    for term in terms:
        name, parameters = term.data.name, term.args
        if name in _OF_SIZE_ONE:
            name, parameters = _OF_SIZE_ONE[name], (UNIT, *parameters)
        if name == "erlang":
            name = "gamma"
        if name not in _SHARES or not laws.is_nonnegative(parameters[0]):
            return None  # a size outside its domain must not hide in the total
        kinds.add((name, parameters[1:]))
        sizes.append(parameters[0])
    if len(kinds) != 1:
        return None
    ((name, shared),) = kinds
    return Pool(families.get(name), terms, sizes, shared)


def find_pool(gate: Gate, rows: int, usage: Usage) -> Pool | None:
    """The terms of a gate, if it is a sum of fresh leaves that stays in their family."""
    return _pool(_terms(gate, rows, usage))


def convolve(gate: Gate, datum: Gate, rows: int, usage: Usage) -> tuple[Gate, Recoveries] | None:
    """The log probability of a sum of two fresh counts of any laws, over all ways to split it."""
    terms = _terms(gate, rows, usage) if usage.is_private(gate, rows) else []
    if len(terms) != 2 or datum.op != "value":
        return None
    if not all(laws.is_whole_leaf(term) and laws.is_nonnegative(term) for term in terms):
        return None
    ends = [np.max(term.data.support(*laws.literals(term.args))[1]) for term in terms]
    most, place = min((np.fmin(end, np.max(datum.number)), n) for n, end in enumerate(ends))
    if not 0 <= most < MOST_SPLITS:
        return None
    first, second = terms[place], terms[1 - place]
    counts = [gates.value(count) for count in range(int(most) + 1)]
    ways = [
        make(
            "add",
            laws.log_density(first.data, count, first.args),
            laws.log_density(second.data, make("sub", datum, count), second.args),
        )
        for count in counts
    ]
    log = make("log_add_exp", *ways) if len(ways) > 1 else ways[0]
    chances = (make("exp", make("sub", way, log)) for way in ways)
    share = new_leaf("categorical", first, make("vector", *chances), make("vector", *counts))
    return log, [(first, share), (second, make("sub", datum, share))]


def thin(observation: Gate, usage: Usage) -> tuple[Gate, Recoveries] | None:
    """An observed binomial(n, p) of a fresh n ~ poisson(rate) is poisson(rate · p).

    Those that were missed are poisson(rate · (1 − p)), whatever was seen.
    """
    leaf, datum, weight = observation.args
    if leaf.data.name != "binomial" or leaf.args[0].op != "rv" or weight is not UNIT:
        return None
    trials, chance = leaf.args
    if trials.data.name != "poisson" or not usage.is_private(trials, observation.rows):
        return None
    (rate,) = trials.args
    if not laws.is_nonnegative(rate):
        return None
    log = laws.log_density(trials.data, datum, (make("mul", rate, chance),))
    low, high = ranges([chance])[chance]
    if not 0 <= low <= high <= 1:
        return None
    missed = new_leaf("poisson", trials, make("mul", rate, make("sub", UNIT, chance)))
    return log, [(trials, make("add", datum, missed))]
