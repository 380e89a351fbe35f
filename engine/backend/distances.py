"""Euclidean distances to a fixed set of rows, a block of queries at a time, so that memory stays bounded."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.backend.cpu import brute_force, kd_tree, lloyd
from reverie.engine.backend.dispatch import suits_kernel

_BLOCK_VALUES = 1 << 18
_FEWEST_FOR_A_TREE = 1000
_GROUP = 16
_FEWEST_FOR_BOUNDS, _SPARE_BOUNDS = 96, 1 << 24
"""Features; and the bounds that may be kept beyond twice the size of the data."""
_LEAST_WEIGHT, _CANCELLED = 1e-4, 1e-7
_FAR = 1e300
_ROUNDING = 1e-13


class Points:
    """Rows [count, features] to measure from, which must not change afterwards."""

    def __init__(self, rows: Tensor) -> None:
        self._rows, (self.count, self._features) = rows, rows.shape
        self.block = max(_BLOCK_VALUES // self.count, min(self._features, 128))
        """Queries to take at once."""

    def blocks(self, queries: Tensor, known: Tensor | None = None) -> Iterator[tuple[slice, Tensor]]:
        """Some of the queries, and their squared distances [some, count] in float64, over the `known` features."""
        for start in range(0, len(queries), self.block):
            some = slice(start, start + self.block)
            yield some, self._padded(queries[some], None if known is None else known[some])[:, : self.count]

    def rounding(self, queries: Tensor) -> Tensor:
        """[queries, 1]: a squared distance below this is that of an exact copy."""
        return _ROUNDING * (queries - self._centre).square().sum(1, keepdim=True) + 1 / _FAR

    def nearest(self, queries: Tensor, k: int, known: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The distances to each query's k nearest rows, and their numbers, each [queries, k] and nearest first."""
        if known is None and _compiled(queries):
            squares, numbers = self._search(queries.contiguous(), min(k, self.count))
            return squares.sqrt_(), numbers
        blocks = queries.split(self.block)
        masks = [None] * len(blocks) if known is None else known.split(self.block)
        found = [_least(self._padded(*pair), min(k, self.count)) for pair in zip(blocks, masks, strict=True)]
        squares, numbers = (torch.cat(parts) for parts in zip(*found, strict=True))
        return squares.masked_fill_(squares < self.rounding(queries), 0).sqrt_().to(queries.dtype), numbers

    def log_bumps(self, queries: Tensor, weight: Tensor, h: float) -> Tensor | None:
        """log Σ weight × exp(-d² / 2h²) for each query, or None where the kernel does not apply."""
        fits = queries.shape[1] == self._features and weight.shape == (self.count,) and 1e-15 < h < 1e15
        if not (fits and _compiled(queries) and _compiled(weight)):
            return None
        return brute_force.log_bumps(queries.contiguous(), self._single, weight.contiguous(), 0.5 / h**2)

    def _search(self, queries: Tensor, k: int) -> tuple[Tensor, Tensor]:
        if queries.shape[1] != self._features:
            raise ValueError(f"Cannot measure {queries.shape[1]} features against {self._features}.")
        if self._features <= kd_tree.MOST_FEATURES and self.count >= _FEWEST_FOR_A_TREE:
            return self._tree.nearest(queries, k)
        if k == 1 and self.count < _FEWEST_FOR_A_TREE:
            squares, numbers = lloyd.nearest_centres(queries, self._single)
            return squares[:, None], numbers[:, None]
        return brute_force.nearest(queries, self._single, self._lengths, k)

    @cached_property
    def _single(self) -> Tensor:
        return self._rows.float().contiguous()

    @cached_property
    def _lengths(self) -> Tensor:
        return brute_force.lengths(self._single)

    @cached_property
    def _tree(self) -> kd_tree.Tree:
        return kd_tree.Tree(self._single)

    @cached_property
    def _centre(self) -> Tensor:
        return self._rows.mean(0).double()

    @cached_property
    def _terms(self) -> Tensor:
        """|q - x|² = |q|² - 2 q·x + |x|² is one matrix product with these.

        Its terms cancel for rows that lie close together, so it is taken about the rows' mean and in float64.
        Rows at no finite distance fill out the last group.
        """
        terms = self._centre.new_zeros(self.count + -self.count % _GROUP, self._features + 2)
        centred = terms[: self.count, :-2].copy_(self._rows).sub_(self._centre)
        terms[: self.count, -2] = torch.linalg.vector_norm(centred, dim=1).square()
        terms[self.count :, -2], terms[:, -1] = _FAR, 1
        return terms

    def _padded(self, queries: Tensor, known: Tensor | None) -> Tensor:
        centred = queries - self._centre if known is None else (queries - self._centre) * known
        lengths = centred.square().sum(1, keepdim=True)
        squares = torch.cat([-2 * centred, torch.ones_like(lengths), lengths], 1) @ self._terms.T
        return squares if known is None else squares.addmm_((~known).double(), self._squares.T, alpha=-1)

    @cached_property
    def _squares(self) -> Tensor:
        return self._terms[:, :-2].square()


def _least(squares: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The k least of each row lie in the k groups with the least members, and a minimum is cheaper than a sort."""
    groups = squares.shape[1] // _GROUP
    if 3 * k > groups:
        values, places = squares.min(1, keepdim=True) if k == 1 else squares.topk(k, largest=False)
        return values, places
    chosen = squares.view(-1, _GROUP, groups).amin(1).topk(k, largest=False, sorted=False).indices
    shortlist = (chosen[:, None] + torch.arange(_GROUP, device=squares.device)[:, None] * groups).flatten(1)
    values, places = squares.gather(1, shortlist).topk(k, largest=False)
    return values, shortlist.gather(1, places)


def nearest(queries: Tensor, rows: Tensor, k: int) -> tuple[Tensor, Tensor]:
    """The distances from each query to its k nearest rows, and their numbers, each [queries, k]."""
    return Points(rows).nearest(queries, k)


class Clusters(NamedTuple):
    """Rows grouped by their nearest centre. All but the numbers are float64."""

    numbers: Tensor
    sums: Tensor
    """[centres, features + 1]: Σ w (x, 1)."""
    error: Tensor | float
    """Σ w |x - centre|²"""


class Grouping:
    """Groups rows, whose weights average 1, about each of several sets of centres as they move."""

    def __init__(self, x: Tensor, weight: Tensor | None, fits: int = 1) -> None:
        self._x, self._weight, self._fits = x.contiguous(), None if weight is None else weight.contiguous(), fits
        self._trackers: dict[int, lloyd.Tracker] = {}
        # The kernel's sums have a fixed point, which would round very light rows away.
        fits_kernel = _compiled(x) and (weight is None or (_compiled(weight) and weight.min() >= _LEAST_WEIGHT))
        self._rounder = lloyd.rounders(self._x, self._weight) if fits_kernel else None

    def about(self, centres: Tensor, fit: int = 0) -> Clusters:
        x = self._x
        if self._rounder is None:
            weight, numbers, error = self._measured(centres)
            sums = weight.new_zeros(len(centres), x.shape[1] + 1)
            sums.index_put_((numbers,), pad(x, (0, 1), value=1) * weight[:, None], accumulate=True)
            return Clusters(numbers, sums, error)
        if fit not in self._trackers:
            room = self._fits * len(x) * len(centres) <= 2 * x.numel() + _SPARE_BOUNDS
            bounds = room and x.shape[1] >= _FEWEST_FOR_BOUNDS
            self._trackers[fit] = lloyd.Tracker(x, self._weight, self._rounder, centres, bounds=bounds)
        totals, found, squares = self._trackers[fit].step(centres)
        sure = found > _CANCELLED * squares
        return Clusters(
            self._trackers[fit].numbers, torch.from_numpy(totals), found if sure else self._measured(centres)[2]
        )

    def _measured(self, centres: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        distances, numbers = (found[:, 0] for found in nearest(self._x, centres, 1))
        weight = (self._x.new_ones(len(self._x)) if self._weight is None else self._weight).double()
        return weight, numbers, distances.double().square_() @ weight


def _compiled(x: Tensor) -> bool:
    return suits_kernel(x)
