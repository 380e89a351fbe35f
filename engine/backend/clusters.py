"""The two passes over the data that k-means makes: to find each row's nearest centre, and to sum each cluster."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.backend.cpu import lloyd
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.distances import Points

_LEAST_WEIGHT = 1e-4
"""The kernel's sums have a fixed point, which would round lighter rows away."""
_BLOCK_VALUES = 1 << 24


class Totals(NamedTuple):
    sums: Tensor
    """Σ w x, as [clusters, features] in float64."""
    weights: Tensor
    """Σ w, as [clusters, 1]."""
    squared_error: Tensor | float
    """Σ w |x - centre|² over all the rows."""


class ClusteredRows:
    """Rows, whose weights average 1, for one set of centres to move among. Later passes reuse the work of earlier ones.

    `fits` is the number of these that share the memory. With 0, nothing is kept that a single pass does not need.
    """

    def __init__(self, x: Tensor, weight: Tensor | None = None, fits: int = 0) -> None:
        self.x = x.contiguous()
        self._weight = None if weight is None else weight.contiguous()
        self._fits = fits
        self._is_even = weight is None or bool(weight.min() >= _LEAST_WEIGHT)
        self._bounds: lloyd.Bounds | None = None
        self._sums: lloyd.Sums | None = None

    def nearest(self, centres: Tensor) -> Tensor:
        """The index of each row's nearest centre."""
        if not suits_kernel(self.x) or centres.shape[1] != self.x.shape[1]:
            return Points(centres).nearest(self.x, 1)[1][:, 0]
        if not lloyd.bounds_pay(self.x, len(centres), self._fits):
            return lloyd.nearest(self.x, centres)
        if self._bounds is None or self._bounds.count != len(centres):
            self._bounds = lloyd.Bounds(self.x, centres)
        return self._bounds.nearest(centres)

    def totals(self, clusters: Tensor, centres: Tensor) -> Totals:
        """For these `clusters` [rows], which are indices of the `centres`."""
        x = self.x
        if suits_kernel(x) and self._is_even and clusters.shape == x.shape[:1]:
            if self._sums is None or self._sums.count != len(centres):
                self._sums = lloyd.Sums(x, self._weight, len(centres))
            error: Tensor | float | None
            sums, error = self._sums.update(clusters.contiguous(), centres)
        else:
            weighted = pad(x, (0, 1), value=1) * self._weights()[:, None]
            sums = _sums_by_cluster(weighted, clusters, len(centres))
            error = None
        if error is None:
            error = squared_errors(x, centres, clusters) @ self._weights()
        return Totals(sums[:, :-1], sums[:, -1:], error)

    def _weights(self) -> Tensor:
        return (self.x.new_ones(len(self.x)) if self._weight is None else self._weight).double()


def _sums_by_cluster(x: Tensor, clusters: Tensor, count: int) -> Tensor:
    sums = x.new_zeros(count, x.shape[1])
    if not x.is_cuda:
        return sums.index_put_((clusters,), x, accumulate=True)
    # There, `index_put_` adds up each cluster's rows one after another. A product shares them among all the cores.
    numbers = torch.arange(count, device=x.device)[:, None]
    size = max(1, _BLOCK_VALUES // count)
    for rows, of_rows in zip(x.split(size), clusters.split(size), strict=True):
        sums.addmm_((numbers == of_rows).to(x.dtype), rows)
    return sums


def squared_errors(x: Tensor, centres: Tensor, clusters: Tensor) -> Tensor:
    """|x - centre|² for each row and the centre of its cluster, in float64."""
    differences = centres.to(x.dtype).index_select(0, clusters).sub_(x)
    errors: Tensor = torch.linalg.vector_norm(differences, dim=1).double().square_()
    return errors
