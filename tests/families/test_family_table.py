"""One set of checks for every family."""

import math

import numpy as np
import pytest
from family_table import TABLE, case_id, cases, mp
from numpy.testing import assert_allclose
from scipy import stats

from provsql_py import families
from provsql_py.errors import Declined, InvalidArgument
from provsql_py.families._arrays import Level, floats, quietly

ordinary = pytest.mark.parametrize(("name", "p"), cases("ordinary"), ids=case_id)
extreme = pytest.mark.parametrize(("name", "p"), cases("extreme"), ids=case_id)
every = pytest.mark.parametrize(("name", "p"), cases("ordinary") + cases("extreme"), ids=case_id)
LEVELS = np.array([1e-6, 0.013, 0.21, 0.52, 0.77, 0.993, 1 - 1e-6])
LOG_LEVELS = np.array([-5000.0, -300.0, -25.0, -7.0, -0.9])


@quietly
def at_log_levels(family, p, upper=False):
    level = Level.of_log(np.array(LOG_LEVELS))
    return family.at_level(level.flipped() if upper else level, *floats(p))


def exact(values):
    return [mp.mpf(float(value)) for value in values]


def neighbours(family, x):
    """The values next to x. Rounding an input moves an answer as far as stepping to one does."""
    step = np.maximum(4 * np.abs(np.spacing(x)), family.discrete)
    return x - step, x + step


def far_points(family, p):
    """Points inside the support, from the centre far into both tails."""
    lo, hi = family.support(*p)
    x = np.append(at_log_levels(family, p), at_log_levels(family, p, upper=True))
    x = np.unique(x[((x > lo) | family.discrete) & (x < hi) & (np.abs(x) < 1e300)])
    return x[(np.abs(x) > 1e-300) | (x == 0)]


def test_the_table_has_every_family():
    assert sorted(TABLE) == families.names()


@ordinary
def test_functions_match_scipy(name, p):
    family, reference = families.get(name), TABLE[name].scipy(*p)
    family.check(*p)
    quantiles = reference.ppf(LEVELS)
    assert_allclose(family.quantile(LEVELS, *p), quantiles, rtol=1e-9)
    assert_allclose(family.support(*p), reference.support())
    x = np.concatenate([quantiles, quantiles + 0.25, [-30.5, -3.0, 20.0]])
    with np.errstate(divide="ignore"):
        density = reference.logpmf(x) if family.discrete else reference.logpdf(x)
    assert_allclose(family.log_density(x, *p), density, rtol=1e-11, atol=1e-12)
    x = np.floor(x) if name == "hypergeometric" else x  # SciPy's needs integers
    assert_allclose(np.exp(family.log_cdf(x, *p)), reference.cdf(x), rtol=1e-11, atol=1e-14)
    assert_allclose(np.exp(family.log_sf(x, *p)), reference.sf(x), rtol=1e-11, atol=1e-14)


@ordinary
def test_moments_match_scipy(name, p):
    family, reference = families.get(name), TABLE[name].scipy(*p)
    mean, variance, skewness, kurtosis = reference.stats("mvsk")
    central = [1, 0, variance, skewness * variance**1.5, (kurtosis + 3) * variance**2]
    for k in range(5):
        if k >= family.tail_index(*p):
            assert not math.isfinite(family.moment(k, *p))
            assert not math.isfinite(family.central_moment(k, *p))
            assert k == 1 or not math.isfinite(central[k])
            continue
        raw = sum(math.comb(k, j) * central[j] * mean ** (k - j) for j in range(k + 1))
        assert family.central_moment(k, *p) == pytest.approx(central[k], rel=1e-10, abs=1e-13)
        assert family.moment(k, *p) == pytest.approx(raw, rel=1e-10, abs=1e-13)
    assert_allclose(family.mean(*p), mean, rtol=1e-12)
    assert family.entropy(*p) == pytest.approx(float(reference.entropy()), rel=1e-9)


@extreme
def test_density_and_tails_match_mpmath(name, p):
    family, row = families.get(name), TABLE[name]
    points = far_points(family, p)
    assert len(points)
    for x in points:
        arguments = exact((x, *p))
        tails = row.tails(*arguments)
        smaller = int(tails[1] < tails[0])
        log_density, log_tail = row.log_density(*arguments), mp.log(tails[smaller])
        assert family.log_density(x, *p) == pytest.approx(float(log_density), rel=1e-10, abs=1e-14)
        got = family.log_tails(x, *p)
        assert got[smaller] == pytest.approx(float(log_tail), rel=1e-10), x
        # The log of the larger tail is about minus the smaller tail, which x's last bit moves.
        last_bit = float(mp.exp(log_density)) * abs(np.spacing(x))
        expected = float(mp.log1p(-tails[smaller]))
        assert got[1 - smaller] == pytest.approx(expected, rel=1e-9, abs=last_bit), x


@extreme
def test_moments_match_mpmath(name, p):
    family, row = families.get(name), TABLE[name]
    orders = [k for k in range(6) if k < family.tail_index(*p)]
    with mp.workdps(150):
        raw = [row.moment(k, *exact(p)) if k else 1 for k in orders]
        for k in orders[1:]:
            central = sum(mp.binomial(k, j) * raw[j] * (-raw[1]) ** (k - j) for j in range(k + 1))
            spread = family.variance(*p) ** (k / 2) if len(orders) > 2 else 1
            assert family.moment(k, *p) == pytest.approx(float(raw[k]), rel=1e-11, abs=0)
            got = family.central_moment(k, *p)
            assert got == pytest.approx(float(central), rel=1e-10, abs=1e-13 * spread), k
    assert not math.isfinite(family.moment(6, *p)) or family.tail_index(*p) > 6
    if row.entropy:
        assert family.entropy(*p) == pytest.approx(float(row.entropy(*exact(p))), rel=1e-11)


@every
def test_inverses_undo_the_tails(name, p):
    family = families.get(name)
    slack = 1e-10 * -LOG_LEVELS
    x = at_log_levels(family, p)
    finite = np.abs(x) < 1e300
    below, above = neighbours(family, np.where(finite, x, 0))
    assert (family.log_cdf(below, *p) <= LOG_LEVELS + slack)[finite].all()
    assert (family.log_cdf(x if family.discrete else above, *p) >= LOG_LEVELS - slack)[finite].all()
    finite = np.abs(x := at_log_levels(family, p, upper=True)) < 1e300
    below, above = neighbours(family, np.where(finite, x, 0))
    assert (family.log_sf(below, *p) >= LOG_LEVELS - slack)[finite].all()
    assert (family.log_sf(x if family.discrete else above, *p) <= LOG_LEVELS + slack)[finite].all()
    assert list(family.quantile([0, 1], *p)) == list(family.support(*p))
    assert np.isnan(family.quantile([-0.1, 1.1, math.nan], *p)).all()


@every
def test_draws_follow_the_law(name, p):
    """A chi-square test on bins cut at quantiles."""
    family = families.get(name)
    draws = family.sample(np.random.default_rng(7), 40_000, *p)
    lo, hi = family.support(*p)
    assert draws.dtype == float
    assert ((draws >= lo) & (draws <= hi)).all()
    cuts = family.quantile(np.array([0.002, 0.02, *np.linspace(0.1, 0.9, 9), 0.98, 0.998]), *p)
    if not family.discrete:  # draws closer to an end than doubles resolve are rounded
        cuts = np.clip(cuts, lo + 1e-290, min(hi - 1e-12 * (hi == 1), 1e290))
    cuts = np.unique(cuts)
    expected = len(draws) * np.diff(np.exp(family.log_cdf(cuts, *p)), prepend=0, append=1)
    counts = np.bincount(np.searchsorted(cuts, draws), minlength=len(expected))
    assert counts[expected < 1e-3].sum() == 0
    statistic = (np.square(counts - expected) / np.maximum(expected, 1e-3)).sum()
    assert stats.chi2.sf(statistic, len(cuts)) > 1e-4


@ordinary
def test_formulas_are_the_numeric_functions(name, p):
    family = families.get(name)
    x = family.quantile(LEVELS[1:-2], *p)
    assert_allclose(family.formula(x, *p), family.log_density(x, *p), rtol=1e-12)
    try:
        lower, upper = family.formula_log_cdf(x, *p), family.formula_log_sf(x, *p)
    except Declined:
        assert name not in ("normal", "lognormal", "exponential", "weibull", "logistic", "pareto")
    else:
        assert_allclose((lower, upper), family.log_tails(x, *p), rtol=1e-12)


@ordinary
@pytest.mark.parametrize("bounds", [(), (0.4, 3.0)], ids=["whole", "truncated"])
def test_parameters_broadcast_and_invalid_ones_are_masked(name, p, bounds):
    if bounds:
        bounds = (families.get(name).quantile(0.3, *p), families.get(name).quantile(0.9, *p))
    family = families.get("truncated_" * bool(bounds) + name)
    p = (*p, *bounds)
    columns = [np.array([value, value, value]) for value in p]
    columns[0][1] = math.nan
    assert list(family.valid(*columns)) == [True, False, True]
    x = family.quantile(np.array([[0.3], [0.6]]), *p)
    for function, masked in [
        (family.log_density, -math.inf),
        (family.log_cdf, -math.inf),
        (family.log_sf, -math.inf),
        (lambda x, *p: family.log_interval(x, x + 1, *p), -math.inf),
        (lambda x, *p: family.quantile(0 * x + 0.4, *p), math.nan),
    ]:
        single = [function(float(point), *p) for point in x[:, 0]]
        assert all(type(value) is float for value in single)
        assert_allclose(function(x, *columns), [[v, masked, v] for v in single], rtol=1e-12)
    for function in (family.mean, family.variance, family.entropy, lambda *p: family.moment(3, *p)):
        single = function(*p)
        assert type(single) is float
        assert_allclose(function(*columns), [single, math.nan, single], rtol=1e-12, atol=1e-14)
    draws = family.sample(np.random.default_rng(1), (4, 3), *columns)
    assert (np.isnan(draws) == [False, True, False]).all()
    assert (family.log_density(draws[:, ::2], *p) > -math.inf).all()


@every
def test_infinite_and_missing_points(name, p):
    family = families.get(name)
    x = np.array([-math.inf, math.inf, math.nan])
    assert (family.log_density(x, *p) == -math.inf).all()
    assert list(family.log_cdf(x[:2], *p)) == [-math.inf, 0]
    assert list(family.log_sf(x[:2], *p)) == [0, -math.inf]
    assert family.log_interval(-math.inf, math.inf, *p) == pytest.approx(0, abs=1e-15)
    x = np.array([-1e308, -1e100, -1.0, 0.0, 5e-324, 1e-100, 1.0, 1e100, 1e308])
    lower, upper = family.log_tails(x, *p)
    assert_allclose(np.logaddexp(lower, upper), 0, atol=1e-15)
    assert (lower[1:] >= lower[:-1]).all()
    assert (upper[1:] <= upper[:-1]).all()


@ordinary
def test_check_names_the_function_and_the_argument(name, p):
    family = families.get(name)
    family.check(*[None] * len(p))
    for slot, parameter in enumerate(family.parameters):
        domain = parameter.domain
        wrong = [math.nan, domain.lo - 1, domain.hi + 1, *[domain.lo + 0.5] * domain.integer]
        for value in wrong:
            if domain.contains(value):
                continue
            broken = list(p)
            broken[slot] = p[slot] * 0 + value
            with pytest.raises(InvalidArgument, match=rf"^{name}: .*{parameter.name} must be"):
                family.check(*broken)


@ordinary
def test_a_narrow_interval_has_the_mass_of_its_density(name, p):
    family = families.get(name)
    x = family.quantile(0.4, *p)
    end = x + 1e-12
    expected = family.log_density(x, *p) + (0 if family.discrete else math.log(end - x))
    assert family.log_interval(x, end, *p) == pytest.approx(expected, rel=1e-11)
    assert family.log_interval(end, x, *p) == -math.inf
