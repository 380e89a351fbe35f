"""k nearest neighbours (Cover and Hart 1967; Bishop 2006, 2.5).

A ball around x grows until it holds k of the N training rows, and has volume V. Then

    density   p(x) = k / (N V)
    vote      p(class c | x) = (rows of class c in the ball) / k,   and a real target is their mean.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from reverie.engine.backend.distances import Points
from reverie.engine.backend.sums import add_in_rows
from reverie.engine.errors import InputError
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Setup, Showing
from reverie.engine.models.batch import Batch, refill
from reverie.engine.models.density.columns import missing_flags, resolution
from reverie.engine.models.density.kde import log_unit_ball
from reverie.engine.models.density.seeds import weights_of
from reverie.engine.models.density.settings import KNNSettings
from reverie.engine.models.density.smoother import HeldOut, Smoother
from reverie.engine.models.density.views import neighbour_views

_MOST_CHOSEN = 256


class KNN(Smoother[KNNSettings]):
    schema = KNNSettings
    setting = "neighbours"
    first_tries = (1, 3, 7, 15, 31, 63)
    score_kind: Literal["unnormalised"] = "unnormalised"
    """Its tails fall so slowly that it has no finite integral."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        encoding = self.coding
        self.x = self.keep("rows", self.zeros(0, encoding.features), grows=True)
        if encoding.classes:
            self.y = self.keep("targets", self.zeros(0, dtype=torch.int64), grows=True, within=(0, encoding.outputs))
            self.objective = "accuracy"
        else:
            self.y = self.keep("targets", self.zeros(0), grows=True)
            self.objective = "rmse" if encoding.outputs else "log_density"
        self.maximize = self.objective != "rmse"
        self.weight = self.keep("weights", self.zeros(0), grows=True)
        self.least_radius = self.keep("least_radius", self.zeros(1))
        """Half the finest rounding. Copies of a row would otherwise have a ball of no volume."""
        self._found: dict[HeldOut, tuple[Tensor, Tensor]] = {}

    def neighbours(self, x: Tensor, k: int, known: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The distances to the k nearest training rows, and their indices, each [rows, k] and nearest first."""
        return self.points.nearest(x, k, known)

    def log_density(self, distances: Tensor, indices: Tensor) -> Tensor:
        radius = distances[:, -1].maximum(self.least_radius).double()
        log_volume = log_unit_ball(self.coding.features) + self.coding.features * radius.log()
        return (self.weight[indices].sum(1) / self.weight.sum()).log() - log_volume

    def vote(self, indices: Tensor) -> Tensor:
        """Each class's share of these neighbours, or their mean target."""
        if not self.coding.classes:
            return self._mean(self.y, indices)
        weight = self.weight[indices]
        votes = add_in_rows(weight.new_zeros(len(indices), self.coding.outputs), self.y[indices], weight)
        return votes / votes.sum(1, keepdim=True)

    def _mean(self, values: Tensor, indices: Tensor) -> Tensor:
        weight = self.weight[indices]
        shares = weight / weight.sum(1, keepdim=True)
        return torch.nn.functional.embedding_bag(indices, values, per_sample_weights=shares, mode="sum")

    def start(self, train: Batch) -> None:
        train = self.usable(train)
        if len(train) < max(1, self.given):
            raise InputError(f"Only {len(train):,} training rows have a target, which is too few.")
        refill(self.x, train.x)
        refill(self.weight, weights_of(train))
        if train.y is not None:
            refill(self.y, train.y)
        steps = resolution(train)
        self.least_radius.fill_(float(steps[steps > 0].min()) / 2 if steps.any() else 0.5)
        if self.coding.outputs:
            self.search_from(1, 1, max(1, min(len(train) // 2, _MOST_CHOSEN)))
        else:  # With no integral, a held-out score cannot compare one k with another.
            k = round(math.sqrt(len(train)))
            self.search_from(k, k, k)

    def usable(self, split: Batch) -> Batch:
        """With a target, the rows that have one."""
        if not self.coding.outputs:
            return split
        if split.y is None:
            return split[:0]
        labelled = split.y >= 0 if self.coding.classes else split.y.isfinite().all(1)
        return split if labelled.all() else split[labelled]

    @cached_property
    def points(self) -> Points:
        return Points(self.x)

    def metrics(self, value: float, held_out: HeldOut) -> Figures:
        return self._metrics(held_out.rows, *self._other_neighbours(held_out, int(value)))

    def search_metrics(self, value: float, held_out: HeldOut) -> Figures:
        """One search, for the greatest k, serves every k."""
        if held_out not in self._found:
            self._found[held_out] = self._other_neighbours(held_out, int(self.search[2]))
        return self._metrics(held_out.rows, *(found[:, : int(value)] for found in self._found[held_out]))

    def _other_neighbours(self, held_out: HeldOut, k: int) -> tuple[Tensor, Tensor]:
        if held_out.own is None:
            return self.neighbours(held_out.rows.x, k)
        distances, indices = self.neighbours(held_out.rows.x, k + 1)
        others = (indices == held_out.own[:, None]).byte().argsort(dim=1, stable=True)[:, :-1]
        return distances.gather(1, others), indices.gather(1, others)

    def _metrics(self, rows: Batch, distances: Tensor, indices: Tensor) -> Figures:
        if self.coding.classes:
            return {"accuracy": self.vote(indices).argmax(1) == rows.target}
        if self.coding.outputs:
            errors = (self.vote(indices) - rows.target) * distances.new_tensor(self.coding.target_scale)
            return {"rmse": errors.square().mean(1)}
        return {"log_density": self.log_density(distances, indices) + self.coding.log_jacobian}

    def predict(self, x: Tensor) -> Prediction:
        if not self.coding.outputs:
            raise InputError("This knn run had no target, so it can only score and recall. Train it with --target.")
        return Prediction(self.vote(self.neighbours(x, int(self.value))[1]))

    def score(self, x: Tensor) -> Tensor:
        return self.log_density(*self.neighbours(x, int(self.value)))

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The mean of the rows that are nearest on the known values."""
        if known is not None:  # Rows that lack the same value would otherwise seem nearest, and they cannot supply it.
            known = known.clone()
            known[:, missing_flags(self.coding)] = False
        means = self._mean(self.x, self.neighbours(x, int(self.value), known)[1])
        return means if known is None else torch.where(known, x, means)

    def export(self) -> dict[str, Tensor]:
        exported = {"rows": self.x, "weights": self.weight, "neighbours": self.search.new_tensor([self.value])}
        return exported | ({"targets": self.y} if self.coding.outputs else {})

    def views(self) -> Sequence[Showing]:
        return neighbour_views(self)
