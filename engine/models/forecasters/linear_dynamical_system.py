"""A linear dynamical system (lecture 7). Its hidden state is a level, a trend, a season and the inputs' weights:

    y(t)         = level(t) + Σⱼ [aⱼ(t) cos(2πjt/m) + bⱼ(t) sin(2πjt/m)] + w·inputs(t) + noise
    level(t+1)   = level(t) + trend(t) + noise
    trend(t+1)   = φ trend(t) + noise
    aⱼ(t+1)      = aⱼ(t) + noise, and likewise bⱼ

The season is m steps long, and φ damps the trend. All is linear and Gaussian, so the Kalman filter (backend/kalman.py)
gives the state's exact distribution given the past, and the likelihood. Each series has its own φ and variances: a
compass search climbs to the most probable, under a broad prior. A forecast runs the dynamics on, with no noise.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from reverie.engine.backend.kalman import Systems, kalman_filter
from reverie.engine.data.layouts.series import LONGEST_FOLLOWED_SEASON
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.forecasters import views
from reverie.engine.models.forecasters.model import Forecaster, History
from reverie.engine.models.forecasters.settings import LinearDynamicalSystemSettings

LEVEL, TREND = range(2)
"""Their places in the state. The season's amplitudes follow, and then the inputs' weights."""
_UNKNOWN = 1e7
"""The variance of a first level of which nothing is known."""
_FITTED_STEPS = 1500
"""The parameters are fitted to each series' latest steps."""


class Prior(NamedTuple):
    """The mean and standard deviation of each parameter. One whose standard deviation is 0 is fixed.

    `level` is the logit of the level's share of the noise, the rest being the observation's, and `damping` is the logit
    of φ. The others are logarithms of variances, relative to that of the noise.
    """

    level: tuple[float, float] = (0, 2)
    damping: tuple[float, float] = (4, 1.5)
    trend: tuple[float, float] = (-7, 2.5)
    first_trend: tuple[float, float] = (-3, 2)
    season: tuple[float, float] = (-6, 2)
    first_season: tuple[float, float] = (0, 3)
    inputs: tuple[float, float] = (0, 4)


class StructuralSystem:
    """One system for each series and target. θ is a row of parameters, in the order of `Prior`."""

    def __init__(self, model: Forecaster[Any], name: str, prior: Prior) -> None:
        encoding = model.task.members[0]
        self.period = encoding.frequency.exact_period(encoding.season)
        self.harmonics = min(encoding.season, LONGEST_FOLLOWED_SEASON) // 2
        self.waves = min(2 * self.harmonics, max(encoding.season - 1, 0))
        """The cosines and sines. Where a harmonic's cycle is two steps, its sine is always 0 and is left out."""
        self.inputs = encoding.exogenous
        self.has_trend = model.settings.data.trend != "none"
        fixed = {"season": not self.waves, "first_season": not self.waves, "inputs": not self.inputs}
        spreads = [0 if fixed.get(key) else spread for key, (_, spread) in prior._asdict().items()]
        self.free = [place for place, spread in enumerate(spreads) if spread]
        self.prior_mean = torch.tensor([mean for mean, _ in prior], dtype=torch.float64, device=model.device)
        self.prior_spread = self.prior_mean.new_tensor(spreads)
        self.theta = model.keep_for_each_series(f"{name}theta", len(prior))
        self.strides = model.keep_for_each_series(f"{name}strides", len(prior))

    def start(self) -> None:
        self.theta.copy_(self.prior_mean)
        self.strides.copy_(1.2 * self.prior_spread)

    def systems(self, theta: Tensor) -> Systems:
        """The equations at the top, as matrices."""
        level, damping, trend, first_trend, season, first_season, inputs = theta.T[..., None]  # Each [systems, 1].
        one = torch.ones_like(level)
        transition = torch.cat([one, one * float(self.has_trend), 0 * one, damping.sigmoid()], 1).view(-1, 2, 2)
        # A season is likelier to be smooth, so its quicker waves have less variance.
        waves = (torch.arange(self.waves, dtype=theta.dtype, device=theta.device) // 2 + 1) ** -1.5
        weights = theta.new_ones(self.inputs)
        first_variance = torch.cat(
            [_UNKNOWN * one, first_trend.exp(), first_season.exp() * waves, inputs.exp() * weights], 1
        )
        state_variance = torch.cat([level.sigmoid(), trend.exp(), season.exp() * waves, 0 * one * weights], 1)
        return Systems(transition, first_variance, state_variance, (-level[:, 0]).sigmoid())

    def observation(self, history: History) -> Tensor:
        """c [steps, state size], such that y(t) = c(t)·state(t) + noise."""
        t = torch.arange(int(history.spans.lengths.max()), dtype=torch.float64, device=history.y.device)[:, None]
        angles = t * (2 * math.pi / self.period) * torch.arange(1, self.harmonics + 1, device=t.device)
        waves = torch.stack([angles.cos(), angles.sin()], 2).flatten(1)[:, : self.waves]
        by_position = torch.cat([torch.ones_like(t), torch.zeros_like(t), waves], 1)
        return torch.cat([by_position[history.positions], history.inputs], 1)

    def filter(self, history: History, c: Tensor) -> Tensor:
        """The mean state [steps, state size] at each step, given the steps before it."""
        states = torch.empty_like(c)
        kalman_filter(self.systems(self.theta[history.place]), _observed(history), c, *history.spans, states)
        states[:, LEVEL] += _first_values(history)
        return states

    def forecast(self, history: History, origins: Tensor, steps: int) -> Tensor:
        c = self.observation(history)
        state = self.filter(history, c)[origins]
        transition = self.systems(self.theta[history.place]).transition[history.series[origins]]
        powers = transition[:, TREND, TREND] ** torch.arange(steps, device=c.device)[:, None]
        climb = transition[:, LEVEL, TREND] * state[:, TREND] * (powers.cumsum(0) - powers)  # (1 + φ + φ² + ...) trend
        return (c[history.spans.steps_from(origins, steps)] * state).sum(2) + climb

    def log_posterior(self, theta: Tensor, history: History, y: Tensor, c: Tensor) -> Tensor:
        """[candidates, series], less a constant, for θ [candidates, series, parameters].

        The variance of the noise, which scales all the others, takes its most likely value.
        """
        start, stop = history.spans
        spans = (each.repeat(len(theta)) for each in (start.maximum(stop - _FITTED_STEPS), stop))
        squares, log_variances, count = kalman_filter(self.systems(theta.flatten(0, 1)), y, c, *spans)
        noise = (squares / count.clamp(min=1)).clamp(min=1e-100)
        log_likelihood = -(count * noise.log() + log_variances) / 2
        log_prior = -((theta - self.prior_mean) / self.prior_spread)[..., self.free].square().sum(2) / 2
        return (log_likelihood.view_as(log_prior) + log_prior).nan_to_num(-math.inf)

    def search(self, history: History, rounds: int) -> Tensor:
        """Try a stride up and down in each parameter, and then all the strides that helped at once. Keep the best.

        A stride that did not help is halved. Returns each series' log posterior.
        """
        y = _observed(history)
        c = self.observation(history)
        theta, strides = self.theta[history.place], self.strides[history.place]  # [series, parameters]
        axes = torch.eye(theta.shape[1], dtype=theta.dtype, device=theta.device)[self.free, None]
        compass = torch.cat([0 * axes[:1], axes, -axes])
        for _ in range(rounds):
            candidates = theta + compass * strides
            scores = self.log_posterior(candidates, history, y, c)
            up, down = scores[1:].chunk(2)
            helped = up.maximum(down) > scores[0]
            direction = (axes * (up - down).sign().where(helped, 0)[..., None]).sum(0)
            together = (theta + direction * strides)[None]
            best, chosen = torch.cat([scores, self.log_posterior(together, history, y, c)]).max(0)
            theta.copy_(torch.cat([candidates, together]).take_along_dim(chosen[None, :, None], 0)[0])
            strides.copy_(strides.where(direction != 0, strides / 2))
        return best

    def variances(self) -> Mapping[str, Tensor]:
        """φ, and each variance over that of the noise, as [series, targets]."""
        named = dict(zip(Prior._fields, self.theta.unbind(2), strict=True))
        level, damping = named.pop("level"), named.pop("damping")
        variances = {"observation": (-level).sigmoid(), "level": level.sigmoid()} | {
            k: v.exp() for k, v in named.items()
        }
        return {"damping": damping.sigmoid()} | {f"variance.{name}": value for name, value in variances.items()}


def _first_values(history: History) -> Tensor:
    return history.y[history.spans.start[history.series]]


def _observed(history: History) -> Tensor:
    """The filter's first level is 0, so each series is measured from its first value."""
    return (history.y - _first_values(history)).where(history.known, math.nan)


class LinearDynamicalSystem(Forecaster[LinearDynamicalSystemSettings]):
    schema = LinearDynamicalSystemSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.system = StructuralSystem(self, "", Prior())
        self.log_posterior = self.keep_for_each_series("log_posterior")

    def start(self, train: Batch) -> None:
        self.system.start()

    def stages(self) -> Sequence[Stage]:
        return [Stage(self.learn, monitor=self._monitor, capturable=False)]

    def learn(self, batch: Batch) -> Phases:
        for history, _ in self.histories(self.data["train"]):
            self.log_posterior[history.place] = self.system.search(history, rounds=1)
            yield "search"

    def forecast(self, history: History, origins: Tensor, steps: int) -> Tensor:
        return self.system.forecast(history, origins, steps)

    def export(self) -> dict[str, Tensor]:
        return dict(self.system.variances())

    def views(self) -> Sequence[Showing]:
        return [*super().views(), views.level(self), views.season(self), views.variances(self)]

    def _monitor(self) -> Figures:
        return {"log_posterior": self.log_posterior.sum()}
