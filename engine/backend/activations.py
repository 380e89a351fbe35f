"""Activation functions y = f(z), each with its step of backpropagation.

The product in cpu/gemm.py can apply the first five as it writes, and does so only while it agrees with them.
One that you edit, or a new one, runs as it is written.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

LEAK = 0.2


@dataclass(frozen=True, eq=False)
class Activation:
    forward: Callable[[Tensor], Tensor]
    """y, from z. It leaves z as it was."""
    backward: Callable[[Tensor, Tensor], Tensor]
    """∂E/∂z, from ∂E/∂y and y."""

    def __call__(self, z: Tensor) -> Tensor:
        return self.forward(z)


identity = Activation(
    forward=lambda z: z,
    backward=lambda grad, y: grad,
)
sigmoid = Activation(
    forward=torch.sigmoid,  # 1 / (1 + exp(−z))
    backward=lambda grad, y: grad * y * (1 - y),
)
tanh = Activation(
    forward=torch.tanh,
    backward=lambda grad, y: grad * (1 - y * y),
)
relu = Activation(
    forward=torch.relu,  # max(0, z)
    backward=lambda grad, y: y.sign().mul_(grad),  # y is never negative, so its sign is 1 or 0.
)
leaky_relu = Activation(
    forward=lambda z: torch.nn.functional.leaky_relu(z, LEAK),  # max(LEAK z, z)
    backward=lambda grad, y: y.sign().clamp_(min=LEAK).mul_(grad),  # 1 where y is positive, and otherwise LEAK.
)
softmax = Activation(
    forward=lambda z: z.softmax(-1),
    backward=lambda grad, y: y * (grad - (grad * y).sum(-1, keepdim=True)),
)
