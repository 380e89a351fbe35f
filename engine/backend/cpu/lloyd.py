"""The step of k-means on the CPU, doing no more work than the centres' movement calls for.

Bounds on each row's distance from each centre (Elkan 2003) spare most measuring, and only rows that change cluster are
summed again. Neither alters a bit of the result, so a resumed run, which has lost both, goes on as it would have.
"""

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.cpu.brute_force import lane_lengths, rounding
from reverie.engine.backend.cpu.launch import Doubles, Floats, Longs, Maybe, kernel, tasks_for
from reverie.engine.backend.cpu.packed_gemm import HEIGHT, squared_distance, stand_up, tile
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    floats,
    given,
    if_less,
    load,
    nonzero_mask,
    offset,
    popcount,
    prefetch,
    splat,
    stack_buffer,
    store,
    subroutine,
    trailing_zeros,
)

_VECTOR_BYTES = 4 * LANES


def nearest_centres(x: Tensor, centres: Tensor) -> tuple[Tensor, Tensor]:
    """For contiguous float32: each row's squared distance from its nearest centre, and that centre's number."""
    squares, numbers = x.new_empty(len(x)), x.new_empty(len(x), dtype=torch.int64)
    _call_assign(x, centres, numbers, squares, None, None, None)
    return squares, numbers


def _call_assign(x: Tensor, centres: Tensor, numbers: Tensor, *options: Tensor | None) -> None:
    (rows, features), count = x.shape, centres.shape[0]
    tasks = tasks_for(rows * count * (features + LANES))
    tensors = x, centres, x.new_empty(tasks, features * LANES + count + LANES), numbers
    _assign(tasks, rows, count, features, *tensors, *options)


def rounders(x: Tensor, weight: Tensor | None) -> Array:
    """For each feature and then the weight: adding this and taking it off leaves a number whose sums are all exact."""
    mass = len(x) if weight is None else float(weight.sum())
    greatest = np.zeros(x.shape[1] + 1, np.float32)
    greatest[-1] = 1
    _greatest(1, *x.shape, x, torch.from_numpy(greatest))
    return np.asarray(np.ldexp(1.5, np.frexp(greatest * np.float64(mass))[1] + 2))


class Tracker:
    """Follows one set of centres over contiguous float32 rows."""

    def __init__(self, x: Tensor, weight: Tensor | None, rounder: Array, centres: Tensor, *, bounds: bool) -> None:
        self._x, self._weight, self._rounder = x, weight, rounder
        (rows, features), count, blocks = x.shape, len(centres), -(-len(x) // LANES) * bounds
        self.numbers, self._summed = (x.new_full((rows,), first, dtype=torch.int64) for first in (0, -1))
        tasks = min(tasks_for(rows * features), 1 + rows // (16 * count))  # Each has sums of its own.
        self._sums = np.zeros((tasks, count + 1, features + 1))
        """By task and cluster, Σ w (x, 1). The last row holds Σ w |x|²."""
        self._lower, self._upper = x.new_zeros(blocks, count, LANES), x.new_full((blocks, LANES), torch.inf)
        self._centres, self._drift = centres.numpy().astype(np.float32), np.zeros(count)

    def step(self, centres: Tensor) -> tuple[Array, float, float]:
        """Bring `numbers` up to date. Returns each cluster's Σ w (x, 1), the weighted squared error, and Σ w |x|²."""
        before, self._centres = self._centres, centres.numpy().astype(np.float32)
        exact = self._centres.astype(np.float64)
        self._drift += np.sqrt(np.square(exact - before).sum(1))
        # A bound is stored beside the distance that its centre had travelled, so it need not be written as that grows.
        drifts = (self._drift * np.array([[1 - 1e-6], [1 + 1e-6]])).astype(np.float32)
        bounds = (self._lower, self._upper, torch.from_numpy(drifts)) if len(self._lower) else (None, None, None)
        _call_assign(self._x, torch.from_numpy(self._centres), self.numbers, None, *bounds)
        tensors = self._x, self._weight, self.numbers, self._summed, *map(torch.from_numpy, (self._rounder, self._sums))
        _move(len(self._sums), *self._x.shape, len(exact), *tensors)
        sums = self._sums.sum(0)
        squares, sums = float(sums[-1].sum()), sums[:-1]
        return sums, squares + float((exact * (exact * sums[:, -1:] - 2 * sums[:, :-1])).sum()), squares


@kernel
def _assign(
    task: int, tasks: int, rows: int, count: int, features: int,
    x: Floats, centres: Floats, scratch: Floats, numbers: Longs, squares: Maybe[Floats], lower: Maybe[Floats],
    upper: Maybe[Floats], low: Maybe[Floats],
) -> None:  # fmt: skip
    """The bounds, if given, are by blocks of rows. A row's lower bound for its own centre is infinite."""
    strip, high = offset(scratch, task * (features * LANES + count + LANES)), offset(low, count)
    own, lanes, longest = offset(strip, features * LANES), floats(stack_buffer(_VECTOR_BYTES)), np.float32(0)
    for k in range(count):
        own[k] = 0
        for i in range(k * features, (k + 1) * features):
            own[k] += centres[i] * centres[i]
        longest = max(longest, own[k])
    blocks, slack = (rows + LANES - 1) // LANES, rounding(features)
    less, more = np.float32(1) - slack, np.float32(1) + slack
    for first in range(blocks * task // tasks * LANES, blocks * (task + 1) // tasks * LANES, LANES):
        held, floor, unsure = min(LANES, rows - first), offset(lower, first * count), 0
        every, dense = (1 << held) - 1, True
        if given(lower):
            for lane in range(held):
                lanes[lane] = high[numbers[first + lane]]
            reach, doubts = load(upper, first) + load(lanes, 0), 0
            for k in range(count):
                near = every & ~nonzero_mask(if_less(reach, load(floor, k * LANES) - high[k], 1, 0))
                unsure, doubts = unsure | near, doubts + popcount(near)
            # Roughly the cycles to measure the doubtful pairs one by one, and to measure them all as a product.
            each = features // 4 + 40
            dense = popcount(unsure) * (2 * count + each) + doubts * each // 2 > count * (features + 15) + 10 * features
        if dense:
            stand_up(strip, offset(x, first * features), held, features)
            lengths, least, second, best = lane_lengths(strip, features), splat(np.inf), splat(np.inf), splat(0)
            doubt = (lengths + longest) * slack
            for top in range(0, count, HEIGHT):
                for line in range(top * features // count, min(top + HEIGHT, count) * features // count):
                    prefetch(
                        x, (first + LANES) * features + line * LANES
                    )  # The next rows arrive while these are measured.
                products = tile(offset(centres, top * features), features, 1, count - 1 - top, strip, LANES, features)
                for r in range(HEIGHT):
                    if top + r < count:
                        found = own[top + r] - 2 * products[r] + lengths
                        second = if_less(found, least, least, if_less(found, second, found, second))
                        best, least = if_less(found, least, top + r, best), if_less(found, least, found, least)
                        if given(lower):
                            store(floor, (top + r) * LANES, if_less(doubt, found, found - doubt, 0))
            unsure = every & ~nonzero_mask(if_less(3 * doubt, second - least, 1, 0))
            store(lanes, 0, best)
            for lane in range(held):
                numbers[first + lane] = np.int64(lanes[lane])
            if given(lower):
                for k in range(count):
                    _roots(offset(floor, k * LANES), less, low[k])
                store(upper, first, least + doubt)
                _roots(offset(upper, first), more, np.float32(0))
                for lane in range(held):
                    number = numbers[first + lane]
                    upper[first + lane] -= low[number]
                    floor[number * LANES + lane] = np.inf
        for lane in range(0 if dense else held):
            for line in range(0, features if unsure >> lane & 1 else 0, LANES):
                prefetch(x, (first + lane) * features + line)
        while unsure:
            lane = trailing_zeros(unsure)
            unsure &= unsure - 1
            row, was = offset(x, (first + lane) * features), numbers[first + lane]
            number, square, distance = was, np.float32(np.inf), np.float32(np.inf)
            for turn in range(-1, count):  # Its own centre comes first, which rules out most of the others.
                k = was if turn < 0 else turn
                if turn == was or (turn >= 0 and given(lower) and distance < floor[k * LANES + lane] - high[k]):
                    continue
                exact = squared_distance(row, offset(centres, k * features), features)
                if exact < square or (exact == square and k < number):
                    number, square, distance = k, exact, np.sqrt(exact) * more
                if given(lower):
                    floor[k * LANES + lane] = np.sqrt(exact) * less + low[k]
            numbers[first + lane] = number
            if given(lower):
                upper[first + lane], floor[number * LANES + lane] = distance - low[number], np.inf
        for n in range(first, first + held if given(squares) else 0):
            squares[n] = squared_distance(offset(x, n * features), offset(centres, numbers[n] * features), features)


@kernel
def _move(
    task: int, tasks: int, rows: int, features: int, count: int,
    x: Floats, weight: Maybe[Floats], numbers: Longs, summed: Longs, rounder: Doubles, sums: Doubles,
) -> None:  # fmt: skip
    own = offset(sums, task * (count + 1) * (features + 1))
    for n in range(rows * task // tasks, rows * (task + 1) // tasks):
        if numbers[n] == summed[n]:
            continue
        row, share = offset(x, n * features), np.float64(weight[n] if given(weight) else 1)
        _add(offset(own, numbers[n] * (features + 1)), row, share, rounder, features, 1.0)
        if summed[n] >= 0:
            _add(offset(own, summed[n] * (features + 1)), row, share, rounder, features, -1.0)
        for i in range(features if summed[n] < 0 else 0):
            own[count * (features + 1) + i] += share * row[i] * row[i]
        summed[n] = numbers[n]


@kernel
def _greatest(task: int, tasks: int, rows: int, features: int, x: Floats, out: Floats) -> None:
    for n in range(rows):
        for i in range(features):
            out[i] = max(out[i], abs(x[n * features + i]))


@subroutine
def _roots(squares: Pointer, scale: np.float32, shift: np.float32) -> None:
    for lane in range(LANES):
        squares[lane] = np.sqrt(squares[lane]) * scale + shift


@subroutine
def _add(sums: Pointer, row: Pointer, share: float, rounder: Pointer, features: int, sign: float) -> None:
    for i in range(features):
        sums[i] += sign * (share * row[i] + rounder[i] - rounder[i])
    sums[features] += sign * (share + rounder[features] - rounder[features])
