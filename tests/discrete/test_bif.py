"""The BIF reader: the spellings that it accepts, and the faults that it names."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from provsql_py.discrete.bif import model_from_bif
from provsql_py.discrete.network import Network
from provsql_py.errors import InvalidArgument, LimitExceeded, ProvsqlError

ROWS = """\
  (yes, low) 0.9, 0.1;
  (yes, mid) 0.8, 0.2;
  (yes, high) 0.75, 0.25;
  (no, low) 0.5, 0.5;
  (no, mid) 0.5, 0.5;
  (no, high) 0.0, 1.0;
"""
GARDEN = f"""\
network garden {{
}}
variable rain {{
  type discrete [ 2 ] {{ yes, no }};
}}
variable sun {{
  type discrete [ 3 ] {{ low, mid, high }};
}}
variable grass {{
  type discrete [ 2 ] {{ wet, dry }};
}}
probability ( rain ) {{
  table 0.25, 0.75;
}}
probability ( sun ) {{
  table 0.5, 0.25, 0.25;
}}
probability ( grass | rain, sun ) {{
{ROWS}}}
"""
MODEL = {
    "schemaVersion": 1,
    "id": "garden",
    "variables": [
        {"id": "rain", "states": ["yes", "no"]},
        {"id": "sun", "states": ["low", "mid", "high"]},
        {"id": "grass", "states": ["wet", "dry"]},
    ],
    "factors": [
        {"id": "rain", "scope": ["rain"], "weights": [0.25, 0.75]},
        {"id": "sun", "scope": ["sun"], "weights": [0.5, 0.25, 0.25]},
        {
            "id": "grass",
            "scope": ["rain", "sun", "grass"],
            "weights": [0.9, 0.1, 0.8, 0.2, 0.75, 0.25, 0.5, 0.5, 0.5, 0.5, 0, 1],
        },
    ],
}
BLOCKS = GARDEN.partition("probability")
SPELLINGS = {
    "plain": GARDEN,
    "rows in another order": GARDEN.replace(ROWS, "".join(sorted(ROWS.splitlines(True)))),
    "default": GARDEN.replace("(no, low) 0.5, 0.5;", "").replace("(no, mid)", "default"),
    "table": GARDEN.replace(ROWS, "table .9 .8 .75 .5 .5 0 1e-1 2E-1 .25 .5 .5 1;"),
    "windows": "\ufeff" + GARDEN.replace("\n", "\r\n"),
    "comments": "// it's {a} \"file\r"
    + GARDEN.replace(",", "/* ; } */,").replace(";\n", ";// }\n"),
    "properties": GARDEN.replace("{\n", '{ property "a; }"; property url = http://x/y (1, 2);\n'),
    "no commas or bar": GARDEN.replace(",", " ").replace("|", ""),
    "no spaces": GARDEN.replace(", ", ",")
    .replace(" (", "(")
    .replace(" | ", "|")
    .replace(" [ ", "["),
    "quotes": GARDEN.replace("rain", '"rain"')
    .replace("low", '"low"')
    .replace("garden", '"garden"'),
    "tables first": BLOCKS[1] + BLOCKS[2] + BLOCKS[0],
}


def read(text):
    return json.loads(model_from_bif(text))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_of_one_network(spelling):
    assert read(SPELLINGS[spelling]) == MODEL


@pytest.mark.parametrize(
    "state",
    [
        "<7.5",
        ">=7.5",
        "5-12",
        "12+",
        "Asy/Patch",
        "0",
        "très bas",
        "table",
        "a|b",
        "f(x)",
        '"(0,5]"',
    ],
)
def test_odd_state_names(state):
    model = read(GARDEN.replace("low", state))
    assert model["variables"][1]["states"] == [state.strip('"'), "mid", "high"]
    assert model["factors"] == MODEL["factors"]


@pytest.mark.parametrize("third", ["0.3333", "0.33", "0.3334", "0.33333334"])
def test_rounded_rows_are_renormalised(third):
    model = read(GARDEN.replace("0.5, 0.25, 0.25", ", ".join([third] * 3)))
    assert model["factors"][1]["weights"] == pytest.approx([1 / 3] * 3, rel=1e-15)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("0.8, 0.2", "0.8, 0.1", r'line 20: the row \(yes, mid\) of "grass" sums to 0.9,'),
        ("0.8, 0.2", "0.8, 0.19", "sums to 0.99,"),
        ("0.8, 0.2", "0,8, 0,2", "has 4 numbers for 2 states"),
        ("0.8, 0.2", "1.2, -0.2", "1.2, which is no probability"),
        ("0.8, 0.2", "1, 1e-400", "too small for a double"),
        ("0.8, 0.2", "nan, 0.2", 'line 20: expected a probability or ";", found "nan'),
        ("(yes, mid) 0.8, 0.2;", "", r'row \(yes, mid\) of "grass" is missing'),
        ("(yes, mid)", "(yes, low)", r"row \(yes, low\) .* is given twice"),
        ("(yes, mid)", "(yes, Mid)", 'unknown state "Mid" of "sun"'),
        ("(yes, mid)", "(yes)", "names 1 states for 2 parents"),
        (ROWS, "table .9 .1 .8 .2 .75 .25 .5 .5 .5 .5 0 1;", r"\(yes, low\) .* sums to 1.4"),
        (ROWS, "table .5 .5;", "has 2 numbers and needs 12"),
        (ROWS, "default .5 .5; default 1 0;", "a second default"),
        ("[ 3 ]", "[ 4 ]", "declares 4 states and lists 3"),
        ("mid, high }", "mid, mid }", 'duplicate "mid"'),
        ("variable sun", "variable rain", 'duplicate variable "rain"'),
        ("| rain, sun", "| rain, moon", 'unknown variable "moon"'),
        ("| rain, sun", "| rain, rain", "each parent once"),
        ("( sun )", "( rain )", 'a second probability block for "rain"'),
        ("( rain )", "( rain | grass )", "cycle"),
        ("probability ( rain ) {\n  table 0.25, 0.75;\n}", "", '"rain" has no probability block'),
        ("type discrete [ 2 ] { wet", "type continuous { wet", 'expected "discrete"'),
        ("1.0;\n}", "1.0;", "found the end of the file"),
        (GARDEN, " ", "declares no variable"),
    ],
)
def test_faults_are_named(old, new, message):
    with pytest.raises(InvalidArgument, match=f"DISCRETE_INVALID: BIF.*{message}"):
        model_from_bif(GARDEN.replace(old, new))


def test_a_default_row_cannot_ask_for_a_huge_table():
    names = [f"v{index}" for index in range(50)]
    text = "".join(f"variable {name} {{ type discrete [2] {{ a, b }}; }}" for name in names)
    with pytest.raises(LimitExceeded, match=r"DISCRETE_LIMIT.*1\.13e\+15"):
        model_from_bif(f"{text} probability ({' '.join(names)}) {{ default 0.5, 0.5; }}")


@settings(max_examples=500, derandomize=True, deadline=None)
@given(
    st.integers(0, len(GARDEN)), st.integers(0, 12), st.text('{}()[];,|"/* \n019.e-aé', max_size=4)
)
def test_a_damaged_file_is_refused_or_is_a_network(start, length, inserted):
    try:
        model = model_from_bif(GARDEN[:start] + inserted + GARDEN[start + length :])
    except ProvsqlError as error:
        assert "DISCRETE_INVALID: BIF" in error.message
    else:
        assert sum(Network(model).marginal_columns(None, None)[2]) == pytest.approx(3)
