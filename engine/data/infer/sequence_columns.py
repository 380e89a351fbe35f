"""Revises a table's roles for a model of observations in order: its time, its sequences, and its numbered symbols."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.infer import names
from reverie.engine.data.infer.column import Column
from reverie.engine.data.infer.roles import ROW_NUMBER, given_roles
from reverie.engine.data.infer.time_columns import find_time
from reverie.engine.data.read.dates import CLOCK
from reverie.engine.data.read.table import RawTable
from reverie.engine.data.series import long_tables
from reverie.engine.data.split.time_order import find_time_order, times_of
from reverie.engine.settings.data import DataSettings

_ORDERS = "orders the steps"
_names_a_sequence = re.compile(
    r"(?i)(seq(uence)?|series|episode|trial|session|track|trajectory|recording)[\W_]?(id|name|no\.?|number)?"
).fullmatch


def revise_roles(table: RawTable, columns: list[Column], settings: DataSettings) -> tuple[list[str], str]:
    """Changes `columns`. Returns those that tell the sequences apart, and the one that orders the steps, if any."""
    given = given_roles(table, settings)
    free = {column.name: column for column in columns if column.name not in given and column.role != "target"}
    keys = long_tables.named_columns(table, settings.series or settings.group)
    keys = keys or [name for name in free if _labels_sequences(table, name)][:1]
    others = {name: column for name, column in free.items() if name not in keys}
    dates = [replace(column, reason="") for column in columns if column.role == "date" and column.style != CLOCK]
    time = long_tables.step_column(table, others, keys) or find_time_order(table, [*dates, *others.values()], True)
    time = time or next((name for name, column in others.items() if _is_clock(table, column)), "")
    time_parts = _time_parts(table, time, columns)
    others = {name: column for name, column in others.items() if name not in time_parts}
    if time and not keys:
        keys = long_tables.find_columns(table, others, times_in(table, time, columns))
    inputs = {name: column for name, column in others.items() if column.role in ("number", "category")}
    if not keys and not time and len(inputs) > 1:
        keys = [name for name, column in inputs.items() if _is_in_blocks(table, column)][:1]
    for place, column in enumerate(columns):
        if column.name in keys:
            columns[place] = replace(long_tables.as_key(table, column), role="ignored")
        elif column.name in time_parts and column.name in free and column.role != "date":
            column.ignore(_ORDERS)
            column.key = True
        elif column.name in free and column.role == "number" and _are_symbols(column.read(table)):
            column.use_as("category")
            column.fit_labels(table, settings.case)
        elif column.role == "category":
            column.reason = column.reason.partition(", of which")[0]  # This model uses every label.
    return keys, time


def times_in(table: RawTable, name: str, columns: Sequence[Column]) -> Array:
    present = (column for column in columns if table.find(column.name))
    by_name = {column.name: _as_time(column) if column.reason == _ORDERS else column for column in present}
    return times_of(table, _as_time(by_name[name]), list(by_name.values()))


def _as_time(column: Column) -> Column:
    return replace(column, kind="date") if column.role == "date" else replace(column, role="number", kind="number")


def _time_parts(table: RawTable, time: str, columns: Sequence[Column]) -> set[str]:
    """The time, and the columns that make it finer, such as the month of a year."""
    usable = {column.name: column for column in columns if column.role in ("number", "category")}
    usable |= {column.name: _as_time(column) for column in columns if column.name == time}
    parts = set(find_time(table, usable, {}).values())
    return parts if time in parts else {time}


def _is_in_blocks(table: RawTable, column: Column) -> bool:
    """Whether each of its labels has one block of rows, and never comes back."""
    if column.role == "number" and (np.nan_to_num(column.read(table)) % 1).any():
        return False
    codes = table.labels(column.name).codes
    blocks = np.count_nonzero(np.diff(codes)) + 1
    return bool(blocks == len(np.unique(codes)) and 5 * blocks <= len(codes))


def _labels_sequences(table: RawTable, name: str) -> bool:
    """Whether it is named as an id, and has two rows or more for each label, on average."""
    is_subject = names.is_subject(name) and len(name) > 3  # Not a bid, or a mid.
    is_named = _names_a_sequence(name) or names.is_id(name) or is_subject
    return bool(is_named) and 2 * len(table.labels(name).names) <= len(table)


def _is_clock(table: RawTable, column: Column) -> bool:
    """Whether it always rises, and either is named as a time or rises evenly, as a depth may."""
    if (column.role != "number" and column.reason != ROW_NUMBER) or len(table.cells) == 1:
        return False
    is_named = names.is_time_step(column.name) or names.is_timestamp(column.name) or names.is_measure(column.name)
    rises = np.diff(replace(column, kind="number").read(table))
    if len(rises) < 10 or not (rises > 0).all():
        return False
    return bool(is_named or (column.role == "number" and np.ptp(rises) < 0.02 * rises[0]))


def _are_symbols(values: Array) -> bool:
    """Whole numbers are, if they are few and recur, or if they number an alphabet from 0 or 1."""
    values = values[~np.isnan(values)]
    if (values[:1000] % 1).any() or (values % 1).any():
        return False
    levels = np.unique(values)
    is_alphabet = levels[0] in (0, 1) and levels[-1] - levels[0] == len(levels) - 1 and len(levels) <= 64
    return bool(
        (len(levels) <= 12 and len(values) >= 3 * len(levels)) or (is_alphabet and len(values) >= 20 * len(levels))
    )
