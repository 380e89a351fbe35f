"""k nearest neighbours. A ball around x grows until it holds k of the N training rows, and has volume V. Then

p(x) = k / (N V),    p(class c | x) = (rows of class c in the ball) / k.
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from reverie.engine.backend.distances import Points
from reverie.engine.errors import InputError
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Setup, Showing
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.columns import flags, resolution
from reverie.engine.models.density.drawing import density_view
from reverie.engine.models.density.kde import log_ball
from reverie.engine.models.density.seeds import weights_of
from reverie.engine.models.density.settings import KNNSettings
from reverie.engine.models.density.smoother import Probe, Smoother
from reverie.engine.models.plane import POINTS
from reverie.engine.models.showing import rows_view
from reverie.engine.views import View

_MOST_CHOSEN = 256
_SHOWN = 7


class KNN(Smoother[KNNSettings]):
    schema = KNNSettings
    knob, ladder = "neighbours", (1, 3, 7, 15, 31, 63)
    score_kind: Literal["unnormalised"] = "unnormalised"
    """Its tails fall so slowly that it has no finite integral."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        encoding = self.coding
        self.x = self.keep("rows", self.zeros(0, encoding.features), grows=True)
        if encoding.classes:
            self.y = self.keep("targets", self.zeros(0, dtype=torch.int64), grows=True, within=(0, encoding.outputs))
        else:
            self.y = self.keep("targets", self.zeros(0), grows=True)
        self.weight = self.keep("weights", self.zeros(0), grows=True)
        self.least_radius = self.keep("least_radius", self.zeros(1))
        """Half the finest rounding. Copies of a row would otherwise have a ball of no volume."""
        self.objective = "accuracy" if encoding.classes else "rmse" if encoding.outputs else "log_density"
        self.maximize = self.objective != "rmse"
        self._found: dict[Probe, tuple[Tensor, Tensor]] = {}

    def start(self, train: Batch) -> None:
        train = self.usable(train)
        if len(train) < max(1, self.given):
            raise InputError(f"Only {len(train):,} training rows have a target, which is too few.")
        for kept, values in ((self.x, train.x), (self.y, train.y), (self.weight, weights_of(train))):
            if values is not None:
                kept.resize_(values.shape).copy_(values)
        steps = resolution(train)
        self.least_radius.fill_(float(steps[steps > 0].min()) / 2 if steps.any() else 0.5)
        if self.coding.outputs:
            self.search_from(1, 1, max(1, min(len(train) // 2, _MOST_CHOSEN)))
        else:  # With no integral, a held-out score cannot compare one k with another.
            self.search_from(*[round(math.sqrt(len(train)))] * 3)

    def usable(self, part: Batch) -> Batch:
        """With a target, the rows that have one."""
        if not self.coding.outputs:
            return part
        if part.y is None:
            return part[:0]
        labelled = part.y >= 0 if self.coding.classes else part.y.isfinite().all(1)
        return part if labelled.all() else part[labelled]

    @cached_property
    def points(self) -> Points:
        return Points(self.x)

    def vote(self, numbers: Tensor) -> Tensor:
        """Each class's share of these neighbours [rows, k], or their mean target."""
        if not self.coding.classes:
            return self._mean(self.y, numbers)
        weight = self.weight[numbers]
        votes = weight.new_zeros(len(numbers), self.coding.outputs).scatter_add_(1, self.y[numbers], weight)
        return votes / votes.sum(1, keepdim=True)

    def log_density(self, distances: Tensor, numbers: Tensor) -> Tensor:
        features = self.coding.features
        log_volume = log_ball(features) + features * distances[:, -1].maximum(self.least_radius).double().log()
        return (self.weight[numbers].sum(1) / self.weight.sum()).log() - log_volume

    def _mean(self, values: Tensor, numbers: Tensor) -> Tensor:
        weight = self.weight[numbers]
        shares = weight / weight.sum(1, keepdim=True)
        return torch.nn.functional.embedding_bag(numbers, values, per_sample_weights=shares, mode="sum")

    def _neighbours(self, probe: Probe, k: int) -> tuple[Tensor, Tensor]:
        if probe.own is None:
            return self.points.nearest(probe.rows.x, k)
        distances, numbers = self.points.nearest(probe.rows.x, k + 1)
        others = (numbers == probe.own[:, None]).byte().argsort(dim=1, stable=True)[:, :-1]
        return distances.gather(1, others), numbers.gather(1, others)

    def figures(self, value: float, probe: Probe) -> Figures:
        return self._judge(probe.rows, *self._neighbours(probe, int(value)))

    def trial(self, value: float, probe: Probe) -> Figures:
        """One search serves every k."""
        if probe not in self._found:
            self._found[probe] = self._neighbours(probe, int(self.search[2]))
        return self._judge(probe.rows, *(found[:, : int(value)] for found in self._found[probe]))

    def _judge(self, rows: Batch, distances: Tensor, numbers: Tensor) -> Figures:
        if self.coding.classes:
            return {"accuracy": self.vote(numbers).argmax(1) == rows.target}
        if self.coding.outputs:
            misses = (self.vote(numbers) - rows.target) * distances.new_tensor(self.coding.target_scale)
            return {"rmse": misses.square().mean(1)}
        return {"log_density": self.log_density(distances, numbers) + self.coding.log_jacobian}

    def predict(self, x: Tensor) -> Prediction:
        if not self.coding.outputs:
            raise InputError("This knn run had no target, so it can only score and recall. Train it with --target.")
        return Prediction(self.vote(self.points.nearest(x, int(self.value))[1]))

    def score(self, x: Tensor) -> Tensor:
        return self.log_density(*self.points.nearest(x, int(self.value)))

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The mean of the rows that are nearest on the known values."""
        if known is not None:  # Rows with the same gap would otherwise seem nearest, and they have nothing to offer.
            known = known.index_fill(1, torch.tensor(flags(self.coding), dtype=torch.int64, device=x.device), False)
        means = self._mean(self.x, self.points.nearest(x, int(self.value), known)[1])
        return means if known is None else torch.where(known, x, means)

    def export(self) -> dict[str, Tensor]:
        exported = {"rows": self.x, "weights": self.weight, "neighbours": self.search.new_tensor([self.value])}
        return exported | ({"targets": self.y} if self.coding.outputs else {})

    def views(self) -> Sequence[Showing]:
        offered = [Showing("neighbours", self._shown, caption="Each case, then the training rows nearest to it.")]
        if self.coding.features <= 2:
            offered.insert(0, Showing("density", self._density, caption="The ball is small where rows are dense."))
        if self.coding.classes and not self.coding.picture:
            offered.insert(0, Showing("regions", self._regions, caption="The vote at each place; more k smooths it."))
        return [*super().views(), *offered]

    def _density(self) -> View:
        k = int(self.on_show)
        return density_view(self, self.plane, lambda x: self.log_density(*self.points.nearest(x, k)), self.label)

    def _regions(self) -> View:
        rows = self.data["train"].spread(POINTS // 2)
        votes = self.vote(self.points.nearest(self.plane.grid, int(self.on_show))[1])
        return self.plane.scatter(rows.x, rows.y, self.coding.classes, votes)

    def _shown(self) -> View:
        cases = self.examples.spread(8).x
        numbers = self.points.nearest(cases, _SHOWN)[1]
        classes = self.coding.classes
        marks = [[str(classes[self.y[n]]) if classes else "near" for n in row] for row in numbers.tolist()]
        rows = torch.cat([cases[:, None], self.x[numbers]], 1).flatten(0, 1)
        return rows_view(rows, self.coding, tuple(label for row in marks for label in ("case", *row)))
