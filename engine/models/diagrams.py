"""What the diagrams of all the families share."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from torch import Tensor

from reverie.engine.data.dataset import Encoding
from reverie.engine.models.base import Model, Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.derivations import unit_name
from reverie.engine.views import Diagram, Edges, Layer, Pick

FEW_UNITS = 16
"""A layer of no more has each unit labelled, and a net of such layers is small."""


def unit_layer(name: str, letter: str, values: Tensor, labels: Sequence[str] = ()) -> Layer:
    if len(values) > FEW_UNITS:
        return Layer(name, to_array(values))
    return Layer(name, to_array(values), tuple(labels) or tuple(unit_name(letter, i) for i in range(len(values))))


def data_layer(name: str, letter: str, values: Tensor, encoding: Encoding) -> Layer:
    """A layer with a unit for each feature of the data."""
    layer = unit_layer(name, letter, values, encoding.feature_names)
    return replace(layer, picture=tuple(encoding.picture)) if encoding.picture else layer


def label_of(layer: Layer, letter: str, unit: int) -> str:
    return layer.labels[unit] if layer.labels else unit_name(letter, unit)


def blank(layer: Layer) -> Layer:
    """The layer before the step has reached it."""
    return replace(layer, values=np.full(len(layer.values), np.nan), grads=None, notes=(), dropped=None, lit=False)


def with_layers_below(diagram: Diagram, layers: Sequence[Layer], edges: Sequence[Edges]) -> Diagram:
    count = len(layers)
    moved = (replace(each, source=each.source + count, target=each.target + count) for each in diagram.edges)
    return replace(diagram, layers=(*layers, *diagram.layers), edges=(*edges, *moved))


def pair_of(pick: Pick) -> Pick:
    """Within one layer, no unit is joined to itself."""
    if pick.source != pick.target:
        return pick
    return replace(pick, source=(pick.source + 1) % pick.shapes[pick.layer][0])


def busiest_input(model: Model[Any]) -> int:
    """A feature that varies, so that its weights have something to learn. A picture's corners never do."""
    return int(model.examples.x.float().std(0, correction=0).argmax()) if model.coding.picture else 0


def case_title(pick: Pick) -> str:
    return f"case {pick.case + 1} of {pick.cases}" if pick.cases > 1 else ""


def with_step_views(
    offered: Sequence[Showing], network: Showing, rule: Showing, sizes: Sequence[int], place: int = 0
) -> list[Showing]:
    """A small net's diagram and rule come first, or at this `place`, so they are in sight. A large one's come last."""
    if max(sizes) > FEW_UNITS:
        return [*offered, network, rule]
    return [rule, *offered[:place], network, *offered[place:]]
