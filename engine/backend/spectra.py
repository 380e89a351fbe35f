"""A covariance and its leading eigenvectors, for rows so wide that the plain way would be slow."""

from collections.abc import Generator

import torch
from torch import Tensor

from reverie.engine.backend.linear import grad_weight

_BLOCK = 96
_TURNS = 12
_RESIDUAL = 1e-3
"""Of an eigenvector, relative to its eigenvalue. The variance that it misses goes as the square of this."""


def add_upper(squares: Tensor, x: Tensor) -> None:
    """Add xᵀ x to the blocks on and above the diagonal, which is little more than half the work."""
    for start in range(0, x.shape[1], _BLOCK):
        block = squares[start : start + _BLOCK, start:]
        block += grad_weight(x[None, :, start : start + _BLOCK], x[None, :, start:], x.new_empty(1, *block.shape))[0]


def mirrored(squares: Tensor) -> Tensor:
    return squares.triu() + squares.triu(1).T


def leading(matrix: Tensor, count: int) -> Generator[str, None, tuple[Tensor, Tensor]]:
    """The greatest eigenvalues of a covariance, in falling order, and their eigenvectors as rows.

    A few out of many are found by subspace iteration. If that does not settle, all of them are found.
    """
    size, width = len(matrix), 2 * count + 10
    if size > 4 * width:
        basis = matrix @ torch.randn(size, width, generator=torch.Generator().manual_seed(0), device="cpu").to(matrix)
        for _ in range(_TURNS):
            basis = torch.linalg.qr(basis).Q
            image = matrix @ basis
            values, turn = (part.flip(-1) for part in torch.linalg.eigh(basis.T @ image))
            basis, image = basis @ turn, image @ turn
            misses = torch.linalg.vector_norm(image - basis * values, dim=0)
            if (misses[:count] <= _RESIDUAL * values[:count]).all():
                return values[:count], basis[:, :count].T
            if not values[-1] > 0:
                break
            # The second Chebyshev polynomial stays small below the least of these values, and grows fast above it.
            half = values[-1] / 2
            once = image / half - basis
            basis = 2 * (matrix @ once / half - once) - basis
            yield "eigenvectors"
    values, vectors = torch.linalg.eigh(matrix)
    return values.flip(0)[:count], vectors.flip(1).T[:count]
