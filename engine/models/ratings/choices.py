"""Which items a user chooses, by correspondence analysis (Benzécri 1973) with the noise taken out.

Write x for the weights that a user gives the items, 0 for those not chosen, and π for each item's share of all users'.

    residual   r = (x / Σx − π) / s                 s = √(the item's total + a few, so that rare items stay quiet)
    share      p = π + s Σ_f g_f (r · v_f) v_f      of the user's choices, that each item should get
    gain       g_f = max(0, 1 − (ν_f / λ_f)²)

The directions v_f are the principal components of the training users' residuals, and λ_f are their variances. ν_f are
the variances that noise alone would give, found by giving each choice a random sign (parallel analysis; Horn 1965).
So a pattern counts as far as it stands above chance, and with no pattern the list is that of the most popular.
"""

from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.sparse import gather_sum, scatter_outer, segment_sum
from reverie.engine.models.base import Model, Work
from reverie.engine.models.ratings.index import RatingIndex

Chosen = tuple[Tensor, Tensor, Tensor]
"""For each choice of some users, in their order: the user's place among them, the item, and the weight."""

_USER_DAMPING = 0.2
_ITEM_DAMPING = 2.0
"""Each is added to a user's or an item's total, in multiples of the mean total."""
_LEAST_SHARE = 0.1
"""Of π. A linear model can fall below 0."""
_ITERATIONS = 6


class Choices:
    def __init__(self, model: Model[Any], items: int, factors: int) -> None:
        self.random = model.random
        self.totals = model.keep("choices.totals", model.zeros(items))
        self.directions = model.keep("choices.directions", model.zeros(items, factors))  # v
        self.gains = model.keep("choices.gains", model.zeros(factors))  # g

    def fit(self, users: RatingIndex, weights: Tensor) -> Work[None]:
        """`weights` has one for each of the choices in `users`."""
        owners = torch.repeat_interleave(users.counts)
        items = users.others
        sums = segment_sum(weights[:, None], owners, users.size)[:, 0]
        totals = segment_sum(weights[:, None], items, len(self.totals))[:, 0]
        popularity, scales = _popularity(totals)
        user_scales = (sums + _USER_DAMPING * sums.mean()).sqrt()  # A row of residuals is weighted by about √Σx.
        entries = weights / (user_scales[owners] * scales[items])
        start = self.random.normal(*self.directions.shape)
        residuals = CentredMatrix(users, entries, sums / user_scales, popularity / scales)
        variances, directions = yield from residuals.components(start)

        # A choice that is nearly certain varies little.
        uncertainty = torch.exp(-users.counts[owners] * popularity[items] / 2)
        signs = self.random.uniform(len(entries)).sub_(0.5).sign_()
        noise = CentredMatrix(users, entries * uncertainty * signs, torch.zeros_like(sums), popularity)
        by_chance, _ = yield from noise.components(start)

        self.totals.copy_(totals)
        self.directions.copy_(directions)
        self.gains.copy_((1 - (by_chance / variances).square()).clamp(min=0))

    def shares(self, chosen: Chosen, users: int) -> Tensor:
        """p, as [users, items]. For a user who has chosen nothing it is π."""
        places, items, weights = chosen
        popularity, scales = _popularity(self.totals)
        sums = segment_sum(weights[:, None], places, users)
        codes = gather_sum(self.directions[:, None], items, (weights / scales[items])[:, None], places, users)
        codes = torch.where(sums > 0, codes / sums - (popularity / scales) @ self.directions, 0)  # r · v
        shares = ((codes * self.gains) @ self.directions.T).mul_(scales).add_(popularity)
        return shares.clamp_(min=_LEAST_SHARE * popularity)


class CentredMatrix:
    """R [users, items]: an entry for each choice in `users`, less the outer product of `by_user` and `by_item`."""

    def __init__(self, users: RatingIndex, entries: Tensor, by_user: Tensor, by_item: Tensor) -> None:
        self.by_user = by_user
        self.by_item = by_item
        self.pieces: list[tuple[slice, Chosen]] = []
        for some in users.pieces:
            own = slice(int(users.starts[some.start]), int(users.starts[some.stop]))
            places = torch.repeat_interleave(users.counts[some])
            self.pieces.append((some, (places, users.others[own], entries[own, None])))

    def components(self, start: Tensor) -> Work[tuple[Tensor, Tensor]]:
        """The largest eigenvalues of RᵀR, in falling order, and their eigenvectors, by subspace iteration."""
        product = start
        for _ in range(_ITERATIONS):
            basis = torch.linalg.qr(product).Q.contiguous()
            product = yield from self._gram_times(basis)
        variances, rotation = torch.linalg.eigh(basis.T @ product)
        return variances.flip(0).clamp(min=1e-6), basis @ rotation.flip(1)

    def _gram_times(self, basis: Tensor) -> Work[Tensor]:
        """RᵀR basis"""
        product = torch.zeros_like(basis)
        centre = self.by_item @ basis
        total = torch.zeros_like(centre)
        for some, (places, items, entries) in self.pieces:
            by_user = self.by_user[some]
            codes = gather_sum(basis[:, None], items, entries, places, len(by_user)).addr_(by_user, centre, alpha=-1)
            scatter_outer(product[:, None], items, entries, places, codes)
            total += by_user @ codes
            yield "choices"
        return product.addr_(self.by_item, total, alpha=-1)


def _popularity(totals: Tensor) -> tuple[Tensor, Tensor]:
    """π and s. An item that nobody chose keeps a small share."""
    padded = totals + 0.01
    return padded / padded.sum(), (padded + _ITEM_DAMPING * padded.mean()).sqrt()
