"""Evaluation and views of an implicit generative model: one that gives no likelihood, so its samples must be judged."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.models.base import Figures, Model, Showing, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.gan.metrics import Coverage, SlicedWasserstein
from reverie.engine.models.gan.settings import AdversarialSettings
from reverie.engine.models.plane import POINTS, Plane
from reverie.engine.models.showing import TILES, rows_view
from reverie.engine.models.trivial import mean_row
from reverie.engine.views import Bars, View

S = TypeVar("S", bound=AdversarialSettings)
_EVALUATION_STREAM = 11
_SAMPLES = 2000
_PIECE = 500


class ImplicitModel(Model[S]):
    @abstractmethod
    def generate(self, z: Tensor) -> Tensor:
        """Rows from noise [rows, latent]."""

    def _stream(self, *substream: int) -> Random:
        return Random(self.random.seeds, self.device, self.dtype, _EVALUATION_STREAM, *substream)

    @cached_property
    def fixed_noise(self) -> Tensor:
        return self._stream().normal(_SAMPLES, self.config.latent)

    def _coverage_of(self, rows: Batch) -> Coverage:
        return Coverage(rows, len(self.coding.classes) if rows.y is not None else 0, self._stream())

    @cached_property
    def coverage(self) -> Coverage:
        return self._coverage_of(self.data["train"])

    @cached_property
    def wasserstein(self) -> SlicedWasserstein:
        return SlicedWasserstein(self.coding.features, self._stream(1))

    @cached_property
    def _quantiles(self) -> Tensor:
        return self.wasserstein.quantiles(
            self.data["train"].spread(4 * _SAMPLES), TILES if self.coding.picture else _PIECE
        )

    def monitor(self) -> Figures:
        samples = self.generate(self.fixed_noise[: self._quantiles.shape[1]])
        return {"distance": self.wasserstein.distance(samples, self._quantiles)}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        """`realistic` is the share of the samples that lie among the data. `modes` counts the modes that they cover."""
        pieces = []
        for z in self.fixed_noise[: _SAMPLES if final else _PIECE].split(_PIECE):
            pieces.append(self.generate(z))
            yield "sampling"
        samples = torch.cat(pieces)
        coverage = self.coverage if self.data else self._coverage_of(next(iter(splits.values())))
        shares = coverage.shares(samples)
        results = {}
        for name, split in splits.items():
            distance = self.wasserstein.distance(
                samples, self.wasserstein.quantiles(split.spread(4 * _SAMPLES), len(samples))
            )
            results[name] = {"distance": distance, "modes": coverage.covered(shares), "realistic": shares.sum()}
            yield "evaluating"
        return results

    def mean_row_metric(self, train: Batch, split: Batch) -> Tensor:
        return self.wasserstein.distance(
            mean_row(train)[None], self.wasserstein.quantiles(split.spread(4 * _SAMPLES), _SAMPLES)
        )

    def remarks(self) -> Sequence[str]:
        if not self.data:
            return ()
        covered = int(self.coverage.covered(self.coverage.shares(self.generate(self.fixed_noise))))
        kinds = "classes" if self.coding.classes else "k-means clusters"
        return [f"The samples cover {covered} of the data's {int(self.coverage.true_shares.count_nonzero())} {kinds}."]

    @cached_property
    def plane(self) -> Plane:
        return Plane(self.data["train"].x, self.coding, margin=0.25)

    def field(self) -> Tensor | None:
        return None

    def views(self) -> Sequence[Showing]:
        seen = "The same noise each time." if self.coding.picture else "Any shading is what the discriminator believes."
        return [
            Showing("coverage", self._coverage_bars, "weights", "The share of the samples that land on each mode."),
            Showing("samples", self._samples, caption=f"What the generator draws. {seen}"),
            Showing("data", self._real, caption="Real cases, to compare with."),
        ]

    def _real(self) -> View:
        if self.coding.picture:
            return rows_view(self.examples.x, self.coding)
        return self.plane.scatter(self.data["train"].spread(POINTS // 2).x)

    def _samples(self) -> View:
        if self.coding.picture:
            return rows_view(self.generate(self.fixed_noise[:TILES]), self.coding)
        x = self.data["train"][self._stream().permutation(self.rows)[0, : POINTS // 2]].x
        groups = torch.arange(2, device=x.device).repeat_interleave(len(x))
        points = torch.cat([x, self.generate(self.fixed_noise[: len(x)])])
        return self.plane.scatter(points, groups, ("real", "generated"), self.field() if self.plane.whole else None)

    def _coverage_bars(self) -> View:
        shares = self.coverage.shares(self.generate(self.fixed_noise[:_PIECE]))[:TILES]
        names = map(str, self.coding.classes[:TILES] or range(len(shares)))
        fair = float(self.coverage.true_shares.max())
        return Bars(tuple(names), to_array(shares), value_label="share of samples", high=2 * fair)
