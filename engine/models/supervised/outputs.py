"""Output neurons, each with the loss that it learns by. All work from z, the last layer's total input [R, rows, units].

    linear     y = z            E = ½ Σ (y − t)²
    logistic   y = σ(z)         E = −Σ [t log y + (1 − t) log (1 − y)]
    softmax    y = softmax(z)   E = −Σ t log y

Each of these pairs gives ∂E/∂z = y − t (lectures 3 and 4).
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from reverie.engine.backend.activations import sigmoid, softmax
from reverie.engine.backend.losses import logistic_cross_entropy, softmax_cross_entropy, squared_error
from reverie.engine.data.dataset import Encoding
from reverie.engine.models.dense import NEURONS


class Output(ABC):
    """A target is each row's class number [R, rows], or its real values [R, rows, units]."""

    def __init__(self, encoding: Encoding, neuron: str) -> None:
        self.classes = len(encoding.classes)
        self.neuron = neuron
        self.units = 1 if self.classes == 2 and neuron == "logistic" else encoding.outputs
        """Between two classes, one logistic unit decides."""

    @abstractmethod
    def loss(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss E [R, rows], and ∂E/∂z."""

    @abstractmethod
    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        """∂²E/∂z² times dz, or its Gauss-Newton part where E can curve downward."""

    def answer(self, z: Tensor) -> Tensor:
        """Real values, or class probabilities that add up to 1."""
        if not self.classes:
            return z
        if self.neuron == "linear":  # Fitted to 0s and 1s, linear units estimate probabilities, but can stray.
            y = torch.where(z == z.amax(-1, keepdim=True), z.clamp(min=1e-6), z.clamp(min=0))
            return y / y.sum(-1, keepdim=True)
        if self.neuron == "logistic":
            z = logsigmoid(torch.cat([-z, z], -1) if self.units == 1 else z)
        return softmax(z)

    def desired(self, target: Tensor, dtype: torch.dtype) -> Tensor:
        """t: what each unit should give."""
        if not self.classes:
            return target
        if self.units == 1:
            return target[..., None].to(dtype)
        return (target[..., None] == torch.arange(self.classes, device=target.device)).to(dtype)


class SquaredError(Output):
    """E = ½ Σ (y − t)², with y = f(z) for any kind of neuron. Then ∂E/∂z = (y − t) f′(z)."""

    def loss(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        f = NEURONS[self.neuron].activation
        y = f(z)
        losses, grad_y = squared_error(y, self.desired(target, z.dtype))
        return losses, f.backward(grad_y, y)

    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        f = NEURONS[self.neuron].activation
        y = f(z)
        return f.backward(f.backward(dz, y), y)


class LogisticCrossEntropy(Output):
    def loss(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return logistic_cross_entropy(z, self.desired(target, z.dtype))

    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        return sigmoid.backward(dz, sigmoid(z))


class SoftmaxCrossEntropy(Output):
    def loss(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        return softmax_cross_entropy(z, target)

    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        return softmax.backward(dz, softmax(z))


def output_for(encoding: Encoding, neuron: str = "auto", loss: str = "auto") -> Output:
    """Left at "auto", the neuron and the loss each take what goes naturally with the other and with the target."""
    if neuron == "auto":
        neuron = "softmax" if encoding.classes else "linear"
    if loss == "squared" or neuron == "linear":
        return SquaredError(encoding, neuron)
    if neuron == "softmax":
        return SoftmaxCrossEntropy(encoding, neuron)
    return LogisticCrossEntropy(encoding, neuron)
