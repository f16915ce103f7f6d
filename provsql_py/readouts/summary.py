"""A row of moments and quantiles for each named quantity of an evidence."""

from typing import Any

import numpy as np

from provsql_py.inference.posterior import Posterior
from provsql_py.inference.questions import Question
from provsql_py.readouts import names

LEVELS = np.array([0.05, 0.5, 0.95])


def rows(posterior: Posterior) -> list[tuple[Any, ...]]:
    """Name, mean, sd, three quantiles, Monte Carlo error of the mean, its sample size, method."""
    result: list[tuple[Any, ...]] = []
    for target in names.unobserved(posterior):
        question = Question([target], posterior)
        (gate,), labels = question.gates, names.of_rows(target)
        report = question.parts[0].solution.report if question.parts else None
        if gate.op == "rv" and not question.sampled and all(a.op == "value" for a in gate.args):
            parameters = [arg.number for arg in gate.args]
            columns = [gate.data.mean(*parameters), np.sqrt(gate.data.variance(*parameters))]
            columns += [*gate.data.quantile(LEVELS[:, None], *parameters), 0.0, None]
        else:
            (values,), logs, _ = question.simulate("a variable has no closed form")
            weights = np.ones(len(values)) if logs is None else np.exp(logs - logs.max())
            weights /= weights.sum()
            mean = weights @ values
            spread = np.sqrt(weights @ (values - mean) ** 2)
            ess = (report and report.ess) or 1 / (weights @ weights)
            cuts = np.quantile(values, LEVELS, axis=0, weights=weights, method="inverted_cdf")
            columns = [mean, spread, *cuts, spread / np.sqrt(ess), ess]
        columns.append(report.method if report else "prior")
        lists = [np.broadcast_to(column, len(labels)).tolist() for column in columns]
        result += zip(labels, *lists, strict=True)
    return result
