"""Convolutions. Maps are [rows, channels, height, width], with the channels of a pixel adjacent in memory.

With few channels, the library spends most of its time rearranging them. So on the CPU a convolution is one matrix
product, which reads each patch where it lies through tables of offsets.
"""

from functools import lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from reverie.engine.backend.cpu.gemm import LEAK
from reverie.engine.backend.cpu.launch import Floats, kernel, tasks_for
from reverie.engine.backend.cpu.simd import LANES, masked_load, masked_store, offset
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.linear import gathered

_WORK = 8
"""Multiply-adds that take as long as copying a value."""
_QUARTERS = torch.arange(16, device="cpu").view(2, 2, 2, 2).flip(0, 2).permute(1, 3, 0, 2).flatten()
"""A 4x4 kernel's values by the pixel of a block that they make, and then by the pixel that they read."""
_MOST_TERMS = 1200
"""In a patch. Past this the library is as quick."""


def suits(x: Tensor, kernel: Tensor) -> bool:
    few = kernel.numel() <= _MOST_TERMS * len(kernel)
    return suits_kernel(x, kernel) and x.numel() > 0 and few


def as_maps(rows: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Rows whose values run by height, width and channel."""
    return rows.reshape(-1, *shape).permute(0, 3, 1, 2)


def as_rows(maps: Tensor) -> Tensor:
    """[1, rows, values]"""
    return maps.permute(0, 2, 3, 1).reshape(1, maps.shape[0], -1)


def convolve(x: Tensor, kernel: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    if not suits(x, kernel):
        return functional.conv2d(x, pixel_major(kernel), bias, padding=padding)
    return _convolved(framed(x, padding), kernel, 1, bias)


def pixel_major(kernel: Tensor) -> Tensor:
    """This layout makes torch keep a pixel's channels together, even from a grey picture, and pool far faster."""
    return torch.empty_like(kernel, memory_format=torch.channels_last).copy_(kernel)


def strided_conv(x: Tensor, kernel: Tensor, bias: Tensor | None = None, *, leaky: bool = False) -> Tensor:
    """A 4x4 convolution with stride 2, over maps whose sides are even."""
    if suits(x, kernel):
        return _convolved(framed(x, 1), kernel, 2, bias, "leaky" if leaky else "linear")
    z = functional.conv2d(x, pixel_major(kernel), bias, stride=2, padding=1)
    return functional.leaky_relu_(z, LEAK) if leaky else z


def double(y: Tensor, kernel: Tensor) -> Tensor:
    """The transpose of `halve`, so each takes the other's slopes back."""
    if not suits(y, kernel):
        return functional.conv_transpose2d(y, pixel_major(kernel), stride=2, padding=1)
    # Each 2x2 block of the result depends on only 2x2 pixels of y: a small convolution to four times the channels.
    (rows, _, height, width), (units, channels, _, _) = y.shape, kernel.shape
    quarters = kernel.reshape(-1, 16).index_select(1, _QUARTERS).view(units, channels, 4, 2, 2)
    blocks = _convolved(framed(y, 1), quarters.permute(2, 1, 0, 3, 4).flatten(0, 1), 1)
    out = y.new_empty(rows, 2 * height, 2 * width, channels)
    _interleave(tasks_for(_WORK * out.numel()), out, blocks.permute(0, 2, 3, 1), rows, height, width, channels)
    return out.permute(0, 3, 1, 2)


def conv_grad_weight(large: Tensor, small: Tensor, out: Tensor, sums: Tensor | None = None) -> None:
    """The gradient of the kernel between these maps, one an input and the other a slope. `sums` adds up `small`."""
    if not suits(large, out):
        out.copy_(conv2d_weight(large, out.shape, small, stride=2, padding=1))
        if sums is not None:
            torch.sum(small, (0, 2, 3), out=sums)
        return
    corners, patch = patches(large := framed(large, 1), out, 2)
    rows = small.permute(0, 2, 3, 1).contiguous().view(corners.numel(), len(out))
    out.copy_(gathered(large, patch, corners.flatten(), rows, sums=sums).view(4, 4, -1, len(out)).permute(3, 2, 0, 1))


def framed(x: Tensor, padding: int) -> Tensor:
    """With a border of zeros, and with each pixel's channels adjacent."""
    pixels = x.permute(0, 2, 3, 1).contiguous()
    if padding:
        (rows, height, width, channels), inside = pixels.shape, pixels
        pixels = x.new_empty(rows, height + 2 * padding, width + 2 * padding, channels)
        sizes = rows, height, padding, width * channels, padding * channels
        _frame(tasks_for(_WORK * x.numel()), pixels, inside, *sizes)
    return pixels.permute(0, 3, 1, 2)


def _convolved(x: Tensor, kernel: Tensor, stride: int, bias: Tensor | None = None, neuron: str = "linear") -> Tensor:
    """Of framed maps."""
    corners, patch = patches(x, kernel, stride)
    matrix = kernel.permute(2, 3, 1, 0).contiguous().flatten(0, 2)
    return gathered(x, corners.flatten(), patch, matrix, bias, neuron).view(*corners.shape, -1).permute(0, 3, 1, 2)


@kernel
def _frame(
    task: int, tasks: int, out: Floats, x: Floats, rows: int, height: int, padding: int, line: int, margin: int
) -> None:
    for row in range(rows * task // tasks, rows * (task + 1) // tasks):
        for y in range(-padding, height + padding):
            into = offset(out, (row * (height + 2 * padding) + padding + y) * (line + 2 * margin))
            for j in range(line + 2 * margin):
                into[j] = 0
            for j in range(0, line if 0 <= y < height else 0, LANES):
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


def patches(x: Tensor, kernel: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """The offsets of the patches that a kernel reads in framed maps."""
    if x.shape[1] != kernel.shape[1] or min(x.shape[2:]) < kernel.shape[2]:
        raise ValueError(f"Cannot convolve maps {tuple(x.shape)} with a kernel {tuple(kernel.shape)}.")
    return _offsets(*x.shape, kernel.shape[2], stride)


@lru_cache(maxsize=32)
def _offsets(rows: int, channels: int, height: int, width: int, side: int, stride: int) -> tuple[Tensor, Tensor]:
    """Of each patch's corner, as [rows, down, across], and of each of a patch's values from its corner."""
    row, down, across = np.ogrid[:rows, : height - side + 1 : stride, : width - side + 1 : stride]
    patch = np.arange(side)[:, None] * width * channels + np.arange(side * channels)
    return torch.from_numpy(((row * height + down) * width + across) * channels), torch.from_numpy(patch.ravel())
