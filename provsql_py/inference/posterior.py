"""The posterior of one evidence: its independent parts, each solved when first asked about."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import is_random, walk
from provsql_py.errors import Declined, InferenceFailed, InvalidArgument
from provsql_py.inference import conjugate, routes
from provsql_py.inference.possibility import constant_solution, seems_possible
from provsql_py.inference.solution import Report, Request, Solution
from provsql_py.model.conditioning import strip_names
from provsql_py.model.fingerprints import check_laws
from provsql_py.model.likelihood import Likelihood
from provsql_py.model.parts import Model, split_rows, split_terms
from provsql_py.model.variables import Index


class Part:
    """A model that shares no variable with the rest of the evidence."""

    def __init__(self, model: Model, request: Request, solution: Solution | None = None) -> None:
        self.model = model
        self.request = request
        self.solved = solution
        self._possible = solution is not None

    @property
    def solution(self) -> Solution:
        """Runs inference the first time."""
        if self.solved is None:
            self.solved = routes.solve(self.model, self.request, [])
        return self.solved

    def require_possible(self) -> None:
        """A part that a question does not touch need only have a probability above zero."""
        if not self._possible:
            self._possible = bool(self.solved or seems_possible(self.model) or self.solution)

    @property
    def improper(self) -> bool:
        """Whether a prior is, which leaves the marginal likelihood without a scale."""
        return any(
            leaf.data.name == "flat"
            and any(arg.op == "value" and np.isinf(arg.number).any() for arg in leaf.args)
            for leaf in self.model.latents
        )


class Posterior:
    """All that readouts of one evidence share. The evidence has no `conditioned` gate."""

    def __init__(self, evidence: Gate, request: Request) -> None:
        self.evidence = evidence
        self.request = request
        self.likelihood = Likelihood(*strip_names([evidence]))
        self.parts: list[Part] = []
        for model in split_terms(self.likelihood.terms):
            self._add_parts(model)
        self._all_possible = False

    def _add_parts(self, model: Model) -> None:
        """Many conjugate groups stay together, where one pass over the columns solves them all."""
        if not model.latents:
            self.parts.append(Part(model, self.request, constant_solution(model)))
            return
        if self.request.settings.inference_method in ("auto", "exact"):
            try:
                self.parts.append(Part(model, self.request, conjugate.solve(model, self.request)))
            except Declined:
                pass
            else:
                return
        for part in split_rows(model):
            self.parts.append(Part(part, self.request._replace(stream=len(self.parts))))

    def parts_of(self, leaves: Sequence[Gate]) -> list[Part]:
        """The parts that hold a variable of these leaves. The others are checked to be possible."""
        if len(self.parts) == 1 and leaves == self.parts[0].model.latents:
            return self.parts
        index, owners = self._latents
        touched = dict.fromkeys(owners[owner] for leaf in leaves for owner in index.holders(leaf))
        if not self._all_possible:
            for part in self.parts:
                if part not in touched:
                    part.require_possible()
            self._all_possible = all(part.solution for part in touched)
        return list(touched)

    def check_laws(self, carriers: Sequence[Gate]) -> None:
        """Refuse a leaf or a named gate whose identity has another law in the evidence."""
        strangers = [gate for gate in carriers if gate not in self._carriers]
        if strangers:
            index = self._carrier_index
            namesakes = [index.leaves[owner] for gate in strangers for owner in index.holders(gate)]
            check_laws(list(dict.fromkeys(strangers + namesakes)))

    def reports(self) -> list[Report]:
        """A report for each independent part."""
        return [report for part in self.parts for report in part.solution.reports()]

    def log_evidence(self) -> float:
        """The log marginal likelihood, with every constant."""
        if any(part.improper for part in self.parts):
            raise InvalidArgument(
                "the evidence has an improper flat() prior, so its marginal likelihood is undefined",
                hint="Give that variable a proper prior.",
            )
        total = 0.0
        for part in self.parts:
            report = part.solution.report
            if report.log_evidence is None:
                raise InferenceFailed(f"{report.method} gives no marginal likelihood")
            total += report.log_evidence
        return total

    @cached_property
    def _carriers(self) -> dict[Gate, None]:
        if not self.evidence.flags & gates.NAMED:
            return dict.fromkeys(self.likelihood.leaves)
        found = carriers_of([self.evidence])
        check_laws(found)
        return dict.fromkeys(found)

    @cached_property
    def _carrier_index(self) -> Index:
        return Index(list(self._carriers))

    @property
    def carriers(self) -> list[Gate]:
        """The evidence's leaves and `named` gates, as the user wrote them, parents first."""
        return list(self._carriers)

    @cached_property
    def _latents(self) -> tuple[Index, list[Part]]:
        owned = [(leaf, part) for part in self.parts for leaf in part.model.latents]
        return Index([leaf for leaf, _ in owned]), [part for _, part in owned]


def carriers_of(roots: Sequence[Gate]) -> list[Gate]:
    """The gates that carry an identity."""
    return [gate for gate in walk(roots, is_random) if gate.identity is not None]
