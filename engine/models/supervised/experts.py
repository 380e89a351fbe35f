"""The mixture of experts (Jacobs, Jordan, Nowlan and Hinton 1991).

A gating net gives each expert i a share p_i of each case, and the loss is −log Σ p_i exp(−E_i). Each expert is judged
alone, and learns most from the cases that it already does best on, so the experts specialise.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from reverie.engine.data.dataset import Encoding
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.dense import NEURONS, Layers, Pass, layer_shapes
from reverie.engine.models.supervised.network import Network
from reverie.engine.models.supervised.outputs import Output
from reverie.engine.models.supervised.settings import ExpertsSettings
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.optim.parameters import Parameters
from reverie.engine.views import Bars, Curve, Line, View

_LEAST_VARIANCE = 1e-3
"""Without a floor, an expert that fits a few cases exactly would have an infinite likelihood."""


class Mixture(Output):
    """z holds the gate's logits, then each expert's units. For real targets, each expert's last unit sets its noise."""

    def __init__(self, encoding: Encoding, expert: Output, count: int) -> None:
        super().__init__(encoding, expert.neuron)
        self.expert, self.experts = expert, count
        self.width = expert.units + (not self.classes)
        self.units = count * (1 + self.width)

    def splits(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The gate's [..., experts], and the experts' [..., experts, width]."""
        return z[..., : self.experts], z[..., self.experts :].unflatten(-1, (self.experts, self.width))

    def loss(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        log_p, log_joint, grads = self._judge(z, target)
        h = log_joint.softmax(-1)  # Each expert's responsibility for the case.
        return -log_joint.logsumexp(-1), torch.cat([log_p.exp() - h, (h[..., None] * grads).flatten(-2)], -1)

    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        """With the responsibilities held fixed, as in EM. That bounds the true curvature from above."""
        (gate, own), (d_gate, d_own) = self.splits(z), self.splits(dz)
        if self.classes:
            curved = self.expert.curvature(own, self._for_each(target), d_own)
        else:
            curved = torch.cat([d_own[..., :-1] / _variance(own), d_own[..., -1:] * self.expert.units / 2], -1)
        h = self._judge(z, target)[1].softmax(-1)
        return torch.cat(
            [NEURONS["softmax"].activation.backward(d_gate, gate.softmax(-1)), (h[..., None] * curved).flatten(-2)], -1
        )

    def answers(self, z: Tensor) -> Tensor:
        """Of each expert."""
        return self.expert.answer(self.splits(z)[1][..., : self.expert.units])

    def answer(self, z: Tensor) -> Tensor:
        return (self.splits(z)[0].softmax(-1)[..., None] * self.answers(z)).sum(-2)

    def _judge(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """log p_i, then log p_i − E_i, then ∂E_i/∂z."""
        gate, own = self.splits(z)
        losses, grads = self.expert.loss(own[..., : self.expert.units], self._for_each(target))
        if not self.classes:  # E_i is the negative log of a Gaussian's density.
            variance, half = _variance(own), self.expert.units / 2
            scaled = losses[..., None] / variance
            grads = torch.cat([grads / variance, (half - scaled) * (1 - _LEAST_VARIANCE / variance)], -1)
            losses = (scaled + half * (2 * math.pi * variance).log())[..., 0]
        log_p = gate.log_softmax(-1)
        return log_p, log_p - losses, grads

    def _for_each(self, target: Tensor) -> Tensor:
        return target[..., None].expand(*target.shape, self.experts) if self.classes else target[..., None, :]


def _variance(own: Tensor) -> Tensor:
    return own[..., -1:].clamp(max=30).exp() + _LEAST_VARIANCE


@dataclass
class PanelPass:
    passes: list[Pass]
    output: Tensor


class Panel:
    """The gating net and the experts, side by side on the same input."""

    def __init__(self, model: "MixtureOfExperts", mixture: Mixture) -> None:
        config, features = model.config, model.coding.features
        sizes = {"gate.": (features, *config.gate_hidden, config.experts)}
        sizes |= {f"expert{i + 1}.": (features, *config.hidden, mixture.width) for i in range(config.experts)}
        shapes = {key: shape for prefix, each in sizes.items() for key, shape in layer_shapes(each, prefix).items()}
        self.parameters = p = Parameters(model, "", shapes)
        self.nets = [
            Layers(model.random, [config.neuron] * (len(each) - 2) + ["linear"], p.values, p.grad, prefix)
            for prefix, each in sizes.items()
        ]
        self._widths = [each[-1] for each in sizes.values()]

    def start(self) -> None:
        for net in self.nets:
            net.start()
        for expert in self.nets[1:]:  # No expert starts so far ahead that it takes every case.
            expert.weights[-1].mul_(0.1)

    def forward(self, x: Tensor, dropout: Tensor | None = None, noise: Tensor | None = None) -> PanelPass:
        passes = [net.forward(x, dropout, noise) for net in self.nets]
        return PanelPass(passes, torch.cat([done.output for done in passes], -1))

    def backward(self, done: PanelPass, grad: Tensor) -> None:
        for net, own, part in zip(self.nets, done.passes, grad.split_with_sizes(self._widths, -1), strict=True):
            net.backward(own, part)

    def tangent(self, done: PanelPass, direction: Mapping[str, Tensor]) -> Tensor:
        return torch.cat([net.tangent(own, direction) for net, own in zip(self.nets, done.passes, strict=True)], -1)

    def __call__(self, x: Tensor) -> Tensor:
        return torch.cat([net(x) for net in self.nets], -1)


class MixtureOfExperts(Network[ExpertsSettings]):
    schema = ExpertsSettings
    net: Panel
    output: Mixture

    def build(self) -> Panel:
        self.output = Mixture(self.coding, self.output, self.config.experts)
        return Panel(self, self.output)

    def encode(self, x: Tensor) -> Tensor:
        """The gate's share for each expert."""
        return self.net.nets[0](self.replicate(x))[0].softmax(-1)

    def views(self) -> Sequence[Showing]:
        first = ("territory", "regions", "fit") if self.coding.features <= 2 else ()
        return sorted(super().views(), key=lambda showing: first.index(showing.name) if showing.name in first else 3)

    def own_views(self, gallery: PredictionViews) -> Sequence[Showing]:
        names = tuple(f"expert {number + 1}" for number in range(self.config.experts))

        def territory() -> View:
            if self.coding.features == 1:
                return self._own_stretches(gallery, names)
            cases = self.shown_cases().x
            return gallery.plane.scatter(cases, self.encode(cases).argmax(1), names, self.encode(gallery.plane.grid))

        def shares() -> Bars:
            return Bars(names, to_array(self.encode(self.shown_cases().x).mean(0)))

        return [
            Showing("territory", territory, caption="Where the gate trusts each expert."),
            Showing("shares", shares, caption="Each expert's share of the training cases."),
            *super().own_views(gallery),
        ]

    def _own_stretches(self, gallery: PredictionViews, names: Sequence[str]) -> Curve:
        """Each expert's curve, drawn only where it is in charge."""

        def alone(expert: int, x: Tensor) -> Prediction:
            return Prediction(self.output.answers(self.net(self.replicate(x))[0])[:, expert])

        curves = gallery.fit({name: partial(alone, expert) for expert, name in enumerate(names)})
        (*whole, cases), in_charge = curves.lines, to_array(self.encode(gallery.line).argmax(1))
        lines = (Line(line.name, line.x[in_charge == i], line.y[in_charge == i]) for i, line in enumerate(whole))
        return Curve((*lines, cases), curves.x_label)
