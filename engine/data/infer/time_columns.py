"""Finds the columns of a table that give each row's time, and reads them as one."""

import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.infer.column import Column
from reverie.engine.data.infer.roles import ROW_NUMBER
from reverie.engine.data.labels import fold
from reverie.engine.data.read.dates import CLOCK, DAY_FIRST, MONTH_FIRST
from reverie.engine.data.read.table import RawTable
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.settings.data import Role

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_PARTS = {
    "year": "year|yr|yyyy",
    "quarter": "quarter|qtr",
    "month": "month|mo|mon|mm",
    "day": "day|dd",
    "week": "(iso|epi)?[ _]?(week|wk)",
    "minute": "minutes?|min",
    "hour": r"hours?|hr|hh?|he|time|hora|heure|stunde|(hour|hr)[ _]?(ending|of[ _]?day|[(\[].*)",
}
_NAMED_AS_TIME = re.compile(
    r"(t|(time ?)?(step|stamp)|time|date|year|month|week|day|hour|period|seconds?)( ?[(\[_].*)?"
)


def find_time(table: RawTable, free: Mapping[str, Column], given: Mapping[str, Role]) -> dict[str, str]:
    """The column of the "whole" time or of each of its parts, among the `free` ones."""
    dates = [name for name, column in free.items() if column.kind == "date"]
    dates.sort(key=lambda name: (name not in given, free[name].style == CLOCK))
    parts = {part: name for name in free for part, names in _PARTS.items() if re.fullmatch(names, fold(name))}
    for name in (name for name in free if fold(name) == "period" and free[name].kind == "category"):
        for part, label in (("quarter", "q0?[1-4]"), ("month", "m(0?[1-9]|1[0-2])")):
            if all(re.fullmatch(label, fold(each)) for each in table.labels(name).names):
                parts.setdefault(part, name)
    if dates and (dates[0] in given or free[dates[0]].style != CLOCK or "day" not in parts):
        clock = _time_of_day(parts, free)
        return {"whole": dates[0]} | (clock if clock and _are_repeated_days(table, free[dates[0]]) else {})
    if "year" in parts and parts.keys() >= {"month", "day"}:
        clock = {"clock": dates[0]} if dates else _time_of_day(parts, free)
        return {part: parts[part] for part in ("year", "month", "day")} | clock
    for part in ("week", "month", "quarter"):
        if parts.keys() >= {"year", part} and (part != "week" or _counts_weeks(table, free[parts[part]])):
            return {"year": parts["year"], part: parts[part]}
    return _numeric_time(table, free) if len(table.cells) > 1 else {}


def _numeric_time(table: RawTable, free: Mapping[str, Column]) -> dict[str, str]:
    """A column of numbers that is named as a time, or else a first column that goes up in even steps."""
    numeric = [name for name, column in free.items() if column.kind == "number" or column.reason == ROW_NUMBER]
    for name in sorted(numeric, key=lambda name: not _NAMED_AS_TIME.fullmatch(fold(name))):
        values = replace(free[name], kind="number").read(table)
        values = values[~np.isnan(values)]
        steps = np.diff(values)
        # A month or an hour that comes round again is a place in a cycle, and does not order the rows.
        counts_on = fold(name) == "year" or (steps >= 0).all() or len(np.unique(values)) > 0.9 * len(values)
        even = name == next(iter(table.cells)) and len(steps) > 2 and np.ptp(steps) < 0.02 * abs(steps[0])
        if even or (_NAMED_AS_TIME.fullmatch(fold(name)) and counts_on):
            return {"whole": name}
    return {}


def _time_of_day(parts: Mapping[str, str], free: Mapping[str, Column]) -> dict[str, str]:
    numeric = {part: parts[part] for part in ("hour", "minute") if part in parts and free[parts[part]].kind == "number"}
    return numeric if "hour" in numeric else {}


def _are_repeated_days(table: RawTable, column: Column) -> bool:
    if column.style == CLOCK:
        return False
    times = replace(column, style=column.style or DAY_FIRST, local=True).read(table)
    times = times[~np.isnat(times)]
    return bool((times == times.astype("M8[D]")).all() and 3 * len(np.unique(times)) < 2 * len(times))


def _counts_weeks(table: RawTable, column: Column) -> bool:
    """Weeks of the year, and not of the month."""
    return column.kind == "number" and 6 < np.nanmax(column.read(table)) <= 53


def as_time(table: RawTable, column: Column) -> Column:
    """Decide what a lone column of times cannot show cell by cell, but can as a series."""
    if column.kind == "number":
        values = column.read(table)
        is_serial = (
            re.search("date|stamp", fold(column.name)) and 20_000 < np.nanmin(values) < np.nanmax(values) < 70_000
        )
        return replace(column, kind="date", style="") if is_serial else column
    if column.style:
        return column
    # The first of each month reads either way round, but only one way is evenly spaced.
    readings = [replace(column, style=order) for order in (DAY_FIRST, MONTH_FIRST)]
    times = [np.unique(found[~np.isnat(found)]) for found in (each.read(table) for each in readings)]
    steps = [np.diff(each).astype(np.float64) for each in times]
    even = [len(each) > 12 and each.max() < 6 * np.median(each) for each in steps]
    return readings[even.index(True)] if sum(even) == 1 else column


def month_number(name: str) -> int:
    """0 for January or Jan, and -1 for what is no month."""
    word = fold(name).rstrip(".")
    return next((number for number, month in enumerate(_MONTHS) if len(word) > 2 and month.startswith(word)), -1)


def _period_number(name: str) -> float:
    """3 for Q3, M03 or 3."""
    digits = re.fullmatch(r"[qm]?(\d\d?)", fold(name))
    return float(digits[1]) if digits else np.nan


def read_times(table: RawTable, columns: Mapping[str, Column], time: Mapping[str, str], notes: list[str]) -> Array:
    """Each row's time, from the columns that `find_time` found. Hour 24 is the end of its day."""
    parts = {part: columns[name].read(table, notes) for part, name in time.items()}
    for part in parts.keys() & {"month", "quarter"}:
        numbers = [month_number(name) + 1 or _period_number(name) for name in parts[part].names]
        parts[part] = np.array([*numbers, np.nan])[parts[part].codes]
    times: Array = parts["whole"] if "whole" in parts else dates_from_parts(parts)
    if "clock" in parts:
        times = times + (parts["clock"] - np.datetime64(0, "ms"))
    if "hour" in parts:
        hour, minute = parts["hour"], parts.get("minute", 0)
        if np.mean(hour > 24) > 0.5 and not (hour % 100 > 59).any():  # 930 is half past nine.
            hour, minute = np.divmod(hour, 100)
        with np.errstate(invalid="ignore"):
            times = times + np.rint((hour * 60 + minute) * 60_000).astype("m8[ms]")
    return times


def dates_from_parts(parts: Mapping[str, Array]) -> Array:
    """From a column of years, and one of ISO weeks, of quarters, or of months with perhaps one of days."""
    ones = np.ones(len(parts["year"]))
    month = parts["month"] if "month" in parts else 3 * parts.get("quarter", ones) - 2
    day = parts.get("day", ones)
    wrong = (month < 1) | (month > 12) | (day < 1) | (day > 31) | (np.abs(parts["year"]) > 9999)
    if wrong.any():
        given = ", ".join(f"{part} {spell(each[wrong.argmax()])}" for part, each in parts.items() if part != "clock")
        raise InputError(f"There is no date with {given}. If a column is not part of the date, set its data.roles.")
    with np.errstate(invalid="ignore"):
        months = ((parts["year"] - 1970) * 12 + month - 1).astype("M8[M]")
        days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
        if "week" in parts:  # The first week is the one that holds 4 January.
            days = np.busday_offset(days + 3, 0, "backward", weekmask="Mon") + (7 * parts["week"] - 7).astype("m8[D]")
    dates: Array = days.astype("M8[ms]")
    return dates
