"""A fit's condensed rows have the likelihood of the rows they stand for, which are not read again."""

from contextlib import suppress

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

from provsql_py.circuit import gates
from provsql_py.circuit.columns import Column, pack
from provsql_py.circuit.reading import parse
from provsql_py.circuit.walking import leaves
from provsql_py.circuit.writing import write
from provsql_py.comparison import leave_one_out
from provsql_py.comparison.marginals import Evidence
from provsql_py.errors import Declined, ProvsqlError
from provsql_py.fits import format, stand_ins
from provsql_py.fits.condensing import condensed
from provsql_py.fits.fitting import fit
from provsql_py.inference.questions import Question, posterior_of
from provsql_py.inference.solution import Request
from provsql_py.model.likelihood import Likelihood
from provsql_py.model.parts import Model
from provsql_py.model.simulation import Simulation
from provsql_py.readouts import answers
from provsql_py.runtime import Settings

EXACT = Settings(0)
A, B, S = "normal(0,3)@a", "normal(0,3)@b", "half_normal(2)@s"


def column(values):
    return Column(np.asarray(values, float)).text()


def grouped(law, groups):
    return f"{law}@g[*]|{groups.min()}:{groups.max()}|{column(groups)}"


def plate(law, data, first=0):
    ids = f"@y[*]|{first}:{first + len(data) - 1}"
    return f"times[{len(data)}](observe({law}{ids},{column(data)}))"


def log_likelihood(observation, values):
    model = Model(Likelihood(gates.plate("times", observation.rows, observation)).terms)
    given = {
        leaf: np.array([[values[name] for name in labels]])
        for leaf in model.latents
        for labels in [leaf.identity.labels() if leaf.rows else [leaf.identity]]
    }
    return Simulation([model.log_likelihood()], model.latents).run(1, values=given)[0].item()


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 10**6), st.integers(1, 12))
def test_the_likelihood_is_that_of_the_rows(seed, count):
    """Groups range from one row to several blocks of the QR factorisation."""
    rng, rows = np.random.default_rng(seed), 1500
    groups = np.append(rng.geometric(0.5, rows - 1) % count, count)
    x, z, y = rng.normal([[100], [0], [-3]], 1, (3, rows))
    noise, counts, positive = 1 + groups % 2 + (z > 0), rng.poisson(2, rows), np.exp(z)
    a, b, s, *means = rng.uniform(0.1, 0.9, count + 4)
    values = {"@a": a, "@b": b, "@s": s} | {f"@g[{n}]": mean for n, mean in enumerate(means)}
    g, own = grouped("uniform(0,1)", groups), np.array(means)[groups]
    line = f"sub(add({A},mul({B},{column(x)})),mul(mul({g},{column(x)}),{column(z)}))"
    cases = [
        (f"normal({line},{S})", y, stats.norm(a + b * x - own * x * z, s).logpdf),
        (
            f"normal(add({g},{column(groups)}),{column(noise)})",
            y,
            stats.norm(own + groups, noise).logpdf,
        ),
        (
            f"normal(exp(mul({A},{column(noise)})),{g})",
            y,
            stats.norm(np.exp(a * noise), own).logpdf,
        ),
        (f"lognormal(mul({g},{column(y)}),{S})", x, stats.lognorm(s, 0, np.exp(own * y)).logpdf),
        (f"gamma({S},{g})", positive, stats.gamma(s, 0, 1 / own).logpdf),
        (f"exponential({g})", x, stats.expon(0, 1 / own).logpdf),
        (f"poisson(mul({g},{column(positive)}))", counts, stats.poisson(own * positive).logpmf),
        (f"binomial({column(noise + 20)},{g})", counts, stats.binom(noise + 20, own).logpmf),
    ]
    for law, data, truth in cases:
        few = condensed(parse(plate(law, data)).args[0])
        assert few.rows <= rows / 3
        assert few.args[2].number.sum() == pytest.approx(rows)
        assert log_likelihood(few, values) == pytest.approx(truth(data).sum(), rel=1e-11)


WAVE = np.sin(np.arange(600))


@pytest.mark.parametrize(
    ("law", "data"),
    [
        (f"student_t(3,{A},1)", WAVE),
        (f"normal({A},{column(2 + WAVE)})", WAVE),
        (f"normal(sigmoid(mul({A},{column(WAVE)})),1)", WAVE**2),
        (f"normal(normal({A},1)@t[*]|1:600,1)", WAVE),
        (f"normal({A},{S})", 1e12 + WAVE),
        (f"normal(mul({A},{column(WAVE)}),{S})", 3 * WAVE + 1e-11 * WAVE[::-1]),
        (f"gamma(2,{S})", np.abs(WAVE)),
        (f"lognormal({A},1)", WAVE),
    ],
)
def test_rows_that_cannot_be_condensed_without_loss(law, data):
    with pytest.raises(Declined):
        condensed(parse(plate(law, data)).args[0])


def updated(batches, monkeypatch):
    """Through text, as in a table. Decoding a large column of data then fails the test."""
    text = write(fit(parse(batches[0]), Request(EXACT)))
    values = Column.values.fget

    def guarded(self):
        assert self.size < stand_ins.FEWEST_ROWS or not (values(self) % 1).any()
        return values(self)

    monkeypatch.setattr(Column, "values", property(guarded))
    for batch in batches[1:]:
        text = write(fit(parse(f"times({text},{batch})"), Request(EXACT)))
    return parse(text)


CUTS = [(0, 6000), (6000, 6100), (6100, 6400)]
_rng = np.random.default_rng(0)
X, GROUPS = _rng.standard_normal(6400), np.arange(6400) * 7 % 20 + (np.arange(6400) > 6200)
Y = 1 + 2 * X + _rng.normal(0, 0.5, 6400)


def test_conjugate_groups_are_updated_without_their_old_rows(monkeypatch):
    def batch(start, stop):
        return plate(
            f"normal({grouped('normal(0,3)', GROUPS[start:stop])},1)", Y[start:stop], start
        )

    posterior = posterior_of(updated([batch(*cut) for cut in CUTS], monkeypatch), EXACT)
    sizes, sums = np.bincount(GROUPS), np.bincount(GROUPS, Y)
    assert sorted(report.observations for report in posterior.reports()) == sorted(sizes)
    gains = sums**2 / (sizes + 1 / 9) / 2 - np.log1p(9 * sizes) / 2
    assert posterior.log_evidence() == pytest.approx(
        stats.norm.logpdf(Y).sum() + gains.sum(), 1e-12
    )
    mean = answers.mean(Question([parse("normal(0,3)@g[20]")], posterior))
    assert mean == pytest.approx(sums[20] / (sizes[20] + 1 / 9), 1e-12)


def regression(start, stop):
    return plate(f"normal(add({A},mul({B},{column(X[start:stop])})),{S})", Y[start:stop], start)


def test_a_regression_is_updated_without_its_old_rows(monkeypatch):
    posterior = posterior_of(updated([regression(*cut) for cut in CUTS], monkeypatch), EXACT)
    design = np.column_stack([np.ones(6400), X])
    scales, step = np.linspace(0.45, 0.55, 201, retstep=True)
    precisions = design.T @ design / scales[:, None, None] ** 2 + np.eye(2) / 9
    means = np.linalg.solve(precisions, (design.T @ Y / scales[:, None] ** 2)[..., None])[..., 0]
    logs = stats.norm.logpdf(Y, means @ design.T, scales[:, None]).sum(axis=1)
    logs += stats.halfnorm.logpdf(scales, 0, 2) - (means**2).sum(axis=1) / 18
    logs -= np.linalg.slogdet(9 * precisions)[1] / 2
    assert posterior.reports()[0].observations == 6400
    assert posterior.log_evidence() == pytest.approx(special.logsumexp(logs, b=step), abs=1e-5)
    slope = answers.mean(Question([parse(B)], posterior))
    assert slope == pytest.approx(special.softmax(logs) @ means[:, 1], 1e-9)


def test_observing_a_variable_sets_the_condensed_rows_aside():
    old = fit(parse(regression(0, 6000)), Request(EXACT))
    pinned = gates.make("times", old, parse(f"times(observe({B},2),observe({S},0.5))"))
    mean = answers.mean(Question([parse(A)], posterior_of(pinned, EXACT)))
    assert mean == pytest.approx((Y - 2 * X)[:6000].sum() / (6000 + 0.25 / 9), 1e-12)


def test_loo_leaves_out_the_rows_themselves():
    groups, won = GROUPS[:6000], Y[:6000] > 0
    fitted = fit(parse(plate(f"bernoulli({grouped('beta(1,1)', groups)})", won)), Request(EXACT))
    (piece,) = leave_one_out.pointwise(Evidence(fitted, Settings()))
    alike = np.bincount(2 * groups + won)[2 * groups + won]
    assert piece.elpd == pytest.approx(np.log(alike / (np.bincount(groups)[groups] + 1)), abs=0.01)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.integers(0, 400), st.integers(0, 5), st.text("0123456789.,;-()@$e", max_size=3))
def test_forged_rows(start, length, patch):
    fitted = fit(parse(plate(f"normal({A},{S})", Y[:5000])), Request(EXACT))
    ((key, text),) = format.read_stand_ins(fitted.data).items()
    start %= len(text)
    tag = "!2:" + pack(orjson.dumps({key: text[:start] + patch + text[start + length :]}))
    with suppress(ProvsqlError), np.errstate(all="ignore"):
        posterior = posterior_of(gates.intern("fitted", fitted.args, tag), EXACT)
        answers.mean(Question(leaves([parse(A)]), posterior))
