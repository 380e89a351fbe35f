"""The kernels that draw random numbers or shape them, and the constants of the generator."""

from typing import Any

import numpy as np
import torch
from numba import int32
from torch import Tensor

from reverie.engine.backend.cpu.launch import Floats, Longs, Maybe, kernel
from reverie.engine.backend.cpu.simd import LANES, given, if_less, log, masked_load, masked_store, operation, splat

# Two multiplicative generators with different prime moduli: together, a period near 2^61.
MULTIPLIERS = (40014, 40692)
MODULI = (2147483563, 2147483399)
HASH_ROUNDS = ((16, 0x21F0AAAD), (15, 0x735A2D97), (15, 0x7FEB352D))
"""A shift and a multiplier for each."""
_QUANTILE = (0.16423404, 0.9129032, 1.9273624, 1.8659397, 0.97451411, 1.1570517, 1.9435382, 1.7540573, 2.1602602,
             3.9904871, 3.7638425)  # fmt: skip
"""A least-squares fit of √2 erfinv(x) / x to 2 parts in a million, in (w - 8) / (w + 8) with w = -log(1 - x²)."""
_PARALLEL_SIZE = 1 << 15


def draw(state: Tensor, out: Tensor, probabilities: Tensor | None = None) -> Tensor:
    """Fill `out` with uniform numbers or, given `probabilities`, with whether each number fell below its own."""
    replicas = state.shape[0]
    count, spare = divmod(out.numel(), replicas)
    assert not spare, "A draw leads with the replica axis."
    tasks = _tasks(count)
    _draw(tasks, state, out, probabilities, replicas, count)
    if tasks > 1:
        _draw(1, state, out, None, replicas, 0)
    return out


def to_normal(uniform: Tensor, mean: Tensor) -> Tensor:
    """Turn uniform numbers into normal ones with this mean, in place."""
    _to_normal(_tasks(mean.numel()), uniform, mean, mean.numel())
    return uniform


def drop_out(x: Tensor, uniform: Tensor, probability: Tensor) -> tuple[Tensor, Tensor]:
    """x × mask, and the mask, which takes the place of the uniform numbers."""
    out = torch.empty_like(x)
    replicas = x.shape[0]
    _drop_out(_tasks(x.numel()), out, x, uniform, probability, replicas, x.numel() // replicas)
    return out, uniform


def _tasks(count: int) -> int:
    return torch.get_num_threads() if count >= _PARALLEL_SIZE else 1


@operation(int32, int32, int32, int32)
def _hashed(builder: Any, index: Any, first: Any, second: Any) -> Any:
    """The hash in 32-bit instructions. Numba would widen them to 64, at a third of the speed."""
    x = builder.add(index, first)
    for turn, (shift, multiplier) in enumerate(HASH_ROUNDS):
        x = builder.mul(builder.xor(x, builder.lshr(x, x.type(shift))), x.type(multiplier))
        if turn == 0:
            x = builder.xor(x, second)
    return builder.or_(builder.lshr(x, x.type(8)), x.type(1))


@kernel
def _draw(
    task: int, tasks: int, state: Longs, out: Floats, probabilities: Maybe[Floats], replicas: int, count: int
) -> None:
    """Only a lone task advances the stream, since others might not have read it yet."""
    for r in range(replicas):
        first, second = state[2 * r], state[2 * r + 1]
        for i in range(count * task // tasks, count * (task + 1) // tasks):
            u = np.float32(_hashed(i, first, second)) * np.float32(2.0**-24)
            out[r * count + i] = np.float32(u < probabilities[r * count + i]) if given(probabilities) else u
        if tasks == 1:
            state[2 * r] = first * MULTIPLIERS[0] % MODULI[0]
            state[2 * r + 1] = second * MULTIPLIERS[1] % MODULI[1]


@kernel
def _to_normal(task: int, tasks: int, out: Floats, mean: Floats, count: int) -> None:
    stop = count * (task + 1) // tasks
    for i in range(count * task // tasks, stop, LANES):
        u = masked_load(out, i, stop - i, 0.5)
        w = 0 - log(4 * u * (1 - u))
        factor = splat(0)
        for coefficient in _QUANTILE:
            factor = factor * ((w - 8) / (w + 8)) + coefficient
        masked_store(out, i, stop - i, masked_load(mean, i, stop - i, 0) + (2 * u - 1) * factor)


@kernel
def _drop_out(
    task: int, tasks: int, out: Floats, x: Floats, mask: Floats, probability: Floats, replicas: int, count: int
) -> None:
    for r in range(replicas):
        p = probability[r]
        scale = np.float32(1) / (np.float32(1) - p)
        for i in range(r * count + count * task // tasks, r * count + count * (task + 1) // tasks):
            mask[i] = np.float32(0) if mask[i] < p else scale
            out[i] = mask[i] * x[i]


@kernel
def pick(task: int, tasks: int, uniform: Floats, probabilities: Floats, count: int, states: int) -> None:
    """Turn each uniform number into a state, drawn from its column of `probabilities` [states, count]."""
    for i in range(0, count, LANES):
        total = running = state = splat(0)
        for k in range(states):
            total += masked_load(probabilities, k * count + i, count - i, 0)
        threshold = masked_load(uniform, i, count - i, 0) * total
        for k in range(states - 1):
            running += masked_load(probabilities, k * count + i, count - i, 0)
            state += if_less(running, threshold, 1, 0)
        masked_store(uniform, i, count - i, state)
