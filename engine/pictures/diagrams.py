"""What drawing a diagram takes, whether in a picture or in a terminal."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.pictures.arrays import finite, finite_values
from reverie.engine.pictures.scales import number
from reverie.engine.views import Diagram, Edges, Formula, Layer, Window

_SAMPLED = 4
"""The units of a block whose edges are drawn."""


class Strand(NamedTuple):
    """One edge, between a unit of its source layer and a unit of its target layer."""

    edges: Edges
    source: int
    target: int
    value: float
    picked: bool


def sampled_units(diagram: Diagram, layer: int) -> list[int]:
    """A few evenly spaced units of a block, and any at an end of the picked edge."""
    count = len(diagram.layers[layer].values)
    if count <= 10:
        return list(range(count))
    units = [int((place + 0.5) * count / _SAMPLED) for place in range(_SAMPLED)]
    if picture := diagram.layers[layer].picture:  # Its edges are often blank, so these go down the middle.
        row = math.prod(picture[1:])
        units = [unit // row * row + row // 2 for unit in units]
    return sorted({*units, *picked_units(diagram, layer)})


def middle_of(picture: tuple[int, ...]) -> int:
    row = math.prod(picture[1:])
    return picture[0] // 2 * row + row // 2


def picked_units(diagram: Diagram, layer: int) -> set[int]:
    ends = (zip((each.source, each.target), each.picked, strict=True) for each in diagram.edges if each.picked)
    units = {unit for pair in ends for end, unit in pair if end == layer}
    marked = diagram.layers[layer].marked
    return units if marked is None else {marked}


def window(diagram: Diagram, layer: int) -> Window | None:
    """The frame on a layer's picture: its own, or else one round a picked unit."""
    shown = diagram.layers[layer]
    if shown.window or not shown.picture:
        return shown.window
    pixels = (unit // math.prod(shown.picture[2:]) for unit in picked_units(diagram, layer))
    return next(((*divmod(pixel, shown.picture[1]), 1, 1) for pixel in pixels), None)


def strands(diagram: Diagram, units: Mapping[int, list[int]], most: int) -> list[Strand]:
    """The edges between these units of each layer, with the strongest and the picked one last.

    Past the `most` between two layers, which would be a solid mass, the weakest are left out.
    """
    drawn = []
    for edges in diagram.edges:
        if edges.values is None:
            continue
        rows, columns = edges.values.shape
        sources, targets = (_present(diagram.layers[end], units[end]) for end in (edges.source, edges.target))
        pairs = [(i, j) for i in sources for j in targets if i < rows and j < columns]
        picked = edges.picked
        if is_lateral(edges):
            pairs = [(i, j) for i, j in pairs if i < j]
            picked = picked and (min(picked), max(picked))
        if picked and picked not in pairs:  # It is marked even if dropout has left one of its units out.
            pairs.append(picked)
        found = [Strand(edges, *pair, float(edges.values[pair]), pair == picked) for pair in pairs]
        found = [strand for strand in found if math.isfinite(strand.value)]
        drawn += sorted(found, key=_rank)[-most:]
    return sorted(drawn, key=_rank)


def is_lateral(edges: Edges) -> bool:
    return edges.source == edges.target


def ring(count: int) -> tuple[Array, Array]:
    """Places on a circle, clockwise from the top left, as shares across and down."""
    angles = 2 * np.pi * (np.arange(count) - 0.5) / count
    across, down = np.sin(angles), -np.cos(angles)
    return (across - across.min()) / (np.ptp(across) or 1), (down - down.min()) / (np.ptp(down) or 1)


def largest_grad(diagram: Diagram) -> float:
    grads = finite_values(layer.grads for layer in diagram.layers if layer.grads is not None)
    return float(np.abs(grads).max(initial=0.0))


def fills(diagram: Diagram, layer: Layer) -> Array:
    """What colours each unit, in [-1, 1]: its activity or, in a backward pass, its error derivative."""
    if diagram.shows_grads and layer.grads is not None:
        return softened(finite(layer.grads) / (largest_grad(diagram) or 1))
    largest = np.abs(finite_values([layer.values])).max(initial=0.0 if layer.are_weights else 1.0)
    filled: Array = finite(layer.values) / (largest or 1)
    return filled if layer.labels or layer.picture else softened(filled)


def is_grey(layer: Layer, fills: Array) -> bool:
    """Whether a block is an ordinary picture, which has no need of signed colours."""
    return layer.picture is not None and not (layer.are_weights or layer.numbered) and bool(fills.min() >= 0)


def softened(levels: Array) -> Array:
    """Roots, so that small values still have a colour."""
    roots: Array = np.sign(levels) * np.sqrt(np.abs(levels))
    return roots


def folded(values: Array, shape: tuple[int, ...] | None, rows: int) -> Array:
    """The values as a picture of this shape or, with none, in columns of so many rows. NaN fills the last one."""
    if shape:
        return values.reshape(shape)
    columns = math.ceil(len(values) / rows)
    rows = math.ceil(len(values) / columns)
    padded: Array = np.pad(values.astype(float), (0, rows * columns - len(values)), constant_values=np.nan)
    return padded.reshape(rows, columns)


def short(value: float, *, signed: bool = False) -> str:
    """A value in about five characters."""
    if math.isnan(value):
        return "·"
    is_plain = 0.0095 <= abs(value) < 10 and not value.is_integer()
    text = f"{value:.2f}" if is_plain else number(value, 1 if abs(value) < 1 else 3)
    return text.replace("-", "−", 1) if value < 0 else f"+{text}" if signed and value else text


def result(line: Formula) -> str:
    if line.value is None:
        return ""
    return number(line.value, 4 if line.name == "w" else 3).replace("-", "−", int(line.value < 0))


def _present(layer: Layer, units: list[int]) -> list[int]:
    return [unit for unit in units if layer.dropped is None or not layer.dropped[unit]]


def _rank(strand: Strand) -> tuple[bool, bool, float]:
    return strand.picked, strand.edges.lit, abs(strand.value)
