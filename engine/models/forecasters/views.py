"""Views of a forecaster's insides, on the longest training series."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.views import Bars, Curve, Line, View

if TYPE_CHECKING:
    from reverie.engine.models.forecasters.auto_forecast import AutoForecast
    from reverie.engine.models.forecasters.linear_dynamical_system import LinearDynamicalSystem
    from reverie.engine.models.forecasters.model import Forecaster

_SHOWN_STEPS = 120


def level(model: LinearDynamicalSystem) -> Showing:
    def build() -> View:
        history, number = model.shown_history()
        states = model.system.filter(history, model.system.observation(history))
        actual = history.y.where(history.known, torch.nan)
        transform = model.task.members[number].transforms[0]
        lines = {"actual": actual, "level": states[:, 0]}
        unscaled = {name: values * transform.scale + transform.offset for name, values in lines.items()}
        return _over_time(model, number, {k: v.exp() if transform.log else v for k, v in unscaled.items()})

    return Showing("level", build, caption="The hidden level, as the filter infers it from the steps before.")


def season(model: LinearDynamicalSystem) -> Showing:
    def build() -> View:
        history, number = model.shown_history()
        c = model.system.observation(history)
        states = model.system.filter(history, c)
        transform = model.task.members[number].transforms[0]
        terms = (c * states)[:, 2:] * transform.scale
        waves = model.system.waves
        lines = {"season": terms[:, :waves].sum(1), "trend a step": states[:, 1] * transform.scale}
        if model.system.inputs:
            lines["inputs"] = terms[:, waves:].sum(1)
        return _over_time(model, number, lines, "added to the logarithm" if transform.log else "added to the level")

    return Showing("season", build, caption="The rest of the hidden state. The season's shape may change slowly.")


def variances(model: LinearDynamicalSystem) -> Showing:
    def build() -> View:
        names = ("observation", "level", "trend", "season")[: 4 if model.system.waves else 3]
        found = model.system.variances()
        medians = [float(found[f"variance.{name}"].median()) for name in names]
        return Bars(names, np.array(medians), log=True, value_label="relative variance")

    caption = "Where the noise enters. The more of it moves the level, the sooner the filter forgets the past."
    return Showing("variances", build, "weights", caption)


def members(model: AutoForecast, names: tuple[str, ...]) -> Showing:
    def build() -> View:
        history, number = model.shown_history()
        steps = min(max(2 * model.task.season, 12), _SHOWN_STEPS // 2, len(history.y) // 3)
        origin = len(history.y) - steps
        forecasts = model.member_forecasts(history, torch.tensor([origin], device=model.device), steps)[..., 0]
        actual = model.decoded(history).y.where(history.known, torch.nan)[-2 * steps :]
        x, label = _axis(model, number, len(history.y), len(actual))
        lines = [Line(name, x[-steps:], values) for name, values in zip(names, to_array(forecasts), strict=True)]
        return Curve((Line("actual", x, to_array(actual)), *lines), label, y_label=model.coding.target_names[0])

    return Showing("members", build, caption="Each forecaster over the last training steps, before they are averaged.")


def weights(model: AutoForecast, names: tuple[str, ...]) -> Showing:
    def build() -> View:
        return Bars(names, to_array(model.weights.mean((0, 1))), value_label="weight")

    return Showing("weights", build, "weights", "Each forecaster's share of the average, from its backtest.")


def _axis(model: Forecaster[Any], series: int, stop: int, count: int) -> tuple[Array, str]:
    return model.task.time_axis(model.data["train"], series, np.arange(stop - count, stop))


def _over_time(model: Forecaster[Any], series: int, lines: dict[str, Tensor], y_label: str = "") -> Curve:
    """The latest steps of each line."""
    length = len(next(iter(lines.values())))
    x, label = _axis(model, series, length, min(length, _SHOWN_STEPS))
    drawn = tuple(Line(name, x, to_array(values[-len(x) :])) for name, values in lines.items())
    return Curve(drawn, label, y_label=y_label or model.coding.target_names[0])
