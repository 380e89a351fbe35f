"""Follows a step of backpropagation: the net with one case on it, and the rule for one weight."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.models.base import finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.dense import NEURONS, Pass
from reverie.engine.models.derivations import after, changes, formula, new_weight
from reverie.engine.models.diagrams import FEW_UNITS, blank, busiest_input, case_title, data_layer, label_of, unit_layer
from reverie.engine.models.plane import Plane
from reverie.engine.models.rehearsal import Rehearsal, wrapped
from reverie.engine.models.supervised.outputs import SquaredError
from reverie.engine.pictures.scales import number
from reverie.engine.views import Derivation, Diagram, Edges, Formula, Layer, Pick, Walk

if TYPE_CHECKING:
    from reverie.engine.models.supervised.mlp import MLP


@dataclass
class Case:
    """One row's way through the dense layers. Each list runs from the input up."""

    weights: list[Tensor]
    """As the step used them, with any noise."""
    inputs: list[Tensor]
    outputs: list[Tensor]
    masks: list[Tensor | None]
    deltas: list[Tensor]
    """∂E/∂z of this case's own loss."""
    target: Tensor
    row_weight: float


def follow(
    rehearsal: Rehearsal, twin: MLP[Any], plane: Plane | None = None, prefix: str = ""
) -> tuple[Diagram, Derivation]:
    """`twin` is the net within the rehearsal's twin, rewound. The names of its phases start with `prefix`."""
    batch = rehearsal.batch
    shapes = [weights.shape for weights in twin.net.weights]
    first_source = busiest_input(rehearsal.twin) if len(shapes) == 1 and twin.sizes else 0
    pick = rehearsal.pick(shapes, min(batch.x.shape[1], twin.piece), first_source)
    responses = _responses(twin, plane) if plane and max(twin.sizes) <= FEW_UNITS else None
    before = [weights[0].clone() for weights in twin.net.weights]
    key = f"layer{pick.layer + 1}.weights"
    place = pick.source, pick.target
    cases: list[Case] = []

    def backward(original: Callable[[Pass, Tensor], None], activities: Pass, grad: Tensor) -> None:
        if not cases:
            cases.append(_case(twin, batch, activities, grad, pick.case))
        original(activities, grad)

    with wrapped(twin, "backward", backward), nullcontext({}) if twin.full_batch else changes(twin.optimizer) as made:
        if twin.full_batch:  # Its step may measure the gradient only at the points that it tries.
            finish(twin.gradient(batch, twin.zeros(twin.replicas)))
        slope = float(twin.params.grad[key][0][place])
        walk = rehearsal.run(prefix)

    moves = [weights[0] - old for weights, old in zip(twin.net.weights, before, strict=True)]
    if twin.full_batch:
        walk = Walk(("update",), None if walk.done is None else 1)
        w, change = float(before[pick.layer][place]), float(moves[pick.layer][place])
        searched = Formula("Δw", f"the step that {twin.train.optimizer} finds", "", change)
        updates = [searched, new_weight(w, change, float(twin.net.weights[pick.layer][0][place]))]
    else:
        slope = float(made[key].grad[place])
        updates = made[key].lines(place)

    layers = _layers(twin, cases[0], responses)
    source = label_of(layers[pick.layer], "h" if pick.layer else "x", pick.source)
    target = label_of(layers[pick.layer + 1], "h" if pick.layer + 2 < len(layers) else "y", pick.target)
    forward, backward_lines = _case_lines(twin, cases[0], pick, source, target)
    rows = batch.x.shape[1]
    mean = Formula("g", f"mean of {rows:,} cases" if rows > 1 else "∂E/∂w", "", slope)
    lines = [
        *after(walk, "forward", *forward),
        *after(walk, "backward", *backward_lines, mean),
        *after(walk, "update", *updates),
    ]
    rule = Derivation(f"The weight from {source} to {target}", tuple(lines), case_title(pick), pick)
    return _diagram(layers, cases[0], moves, walk, pick), rule


def _case(twin: MLP[Any], batch: Batch, activities: Pass, grad: Tensor, row: int) -> Case:
    """A backward pass of one row alone leaves that row's ∂E/∂z in the gradient of each bias."""

    def alone(tensor: Tensor) -> Tensor:
        return tensor[:, row : row + 1].contiguous()

    one = Pass(
        list(map(alone, activities.inputs)),
        list(map(alone, activities.outputs)),
        [None if mask is None else alone(mask) for mask in activities.masks],
    )
    twin.net.backward(one, alone(grad) * grad.shape[1])
    row_weights = twin.row_weights(batch)
    return Case(
        weights=[weights[0].clone() for weights in twin.net.weights],
        inputs=[x[0, 0] for x in one.inputs],
        outputs=[y[0, 0] for y in (*one.outputs[:-1], NEURONS[twin.output.neuron].activation(one.output.clone()))],
        masks=[None if mask is None else mask[0, 0] for mask in one.masks],
        deltas=[bias_grad[0, 0].clone() for bias_grad in twin.net.bias_gradients],
        target=twin.output.desired(alone(batch.target), twin.dtype)[0, 0],
        row_weight=1.0 if row_weights is None else float(row_weights[0, row]),
    )


def _responses(twin: MLP[Any], plane: Plane) -> list[Array]:
    """Each unit's activity over the plane of the inputs, as [units, height, width] in [-1, 1]."""
    *hidden, z = twin.forward(twin.replicate(plane.grid)).outputs
    y = NEURONS[twin.output.neuron].activation(z)
    side = round(len(plane.grid) ** 0.5)
    maps = []
    for activities in (*hidden, 2 * y - 1 if twin.coding.classes else y):
        by_unit = activities[0].T
        scaled = by_unit / by_unit.abs().amax(1, keepdim=True).clamp(min=1)
        maps.append(to_array(scaled.reshape(-1, side, side).flip(1)))
    return maps


def _layers(twin: MLP[Any], case: Case, responses: list[Array] | None) -> list[Layer]:
    x = case.inputs[0]
    layers = [data_layer("input", "x", x, twin.coding) if twin.sizes else unit_layer("pooled maps", "x", x)]
    hidden = case.inputs[1:]
    for depth, (h, mask) in enumerate(zip(hidden, case.masks[1:], strict=True), 1):
        layer = unit_layer(f"hidden {depth}" if len(hidden) > 1 else "hidden", "h", h)
        layers.append(replace(layer, dropped=None if mask is None else to_array(mask == 0)))
    y = case.outputs[-1]
    names = ["y"] if len(y) == 1 else [f"y:{name}" for name in twin.coding.classes]
    notes = tuple(f"t {number(t, 2)}" for t in case.target.tolist())
    layers.append(replace(unit_layer("output", "y", y, names), notes=notes))
    for depth, delta in enumerate(case.deltas, 1):
        maps = responses[depth - 1] if responses else None
        layers[depth] = replace(layers[depth], grads=to_array(delta), responses=maps)
    return layers


def _case_lines(
    twin: MLP[Any], case: Case, pick: Pick, source: str, target: str
) -> tuple[list[Formula], list[Formula]]:
    """What the forward pass and the backward pass find for the weight, on this case."""
    layer, unit = pick.layer, pick.target
    x = float(case.inputs[layer][pick.source])
    y = float(case.outputs[layer][unit])
    delta = float(case.deltas[layer][unit])
    is_output = layer == len(case.weights) - 1
    neuron = twin.output.neuron if is_output else twin.config.neuron
    f = NEURONS[neuron].activation
    slope = float(f.backward(torch.ones_like(case.outputs[layer]), case.outputs[layer])[unit])
    if is_output:
        factors = [("(y − t)", "({} − {})", y, float(case.target[unit]))]
        if isinstance(twin.output, SquaredError) and neuron != "linear":
            factors.append(("f′(z)", "{}", slope))
        if case.row_weight != 1:
            factors.append(("row weight", "{}", case.row_weight))
    else:
        from_above = float(case.weights[layer + 1][unit] @ case.deltas[layer + 1])
        factors = [("f′(z)", "{}", slope), ("Σ w δ above", "{}", from_above)]
        if (mask := case.masks[layer + 1]) is not None:
            factors.append(("dropout", "{}", float(mask[unit])))
    symbols, template = (" × ".join(str(factor[part]) for factor in factors) for part in (0, 1))
    if len(factors) == 1:
        symbols, template = symbols.strip("()"), template.strip("()")
    error = formula("δ", symbols, template, *(float(each) for factor in factors for each in factor[2:]), value=delta)
    if neuron == "softmax" and isinstance(twin.output, SquaredError):  # Each z then moves every y.
        error = Formula("δ", "Σ (y − t) ∂y/∂z", "", delta)
    activity = Formula("y" if is_output else target, f"{neuron}(Σ w x + b)", "", y)
    return [activity], [error, formula("∂E/∂w", f"{source} × δ", "{} × {}", x, delta, value=x * delta)]


def _diagram(layers: list[Layer], case: Case, moves: list[Tensor], walk: Walk, pick: Pick) -> Diagram:
    if not walk.has_done("forward"):
        layers = [layers[0], *map(blank, layers[1:])]
    elif not walk.has_done("backward"):
        layers = [replace(layer, grads=None) for layer in layers]
    edges = [
        Edges(
            depth,
            depth + 1,
            to_array(values),
            "backward" if walk.phase == "backward" else "forward" if walk.phase == "forward" else "none",
            picked=(pick.source, pick.target) if depth == pick.layer else None,
        )
        for depth, values in enumerate(moves if walk.phase == "update" else case.weights)
    ]
    dropped = sum(int(layer.dropped.sum()) for layer in layers if layer.dropped is not None)
    texts = {
        "": "The next step, on one case of its batch. The output should be t.",
        "forward": "Each unit sums its weighted inputs and passes its activity on.",
        "backward": "The error derivative δ = ∂E/∂z goes back through the same weights.",
        "update": "Each weight moves against its gradient. The lines now show those changes.",
    }
    if dropped:
        texts["forward"] = f"Dropout leaves out {dropped} units (×), so this case meets a thinned net."
    return Diagram(
        tuple(layers),
        tuple(edges),
        walk,
        texts.get(walk.phase, ""),
        case_title(pick),
        edge_label="Δw" if walk.phase == "update" else "weight",
        shows_grads=walk.phase == "backward",
        pick=pick,
    )
