"""The Bayesian regressions of matrix factorisation, sixteen at once with one in each lane of a vector.

`Factorization._believe` holds the torch form, with the equations.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from reverie.engine.backend.cpu.launch import Floats, Longs, kernel, tasks_for
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    floats,
    load,
    masked_load,
    offset,
    prefetch,
    splat,
    stack_buffer,
    store,
    subroutine,
    transpose_8x8,
)
from reverie.engine.backend.dispatch import suits_kernel

_TALLIES = 4 * 4 * LANES
_AHEAD = 6
"""Ratings by which rows are fetched early, as a large table is not in the cache."""


def row_size(width: int) -> int:
    """Of a belief: its mean, the lower triangle of its second moment, and zeros up to a whole number of vectors."""
    return -(-(width + width * (width + 1) // 2) // LANES) * LANES


def regress(out: Tensor, beliefs: Tensor, ratings: Sequence[Tensor], prior: Sequence[Tensor]) -> Tensor | None:
    """Fill `out` with some owners' beliefs, and return their totals. None if the kernel does not apply.

    `ratings` are where each owner's start and end, and for each rating its value and its row of `beliefs`.
    `prior` is each owner's popularity, the trends, the variances and the noise. All must be contiguous.
    """
    if not suits_kernel(out):
        return None
    (owners, size), width = out.shape, len(prior[2])
    tasks = tasks_for(size * (int(ratings[0][-1] - ratings[0][0]) + owners * width))
    totals, scratch = out.new_zeros(tasks, 3 * width + 1, LANES), out.new_empty(tasks, 6, size, LANES)
    _regress(tasks, owners, width, size, out, beliefs, *ratings, *prior, totals, scratch)
    return totals.sum((0, 2), dtype=torch.float64)


@subroutine
def _stand(into: Pointer, rows: Pointer, size: int, count: int) -> None:
    """Turn the first `count` values of sixteen rows into a vector each."""
    for j in range(0, count, 8):
        for lane in range(0, LANES, 8):
            transpose_8x8(offset(into, j * LANES + lane), LANES, offset(rows, lane * size + j), size)


@subroutine
def _add(totals: Pointer, place: int, values: Pointer) -> None:
    store(totals, place * LANES, load(totals, place * LANES) + values)


@kernel
def _regress(
    task: int, tasks: int, owners: int, width: int, size: int,
    out: Floats, beliefs: Floats, starts: Longs, values: Floats, others: Longs, popularity: Floats, trends: Floats,
    variances: Floats, noise: Floats, totals: Floats, scratch: Floats,
) -> None:  # fmt: skip
    part, tallies, last = size * LANES, floats(stack_buffer(_TALLIES)), (width - 1) * LANES
    rows = offset(scratch, 6 * task * part)
    rated, sums, pull = offset(rows, part), offset(rows, 2 * part), offset(rows, 3 * part)
    column, target, triangle = offset(rows, 4 * part), offset(rows, 5 * part), offset(sums, width * LANES)
    edge = offset(triangle, last * width // 2)  # The triangle's last row, where the bias meets the factors.
    totals = offset(totals, task * (3 * width + 1) * LANES)
    for first in range(task * LANES, owners, tasks * LANES):
        for lane in range(LANES):
            here = first + lane if first + lane < owners else owners - 1  # Spare lanes repeat the last owner.
            start, stop, at = starts[here], starts[here + 1], lane * size
            total = square = 0.0
            for j in range(0, size, LANES):
                store(rows, at + j, 0)
            for n in range(start, stop - 1, 2):
                one, other = offset(beliefs, others[n] * size), offset(beliefs, others[n + 1] * size)
                ahead = n + _AHEAD if n + _AHEAD + 1 < starts[owners] else n
                coming, following = offset(beliefs, others[ahead] * size), offset(beliefs, others[ahead + 1] * size)
                for j in range(0, size, LANES):
                    prefetch(coming, j)
                    prefetch(following, j)
                    store(rows, at + j, load(rows, at + j) + load(one, j) + load(other, j))
            for j in range(0, size if (stop - start) & 1 else 0, LANES):
                store(rows, at + j, load(rows, at + j) + load(beliefs, others[stop - 1] * size + j))
            for j in range(0, width, LANES):
                weighted = splat(0)
                for n in range(start, stop):
                    weighted += values[n] * load(beliefs, others[n] * size + j)
                store(rated, at + j, weighted)
            for n in range(start, stop):
                total, square = total + values[n], square + values[n] * values[n]
            tallies[lane], tallies[LANES + lane], tallies[2 * LANES + lane] = stop - start, total, square
            tallies[3 * LANES + lane] = here == first + lane and stop > start
        _stand(sums, rows, size, size)
        _stand(pull, rated, size, width)

        # In the regression, a 1 takes the place of the other side's bias.
        error = load(tallies, 2 * LANES) - 2 * load(pull, last) + load(edge, last)
        for i in range(0, last, LANES):
            store(pull, i, load(pull, i) - load(edge, i))
            store(edge, i, load(sums, i))
        store(pull, last, load(tallies, LANES) - load(sums, last))
        store(edge, last, load(tallies, 0))
        # The matrix and its target are each the equations' times the noise.
        liked = masked_load(popularity, first, owners - first, 0)
        for i in range(width):
            ridge, at = noise[0] / variances[i], i * (i + 3) // 2 * LANES
            store(triangle, at, load(triangle, at) + ridge)
            store(target, i * LANES, load(pull, i * LANES) + ridge * (trends[i] + trends[width + i] * liked))

        # Sweeping every pivot leaves minus the inverse in the triangle, and the solution in the target.
        for k in range(width):
            for i in range(width):
                at = (i * (i + 1) // 2 + k if i > k else k * (k + 1) // 2 + i) * LANES
                store(column, i * LANES, load(triangle, at))
                store(triangle, at, 0)
            pivot, solved, at = 1 / load(column, k * LANES), load(target, k * LANES), 0
            store(column, k * LANES, -1)
            store(target, k * LANES, 0)
            for i in range(0, width * LANES, LANES):
                share = load(column, i) * pivot
                store(target, i, load(target, i) - share * solved)
                for j in range(0, i + 1, LANES):
                    store(triangle, at + j, load(triangle, at + j) - share * load(column, j))
                at += i + LANES

        at, counts = 0, load(tallies, 3 * LANES)
        for i in range(width):
            mean, ridge = load(target, i * LANES), noise[0] / variances[i]
            store(sums, i * LANES, mean)
            for j in range(i + 1):
                store(triangle, at, mean * load(target, j * LANES) - noise[0] * load(triangle, at))
                at += LANES
            wanted = ridge * (trends[i] + trends[width + i] * liked) - load(pull, i * LANES)
            error += noise[0] + mean * wanted - ridge * load(triangle, at - LANES)
            _add(totals, i, counts * mean)
            _add(totals, width + i, counts * mean * liked)
            _add(totals, 2 * width + i, counts * load(triangle, at - LANES))
        _add(totals, 3 * width, counts * error)
        for j in range(0, size, 8):
            for lane in range(0, LANES, 8):
                transpose_8x8(offset(rows, lane * size + j), size, offset(sums, j * LANES + lane), LANES)
        for j in range(0, (LANES if first + LANES < owners else owners - first) * size, LANES):
            store(out, first * size + j, load(rows, j))
