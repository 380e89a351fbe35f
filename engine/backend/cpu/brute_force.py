"""CPU kernels that compare each query with every row: to find its nearest, and to sum exp(-rate d²).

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
    if_less,
    load,
    masked_store,
    nonzero_mask,
    offset,
    prefetch,
    splat,
    store,
    subroutine,
    trailing_zeros,
)

_QUERIES = 4 * LANES
_UNFOUND = 0x7F800000 << 32
"""An entry of a heap is a squared distance's bits and then a row's index. This one is infinitely far."""


def empty_heaps(queries: int, k: int) -> Tensor:
    return torch.full((queries, k), _UNFOUND, device="cpu")


def in_order(heaps: Tensor) -> tuple[Tensor, Tensor]:
    """The squared distances and the rows' indices, nearest first."""
    heaps.numpy().sort(1)
    return (heaps >> 32).int().view(torch.float32), heaps.bitwise_and_(0xFFFFFFFF)


@subroutine
def offer(heap: Pointer, k: int, square: Any, index: int) -> Any:
    """Put a row in place of the furthest of a query's k nearest. Returns the squared distance that is now to beat."""
    entry = np.int64(np.float32(square).view(np.int32)) << 32 | index
    place = 0
    while 2 * place + 1 < k:
        child = 2 * place + 1
        child += int(heap[min(child + 1, k - 1)] > heap[child])  # A branch here would be hard to predict.
        if heap[child] <= entry:
            break
        heap[place] = heap[child]
        place = child
    heap[place] = entry
    return np.int32(heap[0] >> 32).view(np.float32)


class Scan:
    """A search of contiguous float32 rows."""

    def __init__(self, rows: Tensor) -> None:
        self._rows = rows
        self._norms = torch.linalg.vector_norm(rows, dim=1).square()

    def nearest(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        """Each query's k least squared distances, and their rows."""
        heaps = empty_heaps(len(queries), k)
        tasks = tasks_for(len(queries) * self._rows.numel())
        scratch = queries.new_empty(tasks, self._rows.shape[1] + 2, _QUERIES)
        _scan(tasks, len(queries), *self._rows.shape, k, queries, self._rows, self._norms, heaps, scratch)
        return in_order(heaps)


def log_sum_exp(queries: Tensor, rows: Tensor, weight: Tensor, rate: float) -> Tensor:
    """log Σ weight × exp(-rate |q - x|²) for each query, in float64, from contiguous float32."""
    tasks = tasks_for(len(queries) * (rows.numel() + 20 * len(rows)))
    scratch = queries.new_empty(tasks, rows.shape[1], LANES)
    least, mass = queries.new_empty(2, len(queries))
    _sum_exp(tasks, len(queries), *rows.shape, queries, rows, weight, queries.new_tensor(rate), scratch, least, mass)
    return torch.log(mass.double()).sub_(least, alpha=rate)


@subroutine
def rounding(features: int) -> Any:
    """The most that the expanded square can be out by, as a share of |q|² + |x|²."""
    return np.float32((features + 8) * 2.0**-23)


@subroutine
def lane_norms(strip: Pointer, features: int) -> Any:
    """|x|² for the row in each lane. Two sums take turns, so that neither waits for the other."""
    even = odd = splat(0)
    for i in range(features):
        even, odd = odd + load(strip, i * LANES) * load(strip, i * LANES), even
    return even + odd


@kernel
def _scan(
    task: int, tasks: int, queries: int, count: int, features: int, k: int,
    q: Floats, rows: Floats, norms: Floats, heaps: Longs, scratch: Floats,
) -> None:  # fmt: skip
    strips = offset(scratch, task * (features + 2) * _QUERIES)
    query_norms = offset(strips, features * _QUERIES)
    worst = offset(query_norms, _QUERIES)
    sure = np.float32(1) - rounding(features)
    stop = queries * (task + 1) // tasks
    for first in range(queries * task // tasks, stop, _QUERIES):
        held = min(_QUERIES, stop - first)
        for n in range(0, held, LANES):
            stand_up(offset(strips, n * features), offset(q, (first + n) * features), held - n, features)
            store(query_norms, n, lane_norms(offset(strips, n * features), features) * sure)
        for n in range(_QUERIES):
            worst[n] = np.inf if n < held else 0
        for top in range(0, count, HEIGHT):
            block = offset(rows, top * features)
            last = count - 1 - top
            for n in range(0, held, LANES):
                for line in range(0, features, LANES):  # One of the next rows arrives during each tile.
                    prefetch(block, (HEIGHT + n // LANES) * features + line)
                products = tile(block, features, 1, last, offset(strips, n * features), LANES, features)
                beyond = 0
                for r in range(HEIGHT):
                    least = load(query_norms, n) + norms[top + min(r, last)] * sure - 2 * products[r]
                    beyond |= nonzero_mask(if_less(load(worst, n), least, 1, 0)) << r * LANES
                listed = ~beyond
                while listed:
                    r = trailing_zeros(listed) >> 4
                    lane = n + (trailing_zeros(listed) & LANES - 1)
                    listed &= listed - 1
                    if r <= last and worst[lane] > 0:
                        query = offset(q, (first + lane) * features)
                        square = squared_distance(query, offset(block, r * features), features)
                        if square < worst[lane]:
                            worst[lane] = offer(offset(heaps, (first + lane) * k), k, square, top + r)


@kernel
def _sum_exp(
    task: int, tasks: int, queries: int, count: int, features: int,
    q: Floats, rows: Floats, weight: Floats, rate: Floats, scratch: Floats, nearest: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Terms are summed as multiples of the greatest so far, with Kahan's correction."""
    strip = offset(scratch, task * features * LANES)
    stop = queries * (task + 1) // tasks
    for first in range(queries * task // tasks, stop, LANES):
        stand_up(strip, offset(q, first * features), stop - first, features)
        least = splat(3e38)
        mass = excess = splat(0)
        for n in range(count):
            even = odd = splat(0)
            for i in range(features):
                d = load(strip, i * LANES) - rows[n * features + i]
                even, odd = odd + d * d, even
            square = even + odd
            if nonzero_mask(if_less(square, least, 1, 0)):
                nearer = if_less(square, least, square, least)
                scale = exp_minus((nearer - least) * rate[0], 0)
                least = nearer
                mass, excess = mass * scale, excess * scale
            term = exp_minus((least - square) * rate[0], 0) * weight[n] - excess
            mass, excess = mass + term, (mass + term - mass) - term
        masked_store(nearest, first, stop - first, least)
        masked_store(sums, first, stop - first, mass)
