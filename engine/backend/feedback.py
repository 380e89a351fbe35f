"""How a net that runs freely turns each output z [rows, outputs] into its next input."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Clamped:
    """Each value is fed back as it is, within ± its limit."""

    limits: Tensor  # [rows, outputs]

    def __call__(self, z: Tensor, step: int) -> Tensor:
        return z.nan_to_num().clamp_(-self.limits, self.limits)


@dataclass(frozen=True)
class Sampled:
    """The outputs are logits. A class is drawn from their softmax, and fed back one-hot."""

    uniform: Tensor  # [steps, rows]
    temperature: float

    def __call__(self, z: Tensor, step: int) -> Tensor:
        totals = ((z - z.amax(1, keepdim=True)) / self.temperature).exp_().cumsum(1)
        drawn = (totals[:, :-1] < self.uniform[step, :, None] * totals[:, -1:]).sum(1, keepdim=True)
        return torch.zeros_like(z).scatter_(1, drawn, 1)


Feedback = Clamped | Sampled
