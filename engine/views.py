"""What a model shows: plain immutable values on the host. The screen draws these and knows no model."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from reverie.engine.arrays import Array


@dataclass(frozen=True, eq=False)
class Line:
    name: str
    x: Array
    y: Array
    lower: Array | None = None
    upper: Array | None = None
    dots: bool = False
    """Draw the points alone, unjoined."""


@dataclass(frozen=True, eq=False)
class Curve:
    """Lines over one axis: a loss, a series and its forecast, a fit with its band."""

    lines: tuple[Line, ...]
    x_label: str = ""
    log: bool = False
    marks: tuple[tuple[float, str], ...] = ()
    """Labelled places on the x axis."""
    y_label: str = ""


@dataclass(frozen=True, eq=False)
class Bins:
    name: str
    counts: Array
    low: float
    high: float


@dataclass(frozen=True, eq=False)
class Histogram:
    """One set of equal bins for each layer."""

    layers: tuple[Bins, ...]


@dataclass(frozen=True, eq=False)
class Tiles:
    """Small pictures, the most telling first: the screen shows as many as fit."""

    images: Array
    """[count, height, width] or [count, height, width, 3], in [0, 1]; in [-1, 1] if `signed`."""
    signed: bool = False
    labels: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Matrix:
    values: Array
    rows: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()
    style: Literal["heat", "hinton", "counts"] = "heat"
    x_label: str = ""
    y_label: str = ""
    """What a column is, and what a row is."""
    value_label: str = ""
    """What the colours measure."""


@dataclass(frozen=True, eq=False)
class Scatter:
    """Points in a plane, over an optional field."""

    points: Array
    """[count, 2]"""
    extent: tuple[float, float, float, float]
    """Left, right, bottom and top."""
    groups: Array | None = None
    """Each point's group [count], or its share in each group [count, groups]."""
    names: tuple[str, ...] = ()
    """Of the groups."""
    field: Array | None = None
    """Over the extent, bottom row first: a level in [0, 1] as [h, w], or group shares as [h, w, groups]."""
    paths: tuple[Line, ...] = ()
    """Ellipses and trajectories. Path i takes the colour of group i."""
    x_label: str = ""
    y_label: str = ""
    field_label: str = ""
    """What the field measures. Group shares are probabilities unless this says otherwise."""
    field_ends: tuple[str, str] = ("low", "high")
    """What its levels 0 and 1 stand for."""


@dataclass(frozen=True, eq=False)
class Bars:
    labels: tuple[str, ...]
    values: Array
    log: bool = False
    value_label: str = ""
    """What a bar's length measures."""


@dataclass(frozen=True, eq=False)
class Table:
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True, eq=False)
class Text:
    text: str


View = Curve | Histogram | Tiles | Matrix | Scatter | Bars | Table | Text
Pane = Literal["curve", "weights", "states"]


@dataclass(frozen=True)
class ViewInfo:
    """A view that a run can show. Within a pane, they are listed in order of interest."""

    name: str
    pane: Pane
    caption: str = ""
