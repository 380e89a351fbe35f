"""The bottom layer of a directed net: the chance of a row of data, given the total input z from its causes."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from reverie.engine.backend.logistic import log_probability_of
from reverie.engine.backend.random import Random
from reverie.engine.models.rbm.units import Binary, Counts, Gaussian, Softmax, Units

_LEAST_VARIANCE = 0.01
"""A column with few distinct values could otherwise earn any likelihood by shrinking its variance."""


class Visible:
    """Binary, softmax, word-count and Gaussian units side by side. Tensors are [R, samples, rows, units].

    Only what is `known` counts: in a directed net, a missing value is summed over just by leaving it out.
    """

    def __init__(self, units: Units, log_variance: Tensor | None) -> None:
        self.units, self._log_variance = units, log_variance
        self.parts = units.pieces()
        self.logistic = all(isinstance(part, Binary) for part, _ in self.parts)

    def log_probability(self, x: Tensor, z: Tensor, known: Tensor | None = None) -> Tensor:
        """log p(x | z), summed over the units."""
        if self.logistic and known is None:
            return log_probability_of(x, z)
        totals = []
        for part, span in self.parts:
            values, inputs = x[..., span], z[..., span]
            if isinstance(part, Gaussian):
                variance = self._variance(span)
                terms = ((values - inputs).square_() / variance + (2 * math.pi * variance).log()) / -2
            elif isinstance(part, Softmax):
                terms = values * inputs.unflatten(-1, (part.groups, part.states)).log_softmax(-1).flatten(-2)
            else:
                terms = values * inputs - softplus(inputs)
            totals.append((terms if known is None else terms * known[..., span]).sum(-1))
        return sum(totals[1:], totals[0])

    def mean(self, z: Tensor, like: Tensor) -> Tensor:
        """Documents are as long as those `like` them."""
        mean = self.units.mean(z.clone())
        return mean * like.sum(-1, keepdim=True) if isinstance(self.units, Counts) else mean

    def draw(self, z: Tensor, like: Tensor, random: Random) -> Tensor:
        mean = self.mean(z, like)
        drawn = self.units.draw(mean.flatten(1, 2), random).view_as(mean)
        for part, span in self.parts:
            if isinstance(part, Gaussian):
                drawn[..., span] = torch.lerp(mean[..., span], drawn[..., span], self._variance(span).sqrt())
        return drawn

    def grads(self, x: Tensor, z: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """The slope of -log p(x | z) along z, and along each log-variance if there are any."""
        grad = self.mean(z, x).sub_(x)
        spread = None if self._log_variance is None else torch.zeros_like(grad)
        for part, span in self.parts:
            if isinstance(part, Gaussian) and spread is not None:
                variance = self._variance(span)
                spread[..., span] = (1 - grad[..., span].square() / variance) * (1 - _LEAST_VARIANCE / variance) / 2
                grad[..., span] /= variance
        if known is None:
            return grad, spread
        return grad * known, None if spread is None else spread * known

    def fit_variance(self, x: Tensor, z: Tensor) -> None:
        """Give each Gaussian unit the variance that z leaves unexplained."""
        if self._log_variance is not None:
            self._log_variance.copy_((x - z).square().mean(2).add_(_LEAST_VARIANCE).log_())

    def _variance(self, span: slice) -> Tensor:
        assert self._log_variance is not None
        return self._log_variance[:, None, :, span].exp() + _LEAST_VARIANCE
