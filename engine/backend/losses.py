"""Losses with their gradients.

Each loss takes z [..., units], the total input of an output layer. It returns each row's loss E [...] and
∂E/∂z [..., units]. Working from z, and never from a probability, keeps E finite however large z grows.
"""

import torch
from torch import Tensor
from torch.nn.functional import nll_loss, softplus

from reverie.engine.backend.cpu import losses as cpu
from reverie.engine.backend.cuda.fusion import fused
from reverie.engine.backend.dispatch import suits_kernel


def squared_error(z: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """E = ½ Σ (z − t)², for linear units."""
    if suits_kernel(z, t):
        return cpu.unit_losses(z, t, logistic=False)
    residual = z - t
    return residual.square().sum(-1) / 2, residual


def logistic_cross_entropy(z: Tensor, t: Tensor) -> tuple[Tensor, Tensor]:
    """E = −Σ [t log y + (1 − t) log (1 − y)], with y = σ(z). Then ∂E/∂z = y − t."""
    if suits_kernel(z, t):
        return cpu.unit_losses(z, t, logistic=True)
    losses = t * softplus(-z) + (1 - t) * softplus(z)
    return losses.sum(-1), z.sigmoid() - t


def softmax_cross_entropy(z: Tensor, classes: Tensor) -> tuple[Tensor, Tensor]:
    """E = −log y of each row's class, with y = softmax(z). Then ∂E/∂z = y − t, where t is 1 for that class."""
    classes = classes.expand(z.shape[:-1])
    if _suits_softmax_kernel(z):
        return cpu.softmax_losses(z, classes)
    log_y = z.log_softmax(-1)
    losses = nll_loss(log_y.reshape(-1, z.shape[-1]), classes.flatten(), reduction="none").view(classes.shape)
    return losses, _floored_exp(log_y).scatter_(-1, classes[..., None], -1.0, reduce="add")  # y − t


def logsumexp(z: Tensor) -> tuple[Tensor, Tensor]:
    """log Σ exp z, and its gradient, which is softmax(z)."""
    if _suits_softmax_kernel(z):
        return cpu.softmax_losses(z, None)
    return z.logsumexp(-1), z.softmax(-1)


def mean_loss(losses: Tensor, grad: Tensor, weight: Tensor | None, total: Tensor, count: int | None = None) -> Tensor:
    """Add the mean of weight × losses [R, rows] to `total` [R], and return ∂mean/∂z, given each row's own `grad`.

    The mean divides by `count`, which is the number of rows unless it is given.
    """
    count = count or losses.shape[1]
    factors = (losses, grad) if weight is None else (losses, grad, weight)
    if suits_kernel(*factors) and grad.shape[:-1] == losses.shape and total.shape == losses.shape[:1]:
        return cpu.mean_loss(losses, grad, weight, total, count)
    if weight is not None:
        losses = losses * weight
        grad = grad * weight[..., None]
    total.add_(torch.sum(losses, 1, dtype=total.dtype), alpha=1 / count)
    return grad / count


@fused
def _floored_exp(log_y: Tensor) -> Tensor:
    """A subnormal gradient would slow every product that it enters."""
    return log_y.clamp(min=-40).exp()


def _suits_softmax_kernel(z: Tensor) -> bool:
    return suits_kernel(z) and z.dim() > 1 and z.numel() > 0 and z.shape[-1] <= cpu.MOST_CLASSES
