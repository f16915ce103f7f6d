"""The table that every family is held to: SciPy at ordinary parameters, mpmath at extreme ones."""

from collections.abc import Callable
from typing import NamedTuple

import mpmath
import numpy as np
from scipy import integrate, stats

mp = mpmath.mp.clone()
mp.dps = 80
log, exp, sqrt, lgamma, pi = mp.log, mp.exp, mp.sqrt, mp.loggamma, mp.pi
HALF = mp.mpf(1) / 2


class Row(NamedTuple):
    scipy: Callable  # parameters -> a frozen distribution
    ordinary: list
    extreme: tuple = ()
    log_density: Callable | None = None  # (x, *parameters), in mpmath
    tails: Callable | None = None  # (x, *parameters) -> P(X <= x), P(X > x), the smaller accurate
    moment: Callable | None = None  # (k, *parameters) -> E[X^k]
    entropy: Callable | None = None


def log_beta(a, b):
    return lgamma(a) + lgamma(b) - lgamma(a + b)


def log_choose(n, k):
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)


def from_sf(log_sf):
    return -mp.expm1(log_sf), exp(log_sf)


def concave_tails(log_kernel, at, mode, width):
    """Both tails of a log-concave density, the outer one by quadrature."""
    height, step = log_kernel(at), width if at > mode else -width
    step /= max(1, height - log_kernel(at + step))
    pieces = [
        integrate.fixed_quad(
            np.vectorize(lambda t: float(exp(log_kernel(at + step * t) - height))), *ends, n=20
        )[0]
        for ends in [(0, 4), (4, 16), (16, 64)]
    ]
    tail = exp(height) * abs(step) * sum(pieces)
    return (1 - tail, tail) if at > mode else (tail, 1 - tail)


def gamma_tails(x, k):
    if k < 1000:
        return mp.gammainc(k, 0, x, regularized=True), mp.gammainc(k, x, regularized=True)
    constant = lgamma(k)
    return concave_tails(lambda y: k * y - exp(y) - constant, log(x), log(k), 1 / sqrt(k))


def beta_tails(x, a, b, rest=None):
    rest = 1 - x if rest is None else rest
    if max(a, b) < 1000:
        return mp.betainc(a, b, 0, x, regularized=True), mp.betainc(b, a, 0, rest, regularized=True)
    if a < 10:  # the hypergeometric series converges at once
        with mp.workdps(400):
            series = mp.hyp2f1(a + b, 1, a + 1, x) if x * b < 500 else None
            if series is not None:
                lower = exp(a * log(x) + b * mp.log1p(-x) - log_beta(a, b)) / a * series
                return lower, 1 - lower
    elif b < 10:
        return beta_tails(rest, b, a, x)[::-1]
    constant = log_beta(a, b)
    return concave_tails(
        lambda y: a * y - (a + b) * log(1 + exp(y)) - constant,
        log(x / rest),
        log(a / b),
        min(sqrt(1 / a + 1 / b), 0.1),
    )


def summed_tails(log_mass, ratio, lo, hi):
    """Tails by adding masses outwards from x; `ratio` is mass(x + 1) / mass(x)."""

    def tails(x, *p):
        numbers = [np.longdouble(float(value)) for value in p]
        up = np.arange(float(x), min(float(hi(*p)), float(x) + 3e5), dtype=np.longdouble)
        down = np.arange(float(x), max(float(lo(*p)), float(x) - 3e5), -1, dtype=np.longdouble)
        with np.errstate(over="ignore", under="ignore"):
            above = np.cumprod(ratio(up, *numbers)).sum()
            below = 1 + np.cumprod(1 / ratio(down - 1, *numbers)).sum()
        tail = exp(log_mass(x, *p)) * float(min(above, below))
        return (tail, 1 - tail) if below < above else (1 - tail, tail)

    return tails


def from_factorial(falling):
    """Raw moments from E[X(X − 1)…(X − j + 1)]."""
    return lambda k, *p: sum(mp.stirling2(k, j) * falling(j, *p) for j in range(k + 1))


def symmetric(scipy, ordinary, extreme, log_density, tail, absolute_moment, entropy=None):
    """A row, and the row of its absolute value, from the functions of the standard member."""

    def tails(x, *p):
        outer = tail(abs(x - p[-2]) / p[-1], *p[:-2])
        return (outer, 1 - outer) if x < p[-2] else (1 - outer, outer)

    def moment(k, *p):
        return sum(
            mp.binomial(k, j) * p[-2] ** (k - j) * p[-1] ** j * absolute_moment(j, *p[:-2])
            for j in range(0, k + 1, 2)
        )

    def density(x, *p):
        return log_density((x - p[-2]) / p[-1], *p[:-2]) - log(p[-1])

    return Row(scipy, ordinary, extreme, density, tails, moment, entropy)


def half(whole, scipy, ordinary, extreme, absolute_moment):
    def tails(x, *p):
        density = exp(whole.log_density(0, *p[:-1], 0, p[-1]))
        upper = 2 * whole.tails(x, *p[:-1], 0, p[-1])[1]
        return 2 * x * density if x < 1e-20 * p[-1] else 1 - upper, upper

    return Row(
        scipy,
        ordinary,
        extreme,
        lambda x, *p: log(2) + whole.log_density(x, *p[:-1], 0, p[-1]),
        tails,
        lambda k, *p: p[-1] ** k * absolute_moment(k, *p[:-1]),
    )


def normal_moment(k):
    return sqrt(2) ** k * mp.gamma((k + 1) * HALF) / sqrt(pi)


def student_moment(k, nu):
    return normal_moment(k) * sqrt(nu / 2) ** k * exp(lgamma((nu - k) / 2) - lgamma(nu / 2))


def wald_tails(x, mu, shape):
    root = sqrt(shape / x)
    mirrored = exp(2 * shape / mu) * mp.ncdf(-root * (x / mu + 1))
    return mp.ncdf(root * (x / mu - 1)) + mirrored, mp.ncdf(root * (1 - x / mu)) - mirrored


def hypergeometric_mass(x, total, marked, n):
    return log_choose(marked, x) + log_choose(total - marked, n - x) - log_choose(total, n)


def beta_binomial_mass(x, n, a, b):
    return log_choose(n, x) + log_beta(a + x, b + n - x) - log_beta(a, b)


SCALES = ((1e9, 1.0), (0.0, 1e-60), (-1e40, 1e45))
NORMAL = symmetric(
    stats.norm,
    [(1.5, 2.0)],
    SCALES,
    lambda z: -z * z / 2 - log(2 * pi) / 2,
    lambda z: mp.ncdf(-z),
    normal_moment,
)
CAUCHY = symmetric(
    stats.cauchy,
    [(1.5, 2.0)],
    SCALES,
    lambda z: -log(pi * (1 + z * z)),
    lambda z: mp.atan2(1, z) / pi,
    None,
)
STUDENT = symmetric(
    stats.t,
    [(7.0, 1.5, 2.0), (2.5, 0.0, 1.0)],
    ((0.05, 0.0, 1.0), (4.01, 1e9, 1.0), (1e5, 0.0, 1.0), (1e12, 0.0, 1.0)),
    lambda z, nu: -log_beta(nu / 2, HALF) - log(nu) / 2 - (nu + 1) / 2 * mp.log1p(z * z / nu),
    lambda z, nu: (
        beta_tails(nu / (nu + z * z), nu / 2, HALF, z * z / (nu + z * z))[0] / 2 if z else HALF
    ),
    student_moment,
    lambda nu, _, s: (
        (nu + 1) / 2 * (mp.psi(0, (nu + 1) / 2) - mp.psi(0, nu / 2))
        + log(s * sqrt(nu))
        + log_beta(nu / 2, HALF)
    ),
)

TABLE = {
    "normal": NORMAL,
    "cauchy": CAUCHY,
    "student_t": STUDENT,
    "half_normal": half(
        NORMAL, lambda s: stats.halfnorm(0, s), [(2.0,)], ((1e-60,),), normal_moment
    ),
    "half_cauchy": half(CAUCHY, lambda s: stats.halfcauchy(0, s), [(2.0,)], ((1e60,),), None),
    "half_student_t": half(
        STUDENT, None, [], ((7.0, 2.0), (0.5, 1.0), (4.01, 1.0), (1e9, 1.0)), student_moment
    ),
    "logistic": symmetric(
        stats.logistic,
        [(1.5, 2.0)],
        SCALES,
        lambda z: -z - 2 * log(1 + exp(-z)),
        lambda z: 1 / (1 + exp(z)),
        lambda k: (2**k - 2) * pi**k * (abs(mp.bernoulli(k)) if k else -1),
    ),
    "laplace": symmetric(
        stats.laplace,
        [(1.5, 2.0)],
        SCALES,
        lambda z: -abs(z) - log(2),
        lambda z: exp(-z) / 2,
        mp.factorial,
    ),
    "lognormal": Row(
        lambda mu, s: stats.lognorm(s, scale=np.exp(mu)),
        [(0.5, 0.7)],
        ((0.0, 1e-4), (-100.0, 5.0), (20.0, 1.9)),
        lambda x, mu, s: NORMAL.log_density(log(x), mu, s) - log(x),
        lambda x, mu, s: NORMAL.tails(log(x), mu, s),
        lambda k, mu, s: exp(k * mu + (k * s) ** 2 / 2),
    ),
    "uniform": Row(
        lambda a, b: stats.uniform(a, b - a),
        [(-1.0, 3.0)],
        ((1e9, 1e9 + 1), (0.0, 1e-60), (-1e60, 0.0)),
        lambda x, a, b: -log(b - a),
        lambda x, a, b: ((x - a) / (b - a), (b - x) / (b - a)),
        lambda k, a, b: (b ** (k + 1) - a ** (k + 1)) / (k + 1) / (b - a),
    ),
    "flat": Row(lambda a, b: stats.uniform(a, b - a), [(-1.0, 3.0)]),
    "gamma": Row(
        lambda k, rate: stats.gamma(k, scale=1 / rate),
        [(2.5, 3.0), (0.6, 0.1)],
        ((0.001, 0.001), (1e-9, 1.0), (40.0, 1e-30), (1500.0, 2.0), (1e8, 4.0), (1e14, 1.0)),
        lambda x, k, rate: k * log(rate) + (k - 1) * log(x) - rate * x - lgamma(k),
        lambda x, k, rate: gamma_tails(rate * x, k),
        lambda j, k, rate: mp.rf(k, j) / rate**j,
        lambda k, rate: k - log(rate) + lgamma(k) + (1 - k) * mp.psi(0, k),
    ),
    "exponential": Row(
        lambda rate: stats.expon(scale=1 / rate),
        [(3.0,)],
        ((1e-60,), (1e60,)),
        lambda x, rate: log(rate) - rate * x,
        lambda x, rate: from_sf(-rate * x),
        lambda k, rate: mp.factorial(k) / rate**k,
    ),
    "erlang": Row(lambda k, rate: stats.erlang(int(k), scale=1 / rate), [(3.0, 2.0)]),
    "chi_squared": Row(stats.chi2, [(1.0,), (7.5,)]),
    "inverse_gamma": Row(
        lambda a, b: stats.invgamma(a, scale=b),
        [(6.5, 2.0), (1.5, 1.0)],
        ((0.001, 0.001), (4.001, 1e30), (1e8, 1e8)),
        lambda x, a, b: a * log(b) - lgamma(a) - (a + 1) * log(x) - b / x,
        lambda x, a, b: gamma_tails(b / x, a)[::-1],
        lambda k, a, b: b**k / mp.rf(a - k, k),
        lambda a, b: a + log(b) + lgamma(a) - (1 + a) * mp.psi(0, a),
    ),
    "inverse_gaussian": Row(
        lambda mu, shape: stats.invgauss(mu / shape, scale=shape),
        [(1.5, 2.0)],
        ((1.0, 1e-9), (1.0, 1e9), (1e-20, 1e-21), (1e6, 1.0)),
        lambda x, mu, shape: log(shape / (2 * pi * x**3)) / 2 - shape * (x / mu - 1) ** 2 / (2 * x),
        wald_tails,
        lambda k, mu, shape: (
            mu**k * mp.besselk(k - HALF, shape / mu) / mp.besselk(HALF, shape / mu)
        ),
    ),
    "beta": Row(
        stats.beta,
        [(2.0, 3.5), (0.5, 0.7)],
        (
            (0.001, 0.001),
            (1e-9, 2.0),
            (300.0, 40.0),
            (1e7, 9e7),
            (2.0, 1e9),
            (1e8, 0.5),
            (1e12, 1e12),
        ),
        lambda x, a, b: (a - 1) * log(x) + (b - 1) * mp.log1p(-x) - log_beta(a, b),
        beta_tails,
        lambda k, a, b: mp.rf(a, k) / mp.rf(a + b, k),
        lambda a, b: (
            log_beta(a, b)
            + (a + b - 2) * mp.psi(0, a + b)
            - sum((shape - 1) * mp.psi(0, shape) for shape in (a, b))
        ),
    ),
    "weibull": Row(
        lambda k, scale: stats.weibull_min(k, scale=scale),
        [(1.7, 2.0), (0.6, 1.0)],
        ((0.05, 1.0), (50.0, 1e-20), (1e5, 1e9)),
        lambda x, k, scale: log(k / x) + k * log(x / scale) - (x / scale) ** k,
        lambda x, k, scale: from_sf(-((x / scale) ** k)),
        lambda j, k, scale: scale**j * mp.gamma(1 + j / k),
    ),
    "pareto": Row(
        lambda xm, alpha: stats.pareto(alpha, scale=xm),
        [(2.0, 6.5), (1.0, 1.5)],
        ((1e-30, 0.01), (1e9, 1e7), (1.0, 4.001)),
        lambda x, xm, alpha: log(alpha / x) + alpha * log(xm / x),
        lambda x, xm, alpha: from_sf(alpha * log(xm / x)),
        lambda k, xm, alpha: alpha * xm**k / (alpha - k),
    ),
    "empirical_cdf": Row(
        lambda grid, cdf: stats.rv_histogram((np.diff(cdf), grid), density=False)(),
        [(np.array([-1.0, 0.5, 1.0, 4.0, 4.5]), np.array([0.0, 0.2, 0.65, 0.85, 1.0]))],
    ),
    "bernoulli": Row(stats.bernoulli, [(0.35,)]),
    "binomial": Row(
        lambda n, p: stats.binom(int(n), p),
        [(12.0, 0.35), (400.0, 0.9)],
        ((1e8, 0.125), (1e12, 1e-12), (50.0, 1e-30), (1e6, 1 - 2.0**-20)),
        lambda x, n, p: log_choose(n, x) + x * log(p) + (n - x) * mp.log1p(-p),
        lambda x, n, p: beta_tails(p, x + 1, n - x)[::-1],
        from_factorial(lambda j, n, p: mp.ff(n, j) * p**j),
    ),
    "poisson": Row(
        stats.poisson,
        [(3.5,), (150.0,)],
        ((1e-30,), (2000.0,), (1e9,), (1e14,)),
        lambda x, rate: x * log(rate) - rate - lgamma(x + 1),
        lambda x, rate: gamma_tails(rate, x + 1)[::-1],
        from_factorial(lambda j, rate: rate**j),
    ),
    "geometric": Row(
        stats.geom,
        [(0.35,)],
        ((1e-9,), (1 - 2.0**-30,)),
        lambda x, p: log(p) + (x - 1) * mp.log1p(-p),
        lambda x, p: from_sf(x * mp.log1p(-p)),
        lambda k, p: p / (1 - p) * mp.polylog(-k, 1 - p) if k else 1,
    ),
    "negative_binomial": Row(
        stats.nbinom,
        [(2.5, 0.35)],
        ((0.001, 0.5), (2.0, 1e-9), (1e9, 0.25), (1e9, 1 - 2.0**-28)),
        lambda x, r, p: log_choose(x + r - 1, x) + r * log(p) + x * mp.log1p(-p),
        lambda x, r, p: beta_tails(p, r, x + 1),
        from_factorial(lambda j, r, p: mp.rf(r, j) * (1 / p - 1) ** j),
    ),
    "discrete_uniform": Row(
        lambda lo, hi: stats.randint(int(lo), int(hi) + 1),
        [(-2.0, 4.0)],
        ((-1e12, 3e12), (1e15, 1e15 + 9)),
        lambda x, lo, hi: -log(hi - lo + 1),
        lambda x, lo, hi: ((x - lo + 1) / (hi - lo + 1), (hi - x) / (hi - lo + 1)),
        lambda k, lo, hi: (
            (mp.bernpoly(k + 1, hi + 1) - mp.bernpoly(k + 1, lo)) / (k + 1) / (hi - lo + 1)
        ),
    ),
    "hypergeometric": Row(
        lambda *p: stats.hypergeom(*map(int, p)),
        [(30.0, 12.0, 22.0)],
        ((1e12, 3e11, 50.0), (1e10, 4e9, 1e7)),
        hypergeometric_mass,
        summed_tails(
            hypergeometric_mass,
            lambda x, total, marked, n: (
                (marked - x) * (n - x) / (x + 1) / (total - marked - n + x + 1)
            ),
            lambda total, marked, n: max(0, n + marked - total),
            lambda total, marked, n: min(marked, n),
        ),
        from_factorial(
            lambda j, total, marked, n: mp.ff(marked, j) * mp.ff(n, j) / mp.ff(total, j)
        ),
    ),
    "beta_binomial": Row(
        lambda n, a, b: stats.betabinom(int(n), a, b),
        [(12.0, 2.0, 3.5), (9.0, 0.4, 0.3)],
        ((20.0, 1e9, 3e9), (30.0, 1e-6, 1e-5), (1e5, 0.5, 3.0)),
        beta_binomial_mass,
        summed_tails(
            beta_binomial_mass,
            lambda x, n, a, b: (n - x) * (a + x) / (x + 1) / (b + (n - x - 1)),
            lambda *_: 0,
            lambda n, *_: n,
        ),
        from_factorial(lambda j, n, a, b: mp.ff(n, j) * mp.rf(a, j) / mp.rf(a + b, j)),
    ),
    "categorical": Row(
        lambda probs, outcomes: stats.rv_discrete(values=(outcomes, probs))(),
        [(np.array([0.15, 0.45, 0.05, 0.35]), np.array([3.0, -1.0, 7.0, 0.0]))],
    ),
}


def cases(kind):
    """(name, parameters) for the `ordinary` or `extreme` members."""
    return [(name, p) for name, row in TABLE.items() for p in getattr(row, kind)]


def case_id(value):
    return value if isinstance(value, str) else ",".join(f"{np.ravel(v)[0]:g}" for v in value)
