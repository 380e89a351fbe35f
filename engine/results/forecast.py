"""Continues a series from its last value, with an interval measured by backtests."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Dataset
from reverie.engine.data.layouts.series import SeriesEncoding, SeriesSplit
from reverie.engine.data.outcome import Outcome
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError
from reverie.engine.intervals import Z95
from reverie.engine.models.base import Model, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.forecasting import Forecasting
from reverie.engine.models.sequence.task import evenly_spaced
from reverie.engine.results.answers import Answer, predicted

MOST_STEPS = 100_000
_ORIGINS = 200
_LONGEST_BACKTEST = 1000


def forecast(
    model: Model[Any], steps: int, data: Any, own_data: Callable[[], Dataset], backtest: Model[Any] | None
) -> Answer:
    """From the end of `data`, or else of the run's own data with its held-out splits.

    The interval, which takes most of the time, is given only with a `backtest`: the model from before any refit. A
    refit has seen every row, so its own errors would flatter it.
    """
    task = _series(model)
    if not 1 <= steps <= MOST_STEPS:
        raise InputError(f"A forecast has from 1 to {MOST_STEPS:,} steps; got {steps:,}.")
    encoding = task.encoding
    held = 0
    if data is None:
        dataset = own_data()
        given = list(dataset.splits().values())[-1]
        held = len(given) - len(dataset.train) if given.weight is not None else 0
    else:
        given = encoding.apply(data)
    assert isinstance(given, SeriesSplit)
    end = given.series.end
    series = given.series.until(end + steps)
    batch = task.on_device(encoding.encode(series))
    departures, at = finish(task.free_run_errors(batch, torch.tensor([end], device=batch.x.device), steps))
    prediction = encoding.restore_target(to_array(task.levels(batch, at, departures)[:, 0]))
    found = Outcome(prediction)
    how = ""
    if backtest:
        tested = _series(backtest)
        past = tested.on_device(tested.encoding.encode(series))[:end]
        if held < 8:
            held = max(end // 5, min(30, end // 2))
        margin, how = _margins(tested, past, held, steps)
        found = _with_interval(prediction, to_array(margin), tested)

    last = series.frequency.spell(series.ordinals[end - 1 : end])[0]
    notes = [*given.notes, f"{listed(list(map(repr, encoding.target_names)), 20)}, on from {last}. {how}"]
    if end < min(task.model.context, 20):
        notes.append(
            Caveat(f"The model looks back over {task.model.context:,} steps, and this series has only {end:,}.")
        )
    notes += _about_inputs(encoding, series.values[end:])
    keys = {series.frequency.name: series.frequency.times(series.ordinals[end:])}
    return predicted(replace(found, keys=keys, notes=tuple(notes)))


def _about_inputs(encoding: SeriesEncoding, future: Array) -> list[str]:
    """What the forecast assumes of the inputs at its steps, and what it cannot use."""
    notes: list[str] = []
    given = ~np.isnan(future)
    fed_back = encoding.features - encoding.exogenous
    if unplanned := np.count_nonzero(~given[:, fed_back:].all(1)):
        assumed = "usual or last" if encoding.table else "last"
        remedy = "add rows with an empty target" if encoding.table else "carry x on with NaN in y"
        note = f"For {unplanned:,} steps the inputs are held at their {assumed} values, as if those were known."
        notes.append(Caveat(f"{note} To give them, {remedy}."))
    if unused := [repr(encoding.names[place]) for place in np.flatnonzero(given[:, :fed_back].any(0))]:
        note = f"The values given for the steps to come in {listed(unused, 20)} are not used: this run forecasts them."
        notes.append(Caveat(f"{note} To use them, train with data.known_ahead." if encoding.table else note))
    return notes


def _series(model: Model[Any]) -> Forecasting:
    task = getattr(model, "task", None)
    if not isinstance(task, Forecasting):
        raise InputError(
            f"This {model.config.kind} run did not learn a series, so it cannot forecast. Train autoregressive, "
            "delay-net, rnn, lstm or esn on one, such as --data sunspots."
        )
    return task


def _with_interval(prediction: Array, margin: Array, task: Forecasting) -> Outcome:
    of_logarithm = [each.log for each in task.transforms]
    below, above = (
        np.where(of_logarithm, np.abs(prediction) * np.expm1(side.clip(max=100)), side) for side in (-margin, margin)
    )
    lower = (prediction + below).clip(min=np.where(task.encoding.non_negative, 0, -np.inf))
    return Outcome(prediction, lower=lower, upper=prediction + above)


def _margins(task: Forecasting, past: Batch, held: int, steps: int) -> tuple[Tensor, str]:
    """Half the width of a 95% interval [steps, targets], from free runs over the last `held` steps."""
    assert past.known is not None
    ahead = torch.arange(1, steps + 1, dtype=torch.float64, device=past.x.device)[:, None]
    first = max(len(past) - held, int(past.known[:, 0].int().argmax()) + 1)
    reach = min(steps, (len(past) - first) // 2, _LONGEST_BACKTEST)
    if len(past) - first < 6:
        margin = Z95 * task.scales * ahead.sqrt().where(task.differenced, 1)
        return margin, "It is too short to backtest, so the 95% interval is that of a naive forecast."
    departures, at = finish(
        task.free_run_errors(past, evenly_spaced(first, len(past) - reach, _ORIGINS, past.x), reach)
    )
    known = past.known[at][..., task.targets]
    rmse = ((departures.square() * known).sum(1) / known.sum(1).clamp(min=1)).sqrt().cummax(0).values
    beyond = ahead[reach:] / reach
    drifting = rmse[-1] * beyond**0.75  # Between a random walk's growth and that of a wrong drift.
    unrelated = rmse[-1].maximum(2**0.5 * task.scales)  # The distance between two unrelated values of a steady series.
    further = drifting.where(task.differenced, (rmse[-1] * beyond).minimum(unrelated))
    # Student's t, roughly: runs that overlap are not separate evidence.
    separate = (past.known[first:, task.targets].sum(0) / ahead.clamp(max=reach)).clamp(2, _ORIGINS)
    how = f"The 95% interval comes from backtests over the last {len(past) - first:,} steps"
    how += f", and is extrapolated beyond {reach:,} ahead." if reach < steps else "."
    return torch.cat([rmse, further]) * (Z95 + 3 / separate), how
