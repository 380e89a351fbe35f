"""Updates the binary units of a symmetric net one after another, each seeing the changes before it."""

import torch
from torch import Tensor

from reverie.engine.backend.cpu import glauber
from reverie.engine.backend.cpu.glauber import TIE as TIE
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.dispatch import suits_kernel


def update_in_turn(
    states: Tensor, inputs: Tensor, weights: Tensor, order: Tensor, thresholds: Tensor, off: float, sweeps: int = 1
) -> None:
    """At turn t, unit `order[t]` of each row becomes 1 if its input is above `thresholds[row, t]`, or `off` if below.

    The `states` and their total `inputs` are [rows, units], and both change in place. The turns are repeated for up
    to this many `sweeps`, until one changes nothing.
    """
    rows, units = states.shape
    is_packed = states.is_contiguous() and inputs.is_contiguous() and weights.stride(1) == 1
    if is_packed and suits_kernel(states, inputs, weights, thresholds, dtype=states.dtype):
        turns = order.numel()
        tensors = states, inputs, weights, thresholds.contiguous(), order.contiguous()
        sizes = rows, units, weights.stride(0), turns
        glauber.update_in_turn(tasks_for(rows * turns * units), *tensors, *sizes, int(off), sweeps)
        return
    for _ in range(sweeps):
        before = states.clone()
        for turn, unit in enumerate(order.split(1)):
            old = states.index_select(1, unit)
            excess = inputs.index_select(1, unit) - thresholds[:, turn, None]
            new = old.masked_fill(excess > TIE, 1).masked_fill_(excess < -TIE, off)
            states.index_copy_(1, unit, new)
            inputs.addcmul_(new - old, weights.index_select(0, unit))
        if sweeps > 1 and torch.equal(before, states):
            break
