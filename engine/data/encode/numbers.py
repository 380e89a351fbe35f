"""Real numbers, standardised, with missing values imputed."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import require_within
from reverie.engine.data.encode.base import Encoder, Features
from reverie.engine.data.encode.novelty import Novelty, far_numbers
from reverie.engine.data.encode.scaling import moments, unscale, value_range
from reverie.engine.stored import stored

_LARGEST_FEATURE = 1e30
"""Beyond it float32 overflows, and every answer would be NaN."""


@stored("offset scale fill flagged scaling low high")
@dataclass
class NumberEncoder(Encoder):
    """x = (value - offset) / scale. A missing value is `fill`, and each `flagged` column has an indicator of that."""

    offset: list[float]
    scale: list[float]
    fill: list[float]
    flagged: list[int]
    scaling: str = "standard"
    """A value of `data.normalize`, or "unit" or "counts"."""
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    """The training range, which format 1 did not store."""

    def __post_init__(self) -> None:
        require_within("flagged", self.flagged, 0, len(self.offset))

    @classmethod
    def fit(cls, names: list[str], values: Array, rows: Array, scaling: str, indicators: bool) -> Self:
        mean, std, count = moments(values, rows)
        low, high = value_range(values, rows)
        zeros, ones = np.zeros_like(mean), np.ones_like(mean)
        if scaling in ("none", "counts") or (scaling == "unit" and min(low) >= 0 and max(high) <= 1):
            offset, scale = zeros, ones
        elif scaling == "unit":
            offset, scale = np.array(low), np.subtract(high, low)
        elif scaling == "centre":
            offset, scale = mean, ones
        else:
            offset, scale = mean, std
        scale = np.where(scale > 1e-14 * np.abs(mean), scale, 1.0)  # A constant column is not scaled.
        fill = zeros if scaling == "counts" else mean
        flagged = np.flatnonzero(count < len(rows)).tolist() if indicators else []
        return cls(names, offset.tolist(), scale.tolist(), fill.tolist(), flagged, scaling, low, high)

    @cached_property
    def _arrays(self) -> Array:
        return np.array([self.offset, self.scale, self.fill])

    @property
    def width(self) -> int:
        return len(self.offset) + len(self.flagged)

    def encode(self, values: Array) -> Features:
        offset, scale, fill = self._arrays
        x = values - offset
        x /= scale
        missing = None
        largest = max(x.max(), -x.min())
        if np.isnan(largest):
            missing = np.isnan(x)
            np.copyto(x, (fill - offset) / scale, where=missing)
            largest = max(x.max(), -x.min())
        if self.scaling == "counts":
            self.refuse(values, (x < 0) | (x > np.floor(x)), "this model takes counts")
        if self.scaling == "unit":
            x.clip(0, 1, out=x)
        elif largest > _LARGEST_FEATURE:
            too_large = np.abs(x) > _LARGEST_FEATURE
            self.refuse(values, too_large, "that is too large for the model as data.normalize scales it")
        if not self.flagged:
            return x, missing
        padding = ((0, 0), (0, len(self.flagged)))
        if missing is None:
            return np.pad(x, padding), None
        return np.hstack([x, missing[:, self.flagged]]), np.pad(missing, padding)

    def decode(self, x: Array) -> Array:
        offset, scale, _ = self._arrays
        values = unscale(x[:, : len(offset)], offset, scale)
        return values.astype(np.int64) if self.scaling == "counts" and not (values % 1).any() else values

    def check(self, values: Array) -> Iterator[Novelty]:
        yield from super().check(values)
        if self.scaling != "counts":  # A longer document has larger counts.
            yield from far_numbers(self.names, values, self.low, self.high)

    def feature_names(self) -> list[str]:
        return [*self.names, *(f"{self.names[column]} missing" for column in self.flagged if self.names)]

    def bits(self) -> range:
        return range(len(self.offset), self.width)

    def log_jacobian(self) -> float:
        return -float(np.log(self.scale).sum())
