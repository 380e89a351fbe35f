"""How well samples match real rows. A GAN's losses cannot tell: they only say which of its two nets is ahead."""

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.distances import Points
from reverie.engine.backend.random import Random
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.seeds import Seeds, assign, weights_of

_REFERENCE = 2000
_SLICES = 32
_CLUSTERS = 10
_ENOUGH = 0.25
"""A mode is covered if it gets at least this much of its true share, in samples that lie among the data."""


class Coverage:
    """The modes are the data's classes or, with no labels, its k-means clusters."""

    def __init__(self, train: Batch, classes: int, random: Random) -> None:
        chosen = random.permutation(len(train))[0, :_REFERENCE]
        rows = train[chosen]
        if classes and (rows.target >= 0).any():
            rows = rows[rows.target >= 0]
            self._modes = rows.target
            count = classes
        else:
            count = max(1, min(_CLUSTERS, len(rows) // 20))
            self._modes = assign(rows.x, Seeds(rows, random, count).draw(count, "k-means"))[1]
        weight = weights_of(rows)
        self.true_shares = self._modes.cpu().bincount(weight.cpu(), count).to(weight) / weight.sum()
        self._points = Points(rows.x)
        spacing = self._points.nearest(rows.x.double(), 2)[0][:, -1]
        # Where rows repeat, their spacing is zero and no sample would count as near.
        self._radius = max(float(spacing.quantile(0.99)), 0.02 * float(rows.x.var(0, correction=0).sum().sqrt()))

    def shares(self, samples: Tensor) -> Tensor:
        """For each mode, the share of samples that lie as close to one of its rows as real rows do to each other."""
        distances, numbers = self._points.nearest(samples.double(), 1)
        modes = self._modes[numbers[distances <= self._radius]]
        return modes.bincount(minlength=len(self.true_shares)) / len(samples)

    def covered(self, shares: Tensor) -> Tensor:
        return ((shares >= _ENOUGH * self.true_shares) & (self.true_shares > 0)).sum()


class SlicedWasserstein:
    """Random lines, along which two clouds of rows are compared."""

    def __init__(self, features: int, random: Random) -> None:
        self._lines = torch.nn.functional.normalize(random.normal(_SLICES, features), dim=1)

    def quantiles(self, rows: Batch, count: int) -> Tensor:
        """This many evenly spaced quantiles of the rows' projections on each line, as [slices, count]."""
        projections = self._lines @ rows.x.T
        levels = (torch.arange(count, device=rows.x.device) + 0.5) / count
        if rows.weight is None:
            return _sorted(projections)[:, (levels * len(rows)).long()]
        projections, order = projections.sort(1)
        totals = rows.weight[order].cumsum(1)
        return projections.gather(1, torch.searchsorted(totals, levels * totals[:, -1:]).clamp_(max=len(rows) - 1))

    def distance(self, samples: Tensor, quantiles: Tensor) -> Tensor:
        """The sliced Wasserstein distance: how far samples must move, along a random line, to match the rows."""
        return (_sorted(self._lines @ samples.T) - quantiles).abs().mean()


def _sorted(rows: Tensor) -> Tensor:
    """NumPy is many times quicker, as it need not keep track of the order."""
    return torch.from_numpy(np.sort(rows.numpy())) if rows.is_cpu else rows.sort().values
