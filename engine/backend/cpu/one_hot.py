"""The kernels of backend/one_hot.py.

A panel is one vector's width of a matrix's columns, packed so that it stays in the cache while it serves every row.
`on` [rows, groups] holds where each group's active unit lies in a panel.
"""

import numpy as np

from reverie.engine.backend.cpu.launch import Floats, Longs, Strided, kernel
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    exp_minus,
    load,
    masked_load,
    masked_store,
    no_unroll,
    nonzero_mask,
    offset,
    prefetch,
    prefetch_to_write,
    splat,
    store,
    subroutine,
    trailing_zeros,
)

_AHEAD = 16
"""Rows of a matrix. Each is on a page of its own, where the processor does not look ahead by itself."""


@kernel
def find_active(
    task: int, tasks: int, on: Longs, states: Floats, bounds: Longs, rows: int, units: int, groups: int
) -> None:
    for row in range(rows * task // tasks, rows * (task + 1) // tasks):
        for group in range(groups):
            active, stop = bounds[2 * group], bounds[2 * group + 1]
            for first in range(active, stop, LANES):
                no_unroll()
                flags = nonzero_mask(masked_load(states, row * units + first, stop - first, 0))
                active = first + trailing_zeros(flags | 1 << LANES) if flags else active
            on[row * groups + group] = active * LANES


@subroutine
def _pack(panel: Pointer, columns: Pointer, count: int, units: int, stride: int) -> None:
    for unit in range(units):
        no_unroll()
        prefetch(columns, (unit + _AHEAD) * stride + LANES)
        store(panel, unit * LANES, masked_load(columns, unit * stride, count, 0))


@subroutine
def _sum_rows(panel: Pointer, places: Pointer, count: int) -> Pointer:
    """Four sums run side by side, so that no addition waits for the one before."""
    z0 = z1 = z2 = z3 = splat(0)
    for j in range(0, count - 3, 4):
        no_unroll()
        z0 += load(panel, places[j])
        z1 += load(panel, places[j + 1])
        z2 += load(panel, places[j + 2])
        z3 += load(panel, places[j + 3])
    for j in range(count - count % 4, count):
        no_unroll()
        z0 += load(panel, places[j])
    return (z0 + z1) + (z2 + z3)


@kernel
def linear(
    task: int, tasks: int, out: Floats, weights: Strided[Floats], on: Longs, panels: Floats,
    rows: int, units: int, groups: int, stride: int,
) -> None:  # fmt: skip
    panel = offset(panels, task * units * LANES)
    stop = units * (task + 1) // tasks
    for column in range(units * task // tasks, stop, LANES):
        _pack(panel, offset(weights, column), stop - column, units, stride)
        for row in range(rows):
            masked_store(out, row * units + column, stop - column, _sum_rows(panel, offset(on, row * groups), groups))


@kernel
def outer(
    task: int, tasks: int, out: Floats, other: Strided[Floats], on: Longs, panels: Floats,
    rows: int, units: int, groups: int, stride: int,
) -> None:  # fmt: skip
    panel = offset(panels, task * units * LANES)
    stop = units * (task + 1) // tasks
    for column in range(units * task // tasks, stop, LANES):
        for unit in range(units):
            no_unroll()
            store(panel, unit * LANES, splat(0))
        for row in range(rows):
            prefetch(other, (row + 2) * stride + column + LANES)
            term = masked_load(other, row * stride + column, stop - column, 0)
            if nonzero_mask(term):
                for j in range(row * groups, (row + 1) * groups):
                    no_unroll()
                    place = on[j]
                    store(panel, place, load(panel, place) + term)
        for unit in range(units):
            no_unroll()
            prefetch_to_write(out, (unit + _AHEAD) * units + column + LANES)
            masked_store(out, unit * units + column, stop - column, load(panel, unit * LANES))


@subroutine
def _draw(z: Pointer, states: int, beta: float, uniform: float) -> int:
    top = z[0]
    for k in range(1, states):
        no_unroll()
        top = max(top, z[k])
    for k in range(0, states, LANES):
        no_unroll()
        store(z, k, exp_minus((load(z, k) - top) * beta, 0))
    total = np.float32(0)
    for k in range(states):
        no_unroll()
        total += z[k]
    threshold = uniform * total
    running = np.float32(0)
    chosen = 0
    for k in range(states - 1):
        no_unroll()
        running += z[k]
        chosen += 1 if running < threshold else 0
    return chosen


@kernel
def redraw(
    task: int, tasks: int, states: Floats, weights: Strided[Floats], bias: Strided[Floats], bounds: Longs,
    betas: Floats, uniform: Floats, on: Longs, panels: Floats, inputs: Floats,
    rows: int, units: int, groups: int, width: int, stride: int, bias_stride: int,
) -> None:  # fmt: skip
    first, last = rows * task // tasks, rows * (task + 1) // tasks
    panel = offset(panels, task * units * LANES)
    for group in range(groups):
        start, stop = bounds[2 * group], bounds[2 * group + 1]
        for column in range(start, stop, LANES):
            is_packed = False
            for row in range(first, last):
                if uniform[row * groups + group] >= 0:
                    if not is_packed:
                        _pack(panel, offset(weights, column), stop - column, units, stride)
                        is_packed = True
                    z = masked_load(bias, row * bias_stride + column, stop - column, 0)
                    store(inputs, row * width + column - start, z + _sum_rows(panel, offset(on, row * groups), groups))
        for row in range(first, last):
            number = uniform[row * groups + group]
            if number >= 0:
                chosen = _draw(offset(inputs, row * width), stop - start, betas[row], number)
                on[row * groups + group] = (start + chosen) * LANES
    for row in range(first, last):
        for group in range(groups):
            for unit in range(bounds[2 * group], bounds[2 * group + 1]):
                no_unroll()
                states[row * units + unit] = 0
            states[row * units + on[row * groups + group] // LANES] = 1
