"""The forecasters that auto_forecast.py averages, besides its linear dynamical systems."""

import math
from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.kalman import Systems, kalman_filter
from reverie.engine.data.layouts.series import LONGEST_FOLLOWED_SEASON
from reverie.engine.models.forecasters.model import Forecaster, History

_WEIGHT_VARIANCE = 0.3
_INPUT_VARIANCE = 10.0
_LARGEST_CHANGE = 8
"""In standard deviations. Weights that would make a forecast fly off meet this limit."""


def seasonal_naive(history: History, origins: Tensor, steps: int, season: int) -> Tensor:
    """Repeat the last season. With none, or less than one of them to go on, repeat the last value."""
    period = torch.where(history.positions[origins] >= season, max(season, 1), 1)
    return history.y[origins - period + torch.arange(steps, device=origins.device)[:, None] % period]


class Autoregression:
    """change(t) = b + Σ wₖ change(t-k) + v·(the change in the inputs) + noise

    The weights are the state of a Kalman filter that never moves, which is ridge regression done online. So at each
    origin they are fitted to the steps before it, and a backtest is fair.
    """

    def __init__(self, model: Forecaster[Any], name: str) -> None:
        season = model.task.season if model.task.season <= LONGEST_FOLLOWED_SEASON else 0
        self.taps = max(season + 1, 12, min(2 * season + 1, 25))
        delays = torch.arange(self.taps, 0, -1, dtype=torch.float64, device=model.device)
        # The latest changes, and those about a season ago, are expected to count most.
        variances = _WEIGHT_VARIANCE / delays.minimum((delays - season).abs() + 1)
        others = [_WEIGHT_VARIANCE, *[_INPUT_VARIANCE] * model.task.members[0].exogenous]
        self.first_variance = torch.cat([variances, variances.new_tensor(others)])
        self.scale = model.keep_for_each_series(f"{name}scale")
        """The root mean square of the changes in training."""

    def fit(self, history: History) -> None:
        scale = (history.spans.sums(_changes(history.y, history) ** 2) / history.spans.lengths).sqrt()
        self.scale[history.place] = scale.where(scale > 0, 1)

    def forecast(self, history: History, origins: Tensor, steps: int) -> Tensor:
        scale = self.scale[history.place][history.series]
        changes = _changes(history.y, history) / scale
        delays = torch.arange(self.taps, 0, -1, device=origins.device)
        taps = torch.nn.functional.pad(changes, (self.taps, 0)).unfold(0, self.taps, 1)[:-1]
        taps = taps.where(delays <= history.positions[:, None], 0)
        others = torch.cat([torch.ones_like(changes)[:, None], _changes(history.inputs.T, history).T], 1)
        is_change = history.known & history.known.roll(1) & (history.positions > 0)
        weights = self._weights(history, changes.where(is_change, math.nan), torch.cat([taps, others], 1))[origins]

        path = torch.cat([taps[origins], taps.new_empty(len(origins), steps)], 1)
        path[:, self.taps :] = (others[history.spans.steps_from(origins, steps)] * weights[:, self.taps :]).sum(2).T
        for step in range(steps):
            fed_back = torch.linalg.vecdot(path[:, step : step + self.taps], weights[:, : self.taps])
            path[:, step + self.taps].add_(fed_back).clamp_(-_LARGEST_CHANGE, _LARGEST_CHANGE)
        return history.y[origins - 1] + path[:, self.taps :].T.cumsum(0) * scale[origins]

    def _weights(self, history: History, changes: Tensor, regressors: Tensor) -> Tensor:
        count = len(history.spans.start)
        first_variance = self.first_variance.expand(count, -1)
        still = Systems(changes.new_empty(count, 0, 0), first_variance, 0 * first_variance, changes.new_ones(count))
        weights = torch.empty_like(regressors)
        kalman_filter(still, changes, regressors, *history.spans, weights)
        return weights


def _changes(values: Tensor, history: History) -> Tensor:
    """Along the last axis, with 0 at each series' first step."""
    return (values - values.roll(1, -1)).where(history.positions > 0, 0)
