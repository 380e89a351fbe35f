"""The trivial models of rows, which know each feature's mean and variance and nothing else."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from reverie.engine.data.dataset import Encoding
from reverie.engine.models.base import Figures, average, finish
from reverie.engine.models.batch import Batch


def mean_row(train: Batch, present: Callable[[Tensor], Tensor] = lambda x: x) -> Tensor:
    """[features]: the weighted mean of the known values, once `present` has been applied to the rows."""

    def totals(rows: Batch) -> Figures:
        values = present(rows.x[None]).reshape(rows.x.shape)
        if rows.known is None:
            return {"sum": values.T}
        return {"sum": (values * rows.known).T, "known": rows.known.T}

    means = finish(average(totals, train))
    return (means["sum"] / means["known"].clamp(min=1e-12) if "known" in means else means["sum"]).to(train.x.dtype)


def mean_of(measure: Callable[[Batch], Tensor], split: Batch) -> Tensor:
    """The weighted mean of a metric that is given for each row."""
    return finish(average(lambda rows: {"metric": measure(rows)}, split))["metric"]


class Independent:
    """Features that say nothing of each other. Real ones are Gaussian, and so are all unless it is `discrete`."""

    def __init__(self, train: Batch, encoding: Encoding, *, discrete: bool) -> None:
        self._mean = mean_row(train).double()
        variance = mean_row(train, lambda x: (x - self._mean.to(x.dtype)).square_()).double()
        if encoding.picture:  # A picture's corners hardly vary.
            variance = variance.mean().expand_as(variance)
        # At this variance the density at the mean is 1, so a constant feature leaves the likelihood as it is.
        self._variance = variance.where(variance > 1e-12 * self._mean.square(), 1 / (2 * math.pi))
        self._is_real = torch.full_like(self._mean, encoding.inputs == "real", dtype=torch.bool)
        self._is_choice = torch.zeros_like(self._is_real)
        # Half a row of each kind is added, so that nothing is impossible.
        counts = self._mean * len(train) + 0.5
        self._probability = counts / (len(train) + 1)
        if discrete:
            self._is_real[list(encoding.bits)] = False
            for start, stop in [(0, encoding.features)] if encoding.inputs == "counts" else encoding.groups:
                self._is_real[start:stop] = False
                self._is_choice[start:stop] = True
                self._probability[start:stop] = counts[start:stop] / counts[start:stop].sum()

    def log_densities(self, x: Tensor) -> Tensor:
        """[rows, features], over the encoded inputs."""
        gaussian = -((x - self._mean).square() / self._variance + (2 * math.pi * self._variance).log()) / 2
        on = x * self._probability.log()
        off = (1 - x) * (1 - self._probability).log()
        return torch.where(self._is_real, gaussian, torch.where(self._is_choice, on, on + off))
