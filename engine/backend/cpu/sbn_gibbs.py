"""The kernel of backend/sbn_gibbs.py, for logistic children.

Flipping a parent multiplies each child's 1 + exp z by p(off) + p(on) exp(±w), so a sweep needs no exponential of z.
"""

import math

import torch
from torch import Tensor

from reverie.engine.backend.cpu.launch import Floats, kernel, tasks_for
from reverie.engine.backend.cpu.simd import doubles, offset, stack_buffer

_LANES = 64
"""This many running products are kept side by side, so that the loop is vectorised."""
_BYTES = 8 * _LANES
_FACTORS = 16
STRONGEST = 40.0
"""With no weight beyond this, a lane's product of that many factors cannot overflow a float64."""


def sweep(
    parents: Tensor, parent_input: Tensor, weights: Tensor, children: Tensor, z: Tensor, known: Tensor | None,
    beta: float, uniform: Tensor,
) -> Tensor:  # fmt: skip
    # Kept apart, each of a child's two probabilities is precise even when the other is nearly 1.
    on = z.sigmoid()
    off = z.neg().sigmoid_()
    if known is not None:
        children = children * known
        on *= known
        off.masked_fill_(~known, 1)
    odds = parent_input + beta * (children[:, 0] @ weights.mT)[:, None]
    gains = torch.stack([weights, -weights], 2).exp_().contiguous()
    replicas, count, size = weights.shape
    tensors = gains, parents, odds, uniform.contiguous(), on, off, parents.new_full((1,), beta)
    _sweep(tasks_for(10 * parents.numel() * size), *tensors, replicas, parents.shape[2], count, size)
    return odds


@kernel
def _sweep(
    task: int, tasks: int,
    gains: Floats, parents: Floats, odds: Floats, uniform: Floats, on: Floats, off: Floats, beta: Floats,
    replicas: int, rows: int, count: int, size: int,
) -> None:  # fmt: skip
    """`odds` comes as each parent's log-odds without the children's 1 + exp z, and leaves as its probability."""
    lanes = doubles(stack_buffer(_BYTES))
    for row in range(replicas * rows * task // tasks, replicas * rows * (task + 1) // tasks):
        p = offset(on, row * size)
        q = offset(off, row * size)
        for j in range(count):
            at = row * count + j
            was_on = parents[at] > 0
            gain = offset(gains, (2 * (row // rows * count + j) + (1 if was_on else 0)) * size)
            change = 0.0
            for block in range(0, size, _LANES * _FACTORS):
                for lane in range(_LANES):
                    lanes[lane] = 1.0
                for start in range(block, min(size, block + _LANES * _FACTORS), _LANES):
                    for lane in range(min(_LANES, size - start)):
                        i = start + lane
                        lanes[lane] *= q[i] + p[i] * gain[i]
                product = 1.0
                for lane in range(min(_LANES, size - block)):
                    if not 1e-20 < product < 1e20:
                        change += math.log(product)
                        product = 1.0
                    product *= lanes[lane]
                change += math.log(product)
            probability = 1 / (1 + math.exp(-odds[at] - beta[0] * (change if was_on else -change)))
            odds[at] = probability
            if (uniform[at] < probability) != was_on:
                parents[at] = 0 if was_on else 1
                for child in range(size):
                    total = q[child] + p[child] * gain[child]
                    p[child], q[child] = p[child] * gain[child] / total, q[child] / total
