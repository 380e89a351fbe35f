"""The distribution at the hot end of a path: a mixture of independent units, which can be sampled exactly.

    p₀(s) = Σₖ πₖ exp(s·bₖ) / Zₖ

The first component has the means of all the data. Each other has those of one cluster of rows. Modes that lie far apart
appear abruptly as a machine cools, and then no chain can cross between them. With a component for each, none has to.
"""

import math
from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.linear import linear
from reverie.engine.backend.random import Random
from reverie.engine.backend.softmax import pick_one_hot, softmax
from reverie.engine.errors import InputError
from reverie.engine.models.base import Model
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.seeds import Seeds, assign, weights_of

BROAD_SHARE = 0.1
"""Of the first component, whose chains may find modes that the data does not have."""
_FITTED_ROWS, _EM_STEPS = 5000, 10


class Base:
    def __init__(self, biases: Tensor, log_partitions: Tensor, shares: Tensor | None = None) -> None:
        """`biases` are [R, components, units]. The log Zₖ and the shares πₖ are [R, components]."""
        self.biases = biases
        self.components = biases.shape[1]
        self.log_shares = torch.zeros_like(log_partitions)[:, None] if shares is None else shares.log()[:, None]
        self.offsets = self.log_shares - log_partitions[:, None]

    def log_terms(self, *layers: Tensor) -> Tensor:
        """log πₖ pₖ(s), as [R, chains, components], for states whose units are those of the `layers` in turn."""
        terms = self.offsets
        for layer, biases in zip(layers, self.biases.split([layer.shape[2] for layer in layers], 2), strict=True):
            terms = linear(layer, biases.mT.contiguous()).add_(terms)
        return terms

    def draw_biases(self, log_terms: Tensor, beta: Tensor | float, random: Random) -> Tensor:
        """Those of a component drawn for each chain, given its state. At β = 0 it is drawn afresh."""
        if self.components == 1:
            return self.biases
        is_hottest = torch.as_tensor(beta == 0, device=log_terms.device)
        odds = torch.where(is_hottest, self.log_shares, log_terms * (1 - beta))
        return linear(pick_one_hot(softmax(odds), random.uniform(*odds.shape[:2], 1)), self.biases)


class Clusters:
    """The means and shares of clusters of the training rows, which are found once.

    A machine whose units are not the encoded values then converts the `means` to its own.
    """

    def __init__(self, model: Model[Any], count: int) -> None:
        if model.coding.inputs == "counts":
            raise InputError("model.clusters is not for word counts. Set it to 0.")
        self.is_real = model.coding.inputs == "real"
        self.components = count + 1
        self.means = model.keep(
            "clusters.means", model.zeros(model.replicas, count, model.coding.features), learned=False
        )
        self.shares = model.keep("clusters.shares", model.zeros(model.replicas, count + 1), learned=False)
        """The broad component's comes first."""

    def fit(self, train: Batch) -> None:
        rows = train[:: math.ceil(len(train) / _FITTED_ROWS)].map(Tensor.contiguous)
        count = self.means.shape[1]
        # The stream is the same for every seed, so that a replica has the clusters that it would have alone.
        seeds = Seeds(rows, Random([0], rows.x.device, rows.x.dtype), count)
        means, sizes = (_k_means if self.is_real else _mixture_of_bits)(rows, seeds, count)
        self.means.copy_(means)
        self.shares[:, 0].fill_(BROAD_SHARE)
        self.shares[:, 1:] = (1 - BROAD_SHARE) * sizes / sizes.sum()


def _mixture_of_bits(rows: Batch, seeds: Seeds, count: int) -> tuple[Tensor, Tensor]:
    """The means and sizes of its components, by EM."""
    x, weight = rows.x, weights_of(rows)[:, None]
    overall = ((x * weight).sum(0) + 1) / (weight.sum() + 2)
    means = (seeds.draw(count, "k-means++").to(x.dtype) + overall) / 2
    sizes = x.new_ones(count)
    for _ in range(_EM_STEPS):
        log_p = x @ means.logit().T + (1 - means).log().sum(1) + sizes.log()
        belongs = log_p.softmax(1).nan_to_num_(0).add_(1e-12) * weight
        sizes = belongs.sum(0) + 1  # Each cluster also holds one row that is the overall mean.
        means = ((belongs.T @ x + overall) / sizes[:, None]).clamp(1e-4, 1 - 1e-4)
    return means, sizes


def _k_means(rows: Batch, seeds: Seeds, count: int) -> tuple[Tensor, Tensor]:
    """The means and sizes of the clusters."""
    means = seeds.draw(count, "k-means").to(rows.x.dtype)
    belongs = assign(rows.x, means)[1] == torch.arange(count, device=means.device)[:, None]
    return means, (belongs * weights_of(rows)).sum(1) + 1
