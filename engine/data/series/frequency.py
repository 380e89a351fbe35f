"""Infers the frequency of a series: months, business hours, a fixed interval, or plain numbers."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Literal

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.series.business_hours import DAY, WEEK, YEAR, day_of_year, weekly_slots, yearly_closures
from reverie.engine.data.times import CYCLES
from reverie.engine.errors import InputError
from reverie.engine.stored import stored

Roll = Literal["", "forward", "backward"]

WEEKDAYS = [day * DAY for day in (0, 1, 4, 5, 6)]
"""1970 began on a Thursday."""
_SPANS = {"week": WEEK, "day": DAY, "hour": 3_600_000, "minute": 60_000, "second": 1000, "millisecond": 1}
_ROLLS: tuple[Roll, ...] = ("forward", "backward")
_WORKING_DAYS = "Mon Tue Wed Thu Fri"


@stored("name unit step day roll weekmask later_days slots closures")
@dataclass(frozen=True)
class Frequency:
    """A time's ordinal is its count of `unit`s since 1970, as with pandas' periods. Rows are `step` units apart."""

    name: str = "step"
    unit: Literal["number", "month", "slot", "millisecond"] = "number"
    step: float = 1.0
    day: int = 1
    """The day of the month on which monthly rows fall. 31 is the last."""
    roll: Roll = ""
    """The way that a monthly row moves, to reach a day in `weekmask`."""
    weekmask: str = _WORKING_DAYS
    """The days of the week that it may move to."""
    later_days: list[int] = field(default_factory=list)
    """The other days of each month that have rows, as the 15th may after the 1st. A step is then part of a month."""
    slots: list[int] = field(default_factory=list)
    """The times of the week that have rows, in milliseconds from Thursday. Each is one unit."""
    closures: list[list[int]] = field(default_factory=list)
    """The spans of the year that are skipped, as `yearly_closures` gives them."""

    @classmethod
    def plain(cls, name: str, times: Array) -> Frequency:
        """Even steps that skip nothing but weekends. `times` are distinct and in order: numbers or datetime64[ms]."""
        if times.dtype.kind != "M":
            return cls(name, "number", _usual_interval(times))
        days, months = times.astype("M8[D]"), times.astype("M8[M]")
        interval = _usual_interval(times.astype(np.float64))
        into_month = (days - months).astype(int)
        # Rows every 8 weeks, say, wander through the month.
        if (
            interval > 27.5 * DAY
            and len(np.unique(months)) == len(times)
            and np.ptp(np.percentile(into_month, [5, 95])) < 7
        ):
            day = 31 if np.median(into_month) >= 28.5 else int(np.median(into_month)) + 1
            return cls(name, "month", _usual_interval(months.astype(np.float64)), day)
        if interval == DAY and len(times) >= 12 and (times == days).all() and np.is_busday(days).all():
            return cls(name, "slot", slots=WEEKDAYS)
        return cls(name, "millisecond", interval)

    @classmethod
    def fit(cls, name: str, times: Array, sparse: bool = False) -> Frequency:
        """The calendar that the times keep. If `sparse`, most steps may have no row."""
        frequency = cls.plain(name, times)
        if frequency.unit == "month":
            frequency = frequency._on_usual_day(times)
        elif frequency.unit == "millisecond" and (days := _days_of_every_month(times)):
            return cls(name, "month", 1 / len(days), days[0], later_days=days[1:])
        elif frequency.unit != "number" and (slots := weekly_slots(times.astype(np.int64))):
            weekly = cls(name, "slot", slots=slots)
            frequency = weekly if base_interval(weekly.distinct_ordinals(times), sparse) < 1.5 else frequency
        ordinals = frequency.distinct_ordinals(times)
        if frequency.unit != "slot":
            frequency = replace(frequency, step=base_interval(ordinals, sparse))
        if frequency.unit == "number" or not np.ptp(np.diff(ordinals)):
            return frequency
        return replace(frequency, closures=yearly_closures(frequency.times(ordinals), ordinals, frequency.step))

    def _on_usual_day(self, times: Array) -> Frequency:
        """The rule, such as the last weekday of the month, that gives the most of these dates."""
        ordinals, days = self.ordinals(times), times.astype("M8[D]")
        if np.mean(self.times(ordinals) == days) > 0.9:
            return self
        rules = [replace(self, day=day) for day in range(1, 32)]
        for weekmask, roll, day in product([_WORKING_DAYS, *_WORKING_DAYS.split(), "Sat", "Sun"], _ROLLS, range(1, 32)):
            rules.append(replace(self, day=day, roll=roll, weekmask=weekmask))
        return max([self, *rules], key=lambda rule: max(np.mean(rule.times(ordinals) == days), 0.8))

    def ordinals(self, times: Array) -> Array:
        """NaN for a time that falls in none of the slots."""
        if self.later_days:
            months = times.astype("M8[M]")
            passed = np.sum([times >= _on_day(months, day) for day in self.later_days], axis=0)
            return np.asarray(months.astype(np.float64) + passed * self.step)
        if self.unit != "slot":
            return (times.astype("M8[M]") if self.unit == "month" else times).astype(np.float64)
        early = self._slot_length // 10  # A clock may be a little fast.
        if not np.any(np.array(self.slots) % DAY):
            early = 0  # A date holds all of its day.
        weeks, into = np.divmod(times.astype("M8[ms]").astype(np.int64) + early - self.slots[0], WEEK)
        starts = np.array(self.slots) - self.slots[0]
        slot = np.searchsorted(starts, into, "right") - 1
        return np.where(into - starts[slot] < self._slot_length, weeks * len(starts) + slot, np.nan)

    def distinct_ordinals(self, times: Array) -> Array:
        ordinals = np.unique(self.ordinals(times))
        return np.asarray(ordinals[~np.isnan(ordinals)])

    def times(self, ordinals: Array) -> Array:
        """Ordinals as dates, or as the numbers that the user wrote."""
        whole: Array = np.rint(ordinals).astype(np.int64)
        if self.unit == "number":
            return whole if (whole == ordinals).all() else ordinals.round(9)
        if self.unit == "millisecond":
            return whole.astype("M8[ms]")
        if self.unit == "slot":
            slots = np.array(self.slots)
            dates: Array = (whole // len(slots) * WEEK + slots[whole % len(slots)]).astype("M8[ms]")
            return dates if (slots % DAY).any() else dates.astype("M8[D]")
        days = np.array([self.day, *self.later_days])
        months, part = np.divmod(np.rint(ordinals * len(days)).astype(np.int64), len(days))
        dates = _on_day(months.astype("M8[M]"), days[part])
        return np.asarray(np.busday_offset(dates, 0, self.roll, self.weekmask)) if self.roll else dates

    def grid(self, ordinals: Array) -> tuple[Array, Array]:
        """The ordinal of every step that these distinct, sorted ordinals span, and the step of each of them."""
        steps = np.concatenate([[0], self._step_counts(ordinals).cumsum()]).astype(np.int64)
        return np.interp(np.arange(steps[-1] + 1), steps, ordinals), steps

    def steps(self, ordinals: Array, source: str, sparse: bool = False) -> tuple[Array, Array]:
        """The `grid` without the yearly closures. It is refused if most of its steps would have no row."""
        counts = self._step_counts(ordinals)
        if counts.sum() * self._open_share > _most_steps_per_row(sparse) * len(ordinals) + 20:
            before, after = self.spell(ordinals[counts.argmax() :][:2])
            raise InputError(
                f"The rows of {source} are usually {self.spacing} apart, but most such steps have no row: the longest "
                f"gap is from {before} to {after}. Correct that time, or keep one evenly spaced stretch."
            )
        grid, steps = self.grid(ordinals)
        kept = self._is_open(grid)
        kept[steps] = True
        return grid[kept], kept.cumsum()[steps] - 1

    def _step_counts(self, ordinals: Array) -> Array:
        return np.asarray(np.rint(np.diff(ordinals) / self.step).clip(1))

    def after(self, ordinal: float, count: int) -> Array:
        """The ordinals of the next steps."""
        reach = count
        while True:
            ordinals: Array = ordinal + np.arange(1, reach + 1) * self.step
            ordinals = ordinals[self._is_open(ordinals)]
            if len(ordinals) >= count:
                return ordinals[:count]
            reach *= 2

    def _is_open(self, ordinals: Array) -> Array:
        is_open = np.ones(len(ordinals), bool)
        for start, length in self.closures:
            into = (day_of_year(replace(self, roll="").times(ordinals)) - start) % YEAR
            is_open &= (into == 0) | (into >= length)
        return is_open

    def spell(self, ordinals: Array) -> list[str]:
        times = self.times(ordinals)
        if times.dtype.kind == "M":
            times = np.datetime_as_string(times, "auto")
        return [str(time).replace("T", " ") for time in times]

    def years(self, ordinals: Array) -> Array:
        """For a plot's axis: dates as years with a fraction, and numbers as they are."""
        return ordinals if self.unit == "number" else 1970 + ordinals / self._periods["year"]

    @property
    def cycles(self) -> dict[str, float]:
        """The units in each cycle of the calendar that spans several rows, shortest first."""
        return {name: period for name, period in self._periods.items() if period > 1.9 * self.step}

    @property
    def seasons(self) -> list[int]:
        """The steps in each of the `cycles`."""
        shares = {"year": self._open_share}
        return [round(period / self.step * shares.get(name, 1)) for name, period in self.cycles.items()]

    def exact_period(self, season: int) -> float:
        """The steps in a season that `seasons` may have rounded, such as the 52.18 weeks of a year."""
        periods = (period / self.step for period in self.cycles.values())
        return next((period for period in periods if round(period) == season), max(season, 1))

    @property
    def spacing(self) -> str:
        if self.unit == "number":
            return f"{self.step:.6g}"
        if self.slots == WEEKDAYS:
            return "1 weekday"
        if self.later_days:
            return f"1/{len(self.later_days) + 1} month"
        count = self._slot_length if self.slots else self.step
        unit = "month"
        if self.unit != "month":
            unit = next((name for name, span in _SPANS.items() if count % span == 0), "millisecond")
            count /= _SPANS[unit]
        return f"{count:,.10g} {unit}{'' if count == 1 else 's'}"

    def summary(self) -> list[str]:
        notes = []
        if self.slots and self.slots != WEEKDAYS:
            notes.append(f"Rows come at {len(self.slots):,} set times of the week, and other times are skipped.")
        for start, length in self.closures:
            last, first = (f"{day // 31 + 1:02}-{day % 31 + 1:02}" for day in (start, (start + length) % YEAR))
            notes.append(f"No year has rows between {last} and {first}, so those times are skipped.")
        return notes

    @property
    def _periods(self) -> dict[str, float]:
        if self.unit == "millisecond":
            return {name: 1000 * seconds for name, seconds in CYCLES.items()}
        if self.unit == "month":
            return {"year": 12}
        if self.unit == "number":
            return {}
        each_day = np.unique(np.array(self.slots) // DAY, return_counts=True)[1]
        day = {} if np.ptp(each_day) else {"day": float(each_day[0])}
        return day | {"week": len(self.slots), "year": 365.2425 * len(self.slots) / 7}

    @property
    def _slot_length(self) -> int:
        """The shortest time between two slots."""
        return int(np.diff(self.slots, append=self.slots[0] + WEEK).min())

    @property
    def _open_share(self) -> float:
        return 1 - sum(length / YEAR - self.step / self._periods["year"] for _, length in self.closures)


def _on_day(months: Array, day: Array | int) -> Array:
    """That day of each month, or its last if it has fewer."""
    dates: Array = np.minimum(months.astype("M8[D]") + day - 1, (months + 1).astype("M8[D]") - 1)
    return dates


def _days_of_every_month(times: Array) -> list[int]:
    """The two to four days of the month on which all the rows fall, if there are such. 31 is the last."""
    months = times.astype("M8[M]")
    spanned = int((months[-1] - months[0]).astype(int)) + 1
    if spanned < 4 or len(times) > 4 * spanned:
        return []
    days = np.unique(np.where(times == _on_day(months, 31), 31, day_of_year(times) % 31 + 1))
    return days.tolist() if 2 <= len(days) <= 4 and len(times) > 0.7 * len(days) * spanned else []


def base_interval(ordinals: Array, sparse: bool = False) -> float:
    """The usual interval, or the shortest if absent rows have left many different multiples of it."""
    intervals = np.diff(ordinals)
    usual = _usual_interval(ordinals)
    shortest = float(intervals.min())
    if not shortest or np.mean(np.isclose(intervals, usual, rtol=0.2)) > 0.5:
        return usual
    multiples = intervals / shortest
    on_grid = np.allclose(multiples, np.rint(multiples), rtol=0, atol=1e-6)
    dense = multiples.mean() < _most_steps_per_row(sparse)
    # Rows absent at random leave the shortest interval about as often as a step has a row.
    return shortest if on_grid and dense and np.mean(multiples < 1.5) > 0.3 / multiples.mean() else usual


def _usual_interval(ordinals: Array) -> float:
    """The median interval, or where rounding or jitter blurs it, the mean of the intervals near that."""
    intervals = np.sort(np.diff(ordinals))
    median = intervals[(len(intervals) - 1) // 2]
    near = intervals[(intervals == median) | (np.abs(intervals - median) < 0.2 * median)]
    return float(median if (near == median).mean() > 0.9 else near.mean())


def _most_steps_per_row(sparse: bool) -> int:
    """A sparse series is one whose absent rows may be zeros."""
    return 100 if sparse else 5
