"""What every model of ratings shares: the ratings by user and by item, its figures and its views."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, TypeVar, cast

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from reverie.engine.data.layouts.ratings import ITEM, USER, RatingEncoding
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Model, Setup, Showing, Work, average
from reverie.engine.models.batch import Batch, to_array, to_tensor
from reverie.engine.models.ratings.settings import RatingSettings
from reverie.engine.views import Curve, Line, Matrix, Scatter, Table

S = TypeVar("S", bound=RatingSettings)
_SHOWN = 48
_PIECE = 1 << 18
"""Ratings."""


class Given(NamedTuple):
    """Some ratings, each with the place of its owner among those asked for, and the other party's number.

    They are in order of owner.
    """

    owners: Tensor
    others: Tensor
    values: Tensor

    def totals(self, count: int, table: Tensor, amounts: Tensor) -> Tensor:
        """For each of `count` owners, Σ amounts[rating, k] × table[other, k]. The table is [others, k, width]."""
        k, device = table.shape[1], table.device
        rows = (self.others[:, None] * k + torch.arange(k, device=device)).flatten()
        starts = torch.searchsorted(self.owners, torch.arange(count, device=device)) * k
        return embedding_bag(rows, table.flatten(0, 1), starts, mode="sum", per_sample_weights=amounts.flatten())


class Side:
    """The training ratings in order of user, or of item. The last owner has none, and stands for any stranger."""

    def __init__(self, model: "Rater[S]", side: int) -> None:
        encoding = model.ratings
        owners = encoding.pairs[: encoding.trained, side]
        order = np.argsort(owners, kind="stable")
        self.size = len(encoding.names[side]) + 1
        counts = np.bincount(owners, minlength=self.size)
        starts = np.append(0, counts.cumsum())
        self.others, self.values, self.counts, self.starts = (
            to_tensor(array, model.device, model.dtype)
            for array in (encoding.pairs[order, 1 - side].astype(np.int64), encoding.values[order], counts, starts)
        )
        logs = np.log1p(counts)[owners]
        self._fewest, self._mean, self._spread = float(logs.min()), float(logs.mean()), float(logs.std()) + 0.1
        self.popularity = self.popularity_of(self.counts)
        cuts = np.flatnonzero(np.diff((starts[1:] + np.arange(self.size) * 16) // _PIECE)) + 1
        self.pieces = [slice(*ends) for ends in pairwise([0, *cuts.tolist(), self.size])]
        """All the owners, in runs that each take a moment."""

    def popularity_of(self, counts: Tensor) -> Tensor:
        """The logarithm of a number of ratings, standardised. What is rated often tends to be rated well."""
        return (counts.to(self.values.dtype).log1p().clamp(min=self._fewest) - self._mean) / self._spread

    def of(self, owners: Tensor | slice) -> Given:
        counts = self.counts[owners]
        places = torch.repeat_interleave(counts)
        shifts = self.starts[:-1][owners] - (counts.cumsum(0) - counts)
        rows = shifts[places] + torch.arange(len(places), device=counts.device)
        return Given(places, self.others[rows], self.values[rows])


class Rater(Model[S]):
    """Ratings are coded, and pairs are [rows, 2]: the numbers of a user and of an item."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.ratings = cast(RatingEncoding, self.coding)
        self.sides = Side(self, USER), Side(self, ITEM)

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
        return Prediction(self.within_scale(self.expect(x))[:, None])

    def within_scale(self, values: Tensor) -> Tensor:
        return values.clamp(*self.ratings.ends)

    def pairs_of(self, user: int) -> Tensor:
        items = torch.arange(self.sides[ITEM].size - 1, device=self.device)
        return torch.stack([torch.full_like(items, user), items], 1)

    def measure(self, batch: Batch) -> Figures:
        errors = (self.predict(batch.x).value - batch.target)[:, 0].double() * self.ratings.scale
        return {"squared_error": errors.square(), "absolute_error": errors.abs()}

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, part in parts.items():
            means = yield from average(self.measure, part, 1 << 14)
            results[name] = {"rmse": means["squared_error"].sqrt()} | (means if final else {})
        return results

    # Views.

    @cached_property
    def _corner(self) -> tuple[Tensor, Tensor, Tensor]:
        """The busiest users and items, with like beside like, and their ratings with 0 for none."""
        users, items = (side.counts[:-1].argsort(descending=True, stable=True)[:_SHOWN] for side in self.sides)
        given = self.sides[USER].of(users)
        table = self.zeros(len(users), self.sides[ITEM].size).index_put_((given.owners, given.others), given.values)
        table = table[:, items]
        left, _, right = torch.linalg.svd(table.cpu(), full_matrices=False)
        rows, columns = (torch.atan2(v[:, :2].sum(1), v[:, :2].diff(dim=1).sum(1)).argsort() for v in (left, right.T))
        return users[rows], items[columns], table[rows][:, columns]

    def _corner_view(self, predicted: bool) -> Matrix:
        users, items, table = self._corner
        if predicted:
            table = self.predict(torch.cartesian_prod(users, items)).value.view_as(table)
        return Matrix(to_array(table * self.ratings.scale), self._named(USER, users), self._named(ITEM, items))

    def _named(self, side: int, numbers: Tensor) -> tuple[str, ...]:
        return tuple(self.ratings.names[side][number] for number in numbers.tolist())

    def _items_view(self) -> Scatter:
        codes = self.item_codes()[self.sides[ITEM].counts[:-1].argsort(descending=True, stable=True)[:400]].cpu()
        codes = torch.nn.functional.pad(codes - codes.mean(0), (0, 2))
        axes = torch.linalg.eigh(codes.T @ codes).eigenvectors[:, -2:].flip(1)
        points = codes @ axes
        points *= torch.where(points[0] < 0, -1, 1)  # An axis has no sign of its own, and the map would flicker.
        across, up = (1.1 * points.abs().amax(0)).clamp(min=1e-3).tolist()
        return Scatter(to_array(points), (-across, across, -up, up))

    def _agreement_view(self) -> Curve:
        rows, restore = (self.data.get("validation") or self.data["train"]).spread(4096), self.ratings.restore_target
        expected, given = restore(to_array(self.predict(rows.x).value)), restore(to_array(rows.target))
        groups = np.array_split(expected.argsort(), min(20, len(given)))
        x, y = (np.array([values[group].mean() for group in groups]) for values in (expected, given))
        return Curve((Line("perfect", x, x), Line("mean rating given", x, y, dots=True)), "predicted rating")

    def _favourites_view(self) -> Table:
        users, _, _ = self._corner
        lines = []
        for user in users[:: max(1, len(users) // 12)]:
            given, expected = self.sides[USER].of(user[None]), self.expect(self.pairs_of(int(user)))
            unseen = expected.index_fill(0, given.others, -torch.inf).topk(min(3, len(expected) - len(given.others)))
            liked = given.others[given.values.argsort(descending=True, stable=True)[:3]]
            lines.append(
                (*self._named(USER, user[None]), *(", ".join(self._named(ITEM, i)) for i in (liked, unseen[1])))
            )
        return Table(("user", "liked", "might like"), tuple(lines))

    def views(self) -> Sequence[Showing]:
        return [
            Showing(
                "predicted",
                lambda: self._corner_view(True),
                caption="The busiest users and items, with every rating filled in: above or below the mean.",
            ),
            Showing("given", lambda: self._corner_view(False), caption="The ratings that those users really gave."),
            Showing("items", self._items_view, caption="Items that the same people like lie together."),
            Showing("favourites", self._favourites_view, caption="What some users liked, and what to offer them."),
            Showing("agreement", self._agreement_view, caption="Held-out ratings against what was predicted."),
        ]
