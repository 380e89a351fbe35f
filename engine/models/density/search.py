"""Once every restart has settled, tries merges and splits of the best fits, for as long as they improve the BIC."""

from __future__ import annotations

from heapq import nlargest
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reverie.engine.models.batch import Batch
from reverie.engine.models.density.categories import MixedRows
from reverie.engine.models.density.mixture import Mixture
from reverie.engine.models.density.moves import merges, splits
from reverie.engine.models.density.seeds import weights_of

if TYPE_CHECKING:
    from reverie.engine.models.density.mixture_model import MixtureModel

_SAMPLE = 4000
"""The rows on which moves are made and compared."""
_REACH = 2
"""Fits with up to this many components more or fewer than the leader are moved toward its count."""
_LEAST_GAIN = 2.0
"""In nats for all the rows. A fit that gains less is the same optimum, a little further converged."""


class Search:
    """A round makes moves from one fit. The most promising become the trials, which EM then runs like any restart."""

    def __init__(self, model: MixtureModel) -> None:
        self.model = model
        self.trials = range(model.restarts, len(model.fits))
        self.explored = model.keep("explored", model.zeros(model.restarts, dtype=torch.bool))

    def advance(self, train: Batch) -> None:
        """End a round and begin the next. If no trial is then moving, the search is over."""
        model = self.model
        for trial in self.trials:
            self._collect(trial)
        rows = model.categories.split(train.spread(_SAMPLE))
        while not model.moving.any() and (parent := self._next_parent()) is not None:
            self.explored[parent] = True
            for trial, r in zip(self.trials, self._best_moves(model.fits[parent], rows), strict=False):
                self._fit(model.fits[trial], rows, r)
                model.moving[trial] = True

    def _best_of(self, count: int) -> int:
        """The best restart with this many components."""
        fits = [fit for fit in range(self.model.restarts) if len(self.model.fits[fit].weights) == count]
        return fits[int(self.model.merits[fits].argmax())]

    def _collect(self, trial: int) -> None:
        """A trial that beats the best restart of its size takes its place."""
        model = self.model
        fit = self._best_of(len(model.fits[trial].weights))
        gain = (model.merits[trial] - model.merits[fit]) * model.rows
        if gain > 0:
            model.fits[fit].copy_(model.fits[trial])
            model.merits[fit] = model.merits[trial]
            model.colours[fit] = model.colours[trial]
            self.explored[fit] &= gain < _LEAST_GAIN
        model.merits[trial] = -torch.inf

    def _next_parent(self) -> int | None:
        model = self.model
        near = [self._best_of(count) for count in model.sizes if abs(count - len(model.weights)) <= _REACH]
        return max(
            (fit for fit in near if not self.explored[fit]), key=lambda fit: float(model.merits[fit]), default=None
        )

    def _best_moves(self, parent: Mixture, rows: MixedRows) -> list[Tensor]:
        """Their responsibilities. The leader's are half merges and half splits."""
        model = self.model
        count = len(parent.weights)
        r = model.infer(parent, rows)[1] * weights_of(rows.numbers)
        kinds = []
        if count >= len(model.weights):
            kinds.append(merges(r))
        if count <= len(model.weights) and count < model.sizes[-1]:
            kinds.append(splits(r, rows))
        most = max(1, len(self.trials) // len(kinds))
        return [move for moves in kinds for move in nlargest(most, moves, key=lambda r: self._promise(rows, r))]

    def _promise(self, rows: MixedRows, r: Tensor) -> float:
        model = self.model
        mixture = model.fits[self.trials[0]]
        self._fit(mixture, rows, r)
        weight = weights_of(rows.numbers)
        return float(model.merit(mixture, model.infer(mixture, rows)[0] @ weight / weight.sum()))

    def _fit(self, mixture: Mixture, rows: MixedRows, r: Tensor) -> None:
        mixture.resize(len(r))
        self.model.fit_to(mixture, rows, r)
