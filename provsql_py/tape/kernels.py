"""An interpreter of traced programs at one point, compiled once for all models.

An instruction is (operation, result, size, first, second, third): offsets into one memory of
doubles, which `pointwise` lays out and checks. exp and log are written out in arithmetic, since
the compiler can turn that into SIMD instructions but not a call to the C library.
"""

import math
from typing import Any

import numpy as np
from numba import njit, types

OPERATIONS = (
    *("add", "add_scalar", "subtract", "multiply", "multiply_scalar", "copy", "fill", "gather"),
    *("segment_sum", "rows_dot", "columns_sum", "square", "exp", "log", "reciprocal", "expit"),
    *("softplus", "softminus", "logit_loss", "log1p", "logaddexp", "masked_multiply", "where"),
    *("sqrt", "absolute", "maximum", "less", "less_equal", "equal", "sign", "floor", "expm1"),
    *("arctan", "power", "gammaln", "digamma", "ndtr", "log_ndtr", "softplus_sum"),
)
(ADD, ADD_SCALAR, SUBTRACT, MULTIPLY, MULTIPLY_SCALAR, COPY, FILL, GATHER) = range(8)
(SEGMENT_SUM, ROWS_DOT, COLUMNS_SUM, SQUARE, EXP, LOG, RECIPROCAL, EXPIT) = range(8, 16)
(SOFTPLUS, SOFTMINUS, LOGIT_LOSS, LOG1P, LOGADDEXP, MASKED_MULTIPLY, WHERE) = range(16, 23)
(SQRT, ABSOLUTE, MAXIMUM, LESS, LESS_EQUAL, EQUAL, SIGN, FLOOR, EXPM1) = range(23, 32)
(ARCTAN, POWER, GAMMALN, DIGAMMA, NDTR, LOG_NDTR, SOFTPLUS_SUM) = range(32, 39)
FIRST_RARE = MAXIMUM

SIGNATURE = types.void(types.uint32[:, ::1], types.uint32[::1], types.float64[::1])

# ln 2 in two parts; the first has trailing zero bits, so that its multiples are exact.
LN2_HIGH = 0.693145751953125
LN2_LOW = 1.4286068203094173e-06
ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))
EXP_SERIES = tuple(1.0 / math.factorial(power) for power in range(13, -1, -1))
ATANH_SERIES = tuple(2.0 / power for power in range(21, 0, -2))
TILE: Any = np.uint64(1024)
FACTORS: Any = np.uint64(1008)

# Nothing here allocates, so reference counting, which would outweigh a short loop, is turned off.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
_inlined = njit(fastmath={"contract"}, forceinline=True, **OPTIONS)
_summing = njit(fastmath={"contract", "reassoc"}, forceinline=True, **OPTIONS)


@_inlined
def _power_of_two(exponent: int) -> float:
    return np.int64((exponent + 1023) << 52).view(np.float64)


@_inlined
def _exp(value: float) -> float:
    clamped = value if value > -746.0 else -746.0
    clamped = clamped if clamped < 710.0 else 710.0
    whole = np.floor(clamped * (1.0 / math.log(2.0)) + 0.5)
    rest = clamped - whole * LN2_HIGH - whole * LN2_LOW
    series = 0.0
    for coefficient in EXP_SERIES:
        series = series * rest + coefficient
    exponent = np.int32(whole)
    result = series * _power_of_two(exponent >> 1) * _power_of_two(exponent - (exponent >> 1))
    return result if value == value else value


@_inlined
def _log_of_normal(value: float) -> float:
    """log m·2ᵏ = k·ln 2 + 2·atanh((m − 1)/(m + 1)), for a positive, finite, normal number."""
    bits = np.float64(value).view(np.int64)
    exponent = (bits - ROOT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    series = 0.0
    for coefficient in ATANH_SERIES:
        series = series * (ratio * ratio) + coefficient
    return np.int32(exponent) * math.log(2.0) + ratio * series


@_inlined
def _log(value: float) -> float:
    tiny = value < 1e-300
    result = _log_of_normal(value * 2.0**100 if tiny else value)
    result -= 100 * math.log(2.0) if tiny else 0.0
    result = result if value < np.inf else value
    return -np.inf if value == 0.0 else (np.nan if value < 0.0 else result)


@_inlined
def _log1p(value: float) -> float:
    rounded = 1.0 + value
    lost = (value - (rounded - 1.0)) / rounded
    return _log(rounded) + (lost if lost == lost else 0.0)


@_inlined
def _softplus_gap(value: float) -> float:
    """log(1 + exp(−|value|)), by which softplus exceeds max(value, 0)."""
    small = _exp(-abs(value))
    rounded = 1.0 + small
    return _log_of_normal(rounded) + (small - (rounded - 1.0)) * (2.0 - rounded)


@_inlined
def _larger(left: float, right: float) -> float:
    return right if right > left or right != right else left


@njit(**OPTIONS)
def _digamma(value: float) -> float:
    """The recurrence up to 12, then the asymptotic series; by reflection below zero."""
    result = 0.0
    if value <= 0.0:
        result, value = -math.pi / math.tan(math.pi * value), 1.0 - value
    while value < 12.0:
        result -= 1.0 / value
        value += 1.0
    small = 1.0 / (value * value)
    tail = 1 / 12 - small * (1 / 120 - small * (1 / 252 - small * (1 / 240 - small / 132)))
    return result + math.log(value) - 0.5 / value - small * tail


@njit(**OPTIONS)
def _log_ndtr(value: float) -> float:
    if value > 0.0:
        return math.log1p(-0.5 * math.erfc(value * math.sqrt(0.5)))
    if value > -35.0:
        return math.log(0.5 * math.erfc(-value * math.sqrt(0.5)))
    small = 1.0 / (value * value)
    mills = -small * (1.0 - 3.0 * small * (1.0 - 5.0 * small * (1.0 - 7.0 * small)))
    return -0.5 * value * value - math.log(-value * math.sqrt(2.0 * math.pi)) + math.log1p(mills)


@_summing
def _rows_dot(
    memory: np.ndarray, out: int, rows: int, matrix: int, vector: int, width: int
) -> None:
    for row in range(rows):
        start, dot = matrix + row * width, 0.0
        for column in range(width):
            dot += memory[start + column] * memory[vector + column]
        memory[out + row] = dot


@_summing
def _columns_sum(
    memory: np.ndarray, out: int, rows: int, matrix: int, vector: int, width: int
) -> None:
    for first in range(np.uint64(0), rows, TILE):
        count, tile = min(TILE, rows - first), out + first
        for row in range(count):
            memory[tile + row] = 0.0
        for column in range(width):
            start, weight = matrix + column * rows + first, memory[vector + column]
            for row in range(count):
                memory[tile + row] += weight * memory[start + row]


@_summing
def _softplus_sum(memory: np.ndarray, out: int, rows: int, logits: int, chances: int) -> None:
    """Σ softplus and each expit, from one exp a row and one log a tile, whose product is finite."""
    total = 0.0
    for first in range(np.uint64(0), rows, FACTORS):
        product, source, target = 1.0, logits + first, chances + first
        for row in range(min(FACTORS, rows - first)):
            memory[target + row] = _exp(-abs(memory[source + row]))
        for row in range(min(FACTORS, rows - first)):
            value, small = memory[source + row], memory[target + row]
            product *= 1.0 + small
            total += 0.0 if value < 0.0 else value
            memory[target + row] = (small if value < 0.0 else 1.0) / (1.0 + small)
        total += math.log(product)
    memory[out] = total


@njit(**OPTIONS)
def _rare(memory: np.ndarray, operation: int, out: int, size: int, a: int, b: int) -> None:
    """The operations that gain little from SIMD."""
    for row in range(size):
        value = memory[a + row]
        if operation == LESS:
            value = 1.0 if value < memory[b + row] else 0.0
        elif operation == LESS_EQUAL:
            value = 1.0 if value <= memory[b + row] else 0.0
        elif operation == EQUAL:
            value = 1.0 if value == memory[b + row] else 0.0
        elif operation == MAXIMUM:
            value = _larger(value, memory[b + row])
        elif operation == GAMMALN:
            value = math.lgamma(value)
        elif operation == DIGAMMA:
            value = _digamma(value)
        elif operation == NDTR:
            value = 0.5 * math.erfc(-value * math.sqrt(0.5))
        elif operation == LOG_NDTR:
            value = _log_ndtr(value)
        elif operation == POWER:
            value = value ** memory[b + row]
        elif operation == EXPM1:
            value = math.expm1(value)
        elif operation == ARCTAN:
            value = math.atan(value)
        elif operation == SIGN:
            value = np.sign(value)
        else:
            value = np.floor(value)
        memory[out + row] = value


@njit(SIGNATURE, cache=True, **OPTIONS)
def interpret(code: np.ndarray, indices: np.ndarray, memory: np.ndarray) -> None:
    for line in range(len(code)):
        operation, out, size = code[line, 0], np.uint64(code[line, 1]), np.uint64(code[line, 2])
        a, b, c = np.uint64(code[line, 3]), np.uint64(code[line, 4]), np.uint64(code[line, 5])
        if operation == ADD:
            for row in range(size):
                memory[out + row] = memory[a + row] + memory[b + row]
        elif operation == ADD_SCALAR:
            scalar = memory[b]
            for row in range(size):
                memory[out + row] = memory[a + row] + scalar
        elif operation == SUBTRACT:
            for row in range(size):
                memory[out + row] = memory[a + row] - memory[b + row]
        elif operation == MULTIPLY:
            for row in range(size):
                memory[out + row] = memory[a + row] * memory[b + row]
        elif operation == MULTIPLY_SCALAR:
            scalar = memory[b]
            for row in range(size):
                memory[out + row] = memory[a + row] * scalar
        elif operation == COPY:
            for row in range(size):
                memory[out + row] = memory[a + row]
        elif operation == FILL:
            scalar = memory[a]
            for row in range(size):
                memory[out + row] = scalar
        elif operation == GATHER:
            for row in range(size):
                memory[out + row] = memory[a + indices[b + row]]
        elif operation == SEGMENT_SUM:
            for row in range(size):
                memory[out + row] = 0.0
            for row in range(c):
                memory[out + indices[b + row]] += memory[a + row]
        elif operation == ROWS_DOT:
            _rows_dot(memory, out, size, a, b, c)
        elif operation == COLUMNS_SUM:
            _columns_sum(memory, out, size, a, b, c)
        elif operation == SOFTPLUS_SUM:
            _softplus_sum(memory, out, size, a, b)
        elif operation == SQUARE:
            for row in range(size):
                memory[out + row] = memory[a + row] * memory[a + row]
        elif operation == EXP:
            for row in range(size):
                memory[out + row] = _exp(memory[a + row])
        elif operation == LOG:
            for row in range(size):
                memory[out + row] = _log(memory[a + row])
        elif operation == RECIPROCAL:
            for row in range(size):
                memory[out + row] = 1.0 / memory[a + row]
        elif operation == EXPIT:
            for row in range(size):
                memory[out + row] = 1.0 / (1.0 + _exp(-memory[a + row]))
        elif operation in (SOFTPLUS, SOFTMINUS):
            scalar = 1.0 if operation == SOFTPLUS else -1.0
            for row in range(size):
                value = scalar * memory[a + row]
                memory[out + row] = (0.0 if value < 0.0 else value) + _softplus_gap(value)
        elif operation == LOGIT_LOSS:
            for row in range(size):
                value, up, down = memory[a + row], memory[b + row], memory[c + row]
                slope = up if value > 0.0 else -down
                memory[out + row] = slope * value + (up + down) * _softplus_gap(value)
        elif operation == LOG1P:
            for row in range(size):
                memory[out + row] = _log1p(memory[a + row])
        elif operation == LOGADDEXP:
            for row in range(size):
                left, right = memory[a + row], memory[b + row]
                gap = _softplus_gap(0.0 if left == right else left - right)
                memory[out + row] = _larger(left, right) + gap
        elif operation == MASKED_MULTIPLY:
            for row in range(size):
                product = memory[a + row] * memory[b + row]
                memory[out + row] = 0.0 if memory[a + row] == 0.0 else product
        elif operation == WHERE:
            for row in range(size):
                left, right = memory[b + row], memory[c + row]
                memory[out + row] = left if memory[a + row] != 0.0 else right
        elif operation == SQRT:
            for row in range(size):
                memory[out + row] = np.sqrt(memory[a + row])
        elif operation == ABSOLUTE:
            for row in range(size):
                memory[out + row] = abs(memory[a + row])
        else:
            _rare(memory, operation, out, size, a, b)
