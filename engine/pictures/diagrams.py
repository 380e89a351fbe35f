"""What drawing a diagram takes, whether in a picture or in a terminal."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.pictures.arrays import finite_values
from reverie.engine.pictures.scales import number
from reverie.engine.views import Diagram, Edges, Formula, Layer

_SAMPLED = 5
"""The units of a block whose edges are drawn."""
_MOST_STRANDS = 24
"""Between two layers. More would be a solid mass, so the weakest are left out."""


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
    return sorted({*np.linspace(0, count - 1, _SAMPLED).round().astype(int).tolist(), *picked_units(diagram, layer)})


def picked_units(diagram: Diagram, layer: int) -> set[int]:
    ends = (zip((each.source, each.target), each.picked, strict=True) for each in diagram.edges if each.picked)
    return {unit for pair in ends for end, unit in pair if end == layer}


def strands(diagram: Diagram, units: Mapping[int, list[int]]) -> list[Strand]:
    """The edges between these units of each layer, in the order to draw them: the strongest and the picked last."""
    drawn = []
    for edges in diagram.edges:
        if edges.values is None:
            continue
        sources, targets = (_present(diagram.layers[end], units[end]) for end in (edges.source, edges.target))
        found = [
            Strand(edges, i, j, float(edges.values[i, j]), edges.picked in ((i, j), (j, i))[: 1 + is_lateral(edges)])
            for i in sources
            for j in targets
            if math.isfinite(edges.values[i, j]) and (i < j or not is_lateral(edges))
        ]
        drawn += sorted(found, key=_rank)[-_MOST_STRANDS:]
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
        return np.nan_to_num(softened(layer.grads / (largest_grad(diagram) or 1)))
    filled: Array = np.nan_to_num(layer.values / np.abs(finite_values([layer.values])).max(initial=1.0))
    return filled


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
