"""The kernel of backend/regression.py. It solves sixteen regressions at once, with one in each lane of a vector."""

from reverie.engine.backend.cpu import simd
from reverie.engine.backend.cpu.launch import Floats, Longs, kernel
from reverie.engine.backend.cpu.simd import LANES, Pointer, load, masked_load, offset, prefetch, store, subroutine

_TALLY_BYTES = 4 * 4 * LANES
_AHEAD = 6
"""Examples by which rows are fetched early, as a large table is not in the cache."""


@kernel
def regress(
    task: int, tasks: int, count: int, width: int, size: int, out: Floats, inputs: Floats,
    starts: Longs, rows: Longs, y: Floats, prior_mean: Floats, prior_variance: Floats, noise: Floats,
    errors: Floats, scratch: Floats,
) -> None:  # fmt: skip
    """`prior_mean` is [width, count]. Each task has a vector of `errors`, and six blocks [size, LANES] of `scratch`."""
    block = size * LANES
    by_row = offset(scratch, 6 * task * block)
    weighted = offset(by_row, block)
    sums = offset(by_row, 2 * block)
    correlation = offset(by_row, 3 * block)
    column = offset(by_row, 4 * block)
    target = offset(by_row, 5 * block)
    last = (width - 1) * LANES
    triangle = offset(sums, width * LANES)
    edge = offset(triangle, last * width // 2)  # The triangle's last row.
    tallies = simd.floats(simd.stack_buffer(_TALLY_BYTES))  # Examples, Σ y, Σ y², and whether the lane counts.
    for first in range(task * LANES, count, tasks * LANES):
        for lane in range(LANES):
            here = min(first + lane, count - 1)  # Spare lanes repeat the last regression.
            start, stop = starts[here], starts[here + 1]
            _sum_rows(offset(by_row, lane * size), inputs, rows, start, stop, starts[count], size)
            for j in range(0, width, LANES):
                total = simd.splat(0)
                for n in range(start, stop):
                    total += y[n] * load(inputs, rows[n] * size + j)
                store(weighted, lane * size + j, total)
            sum_y = sum_yy = 0.0
            for n in range(start, stop):
                sum_y += y[n]
                sum_yy += y[n] * y[n]
            tallies[lane], tallies[LANES + lane], tallies[2 * LANES + lane] = stop - start, sum_y, sum_yy
            tallies[3 * LANES + lane] = here == first + lane and stop > start
        _into_lanes(sums, by_row, size, size)
        _into_lanes(correlation, weighted, size, width)

        # So far the last of x has been c. From here it is 1.
        error = load(tallies, 2 * LANES) - 2 * load(correlation, last) + load(edge, last)
        for i in range(0, last, LANES):
            store(correlation, i, load(correlation, i) - load(edge, i))
            store(edge, i, load(sums, i))
        store(correlation, last, load(tallies, LANES) - load(sums, last))
        store(edge, last, load(tallies, 0))

        # The matrix and its target are those of the equations, times the noise.
        for i in range(width):
            ridge = noise[0] / prior_variance[i]
            diagonal = i * (i + 3) // 2 * LANES
            pull = ridge * masked_load(prior_mean, i * count + first, count - first, 0)
            store(triangle, diagonal, load(triangle, diagonal) + ridge)
            store(target, i * LANES, pull + load(correlation, i * LANES))
            store(correlation, i * LANES, pull - load(correlation, i * LANES))  # As the error needs it.
        _sweep(triangle, target, column, width)

        at = 0
        for i in range(width):
            mean = load(target, i * LANES)
            store(sums, i * LANES, mean)
            for j in range(i + 1):
                store(triangle, at, mean * load(target, j * LANES) - noise[0] * load(triangle, at))
                at += LANES
            ridge = noise[0] / prior_variance[i]
            error += noise[0] + mean * load(correlation, i * LANES) - ridge * load(triangle, at - LANES)
        store(errors, task * LANES, load(errors, task * LANES) + load(tallies, 3 * LANES) * error)
        for j in range(0, size, 8):
            for lane in range(0, LANES, 8):
                simd.transpose_8x8(offset(by_row, lane * size + j), size, offset(sums, j * LANES + lane), LANES)
        for j in range(0, min(LANES, count - first) * size, LANES):
            store(out, first * size + j, load(by_row, j))


@subroutine
def _sum_rows(out: Pointer, inputs: Pointer, rows: Pointer, start: int, stop: int, end: int, size: int) -> None:
    """out = Σ inputs[rows[n]], two at a time."""
    for j in range(0, size, LANES):
        store(out, j, 0)
    for n in range(start, stop - 1, 2):
        one, other = offset(inputs, rows[n] * size), offset(inputs, rows[n + 1] * size)
        ahead = n + _AHEAD if n + _AHEAD + 1 < end else n
        coming, following = offset(inputs, rows[ahead] * size), offset(inputs, rows[ahead + 1] * size)
        for j in range(0, size, LANES):
            prefetch(coming, j)
            prefetch(following, j)
            store(out, j, load(out, j) + load(one, j) + load(other, j))
    if (stop - start) % 2:
        for j in range(0, size, LANES):
            store(out, j, load(out, j) + load(inputs, rows[stop - 1] * size + j))


@subroutine
def _into_lanes(out: Pointer, by_row: Pointer, size: int, count: int) -> None:
    """Turn the first `count` values of sixteen rows into a vector each."""
    for j in range(0, count, 8):
        for lane in range(0, LANES, 8):
            simd.transpose_8x8(offset(out, j * LANES + lane), LANES, offset(by_row, lane * size + j), size)


@subroutine
def _sweep(triangle: Pointer, target: Pointer, column: Pointer, width: int) -> None:
    """Sweeping every pivot leaves minus the inverse in the triangle, and the solution in the target."""
    for k in range(width):
        for i in range(width):
            at = (i * (i + 1) // 2 + k if i > k else k * (k + 1) // 2 + i) * LANES
            store(column, i * LANES, load(triangle, at))
            store(triangle, at, 0)
        pivot = 1 / load(column, k * LANES)
        solved = load(target, k * LANES)
        store(column, k * LANES, -1)
        store(target, k * LANES, 0)
        at = 0
        for i in range(0, width * LANES, LANES):
            share = load(column, i) * pivot
            store(target, i, load(target, i) - share * solved)
            for j in range(0, i + 1, LANES):
                store(triangle, at + j, load(triangle, at + j) - share * load(column, j))
            at += i + LANES
