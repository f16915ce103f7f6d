"""Solving an evidence, and attaching its posterior to it."""

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate
from provsql_py.fits import format, resuming, stand_ins
from provsql_py.fits.merging import compacted
from provsql_py.inference.posterior import Part, Posterior
from provsql_py.inference.questions import bind_rows
from provsql_py.inference.solution import Request
from provsql_py.model.conditioning import lift_conditions, strip_names
from provsql_py.model.likelihood import Likelihood
from provsql_py.runtime import polling

# Under `auto` a fit draws this many times what an answer needs, which updates then use up.
HEADROOM = 2


def fit(written: Gate, request: Request, *, afresh: bool = False) -> Gate:
    """A `fitted` gate with no other inside it, unless the evidence is conditioned on something.

    That is fitted too, and stays a condition. A fit is returned as it is, unless `afresh`.
    """
    if written.op == "fitted" and not afresh:
        return written
    (evidence,), carried = lift_conditions(bind_rows(written))
    if carried is not gates.ONE:
        carried = fit(carried, request)
        evidence = gates.make("times", carried, evidence)
    fits = resuming.fits_in(evidence)
    ordered = gates.make("times", *fits, evidence)
    whole, least_ess, settings = compacted(ordered), request.least_ess, request.settings
    if not request.forced:
        samples = HEADROOM * settings.rv_mc_samples
        request = request._replace(settings=settings._replace(rv_mc_samples=samples))
    condensed = stand_ins.covering(whole, stand_ins.stored_in(fits))
    posterior = Posterior(whole, request, stand_ins.terms_of(condensed))
    posterior.check_names()
    solved = all(part.solved for part in posterior.parts)
    if fits and not solved and not request.proposal and written.op != "fitted":
        resuming.inherit(posterior, fits, Likelihood(*strip_names([ordered])).terms, least_ess)
    records = [_record(part) for part in polling(posterior.parts) if _is_worth_storing(part)]
    method = records[0].report.method if request.proposal and records else settings.inference_method
    tag = format.write(format.Stored(method, records), stand_ins.by_key(condensed))
    return gates.intern("fitted", (gates.make("conditioned", whole, carried),), tag)


def _is_worth_storing(part: Part) -> bool:
    """A closed form takes no longer to work out than to read."""
    if isinstance(part.resume, resuming.Restorer):
        return True
    report = part.solution.report
    return not report.exact or report.method == "quadrature"


def _record(part: Part) -> format.Record:
    if isinstance(part.resume, resuming.Restorer):
        return part.resume.record
    from provsql_py.comparison.refining import refined
    from provsql_py.fits import lattices, records

    solution, report = part.solution, part.solution.report
    if isinstance(solution, lattices.Nodes):
        return lattices.record_of(solution)
    if not part.kept:
        report = refined(part.model, solution, part.request, may_sample=False)
    return records.record_of(solution, report)
