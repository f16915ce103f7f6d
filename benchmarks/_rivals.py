"""Runs nutpie and JAGS on one model, and prints what they found and cost as JSON.

A cost is processor seconds per 1,000 effective draws of the worst parameter, warm-up included,
compiling and converting the draws left out.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks._models import MODELS, Data, Model

# isort: split
import arviz
import numpy as np
import nutpie
import pymc

DRAWS = 1000

Draws = dict[str, np.ndarray]


def errors(values: np.ndarray) -> list[float]:
    """Of the mean, and of the deviation by the delta method."""
    squares = (values - values.mean()) ** 2 / (2 * values.std())
    return [float(np.squeeze(arviz.mcse(each))) for each in (values, squares)]


def describe(draws: Draws, seconds: float) -> dict[str, object]:
    """From an array (chains, draws) per name."""
    ess = min(float(arviz.ess(values)) for values in draws.values())
    moments = {
        name: [values.mean(), values.std(), *errors(values)] for name, values in draws.items()
    }
    return {"cost": seconds * 1000 / ess, "ess": ess, "moments": moments}


def run_nutpie(model: Model, data: Data) -> tuple[dict[str, object], list[str]]:
    """The better of its two mass matrices, and the names of the model's variables."""
    with pymc.Model() as built:
        model.pymc(pymc, data)
    compiled = nutpie.compile_pymc_model(built)
    variables = [each for each in built.free_RVs + built.deterministics if each.name[0] != "_"]
    count, results = 2 if len(next(iter(data.values()))) < 50_000 else 1, []
    for low_rank in (False, True):
        started = time.process_time()
        trace = nutpie.sample(
            compiled,
            draws=DRAWS,
            chains=count,
            cores=1,
            seed=1,
            progress_bar=False,
            return_raw_trace=True,
            low_rank_modified_mass_matrix=low_rank,
        )
        seconds = time.process_time() - started
        chains, draws = trace.get_arrow_trace()[0], {}
        for variable in variables:
            values = np.array([chain[variable.name].to_pylist()[-DRAWS:] for chain in chains])
            for place, column in enumerate(values.reshape(count, DRAWS, -1).transpose(2, 0, 1)):
                draws[f"{variable.name}[{place + 1}]" if variable.ndim else variable.name] = column
        results.append(describe(draws, seconds))
    return min(results, key=lambda result: result["cost"]), [each.name for each in variables]


def run_jags(rows: str, priors: str, data: Data, names: list[str]) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        count = len(next(iter(data.values())))
        (folder / "model.bug").write_text(
            f"model {{ for (i in 1:{count}) {{ {rows} }}\n{priors} }}"
        )
        columns = (f'"{key}" <- c({",".join(map(repr, data[key].tolist()))})' for key in data)
        (folder / "data.R").write_text("\n".join(columns) + "\n")
        setup = (
            'load glm\nmodel in "model.bug"\ndata in "data.R"\ncompile, nchains(1)\ninitialize\n'
        )
        length = 2500 if count > 100 else 25_000  # long enough for the clock
        monitors = "".join(f"monitor {each}\n" for each in names)
        sampling = f"{setup}adapt 250\nupdate 250\n{monitors}update {length}\n"

        def cost(script: str) -> float:
            (folder / "run.cmd").write_text(script + "exit\n")
            before = resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime
            subprocess.run(["jags", "run.cmd"], cwd=folder, check=True, capture_output=True)
            return resource.getrusage(resource.RUSAGE_CHILDREN).ru_utime - before

        seconds = cost(sampling) - cost(setup)
        cost(sampling + "coda *\n")
        values = np.loadtxt(folder / "CODAchain1.txt")[:, 1].reshape(-1, 1, length)
        labels = [line.split()[0] for line in (folder / "CODAindex.txt").read_text().splitlines()]
    return describe(dict(zip(labels, values, strict=True)), seconds)


if __name__ == "__main__":
    chosen = MODELS[sys.argv[1]]
    table = chosen.data()
    best, variable_names = run_nutpie(chosen, table)
    found = {"nutpie": best}
    if chosen.jags:
        found["JAGS"] = run_jags(*chosen.jags, table, variable_names)
    print(json.dumps(found))
