"""A linear readout of fixed features, fitted by ridge regression: w = (XᵀX + n λ I)⁻¹ Xᵀy.

Only XᵀX is kept, never X, so memory does not grow with the length of the data.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.recurrence import add_gram
from reverie.engine.data.memory import require_memory
from reverie.engine.errors import InputError
from reverie.engine.models.base import COUNT, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.base import SequenceModel
from reverie.engine.models.sequence.settings import ReadoutSettings
from reverie.engine.models.sequence.tasks import Stream
from reverie.engine.settings import TrainSettings
from reverie.engine.views import Curve, Line, View

S = TypeVar("S", bound=ReadoutSettings)


class Readout(SequenceModel[S]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.width, carried = self.sizes()
        self.ridges = sorted(set(self.config.ridge), reverse=True)
        self.weights = self.keep("readout.weights", self.zeros(self.width, self.task.outputs))
        self.bias = self.keep("readout.bias", self.zeros(self.task.outputs))
        self.carry = self.keep("carry", self.zeros(1, carried))
        self.moments = self.keep("moments", self.zeros(0, dtype=torch.float64), grows=True)
        """The sums of products of [features, targets, 1]. It is large, so it exists only while it is needed."""
        self.done = self.keep("done", self.zeros(2, dtype=torch.int64), within=COUNT)
        """Pieces gathered, and ridges tried."""
        self.badness = self.keep("badness", self.zeros(len(self.ridges), dtype=torch.float64).fill_(math.inf))

    @abstractmethod
    def sizes(self) -> tuple[int, int]:
        """Of the features, and of the state."""

    @abstractmethod
    def features(self, x: Tensor, state: Tensor, last: int) -> tuple[Tensor, Tensor]:
        """What the readout sees at the `last` steps, and the state after them."""

    def run(self, x: Tensor, state: Tensor | None, last: int) -> tuple[Tensor, Tensor]:
        features, state = self.features(x, self._blank(x) if state is None else state, last)
        z = (features @ self.weights).add_(self.bias)
        # Least squares on one-hot targets estimates each class's probability, though it may stray below zero.
        return z.clamp_(min=1e-3).log_() if self.task.classes else z, state

    def start(self, train: Batch) -> None:
        require_memory(6 * 8 * self.width**2, f"A readout of {self.width:,} features")

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(self.gather, "gather", steps_per_epoch=self.task.pieces(), epochs=1, capturable=False, pace=0),
            Stage(self.solve, "ridge", epochs=len(self.ridges), capturable=False),
        ]

    def gather(self, _: Batch) -> Phases:
        episodes = self.task.piece(int(self.done[0]))
        x, carries_on = episodes.inputs, isinstance(self.task, Stream)
        features, state = self.features(x, self.carry if carries_on else self._blank(x), episodes.last)
        if carries_on:
            self.carry.copy_(state)
        yield "run"
        # A series' other columns have their gaps filled in, but a case's missing target has no value to fit.
        scored = (episodes.weights[..., :1] if carries_on else episodes.weights).all(-1, keepdim=True)
        features, rest = features.flatten(0, 1), torch.cat([episodes.targets, scored], -1).flatten(0, 1)
        if not self.moments.numel():
            self.moments.resize_([self.width + rest.shape[1]] * 2).zero_()
        rows = slice(None) if scored.all() else scored.flatten()
        add_gram(self.moments, features[rows], rest[rows])
        self.done[0] += 1
        yield "gather"

    def solve(self, _: Batch) -> Phases:
        """Fit with the next ridge, from strong to weak, and keep the best so far."""
        number, size = int(self.done[1]), self.width
        self.done[1] += 1
        if not self.moments.numel():
            return
        if not (count := float(self.moments[-1, -1])):
            raise InputError("No training step has a value for every target, so there is nothing to fit.")
        before, mean = (self.weights.clone(), self.bias.clone()), self.moments[-1, :-1] / count
        covariance = torch.addr(self.moments[:-1, :-1], mean, mean, beta=1 / count, alpha=-1)
        factor = _cholesky(covariance[:size, :size], self.ridges[number])
        halfway = torch.linalg.solve_triangular(factor, covariance[size:, :size].T, upper=False)
        weights = torch.linalg.solve_triangular(factor.T, halfway, upper=True)
        self.weights.copy_(weights)
        self.bias.copy_(mean[size:] - mean[:size] @ weights)
        yield "solve"
        if len(self.ridges) == 1:
            self.badness[0] = 0
        elif "validation" in self.data:
            self.badness[number] = self.task.badness(self.data["validation"])
        else:
            self.badness[number] = _cross_validated(covariance, factor, weights, self.ridges[number], count)
        if self.badness.nan_to_num_(math.inf, math.inf).argmin() != number:
            self.weights.copy_(before[0])
            self.bias.copy_(before[1])
        if number + 1 == len(self.ridges):
            self.moments.resize_(0)
        yield "choose"

    def work(self) -> float:
        return self.width**2 * min(self.task.room, self.rows) / 16

    def export(self) -> dict[str, Tensor]:
        return {"readout.weights": self.weights, "readout.bias": self.bias}

    def choices(self) -> Mapping[str, Any]:
        """A weaker ridge can fly off when it runs freely, which only validation shows. A stronger one is safe."""
        return {"model.ridge": [ridge for ridge in self.ridges if ridge >= self._best_ridge()]}

    def remarks(self) -> Sequence[str]:
        best = self._best_ridge()
        chosen = [f"The ridge penalty is {best:g}, the best of {int(self.done[1])} tried."] * (int(self.done[1]) > 1)
        if self.settings.train.epochs not in (0, 1, TrainSettings().epochs):
            chosen.append("The fit is exact after one pass over the data, so more epochs were not needed.")
        return [*chosen, *super().remarks()]

    def views(self) -> Sequence[Showing]:
        caption = "Held-out error by ridge penalty: too much underfits, and too little fits the noise."
        return [*super().views(), *[Showing("ridges", self._by_ridge, caption=caption)] * (len(self.ridges) > 1)]

    def _best_ridge(self) -> float:
        return self.ridges[int(self.badness.argmin())]

    def _by_ridge(self) -> View:
        badness, powers = to_array(self.badness), np.log10(np.maximum(self.ridges, 1e-20))
        tried = np.isfinite(badness)
        marks = ((float(powers[badness.argmin()]), "kept"),) * bool(tried.any())
        return Curve((Line("error", powers[tried][::-1], badness[tried][::-1]),), "log10 ridge", log=True, marks=marks)

    def _blank(self, x: Tensor) -> Tensor:
        return x.new_zeros(x.shape[1], self.carry.shape[1])


def _cholesky(covariance: Tensor, ridge: float) -> Tensor:
    """Of the lower triangle plus ridge × I. A ridge too small to outweigh rounding is raised until it does."""
    diagonal = covariance.diagonal().clone()
    for _ in range(64):
        covariance.diagonal().copy_(diagonal + ridge)
        factor, failed = torch.linalg.cholesky_ex(covariance)
        if not failed:
            break
        ridge = max(4 * ridge, 1e-16)
    return torch.as_tensor(factor)


def _cross_validated(covariance: Tensor, factor: Tensor, weights: Tensor, ridge: float, count: float) -> float:
    """With no validation data, generalised cross-validation estimates the error of leaving each row out."""
    size = len(factor)
    explained = (covariance[size:, :size].T * weights).sum() + ridge * weights.square().sum()
    residual = float(covariance[size:, size:].trace() - explained)
    freedom = 1 + size - ridge * float(torch.cholesky_inverse(factor).trace())
    return math.sqrt(residual) / (1 - freedom / count) if residual > 0 and freedom < 0.8 * count else math.inf
