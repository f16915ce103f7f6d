"""Random small models: each way of reducing and lowering one agrees with weighting its prior."""

import numpy as np
import pytest
from circuits import model_of

from provsql_py.errors import Declined
from provsql_py.inference import linear_gaussian, marginal_laws, quadrature
from provsql_py.inference.solution import Report, Request
from provsql_py.lowering.lowered import lower
from provsql_py.model.simulation import Simulation
from provsql_py.runtime import Settings

DRAWS = 20_000
# Each letter is filled with a random quantity: real, positive, a share, an event.
LAWS = {
    "R": ["normal(R,P)"] * 4 + ["logistic(R,P)", "student_t(6,R,P)", "laplace(R,P)", "uniform(-1,P)",
          "truncated_normal(R,1,-1,inf)"],
    "P": ["gamma(4,add(P,2))", "gamma(5,5)", "lognormal(0,0.3)", "weibull(3,P)", "uniform(0.5,2)",
          "inverse_gamma(9,8)", "truncated_normal(1,P,0.4,2)", "pareto(0.7,8)", "flat(0.5,1.5)"],
    "S": ["beta(3,4)", "beta(add(P,1),2)", "uniform(0.1,0.9)"],
    "D": ["bernoulli(S)", "bernoulli(0.4)", "binomial(2,S)", "discrete_uniform(0,2)", "poisson(1)",
          "binomial(17,0.1)",
          "categorical(vector(0.2,0.5,0.3),vector(2,0,1))"],
}  # fmt: skip
SHAPES = {
    "R": ["add(R,R)", "mul(R,N)", "mul(R,P)", "sub(N,R)", "mixture(E,R,R)", "D", "div(R,P)",
          "mul(D,R)", "mul(0.2,add(D,D,D))"],
    "P": ["sqrt(P)", "add(P,0.5)", "mixture(E,P,P)", "div(1,P)", "exp(sigmoid(R))"],
    "S": ["sigmoid(R)", "sub(1,S)", "mixture(E,S,S)", "normal_cdf(mul(0.3,R))"],
    "E": ["eq(D,1)", "lt(N,D)", "ge(D,1)", "lt(N,0)"],
}  # fmt: skip
EVENTS = ["observe(normal(R,P)F,N)"] * 4 + [
    "observe(poisson(P)F,1)", "observe(binomial(3,S)F,2)", "observe(bernoulli(S)F,0,1.5)",
    "observe(lognormal(R,P)F,1.3)", "observe(student_t(4,R,P)F,N)", "gt(weibull(2,P)F,0.6)",
    "observe(exponential(P)F,0.7)", "lt(normal(R,P)F,N)", "observe(normal(R,1)F,N,0.5)",
    "observe(mixture(eq(bernoulli(S)F,1),normal(R,1)F,logistic(0,P)F),N)", "lt(R,P)",
]  # fmt: skip


class Writer:
    """Rows of evidence. `{}` marks what varies with the row: a group's number, a datum, a leaf."""

    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        self.known = {kind: [] for kind in LAWS}
        self.left = self.rng.integers(2, 6)
        self.slots = 0

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def fill(self, text, depth, by_row):
        return "".join(self.quantity(c, depth, by_row) if c.isupper() else c for c in text)

    def quantity(self, kind, depth, by_row):
        if kind in "FN":
            self.slots += 1
            number = f"{{n[{self.slots % 9}]}}" if by_row else f"{self.rng.normal():.2f}"
            return f"#f{self.slots}.{{row}}" if kind == "F" else number
        if kind == "E" or (kind in SHAPES and depth < 2 and self.rng.random() < 0.35):
            return self.fill(self.pick(SHAPES[kind]), depth + 1, by_row)
        usable = [text for text in self.known[kind] if by_row or "{group}" not in text]
        if self.left and depth < 3 and self.rng.random() < (0.4 if usable else 0.8):
            self.left -= 1
            name = f"@v{'abcdef'[self.left]}" + "[{group}]" * (by_row and self.rng.random() < 0.4)
            self.known[kind].append(self.fill(self.pick(LAWS[kind]), depth + 1, False) + name)
            return self.known[kind][-1]
        return self.pick([*usable * 3, {"R": "0.3", "P": "1.2", "S": "0.6", "D": "1"}[kind]])

    def rows(self):
        templates = [self.fill(self.pick(EVENTS), 0, True) for _ in range(self.rng.integers(1, 4))]
        return [
            template.format(row=row, group=row % 2, n=self.rng.normal(size=9).round(2))
            for template in templates
            for row in range(1 if template.startswith("lt(") else self.pick([1, 2, 4]))
        ]


def estimate(log_weights, values):
    """The evidence and the values' means, with their errors."""
    weights = np.exp(np.where(np.isnan(log_weights), -np.inf, log_weights))
    shares, values = weights / weights.sum(), np.where(weights[:, None] > 0, values, 0)
    means = shares @ values
    errors = np.linalg.norm(shares[:, None] * (values - means), axis=0)
    return np.append(weights.mean(), means), np.append(
        weights.std() / np.sqrt(len(weights)), errors
    )


def features(columns):
    """Bounded functions of each variable and of neighbouring pairs."""
    squashed = np.arctan(np.hstack(columns))
    return np.hstack([squashed, squashed**2, squashed * np.roll(squashed, 1, axis=1)])


def agree(found, truth):
    slack = 5.5 * np.hypot(found[1], truth[1]) + 1e-4 * np.abs(truth[0]) + 1e-9
    assert (np.abs(found[0] - truth[0]) < slack).all()


@pytest.mark.parametrize("seed", range(80))
def test_against_weighting_the_prior(seed):
    rng = np.random.default_rng(seed)
    while True:
        rows = Writer(rng.integers(2**31)).rows()
        if (
            any("@" not in row for row in rows)
            or not (model := model_of(rows, seed % 3 > 0)).latents
        ):
            continue
        total, *columns = Simulation([model.log_likelihood(), *model.latents]).run(DRAWS, rng)
        weights = np.exp(total[:, 0])
        if weights.sum() ** 2 > 1500 * (weights @ weights):
            break
    truth = estimate(total[:, 0], features(columns))

    def check(solution, values, log_weights):
        columns = Simulation(solution.rewrite(model.latents), solution.drawn).run(
            DRAWS, rng, values
        )
        agree(estimate(log_weights, features(columns)), truth)

    variants = lower(model), lower(model, gradient=True, centred=True), lower(model, reduce=False)
    for lowered in dict.fromkeys(variants):
        points = lowered.target.draw_prior(rng, DRAWS)
        solution = lowered.solution(Report("", False, 0, 0), points)
        check(solution, solution.points().values, lowered.target.log_parts(points)[1])
    for route in (linear_gaussian, quadrature):
        try:
            solution = route.solve(model, Request(Settings()))
        except Declined:
            continue
        values = solution.draw(DRAWS, rng).values if solution.drawn else {}
        check(solution, values, np.full(DRAWS, solution.report.log_evidence))
        described = marginal_laws.describe(solution, model.latents, [0.3])
        for own, column in zip(described, columns, strict=True):
            if own and np.isfinite(own.mean).all():
                means, errors = estimate(
                    total[:, 0],
                    np.hstack([column, column < own.quantiles, column <= own.quantiles]),
                )
                (mean, below, up_to), (error, *margins) = (
                    np.split(means[1:], 3),
                    np.split(errors[1:], 3),
                )
                agree((own.mean, 0), (mean, error))
                assert (below < 0.3 + 5.5 * margins[0]).all()
                assert (up_to > 0.3 - 5.5 * margins[1]).all()
