"""EM for rows with missing values. Filling them with the column's mean would plant false clusters there.

Under a Gaussian with precision Λ = Σ⁻¹, a row's missing values m, given its known values o, are again Gaussian:

    covariance  C = Λ[m, m]⁻¹,      mean  μ[m] - C Λ[m, o] (x[o] - μ[o]).

So p(x[o]) is the density of the row completed with that mean, over the peak of N(0, C).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from reverie.engine.models.density.mixture import Components, Statistics

_BLOCK_VALUES = 1 << 20


@dataclass(frozen=True)
class Completion:
    """Some rows that lack equally many values, as each component completes them, in float64."""

    rows: Tensor
    missing: Tensor
    """[rows, missing]: the columns."""
    x: Tensor
    """[components, rows, features]"""
    covariances: Tensor
    """C as [components, rows, missing, missing], or its diagonal."""
    log_peaks: Tensor

    def add_to(self, sums: Statistics, r: Tensor) -> None:
        """A completed value adds its own variance to Σ r d dᵀ."""
        sums.add(self.x, r)
        places = self.missing
        if self.covariances.dim() == 4:
            places = places[:, :, None] * self.x.shape[2] + places[:, None, :]
        terms = (self.covariances.flatten(2) * r[..., None]).flatten(1)
        sums.rdd.flatten(1).T.index_put_((places.flatten(),), terms.T, accumulate=True)


def completions(mixture: Components, x: Tensor, known: Tensor) -> Iterator[Completion]:
    count, features = mixture.means.shape
    means = mixture.means[:, None]
    whiten, _ = mixture.whitening()
    precisions = whiten.mT @ whiten if mixture.full else whiten.square()
    lacking = (~known).sum(1)
    for size in lacking[lacking > 0].unique().tolist():
        values_a_row = count * (features + (size**2 if mixture.full else size))
        for rows in (lacking == size).nonzero()[:, 0].split(_BLOCK_VALUES // values_a_row + 1):
            missing = (~known[rows]).nonzero()[:, 1].view(-1, size)
            d = (x[rows] - means).mul_(known[rows])
            if mixture.full:
                root = torch.linalg.cholesky(precisions[:, missing[:, :, None], missing[:, None, :]])
                covariances = root.cholesky_inverse()
                log_peaks = root.diagonal(dim1=2, dim2=3).log().sum(2)
                places = missing.expand(count, -1, -1)
                d.scatter_(2, places, -(covariances * (d @ precisions).gather(2, places)[..., None, :]).sum(3))
            else:
                covariances = 1 / precisions[:, missing]
                log_peaks = -covariances.log().sum(2) / 2
            yield Completion(rows, missing, d.add_(means), covariances, log_peaks - size / 2 * math.log(2 * math.pi))
