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
from reverie.engine.views import Layer, Pick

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


def busiest_input(model: Model[Any]) -> int:
    """A feature that is seldom zero, so that its weights have something to learn. A picture's corners never do."""
    return int(model.examples.x.abs().mean(0).argmax()) if model.coding.picture else 0


def case_title(pick: Pick) -> str:
    return f"case {pick.case + 1} of {pick.cases}" if pick.cases > 1 else ""


def with_step_views(
    offered: Sequence[Showing], network: Showing, rule: Showing, sizes: Sequence[int], place: int = 0
) -> list[Showing]:
    """A small net's diagram and rule come first, or at this `place`, so they are in sight. A large one's come last."""
    if max(sizes) > FEW_UNITS:
        return [*offered, network, rule]
    return [rule, *offered[:place], network, *offered[place:]]
