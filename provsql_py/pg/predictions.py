"""The short way to a readout, for a query that asks it of many rows under one evidence."""

from collections import Counter
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TYPE_CHECKING, Any

from provsql_py.circuit import gates
from provsql_py.circuit.storage import is_token
from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import posterior_of
from provsql_py.pg import settings
from provsql_py.pg.values import load_evidence

if TYPE_CHECKING:
    from provsql_py.fits.predicting import Predictor

Readout = Callable[..., Any]
_CONDITIONED = "conditioned("
_LONGEST_ROW = 20_000
# A query that reads each of many evidences a few times has no use for a predictor.
_ROWS_BEFORE_A_PREDICTOR = 8
_MOST_COUNTED = 64
_calls: Counter[int] = Counter()


def predicting(readout: str) -> Callable[[Readout], Readout]:
    """Speeds up a function of a value, an evidence and more. `readout` names its kind of formula."""

    def decorate(ordinary: Readout) -> Readout:
        last = None

        @wraps(ordinary)
        def function(x: str | None, evidence: str | None, *arguments: Any) -> Any:
            nonlocal last
            if x is None or len(x) > _LONGEST_ROW:
                return ordinary(x, evidence, *arguments)
            again, last = x == last, x
            if again and x.count("(") == 1:  # one variable, asked about once more, is no prediction
                return ordinary(x, evidence, *arguments)
            target, given = (x, evidence) if evidence else _split(x)
            if not given or (posterior := _much_used(given)) is None:
                return ordinary(x, evidence, *arguments)
            predictor = _predictor(posterior, readout)
            answer = predictor.quick(target, *arguments)
            if answer is None and (answer := ordinary(x, evidence, *arguments)) is not None:
                predictor.learn(target, answer, *arguments)
            return answer

        return function

    return decorate


def _split(x: str) -> tuple[str, str | None]:
    """The two sides of `target | evidence`, where the evidence is a token or a fit."""
    if x.startswith(_CONDITIONED):
        cut = len(x) - 38 if is_token(x[-37:-1]) else x.rfind(",fitted(")
        target = x[len(_CONDITIONED) : cut]
        if cut > 0 and target.count("(") == target.count(")"):
            return target, x[cut + 1 : -1]
    return x, None


def _much_used(text: str) -> Posterior | None:
    """Loading the evidence checks that its token still exists."""
    if len(_calls) > _MOST_COUNTED:
        _calls.clear()
    _calls[key := hash(text)] += 1
    if _calls[key] < _ROWS_BEFORE_A_PREDICTOR:
        return None
    evidence = load_evidence(text)
    if evidence.flags & (gates.INPUT | gates.CONDITIONED | gates.OBSERVED) != gates.OBSERVED:
        return None
    return posterior_of(evidence, settings.current())


@lru_cache(maxsize=6)
def _predictor(posterior: Posterior, readout: str) -> "Predictor":
    from provsql_py.fits.predicting import Predictor

    return Predictor(posterior, readout)
