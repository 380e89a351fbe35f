"""Views of a net's insides: its neuron's curve, the sizes of what passes through its layers, and one weight's slope."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.base import Showing, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.diagrams import busiest_input
from reverie.engine.models.rehearsal import Rehearsal
from reverie.engine.optim.parameters import is_bias
from reverie.engine.views import Curve, Line

if TYPE_CHECKING:
    from reverie.engine.models.supervised.mlp import MLP

_REACH = 5.0
"""How far each way a weight is varied."""
_POINTS = 31


def of_nets(nets: Mapping[str, MLP[Any]], cases: Callable[[str], Batch]) -> list[Showing]:
    """For those of a comparison's nets that have hidden layers. `cases` gives some rows as the named net sees them."""
    deep = {name: net for name, net in nets.items() if net.config.hidden}

    def by_layer(sizes: Callable[[MLP[Any], Batch], Tensor], label: str) -> Curve:
        found = {name: to_array(sizes(net, cases(name))) for name, net in deep.items()}
        lines = (Line(name, np.arange(1, len(each) + 1), each) for name, each in found.items())
        return Curve(tuple(lines), "layer", log=True, y_label=label)

    offered = [Showing(f"{name} neuron", partial(neuron, net)) for name, net in deep.items()]
    if deep:
        caption = "The typical size of the activities in each hidden layer."
        offered.append(Showing("activities", partial(by_layer, activity_sizes, "RMS activity"), "weights", caption))
        caption = "The typical size of the gradient in each layer of weights."
        offered.append(Showing("gradients", partial(by_layer, gradient_sizes, "RMS gradient"), "weights", caption))
    return offered


def neuron(model: MLP[Any]) -> Curve:
    """What the first hidden layer's kind of neuron sends on, for each total input."""
    kind = model.net.neurons[0]
    z = torch.linspace(-5, 5, 201, dtype=model.dtype, device=model.device)
    y = kind.activation(z[:, None])[:, 0]
    lines = [Line("y", to_array(z), to_array(kind.fire(y, None) if kind.fire else y))]
    if kind.fire and model.config.neuron == "stochastic":
        with model.random.aside():
            spikes = kind.fire(model.replicate(y[::4]).contiguous(), model.random)[0]
        lines = [Line("p(y = 1)", lines[0].x, lines[0].y), Line("y", to_array(z[::4]), to_array(spikes), dots=True)]
    return Curve(tuple(lines), "total input z", y_label="output")


def activity_sizes(model: MLP[Any], cases: Batch) -> Tensor:
    return torch.stack([_rms(y) for y in model.activities(cases.x).values()])


def gradient_sizes(model: MLP[Any], cases: Batch) -> Tensor:
    params = model.params
    pending = params.flat_grad.clone()  # A paused step may have yet to apply it.
    with model.random.aside():
        finish(model.gradient(cases.map(model.replicate), model.zeros(model.replicas)))
    sizes = torch.stack([_rms(grad[0]) for key, grad in params.grad.items() if not is_bias(key)])
    params.flat_grad.copy_(pending)
    return sizes


def slope(model: MLP[Any], rehearsal: Rehearsal) -> Curve:
    """The batch's loss, measured afresh for many values of one weight, and the tangent that backpropagation gives."""
    twin = rehearsal.rewind(model)
    batch = rehearsal.batch[0][: twin.piece].map(twin.replicate)
    source = busiest_input(twin) if len(twin.sizes) == 2 else 0
    pick = rehearsal.pick([weights.shape for weights in twin.net.weights], source=source)
    weights, place = twin.net.weights[pick.layer], (0, pick.source, pick.target)
    w = float(weights[place])

    def loss_at(value: float) -> float:
        rehearsal.rewind(model)  # Every value meets the same noise.
        weights[place] = value
        return float(finish(twin.gradient(batch, twin.zeros(twin.replicas)))[0])

    even = np.linspace(-1, 1, _POINTS)
    moves = _REACH * even * np.abs(even)  # They are closest together where the tangent touches.
    losses = np.array([loss_at(w + move) for move in moves])
    here = loss_at(w)
    ends = np.array([-_REACH, _REACH]) / 2
    tangent = here + ends * float(twin.net.weight_gradients[pick.layer][place])
    lines = (Line("measured", w + moves, losses), Line("backpropagated", w + ends, tangent))
    return Curve(lines, "weight", marks=((w, "now"),), y_label="loss")


def _rms(values: Tensor) -> Tensor:
    return values.double().square().mean().sqrt()
