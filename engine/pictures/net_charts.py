"""Draws a diagram with matplotlib."""

import math
import textwrap

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from reverie.engine.pictures import diagrams
from reverie.engine.views import Diagram, Layer

_MOST_UNITS = 12
_MOST_STRANDS = 120
_PICKED = "tab:purple"
_ASPECT = 1.9
"""The drawing is this wide, and 1 high."""
Places = dict[int, tuple[float, float]]


def draw(figure: Figure, diagram: Diagram, signed: Colormap) -> None:
    axes = figure.subplots()
    pitch = _ASPECT / len(diagram.layers)
    share = 0.3 if any(edges.values is not None for edges in diagram.edges) else 0.44
    places = []
    reaches = []
    for index, layer in enumerate(diagram.layers):
        x = (index + 0.5) * pitch
        is_ring = any(edges.source == edges.target == index for edges in diagram.edges)
        is_block = not layer.labels or (len(layer.values) > _MOST_UNITS and not is_ring)
        reaches.append(min(share * pitch, 0.3) if is_block else 0.0)
        if is_block:
            places.append(_block(axes, diagram, index, x, reaches[-1], signed))
        else:
            places.append(_unit_places(layer, x, is_ring))
            _units(axes, diagram, layer, places[-1], signed)
        axes.text(x, -0.08, layer.name, ha="center", weight="bold" if layer.lit else "normal")

    strands = diagrams.strands(diagram, {index: list(each) for index, each in enumerate(places)}, _MOST_STRANDS)
    largest = max((abs(strand.value) for strand in strands), default=0.0) or 1.0
    for strand in strands:
        edges = strand.edges
        (x0, y0), (x1, y1) = places[edges.source][strand.source], places[edges.target][strand.target]
        side = math.copysign(1, x1 - x0)
        xs = x0 + side * reaches[edges.source], x1 - side * reaches[edges.target]
        level = strand.value / largest
        colour = signed((1 + float(diagrams.softened(np.array(level)))) / 2)
        if strand.picked:
            axes.plot(xs, (y0, y1), color=_PICKED, linewidth=3.5 + 4 * abs(level), zorder=1)
            box = {"boxstyle": "round", "facecolor": "white", "edgecolor": _PICKED}
            axes.text(sum(xs) / 2, (y0 + y1) / 2, diagrams.short(strand.value, signed=True), ha="center", bbox=box)
        axes.plot(xs, (y0, y1), color=colour, linewidth=0.5 + 4 * abs(level), alpha=1 if edges.lit else 0.2, zorder=1)
    for edges in diagram.edges:
        if abs(edges.source - edges.target) == 1:
            middle = (edges.source + edges.target + 1) / 2 * pitch
            down = -0.01 if edges.values is not None else 1.05 if edges.arrow else 0.5
            axes.text(middle, down, f"{edges.name} {edges.arrow}".strip(), ha="center", size=12)

    axes.set(xlim=(0, _ASPECT), ylim=(1.08, -0.12), aspect="equal")
    axes.set_axis_off()
    axes.set_title(" · ".join(filter(None, (diagram.walk.phase, diagram.title))), loc="right", size=10)
    figure.supxlabel(textwrap.fill(diagram.text, 110), size=10)
    if strands:
        colours = signed.from_list("soft", signed((1 + diagrams.softened(np.linspace(-1, 1, 65))) / 2))  # type: ignore[attr-defined]
        key = ScalarMappable(Normalize(-largest, largest), colours)
        figure.colorbar(key, ax=axes, location="bottom", shrink=0.3, pad=0.01, label=diagram.edge_label)


def _unit_places(layer: Layer, x: float, is_ring: bool) -> Places:
    count = len(layer.values)
    if is_ring:
        across, down = diagrams.ring(count)
        return {unit: (x + 1.4 * (across[unit] - 0.5), 0.05 + 0.9 * down[unit]) for unit in range(count)}
    downs = layer.places or [(unit + 0.5) / count for unit in range(count)]
    return {unit: (x, down) for unit, down in enumerate(downs)}


def _units(axes: Axes, diagram: Diagram, layer: Layer, places: Places, signed: Colormap) -> None:
    fills = diagrams.fills(diagram, layer)
    for unit, (x, y) in places.items():
        is_dropped = layer.dropped is not None and layer.dropped[unit]
        parts = [f"{layer.labels[unit][:16]}  {'dropped' if is_dropped else diagrams.short(float(layer.values[unit]))}"]
        if layer.grads is not None and not is_dropped:
            parts.append(f"δ {diagrams.short(float(layer.grads[unit]), signed=True)}")
        parts += layer.notes[unit : unit + 1]
        fill = "0.92" if is_dropped else signed((1 + 0.8 * fills[unit]) / 2)
        box = {"boxstyle": "round,pad=0.4", "facecolor": fill, "edgecolor": "0.3" if layer.lit else "0.8"}
        text = ("\n" if len(places) <= 6 else "   ").join(parts)
        if layer.responses is None or is_dropped:
            axes.text(x, y, text, ha="center", va="center", size=9, bbox=box, zorder=3)
            continue
        side = min(0.8 / len(places), 0.2)
        extent = (x - side, x, y + side / 2, y - side / 2)
        axes.imshow(layer.responses[unit], signed, vmin=-1, vmax=1, extent=extent, zorder=3, interpolation="bilinear")
        axes.text(x + 0.02, y, text, va="center", size=9, bbox=box, zorder=3)


def _block(axes: Axes, diagram: Diagram, index: int, x: float, reach: float, signed: Colormap) -> Places:
    layer = diagram.layers[index]
    count = len(layer.values)
    fills = diagrams.fills(diagram, layer)
    grid = diagrams.folded(fills, layer.picture, math.ceil(math.sqrt(count * 0.45 / reach)))
    size = min(2 * reach / grid.shape[1], 0.9 / grid.shape[0])
    left, top = x - size * grid.shape[1] / 2, 0.5 - size * grid.shape[0] / 2
    extent = (left, 2 * x - left, 1 - top, top)
    if diagrams.is_grey(layer, fills):
        axes.imshow(grid, "gray", vmin=0, vmax=1, extent=extent, zorder=2)
    else:
        axes.imshow(grid if grid.ndim == 2 else grid.mean(2), signed, vmin=-1, vmax=1, extent=extent, zorder=2)
    axes.add_patch(
        Rectangle((left, top), size * grid.shape[1], size * grid.shape[0], fill=False, color="0.6", zorder=2)
    )
    if window := diagrams.window(diagram, index):
        row, column, tall, wide = (size * each for each in window)
        axes.add_patch(Rectangle((left + column, top + row), wide, tall, fill=False, color=_PICKED, lw=2.5, zorder=3))
    if layer.numbered:
        for (down, across), value in np.ndenumerate(layer.values.reshape(grid.shape)):
            place = left + (across + 0.5) * size, top + (down + 0.5) * size
            axes.text(*place, diagrams.short(round(float(value), 2)), ha="center", va="center", size=7)
    return {unit: (x, top + (1 - 2 * top) * (unit + 0.5) / count) for unit in diagrams.sampled_units(diagram, index)}
