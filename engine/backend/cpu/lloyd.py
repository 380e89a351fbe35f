"""The passes of k-means on the CPU, for contiguous float32 rows.

Bounds on each row's distance from each centre (Elkan 2003) spare most measuring, and only rows that change cluster are
summed again. Neither alters a bit of the result, so a resumed run, which has lost both, goes on as it would have.
"""

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.cpu.brute_force import lane_norms, rounding
from reverie.engine.backend.cpu.launch import Doubles, Floats, Longs, Maybe, kernel, tasks_for
from reverie.engine.backend.cpu.packed_gemm import HEIGHT, squared_distance, stand_up, tile
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
    given,
    if_less,
    load,
    nonzero_mask,
    offset,
    popcount,
    prefetch,
    splat,
    store,
    subroutine,
    trailing_zeros,
)


def nearest(x: Tensor, centres: Tensor, clusters: Tensor | None = None, *bounds: Tensor) -> Tensor:
    rows, features = x.shape
    clusters = x.new_empty(rows, dtype=torch.int64) if clusters is None else clusters
    tasks = tasks_for(rows * len(centres) * (features + LANES))
    scratch = x.new_empty(tasks, (features + 1) * LANES + len(centres))
    _assign(tasks, rows, len(centres), features, x, centres.float().contiguous(), scratch, clusters, *bounds)
    return clusters


def bounds_pay(x: Tensor, count: int, fits: int) -> bool:
    """With few features a distance is as cheap as its bound. The bounds may take about twice the data's memory."""
    return x.shape[1] >= 96 and 0 < fits * len(x) * count <= 2 * x.numel() + (1 << 24)


class Bounds:
    """A bound is stored with the distance that its centre had drifted, so it need not be written as that grows."""

    def __init__(self, x: Tensor, centres: Tensor) -> None:
        blocks = -(-len(x) // LANES)
        self.count = len(centres)
        self._x = x
        self._clusters = x.new_zeros(len(x), dtype=torch.int64)
        self._lower = x.new_zeros(blocks, self.count, LANES)
        self._upper = x.new_full((blocks, LANES), torch.inf)
        self._centres = centres.float().double()
        self._drift = self._centres.new_zeros(self.count)

    def nearest(self, centres: Tensor) -> Tensor:
        rounded = centres.float().double()
        self._drift += (rounded - self._centres).norm(dim=1)
        self._centres = rounded
        drifts = (self._drift * (1 - 1e-6)).float(), (self._drift * (1 + 1e-6)).float()
        return nearest(self._x, centres, self._clusters, self._lower, self._upper, *drifts).clone()


class Sums:
    """Each term is rounded to a fixed point, so that sums are exact and do not depend on their order."""

    def __init__(self, x: Tensor, weight: Tensor | None, count: int) -> None:
        rows, features = x.shape
        self.count = count
        self._x = x
        self._weight = weight
        self._summed = x.new_full((rows,), -1, dtype=torch.int64)
        greatest = x.new_zeros(features + 1)
        greatest[-1] = 1
        _greatest(1, rows, features, x, greatest)
        mass = np.float64(rows if weight is None else float(weight.sum()))
        self._rounder = torch.from_numpy(np.ldexp(1.5, np.frexp(greatest.numpy() * mass)[1] + 2))
        """For each feature and then the weight. Adding it and taking it off rounds a term."""
        tasks = min(tasks_for(rows * features), 1 + rows // (16 * count))
        self._sums = self._rounder.new_zeros(tasks, count + 1, features + 1)
        """By task and cluster, Σ w (x, 1). The last row holds Σ w x²."""

    def update(self, clusters: Tensor, centres: Tensor) -> tuple[Tensor, float | None]:
        """Each cluster's Σ w (x, 1), and Σ w |x - centre|², which is None if its terms cancel."""
        tensors = self._x, self._weight, clusters, self._summed, self._rounder, self._sums
        _move(len(self._sums), *self._x.shape, self.count, *tensors)
        totals = self._sums.numpy().sum(0)
        sums = totals[:-1]
        squares = totals[-1].sum()
        c = centres.float().double().numpy()
        error = float(squares + (c * (c * sums[:, -1:] - 2 * sums[:, :-1])).sum())
        return torch.from_numpy(sums), error if error > 1e-7 * squares else None


@kernel
def _assign(
    task: int, tasks: int, rows: int, count: int, features: int,
    x: Floats, centres: Floats, scratch: Floats, clusters: Longs,
    lower: Maybe[Floats] = None, upper: Maybe[Floats] = None, low: Maybe[Floats] = None, high: Maybe[Floats] = None,
) -> None:  # fmt: skip
    """Takes a row in each lane. `low` and `high` bound the drifts. A row's own centre has an infinite lower bound."""
    strip = offset(scratch, task * ((features + 1) * LANES + count))
    lanes = offset(strip, features * LANES)
    norms = offset(lanes, LANES)
    longest = np.float32(0)
    for k in range(count):
        norms[k] = 0
        for i in range(k * features, (k + 1) * features):
            norms[k] += centres[i] * centres[i]
        longest = max(longest, norms[k])
    blocks = (rows + LANES - 1) // LANES
    slack = rounding(features)
    shrink, grow = np.float32(1) - slack, np.float32(1) + slack
    for first in range(blocks * task // tasks * LANES, blocks * (task + 1) // tasks * LANES, LANES):
        held = min(LANES, rows - first)
        every = (1 << held) - 1
        floor = offset(lower, first * count)

        # The bounds leave some rows unsure, and these may be so many that a product is the quicker way.
        unsure = 0
        use_product = True
        if given(lower):
            for lane in range(held):
                lanes[lane] = high[clusters[first + lane]]
            reach = load(upper, first) + load(lanes, 0)
            pairs = 0
            for k in range(count):
                near = every & ~nonzero_mask(if_less(reach, load(floor, k * LANES) - high[k], 1, 0))
                unsure |= near
                pairs += popcount(near)
            each = features // 4 + 40
            cycles = popcount(unsure) * (2 * count + each) + pairs * each // 2
            use_product = cycles > count * (features + 15) + 10 * features

        # A product measures every pair. Its rounding leaves a row unsure if two centres are about as near.
        if use_product:
            stand_up(strip, offset(x, first * features), held, features)
            row_norms = lane_norms(strip, features)
            doubt = (row_norms + longest) * slack
            least = second = splat(np.inf)
            best = splat(0)
            for top in range(0, count, HEIGHT):
                for line in range(top * features // count, min(top + HEIGHT, count) * features // count):
                    prefetch(x, (first + LANES) * features + line * LANES)
                products = tile(offset(centres, top * features), features, 1, count - 1 - top, strip, LANES, features)
                for r in range(HEIGHT):
                    if top + r < count:
                        found = norms[top + r] - 2 * products[r] + row_norms
                        second = if_less(found, least, least, if_less(found, second, found, second))
                        best = if_less(found, least, top + r, best)
                        least = if_less(found, least, found, least)
                        if given(lower):
                            store(floor, (top + r) * LANES, if_less(doubt, found, found - doubt, 0))
            unsure = every & ~nonzero_mask(if_less(3 * doubt, second - least, 1, 0))
            store(lanes, 0, best)
            for lane in range(held):
                clusters[first + lane] = np.int64(lanes[lane])
            if given(lower):
                for k in range(count):
                    _roots(offset(floor, k * LANES), shrink, low[k])
                store(upper, first, least + doubt)
                _roots(offset(upper, first), grow, np.float32(0))
                for lane in range(held):
                    upper[first + lane] -= low[clusters[first + lane]]
                    floor[clusters[first + lane] * LANES + lane] = np.inf
        else:
            for lane in range(held):
                if unsure >> lane & 1:
                    for line in range(0, features, LANES):
                        prefetch(x, (first + lane) * features + line)

        # Unsure rows are measured by differences. A row's own centre comes first, and rules out most of the others.
        while unsure:
            lane = trailing_zeros(unsure)
            unsure &= unsure - 1
            row = offset(x, (first + lane) * features)
            cluster = was = clusters[first + lane]
            square = distance = np.float32(np.inf)
            for turn in range(-1, count):
                k = was if turn < 0 else turn
                if turn == was or (turn >= 0 and given(lower) and distance < floor[k * LANES + lane] - high[k]):
                    continue
                exact = squared_distance(row, offset(centres, k * features), features)
                if exact < square or (exact == square and k < cluster):
                    cluster = k
                    square = exact
                    distance = np.sqrt(exact) * grow
                if given(lower):
                    floor[k * LANES + lane] = np.sqrt(exact) * shrink + low[k]
            clusters[first + lane] = cluster
            if given(lower):
                upper[first + lane] = distance - low[cluster]
                floor[cluster * LANES + lane] = np.inf


@kernel
def _move(
    task: int, tasks: int, rows: int, features: int, count: int,
    x: Floats, weight: Maybe[Floats], clusters: Longs, summed: Longs, rounder: Doubles, sums: Doubles,
) -> None:  # fmt: skip
    """Moves each row from the sum that it is in, if any, to that of its cluster."""
    own = offset(sums, task * (count + 1) * (features + 1))
    for n in range(rows * task // tasks, rows * (task + 1) // tasks):
        if clusters[n] == summed[n] or not 0 <= clusters[n] < count:
            continue
        row = offset(x, n * features)
        w = np.float64(weight[n] if given(weight) else 1)
        _add(offset(own, clusters[n] * (features + 1)), row, w, rounder, features, 1.0)
        if summed[n] >= 0:
            _add(offset(own, summed[n] * (features + 1)), row, w, rounder, features, -1.0)
        else:
            for i in range(features):
                own[count * (features + 1) + i] += w * row[i] * row[i]
        summed[n] = clusters[n]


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
def _add(sums: Pointer, row: Pointer, w: float, rounder: Pointer, features: int, sign: float) -> None:
    for i in range(features):
        sums[i] += sign * (w * row[i] + rounder[i] - rounder[i])
    sums[features] += sign * (w + rounder[features] - rounder[features])
