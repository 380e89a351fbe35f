"""A stack of fully connected layers, and backpropagation through it (lecture 3).

    forward     z = x W + b        y = f(z)                 A layer's y is the next layer's x.
    backward    ∂E/∂W = xᵀ ∂E/∂z   ∂E/∂x = ∂E/∂z Wᵀ        For the layer below, ∂E/∂z = f′(z) ∂E/∂y.

Activities are [R, rows, units], W is [R, inputs, units] and b is [R, 1, units].
Each f and its derivative are in `backend/activations.py`.
"""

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
    """The initial weights have this standard deviation, over the root of the fan-in."""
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
    """What a forward pass leaves for the backward one, layer by layer."""

    inputs: list[Tensor]
    """x, after noise and dropout."""
    outputs: list[Tensor]
    """y, before noise and dropout."""
    masks: list[Tensor | None]
    """What dropout multiplied x by."""

    @property
    def output(self) -> Tensor:
        return self.outputs[-1]


def layer_shapes(sizes: Sequence[int], prefix: str = "") -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    for layer, (inputs, units) in enumerate(pairwise(sizes), 1):
        shapes[f"{prefix}layer{layer}.weights"] = (inputs, units)
        shapes[f"{prefix}layer{layer}.bias"] = (1, units)
    return shapes


def ending_in_linear(neuron: str, hidden: Sequence[int]) -> list[str]:
    """The neurons of a net whose last layer gives z, which is what a loss works from."""
    return [neuron] * len(hidden) + ["linear"]


class Layers:
    """Works on the tensors that `layer_shapes` names, wherever they are kept. Each layer has one of `neurons`."""

    def __init__(
        self,
        random: Random,
        neurons: Sequence[str],
        values: Mapping[str, Tensor],
        grad: Mapping[str, Tensor],
        prefix: str = "",
    ) -> None:
        self.random = random
        self.neurons = [NEURONS[neuron] for neuron in neurons]
        self._names = [f"{prefix}layer{layer}" for layer in range(1, len(neurons) + 1)]
        self.weights, self.biases = self._by_layer(values)
        self.weight_gradients, self.bias_gradients = self._by_layer(grad) if grad else ([], [])

    def start(self) -> None:
        """Draw weights that keep the activities' scale from layer to layer."""
        for W, neuron in zip(self.weights, self.neurons, strict=True):
            W.copy_(self.random.normal(*W.shape) * (neuron.gain / math.sqrt(W.shape[1])))

    def forward(
        self, x: Tensor, dropout: Tensor | None = None, noise: Tensor | None = None, *, sample: bool = True
    ) -> Pass:
        """Hidden activities get `noise` and `dropout`, each [R, 1, 1]. Stochastic neurons fire if they `sample`."""
        activities = Pass(inputs=[x], outputs=[], masks=[None])
        for W, b, neuron in zip(self.weights, self.biases, self.neurons, strict=True):
            y = linear(x, W, b, neuron.activation)  # y = f(x W + b)
            activities.outputs.append(y)
            if len(activities.outputs) < len(self.weights):
                sent = neuron.fire(y, self.random if sample else None) if neuron.fire else y
                x, mask = self.regularise(sent, dropout, noise)
                activities.inputs.append(x)
                activities.masks.append(mask)
        return activities

    def backward(self, activities: Pass, grad: Tensor, *, to_input: bool = False, learn: bool = True) -> Tensor:
        """From `grad`, the last layer's ∂E/∂z, fill in each ∂E/∂W and ∂E/∂b if asked to `learn`.

        Returns ∂E/∂x of the first layer, if the gradient is to go on `to_input`.
        """
        for layer in reversed(range(len(self.weights))):
            x, W = activities.inputs[layer], self.weights[layer]
            if learn:  # ∂E/∂W = xᵀ ∂E/∂z, and ∂E/∂b = Σ ∂E/∂z
                grad_weight(x, grad, self.weight_gradients[layer], sums=self.bias_gradients[layer])
            if layer > 0:  # ∂E/∂z of the layer below = f′(z) × (∂E/∂z Wᵀ)
                f, y = self.neurons[layer - 1].activation, activities.outputs[layer - 1]
                grad = grad_input(grad, W, f, y, activities.masks[layer])
            elif to_input:
                grad = grad_input(grad, W)
        return grad

    def tangent(self, activities: Pass, direction: Mapping[str, Tensor], dx: Tensor | None = None) -> Tensor:
        """How fast the last layer's z changes as the weights move along `direction`, and the input along `dx`."""
        for layer, (dW, db) in enumerate(zip(*self._by_layer(direction), strict=True)):
            dz = linear(activities.inputs[layer], dW, db)  # dz = x dW + db + dx W
            if dx is not None:
                mask = activities.masks[layer]
                dz.baddbmm_(dx if mask is None else dx * mask, self.weights[layer])
            # Every neuron's Jacobian is symmetric, so its backward rule serves going forward too.
            dx = self.neurons[layer].activation.backward(dz, activities.outputs[layer])
        return dz

    def regularise(self, x: Tensor, dropout: Tensor | None, noise: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """x after noise and then dropout, and the mask of that dropout."""
        if noise is not None:
            x = regularisers.add_noise(x, noise, self.random)
        if dropout is None:
            return x, None
        return regularisers.dropout(x, dropout, self.random)

    def __call__(self, x: Tensor) -> Tensor:
        return self.forward(x, sample=False).output

    def _by_layer(self, tensors: Mapping[str, Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [tensors[f"{name}.weights"] for name in self._names], [tensors[f"{name}.bias"] for name in self._names]


class DenseNet(Layers):
    """Layers with `parameters` of their own."""

    def __init__(self, model: Model[Any], name: str, sizes: Sequence[int], neurons: Sequence[str]) -> None:
        self.parameters = Parameters(model, name, layer_shapes(sizes))
        super().__init__(model.random, neurons, self.parameters.values, self.parameters.grad)
