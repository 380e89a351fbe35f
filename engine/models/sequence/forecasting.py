"""The task of forecasting one series or many: how any forecaster is measured, one step ahead and in backtests.

A forecast starts at an origin, which is the first step that it is not given. Tensors of forecasts are
[steps, origins, targets], and `at` holds their step numbers.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.sums import add_at
from reverie.engine.caveats import Verdict
from reverie.engine.data.dataset import Encoding, Split
from reverie.engine.data.layouts.series import SeriesEncoding, SeriesSplit, require_target
from reverie.engine.data.outcome import TRAINING_MEAN, Outcome
from reverie.engine.errors import InputError
from reverie.engine.intervals import Z95
from reverie.engine.models.base import Figures, Model, Showing, Work, finish
from reverie.engine.models.batch import Batch, to_array, to_tensor
from reverie.engine.models.sequence.spans import Spans, is_inside
from reverie.engine.models.sequence.task import means, most_measured, shown_split
from reverie.engine.views import Curve, Line, View

_ORIGINS = 100
"""A final backtest runs freely from this many places. One that is made while training has fewer."""
_FEW_ORIGINS = 24
_FULLY_TESTED_SERIES = 50
"""More series than this share the origins of so many."""
_BASELINES = {"persistence": "persistence", "seasonal_naive": "the seasonal naive forecast"}


class OneStep(NamedTuple):
    """Some forecasts of one step ahead. Any whose step is not scored is to be ignored."""

    z: Tensor  # [steps, rows, targets], encoded
    at: Tensor  # [steps, rows]
    totals: Figures
    """The "loss" summed over the scored values, and their "weight"."""


class Forecasting(ABC):
    """Its tensors of constants are [series, targets]."""

    backtest_share = 0.0
    """The share of a series, from its end, on which the model's errors are fair even where it was trained."""
    backtests_to_the_end = False
    """Whether the backtests of an interval also start from the last steps, and so are cut short there."""

    def __init__(self, model: Model[Any], encoding: Encoding) -> None:
        self.model = model
        self.members = cast(SeriesEncoding, encoding).members
        """The encoding of each series."""
        self.targets = self.members[0].targets
        self.season = self.members[0].season
        transforms = [[member.transforms[place] for place in self.targets] for member in self.members]

        def from_transforms(name: str, dtype: torch.dtype) -> Tensor:
            values = [[getattr(transform, name) for transform in own] for own in transforms]
            return torch.tensor(values, dtype=dtype, device=model.device)

        self.scales = from_transforms("scale", torch.float64)
        self.offsets = from_transforms("offset", torch.float64)
        self.logged = from_transforms("log", torch.bool)
        self.wanders = from_transforms("differenced", torch.bool)
        self._differenced = from_transforms("gives_changes", torch.bool)
        self.means = np.array([member.mean for member in self.members])
        """What the levels in a split's `y` lack."""
        self.non_negative = np.array([member.non_negative for member in self.members])
        self._floors = to_tensor(np.where(self.non_negative, -self.means, -np.inf), model.device, torch.float64)

    @property
    @abstractmethod
    def context(self) -> int:
        """The steps of its past that the model needs."""

    @abstractmethod
    def forecast(self, split: Batch, origins: Tensor, steps: int) -> Work[Tensor]:
        """The encoded targets, from the steps before each origin and the inputs after it. The origins ascend."""

    @abstractmethod
    def predict_each_step(self, split: Batch, most: int) -> Iterator[OneStep]:
        """For every scored step or, with `most`, an even sample of them."""

    def errors_in_margin(self, values: Tensor, separate: Tensor) -> Tensor:
        """Half a 95% interval over the RMSE of a backtest with so many values and runs: Student's t, roughly."""
        return Z95 + 3 / separate

    def free_run_errors(self, split: Batch, origins: Tensor, steps: int) -> Work[tuple[Tensor, Tensor]]:
        """The errors of forecasts, in the form that `levels` takes, and the step number of each."""
        path = yield from self.forecast(split, origins, steps)
        whole = Spans.of(split)
        series = whole.holding(origins)
        at = whole.steps_from(origins, steps)
        errors = (path.double() - split.x[:, self.targets][at]) * self.scales[series]
        return errors.cumsum(0).where(self._differenced[series], errors), at

    def known_at(self, split: Batch, at: Tensor) -> Tensor:
        """Which forecasts have a true value. One that has run past the end of its series has none."""
        assert split.known is not None
        return split.known[:, self.targets][at] & is_inside(at)[..., None]

    def levels(self, split: Batch, at: Tensor, errors: Tensor) -> Tensor:
        """Forecasts in the units of `split.y`: the truth plus their errors, in which trend and season cancel."""
        series = Spans.of(split).holding(at[-1])
        truth = _truth(split)[at].double()
        levels = (truth * errors.clamp(max=100).exp()).where(self.logged[series], truth + errors)
        return levels.maximum(self._floors[series])

    def next_levels(self, split: Batch, found: OneStep) -> Tensor:
        series = Spans.of(split).holding(found.at[-1])
        errors = (found.z.double() - split.x[found.at][..., self.targets]) * self.scales[series]
        return self.levels(split, found.at, errors)

    def on_device(self, split: Split) -> Batch:
        """The levels keep double precision, as they hold an answer's digits."""
        assert split.y is not None
        model = self.model
        return replace(Batch.of(split, model.device, model.dtype), y=to_tensor(split.y, model.device, torch.float64))

    def scored_spans(self, split: Batch) -> Spans:
        """The steps that are the split's own, and that come after some of their series' past."""
        assert split.known is not None
        whole = Spans.of(split)
        if split.weight is None:
            first = whole.start + (whole.lengths // 2).clamp(max=max(self.context, self.season))
        else:
            first = whole.stop - whole.sums(split.weight > 0)
        return Spans(first.maximum(self.first_values(split) + 1).minimum(whole.stop), whole.stop)

    def first_values(self, split: Batch) -> Tensor:
        """The step of each series' first value."""
        assert split.known is not None
        steps = torch.nn.functional.pad(split.known[:, 0].nonzero()[:, 0], (0, 1), value=len(split))
        return steps[torch.searchsorted(steps, Spans.of(split).start.contiguous())]

    def outcome(self, given: Split) -> Outcome:
        """Each row's prediction from the rows before it in time. The first value has none."""
        parts, rows = cast(SeriesSplit, given).parts, cast(SeriesSplit, given).answered
        require_target(given)
        split = self.on_device(given)
        if given.weight is None:
            split = replace(split, weight=torch.ones_like(split.x[:, 0]))
        scored = self.scored_spans(split)
        # A row with no time has the place -1, which is the spare one at the end.
        found = np.full((len(given) + 1, len(self.targets)), np.nan)
        truth = np.vstack([*(part.series.values[: len(part), self.targets] for part in parts if part), found[-1:]])
        for each in self.predict_each_step(split, most=0) if scored.lengths.any() else ():
            is_scored = each.at >= scored.start[scored.holding(each.at[-1])]
            found[to_array(each.at[is_scored])] = to_array(self.next_levels(split, each)[is_scored])
        whole = Spans.of(split)
        series = to_array(whole.holding(torch.arange(len(truth), device=split.x.device)))
        positions = np.arange(len(truth)) - to_array(whole.start)[series]
        has_seasonal = 0 < self.season <= int((scored.start - whole.start).max())
        baselines = self._naive_forecasts(truth, self.means[series], positions, has_seasonal)
        baselines = {name: values[rows] for name, values in baselines.items()}
        value = (found + self.means[series])[rows]
        return Outcome(value, truth=truth[rows], keys=given.keys, notes=given.notes, baselines=baselines)

    def _naive_forecasts(self, truth: Array, mean: Array, positions: Array, has_seasonal: bool) -> dict[str, Array]:
        """Of each step, given the steps before it. The last known value fills in a missing one."""
        steps = np.arange(len(truth))[:, None]
        latest = np.maximum.accumulate(np.where(np.isnan(truth), steps - positions[:, None], steps))
        filled = np.take_along_axis(truth, latest, 0)
        filled = np.where(np.isnan(filled), mean, filled)
        last = np.roll(filled, 1, 0)
        forecasts = {_BASELINES["persistence"]: last}
        if has_seasonal:
            seasonal = np.where(positions[:, None] >= self.season, np.roll(filled, self.season, 0), last)
            forecasts[_BASELINES["seasonal_naive"]] = seasonal
        if not self.logged.any():  # A series that grows in proportion is not centred.
            forecasts[TRAINING_MEAN] = mean
        return forecasts

    def backtest(self, split: Batch, count: int) -> Work[tuple[dict[str, Tensor], Tensor, Tensor]]:
        """The squared errors of the model and the baselines, where the truth is known, and each origin's series."""
        assert split.known is not None
        scored = self.scored_spans(split)
        horizon = self._horizon(scored)
        last_origins = (scored.stop - horizon).maximum(scored.start).minimum(scored.stop - 1)
        count = min(count, max(2, count * _FULLY_TESTED_SERIES // len(self.members)))
        origins = Spans(scored.start, last_origins + 1).evenly_spaced(count)
        errors, at = yield from self.free_run_errors(split, origins, horizon)
        series = scored.holding(origins)
        y = _truth(split).double()
        latest = (torch.arange(len(y), device=y.device)[:, None] * split.known[:, self.targets]).cummax(0).values
        forecasts = {"backtest": self.levels(split, at, errors), "persistence": y.gather(0, latest[origins - 1])}
        starts = Spans.of(split).start
        if 0 < self.season <= (scored.start - starts).max():
            seasonal = y[(origins - self.season + (at - origins) % self.season).clamp(min=0)]
            has_season = (origins - starts[series] >= self.season)[:, None]
            forecasts["seasonal_naive"] = seasonal.where(has_season, forecasts["persistence"])
        known = self.known_at(split, at)
        return {name: (each - y[at]).square().where(known, 0) for name, each in forecasts.items()}, known, series

    def measure(self, split: Batch, final: bool) -> Work[Figures]:
        assert split.known is not None
        scored = self.scored_spans(split)
        if not scored.sums(split.known[:, 0]).any():
            raise InputError("The series is too short to measure a forecast on.")
        pieces = self.predict_each_step(split, most_measured(self.model, split, final))
        metrics = yield from means(self._totals(split, scored, each) for each in pieces)
        metrics["rmse"] = (metrics.pop("squares") / metrics.pop("targets")).sqrt()
        if final:
            std = self._standard_deviation(split, scored)
            squares, known, _ = yield from self.backtest(split, _ORIGINS)
            metrics |= {f"{name}_rmse": (each.sum() / known.sum()).sqrt() for name, each in squares.items()}
            if std > 0:
                metrics["nrmse"] = metrics["rmse"] / std
                if known[-1].any():
                    metrics["horizon_nrmse"] = (squares["backtest"][-1].sum() / known[-1].sum()).sqrt() / std
            metrics["horizon"] = std.new_tensor(len(known))
        return metrics

    def validation_error(self, split: Batch) -> float:
        """Both errors count, since a readout can be best one step ahead and yet fly off when it runs freely."""
        if len(self.members) > 1:
            return self._error_over_naive(split)
        near = float(finish(self.measure(split, final=False))["rmse"])
        if self._horizon(self.scored_spans(split)) == 1:
            return near
        squares, known, _ = finish(self.backtest(split, _FEW_ORIGINS))
        far = float((squares["backtest"].sum() / known.sum().clamp(min=1)).sqrt())
        return math.sqrt(near * far) if far else near

    def _error_over_naive(self, split: Batch) -> float:
        """The geometric mean of each series' backtest error over that of persistence, so that small series count."""
        squares, _, series = finish(self.backtest(split, _FEW_ORIGINS))
        own, naive = (
            add_at(self.scales.new_zeros(len(self.members)), series, squares[name].sum((0, 2)))
            for name in ("backtest", "persistence")
        )
        return float((own / naive)[naive > 0].clamp(min=1e-12).log().mean().div(2).exp())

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
        which = "" if len(self.members) == 1 else " This is the longest series."
        return [
            Showing("forecast", self._forecast_view, caption=f"From the mark on, it is given no true value.{which}"),
            Showing("backtest", self._backtest_view, caption="The error by steps ahead, from many origins."),
        ]

    def time_axis(self, split: Batch, series: int, steps: Array) -> tuple[Array, str]:
        """Where to plot these steps of a series, and the name of that axis."""
        encoding = self.members[series]
        line = encoding.frequency
        stands_alone = split is self.model.data.get("test") and split.weight is None
        if line.unit in ("number", "month") and not line.closures and not stands_alone:
            return line.years(encoding.first_ordinal + steps * line.step), line.name
        return steps + 1.0, "step"

    def _horizon(self, scored: Spans) -> int:
        return max(1, min(int(self.model.config.horizon), int(scored.lengths.max())))

    def _totals(self, split: Batch, scored: Spans, found: OneStep) -> Figures:
        assert split.known is not None
        errors = self.next_levels(split, found) - _truth(split)[found.at]
        is_scored = found.at >= scored.start[scored.holding(found.at[-1])]
        known = split.known[found.at][..., self.targets] & is_scored[..., None]
        return found.totals | {"squares": errors.square().where(known, 0).sum(), "targets": known.sum()}

    def _standard_deviation(self, split: Batch, scored: Spans) -> Tensor:
        """Of the scored values, each about the mean of its series."""
        assert split.known is not None
        steps = torch.arange(len(split), device=split.x.device)
        series = scored.holding(steps)
        known = split.known[:, self.targets] & (steps >= scored.start[series])[:, None]
        # Less one of its own values, a constant series is exactly 0.
        y = _truth(split).double()
        truth = (y - y[scored.stop[series] - 1]).where(known, 0)
        centred = truth - (scored.sums(truth) / scored.sums(known))[series]
        return centred[known].square().mean().sqrt()

    def _shown_stretch(self, split: Batch) -> tuple[int, slice, int, Array, str]:
        """The longest series, the steps of it that are drawn, the first to run freely, and their axis with its name."""
        scored = self.scored_spans(split)
        number = int(scored.lengths.argmax())
        start, first, stop = (int(each[number]) for each in (Spans.of(split).start, *scored))
        steps = min(max(5 * self._horizon(scored), 60), 300, stop - first)
        origin = stop - steps if split.weight is None else first
        shown = slice(max(start, origin - max(steps // 3, 30)), origin + steps)
        return number, shown, origin, *self.time_axis(split, number, np.arange(shown.start, shown.stop) - start)

    def drive_view(self) -> View:
        split = shown_split(self.model)
        number, shown, _, x, label = self._shown_stretch(split)
        inputs = to_array(split.x[shown, self.members[number].endogenous :][:, :4])
        return Curve(
            tuple(Line(f"input {n + 1}", x, each) for n, each in enumerate(inputs.T)), label, y_label="standardised"
        )

    def _forecast_view(self) -> View:
        split = shown_split(self.model)
        assert split.known is not None
        number, shown, origin, x, label = self._shown_stretch(split)
        encoding = self.members[number]
        steps = shown.stop - origin
        errors, at = finish(self.free_run_errors(split, torch.tensor([origin], device=split.x.device), steps))
        truth = encoding.restore_target(to_array(_truth(split)[shown]))[:, 0]
        truth[~to_array(split.known[shown, 0])] = np.nan
        free = encoding.restore_target(to_array(self.levels(split, at, errors)[:, 0]))[:, 0]
        lines = (Line("actual", x, truth), Line("forecast", x[-steps:], free))
        return Curve(lines, label, marks=((float(x[-steps]), "free run"),), y_label=encoding.names[0])

    def _backtest_view(self) -> View:
        squares, known, _ = finish(self.backtest(shown_split(self.model), _FEW_ORIGINS))
        ahead = np.arange(1, len(known) + 1)
        names = {"backtest": "model", "seasonal_naive": "seasonal naive"}
        errors = {name: to_array((each.sum((1, 2)) / known.sum((1, 2))).sqrt()) for name, each in squares.items()}
        lines = tuple(Line(names.get(name, name), ahead, rmse) for name, rmse in errors.items())
        return Curve(lines, "steps ahead", y_label="rmse")


def _truth(split: Batch) -> Tensor:
    """[steps, targets]"""
    return split.target.reshape(len(split), -1)
