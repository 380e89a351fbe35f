"""Follows a step of a net that classifies or regresses by backpropagation."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Encoding
from reverie.engine.models.base import finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.dense import NEURONS
from reverie.engine.models.dense_diagrams import Backpropagation, first_source, hidden_layers, traced
from reverie.engine.models.derivations import Change, changes
from reverie.engine.models.diagrams import FEW_UNITS, data_layer, unit_layer
from reverie.engine.models.plane import Plane
from reverie.engine.models.rehearsal import Rehearsal
from reverie.engine.pictures.diagrams import short
from reverie.engine.views import Derivation, Diagram, Layer, Walk

if TYPE_CHECKING:
    from reverie.engine.models.supervised.mlp import MLP


def follow(
    rehearsal: Rehearsal, twin: MLP[Any], plane: Plane | None = None, prefix: str = ""
) -> tuple[Diagram, Derivation]:
    """`twin` is the net within the rehearsal's twin, rewound. The names of its phases start with `prefix`."""
    batch, net = rehearsal.batch, twin.net
    rows = batch.x.shape[1]
    choose = partial(rehearsal.pick, [weights.shape for weights in net.weights], min(rows, twin.piece))
    pick = choose()
    responses = _responses(twin, plane) if plane and max(twin.sizes) <= FEW_UNITS else []
    with traced(net, pick.case, owner=twin if twin.sizes else None) as trace:
        walk, made = search(rehearsal, twin, batch, prefix) if twin.full_batch else _descend(rehearsal, twin, prefix)
    pick = choose(source=first_source(trace[pick.layer]))
    trace[-1] = trace[-1].through(twin.output.neuron)
    target = twin.output.desired(batch.target[0, pick.case, None], twin.dtype)[0]

    x = trace[0].x
    first = data_layer("input", "x", x, twin.coding) if twin.sizes else unit_layer("pooled maps", "x", x)
    above = [*hidden_layers(trace), output_layer(trace[-1].y, target, twin.coding)]
    if responses:
        above = [replace(layer, responses=maps) for layer, maps in zip(above, responses, strict=True)]
    row_weights = twin.row_weights(batch)
    row_weight = 1.0 if row_weights is None else float(row_weights[0, pick.case])
    forward = {"forward": 1 + len(above)}
    return Backpropagation(trace, [first, *above], target, made, walk, pick, forward, rows, row_weight).views()


def output_layer(y: Tensor, target: Tensor, encoding: Encoding) -> Layer:
    names = ["y"] if len(y) == 1 else [f"y:{name}" for name in encoding.classes]
    notes = tuple(f"t {short(t)}" for t in target.tolist())
    return replace(unit_layer("output", "y", y, names), notes=notes)


def _descend(rehearsal: Rehearsal, twin: MLP[Any], prefix: str) -> tuple[Walk, list[Change]]:
    with changes(twin.optimizer) as made:
        walk = rehearsal.run(prefix)
    return walk, [made[key] for key in _weight_keys(twin)]


def _weight_keys(twin: MLP[Any]) -> list[str]:
    return [f"layer{n + 1}.weights" for n in range(len(twin.net.weights))]


def search(rehearsal: Rehearsal, twin: MLP[Any], batch: Batch, prefix: str = "") -> tuple[Walk, list[Change]]:
    """A full-batch method may measure the gradient only at the points that it tries, so it is shown as one phase."""
    params, keys = twin.params, _weight_keys(twin)
    finish(twin.gradient(batch, twin.zeros(twin.replicas)))
    before = {key: (params[key][0].clone(), params.grad[key][0].clone()) for key in keys}
    walk = rehearsal.run(prefix)
    made = [Change(old, params[key][0], grad, twin.train.optimizer) for key, (old, grad) in before.items()]
    return Walk(("update",), 1 if walk.done == len(walk.phases) else None), made


def _responses(twin: MLP[Any], plane: Plane) -> list[Array]:
    """Each unit's activity over the plane of the inputs, as [units, height, width] in [-1, 1]."""
    *hidden, z = twin.forward(twin.replicate(plane.grid)).outputs
    y = NEURONS[twin.output.neuron].activation(z)
    side = math.isqrt(len(plane.grid))
    maps = []
    for activities in (*hidden, 2 * y - 1 if twin.coding.classes else y):
        by_unit = activities[0].T
        scaled = by_unit / by_unit.abs().amax(1, keepdim=True).clamp(min=1)
        maps.append(to_array(scaled.reshape(-1, side, side).flip(1)))
    return maps
