"""A split's rows in the order of time, as the hidden Markov model takes them."""

import math

import torch
from torch import Tensor

from reverie.engine.data.layouts.observations import ObservationEncoding
from reverie.engine.models.batch import Batch


class Steps:
    def __init__(self, rows: Batch, encoding: ObservationEncoding) -> None:
        places, self._order = rows.target.sort(stable=True)
        is_first = places.diff(prepend=places[:1] - 2) != 1
        self.firsts = is_first.nonzero()[:, 0]
        self.bounds = torch.cat([self.firsts, self.firsts.new_tensor([len(places)])])
        """Where each sequence starts, and where the last stops."""
        x, count = rows.x[self._order], len(encoding.numbers)
        self.numbers = x[:, :count].contiguous()
        self.known = None if rows.known is None else rows.known[self._order, :count]
        self.symbols = [
            x[:, feature].long() % (len(encoder.levels) + 2) for feature, encoder in enumerate(encoding.symbols, count)
        ]
        """Indices for each column. After its own symbols come one for a new symbol, and one for a missing one."""
        log_scales = x.new_tensor([math.log(encoder.scale[0]) for encoder in encoding.numbers], dtype=torch.float64)
        self.log_jacobians = -(log_scales if self.known is None else log_scales * self.known).sum(-1)
        """What turns each step's log-density into one over the user's units."""

    def __len__(self) -> int:
        return len(self._order)

    def in_source_order(self, values: Tensor) -> Tensor:
        """[steps, ...]"""
        return values[self._order.argsort()]
