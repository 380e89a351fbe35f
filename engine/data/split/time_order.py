"""Finds the column by which a table is in time order, so that its latest rows can be the test."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.infer import names, time_columns
from reverie.engine.data.infer.column import Column
from reverie.engine.data.infer.roles import ROW_NUMBER
from reverie.engine.data.read.table import RawTable
from reverie.engine.data.times import seconds
from reverie.engine.errors import InputError


def find_time_order(table: RawTable, columns: Sequence[Column], required: bool) -> str:
    """The column by which the table is a series, if there is one. If one is `required`, any time will do."""
    times = [column for column in columns if _is_time(table, column)]
    for column in times + [column for column in columns if _counts_time(table, column)]:
        if _is_series(times_of(table, column, columns)):
            return column.name
    return times[0].name if times and required else ""


def times_of(table: RawTable, column: Column, columns: Sequence[Column]) -> Array:
    """A column of dates or numbers as numbers that grow with time, with NaN for a missing cell.

    Other `columns` may hold its finer parts: the month of a year, or the hour of a date.
    """
    if column.role != "date" and column.kind != "number" and column.reason != ROW_NUMBER:
        raise InputError(f"data.split=time needs dates or numbers in data.group, and {column.name!r} holds neither.")
    column = replace(column, kind="date" if column.role == "date" else "number", local=False)
    free = {each.name: each for each in columns if each.role in ("number", "category")} | {column.name: column}
    parts = time_columns.find_time(table, free, {})
    if len(parts) > 1 and column.name in (parts.get("whole"), parts.get("year")):
        for part, name in parts.items():
            if part != "whole":
                free[name] = replace(free[name], kind="category" if part in ("month", "quarter") else "number")
        with suppress(InputError):  # Those columns only looked like parts of a date.
            finer = seconds(time_columns.read_times(table, free, parts, []))
            if _is_series(finer):
                return finer
    times: Array = column.read(table)
    return seconds(times) if column.kind == "date" else times


def _is_time(table: RawTable, column: Column) -> bool:
    if column.role == "date":
        return not column.reason  # A time of day has one, as has a date that was not asked for.
    if column.role != "number":
        return False
    if names.is_year(column.name):
        return bool(np.nanmin(column.read(table)) > 1000)
    return bool(names.is_timestamp(column.name) and np.nanmin(column.read(table)) > 1e8)


def _counts_time(table: RawTable, column: Column) -> bool:
    """Whether it holds years, under any name, or is named as a count of days or the like and has no holes."""
    named = names.is_time_step(column.name)
    if column.role != "number" and not (named and column.reason == ROW_NUMBER):
        return False
    values = replace(column, kind="number").read(table)
    sample = values[:: max(1, len(values) // 1000)]
    if not ((sample < 1700) | (sample > 2100) | (sample % 1 > 0)).any():
        return True
    if not named:
        return False
    # A month or an hour that comes round again does not order the rows, and sorted durations have holes.
    steps = np.diff(values[~np.isnan(values)])
    steps = steps[steps != 0]
    return bool(len(steps) and abs(np.sign(steps).sum()) == len(steps) and np.mean(steps == np.median(steps)) > 0.75)


def _is_series(times: Array) -> bool:
    """In order, oldest or newest first, and at even steps. It may start again, as for the next shop."""
    known = times[~np.isnan(times)]
    steps = np.diff(known)
    forward, backward = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if len(known) < 0.9 * len(times) or 8 * min(forward, backward) > max(forward, backward):
        return False
    intervals = np.diff(np.unique(known))
    # Months differ by a tenth. Weekends, nights and holidays leave up to a third of the intervals longer.
    return len(intervals) >= 9 and np.mean(np.abs(intervals / np.median(intervals) - 1) < 0.12) > 0.65
