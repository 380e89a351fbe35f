"""Stretches of steps, one for each of the series that a split holds end to end. Most splits hold one."""

from __future__ import annotations

from typing import NamedTuple

import torch
from torch import Tensor

from reverie.engine.models.batch import Batch


class Spans(NamedTuple):
    start: Tensor  # [series]
    stop: Tensor

    @classmethod
    def of(cls, split: Batch) -> Spans:
        """Each series, whole."""
        bounds = split.bounds
        if bounds is None:
            bounds = torch.arange(2, device=split.x.device) * len(split)
        return cls(bounds[:-1], bounds[1:])

    @property
    def lengths(self) -> Tensor:
        return (self.stop - self.start).clamp(min=0)

    def holding(self, steps: Tensor) -> Tensor:
        """The number of the series that each step is in. A step past the end of all is in the last."""
        return torch.searchsorted(self.stop, steps.contiguous(), right=True).clamp_(max=len(self.stop) - 1)

    def steps_from(self, origins: Tensor, count: int, skip: int = 0) -> Tensor:
        """Step numbers [count, origins], which stay at a series' last step once they reach it."""
        return steps_until(origins + skip + count - 1, count).minimum(self.stop[self.holding(origins)] - 1)

    def sums(self, values: Tensor) -> Tensor:
        """Over each span, of values [steps, ...]."""
        totals = torch.cat([values.new_zeros(1, *values.shape[1:]), values]).cumsum(0)
        return totals[self.stop] - totals[self.start]

    def evenly_spaced(self, most: int) -> Tensor:
        """Up to this many different steps of each span, from its first to its last."""
        counts = self.lengths.clamp(max=most)
        series, number = numbered(counts)
        interval = (self.lengths - 1).double() / (counts - 1).clamp(min=1)
        return self.start[series] + (number * interval[series]).round().long()

    def window_ends(self, length: int) -> Tensor:
        """The last steps of windows of this length that cover each span, and end where it does."""
        counts = (self.lengths + length - 1) // length
        series, number = numbered(counts)
        return self.stop[series] - 1 - (counts[series] - 1 - number) * length


def numbered(counts: Tensor) -> tuple[Tensor, Tensor]:
    """For `counts[i]` items of each group i: every item's group, and its number within that."""
    group = torch.repeat_interleave(counts)
    return group, torch.arange(len(group), device=counts.device) - (counts.cumsum(0) - counts)[group]


def is_inside(steps: Tensor) -> Tensor:
    """Which of the steps from `Spans.steps_from` have not run past the end of their series."""
    return steps == steps_until(steps[0] + len(steps) - 1, len(steps))


def steps_until(ends: Tensor, length: int) -> Tensor:
    """The step numbers [length, rows] of windows that finish at `ends`."""
    return ends + torch.arange(1 - length, 1, device=ends.device)[:, None]
