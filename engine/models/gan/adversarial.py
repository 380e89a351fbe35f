"""The game that every GAN plays. The discriminator D gives the chance that a row is real, and the two nets play

    min_G max_D  E_data log D(x) + E_z log(1 - D(G(z))).

Below, `a` is the discriminator's total input: D = σ(a).
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import softplus

from reverie.engine.backend.random import Random
from reverie.engine.models.base import Figures, Model, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.density.seeds import spread_at
from reverie.engine.models.gan.coverage import Coverage, Slices
from reverie.engine.models.gan.settings import AdversarialSettings
from reverie.engine.models.plane import POINTS, Plane
from reverie.engine.models.showing import TILES, rows_view
from reverie.engine.models.trivial import mean_row
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Parameters
from reverie.engine.settings import GradientSettings
from reverie.engine.views import Bars, View

A = TypeVar("A", bound=AdversarialSettings)
_MEASURING = 11
"""The random stream behind the fixed noise and the measures."""
_SAMPLES = 2000
_PIECE = 500


class Adversarial(Model[A]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.generating, self.judging = self.build()
        self.generator_optimizer = Optimizer(self.generating)
        self.discriminator_optimizer = Optimizer(self.judging, self._discriminator_settings)
        self.flat_average = self.generating.buffer("average")
        self.average = self.generating.split(self.flat_average)
        self.losses = {name: self.keep(name, self.zeros(1)) for name in ("discriminator_loss", "generator_loss")}

    @abstractmethod
    def build(self) -> tuple[Parameters, Parameters]:
        """Make the generator and the discriminator."""

    @abstractmethod
    def learn(self, batch: Batch) -> Phases: ...

    @abstractmethod
    def generate(self, z: Tensor) -> Tensor:
        """Rows from noise [rows, latent], by the averaged generator."""

    def _discriminator_settings(self, train: GradientSettings) -> GradientSettings:
        return dataclasses.replace(train, learning_rate=train.learning_rate * self.config.discriminator_rate)

    def start(self, train: Batch) -> None:
        self.flat_average.copy_(self.generating.flat)

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
                batch_size=self.batch_size,
                tallies=self.losses,
                monitor=self.monitor,
                objective="distance",
            )
        ]

    def discriminator_errors(self, a: Tensor, weight: Tensor | None) -> Tensor:
        """∂loss/∂a for real rows, then as many generated ones, where loss = -log D(x) - log(1 - D(G(z)))."""
        rows = a.shape[1] // 2
        signed = torch.cat([-a[:, :rows], a[:, rows:]], 1)
        shares = torch.full_like(a, 1 / rows)
        if weight is not None:
            shares[:, :rows, 0] *= weight
        self.losses["discriminator_loss"] += (softplus(signed) * shares).sum()
        grad = signed.sigmoid_().mul_(shares)
        grad[:, :rows].neg_()
        return grad

    def generator_errors(self, a: Tensor) -> Tensor:
        """∂loss/∂a. The minimax loss, log(1 - D), has almost no slope while the discriminator is winning."""
        minimax = self.config.loss == "minimax"
        self.losses["generator_loss"] += -softplus(a).mean() if minimax else softplus(-a).mean()
        return (a if minimax else -a).sigmoid().div_(-a.shape[1])

    def update_generator(self) -> None:
        """The two nets circle each other, and the average of the generator's weights sits nearer the middle."""
        self.generator_optimizer.step()
        self.flat_average.lerp_(self.generating.flat, 1 - self.config.averaging)

    def sample(self, count: int, temperature: float = 1.0) -> Tensor:
        """`temperature` scales the variance of the generator's noise."""
        return self.generate(self.random.normal(count, self.config.latent) * spread_at(temperature))

    def export(self) -> dict[str, Tensor]:
        averaged = {f"generator.{key}": v[0].flatten() if "bias" in key else v[0] for key, v in self.average.items()}
        return super().export() | averaged

    # Measuring.

    def _stream(self) -> Random:
        return Random(self.random.seeds, self.device, self.dtype, _MEASURING)

    @cached_property
    def fixed_noise(self) -> Tensor:
        return self._stream().normal(_SAMPLES, self.config.latent)

    def _coverage_of(self, rows: Batch) -> Coverage:
        return Coverage(rows, len(self.coding.classes) if rows.y is not None else 0, self._stream())

    @cached_property
    def coverage(self) -> Coverage:
        return self._coverage_of(self.data["train"])

    @cached_property
    def slices(self) -> Slices:
        return Slices(self.coding.features, Random(self.random.seeds, self.device, self.dtype, _MEASURING, 1))

    @cached_property
    def _quantiles(self) -> Tensor:
        return self.slices.quantiles(self.data["train"].spread(4 * _SAMPLES), TILES if self.coding.picture else _PIECE)

    def monitor(self) -> Figures:
        samples = self.generate(self.fixed_noise[: self._quantiles.shape[1]])
        return {"distance": self.slices.distance(samples, self._quantiles)}

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        """`realistic` is the share of the samples that lie among the data, and `modes` how many of those they cover."""
        pieces, results = [], {}
        for z in self.fixed_noise[: _SAMPLES if final else _PIECE].split(_PIECE):
            pieces.append(self.generate(z))
            yield "sampling"
        samples = torch.cat(pieces)
        coverage = self.coverage if self.data else self._coverage_of(next(iter(parts.values())))
        shares = coverage.shares(samples)
        for name, part in parts.items():
            distance = self.slices.distance(samples, self.slices.quantiles(part.spread(4 * _SAMPLES), len(samples)))
            results[name] = {"distance": distance, "modes": coverage.covered(shares), "realistic": shares.sum()}
            yield "evaluating"
        return results

    def mean_row_figure(self, train: Batch, part: Batch) -> Tensor:
        return self.slices.distance(mean_row(train)[None], self.slices.quantiles(part.spread(4 * _SAMPLES), _SAMPLES))

    def remarks(self) -> Sequence[str]:
        if not self.data:
            return ()
        covered = int(self.coverage.covered(self.coverage.shares(self.generate(self.fixed_noise))))
        kinds = "classes" if self.coding.classes else "k-means clusters"
        return [f"The samples cover {covered} of the data's {int(self.coverage.true_shares.count_nonzero())} {kinds}."]

    # Views.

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
        return Bars(tuple(names), to_array(shares))
