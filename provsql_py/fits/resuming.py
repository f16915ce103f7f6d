"""The posterior of an evidence that holds fits: what they cover is not inferred again."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.walking import footprint, walk
from provsql_py.errors import Declined
from provsql_py.fits import format, stand_ins
from provsql_py.inference.posterior import Part, Posterior
from provsql_py.inference.solution import Request, Solution
from provsql_py.model.likelihood import Term
from provsql_py.model.parts import Model, split_rows, split_terms
from provsql_py.model.variables import label
from provsql_py.runtime import Settings, polling


def resume(evidence: Gate, request: Request) -> Posterior:
    """The evidence has no `conditioned` gate."""
    if evidence.op == "fitted":
        return _opened(evidence, request)
    fits = fits_in(evidence)
    condensed = stand_ins.terms_of(stand_ins.stored_in(fits))
    posterior = Posterior(gates.make("times", *fits, evidence), request, condensed)
    if not any(format.holds_records(fit.data) for fit in fits):
        return posterior
    terms = posterior.likelihood.terms
    if (largest := _opened(fits[0], request)).likelihood.terms == terms:
        return largest
    inherit(posterior, fits, terms, request.least_ess)
    return posterior


def fits_in(evidence: Gate) -> list[Gate]:
    """The fits among the factors of an evidence, largest first."""
    found = walk([evidence], children=lambda gate: gate.args if gate.op == "times" else ())
    return sorted((gate for gate in found if gate.op == "fitted"), key=footprint, reverse=True)


def _opened(fit: Gate, request: Request) -> Posterior:
    """Settings choose no method here. A closed form is not stored, but worked out again.

    So is a part that this version lays out in another way than the version which made the fit.
    """
    stored, settings = format.read(fit.data), request.settings
    if stored.records:
        samples = settings.rv_mc_samples or Settings().rv_mc_samples
        settings = settings._replace(rv_mc_samples=samples, inference_method="auto")
    request = Request(settings._replace(inference_method=stored.method))
    posterior = Posterior(fit, request, stand_ins.terms_of(stand_ins.stored_in([fit])))
    posterior.request = Request(settings)
    recorded = {}
    for record in polling(stored.records):
        part, counts = posterior.part_with(record.variables[0]), record.report[2:4]
        if part and counts == (part.model.index.size, part.model.observations):
            recorded[part] = record
    outdated = len(recorded) < len(stored.records)
    for part in posterior.parts:
        method = stored.method if outdated or part in recorded else "exact"
        part.request = part.request._replace(settings=settings._replace(inference_method=method))
        if part in recorded:
            part.keep(Restorer(part.model, part.request, recorded[part]), recorded[part].report)
    return posterior


@dataclass(frozen=True)
class Restorer:
    """The `resume` of a part whose very model a fit has solved."""

    model: Model
    request: Request
    record: format.Record

    def __call__(self) -> Solution:
        if self.record.frame:
            from provsql_py.fits import lattices

            return lattices.restore(self.model, self.record, self.request)
        from provsql_py.fits import records

        return records.restore(self.model, self.record)


def inherit(
    posterior: Posterior, fits: Sequence[Gate], terms: list[Term], least_ess: float
) -> None:
    """Have each unsolved part start from a fit's draws. `terms` are the evidence's, fits first.

    A fit is of no use once other factors change its own, as by observing one of its variables.
    """
    known = set(terms)
    for fit in fits:
        if not format.holds_records(fit.data):
            continue
        old = _opened(fit, posterior.request)
        if not known.issuperset(old.likelihood.terms):
            continue
        additions = _Additions(posterior, old, terms, least_ess)
        for earlier in polling(old.parts):
            if not isinstance(restorer := earlier.resume, Restorer):
                continue
            part = posterior.part_with(label(earlier.model.latents[0], 0))
            if not part or part.solved or part.resume:
                continue
            if part.model.observations == earlier.model.observations:
                part.keep(restorer, restorer.record.report)
            else:
                part.resume = partial(additions.solve, earlier, part)


def terms_by_part(posterior: Posterior, terms: list[Term]) -> dict[Part | None, list[Term]]:
    """The rows of some of an evidence's terms that have variables, by the part that holds those."""
    found: dict[Part | None, list[Term]] = {}
    for model in split_terms(terms):
        if not model.latents:
            continue
        index, owners = posterior.latents
        parts = {owners[owner] for leaf in model.latents for owner in index.holders(leaf)}
        for piece in polling(split_rows(model) if len(parts) > 1 else [model]):
            part = posterior.part_with(label(piece.latents[0], 0))
            found.setdefault(part, []).extend(piece.terms)
    return found


class _Additions:
    """What an evidence has beyond one of its fits."""

    def __init__(
        self, whole: Posterior, old: Posterior, terms: list[Term], least_ess: float
    ) -> None:
        self._whole, self._old, self._terms, self._least_ess = whole, old, terms, least_ess

    @cached_property
    def _by_part(self) -> dict[Part | None, list[Term]]:
        own = set(self._old.likelihood.terms)
        return terms_by_part(self._whole, [term for term in self._terms if term not in own])

    def solve(self, earlier: Part, part: Part) -> Solution:
        from provsql_py.fits import lattices, records, updating

        added = part.model.observations - earlier.model.observations
        new = Model(self._by_part.get(part, []))
        if new.observations != added:
            raise Declined("the new rows join parts of it that were independent")
        old, request = earlier.solution, part.request
        if isinstance(old, lattices.Nodes) and request.settings.allows_exact:
            return lattices.continued(old, new, part.model, request)
        if isinstance(old, records.Kept) and request.settings.rv_mc_samples:
            return updating.continued(old, new, part.model, request, self._least_ess)
        raise Declined("the settings ask for another kind of method")
