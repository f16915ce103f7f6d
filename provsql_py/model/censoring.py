"""Comparisons on a fresh leaf, which cost one CDF each: right, left and interval censoring."""

from collections.abc import Sequence

from provsql_py.circuit import gates, laws
from provsql_py.circuit.gates import Gate, make
from provsql_py.circuit.operations import MIRRORED, ORDERINGS
from provsql_py.model.contests import contest
from provsql_py.model.factors import Usage
from provsql_py.model.maps import Step, direction, find_map, invert
from provsql_py.model.sums import Recoveries, any_coin
from provsql_py.runtime import polling


def censor(
    events: Sequence[Gate], usage: Usage, recoveries: Recoveries
) -> tuple[list[tuple[Gate, Gate]], list[Gate]]:
    """Each censored variable's log probability with its comparisons, and the other events."""
    compared: dict[Gate, list[Gate]] = {}
    for event in events:
        if event.op in ORDERINGS and usage.uses[event] == 1 and len(set(event.args)) == 2:
            for side in event.args:
                if side.flags & gates.RANDOM and side.rows == event.rows:
                    compared.setdefault(side, []).append(event)
    terms, used = [], set[Gate]()
    for event in polling(events):
        is_fresh = event.op in ORDERINGS and all(compared.get(x) == [event] for x in event.args)
        rule = contest if is_fresh else any_coin if event.op == "plus" else None
        if rule and (decided := rule(event, usage)):
            used.add(event)
            terms.append((decided[0], event))
            recoveries += decided[1]
    for subject, comparisons in polling(compared.items()):
        if not used.isdisjoint(comparisons):
            continue
        mapped = find_map(subject, subject.rows, usage, len(comparisons))
        if not mapped or not laws.is_proper(mapped.leaf):
            continue
        if mapped.outer and not (subject.continuous and all(map(direction, mapped.outer))):
            continue
        used.update(comparisons)
        low, high = bounds(subject, comparisons)
        for step in mapped.outer:
            low, high = _preimage(step, low, high)
        family, parameters = mapped.family, mapped.parameters
        terms.append(
            (laws.log_interval(family, low, high, parameters), make("times", *comparisons))
        )
        restricted = laws.truncated(family, parameters, low, high, mapped.leaf.identity)
        recoveries += mapped.recover(restricted)
    return terms, [event for event in events if event not in used]


def _preimage(step: Step, low: Gate, high: Gate) -> tuple[Gate, Gate]:
    """The interval that a monotone step takes to [low, high]. A missing end stays missing."""
    op, sign = step[0].op, direction(step)

    def back(end: Gate) -> Gate:
        if end in (gates.MINUS_INFINITY, gates.INFINITY):
            return gates.value(sign * end.data)
        if op in ("sigmoid", "normal_cdf"):
            end = make("least", end, gates.UNIT)
        if op in ("exp", "sqrt", "pow", "sigmoid", "normal_cdf"):
            end = make("greatest", end, gates.NOUGHT)
        return invert([step], end)[0]

    return (back(low), back(high)) if sign > 0 else (back(high), back(low))


def bounds(subject: Gate, comparisons: Sequence[Gate]) -> tuple[Gate, Gate]:
    """The interval [low, high] in which the comparisons put their common side."""
    lows: list[Gate] = []
    highs: list[Gate] = []
    for comparison in comparisons:
        op, (left, bound) = comparison.op, comparison.args
        if left is not subject:
            op, bound = MIRRORED[op], left
        if op in ("gt", "lt") and not subject.continuous:
            bound = make("just_above" if op == "gt" else "just_below", bound)
        (lows if op in ("ge", "gt") else highs).append(bound)
    return (
        make("greatest", *lows) if lows else gates.MINUS_INFINITY,
        make("least", *highs) if highs else gates.INFINITY,
    )
