"""Likelihoods of one parameter θ, reduced to their sufficient statistics.

Fields are floats, or arrays with an entry per group; all zeros is the likelihood of no data. Each
is held as its peak and the fall from it, so that large data cancel nowhere. `posterior` gives
the new parameters, and `update` also log ∫ likelihood × prior.
"""

import math
from typing import NamedTuple

import numpy as np

from provsql_py.families._arrays import Parameters, Real, choose, plain, quietly, special
from provsql_py.families._saddlepoint import beta_deviance, beta_peak, deviance, gamma_peak

Update = tuple[Parameters, Real]


def share(part: Real, whole: Real) -> Real:
    """part / whole, and part itself where the whole is 0."""
    return part / (whole + (whole == 0))


def times_log(factor: Real, value: Real) -> Real:
    """factor · log value, and 0 where the factor is 0. Unlike `xlogy` it needs no scipy."""
    if isinstance(value, float) and value > 0:
        return factor * math.log(value)
    return factor * np.log(choose(factor == 0, 1.0, value))


class NormalMessage(NamedTuple):
    """log L(θ) = log_peak − precision · (θ − anchor − offset)² / 2.

    The peak's place is split in two, since one double cannot hold it for data like 1e9 ± 1.
    """

    precision: Real
    anchor: Real
    offset: Real
    log_peak: Real

    def merge(self, other: "NormalMessage") -> "NormalMessage":
        precision = self.precision + other.precision
        anchor = choose(self.precision >= other.precision, self.anchor, other.anchor)
        mine, theirs = self._gap(anchor), other._gap(anchor)
        pull = share(other.precision, precision)
        offset = share(self.precision, precision) * mine + pull * theirs
        conflict = 0.5 * self.precision * pull * (mine - theirs) * (mine - theirs)
        return NormalMessage(precision, anchor, offset, self.log_peak + other.log_peak - conflict)

    def posterior(self, mu: Real, sigma: Real) -> Parameters:
        ratio = sigma * self.precision**0.5
        kept = 1 / plain(np.hypot(1.0, ratio))
        gain = ratio * kept
        return kept * kept * mu + gain * gain * (self.anchor + self.offset), sigma * kept

    def update(self, mu: Real, sigma: Real) -> Update:
        sharpness = self.precision**0.5
        narrowing = plain(np.hypot(1.0, sigma * sharpness))
        surprise = self._gap(mu) * sharpness / narrowing
        log_predictive = self.log_peak - np.log(narrowing) - 0.5 * surprise * surprise
        return self.posterior(mu, sigma), plain(log_predictive)

    def _gap(self, theta: Real) -> Real:
        return (self.anchor - theta) + self.offset


class GammaMessage(NamedTuple):
    """L(θ) ∝ θ^count · exp(−exposure · θ), where an inverse-gamma prior's θ is its reciprocal.

    `log_peak` is log L at count / exposure. With no exposure there is no peak, and it is log L(1).
    """

    count: Real
    exposure: Real
    log_peak: Real

    @staticmethod
    def height(count: Real, exposure: Real) -> Real:
        """`log_peak` when the constant of proportionality is 1."""
        return choose(exposure > 0, times_log(count, share(count, exposure)) - count, 0.0)

    @quietly
    def merge(self, other: "GammaMessage") -> "GammaMessage":
        count, exposure = self.count + other.count, self.exposure + other.exposure
        peak = choose(exposure > 0, share(count, exposure), 1.0)
        return GammaMessage(count, exposure, plain(self._at_rate(peak) + other._at_rate(peak)))

    def posterior(self, shape: Real, rate: Real) -> Parameters:
        return shape + self.count, rate + self.exposure

    @quietly
    def update(self, shape: Real, rate: Real) -> Update:
        """The predictive is likelihood × prior / posterior at any θ; here, the posterior mean."""
        new_shape, new_rate = self.posterior(shape, rate)
        theta = new_shape / new_rate
        log_ratio = gamma_peak(shape) - gamma_peak(new_shape) - deviance(shape, rate * theta)
        return (new_shape, new_rate), plain(self._at_rate(theta) + log_ratio)

    def _at_rate(self, rate: Real) -> Real:
        fall = deviance(self.count, self.exposure * rate)
        return self.log_peak + choose(self.exposure > 0, -fall, times_log(self.count, rate))


class BetaMessage(NamedTuple):
    """L(θ) ∝ θ^successes · (1 − θ)^failures, whose largest log is `log_peak`."""

    successes: Real
    failures: Real
    log_peak: Real

    @staticmethod
    def height(successes: Real, failures: Real) -> Real:
        """`log_peak` when the constant of proportionality is 1."""
        trials = successes + failures
        rarer = choose(successes < failures, successes, failures)
        chance = share(rarer, trials)
        return times_log(rarer, chance) + (trials - rarer) * np.log1p(-chance)

    @quietly
    def merge(self, other: "BetaMessage") -> "BetaMessage":
        totals = self.successes + other.successes, self.failures + other.failures
        return BetaMessage(*totals, plain(self._at_odds(*totals) + other._at_odds(*totals)))

    def posterior(self, alpha: Real, beta: Real) -> Parameters:
        return alpha + self.successes, beta + self.failures

    @quietly
    def update(self, alpha: Real, beta: Real) -> Update:
        """The predictive is likelihood × prior / posterior at any θ; here, the posterior mean."""
        posterior = self.posterior(alpha, beta)
        prior = BetaMessage(alpha, beta, beta_peak(alpha, beta))
        log_joint = self._at_odds(*posterior) + prior._at_odds(*posterior)
        return posterior, plain(log_joint - beta_peak(*posterior))

    def _at_odds(self, pro: Real, contra: Real) -> Real:
        theta, rest = share(pro, pro + contra), share(contra, pro + contra)
        return self.log_peak - beta_deviance(self.successes, self.failures, theta, rest)


class ParetoMessage(NamedTuple):
    """log L(θ) = log_constant − count · log θ for θ ≥ bound."""

    count: Real
    bound: Real
    log_constant: Real

    def merge(self, other: "ParetoMessage") -> "ParetoMessage":
        bound = plain(np.maximum(self.bound, other.bound))
        constant = self.log_constant + other.log_constant
        return ParetoMessage(self.count + other.count, bound, constant)

    def posterior(self, xm: Real, alpha: Real) -> Parameters:
        return plain(np.maximum(xm, self.bound)), alpha + self.count

    def update(self, xm: Real, alpha: Real) -> Update:
        least, index = self.posterior(xm, alpha)
        lost = alpha * np.log1p((least - xm) / xm) + np.log1p(self.count / alpha)
        log_predictive = self.log_constant - lost - self.count * np.log(least)
        return (least, index), plain(log_predictive)


class DirichletMessage(NamedTuple):
    """log L(θ) = log_constant + Σ counts · log θ, with the outcomes on the last axis."""

    counts: Real
    log_constant: Real

    def merge(self, other: "DirichletMessage") -> "DirichletMessage":
        return DirichletMessage(self.counts + other.counts, self.log_constant + other.log_constant)

    @quietly
    def update(self, alpha: Real) -> Update:
        """The predictive is likelihood × prior / posterior at any θ; here, the posterior mean."""
        alpha = np.asarray(alpha, float)
        posterior = alpha + self.counts
        total, new_total = alpha.sum(axis=-1), posterior.sum(axis=-1)
        theta = posterior / new_total[..., None]
        terms = (
            gamma_peak(alpha) - gamma_peak(posterior) - deviance(alpha, total[..., None] * theta)
        )
        log_ratio = terms.sum(axis=-1) - gamma_peak(total) + gamma_peak(new_total)
        log_likelihood = self.log_constant + special.xlogy(self.counts, theta).sum(axis=-1)
        return (posterior,), plain(log_likelihood + log_ratio)


Message = NormalMessage | GammaMessage | BetaMessage | ParetoMessage | DirichletMessage
