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
from reverie.engine.backend.feedback import Clamped
from reverie.engine.backend.recurrence import run_freely
from reverie.engine.caveats import Verdict
from reverie.engine.data.dataset import Split
from reverie.engine.data.layouts.series import SeriesEncoding, SeriesSplit
from reverie.engine.data.outcome import TRAINING_MEAN, Outcome
from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Showing, Work, finish
from reverie.engine.models.batch import Batch, to_array, to_tensor
from reverie.engine.models.sequence.task import LongSequenceTask, Sequences, evenly_spaced, means, steps_until
from reverie.engine.views import Curve, Line, View

if TYPE_CHECKING:
    from reverie.engine.models.sequence.model import SequenceModel

_ORIGINS = 100
"""A final backtest runs freely from this many places. One that is made while training has fewer."""
_FEW_ORIGINS = 24
_BASELINES = {"persistence": "persistence", "seasonal_naive": "the seasonal naive forecast"}


class Forecasting(LongSequenceTask):
    """At step t the model is given every column's value at t - 1, and the driving inputs at t."""

    def __init__(self, model: SequenceModel[Any], encoding: SeriesEncoding) -> None:
        super().__init__(model)
        self.encoding = encoding
        self.targets = encoding.targets
        self.transforms = [encoding.transforms[place] for place in encoding.targets]
        self.inputs = encoding.features
        self.outputs = self.fed_back = encoding.features - encoding.exogenous
        # The other columns are forecast only to be fed back, so together they count as much as a target.
        others = self.outputs - len(self.targets)
        importance = [1.0 if place in self.targets else 1 / others for place in range(self.outputs)]
        self._importance = torch.tensor(importance, dtype=model.dtype, device=model.device)

        def for_each_target(values: Sequence[float], dtype: torch.dtype = torch.float64) -> Tensor:
            return torch.tensor(values, dtype=dtype, device=model.device)

        self.scales = for_each_target([each.scale for each in self.transforms])
        self.differenced = for_each_target([each.differenced for each in self.transforms], torch.bool)
        self._logged = for_each_target([each.log for each in self.transforms], torch.bool)
        self._floors = for_each_target(np.where(encoding.non_negative, np.negative(encoding.mean), -np.inf).tolist())

    def window(self, split: Batch, ends: Tensor, length: int, last: int) -> Sequences:
        assert split.known is not None
        steps = steps_until(ends, length)
        past = split.x[(steps - 1).clamp(min=0), : self.fed_back] * (steps > 0)[..., None]
        inputs = torch.cat([past, self._exogenous(split, steps)], -1)
        scored = steps[length - last :]
        weights = (split.known[scored.clamp(min=0)] & (scored > 0)[..., None]) * self._importance
        return Sequences(inputs, split.x[scored.clamp(min=0), : self.fed_back], weights)

    def training_windows(self, ends: Tensor) -> Sequences:
        table, offsets = self._every_window
        found = table.index_select(0, (ends + offsets).view(-1)).view(len(offsets), len(ends), -1)
        inputs, targets, weights = found.split_with_sizes((self.inputs, self.outputs, self.outputs), 2)
        return Sequences(inputs, targets[-self.model.taught :], weights[-self.model.taught :])

    @cached_property
    def _every_window(self) -> tuple[Tensor, Tensor]:
        """The training split as one sequence, from a window before its start, and a window's offsets into it."""
        model = self.model
        length = model.rows + model.context - 1
        offsets = torch.arange(model.context, device=model.device)
        whole = self.window(model.data["train"], offsets[:1] + model.rows - 1, length, length)
        return torch.cat([whole.x, whole.targets, whole.weights], 2)[:, 0], offsets[:, None]

    def forecast(self, split: Batch, origins: Tensor, steps: int) -> Work[Tensor]:
        """The encoded targets [steps, origins, targets], with every output fed back as the next input."""
        model = self.model
        starts = []
        for some in origins.split(max(1, self.capacity // model.context)):
            starts.append(model.run(self.window(split, some, model.context, 0).x, last=1))
            yield "evaluating"
        z = torch.cat([z for z, _ in starts], 1)
        state = torch.cat([state for _, state in starts])
        # A net knows nothing of values far beyond any that it has met, and would feed on its own errors there.
        seen = split.x[: int(origins.max()), : self.fed_back].abs().cummax(0).values[origins - 1]
        feedback = Clamped((2 * seen).clamp_(min=4))
        path = z.new_empty(steps, len(origins), len(self.targets))
        for span in self.spans(steps, len(origins), longest=8192):
            exogenous = self._exogenous(split, steps_until(origins + span.stop, len(span)))
            x = torch.nn.functional.pad(exogenous, (self.fed_back, 0))
            z, state = run_freely(model, x, z, state, feedback)
            path[span.start : span.stop] = x[..., self.targets]
            yield "evaluating"
        return path

    def free_run_errors(self, split: Batch, origins: Tensor, steps: int) -> Work[tuple[Tensor, Tensor]]:
        """The errors of free runs, in the form that `levels` takes, and the step number of each."""
        path = yield from self.forecast(split, origins, steps)
        at = steps_until(origins + steps - 1, steps)
        errors = (path.double() - split.x[at][..., self.targets]) * self.scales
        return errors.cumsum(0).where(self.differenced, errors), at

    def levels(self, split: Batch, at: Tensor, errors: Tensor) -> Tensor:
        """Forecasts in the units of `split.y`: the truth plus their errors, in which trend and season cancel."""
        truth = _truth(split)[at].double()
        return (truth * errors.clamp(max=100).exp()).where(self._logged, truth + errors).clamp(min=self._floors)

    def next_levels(self, split: Batch, z: Tensor, steps: Tensor) -> Tensor:
        """`levels`, from the outputs of `one_step_ahead`."""
        at = steps.clamp(min=0)
        return self.levels(split, at, (z[..., self.targets].double() - split.x[at][..., self.targets]) * self.scales)

    def on_device(self, split: Split) -> Batch:
        """The levels keep double precision, as they hold an answer's digits."""
        assert split.y is not None
        model = self.model
        return replace(Batch.of(split, model.device, model.dtype), y=to_tensor(split.y, model.device, torch.float64))

    def outcome(self, given: Split) -> Outcome:
        """Each row's prediction from the rows before it in time. The first value has none."""
        assert isinstance(given, SeriesSplit)
        split = self.on_device(given)
        places = given.series.row_steps
        rows = places[places < len(given)] if given.weight is None else np.flatnonzero(given.weight)
        # A row with no time has the place -1, which is the spare one at the end.
        found = np.full((len(given) + 1, len(self.targets)), np.nan)
        truth = np.vstack([given.series.values[:, self.targets], found[-1:]])
        first = int(np.isnan(truth[:, 0]).argmin()) + 1 if given.weight is None else self.first_scored(split)
        if first < len(split):
            for z, _, steps in self.one_step_ahead(split, first):
                scored = steps >= first
                found[to_array(steps[scored])] = to_array(self.next_levels(split, z, steps)[scored])
        value = self.encoding.restore_target(found[rows])
        baselines = {name: values[rows] for name, values in self._naive_forecasts(truth, first).items()}
        return Outcome(value, truth=truth[rows], keys=given.keys, notes=given.notes, baselines=baselines)

    def _naive_forecasts(self, truth: Array, first: int) -> dict[str, Array]:
        """Of each step from `first` on, given the steps before it. The last known value fills in a missing one."""
        steps = np.arange(len(truth))[:, None]
        latest = np.maximum.accumulate(np.where(np.isnan(truth), 0, steps))
        filled = np.take_along_axis(truth, latest, 0)
        mean = np.broadcast_to(self.encoding.mean, truth.shape)
        filled = np.where(np.isnan(filled), mean, filled)
        forecasts = {_BASELINES["persistence"]: np.roll(filled, 1, 0)}
        if 0 < self.encoding.season <= first:
            forecasts[_BASELINES["seasonal_naive"]] = np.roll(filled, self.encoding.season, 0)
        if not self._logged.any():  # A series that grows in proportion is not centred.
            forecasts[TRAINING_MEAN] = mean
        return forecasts

    def backtest(self, split: Batch, count: int) -> Work[tuple[dict[str, Tensor], Tensor]]:
        """Squared errors [horizon, origins, targets] of the model and the baselines, and where the truth is known."""
        assert split.known is not None
        first = self.first_scored(split)
        horizon = self._horizon(split)
        season = self.encoding.season
        origins = evenly_spaced(first, len(split) - horizon, count, split.x)
        errors, at = yield from self.free_run_errors(split, origins, horizon)
        known = split.known[:, self.targets]
        y = _truth(split).double()
        latest = (torch.arange(len(y), device=y.device)[:, None] * known).cummax(0).values
        forecasts = {"backtest": self.levels(split, at, errors), "persistence": y.gather(0, latest[origins - 1])}
        if season and first >= season:
            forecasts["seasonal_naive"] = y[origins - season + (at - origins) % season]
        squares = {name: (forecast - y[at]).square().where(known[at], 0) for name, forecast in forecasts.items()}
        return squares, known[at]

    def first_scored(self, split: Batch) -> int:
        assert split.known is not None
        first = super().first_scored(split)
        if split.weight is None:
            first = max(first, min(self.encoding.season, len(split) // 2))
        return max(first, int(split.known[:, 0].int().argmax()) + 1)

    def measure(self, split: Batch, final: bool) -> Work[Figures]:
        assert split.known is not None
        first = self.first_scored(split)
        if not split.known[first:, 0].any():
            raise InputError("The series is too short to measure a forecast on.")
        rows = self.one_step_ahead(split, first, self.most_measured(split, final))
        metrics = yield from means(self._totals(split, *each) for each in rows)
        metrics["rmse"] = (metrics.pop("squares") / metrics.pop("targets")).sqrt()
        if final:
            truth = _truth(split)[first:].double().where(split.known[first:, self.targets], math.nan)
            std = (truth - truth.nanmean(0)).square().nanmean().sqrt()
            squares, known = yield from self.backtest(split, _ORIGINS)
            metrics |= {f"{name}_rmse": (each.sum() / known.sum()).sqrt() for name, each in squares.items()}
            if std > 0:
                metrics["nrmse"] = metrics["rmse"] / std
                if known[-1].any():
                    metrics["horizon_nrmse"] = (squares["backtest"][-1].sum() / known[-1].sum()).sqrt() / std
            metrics["horizon"] = std.new_tensor(len(known))
        return metrics

    def validation_error(self, split: Batch) -> float:
        """Both errors count, since a readout can be best one step ahead and yet fly off when it runs freely."""
        near = float(finish(self.measure(split, final=False))["rmse"])
        if self._horizon(split) == 1:
            return near
        squares, known = finish(self.backtest(split, _FEW_ORIGINS))
        far = float((squares["backtest"].sum() / known.sum().clamp(min=1)).sqrt())
        return math.sqrt(near * far) if far else near

    def remarks(self, by_split: Mapping[str, Figures]) -> list[str]:
        name, metrics = list(by_split.items())[-1]
        own = float(metrics["backtest_rmse"])
        others = {words: float(metrics[f"{key}_rmse"]) for key, words in _BASELINES.items() if f"{key}_rmse" in metrics}
        beside = " and ".join(f"{value:.4g} for {words}" for words, value in others.items())
        remarks = [
            f"Backtest on the {name} split, running freely for {int(metrics['horizon']):,} steps from rolling origins: "
            f"RMSE {own:.4g}, against {beside}."
        ]
        better = [words for words, value in others.items() if value <= own]
        if better:
            remarks.append(Verdict(f"The model does no better than {' or '.join(better)} in the backtest."))
        return remarks

    def views(self) -> Sequence[Showing]:
        return [
            Showing("forecast", self._forecast_view, caption="From the mark on, the net is fed only its own outputs."),
            Showing("backtest", self._backtest_view, caption="The error by steps ahead, from many origins."),
        ]

    def _exogenous(self, split: Batch, steps: Tensor) -> Tensor:
        return split.x[steps.clamp(0, len(split) - 1), self.fed_back :] * (steps >= 0)[..., None]

    def _horizon(self, split: Batch) -> int:
        return max(1, min(int(self.model.config.horizon), len(split) - self.first_scored(split)))

    def _totals(self, split: Batch, z: Tensor, batch: Sequences, steps: Tensor) -> Figures:
        errors = self.next_levels(split, z, steps) - _truth(split)[steps.clamp(min=0)]
        scored = batch.weights[..., self.targets]
        return batch.totals(z) | {"squares": errors.square().where(scored > 0, 0).sum(), "targets": scored.sum()}

    def _forecast_view(self) -> View:
        split = self.shown
        encoding = self.encoding
        assert split.known is not None
        steps = min(max(5 * self._horizon(split), 60), 300, len(split) - self.first_scored(split))
        origin = len(split) - steps if split.weight is None else self.first_scored(split)
        errors, at = finish(self.free_run_errors(split, torch.tensor([origin], device=split.x.device), steps))
        shown = slice(max(0, origin - max(steps // 3, 30)), origin + steps)
        truth = encoding.restore_target(to_array(_truth(split)[shown]))[:, 0]
        truth[~to_array(split.known[shown, 0])] = np.nan
        x = np.arange(shown.start, shown.stop) + 1.0
        label = "step"
        line = encoding.frequency
        is_even = line.unit in ("number", "month") and not line.closures
        if is_even and not (split is self.model.data.get("test") and split.weight is None):
            x = line.years(encoding.first_ordinal + (x - 1) * line.step)
            label = line.name
        free = encoding.restore_target(to_array(self.levels(split, at, errors)[:, 0]))[:, 0]
        lines = (Line("actual", x, truth), Line("forecast", x[-steps:], free))
        return Curve(lines, label, marks=((float(x[-steps]), "free run"),), y_label=encoding.names[0])

    def _backtest_view(self) -> View:
        squares, known = finish(self.backtest(self.shown, _FEW_ORIGINS))
        ahead = np.arange(1, len(known) + 1)
        names = {"backtest": "model", "seasonal_naive": "seasonal naive"}
        errors = {name: to_array((each.sum((1, 2)) / known.sum((1, 2))).sqrt()) for name, each in squares.items()}
        lines = tuple(Line(names.get(name, name), ahead, rmse) for name, rmse in errors.items())
        return Curve(lines, "steps ahead", y_label="rmse")


def _truth(split: Batch) -> Tensor:
    """[steps, targets]"""
    return split.target.reshape(len(split), -1)
