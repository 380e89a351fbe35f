"""Sums over a layer of logistic units, which is the last axis. The arguments broadcast."""

import torch
from torch import Tensor
from torch.nn.functional import softplus

from reverie.engine.backend.cpu import logistic as kernels
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.dispatch import suits_kernel

_WORK_PER_UNIT = 20


def log_probability_of(states: Tensor, z: Tensor) -> Tensor:
    """log p(states | z) = Σ s z − log(1 + exp z)"""
    if _suits_kernel(z, states):
        return _sums(z, states, is_state=True)
    return (states * z - softplus(z)).sum(-1)


def log_partition(z: Tensor, shift: Tensor | None = None) -> Tensor:
    """Σ log(1 + exp(z + shift))"""
    shift = z.new_zeros(z.shape[-1]) if shift is None else shift
    if _suits_kernel(z, shift):
        return _sums(z, shift, is_state=False).neg_()
    return softplus(z + shift).sum(-1)


def _suits_kernel(z: Tensor, other: Tensor) -> bool:
    has_rows = z.stride(-1) == other.stride(-1) == 1 and z.shape[-1] == other.shape[-1]
    return suits_kernel(z, other) and has_rows and max(z.dim(), other.dim()) <= 4


def _sums(z: Tensor, other: Tensor, is_state: bool) -> Tensor:
    z, other = torch.broadcast_tensors(z, other)
    out = z.new_empty(z.shape[:-1])
    padding = (1,) * (4 - z.dim())  # The kernel walks four axes.
    sizes = *padding, *z.shape, *padding, *z.stride()[:-1], *padding, *other.stride()[:-1]
    kernels.sums(tasks_for(z.numel() * _WORK_PER_UNIT), out, z, other, is_state, *sizes)
    return out
