"""Gram matrices and leading eigenvalues, for matrices so large that the plain way would be slow."""

from collections.abc import Callable, Generator

import torch
from torch import Tensor

from reverie.engine.backend.linear import grad_weight, linear

_BLOCK = 96
_ITERATIONS = 12
_RESIDUAL = 1e-3
"""Of an eigenvector, relative to its eigenvalue. The variance that it misses goes as the square of this."""
_POWERS = 240
_SUBSPACE = 40


def add_gram(total: Tensor, x: Tensor, y: Tensor | None = None) -> None:
    """total += [x y]ᵀ[x y] on and below the diagonal, which is half the work. Above it, `total` is left unfinished."""
    size = x.shape[1]
    y = x[:, :0] if y is None else y
    _add_product(total[size:, size:], y, y)
    if len(x) > 1 and x.stride(1) == 1 and 0 < x.stride(0) < size and size % x.stride(0) == 0:
        _add_windows(total, x, y)
        return
    height = _BLOCK * (1 + size // 1500)
    for start in range(0, size, height):
        stop = min(start + height, size)
        _add_product(total[start:stop, :stop], x[:, start:stop], x[:, :stop])
    _add_product(total[size:, :size], y, x)


def _add_product(total: Tensor, a: Tensor, b: Tensor) -> None:
    """total += aᵀb, where `total` may have more precision than they do."""
    if a.dtype is total.dtype:
        total.addmm_(a.T, b)
    else:
        total += grad_weight(a[None], b[None], a.new_empty(1, *total.shape))[0]


def _add_windows(total: Tensor, x: Tensor, y: Tensor) -> None:
    """Each row of x is a view of the one before, moved on by a tap. So is each row of xᵀx, but for two of its terms."""
    size, shift = x.shape[1], x.stride(0)
    taps = x.split(shift, 1)
    leading = torch.cat([taps[0].T, y.T])
    products = torch.cat([leading @ tap for tap in taps], 1)
    total[size:, :size] += products[shift:]
    first, last = x[0, :-shift].double(), x[-1, shift:].double()
    gram = total.new_zeros(size, size)
    gram[:, :shift] = products[:shift].T
    gram[shift:, shift:] = last.outer(last) - first.outer(first)
    for row in range(shift, size, shift):
        gram[row : row + shift, shift:] += gram[row - shift : row, :-shift]
    total[:size, :size] += gram


def leading_eigenvectors(matrix: Tensor, count: int) -> Generator[str, None, tuple[Tensor, Tensor]]:
    """The greatest eigenvalues of a covariance, in falling order, and their eigenvectors as rows.

    A few out of many are found by subspace iteration. If that does not settle, all of them are found.
    """
    size, width = len(matrix), 2 * count + 10
    if size > 4 * width:

        def times(columns: Tensor) -> Tensor:
            return linear(matrix[None], columns[None])[0]

        basis = times(torch.randn(size, width, generator=torch.Generator().manual_seed(0), device="cpu").to(matrix))
        for _ in range(_ITERATIONS):
            basis = torch.linalg.qr(basis).Q
            image = times(basis)
            values, rotation = (part.flip(-1) for part in torch.linalg.eigh(basis.T @ image))
            basis, image = basis @ rotation, image @ rotation
            residuals = torch.linalg.vector_norm(image - basis * values, dim=0)
            if (residuals[:count] <= _RESIDUAL * values[:count]).all():
                return values[:count], basis[:, :count].T
            if not values[-1] > 0:
                break
            # The second Chebyshev polynomial stays small below the least of these values, and grows fast above it.
            half = values[-1] / 2
            once = image / half - basis
            basis = 2 * (times(once) / half - once) - basis
            yield "eigenvectors"
    values, vectors = torch.linalg.eigh(matrix)
    return values.flip(0)[:count], vectors.flip(1).T[:count]


def spectral_radius(times: Callable[[Tensor], Tensor], row: Tensor) -> float:
    """The largest magnitude among the eigenvalues of a matrix near radius 1, given its product with a row [1, units].

    Repeated products leave only the leading eigenvectors, and the matrix within their span is small enough to solve.
    """
    rows = []
    for power in range(_POWERS + _SUBSPACE):
        row = times(row)
        if power % 8 == 0:
            row = row / row.norm()
        rows.append(row)
    basis = torch.linalg.qr(torch.cat(rows[_POWERS:]).T).Q.T
    within = torch.cat([times(vector[None]) for vector in basis]) @ basis.T
    return float(torch.linalg.eigvals(within.cpu()).abs().max())
