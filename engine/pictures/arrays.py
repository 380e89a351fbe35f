"""The array work that drawing a view takes, whether in a picture or in a terminal."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.pictures.scales import number
from reverie.engine.views import Curve, Scatter

_KEY_STEPS = 33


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
    """On a linear axis, a metric that has fallen tenfold would lie along the floor. A count may well be 0."""
    values = finite_values(line.y for line in curve.lines)
    is_steep = allows_log(values) and bool(values.max() > 10 * values.min() > 0)
    has_fallen = any(line.y[-1] < line.y[0] / 2 for line in curve.lines if len(line.y))
    is_wide = allows_log(values) and bool(values.max() > 1000 * values[values > 0].min())
    return curve.log or (curve.x_label == "epoch" and ((is_steep and has_fallen) or is_wide))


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


@dataclass(frozen=True, eq=False)
class FieldKey:
    label: str
    ends: tuple[str, str]
    field: Array
    """One row of a field, which runs from one end to the other."""


def field_key(scatter: Scatter) -> FieldKey | None:
    """None if there is no field, or if it only divides the plane among the groups."""
    if scatter.field is None or not scatter.field.size or _is_hard(scatter):
        return None
    ramp = np.linspace(0, 1, _KEY_STEPS)[None]
    if scatter.field.ndim == 2:
        return FieldKey(scatter.field_label, scatter.field_ends, ramp)
    count = scatter.field.shape[2]
    first = ramp[..., None] * np.eye(count)[0]
    if scatter.field_label:
        return FieldKey(scatter.field_label, scatter.field_ends, first)
    if count == 2 and len(scatter.names) == 2:
        return FieldKey(f"P({scatter.names[1]})", ("0", "1"), np.stack([1 - ramp, ramp], -1))
    return FieldKey("probability", (number(1 / count, 2), "1"), first + (1 - ramp[..., None]) / count)


def winners(shares: Array, scatter: Scatter) -> tuple[Array, Array]:
    """For a scatter's group shares [..., groups]: the leading group, and the strength of its colour, from 0 to 1.

    A probability has no colour at chance.
    """
    if _is_hard(scatter):
        return shares.argmax(-1), np.full(shares.shape[:-1], 0.7)
    count = shares.shape[-1]
    chance = 0.0 if scatter.field_label or count == 1 else 1 / count
    strength = ((shares.max(-1) - chance) / (1 - chance)).clip(0, 1)
    return shares.argmax(-1), strength


def _is_hard(scatter: Scatter) -> bool:
    field = scatter.field
    return field is not None and field.ndim == 3 and bool(((field == 0) | (field == 1)).all())
