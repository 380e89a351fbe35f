"""Real numbers, standardised, with missing values imputed."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import require_within
from reverie.engine.data.encode.base import Coded, Encoder
from reverie.engine.data.encode.novelty import Novelty, far_numbers
from reverie.engine.data.encode.scaling import moments, unscale, value_range
from reverie.engine.stored import stored

_LARGEST = 1e30
"""Of a feature. Beyond it float32 overflows, and every answer would be NaN."""


@stored("offset scale fill flagged scaling low high")
@dataclass
class NumberEncoder(Encoder):
    """(value - offset) / scale, with gaps filled by the mean and, for the `flagged` columns, marked."""

    offset: list[float]
    scale: list[float]
    fill: list[float]
    flagged: list[int]
    scaling: str = "standard"
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    """The training range, which format 1 did not store."""

    def __post_init__(self) -> None:
        require_within("flagged", self.flagged, 0, len(self.offset))

    @classmethod
    def fit(cls, names: list[str], values: Array, rows: Array, scaling: str, flags: bool) -> NumberEncoder:
        """`scaling` is a value of `data.normalize`, or "unit" or "counts"."""
        mean, spread, count = moments(values, rows)
        low, high = value_range(values, rows)
        offset, scale = mean, spread
        if scaling == "unit":
            offset, scale = np.array(low), np.subtract(high, low)
            if offset.min() >= 0 and (offset + scale).max() <= 1:
                offset, scale = np.zeros_like(mean), np.ones_like(mean)
        if scaling in ("none", "counts"):
            offset = np.zeros_like(mean)
        if scaling in ("none", "counts", "centre"):
            scale = np.ones_like(mean)
        scale = np.where(scale > 1e-14 * np.abs(mean), scale, 1.0)
        fill = np.zeros_like(mean) if scaling == "counts" else mean
        flagged = np.flatnonzero(count < len(rows)).tolist() if flags else []
        return cls(names, offset.tolist(), scale.tolist(), fill.tolist(), flagged, scaling, low, high)

    def check(self, values: Array) -> Iterator[Novelty]:
        yield from super().check(values)
        if self.scaling != "counts":  # A longer document has larger counts.
            yield from far_numbers(self.names, values, self.low, self.high)

    @cached_property
    def _terms(self) -> Array:
        return np.array([self.offset, self.scale, self.fill])

    @property
    def width(self) -> int:
        return len(self.offset) + len(self.flagged)

    def encode(self, values: Array) -> Coded:
        offset, scale, fill = self._terms
        x = values - offset
        x /= scale
        gaps, peak = None, max(x.max(), -x.min())
        if np.isnan(peak):
            gaps = np.isnan(x)
            np.copyto(x, (fill - offset) / scale, where=gaps)
            peak = max(x.max(), -x.min())
        if self.scaling == "counts":
            self.refuse(values, (x < 0) | (x > np.floor(x)), "this model takes counts")
        if self.scaling == "unit":
            x.clip(0, 1, out=x)
        elif peak > _LARGEST:
            self.refuse(values, np.abs(x) > _LARGEST, "that is too large for the model as data.normalize scales it")
        if not self.flagged:
            return x, gaps
        flags = np.zeros((len(x), len(self.flagged))) if gaps is None else gaps[:, self.flagged]
        return np.hstack([x, flags]), None if gaps is None else np.pad(gaps, ((0, 0), (0, flags.shape[1])))

    def decode(self, x: Array) -> Array:
        offset, scale, _ = self._terms
        values = unscale(x[:, : len(offset)], offset, scale)
        return values.astype(np.int64) if self.scaling == "counts" and not (values % 1).any() else values

    def feature_names(self) -> list[str]:
        return [*self.names, *(f"{self.names[column]} missing" for column in self.flagged if self.names)]

    def bits(self) -> range:
        return range(len(self.offset), self.width)

    def log_jacobian(self) -> float:
        return -float(np.log(self.scale).sum())
