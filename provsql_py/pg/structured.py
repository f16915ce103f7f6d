"""Constructors that take arrays, events or other variables."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from provsql_py import families
from provsql_py.circuit import gates, identity, laws, storage
from provsql_py.circuit.columns import number_text
from provsql_py.circuit.gates import Gate
from provsql_py.circuit.operations import EVENT, NUMBER, VECTOR
from provsql_py.circuit.reading import is_number
from provsql_py.circuit.storage import is_token
from provsql_py.circuit.writing import combine, compact, stow, write
from provsql_py.errors import InvalidArgument, Unsupported
from provsql_py.pg import arguments, constructors, events
from provsql_py.pg.values import dump, load

_SUM_TOLERANCE = 1e-9
_ARRAY_BYTES = 2**19
Array = Sequence[float]


def _constructor(build: Callable[..., str], count: int) -> Callable[..., str | None]:
    """`build(tag, *arguments)` as a SQL function, whose name argument is optional."""

    def construct(*given: Any) -> str | None:
        tag = identity.of_name(given[count]) if len(given) > count else identity.fresh()
        return None if None in given[:count] else build(tag, *given[:count])

    return construct


def _flat(tag: str, low: str, high: str) -> str:
    ends = low.encode(), high.encode()
    return constructors.finish(constructors.law_writer("flat")(ends), tag, ends).decode()


flat = _constructor(_flat, 2)


def flat_everywhere(name: str | None) -> str | None:
    return flat_above("-inf", name)


def flat_above(low: str | None, name: str | None) -> str | None:
    """PostgreSQL takes an untyped last argument for the name, also where a bound was meant."""
    if name is not None and is_number(name):
        raise InvalidArgument(
            f'the last argument, "{name}", could be a bound or a name',
            hint="Cast a bound, as in flat(0, $1::float8), or write both bounds before a name.",
        )
    return flat(low, "inf", name)


def _vector_leaf(name: str, tag: str, *vectors: Any) -> Gate:
    family = families.get(name)
    family.check(*vectors)
    return gates.leaf(family, [gates.vector(vector) for vector in vectors], tag)


def _categorical(tag: str, probs: Array, outcomes: Array) -> str:
    arguments.same_length(probs=probs, outcomes=outcomes)
    vectors = arguments.numbers(probs, "probs"), arguments.numbers(outcomes, "outcomes")
    return dump(_vector_leaf("categorical", tag, *vectors))


def _categorical_of_variables(tag: str, probs: Sequence[str], outcomes: Array) -> str:
    arguments.same_length(probs=probs, outcomes=outcomes)
    arguments.entries(probs, "probs")
    arguments.entries(outcomes, "outcomes")
    shares = _shares(tuple(probs))
    if isinstance(shares, list):
        return _categorical(tag, shares, outcomes)
    return combine(f"categorical({shares},{_vector_text(tuple(outcomes))}){tag}", *probs)


@lru_cache(maxsize=1)
def _shares(probs: tuple[str, ...]) -> str | list[float]:
    """The text of a vector, which is short for the whole of a Dirichlet; or else its numbers."""
    literals = [arguments.literal(text, "probs") for text in probs]
    numbers = [number for number in literals if number is not None]
    if len(numbers) == len(probs):
        return numbers
    if not all(0 <= number <= 1 for number in numbers):
        raise InvalidArgument("every entry of probs must be between 0 and 1")
    whole = probs[0].removeprefix("element(").removesuffix(",1)")
    if all(text == f"element({whole},{k})" for k, text in enumerate(probs, 1)):
        size = len(load(whole, "probs", VECTOR).args) if is_token(whole) else whole.count(",") + 1
        if size == len(probs):
            return whole
    return f"vector({','.join(probs)})"


@lru_cache(maxsize=1)
def _vector_text(outcomes: tuple[float, ...]) -> str:
    with storage.self_contained():  # a token would outlive a rollback here
        return write(gates.vector(arguments.numbers(outcomes, "outcomes")))


def _categorical_from_log_pmf(tag: str, outcomes: Array, log_pmf: Array) -> str:
    arguments.same_length(outcomes=outcomes, log_pmf=log_pmf)
    logs = arguments.numbers(log_pmf, "log_pmf", allow=-np.inf)
    if logs.max() == -np.inf:
        raise InvalidArgument("the argument log_pmf gives no outcome any probability")
    weights = np.exp(logs - logs.max())
    points = arguments.numbers(outcomes, "outcomes")
    return dump(_vector_leaf("categorical", tag, weights / weights.sum(), points))


def _empirical_samples(tag: str, samples: Array) -> str:
    points, counts = np.unique(arguments.numbers(samples, "samples"), return_counts=True)
    return dump(_vector_leaf("categorical", tag, counts / counts.sum(), points))


def _empirical_cdf(tag: str, grid: Array, cdf: Array) -> str:
    """What the CDF has reached at the first grid point is an atom there."""
    arguments.same_length(grid=grid, cdf=cdf)
    points, levels = arguments.numbers(grid, "grid"), arguments.numbers(cdf, "cdf")
    whole, atom = _vector_leaf("empirical_cdf", tag, points, levels), levels[0]
    if atom == 0:
        return dump(whole)
    if atom >= 1:
        return _with_name(number_text(float(points[0])), tag)
    rest = _vector_leaf("empirical_cdf", f"#{tag}.rest", points, (levels - atom) / (1 - atom))
    coin = laws.coin(gates.value(atom), f"#{tag}.atom")
    return _with_name(write(gates.make("mixture", coin, gates.value(points[0]), rest)), tag)


def _gmm(tag: str, weights: Array, means: Array, stddevs: Array) -> str:
    """Nested mixtures: each coin picks a component out of those that remain."""
    arguments.same_length(weights=weights, means=means, stddevs=stddevs)
    shares = arguments.numbers(weights, "weights")
    centres, spreads = arguments.numbers(means, "means"), arguments.numbers(stddevs, "stddevs")
    if shares.min() < 0 or abs(shares.sum() - 1) > _SUM_TOLERANCE:
        raise InvalidArgument("the argument weights must be non-negative and sum to 1")
    if spreads.min() < 0:
        raise InvalidArgument("the argument stddevs must be non-negative")
    result, remaining = None, 0.0
    for k in np.flatnonzero(shares)[::-1]:
        component = gates.value(centres[k])
        if spreads[k]:
            parameters = component, gates.value(spreads[k])
            component = gates.leaf(families.get("normal"), parameters, _part(tag, f"part{k}"))
        remaining += shares[k]
        if result is not None:
            coin = laws.coin(gates.value(shares[k] / remaining), _part(tag, f"coin{k}"))
            component = gates.make("mixture", coin, component, result)
        result = component
    assert result is not None
    return _with_name(write(result), tag)


def _part(tag: str, role: str) -> str:
    """The identity of a variable inside a named one. It ends as the name does, so rows fold."""
    return f"#{role}~{tag}" if tag[0] == "@" else identity.fresh()


def _with_name(text: str, tag: str) -> str:
    return compact(f"named({text}){tag}" if tag[0] == "@" else text)


def _mixture(tag: str, choice: str, first: str, second: str) -> str:
    """`choice` is an event, or the probability of a new coin."""
    if _is_event(choice):
        condition = events.probable(choice, "p", "mixture")
    else:
        chance = arguments.literal(choice, "p")
        if chance is not None and not 0 <= chance <= 1:
            raise InvalidArgument(f"the argument p must be between 0 and 1, got {chance}")
        condition = f"eq(bernoulli({choice}){_part(tag, 'coin')},1)"
    first, second = arguments.operand(first, "x"), arguments.operand(second, "y")
    text = combine(f"mixture({condition},{first},{second})", choice, first, second)
    return _with_name(text, tag) if tag[0] == "@" else text


def _is_event(text: str) -> bool:
    if is_token(text) or text.startswith(("let(", "conditioned(")) or text[:1] in ("t", "f"):
        return load(text, "p").kind == EVENT
    return events.spells_event(text)


def _truncated(tag: str | None, x: str, low: str | None, high: str | None) -> str:
    """With no name of its own, the truncation of a named variable takes over that name."""
    leaf = load(x, "x", NUMBER)
    ends = [
        gates.value(default) if text is None else load(text, argument, NUMBER)
        for text, argument, default in ((low, "lo", -np.inf), (high, "hi", np.inf))
    ]
    tag = tag or (leaf.identity if (leaf.identity or "#")[0] == "@" else identity.fresh())
    literal_ends = all(end.op == "value" for end in ends)
    if literal_ends and ends[0].data > ends[1].data:
        raise InvalidArgument("the argument lo must not be above hi")
    if leaf.op == "value" and literal_ends:
        if not ends[0].data <= leaf.data <= ends[1].data:
            raise InvalidArgument("the constant x lies outside [lo, hi]")
        return x
    if leaf.op != "rv":
        raise Unsupported(
            f"the argument x must be a leaf, such as normal(mu, sigma), not a {leaf.op} gate",
            hint="Condition any other variable instead: x | ((x >= lo) & (x <= hi)).",
        )
    result = laws.truncated(leaf.data, leaf.args, ends[0], ends[1], tag)
    if all(arg.op == "value" for arg in result.args):
        result.data.check(*(arg.data for arg in result.args))
    return dump(result)


def truncated(x: str | None, low: str | None, high: str | None, *name: str | None) -> str | None:
    tag = identity.of_name(name[0]) if name else None
    return None if x is None else _truncated(tag, x, low, high)


def dirichlet(alpha: Array | None, *name: str | None) -> list[str] | None:
    tag = identity.of_name(name[0]) if name else identity.fresh()
    if alpha is None:
        return None
    concentrations = arguments.numbers(alpha, "alpha")
    if concentrations.min() <= 0:
        raise InvalidArgument("every entry of alpha must be positive")
    whole = f"dirichlet({','.join(map(number_text, concentrations.tolist()))}){tag}"
    if len(whole) * len(alpha) > _ARRAY_BYTES:  # each entry spells the whole
        whole = stow(whole)
    return [f"element({whole},{k})" for k in range(1, len(alpha) + 1)]


def named(x: str | None, name: str | None) -> str | None:
    tag = identity.of_name(name)
    return None if x is None else _with_name(arguments.operand(x, "x"), tag)


categorical = _constructor(_categorical, 2)
categorical_of_variables = _constructor(_categorical_of_variables, 2)
categorical_from_log_pmf = _constructor(_categorical_from_log_pmf, 2)
empirical_samples = _constructor(_empirical_samples, 1)
empirical_cdf = _constructor(_empirical_cdf, 2)
gmm = _constructor(_gmm, 3)
mixture = _constructor(_mixture, 3)
