"""Products and Gibbs sweeps for states [rows, units] in which each group of units has exactly one on."""

from functools import cache

import torch
from torch import Tensor

from reverie.engine.backend.cpu import one_hot as kernels
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.cpu.simd import LANES
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.softmax import pick_one_hot

Groups = tuple[tuple[int, int], ...]
"""The start and stop of each group, in order."""


def one_hot_linear(states: Tensor, weights: Tensor, groups: Groups) -> Tensor:
    """states @ weights, for square weights."""
    rows, units = states.shape
    if not (_suits(states, weights, groups) and weights.shape == (units, units)):
        return states @ weights
    out = torch.empty_like(states)
    tasks, *scratch = _scratch(states, groups)
    kernels.linear(tasks, out, weights, *scratch, rows, units, len(groups), weights.stride(0))
    loose = loose_units(groups, units, states.device)
    return out.addmm_(states[:, loose], weights[loose]) if len(loose) else out


def one_hot_outer(states: Tensor, other: Tensor, groups: Groups, out: Tensor) -> Tensor:
    """out = statesᵀ @ other, for `other` of the same shape."""
    rows, units = states.shape
    fits = other.shape == states.shape and out.shape == (units, units) and out.is_contiguous()
    if not (fits and _suits(states, other, groups) and suits_kernel(out)):
        return torch.mm(states.T, other, out=out)
    tasks, *scratch = _scratch(states, groups)
    kernels.outer(tasks, out, other, *scratch, rows, units, len(groups), other.stride(0))
    loose = loose_units(groups, units, states.device)
    return out.index_copy_(0, loose, states[:, loose].T @ other)


def redraw_groups(
    states: Tensor, weights: Tensor, bias: Tensor, groups: Groups, betas: Tensor, uniform: Tensor
) -> None:
    """In each group in turn, one unit comes on, with the probabilities softmax(β (bias + states @ weights)).

    The `states` change in place. `bias` is [units] or [rows, units], and `betas` is [rows]. A group whose `uniform`
    number [rows, groups] is NaN stays as it is.
    """
    rows, units = states.shape
    fits = weights.shape == (units, units) and betas.shape == (rows,) and uniform.shape == (rows, len(groups))
    if fits and _suits(states, weights, groups) and suits_kernel(bias, betas, uniform):
        loose = loose_units(groups, units, states.device)
        bias = torch.addmm(bias, states[:, loose], weights[loose]) if len(loose) else bias.contiguous()
        bias = bias.expand(rows, units)
        width = max(stop - start for start, stop in groups) + LANES
        tasks, *scratch = _scratch(states, groups)
        tensors = states, weights, bias, _bounds(groups), betas.contiguous(), uniform.contiguous()
        sizes = rows, units, len(groups), width, weights.stride(0), bias.stride(0)
        kernels.redraw(tasks, *tensors, *scratch, states.new_empty(rows, width), *sizes)
        return
    for (start, stop), number in zip(groups, uniform.split(1, dim=1), strict=True):
        z = torch.addmm(bias[..., start:stop], states, weights[:, start:stop])
        drawn = pick_one_hot(((z - z.amax(1, keepdim=True)) * betas[:, None]).softmax(1), number)
        states[:, start:stop] = drawn.where(~number.isnan(), states[:, start:stop])


@cache
def loose_units(groups: Groups, units: int, device: torch.device) -> Tensor:
    """Those that are in no group."""
    grouped = {unit for group in groups for unit in range(*group)}
    return torch.tensor([unit for unit in range(units) if unit not in grouped], dtype=torch.int64, device=device)


def _suits(states: Tensor, other: Tensor, groups: Groups) -> bool:
    if not (groups and len(states) and groups[-1][1] <= states.shape[1]):
        return False
    return suits_kernel(states, other) and states.is_contiguous() and other.stride(1) == 1


def _scratch(states: Tensor, groups: Groups) -> tuple[int, Tensor, Tensor]:
    """The number of tasks, where each group's active unit lies in a panel, and a panel for each task."""
    rows, units = states.shape
    tasks = tasks_for(rows * len(groups) * units)
    on = states.new_empty(rows, len(groups), dtype=torch.int64)
    kernels.find_active(tasks_for(states.numel() * LANES), on, states, _bounds(groups), rows, units, len(groups))
    return tasks, on, states.new_empty(tasks, units, LANES)


@cache
def _bounds(groups: Groups) -> Tensor:
    return torch.tensor(groups, device="cpu")
