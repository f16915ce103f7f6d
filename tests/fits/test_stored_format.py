"""A fit's tag is user input: whatever it holds, a readout answers or raises a clean error."""

from base64 import b64decode, b64encode
from contextlib import suppress
from functools import cache

import numpy as np
import orjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

from provsql_py.circuit.reading import parse
from provsql_py.circuit.writing import write
from provsql_py.errors import Declined, ProvsqlError, Unsupported
from provsql_py.fits import format, lattices
from provsql_py.fits.fitting import fit
from provsql_py.inference import routes
from provsql_py.inference.questions import posterior_of
from provsql_py.inference.solution import Request
from provsql_py.readouts.summary import rows
from provsql_py.runtime import Settings
from provsql_py.samplers.target import Target

EVIDENCE = "times[3](observe(cauchy(normal(0,3)@mu,1)@y[*]|1:3,$d3:1;2;4))"
MORE = "observe(cauchy(normal(0,3)@mu,1)@y[4],2)"
METHODS = ["auto", "importance", "mh"]
JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=5),
    max_leaves=5,
)


@cache
def tag_of(method):
    return fit(parse(EVIDENCE), Request(Settings(2000, method))).data


def unpacked(method):
    header, values, weights = (b64decode(piece[1:]) for piece in tag_of(method).split(":")[1:])
    return orjson.loads(header), np.frombuffer(values).copy(), np.frombuffer(weights).copy()


def packed(header, values, weights):
    pieces = orjson.dumps(header), values.tobytes(), weights.tobytes()
    return "!1" + "".join(f":={b64encode(piece).decode()}" for piece in pieces)


def summary(tag, evidence=EVIDENCE):
    return rows(posterior_of(parse(f"fitted({evidence}){tag}"), Settings(0)))


def use(tag):
    with suppress(ProvsqlError, Declined), np.errstate(all="ignore"):
        summary(tag)
        write(fit(parse(f"times(fitted({EVIDENCE}){tag},{MORE})"), Request(Settings(2000))))


@pytest.mark.parametrize("method", METHODS)
def test_reading_a_fit_runs_no_route(method, monkeypatch):
    def density(mu):
        return stats.norm.pdf(mu, 0, 3) * stats.cauchy.pdf([1, 2, 4], mu).prod()

    total, first = (integrate.quad(lambda mu, k=k: mu**k * density(mu), -20, 20)[0] for k in (0, 1))
    tag = packed(*unpacked(method))
    monkeypatch.setattr(routes, "solve", lambda *_: pytest.fail("inference ran again"))
    ((name, mean, *_, error, _, _),) = summary(tag)
    assert name == "mu"
    assert abs(mean - first / total) < max(4 * (error or 0), 1e-6) < 0.35


def test_a_later_format_is_named():
    with pytest.raises(Unsupported, match="format 3"):
        format.read("!3:anything")


@pytest.mark.parametrize("name", ["mu", "nu"])
def test_draws_that_do_not_match_the_model_are_made_again(name):
    """As when a later version finds other variables, or fewer observations, in one evidence."""
    evidence = f"observe(normal(normal(0,3)@{name},4)@y,50)"
    ((found, mean, *_, error, _, _),) = summary(tag_of("mh"), evidence)
    assert found == name
    assert abs(mean - 18) < 4 * error < 0.5


def test_a_lattice_in_other_coordinates_is_computed_again():
    header, values, weights = unpacked("auto")
    header["records"][0]["frame"][1] += 1
    forged, honest = summary(packed(header, values, weights[::-1])), summary(tag_of("auto"))
    assert forged[0][1:3] == pytest.approx(honest[0][1:3], 1e-9)


@settings(max_examples=400, derandomize=True, deadline=None)
@given(st.sampled_from(METHODS), st.data())
def test_a_forged_field(method, data):
    header, values, weights = unpacked(method)
    record = header["records"][0]
    holder = data.draw(
        st.sampled_from([header, record, record["report"], record["frame"] or record])
    )
    keys = list(holder) if type(holder) is dict else range(len(holder))
    holder[data.draw(st.sampled_from(keys))] = data.draw(JSON)
    use(packed(header, values, weights))


@settings(max_examples=150, derandomize=True, deadline=None)
@given(st.sampled_from(METHODS), st.integers(1, 2), st.integers(0), st.floats(), st.booleans())
def test_a_forged_number(method, piece, place, number, everywhere):
    pieces = unpacked(method)
    if len(numbers := pieces[piece]):
        numbers[slice(None) if everywhere else place % len(numbers)] = number
    use(packed(*pieces))


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.integers(0, 700), st.integers(0, 9), st.text(max_size=4))
def test_a_damaged_text(start, length, patch):
    tag = tag_of("auto")
    use(tag[:start] + patch + tag[start + length :])


@pytest.mark.parametrize("scale", ["1", "half_normal(2)@sigma"])
def test_quantiles_and_draws_of_a_costly_quadrature_come_from_its_nodes(scale, monkeypatch):
    """Against the same lattice with the true density, on few rows, where the posterior is skewed."""
    line = "add(normal(0,3)@a,mul(normal(0,3)@b,$d8:1;2;3;4;5;6;7;8))"
    evidence = parse(f"times[8](observe(logistic({line},{scale})@y[*]|1:8,$d8:1;0;3;2;7;5;5;9))")
    fitted = fit(evidence, Request(Settings(0)))
    direct = np.array([row[1:6] for row in rows(posterior_of(evidence, Settings(0)))])
    monkeypatch.setattr(lattices, "_COSTLY_WORK", 0)
    monkeypatch.setattr(Target, "log_parts", lambda *_: pytest.fail("the rows were read"))
    posterior = posterior_of(fitted, Settings(0))
    found = np.array([row[1:6] for row in rows(posterior)])
    assert np.all(np.abs(found - direct) < 1e-3 * direct[:, 1:2])
    draws = posterior.parts[0].solution.draw(40_000, np.random.default_rng(0))
    below = np.hstack(list(draws.values.values())) < direct[:, 2]
    assert below.mean(axis=0) == pytest.approx(0.05, abs=4 * np.sqrt(0.05 * 0.95 / 40_000))
