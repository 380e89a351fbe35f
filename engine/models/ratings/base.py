"""What every model of ratings shares: its metrics, and how a predicted rating bears on a list.

score = p(the user chooses the item) × p(they like it)
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from reverie.engine.data.layouts.ratings import ITEM, RatingEncoding
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Setup, Showing, Work, average, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.ratings.recommender import Recommender, S
from reverie.engine.models.ratings.unrated import Unrated
from reverie.engine.models.ratings.views import RatingViews

_CHOICE_STREAM = 11
_UNLIKED_WEIGHT = 0.4
"""An item that was chosen and then not liked still says something of what the user chooses."""
_LIKING_SLOPE = 2.0
"""This makes the logistic about the Gaussian tail for an error of 0.85 standard deviations of the ratings."""
_PIECE = 1 << 14


class RatingModel(Recommender[S]):
    """Ratings are standardised."""

    def __new__(cls, setup: Setup) -> Any:
        """Data with no ratings leaves nothing for a subclass to learn."""
        assert isinstance(setup.coding, RatingEncoding)
        return super().__new__(cls) if setup.coding.rated else Unrated(setup)

    def start(self, train: Batch) -> None:
        with self.random.aside(_CHOICE_STREAM):
            finish(self.fit_choices())

    def learned_state(self) -> list[str]:
        """It answers from the ratings as well as from its weights, so a later run needs all of them again."""
        return []

    @abstractmethod
    def expect(self, pairs: Tensor) -> Tensor:
        """The expected rating of each pair."""

    @abstractmethod
    def fold_in(self, items: Tensor, values: Tensor) -> Tensor:
        """The expected rating of every item by a new user who gave these. Nothing that was learned changes."""

    def weight_of(self, values: Tensor) -> Tensor:
        return torch.ones_like(values).masked_fill_(values < self.ratings.liked, _UNLIKED_WEIGHT)

    def liking(self, pairs: Tensor) -> Tensor:
        return self.liking_of(torch.cat([self.expect(some) for some in pairs.split(_PIECE)]))

    def liking_of(self, expected: Tensor) -> Tensor:
        """The probability of a rating that counts as liked, given the expected one."""
        return torch.sigmoid(_LIKING_SLOPE * (expected - self.ratings.liked))

    def predict(self, x: Tensor) -> Prediction:
        return Prediction(self.expect(x).clamp(*self.ratings.ends)[:, None])

    def pairs_of(self, user: int) -> Tensor:
        items = torch.arange(self.sides[ITEM].size - 1, device=self.device)
        return torch.stack([torch.full_like(items, user), items], 1)

    def measure(self, batch: Batch) -> Figures:
        errors = (self.predict(batch.x).value - batch.target)[:, 0].double() * self.ratings.scale
        return {"squared_error": errors.square(), "absolute_error": errors.abs()}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = yield from super().evaluate(splits, final)
        for name, split in splits.items():
            means = yield from average(self.measure, split, _PIECE)
            results[name] = {"rmse": means["squared_error"].sqrt()} | (means if final else {}) | results[name]
        return results

    def views(self) -> Sequence[Showing]:
        return RatingViews(self).showings()
