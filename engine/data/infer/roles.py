"""Gives each column of a table a role, and reads it in that role."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import extremes, in_threads
from reverie.engine.data.infer.column import (
    NAMED_AS_ID,
    Column,
    _case_of,
    _dates_in,
    resolve_decimal_marks,
)
from reverie.engine.data.infer.schema import MOST_LEVELS
from reverie.engine.data.read import dates, numbers
from reverie.engine.data.read.missing import NO_NUMBER, spellings_for
from reverie.engine.data.read.table import Table
from reverie.engine.settings.data import Case, DataSettings, Role

FREE_TEXT, CONSTANT, ROW_NUMBER = "free text", "constant", "counts the rows"
MIXED = "mixing numbers with text such as"
_SAMPLE = 2000
_NUMBER_LIKE = re.compile(rf"(?im)^([^\w\n]*\d|({NO_NUMBER})$)")
_CLOCK_LIKE = re.compile(r"(?m)^\d\d?(:\d\d|\.\d\d\.\d\d$)")
_NAMED_AS_MEASURE = re.compile(
    r"(?i)^(x\d?|t)$|(^|[\W_])"
    r"(time|time(step|stamp)|step|second|sec|minute|hour|hr|day|week|month|quarter|year|yr|period|epoch|age)s?($|[\W_])"
)
_NAMED_AS_COUNTER = re.compile(
    r"(?i)(^|[\W_])(line|row|seq|sequence|serial|rec|record|entry|obs|case|ticket|invoice|counter|key|no|nr)$"
)


def given_roles(table: Table, settings: DataSettings) -> dict[str, Role]:
    return {table.require(name, "data.roles"): role for name, role in settings.roles.items()}


def named_targets(table: Table, settings: DataSettings) -> list[str]:
    named = [table.require(settings.target, "--target")] if settings.target else []
    return named + [
        name for name, role in given_roles(table, settings).items() if role == "target" and name not in named
    ]


def infer_columns(table: Table, settings: DataSettings) -> list[Column]:
    """Every column's role, as found or as `data.roles` says. The target is not singled out yet."""
    given = given_roles(table, settings)
    missing = {name: spellings_for(name, settings.missing, table.find) for name in table.cells}
    guessed = in_threads(lambda name: _guess(table, name, missing[name], settings.case), table.cells, len(table) * 32)
    columns = []
    for name, column in zip(table.cells, guessed, strict=True):
        role = given.get(name, "target")
        if role not in ("target", column.role):
            column = Column(name, role, "set by data.roles", "" if role == "ignored" else role)
        columns.append(replace(column, spellings=missing[name], key=column.key or role == "date"))
        if column.kind == "category":
            columns[-1].settle_labels(table, settings.case)
    resolve_decimal_marks(table, columns, settings.decimal)
    _settle_dates(table, columns, "" if settings.dates == "auto" else settings.dates)
    return columns


def _settle_dates(table: Table, columns: Sequence[Column], given: str) -> None:
    days = [column for column in columns if column.kind == "date" and column.style != dates.CLOCK]
    for column in days:
        column.style = _dates_in(table, column.name, column.spellings, given).order
    for column in days:
        column.style = column.style or next((other.style for other in days if other.style), "")
    for clock in (column for column in columns if column.style == dates.CLOCK):
        near = sorted(days, key=lambda day: abs(columns.index(day) + 0.5 - columns.index(clock)))
        for day in near[:1]:
            values = _dates_in(table, day.name, day.spellings, day.style).values
            if not day.time and not (values > values.astype("datetime64[D]")).any():
                day.time, clock.kind, clock.reason = clock.name, "", f"the time of {day.name!r}"


def _guess(table: Table, name: str, missing: Sequence[str], case: Case) -> Column:
    cells = table.cells[name]
    if isinstance(cells, np.ndarray):
        return _guess_number(table, name, missing) or _guess_text(table, name, missing)
    step = len(cells) // _SAMPLE
    few = Table(table.name, {name: cells.gather_every(step)}) if step > 1 else table
    text = few.present(name, missing)
    text = text.drop_nulls() if text.has_nulls() else text
    if dates.uniform_dates(text):
        return Column(name, "date", kind="date", key=True)
    lines = "\n".join(set(text.to_list()))
    if lines and not _NUMBER_LIKE.search(lines) and not dates.DATE_LIKE.search(lines):
        return _guess_text(table, name, missing, text, case)
    if _CLOCK_LIKE.search(lines) and _are_clocks(text):
        return Column(name, "date", "a time of day", "date", dates.CLOCK, key=True)
    sample = numbers.parse(few, name, missing)
    if not len(sample.strays) or not np.isnan(sample.point).all():
        column = _guess_number(table, name, missing)
        if column:
            return column
    if dates.DATE_LIKE.search(lines) and not dates.lack_years(text):
        unread = np.count_nonzero(np.isnat(dates.parse_dates(text).values))
        if unread <= max(0.1 * len(text), len(text) > 4):
            return Column(name, "date", kind="date", key=True)
    column = _guess_text(table, name, missing, text, case)
    if not column.key and 0 < len(sample.strays) < np.count_nonzero(~np.isnan(sample.point)):
        column.reason += f", {MIXED} {few.text(name)[int(sample.strays[0])][:20]!r}"
    return column


def _are_clocks(text: pl.Series) -> bool:
    """01.02.24 could be a time, but is a date."""
    return bool(np.isnat(dates.parse_clock(text)).mean() <= 0.1 and np.isnat(dates.parse_dates(text).values).any())


def _guess_number(table: Table, name: str, missing: Sequence[str]) -> Column | None:
    parsed = numbers.parse(table, name, missing)
    values = parsed.values(parsed.mark, missing)
    low, high = extremes(values)
    if parsed.point is parsed.comma:  # No later choice of a decimal mark can change them.
        table.parsed["ends", name] = low, high
    if len(parsed.strays) and not _mostly_numbers(table.text(name).gather(parsed.strays), values):
        return None
    if np.isnan(low) or (low >= 2**53 and table.text(name).str.contains(r"^\d+$").all()):
        return None  # Whole numbers too long for float64 are codes.
    if low == high:
        return Column(name, "ignored", CONSTANT, key=bool(NAMED_AS_ID.search(name)))
    if _numbers_are_dates(table, name, missing, low, high):
        return Column(name, "date", kind="date", key=True)
    if (values[:_SAMPLE] > np.floor(values[:_SAMPLE])).any():
        return Column(name, "number", kind="number")
    cells = table.cells[name]
    if NAMED_AS_ID.search(name) or (isinstance(cells, pl.Series) and cells.str.contains(r"^0\d{3,}$").any()):
        return _guess_text(table, name, missing)
    if _is_counter(table, name, values):
        return Column(name, "ignored", ROW_NUMBER, key=True)
    return Column(name, "number", kind="number")


def _is_counter(table: Table, name: str, values: Array) -> bool:
    """Whether whole numbers do no more than number the rows. A time is no counter, though it may go up in ones."""
    if len(values) < 20 or len(np.unique(values[:_SAMPLE])) < len(values[:_SAMPLE]):
        return False
    if table.headed and name == "column_1":
        return True
    if _NAMED_AS_COUNTER.search(name) and not _NAMED_AS_MEASURE.search(name):
        gaps = np.diff(np.sort(values))
        if (gaps == gaps[0]).all():  # In any order, and at any step.
            return True
    steps = np.diff(values)
    if name.lower().endswith("id") and (steps > 0).all():
        return True
    are_years = values.min() >= 1700 and values.max() <= 2035
    if are_years or _NAMED_AS_MEASURE.search(name) or not ((steps > 0).all() or (steps < 0).all()):
        return False
    # A first column still counts the rows once some of them have been deleted.
    return bool(np.mean(np.abs(steps) == 1) >= (0.8 if name == next(iter(table.cells)) else 1))


def _mostly_numbers(strays: pl.Series, values: Array) -> bool:
    """Whether cells that are not numbers are accidents, and not labels as in 0, 1, 2, 3+."""
    values = values[~np.isnan(values)]
    if len(strays) == 1:
        return len(values) > 1
    few = len(strays) <= 0.1 * len(values)
    if len(strays) < len(values) and (values % 1).any() and len(np.unique(values)) > 5:
        return True
    if len(np.unique(values)) > 10:
        return few or strays.n_unique() <= 3
    return few and len(strays) <= max(2 * strays.n_unique(), 0.01 * len(values))


def _numbers_are_dates(table: Table, name: str, missing: Sequence[str], low: float, high: float) -> bool:
    named = bool(dates.NAMED_AS_DATE.search(name))
    if re.search(r"(?i)(^|[\W_])date($|[\W_])|^day$", name) and 20_000 < low <= high < 70_000:
        return True
    if named and 160_001 <= low <= high <= 219_912:
        months = numbers.parse(table, name, missing).point % 100
        return not ((months < 1) | (months > 12) | (months % 1 > 0)).any()
    if low < (1e6 if named else 1.6e7) or high > 2.2e13 or NAMED_AS_ID.search(name):
        return False
    text = table.present(name, missing).drop_nulls()
    text = text[:: max(1, len(text) // _SAMPLE)]
    return (named or len(text) >= 5) and not np.isnat(dates.parse_dates(text).values).any()


def _guess_text(
    table: Table, name: str, missing: Sequence[str], sample: pl.Series | None = None, case: Case = "auto"
) -> Column:
    if sample is not None and sample.n_unique() > 4 * MOST_LEVELS:  # Too many to be worth merging their spellings.
        text = table.present(name, missing).drop_nulls()
        distinct, present = text.n_unique(), len(text)
    else:
        labels = table.labels(name, missing, "merge" if sample is None else _case_of(table, name, case))
        distinct, present = len(labels.names), int(np.count_nonzero(labels.codes >= 0))
    named = bool(NAMED_AS_ID.search(name))
    if distinct == 0:
        return Column(name, "ignored", "empty")
    if distinct == 1 and present == len(table):
        return Column(name, "ignored", CONSTANT, key=named)
    cells = [] if sample is None else sample.head(300).to_list()
    words = sum(len(cell.split()) for cell in cells) / len(cells) if cells else 1
    unique = distinct == len(table) and (named or distinct >= 8)
    varied = distinct > MOST_LEVELS or (distinct >= 8 and distinct > (0.1 if words >= 4 else 0.5) * present)
    if words >= 3 and varied and not named:
        return Column(name, "ignored", FREE_TEXT)
    many = distinct > 20 and distinct > (0.2 if named else 0.5) * present
    if unique or many or (named and distinct > MOST_LEVELS):
        key = named or (unique and (name == next(iter(table.cells)) or words == 1))
        return Column(name, "ignored", "an id" if key else f"{distinct:,} different values", key=key)
    rare = f", of which the {MOST_LEVELS} most common are used" if distinct > MOST_LEVELS else ""
    return Column(name, "category", f"{distinct:,} labels{rare}", "category", key=named)
