"""Sums of fresh leaves: the law of the total, and the laws of the terms given the total."""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import UNIT, Gate, make
from provsql_py.circuit.identity import Ids
from provsql_py.circuit.walking import is_random, walk
from provsql_py.lowering.ranges import ranges
from provsql_py.model.factors import Usage

if TYPE_CHECKING:
    from provsql_py.families.base import Family

Recoveries = list[tuple[Gate, Gate]]  # leaves that are integrated out, each with its new law
MOST_SPLITS = 256
_TINY, _HOPELESS = gates.value(1e-300), gates.value(-1e300)  # so that 0 / 0 is 0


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
    rate: Gate | None = None  # a factor of all Poisson means, of which `sizes` are the exposures

    @property
    def leaf(self) -> Gate:
        """The total. It borrows the identity of the last term, which is what the others leave."""
        size = make("add", *self.sizes)
        parameters = make("mul", self.rate, size) if self.rate else size, *self.shared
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


def _operands(gate: Gate, rows: int, usage: Usage) -> list[Gate]:
    """Those of a sum or a disjunction, however it is bracketed, if nothing else uses them."""
    found = walk([gate], children=lambda each: each.args if each.op == gate.op else ())[:-1]
    is_fresh = all(usage.is_private(each, rows) for each in found)
    return [each for each in found if each.op != gate.op] if is_fresh else []


def _terms(gate: Gate, rows: int, usage: Usage) -> list[Gate]:
    """The terms of a sum of fresh leaves. None for any other gate, or if elimination does better."""
    terms = _operands(gate, rows, usage)
    if not all(term.op == "rv" for term in terms):
        return []
    is_known = len(terms) > 2 and not any(is_random(arg) for term in terms for arg in term.args)
    return (
        [] if is_known and all(t.data.discrete and _greatest(t) < np.inf for t in terms) else terms
    )


def _greatest(leaf: Gate) -> float:
    if not laws.is_whole_leaf(leaf):
        return np.nan
    return np.fmin(np.max(leaf.data.support(*laws.literals(leaf.args))[1]), np.inf)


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
    rates, exposures = zip(*map(_exposure, sizes), strict=True)
    if name == "poisson" and len(set(rates)) == 1:
        return Pool(families.get(name), terms, exposures, shared, rates[0])
    return Pool(families.get(name), terms, sizes, shared)


def _exposure(mean: Gate) -> tuple[Gate, Gate]:
    """A gate as the product of a rate and a literal."""
    factors = mean.args if mean.op == "mul" else (mean,)
    literal = make("mul", UNIT, *(factor for factor in factors if factor.op == "value"))
    random = [factor for factor in factors if factor.op != "value"]
    return make("mul", *random) if random else UNIT, literal


def find_pool(gate: Gate, rows: int, usage: Usage) -> Pool | None:
    """The terms of a gate, if it is a sum of fresh leaves that stays in their family."""
    return _pool(_terms(gate, rows, usage))


def convolve(gate: Gate, datum: Gate, rows: int, usage: Usage) -> tuple[Gate, Recoveries] | None:
    """The log probability of a sum of fresh counts of any laws, over all ways to split it.

    `rests[n]` is the log probability that the later terms make up the datum once n is used.
    """
    terms = _terms(gate, rows, usage) if usage.is_private(gate, rows) else []
    if not terms or datum.op != "value" or not 0 <= np.max(datum.number) < np.inf:
        return None
    if not all(laws.is_whole_leaf(term) and laws.is_nonnegative(term) for term in terms):
        return None
    most = int(np.max(datum.number))
    *firsts, last = sorted(terms, key=_greatest)
    reaches = [int(min(_greatest(term), most)) for term in firsts]
    used = [min(total, most) for total in accumulate(reaches, initial=0)]
    if (
        sum((before + 1) * (reach + 1) for before, reach in zip(used, reaches, strict=False))
        > MOST_SPLITS
    ):
        return None

    def log_mass(term: Gate, count: Gate) -> Gate:
        return laws.log_density(term.data, count, term.args)

    rests = [log_mass(last, make("sub", datum, gates.value(n))) for n in range(used[-1] + 1)]
    stages = []
    for term, reach, before in reversed(list(zip(firsts, reaches, used, strict=False))):
        masses = [log_mass(term, gates.value(count)) for count in range(reach + 1)]
        ways = [list(map(partial(make, "add"), masses, rests[n:])) for n in range(before + 1)]
        rests = [make("log_add_exp", *own) if own[1:] else own[0] for own in ways]
        stages.append((term, ways, rests))
    return rests[0], _shares(stages[::-1], last, datum)


def _shares(
    stages: list[tuple[Gate, list[list[Gate]], list[Gate]]], last: Gate, datum: Gate
) -> Recoveries:
    """Each term is categorical, with chances that depend on what the earlier ones have used."""
    pairs, used = [], gates.NOUGHT
    for term, ways, rests in stages:
        counts = range(len(ways[0]))
        chances: list[Gate] = []
        for before, (own, rest) in enumerate(zip(ways, rests, strict=True)):
            whole = make("greatest", rest, _HOPELESS)
            shares = [make("exp", make("sub", way, whole)) for way in own]
            shares += [gates.NOUGHT] * (len(counts) - len(own))
            choose = partial(make, "mixture", make("eq", used, gates.value(before)))
            chances = list(map(choose, shares, chances)) if before else shares
        outcomes = make("vector", *map(gates.value, counts))
        pairs.append((term, new_leaf("categorical", term, make("vector", *chances), outcomes)))
        used = pairs[-1][1] if used is gates.NOUGHT else make("add", used, pairs[-1][1])
    return [*pairs, (last, make("sub", datum, used))]


def any_coin(event: Gate, usage: Usage) -> tuple[Gate, Recoveries] | None:
    """The log probability that one of three or more fresh coins of uncertain chances comes up 1.

    Until one has, each coin's chance is its own over that of any success from it on.
    """
    flips = [laws.coin_of(each) for each in _operands(event, event.rows, usage)]
    coins = [flip for flip in flips if flip and usage.is_private(flip, event.rows)]
    chances = [coin.args[0] for coin in coins]
    if not 2 < len(coins) == len(flips) or not any(map(is_random, chances)):
        return None
    if usage.uses[event] > 1 or not _are_chances(chances):
        return None
    onwards = [chances[-1]]
    for chance in chances[-2::-1]:
        onwards.append(make("add", chance, make("mul", make("sub", UNIT, chance), onwards[-1])))
    pairs, succeeded = [], gates.ZERO
    for coin, chance, onward in zip(coins, chances, reversed(onwards), strict=True):
        needed = make("div", chance, make("greatest", onward, _TINY))
        new = new_leaf("bernoulli", coin, make("mixture", succeeded, chance, needed))
        pairs.append((coin, new))
        succeeded = make("plus", succeeded, make("eq", new, UNIT))
    return make("ln", onwards[-1]), pairs


def _are_chances(roots: Sequence[Gate]) -> bool:
    known = ranges(roots)
    return all(0 <= known[root][0] <= known[root][1] <= 1 for root in roots)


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
    if not (laws.is_nonnegative(rate) and _are_chances([chance])):
        return None
    log = laws.log_density(trials.data, datum, (make("mul", rate, chance),))
    missed = new_leaf("poisson", trials, make("mul", rate, make("sub", UNIT, chance)))
    return log, [(trials, make("add", datum, missed))]
