"""Infers the role of each column of a table: a number, a category, a date, text, or nothing to learn from."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import extremes, in_threads
from reverie.engine.data.infer import names
from reverie.engine.data.infer.column import Column, case_of, dates_in, resolve_decimal_marks
from reverie.engine.data.infer.schema import MOST_CATEGORIES
from reverie.engine.data.read import dates, numbers
from reverie.engine.data.read.missing import NO_NUMBER, spellings_for
from reverie.engine.data.read.table import RawTable
from reverie.engine.settings.data import Case, DataSettings, Role

FREE_TEXT, CONSTANT, ROW_NUMBER = "free text", "constant", "counts the rows"
HELPFUL_TEXT = "it helps on validation rows"
"""Reasons to ignore a column that later stages may overrule. They are stored."""
_SAMPLE = 2000
_NUMBER_LIKE = re.compile(rf"(?im)^([^\w\n]*\d|({NO_NUMBER})$)")
_CLOCK_LIKE = re.compile(r"(?m)^\d\d?(:\d\d|\.\d\d\.\d\d$)")


def given_roles(table: RawTable, settings: DataSettings) -> dict[str, Role]:
    return {table.require(name, "data.roles"): role for name, role in settings.roles.items()}


def named_targets(table: RawTable, settings: DataSettings) -> list[str]:
    first = [table.require(settings.target, "--target")] if settings.target else []
    others = [name for name, role in given_roles(table, settings).items() if role == "target"]
    return list(dict.fromkeys(first + others))


def infer_columns(table: RawTable, settings: DataSettings) -> list[Column]:
    """Every column's role, as inferred or as `data.roles` says. The target is not singled out yet."""
    given = given_roles(table, settings)

    def infer(name: str) -> Column:
        missing = spellings_for(name, settings.missing, table.find)
        column = _infer(table, name, missing, settings.case)
        is_settled = column.reason != FREE_TEXT  # Free text would be used after all, if it proved to help.
        if name in given and given[name] != "target" and (given[name] != column.role or not is_settled):
            role = given[name]
            column = Column(name, role, "set by data.roles", "" if role == "ignored" else role, key=role == "date")
        column.spellings = missing
        if column.kind == "category":
            column.fit_labels(table, settings.case)
        return column

    columns = in_threads(infer, table.cells, len(table) * 32)
    resolve_decimal_marks(table, columns, settings.decimal)
    _resolve_dates(table, columns, settings.dates.replace("auto", ""))
    return columns


def _resolve_dates(table: RawTable, columns: Sequence[Column], order: str) -> None:
    """Give each date its order of day and month, and join each time of day to the nearest date that has none."""
    days = [column for column in columns if column.kind == "date" and column.style != dates.CLOCK]
    if not days:
        return
    own = [dates_in(table, column.name, column.spellings, order).order for column in days]
    for column, style in zip(days, own, strict=True):
        column.style = style or next(filter(None, own), "")
    for index, clock in enumerate(columns):
        if clock.style == dates.CLOCK:
            day = days[np.argmin([abs(columns.index(each) + 0.5 - index) for each in days])]
            values = dates_in(table, day.name, day.spellings, day.style).values
            if not day.time and not (values > values.astype("datetime64[D]")).any():
                day.time = clock.name
                clock.kind = ""
                clock.reason = f"the time of {day.name!r}"


def _infer(table: RawTable, name: str, missing: Sequence[str], case: Case) -> Column:
    """A sample of the cells rules out the roles that would be slow to try on them all."""
    cells = table.cells[name]
    if isinstance(cells, np.ndarray):
        return _as_number(table, name, missing) or _as_text(table, name, missing)
    step = len(cells) // _SAMPLE
    few_rows = RawTable(table.name, {name: cells.gather_every(step)}) if step > 1 else table
    sample = few_rows.present(name, missing).drop_nulls()
    if dates.uniform_dates(sample):
        return Column(name, "date", kind="date", key=True)
    lines = "\n".join(set(sample.to_list()))
    if lines and not _NUMBER_LIKE.search(lines) and not dates.DATE_LIKE.search(lines):
        return _as_text(table, name, missing, sample, case)
    if _CLOCK_LIKE.search(lines) and _are_clocks(sample):
        return Column(name, "date", "a time of day", "date", dates.CLOCK, key=True)
    parsed = numbers.parse(few_rows, name, missing)
    numeric = np.count_nonzero(~np.isnan(parsed.point))
    if (numeric or not len(parsed.invalid)) and (column := _as_number(table, name, missing)):
        return column
    if dates.DATE_LIKE.search(lines) and _are_dates(sample):
        return Column(name, "date", kind="date", key=True)
    column = _as_text(table, name, missing, sample, case)
    if not column.key and 0 < len(parsed.invalid) < numeric:
        column.reason += f", mixing numbers with text such as {few_rows.text(name)[int(parsed.invalid[0])][:20]!r}"
    return column


def _are_clocks(text: pl.Series) -> bool:
    """01.02.24 could be a time, but is a date."""
    return bool(np.isnat(dates.parse_clock(text)).mean() <= 0.1 and np.isnat(dates.parse_dates(text).values).any())


def _are_dates(text: pl.Series) -> bool:
    tolerated = max(0.1 * len(text), 1) if len(text) > 4 else 0
    return not dates.lack_years(text) and int(np.isnat(dates.parse_dates(text).values).sum()) <= tolerated


def _as_number(table: RawTable, name: str, missing: Sequence[str]) -> Column | None:
    """The role of a column that is written in numbers. None if it is not."""
    parsed = numbers.parse(table, name, missing)
    values = parsed.values(parsed.mark, missing)
    low, high = extremes(values)
    if parsed.point is parsed.comma:  # No later choice of a decimal mark can change them.
        table.parsed["ends", name] = low, high
    if len(parsed.invalid) and not _mostly_numbers(table.text(name).gather(parsed.invalid), values):
        return None
    if np.isnan(low) or (low >= 2**53 and table.text(name).str.contains(r"^\d+$").all()):
        return None  # Whole numbers too long for float64 are codes.
    if low == high:
        return Column(name, "ignored", CONSTANT, key=bool(names.is_id(name)))
    if _numbers_are_dates(table, name, missing, low, high):
        return Column(name, "date", kind="date", key=True)
    if (values[:_SAMPLE] > np.floor(values[:_SAMPLE])).any():
        return Column(name, "number", kind="number")
    cells = table.cells[name]
    if names.is_id(name) or (isinstance(cells, pl.Series) and cells.str.contains(r"^0\d{3,}$").any()):
        return _as_text(table, name, missing)
    if _counts_rows(table, name, values):
        return Column(name, "ignored", ROW_NUMBER, key=True)
    return Column(name, "number", kind="number")


def _counts_rows(table: RawTable, name: str, values: Array) -> bool:
    """Whether whole numbers do no more than number the rows. A time is no counter, though it may go up in ones."""
    if len(values) < 20 or len(np.unique(values[:_SAMPLE])) < len(values[:_SAMPLE]):
        return False
    if table.headed and name == "column_1":
        return True
    if names.is_counter(name) and not names.is_measure(name) and not np.diff(np.sort(values), 2).any():
        return True  # In any order, and at any step.
    steps = np.diff(values)
    if name.lower().endswith("id") and (steps > 0).all():
        return True
    are_years = values.min() >= 1700 and values.max() <= 2035
    if are_years or names.is_measure(name) or not ((steps > 0).all() or (steps < 0).all()):
        return False
    # A first column still counts the rows once some of them have been deleted.
    return bool(np.mean(np.abs(steps) == 1) >= (0.8 if name == next(iter(table.cells)) else 1))


def _mostly_numbers(strays: pl.Series, values: Array) -> bool:
    """Whether cells that are not numbers are accidents, and not labels as in 0, 1, 2, 3+."""
    values = values[~np.isnan(values)]
    if len(strays) == 1:
        return len(values) > 1
    few = len(strays) <= 0.1 * len(values)
    distinct = len(np.unique(values))
    if len(strays) < len(values) and (values % 1).any() and distinct > 5:
        return True
    if distinct > 10:
        return few or strays.n_unique() <= 3
    return few and len(strays) <= max(2 * strays.n_unique(), 0.01 * len(values))


def _numbers_are_dates(table: RawTable, name: str, missing: Sequence[str], low: float, high: float) -> bool:
    if names.is_date(name) and 20_000 < low <= high < 70_000:  # A spreadsheet's day numbers.
        return True
    named = bool(dates.NAMED_AS_DATE.search(name))
    if named and 160_001 <= low <= high <= 219_912:  # YYYYMM.
        months = numbers.parse(table, name, missing).point % 100
        return not ((months < 1) | (months > 12) | (months % 1 > 0)).any()
    if low < (1e6 if named else 1.6e7) or high > 2.2e13 or names.is_id(name):
        return False
    text = table.present(name, missing).drop_nulls()
    text = text[:: max(1, len(text) // _SAMPLE)]
    return (named or len(text) >= 5) and not np.isnat(dates.parse_dates(text).values).any()


def _as_text(
    table: RawTable, name: str, missing: Sequence[str], sample: pl.Series | None = None, case: Case = "auto"
) -> Column:
    """A category, unless it is empty, constant, free text or an id. There is no `sample` of codes in digits."""
    if sample is not None and sample.n_unique() > 4 * MOST_CATEGORIES:  # Too many to be worth merging spellings.
        text = table.present(name, missing).drop_nulls()
        distinct, present = text.n_unique(), len(text)
    else:
        labels = table.labels(name, missing, "merge" if sample is None else case_of(table, name, case))
        distinct, present = len(labels.names), int(np.count_nonzero(labels.codes >= 0))
    named = bool(names.is_id(name))
    if distinct == 0:
        return Column(name, "ignored", "empty")
    if distinct == 1 and present == len(table):
        return Column(name, "ignored", CONSTANT, key=named)
    cells = [] if sample is None else sample.head(300).to_list()
    words = sum(len(cell.split()) for cell in cells) / len(cells) if cells else 1
    varied = distinct > MOST_CATEGORIES or (distinct >= 8 and distinct > (0.1 if words >= 4 else 0.5) * present)
    if words >= 3 and varied and not named:
        return Column(name, "ignored", FREE_TEXT)
    unique = distinct == len(table) and (named or distinct >= 8)
    many = distinct > 20 and distinct > (0.2 if named else 0.5) * present
    if unique or many or (named and distinct > MOST_CATEGORIES):
        key = named or (unique and (name == next(iter(table.cells)) or words == 1))
        return Column(name, "ignored", "an id" if key else f"{distinct:,} different values", key=key)
    return Column(name, "category", f"{distinct:,} labels", "category", key=named)
