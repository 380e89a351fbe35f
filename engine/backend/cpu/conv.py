"""A convolution as one matrix product, which reads each patch where it lies through tables of offsets.

With few channels this beats torch, which spends most of its time rearranging them.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.activations import Activation, identity
from reverie.engine.backend.cpu import gemm
from reverie.engine.backend.cpu.launch import Floats, kernel, tasks_for
from reverie.engine.backend.cpu.simd import LANES, masked_load, masked_store, offset

_WORK = 8
"""Multiply-adds that take as long as copying a value."""
_QUARTERS = torch.arange(16, device="cpu").view(2, 2, 2, 2).flip(0, 2).permute(1, 3, 0, 2).flatten()
"""A 4x4 filter's weights, ordered by the pixel of a 2x2 block that they make, and then by the pixel that they read."""


def convolve(
    x: Tensor, filters: Tensor, bias: Tensor | None, padding: int, stride: int, activation: Activation = identity
) -> Tensor:
    x = padded(x, padding)
    corners, patch = patch_offsets(x, filters, stride)
    matrix = filters.permute(2, 3, 1, 0).contiguous().flatten(0, 2)
    pixels = _gathered_product(x, corners.flatten(), patch, matrix, bias, activation)
    return pixels.view(*corners.shape, -1).permute(0, 3, 1, 2)


def transposed_conv(y: Tensor, filters: Tensor) -> Tensor:
    """Each 2x2 block of the result depends on 2x2 pixels of y: a small convolution, to four times the channels."""
    rows, units, height, width = y.shape
    channels = filters.shape[1]
    quarters = filters.reshape(-1, 16).index_select(1, _QUARTERS).view(units, channels, 4, 2, 2)
    blocks = convolve(y, quarters.permute(2, 1, 0, 3, 4).flatten(0, 1), None, padding=1, stride=1)
    out = y.new_empty(rows, 2 * height, 2 * width, channels)
    _interleave(tasks_for(_WORK * out.numel()), out, blocks.permute(0, 2, 3, 1), rows, height, width, channels)
    return out.permute(0, 3, 1, 2)


def grad_weight(large: Tensor, small: Tensor, out: Tensor, sums: Tensor | None) -> None:
    large = padded(large, 1)
    corners, patch = patch_offsets(large, out, stride=2)
    pixels = small.permute(0, 2, 3, 1).contiguous().view(corners.numel(), len(out))
    product = _gathered_product(large, patch, corners.flatten(), pixels, sums=sums)
    out.copy_(product.view(4, 4, -1, len(out)).permute(3, 2, 0, 1))


def padded(x: Tensor, padding: int) -> Tensor:
    """Maps with a border of zeros, and with each pixel's channels adjacent."""
    pixels = x.permute(0, 2, 3, 1).contiguous()
    if not padding:
        return pixels.permute(0, 3, 1, 2)
    rows, height, width, channels = pixels.shape
    out = x.new_empty(rows, height + 2 * padding, width + 2 * padding, channels)
    _pad(tasks_for(_WORK * x.numel()), out, pixels, rows, height, padding, width * channels, padding * channels)
    return out.permute(0, 3, 1, 2)


def patch_offsets(x: Tensor, filters: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """In padded maps: where each patch's corner is [rows, down, across], and each of its values from that corner."""
    if x.shape[1] != filters.shape[1] or min(x.shape[2:]) < filters.shape[2]:
        raise ValueError(f"Cannot convolve maps {tuple(x.shape)} with filters {tuple(filters.shape)}.")
    return _offsets(*x.shape, filters.shape[2], stride)


def _gathered_product(
    a: Tensor, rows: Tensor, terms: Tensor, b: Tensor,
    bias: Tensor | None = None, activation: Activation = identity, sums: Tensor | None = None,
) -> Tensor:  # fmt: skip
    """f(A @ b + bias), where A lies at the offsets rows[:, None] + terms in a. `sums` gets the sum of b's rows."""
    columns = b.shape[1]
    out = b.new_empty(len(rows), columns)
    gemm.product(
        tasks_for(len(rows) * b.numel()), out, a, b, len(rows), len(terms), columns, b_down=columns,
        activation=gemm.ACTIVATIONS[activation], bias=bias, sums=sums, row_table=rows, term_table=terms,
    )  # fmt: skip
    return out


@lru_cache(maxsize=32)
def _offsets(rows: int, channels: int, height: int, width: int, side: int, stride: int) -> tuple[Tensor, Tensor]:
    row, down, across = np.ogrid[:rows, : height - side + 1 : stride, : width - side + 1 : stride]
    corners = ((row * height + down) * width + across) * channels
    patch = np.arange(side)[:, None] * width * channels + np.arange(side * channels)
    return torch.from_numpy(corners), torch.from_numpy(patch.ravel())


@kernel
def _pad(
    task: int, tasks: int, out: Floats, x: Floats, rows: int, height: int, padding: int, line: int, margin: int
) -> None:
    for row in range(rows * task // tasks, rows * (task + 1) // tasks):
        for y in range(-padding, height + padding):
            into = offset(out, (row * (height + 2 * padding) + padding + y) * (line + 2 * margin))
            for j in range(line + 2 * margin):
                into[j] = 0
            if 0 <= y < height:
                for j in range(0, line, LANES):
                    masked_store(into, margin + j, line - j, masked_load(x, (row * height + y) * line + j, line - j, 0))


@kernel
def _interleave(
    task: int, tasks: int, out: Floats, blocks: Floats, rows: int, height: int, width: int, channels: int
) -> None:
    """From blocks [rows, height + 1, width + 1, 2, 2, channels], which overhang the maps by a pixel all round."""
    for row in range(rows * task // tasks, rows * (task + 1) // tasks):
        for y in range(1, 2 * height + 1):
            line = offset(blocks, ((row * (height + 1) + (y >> 1)) * (width + 1) * 4 + (y & 1) * 2) * channels)
            for x in range(1, 2 * width + 1):
                source = offset(line, ((x >> 1) * 4 + (x & 1)) * channels)
                into = offset(out, ((row * 2 * height + y - 1) * 2 * width + x - 1) * channels)
                if channels == 1:
                    into[0] = source[0]
                    continue
                for j in range(0, channels, LANES):
                    masked_store(into, j, channels - j, masked_load(source, j, channels - j, 0))
