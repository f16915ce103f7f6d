"""An observed sum of counts, against all the ways to split it."""

from itertools import product

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from scipy import stats

from provsql_py.circuit.reading import parse
from provsql_py.model.likelihood import Likelihood
from provsql_py.model.simulation import Simulation, constant

LAWS = {
    "poisson(1.5)": stats.poisson(1.5),
    "poisson(0.4)": stats.poisson(0.4),
    "binomial(3,0.4)": stats.binom(3, 0.4),
    "bernoulli(0.4)": stats.bernoulli(0.4),
    "geometric(0.6)": stats.geom(0.6),
    "negative_binomial(2,0.6)": stats.nbinom(2, 0.6),
}
DRAWS = 4000


@given(st.lists(st.sampled_from(list(LAWS)), min_size=2, max_size=4), st.integers(0, 6))
@settings(max_examples=40, derandomize=True, deadline=None)
def test_the_total_and_the_terms_given_it(names, total):
    assume(len(names) == 2 or not all(name[0] == "b" for name in names))
    splits = np.array([s for s in product(range(total + 1), repeat=len(names)) if sum(s) == total])
    masses = np.prod([LAWS[name].pmf(own) for name, own in zip(names, splits.T, strict=True)], 0)
    assume(masses.sum() > 0)
    terms = [f"{name}@x{place}" for place, name in enumerate(names)]
    likelihood = Likelihood(parse(f"observe(add({','.join(terms)}),{total})"))
    (term,) = likelihood.terms
    assert constant(term.log)[0] == pytest.approx(np.log(masses.sum()), abs=1e-10)
    recovered = likelihood.recoveries.apply(list(map(parse, terms)))
    draws = np.hstack(Simulation(recovered).run(DRAWS, np.random.default_rng(0)))
    shares = (draws[:, None] == splits).all(axis=2).mean(axis=0)
    chances = masses / masses.sum()
    assert shares.sum() == pytest.approx(1)
    assert (np.abs(shares - chances) <= 5 * np.sqrt(chances / DRAWS) + 1 / DRAWS).all()
