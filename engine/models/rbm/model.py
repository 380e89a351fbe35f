"""The `rbm` model: one machine, with the training method, metrics, answers and views that the settings ask for."""

from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Split
from reverie.engine.models.base import Figures, Model, Phases, Setup, Showing, Stage, Work, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.mcmc.base import Clusters
from reverie.engine.models.mcmc.complete import complete_row_numbers
from reverie.engine.models.rbm import chains
from reverie.engine.models.rbm.centring import CentredOptimizer
from reverie.engine.models.rbm.evaluation import RBMEvaluator
from reverie.engine.models.rbm.exact import ExactGradient
from reverie.engine.models.rbm.rbm import RBM, ContrastiveDivergence
from reverie.engine.models.rbm.scaling import Scaling
from reverie.engine.models.rbm.settings import RBMSettings
from reverie.engine.models.rbm.tempering import ParallelTempering
from reverie.engine.models.rbm.units import Binary, Counts, Gaussian, Rectified, Spin, Units, units_for
from reverie.engine.models.rbm.views import RBMViews

_HIDDEN_UNITS: dict[str, Callable[[int], Units]] = {
    "binary": Binary,
    "spin": Spin,
    "linear": Gaussian,
    "rectified": Rectified,
}
_SHARED_WORK = 4e6


class RBMModel(Model[RBMSettings]):
    schema = RBMSettings
    stackable = True
    rbm_class = RBM
    """A subclass may name its own subclass of `RBM`, with other equations."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        visible = Spin(self.coding.features) if config.has_spins(self.coding) else units_for(self.coding)
        hidden = _HIDDEN_UNITS[config.hidden_units](config.hidden)
        self.rbm = self.rbm_class(self, "", visible, hidden, centred=config.centred)
        self.scaling = Scaling(self, self.rbm, config.least_noise)
        self.clusters = Clusters(self, config.clusters) if config.clusters else None
        self.cluster_rows: Tensor | None = None
        """The clusters' means as encoded rows. Their units change as a Gaussian unit learns its noise."""
        if self.clusters and self.scaling.is_learned:
            self.cluster_rows = self.keep("clusters.rows", torch.zeros_like(self.clusters.means), learned=False)
        self.learner = self.make_learner(CentredOptimizer(self.rbm))
        if config.sparsity:
            self.learner.sparsity = self.live("model.sparsity"), self.live("model.sparsity_cost")
        self.lengths = self.rbm.keep("lengths", self.batch_size, 1) if isinstance(visible, Counts) else None
        """Of some training documents, for the chains to take."""
        self.evaluator = RBMEvaluator(self)
        self._scheduled_steps = 0
        if config.cd_schedule:
            self.schedulers.append(self._schedule)

    def make_learner(self, optimizer: CentredOptimizer) -> ContrastiveDivergence:
        if self.config.method == "exact":
            return ExactGradient(self.rbm, optimizer, self.batch_size)
        if self.config.method == "pt":
            return ParallelTempering(self.rbm, optimizer, self.batch_size, self.config.rungs, self.clusters)
        return ContrastiveDivergence(self.rbm, optimizer, self.batch_size, persistent=self.config.method == "pcd")

    def start(self, train: Batch) -> None:
        self.scaling.start(train.x, is_picture=bool(self.coding.picture))
        v = self.scaling.to_units(train.x[None])[0]
        self.rbm.start(v, 0.1 if self.evaluator.is_tracked else 0.01, self.config.first_bias)
        self.learner.start(v)
        if self.clusters:
            self.clusters.fit(train)
            if self.cluster_rows is not None:
                self.cluster_rows.copy_(self.clusters.means)
            self.clusters.means.copy_(self.scaling.to_units(self.clusters.means))
        if self.lengths is not None:
            self.lengths.copy_(train.spread(self.batch_size).x.sum(1, keepdim=True))

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
                batch_size=self.batch_size,
                tallies={"swap_rate": self.learner.ladder.swaps} if isinstance(self.learner, ParallelTempering) else {},
                monitor=self.evaluator.monitor,
                objective="log_likelihood" if self.evaluator.is_tracked else "pseudo_likelihood",
                maximize=True,
                capturable=self.rbm.visible.capturable and not self.config.cd_schedule,
            )
        ]

    def learn(self, batch: Batch) -> Phases:
        batch = Batch(self.scaling.to_units(batch.x), None, batch.weight, batch.known)
        data = yield from self.learner.step(batch, self._scheduled_steps or self.config.cd_steps)
        if self.scaling.is_learned:
            self.scaling.learn(data)
        if self.clusters and self.cluster_rows is not None:
            self.clusters.means.copy_(self.scaling.to_units(self.cluster_rows))

    def _schedule(self, progress: float) -> None:
        schedule = self.config.cd_schedule
        self._scheduled_steps = schedule[min(int(progress * len(schedule)), len(schedule) - 1)]

    def work(self) -> float:
        rows_by_method = {"exact": 2**self.config.hidden, "pt": self.config.rungs * self.batch_size}
        rows = rows_by_method.get(self.config.method, self.batch_size)
        work = float(self.rbm.weights.numel() * rows * min(1, rows / 32))
        # With few rows or weights, a second thread spends longer fetching what the first has changed than it saves.
        return work if work > _SHARED_WORK else work / 4

    # Metrics.

    def measure(self, batch: Batch) -> Figures:
        return self.evaluator.measure(batch)

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        return self.evaluator.evaluate(splits, final)

    def measured_rows(self, split: Split) -> Array | slice:
        return complete_row_numbers(split)

    def remarks(self) -> Sequence[str]:
        return list(dict.fromkeys(self.evaluator.remarks))

    # Answers.

    def to_units(self, x: Tensor) -> Tensor:
        """Encoded rows [rows, features] as states of the visible layer [R, rows, units]."""
        return self.scaling.to_units(self.replicate(x))

    def encode(self, x: Tensor) -> Tensor:
        return self.rbm.up(self.to_units(x))[0]

    def decode(self, codes: Tensor) -> Tensor:
        like = None if self.lengths is None else self.lengths.mean(1, keepdim=True)
        return self.scaling.from_units(self.rbm.down(self.replicate(codes), like=like))[0]

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        return {"hidden": self.encode(x)}

    def chain_states(self) -> Tensor:
        h, _ = chains.starts(self, self.batch_size)
        return h[0]

    @property
    def score_kind(self) -> Literal["exact", "an estimate", "unnormalised"]:
        if self.evaluator.is_exact:
            return "exact"
        return "an estimate" if self.config.ais_chains else "unnormalised"

    def score(self, x: Tensor) -> Tensor:
        return self.evaluator.score(x)

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """With no missing values, bits are redrawn from the hidden units."""
        if known is not None:
            return chains.fill_in(self, x, known)
        return self.decode(self.encode(x)) if self.coding.inputs == "bits" else x

    def sample(
        self,
        count: int,
        steps: int | None = None,
        thin: int | None = None,
        temperature: float = 1.0,
        start: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        samples, self.sample_notes = finish(
            chains.RBMSampler(self).sample(count, steps, thin, temperature, start, known)
        )
        return samples

    def export(self) -> dict[str, Tensor]:
        return self.scaling.export()

    def views(self) -> Sequence[Showing]:
        return RBMViews(self).showings()
