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
    out, tasks = x.new_empty(len(means), len(x)), tasks_for(len(x) * whiten.numel())
    tensors = x, means.contiguous(), whiten.contiguous(), out, x.new_empty(tasks, 2, x.shape[1], LANES)
    _whiten(tasks, *x.shape, len(means), whiten.dim() == 3, *tensors)
    return out


def scatters(x: Tensor, shares: Tensor, least: Tensor, about: Tensor, *, full: bool) -> tuple[Tensor, Tensor]:
    """Σ r d and Σ r d dᵀ or its diagonal, in float64, where d = x - about[k].

    Rows whose share r is not above least[k] are skipped. In many dimensions that is nearly all of them.
    """
    (count, features), size = about.shape, x.shape[1] + 1 + -(x.shape[1] + 1) % LANES
    height = size if full else 2
    tasks = min(tasks_for(len(x) * count * size * height), 2 + x.numel() // (count * height * size))  # Each has sums.
    sums, scratch = (
        x.new_zeros(tasks, count, height, size, dtype=torch.float64),
        x.new_zeros(tasks, height + _ROWS, size),
    )
    tensors = x, shares.contiguous(), least, about.contiguous(), scratch, sums
    _scatter(tasks, *x.shape, count, size, height, *tensors)
    sums = sums.sum(0)[..., :features]
    if not full:
        return sums[:, 0], sums[:, 1]
    return sums[:, features], sums[:, :features] + sums[:, :features].tril(-1).mT


@kernel
def _whiten(
    task: int, tasks: int, rows: int, features: int, count: int, full: int,
    x: Floats, means: Floats, whiten: Floats, out: Floats, scratch: Floats,
) -> None:  # fmt: skip
    strip, stop = offset(scratch, 2 * task * features * LANES), rows * (task + 1) // tasks
    centred = offset(strip, features * LANES)
    for first in range(rows * task // tasks, stop, LANES):
        stand_up(strip, offset(x, first * features), stop - first, features)
        for k in range(count):
            mean, squares, others = offset(means, k * features), splat(0), splat(0)
            for i in range(0 if full else features):  # Two sums by turns, so that neither waits for the other.
                z = (load(strip, i * LANES) - mean[i]) * whiten[k * features + i]
                squares, others = others + z * z, squares
            for i in range(features if full else 0):
                store(centred, i * LANES, load(strip, i * LANES) - mean[i])
            for j in range(0, features if full else 0, HEIGHT):
                lines, last = offset(whiten, (k * features + j) * features), features - 1 - j
                whitened = tile(lines, features, 1, last, centred, LANES, min(j + HEIGHT, features))
                for r in range(HEIGHT):
                    if r <= last:
                        squares += whitened[r] * whitened[r]
            masked_store(out, k * rows + first, stop - first, squares + others)


@kernel
def _scatter(
    task: int, tasks: int, rows: int, features: int, count: int, size: int, height: int,
    x: Floats, shares: Floats, least: Floats, about: Floats, scratch: Floats, out: Doubles,
) -> None:  # fmt: skip
    """A full sum is the lower triangle for (d, 1, 0...). A diagonal one is two rows."""
    total, stop, full = offset(scratch, task * (height + _ROWS) * size), rows * (task + 1) // tasks, height > 2
    block = offset(total, height * size)
    for k in range(count):
        mean, sums, held, summed = offset(about, k * features), offset(out, (task * count + k) * height * size), 0, 0
        for n in range(rows * task // tasks, stop):
            share, row, ending = shares[k * rows + n], offset(x, n * features), n == stop - 1
            if share > least[k]:
                root = np.sqrt(share)
                for i in range(0, features, LANES):
                    d = (some(row, i, features - i) - some(mean, i, features - i)) * root
                    if full:
                        store(block, held * size + i, d)
                    else:
                        store(total, i, load(total, i) + d * root)
                        store(total, size + i, load(total, size + i) + d * d)
                block[held * size + features] = root
                held, summed = held + full, summed + 1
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
