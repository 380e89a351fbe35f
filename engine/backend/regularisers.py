"""Dropout, noise, and limits on the norm of a gradient or of a unit's weights."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import Tensor

from reverie.engine.backend.cpu.clipping import shorten
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.cpu.random import drop_out
from reverie.engine.backend.cuda.fusion import fused
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.random import Random


def dropout(x: Tensor, probability: Tensor, random: Random) -> tuple[Tensor, Tensor]:
    """Leave each unit out with this `probability` [R, 1, 1], and scale up the rest. Returns x × mask, and the mask."""
    uniform = _draw(random, random.uniform, probability, x.shape)
    if suits_kernel(x, uniform, probability) and probability.shape == (x.shape[0], 1, 1):
        return drop_out(x.contiguous(), uniform, probability)
    return _masked(x, uniform, probability)


@fused
def _masked(x: Tensor, uniform: Tensor, probability: Tensor) -> tuple[Tensor, Tensor]:
    mask = uniform.ge_(probability).div_(1 - probability)
    return x * mask, mask


def add_noise(x: Tensor, std: Tensor, random: Random) -> Tensor:
    """x plus Gaussian noise of this standard deviation [R, 1, 1]."""
    return _draw(random, random.normal, std, x.shape).mul_(std).add_(x)


def clip_norm(grads: Sequence[Tensor], limit: float) -> None:
    """Shorten each replica's gradient to a norm of at most `limit`, in place. It is given in pieces [R, weights]."""
    whole = grads[0] if len(grads) == 1 else torch.cat(list(grads), 1)
    norms = torch.linalg.vector_norm(whole, dim=1, keepdim=True)
    if suits_kernel(*grads) and all(grad.is_contiguous() for grad in grads):
        for grad in grads:
            shorten(tasks_for(grad.numel()), grad, norms, _as_tensor(limit), *grad.shape)
        return
    excess = _excess(norms, limit)
    for grad in grads:
        grad.div_(excess)


def max_norm(weights: Tensor, limit: float) -> None:
    """Shorten each unit's incoming weights: [R, inputs, units], or kernels [R, units, channels, height, width]."""
    inputs = 1 if weights.dim() == 3 else tuple(range(2, weights.dim()))
    weights.div_(weights.square().sum(inputs, keepdim=True).sqrt_().div_(limit).clamp_(min=1))


@cache
def _as_tensor(limit: float) -> Tensor:
    return torch.tensor([limit], dtype=torch.float32, device="cpu")


@fused
def _excess(norm: Tensor, limit: float) -> Tensor:
    return norm.div_(limit).clamp_(min=1)


def _draw(random: Random, draw: Callable[..., Tensor], amount: Tensor, shape: Sequence[int]) -> Tensor:
    """A replica whose `amount` is 0 would draw nothing if it ran alone, so its stream stays where it is."""
    if len(random.state) == 1:
        return draw(*shape)
    before = random.state.clone()
    drawn = draw(*shape)
    random.state.copy_(torch.where(amount[:, 0] > 0, random.state, before))
    return drawn
