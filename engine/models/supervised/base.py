"""What all supervised models share: they are measured, and shown, through their answers."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import PIECE, Figures, Model, Showing, Work, average
from reverie.engine.models.batch import Batch
from reverie.engine.models.supervised.views import PredictionViews, some_of
from reverie.engine.settings import ModelSettings

S = TypeVar("S", bound=ModelSettings)


class SupervisedModel(Model[S]):
    piece = PIECE
    """Rows measured at a time."""

    @abstractmethod
    def predict(self, x: Tensor) -> Prediction: ...

    def measure(self, batch: Batch) -> Figures:
        return self.measure_prediction(self.predict(batch.x), batch.target)

    def measure_prediction(self, found: Prediction, target: Tensor) -> Figures:
        """The loss is the cross-entropy, or half the squared error."""
        value = found.value
        if self.coding.classes:
            loss = -value.gather(1, target[:, None])[:, 0].clamp(min=torch.finfo(value.dtype).tiny).log()
        else:
            loss = (value - target).square().sum(1) / 2
        return {"loss": loss} | self.main_metric(value, target)

    def main_metric(self, value: Tensor, target: Tensor) -> Figures:
        """Each row's accuracy, or its squared error in the user's units."""
        if self.coding.classes:
            return {"accuracy": (value.argmax(-1) == target).to(value.dtype)}
        errors = (value - target).double()
        return {"rmse": (errors * errors.new_tensor(self.coding.target_scale)).square().mean(-1)}

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, part in parts.items():
            results[name] = figures = yield from average(self.measure, part, self.piece)
            if "rmse" in figures:
                figures["rmse"] = figures["rmse"].sqrt()
        return results

    def shown_cases(self) -> Batch:
        """The training cases that a fit is drawn with."""
        return self._shown_cases

    @cached_property
    def _shown_cases(self) -> Batch:
        return some_of(self.data["train"], 400)

    def own_views(self, gallery: PredictionViews) -> Sequence[Showing]:
        return ()

    def views(self) -> Sequence[Showing]:
        gallery = PredictionViews(self, self.predict, self.shown_cases, rows=min(2 * self.piece, 1024))
        return [*gallery.of_function(), *self.own_views(gallery), *gallery.of_answers()]
