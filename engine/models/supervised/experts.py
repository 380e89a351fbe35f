"""The mixture of experts (Jacobs, Jordan, Nowlan and Hinton 1991; lecture 10).

    gate              p = softmax(z_gate)               the share of the case that each expert i is given
    loss              E = −log Σ pᵢ exp(−Eᵢ)            Eᵢ is expert i's own loss
    responsibility    hᵢ ∝ pᵢ exp(−Eᵢ)
    gradients         ∂E/∂z_gate = p − h,  ∂E/∂zᵢ = hᵢ ∂Eᵢ/∂zᵢ

Each expert is judged alone, and learns most from the cases that it already does best on, so the experts specialise.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from reverie.engine.backend.activations import softmax
from reverie.engine.backend.losses import logsumexp
from reverie.engine.models.base import Showing
from reverie.engine.models.dense import Layers, Pass, ending_in_linear, layer_shapes
from reverie.engine.models.supervised import net_views
from reverie.engine.models.supervised.backprop import hidden_activities
from reverie.engine.models.supervised.mlp import MLP
from reverie.engine.models.supervised.settings import ExpertsSettings
from reverie.engine.optim.parameters import Parameters

_LEAST_VARIANCE = 1e-3
"""Without a floor, an expert that fits a few cases exactly would have an infinite likelihood."""


@dataclass
class ExpertsPass(Pass):
    """Its output z holds the gate's logits, and then each expert's units."""

    of_nets: list[Pass]


class MixtureOfExperts(MLP[ExpertsSettings]):
    schema = ExpertsSettings

    # Parameters.

    def build(self) -> None:
        config, features = self.config, self.coding.features
        # For a real target, an expert has one more unit, which gives the variance of its noise.
        width = self.output.units if self.coding.classes else self.output.units + 1
        sizes = {"gate.": (features, *config.gate_hidden, config.experts)}
        sizes |= {f"expert{i}.": (features, *config.hidden, width) for i in range(1, config.experts + 1)}
        shapes = {key: shape for prefix in sizes for key, shape in layer_shapes(sizes[prefix], prefix).items()}
        params = self.params = Parameters(self, "", shapes)
        self.nets = {
            prefix: Layers(self.random, ending_in_linear(config.neuron, each[1:-1]), params.values, params.grad, prefix)
            for prefix, each in sizes.items()
        }
        self.net, *self.experts = self.nets.values()
        self._widths = [each[-1] for each in sizes.values()]

    def initialise(self) -> None:
        for net in self.nets.values():
            net.start()
        for expert in self.experts:  # No expert starts so far ahead that it takes every case.
            expert.weights[-1].mul_(0.1)

    # Equations. The step is the MLP's.

    def forward(self, x: Tensor, *, training: bool = False) -> ExpertsPass:
        noises = (self.noise("dropout"), self.noise("activity_noise")) if training else (None, None)
        passes = [net.forward(x, *noises, sample=training) for net in self.nets.values()]
        z = torch.cat([each.output for each in passes], -1)
        return ExpertsPass(inputs=[x], outputs=[z], masks=[None], of_nets=passes)

    def split(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The gate's logits [..., experts], and the experts' units [..., experts, width]."""
        count = self.config.experts
        return z[..., :count], z[..., count:].unflatten(-1, (count, -1))

    def expert_loss(self, z_experts: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Eᵢ [R, rows, experts] and ∂Eᵢ/∂zᵢ. For a real target, Eᵢ is the negative log of a Gaussian's density."""
        if self.coding.classes:
            return self.output.loss(z_experts, target[:, :, None])
        half_squares, grad_mean = self.output.loss(z_experts[..., :-1], target[:, :, None])
        variance = _variance(z_experts)
        scaled = half_squares[..., None] / variance
        half_units = self.output.units / 2
        losses = scaled + half_units * (2 * math.pi * variance).log()
        grad_variance = (half_units - scaled) * (1 - _LEAST_VARIANCE / variance)
        return losses[..., 0], torch.cat([grad_mean / variance, grad_variance], -1)

    def loss(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        z_gate, z_experts = self.split(z)
        expert_losses, expert_grads = self.expert_loss(z_experts, target)
        log_normaliser, p = logsumexp(z_gate)
        log_joint, h = logsumexp(z_gate - expert_losses)
        grad = torch.cat([p.sub_(h), expert_grads.mul_(h[..., None]).flatten(-2)], -1)
        return log_normaliser.sub_(log_joint), grad

    def backward(self, activities: ExpertsPass, grad: Tensor) -> None:  # type: ignore[override]
        grads = grad.split_with_sizes(self._widths, -1)
        for net, own, own_grad in zip(self.nets.values(), activities.of_nets, grads, strict=True):
            net.backward(own, own_grad)

    def tangent(self, activities: ExpertsPass, direction: Mapping[str, Tensor]) -> Tensor:  # type: ignore[override]
        pairs = zip(self.nets.values(), activities.of_nets, strict=True)
        return torch.cat([net.tangent(own, direction) for net, own in pairs], -1)

    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        """The responsibilities are held fixed, as in EM. That bounds the true curvature from above."""
        z_gate, z_experts = self.split(z)
        dz_gate, dz_experts = self.split(dz)
        if self.coding.classes:
            own = self.output.curvature(z_experts, target[:, :, None], dz_experts)
        else:
            of_mean = dz_experts[..., :-1] / _variance(z_experts)
            own = torch.cat([of_mean, dz_experts[..., -1:] * self.output.units / 2], -1)
        h = softmax(z_gate - self.expert_loss(z_experts, target)[0])
        return torch.cat([softmax.backward(dz_gate, softmax(z_gate)), (h[..., None] * own).flatten(-2)], -1)

    # Answers.

    def expert_answers(self, z: Tensor) -> Tensor:
        return self.output.answer(self.split(z)[1][..., : self.output.units])

    def answer(self, z: Tensor) -> Tensor:
        """y = Σ pᵢ yᵢ"""
        p = softmax(self.split(z)[0])
        return (p[..., None] * self.expert_answers(z)).sum(-2)

    def encode(self, x: Tensor) -> Tensor:
        """The gate's share for each expert."""
        return softmax(self.split(self.forward(self.replicate(x)).output[0])[0])

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        passes = zip(self.nets, self.forward(self.replicate(x)).of_nets, strict=True)
        return {name: y for prefix, own in passes for name, y in hidden_activities(own, prefix).items()}

    def views(self) -> Sequence[Showing]:
        return net_views.of_experts(self)


def _variance(z_experts: Tensor) -> Tensor:
    return z_experts[..., -1:].clamp(max=30).exp() + _LEAST_VARIANCE
