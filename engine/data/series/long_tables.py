"""Finds the columns that tell apart the series of a long table, such as a shop and a product."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.infer.column import Column
from reverie.engine.data.infer.names import is_identifier, is_measure
from reverie.engine.data.labels import MISSING, Labels, fold
from reverie.engine.data.read.table import RawTable
from reverie.engine.errors import InputError

_MOST_TRIED = 8
_names_a_series = re.compile(r"(unique|series|item|ts)[\W_]?(id|name)|series").fullmatch
_names_a_step = re.compile(r"t|ds|time|period|(time)?[\W_]?(step|index|idx)|day|week|month|quarter").fullmatch


def named_columns(table: RawTable, setting: str) -> list[str]:
    """Those of `data.series`, which has commas between several."""
    if not setting:
        return []
    names = [setting] if table.find(setting) else setting.split(",")
    return list(dict.fromkeys(table.require(name.strip(), "data.series") for name in names))


def find_columns(table: RawTable, columns: Mapping[str, Column], times: Array | None) -> list[str]:
    """The fewest of these columns that tell apart the rows of each time. None, if times do not repeat."""
    if times is None:
        return [name for name in columns if _names_a_series(fold(name)) and _recur(table.labels(name).codes)][:1]
    dated = ~np.isnan(times)
    _, time_codes, rows_at_time = np.unique(times[dated], return_inverse=True, return_counts=True)
    if len(rows_at_time) >= 0.95 * len(time_codes):
        return find_columns(table, columns, None)

    candidates = [name for name, column in columns.items() if _may_label(table, column, rows_at_time.max())]
    candidates.sort(key=lambda name: (columns[name].kind == "number", len(table.labels(name).names)))
    for count in (1, 2, 3):
        for names in combinations(candidates if count == 1 else candidates[:_MOST_TRIED], count):
            codes = combined([table.labels(name) for name in names])[0][dated]
            pairs = np.unique(time_codes * (codes.max() + 2) + codes)
            if _recur(codes) and len(time_codes) - len(pairs) <= 0.02 * (len(time_codes) - len(rows_at_time)) + 1:
                return [name for name in columns if name in names]
    return []


def step_column(table: RawTable, columns: Mapping[str, Column], keys: Sequence[str]) -> str:
    """A column of numbers that counts each series' steps, and so starts again with each. Empty if there is none."""
    for name, column in columns.items():
        if column.kind == "number" and _names_a_step(fold(name)) and name not in keys:
            others = {other: each for other, each in columns.items() if other != name}
            steps = column.read(table)
            if found := keys or find_columns(table, others, steps):
                codes = combined([table.labels(key) for key in found])[0]
                is_plain = keys or fold(name) not in ("time", "day", "week", "month", "quarter")
                if is_plain and len(np.unique(codes + 1j * steps)) > 0.95 * len(steps):
                    return name
    return ""


def as_key(table: RawTable, column: Column) -> Column:
    key = replace(column, role="category", kind="category", reason="tells the series apart", key=True)
    key.fit_labels(table, "auto" if column.kind != "category" else column.case)
    if not key.read(table).names:
        raise InputError(f"{table.name}, data.series: the column {column.name!r} is empty.")
    return key


def combined(columns: Sequence[Labels]) -> tuple[Array, list[list[str]]]:
    """A number for each row's series, or `MISSING`, and each series' label in every column. They are in order."""
    codes = np.zeros(len(columns[0]), np.int64)
    labelled = np.all([column.codes != MISSING for column in columns], axis=0)
    for column in columns:
        pairs = codes[labelled] * len(column.names) + column.codes[labelled]
        _, firsts, codes[labelled] = np.unique(pairs, return_index=True, return_inverse=True)
    codes[~labelled] = MISSING
    rows = np.flatnonzero(labelled)[firsts]
    return codes, [[column.names[column.codes[row]] for column in columns] for row in rows]


def _recur(codes: Array) -> bool:
    """Whether there are several labels, with a few rows each."""
    return 1 < len(np.unique(codes[codes != MISSING])) < len(codes) / 2


def _may_label(table: RawTable, column: Column, most_at_a_time: int) -> bool:
    """A column of numbers may if they are whole, and no more varied than the rows of one time."""
    if column.kind == "date" or is_measure(column.name):
        return False
    if column.kind == "number":
        values = column.read(table)
        if (np.nan_to_num(values) % 1).any():
            return False
        if not is_identifier(column.name) and len(table.labels(column.name).names) > 2 * most_at_a_time:
            return False
    return _recur(table.labels(column.name).codes)
