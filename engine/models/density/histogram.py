"""The histogram (Bishop 2006, 2.5):  p(x) = (rows in x's cell) / (N × the cell's volume).

Only the occupied cells are kept, as their number is at most N while that of all cells is bins^features. A broad
Gaussian with the weight of one more row gives the empty cells, and all that lies outside them, a little density.
"""

import math
from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from reverie.engine.models.base import COUNT, Figures, Setup, Showing
from reverie.engine.models.batch import Batch, refill
from reverie.engine.models.density.cells import Cells, count_cells
from reverie.engine.models.density.columns import resolution
from reverie.engine.models.density.seeds import draw_by_weight, weights_of
from reverie.engine.models.density.settings import HistogramSettings
from reverie.engine.models.density.smoother import HeldOut, Smoother
from reverie.engine.models.density.views import density_views


class HistogramDensity(Smoother[HistogramSettings]):
    schema = HistogramSettings
    setting = "bins"
    score_kind: Literal["exact"] = "exact"

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        features = self.coding.features
        self.low, self.span, self.most_bins, self.mean, self.std = (
            self.keep(name, self.zeros(features, dtype=torch.float64))
            for name in ("low", "span", "most_bins", "mean", "deviation")
        )
        self.varies = self.keep("varies", self.zeros(features, dtype=torch.bool))
        self.places = self.keep("places", self.zeros(0, features, dtype=torch.int32), grows=True, within=COUNT)
        self.keys = self.keep("keys", self.zeros(0, dtype=torch.int64), grows=True, within=(-math.inf, math.inf))
        self.counts = self.keep("counts", self.zeros(0, dtype=torch.float64), grows=True)
        self.compared = 1
        self._last_counted: dict[float, Cells] = {}

    def bin_of(self, x: Tensor, bins: Tensor) -> Tensor:
        """Each value's bin, as [features, rows]. The last bin includes its upper edge, and -1 is outside them all."""
        share = x.T.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
        share.sub_(self.low[:, None]).div_(self.span[:, None])
        least, greatest = share.aminmax()
        outside = (share < 0) | (share > 1) if least < 0 or greatest > 1 else None
        places = share.mul_(bins[:, None]).clamp_(max=bins[:, None] - 1).long()
        return places if outside is None else places.masked_fill_(outside, -1)

    def log_density(self, x: Tensor, cells: Cells, left_out: Tensor | float = 0.0) -> Tensor:
        """`left_out` is the weight that each row of x added to its own cell."""
        count = (cells.count_at(self.bin_of(x, cells.bins)) - left_out).clamp_(min=0)
        log_volume = (self.span / cells.bins).log().sum()
        log_broad = -(((x - self.mean) / self.std).square() + (2 * math.pi * self.std**2).log()).sum(1) / 2
        n = cells.counts.sum() + 1 - left_out
        return torch.logaddexp(count.log() - log_volume, log_broad) - n.log()

    def start(self, train: Batch) -> None:
        low, high = train.x.amin(0).double(), train.x.amax(0).double()
        varies = self.varies.copy_(high > low)
        # One cell of width 1 holds a constant column, which then leaves the likelihood as it is.
        self.low.copy_(torch.where(varies, low, low - 0.5))
        self.span.copy_(torch.where(varies, high - low, 1))
        # Bins narrower than the rounding of a column would raise the likelihood without end.
        self.most_bins.copy_(torch.where(varies, self.given or (self.span / resolution(train)).round() + 1, 1))
        self.mean.copy_(train.x.mean(0))
        self.std.copy_(train.x.std(0, correction=0).maximum(self.span / 4))
        guess = 2 * self.rows ** (1 / (2 + int(varies.sum())))
        self.search_from(guess, 1, min(self.rows, float(self.most_bins.max())))
        self.rebuild()

    def rebuild(self) -> None:
        cells = self._count(self.value)
        refill(self.places, cells.places)
        refill(self.keys, cells.keys)
        refill(self.counts, cells.counts)

    def _cells(self, value: float) -> Cells:
        if value == self.value:
            return Cells(self.most_bins.clamp(max=value), self.places, self.keys, self.counts)
        return self._count(value)

    def _count(self, value: float) -> Cells:
        if value not in self._last_counted:
            self._last_counted = {value: count_cells(self.data["train"], self.most_bins.clamp(max=value), self.bin_of)}
        return self._last_counted[value]

    def metrics(self, value: float, held_out: HeldOut) -> Figures:
        left_out = 0.0 if held_out.own is None else weights_of(held_out.rows).double()
        log_p = self.log_density(held_out.rows.x, self._cells(value), left_out)
        return {"log_likelihood": log_p + self.coding.log_jacobian}

    def score(self, x: Tensor) -> Tensor:
        return self.log_density(x, self._cells(self.value))

    def sample(self, count: int) -> Tensor:
        return self._draw(count, self.value)

    def _draw(self, count: int, value: float) -> Tensor:
        """An occupied cell by its count, then anywhere inside it."""
        cells = self._cells(value)
        inside = self.random.uniform(count, len(cells.bins)).masked_fill_(~self.varies, 0.5)
        chosen = cells.places[draw_by_weight(self.random, cells.counts, count)]
        return (self.low + (chosen + inside) * self.span / cells.bins).to(self.dtype)

    def export(self) -> dict[str, Tensor]:
        widths = self.span / self._cells(self.value).bins
        return {"low": self.low, "widths": widths, "cells": self.places, "counts": self.counts}

    def views(self) -> Sequence[Showing]:
        density = "Few bins blur the shape; many leave most cells empty."
        samples = "Drawn from the occupied cells."
        return density_views(self, lambda x, n: self.log_density(x, self._cells(n)), density, self._draw, samples)
