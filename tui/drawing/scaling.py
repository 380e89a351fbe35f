"""Fits a view's values to a pane: axes with round ticks, and arrays stretched to a number of cells."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.pictures.arrays import allows_log, finite, finite_values
from reverie.engine.pictures.scales import number
from reverie.engine.views import Bars, Line, Scatter


@dataclass(frozen=True)
class Axis:
    """A range that is never empty. On a log axis, `low` and `high` are logarithms."""

    low: float
    high: float
    log: bool = False

    @classmethod
    def over(cls, low: float, high: float, *, log: bool = False) -> "Axis":
        if not math.isfinite(high - low):
            return cls(0.0, 1.0, log)
        size = max(abs(low), abs(high))
        if high - low > 1e-12 * max(size, log) + 1e-300:
            return cls(low, high, log)
        pad = 0.5 if log or size < 1e-290 else 0.1 * size
        return cls(low - pad, high + pad, log)

    @property
    def span(self) -> float:
        return self.high - self.low

    def ticks(self, most: int) -> list[tuple[float, str]]:
        """About `most` round values or fewer, each as its share of the way along, and its label."""
        most = max(most, 2)
        if self.log and self.span > 0.9:
            values = self._decades(most)
        elif self.log:
            values = _round_values(10**self.low, 10**self.high, most)
        else:
            values = _round_values(self.low, self.high, most)
        digits = next((d for d in range(3, 15) if _exact(values, d)), 15)
        places = [math.log10(value) if self.log else value for value in values]
        return [((p - self.low) / self.span, number(v, digits)) for p, v in zip(places, values, strict=True)]

    def _decades(self, most: int) -> list[float]:
        powers = range(max(math.floor(self.low), -307), min(math.ceil(self.high), 307) + 1)
        for multiples in ((1, 2, 5), (1, 3), (1,)):
            values = [m * 10.0**p for p in powers for m in multiples]
            values = [value for value in values if self.low <= math.log10(value) <= self.high]
            if len(values) <= most:
                return values
        return values[:: math.ceil(len(values) / most)]


def _exact(values: list[float], digits: int) -> bool:
    return all(math.isclose(float(f"{value:.{digits}g}"), value, rel_tol=1e-13) for value in values)


def _round_values(low: float, high: float, most: int) -> list[float]:
    power = 10.0 ** math.floor(math.log10((high - low) / most))
    chosen: list[float] = []
    for step in (power * multiple for multiple in (0.5, 1, 2, 5, 10)):
        values = [i * step for i in range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)]
        if len(values) < 2 and chosen:
            break
        chosen = values
        if len(values) <= most:
            break
    return chosen


def resample(values: Array, size: int, axis: int) -> Array:
    """Stretch one axis to `size`: by repeating when it grows, and by averaging when it shrinks."""
    length = values.shape[axis]
    if size >= length:
        return values if size == length else values.take(np.arange(size) * length // size, axis)
    edges = np.arange(size + 1) * length // size
    shape = [size if place == axis else 1 for place in range(values.ndim)]
    means: Array = np.add.reduceat(values, edges[:-1], axis) / np.diff(edges).reshape(shape)
    return means


def resize(values: Array, height: int, width: int) -> Array:
    return resample(resample(values, height, 0), width, 1)


def axis_over(arrays: Iterable[Array], *, log: bool = False) -> Axis:
    """The axis that holds every finite value. A log axis is given up if the values cannot have one."""
    values = finite_values(arrays)
    if not len(values):
        return Axis(0.0, 1.0)
    log = log and allows_log(values)
    if log:
        values = np.log10(values[values > 0])
    return Axis.over(float(values.min()), float(values.max()), log=log)


def along(axis: Axis, values: Array) -> Array:
    """Each value's share of the way along `axis`. Zero lies on the floor of a log axis."""
    values = np.asarray(values, np.float64)
    with np.errstate(all="ignore"):
        if axis.log:
            values = np.where(values == 0, axis.low, np.log10(values))
        return (values - axis.low) / axis.span


def heights(line: Line) -> list[Array]:
    """Every array of a line that the y axis must hold."""
    return [array for array in (line.y, line.lower, line.upper) if array is not None]


def bar_ends(bars: Bars) -> tuple[float, Array]:
    """Where the bars start, and where each ends, as shares of the axis."""
    values = finite(bars.values)
    axis = axis_over([values], log=bars.log)
    if axis.log:
        return 0.0, np.where(values > 0, 0.05 + 0.95 * along(axis, values), 0.0)
    axis = axis_over([values, np.array([0, bars.high])]) if values.any() else Axis(0.0, 1.0)
    return -axis.low / axis.span, along(axis, values)


def plane(scatter: Scatter) -> tuple[Axis, Axis]:
    left, right, bottom, top = map(float, scatter.extent)
    return Axis.over(left, right), Axis.over(bottom, top)
