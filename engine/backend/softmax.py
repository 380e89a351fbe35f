"""Groups of a few states, of which exactly one is on. The last axis holds a group, and is short for torch's loops."""

import torch
from torch import Tensor

from reverie.engine.backend.cpu import softmax as kernels
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.dispatch import suits_kernel

_WORK_PER_STATE = 20


def softmax(z: Tensor) -> Tensor:
    """exp(z) / Σ exp(z)"""
    states = z.shape[-1]
    if not suits_kernel(z) or states > kernels.MOST_STATES:
        return z.softmax(-1)
    out = z.new_empty(z.shape)
    kernels.softmax(tasks_for(z.numel() * _WORK_PER_STATE), out, z.contiguous(), z.numel() // states, states)
    return out


def pick_one_hot(probabilities: Tensor, uniform: Tensor) -> Tensor:
    """1 for the state in whose share of the total each group's `uniform` number [..., 1] falls, and 0 for the rest."""
    states = probabilities.shape[-1]
    groups = probabilities.numel() // states
    if suits_kernel(probabilities, uniform) and uniform.numel() == groups:
        out = probabilities.new_empty(probabilities.shape)
        tasks = tasks_for(out.numel() * _WORK_PER_STATE)
        kernels.pick_one_hot(tasks, out, probabilities.contiguous(), uniform.contiguous(), groups, states)
        return out
    totals = probabilities.cumsum(-1)
    chosen = (totals[..., :-1] < uniform * totals[..., -1:]).sum(-1, keepdim=True)
    return torch.zeros_like(totals).scatter_(-1, chosen, 1.0)
