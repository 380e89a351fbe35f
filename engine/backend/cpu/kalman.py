"""The kernel of `backend/kalman.py`."""

import math

from reverie.engine.backend.cpu.launch import Doubles, Longs, Maybe, kernel
from reverie.engine.backend.cpu.simd import Pointer, given, offset, subroutine


@subroutine
def _move(a: Pointer, moved: int, values: Pointer, stride: int, spare: Pointer) -> None:
    """Multiply the first few of these strided values by A, in place."""
    for i in range(moved):
        total = 0.0
        for j in range(moved):
            total += a[i * moved + j] * values[j * stride]
        spare[i] = total
    for i in range(moved):
        values[i * stride] = spare[i]


@kernel
def kalman_filter(
    task: int, tasks: int, sums: Doubles, states: Maybe[Doubles], scratch: Doubles,
    transition: Doubles, first_variance: Doubles, state_variance: Doubles, observation_variance: Doubles,
    y: Doubles, rows: Doubles, start: Longs, stop: Longs, count: int, size: int, moved: int,
) -> None:  # fmt: skip
    p = offset(scratch, task * (size + 3) * size)
    x = offset(p, size * size)
    pc = offset(x, size)
    spare = offset(pc, size)
    for system in range(task, count, tasks):
        a = offset(transition, system * moved * moved)
        for i in range((size + 1) * size):
            p[i] = 0.0
        for i in range(size):
            p[i * size + i] = first_variance[system * size + i]
        is_first = True
        for t in range(start[system], stop[system]):
            if given(states):
                for i in range(size):
                    states[t * size + i] = x[i]
            if not math.isnan(y[t]):
                c = offset(rows, t * size)
                error = y[t]
                s = observation_variance[system]
                for i in range(size):
                    pc[i] = 0.0
                for i in range(size):  # P is symmetric, so its rows serve as its columns.
                    row = offset(p, i * size)
                    weight = c[i]
                    for j in range(size):
                        pc[j] += weight * row[j]
                for i in range(size):
                    error -= c[i] * x[i]
                    s += c[i] * pc[i]
                for i in range(size):
                    row = offset(p, i * size)
                    gain = pc[i] / s
                    x[i] += gain * error
                    for j in range(size):
                        row[j] -= gain * pc[j]
                if not is_first:
                    sums[system] += error * error / s
                    sums[count + system] += math.log(s)
                    sums[2 * count + system] += 1
                is_first = False
            _move(a, moved, x, 1, spare)
            for i in range(size):
                _move(a, moved, offset(p, i), size, spare)
            for i in range(size):
                _move(a, moved, offset(p, i * size), 1, spare)
                p[i * size + i] += state_variance[system * size + i]
