"""Convolution and pooling, with their gradients.

Maps are [rows, channels, height, width], with the channels of a pixel adjacent in memory.
Filters are [units, channels, side, side].
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.grad import conv2d_weight

from reverie.engine.backend.activations import Activation, identity
from reverie.engine.backend.cpu import conv, conv_pool
from reverie.engine.backend.cuda.fusion import fused
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.linear import is_fused

_LARGEST_FILTER = 1200
"""Weights in one filter. Past this, torch is as quick as the kernels."""


def as_maps(rows: Tensor, shape: tuple[int, int, int]) -> Tensor:
    """Maps from rows whose values run by height, width and channel, which is their `shape`."""
    return rows.reshape(-1, *shape).permute(0, 3, 1, 2)


def as_rows(maps: Tensor) -> Tensor:
    """The inverse of `as_maps`: [1, rows, values]."""
    return maps.permute(0, 2, 3, 1).reshape(1, maps.shape[0], -1)


def shifted(x: Tensor, shape: tuple[int, int, int], moves: Tensor, most: int) -> Tensor:
    """Rows of pictures, each moved down and across by its `moves` [2, rows] less `most`. Edges are drawn out."""
    height, width, colours = shape
    down, across = moves[..., None, None]
    row, column = _places(height, x.device)[:, None], _places(width, x.device)
    pixels = _source_pixel(row, column, down, across, most, height, width).reshape(len(down), -1, 1)
    return x.view(len(down), -1, colours).gather(1, pixels.expand(-1, -1, colours)).view(x.shape)


@fused
def _source_pixel(
    row: Tensor, column: Tensor, down: Tensor, across: Tensor, most: int, height: int, width: int
) -> Tensor:
    return (row + down - most).clamp_(0, height - 1) * width + (column + across - most).clamp_(0, width - 1)


@cache
def _places(count: int, device: torch.device) -> Tensor:
    return torch.arange(count, device=device)


def convolve(x: Tensor, filters: Tensor, bias: Tensor | None, padding: int) -> Tensor:
    """Each filter's total input at every place, in maps that are given a border of `padding` zeros."""
    if _suits_kernel(x, filters, bias):
        return conv.convolve(x, filters, bias, padding, stride=1)
    return functional.conv2d(x, _channels_last(filters), bias, padding=padding)


def strided_conv(x: Tensor, filters: Tensor, bias: Tensor | None = None, activation: Activation = identity) -> Tensor:
    """A 4x4 convolution with stride 2, which halves maps whose sides are even."""
    if _suits_kernel(x, filters, bias) and is_fused(activation):
        return conv.convolve(x, filters, bias, padding=1, stride=2, activation=activation)
    return activation(functional.conv2d(x, _channels_last(filters), bias, stride=2, padding=1))


def transposed_conv(y: Tensor, filters: Tensor) -> Tensor:
    """The transpose of `strided_conv`, which doubles the sides. Each of the two is the other's backward pass."""
    if _suits_kernel(y, filters):
        return conv.transposed_conv(y, filters)
    return functional.conv_transpose2d(y, _channels_last(filters), stride=2, padding=1)


def conv_grad_weight(large: Tensor, small: Tensor, out: Tensor, sums: Tensor | None = None) -> None:
    """Fill `out` with the gradient of the filters of a strided or transposed convolution.

    One of the maps was its input, and the other is the gradient at its output. `sums` gets the channel sums of `small`.
    """
    if _suits_kernel(large, out, sums):
        conv.grad_weight(large, small, out, sums)
        return
    out.copy_(conv2d_weight(large, out.shape, small, stride=2, padding=1))
    if sums is not None:
        torch.sum(small, (0, 2, 3), out=sums)


def convolve_and_pool(
    x: Tensor, filters: Tensor, bias: Tensor, padding: int, pool: int, pooling: str
) -> tuple[Tensor, Tensor | None]:
    """The "max" or "mean" of a convolution over pools of this width. Max pooling also gives each winner's place."""
    if pooling == "mean":
        return pool_like(convolve(x, filters, bias, padding), None, pool), None
    if _suits_kernel(x, filters, bias) and conv_pool.fits(x, pool):
        return conv_pool.forward(x, filters, bias, padding, pool)
    z = convolve(x, filters, bias, padding)
    pooled, winners = functional.max_pool2d(z, pool, ceil_mode=True, return_indices=True)
    return pooled, winners


def pool_like(z: Tensor, winners: Tensor | None, pool: int) -> Tensor:
    """Pool z as an earlier pass did: by taking the places that won then, or with no winners, by the mean."""
    if winners is None:
        return functional.avg_pool2d(z, pool, ceil_mode=True)
    return z.flatten(2).gather(2, winners.flatten(2).long()).view(winners.shape)


def convolve_and_pool_backward(
    grad: Tensor, winners: Tensor | None, x: Tensor, filters: Tensor, padding: int, pool: int, *, to_input: bool
) -> tuple[Tensor | None, Tensor, Tensor]:
    """From the gradient at each pool: the gradients of x, if they go `to_input`, of the filters and of the bias.

    A pool hands its gradient to its winner, or shares it among its members.
    A shared weight's gradient is the sum of its gradients at every place where it is used.
    """
    if winners is not None and _suits_kernel(x, filters) and conv_pool.fits(x, pool):
        return conv_pool.backward(grad, winners.float(), x, filters, padding, to_input)
    aten = torch.ops.aten
    height, width = (side + 2 * padding - filters.shape[2] + 1 for side in x.shape[2:])
    z = x.new_empty(len(x), height, width, len(filters)).permute(0, 3, 1, 2)  # Only its shape is read.
    window = {"kernel_size": [pool, pool], "stride": [pool, pool], "padding": [0, 0], "ceil_mode": True}
    if winners is None:
        grad_z = aten.avg_pool2d_backward(grad, z, **window, count_include_pad=True, divisor_override=None)
    else:
        grad_z = aten.max_pool2d_with_indices_backward(grad, z, **window, dilation=[1, 1], indices=winners.long())
    grad_x, grad_filters, _ = aten.convolution_backward(
        grad_z, x, _channels_last(filters), bias_sizes=None, stride=[1, 1], padding=[padding, padding],
        dilation=[1, 1], transposed=False, output_padding=[0, 0], groups=1, output_mask=[to_input, True, False],
    )  # fmt: skip
    return grad_x, grad_filters, grad.sum((0, 2, 3))


def _suits_kernel(x: Tensor, filters: Tensor, bias: Tensor | None = None) -> bool:
    if bias is not None and not (bias.shape == filters.shape[:1] and bias.is_contiguous()):
        return False
    return suits_kernel(x, filters, bias) and x.numel() > 0 and filters.numel() <= _LARGEST_FILTER * len(filters)


def _channels_last(filters: Tensor) -> Tensor:
    """This layout makes torch keep a pixel's channels together, even from a grey picture, and pool far faster."""
    return torch.empty_like(filters, memory_format=torch.channels_last).copy_(filters)
