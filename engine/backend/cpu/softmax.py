"""The kernels of backend/softmax.py."""

import numpy as np

from reverie.engine.backend.cpu.launch import Floats, kernel
from reverie.engine.backend.cpu.simd import LANES, exp_minus, masked_load, masked_store, no_unroll

MOST_STATES = 32
"""With more, torch's own loop is as quick."""
_BLOCK = 256
"""Groups that go through the three passes together, and so stay in the cache."""


@kernel
def softmax(task: int, tasks: int, out: Floats, z: Floats, groups: int, states: int) -> None:
    """The exponentials are taken across the groups, so that they fill whole vectors."""
    last = groups * (task + 1) // tasks
    for block in range(groups * task // tasks, last, _BLOCK):
        start, stop = block * states, min(last, block + _BLOCK) * states
        for first in range(start, stop, states):
            top = z[first]
            for i in range(first + 1, first + states):
                no_unroll()
                top = max(top, z[i])
            for i in range(first, first + states):
                no_unroll()
                out[i] = z[i] - top
        for i in range(start, stop, LANES):
            masked_store(out, i, stop - i, exp_minus(masked_load(out, i, stop - i, 0), 0))
        for first in range(start, stop, states):
            total = np.float32(0)
            for i in range(first, first + states):
                no_unroll()
                total += out[i]
            scale = np.float32(1) / total
            for i in range(first, first + states):
                no_unroll()
                out[i] *= scale


@kernel
def pick_one_hot(
    task: int, tasks: int, out: Floats, probabilities: Floats, uniform: Floats, groups: int, states: int
) -> None:
    start, stop = groups * task // tasks, groups * (task + 1) // tasks
    for i in range(start * states, stop * states):
        out[i] = 0
    for group in range(start, stop):
        first = group * states
        total = np.float32(0)
        for i in range(first, first + states):
            no_unroll()
            total += probabilities[i]
        threshold = uniform[group] * total
        running = np.float32(0)
        chosen = first
        for i in range(first, first + states - 1):
            no_unroll()
            running += probabilities[i]
            chosen += 1 if running < threshold else 0
        out[chosen] = 1
