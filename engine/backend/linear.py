"""Matrix products over the replica axis, by the fastest route that the operands allow."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.activations import Activation, identity
from reverie.engine.backend.cpu import gemm
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.cpu.simd import LANES
from reverie.engine.backend.dispatch import suits_kernel

_LARGE = 30_000_000
"""Multiply-adds in a product, past which BLAS is quicker, unless the first factor has enough zeros."""
_SMALL = 30_000
_DENSEST = 0.7
_FEW_ROWS = 16
_ROWS_FOR_A_TASK = 40


def linear(x: Tensor, weights: Tensor, bias: Tensor | None = None, activation: Activation = identity) -> Tensor:
    """f(x @ weights + bias), for [R, rows, inputs], [R, inputs, units] and [R, 1, units]. Any may be a view."""
    known = gemm.ACTIVATIONS.get(activation)
    plan = _plan(x, weights, False, False, None, bias)
    if plan is None:
        z = torch.bmm(x, weights)
        z, known = z if bias is None else z.add_(bias), None
    else:
        z = x.new_empty(plan.shape)
        if plan.column and not known:
            gemm.column(plan.tasks, z, x, weights, bias, *plan.column)
        else:
            gemm.product(plan.tasks, z, x, weights, *plan.sizes, known or 0, bias, None, None, None, None, None, None)
    return activation(z) if known is None else z


def grad_input(
    grad: Tensor,
    weights: Tensor,
    activation: Activation = identity,
    y: Tensor | None = None,
    mask: Tensor | None = None,
) -> Tensor:
    """(slope @ weightsᵀ) × mask, passed back through the `neuron` whose outputs were y."""
    known = gemm.ACTIVATIONS.get(activation)
    plan = _plan(grad, weights, False, True, None, None)
    if plan is None or not _fits(plan, mask) or (known and not _fits(plan, y)):
        below = torch.bmm(grad, weights.mT)
        below, known = below if mask is None else below.mul_(mask), None
    else:
        below = grad.new_empty(plan.shape)
        outputs = y if known else None
        gemm.product(
            plan.tasks, below, grad, weights, *plan.sizes, known or 0, None, outputs, mask, None, None, None, None
        )
    return activation.backward(below, y) if y is not None and known is None else below


def grad_weight(x: Tensor, y: Tensor, out: Tensor, factors: Tensor | None = None, sums: Tensor | None = None) -> Tensor:
    """out = xᵀ @ y, the sum over rows of x ⊗ y. `sums` [R, 1, units] gets the sum of y's rows.

    With `factors` [R, 2], out becomes the first times itself plus the second times that product.
    """
    # One row is much quicker than one column.
    if (
        y.shape[2] == 1
        and x.shape[2] > 1
        and x.numel() > _SMALL
        and factors is None
        and out.is_cpu
        and out.is_contiguous()
    ):
        grad_weight(y, x, out.view(len(out), 1, -1))
        if sums is not None:
            torch.sum(y, 1, keepdim=True, out=sums)
        return out
    plan = _plan(x, y, True, False, out, sums)
    if plan and (factors is None or _fits(plan, factors, (len(out), 2))):
        gemm.product(plan.tasks, out, x, y, *plan.sizes, 0, None, None, None, sums, factors, None, None)
        return out
    if sums is not None:
        torch.sum(y, 1, keepdim=True, out=sums)
    if factors is None:
        return torch.bmm(x.mT, y, out=out)
    return out.mul_(factors[:, :1, None]).baddbmm_(x.mT, y * factors[:, 1:, None])


class _Plan(NamedTuple):
    shape: tuple[int, int, int]
    tasks: int
    sizes: tuple[int, ...]
    large: bool
    column: tuple[int, ...]
    """The sizes for the kernel of a single column, if it applies."""


_Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]


def _plan(a: Tensor, b: Tensor, turn_a: bool, turn_b: bool, out: Tensor | None, bias: Tensor | None) -> _Plan | None:
    """How the kernel would do this product, if it can and should."""
    if not suits_kernel(a, b):
        return None
    plan = _planned(
        (a.shape, a.stride(), a.dtype),
        (b.shape, b.stride(), b.dtype),
        None if out is None else (out.shape, out.stride(), out.dtype),
        None if bias is None else (bias.shape, bias.stride(), bias.dtype),
        turn_a,
        turn_b,
        torch.get_num_threads(),
    )
    return None if plan is None or (plan.large and _density(a) > _DENSEST) else plan


@lru_cache(maxsize=512)
def _planned(
    a: _Layout, b: _Layout, out: _Layout | None, bias: _Layout | None, turn_a: bool, turn_b: bool, threads: int
) -> _Plan | None:
    """The kernel checks no sizes, so whatever does not fit is left for torch to do or to refuse."""
    if any(len(each[0]) != 3 or each[2] is not torch.float32 or 0 in each[0] for each in (a, b, out, bias) if each):
        return None
    (replicas, rows, terms), (a_next, a_down, a_along) = ((n, j, i) if turn_a else (n, i, j) for n, i, j in a[:2])
    b_shape, (b_next, b_down, b_along) = ((n, j, i) if turn_b else (n, i, j) for n, i, j in b[:2])
    shape = (replicas, rows, columns := b_shape[2])
    if b_shape[:2] != (replicas, terms) or (out and (out[0] != shape or out[1][1:] != (columns, 1))):
        return None
    if bias and (bias[0] != (replicas, 1, columns) or bias[1][2] != 1):
        return None
    work = rows * terms * max(columns, LANES)
    steps = out[1][0] if out else rows * columns, a_next, b_next, bias[1][0] if bias else 0
    wide = columns >= gemm.SIDE * threads and rows < min(columns, _ROWS_FOR_A_TASK * threads)
    sizes = rows <= _FEW_ROWS, wide, replicas, rows, terms, columns, *steps, a_down, a_along, b_down, b_along
    column = (replicas, rows, terms, *steps[1:], a_down) if columns == a_along == b_down == 1 else ()
    large = work > _LARGE and columns > 2 * LANES and rows > _FEW_ROWS
    return _Plan(shape, tasks_for(replicas * work), sizes, large, column)


def _fits(plan: _Plan, tensor: Tensor | None, shape: tuple[int, ...] | None = None) -> bool:
    return tensor is None or (
        tensor.shape == (shape or plan.shape) and tensor.dtype is torch.float32 and tensor.is_contiguous()
    )


def _density(x: Tensor) -> float:
    """The share of non-zeros at a few hundred places."""
    sample = x.numpy()[0, :: x.shape[1] // 16 | 1, :: x.shape[2] // 24 | 1]
    return np.count_nonzero(sample) / sample.size
