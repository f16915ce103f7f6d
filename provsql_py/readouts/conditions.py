"""Evidence whose comparisons are left for the exact rules to condition on."""

from collections.abc import Sequence
from typing import Any, NoReturn

from provsql_py.circuit import gates
from provsql_py.circuit.gates import Gate, make
from provsql_py.errors import Declined
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import Question, ask, posterior_of
from provsql_py.model.factors import flatten
from provsql_py.runtime import Settings

_FEW = 4


class Conditioned(Question):
    """A question about closed-form posteriors, given a `condition` on them. It has no draws."""

    def __init__(self, plain: Question) -> None:
        vars(self).update(vars(plain))
        *self.gates, self.condition = plain.gates

    def simulate(self, reason: str, *_: Any, **__: Any) -> NoReturn:
        raise Declined(reason)


def ask_apart(targets: Sequence[Gate], evidence: Gate, settings: Settings) -> Conditioned:
    """Declines unless conditions are all that keeps the posterior from having a closed form."""
    if not settings.allows_exact:
        raise Declined("the evidence asks for a method of its own")
    posterior = posterior_of(evidence, settings)
    if _is_closed(posterior):
        raise Declined("the posterior has a closed form")
    kept, conditions = [], []
    for event, statistics in flatten(evidence)[0]:
        if event.rows:
            kept.append(gates.plate("times", event.rows, event, statistics))
        elif event.op != "observe":
            conditions.append(event)
        elif event.continuous or event.args[0].op == "rv" or event.args[2] is not gates.UNIT:
            kept.append(event)
        else:
            conditions.append(make("eq", *event.args[:2]))
    if len(conditions) > _FEW and not any(term.condition for term in posterior.likelihood.terms):
        raise Declined("each of many conditions has a likelihood in closed form")
    rest = make("times", *kept)
    if not conditions or not _is_closed(posterior_of(rest, settings)):
        raise Declined("the observations have no closed form")
    return Conditioned(ask([*targets, make("times", *conditions)], rest, settings))


def _is_closed(posterior: Posterior) -> bool:
    return all(
        not part.model.latents or (part.solved and part.solved.report.method == "conjugate")
        for part in posterior.parts
    )
