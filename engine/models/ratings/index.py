"""The training ratings, indexed by user or by item."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from reverie.engine.data.layouts.ratings import RatingEncoding
from reverie.engine.models.batch import to_tensor

_PIECE_RATINGS = 1 << 18


class RatingIndex:
    """The training ratings in order of their owner: the user, or the item. The last owner stands for any stranger.

    Owner o has those from starts[o] to starts[o + 1]. `others` numbers the other party to each.
    """

    def __init__(self, encoding: RatingEncoding, side: int, device: torch.device, dtype: torch.dtype) -> None:
        owners = encoding.pairs[: encoding.trained, side]
        order = np.argsort(owners, kind="stable")
        self.size = len(encoding.names[side]) + 1
        counts = np.bincount(owners, minlength=self.size)
        starts = np.append(0, counts.cumsum())
        self.others = to_tensor(encoding.pairs[order, 1 - side].astype(np.int64), device, dtype)
        self.values = to_tensor(encoding.values[order], device, dtype)
        self.counts = to_tensor(counts, device, dtype)
        self.starts = to_tensor(starts, device, dtype)
        logs = np.log1p(counts)[owners]
        self._least, self._mean, self._std = float(logs.min()), float(logs.mean()), float(logs.std()) + 0.1
        self.popularity = self.popularity_of(self.counts)
        cuts = np.flatnonzero(np.diff((starts[1:] + np.arange(self.size) * 16) // _PIECE_RATINGS)) + 1
        self.pieces = [slice(*ends) for ends in pairwise([0, *cuts.tolist(), self.size])]
        """All the owners, in runs that each take a moment."""

    def popularity_of(self, counts: Tensor) -> Tensor:
        """The logarithm of a number of ratings, standardised. What is rated often tends to be rated well."""
        return (counts.to(self.values.dtype).log1p().clamp(min=self._least) - self._mean) / self._std

    def find(self, owners: Tensor) -> tuple[Tensor, Tensor]:
        """For each rating of these owners, the place of its owner among them, and its own place in the index."""
        counts = self.counts.take(owners)
        groups = torch.repeat_interleave(counts)
        shifts = self.starts.take(owners) - (counts.cumsum(0) - counts)
        return groups, shifts.index_select(0, groups) + torch.arange(len(groups), device=groups.device)

    def busiest(self, count: int) -> Tensor:
        return self.counts[:-1].argsort(descending=True, stable=True)[:count]
