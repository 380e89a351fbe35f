"""The mathematics of a sigmoid belief net, and of the recognition net that runs the other way.

In both, a binary unit comes on with chance p = σ(b + Σ s_j w_j), given the states s_j of the layer that feeds it.
Once every unit has a state, both learn by the delta rule:

    Δw_ji ∝ s_j (s_i - p_i).

Level 0 is the data and the last level is the top. A list of states or of total inputs holds one tensor a level,
as [R, samples, rows, units]; an axis of length 1 is shared.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.activations import Activation, identity, sigmoid
from reverie.engine.backend.linear import grad_weight, linear
from reverie.engine.backend.logistic import log_probability_of
from reverie.engine.models.base import Model
from reverie.engine.models.belief.visible import Visible
from reverie.engine.models.rbm.units import Gaussian, Units
from reverie.engine.optim.parameters import Parameters


class _Connections:
    """`weights[i]` joins levels i and i + 1."""

    def __init__(
        self, model: Model[Any], name: str, pairs: Sequence[tuple[int, int]], more: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.random, self._layers = model.random, [f"layer{number + 1}" for number in range(len(pairs))]
        shapes = dict(more)
        for layer, (inputs, units) in zip(self._layers, pairs, strict=True):
            shapes |= {f"{layer}.weights": (inputs, units), f"{layer}.bias": (1, units)}
        self.parameters = Parameters(model, name, shapes)
        self.weights = [self.parameters[f"{layer}.weights"] for layer in self._layers]
        self.biases = [self.parameters[f"{layer}.bias"] for layer in self._layers]

    def randomize(self, spread: float) -> None:
        for weights in self.weights:
            weights.copy_(self.random.normal(*weights.shape) * (spread / math.sqrt(weights.shape[1])))

    def input(self, layer: int, source: Tensor, activation: Activation = identity) -> Tensor:
        """b + Σ s_j w_j, or what a `neuron` makes of that."""
        z = linear(source.flatten(1, 2), self.weights[layer], self.biases[layer], activation)
        return z.view(*source.shape[:3], -1)

    def probabilities(self, layer: int, source: Tensor) -> Tensor:
        """σ(b + Σ s_j w_j)"""
        return self.input(layer, source, sigmoid)

    def _delta_rule(self, layer: int, source: Tensor, error: Tensor) -> None:
        """Fill the gradient with s_j (p_i - s_i), given each weighted `error` p_i - s_i."""
        gradient, name = self.parameters.grad, self._layers[layer]
        if source.shape[1] < error.shape[1]:
            error = error.sum(1, keepdim=True)
        grad_weight(
            source.flatten(1, 2), error.flatten(1, 2), gradient[f"{name}.weights"], sums=gradient[f"{name}.bias"]
        )


class Generative(_Connections):
    """p(x, h), from the top down. With no `prior`, something else gives the top level its states."""

    def __init__(self, model: Model[Any], visible: Units, hidden: Sequence[int], *, prior: bool = True) -> None:
        more: dict[str, tuple[int, ...]] = {"prior_bias": (1, hidden[-1])} if prior else {}
        if any(isinstance(part, Gaussian) for part, _ in visible.pieces()):
            more["log_variance"] = (1, len(visible))
        super().__init__(model, "generative", [(up, down) for down, up in pairwise([len(visible), *hidden])], more)
        self.visible = Visible(visible, self.parameters.values.get("log_variance"))
        self.prior = self.parameters.values.get("prior_bias")

    def inputs(self, states: Sequence[Tensor]) -> list[Tensor]:
        """What each level gets from the one above it; for the top level, its biases."""
        below = [self.input(layer, above) for layer, above in enumerate(states[1:])]
        return below if self.prior is None else [*below, self.prior[:, None]]

    def log_joint(self, states: Sequence[Tensor], inputs: Sequence[Tensor], known: Tensor | None = None) -> Tensor:
        """log p(x, h), as [R, samples, rows]."""
        hidden = (log_probability_of(s, z) for s, z in zip(states[1:], inputs[1:], strict=False))
        return sum(hidden, self.visible.log_probability(states[0], inputs[0], known))

    def descend(self, top: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Draw each hidden level from the one above. Returns the input to the data, and the hidden states."""
        hidden = [top]
        for layer in range(len(self.weights) - 1, 0, -1):
            hidden.insert(0, self.random.bernoulli(self.probabilities(layer, hidden[0])))
        return self.input(0, hidden[0]), hidden

    def draw_top(self, rows: int) -> Tensor:
        assert self.prior is not None
        return self.random.bernoulli(self.prior.sigmoid()[:, None].expand(-1, 1, rows, -1))

    def learn(self, states: Sequence[Tensor], inputs: Sequence[Tensor], shares: Tensor, known: Tensor | None) -> None:
        """Fill the gradient of -Σ share × log p(x, h), for `shares` [R, samples, rows, 1]."""
        gradient = self.parameters.grad
        grad, spread = self.visible.grads(states[0], inputs[0], known)
        errors = [grad, *(z.sigmoid() - s for s, z in zip(states[1:], inputs[1:], strict=False))]
        for layer, above in enumerate(states[1:]):
            self._delta_rule(layer, above, errors[layer].mul_(shares))
        if self.prior is not None:
            torch.sum((errors[-1] * shares).flatten(1, 2), 1, keepdim=True, out=gradient["prior_bias"])
        if spread is not None:
            torch.sum((spread * shares).flatten(1, 2), 1, keepdim=True, out=gradient["log_variance"])


class Recognition(_Connections):
    """q(h | x), from the bottom up. Within a level it treats the causes as independent, which they are not."""

    def __init__(self, model: Model[Any], visible: int, hidden: Sequence[int]) -> None:
        super().__init__(model, "recognition", list(pairwise([visible, *hidden])), {})

    def inputs(self, states: Sequence[Tensor]) -> list[Tensor]:
        """What each hidden level gets from the one below it."""
        return [self.input(layer, below) for layer, below in enumerate(states[:-1])]

    def ascend(self, x: Tensor, samples: int = 1, first: Tensor | None = None) -> tuple[list[Tensor], list[Tensor]]:
        """Draw explanations of x. Returns the states of every level, and the inputs to the hidden ones.

        The `first` of those inputs depends on x alone, so it can be given.
        """
        states, inputs = [x], []
        for layer in range(len(self.weights)):
            inputs.append(self.input(layer, states[-1]) if layer or first is None else first)
            states.append(self.random.bernoulli(inputs[-1].sigmoid().expand(-1, samples, -1, -1)))
        return states, inputs

    def means(self, x: Tensor) -> list[Tensor]:
        """Each hidden level's chances, when chances and not states are passed up."""
        levels = [x]
        for layer in range(len(self.weights)):
            levels.append(self.probabilities(layer, levels[-1]))
        return levels[1:]

    def log_probability(self, states: Sequence[Tensor], inputs: Sequence[Tensor]) -> Tensor:
        """log q(h | x), as [R, samples, rows]."""
        terms = [log_probability_of(s, z) for s, z in zip(states[1:], inputs, strict=True)]
        return sum(terms[1:], terms[0])

    def learn(self, states: Sequence[Tensor], inputs: Sequence[Tensor], shares: Tensor) -> None:
        """Fill the gradient of -Σ share × log q(h | x)."""
        for layer, z in enumerate(inputs):
            self._delta_rule(layer, states[layer], (z.sigmoid() - states[layer + 1]).mul_(shares))


def row_shares(x: Tensor, weight: Tensor | None) -> Tensor:
    """Each row's part in a mean over the batch x [R, rows, ...], as [R, 1, rows, 1]."""
    shares = x.new_ones(x.shape[:2]) if weight is None else weight
    return shares[:, None, :, None] / x.shape[1]
