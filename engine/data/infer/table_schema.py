"""Picks the inputs, target and weights out of a table, the same way in training and at prediction."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reverie.engine.data.infer import model_roles
from reverie.engine.data.infer.column import Column, check_missing_codes, hints_for, resolve_decimal_marks
from reverie.engine.data.infer.roles import HELPFUL_TEXT, given_roles, infer_columns
from reverie.engine.data.infer.schema import ALL_COLUMNS, ParsedRows, Schema
from reverie.engine.data.read import numbers
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.frames import Y_COLUMN, from_arrays
from reverie.engine.data.read.sources import read
from reverie.engine.data.read.table import RawTable
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs, Role
from reverie.engine.stored import stored

_TITLES = {"number": "Numbers", "category": "Categories", "date": "Dates", "text": "Text", "ignored": "Ignored"}


@stored("columns headed")
@dataclass
class TableSchema(Schema):
    columns: list[Column]
    headed: bool

    @classmethod
    def infer(cls, table: RawTable, settings: DataSettings, needs: Needs, usual: str = "") -> TableSchema:
        """Every column's role for this model. `usual` is the target if the user names none."""
        columns = infer_columns(table, settings)
        by_name = {column.name: column for column in columns}
        given = given_roles(table, settings)
        free = {name: column for name, column in by_name.items() if name not in given}

        targets = model_roles.find_targets(table, free, settings, needs, usual)
        for name in targets:
            model_roles.make_target(table, by_name[name], given.get(name), needs, alone=len(targets) == 1)
        classify = bool(targets) and by_name[targets[0]].kind == "category"
        if classify:
            by_name[targets[0]].fit_labels(table, settings.case)

        weight = settings.weight and table.require(settings.weight, "data.weight")
        if weight in targets:
            raise InputError(f"The column {weight!r} cannot be both the target and data.weight.")
        if weight:
            by_name[weight].ignore("the row weights")
            by_name[weight].kind = "number"

        for column in columns:
            if column.kind == "date" and needs.target == "unused":
                column.kind = ""
                column.reason = "copied to the results, but not modelled"
            elif column.kind == "date" and settings.calendar == "auto":
                column.fit_time_zone(table)
        picture = model_roles.keep_constant_units(table, columns, list(free.values()), needs, list(settings.picture))
        model_roles.use_last_resorts(columns, list(free.values()), needs)
        if settings.group and settings.split in ("auto", "group"):
            group = table.require(settings.group, "data.group")
            if group in free:
                model_roles.ignore_group_id(free[group], columns)
        resolve_decimal_marks(table, columns, settings.decimal)
        return cls(picture, targets, classify, weight, list(settings.missing), columns, table.headed)

    @classmethod
    def fit(
        cls, table: RawTable, settings: DataSettings, needs: Needs, usual: str, texts: Sequence[str] = ()
    ) -> tuple[TableSchema, ParsedRows]:
        """`texts` are columns of free text to use beside the other inputs."""
        schema = cls.infer(table, settings, needs, usual)
        for column in schema.columns:
            if column.name in texts:
                column.use_as("text")
                column.reason = HELPFUL_TEXT
        if not schema.targets and needs.supervised:
            names = listed([repr(name) for name in table.cells], 40)
            raise InputError(f"Which column of {table.name} is to be predicted? Add --target with one of {names}.")
        if not schema.inputs:
            raise InputError(f"{table.name} has no column to learn from. {' '.join(schema.summary())}".strip())
        are_counts = "counts" in needs.inputs and model_roles.are_whole(table, schema.inputs)
        if not schema.picture and not are_counts:
            check_missing_codes(table, schema.columns, schema.missing)
        rows = schema.parse(table, schema.columns)
        rows.notes += [note for column in schema.columns for note in column.label_notes(table)]
        rows.notes += schema.summary()
        return schema, rows

    @property
    def inputs(self) -> list[Column]:
        return model_roles.inputs_among(self.columns)

    def input_names(self) -> list[str]:
        return [column.name for column in self.inputs]

    def roles(self) -> dict[str, Role]:
        return {column.name: column.role for column in self.columns}

    def summary(self) -> list[str]:
        lines = [f"Each row is a picture of {'x'.join(map(str, self.picture))}."] if self.picture else []
        for role, title in _TITLES.items():
            # A count of labels alone is no news.
            names = [
                f"{each.name} ({each.reason})" if each.reason and not each.reason.endswith(" labels") else each.name
                for each in self.columns
                if each.role == role and not (self.picture and role == "number")
            ]
            if names:
                lines.append(f"{title}: {listed(names, 20)}.")
        return lines

    def hints(self) -> Hints:
        return hints_for(self.columns)

    def read(self, source: Any) -> ParsedRows:
        table = self._with_training_names(read(source, self.hints()))
        times = [column.time for column in self.inputs if column.time]
        if absent := [repr(name) for name in (*self.input_names(), *times) if table.find(name) is None]:
            names = listed(absent, 10)
            raise InputError(f"{table.name} lacks what the model was trained on. Missing columns: {names}.")
        columns = [replace(column) for column in self.columns]
        resolve_decimal_marks(table, columns, usual=numbers.POINT)
        rows = self.parse(table, columns)
        keys = (table.find(column.name) for column in columns if column.key)
        rows.keys = {name: table.written(name) for name in keys if name}
        return rows

    def _with_training_names(self, data: Arrays | RawTable) -> RawTable:
        """Columns without names are in the training order: all, all but the target, or the inputs alone."""
        table = from_arrays(data, one_row=len(self.inputs) > 1) if isinstance(data, Arrays) else data
        if Y_COLUMN in table.cells and len(self.targets) == 1:
            cells = {self.targets[0] if name == Y_COLUMN else name: each for name, each in table.cells.items()}
            table = table.renamed(cells)
        names = [column.name for column in self.columns]
        if table.headed and (self.headed or table.find(names[0])):
            return table
        named = {name: cells for name, cells in table.cells.items() if name in self.targets and name[:7] != "column_"}
        unnamed = [cells for name, cells in table.cells.items() if name not in named]
        for order in (names, [name for name in names if name not in self.targets], self.input_names()):
            if len(order) == len(unnamed):
                return table.renamed(dict(zip(order, unnamed, strict=True)) | named)
        raise InputError(
            f"The columns of {table.name} cannot be matched by name, and there are {len(unnamed):,} "
            f"where the training data had {len(names):,}."
        )

    def parse(self, table: RawTable, columns: Sequence[Column]) -> ParsedRows:
        notes = list(table.notes)
        found = {
            column.name: column.read(table, notes) for column in columns if column.kind and table.find(column.name)
        }
        inputs = {name: found[name] for name in self.input_names()}
        inputs = {name: cells[:, None] if isinstance(cells, np.ndarray) else cells for name, cells in inputs.items()}
        if self.picture:
            if any(column.kind != "number" for column in self.inputs):
                raise InputError(f"data.picture needs every input column of {table.name} to be a number.")
            inputs = {ALL_COLUMNS: np.hstack(list(inputs.values()))}
        rows = ParsedRows(len(table), inputs, weight=found.get(self.weight), notes=notes, table=table, columns=columns)
        if self.targets and found.keys() >= set(self.targets):
            targets = [found[name] for name in self.targets]
            rows.target = targets[0] if self.classify else np.column_stack(targets)
        return rows
