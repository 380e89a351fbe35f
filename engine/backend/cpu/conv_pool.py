"""A convolution and the max pooling after it, for the CPU. Maps are laid out as in `convolutions.py`.

Only the winner of each pool has a slope, and with rectified neurons only half of those. The CPU's kernel visits just
the patches under them, which is about an eighth of the dense work.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.convolutions import framed, patches, suits
from reverie.engine.backend.cpu.gemm import HEIGHT, SIDE, STRIP, TABLE, add_dense, list_offsets, share
from reverie.engine.backend.cpu.launch import Floats, Longs, Maybe, Strided, kernel, tasks_for
from reverie.engine.backend.cpu.simd import (
    LANES,
    floats,
    given,
    if_less,
    load,
    longs,
    masked_load,
    masked_store,
    offset,
    splat,
    stack_buffer,
    store,
)

_LISTED = 1024
_FLOATS, _WORDS = 4 * _LISTED, 8 * _LISTED


def convolve_and_pool(x: Tensor, kernel: Tensor, bias: Tensor, padding: int, pool: int) -> tuple[Tensor, Tensor] | None:
    """Each pool's greatest total input, and its place in its map. None where the CPU's kernel does not apply."""
    if not (suits(x, kernel) and pool * pool <= HEIGHT and x.shape[2] * x.shape[3] < 1 << 22):
        return None
    x, (units, channels, side, _) = framed(x, padding), kernel.shape
    every, patch = patches(x, kernel, 1)
    (corners, places), step = _members(every, pool), -(-units // LANES) * LANES
    matrix = kernel.new_zeros(side, side, channels, step)
    matrix[..., :units].copy_(kernel.permute(2, 3, 1, 0))
    pooled, winners = x.new_empty(2, *corners.shape[:3], units)
    tensors = pooled, winners, x, matrix, bias, corners, places, patch
    sizes = corners.numel(), places.numel(), pool * pool, len(patch), units, step
    _convolve_and_pool(tasks_for(corners.numel() * matrix.numel()), *tensors, *sizes)
    return pooled.permute(0, 3, 1, 2), winners.permute(0, 3, 1, 2)


@lru_cache(maxsize=32)
def _members(corners: Tensor, pool: int) -> tuple[Tensor, Tensor]:
    """The patches' corners pool by pool, and each member's place. A pool that overhangs repeats its last members."""
    down, across = (
        np.arange(-(-size // pool) * pool).clip(max=size - 1).reshape(-1, pool) for size in corners.shape[1:]
    )
    places = down[:, None, :, None] * corners.shape[2] + across[None, :, None, :]
    return torch.from_numpy(corners.numpy().reshape(len(corners), -1).take(places, 1)), torch.from_numpy(places)


def through_winners(
    grad: Tensor, winners: Tensor, x: Tensor, kernel: Tensor, padding: int, to_input: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """From the slope at each pool: the slope at the convolution's input x, and the gradients of its kernel and bias."""
    (rows, channels, height, width), (units, _, side, _) = x.shape, kernel.shape
    high, wide, line = height + 2 * padding, width + 2 * padding, -(-side * channels // LANES) * LANES

    def inside(maps: Tensor) -> Tensor:
        whole = maps[:, :-LANES].view(rows, high, wide, channels)
        return whole[:, padding : padding + height, padding : padding + width].permute(0, 3, 1, 2)

    def within(patches: Tensor) -> Tensor:
        return patches[..., : side * channels].view(units, side, side, channels).permute(0, 3, 1, 2)

    # A line of a patch is read and written in whole vectors, so there is room to spare after each picture.
    spaced, *below = x.new_zeros(1 + to_input, rows, high * wide * channels + LANES)
    tasks, lines = min(rows, tasks_for(grad.numel() * side * line)), x.new_zeros(units, side, line)
    inside(spaced).copy_(x)
    within(lines).copy_(kernel)
    sums, biases = x.new_zeros(tasks, units, side, line), x.new_zeros(tasks, units)
    grad, winners = (maps.permute(0, 2, 3, 1).contiguous() for maps in (grad, winners))
    tensors = sums, biases, grad, winners, spaced, lines
    sizes = rows, grad.numel() // (rows * units), units, spaced.shape[1], wide, channels, side, line
    _learn(tasks, below[0] if below else None, *tensors, *sizes)
    return inside(below[0]) if below else None, within(sums.sum(0)), biases.sum(0)


@kernel
def _convolve_and_pool(
    task: int, tasks: int,
    pooled: Floats, winners: Floats, x: Strided[Floats], matrix: Floats, bias: Floats, corners: Longs, places: Longs,
    patch: Longs,
    rows: int, a_picture: int, members: int, terms: int, units: int, step: int,
) -> None:  # fmt: skip
    """The total inputs go no further than a strip in the first cache."""
    strip, row_offsets, tall = floats(stack_buffer(STRIP)), longs(stack_buffer(TABLE)), HEIGHT // members * members
    first, last = share(rows, task, tasks, members)
    for row in range(first, last, tall):
        height = min(tall, last - row)
        list_offsets(row_offsets, corners, row, height, 0, 0)
        for column in range(0, units, SIDE):
            width = min(SIDE, units - column)
            for k in range(0, terms, SIDE):
                work = (strip, height, min(SIDE, terms - k), width, offset(matrix, k * step + column), step, k)
                add_dense(work, (x, 0, x, 0, 0, x, 0), x, row_offsets, offset(patch, k))
            at, place = row // members * units + column, row % a_picture
            for i in range(0, height, members):
                for j in range(0, width, LANES):
                    best, winner = load(strip, i * SIDE + j), splat(places[place])
                    for member in range(1, members):
                        z = load(strip, (i + member) * SIDE + j)
                        best, winner = if_less(best, z, z, best), if_less(best, z, places[place + member], winner)
                    masked_store(pooled, at + j, width - j, best + masked_load(bias, column + j, width - j, 0))
                    masked_store(winners, at + j, width - j, winner)
                at, place = at + units, place + members if place + members < a_picture else 0


@kernel
def _learn(
    task: int, tasks: int,
    below: Maybe[Floats], sums: Floats, biases: Floats, grad: Floats, winners: Floats, x: Floats, kernel: Floats,
    rows: int, pools: int, units: int, picture: int, wide: int, channels: int, side: int, line: int,
) -> None:  # fmt: skip
    """For a few pictures and one unit at a time, list the winners that have a slope, and then sum their patches."""
    values, corners, across = floats(stack_buffer(_FLOATS)), longs(stack_buffer(_WORDS)), wide - side + 1
    last, down, inverse = rows * (task + 1) // tasks * pools, wide * channels, 1 / across
    listed = min(_LISTED, 4 * pools)
    for first in range(rows * task // tasks * pools, last, listed):
        for unit in range(units):
            count, bias, start, left = 0, 0.0, first // pools * picture, pools - first % pools
            for at in range(first * units + unit, min(first + listed, last) * units, units):
                # Always written, and only kept if it has a slope: a branch here would be mispredicted.
                place = winners[at]
                values[count] = grad[at]
                corners[count] = start + (int(place) + int((place + 0.5) * inverse) * (side - 1)) * channels
                count, left = count + (grad[at] != 0), left - 1
                if left == 0:
                    start, left = start + picture, pools
            for i in range(count):
                bias += values[i]
            biases[task * units + unit] += bias
            own, weights = offset(sums, (task * units + unit) * side * line), offset(kernel, unit * side * line)
            for j in range(0, line, LANES):
                for y in range(0, side, 5):  # Five lines of the patch at once. Those past its last repeat it.
                    y1, y2, y3, y4 = (
                        min(y + 1, side - 1),
                        min(y + 2, side - 1),
                        min(y + 3, side - 1),
                        min(y + 4, side - 1),
                    )
                    z0, z1, z2 = load(own, y * line + j), load(own, y1 * line + j), load(own, y2 * line + j)
                    z3, z4 = load(own, y3 * line + j), load(own, y4 * line + j)
                    for i in range(count):
                        patch, value = offset(x, corners[i] + j), values[i]
                        z0, z1 = z0 + value * load(patch, y * down), z1 + value * load(patch, y1 * down)
                        z2, z3 = z2 + value * load(patch, y2 * down), z3 + value * load(patch, y3 * down)
                        z4 += value * load(patch, y4 * down)
                    store(own, y * line + j, z0)
                    store(own, y1 * line + j, z1)
                    store(own, y2 * line + j, z2)
                    store(own, y3 * line + j, z3)
                    store(own, y4 * line + j, z4)
            for i in range(count if given(below) else 0):
                value = values[i]
                for y in range(side):
                    patch, w = offset(below, corners[i] + y * down), offset(weights, y * line)
                    for j in range(0, line, LANES):
                        store(patch, j, load(patch, j) + value * load(w, j))
