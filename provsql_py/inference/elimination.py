"""Exact inference when every latent variable is discrete with finitely many values."""

from bisect import bisect_left
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING
from weakref import ref

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, identity
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import EVENT, VECTOR
from provsql_py.circuit.walking import is_random, walk
from provsql_py.discrete.builder import Array, Factors
from provsql_py.discrete.gate_tables import GateTable, Scope, states, union
from provsql_py.discrete.translation import Translation, require_finite
from provsql_py.errors import Declined, ImpossibleEvidence, LimitExceeded
from provsql_py.inference.solution import Draws, Report, Request, Solution
from provsql_py.model.evaluation import UNKNOWN
from provsql_py.model.impossibility import impossible
from provsql_py.model.likelihood import Term
from provsql_py.model.parts import Model
from provsql_py.model.simulation import MAX_RESULT_NUMBERS

if TYPE_CHECKING:
    from provsql_py.discrete.graph import FactorGraph

_LARGE = 2**18
_MOST_JOINT_STATES = 2**16
_SMALLEST_PROBABILITY = 1e-290

_latest_large: "ref[Eliminated] | None" = None


def solve(model: Model, request: Request) -> "Eliminated":
    """Sum the latent variables out along a junction tree."""
    for leaf in model.latents:
        require_finite(leaf)
    try:
        return Eliminated(model, request)
    except LimitExceeded as refusal:
        raise Declined(refusal.message) from None


def translate(terms: Sequence[Term]) -> tuple[Translation, list[int]]:
    """The terms as a factor graph, and how many findings come before each term's own."""
    translation = Translation()
    translation.survey([term.log for term in terms])
    starts = []
    for term in terms:
        starts.append(len(translation.builder.findings))
        translation.builder.findings += translation.findings(term)
    translation.check_domains()
    return translation, starts


class Eliminated(Solution):
    """The posterior as a factor graph. Its draws are exact and independent."""

    def __init__(self, model: Model, request: Request) -> None:
        self._index = model.index
        self.drawn = model.latents
        self._request = request
        # Conditions come first, so that impossible evidence is laid to an observation.
        self.terms = sorted(model.terms, key=lambda term: term.condition is None)
        log_evidence = self._graph.log_partition()
        if log_evidence == -np.inf:
            raise self._first_impossible()
        self.report = Report(
            "elimination",
            True,
            model.index.size,
            model.observations,
            log_evidence=log_evidence,
            evidence_status="exact",
        )

    @cached_property
    def translation(self) -> Translation:
        """Many posteriors stay cached, so only the latest of the large ones keeps its tables."""
        global _latest_large
        translation, self._starts = translate(self.terms)
        if translation.builder.entries > _LARGE:
            if earlier := _latest_large and _latest_large():
                del earlier.translation
            _latest_large = ref(self)
        return translation

    @property
    def _graph(self) -> "FactorGraph":
        return self.translation.builder.graph()

    def points(self) -> Draws:
        return self._points

    @cached_property
    def _points(self) -> Draws:
        return self.draw(self._request.settings.rv_mc_samples, self._request.rng())

    def draw(self, count: int, rng: "np.random.Generator") -> Draws:
        columns = [self.translation.variables_of(leaf) for leaf in self.drawn]
        variables = np.concatenate(columns)
        if count * len(variables) > MAX_RESULT_NUMBERS:
            raise LimitExceeded(f"{count:,} draws of {len(variables):,} variables are too many")
        supports = [self.translation.builder.supports[variable] for variable in variables.tolist()]
        offsets = np.cumsum([0, *map(len, supports[:-1])])
        chosen = self._graph.sample(count, rng, variables.tolist())
        values = np.concatenate(supports)[chosen + offsets]
        parts = np.split(values, np.cumsum([len(column) for column in columns[:-1]], dtype=int), 1)
        return Draws(count, dict(zip(self.drawn, parts, strict=True)))

    def for_roots(self, roots: Sequence[Gate]) -> Solution:
        """Where the roots need only a few quantities, their joint law is one categorical leaf."""
        try:
            quantities = self._quantities(roots)
            if not quantities:
                return Solution()
            translation = self.translation.copy()
            translation.survey(quantities)
            tables = [translation.table(quantity) for quantity in quantities]
            scope = union(tables)
            if states(scope) > _MOST_JOINT_STATES:
                return self
            probabilities = self._joint(translation, scope)
        except (Declined, LimitExceeded):
            return self
        negligible = probabilities < _SMALLEST_PROBABILITY
        if negligible.any() and any(root.kind == EVENT for root in roots):
            # The logarithm of an event's probability must survive where a double does not.
            builder = translation.builder
            within = builder.factors(scope, np.where(negligible, 0.0, -np.inf)[..., None])
            if builder.graph_with(builder.findings + within).log_partition() > -np.inf:
                return self
        laws = _as_categorical(quantities, tables, scope, probabilities)
        return _Replaced(dict(zip(quantities, laws, strict=True))) if laws else self

    def _joint(self, translation: Translation, scope: Scope) -> Array:
        variables = [axis.variables.item() for axis in scope]
        graph = translation.builder.graph()
        if graph is self._graph and len(variables) == 1 and self._marginals:
            return self._marginals[variables[0]]
        return graph.joint(variables)

    @cached_property
    def _marginals(self) -> list[Array]:
        """Those of all variables, from one pass, if that is within the size limit."""
        everything = range(len(self._graph.cardinalities))
        return (
            self._graph.marginals(everything) if self._graph.cost(None, everything) < np.inf else []
        )

    def _quantities(self, roots: Sequence[Gate]) -> list[Gate]:
        """The topmost single numbers and events under the roots that this model determines."""
        known = self.translation.tables
        determined: set[Gate] = set()

        def is_determined(gate: Gate) -> bool:
            return gate in determined or gate in known or not is_random(gate)

        for gate in walk(roots, lambda gate: not is_determined(gate)):
            if gate.op == "rv" and (places := self._index.find(gate.identity)) is not None:
                if places.min() < 0:
                    raise Declined("only some rows of a leaf belong to this model")
                determined.add(gate)
            elif gate.op not in ("rv", "input") and all(map(is_determined, gate.args)):
                determined.add(gate)

        def is_quantity(gate: Gate) -> bool:
            return is_determined(gate) and not gate.rows and gate.kind != VECTOR

        above = walk(roots, is_random, lambda gate: () if is_quantity(gate) else gate.args)
        if any(gate.op == "rv" and gate.rows and gate in determined for gate in above):
            raise Declined("the roots need a variable for each row")
        return list(filter(is_quantity, above))

    def _first_impossible(self) -> ImpossibleEvidence:
        """Name the first row that cannot hold together with all that come before it."""
        translation, builder, starts = self.translation, self.translation.builder, self._starts

        def fails(findings: Factors) -> bool:
            return builder.graph_with(findings).log_partition() == -np.inf

        index = bisect_left(starts, True, 1, key=lambda end: fails(builder.findings[:end])) - 1
        term, earlier = self.terms[index], builder.findings[: starts[index]]
        row = bisect_left(
            range(1, term.rows),
            True,
            key=lambda rows: fails(earlier + translation.findings(term.take(np.arange(rows)))),
        )
        return impossible(term.source, row)


class _Replaced(Solution):
    """Puts gates that have the posterior law in place of some quantities."""

    def __init__(self, laws: dict[Gate, Gate]) -> None:
        self._laws = laws

    def rewrite(self, roots: Sequence[Gate]) -> list[Gate]:
        replaced = dict(self._laws)
        for gate in walk(roots, lambda gate: is_random(gate) and gate not in self._laws):
            replaced[gate] = gates.rebuild(gate, [replaced.get(arg, arg) for arg in gate.args])
        return [replaced.get(root, root) for root in roots]


def _as_categorical(
    quantities: list[Gate], tables: list[GateTable], scope: Scope, probabilities: Array
) -> list[Gate]:
    """Gates with the quantities' joint law; none if one can be outside a function's domain."""
    possible = probabilities > 0
    columns = [np.broadcast_to(t.over(scope)[..., 0], possible.shape)[possible] for t in tables]
    for quantity, column in zip(quantities, columns, strict=True):
        if not np.isfinite(column).all() or (quantity.kind == EVENT and UNKNOWN in column):
            return []
    outcomes, places = np.unique(np.stack(columns, axis=1), axis=0, return_inverse=True)
    shares = np.bincount(places.ravel(), probabilities[possible])

    def categorical(values: Array) -> Gate:
        parameters = gates.vector(shares / shares.sum()), gates.vector(values)
        return gates.leaf(families.get("categorical"), parameters, identity.fresh())

    if len(outcomes) == 1:
        laws = [gates.value(number) for number in outcomes[0]]
    elif len(quantities) == 1:
        laws = [categorical(outcomes[:, 0])]
    else:
        choice = categorical(np.arange(1.0, len(outcomes) + 1))
        laws = [gates.make("element", gates.vector(column), choice) for column in outcomes.T]
    return [
        gates.make("eq", law, gates.UNIT) if quantity.kind == EVENT else law
        for quantity, law in zip(quantities, laws, strict=True)
    ]
