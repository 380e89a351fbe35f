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
from reverie.engine.errors import InputError
from reverie.engine.models.base import Model
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.seeds import weights_of


@dataclass(frozen=True)
class MixedRows:
    numbers: Batch
    levels: Tensor
    """[rows, levels]: a one-hot group for each category column, all 0 where it is missing."""
    strays: Tensor | int = 0
    """[rows]: how many flags hold neither of their two values."""


class Categories:
    """The levels are those of the one-hot groups, then each flag's lower value, and then each flag's higher value."""

    def __init__(self, model: Model[Any], firsts: Sequence[int]) -> None:
        """`firsts` has the first feature of each column. One that starts no one-hot group is a flag."""
        self.width = model.coding.features
        self.rows = model.rows
        groups = [range(start, stop) for start, stop in model.coding.groups if start in firsts]
        one_hot = [feature for group in groups for feature in group]
        flags = sorted(set(firsts) - set(one_hot))
        if flags and flags[-1] >= self.width:
            raise InputError(f"model.categories names feature {flags[-1]}, but the last is {self.width - 1}.")

        def indices(values: Sequence[int]) -> Tensor:
            return torch.tensor(values, dtype=torch.int64, device=model.device)

        self.one_hot = indices(one_hot)
        self.flags = indices(flags)
        self.features = indices(one_hot + flags)
        self.numbers = indices(sorted(set(range(self.width)) - {*one_hot, *flags}))
        self.count = len(groups) + len(flags)
        of_groups = [column for column, group in enumerate(groups) for _ in group]
        self.column_of = indices(of_groups + 2 * list(range(len(groups), self.count)))  # [levels]
        self.members = (self.column_of[:, None] == indices(range(self.count))).double()  # [levels, columns]
        self.ends = model.zeros(2, len(flags))
        """Each flag's two values."""
        self.overall = model.zeros(len(self.column_of), dtype=torch.float64)  # θ
        if self.count:
            model.keep("categories.ends", self.ends)
            model.keep("categories.overall", self.overall)

    def start(self, train: Batch) -> None:
        values = train.x[:, self.flags]
        missing = torch.zeros_like(values, dtype=torch.bool) if train.known is None else ~train.known[:, self.flags]
        self.ends[0] = values.masked_fill(missing, torch.inf).amin(0)
        self.ends[1] = values.masked_fill(missing, -torch.inf).amax(0)
        counts = (
            (weights_of(train) @ self.split(train).levels).double().clamp(min=0.5)
        )  # So that no level is impossible.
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
        place = (x[:, self.flags] - self.ends[0]) / (self.ends[1] - self.ends[0])
        is_high = place > 0.5
        strays = torch.minimum(place.abs(), (place - 1).abs()) > 0.01
        levels = torch.cat([x[:, self.one_hot], ~is_high, is_high], 1)
        if known is not None:
            levels *= known[:, torch.cat([self.features, self.flags])]
            strays &= known[:, self.flags]
            known = None if known[:, self.numbers].all() else known[:, self.numbers]
        # With no numbers, one constant stands in for them. It leaves the likelihood as it is.
        numbers = x[:, self.numbers].contiguous() if len(self.numbers) else x.new_zeros(len(x), 1)
        return MixedRows(Batch(numbers, weight=rows.weight, known=known), levels, strays.sum(1))

    def join(self, numbers: Tensor, levels: Tensor) -> Tensor:
        """Encoded rows. Where `levels` are probabilities, they hold expected values."""
        if not self.count:
            return numbers
        x = numbers.new_zeros(len(numbers), self.width)
        one_hot, _, high = levels.to(x.dtype).split_with_sizes([len(self.one_hot), len(self.flags), len(self.flags)], 1)
        x[:, self.numbers] = numbers[:, : len(self.numbers)]
        x[:, self.one_hot] = one_hot
        x[:, self.flags] = self.ends[0] * (1 - high) + self.ends[1] * high
        return x

    def widened(self, covariances: Tensor) -> Tensor:
        """The numbers' covariances, or their diagonals, over all the features. Those of categories are 0."""
        if not self.count:
            return covariances
        places = torch.eye(self.width, dtype=covariances.dtype, device=covariances.device)[self.numbers]
        places = places if len(places) else places.new_zeros(1, self.width)
        return places.T @ covariances @ places if covariances.dim() == 3 else covariances @ places

    def _column_sums(self, counts: Tensor) -> Tensor:
        """For each level, the sum over its column."""
        return (counts @ self.members)[..., self.column_of]
