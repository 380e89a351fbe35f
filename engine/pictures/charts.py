"""Draws any view with matplotlib."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Colormap, LinearSegmentedColormap, ListedColormap, Normalize, to_rgba_array
from matplotlib.figure import Figure
from matplotlib.patches import Patch
from matplotlib.ticker import LogFormatter
from matplotlib.typing import LineStyleType
from PIL import Image

from reverie.engine import views
from reverie.engine.arrays import Array
from reverie.engine.pictures import arrays, net_charts
from reverie.engine.pictures.diagrams import result
from reverie.engine.pictures.point_labels import write_labels
from reverie.engine.pictures.scales import number

_NEGATIVE = "tab:blue"
_POSITIVE = "tab:orange"
_SIGNED = LinearSegmentedColormap.from_list("signed", [_NEGATIVE, "white", _POSITIVE])
_STYLE = {
    "text.parse_math": False,  # A column called "$ a $" is a name, not a formula.
    "figure.constrained_layout.use": True,
    "image.interpolation": "nearest",
    "axes.spines.top": False,
    "axes.spines.right": False,
}
_MOST_LABELS = 36
"""Lines of text that fit along an axis."""


class Chart(Figure):
    """A figure that a notebook shows, whether or not pyplot has been imported."""

    def _repr_png_(self) -> bytes:
        return encoded(self, "png")


@contextmanager
def _styled() -> Iterator[None]:
    """The warnings are of letters that the font lacks and of values too large to plot. The picture shows both."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings(action="ignore"):
        yield


def render(view: views.View, title: str) -> Image.Image:
    canvas = FigureCanvasAgg(chart(view, title))
    with _styled():
        canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def encoded(figure: Figure, format: str) -> bytes:
    """As a png, svg or pdf file holds it."""
    file = io.BytesIO()
    with _styled():
        figure.savefig(file, format=format)
    return file.getvalue()


def chart(view: views.View, title: str) -> Chart:
    with _styled():
        figure = Chart(figsize=(9, 6), dpi=100)
        figure.suptitle(title, x=0.01, ha="left")
        match view:
            case views.Curve():
                _curve(figure.subplots(), view)
            case views.Histogram() if view.layers:
                _histogram(figure, view)
            case views.Tiles() if view.images.size:
                _tiles(figure, view)
            case views.Matrix() if view.values.size:
                _matrix(figure.subplots(), view)
            case views.Scatter():
                _scatter(figure.subplots(), view)
            case views.Bars() if len(view.values):
                _bars(figure.subplots(), view)
            case views.Table():
                _text(figure, _aligned([view.header, *view.rows]))
            case views.Diagram():
                net_charts.draw(figure, view, _SIGNED)
            case views.Derivation():
                lines = [
                    (
                        line.name,
                        f"= {line.symbols}",
                        line.numbers and f"= {line.numbers}",
                        result(line) and f"= {result(line)}",
                    )
                    for line in view.lines
                ]
                _text(figure, [f"{view.title}   {view.case}", "", *_aligned(lines)])
            case views.Text():
                _text(figure, [textwrap.fill(line, 100) for line in view.text.splitlines()])
    return figure


def _curve(axes: Axes, curve: views.Curve) -> None:
    values = arrays.finite_values(line.y for line in curve.lines)
    log = arrays.prefers_log(curve) and arrays.allows_log(values)
    for index, line in enumerate(curve.lines):
        covered = sum(_runs_along(line, earlier, values, log) for earlier in curve.lines[:index])
        _line(axes, line, _colour(index), (0, (3, 3 * covered)) if covered else "-")
    if log:
        axes.set_yscale("log")
        axes.yaxis.set(major_formatter=lambda value, _: number(value), minor_formatter=LogFormatter())
    left, right = axes.get_xlim()
    for index, (x, label) in enumerate(curve.marks):
        if left <= x <= right:
            axes.axvline(x, color="grey", linewidth=0.8)
            axes.text(x, 0.97 - 0.04 * (index % 4), " " + _short(label), transform=axes.get_xaxis_transform())
    axes.set(xlabel=curve.x_label, ylabel=curve.y_label)
    axes.grid(alpha=0.3)
    _legend(axes, [line.name for line in curve.lines])


def _runs_along(line: views.Line, other: views.Line, values: Array, log: bool) -> bool:
    """Whether one line would hide a fifth of the other or more, on an axis that spans these values."""
    if line.dots or other.dots or not (len(line.x) and len(other.x) and len(values)):
        return False
    heights = [np.interp(other.x, line.x, line.y, np.nan, np.nan), other.y, values[values > 0] if log else values]
    own, hidden, span = map(np.log, heights) if log else heights
    return bool(np.mean(abs(own - hidden) <= np.ptp(span) / 200) >= 0.2)


def _histogram(figure: Figure, histogram: views.Histogram) -> None:
    for axes, bins in zip(figure.subplots(len(histogram.layers), squeeze=False).flat, histogram.layers, strict=True):
        edges = np.linspace(bins.low, bins.high, len(bins.counts) + 1)
        counts = arrays.finite(bins.counts)
        negative = edges[:-1] + edges[1:] < 0
        axes.stairs(np.where(negative, counts, 0), edges, fill=True, color=_NEGATIVE)
        axes.stairs(np.where(negative, 0, counts), edges, fill=True, color=_POSITIVE)
        axes.text(0.01, 0.95, _short(bins.name), va="top", transform=axes.transAxes)
    figure.supxlabel("value", size="medium")
    figure.supylabel("count", size="medium")


def _tiles(figure: Figure, tiles: views.Tiles) -> None:
    count, height, width = tiles.images.shape[:3]
    columns = 10 if count % 10 == 0 and count <= 100 else math.ceil(math.sqrt(count))
    across = 1.06 * width
    down = (1.3 if tiles.labels else 1.06) * height
    size = np.array([columns * across, math.ceil(count / columns) * down])
    figure.set(size_inches=np.maximum(8 * size / size.max(), (4, 1)), facecolor="0.9")
    axes = figure.subplots()
    for index, image in enumerate(arrays.finite(tiles.images)):
        left = index % columns * across
        top = index // columns * down
        levels = (image + 1) / 2 if tiles.signed else image
        extent = (left, left + width, top + height, top)
        axes.imshow(levels.clip(0, 1), _SIGNED if tiles.signed else "gray", vmin=0, vmax=1, extent=extent)
        if index < len(tiles.labels):
            label = _short(tiles.labels[index], 100 // columns)
            axes.text(left + width / 2, top + 1.04 * height, label, ha="center", va="top")
    axes.set(xlim=(0, size[0]), ylim=(size[1], 0))
    axes.set_axis_off()
    if tiles.signed:
        _key(axes, _SIGNED, "", ("negative", "positive"))


def _matrix(axes: Axes, matrix: views.Matrix) -> None:
    values = np.atleast_2d(matrix.values)
    levels, signed = arrays.levels(values)
    heat_map = axes.imshow(levels, _SIGNED, vmin=-1, vmax=1, aspect="auto")
    if matrix.style == "hinton" and max(values.shape) <= 100:  # A square's area is its value's size.
        heat_map.remove()
        centres = np.indices(values.shape)[::-1].reshape(2, -1).T
        corners = 0.45 * np.sqrt(abs(levels)).reshape(-1, 1, 1) * [[-1, -1], [-1, 1], [1, 1], [1, -1]]
        colours = np.where(levels.ravel() < 0, _NEGATIVE, _POSITIVE)
        axes.add_collection(PolyCollection(list(centres[:, None] + corners), facecolors=colours))
        axes.set_aspect("equal" if min(values.shape) * 3 > max(values.shape) else "auto")
    if matrix.style == "counts" and max(values.shape) <= _MOST_LABELS:
        for (row, column), value in np.ndenumerate(values):
            axes.text(column, row, number(float(value)), ha="center", va="center", size=min(10, 220 / len(values)))
    axes.set_yticks(*_ticks(matrix.rows))
    axes.set_xticks(*_ticks(matrix.columns), rotation=90 if sum(map(len, matrix.columns)) > 60 else 0)
    axes.xaxis.tick_top()
    axes.xaxis.set_label_position("top")
    axes.set(xlabel=matrix.x_label, ylabel=matrix.y_label, frame_on=False)
    peak = float(abs(arrays.finite(values)).max())
    ramp = _SIGNED if signed else ListedColormap(_SIGNED(np.linspace(0.5, 1, 128)))
    _key(axes, ramp, matrix.value_label, (number(-peak) if signed else "0", number(peak)))


def _scatter(axes: Axes, scatter: views.Scatter) -> None:
    if scatter.field is not None and scatter.field.size:
        tint = _tint(arrays.finite(scatter.field), scatter)
        axes.imshow(tint, extent=scatter.extent, origin="lower", aspect="auto", interpolation="bilinear")
    if key := arrays.field_key(scatter):
        _key(axes, ListedColormap(_tint(key.field, scatter)[0]), key.label, key.ends)
    x, y = np.reshape(scatter.points, (-1, 2)).T
    axes.scatter(x, y, 12, [_colour(group) for group in arrays.point_groups(scatter)], linewidths=0)
    write_labels(axes, scatter)
    for index, path in enumerate(scatter.paths):
        _line(axes, path, "black" if path.dots else _colour(index))
    axes.set(xlim=scatter.extent[:2], ylim=scatter.extent[2:], xlabel=scatter.x_label, ylabel=scatter.y_label)
    _legend(axes, scatter.names)


def _tint(field: Array, scatter: views.Scatter) -> Array:
    """A field's colours, as [height, width, 3]."""
    groups, strength = arrays.winners(field, scatter) if field.ndim == 3 else (np.full(field.shape, 4), field)
    hues = to_rgba_array([_colour(group) for group in range(10)])[groups % 10, :3]
    tints: Array = 1 - 0.55 * strength.clip(0, 1)[..., None] * (1 - hues)
    return tints


def _key(axes: Axes, colours: Colormap, label: str, ends: tuple[str, str]) -> None:
    scale = ScalarMappable(Normalize(0, 1), colours)
    bar = axes.figure.colorbar(scale, ax=axes, label=label, shrink=0.5, aspect=25)
    bar.set_ticks([0, 1], labels=ends)


def _bars(axes: Axes, bars: views.Bars) -> None:
    values = arrays.finite(bars.values)
    log = bars.log and arrays.allows_log(values)
    drawn = axes.barh(range(len(values)), values, color=np.where(values < 0, _NEGATIVE, _POSITIVE), log=log)
    if log:
        axes.xaxis.set(major_formatter=lambda value, _: number(value), minor_formatter=LogFormatter())
    if len(values) <= _MOST_LABELS:
        axes.bar_label(drawn, [number(value) for value in bars.values.tolist()], padding=4)
    axes.set_yticks(*_ticks(bars.labels))
    axes.set_xlabel(bars.value_label)
    axes.margins(x=0.1, y=0.01)
    axes.invert_yaxis()


def _text(figure: Figure, lines: Sequence[str]) -> None:
    figure.text(0.01, 0.92, "\n".join(lines[:_MOST_LABELS]), family="monospace", va="top")


def _aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip_longest(*rows, fillvalue="")]
    return ["  ".join(map(str.ljust, row, widths)) for row in rows]


def _line(axes: Axes, line: views.Line, colour: str, dashes: LineStyleType = "-") -> None:
    if line.lower is not None and line.upper is not None:
        axes.fill_between(line.x, line.lower, line.upper, color=colour, alpha=0.2, linewidth=0)
    if line.dots or len(line.x) == 1:
        axes.plot(line.x, line.y, "o", color=colour, markersize=4)
    else:
        axes.plot(line.x, line.y, color=colour, linestyle=dashes)


def _legend(axes: Axes, names: Sequence[str]) -> None:
    patches = [Patch(color=_colour(index), label=_short(name)) for index, name in enumerate(names) if name]
    if patches:
        axes.legend(handles=patches[:24], loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _ticks(labels: Sequence[str]) -> tuple[range, list[str]]:
    """Evenly spaced places for as many of the labels as fit, and those labels."""
    places = range(0, len(labels), math.ceil(len(labels) / _MOST_LABELS) or 1)
    return places, [_short(labels[place]) for place in places]


def _colour(group: int) -> str:
    return f"C{group % 10}" if group >= 0 else "darkgrey"


def _short(text: str, most: int = 40) -> str:
    text = " ".join(text.split())
    return text if len(text) <= most else text[: most - 1] + "…"
