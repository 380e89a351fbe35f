"""CPU kernels that compare each query with every row: to find its nearest, and to sum Gaussian bumps.

|q - x|² = |q|² - 2 q·x + |x|² runs at the speed of a matrix product, but its terms cancel. So it only shortlists:
any row that its rounding cannot rule out is measured again, by differences.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.cpu.launch import Floats, Longs, kernel, tasks_for
from reverie.engine.backend.cpu.packed_gemm import HEIGHT, squared_distance, stand_up, tile
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    exp_minus,
    floats,
    if_less,
    load,
    masked_store,
    nonzero_mask,
    offset,
    prefetch,
    splat,
    stack_buffer,
    store,
    subroutine,
    trailing_zeros,
)

_QUERIES = 4 * LANES
_QUERY_BYTES = 4 * _QUERIES
_UNFOUND = 0x7F800000 << 32
"""An entry of a heap is a squared distance's bits and then a row's number. This one is infinitely far."""


def empty_heaps(queries: int, k: int) -> Tensor:
    return torch.full((queries, k), _UNFOUND, device="cpu")


def in_order(heaps: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distances and the rows' numbers, nearest first."""
    heaps.numpy().sort(1)
    return (heaps >> 32).int().view(torch.float32), heaps.bitwise_and_(0xFFFFFFFF)


@subroutine
def offer(heap: Pointer, k: int, square: Any, number: int) -> Any:
    """Put a row in place of the furthest of a query's k nearest. Returns the squared distance that is now to beat."""
    entry, place = np.int64(np.float32(square).view(np.int32)) << 32 | number, 0
    while 2 * place + 1 < k:
        child = 2 * place + 1
        child += heap[min(child + 1, k - 1)] > heap[child]
        if heap[child] <= entry:
            break
        heap[place], place = heap[child], child
    heap[place] = entry
    return np.int32(heap[0] >> 32).view(np.float32)


def lengths(rows: Tensor) -> Tensor:
    """|x|², for the kernels."""
    return torch.square(torch.linalg.vector_norm(rows, dim=1))


def nearest(queries: Tensor, rows: Tensor, squares: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """For contiguous float32 rows with these `lengths`: each query's k least squared distances, and their rows."""
    heaps, tasks = empty_heaps(len(queries), k), tasks_for(len(queries) * rows.numel())
    tensors = queries, rows, squares, heaps, queries.new_empty(tasks, rows.shape[1], _QUERIES)
    _scan(tasks, len(queries), *rows.shape, k, *tensors)
    return in_order(heaps)


def log_bumps(queries: Tensor, rows: Tensor, weight: Tensor, rate: float) -> Tensor:
    """log Σ weight × exp(-rate |q - x|²) for each query, in float64, from contiguous float32."""
    found, tasks = queries.new_empty(2, len(queries)), tasks_for(len(queries) * (rows.numel() + 20 * len(rows)))
    tensors = queries, rows, weight, queries.new_tensor(rate), queries.new_empty(tasks, rows.shape[1], LANES), found
    _bumps(tasks, len(queries), *rows.shape, *tensors)
    least, mass = found.double()
    return torch.log(mass).sub_(least, alpha=rate)


@subroutine
def rounding(features: int) -> Any:
    """The most that the expanded square can be out by, as a share of |q|² + |x|²."""
    return np.float32((features + 8) * 2.0**-23)


@subroutine
def lane_lengths(strip: Pointer, features: int) -> Any:
    even = odd = splat(0)
    for i in range(features):
        even, odd = odd + load(strip, i * LANES) * load(strip, i * LANES), even
    return even + odd


@kernel
def _scan(
    task: int, tasks: int, queries: int, count: int, features: int, k: int,
    q: Floats, rows: Floats, squares: Floats, heaps: Longs, scratch: Floats,
) -> None:  # fmt: skip
    strips, sure = offset(scratch, task * features * _QUERIES), np.float32(1) - rounding(features)
    own, worst, stop = (
        floats(stack_buffer(_QUERY_BYTES)),
        floats(stack_buffer(_QUERY_BYTES)),
        queries * (task + 1) // tasks,
    )
    for first in range(queries * task // tasks, stop, _QUERIES):
        held = min(_QUERIES, stop - first)
        for n in range(0, held, LANES):
            stand_up(offset(strips, n * features), offset(q, (first + n) * features), held - n, features)
            store(own, n, lane_lengths(offset(strips, n * features), features) * sure)
        for n in range(_QUERIES):
            worst[n] = np.inf if n < held else 0
        for top in range(0, count, HEIGHT):
            block, last = offset(rows, top * features), count - 1 - top
            for n in range(0, held, LANES):
                for line in range(0, features, LANES):  # One of the next rows arrives during each tile.
                    prefetch(block, (HEIGHT + n // LANES) * features + line)
                products, beyond = tile(block, features, 1, last, offset(strips, n * features), LANES, features), 0
                for r in range(HEIGHT):
                    least = load(own, n) + squares[top + min(r, last)] * sure - 2 * products[r]
                    beyond |= nonzero_mask(if_less(load(worst, n), least, 1, 0)) << r * LANES
                listed = ~beyond
                while listed:
                    r, lane = trailing_zeros(listed) >> 4, n + (trailing_zeros(listed) & LANES - 1)
                    listed &= listed - 1
                    if r <= last and worst[lane] > 0:
                        query = offset(q, (first + lane) * features)
                        square = squared_distance(query, offset(block, r * features), features)
                        if square < worst[lane]:
                            worst[lane] = offer(offset(heaps, (first + lane) * k), k, square, top + r)


@kernel
def _bumps(
    task: int, tasks: int, queries: int, count: int, features: int,
    q: Floats, rows: Floats, weight: Floats, rate: Floats, scratch: Floats, out: Floats,
) -> None:  # fmt: skip
    """Bumps are summed as multiples of the greatest so far, with Kahan's correction."""
    strip, stop = offset(scratch, task * features * LANES), queries * (task + 1) // tasks
    for first in range(queries * task // tasks, stop, LANES):
        stand_up(strip, offset(q, first * features), stop - first, features)
        least, mass, excess = splat(3e38), splat(0), splat(0)
        for n in range(count):
            even = odd = splat(0)
            for i in range(features):
                d = load(strip, i * LANES) - rows[n * features + i]
                even, odd = odd + d * d, even
            square = even + odd
            if nonzero_mask(if_less(square, least, 1, 0)):
                nearer = if_less(square, least, square, least)
                scale = exp_minus((nearer - least) * rate[0], 0)
                least, mass, excess = nearer, mass * scale, excess * scale
            term = exp_minus((least - square) * rate[0], 0) * weight[n] - excess
            mass, excess = mass + term, (mass + term - mass) - term
        masked_store(out, first, stop - first, least)
        masked_store(out, queries + first, stop - first, mass)
