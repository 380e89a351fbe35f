"""Updates the binary units of a symmetric net one after another, each seeing the changes before it."""

import torch
from torch import Tensor

from reverie.engine.backend.cpu import glauber
from reverie.engine.backend.cpu.glauber import TIE as TIE
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.dispatch import suits_kernel


def update_in_turn(
    states: Tensor,
    inputs: Tensor,
    weights: Tensor,
    order: Tensor,
    off: float,
    thresholds: Tensor | None = None,
    clamped: Tensor | None = None,
    sweeps: int = 1,
) -> None:
    """At turn t, unit `order[t]` of each row becomes 1 if its input is above `thresholds[row, t]`, or `off` if below.

    The thresholds are 0 unless given. The `states`, their total `inputs` and `clamped` are [rows, units], and the
    first two change in place. The turns are repeated for up to this many `sweeps`, until one changes nothing.
    """
    rows, units = states.shape
    turns = order.numel()
    if clamped is not None:  # No input is above or below NaN.
        thresholds = torch.where(
            clamped[:, order], torch.nan, states.new_zeros(()) if thresholds is None else thresholds
        ).contiguous()
    row_stride, column_stride = weights.stride()
    fits = inputs.shape == states.shape and weights.shape == (units, units)
    fits = fits and (thresholds is None or thresholds.shape == (rows, turns))
    if fits and suits_kernel(states, dtype=states.dtype) and states.is_contiguous() and column_stride == 1:
        tensors = states, inputs, weights, thresholds, order
        glauber.update_in_turn(
            tasks_for(rows * turns * units), *tensors, rows, units, row_stride, turns, int(off), sweeps
        )
        return
    for _ in range(sweeps):
        before = states.clone()
        for turn, unit in enumerate(order.split(1)):
            old = states.index_select(1, unit)
            excess = inputs.index_select(1, unit)
            if thresholds is not None:
                excess -= thresholds[:, turn, None]
            new = old.masked_fill(excess > TIE, 1).masked_fill_(excess < -TIE, off)
            states.index_copy_(1, unit, new)
            inputs.addcmul_(new - old, weights.index_select(0, unit))
        if sweeps > 1 and torch.equal(before, states):
            break
