"""The kernel of backend/glauber.py. Only a unit that flips costs a pass over its weights."""

from reverie.engine.backend.cpu.launch import Longs, Maybe, Reals, Strided, kernel
from reverie.engine.backend.cpu.simd import given, offset

TIE = 1e-5
"""An input this close to its threshold is there by rounding, and leaves the unit as it is."""


@kernel
def update_in_turn(
    task: int, tasks: int, states: Reals, inputs: Reals, weights: Strided[Reals], thresholds: Maybe[Reals],
    order: Longs, rows: int, units: int, weight_stride: int, turns: int, off: int, sweeps: int,
) -> None:  # fmt: skip
    for row in range(rows * task // tasks, rows * (task + 1) // tasks):
        s = offset(states, row * units)
        z = offset(inputs, row * units)
        for _ in range(sweeps):
            is_still = True
            for turn in range(turns):
                unit = order[turn]
                old = s[unit]
                excess = z[unit] - thresholds[row * turns + turn] if given(thresholds) else z[unit]
                # This one test is nearly always false. A branch on the sign would be mispredicted half the time.
                if ((excess > TIE) & (old != 1)) | ((excess < -TIE) & (old != off)):
                    is_still = False
                    s[unit] = 1 if excess > 0 else off
                    change = s[unit] - old
                    outgoing = offset(weights, unit * weight_stride)
                    for other in range(units):
                        z[other] += change * outgoing[other]
            if is_still:
                break
