"""The declarations that repeat: a constructor per family, the operators and the aggregates."""

from collections.abc import Iterator

_RV = "random_variable"
_OPERATORS = (
    *(("+", "add"), ("-", "sub"), ("*", "mul"), ("/", "div"), ("^", "pow")),
    *(("<", "lt"), ("<=", "le"), ("=", "eq"), ("<>", "ne"), (">=", "ge"), (">", "gt")),
)
_FUNCTIONS = {
    "neg": "Minus x.",
    "exp": "e raised to x.",
    "ln": "The natural logarithm of x.",
    "sqrt": "The square root of x.",
    "abs": "The absolute value of x.",
    "sigmoid": "1 / (1 + exp(-x)).",
    "logit": "ln(x / (1 - x)).",
    "normal_cdf": "The standard normal distribution function at x.",
}
# Each with its arguments, the gate that it applies across rows if there is one, and its comment.
_AGGREGATES = {
    "and_agg": ("event", "times", "The event that all rows hold; NULLs are skipped and counted."),
    "or_agg": ("event", "plus", "The event that some row holds."),
    "sum": (_RV, "add", "The sum of the rows."),
    "avg": (_RV, "add", "The mean of the rows."),
    "product": (_RV, "mul", "The product of the rows."),
    "min": (_RV, "least", "The smallest of the rows."),
    "max": (_RV, "greatest", "The largest of the rows."),
    "stddev_pop": (_RV, None, "The population standard deviation across the rows."),
    "stddev_samp": (_RV, None, "The sample standard deviation across the rows."),
    "covar_pop": (f"{_RV}, {_RV}", None, "The population covariance across the rows."),
    "covar_samp": (f"{_RV}, {_RV}", None, "The sample covariance across the rows."),
    "corr": (f"{_RV}, {_RV}", None, "The correlation across the rows."),
}


def _declare(signature: str, result: str, traits: str, callee: str, comment: str) -> str:
    quoted = comment.replace("'", "''")
    return (
        f"CREATE FUNCTION {signature} RETURNS {result}\n"
        f"{traits} PARALLEL UNSAFE CALLS {callee} COMMENT '{quoted}';"
    )


def _constructors() -> Iterator[str]:
    """Each family whose parameters are numbers, except `flat`, whose parameters have defaults."""
    from provsql_py import families

    for name in families.names():
        family = families.get(name)
        if name == "flat" or any(parameter.vector for parameter in family.parameters):
            continue
        arguments = ", ".join(f'"{parameter.name}" {_RV}' for parameter in family.parameters)
        for spelling in (name, *family.aliases):
            for more, traits, callee in (
                ("", "VOLATILE STRICT", "fresh"),
                (", name text", "IMMUTABLE CALLED ON NULL INPUT", "named"),
            ):
                signature = f"{spelling}({arguments}{more})"
                yield _declare(
                    signature,
                    _RV,
                    traits,
                    f"constructors.{callee} WITH {name} ON BYTES",
                    family.label,
                )


def _operators() -> Iterator[str]:
    for symbol, op in _OPERATORS:
        name, result = (f"rv_cmp_{op}", "event") if len(op) == 2 else (f"rv_{op}", _RV)
        for left, right, callee in (
            (_RV, _RV, "binary"),
            (_RV, "float8", "number_on_right"),
            ("float8", _RV, "number_on_left"),
        ):
            signature, callee = (
                f"{name}(x {left}, y {right})",
                f"expressions.{callee} WITH {op} ON BYTES",
            )
            yield _declare(signature, result, "IMMUTABLE STRICT", callee, f"x {symbol} y.")
            yield f"CREATE OPERATOR {symbol} (FUNCTION = {name}, LEFTARG = {left}, RIGHTARG = {right});"


def _functions() -> Iterator[str]:
    for op, comment in _FUNCTIONS.items():
        signature = f"{'rv_neg' if op == 'neg' else op}(x {_RV})"
        yield _declare(
            signature, _RV, "IMMUTABLE STRICT", f"expressions.unary WITH {op} ON BYTES", comment
        )


def _aggregates() -> Iterator[str]:
    for name, (arguments, op, comment) in _AGGREGATES.items():
        final = f"reduction WITH {op}" if op else f"statistic WITH {name}"
        for state in ("_checked_bytes", "text[]"):
            yield _declare(
                f"_finish_{name}(state {state})",
                arguments.split(",")[0],
                "VOLATILE CALLED ON NULL INPUT",
                f"aggregates.{'mean' if name == 'avg' else final}",
                f"The final function of {name}.",
            )
        enter, leave = (f"_enter_{name}", f"_leave_{name}") if op else ("_append", "_drop_first")
        if op:
            head = (
                f"(state text[], x {arguments}) RETURNS text[] LANGUAGE sql PARALLEL UNSAFE RETURN"
            )
            yield f"CREATE FUNCTION {enter}{head} _append(_with_room(state, '{op}'), x);"
            yield f"CREATE FUNCTION {leave}{head} _drop_first(_with_loose_front(state, '{op}'), x);"
        # The private functions serve directly: a wrapper would cost a call for each row.
        yield (
            f"CREATE AGGREGATE {name}({arguments}) (\n"
            f"  STYPE = _checked_bytes, SFUNC = _py__fold, FINALFUNC = _finish_{name},\n"
            f"  FINALFUNC_MODIFY = READ_WRITE, MSTYPE = text[], MSFUNC = {enter},\n"
            f"  MINVFUNC = {leave}, MFINALFUNC = _finish_{name}, MFINALFUNC_MODIFY = READ_ONLY);\n"
            f"COMMENT ON AGGREGATE {name}({arguments}) IS '{comment}';"
        )


GENERATED = {
    "@family_constructors@": _constructors,
    "@operators@": _operators,
    "@functions@": _functions,
    "@aggregates@": _aggregates,
}
