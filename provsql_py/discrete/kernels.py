"""The loops of junction-tree propagation (Lauritzen and Spiegelhalter, 1988).

Collecting leaves each clique holding the distribution of its own variables given its separator.
Distributing multiplies that by the separator's posterior, so only collecting can need logs.
Factors and outputs have an entry for every state; cliques and messages leave out the observed
variables. `states` holds each variable's observed state, or FREE.
"""

from enum import IntEnum

import numpy as np
from numba import njit, uint64
from numpy.typing import NDArray

from provsql_py.discrete.ordering_kernels import Floats, Integers


class Operation(IntEnum):
    """What a step does with its two tables."""

    ASSIGN = 0
    ABSORB = 1
    ELIMINATE = 2
    RESCALE = 3
    PROJECT = 4
    WEIGH = 5
    NORMALISE = 6


ASSIGN, ABSORB, ELIMINATE, RESCALE, PROJECT, WEIGH, NORMALISE = map(int, Operation)
FREE = -1
SUM, LOG_SUM, LOG_MAX = range(3)  # the arithmetic of collecting
FINISHED, PAUSED, IMPOSSIBLE, UNDERFLOW = range(4)
START, SIZE, ACTIVE = range(3)  # the rows of a layout
STEP, POSITION, LOG_SCALE = range(3)  # the entries of a cursor
ENTRIES_PER_CALL = 2**20
SMALLEST_SAFE_PRODUCT = 1e-280

_BLOCK = 96
_MAX_BLOCK = 2**13
_MAX_AXES = 64
_STEP_OVERHEAD = 32
_TABLES = "i8[::1], i8[::1], i8[::1], i8[::1]"  # cardinalities, states and the plan's scopes


@njit(f"({_TABLES}, i8[:, ::1], i8[::1], i8, i8[::1], i8[::1])", cache=True)
def lay_out(
    cardinalities: Integers,
    states: Integers,
    scope_starts: Integers,
    scope_variables: Integers,
    steps: Integers,
    upstream: Integers,
    first_clique: int,
    factor_starts: Integers,
    wanted: Integers,
) -> tuple[Integers, int, int, int, int]:
    """Place the wanted outputs, in order, and then the cliques and messages in one workspace.

    Returns the layout; the entries of the outputs, the workspace and the cliques; and the work.
    """
    first_output = len(factor_starts)
    layout = np.zeros((3, len(upstream)), np.int64)
    for table in range(first_output):
        layout[START, table] = factor_starts[table]
    layout[ACTIVE, first_clique + 1] = 1
    end = output_end = 0
    for index in range(len(wanted) + len(upstream) - first_clique):
        is_output = index < len(wanted)
        table = first_output + wanted[index] if is_output else first_clique + index - len(wanted)
        size = 1
        for variable in scope_variables[scope_starts[table] : scope_starts[table + 1]]:
            if is_output or states[variable] == FREE:
                size *= cardinalities[variable]
        layout[START, table] = end
        layout[SIZE, table] = size
        end += size
        if is_output:
            output_end = end
            while not layout[ACTIVE, table]:
                layout[ACTIVE, table] = 1
                table = upstream[table]
    entries = work = 0
    for table in range(first_clique, len(upstream), 2):
        entries += layout[SIZE, table]
    for step in range(len(steps)):
        if steps[step, 0] < PROJECT or layout[ACTIVE, steps[step, 2]]:
            work += layout[SIZE, steps[step, 1]]
    return layout, output_end, end, entries, work


@njit(cache=True, inline="always")
def _combine(
    operation: int, in_logs: bool, table: Floats, at: int, other: Floats, base: int,
    offsets: NDArray[np.uint32], count: int,
) -> None:  # fmt: skip
    """One block of a clique against the matching entries of a smaller table."""
    here, there = uint64(at), uint64(base)
    if operation == ASSIGN:
        for index in range(uint64(count)):
            table[here + index] = other[there + offsets[index]]
    elif operation == PROJECT:
        for index in range(uint64(count)):
            other[there + offsets[index]] += table[here + index]
    elif in_logs:
        for index in range(uint64(count)):
            table[here + index] += other[there + offsets[index]]
    else:
        for index in range(uint64(count)):
            table[here + index] *= other[there + offsets[index]]


@njit(cache=True, inline="always", error_model="numpy")
def _eliminate(arithmetic: int, space: Floats, at: int, count: int) -> float:
    """A row's total. Summing also turns the row into plain probabilities."""
    start, stop = uint64(at), uint64(at + count)
    peak = -np.inf
    if arithmetic != SUM:
        for index in range(start, stop):
            peak = max(peak, space[index])
        if arithmetic == LOG_MAX:
            return peak
        for index in range(start, stop):
            space[index] = np.exp(space[index] - peak) if space[index] > -np.inf else 0.0
    total = 0.0
    for index in range(start, stop):
        total += space[index]
    if total > 0:
        for index in range(start, stop):
            space[index] /= total
    return total if arithmetic == SUM else peak + np.log(total)


@njit(cache=True, inline="always", error_model="numpy")
def _rescale(arithmetic: int, space: Floats, at: int, count: int) -> tuple[float, float]:
    """Make a message's largest weight 1; return the log divisor and the least positive weight."""
    start, stop = uint64(at), uint64(at + count)
    peak, floor = -np.inf, np.inf
    for index in range(start, stop):
        peak = max(peak, space[index])
        floor = min(floor, space[index] if space[index] > 0 else np.inf)
    if arithmetic == SUM:
        for index in range(start, stop):
            space[index] /= peak
        return np.log(peak), floor / peak
    for index in range(start, stop):
        space[index] -= peak
    return peak, 1.0


@njit(
    f"i8({_TABLES}, i8[:, ::1], i8, i8, i8[:, ::1], i8, f8[::1], f8[::1], f8[::1], f8[::1])",
    cache=True,
    error_model="numpy",
)
def propagate(
    cardinalities: Integers,
    states: Integers,
    scope_starts: Integers,
    scope_variables: Integers,
    steps: Integers,
    first_output: int,
    first_clique: int,
    layout: Integers,
    arithmetic: int,
    weights: Floats,
    floors: Floats,
    space: Floats,
    cursor: Floats,
) -> int:
    """Run the steps from the cursor on, for about ENTRIES_PER_CALL entries.

    No weight exceeds 1, and `floors` bounds each table's positive entries from below. Plain
    sums stop with UNDERFLOW before a product could vanish, so that every zero is a true zero.
    """
    stride_of = np.zeros(len(cardinalities), np.int64)
    axes = np.empty((3, _MAX_AXES), np.int64)  # length, stride in the other table, position
    offsets = np.empty(_MAX_BLOCK, np.uint32)
    budget = ENTRIES_PER_CALL
    position = int(cursor[POSITION])
    for step in range(int(cursor[STEP]), len(steps)):
        operation, table, other = steps[step, 0], steps[step, 1], steps[step, 2]
        if operation >= PROJECT and not layout[ACTIVE, other]:
            continue
        start, size = layout[START, table], layout[SIZE, table]
        base = layout[START, other]
        resumed_at = position
        stop = min(size, position + max(budget, 1))

        if operation == NORMALISE:
            _eliminate(SUM, space, start, size)
            position = size
        elif operation == RESCALE:
            log_peak, floors[table] = _rescale(arithmetic, space, start, size)
            if log_peak == -np.inf:
                return IMPOSSIBLE
            cursor[LOG_SCALE] += log_peak
            position = size
        elif operation == ELIMINATE:
            count = size // layout[SIZE, other]
            base += position // count
            while position < stop:
                space[base] = _eliminate(arithmetic, space, start + position, count)
                base += 1
                position += count
        else:
            if position == 0 and operation == PROJECT:
                for index in range(base, base + layout[SIZE, other]):
                    space[index] = 0.0
            elif position == 0 and operation != WEIGH and arithmetic == SUM:
                floors[table] = floors[other] * (floors[table] if operation == ABSORB else 1.0)
                if floors[table] < SMALLEST_SAFE_PRODUCT:
                    return UNDERFLOW

            stride = 1
            for index in range(scope_starts[other + 1] - 1, scope_starts[other] - 1, -1):
                variable = scope_variables[index]
                if states[variable] == FREE:
                    stride_of[variable] = stride
                    stride *= cardinalities[variable]
                elif other < first_clique:
                    base += stride * states[variable]
                    stride *= cardinalities[variable]

            # The fastest axes form a block with listed offsets; the others count like an odometer.
            offsets[0] = 0
            count, outer, blocks_done = 1, 0, position
            for index in range(scope_starts[table + 1] - 1, scope_starts[table] - 1, -1):
                variable = scope_variables[index]
                if states[variable] != FREE:
                    continue
                length, stride = cardinalities[variable], stride_of[variable]
                if outer == 0 and count < _BLOCK and count * length <= _MAX_BLOCK:
                    for entry in range(uint64(count), uint64(count * length)):
                        offsets[entry] = offsets[entry - uint64(count)] + stride
                    count *= length
                else:
                    axes[0, outer], axes[1, outer] = length, stride
                    outer += 1
            for index in range(scope_starts[other], scope_starts[other + 1]):
                stride_of[scope_variables[index]] = 0
            blocks_done //= count
            for axis in range(outer):
                blocks_done, axes[2, axis] = divmod(blocks_done, axes[0, axis])
                base += axes[1, axis] * axes[2, axis]

            source = weights if other < first_output else space
            in_logs = arithmetic != SUM and operation == ABSORB
            while position < stop:
                _combine(operation, in_logs, space, start + position, source, base, offsets, count)
                position += count
                for axis in range(outer):
                    base += axes[1, axis]
                    axes[2, axis] += 1
                    if axes[2, axis] < axes[0, axis]:
                        break
                    base -= axes[1, axis] * axes[0, axis]
                    axes[2, axis] = 0

        budget -= position - resumed_at + _STEP_OVERHEAD
        if position < size or budget <= 0:
            cursor[STEP], cursor[POSITION] = (step, position) if position < size else (step + 1, 0)
            return PAUSED
        position = 0
    return FINISHED


@njit(f"i8[:, ::1]({_TABLES}, i8, i8[:, ::1], f8[::1], b1, f8[:, ::1])", cache=True)
def descend(
    cardinalities: Integers,
    states: Integers,
    scope_starts: Integers,
    scope_variables: Integers,
    first_clique: int,
    layout: Integers,
    space: Floats,
    greedy: bool,
    uniforms: Floats,
) -> Integers:
    """Choose an entry of each collected clique, parents first: the largest, or one at random.

    `uniforms` has a row per assignment to make, and a column per clique.
    """
    chosen = np.empty((len(uniforms), len(states)), np.int64)
    for draw in range(len(uniforms)):
        for variable in range(len(states)):
            chosen[draw, variable] = max(states[variable], 0)
        for clique in range(uniforms.shape[1]):
            table = first_clique + 2 * clique
            row = 0
            for variable in scope_variables[scope_starts[table + 1] : scope_starts[table + 2]]:
                if states[variable] == FREE:
                    row = row * cardinalities[variable] + chosen[draw, variable]
            count = layout[SIZE, table] // layout[SIZE, table + 1]
            start = layout[START, table] + row * count
            pick, remaining = 0, uniforms[draw, clique]
            for entry in range(count):
                weight = space[start + entry]
                if greedy:
                    pick = entry if weight > space[start + pick] else pick
                elif weight > 0:
                    pick = entry
                    remaining -= weight
                    if remaining < 0:
                        break
            own_start = scope_starts[table] + scope_starts[table + 2] - scope_starts[table + 1]
            for index in range(scope_starts[table + 1] - 1, own_start - 1, -1):
                variable = scope_variables[index]
                if states[variable] == FREE:
                    pick, chosen[draw, variable] = divmod(pick, cardinalities[variable])
    return chosen
