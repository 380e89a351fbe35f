"""Follows a step of backpropagation through dense layers: the net with one case on it, and the rule for one weight."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from reverie.engine.models.batch import to_array
from reverie.engine.models.dense import NEURONS, Layers, Pass
from reverie.engine.models.derivations import Change, after, formula, mean_over
from reverie.engine.models.diagrams import FEW_UNITS, blank, case_title, label_of, unit_layer
from reverie.engine.models.rehearsal import wrapped
from reverie.engine.views import Derivation, Diagram, Edges, Flow, Formula, Layer, Pick, Walk

_TEXTS = {
    "": "A case of the next update. The output should be t.",
    "forward": "Each unit sums its weighted inputs and passes its activity on.",
    "encode": "The encoder squeezes the case into a code.",
    "decode": "The decoder redraws the case from its code alone.",
    "backward": "The error derivative δ = ∂E/∂z goes back through the same weights.",
    "update": "Each weight moves against its gradient. The lines now show those changes.",
}


@dataclass(frozen=True)
class Traced:
    """One case's way through one layer."""

    weights: Tensor
    """As the step used them, with any noise."""
    x: Tensor
    y: Tensor
    neuron: str
    mask: Tensor | None
    """What dropout then multiplied y by."""
    delta: Tensor
    """∂E/∂z of this case's own loss."""

    def through(self, neuron: str) -> "Traced":
        """A net's last layer is linear, and its z is put through this neuron afterwards."""
        return replace(self, y=NEURONS[neuron].activation(self.y.clone()), neuron=neuron)


@contextmanager
def traced(net: Layers, row: int, owner: object = None) -> Iterator[list[Traced]]:
    """Each layer of the net, as the first `backward` within finds them. That is the `owner`'s, if one is given."""
    layers: list[Traced] = []
    names = {neuron: name for name, neuron in NEURONS.items()}

    def alone(tensor: Tensor) -> Tensor:
        return tensor[:, row : row + 1].contiguous()

    def backward(original: Callable[..., Any], activities: Pass, grad: Tensor, **options: Any) -> Any:
        if not layers:
            masks = [None if mask is None else alone(mask) for mask in activities.masks]
            one = Pass(list(map(alone, activities.inputs)), list(map(alone, activities.outputs)), masks)
            original(one, alone(grad) * grad.shape[1])  # With one row, the gradient of a bias is that row's ∂E/∂z.
            for n, mask in enumerate([*masks[1:], None]):
                x, y, delta = one.inputs[n][0, 0], one.outputs[n][0, 0], net.bias_gradients[n][0, 0].clone()
                kept = None if mask is None else mask[0, 0]
                layers.append(Traced(net.weights[n][0].clone(), x, y, names[net.neurons[n]], kept, delta))
        return original(activities, grad, **options)

    with wrapped(owner or net, "backward", backward):
        yield layers


def first_source(layer: Traced) -> int:
    """Among many units, the most active. Most of the others may be off, and then their weights have nothing to show."""
    return int(layer.x.abs().argmax()) if len(layer.x) > FEW_UNITS else 0


def hidden_layers(trace: Sequence[Traced], names: Sequence[str] = ()) -> list[Layer]:
    count = len(trace) - 1
    names = names or [f"hidden {depth + 1}" if count > 1 else "hidden" for depth in range(count)]
    return [
        replace(unit_layer(name, "h", above.x), dropped=None if below.mask is None else to_array(below.mask == 0))
        for name, below, above in zip(names, trace, trace[1:], strict=False)
    ]


@dataclass(frozen=True)
class Backpropagation:
    """What a rehearsal found."""

    trace: Sequence[Traced]
    layers: Sequence[Layer]
    """From the input to the output."""
    target: Tensor
    changes: Sequence[Change]
    walk: Walk
    pick: Pick
    forward: Mapping[str, int]
    """The phases of the forward pass, each with the number of layers that are known after it."""
    rows: int
    row_weight: float = 1.0
    names: Sequence[str] = ()
    """Of the layers of weights."""

    def views(self) -> tuple[Diagram, Derivation]:
        return self._diagram(), self._derivation()

    def _diagram(self) -> Diagram:
        walk, pick = self.walk, self.pick
        known = max((count for phase, count in self.forward.items() if walk.has_done(phase)), default=1)
        layers = [self.layers[0]]
        for layer, each in zip(self.layers[1:], self.trace, strict=True):
            grads = to_array(each.delta) if walk.has_done("backward") else None
            layers.append(replace(layer, grads=grads) if len(layers) < known else blank(layer))
        flow: Flow = "forward" if walk.phase in self.forward else "backward" if walk.phase == "backward" else "none"
        edges = []
        for n, (each, change) in enumerate(zip(self.trace, self.changes, strict=True)):
            values = to_array(change.moves if walk.phase == "update" else each.weights)
            picked = (pick.source, pick.target) if n == pick.layer else None
            edges.append(Edges(n, n + 1, values, flow, self.names[n] if self.names else "", picked, n + 1 < known))
        text = _TEXTS.get(walk.phase, "")
        dropped = sum(int(layer.dropped.sum()) for layer in layers if layer.dropped is not None)
        if dropped and walk.phase == "forward":
            text = f"Dropout leaves out {dropped} of the units, so this case meets a thinned net."
        label = "Δw" if walk.phase == "update" else "weight"
        return Diagram(tuple(layers), tuple(edges), walk, text, case_title(pick), label, walk.phase == "backward", pick)

    def _derivation(self) -> Derivation:
        walk, pick = self.walk, self.pick
        layer, change, place = self.trace[pick.layer], self.changes[pick.layer], (pick.source, pick.target)
        is_output = pick.layer == len(self.trace) - 1
        source = label_of(self.layers[pick.layer], "h" if pick.layer else "x", pick.source)
        target = label_of(self.layers[pick.layer + 1], "y" if is_output else "h", pick.target)
        x, y, delta = float(layer.x[pick.source]), float(layer.y[pick.target]), float(layer.delta[pick.target])
        activity = Formula("y" if is_output else target, f"{layer.neuron}(Σ w x + b)", "", y)
        share = formula("∂E/∂w", f"{source} × δ", "{} × {}", x, delta, value=x * delta)
        mean = Formula("g", mean_over(self.rows, "∂E/∂w"), "", float(change.grad[place]))
        lines = [
            *after(walk, list(self.forward)[-1], activity),
            *after(walk, "backward", self._error(delta, y), share, mean),
            *after(walk, "update", *change.lines(place)),
        ]
        return Derivation(f"The weight from {source} to {target}", tuple(lines), case_title(pick), pick)

    def _error(self, delta: float, y: float) -> Formula:
        """δ as a product, if one of the usual ones gives it. Another loss has only its value shown."""
        unit = self.pick.target
        layer, *above = self.trace[self.pick.layer :]
        slope = float(NEURONS[layer.neuron].activation.backward(torch.ones_like(layer.y), layer.y)[unit])
        if above:
            from_above = float(above[0].weights[unit] @ above[0].delta)
            kept = {} if layer.mask is None else {"dropout": float(layer.mask[unit])}
            products = [{"f′(z)": slope, "Σ w δ above": from_above} | kept]
        else:
            error = {"(y − t)": y - float(self.target[unit])}
            weight = {} if self.row_weight == 1 else {"row weight": self.row_weight}
            products = [error | weight, error | {"f′(z)": slope} | weight]
        for factors in products:
            if not math.isclose(math.prod(factors.values()), delta, rel_tol=1e-3, abs_tol=1e-7):
                continue
            if list(factors) == ["(y − t)"]:
                return formula("δ", "y − t", "{} − {}", y, float(self.target[unit]), value=delta)
            return formula("δ", " × ".join(factors), " × ".join(["{}"] * len(factors)), *factors.values(), value=delta)
        return Formula("δ", "∂E/∂z", "", delta)
