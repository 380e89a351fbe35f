"""k-means (Lloyd 1982), which is EM with hard choices. Neither step can raise the error Σ_n |x_n - μ_c(n)|².

assignment   c(n) = argmin_k |x_n - μ_k|²
update       μ_k = the mean of the rows with c(n) = k
"""

import math
from collections.abc import Callable, Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from reverie.engine.backend.clusters import ClusteredRows, Totals, squared_errors
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.clustering import Clustering
from reverie.engine.models.density.seeds import Seeds, assign, move_centres
from reverie.engine.models.density.settings import KMeansSettings
from reverie.engine.models.density.views import cluster_views
from reverie.engine.models.trivial import mean_of, mean_row


class KMeans(Clustering[KMeansSettings]):
    schema = KMeansSettings

    def __init__(self, setup: Setup) -> None:
        config = setup.settings[0].model
        assert isinstance(config, KMeansSettings)
        shape = (config.restarts, config.components)
        super().__init__(setup, *shape)
        self.centres = self.keep("centres", self.zeros(*shape, self.coding.features, dtype=torch.float64))
        self.sizes = self.keep("shares", self.zeros(*shape, dtype=torch.float64))

    def assign(self, rows: ClusteredRows, centres: Tensor) -> Tensor:
        """The cluster of each of `rows.x`."""
        return rows.nearest(centres)

    def update(self, totals: Totals) -> Tensor:
        """The new centres [clusters, features], from each cluster's Σ w x and Σ w."""
        return totals.sums / totals.weights

    def iterate(self, fit: int, rows: Batch) -> tuple[Tensor | float, Callable[[], None]]:
        """The merit is minus the log of the error, which makes `train.tolerance` a share of the error."""
        centres = self.centres[fit]
        clusters = self.assign(self._rows[fit], centres)
        totals = self._rows[fit].totals(clusters, centres)
        self.show_clusters(fit, clusters)
        self.sizes[fit] = totals.weights[:, 0]
        error = totals.squared_error / self.rows + 1e-300
        merit = -error.log() if isinstance(error, Tensor) else -math.log(error)  # A GPU's is not read back.
        return merit, lambda: move_centres(centres, self.update(totals), totals, rows.x)

    @cached_property
    def _rows(self) -> list[ClusteredRows]:
        train = self.data["train"]
        return [ClusteredRows(train.x, train.weight, len(self.centres)) for _ in self.centres]

    def start(self, train: Batch) -> None:
        super().start(train)
        seeds = Seeds(train, self.random, self.config.components)
        for centres in self.centres:
            centres.copy_(seeds.draw(len(centres), self.config.start))
        sample = ClusteredRows(seeds.rows.x, seeds.rows.weight)
        self.sizes[0] = sample.totals(self.assign(sample, self.means), self.means).weights[:, 0]

    def stages(self) -> Sequence[Stage]:
        return [self.em_stage("squared_error", maximize=False)]

    def monitor(self) -> Figures:
        return {"squared_error": (-self.merits.max()).exp()}

    def measure(self, batch: Batch) -> Figures:
        return {"squared_error": squared_errors(batch.x, self.means, self.assign(ClusteredRows(batch.x), self.means))}

    def mean_row_metric(self, train: Batch, split: Batch) -> Tensor:
        return squared_error_of_mean(train, split)

    @property
    def means(self) -> Tensor:
        return self.centres[self.leader]

    @property
    def weights(self) -> Tensor:
        return self.sizes[self.leader] / self.sizes[self.leader].sum()

    def predict(self, x: Tensor) -> Prediction:
        return Prediction(self.encode(x), clusters=True)

    def encode(self, x: Tensor) -> Tensor:
        """A 1 for the row's cluster."""
        return one_hot(self.assign(ClusteredRows(x), self.means), len(self.means)).to(x.dtype)

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The centre that is nearest on the known values."""
        centres = self.means[assign(x, self.means, known)[1]].to(x.dtype)
        return centres if known is None else torch.where(known, x, centres)

    def remarks(self) -> Sequence[str]:
        said = list(super().remarks())
        if empty := int((self.weights == 0).sum()):
            said.append(f"{empty} of the {len(self.means)} clusters hold no rows. Ask for fewer.")
        return said

    def work(self) -> float:
        return self.rows * self.centres[0].numel()

    def views(self) -> Sequence[Showing]:
        return cluster_views(self, lambda: ("", self.encode(self.plane.grid)))


def squared_error_of_mean(train: Batch, split: Batch) -> Tensor:
    """What one cluster would score, as the baseline."""
    mean = mean_row(train)
    return mean_of(lambda rows: (rows.x - mean).square_().sum(1), split)
