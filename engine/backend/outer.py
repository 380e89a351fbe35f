"""Means over the rows of a batch, and sums of outer products that are kept as their factors.

The gradient of a layer's weights is such a sum. With few rows its factors are far smaller than the matrix, and plain
descent can add their product to the weights in one pass.
"""

from __future__ import annotations

from functools import cache

import torch
from torch import Tensor

from reverie.engine.backend.linear import grad_weight, linear


class OuterSum:
    """The matrix [R, m, n] that is Σ scale × xᵀ y, over terms with rows x [R, rows, m] and y [R, rows, n]."""

    def __init__(self, terms: list[tuple[float, Tensor, Tensor]]) -> None:
        self._terms = terms

    def __rmul__(self, factor: float) -> OuterSum:
        return OuterSum([(factor * scale, x, y) for scale, x, y in self._terms])

    def __sub__(self, other: OuterSum) -> OuterSum:
        return OuterSum(self._terms + (-1 * other)._terms)

    def subtract_product(self, total: Tensor, vector: Tensor) -> Tensor:
        """total [R, 1, m] less the matrix times a vector [R, 1, n]. It may overwrite `total`."""
        x, y = self._factors()
        by_row = torch.bmm(vector, y.mT)
        return total.baddbmm_(by_row, x, alpha=-1) if total.is_cuda else total - torch.bmm(by_row, x)

    @property
    def mT(self) -> OuterSum:
        x, y = self._factors()
        return outer(y, x)

    def write(self, out: Tensor, blend: Tensor | None = None) -> Tensor:
        """Put the matrix in `out`. With a `blend` [R, 2], out = blend[0] × out + blend[1] × the matrix."""
        return grad_weight(*self._factors(), out, blend)

    def _factors(self) -> tuple[Tensor, Tensor]:
        """Join the terms into one, whose scale is 1."""
        scales, xs, ys = zip(*self._terms, strict=True)
        if scales != (1,):
            column = _column(scales, tuple(y.shape[1] for y in ys), ys[0].dtype, ys[0].device)
            self._terms = [(1, torch.cat(xs, 1), torch.cat(ys, 1).mul_(column))]
        return self._terms[0][1:]


def outer(x: Tensor, y: Tensor) -> OuterSum:
    """xᵀ y, the sum of the outer products of their rows."""
    return OuterSum([(1, x, y)])


def mean_outer(x: Tensor, y: Tensor, weight: Tensor | None = None) -> OuterSum:
    """The mean of the outer products of their rows, each times its `weight` [R, rows]."""
    return 1 / x.shape[1] * outer(x, y if weight is None else y * weight[..., None])


def mean(x: Tensor, weight: Tensor | None = None) -> Tensor:
    """The mean of the rows of x [R, rows, m], each times its `weight`, as [R, 1, m]."""
    replicas, rows, _ = x.shape
    shares = _shares(replicas, rows, x.dtype, x.device) if weight is None else weight[:, None] / rows
    return linear(shares, x)  # It rounds alike for any number of replicas, and Adam magnifies a gradient near 0.


@cache
def _shares(replicas: int, rows: int, dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.full((replicas, 1, rows), 1 / rows, dtype=dtype, device=device)


@cache
def _column(values: tuple[float, ...], counts: tuple[int, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    """Each value so many times, as [1, rows, 1]."""
    runs = zip(values, counts, strict=True)
    return torch.cat([torch.full((1, count, 1), value, dtype=dtype, device=device) for value, count in runs], 1)
