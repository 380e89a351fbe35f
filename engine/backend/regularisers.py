"""Dropout, and limits on the length of a gradient or of a unit's weights, each in as few passes as it can take."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from reverie.engine.backend.cpu.launch import Floats, kernel, tasks_for
from reverie.engine.backend.cpu.simd import (
    LANES,
    if_less,
    load,
    masked_load,
    masked_store,
    reduce_sum,
    splat,
    store,
)
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.random import Random

_WORK = 8
"""Multiply-adds that take as long as a pass over one value."""


def dropout(x: Tensor, probability: Tensor, random: Random) -> tuple[Tensor, Tensor]:
    """Leave each unit out with this `probability` [R, 1, 1], and scale up the rest. Returns x × mask, and the mask."""
    return _thinned(x, _draw(random, random.uniform, probability, x.shape), probability)


def add_noise(x: Tensor, std: Tensor, random: Random) -> Tensor:
    """x plus Gaussian noise of this standard deviation [R, 1, 1]."""
    return _draw(random, random.normal, std, x.shape).mul_(std).add_(x)


def _draw(random: Random, draw: Callable[..., Tensor], amount: Tensor, shape: Sequence[int]) -> Tensor:
    """A replica whose `amount` is 0 would draw nothing if it ran alone, so its stream stays where it is."""
    if len(random.state) == 1:
        return draw(*shape)
    before = random.state.clone()
    drawn = draw(*shape)
    random.state.copy_(torch.where(amount[:, 0] > 0, random.state, before))
    return drawn


def _thinned(x: Tensor, uniform: Tensor, probability: Tensor) -> tuple[Tensor, Tensor]:
    """x times a mask, and that mask: 0 where `uniform`, which it overwrites, is below the `probability` [R, 1, 1]."""
    if not (_suits(x, uniform, probability) and x.shape == uniform.shape and probability.numel() == len(x)):
        return x * uniform.ge_(probability).div_(1 - probability), uniform
    out = torch.empty_like(x)
    _thin(tasks_for(_WORK * x.numel()), out, x, uniform, probability, len(x), x.numel() // len(x))
    return out, uniform


def clip_length(flat: Tensor, longest: float) -> None:
    """For a flat buffer, whose size is a multiple of 16."""
    if not _suits(flat):
        flat.div_(flat.dot(flat).sqrt_().div_(longest).clamp_(min=1))
        return
    tasks = tasks_for(_WORK * flat.numel())
    squares, limit = flat.new_empty(tasks), flat.new_full((), longest)
    for scaling in (False, True):
        _clip(tasks, flat, squares, flat.numel() // LANES, scaling, limit)


def limit_norms(weights: Tensor, longest: float) -> None:
    """Shorten each unit's incoming weights: [R, inputs, units], or kernels [R, units, channels, height, width]."""
    if not (weights.dim() == 3 and _suits(weights)):
        inputs = 1 if weights.dim() == 3 else tuple(range(2, weights.dim()))
        weights.mul_((longest / weights.square().sum(inputs, keepdim=True).sqrt_()).clamp_(max=1))
        return
    tasks = tasks_for(_WORK * weights.numel())
    squares = weights.new_empty(2 * tasks, len(weights), weights.shape[2])
    limit = weights.new_full((), longest)
    for scaling in (False, True):
        _limit(tasks, weights, squares, *weights.shape, scaling, limit)


def _suits(*tensors: Tensor) -> bool:
    return suits_kernel(*tensors) and all(tensor.is_contiguous() for tensor in tensors)


@kernel
def _thin(
    task: int, tasks: int, out: Floats, x: Floats, masks: Floats, probabilities: Floats, replicas: int, size: int
) -> None:
    for r in range(replicas):
        probability, last = splat(probabilities[r]), r * size + size * (task + 1) // tasks
        for i in range(r * size + size * task // tasks, last, LANES):
            mask = if_less(masked_load(masks, i, last - i, 0), probability, 0, 1 / (1 - probability))
            masked_store(masks, i, last - i, mask)
            masked_store(out, i, last - i, mask * masked_load(x, i, last - i, 0))


@kernel
def _clip(task: int, tasks: int, flat: Floats, squares: Floats, vectors: int, scaling: int, limit: Floats) -> None:
    longest = limit[0]
    own, sums, square = range(vectors * task // tasks, vectors * (task + 1) // tasks), splat(0), 0.0
    if not scaling:
        for i in own:
            sums += load(flat, i * LANES) * load(flat, i * LANES)
        squares[task] = reduce_sum(sums)
        return
    for part in range(tasks):
        square += squares[part]
    if square > longest * longest:
        for i in own:
            store(flat, i * LANES, load(flat, i * LANES) * (longest / math.sqrt(square)))


@kernel
def _limit(
    task: int, tasks: int, weights: Floats, squares: Floats,
    replicas: int, inputs: int, units: int, scaling: int,
    limit: Floats,
) -> None:  # fmt: skip
    """Each task has some of the inputs, as it does in the update, and its own rows of sums and of scales."""
    longest = limit[0]
    for r in range(replicas):
        own, over = ((task + tasks * scaling) * replicas + r) * units, False
        for unit in range(units):
            square = 0.0
            for part in range(tasks if scaling else 0):
                square += squares[(part * replicas + r) * units + unit]
            long = square > longest * longest
            squares[own + unit], over = longest / math.sqrt(square) if long else scaling, over or long
        for i in range(r * inputs + inputs * task // tasks, r * inputs + inputs * (task + 1) // tasks):
            for unit in range(0 if scaling else units):
                squares[own + unit] += weights[i * units + unit] * weights[i * units + unit]
            for unit in range(units if over else 0):
                weights[i * units + unit] *= squares[own + unit]
