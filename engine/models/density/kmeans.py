"""k-means, which is EM with hard choices: each row joins its nearest centre, and each centre moves to their mean."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from reverie.engine.backend.distances import Grouping
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Setup, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.clustering import Clustering, Update
from reverie.engine.models.density.seeds import Seeds, assign, means_of
from reverie.engine.models.density.settings import KMeansSettings
from reverie.engine.models.trivial import mean_of, mean_row

_NO_ERROR = 1e-300


class KMeans(Clustering[KMeansSettings]):
    schema = KMeansSettings

    def __init__(self, setup: Setup) -> None:
        config = setup.settings[0].model
        assert isinstance(config, KMeansSettings)
        super().__init__(setup, config.restarts, config.components)
        shape = (config.restarts, config.components)
        self.centres = self.keep("centres", self.zeros(*shape, self.coding.features, dtype=torch.float64))
        self.shares = self.keep("shares", self.zeros(*shape, dtype=torch.float64))

    def start(self, train: Batch) -> None:
        super().start(train)
        seeds = Seeds(train, self.random, self.config.components)
        for centres in self.centres:
            centres.copy_(seeds.draw(len(centres), self.config.start))
        # This also compiles the kernels, which keeps that out of the training time.
        self.shares[0] = Grouping(seeds.rows.x, seeds.rows.weight).about(self.means).sums[:, -1]

    @cached_property
    def grouping(self) -> Grouping:
        return Grouping(self.data["train"].x, self.data["train"].weight, len(self.centres))

    def stages(self) -> Sequence[Stage]:
        return [self.em_stage("squared_error", maximize=False)]

    def expect(self, fit: int, rows: Batch) -> tuple[float, Update]:
        """The merit is minus the log of the error, which makes `train.tolerance` a share of the error."""
        centres = self.centres[fit]
        found = self.grouping.about(centres, fit)
        self.colour(fit, found.numbers)
        self.shares[fit] = found.sums[:, -1]
        merit = -math.log(float(found.error) / self.rows + _NO_ERROR)
        return merit, lambda: centres.copy_(means_of(rows.x, centres, found))

    def monitor(self) -> Figures:
        return {"squared_error": (-self.merits.max()).exp()}

    def measure(self, batch: Batch) -> Figures:
        return {"squared_error": assign(batch.x, self.means)[0]}

    def mean_row_figure(self, train: Batch, part: Batch) -> Tensor:
        mean = mean_row(train)
        return mean_of(lambda rows: (rows.x - mean).square_().sum(1), part)

    @property
    def means(self) -> Tensor:
        return self.centres[self.leader]

    @property
    def weights(self) -> Tensor:
        return self.shares[self.leader] / self.shares[self.leader].sum()

    def predict(self, x: Tensor) -> Prediction:
        return Prediction(self.encode(x), clusters=True)

    def encode(self, x: Tensor) -> Tensor:
        """A 1 for the row's cluster."""
        return one_hot(assign(x, self.means)[1], len(self.means)).to(x.dtype)

    def decode(self, codes: Tensor) -> Tensor:
        return codes @ self.means.to(codes.dtype)

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The centre that is nearest on the known values."""
        centres = self.means[assign(x, self.means, known)[1]].to(x.dtype)
        return centres if known is None else torch.where(known, x, centres)

    def remarks(self) -> Sequence[str]:
        empty = int((self.weights == 0).sum())
        said = [f"{empty} of the {len(self.means)} clusters hold no rows. Ask for fewer."] if empty else []
        return [*super().remarks(), *said]

    def work(self) -> float:
        return self.rows * self.centres[0].numel()

    def field(self) -> Tensor:
        return 0.6 * self.encode(self.plane.grid)
