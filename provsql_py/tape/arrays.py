"""Each elementwise operation on numpy arrays, as a function of its arguments and then `out`.

Those that scipy computes one element at a time are composed from numpy's SIMD loops instead.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

LARGEST_EXPONENT = 700.0


def _softplus(value: np.ndarray, out: np.ndarray) -> None:
    if value.max() < LARGEST_EXPONENT:
        np.log1p(np.exp(value, out), out)
    else:
        np.add(np.maximum(value, 0.0), np.log1p(np.exp(-np.abs(value))), out)


def _expit(value: np.ndarray, out: np.ndarray) -> None:
    np.exp(np.negative(value, out), out)
    np.reciprocal(np.add(out, 1.0, out), out)


def _log1p_exp_of_negated_size(value: np.ndarray, out: np.ndarray) -> np.ndarray:
    # fmin turns the NaN of ∞ − ∞ into 0; a NaN argument comes back through the other term.
    return np.log1p(np.exp(np.fmin(np.negative(np.abs(value, out), out), 0.0, out), out), out)


def _logaddexp(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    _log1p_exp_of_negated_size(np.subtract(left, right, out), out)
    out += np.maximum(left, right)


def _logit_loss(logit: np.ndarray, up: np.ndarray, down: np.ndarray, out: np.ndarray) -> None:
    """up·softplus(logit) + down·softplus(−logit)."""
    _log1p_exp_of_negated_size(logit, out)
    out *= up + down
    out += np.where(logit > 0, up, -down) * logit


def _where(condition: np.ndarray, chosen: np.ndarray, other: np.ndarray, out: np.ndarray) -> None:
    out[...] = np.where(condition, chosen, other)


def _masked_multiply(mask: np.ndarray, value: np.ndarray, out: np.ndarray) -> None:
    """A product that is zero wherever `mask` is, whatever the value."""
    np.copyto(np.multiply(mask, value, out), 0.0, where=mask == 0)


_COMPOSED: dict[str, Callable[..., Any]] = {
    "softplus": _softplus,
    "softminus": lambda value, out: _softplus(-value, out),
    "expit": _expit,
    "logaddexp": _logaddexp,
    "logit_loss": _logit_loss,
    "where": _where,
    "masked_multiply": _masked_multiply,
    "maximum": lambda left, right, out: np.maximum(left, right, out=out),
}


def elementwise(operation: str) -> Callable[..., Any]:
    if operation in _COMPOSED:
        return _COMPOSED[operation]
    if operation in ("gammaln", "digamma", "ndtr", "log_ndtr"):
        from scipy import special

        return getattr(special, operation)
    return getattr(np, operation)


def fold(operation: str, *values: Any) -> Any:
    """The operation on constants."""
    inputs = [np.asarray(value, dtype=float) for value in values]
    out = np.empty(np.broadcast(*inputs).shape)
    with np.errstate(all="ignore"):
        elementwise(operation)(*inputs, out)
    return out if out.ndim else float(out)
