"""Sums of outer products, kept as their factors until the matrix is needed.

The gradient of a layer's weights is such a sum. With few rows its factors are far smaller than the matrix, and plain
descent can add their product to the weights in one pass.
"""

from __future__ import annotations

import torch
from torch import Tensor

from reverie.engine.backend.linear import grad_weight


class OuterSum:
    """The matrix [R, m, n] that is Σ xᵀ y, over blocks of rows x [R, rows, m] and y [R, rows, n]."""

    def __init__(self, xs: list[Tensor], ys: list[Tensor]) -> None:
        self._xs = xs
        self._ys = ys

    def factors(self) -> tuple[Tensor, Tensor]:
        if len(self._xs) > 1:
            self._xs = [torch.cat(self._xs, 1)]
            self._ys = [torch.cat(self._ys, 1)]
        return self._xs[0], self._ys[0]

    def write(self, out: Tensor, blend: Tensor | None = None) -> Tensor:
        """Put the matrix in `out`. With a `blend` [R, 2], out = blend[0] × out + blend[1] × the matrix."""
        return grad_weight(*self.factors(), out, blend)

    @property
    def mT(self) -> OuterSum:
        x, y = self.factors()
        return OuterSum([y], [x])

    def __sub__(self, other: OuterSum) -> OuterSum:
        return OuterSum(self._xs + other._xs, self._ys + [-y for y in other._ys])

    def __rmul__(self, factor: float) -> OuterSum:
        return OuterSum(self._xs, [factor * y for y in self._ys])

    def __rmatmul__(self, rows: Tensor) -> Tensor:
        x, y = self.factors()
        return torch.bmm(torch.bmm(rows, x.mT), y)


def outer(x: Tensor, y: Tensor) -> OuterSum:
    """xᵀ y, the sum of the outer products of their rows."""
    return OuterSum([x], [y])
