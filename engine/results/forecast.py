"""Continues a series from its last value, with an interval measured by backtests."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.data.dataset import Array
from reverie.engine.data.layouts.series import Stretch
from reverie.engine.errors import InputError
from reverie.engine.models.base import Model, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.series import Series
from reverie.engine.models.sequence.tasks import evenly
from reverie.engine.results.answers import Answer

if TYPE_CHECKING:
    from reverie.engine.runs.run import Run

MOST_STEPS = 100_000
_ORIGINS, _LONGEST_BACKTEST = 200, 1000


def forecast(run: Run, steps: int, data: Any = None, *, interval: bool = True) -> Answer:
    """From the end of `data`, or else of the run's own data with its held-out parts.

    The `interval` takes most of the time.
    """
    task = _series(run.model)
    if not 1 <= steps <= MOST_STEPS:
        raise InputError(f"A forecast has from 1 to {MOST_STEPS:,} steps; got {steps:,}.")
    coding, held = task.coding, 0
    if data is None:
        dataset = run.backtest.attach_data()
        given = list(dataset.parts().values())[-1]
        held = len(given) - len(dataset.train) if given.weight is not None else 0
    else:
        given = coding.apply(data)
    assert isinstance(given, Stretch)
    end, history = given.history.end, given.history.until(given.history.end + steps)
    part = task.batch(coding.encode(history))
    strayed, at = finish(task.departures(part, torch.tensor([end], device=part.x.device), steps))
    prediction = coding.restore_target(to_array(task.levels(part, at, strayed)[:, 0]))
    columns, how = {"prediction": prediction}, ""
    if interval:
        tested = _series(run.backtest.model)  # A refit has seen every row, so its own errors would flatter it.
        past = tested.batch(tested.coding.encode(history))[:end]
        margin, how = _margins(tested, past, held if held >= 8 else max(end // 5, min(30, end // 2)), steps)
        columns |= _interval(prediction, to_array(margin), tested.adjustment.log, coding.positive)

    notes = [
        *given.notes,
        f"{coding.names[0]!r}, on from {history.timeline.spell(history.ticks[end - 1 : end])[0]}. {how}",
    ]
    if end < min(task.model.memory, 20):
        notes.append(f"The model looks back over {task.model.memory:,} steps, and this series has only {end:,}.")
    if coding.drivers and np.isnan(history.values[end:, -coding.drivers :]).any():
        notes.append("The driving inputs are held at their last values. To give them, carry x on with NaN in y.")
    return Answer(
        columns["prediction"],
        columns,
        {history.timeline.name: history.timeline.times(history.ticks[end:])},
        notes=tuple(notes),
    )


def _series(model: Model[Any]) -> Series:
    task = getattr(model, "task", None)
    if not isinstance(task, Series):
        raise InputError(
            f"This {model.config.kind} run did not learn a series, so it cannot forecast. Train autoregressive, "
            "delay-net, rnn, lstm or esn on one, such as --data sunspots."
        )
    return task


def _interval(prediction: Array, margin: Array, of_logarithm: bool, positive: bool) -> dict[str, Array]:
    below, above = -margin, margin
    if of_logarithm:
        below, above = (np.abs(prediction) * np.expm1(side.clip(max=100)) for side in (below, above))
    lower = prediction + below
    return {"lower": lower.clip(min=0) if positive else lower, "upper": prediction + above}


def _margins(task: Series, past: Batch, held: int, steps: int) -> tuple[Tensor, str]:
    """Half the width of a 95% interval at each step ahead, from free runs over the last `held` steps."""
    assert past.known is not None
    adjustment, device = task.adjustment, past.x.device
    ahead = torch.arange(1, steps + 1, dtype=torch.float64, device=device)
    first = max(len(past) - held, int(past.known[:, 0].int().argmax()) + 1)
    reach = min(steps, (len(past) - first) // 2, _LONGEST_BACKTEST)
    if len(past) - first < 6:
        margin = 1.96 * adjustment.scale * (ahead.sqrt() if adjustment.differenced else torch.ones_like(ahead))
        return margin, "It is too short to backtest, so the 95% interval is that of a naive forecast."
    strayed, at = finish(task.departures(past, evenly(first, len(past) - reach, _ORIGINS, past.x), reach))
    known = past.known[at, 0]
    spread = ((strayed.square() * known).sum(1) / known.sum(1).clamp(min=1)).sqrt().cummax(0).values
    beyond = ahead[reach:] / reach
    if adjustment.differenced:  # Between a random walk's growth and that of a wrong drift.
        further = spread[-1] * beyond**0.75
    else:  # Up to the gap between two unrelated values of the series.
        further = (spread[-1] * beyond).clamp(max=max(float(spread[-1]), 2**0.5 * adjustment.scale))
    # Student's t, roughly: runs that overlap are not separate evidence.
    separate = (past.known[first:, 0].sum() / ahead.clamp(max=reach)).clamp(2, _ORIGINS)
    how = f"The 95% interval comes from backtests over the last {len(past) - first:,} steps"
    how += f", and is extrapolated beyond {reach:,} ahead." if reach < steps else "."
    return torch.cat([spread, further]) * (1.96 + 3 / separate), how
