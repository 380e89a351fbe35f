"""The array work that drawing a view takes, whether in a picture or in a terminal."""

from collections.abc import Iterable

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.views import Curve, Scatter


def finite(values: Array) -> Array:
    """As floats, with 0 for whatever is not finite."""
    values = np.asarray(values, np.float64)
    return np.where(np.isfinite(values), values, 0.0)


def finite_values(arrays: Iterable[Array]) -> Array:
    values: Array = np.concatenate([np.zeros(0), *map(np.ravel, arrays)])
    return np.extract(np.isfinite(values), values)


def allows_log(values: Array) -> bool:
    """The upper limit leaves room for a margin, which is a share of the powers of ten."""
    return bool(values.any() and values.min() >= 0 and values.max() < 1e150)


def prefers_log(curve: Curve) -> bool:
    """A metric that has fallen a thousandfold would look flat on a linear axis."""
    values = finite_values(line.y for line in curve.lines)
    is_steep = allows_log(values) and bool(values.max() > 1000 * values[values > 0].min())
    return curve.log or (curve.x_label == "epoch" and is_steep)


def levels(values: Array) -> tuple[Array, bool]:
    """Scaled into [-1, 1] with zero kept at zero, and whether any is negative."""
    values = finite(values)
    return values / (np.abs(values).max(initial=0.0) or 1.0), bool((values < 0).any())


def point_groups(scatter: Scatter) -> Array:
    """Each point's group, or its likeliest one; -1 for none."""
    if scatter.groups is None:
        return np.zeros(len(scatter.points), np.int64)
    groups = finite(scatter.groups)
    return (groups.argmax(1) if groups.ndim == 2 else groups).astype(np.int64)


def winners(shares: Array) -> tuple[Array, Array]:
    """For group shares [..., groups]: the leading group, and its lead over the next, from 0 to 1."""
    ranked = np.sort(shares, -1)
    return shares.argmax(-1), ranked[..., -1] - (ranked[..., -2] if shares.shape[-1] > 1 else 0)
