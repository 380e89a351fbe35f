"""What every model of ratings shares: the ratings indexed by user and by item, and the metrics."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from reverie.engine.data.layouts.ratings import ITEM, USER, RatingEncoding
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Model, Setup, Showing, Work, average
from reverie.engine.models.batch import Batch, to_tensor
from reverie.engine.models.ratings.settings import RatingSettings
from reverie.engine.models.ratings.views import RatingViews

S = TypeVar("S", bound=RatingSettings)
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


class RatingModel(Model[S]):
    """Ratings are standardised. Pairs are [rows, 2]: the numbers of a user and of an item."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.ratings = cast(RatingEncoding, self.coding)
        self.sides = [RatingIndex(self.ratings, side, self.device, self.dtype) for side in (USER, ITEM)]

    @abstractmethod
    def expect(self, pairs: Tensor) -> Tensor:
        """The expected rating of each pair."""

    @abstractmethod
    def fold_in(self, items: Tensor, values: Tensor) -> Tensor:
        """The expected rating of every item by a new user who gave these. Nothing that was learned changes."""

    @abstractmethod
    def item_codes(self) -> Tensor:
        """What the model has made of each item, as [items, numbers]."""

    def predict(self, x: Tensor) -> Prediction:
        return Prediction(self.expect(x).clamp(*self.ratings.ends)[:, None])

    def pairs_of(self, user: int) -> Tensor:
        items = torch.arange(self.sides[ITEM].size - 1, device=self.device)
        return torch.stack([torch.full_like(items, user), items], 1)

    def measure(self, batch: Batch) -> Figures:
        errors = (self.predict(batch.x).value - batch.target)[:, 0].double() * self.ratings.scale
        return {"squared_error": errors.square(), "absolute_error": errors.abs()}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, split in splits.items():
            means = yield from average(self.measure, split, 1 << 14)
            results[name] = {"rmse": means["squared_error"].sqrt()} | (means if final else {})
        return results

    def views(self) -> Sequence[Showing]:
        return RatingViews(self).showings()
