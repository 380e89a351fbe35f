"""The array work that drawing a view takes, whether in a picture or in a terminal."""

from collections.abc import Iterable

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.pictures.scales import Axis
from reverie.engine.views import Bars, Curve, Line, Scatter


def tidy(values: Array) -> Array:
    """As floats, with 0 for whatever is not finite."""
    values = np.asarray(values, np.float64)
    return np.where(np.isfinite(values), values, 0.0)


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


def levels(values: Array) -> tuple[Array, bool]:
    """Scaled into [-1, 1] with zero kept at zero, and whether any is negative."""
    values = tidy(values)
    return values / (np.abs(values).max(initial=0.0) or 1.0), bool((values < 0).any())


def axis_over(arrays: Iterable[Array], *, log: bool = False) -> Axis:
    """The axis that holds every finite value. A log axis is given up if the values cannot have one."""
    values = np.concatenate([np.zeros(0), *(np.ravel(array) for array in arrays)])
    values = values[np.isfinite(values)]
    if not len(values):
        return Axis(0.0, 1.0)
    log = bool(log and values.min() >= 0 and values.max() > 0)
    if log:
        values = np.log10(values[values > 0])
    return Axis.over(float(values.min()), float(values.max()), log=log)


def prefers_log(curve: Curve) -> bool:
    """A figure that has fallen a thousandfold would look flat on a linear axis."""
    axis = axis_over((line.y for line in curve.lines), log=True)
    return curve.log or (curve.x_label == "epoch" and axis.log and axis.span > 3)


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
    values = tidy(bars.values)
    axis = axis_over([values], log=bars.log)
    if axis.log:
        return 0.0, np.where(values > 0, 0.05 + 0.95 * along(axis, values), 0.0)
    axis = axis_over([values, np.zeros(1)]) if values.any() else Axis(0.0, 1.0)
    return -axis.low / axis.span, along(axis, values)


def plane(scatter: Scatter) -> tuple[Axis, Axis]:
    left, right, bottom, top = map(float, scatter.extent)
    return Axis.over(left, right), Axis.over(bottom, top)


def point_groups(scatter: Scatter) -> Array:
    """Each point's group, or its likeliest one; -1 for none."""
    if scatter.groups is None:
        return np.zeros(len(scatter.points), np.int64)
    groups = tidy(scatter.groups)
    return (groups.argmax(1) if groups.ndim == 2 else groups).astype(np.int64)


def winners(shares: Array) -> tuple[Array, Array]:
    """For group shares [..., groups]: the leading group, and its lead over the next, from 0 to 1."""
    ranked = np.sort(shares, -1)
    return shares.argmax(-1), ranked[..., -1] - (ranked[..., -2] if shares.shape[-1] > 1 else 0)
