"""Between encoded rows x and the states of the visible units: v = (x − mean) / σ.

For a Gaussian unit, σ is the standard deviation of its noise, and is learned. That lets the machine keep unit variance,
and so one stable learning rate, whatever the scale of the data. A spin is 2x − 1, and other units are unchanged.
"""

import dataclasses
import math

import torch
from torch import Tensor

from reverie.engine.backend.outer import mean
from reverie.engine.models.rbm.rbm import RBM, States
from reverie.engine.models.rbm.units import Gaussian, Spin
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Owner, Parameters

_FIRST_NOISE = 0.7


class Scaling:
    def __init__(self, owner: Owner, rbm: RBM, least_noise: float) -> None:
        self.rbm = rbm
        size = len(rbm.visible)
        spans = [span for units, span in rbm.visible.pieces() if isinstance(units, Gaussian)]
        self.is_learned = bool(spans)
        if not self.is_learned:
            return
        self.is_gaussian = owner.zeros(size)
        for span in spans:
            self.is_gaussian[span] = 1
        self.data_mean = rbm.keep("scale.centre", 1, size)
        self.data_std = rbm.keep("scale.spread", 1, size)
        self.parameters = Parameters(owner, "scale", {"log_noise": (1, size)})
        self.log_noise = self.parameters["log_noise"]  # log(σ / data_std)
        self.least_log_noise = math.log(least_noise)
        self.optimizer = Optimizer(
            self.parameters, lambda train: dataclasses.replace(train, weight_decay=0, l1_decay=0, max_norm=0)
        )

    def start(self, x: Tensor, is_picture: bool) -> None:
        if self.is_learned:
            variance = x.var(0, correction=0)
            variance = variance.mean() if is_picture else variance  # A picture's corners hardly vary.
            self.data_mean.copy_(x.mean(0) * self.is_gaussian)
            self.data_std.copy_(torch.where(variance * self.is_gaussian > 1e-12, variance.sqrt(), 1))
            self.log_noise.copy_(self.is_gaussian * max(self.least_log_noise, math.log(_FIRST_NOISE)))

    @property
    def sigma(self) -> Tensor:
        return self.data_std * self.log_noise.exp()

    def to_units(self, x: Tensor) -> Tensor:
        if self.is_learned:
            return (x - self.data_mean).div_(self.sigma)
        return 2 * x - 1 if isinstance(self.rbm.visible, Spin) else x

    def from_units(self, v: Tensor) -> Tensor:
        if self.is_learned:
            return torch.addcmul(self.data_mean, v, self.sigma)
        return (v + 1) / 2 if isinstance(self.rbm.visible, Spin) else v

    def log_jacobian(self) -> Tensor | float:
        """Turns a log-density over the units into one over encoded rows."""
        return -self.sigma.log().sum(-1) if self.is_learned else 0.0

    def learn(self, data: States) -> None:
        """∂(−log p)/∂ log σ = ⟨1 − v (v − a − W h)⟩ data. The model's own mean of that is exactly 0."""
        by_row = self.rbm.visible_input(data.h).sub_(data.v).mul_(data.v).add_(1)
        torch.mul(mean(by_row, data.weight), self.is_gaussian, out=self.parameters.grad["log_noise"])
        self.optimizer.step()
        self.log_noise.clamp_(min=self.least_log_noise)

    def export(self) -> dict[str, Tensor]:
        """The weights for encoded rows x, with Σ x² / (2 visible_variance) as the only other term of the energy."""
        weights, a, b = self.rbm.weights[0], self.rbm.visible_bias[0, 0], self.rbm.hidden_bias[0, 0]
        if not self.is_learned:
            return {"weights": weights, "visible_bias": a, "hidden_bias": b}
        centre, sigma = self.data_mean[0, 0], self.sigma[0, 0]
        weights = weights / sigma[:, None]
        return {
            "weights": weights,
            "visible_bias": (a + centre / sigma) / sigma,
            "hidden_bias": b - centre @ weights,
            "visible_variance": torch.where(self.is_gaussian > 0, sigma.square(), math.inf),
        }
