"""The deep Boltzmann machine (Salakhutdinov and Hinton 2009; lectures 12 and 16): layers joined by undirected weights.

With two hidden layers:

    E(v, h₁, h₂) = −v·a − h₁·b₁ − h₂·b₂ − vᵀ W₁ h₁ − h₁ᵀ W₂ h₂      the energy, with p ∝ exp(−E)
    p(h₁ = 1 | v, h₂) = σ(b₁ + vᵀ W₁ + W₂ h₂)                      a layer hears from below and from above
    μ₁ ← σ(b₁ + vᵀ W₁ + W₂ μ₂),  μ₂ ← σ(b₂ + μ₁ᵀ W₂)               mean-field inference
    log p(v) ≥ −E(v, μ) + H(μ) − log Z                             the variational bound, where H is the entropy
    ΔW = ε (⟨s sᵀ⟩ mean field − ⟨s sᵀ⟩ persistent chains)           the learning rule, for each pair of layers

The energy is the sum of those of the RBMs that it is pretrained as, so a middle layer's bias is the sum of two.
A state is a list of layers [R, rows, units], from the visible one up.
"""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor
from torch.special import entr

from reverie.engine.backend.linear import linear
from reverie.engine.models.rbm.rbm import RBM, Grad, States, dot

Layers = list[Tensor]


class DoubledRBM(RBM):
    """An RBM in pretraining. A layer that will hear from two sides has only one yet, so that one counts twice."""

    up_gain = 1
    down_gain = 1

    def start(self, data: Tensor, std: float = 0.01, hidden_bias: float = 0.0) -> None:
        super().start(data, std / max(self.up_gain, self.down_gain), hidden_bias)
        self.shift_biases(1)
        self.hidden_bias.div_(self.up_gain)
        self.visible_bias.div_(self.down_gain)
        self.shift_biases(-1)

    def hidden_input(self, v: Tensor) -> Tensor:
        return super().hidden_input(v).mul_(self.up_gain)

    def visible_input(self, h: Tensor) -> Tensor:
        return super().visible_input(h).mul_(self.down_gain)


class DBM:
    def __init__(self, rbms: Sequence[RBM]) -> None:
        self.rbms = rbms
        self.units = [rbms[0].visible, *(rbm.hidden for rbm in rbms)]
        self.top = len(rbms)
        self.random = rbms[0].random

    def energy(self, s: Layers) -> Tensor:
        """E, as [R, rows]. It is linear in each layer, so at the means μ it is the expected energy."""
        terms = [
            dot(s[n], rbm.visible_bias) + (s[n + 1] * self.from_below(s, n + 1)).sum(-1)
            for n, rbm in enumerate(self.rbms)
        ]
        return -torch.stack(terms).sum(0)

    def from_below(self, s: Layers, layer: int) -> Tensor:
        rbm = self.rbms[layer - 1]
        return linear(s[layer - 1], rbm.weights, rbm.hidden_bias)

    def from_above(self, s: Layers, layer: int) -> Tensor:
        rbm = self.rbms[layer]
        return linear(s[layer + 1], rbm.weights.mT, rbm.visible_bias)

    def mean(self, s: Layers, layer: int) -> Tensor:
        """The mean of a layer, given its neighbours."""
        z = self.from_below(s, layer) if layer else self.from_above(s, layer)
        if 0 < layer < self.top:
            z += self.from_above(s, layer)
        return self.units[layer].mean(z)

    def biases(self) -> Layers:
        """a, b₁, b₂ and so on."""
        middle = [lower.hidden_bias + upper.visible_bias for lower, upper in pairwise(self.rbms)]
        return [self.rbms[0].visible_bias, *middle, self.rbms[-1].hidden_bias]

    def at_rest(self) -> Layers:
        """Each layer's mean activity in the data, as one row."""
        return [self.rbms[0].visible_offset, *(rbm.hidden_offset for rbm in self.rbms)]

    def mean_field(self, v: Tensor, sweeps: int, known: Tensor | None = None) -> Layers:
        """v and the means μ. The hidden layers start at rest, and each update can only raise the bound.

        Visible units that are not `known` are inferred too.
        """
        mu = [v, *self.at_rest()[1:]]
        from_data = self.from_below(mu, 1)  # It is the same in every sweep, unless some of v is inferred.
        for _ in range(sweeps):
            mu[1] = (from_data + self.from_above(mu, 1)).sigmoid_()
            for layer in range(2, self.top + 1):
                mu[layer] = self.mean(mu, layer)
            if known is not None:
                mu[0] = torch.where(known, v, self.mean(mu, 0))
                from_data = self.from_below(mu, 1)
        return mu

    def bound(self, mu: Layers) -> Tensor:
        """−E(v, μ) + H(μ), as [R, rows], which is at most log p(v) + log Z."""
        hidden = torch.cat(mu[1:], -1)
        entropy: Tensor = (entr(hidden) + entr(1 - hidden)).sum(-1)
        return entropy - self.energy(mu)

    def gibbs(self, s: Layers) -> Layers:
        """One step, from the means of the odd layers: draw those, then the even layers, and find the odd means again.

        No two layers of the same parity are neighbours, so each half is drawn all at once.
        """
        s = list(s)
        odd, even = range(1, self.top + 1, 2), range(0, self.top + 1, 2)
        for layer in odd:
            s[layer] = self.units[layer].draw(s[layer], self.random)
        for layer in even:
            s[layer] = self.units[layer].draw(self.mean(s, layer), self.random)
        for layer in odd:
            s[layer] = self.mean(s, layer)
        return s

    def grads(self, data: Layers, model: Layers, weight: Tensor | None = None) -> list[Grad]:
        """The gradient of minus the bound, for each pair of layers. Each row of data has a `weight` [R, rows]."""
        chain_weight = None if weight is None else weight.mean(1, keepdim=True).expand(model[0].shape[:2])
        return [
            rbm.grad(States(data[n], data[n + 1], weight), States(model[n], model[n + 1], chain_weight))
            for n, rbm in enumerate(self.rbms)
        ]
