"""Sums of log(1 + exp z) over a layer of logistic units. On the CPU, a row takes one logarithm and not one a unit."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from reverie.engine.backend.cpu.launch import Floats, Strided, kernel, tasks_for
from reverie.engine.backend.cpu.simd import (
    LANES,
    exp_minus,
    floats,
    if_less,
    masked_load,
    reduce_sum,
    splat,
    stack_buffer,
    store,
)
from reverie.engine.backend.dispatch import suits_kernel

_BLOCK = 60 * LANES
"""Factors of up to 2 whose product fits a float64."""
_BYTES = 4 * LANES
_WORK = 20
"""Multiply-adds that take as long as a unit."""


def log_probability_of(states: Tensor, z: Tensor) -> Tensor:
    """log p(states | z) = Σ s z - log(1 + exp z), over the last axis. The two broadcast."""
    if _suits(states, z):
        return _compiled(z, states, 1)
    return torch.addcmul(softplus(z).neg_(), states, z).sum(-1)


def log_partition(z: Tensor, shift: Tensor) -> Tensor:
    """Σ log(1 + exp(z + shift)), over the last axis. The two broadcast."""
    if _suits(z, shift):
        return _compiled(z, shift, 0).neg_()
    return softplus(z + shift).sum(-1)


def _suits(*pair: Tensor) -> bool:
    has_rows = all(tensor.dim() == 4 and tensor.stride(3) == 1 for tensor in pair)
    return suits_kernel(*pair) and has_rows and pair[0].shape[3] == pair[1].shape[3]


def _compiled(z: Tensor, other: Tensor, is_state: int) -> Tensor:
    z, other = torch.broadcast_tensors(z, other)
    out = z.new_empty(z.shape[:3])
    tasks = tasks_for(z.numel() * _WORK)
    _sums(tasks, out, z, other, is_state, *z.shape, *z.stride(), *other.stride())
    return out


@kernel
def _sums(
    task: int, tasks: int, out: Floats, z: Strided[Floats], other: Strided[Floats],
    is_state: int, outer: int, middle: int, rows: int, units: int, z0: int, z1: int, z2: int, z3: int, o0: int, o1: int,
    o2: int, o3: int,
) -> None:  # fmt: skip
    """log(1 + exp z) = max(z, 0) + log(1 + exp -|z|), and a sum of logarithms is the logarithm of a product."""
    lanes, count = floats(stack_buffer(_BYTES)), outer * middle * rows
    for n in range(count * task // tasks, count * (task + 1) // tasks):
        a, b, c = n // (middle * rows), n // rows % middle, n % rows
        own, others, result = a * z0 + b * z1 + c * z2, a * o0 + b * o1 + c * o2, 0.0
        for first in range(0, units, _BLOCK):
            linear, factors = splat(0), splat(1)
            for j in range(first, min(units, first + _BLOCK), LANES):
                # A lane past the end stands for a unit that is off, and certain to be.
                value, given = masked_load(z, own + j, units - j, -100), masked_load(other, others + j, units - j, 0)
                if is_state:
                    linear += if_less(value, 0, given, given - 1) * value
                else:
                    value += given
                    linear -= if_less(value, 0, 0, value)
                factors *= exp_minus(if_less(value, 0, value, 0 - value), -1)
            store(lanes, 0, factors)
            product = 1.0
            for lane in range(LANES):
                product *= lanes[lane]
            result += reduce_sum(linear) - math.log(product)
        out[n] = result
