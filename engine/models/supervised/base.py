"""What all supervised models share: they are measured through their predictions."""

from abc import abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import PIECE, Figures, Model, Work, average
from reverie.engine.models.batch import Batch
from reverie.engine.settings import ModelSettings

S = TypeVar("S", bound=ModelSettings)


class SupervisedModel(Model[S]):
    piece = PIECE
    """The rows that are measured at a time."""

    @abstractmethod
    def predict(self, x: Tensor) -> Prediction: ...

    def measure(self, batch: Batch) -> Figures:
        return self.measure_prediction(self.predict(batch.x), batch.target)

    def measure_prediction(self, prediction: Prediction, target: Tensor) -> Figures:
        """The loss is the cross-entropy, or half the squared error. Coverage is the share within the interval."""
        y = prediction.value
        if self.coding.classes:
            loss = -y.gather(1, target[:, None])[:, 0].clamp(min=torch.finfo(y.dtype).tiny).log()
        else:
            loss = (y - target).square().sum(1) / 2
        metrics = {"loss": loss} | self.main_metric(y, target)
        if prediction.lower is not None and prediction.upper is not None:
            metrics["coverage"] = ((prediction.lower <= target) & (target <= prediction.upper)).to(y.dtype).mean(1)
        return metrics

    def main_metric(self, y: Tensor, target: Tensor) -> Figures:
        """Each row's accuracy, or its squared error in the user's units, whose mean `evaluate` takes the root of."""
        if self.coding.classes:
            return {"accuracy": (y.argmax(-1) == target).to(y.dtype)}
        errors = (y - target).double()
        return {"rmse": (errors * errors.new_tensor(self.coding.target_scale)).square().mean(-1)}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, split in splits.items():
            results[name] = yield from average(self.measure, split, self.piece)
            if "rmse" in results[name]:
                results[name]["rmse"].sqrt_()
        return results

    def shown_cases(self) -> Batch:
        """The training cases that a fit is drawn with."""
        return self._shown_cases

    @cached_property
    def _shown_cases(self) -> Batch:
        return sample_of(self.data["train"], 400)


def sample_of(split: Batch, rows: int) -> Batch:
    """A fixed sample. Evenly spaced rows could all be of one class, as classes often take turns."""
    chosen = torch.from_numpy(np.random.default_rng(0).permutation(len(split))[:rows])
    return split[chosen.to(split.x.device)]
