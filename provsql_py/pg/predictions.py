"""The short way to the mean of a value given a fit, for a query that asks it of many rows."""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import TYPE_CHECKING

from provsql_py.circuit.gates import Gate
from provsql_py.circuit.storage import is_token
from provsql_py.inference.questions import posterior_of
from provsql_py.pg.values import load_evidence
from provsql_py.runtime import Settings

if TYPE_CHECKING:
    from provsql_py.fits.predicting import Predictor

Mean = Callable[[str | None, str | None], float | None]
_CONDITIONED = "conditioned("
_LONGEST_ROW = 20_000
# A query that reads each of many fits a few times has no use for a predictor.
_ROWS_BEFORE_A_PREDICTOR = 8
_MOST_FITS = 8


def predicting(ordinary: Mean) -> Mean:
    """Speeds up a readout that gives a mean. Loading the fit checks that its token still exists."""

    @wraps(ordinary)
    def readout(x: str | None, evidence: str | None) -> float | None:
        target, given = x, evidence
        if given is None and x and x.startswith(_CONDITIONED):
            cut = len(x) - 38 if is_token(x[-37:-1]) else x.rfind(",fitted(")
            target, given = x[len(_CONDITIONED) : cut], x[cut + 1 : -1]
            if cut < 0 or _CONDITIONED in target or target.count("(") != target.count(")"):
                given = None
        if not (target and given and (len(given) == 36 or given.startswith("fitted("))):
            return ordinary(x, evidence)
        fit = load_evidence(given)
        if fit.op != "fitted" or fit.args[0].op == "conditioned" or len(target) > _LONGEST_ROW:
            return ordinary(x, evidence)
        calls = _calls(fit, ordinary)
        if calls.predictor and (found := calls.predictor.quick(target)) is not None:
            return found
        answer = ordinary(x, evidence)
        calls.learn(fit, target, answer)
        return answer

    return readout


class _Calls:
    def __init__(self) -> None:
        self.predictor: Predictor | None = None
        self._count = 0

    def learn(self, fit: Gate, target: str, answer: float | None) -> None:
        self._count += 1
        if self._count == _ROWS_BEFORE_A_PREDICTOR:
            from provsql_py.fits.predicting import Predictor

            self.predictor = Predictor(posterior_of(fit, Settings()))
        if self.predictor and answer is not None:
            self.predictor.learn(target, answer)


@lru_cache(maxsize=_MOST_FITS)
def _calls(fit: Gate, readout: Mean) -> _Calls:
    return _Calls()
