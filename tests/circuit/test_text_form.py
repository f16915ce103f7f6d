"""Folding, writing and reading keep every row, and forged text gets a clean error."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provsql_py.circuit import identity
from provsql_py.circuit.columns import number_text
from provsql_py.circuit.folding import Folder
from provsql_py.circuit.reading import parse
from provsql_py.circuit.walking import take, walk
from provsql_py.circuit.writing import combine, write
from provsql_py.errors import MalformedValue, ProvsqlError
from provsql_py.inference.questions import ask
from provsql_py.runtime import Settings

numbers = st.one_of(st.integers(-3, 3).map(float), st.floats(allow_nan=False)).map(number_text)
names = st.one_of(
    st.integers(0, 12).map("y[{}]".format),
    st.tuples(st.integers(0, 3), st.integers(98, 102)).map(str),
    st.sampled_from(["y[007]", "y[1 2]", "7", "y", "y[]", "é1", "a,b)|*%", "y[1234567890123]"]),
    st.text(st.characters(codec="utf-8"), min_size=1, max_size=4),
).map(identity.of_name)
identities = st.one_of(names, st.integers(1, 2000).map("#c.{}".format), st.just("#d.5"))
SHAPES = [
    "observe(normal(add(normal(0,1)@mu,{a}),1){i},{b})",
    "observe(laplace(add(normal(0,1)@mu,{a}),1){i},{b})",
    "observe(normal(add(normal(0,1)@nu,{a}),1){i},{b},2)",
    "gt(normal(add(normal(0,1){j},{a}),1){i},{b})",
    "gt(add(add[2](mul(normal($d2:1;2,1)#e.*|1:2,{a})),normal(0,1){i}),{b})",
    "gt(conditioned(mul({a},normal(0,1){i}),gt(normal(0,1)@mu,{b})),0)",
    "one()",
]
rows = st.builds(
    lambda shape, a, b, i, j: shape.format(a=a, b=b, i=i, j=j),
    st.sampled_from(SHAPES),
    numbers,
    numbers,
    identities,
    identities,
)


def fold(texts, chunk):
    folder = Folder()
    for start in range(0, len(texts), chunk):
        folder.rows += texts[start : start + chunk]
        folder.flush()
    return list(folder.parts())


def unfold(parts):
    return [take([parse(text, rows=size)], row)[0] for size, text in parts for row in range(size)]


@settings(max_examples=300)
@given(st.lists(rows, max_size=30), st.integers(1, 30))
def test_folding_keeps_every_row(texts, chunk):
    distinct = [text.replace(")#c.", f")#c{n % 2}.") for n, text in enumerate(texts)]
    try:
        unfolded = unfold(fold(distinct, chunk))
    except ProvsqlError as error:
        assert "two different laws" in error.message
        laws = Counter(g.identity for g in walk(map(parse, distinct)) if g.op == "rv")
        assert max(laws.values()) > 1
    else:
        assert Counter(unfolded) == Counter(map(parse, distinct))


def test_rows_of_one_shape_make_one_plate_whatever_the_chunks():
    data = np.random.default_rng(0).normal(size=1000)
    texts = [f"observe(normal(normal(0,1)@m,1)#c.{n + 90},{x})" for n, x in enumerate(data)]
    ((size, template),) = fold(texts, 7)
    leaf, datum, _ = parse(template, rows=size).args
    assert "#c.*|90:1089," in template
    assert leaf.identity.distinct
    assert datum.number.tolist() == data.tolist()


@given(st.lists(rows, min_size=1, max_size=12))
def test_a_written_gate_reads_back_as_itself(texts):
    gate = parse(f"times({','.join(texts)})")
    assert parse(write(gate)) is gate


@given(st.text(st.characters(codec="utf-8"), min_size=1, max_size=20))
def test_any_name_survives(name):
    assert identity.name_of(parse(f"normal(0,1){identity.of_name(name)}").identity) == name


def test_doubling_stays_small_without_storage():
    text = "normal(0,1)#c.1"
    for _ in range(60):
        text = combine(f"add({text},{text})", text, text)
    assert len(text) < 300_000
    assert len(walk([parse(text)])) == 63


@pytest.mark.parametrize(
    "text",
    [
        "",
        "normal(0,1)",
        "normal(0)#a",
        "normal(0,1)#a)",
        "add(1,2),3",
        "nan",
        "1_0",
        "__import__('os')",
        "times(1)",
        "add(one())",
        "$d2:1;2",
        "add[3]($d2:1;2)",
        "let(^0)",
        "empirical_cdf(vector(1),vector(1))#a",
        "categorical(vector(0.5,0.5),vector(1))#a",
        "observe(1,normal(0,1)#a)",
        "times[0](one())",
    ],
)
def test_malformed_text_is_refused(text):
    with pytest.raises(MalformedValue):
        parse(text)


VALID = [
    "times[3](observe(normal(normal(0,1)@mu,1)#c.*|2:5!|$d3:2;3;5,$d3:8;10;12.5))~normal:3:1:0:-4",
    "times[2](observe(poisson(gamma(1,1)@|0:1|$d2:0;1|$d2:0;1|=QGEqCkBiKg==)#c.*|1:2,$d2:1;2))",
    "let(normal(0,1)@mu,times(gt(^0,0),skipped(2)#s,observe(mixture(gt(^0,1),1,0),1,2)))",
    "observe(categorical(dirichlet(1,2)@t,vector(1,2))#c.1,2)",
]


@settings(max_examples=600)
@given(st.sampled_from(VALID), st.data())
def test_a_forged_value_gives_an_answer_or_a_clean_error(text, data):
    start = data.draw(st.integers(0, len(text)))
    junk = data.draw(st.sampled_from([*"(),|:;$^#@*!-09=~", "", "inf", "1e308", "one()", "99999"]))
    forged = text[:start] + junk + text[start + data.draw(st.integers(0, 3)) :]
    try:
        evidence = parse(forged)
        if evidence.kind == "event":
            question = ask(
                [parse("normal(0,1)@mu")], evidence, Settings(200, "likelihood_weighting")
            )
            assert np.isfinite(question.simulate("").values[0]).all()
            ask([parse("normal(0,1)@mu")], evidence, Settings(0)).posterior.reports()
    except ProvsqlError as error:
        assert error.message
