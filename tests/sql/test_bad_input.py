"""Every public function and operator, given every kind of bad argument, answers or raises a clean error."""

import pytest
from bad_calls import MU, calls, fault_of, prepare, public_functions
from forgeries import Forger
from hypothesis import given, settings
from hypothesis import strategies as st


@pytest.fixture(scope="module")
def prepared(module_db):
    return prepare(module_db)


def test_every_function_with_one_bad_argument_at_a_time(prepared):
    functions = public_functions(prepared)
    assert {"normal", "and_agg", "rewrite", "_identity_eq"} <= {
        function.name for function in functions
    }
    faults = {
        call: fault
        for function in functions
        for call in calls(function)
        if (fault := fault_of(prepared, call))
    }
    assert not faults, "\n".join(f"{call}: {fault}" for call, fault in faults.items())


def test_a_fit_moved_onto_impossible_evidence_gives_no_draws(prepared):
    genuine = f"self_contained(fit(observe(cauchy({MU}, 1), 0.125), 'exact'))::text"
    with prepared.raises("22000", "impossible"):
        prepared.one(f"SELECT draws(replace({genuine}, '0.125', 'inf')::event, 3)")


@pytest.fixture(scope="module")
def forger(prepared):
    return Forger(prepared)


@pytest.mark.parametrize("kind", Forger.KINDS)
@settings(max_examples=60)
@given(rng=st.randoms(use_true_random=True))
def test_forged_input_gives_an_answer_or_a_clean_error(prepared, forger, kind, rng):
    query, text = getattr(forger, kind)(rng)
    assert not fault_of(prepared, query, [text]), (query, text)
