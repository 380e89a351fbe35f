"""The category columns of a mixture. Within a component each is independent of the rest, as in latent class analysis.

    density   p(x | k) = N(numbers | μ_k, Σ_k) Π_c θ_k(the level of column c)
    M step    θ_k(l) = (Σ_n r_nk [row n has level l] + θ(l)) / (N_k + 1),   where θ is over all the rows

A Gaussian would gain by shrinking onto one level, and so cut every cluster up. Probabilities gain nothing by that.
A column whose own θ_k are not worth their BIC penalty keeps θ in every component (Marbac, Sedki and Patin 2020).
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.backend.sums import add_at
from reverie.engine.errors import InputError
from reverie.engine.models.base import Model
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.seeds import weights_of

_SAME_CODE = 1e-3
"""Encoded values that differ by less are one code."""


@dataclass(frozen=True)
class MixedRows:
    numbers: Batch
    levels: Tensor
    """[rows, levels]: a one-hot group for each category column, all 0 where it is missing."""
    strays: Tensor | int = 0
    """[rows]: how many features hold a value that is none of their codes."""


class Categories:
    """The levels are those of the one-hot groups, and then the rising values of each feature that holds codes."""

    def __init__(self, model: Model[Any], firsts: Sequence[int], codes: Sequence[int]) -> None:
        """`firsts` has the first feature of each column. Those that start no one-hot group have so many `codes`."""
        self.width = model.coding.features
        self.rows = model.rows
        groups = [range(start, stop) for start, stop in model.coding.groups if start in firsts]
        one_hot = [feature for group in groups for feature in group]
        coded = sorted(set(firsts) - set(one_hot))
        if len(codes) != len(coded):
            raise InputError(f"model.codes must be auto, or have a count for each of the features {coded}.")
        self.codes = dict(zip(coded, codes, strict=True))

        def indices(values: Sequence[int]) -> Tensor:
            return torch.tensor(values, dtype=torch.int64, device=model.device)

        self.one_hot = indices(one_hot)
        self.features = indices(one_hot + coded)
        self.numbers = indices(sorted(set(range(self.width)) - {*one_hot, *coded}))
        sizes = [*map(len, groups), *codes]
        self.count = len(sizes)
        self.column_of = indices([column for column, size in enumerate(sizes) for _ in range(size)])  # [levels]
        self.members = (self.column_of[:, None] == indices(range(self.count))).double()  # [levels, columns]
        self.feature_of = indices([feature for feature, size in self.codes.items() for _ in range(size)])  # [codes]
        self.values = model.zeros(len(self.feature_of))
        """Of each code, as it is encoded."""
        self.overall = model.zeros(len(self.column_of), dtype=torch.float64)  # θ
        if self.count:
            model.keep("categories.values", self.values)
            model.keep("categories.overall", self.overall)

    def start(self, train: Batch) -> None:
        for feature, own in zip(self.codes, self.values.split_with_sizes([*self.codes.values()]), strict=True):
            column = train.x[:, feature] if train.known is None else train.x[train.known[:, feature], feature]
            values, rows = column.unique(return_counts=True)
            commonest = values[rows.argsort(descending=True, stable=True)[: len(own)]].sort().values
            own.fill_(commonest[-1])
            own[: len(commonest)] = commonest
        counts = (weights_of(train) @ self.split(train).levels).double()
        counts.clamp_(min=0.5)  # So that no level is impossible.
        self.overall.copy_(counts / self._column_sums(counts))

    # The equations.

    def log_probabilities(self, probabilities: Tensor, rows: MixedRows) -> Tensor:
        """Σ_c log θ_k, as [components, rows]. A stray value is rarer than any that was seen."""
        return probabilities.log().to(rows.levels.dtype) @ rows.levels.T - rows.strays * 2 * math.log(self.rows)

    def m_step(self, counts: Tensor) -> Tensor:
        """θ_k, from the counts Σ_n r_nk [row n has level l], as [components, levels]."""
        own = (counts + self.overall) / (self._column_sums(counts) + 1)
        gains = (counts * (own / self.overall).log()).sum(0) @ self.members
        penalties = (len(counts) - 1) * (self.members.sum(0) - 1) * math.log(self.rows) / 2
        helps = (gains > penalties) & (penalties > 0)
        return torch.where(helps[self.column_of], own, self.overall)

    def free_parameters(self, probabilities: Tensor) -> Tensor:
        differs = (probabilities != self.overall).any(0).double() @ self.members > 0
        return (self.members.sum(0) - 1) @ torch.where(differs, len(probabilities), 1).double()

    def draw(self, probabilities: Tensor, random: Random) -> Tensor:
        """One level of each column, as one-hot groups, for each row of probabilities."""
        drawn = torch.zeros_like(probabilities)
        for column in self.members.T:
            levels = column.nonzero()[:, 0]
            drawn.scatter_(1, levels[random.categorical(probabilities[:, levels]), None], 1)
        return drawn

    # From encoded rows, and back.

    def split(self, rows: Batch) -> MixedRows:
        x, known = rows.x, rows.known
        if not self.count:
            return MixedRows(rows, x[:, :0])
        given = x[:, self.feature_of]
        is_nearest = self._is_nearest(given)
        strays = is_nearest & ~given.isclose(self.values.to(x.dtype), atol=_SAME_CODE)
        levels = torch.cat([x[:, self.one_hot], is_nearest], 1)
        if known is not None:
            levels *= known[:, torch.cat([self.one_hot, self.feature_of])]
            strays &= known[:, self.feature_of]
            known = None if known[:, self.numbers].all() else known[:, self.numbers]
        # With no numbers, one constant stands in for them. It leaves the likelihood as it is.
        numbers = x[:, self.numbers].contiguous() if len(self.numbers) else x.new_zeros(len(x), 1)
        return MixedRows(Batch(numbers, weight=rows.weight, known=known), levels, strays.sum(1))

    def join(self, numbers: Tensor, levels: Tensor) -> Tensor:
        """Encoded rows. Where `levels` are probabilities, they hold expected values."""
        if not self.count:
            return numbers
        x = numbers.new_zeros(len(numbers), self.width)
        one_hot, codes = levels.to(x.dtype).split_with_sizes([len(self.one_hot), len(self.values)], 1)
        x[:, self.numbers] = numbers[:, : len(self.numbers)]
        x[:, self.one_hot] = one_hot
        return add_at(x, self.feature_of, codes * self.values.to(x.dtype), axis=1)

    def widened(self, covariances: Tensor) -> Tensor:
        """The numbers' covariances, or their diagonals, over all the features. Those of categories are 0."""
        if not self.count:
            return covariances
        places = torch.eye(self.width, dtype=covariances.dtype, device=covariances.device)[self.numbers]
        places = places if len(places) else places.new_zeros(1, self.width)
        return places.T @ covariances @ places if covariances.dim() == 3 else covariances @ places

    def _is_nearest(self, given: Tensor) -> Tensor:
        """Whether each code is the nearest to its feature's value, as [rows, codes]."""
        is_lowest = self.feature_of.diff(prepend=self.feature_of[:1] - 1) != 0
        midpoints = (self.values + self.values.roll(1)) / 2
        from_below = is_lowest | (given > midpoints)
        from_above = is_lowest.roll(-1) | (given <= midpoints.roll(-1))
        return from_below & from_above

    def _column_sums(self, counts: Tensor) -> Tensor:
        """For each level, the sum over its column."""
        return (counts @ self.members)[..., self.column_of]
