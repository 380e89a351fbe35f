"""The bottom layer of a directed net: the probability of a row of data, given the total input z from its causes."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from reverie.engine.backend.logistic import log_probability_of
from reverie.engine.backend.random import Random
from reverie.engine.models.rbm.units import Binary, Counts, Gaussian, Softmax, Units

_LEAST_VARIANCE = 0.01
"""A column with few distinct values could otherwise earn any likelihood by shrinking its variance."""


class VisibleLayer:
    """Binary, softmax, word-count and Gaussian units side by side. Tensors are [R, samples, rows, units]."""

    def __init__(self, units: Units, log_variance: Tensor | None) -> None:
        self.units = units
        self.log_variance = log_variance
        self.is_logistic = all(isinstance(kind, Binary) for kind, _ in units.pieces())
        if log_variance is not None:
            self._is_gaussian = log_variance.new_tensor(gaussian_mask(units), dtype=torch.bool)

    def log_probability(self, x: Tensor, z: Tensor, known: Tensor | None = None) -> Tensor:
        """log p(x | z). In a directed net, a missing value is summed over just by leaving it out."""
        if self.is_logistic and known is None:
            return log_probability_of(x, z)
        totals = []
        for kind, span in self.units.pieces():
            if isinstance(kind, Gaussian):
                variance = self.variance()[..., span]
                terms = ((x[..., span] - z[..., span]).square_() / variance + (2 * math.pi * variance).log()) / -2
            elif isinstance(kind, Softmax):
                terms = x[..., span] * z[..., span].unflatten(-1, (kind.groups, -1)).log_softmax(-1).flatten(-2)
            else:
                terms = x[..., span] * z[..., span] - softplus(z[..., span])
            totals.append((terms if known is None else terms * known[..., span]).sum(-1))
        return sum(totals[1:], totals[0])

    def mean(self, z: Tensor, like: Tensor) -> Tensor:
        """Documents are as long as those `like` them."""
        mean = self.units.mean(z.clone())
        return mean * like.sum(-1, keepdim=True) if isinstance(self.units, Counts) else mean

    def draw(self, z: Tensor, like: Tensor, random: Random) -> Tensor:
        mean = self.mean(z, like)
        drawn = self.units.draw(mean.flatten(1, 2), random).view_as(mean)
        return drawn if self.log_variance is None else torch.lerp(mean, drawn, self.variance().sqrt())

    def variance(self) -> Tensor:
        """Each Gaussian unit's, and 1 for the others."""
        assert self.log_variance is not None
        return torch.where(self._is_gaussian, self.log_variance[:, None].exp() + _LEAST_VARIANCE, 1)

    def grad_log_variance(self, x: Tensor, mean: Tensor) -> Tensor:
        """The gradient of -log p(x | z)."""
        variance = self.variance()
        return (
            (1 - (x - mean).square() / variance) * torch.where(self._is_gaussian, 1 - _LEAST_VARIANCE / variance, 0) / 2
        )

    def fit_variance(self, x: Tensor, z: Tensor) -> None:
        """Give each Gaussian unit the variance that z leaves unexplained."""
        if self.log_variance is not None:
            self.log_variance.copy_((x - z).square().mean(2).add_(_LEAST_VARIANCE).log_())


def gaussian_mask(units: Units) -> list[bool]:
    return [isinstance(kind, Gaussian) for kind, _ in units.pieces() for _ in range(len(kind))]
