"""Resamples observations to one row a step, in time order, with NaN for missing steps and for outliers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.series.frequency import Frequency, base_interval
from reverie.engine.data.series.observations import Observations
from reverie.engine.data.series.outliers import outlying_steps, outlying_times
from reverie.engine.errors import InputError
from reverie.engine.stored import stored

_MOST_NAMED = 5
_IF_REAL = "If it is real, add --set data.outliers=keep."


@stored("calendar absent outliers")
@dataclass(frozen=True)
class Rules:
    """The settings `data.calendar`, `data.absent` and `data.outliers`. The defaults take every row as it is written."""

    calendar: str = "plain"
    absent: str = "missing"
    outliers: str = "keep"


@dataclass(frozen=True)
class TimeSeries:
    values: Array
    """[steps, columns], as in `Observations`."""
    ordinals: Array
    """The time of each step, as the frequency counts it."""
    frequency: Frequency
    row_steps: Array
    """The step of each of the source's rows, or -1 for a row that was left out."""
    observed_end: int = 0
    """The `end` before outliers were masked."""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def end(self) -> int:
        """The step after the target's last value."""
        last = int(np.flatnonzero(~np.isnan(self.values[:, 0])).max(initial=-1))
        return max(last + 1, min(self.observed_end, len(self)))

    def until(self, stop: int) -> TimeSeries:
        """The first `stop` steps, padded with empty steps if there are fewer."""
        more = stop - len(self)
        if more <= 0:
            return replace(self, values=self.values[:stop], ordinals=self.ordinals[:stop])
        values = np.pad(self.values, ((0, more), (0, 0)), constant_values=np.nan)
        ordinals = np.append(self.ordinals, self.frequency.after(self.ordinals[-1], more))
        return replace(self, values=values, ordinals=ordinals)

    def trimmed(self) -> TimeSeries:
        """From the target's first value on."""
        start = int(np.isnan(self.values[:, 0]).argmin())
        steps = np.arange(len(self) - start)
        return TimeSeries(self.values[start:], self.ordinals[start:], self.frequency, steps, self.observed_end - start)


def resample(
    rows: Observations, time_name: str, rules: Rules, given: Frequency | None = None, is_new: bool = True
) -> TimeSeries:
    """The frequency is inferred, unless it is given. Each decision is added to the rows' notes.

    Rows that are new to a run, and that it will train on, are refused if they may have left out their zeros.
    """
    if rows.times is None:
        steps = np.arange(len(rows.values))
        series = TimeSeries(rows.values, steps + 1.0, Frequency(), steps)
    else:
        if undated := np.count_nonzero(np.isnan(rows.times) & ~np.isnan(rows.values).all(1)):
            rows.notes.append(Caveat(f"Left out rows with no {time_name!r}: {undated:,}."))
        times = _mask_outlying_times(rows, rows.times) if rules.outliers == "omit" else rows.times
        series = _resample_dated(rows, times, time_name, rules, given, is_new)
    return _mask_outliers(series, rows) if rules.outliers == "omit" else series


def shared_frequency(series: Sequence[Observations], name: str, rules: Rules) -> Frequency:
    """That of all their times together. If they interleave, as weeks that start on different days do, the longest's."""
    own = [np.unique(rows.times[~np.isnan(rows.times)]) for rows in series if rows.times is not None]
    if not own:
        return Frequency()
    times = max(own, key=len)
    together = np.unique(np.concatenate(own))
    if len(times) > 1 and np.median(np.diff(together)) > 0.8 * np.diff(times).min():
        times = together
    if rules.outliers == "omit":
        times = times[~outlying_times(times)]
    return _fit_frequency(times, name, rules, rules.absent == "zero", series[0].name)


def _fit_frequency(times: Array, name: str, rules: Rules, sparse: bool, source: str) -> Frequency:
    if len(times) < 2:
        raise InputError(f"A series needs rows at several times, and {source} has {len(times)} in {name!r}.")
    return Frequency.fit(name, times, sparse) if rules.calendar == "auto" else Frequency.plain(name, times)


def _resample_dated(
    rows: Observations, times: Array, name: str, rules: Rules, given: Frequency | None, is_new: bool
) -> TimeSeries:
    distinct = np.unique(times[~np.isnan(times)])
    may_omit_zeros = rules.absent == "auto" and is_new and _are_positive_counts(rows.values[:, 0])
    sparse = may_omit_zeros or rules.absent == "zero"
    if given and len(distinct):
        _require_frequency(rows, distinct, given, sparse)
        frequency = given
    else:
        frequency = _fit_frequency(distinct, name, rules, sparse, rows.name)

    row_ordinals = _row_ordinals(rows, times, frequency)
    kept = ~np.isnan(row_ordinals)
    observed, groups, counts = np.unique(row_ordinals[kept], return_inverse=True, return_counts=True)
    if (np.diff(groups) < 0).any() and rows.rows is None:
        rows.notes.append(f"The rows were put in order of {name!r}.")
    ordinals, steps = frequency.steps(observed, rows.name, sparse)
    if _are_uneven(np.diff(observed) / frequency.step):
        rounding = f"Each interval is taken as a whole number of steps of {frequency.spacing}."
        rows.notes.append(Caveat(f"The times are uneven. {rounding}"))
        may_omit_zeros = False
    values = np.full((len(ordinals), rows.values.shape[1]), np.nan)
    values[steps[groups]] = rows.values[kept]
    if counts.max() > 1:
        example = frequency.spell(observed[[counts.argmax()]])[0]
        values[steps] = _average_duplicates(rows, rows.values[kept], groups, counts, example)
    row_steps = np.full(len(times), -1)
    row_steps[kept] = steps[groups]
    series = TimeSeries(values, ordinals, frequency, row_steps)

    absent = np.setdiff1d(np.arange(series.end), steps, assume_unique=True)
    if may_omit_zeros:
        _refuse_omitted_zeros(series, absent, rows.name)
        frequency.steps(observed, rows.name)  # The absent steps are missing values after all, so few are allowed.
    if rules.absent == "zero":
        values[absent[:, None], rows.targets] = 0
    if len(absent):
        rows.notes.append(f"Steps with no row{', taken as 0' if rules.absent == 'zero' else ''}: {len(absent):,}.")
    return series


def _row_ordinals(rows: Observations, times: Array, frequency: Frequency) -> Array:
    """NaN for a row that has no time, or that falls outside the business hours."""
    dated = ~np.isnan(times)
    ordinals = np.full(len(times), np.nan)
    ordinals[dated] = frequency.ordinals(times[dated])
    closed = np.flatnonzero(dated & np.isnan(ordinals))
    if len(closed):
        when = f"at times of the week that the series skips (data.calendar), such as {rows.cell(closed[0], None)}"
        if np.isnan(ordinals).all():
            raise InputError(f"Every row is {when}.")
        rows.notes.append(Caveat(f"Left out rows {when}: {len(closed):,}."))
    return ordinals


def _are_uneven(intervals: Array) -> bool:
    """Whether over a tenth of the intervals are far from a whole number of steps."""
    errors = np.abs(intervals - np.rint(intervals).clip(1))
    return bool(np.count_nonzero(errors > 0.25) > 0.1 * len(intervals))


def _require_frequency(rows: Observations, times: Array, trained: Frequency, sparse: bool) -> None:
    ordinals = trained.ordinals(times)
    ordinals = ordinals[~np.isnan(ordinals)]
    if len(times) <= 12 or len(ordinals) < 2:
        return
    intervals = (np.median(np.diff(ordinals)), base_interval(ordinals, sparse))
    if not any(0.8 < interval / trained.step < 1.25 for interval in intervals):
        spacing = Frequency.fit(trained.name, times).spacing
        raise InputError(
            f"The rows of {rows.name} are {spacing} apart, but the model learned steps of {trained.spacing}."
        )


def _are_positive_counts(column: Array) -> bool:
    values = column[~np.isnan(column)]
    return bool(len(values) and values.min() > 0 and not (values % 1).any())


def _refuse_omitted_zeros(series: TimeSeries, absent: Array, source: str) -> None:
    """Holidays take a few steps in a hundred, and an outage takes one run. Steps with no sales are scattered."""
    runs = np.count_nonzero(np.diff(absent, prepend=-2) > 1)
    often_one = np.count_nonzero(series.values[:, 0] == 1) >= len(absent)
    if runs >= 6 and runs > (0.02 if often_one else 0.08) * (series.end - len(absent)):
        example = series.frequency.spell(series.ordinals[absent[:1]])[0]
        raise InputError(
            f"In {source}, {len(absent):,} of {series.end:,} steps of {series.frequency.spacing} have no row, such as "
            f"{example}, and the target is a count that is never 0. If no row means a count of 0, add "
            "--set data.absent=zero. If those counts are unknown, add --set data.absent=missing."
        )


def _average_duplicates(rows: Observations, values: Array, groups: Array, counts: Array, example: str) -> Array:
    """One row for each time. A few rows that disagree are slips or a change of clocks, but many are an error."""
    values = values[np.argsort(groups, kind="stable")]
    starts = counts.cumsum() - counts
    disagreements = (np.fmax.reduceat(values, starts) > np.fmin.reduceat(values, starts)).any(1).sum()
    if disagreements > max(2, 0.05 * len(counts)):
        raise InputError(
            f"In {rows.name}, {disagreements:,} of {len(counts):,} times have several rows: {example} has "
            f"{counts.max():,}. A series has one row for each time. Total or average the rows of each time, or "
            "name the columns that tell several series apart with --set data.series=COLUMN."
        )
    rows.notes.append(
        Caveat(f"Times that repeat, such as {example}, have their rows averaged: {(counts > 1).sum():,}.")
    )
    with np.errstate(invalid="ignore"):
        return np.asarray(np.add.reduceat(np.nan_to_num(values), starts) / np.add.reduceat(~np.isnan(values), starts))


def _mask_outlying_times(rows: Observations, times: Array) -> Array:
    outlying = outlying_times(times)
    for row in np.flatnonzero(outlying)[:_MOST_NAMED]:
        cell = rows.cell(row, None)
        rows.notes.append(Caveat(f"{cell} is far from every other time, so its row is left out. {_IF_REAL}"))
    return np.where(outlying, np.array(None, times.dtype), times)


def _mask_outliers(series: TimeSeries, rows: Observations) -> TimeSeries:
    outliers = [(step, column) for column, values in enumerate(series.values.T) for step in outlying_steps(values)]
    if not outliers:
        return series
    for step, column in outliers[:_MOST_NAMED]:
        cell = rows.cell(int((series.row_steps == step).argmax()), column)
        rows.notes.append(Caveat(f"{cell} is far from the values around it, and is taken as missing. {_IF_REAL}"))
    if len(outliers) > _MOST_NAMED:
        rows.notes.append(Caveat(f"More outliers that are taken as missing: {len(outliers) - _MOST_NAMED:,}."))
    values = series.values.copy()
    values[tuple(np.transpose(outliers))] = np.nan
    return replace(series, values=values, observed_end=series.end)
