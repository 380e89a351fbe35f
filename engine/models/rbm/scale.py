"""Between coded rows and the states of the visible units: v = (x - centre) / deviation.

For a Gaussian unit the deviation is that of its noise, and is learned. That lets the machine keep unit variance, and
so one stable learning rate, whatever the scale of the data. A spin has 0.5 for both, and other units are unchanged.
"""

import dataclasses
import math
from typing import Any

import torch
from torch import Tensor

from reverie.engine.models.base import Model
from reverie.engine.models.rbm.restricted import Restricted
from reverie.engine.models.rbm.units import Gaussian, Spin
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Parameters

_FIRST_NOISE = 0.7


class Scale:
    def __init__(self, model: Model[Any], machine: Restricted, least_noise: float) -> None:
        self.machine, self._pictures, self._floor = machine, bool(model.coding.picture), math.log(least_noise)
        size = len(machine.visible)
        self._gaussian, self._spin = model.zeros(size), isinstance(machine.visible, Spin)
        spans = [span for units, span in machine.visible.pieces() if isinstance(units, Gaussian)]
        for span in spans:
            self._gaussian[span] = 1
        self.learned = bool(spans)
        if self.learned:
            self._centre, self._spread = (
                model.keep(f"scale.{name}", model.zeros(model.replicas, 1, size)) for name in ("centre", "spread")
            )
            self._parameters = Parameters(model, "scale", {"log_noise": (1, size)})
            self._log_noise = self._parameters["log_noise"]
            """As a share of the data's own spread."""
            self._slope = self._parameters.grad["log_noise"]
            self._optimizer = Optimizer(
                self._parameters, lambda train: dataclasses.replace(train, weight_decay=0, l1_decay=0, max_norm=0)
            )

    def start(self, x: Tensor) -> None:
        if self.learned:
            variance = x.var(0, correction=0)
            variance = variance.mean() if self._pictures else variance  # A picture's corners hardly vary.
            self._centre.copy_(x.mean(0) * self._gaussian)
            self._spread.copy_(torch.where(variance * self._gaussian > 1e-12, variance.sqrt(), 1))
            self._log_noise.copy_(self._gaussian * max(self._floor, math.log(_FIRST_NOISE)))

    @property
    def deviation(self) -> Tensor:
        return self._spread * self._log_noise.exp()

    def to_units(self, x: Tensor) -> Tensor:
        if self.learned:
            return (x - self._centre).div_(self.deviation)
        return 2 * x - 1 if self._spin else x

    def from_units(self, v: Tensor) -> Tensor:
        if self.learned:
            return torch.addcmul(self._centre, v, self.deviation)
        return (v + 1) / 2 if self._spin else v

    def log_jacobian(self) -> Tensor | float:
        """Turns a log-density over the units into one over coded rows."""
        return -self.deviation.log().sum(-1) if self.learned else 0.0

    def learn(self, v: Tensor, h: Tensor, weight: Tensor | None) -> None:
        """∂(-log p)/∂ log σ = 1 - ⟨v (v - a - W h)⟩ data. The model's own average of that product is exactly 1."""
        slack = self.machine.visible_input(h).sub_(v).mul_(v).add_(1)
        slack = slack if weight is None else slack.mul_(weight[..., None])
        torch.mean(slack, 1, keepdim=True, out=self._slope).mul_(self._gaussian)
        self._optimizer.step()
        self._log_noise.clamp_(min=self._floor)

    def export(self) -> dict[str, Tensor]:
        """The weights for coded rows x, with Σ x² / (2 visible_variance) as the only other term of the energy."""
        machine = self.machine
        weights, a, b = machine.weights[0], machine.visible_bias[0, 0], machine.hidden_bias[0, 0]
        if not self.learned:
            return {"weights": weights, "visible_bias": a, "hidden_bias": b}
        centre, deviation = self._centre[0, 0], self.deviation[0, 0]
        weights = weights / deviation[:, None]
        return {
            "weights": weights,
            "visible_bias": (a + centre / deviation) / deviation,
            "hidden_bias": b - centre @ weights,
            "visible_variance": torch.where(self._gaussian > 0, deviation.square(), math.inf),
        }
