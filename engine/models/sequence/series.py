"""The task of forecasting a series: one step ahead to learn, and running freely on its own outputs to be judged."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.feedback import Bounded
from reverie.engine.caveats import Verdict
from reverie.engine.data.dataset import Split
from reverie.engine.data.layouts.series import SeriesEncoding, Stretch
from reverie.engine.data.outcome import TRAINING_MEAN, Outcome
from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Showing, Work, finish
from reverie.engine.models.batch import Batch, to_array, to_tensor
from reverie.engine.models.sequence.tasks import Episodes, Stream, evenly, means, steps_until
from reverie.engine.views import Curve, Line, View

if TYPE_CHECKING:
    from reverie.engine.models.sequence.base import SequenceModel

ORIGINS, _FEW_ORIGINS = 100, 24
"""Of a backtest at the end, and while training."""
_BASELINES = {"persistence": "persistence", "seasonal_naive": "the seasonal naive forecast"}


class Series(Stream):
    """At step t the model is given every column's value at t - 1, and the driving inputs at t."""

    def __init__(self, model: SequenceModel[Any], encoding: SeriesEncoding) -> None:
        super().__init__(model)
        self.coding = encoding
        self.targets = encoding.targets
        self.adjustments = [encoding.adjustments[place] for place in encoding.targets]
        self.inputs = encoding.features
        self.outputs = self.fed_back = encoding.features - encoding.drivers
        # The other columns are forecast only to be fed back, so together they count as much as a target.
        others = self.outputs - len(self.targets)
        importance = [1.0 if place in self.targets else 1 / others for place in range(self.outputs)]
        self._importance = torch.tensor(importance, dtype=model.dtype, device=model.device)

        def for_each_target(values: Sequence[float], dtype: torch.dtype = torch.float64) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=model.device)

        self.scales = for_each_target([each.scale for each in self.adjustments])
        self.differenced = for_each_target([each.differenced for each in self.adjustments], torch.bool)
        self._logged = for_each_target([each.log for each in self.adjustments], torch.bool)
        self._floors = for_each_target(np.where(encoding.positive, np.negative(encoding.centre), -np.inf).tolist())

    def window(self, part: Batch, ends: Tensor, length: int, last: int) -> Episodes:
        assert part.known is not None
        steps, fed = steps_until(ends, length), self.fed_back
        past = part.x[(steps - 1).clamp(min=0), :fed] * (steps > 0)[..., None]
        inputs = torch.cat([past, self._drivers(part, steps)], -1)
        scored = steps[length - last :]
        weights = (part.known[scored.clamp(min=0)] & (scored > 0)[..., None]) * self._importance
        return Episodes(inputs, part.x[scored.clamp(min=0), :fed], weights)

    def taught(self, ends: Tensor) -> Episodes:
        table, offsets = self._every_window
        found = table.index_select(0, (ends + offsets).view(-1)).view(len(offsets), len(ends), -1)
        inputs, targets, weights = found.split_with_sizes((self.inputs, self.outputs, self.outputs), 2)
        return Episodes(inputs, targets[-self.model.taught :], weights[-self.model.taught :])

    @cached_property
    def _every_window(self) -> tuple[Tensor, Tensor]:
        """The training part as one episode, from a window before its start, and a window's offsets into it."""
        model, length = self.model, self.model.rows + self.model.memory - 1
        offsets = torch.arange(model.memory, device=model.device)
        whole = self.window(model.data["train"], offsets[:1] + model.rows - 1, length, length)
        return torch.cat([whole.inputs, whole.targets, whole.weights], 2)[:, 0], offsets[:, None]

    def run_freely(self, part: Batch, origins: Tensor, steps: int) -> Work[Tensor]:
        """The coded targets [steps, origins, targets], with every output fed back as the next input."""
        model, starts = self.model, []
        for some in origins.split(max(1, self.room // model.memory)):
            starts.append(model.run(self.window(part, some, model.memory, 0).inputs, None, 1))
            yield "evaluating"
        z, state = torch.cat([z for z, _ in starts], 1), torch.cat([state for _, state in starts])
        # A net knows nothing of values far beyond any that it has met, and would feed on its own errors there.
        seen = part.x[: int(origins.max()), : self.fed_back].abs().cummax(0).values[origins - 1]
        feedback, path = Bounded((2 * seen).clamp_(min=4)), z.new_empty(steps, len(origins), len(self.targets))
        for spell in self.spells(steps, len(origins)):
            drivers = self._drivers(part, steps_until(origins + spell.stop, len(spell)))
            x = torch.nn.functional.pad(drivers, (self.fed_back, 0))
            z, state = model.run_on(x, z, state, feedback)
            path[spell.start : spell.stop] = x[..., self.targets]
            yield "evaluating"
        return path

    def departures(self, part: Batch, origins: Tensor, steps: int) -> Work[tuple[Tensor, Tensor]]:
        """How far free runs stray from the part's targets, as `levels` takes it, and the step numbers of each."""
        path = yield from self.run_freely(part, origins, steps)
        at = steps_until(origins + steps - 1, steps)
        strayed = (path.double() - part.x[at][..., self.targets]) * self.scales
        return strayed.cumsum(0).where(self.differenced, strayed), at

    def levels(self, part: Batch, at: Tensor, strayed: Tensor) -> Tensor:
        """Forecasts in the units of `part.y`. Trend and season are the same for forecast and truth, so they cancel."""
        truth = _truth(part)[at].double()
        return (truth * strayed.clamp(max=100).exp()).where(self._logged, truth + strayed).clamp(min=self._floors)

    def next_levels(self, part: Batch, z: Tensor, steps: Tensor) -> Tensor:
        """`levels`, from the outputs of `one_step`."""
        at = steps.clamp(min=0)
        return self.levels(part, at, (z[..., self.targets].double() - part.x[at][..., self.targets]) * self.scales)

    def batch(self, part: Split) -> Batch:
        """The levels keep double precision, as they hold an answer's digits."""
        assert part.y is not None
        model = self.model
        return replace(Batch.of(part, model.device, model.dtype), y=to_tensor(part.y, model.device, torch.float64))

    def outcome(self, given: Split) -> Outcome:
        """Each row's prediction from the rows before it in time. The first value has none."""
        assert isinstance(given, Stretch)
        part, places = self.batch(given), given.history.places
        rows = places[places < len(given)] if given.weight is None else np.flatnonzero(given.weight)
        # A row with no time has the place -1, which is the spare one at the end.
        found = np.full((len(given) + 1, len(self.targets)), np.nan)
        truth = np.vstack([given.history.values[:, self.targets], found[-1:]])
        first = int(np.isnan(truth[:, 0]).argmin()) + 1 if given.weight is None else self.first_scored(part)
        for z, _, steps in self.one_step(part, first) if first < len(part) else ():
            found[to_array(steps[steps >= first])] = to_array(self.next_levels(part, z, steps)[steps >= first])
        value = self.coding.restore_target(found[rows])
        baselines = {name: values[rows] for name, values in self._trivial_forecasts(truth, first).items()}
        return Outcome(value, truth=truth[rows], keys=given.keys, notes=given.notes, baselines=baselines)

    def _trivial_forecasts(self, truth: Array, first: int) -> dict[str, Array]:
        """Of each step from `first` on, given the steps before it. A gap stands for the last value before it."""
        steps = np.arange(len(truth))[:, None]
        latest = np.maximum.accumulate(np.where(np.isnan(truth), 0, steps))
        filled = np.take_along_axis(truth, latest, 0)
        mean = np.broadcast_to(self.coding.centre, truth.shape)
        filled = np.where(np.isnan(filled), mean, filled)
        forecasts = {_BASELINES["persistence"]: np.roll(filled, 1, 0)}
        if 0 < self.coding.season <= first:
            forecasts[_BASELINES["seasonal_naive"]] = np.roll(filled, self.coding.season, 0)
        if not self._logged.any():  # A series that grows in proportion is not centred.
            forecasts[TRAINING_MEAN] = mean
        return forecasts

    def backtest(self, part: Batch, count: int) -> Work[tuple[dict[str, Tensor], Tensor]]:
        """Squared errors [horizon, origins, targets] of the model and the baselines, and where the truth is known."""
        assert part.known is not None
        first, horizon, season = self.first_scored(part), self._horizon(part), self.coding.season
        origins = evenly(first, len(part) - horizon, count, part.x)
        strayed, at = yield from self.departures(part, origins, horizon)
        known, y = part.known[:, self.targets], _truth(part).double()
        latest = (torch.arange(len(y), device=y.device)[:, None] * known).cummax(0).values
        forecasts = {"backtest": self.levels(part, at, strayed), "persistence": y.gather(0, latest[origins - 1])}
        if season and first >= season:
            forecasts["seasonal_naive"] = y[origins - season + (at - origins) % season]
        squares = {name: (forecast - y[at]).square().where(known[at], 0) for name, forecast in forecasts.items()}
        return squares, known[at]

    def first_scored(self, part: Batch) -> int:
        assert part.known is not None
        first = super().first_scored(part)
        if part.weight is None:
            first = max(first, min(self.coding.season, len(part) // 2))
        return max(first, int(part.known[:, 0].int().argmax()) + 1)

    def measure(self, part: Batch, final: bool) -> Work[Figures]:
        assert part.known is not None
        first = self.first_scored(part)
        if not part.known[first:, 0].any():
            raise InputError("The series is too short to measure a forecast on.")
        rows = self.one_step(part, first, self.most(part, final))
        figures = yield from means(self._totals(part, *each) for each in rows)
        figures["rmse"] = (figures.pop("squares") / figures.pop("targets")).sqrt()
        if final:
            truth = _truth(part)[first:].double().where(part.known[first:, self.targets], math.nan)
            deviation = (truth - truth.nanmean(0)).square().nanmean().sqrt()
            squares, known = yield from self.backtest(part, ORIGINS)
            figures |= {f"{name}_rmse": (each.sum() / known.sum()).sqrt() for name, each in squares.items()}
            if deviation > 0:
                figures["nrmse"] = figures["rmse"] / deviation
                if known[-1].any():
                    figures["horizon_nrmse"] = (squares["backtest"][-1].sum() / known[-1].sum()).sqrt() / deviation
            figures["horizon"] = deviation.new_tensor(len(known))
        return figures

    def badness(self, part: Batch) -> float:
        """Both errors count, since a readout can be best one step ahead and yet fly off when it runs freely."""
        near = float(finish(self.measure(part, final=False))["rmse"])
        if self._horizon(part) == 1:
            return near
        squares, known = finish(self.backtest(part, _FEW_ORIGINS))
        return math.sqrt(near * (float((squares["backtest"].sum() / known.sum().clamp(min=1)).sqrt()) or near))

    def remarks(self, measured: Mapping[str, Figures]) -> list[str]:
        name, figures = list(measured.items())[-1]
        own = float(figures["backtest_rmse"])
        others = {words: float(figures[f"{key}_rmse"]) for key, words in _BASELINES.items() if f"{key}_rmse" in figures}
        beside = " and ".join(f"{value:.4g} for {words}" for words, value in others.items())
        remarks = [
            f"Backtest on the {name} part, running freely for {int(figures['horizon']):,} steps from rolling origins: "
            f"RMSE {own:.4g}, against {beside}."
        ]
        if better := [words for words, value in others.items() if value <= own]:
            remarks.append(Verdict(f"The model does no better than {' or '.join(better)} in the backtest."))
        return remarks

    def views(self) -> Sequence[Showing]:
        return [
            Showing("forecast", self._forecast, caption="From the mark on, the net is fed only its own outputs."),
            Showing("backtest", self._by_horizon, caption="The error grows with the steps ahead, from many origins."),
        ]

    def _drivers(self, part: Batch, steps: Tensor) -> Tensor:
        return part.x[steps.clamp(0, len(part) - 1), self.fed_back :] * (steps >= 0)[..., None]

    def _horizon(self, part: Batch) -> int:
        return max(1, min(int(self.model.config.horizon), len(part) - self.first_scored(part)))

    def _totals(self, part: Batch, z: Tensor, episodes: Episodes, steps: Tensor) -> Figures:
        errors = self.next_levels(part, z, steps) - _truth(part)[steps.clamp(min=0)]
        scored = episodes.weights[..., self.targets]
        return episodes.totals(z) | {"squares": errors.square().where(scored > 0, 0).sum(), "targets": scored.sum()}

    def _forecast(self) -> View:
        part, encoding = self.shown, self.coding
        assert part.known is not None
        steps = min(max(5 * self._horizon(part), 60), 300, len(part) - self.first_scored(part))
        origin = len(part) - steps if part.weight is None else self.first_scored(part)
        strayed, at = finish(self.departures(part, torch.tensor([origin], device=part.x.device), steps))
        shown = slice(max(0, origin - max(steps // 3, 30)), origin + steps)
        truth = encoding.restore_target(to_array(_truth(part)[shown]))[:, 0]
        truth[~to_array(part.known[shown, 0])] = np.nan
        x, label = np.arange(shown.start, shown.stop) + 1.0, "step"
        line = encoding.timeline
        is_even = line.unit in ("number", "month") and not line.closures
        if is_even and not (part is self.model.data.get("test") and part.weight is None):
            x, label = line.years(encoding.first_tick + (x - 1) * line.step), line.name
        free = encoding.restore_target(to_array(self.levels(part, at, strayed)[:, 0]))[:, 0]
        lines = (Line(encoding.names[0], x, truth), Line("forecast", x[-steps:], free))
        return Curve(lines, label, marks=((float(x[-steps]), "free run"),))

    def _by_horizon(self) -> View:
        squares, known = finish(self.backtest(self.shown, _FEW_ORIGINS))
        ahead, names = np.arange(1, len(known) + 1), {"backtest": "model", "seasonal_naive": "seasonal naive"}
        errors = {name: to_array((each.sum((1, 2)) / known.sum((1, 2))).sqrt()) for name, each in squares.items()}
        return Curve(tuple(Line(names.get(name, name), ahead, rmse) for name, rmse in errors.items()), "steps ahead")


def _truth(part: Batch) -> Tensor:
    """[steps, targets]"""
    return part.target.reshape(len(part), -1)
