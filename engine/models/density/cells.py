"""The occupied cells of a histogram, each found by a whole number that is its key."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.batch import Batch


@dataclass(frozen=True)
class Cells:
    bins: Tensor
    """The number along each feature."""
    places: Tensor
    """[cells, features], in the order of their keys."""
    keys: Tensor
    counts: Tensor

    def count_at(self, places: Tensor) -> Tensor:
        """For places [features, rows], which it overwrites."""
        keys = _keys(places, _strides(self.bins))
        at = torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)
        return torch.where(self.keys[at] == keys, self.counts[at], 0)


def count_cells(rows: Batch, bins: Tensor, bin_of: Callable[[Tensor, Tensor], Tensor]) -> Cells:
    strides = _strides(bins)
    keys = torch.cat([_keys(bin_of(x, bins), strides) for x in rows.x.split((1 << 17) // len(bins) + 1)])
    weight = None if rows.weight is None else rows.weight.double().cpu()
    if float((bins + 1).prod()) <= 4 * len(keys):  # Counting into every cell is then quicker than sorting the rows.
        counts = keys.cpu().bincount(weight).to(bins)
        keys = counts.nonzero()[:, 0]
        return Cells(bins, keys[:, None] // strides % (bins + 1).long() - 1, keys, counts[keys])
    keys, cell = keys.unique(return_inverse=True)
    member = torch.zeros_like(keys).scatter_(0, cell, torch.arange(len(cell), device=cell.device))
    return Cells(bins, bin_of(rows.x[member], bins).T, keys, cell.cpu().bincount(weight).to(bins))


def _keys(places: Tensor, strides: Tensor) -> Tensor:
    """Σ (place + 1) × stride. It overwrites `places`."""
    return places.mul_(strides[:, None]).sum(0).add_(strides.sum())


def _strides(bins: Tensor) -> Tensor:
    """Where there are too many cells to number, these make a 64-bit hash."""
    if float((bins + 1).prod()) < 2**62:
        sides = bins.long() + 1
        return sides.cumprod(0) // sides
    words = np.random.SeedSequence(0).generate_state(len(bins), np.uint64) | np.uint64(1)
    return torch.from_numpy(words.view(np.int64)).to(bins.device)
