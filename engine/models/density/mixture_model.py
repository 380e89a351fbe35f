"""What surrounds the EM of gmm.py: the starts, the choice among fits by BIC, and the answers of the best."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.categories import Categories, MixedRows
from reverie.engine.models.density.clustering import Clustering
from reverie.engine.models.density.columns import log_jacobians, resolution
from reverie.engine.models.density.missing import Completion
from reverie.engine.models.density.mixture import Mixture, Statistics
from reverie.engine.models.density.search import Search
from reverie.engine.models.density.seeds import Seeds, assign, draw_by_weight, noise_std, weights_of
from reverie.engine.models.density.settings import GMMSettings
from reverie.engine.models.density.views import mixture_views

_SMALL = 10_000
"""Training values up to which float64 costs nothing worth saving."""


class MixtureModel(Clustering[GMMSettings]):
    """A fit's merit is its mean log-likelihood less its `penalty`."""

    score_kind: Literal["exact"] = "exact"

    def __init__(self, setup: Setup) -> None:
        config = setup.settings[0].model
        assert isinstance(config, GMMSettings)
        self.sizes = config.sizes(setup.rows)
        counts = [count for count in self.sizes for _ in range(config.restarts if count > 1 else 1)]
        trials = config.trials if len(self.sizes) > 1 else 0
        super().__init__(setup, len(counts) + trials, max(counts))
        self.categories = Categories(self, config.categories, config.codes)
        self.fits = [
            Mixture(self, f"fit{i}", count, config.covariance, self.categories, grows=i >= len(counts))
            for i, count in enumerate(counts + [1] * trials)
        ]
        """The restarts, and then the search's trials."""
        self.restarts = len(counts)
        self.search = Search(self) if trials else None
        features = self.fits[0].means.shape[1]
        self.floor = self.keep("floor", self.zeros(features, dtype=torch.float64))
        """The least variance of each number."""
        self.varies = self.keep("varies", self.zeros(features, dtype=torch.bool))
        self.precision = torch.float64 if self.rows * self.coding.features <= _SMALL else self.dtype
        self._split: tuple[Batch, MixedRows] | None = None

    @abstractmethod
    def infer(
        self, mixture: Mixture, rows: MixedRows, visit: Callable[[Completion, Tensor], None] | None = None
    ) -> tuple[Tensor, Tensor]:
        """The E step, with missing values summed out. `visit` is shown each completion and its responsibilities."""

    @abstractmethod
    def gather(self, mixture: Mixture, rows: MixedRows) -> tuple[Tensor, Tensor, Statistics]:
        """An E step's mean log-likelihood, its responsibilities, and its sums for the M step."""

    @abstractmethod
    def m_step(self, mixture: Mixture, sums: Statistics) -> None: ...

    def log_categories(self, probabilities: Tensor, rows: MixedRows) -> Tensor:
        """A probability is no density, so this takes back what `coding.log_jacobian` adds for those features."""
        log_jacobian = self.log_jacobians[self.categories.features].sum()
        return self.categories.log_probabilities(probabilities, rows) - log_jacobian

    def independent_categories(self, rows: Batch) -> tuple[Tensor, Tensor]:
        log_p = self.log_categories(self.categories.overall[None], self.categories.split(rows))
        return self.categories.features, log_p[0]

    def mixed(self, rows: Batch) -> MixedRows:
        """The rows as EM takes them. Every fit of a step asks for the same ones."""
        if self._split is None or self._split[0] is not rows:
            self._split = rows, self.categories.split(replace(rows, x=rows.x.to(self.precision)))
        return self._split[1]

    def iterate(self, fit: int, rows: Batch) -> tuple[Tensor, Callable[[], None]]:
        mixture = self.fits[fit]
        log_likelihood, r, sums = self.gather(mixture, self.mixed(rows))
        self.show_clusters(fit, r)
        return self.merit(mixture, log_likelihood), lambda: self.m_step(mixture, sums)

    def merit(self, mixture: Mixture, log_likelihood: Tensor) -> Tensor:
        """BIC is offered no starved component, whose likelihood only the variance floor would limit."""
        merit = log_likelihood - self.penalty(mixture)
        if len(self.sizes) > 1 and len(mixture.weights) > 1:
            return merit.masked_fill(self.starved(mixture).any(), -torch.inf)
        return merit

    @property
    def fewest_rows(self) -> int:
        """That can fix a component's shape."""
        return len(self.floor) + 1 if self.config.covariance == "full" else 2

    def starved(self, mixture: Mixture) -> Tensor:
        return mixture.weights * self.rows < self.fewest_rows - 0.5

    def learn(self, batch: Batch) -> Phases:
        for phase in super().learn(batch):
            if phase == "M step" and self.search and not self.standing.moving:
                self.search.advance(batch[0])
            yield phase

    def start(self, train: Batch) -> None:
        super().start(train)
        self.moving[self.restarts :] = False
        self.categories.start(train)
        numbers = self.categories.split(train).numbers
        seeds = Seeds(numbers, self.random, self.sizes[-1])
        fits = self.fits[: self.restarts]
        starts = [seeds.draw(len(fit.means), self.config.start) for fit in fits]
        x = seeds.rows.x
        weight = weights_of(seeds.rows).double()
        within = [weight @ (x - means[assign(x, means)[1]]).square_() / weight.sum() for means in starts]
        self._set_floor(numbers, within[-1])
        for fit, means, variances in zip(fits, starts, within, strict=True):
            fit.start(means, variances.maximum(self.floor))
            fit.probabilities.copy_(self.categories.overall)
        if self.categories.count:
            self._start_from_categories(train, fits[1::2] if len(self.categories.numbers) else fits)

    def _start_from_categories(self, train: Batch, fits: Sequence[Mixture]) -> None:
        """Their seeds are drawn from whole rows, as the clusters may show in the categories alone."""
        seeds = Seeds(train, self.random, self.sizes[-1])
        rows = self.categories.split(seeds.rows)
        for fit in fits:
            nearest = assign(seeds.rows.x, seeds.draw(len(fit.means), self.config.start))[1]
            is_nearest = torch.arange(len(fit.means), device=self.device)[:, None] == nearest
            self.fit_to(fit, rows, (is_nearest + 0.01) * weights_of(seeds.rows))

    def fit_to(self, mixture: Mixture, rows: MixedRows, r: Tensor) -> None:
        """An M step from these weighted responsibilities of a sample of the rows, with missing numbers as filled in."""
        x = rows.numbers.x
        r = r * (self.rows / r.sum())
        mixture.means.copy_(r @ x / r.sum(1, keepdim=True).clamp(min=1e-30))
        sums = Statistics(mixture, x.dtype)
        sums.add(x, r)
        if self.categories.count:
            sums.counts += r @ rows.levels
        self.m_step(mixture, sums)

    def _set_floor(self, train: Batch, within: Tensor) -> None:
        """Without a floor, a Gaussian that shrinks onto one value has an infinite likelihood."""
        steps = resolution(train)
        self.varies.copy_(steps > 0)
        if self.coding.picture:
            self.floor.fill_(self.config.variance_floor * (float(within.mean()) or 1.0))
            return
        ranges = (train.x.amax(0) - train.x.amin(0)).double()
        floor = (self.config.variance_floor * within).maximum(1e-12 * ranges.square())
        if self.config.rounding:
            floor = floor.maximum(steps.square() / 12)  # The variance of a value that is uniform over one step.
        # At this variance the density at the mean is 1, so a constant column leaves the likelihood as it is.
        constant = 0.0 if self.config.covariance == "spherical" and self.varies.any() else 1 / (2 * math.pi)
        self.floor.copy_(floor.masked_fill(~self.varies, constant))

    def stages(self) -> Sequence[Stage]:
        chooses = len(self.sizes) > 1 and not self.settings.train.patience
        return [self.em_stage("bic" if chooses else "log_likelihood", maximize=not chooses)]

    def penalty(self, mixture: Mixture) -> Tensor | float:
        """BIC = -2 log L + parameters × log N. This is its second term, in nats a row."""
        return mixture.free_parameters * math.log(self.rows) / (2 * self.rows)

    def bic(self, merit: Tensor) -> Tensor:
        return -2 * self.rows * (merit + self.coding.log_jacobian)

    def monitor(self) -> Figures:
        merit = self.merits.max()
        return {"log_likelihood": merit + self.penalty(self.best) + self.coding.log_jacobian, "bic": self.bic(merit)}

    def measure(self, batch: Batch) -> Figures:
        return {"log_likelihood": self.score(batch.x, batch.known).double() + self.coding.log_jacobian}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = yield from super().evaluate(splits, final)
        if "log_likelihood" in (train := results.get("train", {})):
            train["bic"] = self.bic(train["log_likelihood"] - self.coding.log_jacobian - self.penalty(self.best))
        return results

    @cached_property
    def log_jacobians(self) -> Tensor:
        return self.floor.new_tensor(log_jacobians(self.coding))

    @property
    def best(self) -> Mixture:
        return self.fits[self.leader]

    @property
    def means(self) -> Tensor:
        return self.categories.join(self.best.means, self.best.probabilities)

    @property
    def covariances(self) -> Tensor:
        return self.categories.widened(self.best.covariances)

    @property
    def weights(self) -> Tensor:
        return self.best.weights

    def score(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        return self.infer(self.best, self.categories.split(Batch(x, known=known)))[0]

    def encode(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        """The responsibilities."""
        return self.infer(self.best, self.categories.split(Batch(x, known=known)))[1].T

    def predict(self, x: Tensor, known: Tensor | None = None) -> Prediction:
        return Prediction(self.encode(x, known), clusters=True)

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The expected value of what is missing, given the rest."""
        if known is None:
            return self.decode(self.encode(x))
        rows = self.categories.split(Batch(x, known=known))
        filled = rows.numbers.x.clone()

        def fill(some: Completion, r: Tensor) -> None:
            filled[some.rows] = (r[..., None] * some.x).sum(0).to(x.dtype)

        _, r = self.infer(self.best, rows, fill)
        if self.categories.count:
            filled = self.categories.join(filled, r.T.double() @ self.best.probabilities)
        return torch.where(known, x, filled)

    def sample(self, count: int, temperature: float = 1.0) -> Tensor:
        """`temperature` scales each Gaussian's variance."""
        scale = self.varies * self.floor.new_tensor(noise_std(temperature))
        chosen = draw_by_weight(self.random, self.weights, count)
        noise = self.random.around(torch.zeros(count, len(self.floor), dtype=self.dtype, device=self.device))
        numbers = self.best.draw(chosen, noise, scale)
        if not self.categories.count:
            return numbers
        return self.categories.join(numbers, self.categories.draw(self.best.probabilities[chosen], self.random))

    def remarks(self) -> Sequence[str]:
        count = len(self.means)
        said = list(super().remarks())
        if len(self.sizes) > 1:
            advice = " Raise model.most_components to offer it more." if count == self.config.most_components else ""
            said.append(f"BIC chose {count} of up to {self.sizes[-1]} components.{advice}")
        if starved := int(self.starved(self.best).sum()):
            said.append(
                f"{starved} of the {count} components hold fewer than {self.fewest_rows} rows, too few to fix a shape, "
                "so the variance floor sets their width and flatters the training likelihood."
            )
        return said

    def export(self) -> dict[str, Tensor]:
        return super().export() | {"covariances": self.covariances}

    def work(self) -> float:
        return self.rows * self.fits[self.restarts - 1].covariances.numel()

    def views(self) -> Sequence[Showing]:
        return mixture_views(self)
