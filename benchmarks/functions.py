"""Every public function, aggregate and operator, at a usual size and at ten times that, through
psql, psycopg, SQLAlchemy and Django.

A time is the processor time of client and backend for one statement, which is then rolled back.
Each interface has its own backend, and all run the same statements in the same order, after an
untimed run that does the imports. So the first readout of a model, `diagnostics`, pays for its
posterior.
"""

from benchmarks.harness import best_of, connect, duration, server  # isort: skip

import argparse
import gc
import math
import re
import sys
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from statistics import geometric_mean, median

from benchmarks._interfaces import Django, Psql, Psycopg, SqlAlchemy
from benchmarks._workloads import workloads
from provsql_py.integrations.psycopg import register

SIZES = {"warming": 800, "usual": 1_000, "large": 10_000}
INTERFACES = (Psql, Psycopg, SqlAlchemy, Django)
COMPARED_ROWS = 50
# Identities and tokens, which are new in each run.
_IDENTITY = re.compile(r"#[\w-]+|[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_WORD = re.compile(r"-?\d+\.?\d*(?:e[-+]?\d+)?|-?[a-z]+")
_SPELLINGS = {"t": "true", "f": "false", "none": "null"}


def words(value):
    """The words and numbers of a result, which are the same whether it is text or was decoded."""
    if isinstance(value, dict):
        value = list(value.items())
    if hasattr(value, "__iter__") and not isinstance(value, str):
        for item in value:
            yield from words(item)
        return
    for word in _WORD.findall(_IDENTITY.sub("", str(value).lower().replace("\\n", " "))):
        with suppress(ValueError):
            word = word if word == "nan" else float(word)
        yield _SPELLINGS.get(word, word)


def check_agreement(answers):
    """The interfaces give as many rows, and the same in an even sample of them."""
    (_, expected), *others = answers.items()
    step = len(expected) // COMPARED_ROWS + 1
    theirs = list(words(expected[::step]))
    for name, rows in others:
        ours = list(words(rows[::step]))
        if (len(rows), len(ours)) != (len(expected), len(theirs)):
            raise ValueError(f"{name} gives {rows[:1]!s:.200} and psql {expected[:1]!s:.200}")
        for one, other in zip(ours, theirs, strict=True):
            if one != other and not (
                type(one) is type(other) is float and math.isclose(one, other)
            ):
                raise ValueError(f"{name} gives {one} where psql gives {other}")


def measure(interface, workload, values):
    """The time of a workload, and its rows."""
    inserted = re.fullmatch(r"insert\((\w+)\)", workload.call or "")
    with interface.rolled_back():
        if inserted:
            column = inserted[1]
            seconds, _ = best_of(
                lambda: interface.insert(column, values[column]), 1, interface.clock
            )
            result = interface.execute(f"SELECT {column} FROM inserted ORDER BY 1")
        else:
            seconds, result = best_of(
                lambda: interface.run(workload), workload.repeats, interface.clock
            )
        return seconds, interface.rows(result)


def survey(dsn, pattern):
    """The times by workload, size and interface; and what went wrong, by workload."""
    times, failures = defaultdict(dict), {}
    with connect(dsn) as connection:
        register(connection)
        chosen = [
            each for each in workloads(connection) if re.search(pattern, f"{each.group} {each}")
        ]
        interfaces = [interface(dsn) for interface in INTERFACES]
        for size, rows in SIZES.items():
            path = f"SET search_path = {size}, provsql"
            connection.execute(f"CREATE SCHEMA {size}; {path}; SET survey.rows = {rows}")
            connection.execute(Path(__file__).with_name("_tables.sql").read_text())
            connection.execute("VACUUM ANALYZE")
            stored = connection.execute("SELECT x, label FROM stored").fetchall()
            values = dict(zip(("x", "label"), zip(*stored, strict=True), strict=True))
            for interface in interfaces:
                interface.execute(path)
            gc.freeze()  # so that collections do not charge a client for the survey's own objects
            for workload in (each for each in chosen if each not in failures):
                seconds, answers = {}, {}
                try:
                    for each in interfaces:
                        seconds[each.name], answers[each.name] = measure(each, workload, values)
                    check_agreement(answers)
                    times[workload][size] = seconds
                except Exception as error:  # whatever it is, the others are still worth having
                    failures[workload] = f"{size}, {each.name}: {error}"
                    times.pop(workload, None)
    return times, failures


def ratios(sizes):
    """Ten times the size against the usual one, and each interface against psql over both."""
    usual, large = sizes["usual"], sizes["large"]
    found = {"10× the size": median(large[name] / usual[name] for name in usual)}
    for name in list(usual)[1:]:
        found[name] = geometric_mean(each[name] / each["psql"] for each in (usual, large))
    return found


def report(times, everything):
    by_workload = {workload: ratios(sizes) for workload, sizes in times.items()}
    for group in dict.fromkeys(workload.group for workload in times):
        members = [workload for workload in times if workload.group == group]
        print(f"\n{group} ({len(members)}): geometric mean, and the worst")
        for size in ("usual", "large"):
            through_psql = {each: times[each][size]["psql"] for each in members}
            _summarise(f"psql, {size}", through_psql, duration)
        for title in by_workload[members[0]]:
            _summarise(
                title, {each: by_workload[each][title] for each in members}, "{:.2f}×".format
            )
        for each in members if everything else ():
            cells = [duration(times[each][size]["psql"]) for size in ("usual", "large")]
            cells += map("{:.2f}×".format, by_workload[each].values())
            print("   ", *(f"{cell:>9}" for cell in cells), "", each)


def _summarise(title, figures, show):
    worst = max(figures, key=figures.get)
    mean = geometric_mean(figures.values())
    print(f"  {title:<13}{show(mean):>9}{show(figures[worst]):>10}  {worst!s:.90}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="print a line for each workload too")
    parser.add_argument("--only", default="", metavar="PATTERN", help="of groups or statements")
    options = parser.parse_args()
    with server(**{"provsql.monte_carlo_seed": "1", "client_min_messages": "error"}) as dsn:
        times, failures = survey(dsn, options.only)
    report(times, options.all)
    if failures:
        sys.exit("\n".join(f"\nFailed: {each}\n{reason}" for each, reason in failures.items()))


if __name__ == "__main__":
    main()
