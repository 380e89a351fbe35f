"""One Gibbs sweep over a layer of binary causes that share their children."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import softplus

from reverie.engine.backend.cpu.launch import Floats, kernel, tasks_for
from reverie.engine.backend.cpu.simd import doubles, offset, stack_buffer
from reverie.engine.backend.dispatch import suits_kernel

_LANES = 64
"""Running products kept side by side, so that the loop is vectorised."""
_BYTES = 8 * _LANES
_FACTORS = 16
_STRONGEST = 40.0
"""With no weight beyond this, a lane's product of that many factors cannot overflow a float64."""


@dataclass(frozen=True)
class Family:
    """Parents and children are [R, 1, rows, units], and the weights [R, parents, children]."""

    parents: Tensor
    parent_input: Tensor
    weights: Tensor
    children: Tensor
    child_input: Tensor
    known: Tensor | None


def redraw(
    family: Family, uniform: Tensor, strength: float = 1.0, log_probability: Callable[[Tensor], Tensor] | None = None
) -> Tensor:
    """Draw each parent in turn, in place, and return the chances that they had.

    `log_probability` gives that of the children for any input to them; without it they are logistic.
    Their evidence is multiplied by `strength`.
    """
    parents = family.parents
    suits = log_probability is None and suits_kernel(parents) and parents.is_contiguous()
    if suits and float(family.weights.abs().max()) < _STRONGEST:
        return _redraw_compiled(family, uniform, strength)

    def logistic(z: Tensor) -> Tensor:
        terms = family.children * z - softplus(z)
        return (terms if family.known is None else terms * family.known).sum(-1)

    log_probability, z = log_probability or logistic, family.child_input
    probabilities = torch.empty_like(family.parents)
    for j, weights in enumerate(family.weights[:, None, None].unbind(3)):
        off = z - family.parents[..., j, None] * weights
        given_off, given_on = log_probability(torch.cat([off, off + weights], 1)).split(1, 1)
        probabilities[..., j] = torch.sigmoid(family.parent_input[..., j] + strength * (given_on - given_off))
        family.parents[..., j] = uniform[..., j] < probabilities[..., j]
        z = off + family.parents[..., j, None] * weights
    return probabilities


def _redraw_compiled(family: Family, uniform: Tensor, strength: float) -> Tensor:
    parents, children = family.parents, family.children
    # Kept apart, the two chances of a child are each precise even when the other is nearly 1.
    on, off = family.child_input.sigmoid(), family.child_input.neg().sigmoid_()
    if family.known is not None:
        children, on, off = children * family.known, on * family.known, off.where(family.known, 1.0)
    odds = family.parent_input + strength * (children[:, 0] @ family.weights.mT)[:, None]
    gains = torch.stack([family.weights, -family.weights], 2).exp_().contiguous()
    replicas, _, rows, count = parents.shape
    size = family.weights.shape[2]
    own = [
        t.expand(replicas, 1, rows, n).contiguous()
        for t, n in ((odds, count), (uniform, count), (on, size), (off, size))
    ]
    tensors = gains, parents, *own, parents.new_tensor(strength)
    _sweep(tasks_for(10 * parents.numel() * size), *tensors, replicas, rows, count, size)
    return own[0]


@kernel
def _sweep(
    task: int, tasks: int,
    gains: Floats, parents: Floats, odds: Floats, uniform: Floats, on: Floats, off: Floats, strength: Floats,
    replicas: int, rows: int, count: int, size: int,
) -> None:  # fmt: skip
    """Flipping a parent multiplies each child's 1 + exp z by (off + on × gain), so no exponential is needed.

    `odds` comes as the log-odds of each parent without that term, and leaves as its chance.
    """
    lanes = doubles(stack_buffer(_BYTES))
    for row in range(replicas * rows * task // tasks, replicas * rows * (task + 1) // tasks):
        p, q = offset(on, row * size), offset(off, row * size)
        for j in range(count):
            at = row * count + j
            was_on = parents[at] > 0
            gain, change = offset(gains, (2 * (row // rows * count + j) + was_on) * size), 0.0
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
                        change, product = change + math.log(product), 1.0
                    product *= lanes[lane]
                change += math.log(product)
            probability = 1 / (1 + math.exp(-odds[at] - strength[0] * (change if was_on else -change)))
            odds[at] = probability
            if (uniform[at] < probability) != was_on:
                parents[at] = 0 if was_on else 1
                for child in range(size):
                    total = q[child] + p[child] * gain[child]
                    p[child], q[child] = p[child] * gain[child] / total, q[child] / total
