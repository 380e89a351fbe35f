"""Matrix factorisation, by alternating least squares in its variational Bayesian form (Lim and Teh 2007).

    r = Σ_f u_f v_f + b_user + b_item + noise
    z ~ N(intercept + slope × popularity, variance)      the prior of a user's z = (u, b_user), and of an item's

Each z has a Gaussian posterior, and the priors and the noise are learned, so there is no penalty to tune.
"""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.backend.linear import linear
from reverie.engine.backend.regression import moments_size, pack_moments, regress, unpack_moments
from reverie.engine.data.layouts.ratings import ITEM, ROLES, USER
from reverie.engine.models.base import COUNT, Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.ratings.base import RatingModel
from reverie.engine.models.ratings.settings import FactorizationSettings
from reverie.engine.models.ratings.views import strengths
from reverie.engine.models.showing import histogram

_FIRST_VARIANCE, _FIRST_NOISE = 0.1, 0.5
_WARM_UP = 8
"""Epochs before the priors and noise are learned. Sooner, and the factors fade before they have found anything."""


class Factorization(RatingModel[FactorizationSettings]):
    schema = FactorizationSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.width = self.config.factors + 1
        size = moments_size(self.width)
        self.posteriors = [self.keep(ROLES[side], self.zeros(self.sides[side].size, size)) for side in (USER, ITEM)]
        self.means = [moments[:, : self.width] for moments in self.posteriors]
        self.trends = self.keep("trends", self.zeros(2, 2, self.width))  # [side, intercept and slope, width]
        self.variances = self.keep("variances", self.zeros(2, self.width))  # [side, width]
        self.noise = self.keep("noise", self.zeros())  # A variance too.
        self.turns = self.keep("turns", self.zeros(dtype=torch.int64), within=COUNT)
        self._designs = [
            torch.stack([torch.ones_like(index.popularity), index.popularity]) * (index.counts > 0)
            for index in self.sides
        ]
        """For each side, the inputs [2, owners] of the prior's line: 1 and popularity, or zeros if nothing is rated."""
        grams = [(design @ design.T).double() for design in self._designs]
        self._grams = [(gram, (gram + torch.eye(2, device=self.device)).inverse()) for gram in grams]

    def start(self, train: Batch) -> None:
        super().start(train)
        self.variances.fill_(_FIRST_VARIANCE)
        self.noise.fill_(_FIRST_NOISE)
        mean = pad(0.1 * self.random.normal(*self.means[ITEM].shape)[:, 1:], (0, 1))
        self.posteriors[ITEM].copy_(pack_moments(mean, mean[:, :, None] * mean[:, None]))

    # The equations.

    def rating(self, users: Tensor, items: Tensor) -> Tensor:
        """u·v + b_user + b_item, from rows of z."""
        return (users[:, :-1] * items[:, :-1]).sum(1) + users[:, -1] + items[:, -1]

    def prior_mean(self, side: int, popularity: Tensor) -> Tensor:
        """intercept + slope × popularity, as [owners, width]."""
        intercept, slope = self.trends[side]
        return torch.addr(intercept[:, None], slope, popularity).T

    def fit_posteriors(
        self, side: int, out: Tensor, ratings: tuple[Tensor, Tensor, Tensor], popularity: Tensor
    ) -> Tensor:
        """With the items held, a user's z comes from a regression of r − b_item on (v, 1). An item's is alike.

        `ratings` are each owner's start, and each rating's other party and value. Returns Σ ⟨squared error⟩.
        """
        prior = self.prior_mean(side, popularity), self.variances[side]
        return regress(out, self.posteriors[1 - side], ratings, prior, self.noise)

    def fit_prior(self, side: int) -> None:
        """The line is a ridge regression of ⟨z⟩ on popularity, and the variance is the mean of ⟨(z − line)²⟩."""
        design = self._designs[side]
        gram, inverse = self._grams[side]
        sum_z, sum_zz = unpack_moments(linear(design[None], self.posteriors[side][None])[0].double(), self.width)
        trend = inverse @ sum_z
        squares = sum_zz[0].diagonal() + (trend * (gram @ trend - 2 * sum_z)).sum(0)
        self.trends[side] = trend
        self.variances[side] = (squares / gram[0, 0]).clamp(min=1e-6)

    def fit_noise(self, squared_error: Tensor) -> None:
        self.noise.copy_((squared_error / self.rows).clamp(min=1e-3))

    def learn(self, batch: Batch) -> Phases:
        for side, index in enumerate(self.sides):
            squared_error = self.zeros()
            for owners in index.pieces:
                ratings = index.starts[owners.start : owners.stop + 1], index.others, index.values
                out = self.posteriors[side][owners]
                squared_error += self.fit_posteriors(side, out, ratings, index.popularity[owners])
                yield f"{ROLES[side]} factors"
            if self.turns >= _WARM_UP:
                self.fit_prior(side)
                self.fit_noise(squared_error)
        self.turns += 1

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.learn, monitor=self.monitor, objective="rmse", capturable=False)]

    def work(self) -> float:
        return self.rows * (self.width + 1) ** 2

    # Metrics and answers.

    @cached_property
    def _monitored(self) -> Batch:
        return self.data["train"].spread(1024)

    def monitor(self) -> Figures:
        return {"rmse": self.measure(self._monitored)["squared_error"].mean().sqrt()}

    def expect(self, pairs: Tensor) -> Tensor:
        return self.rating(*(self.means[side].index_select(0, pairs[:, side]) for side in (USER, ITEM)))

    def fold_in(self, items: Tensor, values: Tensor) -> Tensor:
        starts = torch.tensor([0, len(items)], device=self.device)
        user = self.zeros(1, moments_size(self.width))
        self.fit_posteriors(USER, user, (starts, items.long(), values), self.sides[USER].popularity_of(starts[1:]))
        return self.rating(user[:, : self.width], self.means[ITEM][:-1])

    def item_codes(self) -> Tensor:
        return self.means[ITEM][:, :-1] * self.variances[USER, :-1].sqrt()

    def export(self) -> dict[str, Tensor]:
        """In the user's units: a rating is mean + user_bias + item_bias + user_factors · item_factors."""
        users, items = (mean[:-1] for mean in self.means)
        return super().export() | {
            "user_factors": users[:, :-1] * self.ratings.scale,
            "item_factors": items[:, :-1],
            "user_bias": users[:, -1] * self.ratings.scale,
            "item_bias": items[:, -1] * self.ratings.scale,
            "mean": self.zeros(1) + self.ratings.mean,
        }

    def views(self) -> Sequence[Showing]:
        return [
            Showing("strengths", lambda: strengths(self), "weights", "How much each term moves a rating."),
            Showing("weights", lambda: histogram({"users": self.means[USER], "items": self.means[ITEM]}), "weights"),
            *super().views(),
        ]
