"""The layers of a sigmoid belief net (lecture 13), and of the recognition net that runs the other way.

In both, a binary unit i is turned on by the states s_j of the layer that feeds it, and learns by the delta rule:

    p_i = σ(b_i + Σ_j s_j w_ji)
    Δw_ji ∝ s_j (s_i - p_i)

Level 0 is the data, and `weights[n]` joins levels n and n + 1. A list of states or of total inputs holds one tensor
for each level, as [R, samples, rows, units]. An axis of length 1 is shared.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

from torch import Tensor

from reverie.engine.backend.linear import grad_weight, linear
from reverie.engine.backend.logistic import log_probability_of
from reverie.engine.models.base import Model
from reverie.engine.models.belief.visible import VisibleLayer
from reverie.engine.models.rbm.units import Gaussian, Units
from reverie.engine.optim.parameters import Parameters


class DirectedNet:
    def __init__(
        self, model: Model[Any], name: str, sizes: Sequence[tuple[int, int]], others: Mapping[str, tuple[int, ...]]
    ) -> None:
        self.random = model.random
        shapes = dict(others)
        for number, (inputs, units) in enumerate(sizes, 1):
            shapes |= {f"layer{number}.weights": (inputs, units), f"layer{number}.bias": (1, units)}
        self.parameters = Parameters(model, name, shapes)
        self.weights = [self.parameters[f"layer{n + 1}.weights"] for n in range(len(sizes))]
        self.biases = [self.parameters[f"layer{n + 1}.bias"] for n in range(len(sizes))]

    def randomize(self) -> None:
        for weights in self.weights:
            weights.copy_(self.random.normal(*weights.shape) * (0.1 / math.sqrt(weights.shape[1])))

    def input(self, layer: int, s_j: Tensor) -> Tensor:
        """z_i = b_i + Σ_j s_j w_ji, so that p_i = σ(z_i)."""
        return linear(s_j.flatten(1, 2), self.weights[layer], self.biases[layer]).view(*s_j.shape[:3], -1)

    def delta_rule(self, layer: int, s_j: Tensor, s_i: Tensor, p_i: Tensor, shares: Tensor) -> None:
        """Set the layer's gradient to Σ share × s_j (p_i - s_i), over the samples and rows."""
        error = (p_i - s_i).mul_(shares)
        if s_j.shape[1] == 1 < error.shape[1]:
            error = error.sum(1, keepdim=True)
        grad_w = self.parameters.grad[f"layer{layer + 1}.weights"]
        grad_b = self.parameters.grad[f"layer{layer + 1}.bias"]
        grad_weight(s_j.flatten(1, 2), error.flatten(1, 2), grad_w, sums=grad_b)


class GenerativeNet(DirectedNet):
    """p(x, h), from the top down. With no `prior`, something else gives the top level its states."""

    def __init__(self, model: Model[Any], visible: Units, hidden: Sequence[int], *, prior: bool = True) -> None:
        others: dict[str, tuple[int, ...]] = {"prior_bias": (1, hidden[-1])} if prior else {}
        if any(isinstance(units, Gaussian) for units, _ in visible.pieces()):
            others["log_variance"] = (1, len(visible))
        super().__init__(model, "generative", [(up, down) for down, up in pairwise([len(visible), *hidden])], others)
        self.visible = VisibleLayer(visible, self.parameters.values.get("log_variance"))
        self.has_prior = prior

    @property
    def prior(self) -> Tensor:
        return self.parameters["prior_bias"]

    def inputs(self, states: Sequence[Tensor]) -> list[Tensor]:
        """What each level gets from the one above it. The top level gets only its biases."""
        below = [self.input(layer, above) for layer, above in enumerate(states[1:])]
        return [*below, self.prior[:, None]] if self.has_prior else below

    def log_joint(self, states: Sequence[Tensor], inputs: Sequence[Tensor], known: Tensor | None = None) -> Tensor:
        """log p(x, h), as [R, samples, rows]."""
        hidden = (log_probability_of(s, z) for s, z in zip(states[1:], inputs[1:], strict=True))
        return sum(hidden, self.visible.log_probability(states[0], inputs[0], known))

    def descend(self, top: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Draw each hidden level from the one above. Return the total input to the data, and the hidden states."""
        hidden = [top]
        for layer in reversed(range(1, len(self.weights))):
            hidden.insert(0, self.random.bernoulli(self.input(layer, hidden[0]).sigmoid_()))
        return self.input(0, hidden[0]), hidden

    def dream(self, rows: int) -> tuple[Tensor, list[Tensor]]:
        """Descend from states that are drawn from the prior."""
        return self.descend(self.random.bernoulli(self.prior.sigmoid()[:, None].expand(-1, 1, rows, -1)))

    def learn(self, states: Sequence[Tensor], inputs: Sequence[Tensor], shares: Tensor, known: Tensor | None) -> None:
        """Set the gradient of -Σ share × log p(x, h), for `shares` [R, samples, rows, 1]."""
        grad = self.parameters.grad
        x = states[0]
        mean = self.visible.mean(inputs[0], x)
        x_shares = shares if known is None else shares * known
        if "log_variance" in grad:
            grad["log_variance"].copy_((self.visible.grad_log_variance(x, mean) * x_shares).sum((1, 2))[:, None])
            x_shares = x_shares / self.visible.variance()
        self.delta_rule(0, states[1], x, mean, x_shares)
        for layer in range(1, len(self.weights)):
            self.delta_rule(layer, states[layer + 1], states[layer], inputs[layer].sigmoid(), shares)
        if self.has_prior:
            grad["prior_bias"].copy_(((inputs[-1].sigmoid() - states[-1]) * shares).sum((1, 2))[:, None])


class RecognitionNet(DirectedNet):
    """q(h | x), from the bottom up. Within a level it treats the causes as independent, which they are not."""

    def __init__(self, model: Model[Any], visible: int, hidden: Sequence[int]) -> None:
        super().__init__(model, "recognition", list(pairwise([visible, *hidden])), {})

    def inputs(self, states: Sequence[Tensor]) -> list[Tensor]:
        """What each hidden level gets from the one below it."""
        return [self.input(layer, below) for layer, below in enumerate(states[:-1])]

    def ascend(self, x: Tensor, samples: int = 1, first: Tensor | None = None) -> tuple[list[Tensor], list[Tensor]]:
        """Draw explanations of x. Return the states of every level, and the inputs to the hidden ones.

        The `first` of those inputs depends on x alone, so it can be given.
        """
        states = [x]
        inputs = [self.input(0, x) if first is None else first]
        for layer in range(len(self.weights)):
            if layer > 0:
                inputs.append(self.input(layer, states[-1]))
            states.append(self.random.bernoulli(inputs[-1].sigmoid().expand(-1, samples, -1, -1)))
        return states, inputs

    def means(self, x: Tensor) -> list[Tensor]:
        """Each hidden level's probabilities, when those are passed up in place of states."""
        levels = [x]
        for layer in range(len(self.weights)):
            levels.append(self.input(layer, levels[-1]).sigmoid_())
        return levels[1:]

    def log_probability(self, states: Sequence[Tensor], inputs: Sequence[Tensor]) -> Tensor:
        """log q(h | x), as [R, samples, rows]."""
        terms = [log_probability_of(s, z) for s, z in zip(states[1:], inputs, strict=True)]
        return sum(terms[1:], terms[0])

    def learn(self, states: Sequence[Tensor], inputs: Sequence[Tensor], shares: Tensor) -> None:
        """Set the gradient of -Σ share × log q(h | x)."""
        for layer, z in enumerate(inputs):
            self.delta_rule(layer, states[layer], states[layer + 1], z.sigmoid(), shares)


def row_shares(x: Tensor, weight: Tensor | None) -> Tensor:
    """Each row's share in a mean over the batch x [R, rows, ...], as [R, 1, rows, 1]."""
    shares = x.new_ones(x.shape[:2]) if weight is None else weight
    return shares[:, None, :, None] / x.shape[1]
