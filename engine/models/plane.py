"""The plane in which rows are drawn as points, and a grid over it on which to measure a field."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Encoding
from reverie.engine.models.base import Model, S
from reverie.engine.models.batch import to_array
from reverie.engine.views import Line, Scatter

POINTS = 1000
"""The most rows that a view needs to draw."""
_GRID = 48
_ITERATIONS = 12


class Plane:
    """Two features are drawn as they are, in the user's units if `encoding` is given.

    More are drawn on their first two principal components, and a field is then the slice along that plane.
    An axis with no name in the data is called by `stem` and its number.
    """

    def __init__(self, x: Tensor, encoding: Encoding | None = None, *, margin: float = 0.12, stem: str = "x") -> None:
        x = x[:: len(x) // (2 * POINTS) + 1]
        self.whole = x.shape[1] <= 2
        """Whether the plane is all of the space, so that a field over it hides nothing."""
        self.origin = x.mean(0)
        self.axes = torch.eye(x.shape[1], 2).to(x) if self.whole else _principal_axes(x - self.origin)
        """[features, 2]"""
        self._offset = np.zeros(2)
        self._basis = np.eye(2)
        self.labels = ["principal component 1", "principal component 2"]
        if self.whole:
            count = x.shape[1]
            names = encoding.feature_names if encoding else ()
            self.labels = [*(names or (f"{stem}{n + 1}" for n in range(count))), ""][:2]
            offset, basis = _units(encoding, count)
            self._offset[:count] = offset + to_array(self.origin) @ basis
            self._basis[:count, :count] = basis
        # A few stray rows would squeeze the rest into a corner.
        low, high = np.quantile(self.points(x), [0.002, 0.998], axis=0)
        room = np.where(high > low, margin * (high - low), 1.0)
        left, bottom = (low - room).tolist()
        right, top = (high + room).tolist()
        self.extent = (left, right, bottom, top)

    def points(self, x: Tensor) -> Array:
        """Rows [count, features] as they are drawn: [count, 2]."""
        drawn: Array = to_array((x - self.origin) @ self.axes) @ self._basis + self._offset
        return drawn

    def rows(self, points: Array) -> Tensor:
        """The rows in the plane that are drawn at these points."""
        places = (points - self._offset) @ np.linalg.inv(self._basis)
        return self.origin + torch.from_numpy(places).to(self.origin) @ self.axes.T

    def point_at(self, across: float, down: float) -> Array:
        """The point at these shares of the extent, from its top left."""
        left, right, bottom, top = self.extent
        return np.array([left + across * (right - left), top - down * (top - bottom)])

    @cached_property
    def grid(self) -> Tensor:
        """Rows [points, features] over the extent, bottom row first."""
        across, up = (np.linspace(low, high, _GRID) for low, high in (self.extent[:2], self.extent[2:]))
        return self.rows(np.stack(np.meshgrid(across, up), -1).reshape(-1, 2))

    def line(self, count: int = 240) -> Tensor:
        """Rows [count, features] evenly from left to right, through the mean."""
        left, right = self.extent[:2]
        return self.rows(np.linspace((left, self._offset[1]), (right, self._offset[1]), count))

    def path(self, x: Tensor, name: str = "", *, dots: bool = False) -> Line:
        """A line through rows [count, features], or a mark on each."""
        across, up = self.points(x).T
        return Line(name, across, up, dots=dots)

    def scatter(
        self,
        x: Tensor,
        groups: Tensor | None = None,
        names: Sequence[object] = (),
        field: Tensor | None = None,
        paths: Sequence[Line] = (),
        field_label: str = "",
    ) -> Scatter:
        """`field` holds a level in [0, 1] for each row of `grid`, or group shares as [points, groups]."""
        return Scatter(
            self.points(x),
            self.extent,
            None if groups is None else to_array(groups),
            tuple(map(str, names)),
            None if field is None else to_array(field).reshape(_GRID, _GRID, *field.shape[1:]),
            tuple(paths),
            x_label=self.labels[0],
            y_label=self.labels[1],
            field_label=field_label,
        )


class PlaneModel(Model[S]):
    """A model whose views draw the training rows."""

    @cached_property
    def plane(self) -> Plane:
        return Plane(self.data["train"].x, self.coding)


def restored_columns(encoding: Encoding, x: Array) -> Mapping[str, Array]:
    """Encoded rows as the user's columns, by name. Those of an array are called x1, x2 and so on."""
    restored = encoding.restore_inputs(x)
    if isinstance(restored, Mapping):
        return restored
    return {f"x{n}": column for n, column in enumerate(restored.reshape(len(x), -1).T, 1)}


def as_text(column: Array) -> tuple[str, ...]:
    return tuple(_figure(value) if isinstance(value, float) else str(value) for value in column.tolist())


def _figure(value: float) -> str:
    """Four digits, but a price is written out: 128,900."""
    text = f"{value:.4g}"
    return f"{float(text):,.0f}" if 1e4 <= abs(float(text)) < 1e9 else text


def _principal_axes(centred: Tensor) -> Tensor:
    """By orthogonal iteration from a fixed start, so the picture never flips as the rows drift."""
    axes = torch.arange(1, 2 * centred.shape[1] + 1).double().square().sin().view(-1, 2).to(centred)
    for _ in range(_ITERATIONS):
        axes, triangle = torch.linalg.qr(centred.T @ (centred @ axes))
        axes = torch.where(triangle.diagonal() < 0, -axes, axes)
    return axes


def _units(encoding: Encoding | None, features: int) -> tuple[Array, Array]:
    """The offset and matrix that take rows to the user's units, if each feature stands for one column of numbers.

    Every such encoding is affine, so the origin and a step along each feature show it.
    """
    if encoding is not None and encoding.inputs in ("real", "unit") and not encoding.picture:
        columns = list(restored_columns(encoding, np.eye(features + 1, features, -1)).values())
        if len(columns) == features and all(column.dtype.kind == "f" for column in columns):
            values = np.stack(columns, 1)
            moves = values[1:] - values[0]
            if np.linalg.det(moves):
                return values[0], moves
    return np.zeros(features), np.eye(features)
