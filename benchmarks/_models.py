"""The models of the sampler benchmark: their data, and each as SQL, for PyMC and for JAGS.

The rivals get the form that suits them best, such as non-centred group effects. The SQL is the
model as it reads on paper.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from benchmarks.harness import reference_data

Data = dict[str, np.ndarray]


GALLERY = Path(__file__).parents[1] / "docs" / "gallery"
#: Given the pymc module and the data, defines the variables under the names in the SQL.
Builder = Callable[[Any, Data], object]


class Model(NamedTuple):
    table: str
    data: Callable[[], Data]
    #: A query for the evidence.
    sql: str
    pymc: Builder
    #: The body of a loop over the rows i, and the priors. None where JAGS takes minutes or more.
    jags: tuple[str, str] | None = None


def published(name: str, pymc: Builder, jags: tuple[str, str] | None = None) -> Model:
    def read() -> Data:
        path = reference_data() / "posteriordb" / name / "data.csv"
        table = np.genfromtxt(path, delimiter=",", names=True)
        return {column: table[column] for column in table.dtype.names}

    return Model(name, read, (GALLERY / f"{name}.sql").read_text(), pymc, jags)


def simulated(recipe: tuple[int, int, Callable[..., Data]], row: str, pymc: Builder) -> Model:
    """From rows, covariates and a maker of responses; `row` is the evidence of one row."""
    rows, columns, respond = recipe

    def make() -> Data:
        generator = np.random.default_rng(rows + columns)
        design = generator.normal(size=(columns, rows))
        signal = generator.normal(0, 0.5, columns) @ design
        return {f"x{k + 1}": x for k, x in enumerate(design)} | respond(generator, signal, rows)

    return Model("simulated", make, f"SELECT and_agg({row}) FROM simulated", pymc)


def coins(generator: np.random.Generator, signal: np.ndarray, rows: int) -> Data:
    return {"y": 1.0 * (generator.random(rows) < expit(signal - 0.5))}


def grouped_coins(generator: np.random.Generator, signal: np.ndarray, rows: int) -> Data:
    groups = generator.integers(0, 1000, rows)
    effects = generator.normal(0, 0.8, 1000)
    return {"g": groups + 1.0} | coins(generator, signal + effects[groups], rows)


def lifetimes(generator: np.random.Generator, signal: np.ndarray, rows: int) -> Data:
    times, ends = np.exp(2 + signal) * generator.weibull(1.5, rows), generator.uniform(1, 25, rows)
    return {"t": np.minimum(times, ends), "died": 1.0 * (times < ends)}


def counts(generator: np.random.Generator, signal: np.ndarray, rows: int) -> Data:
    exposure = generator.uniform(1, 50, rows)
    return {"exposure": exposure, "y": 1.0 * generator.poisson(exposure * np.exp(signal - 2))}


def outliers(generator: np.random.Generator, signal: np.ndarray, rows: int) -> Data:
    return {"y": 3 + signal + 0.7 * generator.standard_t(3, rows)}


def sql_slopes(columns: int) -> str:
    """As the manual advises: written out for a few covariates, and through `dot` for more."""
    terms = {f"normal(0, 5, 'b[{k}]')": f"x{k}" for k in range(1, columns + 1)}
    if columns <= 4:
        return " + ".join(map(" * ".join, terms.items()))
    return f"dot(ARRAY[{', '.join(terms)}], ARRAY[{', '.join(terms.values())}])"


def pymc_slopes(pm: Any, data: Data, deviation: float = 5) -> Any:
    design = np.column_stack([column for name, column in data.items() if name[0] == "x"])
    return pm.math.dot(design, pm.Normal("b", 0, deviation, shape=design.shape[1]))


def sql_predictor(columns: int) -> str:
    return f"normal(0, 5, 'a') + {sql_slopes(columns)}"


def pymc_predictor(pm: Any, data: Data) -> Any:
    return pm.Normal("a", 0, 5) + pymc_slopes(pm, data)


def effects(pm: Any, name: str, mean: Any, deviation: Any, groups: np.ndarray) -> Any:
    standard = pm.Normal(f"_{name}", shape=int(groups.max()))
    return pm.Deterministic(name, mean + deviation * standard)[groups.astype(int) - 1]


def schools(pm: Any, data: Data) -> None:
    theta = effects(pm, "theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), data["school"])
    pm.Normal("y", theta, data["sigma"], observed=data["y"])


def kidiq(pm: Any, data: Data) -> None:
    beta = pm.Flat("beta", shape=2)
    mean = beta[0] + beta[1] * data["mom_iq"]
    pm.Normal("y", mean, pm.HalfCauchy("sigma", 2.5), observed=data["kid_score"])


def wells(pm: Any, data: Data) -> None:
    logit = pm.Flat("alpha") + pm.Flat("beta") * data["dist"] / 100
    pm.Bernoulli("y", logit_p=logit, observed=data["switched"])


def radon(pm: Any, data: Data) -> None:
    level, spread = pm.Normal("mu_alpha", 0, 10), pm.HalfNormal("sigma_alpha", 1)
    beta = pm.Normal("beta", 0, 10, shape=2)
    mean = effects(pm, "alpha", level, spread, data["county_idx"])
    mean += beta[0] * data["log_uppm"] + beta[1] * data["floor_measure"]
    pm.Normal("y", mean, pm.HalfNormal("sigma_y", 1), observed=data["log_radon"])


def diamonds(pm: Any, data: Data) -> None:
    centred = {name: column - column.mean() for name, column in data.items()}
    mean = pm.StudentT("Intercept", nu=3, mu=8, sigma=10) + pymc_slopes(pm, centred, 1)
    pm.Normal("y", mean, pm.HalfStudentT("sigma", nu=3, sigma=10), observed=data["y"])


def seeds(pm: Any, data: Data) -> None:
    columns = {"0": 1, "1": data["x1"], "2": data["x2"], "12": data["x1"] * data["x2"]}
    logit = sum(pm.Normal(f"alpha{name}", 0, 1000) * column for name, column in columns.items())
    logit += effects(pm, "b", 0, pm.Gamma("tau", 0.001, 0.001) ** -0.5, data["plate"])
    pm.Binomial("y", data["total"], logit_p=logit, observed=data["germinated"])


def poisson(pm: Any, data: Data) -> None:
    pm.Poisson("y", data["exposure"] * pm.math.exp(pymc_predictor(pm, data)), observed=data["y"])


def weibull(pm: Any, data: Data) -> None:
    shape = pm.Gamma("k", 2, 1)
    log_hazard = shape * (np.log(data["t"]) - pymc_predictor(pm, data))
    log_density = data["died"] * (pm.math.log(shape) + log_hazard) - pm.math.exp(log_hazard)
    pm.Potential("y", log_density.sum())


def robust(pm: Any, data: Data) -> None:
    degrees, scale = pm.Gamma("nu", 2, 0.1), pm.HalfNormal("sigma", 5)
    pm.StudentT("y", nu=degrees, mu=pymc_predictor(pm, data), sigma=scale, observed=data["y"])


def intercepts(pm: Any, data: Data) -> None:
    levels = pm.Normal("u", pm.Normal("mu", 0, 5), pm.HalfNormal("tau", 2), shape=1000)
    logit = levels[data["g"].astype(int) - 1] + pymc_slopes(pm, data)
    pm.Bernoulli("y", logit_p=logit, observed=data["y"])


_LIFETIME = f"weibull(gamma(2, 1, 'k'), exp({sql_predictor(3)}))"

MODELS = {
    "eight schools": published(
        "eight_schools_noncentered",
        schools,
        (
            "z[i] ~ dnorm(0, 1); theta[i] <- mu + tau * z[i]; y[i] ~ dnorm(theta[i], sigma[i]^-2)",
            "mu ~ dnorm(0, 0.04); tau ~ dt(0, 0.04, 1) T(0,)",
        ),
    ),
    "kidiq": published(
        "kidiq_momiq",
        kidiq,
        (
            "kid_score[i] ~ dnorm(beta[1] + beta[2] * mom_iq[i], sigma^-2)",
            "beta[1] ~ dnorm(0, 1e-8); beta[2] ~ dnorm(0, 1e-8); sigma ~ dt(0, 0.16, 1) T(0,)",
        ),
    ),
    "wells": published(
        "wells",
        wells,
        (
            "switched[i] ~ dbern(ilogit(alpha + beta * dist[i] / 100))",
            "alpha ~ dnorm(0, 1e-8); beta ~ dnorm(0, 1e-8)",
        ),
    ),
    "radon": published(
        "radon_mn",
        radon,
        (
            """log_radon[i] ~ dnorm(alpha[county_idx[i]]
                + beta[1] * log_uppm[i] + beta[2] * floor_measure[i], sigma_y^-2)""",
            """for (j in 1:85) { alpha[j] ~ dnorm(mu_alpha, sigma_alpha^-2) }
            mu_alpha ~ dnorm(0, 0.01); beta[1] ~ dnorm(0, 0.01); beta[2] ~ dnorm(0, 0.01)
            sigma_alpha ~ dnorm(0, 1) T(0,); sigma_y ~ dnorm(0, 1) T(0,)""",
        ),
    ),
    "diamonds": published("diamonds", diamonds),
    "seeds": published(
        "seeds",
        seeds,
        (
            """b[i] ~ dnorm(0, tau); germinated[i] ~ dbin(ilogit(alpha0 + alpha1 * x1[i]
                + alpha2 * x2[i] + alpha12 * x1[i] * x2[i] + b[i]), total[i])""",
            """alpha0 ~ dnorm(0, 1e-6); alpha1 ~ dnorm(0, 1e-6); alpha2 ~ dnorm(0, 1e-6)
            alpha12 ~ dnorm(0, 1e-6); tau ~ dgamma(0.001, 0.001)""",
        ),
    ),
    "logistic 100,000 × 10": simulated(
        (100_000, 9, coins),
        f"observe(bernoulli(sigmoid({sql_predictor(9)})), y)",
        lambda pm, data: pm.Bernoulli("y", logit_p=pymc_predictor(pm, data), observed=data["y"]),
    ),
    "censored Weibull": simulated(
        (2000, 3, lifetimes),
        f"CASE WHEN died = 1 THEN observe({_LIFETIME}, t) ELSE {_LIFETIME} > t END",
        weibull,
    ),
    "Poisson with an offset": simulated(
        (2000, 4, counts), f"observe(poisson(exposure * exp({sql_predictor(4)})), y)", poisson
    ),
    "Student t": simulated(
        (2000, 3, outliers),
        f"observe(student_t(gamma(2, 0.1, 'nu'), {sql_predictor(3)}, half_normal(5, 'sigma')), y)",
        robust,
    ),
    "1,000 intercepts": simulated(
        (100_000, 1, grouped_coins),
        f"""observe(bernoulli(sigmoid({sql_slopes(1)}
            + normal(normal(0, 5, 'mu'), half_normal(2, 'tau'), 'u[' || g || ']'))), y)""",
        intercepts,
    ),
}
