"""Finds a series in a table: the columns that are forecast, and those that are known ahead."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.encode.novelty import UNSEEN, Novelty, novelties
from reverie.engine.data.infer.column import Column, check_missing_codes, hints_for, resolve_decimal_marks
from reverie.engine.data.infer.roles import CONSTANT, ROW_NUMBER, given_roles, infer_columns, named_targets
from reverie.engine.data.infer.time_columns import as_time, dates_from_parts, find_time, month_number, read_times
from reverie.engine.data.labels import UNKNOWN
from reverie.engine.data.read.frames import from_arrays
from reverie.engine.data.read.sources import read
from reverie.engine.data.read.table import RawTable
from reverie.engine.data.series import long_tables
from reverie.engine.data.series.observations import Observations
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Role
from reverie.engine.stored import stored

_MOST_LABELS = 12


@stored("columns values time by_month targets known_ahead labels series")
@dataclass
class SeriesTable:
    """Which columns of a table hold the time, the targets and the exogenous inputs."""

    columns: list[Column]
    values: list[str]
    """The columns that are modelled, the target first; or if `by_month`, the twelve months."""
    time: dict[str, str]
    """The column of the "whole" time, or of each of its parts. Empty if the rows are simply in order."""
    by_month: bool = False
    targets: list[int] = field(default_factory=lambda: [0])
    """Their indices among the `values`."""
    known_ahead: list[str] = field(default_factory=list)
    """The last of the `values`: exogenous inputs, which are given for the steps to come and are not forecast."""
    labels: dict[str, list[str]] = field(default_factory=dict)
    """The labels of each categorical input, which is one-hot encoded."""
    series: list[str] = field(default_factory=list)
    """In a long table, the columns that tell its series apart."""

    @classmethod
    def fit(
        cls, table: RawTable, settings: DataSettings, usual: str, own_past: bool
    ) -> tuple[SeriesTable, Observations]:
        """With `own_past`, no other column is forecast along with the targets."""
        columns = {column.name: column for column in infer_columns(table, settings)}
        given = given_roles(table, settings)
        named = named_targets(table, settings)
        free = {name: each for name, each in columns.items() if name not in named and given.get(name) in (None, "date")}
        keys = long_tables.named_columns(table, settings.series)
        if clash := set(keys) & set(named):
            raise InputError(f"{min(clash)!r} cannot be both the target and data.series.")
        free = {name: column for name, column in free.items() if name not in keys}
        months = [next((name for name in free if month_number(name) == month), "") for month in range(12)]
        time = find_time(table, free, given)
        if not time and (steps := long_tables.step_column(table, free, keys)):
            time = {"whole": steps}
        by_month = all(months) and len(time) == 1
        for part, name in time.items():
            columns[name] = _time_column(
                table, replace(columns[name], local=settings.calendar == "auto"), part, by_month
            )
        times = read_times(table, columns, time, []) if time and not by_month else None
        if not keys and not by_month:
            spare = {name: each for name, each in columns.items() if name not in (*named, *time.values())}
            keys = long_tables.find_columns(table, spare, times)
        for name in keys:
            columns[name] = long_tables.as_key(table, columns[name])
        numbers = _series_numbers(table, columns, keys)
        values = months if by_month else _find_values(table, columns, given, named or [table.find(usual) or ""])
        targets = values if by_month else named or values[:1]
        inputs = {name: each for name, each in columns.items() if name not in (*targets, *time.values(), *keys)}
        ahead = []
        if inputs and not by_month:
            order = np.arange(len(table)) if times is None else times
            ahead = _find_known_ahead(table, columns[values[0]], order, numbers, inputs, settings.known_ahead)
        chosen = not named and len(set(values) - set(ahead)) > 1 and not by_month
        for name in set(values) - {*targets, *ahead}:
            if own_past or (keys and _is_constant_in_each(columns[name].read(table), numbers)):
                columns[name].ignore("not known ahead" if own_past else "constant in each series")
        labels = {name: columns[name].read(table).names for name in ahead if columns[name].kind == "category"}
        values = [name for name in values if name not in ahead and (name in targets or columns[name].kind)] + ahead
        clocks = {columns[name].time for name in time.values()}
        for name, column in columns.items():
            if name in values and name not in labels:
                columns[name] = replace(
                    column, role="target" if name in targets else "number", kind="number", key=False
                )
            elif name not in {*values, *time.values(), *clocks, *keys} and column.role != "ignored":
                reason = "not a month" if by_month and column.kind == "number" else f"a {column.role}"
                columns[name] = replace(column, role="ignored", kind="", reason=reason)
        indices = [0] if by_month else [values.index(name) for name in targets]
        found = cls(list(columns.values()), values, time, by_month, indices, ahead, labels, keys)
        resolve_decimal_marks(table, found.columns, settings.decimal)
        check_missing_codes(table, [columns[name] for name in values])
        observations = found._observations(table, columns)
        observations.notes += found._summary(chosen)
        return found, observations

    @property
    def names(self) -> list[str]:
        return ["value"] if self.by_month else [each for name in self.values for each in self._encoded_names(name)]

    @property
    def exogenous(self) -> int:
        return sum(len(self._encoded_names(name)) for name in self.known_ahead)

    def _encoded_names(self, name: str) -> list[str]:
        return [f"{name}={label}" for label in self.labels[name]] if name in self.labels else [name]

    @property
    def time_name(self) -> str:
        return self.time["whole"] if "whole" in self.time and not self.by_month else "date"

    def roles(self) -> dict[str, Role]:
        return {column.name: column.role for column in self.columns}

    def read(self, source: Any) -> Observations:
        names = [column.name for column in self.columns]
        table = read(source, hints_for(self.columns))
        if not isinstance(table, RawTable):
            table = from_arrays(table)
        if not table.headed and len(table.cells) == len(names):
            table = table.renamed(dict(zip(names, table.cells.values(), strict=True)))
        columns = [replace(column) for column in self.columns]
        resolve_decimal_marks(table, columns)
        return self._observations(table, {column.name: column for column in columns})

    def _observations(self, table: RawTable, columns: Mapping[str, Column]) -> Observations:
        notes = list(table.notes)
        unseen: list[Novelty] = []
        values = np.column_stack([self._read_values(table, columns[name], notes, unseen) for name in self.values])
        sources = [name for name in self.values for _ in self._encoded_names(name)]

        def cell(row: int, column: int | None) -> str:
            if self.by_month:
                row, month = divmod(row, 12)
                column = None if column is None else month
            name = next(iter(self.time.values())) if column is None else sources[column]
            name = table.require(name, "as in training")
            return f"{table.where(row, name)}: {table.text(name)[int(row)]!r}"

        series = long_tables.combined([columns[name].read(table) for name in self.series]) if self.series else None
        if self.by_month:
            (years,) = (columns[name].read(table, notes) for name in self.time.values())
            years = years.astype("M8[Y]") - np.datetime64("0000") if years.dtype.kind == "M" else years
            times = dates_from_parts(
                {"year": years.astype(np.float64).repeat(12), "month": np.tile(np.arange(1, 13), len(table))}
            )
            keys = {name: table.written(table.require(name, "as in training")).repeat(12) for name in self.series}
            series = series and (series[0].repeat(12), series[1])
            return Observations(
                table.name, values.reshape(-1, 1), cell, times, keys | {"date": times}, notes, series=series
            )
        keys = {name: table.written(name) for c in columns.values() if c.key and (name := table.find(c.name))}
        row_times = read_times(table, columns, self.time, notes) if self.time else None
        return Observations(table.name, values, cell, row_times, keys, notes, self.targets, unseen, series)

    def _read_values(self, table: RawTable, column: Column, notes: list[str], unseen: list[Novelty]) -> Array:
        is_target = column.name in (self.values[place] for place in self.targets)
        if is_target and len(self.values) > len(self.targets) and not self.by_month and not table.find(column.name):
            return np.full(len(table), np.nan)  # A net can run on the other columns alone.
        if column.name not in self.labels:
            values: Array = column.read(table, notes)
            return values
        known = self.labels[column.name]
        found = column.read(table)
        codes = found.among(known)[:, None]
        unseen += novelties(UNSEEN, [column.name], codes == UNKNOWN, lambda row, _: repr(found.names[found.codes[row]]))
        return np.asarray(codes == np.arange(len(known)), np.float64)

    def _summary(self, chosen: bool) -> list[str]:
        notes = []
        if self.by_month:
            notes.append("Each row is a year and each column a month, so they are read as one monthly series.")
        if chosen:
            notes.append(f"The target is {self.values[0]!r}, the first column of numbers. --target picks another.")
        if not self.by_month and (others := [name for name in self.values[1:] if name not in self.known_ahead]):
            notes.append(f"Forecast along with it: {listed(others, 20)}.")
        if self.known_ahead:
            notes.append(f"Given for the steps to come (data.known_ahead): {listed(self.known_ahead, 20)}.")
        if not self.time:
            notes.append("There is no date, so the rows are taken to be in order, oldest first.")
        ignored = [f"{column.name} ({column.reason})" for column in self.columns if column.role == "ignored"]
        if ignored:
            notes.append(f"Ignored: {listed(ignored, 20)}.")
        return notes


def _time_column(table: RawTable, column: Column, part: str, by_month: bool) -> Column:
    """The column as that `part` of the time."""
    if part == "clock":
        return column
    is_date = part == "whole" and column.kind == "date" and (column.role == "date" or not by_month)
    column = replace(column, role="date", kind="date" if is_date else "number", key=True)
    if part in ("month", "quarter"):
        return replace(column, kind="category")
    return as_time(table, column) if part == "whole" and not by_month else column


def _find_values(table: RawTable, columns: dict[str, Column], given: Mapping[str, Role], named: list[str]) -> list[str]:
    values = [name for name, column in columns.items() if column.kind == "number" and column.role != "date"]
    target = named[0] or next(iter(values), "")
    if not target:
        lone = [name for name, column in columns.items() if column.role != "date"]
        if len(lone) != 1 or columns[lone[0]].reason not in (ROW_NUMBER, CONSTANT):
            raise InputError(
                f"{table.name} has no column of changing numbers to forecast. For text, use the char-lstm preset."
            )
        target = lone[0]
    targets = [target, *named[1:]]
    for name in targets:
        if name not in values and columns[name].reason not in (ROW_NUMBER, CONSTANT):
            what = columns[name].reason if columns[name].role == "ignored" else f"a {columns[name].role}"
            raise InputError(f"Only numbers can be forecast, and the target {name!r} is {what}.")
    for name in values:
        if name != target and name not in given and np.isnan(columns[name].read(table)).mean() > 0.5:
            columns[name] = replace(columns[name], role="ignored", kind="", reason="mostly empty")
    return [*targets, *(name for name in values if name not in targets and columns[name].kind)]


def _find_known_ahead(
    table: RawTable, target: Column, time: Array, series: Array, inputs: Mapping[str, Column], given: Sequence[str]
) -> list[str]:
    """The inputs that `data.known_ahead` names, or else those with values after the target's last in each series."""
    usable = [name for name, column in inputs.items() if column.kind == "number" or _has_few_labels(table, column)]
    if given:
        named = [table.require(name, "data.known_ahead") for name in given if name != "none"]
        if unusable := [name for name in named if name not in usable]:
            raise InputError(
                f"data.known_ahead takes inputs of numbers or of a few labels, and {unusable[0]!r} is neither."
            )
        return list(dict.fromkeys(named))
    measured = ~np.isnan(replace(target, kind="number").read(table)) & ~np.isnan(time)
    if not measured.any():
        return []
    order = np.lexsort((time, series))
    order = order[~np.isnan(time[order])]
    places = np.flatnonzero(measured[order])
    is_last = np.diff(series[order[places]], append=series.max() + 1) != 0
    last_places = np.full(series.max() + 2, len(order))  # The spare one is for rows that name no series.
    last_places[series[order[places[is_last]]]] = places[is_last]
    planned = order[np.arange(len(order)) > last_places[series[order]]]
    count = np.count_nonzero(is_last)
    with_plan = len(np.unique(series[planned]))
    # A few series that merely stop early have no plan, but rows beyond every value in the file are one.
    if 2 * with_plan < count and not (time[planned] > time[measured].max()).any():
        return []
    # A target that is often missing for this long has only missed its last values too.
    missing_runs = (np.diff(places) - 1)[~is_last[:-1]]
    if np.count_nonzero(missing_runs >= len(planned) / with_plan) > 2 * count:
        return []
    ahead = [name for name in usable if _is_given(table, inputs[name])[planned].any()]
    return [name for name in ahead if count == 1 or not _is_constant_in_each(_as_numbers(table, inputs[name]), series)]


def _as_numbers(table: RawTable, column: Column) -> Array:
    """A category's codes stand for its labels. An empty cell is one more label, as for a day with no promotion."""
    cells = column.read(table)
    return np.asarray(cells.codes if column.kind == "category" else cells)


def _has_few_labels(table: RawTable, column: Column) -> bool:
    return column.kind == "category" and len(column.read(table).names) <= _MOST_LABELS


def _is_given(table: RawTable, column: Column) -> Array:
    cells = column.read(table)
    return np.asarray(cells.codes >= 0 if column.kind == "category" else ~np.isnan(cells))


def _series_numbers(table: RawTable, columns: Mapping[str, Column], keys: Sequence[str]) -> Array:
    if not keys:
        return np.zeros(len(table), np.int64)
    return long_tables.combined([columns[name].read(table) for name in keys])[0]


def _is_constant_in_each(values: Array, series: Array) -> bool:
    known = ~np.isnan(values)
    return len(np.unique(series[known] + 1j * values[known])) == len(np.unique(series[known]))
