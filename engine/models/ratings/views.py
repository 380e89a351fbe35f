"""What the models of ratings show."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.data.layouts.ratings import ITEM, USER
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.views import Bars, Curve, Line, Matrix, Scatter, Table, View

if TYPE_CHECKING:
    from reverie.engine.models.ratings.base import RatingModel
    from reverie.engine.models.ratings.factorization import Factorization
    from reverie.engine.models.ratings.recommender import Recommender

_SHOWN = 48


class ListViews:
    def __init__(self, model: Recommender[Any]) -> None:
        self.model = model
        self.users, self.items = model.sides

    def showings(self) -> list[Showing]:
        return [
            Showing("items", self.item_map, caption="Items that the same people like lie together."),
            Showing("favourites", self.favourites, caption="What some users liked, and what to offer them."),
        ]

    def item_map(self) -> View:
        codes = self.model.item_codes()[self.items.busiest(400)].cpu()
        codes = torch.nn.functional.pad(codes - codes.mean(0), (0, 2))
        points = codes @ torch.linalg.eigh(codes.T @ codes).eigenvectors[:, [-1, -2]]
        points *= torch.where(points[0] < 0, -1, 1)  # An axis has no sign of its own, and the map would flicker.
        across, up = (1.1 * points.abs().amax(0)).clamp(min=1e-3).tolist()
        return Scatter(
            to_array(points),
            (-across, across, -up, up),
            x_label="principal component 1",
            y_label="principal component 2",
        )

    def favourites(self) -> View:
        users = self.users.busiest(_SHOWN)
        lines = []
        for user in users[:: max(1, len(users) // 12), None]:
            groups, places = self.users.find(user)
            rated, values = self.users.others[places], self.users.values[places]
            liked = rated[values.argsort(descending=True, stable=True)[:3]]
            offered = self.model.best_items(user, (groups, rated, values), 3)[0, : self.items.size - 1 - len(rated)]
            lines.append((*self._names(USER, user), *(", ".join(self._names(ITEM, some)) for some in (liked, offered))))
        return Table(("user", "liked", "might like"), tuple(lines))

    def _names(self, side: int, numbers: Tensor) -> tuple[str, ...]:
        return tuple(self.model.ratings.names[side][number] for number in numbers.tolist())


class RatingViews(ListViews):
    model: RatingModel[Any]

    def showings(self) -> list[Showing]:
        filled_in = "The busiest users' ratings, all filled in: above or below the mean."
        return [
            Showing("predicted", self.predicted, caption=filled_in),
            Showing("given", self.given, caption="The ratings that those users really gave."),
            *super().showings(),
            Showing("agreement", self.agreement, caption="Held-out ratings against what was predicted."),
        ]

    def predicted(self) -> View:
        users, items, table = self._corner
        return self._matrix(self.model.predict(torch.cartesian_prod(users, items)).value.view_as(table))

    def given(self) -> View:
        return self._matrix(self._corner[2])

    def agreement(self) -> View:
        model = self.model
        rows = (model.data.get("validation") or model.data["train"]).spread(4096)
        expected = model.ratings.restore_target(to_array(model.predict(rows.x).value))
        given = model.ratings.restore_target(to_array(rows.target))
        groups = np.array_split(expected.argsort(), min(20, len(given)))
        x, y = (np.array([values[group].mean() for group in groups]) for values in (expected, given))
        return Curve((Line("perfect", x, x), Line("mean", x, y, dots=True)), "predicted rating", y_label="rating given")

    @cached_property
    def _corner(self) -> tuple[Tensor, Tensor, Tensor]:
        """The busiest users and items, with like beside like, and their ratings with 0 for none."""
        users, items = self.users.busiest(_SHOWN), self.items.busiest(_SHOWN)
        groups, places = self.users.find(users)
        table = self.model.zeros(len(users), self.items.size)
        table[groups, self.users.others[places]] = self.users.values[places]
        table = table[:, items]
        left, _, right = torch.linalg.svd(table.cpu(), full_matrices=False)
        rows, columns = (torch.atan2(v[:, :2].sum(1), v[:, :2].diff(dim=1).sum(1)).argsort() for v in (left, right.T))
        return users[rows], items[columns], table[rows][:, columns]

    def _matrix(self, table: Tensor) -> Matrix:
        users, items, _ = self._corner
        return Matrix(
            to_array(table * self.model.ratings.scale),
            self._names(USER, users),
            self._names(ITEM, items),
            x_label="item",
            y_label="user",
            value_label="rating less the mean",
        )


def strengths(model: Factorization) -> Bars:
    """The root mean square of each bias and each factor's term, over the ratings."""
    users, items = (
        (side.counts.to(model.dtype) @ mean.square() / model.rows).sqrt()
        for side, mean in zip(model.sides, model.means, strict=True)
    )
    sizes = torch.cat([users[-1:], items[-1:], (users * items)[:-1].sort(descending=True).values])
    names = ("user bias", "item bias", *(f"factor {n + 1}" for n in range(model.config.factors)))
    return Bars(names, to_array(sizes * model.ratings.scale), value_label="RMS effect on a rating")
