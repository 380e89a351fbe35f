"""Cuts the range of each number into ramps, so that a net can bend its answer anywhere along it.

    r = (clamp(x, low, high) − centre) × slope

Every input has one long ramp, which is the input itself with its wildest values held back. A number also has a short
ramp between each quantile and the next. That is the piecewise-linear encoding of Gorishniy et al. (2022). Each ramp is
0 at its input's median, so most are 0 in most rows, and the product that follows skips them.
"""

from bisect import bisect
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Encoding
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array

_REACH = 5.0
"""Of a long ramp, in standard deviations from the mean."""
_RISE = 0.5
"""Of a short ramp. A long one rises by 1 in a standard deviation."""
_SAMPLED_VALUES = 2_000_000
_SAMPLED_ROWS = 20_000


class Ramps:
    def __init__(self, model: Model[Any], short: int) -> None:
        self._encoding = model.coding
        self._short = short
        features = model.coding.features
        self.count = features + short
        sources = model.zeros(self.count, dtype=torch.int64)
        self.source = model.keep("ramps.source", sources, within=(0, features))
        """The feature that each ramp reads."""
        self.low, self.high, self.centre, self.slope = (
            model.keep(f"ramps.{name}", model.zeros(self.count)) for name in ("low", "high", "centre", "slope")
        )

    def __call__(self, x: Tensor) -> Tensor:
        """[rows, features] as [rows, ramps]."""
        return x.index_select(1, self.source).clamp_(self.low, self.high).sub_(self.centre).mul_(self.slope)

    def fit(self, train: Tensor) -> None:
        x = to_array(train[sampled_rows(*train.shape)]).astype(np.float64)
        levels = levels_of_numbers(x, self._encoding)
        ramps = []
        for feature, values in enumerate(x.T):
            if feature in levels:
                mean, std = values.mean(), values.std()
                ramps.append((feature, mean - _REACH * std, mean + _REACH * std, 1 / std))
            elif values.min() < 0 < np.ptp(values):  # A standardised 0 or 1 is made a step of 1 again.
                ramps.append((feature, values.min(), values.max(), 1 / np.ptp(values)))
            else:
                ramps.append((feature, min(values.min(), 0), max(values.max(), 1), 1 / max(np.ptp(values), 1)))
        each = most_for_each(levels, self._short)
        for feature, (values, counts) in levels.items() if each else ():
            knots = _knots(values, counts, each)
            ramps += [(feature, low, high, _RISE / (high - low)) for low, high in pairwise(knots)]
        ramps += [(0, 0, 0, 0)] * (self.count - len(ramps))
        source, low, high, slope = map(np.array, zip(*ramps, strict=True))
        centre = np.quantile(x, 0.5, axis=0, method="lower")[source].clip(low, high)
        kept = (self.source, self.low, self.high, self.centre, self.slope)
        for tensor, fitted in zip(kept, (source, low, high, centre, slope), strict=True):
            tensor.copy_(torch.from_numpy(fitted))


Levels = dict[int, tuple[Array, Array]]
"""By feature: its distinct values, and how often each occurs."""


def sampled_rows(rows: int, features: int) -> Array:
    """Enough to place the ramps. They are drawn at random, since a file's rows often come in a cycle."""
    count = min(rows, _SAMPLED_ROWS, max(_SAMPLED_VALUES // features, 500))
    return np.random.default_rng(0).choice(rows, count, replace=False)


def levels_of_numbers(x: Array, encoding: Encoding) -> Levels:
    """For the features that have more than two values, and are not words or pixels."""
    if encoding.picture:
        return {}
    has_middle = ((x > x.min(0)) & (x < x.max(0))).any(0)
    has_middle[list(encoding.words)] = False
    return {int(feature): np.unique(x[:, feature], return_counts=True) for feature in np.flatnonzero(has_middle)}


def short_ramps(levels: Levels, each: int) -> int:
    """How many there are in all, if no number has more than `each`."""
    return sum(min(len(values) - 1, each) for values, _ in levels.values())


def most_for_each(levels: Levels, total: int) -> int:
    """How many short ramps a number may have, if there are to be no more than `total`. One alone would bend nothing."""
    each = bisect(range(total + 1), total, key=lambda each: short_ramps(levels, each)) - 1
    return each if each > 1 else 0


def _knots(values: Array, counts: Array, ramps: int) -> Array:
    """Values with about as many rows between each and the next. A very common value takes only one place."""
    ramps = min(ramps, len(values) - 1)
    for _ in range(8):
        counts = np.minimum(counts, counts.sum() / ramps)
    ranks = np.cumsum(counts) - counts / 2
    nearest = np.interp(np.linspace(ranks[0], ranks[-1], ramps + 1), ranks, np.arange(len(values))).round()
    return values if ramps == len(values) - 1 else values[np.unique(nearest).astype(int)]
