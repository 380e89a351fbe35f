"""Matrix factorisation: a rating is a user's bias, an item's bias and the product of their factors, with noise.

    r = b_user + b_item + Σ_f u_f v_f + noise

It is fitted by alternating least squares in its variational Bayesian form. Each user and item is a Gaussian
belief and not a point, and the priors and the noise are learned, so there is no penalty to tune.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.backend.cpu.als import regress, row_size
from reverie.engine.data.layouts.ratings import ITEM, ROLES, USER
from reverie.engine.models.base import COUNT, Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.ratings.rater import Given, Rater
from reverie.engine.models.ratings.settings import FactorizationSettings
from reverie.engine.models.showing import histogram
from reverie.engine.views import Bars

_FIRST_VARIANCE = 0.1
_FIRST_NOISE = 0.5
_PATIENCE = 8
"""Epochs before the priors and noise are learned. Sooner, and the factors fade before they have found anything."""


class Factorization(Rater[FactorizationSettings]):
    """A belief is over z: the factors, then the bias. Its row holds ⟨z⟩, then the lower triangle of ⟨z zᵀ⟩."""

    schema = FactorizationSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        width = self.config.factors + 1
        self.beliefs = [self.keep(ROLES[s], self.zeros(self.sides[s].size, row_size(width))) for s in (USER, ITEM)]
        self.means = [rows[:, :width] for rows in self.beliefs]
        self._lower = tuple(torch.tril_indices(width, width, device=self.device))
        self._square = self.zeros(width, width, dtype=torch.int64)
        """Where in a row each entry of ⟨z zᵀ⟩ is."""
        self._square[self._lower] = self._square.T[self._lower] = width + torch.arange(
            len(self._lower[0]), device=self.device
        )
        self._lines = [_line(side.popularity) * (side.counts > 0)[:, None] for side in self.sides]
        grams = ((line.T @ line).double() for line in self._lines)
        self._grams = [(gram, (gram + torch.eye(2, device=self.device)).inverse()) for gram in grams]
        self.trends = self.keep("trends", self.zeros(2, 2, width))
        """For each side, the prior's mean as a straight line in popularity."""
        self.variances = self.keep("variances", self.zeros(2, width))
        self.noise = self.keep("noise", self.zeros())
        self.turns = self.keep("turns", self.zeros(dtype=torch.int64), within=COUNT)

    def start(self, train: Batch) -> None:
        self.variances.fill_(_FIRST_VARIANCE)
        self.noise.fill_(_FIRST_NOISE)
        mean = pad(0.1 * self.random.normal(*self.means[ITEM].shape)[:, 1:], (0, 1))
        self.beliefs[ITEM].copy_(self._rows(mean, mean[:, :, None] * mean[:, None]))

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.learn, monitor=self.watch, objective="rmse", capturable=False)]

    @cached_property
    def _watched(self) -> Batch:
        return self.data["train"].spread(1024)

    def watch(self) -> Figures:
        return {"rmse": self.measure(self._watched)["squared_error"].mean().sqrt()}

    def work(self) -> float:
        return self.rows * (self.config.factors + 2) ** 2

    def learn(self, batch: Batch) -> Phases:
        """With one side's beliefs held, the best beliefs for the other are a linear regression each."""
        for s, side in enumerate(self.sides):
            totals = self.zeros(3 * len(self._square) + 1, dtype=torch.float64)
            for owners in side.pieces:
                out, popularity = self.beliefs[s][owners], side.popularity[owners]
                ratings = side.starts[owners.start : owners.stop + 1], side.values, side.others
                prior = popularity, self.trends[s], self.variances[s], self.noise
                if (found := regress(out, self.beliefs[1 - s], ratings, prior)) is None:
                    out[:], error = self._believe(s, side.of(owners), popularity)
                    found = self._totals(out, self._lines[s][owners], error)
                totals += found
                yield f"{ROLES[s]} factors"
            if self.turns >= _PATIENCE:
                self._fit_prior(s, totals)
        self.turns += 1

    def _believe(self, s: int, given: Given, popularity: Tensor) -> tuple[Tensor, Tensor]:
        """Beliefs and the expected squared error, for owners on side `s` with these ratings r.

        With x for the other party's factors and a 1, and b for its bias,

            Σ⁻¹ = prior precision + Σ ⟨x xᵀ⟩ / noise
            μ = Σ (prior precision × prior mean + Σ ⟨x (r - b)⟩ / noise)
        """
        count, bias, r = len(popularity), self.config.factors, given.values[:, None]
        met, others = given.others.unique(return_inverse=True)
        given, table = given._replace(others=others), pad(self.beliefs[1 - s][met], (0, 1), value=1)[:, None]
        summed, rated = (given.totals(count, table, amounts) for amounts in (torch.ones_like(r), r))
        x = torch.tensor([*range(bias), -1], device=self.device)  # Where ⟨x⟩ is in a row of the table.
        outer, with_bias = self._square.clone(), torch.cat([self._square[:-1, -1], x.new_full((1,), bias)])
        outer[-1] = outer[:, -1] = x
        gram, pull = summed[:, outer], rated[:, x] - summed[:, with_bias]
        covariance = torch.linalg.inv(gram / self.noise + self.variances[s].reciprocal().diag())
        prior = _line(popularity) @ self.trends[s]
        mean = (covariance * (prior / self.variances[s] + pull / self.noise)[:, None]).sum(2)
        second = covariance + mean[:, :, None] * mean[:, None]
        unexplained = r.square().sum() - 2 * rated[:, bias].sum() + summed[:, self._square[-1:, -1]].sum()
        return self._rows(mean, second), unexplained - 2 * (mean * pull).sum() + (gram * second).sum()

    def _rows(self, mean: Tensor, second: Tensor) -> Tensor:
        rows = torch.cat([mean, second[:, *self._lower]], 1)
        return pad(rows, (0, self.beliefs[USER].shape[1] - rows.shape[1]))

    def _totals(self, rows: Tensor, line: Tensor, error: Tensor) -> Tensor:
        """Over owners with ratings: Σ ⟨z⟩, Σ popularity × ⟨z⟩, Σ ⟨z²⟩, and then the expected squared error."""
        sums = line.T @ rows
        return torch.cat(
            [sums[:, : len(self._square)].flatten(), sums[0, self._square.diagonal()], error[None]]
        ).double()

    def _fit_prior(self, s: int, totals: Tensor) -> None:
        """A regression of the means on popularity, the variance that it leaves, and the noise."""
        (gram, inverse), sums = self._grams[s], totals[:-1].view(3, -1)
        trend = inverse @ sums[:2]
        left = sums[2] + (trend * torch.addmm(sums[:2], gram, trend, beta=-2)).sum(0)
        self.trends[s], self.variances[s] = trend, left.div_(gram[0, 0]).clamp_(min=1e-6)
        self.noise.copy_((totals[-1] / self.rows).clamp_(min=1e-3))

    def expect(self, pairs: Tensor) -> Tensor:
        return _rating(*(self.means[s].index_select(0, pairs[:, s]) for s in (USER, ITEM)))

    def fold_in(self, items: Tensor, values: Tensor) -> Tensor:
        popularity = self.sides[USER].popularity_of(torch.tensor([len(items)], device=self.device))
        user, _ = self._believe(USER, Given(torch.zeros_like(items), items, values), popularity)
        return _rating(user[:, : len(self._square)], self.means[ITEM][:-1])

    def item_codes(self) -> Tensor:
        return self.means[ITEM][:, :-1] * self.variances[USER, :-1].sqrt()

    def export(self) -> dict[str, Tensor]:
        """In the user's units: a rating is mean + user_bias + item_bias + user_factors · item_factors."""
        (users, items), scale = (mean[:-1] for mean in self.means), self.ratings.scale
        return {
            "user_factors": users[:, :-1] * scale,
            "item_factors": items[:, :-1],
            "user_bias": users[:, -1] * scale,
            "item_bias": items[:, -1] * scale,
            "mean": self.zeros(1) + self.ratings.mean,
        }

    def _strength_view(self) -> Bars:
        users, items = (
            (side.counts.to(self.dtype) @ mean.square() / self.rows).sqrt()
            for side, mean in zip(self.sides, self.means, strict=True)
        )
        strengths = torch.cat([users[-1:], items[-1:], (users * items)[:-1].sort(descending=True).values])
        names = ("user bias", "item bias", *(f"factor {n + 1}" for n in range(self.config.factors)))
        return Bars(names, to_array(strengths * self.ratings.scale))

    def views(self) -> Sequence[Showing]:
        return [
            Showing("strengths", self._strength_view, "weights", "How much each part moves a rating."),
            Showing("weights", lambda: histogram({"users": self.means[USER], "items": self.means[ITEM]}), "weights"),
            *super().views(),
        ]


def _line(popularity: Tensor) -> Tensor:
    return torch.stack([torch.ones_like(popularity), popularity], 1)


def _rating(users: Tensor, items: Tensor) -> Tensor:
    return (users[:, :-1] * items[:, :-1]).sum(1) + users[:, -1] + items[:, -1]
