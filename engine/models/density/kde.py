"""The Parzen window, or kernel density estimate (Parzen 1962; Bishop 2006, 2.5), for N rows of D features.

density        p(x) = 1/N Σ_n K((x - x_n) / h) / V,   where V = ∫ K(x / h) dx
Gaussian       K(u) = exp(-|u|² / 2)
Epanechnikov   K(u) = max(0, 1 - |u|²)
box            K(u) = 1 if |u| ≤ 1, and otherwise 0
"""

import math
from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from reverie.engine.backend.distances import Omit, Points
from reverie.engine.models.base import Figures, Setup, Showing
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.seeds import draw_by_weight, weights_of
from reverie.engine.models.density.settings import KDESettings
from reverie.engine.models.density.smoother import HeldOut, Smoother
from reverie.engine.models.density.views import density_views
from reverie.engine.models.density.windows import window_views

_STRAY = 5
"""A row this many times further from its neighbour than nearly all others has no say in the bandwidth."""
_MORE_DIMENSIONS = {"gaussian": 0, "box": 2, "epanechnikov": 4}
"""A kernel with an edge is the projection of a sphere that has this many more dimensions than the data."""


def log_unit_ball(dimensions: int) -> float:
    """The log of the volume of a ball of radius 1."""
    return dimensions / 2 * math.log(math.pi) - math.lgamma(dimensions / 2 + 1)


class KDE(Smoother[KDESettings]):
    schema = KDESettings
    setting = "bandwidth"
    is_integer = False
    score_kind: Literal["exact"] = "exact"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.x = self.keep("rows", self.zeros(self.rows, self.coding.features))
        self.weight = self.keep("weights", self.zeros(self.rows, dtype=torch.float32))
        self.varies = self.keep("varies", self.zeros(self.coding.features, dtype=torch.bool))
        self.gaussian = self.config.kernel == "gaussian"

    def log_mean_kernel(self, x: Tensor, h: float, omit: Omit) -> Tensor:
        """log 1/N Σ_n K((x - x_n) / h), for each row of x."""
        if self.gaussian:
            return self.points.log_mean_exp(x, 1 / (2 * h**2), self.weight, omit)
        if self.config.kernel == "box":
            return self.points.log_mean(x, lambda squares: squares.le_(h**2).log_(), self.weight, omit)
        return self.points.log_mean(x, lambda squares: (1 - squares / h**2).clamp_(0, 1).log_(), self.weight, omit)

    def log_volume(self, h: float, dimensions: int) -> float:
        if self.gaussian:
            return dimensions * math.log(h * math.sqrt(2 * math.pi))
        ball = dimensions * math.log(h) + log_unit_ball(dimensions)
        return ball if self.config.kernel == "box" else ball - math.log(dimensions / 2 + 1)

    def log_density(self, x: Tensor, h: float, omit: Omit = None) -> Tensor:
        return self.log_mean_kernel(x, h, omit) - self.log_volume(h, x.shape[1])

    def start(self, train: Batch) -> None:
        """The search starts from Scott's rule."""
        self.x.copy_(train.x)
        self.weight.copy_(weights_of(train))
        self.varies.copy_(self.x.amax(0) > self.x.amin(0))
        dimensions = int(self.varies.sum()) or 1
        std = math.sqrt(float(self.x.var(0, correction=0).sum()) / dimensions) or 1.0
        h = std * self.rows ** (-1 / (dimensions + 4)) * self._width_per_std(dimensions)
        self.search_from(h, h * 1e-6, h * 1e3)

    def _width_per_std(self, dimensions: int) -> float:
        return 1 if self.gaussian else math.sqrt(dimensions + _MORE_DIMENSIONS[self.config.kernel])

    @cached_property
    def points(self) -> Points:
        return Points(self.x)

    def metrics(self, value: float, held_out: HeldOut) -> Figures:
        return {"log_likelihood": self.log_density(held_out.rows.x, value, held_out.own) + self.coding.log_jacobian}

    def search_metrics(self, value: float, held_out: HeldOut) -> Figures:
        """A row's exact copies and constant columns are left out, as either would reward every narrowing."""
        log_p = self.log_mean_kernel(held_out.rows.x, value, "copies") - self.log_volume(value, int(self.varies.sum()))
        return {"log_likelihood": log_p + self.coding.log_jacobian}

    @cached_property
    def search_rows(self) -> list[HeldOut]:
        """Without strays, as the kernel would otherwise widen until it reached the furthest of them."""
        pieces = super().search_rows
        distances = [self.points.nearest(each.rows.x, 1 if each.own is None else 2)[0][:, -1] for each in pieces]
        usual = float(torch.cat(distances).quantile(0.98, interpolation="lower")) if pieces else 0
        limit = _STRAY * usual or math.inf
        return [HeldOut(each.rows[distance <= limit]) for each, distance in zip(pieces, distances, strict=True)]

    def score(self, x: Tensor) -> Tensor:
        return self.log_density(x, self.value)

    def sample(self, count: int) -> Tensor:
        return self._draw(count, self.value)

    def _draw(self, count: int, h: float) -> Tensor:
        """A training row, moved by a draw from the kernel."""
        features = self.coding.features
        noise = self.random.normal(count, features + _MORE_DIMENSIONS[self.config.kernel])
        if not self.gaussian:
            noise = (noise / noise.norm(dim=1, keepdim=True))[:, :features]
        return self.x[draw_by_weight(self.random, self.weight, count)] + h * noise * self.varies

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """The mean of the training rows, each weighted by a Gaussian of the kernel's variance on the known values."""
        std = self.value / self._width_per_std(x.shape[1])
        means = torch.empty_like(x)
        for block, squares in self.points.squared_distances(x, known):
            exponents = squares.sub_(squares.amin(1, keepdim=True)).mul_(-0.5 / std**2).to(x.dtype)
            weights = exponents.clamp_(min=-60).exp_() * self.weight  # Smaller numbers are subnormal, and very slow.
            means[block] = weights @ self.x / weights.sum(1, keepdim=True)
        return means if known is None else torch.where(known, x, means)

    def remarks(self) -> Sequence[str]:
        reach = "This kernel gives no density beyond one bandwidth, so a row that far from all others scores -inf."
        return super().remarks() if self.gaussian else [*super().remarks(), reach]

    def export(self) -> dict[str, Tensor]:
        return {"rows": self.x, "weights": self.weight, "bandwidth": self.search.new_tensor([self.value])}

    def views(self) -> Sequence[Showing]:
        density = "A wide kernel blurs the shape; a narrow one is all noise."
        samples = "Training rows, each moved by a draw from the kernel."
        offered = density_views(self, self.log_density, density, self._draw, samples)
        return [*offered, *window_views(self)] if self.coding.features == 1 else offered
