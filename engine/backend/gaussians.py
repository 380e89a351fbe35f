"""The two passes over the data that EM makes for a mixture of Gaussians.

x is [rows, features], or [components, rows, features] if each component has its own. Each mean is subtracted first,
since expanding (x - μ)² would cancel away the precision of a narrow component far from the origin.
"""

import torch
from torch import Tensor

from reverie.engine.backend.cpu import gaussian_mixture
from reverie.engine.backend.dispatch import suits_kernel

_MOST_FEATURES = 256
"""Beyond this a full covariance outgrows the cache, and the library's products are quicker than the kernels."""


def mahalanobis(x: Tensor, means: Tensor, whiten: Tensor) -> Tensor:
    """|L (x - μ)|² as [components, rows]. `whiten` holds each L, lower triangular, or only its diagonal."""
    full = whiten.dim() == 3
    means, whiten = means.to(x.dtype), whiten.to(x.dtype)
    if _suits_kernel(x, means, full) and whiten.shape in (means.shape, (*means.shape, means.shape[-1])):
        return gaussian_mixture.whitened_squares(x, means, whiten)
    squares = []
    for block in x.split(_block_rows(means), -2):
        d = block - means[:, None]
        z = d @ whiten.mT if full else d.mul_(whiten[:, None])
        squares.append(z.square_().sum(2))
    return torch.cat(squares, 1)


def moments(x: Tensor, r: Tensor, about: Tensor, *, full: bool) -> tuple[Tensor, Tensor]:
    """Σ r d and Σ r d dᵀ (or its diagonal) in float64, for each component's weights r [components, rows].

    d = x - `about`, which should be near the component's mean.
    """
    about = about.to(x.dtype)
    if _suits_kernel(x, about, full) and r.shape == (len(about), len(x)):
        return gaussian_mixture.scatters(x, r, about, full=full)
    first = torch.zeros_like(about, dtype=torch.float64)
    second = first.diag_embed() if full else first.clone()
    size = _block_rows(about)
    for block, weights in zip(x.split(size, -2), r[..., None].split(size, 1), strict=True):
        d = block - about[:, None]
        weighted = d * weights
        first += weighted.sum(1)
        second += weighted.mT @ d if full else weighted.mul_(d).sum(1)
    return first, second


def _suits_kernel(x: Tensor, means: Tensor, full: bool) -> bool:
    fits = x.shape[1:] == means.shape[1:] and x.is_contiguous()
    return fits and suits_kernel(x) and (x.shape[1] <= _MOST_FEATURES or not full)


def _block_rows(means: Tensor) -> int:
    """A block stays in a CPU's cache. A GPU needs far more to keep it busy."""
    return max(256, (1 << (16 if means.is_cpu else 25)) // means.numel())
