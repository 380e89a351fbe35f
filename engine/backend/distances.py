"""Euclidean distances to a fixed set of rows, a block of queries at a time, so that memory stays bounded."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from reverie.engine.backend.cpu import brute_force, kd_tree
from reverie.engine.backend.dispatch import suits_kernel

Omit = Tensor | Literal["copies"] | None
"""The rows that each query leaves out: one, by its index [queries], or all its exact copies."""

_BLOCK_VALUES = 1 << 18
_GPU_BLOCK_VALUES = 1 << 24
_GROUP = 16
_FAR = 1e300
_LEAST_LOG = -60.0
"""Smaller terms would be subnormal numbers, on which arithmetic is very slow."""


class Points:
    """Rows [count, features] to measure from, which must not change afterwards."""

    def __init__(self, rows: Tensor) -> None:
        self._rows = rows
        self._count, self._features = rows.shape

    def squared_distances(self, queries: Tensor, known: Tensor | None = None) -> Iterator[tuple[slice, Tensor]]:
        """Each block of queries, and its squared distances [block, count] in float64, over the `known` features."""
        return ((block, squares[:, : self._count]) for block, squares in self._padded(queries, known))

    def nearest(self, queries: Tensor, k: int, known: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The distances to each query's k nearest rows, and their indices, each [queries, k] and nearest first."""
        k = min(k, self._count)
        if known is None and self._suits_kernel(queries):
            squares, indices = self._index.nearest(queries.contiguous(), k)
            return squares.sqrt_(), indices
        found = [_least(squares, k) for _, squares in self._padded(queries, known)]
        squares, indices = map(torch.cat, zip(*found, strict=True))
        return squares.masked_fill_(self._are_copies(queries, squares), 0).sqrt_().to(queries.dtype), indices

    def log_mean(self, queries: Tensor, log_f: Callable[[Tensor], Tensor], weight: Tensor, omit: Omit = None) -> Tensor:
        """For each query, the log of the weighted mean of f(d²) over the rows. `log_f` may overwrite its argument."""
        out = queries.new_empty(len(queries), dtype=torch.float64)
        total = weight.sum(dtype=torch.float64).repeat(len(queries))
        for block, squares in self.squared_distances(queries):
            if isinstance(omit, Tensor):
                squares.scatter_(1, omit[block, None], torch.inf)
                total[block] -= weight[omit[block]]
            elif omit == "copies":
                copies = self._are_copies(queries[block], squares)
                squares.masked_fill_(copies, torch.inf)
                total[block] -= copies.float() @ weight
            logs = log_f(squares)
            greatest = logs.amax(1)
            terms = logs.sub_(greatest.clamp(min=-_FAR)[:, None]).float().clamp_(min=_LEAST_LOG).exp_()
            out[block] = greatest + (terms @ weight).log()
        return out - total.log()

    def log_mean_exp(self, queries: Tensor, rate: float, weight: Tensor, omit: Omit = None) -> Tensor:
        """`log_mean` for f(d²) = exp(-rate d²)."""
        fits = omit is None and 1e-30 < rate < 1e30 and weight.shape == (self._count,) and suits_kernel(weight)
        if fits and self._suits_kernel(queries):
            sums = brute_force.log_sum_exp(queries.contiguous(), self._rows.float().contiguous(), weight, rate)
            return sums - weight.sum(dtype=torch.float64).log()
        return self.log_mean(queries, lambda squares: squares.mul_(-rate), weight, omit)

    def _suits_kernel(self, queries: Tensor) -> bool:
        return suits_kernel(queries) and queries.shape[1] == self._features

    @cached_property
    def _index(self) -> kd_tree.Tree | brute_force.Scan:
        rows = self._rows.float().contiguous()
        return kd_tree.Tree(rows) if kd_tree.pays(rows) else brute_force.Scan(rows)

    def _padded(self, queries: Tensor, known: Tensor | None) -> Iterator[tuple[slice, Tensor]]:
        """|q - x|² = |q|² - 2 q·x + |x|², as one matrix product.

        Its terms cancel for rows that lie close together, so it is taken about the rows' mean and in float64.
        """
        size = max((_GPU_BLOCK_VALUES if queries.is_cuda else _BLOCK_VALUES) // self._count, min(self._features, 128))
        squared_rows = None if known is None else self._terms[:, :-2].square()
        for start in range(0, len(queries) or 1, size):
            block = slice(start, start + size)
            q = queries[block] - self._mean
            if known is not None:
                q *= known[block]
            norms = q.square().sum(1, keepdim=True)
            squares = torch.cat([-2 * q, torch.ones_like(norms), norms], 1) @ self._terms.T
            if known is not None and squared_rows is not None:
                squares.addmm_((~known[block]).double(), squared_rows.T, alpha=-1)
            yield block, squares

    @cached_property
    def _mean(self) -> Tensor:
        return self._rows.mean(0).double()

    @cached_property
    def _terms(self) -> Tensor:
        """(x, |x|², 1) for each row. Rows that are very far away fill out the last group."""
        terms = self._mean.new_zeros(self._count + -self._count % _GROUP, self._features + 2)
        x = terms[: self._count, :-2].copy_(self._rows).sub_(self._mean)
        terms[: self._count, -2] = torch.linalg.vector_norm(x, dim=1).square()
        terms[self._count :, -2] = _FAR
        terms[:, -1] = 1
        return terms

    def _are_copies(self, queries: Tensor, squares: Tensor) -> Tensor:
        """Where a squared distance is 0 but for rounding."""
        return squares < 1e-13 * (queries - self._mean).square().sum(1, keepdim=True) + 1 / _FAR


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
