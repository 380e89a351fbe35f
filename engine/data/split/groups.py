"""Finds the column of a table that ties its rows together: an id that fixes the target, or a time."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.infer import time_columns
from reverie.engine.data.infer.column import NAMED_AS_ID, Column
from reverie.engine.data.infer.roles import CONSTANT, ROW_NUMBER
from reverie.engine.data.infer.target import labelled
from reverie.engine.data.labels import Labels
from reverie.engine.data.read.table import Table
from reverie.engine.data.times import seconds
from reverie.engine.errors import InputError

_SAMPLE = 30_000
NAMED_AS_CASE = re.compile(
    r"(?i)(subj(ect)?|patient|participant|person|individual|speaker|user|customer|client|animal|household|family)"
    r"[\W_]*(#|number|num|no\.?|nr|code|name|id)?|[a-z]?id"
)
_NAMED_AS_YEAR = re.compile(r"(?i)(calendar|fiscal)?[\W_]*(year|yr)")
_NAMED_AS_TIMESTAMP = re.compile(r"(?i)time([\W_]?stamp)?|ts|(unix|epoch)([\W_]?time)?")


def group_numbers(table: Table, column: Column) -> Array:
    """A number for each row, equal for rows with the same id. A row without an id is a group of its own."""
    cells = table.cells[column.name]
    if not isinstance(cells, np.ndarray):
        cells = table.present(column.name, column.spellings).rank("dense").cast(float).to_numpy()
    numbers = np.unique(cells, return_inverse=True)[1]
    return np.where(np.isnan(cells), len(cells) + np.arange(len(cells)), numbers)


def find_group(
    table: Table, columns: list[Column], target: Labels | Array, hashes: Array, nearly: bool = False
) -> Column | None:
    """The id-like column that fixes the target. `hashes` are those of the rows' inputs and target.

    With `nearly`, a column that is named as a case, such as a patient, need only come close.
    """
    outcomes = target.codes if isinstance(target, Labels) else target[:, 0]
    rows = np.flatnonzero(labelled(target))
    if len(rows) > _SAMPLE:
        rows = np.random.default_rng(0).choice(rows, _SAMPLE, replace=False)
    # Every column of a copied row fixes its target, which says nothing of that column.
    distinct = rows[np.unique(hashes[rows], return_index=True)[1]]
    found = []
    for column in columns:
        if column.role in ("target", "date") or column.reason in (CONSTANT, ROW_NUMBER):
            continue
        named = bool(NAMED_AS_ID.search(column.name) or NAMED_AS_CASE.fullmatch(column.name))
        if nearly and not NAMED_AS_CASE.fullmatch(column.name):
            continue
        chosen = rows if named else distinct
        ids = _ids(table, column, chosen)
        if ids is None:
            continue
        is_measure = column.kind == "number" and not named and not _numbers_blocks(column.read(table))
        if nearly and not _nearly_fixes(ids, outcomes[chosen], isinstance(target, Labels)):
            continue
        if not nearly and not _fixes(ids, outcomes[chosen], is_measure):
            continue
        sizes = np.bincount(group_numbers(table, column))[: len(table)]
        sizes = sizes[sizes > 0]
        if isinstance(target, Labels) and len(sizes) < 2 * len(target.names):
            continue  # It is another name for the class.
        fewest = 6 if NAMED_AS_CASE.fullmatch(column.name) else 10
        if (len(sizes) >= fewest and named) or (len(sizes) >= 20 and np.median(sizes) <= 30):
            found.append((not named, len(sizes), columns.index(column)))
    return columns[min(found)[2]] if found else None


def _ids(table: Table, column: Column, rows: Array) -> Array | None:
    """The cells of some rows as numbers, with NaN for a missing one. None if they are fractions."""
    cells = table.cells[column.name]
    if column.kind == "number":
        cells = column.read(table)
    if isinstance(cells, np.ndarray):
        return None if (cells[rows[:200]] % 1 > 0).any() else cells[rows]
    sample = Table(table.name, {column.name: cells.gather(rows)})
    return sample.present(column.name, column.spellings).rank("dense").cast(float).to_numpy()


def _numbers_blocks(values: Array) -> bool:
    """Whether it goes 1, 1, 1, 2, 2, 2 and so on down the file, as when subjects are numbered in turn."""
    return bool(values[0] in (0, 1) and np.isin(np.diff(values[:_SAMPLE]), (0, 1)).all())


def _fixes(ids: Array, outcomes: Array, is_measure: bool) -> bool:
    """Whether rows with the same id all but always have the same outcome, where chance would have them differ."""
    order = np.argsort(ids)[: np.count_nonzero(~np.isnan(ids))]
    same_id = np.diff(ids[order]) == 0
    if not same_id.any():
        return False
    outcomes = outcomes[order]
    differ = np.diff(outcomes) != 0
    shares = np.unique(outcomes[1:][same_id], return_counts=True)[1] / same_id.sum()
    chance = 1 - shares @ shares
    if chance * same_id.sum() < 8 or differ[same_id].mean() > 0.03 * chance:
        return False
    if not is_measure:
        return True
    # An age can fix the target too, but then the next age has much the same target, and the next id does not.
    ranks = np.unique(outcomes, return_inverse=True)[1][np.append(True, ~same_id)]
    return len(ranks) > 2 and np.mean(np.diff(ranks) ** 2.0) > ranks.var()


def _nearly_fixes(ids: Array, outcomes: Array, are_classes: bool) -> bool:
    """Whether rows with the same id differ in their outcome far less than any two rows do."""
    order = np.argsort(ids)[: np.count_nonzero(~np.isnan(ids))]
    same_id = np.diff(ids[order]) == 0
    if same_id.sum() < 30:
        return False
    ranks = np.sort(outcomes).searchsorted(outcomes[order])
    gaps = [np.diff(ranks)[same_id], np.diff(np.random.default_rng(0).permutation(ranks))]
    within, between = (np.mean(each != 0 if are_classes else each**2.0) for each in gaps)
    return bool(within < 0.25 * between)


def times_of(table: Table, column: Column, columns: list[Column]) -> Array:
    """A column of dates or numbers as numbers that grow with time, with NaN for a missing cell.

    Other `columns` may hold its finer parts: the month of a year, or the hour of a date.
    """
    if column.role != "date" and column.kind != "number" and column.reason != ROW_NUMBER:
        raise InputError(f"data.split=time needs dates or numbers in data.group, and {column.name!r} holds neither.")
    column = replace(column, kind="date" if column.role == "date" else "number")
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


def find_time(table: Table, columns: list[Column], required: bool) -> Column | None:
    """The column by which the table is a series. If one is `required`, any time will do."""
    candidates = [column for column in columns if _is_time(table, column)]
    series = (column for column in candidates if _is_series(times_of(table, column, columns)))
    return next(series, candidates[0] if candidates and required else None)


def _is_time(table: Table, column: Column) -> bool:
    if column.role == "date":
        return not column.reason  # A time of day has one, as has a date that was not asked for.
    if column.role != "number":
        return False
    if _NAMED_AS_YEAR.fullmatch(column.name):
        return bool(np.nanmin(column.read(table)) > 1000)
    return bool(_NAMED_AS_TIMESTAMP.fullmatch(column.name) and np.nanmin(column.read(table)) > 1e8)


def _is_series(times: Array) -> bool:
    """In order, oldest or newest first, and at even steps. It may start again, as for the next shop."""
    known = times[~np.isnan(times)]
    steps = np.diff(known)
    forward, backward = np.count_nonzero(steps > 0), np.count_nonzero(steps < 0)
    if len(known) < 0.9 * len(times) or 8 * min(forward, backward) > max(forward, backward):
        return False
    gaps = np.diff(np.unique(known))
    # Months differ by a tenth. Weekends, nights and holidays leave up to a third of the gaps longer.
    return len(gaps) >= 9 and np.mean(np.abs(gaps / np.median(gaps) - 1) < 0.12) > 0.65
