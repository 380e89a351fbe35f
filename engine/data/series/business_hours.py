"""Finds the times that never occur in a series: nights, weekends, lunch breaks, and yearly closures."""

import numpy as np

from reverie.engine.arrays import Array

_MINUTE = 60_000
DAY = 1440 * _MINUTE
WEEK = 7 * DAY
YEAR = 12 * 31
"""Days in a year whose months all have 31, so that a date has the same place in every year."""
_SIGNIFICANCE = 0.05
"""The probability that rows absent at random are taken for a pattern."""
_SHORTEST_CLOSURE = 14


def weekly_slots(times: Array) -> list[int]:
    """The times of the week that have rows, or none if those are evenly spaced. All times are in milliseconds."""
    if not np.ptp(np.diff(times)):
        return []
    times = np.unique(_without_jitter(times))
    slots = _recurring(times, WEEK)
    if slots is None:  # A few weeks may still show the hours of a day, and the days of a week.
        hours = _recurring(times, DAY)
        if hours is None:
            return []
        days = _recurring(np.unique(times // DAY * DAY), WEEK)
        slots = np.add.outer(np.arange(0, WEEK, DAY) if days is None else days, hours).ravel()
    intervals = np.diff(slots, append=slots[0] + WEEK)
    # A weekly row that moves to Thursday when Friday is a holiday is one step, and the two are never both there.
    return slots.tolist() if np.ptp(intervals) and (np.diff(times) == intervals.min()).any() else []


def _without_jitter(times: Array) -> Array:
    """A logger's times are a little off, and a daily row may be written at any time of day."""
    unit = int(min(np.rint(np.median(np.diff(times)) / _MINUTE) * _MINUTE, DAY))
    if not unit:
        return times
    unit = DAY if unit > 0.9 * DAY else unit
    latest = (times[-1] + _MINUTE // 2) // _MINUTE * _MINUTE
    rounded: Array = latest + (times - latest + unit // 2) // unit * unit
    if np.abs(rounded - times).max() < unit / 10:
        return rounded
    days: Array = times // DAY * DAY
    return days if unit == DAY and np.diff(days).all() else times


def _recurring(times: Array, period: int) -> Array | None:
    """The phases of a cycle that have rows, if so few rows are absent that the other phases are not empty by chance."""
    cycles, phases = np.divmod(times, period)
    slots, row_slots, counts = np.unique(phases, return_inverse=True, return_counts=True)
    # A shop that opened on two Sundays is closed on Sundays, unless they were the last two.
    recent = np.bincount(row_slots[times > times[-1] - 2 * period], minlength=len(slots))
    rare = (counts <= 0.1 * counts.max()) & (recent < 2)
    if counts[rare].sum() <= 0.02 * len(times) and np.median(counts) >= 0.8 * len(np.unique(cycles)):
        usual = ~rare[row_slots]
        slots, cycles, phases = slots[~rare], cycles[usual], phases[usual]
    first, last = np.searchsorted(slots, phases[[0, -1]])
    expected = (len(np.unique(cycles)) - 1) * len(slots) + last - first + 1
    repeats = expected / len(slots)
    absent = (expected - len(phases) + 1) / (expected + 2)
    return slots if repeats >= 2 and len(slots) * absent**repeats < _SIGNIFICANCE else None


def day_of_year(times: Array) -> Array:
    """From 0 to `YEAR`."""
    months = times.astype("M8[M]")
    days: Array = months.astype(np.int64) % 12 * 31 + (times.astype("M8[D]") - months).astype(np.int64)
    return days


def yearly_closures(times: Array, ordinals: Array, step: float) -> list[list[int]]:
    """Spans with no row in any year, each as the last `day_of_year` before it and the days until the next row."""
    days = day_of_year(times)
    skipped = np.rint(np.diff(ordinals) / step) - 1
    intervals = np.diff(times.astype("M8[Y]").astype(np.int64) * YEAR + days)
    seen = np.unique(days)
    shortest = max(_SHORTEST_CLOSURE, 1.5 * np.median(intervals))
    found = []
    for start, length in zip(seen.tolist(), np.diff(seen, append=seen[0] + YEAR).tolist(), strict=True):
        if length <= shortest:
            continue
        across = (start - days[:-1]) % YEAR + length <= intervals
        # Data that starts as one season opens, and ends as another closes, shows the closure once more.
        framed = max((days[0] - start - length) % YEAR, (start - days[-1]) % YEAR) < _SHORTEST_CLOSURE
        if np.count_nonzero(across) < (1 if framed else 2) or np.median(intervals[across]) > 1.5 * length:
            continue
        absent = (np.count_nonzero(skipped[~across]) + 1) / (len(times) + 2)
        if 12 * absent ** skipped[across].sum() < _SIGNIFICANCE:
            found.append([start, length])
    return found
