"""Two ways to value a set of observations: by sufficient statistics, or by inference afresh."""

from collections.abc import Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from provsql_py import families, runtime
from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.reading import parse
from provsql_py.circuit.walking import take
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.families import conjugacy
from provsql_py.inference import messages, questions
from provsql_py.inference.conjugate import Belief
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.solution import Request
from provsql_py.model.conditioning import strip_names
from provsql_py.model.likelihood import Likelihood, Term
from provsql_py.model.parts import Model
from provsql_py.model.substitution import Substitution
from provsql_py.model.variables import width
from provsql_py.readouts import answers, views
from provsql_py.readouts.moments import checked_moment
from provsql_py.readouts.rules.frames import Drawn
from provsql_py.runtime import Settings

_MOST_CONJUGATE_VARIABLES = 16
_FORMULAS_AT_ONCE, _INTEGRALS_AT_ONCE = 30_000, 500


class Question(NamedTuple):
    """The mean or the variance of `target`, given `background` and some rows of `players`."""

    target: Gate
    background: Gate
    players: Sequence[Gate]
    variance: bool
    settings: Settings

    def finite(self, worths: Any) -> np.ndarray:
        if not np.isfinite(worths).all():
            raise InvalidArgument(
                f"the target has no finite {'variance' if self.variance else 'mean'} under the "
                "prior or given some of the observations, so the shift is undefined",
                hint="Explain a bounded quantity, such as the event (x > 0).",
            )
        return np.asarray(worths, float)


class RefittingGame:
    """Each coalition's posterior comes by whichever route suits it. A state is a row of flags each."""

    most_players = 100
    budget = 2000
    kind = "a model that is not conjugate"

    def __init__(self, question: Question) -> None:
        self._question = question
        self.players = sum(map(width, question.players))
        self._cuts = np.cumsum([width(event) for event in question.players])
        self._worths: dict[bytes, float] = {}
        self._progress = runtime.Progress("Shapley values")

    def empty(self, count: int) -> np.ndarray:
        return np.zeros((count, self.players + 1), bool)

    def join(self, state: np.ndarray, players: np.ndarray) -> np.ndarray:
        state[np.arange(len(state)), players] = True
        return state

    def worth(self, state: np.ndarray) -> np.ndarray:
        for members in state[:, :-1]:
            if members.tobytes() not in self._worths:
                self._progress(f"{len(self._worths):,} posteriors")
                self._worths[members.tobytes()] = self._moment(members)
        return np.array([self._worths[members.tobytes()] for members in state[:, :-1]])

    def _moment(self, members: np.ndarray) -> float:
        target, background, players, variance, settings = self._question
        plates = [
            gates.plate("times", int(own.sum()), take([event], np.flatnonzero(own))[0])
            for event, own in zip(players, np.split(members, self._cuts), strict=False)
            if own.any()
        ]
        posterior = Posterior(gates.make("times", background, *plates), Request(settings))
        asked = questions.Question([target], posterior)
        return float(self._question.finite(answers.moment(asked, 1 + variance, variance)))


class ConjugateGame:
    """A state holds, for each latent variable, a message with an entry for each coalition."""

    most_players = 10_000
    budget = 8_000_000
    kind = "a conjugate model"

    def __init__(self, question: Question) -> None:
        if not question.settings.allows_exact:
            raise Declined("a sampler is forced")
        self._question = question
        self.players = sum(map(width, question.players))
        terms = _plain_terms(question)
        self._model = model = Model(terms)
        if model.index.size > _MOST_CONJUGATE_VARIABLES:
            raise Declined("the observations bear on too many variables")
        leaves = [take([leaf], row)[0] for leaf in model.latents for row in range(width(leaf))]
        self._beliefs = [Belief(leaf) for leaf in leaves]
        if any(belief.limits for belief in self._beliefs):
            raise Declined("a prior is truncated")
        by_source = {term.source: term for term in terms}
        if not all(event in by_source for event in question.players):
            raise Declined("an observation is not one term")
        own = [by_source.pop(event) for event in question.players]
        self._rows, self._given = [], []
        for position in range(len(leaves)):
            rows = [self._message(term, position, each_row=True) for term in own]
            nobody = np.zeros((len(rows[0]), 1))
            kind = type(rows[0])
            self._rows.append(kind(*np.hstack([*map(np.array, rows), nobody])))
            given = [self._message(term, position, each_row=False) for term in by_source.values()]
            self._given.append(reduce(kind.merge, given, kind(*nobody)))
        self._dimensions = 0
        try:
            self._worth(self.empty(2))
        except Declined:
            self._dimensions, self.budget, self.most_players = 1, 200_000, 1000
            self.kind = "a target whose moment takes an integral"
            self._worth(self.empty(2))

    def _message(self, term: Term, position: int, *, each_row: bool) -> Any:
        """About one variable. Rows about the others go to a last group, which is dropped."""
        slot, prior = messages.random_slot(term), self._beliefs[position].prior
        size = term.rows if each_row else 1
        own = np.broadcast_to(self._model.index.find(slot.leaf.identity) == position, term.rows)
        if not own.any():
            kind = conjugacy.MESSAGES.get(prior)
            if kind is None:
                raise Declined(f"{prior} is no conjugate prior")
            return kind(*np.zeros((len(kind._fields), size)))
        if own.all() and not each_row:
            return messages.message(term, slot, prior)
        groups = np.where(own, np.arange(term.rows) % size, size)
        message = messages.message(term, slot, prior, groups, size + 1)
        return type(message)(*(np.broadcast_to(field, size + 1)[:size] for field in message))

    def empty(self, count: int) -> list[Any]:
        return [type(given)(*np.repeat(np.array(given), count, axis=1)) for given in self._given]

    def join(self, state: list[Any], players: np.ndarray) -> list[Any]:
        return [
            message.merge(type(rows)(*(field[players] for field in rows)))
            for message, rows in zip(state, self._rows, strict=True)
        ]

    def worth(self, state: list[Any]) -> np.ndarray:
        step = _INTEGRALS_AT_ONCE if self._dimensions else _FORMULAS_AT_ONCE
        batches = (
            [
                type(message)(*(field[start : start + step] for field in message))
                for message in state
            ]
            for start in range(0, len(state[0][0]), step)
        )
        return np.concatenate([self._worth(batch) for batch in batches])

    def _worth(self, state: list[Any]) -> np.ndarray:
        """The posteriors' parameters stand in the target as variables whose values are known."""
        target, variance, count = self._question.target, self._question.variance, len(state[0][0])
        laws: list[tuple[Gate, Gate]] = []
        known = {}
        for belief, message in zip(self._beliefs, state, strict=True):
            family, parameters = families.get(belief.prior), message.update(*belief.parameters)[0]
            if target is belief.leaf:
                moment = family.variance if variance else family.mean
                return self._question.finite(moment(*parameters))
            stand_ins = [parse(f"gamma(1,1)#{len(laws)}.{n}") for n in range(len(parameters))]
            laws.append((belief.leaf, gates.leaf(family, stand_ins, belief.leaf.identity)))
            for stand_in, values in zip(stand_ins, parameters, strict=True):
                known[stand_in] = np.broadcast_to(values, count)[:, None]
        view = views.View(Substitution(laws).apply([target]), gates.ONE, Drawn(known, count))
        moments = views.within(
            view,
            lambda view: checked_moment(view, view.roots[0], 1 + variance, variance),
            self._dimensions,
            np.inf,
        )
        return self._question.finite(np.broadcast_to(moments, (count, 1))[:, 0])


def _plain_terms(question: Question) -> list[Term]:
    """Leaving a row out must change nothing but its own term, so no observed leaf is used twice."""
    plates = [gates.plate("times", width(event), event) for event in question.players]
    likelihood = Likelihood(gates.make("times", *strip_names([question.background]), *plates))
    used = [question.target]
    for term in likelihood.terms:
        used += term.source.args[0].args if term.source.op == "observe" else [term.source]
    if likelihood.pins.apply(used) != used or likelihood.recoveries.apply(used[:1]) != used[:1]:
        raise Declined("an observed variable is used again")
    return likelihood.terms
