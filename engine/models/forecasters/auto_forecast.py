"""An average of five forecasters (lecture 10: their errors partly cancel), weighted by how each did in a backtest:

    forecast = Σᵢ weightᵢ forecastᵢ        weightᵢ ∝ priorᵢ / errorᵢ^p

errorᵢ is the mean absolute error of forecasts from many origins in the later half of the training steps. The power p
grows with the length of that half, so a short series gets nearly the prior's average, and a long one the best few.
Each series has its own weights.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from reverie.engine.backend.sums import add_at
from reverie.engine.models.base import Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.forecasters import views
from reverie.engine.models.forecasters.linear_dynamical_system import Prior, StructuralSystem
from reverie.engine.models.forecasters.members import Autoregression, seasonal_naive
from reverie.engine.models.forecasters.model import Forecaster, History
from reverie.engine.models.forecasters.settings import AutoForecastSettings
from reverie.engine.models.sequence.spans import Spans, is_inside

PRIOR_WEIGHTS = {"drift": 2.0, "growth": 1.0, "damped growth": 1.5, "autoregression": 1.0, "seasonal naive": 0.4}
"""The first three are linear dynamical systems. Those of growth model the logarithm of a series that is positive."""
_STEADY_TREND = Prior(damping=(9, 0), trend=(-30, 0))
_DAMPED_TREND = Prior(damping=(2.5, 0), trend=(-4, 2), first_trend=(-2, 0))
_SEARCH_ROUNDS = 4
_ORIGINS = 100
_POWERS = (2.5, 10)


class AutoForecast(Forecaster[AutoForecastSettings]):
    schema = AutoForecastSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.drift = StructuralSystem(self, "drift.", _STEADY_TREND)
        self.growth = StructuralSystem(self, "growth.", _STEADY_TREND)
        self.damped_growth = StructuralSystem(self, "damped_growth.", _DAMPED_TREND)
        self.autoregression = Autoregression(self, "autoregression.")
        self.weights = self.keep_for_each_series("weights", len(PRIOR_WEIGHTS))
        self.lowest = self.keep_for_each_series("lowest")
        """The least value in training."""

    def start(self, train: Batch) -> None:
        for system in (self.drift, self.growth, self.damped_growth):
            system.start()
        self.weights.copy_(self.weights.new_tensor([*PRIOR_WEIGHTS.values()]) / sum(PRIOR_WEIGHTS.values()))
        for history, _ in self.histories(train):
            values = self.decoded(history).y
            lowest = self.lowest[history.place]
            lowest.scatter_reduce_(0, history.series, values, "amin", include_self=False)
            self.autoregression.fit(history)

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.learn, epochs=1, capturable=False)]

    def learn(self, batch: Batch) -> Phases:
        for history, _ in self.histories(self.data["train"]):
            values = self.decoded(history)
            self.drift.search(values, _SEARCH_ROUNDS)
            for system in (self.growth, self.damped_growth):
                system.search(self._logarithms(values), _SEARCH_ROUNDS)
            yield "fit"
            self.weights[history.place] = self.weigh(history)
            yield "backtest"

    def weigh(self, history: History) -> Tensor:
        """[series, members]"""
        start, stop = history.spans
        horizon = min(max(self.task.season, 6), 24)
        tested = Spans((start + stop + 1) // 2, stop)
        origins = tested.evenly_spaced(_ORIGINS)
        at = history.spans.steps_from(origins, horizon)
        misses = self.member_forecasts(history, origins, horizon) - self.decoded(history).y[at]
        misses = misses.abs().where(history.known[at] & is_inside(at), 0).sum(1).T  # [origins, members]
        errors = add_at(misses.new_zeros(len(start), misses.shape[1]), history.series[origins], misses)
        power = (tested.lengths / (2 * horizon)).clamp(*_POWERS)[:, None]
        log_prior = errors.new_tensor([*PRIOR_WEIGHTS.values()]).log()
        return (log_prior - power * errors.clamp(1e-300, 1e300).log()).softmax(1)

    def member_forecasts(self, history: History, origins: Tensor, steps: int) -> Tensor:
        """[members, steps, origins], decoded."""
        values = self.decoded(history)
        logarithms = self._logarithms(values)
        series = history.series[origins]
        is_positive = self.lowest[history.place][series] > 0
        growths = [system.forecast(logarithms, origins, steps) for system in (self.growth, self.damped_growth)]
        forecasts = [
            self.drift.forecast(values, origins, steps),
            *(_exp(each).where(is_positive, each) for each in growths),
            self._decode(self.autoregression.forecast(history, origins, steps), history, series),
            seasonal_naive(values, origins, steps, self.task.season),
        ]
        return torch.stack(forecasts)

    def forecast(self, history: History, origins: Tensor, steps: int) -> Tensor:
        series = history.series[origins]
        weights = self.weights[history.place][series].T[:, None]
        average = (weights * self.member_forecasts(history, origins, steps)).sum(0)
        return self._encode(average, history, series)

    def decoded(self, history: History) -> History:
        """In the user's units, though still without the long cycles and the level shifts that the encoding took out."""
        return replace(history, y=self._decode(history.y, history, history.series))

    def _decode(self, x: Tensor, history: History, series: Tensor) -> Tensor:
        scale, offset, is_logged = self._encoding(history, series)
        return _exp(x * scale + offset).where(is_logged, x * scale + offset)

    def _encode(self, values: Tensor, history: History, series: Tensor) -> Tensor:
        scale, offset, is_logged = self._encoding(history, series)
        logarithms = values.maximum(self.lowest[history.place][series] / 1000).log()
        return (logarithms.where(is_logged, values) - offset) / scale

    def _encoding(self, history: History, series: Tensor) -> list[Tensor]:
        return [each[history.place][series] for each in (self.task.scales, self.task.offsets, self.task.logged)]

    def _logarithms(self, values: History) -> History:
        """A series that was not positive in training stays as it is. In new data, a value with no logarithm is low."""
        lowest = self.lowest[values.place][values.series]
        return replace(values, y=values.y.where(values.y > 0, lowest / 2).log().where(lowest > 0, values.y))

    def export(self) -> dict[str, Tensor]:
        systems = {"drift": self.drift, "growth": self.growth, "damped_growth": self.damped_growth}
        variances = {f"{name}.{key}": each for name in systems for key, each in systems[name].variances().items()}
        return {"weights": self.weights} | variances

    def remarks(self) -> Sequence[str]:
        shares = zip(PRIOR_WEIGHTS, self.weights.mean((0, 1)).tolist(), strict=True)
        whose = "The weights" if math.prod(self.weights.shape[:2]) == 1 else "The mean weights"
        return [f"{whose} are {', '.join(f'{name} {share:.0%}' for name, share in shares)}.", *super().remarks()]

    def views(self) -> Sequence[Showing]:
        names = tuple(PRIOR_WEIGHTS)
        return [*super().views(), views.members(self, names), views.weights(self, names)]


def _exp(x: Tensor) -> Tensor:
    return x.clamp(max=600).exp()
