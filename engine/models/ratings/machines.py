"""Draws the machines of two users, where each user has one and the items are few enough to name."""

from __future__ import annotations

from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reverie.engine.data.layouts.ratings import ITEM, USER
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.diagrams import unit_layer
from reverie.engine.views import Bars, Diagram, Edges, Layer

if TYPE_CHECKING:
    from reverie.engine.models.ratings.rbm import RatingRBM

_CANDIDATES = 200


class UserMachines:
    def __init__(self, model: RatingRBM) -> None:
        self.model = model
        self.items = tuple(model.ratings.names[ITEM])

    def showings(self) -> list[Showing]:
        machine = "One user's machine. A weight shows how far its hidden unit tilts the item towards more stars."
        guesses = "What that machine expects of the items that the user has not rated."
        return [
            Showing(f"{which} {name}", partial(build, place), caption=caption)
            for name, build, caption in (("machine", self.machine, machine), ("guesses", self.guesses, guesses))
            for place, which in enumerate(("first", "second"))
        ]

    def machine(self, place: int) -> Diagram:
        model = self.model
        user, values = self._pair[place]
        is_missing = to_array(values.isnan())
        stars = model.ratings.restore_target(to_array(values[:, None])).ravel()
        visible = Layer("ratings", stars, self.items, dropped=is_missing)
        # The first shape is a straight line over the levels, and it may slope either way.
        tilts = to_array(model.values["weights"][:-1, 0] * (model.shapes[-1, 0] - model.shapes[0, 0]).sign())
        edges = Edges(0, 1, np.where(is_missing[:, None], np.nan, tilts), labelled=False)
        title = f"user {model.ratings.names[USER][user]}"
        return Diagram((visible, unit_layer("hidden", "h", model.codes()[user])), (edges,), title=title)

    def guesses(self, place: int) -> Bars:
        model = self.model
        user, values = self._pair[place]
        pairs = model.pairs_of(user)[values.isnan()]
        stars = model.ratings.restore_target(to_array(model.predict(pairs).value)).ravel()
        most = model.ratings.restore_target(to_array(model.cases.values.max().view(1, 1))).item()
        items = tuple(self.items[item] for item in pairs[:, ITEM].tolist())
        return Bars(items, stars, value_label="expected rating", high=most)

    @cached_property
    def _pair(self) -> list[tuple[int, Tensor]]:
        """Two users who disagree, and their ratings, with NaN for none."""
        model = self.model
        users = torch.arange(min(model.cases.size - 1, _CANDIDATES), device=model.device)
        groups, places = model.cases.find(users)
        table = model.zeros(len(users), len(self.items)).fill_(torch.nan)
        table[groups, model.cases.others[places]] = model.cases.values[places]
        given = table.nan_to_num(0)
        missing = table.isnan().to(model.dtype)
        both_lack_one = missing @ missing.T > 0
        has_one_more = (1 - missing) @ missing.T > 0
        is_telling = both_lack_one & has_one_more & has_one_more.T
        interest = (-given @ given.T).clamp(min=0) * torch.where(is_telling, 1, 0.01)
        return [(user, table[user]) for user in divmod(int(interest.argmax()), len(users))]
