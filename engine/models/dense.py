"""A stack of fully connected layers, with its backward pass written out."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

from torch import Tensor

from reverie.engine.backend import regularisers
from reverie.engine.backend.activations import LEAK, Activation, identity, leaky_relu, relu, sigmoid, softmax, tanh
from reverie.engine.backend.linear import grad_input, grad_weight, linear
from reverie.engine.backend.random import Random
from reverie.engine.models.base import Model
from reverie.engine.optim.parameters import Parameters


@dataclass(frozen=True)
class Neuron:
    activation: Activation
    gain: float = 1.0
    """The first weights have this deviation, over the root of the fan-in."""
    fire: Callable[[Tensor, Random | None], Tensor] | None = None
    """The bit that a binary neuron sends on in place of y. The gradient passes straight through, as if y were sent."""


NEURONS = {
    "linear": Neuron(identity),
    "logistic": Neuron(sigmoid, gain=2.0),
    "tanh": Neuron(tanh),
    "rectified": Neuron(relu, gain=math.sqrt(2)),
    "leaky": Neuron(leaky_relu, gain=math.sqrt(2 / (1 + LEAK**2))),
    "softmax": Neuron(softmax, gain=2.0),
    "threshold": Neuron(sigmoid, gain=2.0, fire=lambda y, random: y.round()),
    "stochastic": Neuron(sigmoid, gain=4.0, fire=lambda y, random: random.bernoulli(y) if random else y),
}


@dataclass
class Pass:
    """What a forward pass leaves for the backward one."""

    inputs: list[Tensor]
    """What each layer was given, after noise and dropout."""
    outputs: list[Tensor]
    """What each layer's neurons gave, before noise and dropout."""
    masks: list[Tensor | None]

    @property
    def output(self) -> Tensor:
        return self.outputs[-1]


def layer_shapes(sizes: Sequence[int], prefix: str = "") -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for layer, (inputs, units) in enumerate(pairwise(sizes), 1):
        shapes |= {f"{prefix}layer{layer}.weights": (inputs, units), f"{prefix}layer{layer}.bias": (1, units)}
    return shapes


class Layers:
    """Works on the tensors that `layer_shapes` names, wherever they are kept. Activities are [R, rows, units].

    `neurons` names one kind for each layer after the input.
    """

    def __init__(
        self,
        random: Random,
        neurons: Sequence[str],
        values: Mapping[str, Tensor],
        gradient: Mapping[str, Tensor],
        prefix: str = "",
    ) -> None:
        self.random, self.neurons = random, [NEURONS[neuron] for neuron in neurons]
        self._names = [f"{prefix}layer{layer}" for layer in range(1, len(neurons) + 1)]
        self.weights, self.biases = self._own(values)
        self.weight_gradients, self.bias_gradients = self._own(gradient) if gradient else ([], [])

    def start(self) -> None:
        """Random weights that keep the activities' scale from layer to layer."""
        for weights, neuron in zip(self.weights, self.neurons, strict=True):
            weights.copy_(self.random.normal(*weights.shape) * (neuron.gain / math.sqrt(weights.shape[1])))

    def forward(
        self, x: Tensor, dropout: Tensor | None = None, noise: Tensor | None = None, *, sample: bool = True
    ) -> Pass:
        """Hidden activities get `noise` and `dropout`, each [R, 1, 1].

        Unless asked to `sample`, stochastic neurons send on their probabilities.
        """
        done = Pass([], [], [])
        for layer, neuron in enumerate(self.neurons):
            mask = None
            if layer:
                if fire := self.neurons[layer - 1].fire:
                    x = fire(x, self.random if sample else None)
                if noise is not None:
                    x = regularisers.add_noise(x, noise, self.random)
                if dropout is not None:
                    x, mask = regularisers.dropout(x, dropout, self.random)
            done.inputs.append(x)
            done.masks.append(mask)
            x = linear(x, self.weights[layer], self.biases[layer], neuron.activation)
            done.outputs.append(x)
        return done

    def backward(self, done: Pass, grad: Tensor, *, to_input: bool = False, learn: bool = True) -> Tensor:
        """From `grad`, ∂E/∂z of the last layer: fill the gradient if asked to `learn`; return ∂E/∂x if `to_input`."""
        for layer in reversed(range(len(self.weights))):
            x, weights = done.inputs[layer], self.weights[layer]
            if learn:  # ∂E/∂w = xᵀ ∂E/∂z, and a bias is a weight from an input of 1.
                grad_weight(x, grad, self.weight_gradients[layer], sums=self.bias_gradients[layer])
            if layer:  # ∂E/∂y = ∂E/∂z wᵀ for the layer below, and its neurons turn that into their own ∂E/∂z.
                grad = grad_input(
                    grad, weights, self.neurons[layer - 1].activation, done.outputs[layer - 1], done.masks[layer]
                )
            elif to_input:
                grad = grad_input(grad, weights)
        return grad

    def tangent(self, done: Pass, direction: Mapping[str, Tensor], dx: Tensor | None = None) -> Tensor:
        """How fast the last layer's z changes as the weights move along `direction`, and the input along `dx`."""
        for layer, (dw, db) in enumerate(zip(*self._own(direction), strict=True)):
            dz = linear(done.inputs[layer], dw, db)
            if dx is not None:
                dz.baddbmm_(dx if (mask := done.masks[layer]) is None else dx * mask, self.weights[layer])
            # Every neuron's Jacobian is symmetric, so its backward rule serves going forward too.
            dx = self.neurons[layer].activation.backward(dz, done.outputs[layer])
        return dz

    def __call__(self, x: Tensor) -> Tensor:
        return self.forward(x, sample=False).output

    def _own(self, tensors: Mapping[str, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [tensors[f"{name}.weights"] for name in self._names], [tensors[f"{name}.bias"] for name in self._names]


class DenseNet(Layers):
    """Layers with `parameters` of their own."""

    def __init__(self, model: Model[Any], name: str, sizes: Sequence[int], neurons: Sequence[str]) -> None:
        self.parameters = Parameters(model, name, layer_shapes(sizes))
        super().__init__(model.random, neurons, self.parameters.values, self.parameters.grad)
