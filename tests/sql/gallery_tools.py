"""Running the gallery's files, and a reference posterior from a density written in numpy."""

import csv
from pathlib import Path

import numpy as np
from scipy import optimize, special, stats

GALLERY = Path(__file__).parents[2] / "docs" / "gallery"
_TYPES = {"i": "integer", "f": "float8", "b": "boolean", "U": "text"}


def evidence_of(name):
    return f"({(GALLERY / f'{name}.sql').read_text()})"


def read_table(path):
    def typed(texts):
        for kind in (int, float):
            try:
                return np.array(list(map(kind, texts)))
            except ValueError:
                continue
        return np.array(texts)

    header, *rows = csv.reader(path.read_text().splitlines())
    return dict(zip(header, map(typed, zip(*rows, strict=True)), strict=True))


def load(db, name, table):
    columns = ", ".join(f'"{key}" {_TYPES[column.dtype.kind]}' for key, column in table.items())
    db.execute(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} ({columns})")
    with db.cursor().copy(f"COPY {name} FROM STDIN") as copy:
        for row in zip(*(column.tolist() for column in table.values()), strict=True):
            copy.write_row(row)


def summary(db, evidence):
    """For each name: the mean, the deviation and the error of the mean."""
    rows = db.rows(f"SELECT name, mean, sd, mcse FROM summary({evidence})")
    return {name: moments for name, *moments in rows}


def compare(ours, theirs):
    """Means within four combined errors, and deviations within 10%."""
    assert theirs
    for name, (mean, deviation, error) in theirs.items():
        own_mean, own_deviation, own_error = ours[name]
        assert abs(own_mean - mean) <= 4 * np.hypot(own_error, error), name
        assert abs(own_deviation / deviation - 1) <= 0.1, name


def by_importance(log_density, start, quantities, count=2**14):
    """Like `summary`, by Student-t points around the peak. Points are (coordinates, count)."""
    start = np.array(start, float)
    size, pairs = len(start), np.eye(len(start))
    peak = optimize.minimize(lambda x: -log_density(x[:, None])[0], start, method="BFGS").x
    signs = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])
    nudges = 1e-3 * np.array([a * i + b * j for i in pairs for j in pairs for a, b in signs])
    curvature = log_density((peak + nudges).T).reshape(size, size, 4) @ signs.prod(axis=1) / 4e-6
    law = stats.t(5)
    noise = law.ppf(stats.qmc.Sobol(size, seed=0).random(count)).T
    points = peak[:, None] + 1.1 * np.linalg.cholesky(np.linalg.inv(-curvature)) @ noise
    logs = np.concatenate([log_density(part) for part in np.array_split(points, 32, axis=1)])
    weights = special.softmax(logs - law.logpdf(noise).sum(axis=0))
    moments = {}
    for name, values in quantities(*points).items():
        gaps = values - weights @ values
        moments[name] = weights @ values, np.sqrt(weights @ gaps**2), np.linalg.norm(weights * gaps)
    return moments
