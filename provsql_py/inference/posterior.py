"""The posterior of one evidence: its independent parts, each solved when first asked about."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property

from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import walk
from provsql_py.errors import Declined, InferenceFailed
from provsql_py.inference import conjugate, routes
from provsql_py.inference.possibility import constant_solution, seems_possible
from provsql_py.inference.solution import Report, Request, Solution
from provsql_py.model.conditioning import strip_names
from provsql_py.model.fingerprints import check_laws
from provsql_py.model.likelihood import Likelihood, Term
from provsql_py.model.parts import Model, split_rows, split_terms
from provsql_py.model.variables import Index


class Part:
    """A model that shares no variable with the rest of the evidence."""

    def __init__(self, model: Model, request: Request, solution: Solution | None = None) -> None:
        self.model = model
        self.request = request
        self.solved = solution
        #: Gives the solution from a fit, or declines.
        self.resume: Callable[[], Solution] | None = None
        self._possible = solution is not None
        self._kept = False
        #: Why the conjugate route declined, if it has been tried on this very model.
        self.refusal: str | None = None

    @property
    def solution(self) -> Solution:
        """Runs inference the first time."""
        reasons = []
        if self.solved is None and self.resume:
            try:
                self.solved, self._kept = self.resume(), True
            except Declined as declined:
                reasons.append(f"continuing from the fit: {declined.reason}")
        if self.solved is None:
            tried = [f"conjugate: {self.refusal}"] if self.refusal else []
            self.solved = routes.solve(self.model, self.request, reasons + tried, len(tried))
        return self.solved

    def keep(self, restore: Callable[[], Solution], report: Report) -> None:
        """Take the solution from a fit of this very model."""
        self.resume, self._possible, self.measured = restore, True, report

    @property
    def kept(self) -> bool:
        """Whether the solution comes from a fit."""
        return bool(self.solution) and self._kept

    @cached_property
    def measured(self) -> Report:
        """The report, with the best marginal likelihood that can be had."""
        if self.solution.report.exact or self.kept:
            return self.solution.report
        from provsql_py.comparison.refining import refined

        return refined(self.model, self.solution, self.request, may_sample=True)

    def reports(self) -> list[Report]:
        """Chains give no marginal likelihood by themselves, and none is worked out for this."""
        report = self.solution.report
        if self.improper:
            status = "unverified" if report.evidence_status == "unverified" else "unavailable"
            return [
                each._replace(log_evidence=None, log_evidence_se=None, evidence_status=status)
                for each in self.solution.reports()
            ]
        if report.exact or report.log_evidence is None:
            return self.solution.reports()
        return [self.measured]

    def require_possible(self) -> None:
        """A part that a question does not touch need only have a probability above zero."""
        if not self._possible:
            self._possible = bool(self.solved or seems_possible(self.model) or self.solution)

    @property
    def improper(self) -> list[Gate]:
        """The leaves whose priors leave the marginal likelihood without a scale."""
        flat = (leaf for leaf in self.model.latents if leaf.data.name.endswith("flat"))
        return [leaf for leaf in flat if not laws.is_proper(leaf)]


class Posterior:
    """All that readouts of one evidence share. The evidence has no `conditioned` gate."""

    def __init__(
        self, evidence: Gate, request: Request, stand_ins: Mapping[Gate, list[Term]] | None = None
    ) -> None:
        """`stand_ins` have, for the log of an unweighted term, smaller terms with the same sum."""
        self.evidence = evidence
        self.request = request
        self.likelihood = Likelihood(*strip_names([evidence]))
        self.parts: list[Part] = []
        terms = self.likelihood.terms
        if stand_ins:
            terms = [
                new
                for term in terms
                for new in (term.weight is gates.UNIT and stand_ins.get(term.log)) or [term]
            ]
        for model in split_terms(terms):
            self._add_parts(model)
        self._all_possible = False

    def _add_parts(self, model: Model) -> None:
        """Many conjugate groups stay together, where one pass over the columns solves them all."""
        if not model.latents:
            self.parts.append(Part(model, self.request, constant_solution(model)))
            return
        request, refusal = self.request, None
        if request.settings.allows_exact and not request.proposal:
            try:
                self.parts.append(Part(model, request, conjugate.solve(model, request)))
            except Declined as declined:
                refusal = declined.reason
            else:
                return
        for part in split_rows(model):
            self.parts.append(Part(part, request._replace(stream=len(self.parts))))
            self.parts[-1].refusal = refusal if part is model else None

    def parts_of(self, leaves: Sequence[Gate]) -> list[Part]:
        """The parts that hold a variable of these leaves. The others are checked to be possible."""
        if len(self.parts) == 1 and leaves == self.parts[0].model.latents:
            return self.parts
        index, owners = self.latents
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

    def check_names(self) -> None:
        """Refuse two different quantities under one name."""
        self.check_laws(self.carriers)

    def mentions(self, identity: str) -> bool:
        """Whether the evidence has a variable, or a named quantity, of this identity."""
        return self._carrier_index.find(identity) is not None

    def part_with(self, identity: str) -> Part | None:
        """The part in which this variable is latent."""
        index, owners = self.latents
        positions = index.find(identity)
        return None if positions is None else owners[index.locate(positions)[0][0]]

    def reports(self) -> list[Report]:
        """A report for each independent part."""
        return [report for part in self.parts for report in part.reports()]

    def log_evidence(self) -> float:
        """The log marginal likelihood, with every constant. An improper density counts as 1."""
        total = 0.0
        for report in (part.measured for part in self.parts):
            if report.log_evidence is None:
                raise InferenceFailed(
                    f"{report.method} gives no marginal likelihood, and bridge sampling from its "
                    "draws did not converge",
                    hint="Raise provsql.rv_mc_samples, or fit with more samples or with smc.",
                )
            total += report.log_evidence
        return total

    def log_evidence_error(self) -> float:
        """The standard error of `log_evidence`."""
        return math.hypot(*(part.measured.log_evidence_se or 0.0 for part in self.parts))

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
    def latents(self) -> tuple[Index, list[Part]]:
        """The leaves of all latent variables, and the part of each."""
        owned = [(leaf, part) for part in self.parts for leaf in part.model.latents]
        return Index([leaf for leaf, _ in owned]), [part for _, part in owned]


def carriers_of(roots: Sequence[Gate]) -> list[Gate]:
    """The gates that carry an identity."""
    found = walk(roots, lambda gate: gate.flags & (gates.RANDOM | gates.NAMED))
    return [gate for gate in found if gate.identity is not None]
