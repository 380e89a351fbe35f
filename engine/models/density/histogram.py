"""The histogram:  p(x) = (rows in x's cell) / (N × the cell's volume).

Only the occupied cells are kept, as their number is at most N while that of all cells is bins^features. A broad
Gaussian with the weight of one more row gives the empty cells, and all that lies outside them, a little density.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.base import COUNT, Figures, Setup, Showing
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.columns import resolution
from reverie.engine.models.density.drawing import density_view, samples_view
from reverie.engine.models.density.seeds import by_weight, weights_of
from reverie.engine.models.density.settings import HistogramSettings
from reverie.engine.models.density.smoother import Probe, Smoother
from reverie.engine.views import View

_PIECE_VALUES = 1 << 17
_FEW_CELLS = 4
"""For each row. Up to this many, counting into every cell is quicker than sorting the rows."""


@dataclass(frozen=True)
class Cells:
    bins: Tensor
    """Along each feature."""
    places: Tensor
    """[cells, features], in the order of their keys."""
    keys: Tensor
    counts: Tensor


class HistogramDensity(Smoother[HistogramSettings]):
    schema = HistogramSettings
    knob = "bins"
    score_kind: Literal["exact"] = "exact"
    compared = 1

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        features = self.coding.features
        self.low, self.span, self.most_bins, self.mean, self.deviation = (
            self.keep(name, self.zeros(features, dtype=torch.float64))
            for name in ("low", "span", "most_bins", "mean", "deviation")
        )
        self.varies = self.keep("varies", self.zeros(features, dtype=torch.bool))
        self.places = self.keep("places", self.zeros(0, features, dtype=torch.int32), grows=True, within=COUNT)
        self.keys = self.keep("keys", self.zeros(0, dtype=torch.int64), grows=True, within=(-math.inf, math.inf))
        self.counts = self.keep("counts", self.zeros(0, dtype=torch.float64), grows=True)
        self._counted: dict[float, Cells] = {}

    def start(self, train: Batch) -> None:
        low, high = train.x.amin(0).double(), train.x.amax(0).double()
        varies = self.varies.copy_(high > low)
        # One cell of width 1 holds a constant column, which then leaves the likelihood as it is.
        self.low.copy_(torch.where(varies, low, low - 0.5))
        self.span.copy_(torch.where(varies, high - low, 1))
        # Bins narrower than the rounding of a column would raise the likelihood without end.
        self.most_bins.copy_(torch.where(varies, self.given or (self.span / resolution(train)).round() + 1, 1))
        self.mean.copy_(train.x.mean(0))
        self.deviation.copy_(train.x.std(0, correction=0).maximum(self.span / 4))
        guess = 2 * self.rows ** (1 / (2 + int(varies.sum())))
        self.search_from(guess, 1, min(self.rows, float(self.most_bins.max())))
        self.adopt()

    def adopt(self) -> None:
        cells = self._count(self.value)
        for kept, found in ((self.places, cells.places), (self.keys, cells.keys), (self.counts, cells.counts)):
            kept.resize_(found.shape).copy_(found)

    def _cells(self, value: float) -> Cells:
        if value == self.value:
            return Cells(self.most_bins.clamp(max=value), self.places, self.keys, self.counts)
        return self._count(value)

    def _count(self, value: float) -> Cells:
        if value not in self._counted:
            train, bins = self.data["train"], self.most_bins.clamp(max=value)
            keys = torch.cat([self._key(x, bins) for x in train.x.split(_PIECE_VALUES // len(bins) + 1)])
            weight = None if train.weight is None else train.weight.double().cpu()
            if float((bins + 1).prod()) <= _FEW_CELLS * len(keys):
                counts = keys.cpu().bincount(weight).to(self.device)
                keys = counts.nonzero()[:, 0]
                counts, places = counts[keys], (keys[:, None] // self._strides(bins) % (bins + 1).long()).int() - 1
            else:
                keys, cell = keys.unique(return_inverse=True)
                counts = cell.cpu().bincount(weight).to(self.device)
                member = torch.zeros_like(keys).scatter_(0, cell, torch.arange(len(cell), device=self.device))
                places = self._place(train.x[member], bins).T
            self._counted = {value: Cells(bins, places, keys, counts.double())}
        return self._counted[value]

    def _place(self, x: Tensor, bins: Tensor) -> Tensor:
        """Each row's bin, as [features, rows]. The last bin includes its upper edge, and -1 is outside them all."""
        share = x.T.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        share.sub_(self.low[:, None]).div_(self.span[:, None])
        low, high = share.aminmax()
        outside = (share < 0) | (share > 1) if low < 0 or high > 1 else None
        places = share.mul_(bins[:, None]).clamp_(max=bins[:, None] - 1)
        return (places if outside is None else places.masked_fill_(outside, -1)).long()

    def _key(self, x: Tensor, bins: Tensor) -> Tensor:
        """The number of each row's cell."""
        return self._place(x, bins).add_(1).mul_(self._strides(bins)[:, None]).sum(0)

    def _strides(self, bins: Tensor) -> Tensor:
        """Where there are too many cells to number, these make a 64-bit hash."""
        sides = bins.long() + 1
        return sides.cumprod(0) // sides if float((bins + 1).prod()) < 2**62 else self._multipliers

    @cached_property
    def _multipliers(self) -> Tensor:
        words = np.random.SeedSequence(0).generate_state(self.coding.features, np.uint64) | np.uint64(1)
        return torch.from_numpy(words.view(np.int64)).to(self.device)

    def _log_density(self, cells: Cells, x: Tensor, left_out: Tensor | float = 0.0) -> Tensor:
        keys = self._key(x, cells.bins)
        at = torch.searchsorted(cells.keys, keys).clamp_(max=len(cells.keys) - 1)
        counts = (torch.where(cells.keys[at] == keys, cells.counts[at], 0) - left_out).clamp_(min=0)
        broad = -((x - self.mean) / self.deviation).square().sum(1) / 2
        broad -= (self.deviation * math.sqrt(2 * math.pi)).log().sum()
        total = cells.counts.sum() + 1 - left_out
        return torch.logaddexp(counts.log() - (self.span / cells.bins).log().sum(), broad) - total.log()

    def figures(self, value: float, probe: Probe) -> Figures:
        left_out = 0.0 if probe.own is None else weights_of(probe.rows).double()
        log_densities = self._log_density(self._cells(value), probe.rows.x, left_out)
        return {"log_likelihood": log_densities + self.coding.log_jacobian}

    def score(self, x: Tensor) -> Tensor:
        return self._log_density(self._cells(self.value), x)

    def sample(self, count: int) -> Tensor:
        return self._draw(self._cells(self.value), count)

    def _draw(self, cells: Cells, count: int) -> Tensor:
        """An occupied cell by its count, then anywhere inside it."""
        inside = self.random.uniform(count, len(cells.bins)).masked_fill_(~self.varies, 0.5)
        chosen = cells.places[by_weight(self.random, cells.counts, count)]
        return (self.low + (chosen + inside) * self.span / cells.bins).to(self.dtype)

    def export(self) -> dict[str, Tensor]:
        widths = self.span / self._cells(self.value).bins
        return {"low": self.low, "widths": widths, "cells": self.places, "counts": self.counts}

    def views(self) -> Sequence[Showing]:
        density = Showing("density", self._density, caption="Few bins blur the shape; many leave most cells empty.")
        samples = Showing("samples", self._samples, caption="Drawn from the occupied cells.")
        return [*super().views(), *([density, samples] if self.coding.features <= 2 else [samples])]

    def _density(self) -> View:
        return density_view(self, self.plane, lambda x: self._log_density(self._cells(self.on_show), x), self.label)

    def _samples(self) -> View:
        return samples_view(self, self.plane, lambda count: self._draw(self._cells(self.on_show), count), self.label)
