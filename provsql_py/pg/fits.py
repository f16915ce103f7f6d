"""`fit`: an evidence with its posterior attached."""

from typing import Any

import orjson

from provsql_py.circuit.writing import stow, write
from provsql_py.errors import InvalidArgument, LimitExceeded
from provsql_py.fits import fitting
from provsql_py.inference.routes import PROPOSING
from provsql_py.inference.solution import Request
from provsql_py.pg import settings
from provsql_py.pg.values import has_token, load_evidence
from provsql_py.runtime import METHODS

# A longer fit is a token, which is cheap to pass to a readout for each of many rows.
_INLINE_BYTES = 1024


def fit(
    evidence: str | None,
    method: str | None,
    proposal: str | None,
    samples: int | None,
    options: str | None,
) -> str:
    """Arguments that are NULL come from the settings."""
    chosen = settings.current()
    if method is not None:
        if method.lower() not in METHODS:
            raise InvalidArgument(
                f'the argument method must be one of {", ".join(METHODS)}, got "{method[:40]}"'
            )
        chosen = chosen._replace(inference_method=method.lower())
    if samples is not None:
        if samples < 0:
            raise InvalidArgument(f"the argument samples must be 0 or more, got {samples}")
        if samples > settings.MAX_SAMPLES:
            raise LimitExceeded(
                f"the argument samples is over the limit of {settings.MAX_SAMPLES:,}"
            )
        chosen = chosen._replace(rv_mc_samples=samples)
    request = Request(chosen, options=_options(options))
    if proposal is not None or options is not None:
        request = _guided(request, proposal)
    afresh = any(given is not None for given in (method, proposal, samples, options))
    text = write(fitting.fit(load_evidence(evidence), request, afresh=afresh))
    return stow(text) if len(text) > _INLINE_BYTES or has_token(text) else text


def _guided(request: Request, text: str | None) -> Request:
    """Options are shown to a proposal, which is the prior if none is given."""
    from provsql_py.pg import proposals

    proposal = proposals.load(proposals.PRIOR if text is None else text)
    method = request.settings.inference_method
    if method == "likelihood_weighting" and proposal.is_prior:
        return request
    if method not in ("auto", *PROPOSING):
        raise InvalidArgument(
            f"the method {method} takes no proposal and no options",
            hint=f"Use one of {', '.join(PROPOSING)}.",
        )
    return request._replace(proposal=proposal)


def _options(text: str | None) -> dict[str, dict[str, Any]] | None:
    if text is None:
        return None
    try:
        options = orjson.loads(text)
    except orjson.JSONDecodeError as error:
        raise InvalidArgument(f"the argument options cannot be read: {error.msg}") from None
    if type(options) is not dict or any(type(own) is not dict for own in options.values()):
        raise InvalidArgument(
            "the argument options must be an object that holds an object for each variable name",
            hint='For example {"mu": {"init": 0.5}}.',
        )
    return options
