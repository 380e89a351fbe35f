"""The statistics that standardise a column, and the way back."""

from __future__ import annotations

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import blocks, extremes, in_threads
from reverie.engine.errors import InputError

_POWERS = 10.0 ** np.floor(-np.log10(1.25e-7) - np.log10(2) * (np.arange(2048) - 1022)).clip(0, 22)
"""By the exponent of a float64, the power of ten that covers the decimals which float32 would hold."""


def unscale(x: Array, offset: Array, scale: Array) -> Array:
    """x * scale + offset, without the digits that float32 made up: 39.1 comes back as 39.1."""
    values = np.empty(x.shape)

    def restore(block: slice) -> None:
        exact = np.multiply(x[block], scale, out=values[block])
        size = np.abs(exact)
        exact += offset
        if x.dtype == np.float32:
            power = _POWERS.take(size.view(np.int64) >> 52)
            with np.errstate(all="ignore"):
                rounded = np.rint(exact * power) / power + 0.0  # Adding 0 turns -0 into 0.
                values[block] = np.where(np.abs(exact - rounded) <= 1.3e-7 * size, rounded, exact)

    in_threads(restore, blocks(len(x), x.shape[1], 1 << 15), x.size)
    return values


def moments(values: Array, rows: Array) -> tuple[Array, Array, Array]:
    """Each column's mean, standard deviation and number of values over `rows`, skipping missing values.

    Sums are taken in float64 about a first estimate of the mean, so a large offset costs no precision.
    """
    head = values[rows[:: max(1, len(rows) // 64)]].astype(np.float64)
    origin = np.fmax.reduce(head) / 2 + np.fmin.reduce(head) / 2
    origin[np.isnan(origin)] = 0

    def sums(block: slice) -> Array:
        shifted = values.take(rows[block], axis=0).astype(np.float64, copy=False)
        shifted -= origin
        count = np.full(len(origin), len(shifted))
        total = shifted.sum(axis=0)
        if np.isnan(total).any():
            missing = np.isnan(shifted)
            shifted[missing] = 0
            count -= missing.sum(axis=0)
            total = shifted.sum(axis=0)
        return np.array([count, total, np.einsum("ij,ij->j", shifted, shifted)])

    count, total, squares = np.sum(in_threads(sums, blocks(len(rows), len(origin)), len(rows) * len(origin)), axis=0)
    if not np.isfinite(squares).all():
        raise InputError("The data holds numbers too large to square. Rescale them, or take logarithms.")
    mean, square = total / np.maximum(count, 1), squares / np.maximum(count, 1)
    return origin + mean, np.sqrt(np.maximum(square - mean**2, 0)), count


def value_range(values: Array, rows: Array) -> tuple[list[float], list[float]]:
    """The least and the greatest value of each column over `rows`, or 0 if it has none."""
    pieces = [np.array(extremes(values.take(rows[block], axis=0))) for block in blocks(len(rows), values.shape[1])]
    low, high = np.nan_to_num(np.array(extremes(np.concatenate(pieces)), np.float64))
    return low.tolist(), high.tolist()
