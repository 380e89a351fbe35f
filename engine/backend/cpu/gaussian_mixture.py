"""CPU kernels for Gaussians. With full covariances they do only the half of each product that is not 0 or a mirror."""

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.cpu.launch import Doubles, Floats, kernel, tasks_for
from reverie.engine.backend.cpu.packed_gemm import HEIGHT, some, stand_up, tile
from reverie.engine.backend.cpu.simd import LANES, load, masked_store, offset, splat, store

_ROWS = 64
_FLUSH = 16 * _ROWS
"""Rows summed in float32 before the sum joins a float64 one."""


def whitened_squares(x: Tensor, means: Tensor, whiten: Tensor) -> Tensor:
    """|whiten[k] (x[n] - means[k])|² as [k, n]. Each of `whiten` is lower triangular, or a diagonal."""
    out = x.new_empty(len(means), len(x))
    tasks = tasks_for(len(x) * whiten.numel())
    scratch = x.new_empty(tasks, 2, x.shape[1], LANES)
    _whiten(tasks, *x.shape, len(means), whiten.dim() == 3, x, means.contiguous(), whiten.contiguous(), out, scratch)
    return out


def scatters(x: Tensor, r: Tensor, about: Tensor, *, full: bool) -> tuple[Tensor, Tensor]:
    """Σ r d and Σ r d dᵀ or its diagonal, in float64, where d = x - about[k]."""
    count, features = about.shape
    size = features + 1 + -(features + 1) % LANES
    height = size if full else 2
    tasks = min(tasks_for(len(x) * count * size * height), 2 + x.numel() // (count * height * size))  # Each has sums.
    sums = x.new_zeros(tasks, count, height, size, dtype=torch.float64)
    scratch = x.new_zeros(tasks, height + _ROWS, size)
    least = r.mean(1) * 1e-10  # Rows with less are skipped. In many dimensions that is nearly all of them.
    _scatter(tasks, *x.shape, count, size, height, x, r.contiguous(), least, about.contiguous(), scratch, sums)
    sums = sums.sum(0)[..., :features]
    if not full:
        return sums[:, 0], sums[:, 1]
    return sums[:, features], sums[:, :features] + sums[:, :features].tril(-1).mT


@kernel
def _whiten(
    task: int, tasks: int, rows: int, features: int, count: int, full: int,
    x: Floats, means: Floats, whiten: Floats, out: Floats, scratch: Floats,
) -> None:  # fmt: skip
    stop = rows * (task + 1) // tasks
    strip = offset(scratch, 2 * task * features * LANES)
    centred = offset(strip, features * LANES)
    for first in range(rows * task // tasks, stop, LANES):
        stand_up(strip, offset(x, first * features), stop - first, features)
        for k in range(count):
            mean = offset(means, k * features)
            squares = others = splat(0)
            if full:
                for i in range(features):
                    store(centred, i * LANES, load(strip, i * LANES) - mean[i])
                for j in range(0, features, HEIGHT):
                    last = features - 1 - j
                    lines = offset(whiten, (k * features + j) * features)
                    whitened = tile(lines, features, 1, last, centred, LANES, min(j + HEIGHT, features))
                    for r in range(HEIGHT):
                        if r <= last:
                            squares += whitened[r] * whitened[r]
            else:
                for i in range(features):  # Two sums take turns, so that neither waits for the other.
                    z = (load(strip, i * LANES) - mean[i]) * whiten[k * features + i]
                    squares, others = others + z * z, squares
            masked_store(out, k * rows + first, stop - first, squares + others)


@kernel
def _scatter(
    task: int, tasks: int, rows: int, features: int, count: int, size: int, height: int,
    x: Floats, weights: Floats, least: Floats, about: Floats, scratch: Floats, out: Doubles,
) -> None:  # fmt: skip
    """A full sum is the lower triangle for (d, 1, 0...). A diagonal one is two rows."""
    full = height > 2
    stop = rows * (task + 1) // tasks
    total = offset(scratch, task * (height + _ROWS) * size)
    block = offset(total, height * size)
    for k in range(count):
        mean = offset(about, k * features)
        sums = offset(out, (task * count + k) * height * size)
        held = summed = 0
        for n in range(rows * task // tasks, stop):
            row = offset(x, n * features)
            ending = n == stop - 1
            if weights[k * rows + n] > least[k]:
                root = np.sqrt(weights[k * rows + n])
                for i in range(0, features, LANES):
                    d = (some(row, i, features - i) - some(mean, i, features - i)) * root
                    if full:
                        store(block, held * size + i, d)
                    else:
                        store(total, i, load(total, i) + d * root)
                        store(total, size + i, load(total, size + i) + d * d)
                summed += 1
                if full:
                    block[held * size + features] = root
                    held += 1
            if held == _ROWS or (ending and held):
                for i in range(0, features + 1, HEIGHT):
                    for j in range(0, i + 1, LANES):
                        found = tile(offset(block, i), 1, size, HEIGHT, offset(block, j), size, held)
                        for r in range(HEIGHT):
                            store(total, (i + r) * size + j, load(total, (i + r) * size + j) + found[r])
                held = 0
            if summed == _FLUSH or ending:
                for i in range(min(height, features + 1)):
                    for j in range(i * size, i * size + (i + 1 if full else features)):
                        sums[j] += total[j]
                        total[j] = 0
                summed = 0
