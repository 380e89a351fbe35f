"""A convolution and the max pooling after it, as one kernel each way.

Only the winner of each pool has a gradient, and with rectified neurons only half of the winners do. The backward
kernel visits just the patches under those, which is about an eighth of the dense work.
"""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.cpu.conv import padded, patch_offsets
from reverie.engine.backend.cpu.gemm import HEIGHT, SIDE, STRIP, TABLE, add_dense, list_offsets, share
from reverie.engine.backend.cpu.launch import Floats, Longs, Maybe, Strided, kernel, tasks_for
from reverie.engine.backend.cpu.simd import (
    LANES,
    Pointer,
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
    subroutine,
)

_MOST_LISTED = 1024
_GRAD_BYTES = 4 * _MOST_LISTED
_CORNER_BYTES = 8 * _MOST_LISTED


def fits(x: Tensor, pool: int) -> bool:
    """A pool must fit in one strip of the product, and a winner's place is held exactly in a float32."""
    return pool * pool <= HEIGHT and x.shape[2] * x.shape[3] < 1 << 22


def forward(x: Tensor, filters: Tensor, bias: Tensor, padding: int, pool: int) -> tuple[Tensor, Tensor]:
    """Each pool's greatest total input, and the place of that in its map."""
    x = padded(x, padding)
    units, channels, side, _ = filters.shape
    corners, patch = patch_offsets(x, filters, stride=1)
    corners, places = _by_pool(corners, pool)
    matrix = filters.new_zeros(side, side, channels, _whole_vectors(units))
    matrix[..., :units].copy_(filters.permute(2, 3, 1, 0))
    pooled, winners = x.new_empty(2, *corners.shape[:3], units)
    tensors = pooled, winners, x, matrix, bias, corners, places, patch
    sizes = corners.numel(), places.numel(), pool * pool, len(patch), units, matrix.shape[3]
    _forward(tasks_for(corners.numel() * matrix.numel()), *tensors, *sizes)
    return pooled.permute(0, 3, 1, 2), winners.permute(0, 3, 1, 2)


def backward(
    grad: Tensor, winners: Tensor, x: Tensor, filters: Tensor, padding: int, to_input: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """A patch's lines are read and written in whole vectors, so pictures and filters are copied with room to spare."""
    rows, channels, height, width = x.shape
    units, _, side, _ = filters.shape
    padded_shape = height + 2 * padding, width + 2 * padding, channels
    line = _whole_vectors(side * channels)

    def as_maps(pictures: Tensor) -> Tensor:
        whole = pictures[:, :-LANES].view(rows, *padded_shape)
        return whole[:, padding : padding + height, padding : padding + width].permute(0, 3, 1, 2)

    def as_filters(lines: Tensor) -> Tensor:
        return lines[..., : side * channels].view(units, side, side, channels).permute(0, 3, 1, 2)

    pictures = x.new_zeros(rows, math.prod(padded_shape) + LANES)
    as_maps(pictures).copy_(x)
    lines = x.new_zeros(units, side, line)
    as_filters(lines).copy_(filters)
    tasks = min(rows, tasks_for(grad.numel() * side * line))
    grad_x = torch.zeros_like(pictures) if to_input else None
    grad_lines, grad_bias = x.new_zeros(tasks, units, side, line), x.new_zeros(tasks, units)
    grad, winners = (maps.permute(0, 2, 3, 1).contiguous() for maps in (grad, winners))
    sizes = rows, grad.shape[1] * grad.shape[2], units, pictures.shape[1], padded_shape[1], channels, side, line
    _backward(tasks, grad_x, grad_lines, grad_bias, grad, winners, pictures, lines, *sizes)
    return None if grad_x is None else as_maps(grad_x), as_filters(grad_lines.sum(0)), grad_bias.sum(0)


def _whole_vectors(count: int) -> int:
    return count + -count % LANES


@lru_cache(maxsize=32)
def _by_pool(corners: Tensor, pool: int) -> tuple[Tensor, Tensor]:
    """The patches' corners pool by pool, and each member's place. A pool that overhangs repeats its last members."""
    down, across = (np.arange(side + -side % pool).clip(max=side - 1).reshape(-1, pool) for side in corners.shape[1:])
    places = down[:, None, :, None] * corners.shape[2] + across[None, :, None, :]
    return torch.from_numpy(corners.numpy().reshape(len(corners), -1).take(places, 1)), torch.from_numpy(places)


@kernel
def _forward(
    task: int, tasks: int, pooled: Floats, winners: Floats, x: Strided[Floats], matrix: Floats, bias: Floats,
    corners: Longs, places: Longs, patch: Longs,
    rows: int, per_picture: int, members: int, terms: int, units: int, step: int,
) -> None:  # fmt: skip
    """A row of the product is a patch. The total inputs go no further than a strip in the first cache."""
    strip = floats(stack_buffer(STRIP))
    row_offsets = longs(stack_buffer(TABLE))
    strip_height = HEIGHT // members * members
    first, last = share(rows, task, tasks, members)
    for row in range(first, last, strip_height):
        height = min(strip_height, last - row)
        list_offsets(row_offsets, corners, row, height, 0, 0)
        for column in range(0, units, SIDE):
            width = min(SIDE, units - column)
            for k in range(0, terms, SIDE):
                work = (strip, height, min(SIDE, terms - k), width, offset(matrix, k * step + column), step, k)
                add_dense(work, (x, 0, x, 0, 0, x, 0), x, row_offsets, offset(patch, k))
            at = row // members * units + column
            place = row % per_picture
            for i in range(0, height, members):
                for j in range(0, width, LANES):
                    best = load(strip, i * SIDE + j)
                    winner = splat(places[place])
                    for member in range(1, members):
                        z = load(strip, (i + member) * SIDE + j)
                        winner = if_less(best, z, places[place + member], winner)
                        best = if_less(best, z, z, best)
                    masked_store(pooled, at + j, width - j, best + masked_load(bias, column + j, width - j, 0))
                    masked_store(winners, at + j, width - j, winner)
                at += units
                place = place + members if place + members < per_picture else 0


@kernel
def _backward(
    task: int, tasks: int, grad_x: Maybe[Floats], grad_filters: Floats, grad_bias: Floats,
    grad: Floats, winners: Floats, x: Floats, filters: Floats,
    rows: int, pools: int, units: int, picture: int, width: int, channels: int, side: int, line: int,
) -> None:  # fmt: skip
    """For a few pictures and one unit at a time, list the winners that have a gradient, and then sum their patches."""
    grads = floats(stack_buffer(_GRAD_BYTES))
    corners = longs(stack_buffer(_CORNER_BYTES))
    inverse = 1 / (width - side + 1)
    down = width * channels
    listed = min(_MOST_LISTED, 4 * pools)
    last = rows * (task + 1) // tasks * pools
    for first in range(rows * task // tasks * pools, last, listed):
        for unit in range(units):
            count = 0
            start = first // pools * picture
            pools_left = pools - first % pools
            for at in range(first * units + unit, min(first + listed, last) * units, units):
                grads[count] = grad[at]
                y = int((winners[at] + 0.5) * inverse)
                corners[count] = start + (int(winners[at]) + y * (side - 1)) * channels
                count += int(grad[at] != 0)  # A branch here would be mispredicted half of the time.
                pools_left -= 1
                if pools_left == 0:
                    start += picture
                    pools_left = pools
            total = 0.0
            for i in range(count):
                total += grads[i]
            grad_bias[task * units + unit] += total
            own = offset(grad_filters, (task * units + unit) * side * line)
            for j in range(0, line, LANES):
                for y in range(0, side, 5):
                    _add_lines(offset(own, j), line, offset(x, j), down, grads, corners, count, y, side - 1)
            if given(grad_x):
                for i in range(count):
                    factor = grads[i]
                    for y in range(side):
                        patch = offset(grad_x, corners[i] + y * down)
                        weights = offset(filters, (unit * side + y) * line)
                        for j in range(0, line, LANES):
                            store(patch, j, load(patch, j) + factor * load(weights, j))


@subroutine
def _add_lines(
    out: Pointer, line: int, x: Pointer, down: int, grads: Pointer, corners: Pointer, count: int, y0: int, last: int
) -> None:
    """Add five lines of each listed patch, times its gradient, in five registers. Lines past the last repeat it."""
    y1, y2, y3, y4 = min(y0 + 1, last), min(y0 + 2, last), min(y0 + 3, last), min(y0 + 4, last)
    z0, z1, z2 = load(out, y0 * line), load(out, y1 * line), load(out, y2 * line)
    z3, z4 = load(out, y3 * line), load(out, y4 * line)
    for i in range(count):
        patch = offset(x, corners[i])
        z0 += grads[i] * load(patch, y0 * down)
        z1 += grads[i] * load(patch, y1 * down)
        z2 += grads[i] * load(patch, y2 * down)
        z3 += grads[i] * load(patch, y3 * down)
        z4 += grads[i] * load(patch, y4 * down)
    store(out, y0 * line, z0)
    store(out, y1 * line, z1)
    store(out, y2 * line, z2)
    store(out, y3 * line, z3)
    store(out, y4 * line, z4)
