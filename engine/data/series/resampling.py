"""A series on even steps in time order, from an array or from a table as people keep one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.encode.novelty import Novelty
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.missing import blank_codes, spellings_for
from reverie.engine.data.series.frequency import Frequency, finest_gap
from reverie.engine.data.series.outliers import stray_times, wild_steps
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.stored import stored

_FEW_REPEATS = 0.05
_MOST_NAMED = 5


@stored("calendar absent wild")
@dataclass(frozen=True)
class Rules:
    """The `data` settings of these names, as a run keeps them. The defaults take every row as it is written."""

    calendar: str = "plain"
    absent: str = "gap"
    wild: str = "keep"


@dataclass
class Observations:
    """A source's rows as they came."""

    name: str
    values: Array
    """[rows, columns] in float64, with NaN for a gap. The target is the first column."""
    cell: Callable[[int, int | None], str]
    """Where a row's value in a column is, and what it holds. With no column, the row's time."""
    times: Array | None = None
    """Numbers or datetime64[ms]."""
    keys: dict[str, Array] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    targets: list[int] = field(default_factory=lambda: [0])
    """The columns that are answered for."""
    unseen: list[Novelty] = field(default_factory=list)
    """Labels that training did not have. They count as none of its labels."""


@dataclass(frozen=True)
class TimeSeries:
    values: Array
    """[steps, columns], as in `Observations`."""
    ordinals: Array
    frequency: Frequency
    row_steps: Array
    """The step of each of the source's rows; -1 for one with no time."""
    written: int = 0
    """The `end` before wild values were taken out."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def end(self) -> int:
        """The step after the target's last value."""
        last = int(np.flatnonzero(~np.isnan(self.values[:, 0])).max(initial=-1))
        return max(last + 1, min(self.written, len(self)))

    def until(self, stop: int) -> TimeSeries:
        """Cut short, or carried on with empty steps."""
        more = stop - len(self)
        if more <= 0:
            return replace(self, values=self.values[:stop], ordinals=self.ordinals[:stop])
        values = np.pad(self.values, ((0, more), (0, 0)), constant_values=np.nan)
        return replace(
            self, values=values, ordinals=np.append(self.ordinals, self.frequency.after(self.ordinals[-1], more))
        )

    def since(self, start: int) -> TimeSeries:
        places = np.arange(len(self) - start)
        return TimeSeries(self.values[start:], self.ordinals[start:], self.frequency, places, self.written - start)


def from_arrays(data: Arrays, target: int, missing: list[str]) -> Observations:
    """Columns of `x`, with column number `target` first. Or with a `y`, that and then the inputs that drive it."""
    arrays = [data.x] if data.y is None else [data.y, data.x]
    if any(array.dtype.kind == "U" or array.ndim > 2 for array in arrays):
        held = "text" if any(array.dtype.kind == "U" for array in arrays) else f"the shape {data.x.shape}"
        raise InputError(
            f"A series is numbers as [steps] or [steps, columns], but {data.name} has {held}. "
            "Many sequences are an .npz with x as [cases, steps, inputs] and their targets as y."
        )
    if data.y is None and data.x.shape[0] == 1:
        arrays = [data.x.T]
    values = np.column_stack([blank_codes(array, missing) for array in arrays]).astype(np.float64)
    for place in range(values.shape[1]):
        own = spellings_for(str(place + 1), missing, lambda name: name if name.isdigit() else None)
        values[:, place] = blank_codes(values[:, place], own)
    if np.isinf(values).any():
        raise InputError(f"In {data.name}, row {np.argwhere(np.isinf(values))[0, 0] + 1:,} is infinite.")
    order = sorted(range(values.shape[1]), key=lambda place: place != target)

    def cell(row: int, column: int | None) -> str:
        place = order[column or 0]
        return f"{data.name}, row {row + 1}, column {place + 1}: {spell(values[row, place])}"

    return Observations(data.name, values[:, order], cell, notes=list(data.notes))


def in_order(observations: Observations, name: str, rules: Rules, trained: Frequency | None = None) -> TimeSeries:
    """Put the observations on even steps: those of training, if they are given. What was settled joins their notes."""
    if observations.times is None:
        steps = np.arange(len(observations.values))
        history = TimeSeries(observations.values, steps + 1.0, Frequency(), steps)
    else:
        history = _on_timeline(observations, _usable_times(observations, name, rules), name, rules, trained)
    return _without_wild_values(history, observations) if rules.wild == "omit" else history


def _usable_times(observations: Observations, name: str, rules: Rules) -> Array:
    times = observations.times
    assert times is not None
    if lost := np.count_nonzero(np.isnan(times) & ~np.isnan(observations.values).all(1)):
        observations.notes.append(Caveat(f"Left out rows with no {name!r}: {lost:,}."))
    if rules.wild == "keep":
        return times
    stray = stray_times(times)
    for row in np.flatnonzero(stray)[:_MOST_NAMED]:
        told = "is far from every other time, so its row is left out. If it is real, add --set data.wild=keep."
        observations.notes.append(Caveat(f"{observations.cell(row, None)} {told}"))
    return np.where(stray, np.array(None, times.dtype), times)


def _on_timeline(
    observations: Observations, times: Array, name: str, rules: Rules, trained: Frequency | None
) -> TimeSeries:
    values, notes = observations.values, observations.notes
    distinct = np.unique(times[~np.isnan(times)])
    if len(distinct) < (1 if trained else 2):
        raise InputError(
            f"A series needs rows at several times, and {observations.name} has {len(distinct)} in {name!r}."
        )
    suspect = rules.absent == "auto" and not trained and _are_counts_above_zero(values[:, 0])
    sparse = suspect or rules.absent == "zero"
    frequency = trained or _fit_timeline(name, distinct, rules, sparse)
    if trained and len(distinct) > 12:
        _require_same_steps(observations, distinct, trained, sparse)

    row_ordinals = np.where(np.isnan(times), np.nan, frequency.ordinals(np.where(np.isnan(times), distinct[0], times)))
    dated = ~np.isnan(row_ordinals)
    if len(closed := np.flatnonzero(~dated & ~np.isnan(times))):
        told = (
            f"at times of the week that the series skips (data.calendar), such as {observations.cell(closed[0], None)}"
        )
        if not dated.any():
            raise InputError(f"Every row is {told}.")
        notes.append(Caveat(f"Left out rows {told}: {len(closed):,}."))
    ordinals, which, counts = np.unique(row_ordinals[dated], return_inverse=True, return_counts=True)
    if (np.diff(which) < 0).any():
        notes.append(f"The rows were put in order of {name!r}.")
    every, steps = frequency.steps(ordinals, observations.name, sparse)
    if np.count_nonzero(np.abs((np.diff(ordinals) / frequency.step + 0.5).clip(1) % 1 - 0.5) > 0.25) > 0.1 * len(
        ordinals[1:]
    ):
        notes.append(
            Caveat(f"The times are uneven. Each gap is taken as a whole number of steps of {frequency.spacing}.")
        )
        suspect = False
    placed = np.full((len(every), values.shape[1]), np.nan)
    placed[steps[which]] = values[dated]
    if counts.max() > 1:
        placed[steps] = _merged(
            observations, values[dated], which, counts, frequency.spell(ordinals[[counts.argmax()]])[0]
        )
    places = np.full(len(values), -1)
    places[dated] = steps[which]
    history = TimeSeries(placed, every, frequency, places)

    absent = np.setdiff1d(np.arange(history.end), steps, assume_unique=True)
    if suspect:
        _refuse_absent_zeros(history, absent, observations)
        frequency.steps(ordinals, observations.name)  # They are gaps after all, so there must not be too many.
    if rules.absent == "zero":
        placed[absent[:, None], observations.targets] = 0
    if len(absent):
        notes.append(f"Steps with no row{', taken as 0' if rules.absent == 'zero' else ''}: {len(absent):,}.")
    return history


def _fit_timeline(name: str, times: Array, rules: Rules, sparse: bool) -> Frequency:
    return Frequency.fit(name, times, sparse) if rules.calendar == "auto" else Frequency.plain(name, times)


def _require_same_steps(observations: Observations, times: Array, trained: Frequency, sparse: bool) -> None:
    ordinals = trained.ordinals(times)
    ordinals = ordinals[~np.isnan(ordinals)]
    if len(ordinals) < 2:
        return
    gaps = np.array([np.median(np.diff(ordinals)), finest_gap(ordinals, sparse)]) / trained.step
    if not ((gaps > 0.8) & (gaps < 1.25)).any():
        own = Frequency.fit(trained.name, times)
        raise InputError(
            f"The rows of {observations.name} are {own.spacing} apart, but the model learned steps of {trained.spacing}."  # noqa: E501
        )


def _are_counts_above_zero(column: Array) -> bool:
    values = column[~np.isnan(column)]
    return bool(len(values) and values.min() > 0 and not (values % 1).any())


def _refuse_absent_zeros(history: TimeSeries, absent: Array, observations: Observations) -> None:
    """Holidays take a few steps in a hundred, and an outage takes one stretch. Steps with no sales are scattered."""
    stretches = np.count_nonzero(np.diff(absent, prepend=-2) > 1)
    nearly_zero = np.count_nonzero(history.values[:, 0] == 1) >= len(absent)
    if stretches >= 6 and stretches > (0.02 if nearly_zero else 0.08) * (history.end - len(absent)):
        raise InputError(
            f"In {observations.name}, {len(absent):,} of {history.end:,} steps of {history.frequency.spacing} have no row, "  # noqa: E501
            f"such as {history.frequency.spell(history.ordinals[absent[:1]])[0]}, and the target is a count that is never "  # noqa: E501
            "0. If no row means a count of 0, add --set data.absent=zero. If those counts are unknown, add "
            "--set data.absent=gap."
        )


def _without_wild_values(history: TimeSeries, observations: Observations) -> TimeSeries:
    cells = [(step, place) for place, column in enumerate(history.values.T) for step in wild_steps(column)]
    if not cells:
        return history
    for step, place in cells[:_MOST_NAMED]:
        told = "is far from the values around it, and is taken as missing. If it is real, add --set data.wild=keep."
        observations.notes.append(
            Caveat(f"{observations.cell(int((history.row_steps == step).argmax()), place)} {told}")
        )
    if len(cells) > _MOST_NAMED:
        observations.notes.append(Caveat(f"More wild values that are taken as missing: {len(cells) - _MOST_NAMED:,}."))
    values = history.values.copy()
    values[tuple(np.transpose(cells))] = np.nan
    return replace(history, values=values, written=history.end)


def _merged(observations: Observations, values: Array, which: Array, counts: Array, example: str) -> Array:
    """One row for each time. A few differing repeats are slips or a change of clocks; many mean something else."""
    order = np.argsort(which, kind="stable")
    starts, ordered = counts.cumsum() - counts, values[order]
    differ = (np.fmax.reduceat(ordered, starts) > np.fmin.reduceat(ordered, starts)).any(1)
    if differ.sum() > max(2, _FEW_REPEATS * len(counts)):
        raise InputError(
            f"In {observations.name}, {differ.sum():,} of {len(counts):,} times have several rows: {example} has "
            f"{counts.max():,}. A series has one row for each time. Total or average the rows of each time, or "
            "give each series a column of its own."
        )
    observations.notes.append(
        Caveat(f"Times that repeat, such as {example}, have their rows averaged: {(counts > 1).sum():,}.")
    )
    with np.errstate(invalid="ignore"):
        mean: Array = np.add.reduceat(np.nan_to_num(ordered), starts) / np.add.reduceat(~np.isnan(ordered) * 1, starts)
    return mean
