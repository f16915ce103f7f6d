"""Readouts of circuits in their text form, without a database."""

import math

from provsql_py.circuit.reading import parse
from provsql_py.readouts import answers
from provsql_py.runtime import Settings

EXACT = Settings(rv_mc_samples=0)


def read(readout, *targets, given="one()", settings=EXACT):
    return answers.read(readout, list(map(parse, targets)), parse(given), settings)


def moment(target, order=1, central=False, **options):
    return read(lambda question: answers.moment(question, order, central), target, **options)


def probability(event, **options):
    return math.exp(read(answers.log_probability, event, **options))


def quantiles(target, levels, **options):
    return read(lambda question: answers.quantiles(question, levels), target, **options)
