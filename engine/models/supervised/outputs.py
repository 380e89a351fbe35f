"""Output neurons with their losses. Each works from z, the last layer's total input [R, rows, units].

Losses come from z and never from a probability, so they stay finite however large z grows.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from reverie.engine.backend.losses import add_loss_grad
from reverie.engine.data.dataset import Encoding
from reverie.engine.models.dense import NEURONS


class Output(ABC):
    kernel = ""
    """The compiled form of its loss and slope, if there is one."""
    experts = 0

    def __init__(self, encoding: Encoding, neuron: str) -> None:
        self.classes, self.neuron = len(encoding.classes), neuron
        self.units = 1 if self.classes == 2 and neuron == "logistic" else encoding.outputs
        """Between two classes, one logistic unit decides."""

    @abstractmethod
    def errors(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss E, and ∂E/∂z."""

    @abstractmethod
    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        """∂²E/∂z² times dz. Where that can curve downward, its Gauss-Newton part."""

    def mean_slope(
        self, z: Tensor, target: Tensor, weight: Tensor | None, total: Tensor, scale: tuple[int, int] | None = None
    ) -> Tensor:
        """The slope of the mean loss, which is itself added to `total` [R]. It may overwrite z.

        Given a fraction as `scale`, that multiplies the sum over the rows, in place of one over their number.
        """
        over, under = scale = scale or (1, z.shape[1])
        if add_loss_grad(self.kernel, z, target, weight, total, scale, self.experts):
            return z
        losses, grad = self.errors(z, target)
        if weight is not None:
            losses, grad = losses * weight, grad.mul_(weight[..., None])
        total.add_(losses.sum(1, dtype=total.dtype), alpha=over / under)
        return grad.mul_(over / under)

    def answer(self, z: Tensor) -> Tensor:
        """Real values, or class probabilities that add up to 1."""
        if not self.classes:
            return z
        if self.neuron == "linear":  # Fitted to 0s and 1s, linear units estimate probabilities, but can stray.
            shares = torch.where(z == z.amax(-1, keepdim=True), z.clamp(min=1e-6), z.clamp(min=0))
            return shares / shares.sum(-1, keepdim=True)
        if self.neuron == "logistic":
            z = logsigmoid(torch.cat([-z, z], -1) if self.units == 1 else z)
        return z.softmax(-1)

    def desired(self, target: Tensor, dtype: torch.dtype) -> Tensor:
        """t: what each unit should give."""
        if not self.classes:
            return target
        stands_for = torch.arange(self.classes - self.units, self.classes, device=target.device)
        return (target[..., None] == stands_for).to(dtype)


class SquaredError(Output):
    """E = ½ Σ (y − t)², with y = f(z)."""

    def __init__(self, encoding: Encoding, neuron: str) -> None:
        super().__init__(encoding, neuron)
        self.kernel = "squared" if neuron == "linear" else ""

    def errors(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        y = self._activity(z)
        residual = y - self.desired(target, z.dtype)
        return (residual * residual).sum(-1).mul_(0.5), NEURONS[self.neuron].activation.backward(residual, y)

    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        y, through = self._activity(z), NEURONS[self.neuron].activation.backward
        return through(through(dz, y), y)

    def _activity(self, z: Tensor) -> Tensor:
        return z if self.neuron == "linear" else NEURONS[self.neuron].activation(z)


class LogisticCrossEntropy(Output):
    """E = −Σ [t log y + (1 − t) log (1 − y)], with y = σ(z). So ∂E/∂z = y − t."""

    kernel = "logistic"

    def errors(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        t = self.desired(target, z.dtype)
        return softplus(z * (1 - 2 * t)).sum(-1), z.sigmoid().sub_(t)

    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        return NEURONS["logistic"].activation.backward(dz, z.sigmoid())


class SoftmaxCrossEntropy(Output):
    """E = −log y of the right class, with y = softmax(z). So ∂E/∂z = y − t."""

    kernel = "softmax"

    def errors(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        log_y, right = z.log_softmax(-1), target[..., None]
        losses = -log_y.gather(-1, right)[..., 0]
        # The floor keeps slopes from turning subnormal, which would slow every product that they enter.
        return losses, log_y.clamp_(min=-40).exp_().scatter_(-1, right, -1.0, reduce="add")

    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        return NEURONS["softmax"].activation.backward(dz, z.softmax(-1))


def output_for(encoding: Encoding, neuron: str = "auto", loss: str = "auto") -> Output:
    """Left to "auto", each takes what goes naturally with the other and with the target."""
    if neuron == "auto":
        neuron = "softmax" if encoding.classes else "linear"
    if loss == "squared" or neuron == "linear":
        return SquaredError(encoding, neuron)
    return (SoftmaxCrossEntropy if neuron == "softmax" else LogisticCrossEntropy)(encoding, neuron)
