"""What a model shows: plain immutable values on the host. The screen draws these and knows no model."""

from __future__ import annotations

from dataclasses import dataclass, replace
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
    group: int = 1
    """This many in a row belong together, such as a picture and its reconstruction."""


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
    labels: tuple[str, ...] = ()
    """A word to write at each point, the most telling first."""


@dataclass(frozen=True, eq=False)
class Bars:
    labels: tuple[str, ...]
    values: Array
    log: bool = False
    value_label: str = ""
    """What a bar's length measures."""
    high: float = 0.0
    """The axis reaches at least this far, so that two charts can share a scale."""


@dataclass(frozen=True, eq=False)
class Table:
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]


@dataclass(frozen=True, eq=False)
class Text:
    text: str


@dataclass(frozen=True)
class Focus:
    """The weight and the case that the user wants to follow, counted from 0. Each number wraps round."""

    layer: int = -1
    source: int | None = None
    """The unit that the weight comes from. With None, the model chooses a weight that has something to show."""
    target: int = 0
    case: int | None = None
    """A row of the step's batch. With None, the model chooses."""


@dataclass(frozen=True)
class Pick:
    """A focus within one net and batch."""

    layer: int
    source: int
    target: int
    case: int
    shapes: tuple[tuple[int, int], ...]
    """The sources and targets of each layer of weights."""
    cases: int

    @classmethod
    def of(cls, focus: Focus, shapes: tuple[tuple[int, int], ...], cases: int) -> Pick:
        layer = focus.layer % len(shapes)
        sources, targets = shapes[layer]
        case = (focus.case or 0) % cases
        return cls(layer, (focus.source or 0) % sources, focus.target % targets, case, shapes, cases)

    @property
    def focus(self) -> Focus:
        return Focus(self.layer, self.source, self.target, self.case)

    def next_weight(self, by: int) -> Pick:
        """Through the weights into this unit, and then on to those of the next. `by` is 1 or -1."""
        if 0 <= self.source + by < self.shapes[self.layer][0]:
            return replace(self, source=self.source + by)
        return replace(self.next_unit(by), source=0 if by > 0 else -1)

    def next_unit(self, by: int) -> Pick:
        if 0 <= self.target + by < self.shapes[self.layer][1]:
            return replace(self, target=self.target + by)
        return replace(self, layer=self.layer + by, target=0 if by > 0 else -1)


@dataclass(frozen=True)
class Walk:
    """The phases of a step, and how many are done. With None the step has not begun, and is shown whole."""

    phases: tuple[str, ...] = ()
    done: int | None = None

    @property
    def phase(self) -> str:
        """The one just done."""
        return self.phases[self.done - 1] if self.done else ""

    def has_done(self, phase: str) -> bool:
        return self.done is None or phase not in self.phases[self.done :]


Window = tuple[int, int, int, int]
"""The top, left, height and width of a frame on a picture."""


@dataclass(frozen=True, eq=False)
class Layer:
    """With `labels` it is drawn unit by unit, if there is room. Otherwise it is a block."""

    name: str
    values: Array
    """Each unit's activity. NaN is one that is not yet known."""
    labels: tuple[str, ...] = ()
    grads: Array | None = None
    """Each unit's error derivative."""
    notes: tuple[str, ...] = ()
    dropped: Array | None = None
    responses: Array | None = None
    """Each unit's activity over the plane of two inputs, as [units, height, width] in [-1, 1]."""
    places: tuple[float, ...] = ()
    """How far down each unit is, from 0 to 1, where even spacing will not do."""
    marked: int | None = None
    picture: tuple[int, ...] | None = None
    """The shape of its block."""
    window: Window | None = None
    numbered: bool = False
    """Write each value on the picture."""
    are_weights: bool = False
    """Its values are signed and may be tiny, so the largest is given the full colour."""
    lit: bool = True


Flow = Literal["forward", "backward", "none"]


@dataclass(frozen=True, eq=False)
class Edges:
    """From one of a diagram's layers to another, by number. A layer that is joined to itself is drawn as a ring."""

    source: int
    target: int
    values: Array | None
    """[source units, target units], with NaN for no edge. With None, only the name stands between the layers."""
    flow: Flow = "none"
    """Forward is from the source to the target."""
    name: str = ""
    picked: tuple[int, int] | None = None
    lit: bool = True
    labelled: bool = True
    """If they are few, each has its value written on it."""

    @property
    def arrow(self) -> str:
        if self.flow == "none":
            return ""
        return "→" if (self.flow == "forward") == (self.source < self.target) else "←"


@dataclass(frozen=True, eq=False)
class Diagram:
    """A net, with its layers from left to right."""

    layers: tuple[Layer, ...]
    edges: tuple[Edges, ...]
    walk: Walk = Walk()
    text: str = ""
    """What happens in this phase."""
    title: str = ""
    edge_label: str = "weight"
    shows_grads: bool = False
    """Units take the colour of their error derivatives, and not of their activities."""
    pick: Pick | None = None


@dataclass(frozen=True)
class Formula:
    """name = symbols = numbers = value, as in Δw = −ε g = −0.5 × 0.2 = −0.1."""

    name: str
    symbols: str
    numbers: str
    value: float | None
    """None until the step has got this far."""


@dataclass(frozen=True, eq=False)
class Derivation:
    """A rule worked through in numbers."""

    title: str
    lines: tuple[Formula, ...]
    case: str = ""
    pick: Pick | None = None

    def value(self, name: str) -> float | None:
        """That of the last line with this name."""
        return {line.name: line.value for line in self.lines}[name]


View = Curve | Histogram | Tiles | Matrix | Scatter | Bars | Table | Text | Diagram | Derivation
Pane = Literal["curve", "weights", "states"]


@dataclass(frozen=True)
class ViewInfo:
    """A view that a run can show. Within a pane, they are listed in order of interest."""

    name: str
    pane: Pane
    caption: str = ""
