"""What every model that lists items shares: the users' choices, the best items for some users, and their metrics."""

from collections.abc import Mapping
from typing import TypeVar, cast

import torch
from torch import Tensor

from reverie.engine.data.layouts.ratings import ITEM, USER, RatingEncoding
from reverie.engine.models.base import Figures, Model, Setup, Work, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.ratings.choices import Choices, Chosen
from reverie.engine.models.ratings.index import RatingIndex
from reverie.engine.models.ratings.ranking import measure_lists
from reverie.engine.models.ratings.settings import RatingSettings

S = TypeVar("S", bound=RatingSettings)
_FACTORS_A_CHOICE = 16
"""The directions hold at most this many numbers for each choice that was seen."""


class Recommender(Model[S]):
    """Pairs are [rows, 2]: the numbers of a user and of an item."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.ratings = cast(RatingEncoding, self.coding)
        self.sides = [RatingIndex(self.ratings, side, self.device, self.dtype) for side in (USER, ITEM)]
        users, items = map(len, self.ratings.names)
        factors = min(self.config.choice_factors, users, items, 1 + _FACTORS_A_CHOICE * self.ratings.trained // items)
        self.choice_model = Choices(self, items, factors) if factors else None

    def weight_of(self, values: Tensor) -> Tensor:
        """How much a choice with each of these values counts."""
        return values

    def liking(self, pairs: Tensor) -> Tensor:
        """The probability that each pair's user would like its item."""
        return self.zeros(len(pairs)) + 1

    def item_codes(self) -> Tensor:
        """What the model has made of each item, as [items, numbers]."""
        assert self.choice_model
        return self.choice_model.directions * self.choice_model.gains

    def fit_choices(self) -> Work[None]:
        if self.choice_model:
            users = self.sides[USER]
            yield from self.choice_model.fit(users, self.weight_of(users.values))

    def shares(self, given: Chosen, users: int) -> Tensor:
        """Each item's share of the next choices of users who gave these values, as [users, items]."""
        places, items, values = given
        if self.choice_model:
            shares = self.choice_model.shares((places, items, self.weight_of(values)), users)
        else:
            shares = self.zeros(users, len(self.ratings.names[ITEM])) + 1
        return shares.index_put_((places, items), shares.new_zeros(()))

    def best_items(self, users: Tensor, given: Chosen, count: int) -> Tensor:
        """[users, count], by share × liking. That never exceeds the share, so most items need no liking."""
        shares = self.shares(given, len(users))
        first = shares.topk(min(5 * count, shares.shape[1]))
        pairs = torch.stack([users[:, None].expand_as(first.indices), first.indices], 2)
        scores = first.values * self.liking(pairs.flatten(0, 1)).view_as(first.values)
        count = min(count, shares.shape[1])
        places, items = (shares >= scores.topk(count).values[:, -1:]).nonzero().T
        scores = shares[places, items] * self.liking(torch.stack([users[places], items], 1))
        return shares.zero_().index_put_((places, items), scores).topk(count).indices

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        """A list leaves out what was trained on, so only held-out pairs can measure it."""
        results: dict[str, Figures] = {name: {} for name in splits}
        for name, split in splits.items():
            if final and self.choice_model and name in ("validation", "test"):
                by_user = yield from measure_lists(self, split)
                results[name] = {metric: values.mean() for metric, values in by_user.items()}
        return results

    def list_metrics(self, split: Batch) -> Figures:
        return finish(measure_lists(self, split))

    def export(self) -> dict[str, Tensor]:
        return {name: tensor for name, tensor in self.state.items() if name.startswith("choices.")}
