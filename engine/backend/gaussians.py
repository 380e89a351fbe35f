"""The two passes over the data that EM makes for a mixture of Gaussians.

Expanding (x - μ)² in float32 would cancel away the precision of a narrow component far from the origin. So each
mean is subtracted first. On tensors that would be most of the work for diagonal covariances, which expand in float64.
"""

import torch
from torch import Tensor

from reverie.engine.backend.cpu import gaussian_mixture
from reverie.engine.backend.dispatch import suits_kernel

_CACHED_VALUES = 1 << 16
_FEWEST_ROWS = 256
_MOST_FEATURES = 256
"""Beyond this a full covariance outgrows the cache, and the library's products are quicker than the kernels."""
_NEGLIGIBLE = 1e-10
"""Of a component's total responsibility. Rows that together hold less than this can be skipped."""


def mahalanobis(x: Tensor, means: Tensor, whiten: Tensor) -> Tensor:
    """|L (x - μ)|² as [components, rows]. `whiten` holds each L, lower triangular, or only its diagonal."""
    if _compiled(x, full=whiten.dim() == 3):
        return gaussian_mixture.whitened_squares(x, means.float(), whiten.float())
    if whiten.dim() == 2:
        origin, precisions = means.mean(0), whiten.square()
        grads = (means - origin) * precisions
        at_origin = (grads * (means - origin)).sum(1, keepdim=True)
        moved = (block - origin for block in x.split(_block_rows(x, x.shape[1])))
        pieces = [at_origin.addmm(grads, d.T, alpha=-2).addmm_(precisions, d.square_().T) for d in moved]
        return torch.cat(pieces, 1).to(x.dtype)
    means, whiten = means.to(x.dtype), whiten.to(x.dtype)
    blocks = x.split(_block_rows(x, means.numel()))
    return torch.cat([torch.bmm(block - means[:, None], whiten.mT).square_().sum(2) for block in blocks], 1)


def moments(x: Tensor, shares: Tensor, about: Tensor, *, full: bool) -> tuple[Tensor, Tensor]:
    """Σ r d and Σ r d dᵀ (or its diagonal) in float64, for each component's `shares` r [components, rows].

    d = x - `about`, which should be near the component's mean, and of the type of x.
    """
    count, features = about.shape
    if _compiled(x, full=full):
        return gaussian_mixture.scatters(x, shares, shares.mean(1) * _NEGLIGIBLE, about, full=full)
    first = torch.zeros_like(about, dtype=torch.float64)
    if full:
        second, rows = first.new_zeros(count, features, features), _block_rows(x, about.numel())
        for block, r in zip(x.split(rows), shares[..., None].split(rows, 1), strict=True):
            centred = block - about[:, None]
            weighted = centred * r
            first += weighted.sum(1)
            second += torch.bmm(weighted.mT, centred)
        return first, second
    second, origin, rows, shares = first.clone(), about.double().mean(0), _block_rows(x, features), shares.double()
    for block, r in zip(x.split(rows), shares.split(rows, 1), strict=True):
        moved = block - origin
        first.addmm_(r, moved)
        second.addmm_(r, moved.square_())
    shift, totals = about - origin, shares.sum(1, keepdim=True)
    return first - totals * shift, second - 2 * shift * first + totals * shift.square()


def _compiled(x: Tensor, *, full: bool) -> bool:
    return suits_kernel(x) and x.is_contiguous() and (x.shape[1] <= _MOST_FEATURES or not full)


def _block_rows(x: Tensor, values_a_row: int) -> int:
    return max(_FEWEST_ROWS, _CACHED_VALUES * (1 if x.is_cpu else 512) // max(1, values_a_row))
