"""Evidence as a sum of log-likelihood terms over latent variables."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.identity import name_of
from provsql_py.circuit.walking import is_random, rewrite, take, walk
from provsql_py.errors import ImpossibleEvidence, InvalidArgument, ProvsqlError, Unsupported
from provsql_py.model import spreads
from provsql_py.model.censoring import censor
from provsql_py.model.factors import Factor, Usage, flatten, without_repeats
from provsql_py.model.observations import observe
from provsql_py.model.simulation import constant
from provsql_py.model.substitution import Substitution
from provsql_py.model.sums import Recoveries, thin
from provsql_py.model.variables import Index, distinct, group_by, label, width
from provsql_py.runtime import polling


class Term(NamedTuple):
    """Adds `weight * log` for each of `rows` rows, also when neither gate has rows.

    `log` is a `log_density` gate for an observed leaf, a `log_interval` gate for a censored one,
    `mixture(event, 0, -inf)` for a condition, and arithmetic on these for maps and mixtures.
    Weights are positive. `source` is the event that the user wrote.
    """

    log: Gate
    weight: Gate
    rows: int
    source: Gate
    statistics: str = ""
    #: Whether it stands in for more rows, as many as its weights add up to.
    counted: bool = False

    @property
    def observations(self) -> int:
        """The rows that the user wrote."""
        return round(float(np.sum(self.weight.number))) if self.counted else self.rows

    def observations_by(self, groups: np.ndarray, size: int = 0) -> np.ndarray:
        """The same for each group, given the group of each row."""
        if not self.counted:
            return np.bincount(groups, minlength=size)
        return np.bincount(groups, np.broadcast_to(self.weight.number, self.rows), size).round()

    def total(self) -> Gate:
        """The sum over the rows."""
        weighted = self.log
        if self.weight is not gates.UNIT:
            weighted = gates.make("mul", self.weight, weighted)
        return gates.plate("add", self.rows, weighted)

    def take(self, rows: np.ndarray) -> "Term":
        """The term of some of the rows."""
        log, weight, source = take([self.log, self.weight, self.source], rows)
        return Term(log, weight, len(rows), source, counted=self.counted)

    @property
    def condition(self) -> Gate | None:
        """The event, if all that this term does is to require one."""
        log = self.log
        is_indicator = log.op == "mixture" and log.args[1:] == (gates.NOUGHT, gates.MINUS_INFINITY)
        return log.args[0] if is_indicator else None


class Likelihood:
    """The terms of an evidence. Every leaf left in them is latent.

    Observed leaves are gone, and so are fresh leaves that a term integrates out. `pins`, then
    `recoveries`, rewrite any other gate so that it agrees with the evidence about those.
    """

    def __init__(self, evidence: Gate) -> None:
        factors, self.skipped = flatten(evidence)
        usage = Usage(factors)
        self.leaves = usage.leaves
        if (unique := without_repeats(factors, usage)) is not factors:
            factors, usage = unique, Usage(unique)
        direct = [factor.event for factor in factors if _own_leaf(factor.event)]
        self.pins = Substitution([event.args[:2] for event in direct])  # type: ignore[misc]
        sources = [factor.event for factor in factors]
        pinned = not all(usage.is_private(event.args[0], event.rows) for event in direct)
        if pinned:
            _check_observed_once(direct)
            factors = _rewritten(factors, self.pins.apply)
            usage = Usage(factors)
        summarised = {_own_leaf(factor.event) for factor in factors if factor.statistics}
        self._collapsing = {
            leaf
            for leaf in polling(usage.leaves)
            if leaf not in summarised and spreads.may_collapse(leaf, pinned)
        }
        mixtures: Recoveries = []
        if self._collapsing:
            factors, mixtures = self._with_mixtures(factors, usage)
            usage = Usage(factors)
        self.terms: list[Term] = []
        recoveries: Recoveries = []
        conditions = {}
        for (event, statistics), source in zip(polling(factors), sources, strict=True):
            if event.op != "observe":
                conditions[event] = source
                continue
            x, datum, weight = event.args
            if x.op != "rv":
                log = observe(event, usage, recoveries)
            elif thinned := thin(event, usage):
                log = thinned[0]
                recoveries += thinned[1]
            else:
                log = laws.log_density(x.data, datum, x.args)
            term = Term(log, weight, width(source), source, statistics)
            if self._collapsing and x.op == "rv" and not statistics and spreads.may_collapse(x):
                parts = _split_at_atoms(term, event)
            else:
                parts = [term] if event is source else _split_by_choice(term)
            for part in parts:
                self._add(part)
        if conditions:
            censored, others = censor(list(conditions), usage, recoveries)
            plain = [(laws.log_indicator(event), conditions[event]) for event in others]
            for log, source in censored + plain:
                self._add(Term(log, gates.UNIT, width(source), source))
        self.recoveries = Substitution(recoveries)
        if mixtures:
            collapsing, choices = zip(*mixtures, strict=True)
            recovered = zip(collapsing, self.recoveries.apply(choices), strict=True)
            self.recoveries = Substitution([*recovered, *recoveries])

    def _with_mixtures(
        self, factors: list[Factor], usage: Usage
    ) -> tuple[list[Factor], Recoveries]:
        """Each unobserved leaf that may collapse becomes a mixture, and is listed with it."""
        collapsing = self._collapsing - {_own_leaf(factor.event) for factor in factors}
        once = distinct([leaf for leaf in usage.leaves if leaf in collapsing])
        collapsing.update(once)

        def replace(roots: Sequence[Gate]) -> list[Gate]:
            return rewrite(
                roots,
                lambda old, new: spreads.as_mixture(new) if old in collapsing else new,
                is_random,
            )

        return _rewritten(factors, replace), list(zip(once, replace(once), strict=True))

    def _add(self, term: Term) -> None:
        if term.weight is gates.UNIT or term.statistics:
            self.terms.append(term)
        elif not np.all((term.weight.number >= 0) & (term.weight.number < np.inf)):
            raise InvalidArgument("an observation's weight must be finite, and 0 or more")
        elif np.all(term.weight.number):
            self.terms.append(term)
        elif np.any(term.weight.number):
            self.terms.append(term.take(np.flatnonzero(term.weight.number)))


def _own_leaf(event: Gate) -> Gate | None:
    return event.args[0] if event.op == "observe" and event.args[0].op == "rv" else None


def _rewritten(factors: list[Factor], replace: Callable[[list[Gate]], list[Gate]]) -> list[Factor]:
    """A replacement applied everywhere but to a leaf in its own observation."""
    parts = [leaf.args if (leaf := _own_leaf(f.event)) else (f.event,) for f in factors]
    replaced = iter(replace([gate for part in parts for gate in part]))
    result = []
    for factor, part in zip(polling(factors), parts, strict=True):
        new = [next(replaced) for _ in part]
        event = new[0] if new else factor.event
        if leaf := _own_leaf(factor.event):
            event = gates.rebuild(factor.event, (gates.rebuild(leaf, new), *factor.event.args[1:]))
        result.append(factor if event is factor.event else Factor(event))
    return result


def _split_at_atoms(term: Term, observation: Gate) -> list[Term]:
    """The rows at which an observed leaf has collapsed, and those at which it has a density."""
    rows, event = spreads.atom_rows(observation)
    if len(rows) and np.any(term.weight.number != 1) and is_random(event):
        raise Unsupported("an observation at an atom of its law cannot have a weight")
    parts = [term._replace(log=laws.log_indicator(event)).take(rows)] if len(rows) else []
    if len(others := np.delete(np.arange(term.rows), rows)):
        leaf, datum = take(observation.args[:2], others)
        parts.append(term.take(others)._replace(log=spreads.log_density(leaf, datum)))
    return parts


def _split_by_choice(term: Term) -> list[Term]:
    """A leaf that is observed in only some rows leaves a choice by row: make a term for each way."""
    choices = [
        np.broadcast_to(constant(gate.args[0]), term.rows)
        for gate in walk([term.log], lambda gate: gate.rows)
        if gate.op == "mixture" and not is_random(gate.args[0])
    ]
    if not choices:
        return [term]
    ways = np.unique(np.stack(choices, axis=1), axis=0, return_inverse=True)[1]
    return [term.take(rows) for _, rows in group_by(ways.ravel())]


def _check_observed_once(observations: list[Gate]) -> None:
    """Repeats of one observation are gone by now, so a variable that is seen twice conflicts."""
    index = Index([observation.args[0] for observation in observations])
    for observation, leaf, firsts in zip(
        observations, index.leaves, index.first_rows(), strict=True
    ):
        if len(firsts) == width(observation):
            continue
        row = int(np.append(firsts != np.arange(len(firsts)), True).argmax())
        identity = label(leaf, row)
        ((owner, _, (earlier,)),) = index.locate(index.positions(take([leaf], row)[0]))
        (first,) = take([observations[owner].args[1]], int(earlier))
        (second,) = take([observation.args[1]], row)
        raise _observed_twice(name_of(identity), leaf, first, second)


def _observed_twice(name: str | None, leaf: Gate, first: Gate, second: Gate) -> ProvsqlError:
    what = f'the variable "{name}"' if name else f"one {leaf.data.name} variable"
    hint = (
        "A variable has one value. To observe a sample, make a new leaf for each row, "
        "as in and_agg(observe(normal(mu, 1), x)), or use observe_all(x, data)."
    )
    if first is second:
        return InvalidArgument(
            f"{what} is observed with two different weights or values", hint=hint
        )
    values = f"{first.data:.15g} and {second.data:.15g}"
    return ImpossibleEvidence(f"{what} is observed at two different values, {values}", hint=hint)
