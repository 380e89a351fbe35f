"""Continues each series from its last value, with an interval measured by backtests."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.sums import add_at
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Dataset
from reverie.engine.data.layouts.series import SeriesEncoding, SeriesSplit, require_target
from reverie.engine.data.memory import require_memory
from reverie.engine.data.outcome import Outcome
from reverie.engine.data.series.resampling import TimeSeries
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError
from reverie.engine.intervals import Z95
from reverie.engine.models.base import Model, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.forecasting import Forecasting
from reverie.engine.models.sequence.spans import Spans
from reverie.engine.results.answers import Answer, predicted

MOST_STEPS = 100_000
_ORIGINS = 200
_LONGEST_BACKTEST = 1000
_SHORTEST_BACKTEST = 6
_MOST_BACKTESTED = 1 << 22
"""Forecasts, over all the series, beyond which each has fewer origins."""


def forecast(
    model: Model[Any], steps: int, data: Any, own_data: Callable[[], Dataset], backtest: Model[Any] | None
) -> Answer:
    """From the end of `data`, or else of the run's own data with its held-out splits. Series follow one another.

    The interval, which takes most of the time, is given only with a `backtest`: the model from before any refit. A
    refit has seen every row, so its own errors would flatter it.
    """
    task = _task_of(model)
    if not 1 <= steps <= MOST_STEPS:
        raise InputError(f"A forecast has from 1 to {MOST_STEPS:,} steps; got {steps:,}.")
    given, held = _given_series(model, data, own_data)
    numbers = [number for number, part in enumerate(given.parts) if part]
    require_memory(len(numbers) * steps * model.coding.features * 256, f"{steps:,} steps of {len(numbers):,} series")
    series = {number: _with_future(given.parts[number].series, steps) for number in numbers}
    batch = _encoded(task, series)
    origins = Spans.of(batch).stop[numbers] - steps
    errors, at = finish(task.free_run_errors(batch, origins, steps))
    prediction = to_array(task.levels(batch, at, errors)) + task.means[numbers]  # [steps, series, targets]
    found = Outcome(_as_rows(prediction))
    how = ""
    if backtest:
        tested = _task_of(backtest)
        past = _encoded(tested, {number: each.until(len(each) - steps) for number, each in series.items()})
        margin, how = _margins(tested, past, torch.tensor(held, device=past.x.device), steps)
        lower, upper = _interval(prediction, to_array(margin[:, numbers]), tested, numbers)
        found = replace(found, lower=_as_rows(lower), upper=_as_rows(upper))

    encoding = task.members[0]
    frequency = series[numbers[0]].frequency
    ends = [each.ordinals[-steps - 1] for each in series.values()]
    last = " to ".join(dict.fromkeys(frequency.spell(np.array([min(ends), max(ends)]))))
    each_series = f" for each of {len(numbers):,} series" if len(numbers) > 1 else ""
    notes = [*given.notes, f"{listed(list(map(repr, encoding.target_names)), 20)}{each_series}, on from {last}. {how}"]
    if (shortest := min(map(len, series.values())) - steps) < min(task.context, 20):
        which = "this series" if len(numbers) == 1 else "the shortest series"
        notes.append(Caveat(f"The model looks back over {task.context:,} steps, and {which} has only {shortest:,}."))
    notes += _about_inputs(encoding, np.vstack([each.values[-steps:] for each in series.values()]))
    times = frequency.times(np.concatenate([each.ordinals[-steps:] for each in series.values()]))
    keys = cast(SeriesEncoding, model.coding).keys(np.repeat(numbers, steps)) | {frequency.name: times}
    return predicted(replace(found, keys=keys, notes=tuple(notes)))


def _task_of(model: Model[Any]) -> Forecasting:
    task = getattr(model, "task", None)
    if not isinstance(task, Forecasting):
        raise InputError(
            f"This {model.config.kind} run did not learn a series, so it cannot forecast. Train auto-forecast, "
            "linear-dynamical-system, autoregressive, delay-net, rnn, lstm or esn on one, such as --data sunspots."
        )
    return task


def _given_series(model: Model[Any], data: Any, own_data: Callable[[], Dataset]) -> tuple[SeriesSplit, list[int]]:
    """The split to continue, and how many of each series' last steps are known to have been held out."""
    if data is not None:
        given = cast(SeriesSplit, model.coding.apply(data))
        require_target(given)
        return given, [0] * len(given.parts)
    dataset = own_data()
    given = cast(SeriesSplit, list(dataset.splits().values())[-1])
    pairs = zip(given.parts, cast(SeriesSplit, dataset.train).parts, strict=True)
    return given, [len(part) - len(train) if part and part.weight is not None else 0 for part, train in pairs]


def _with_future(series: TimeSeries, steps: int) -> TimeSeries:
    return series.until(series.end + steps)


def _encoded(task: Forecasting, series: dict[int, TimeSeries]) -> Batch:
    """These series, by their numbers, in the encoding of the task's model."""
    parts = [member.encode(series[n]) if n in series else None for n, member in enumerate(task.members)]
    return task.on_device(cast(SeriesEncoding, task.model.coding).join(parts))


def _as_rows(values: Array) -> Array:
    """[steps, series, targets] as one series' steps after another's."""
    return values.transpose(1, 0, 2).reshape(-1, values.shape[2])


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


def _interval(prediction: Array, margin: Array, task: Forecasting, numbers: Sequence[int]) -> tuple[Array, Array]:
    of_logarithm = to_array(task.logged)[numbers]
    below, above = (
        np.where(of_logarithm, np.abs(prediction) * np.expm1(side.clip(max=100)), side) for side in (-margin, margin)
    )
    return (prediction + below).clip(min=np.where(task.non_negative[numbers], 0, -np.inf)), prediction + above


def _margins(task: Forecasting, past: Batch, held: Tensor, steps: int) -> tuple[Tensor, str]:
    """Half the width of a 95% interval [steps, series, targets], from backtests over each series' last steps."""
    assert past.known is not None
    whole = Spans.of(past)
    usual = (whole.lengths // 5).maximum((whole.lengths // 2).clamp(max=30))
    held = held.where(held >= 8, usual).maximum((whole.lengths * task.backtest_share).long())
    tested = Spans((whole.stop - held).maximum(task.first_values(past) + 1).minimum(whole.stop), whole.stop)
    is_tested = tested.lengths >= _SHORTEST_BACKTEST
    ahead = torch.arange(1, steps + 1, dtype=torch.float64, device=past.x.device)[:, None, None]
    naive = Z95 * task.scales * ahead.sqrt().where(task.wanders, 1)
    if not is_tested.any():
        return naive, "It is too short to backtest, so the 95% interval is that of a naive forecast."

    reach = (tested.lengths // 2).clamp(1, min(steps, _LONGEST_BACKTEST))  # [series]
    origins_stop = tested.stop if task.backtests_to_the_end else tested.stop - reach + 1
    rmse = _backtest_errors(task, past, Spans(tested.start, origins_stop * is_tested), int(reach.max()))
    reach = reach[:, None]
    rmse = rmse.gather(0, (ahead.minimum(reach).long() - 1).expand(-1, -1, rmse.shape[2]))
    beyond = (ahead / reach).clamp(min=1)
    drifting = rmse * beyond**0.75  # Between a random walk's growth and that of a wrong drift.
    unrelated = rmse.maximum(2**0.5 * task.scales)  # The distance between two unrelated values of a steady series.
    rmse = drifting.where(task.wanders, (rmse * beyond).minimum(unrelated))
    values = tested.sums(past.known[:, task.targets]).double()
    separate = (values / ahead.minimum(reach)).clamp(2, _ORIGINS)  # Runs that overlap are not separate evidence.
    margin = rmse * task.errors_in_margin(values, separate)
    margin = margin.where(is_tested[:, None], naive.maximum(_usual_margins(task, margin, is_tested)))

    if len(task.members) > 1:
        untested = int((~is_tested & (whole.lengths > 0)).sum())
        how = f", or from the others' in the {untested:,} that are too short." if untested else "."
        return margin, f"The 95% interval comes from backtests over each series' last steps{how}"
    how = f", and is extrapolated beyond {int(reach):,} ahead." if reach < steps else "."
    return margin, f"The 95% interval comes from backtests over the last {int(tested.lengths):,} steps{how}"


def _usual_margins(task: Forecasting, margin: Tensor, is_tested: Tensor) -> Tensor:
    """For each series, the margins that the tested ones have for their size. A few values say little of their own."""
    sizes = margin.new_tensor(task.means * task.non_negative).where(~task.logged, 1)
    relative = (margin / sizes).where(is_tested[:, None] & (sizes > 0), torch.nan)
    return relative.nanmedian(1, keepdim=True).values.nan_to_num() * sizes


def _backtest_errors(task: Forecasting, past: Batch, origins_within: Spans, steps: int) -> Tensor:
    """The RMSE [steps, series, targets] by steps ahead, which is never less than that of a nearer step."""
    count = max(8, min(_ORIGINS, _MOST_BACKTESTED // (steps * len(task.members))))
    origins = origins_within.evenly_spaced(count)
    errors, at = finish(task.free_run_errors(past, origins, steps))
    known = task.known_at(past, at)
    series = Spans.of(past).holding(origins)
    squares, counts = (
        add_at(errors.new_zeros(steps, *task.scales.shape), series, each, axis=1)
        for each in (errors.square().where(known, 0), known.double())
    )
    return (squares / counts.clamp(min=1)).sqrt().cummax(0).values
