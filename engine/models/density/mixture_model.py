"""What surrounds the EM of gmm.py: the starts, the choice among fits by BIC, and the answers of the best."""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.clustering import Clustering
from reverie.engine.models.density.columns import log_jacobians, resolution
from reverie.engine.models.density.missing import Completion
from reverie.engine.models.density.mixture import Mixture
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
        super().__init__(setup, len(counts), max(counts))
        self.fits = [Mixture(self, f"fit{i}", count, config.covariance) for i, count in enumerate(counts)]
        self.floor = self.keep("floor", self.zeros(self.coding.features, dtype=torch.float64))
        """The least variance of each feature."""
        self.varies = self.keep("varies", self.zeros(self.coding.features, dtype=torch.bool))
        self.precision = torch.float64 if self.rows * self.coding.features <= _SMALL else self.dtype

    @abstractmethod
    def infer(
        self, mixture: Mixture, x: Tensor, known: Tensor | None, visit: Callable[[Completion, Tensor], None] | None
    ) -> tuple[Tensor, Tensor]:
        """The E step, with missing values summed out. `visit` is shown each completion and its responsibilities."""

    def start(self, train: Batch) -> None:
        super().start(train)
        seeds = Seeds(train, self.random, self.sizes[-1])
        starts = [seeds.draw(len(fit.means), self.config.start) for fit in self.fits]
        x = seeds.rows.x
        weight = weights_of(seeds.rows).double()
        within = [weight @ (x - means[assign(x, means)[1]]).square_() / weight.sum() for means in starts]
        self._set_floor(train, within[-1])
        for fit, means, variances in zip(self.fits, starts, within, strict=True):
            fit.start(means, variances.maximum(self.floor))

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

    def penalty(self, mixture: Mixture) -> float:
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
        if train := results.get("train"):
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
        return self.best.means

    @property
    def weights(self) -> Tensor:
        return self.best.weights

    def score(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        return self.infer(self.best, x, known, None)[0]

    def encode(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        """The responsibilities."""
        return self.infer(self.best, x, known, None)[1].T

    def predict(self, x: Tensor, known: Tensor | None = None) -> Prediction:
        return Prediction(self.encode(x, known), clusters=True)

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The expected value of what is missing, given the rest."""
        if known is None:
            return self.decode(self.encode(x))
        filled = x.clone()

        def fill(some: Completion, r: Tensor) -> None:
            filled[some.rows] = (r[..., None] * some.x).sum(0).to(x.dtype)

        self.infer(self.best, x, known, fill)
        return torch.where(known, x, filled)

    def sample(self, count: int, temperature: float = 1.0) -> Tensor:
        """`temperature` scales each Gaussian's variance."""
        scale = self.varies * self.floor.new_tensor(noise_std(temperature))
        chosen = draw_by_weight(self.random, self.weights, count)
        noise = self.random.around(torch.zeros(count, self.coding.features, dtype=self.dtype, device=self.device))
        return self.best.draw(chosen, noise, scale)

    def remarks(self) -> Sequence[str]:
        count = len(self.means)
        said = list(super().remarks())
        if len(self.sizes) > 1:
            advice = " Raise model.most_components to offer it more." if count == self.config.most_components else ""
            said.append(f"BIC chose {count} of up to {self.sizes[-1]} components.{advice}")
        fewest = self.coding.features + 1 if self.config.covariance == "full" else 2
        if starved := int((self.weights * self.rows < fewest - 0.5).sum()):
            said.append(
                f"{starved} of the {count} components hold fewer than {fewest} rows, too few to fix a shape, "
                "so the variance floor sets their width and flatters the training likelihood."
            )
        return said

    def export(self) -> dict[str, Tensor]:
        return super().export() | {"covariances": self.best.covariances}

    def work(self) -> float:
        return self.rows * self.fits[-1].covariances.numel()

    def views(self) -> Sequence[Showing]:
        return mixture_views(self)
