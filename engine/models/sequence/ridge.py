"""A linear readout of fixed features X, fitted by ridge regression:

    z = X V + c        V = (XᵀX + n λ I)⁻¹ Xᵀy, with X and y centred

One pass adds up XᵀX and Xᵀy, so X is never held whole. Then each λ is tried, and the best is kept.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor

from reverie.engine.backend.linalg import add_gram
from reverie.engine.backend.recurrence import last_features
from reverie.engine.data.memory import require_memory
from reverie.engine.errors import InputError
from reverie.engine.models.base import COUNT, Phases, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.sequence import views
from reverie.engine.models.sequence.auto_settings import removes_trend_or_season
from reverie.engine.models.sequence.model import SequenceModel
from reverie.engine.models.sequence.settings import RidgeSettings
from reverie.engine.settings import TrainSettings

S = TypeVar("S", bound=RidgeSettings)


class RidgeModel(SequenceModel[S]):
    def add_readout(self, features: int, state_size: int) -> None:
        self.width = features
        self.state_size = state_size
        self.ridges = sorted(set(self.config.ridge), reverse=True)
        self.v = self.keep("readout.weights", self.zeros(features, self.task.outputs))
        self.c = self.keep("readout.bias", self.zeros(self.task.outputs))
        self.carry = self.keep("carry", self.zeros(1, state_size))
        """The state between one chunk of a series and the next."""
        self.moments = self.keep("moments", self.zeros(0, dtype=torch.float64), grows=True)
        """[X y 1]ᵀ [X y 1], on and below the diagonal. It is large, so it exists only while it is needed."""
        self.chunks_done, self.ridges_done = self.keep("done", self.zeros(2, dtype=torch.int64), within=COUNT)
        self.errors = self.keep("badness", self.zeros(len(self.ridges), dtype=torch.float64).fill_(math.inf))

    def start(self, train: Batch) -> None:
        require_memory(6 * 8 * self.width**2, f"A readout of {self.width:,} features")

    def output(self, features: Tensor) -> Tensor:
        z = features @ self.v + self.c
        # Least squares on one-hot targets estimates each class's probability, though it may stray below zero.
        return z.clamp(min=1e-3).log() if self.task.has_classes else z

    def solve(self, xx: Tensor, xy: Tensor, ridge: float) -> Tensor:
        """V, from the covariances XᵀX / n (its lower triangle) and Xᵀy / n."""
        factor = _cholesky(xx, ridge)
        halfway = torch.linalg.solve_triangular(factor, xy, upper=False)
        return torch.as_tensor(torch.linalg.solve_triangular(factor.T, halfway, upper=True))

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(self.gather, "gather", steps_per_epoch=self.task.chunks(), epochs=1, capturable=False, pace=0),
            Stage(self.try_ridge, "ridge", epochs=len(self.ridges), capturable=False),
        ]

    def gather(self, _: Batch) -> Phases:
        """Add the next chunk of the training data to the moments."""
        chunk = self.task.chunk(int(self.chunks_done))
        if self.task.is_unbroken:
            x, state = last_features(self, chunk.x, self.carry, chunk.last)
            self.carry.copy_(state[:, state.shape[1] - self.state_size :])
        else:
            x = last_features(self, chunk.x, self.initial_state(chunk.x), chunk.last)[0]
        # The missing values of a series' other columns are filled in.
        scored = chunk.weights[..., :1] > 0 if self.task.fed_back else chunk.weights.all(-1, keepdim=True)
        yield "run"
        rows = slice(None) if scored.all() else scored.flatten()
        x = x.flatten(0, 1)[rows]
        y = torch.cat([chunk.targets, scored], -1).flatten(0, 1)[rows]
        if not self.moments.numel():
            size = x.shape[1] + y.shape[1]
            self.moments.resize_(size, size).zero_()
        add_gram(self.moments, x, y)
        self.chunks_done += 1
        yield "gather"

    def try_ridge(self, _: Batch) -> Phases:
        """Fit with the next penalty, from strong to weak, and keep the best fit so far."""
        number, size = int(self.ridges_done), self.width
        self.ridges_done += 1
        if not self.moments.numel():
            return
        count = float(self.moments[-1, -1])
        if not count:
            raise InputError("No training step has a value for every target, so there is nothing to fit.")
        best_v, best_c = self.v.clone(), self.c.clone()
        mean = self.moments[-1, :-1] / count
        covariance = torch.addr(self.moments[:-1, :-1], mean, mean, beta=1 / count, alpha=-1)
        v = self.solve(covariance[:size, :size], covariance[size:, :size].T, self.ridges[number])
        self.v.copy_(v)
        self.c.copy_(mean[size:] - mean[:size] @ v)
        yield "solve"
        if len(self.ridges) == 1:
            self.errors[0] = 0
        elif "validation" in self.data:
            self.errors[number] = self.task.validation_error(self.data["validation"]) * self._handicap(count) ** number
        else:
            self.errors[number] = _cross_validation_error(covariance, v, self.ridges[number], count)
        if self.errors.nan_to_num_(math.inf, math.inf).argmin() != number:
            self.v.copy_(best_v)
            self.c.copy_(best_c)
        if number + 1 == len(self.ridges):
            self.moments.resize_(0)
        yield "choose"

    def _handicap(self, count: float) -> float:
        """With more features than steps, and mostly noise left to fit, a weak penalty can win validation by luck."""
        weight = self.data["validation"].weight
        if weight is None or not self.task.fed_back or count >= self.width or not removes_trend_or_season(self.coding):
            return 1.0
        return 1 + 0.7 / math.sqrt(float(weight.sum()))

    @property
    def best_ridge(self) -> float:
        return self.ridges[int(self.errors.argmin())]

    def choices(self) -> Mapping[str, Any]:
        """A weaker ridge can fly off when it runs freely, which only validation shows. A stronger one is safe."""
        return {"model.ridge": [ridge for ridge in self.ridges if ridge >= self.best_ridge]}

    def work(self) -> float:
        return self.width**2 * min(self.task.capacity, self.rows) / 16

    def export(self) -> dict[str, Tensor]:
        return {"readout.weights": self.v, "readout.bias": self.c}

    def remarks(self) -> Sequence[str]:
        remarks = []
        if self.ridges_done > 1:
            remarks.append(f"The ridge penalty is {self.best_ridge:g}, the best of {int(self.ridges_done)} tried.")
        if self.settings.train.epochs not in (0, 1, TrainSettings().epochs):
            remarks.append("The fit is exact after one pass over the data, so more epochs were not needed.")
        return [*remarks, *super().remarks()]

    def views(self) -> Sequence[Showing]:
        return [*super().views(), views.ridges(self)] if len(self.ridges) > 1 else super().views()


def _cholesky(covariance: Tensor, ridge: float) -> Tensor:
    """The factor of covariance + ridge × I. A ridge too small to outweigh rounding is raised until it does."""
    diagonal = covariance.diagonal().clone()
    for _ in range(64):
        covariance.diagonal().copy_(diagonal + ridge)
        factor, failed = torch.linalg.cholesky_ex(covariance)
        if not failed:
            break
        ridge = max(4 * ridge, 1e-16)
    covariance.diagonal().copy_(diagonal)
    return torch.as_tensor(factor)


def _cross_validation_error(covariance: Tensor, v: Tensor, ridge: float, count: float) -> float:
    """With no validation data, generalised cross-validation estimates the error of leaving each row out."""
    size = len(v)
    explained = (covariance[size:, :size].T * v).sum() + ridge * v.square().sum()
    residual = float(covariance[size:, size:].trace() - explained)
    freedom = 1 + size - ridge * float(torch.cholesky_inverse(_cholesky(covariance[:size, :size], ridge)).trace())
    return math.sqrt(residual) / (1 - freedom / count) if residual > 0 and freedom < 0.8 * count else math.inf
