"""Updates the binary units of a symmetric net one after another, each seeing the changes before it."""

import torch
from torch import Tensor

from reverie.engine.backend.cpu.launch import Longs, Maybe, Reals, Strided, kernel, tasks_for
from reverie.engine.backend.cpu.simd import given, offset
from reverie.engine.backend.dispatch import suits_kernel

TIE = 1e-5
"""An input this close to its bar is there by rounding, and leaves the unit as it is."""


def update_in_turn(
    states: Tensor, inputs: Tensor, weights: Tensor, order: Tensor, bars: Tensor | None, off: float, passes: int = 1
) -> None:
    """At turn t, unit `order[t]` of each row becomes 1 if its input is above `bars[row, t]`, or `off` if below.

    `states` and their total `inputs` are [rows, units], and both change in place. A NaN bar skips the turn, and
    None stands for zeros. The turns are gone through again, up to `passes` times, for as long as they change anything.
    """
    (rows, units), turns, (gap, step) = states.shape, order.numel(), weights.stride()
    is_packed = states.is_contiguous() and inputs.is_contiguous() and step == 1
    if is_packed and suits_kernel(states, inputs, weights, dtype=states.dtype):
        bars = None if bars is None else bars.to(states.dtype).contiguous()
        tensors = states, inputs, weights, bars, order.contiguous()
        _in_turn(tasks_for(rows * turns * units), *tensors, rows, units, gap, turns, int(off), passes)
        return
    for _ in range(passes):
        before = states.clone()
        for turn, unit in enumerate(order.split(1)):
            old, excess = states.index_select(1, unit), inputs.index_select(1, unit)
            new = decided(old, excess if bars is None else excess - bars[:, turn, None], off)
            states.index_copy_(1, unit, new)
            inputs.addcmul_(new - old, weights.index_select(0, unit))
        if passes > 1 and torch.equal(before, states):
            break


def decided(states: Tensor, excess: Tensor, off: float) -> Tensor:
    """The units once each has followed the excess of its input over its bar."""
    return states.masked_fill(excess > TIE, 1).masked_fill_(excess < -TIE, off)


@kernel
def _in_turn(
    task: int, tasks: int, states: Reals, inputs: Reals, weights: Strided[Reals], bars: Maybe[Reals], order: Longs,
    rows: int, units: int, gap: int, turns: int, off: int, passes: int,
) -> None:  # fmt: skip
    for row in range(rows * task // tasks, rows * (task + 1) // tasks):
        state, total = offset(states, row * units), offset(inputs, row * units)
        for _ in range(passes):
            still = True
            for turn in range(turns):
                unit = order[turn]
                old, excess = state[unit], total[unit] - bars[row * turns + turn] if given(bars) else total[unit]
                # One test that is nearly always false: a branch on the sign would be mispredicted half the time.
                if ((excess > TIE) & (old != 1)) | ((excess < -TIE) & (old != off)):
                    state[unit], still = 1 if excess > 0 else off, False
                    change, outgoing = state[unit] - old, offset(weights, unit * gap)
                    for other in range(units):
                        total[other] += change * outgoing[other]
            if still:
                break
