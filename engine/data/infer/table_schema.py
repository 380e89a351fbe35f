"""Picks the inputs, target and weights out of a table, the same way in training and at prediction."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reverie.engine.data.infer.column import NAMED_AS_ID, Column, check_missing_codes, hints_for, resolve_decimal_marks
from reverie.engine.data.infer.roles import CONSTANT, FREE_TEXT, ROW_NUMBER, given_roles, infer_columns, named_targets
from reverie.engine.data.infer.schema import MOST_STATES, WHOLE, Schema, Values
from reverie.engine.data.infer.target import are_classes
from reverie.engine.data.read import numbers
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.frames import PAIRED, from_arrays
from reverie.engine.data.read.missing import NO_NUMBER
from reverie.engine.data.read.sources import read
from reverie.engine.data.read.table import Table
from reverie.engine.data.split.groups import NAMED_AS_CASE
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs, Role
from reverie.engine.stored import stored

_USUAL_TARGETS = ("target", "label", "class", "y")
_TITLES = {"number": "Numbers", "category": "Categories", "date": "Dates", "text": "Text", "ignored": "Ignored"}
_MNIST = 784
_WORD = re.compile(rf"(?i)(?!({NO_NUMBER})$)[a-z]")


@stored("columns headed")
@dataclass
class TableSchema(Schema):
    columns: list[Column]
    headed: bool

    @classmethod
    def decide(cls, table: Table, settings: DataSettings, needs: Needs, usual: str = "") -> TableSchema:
        """Every column's role for this model. `usual` is the target if the user names none."""
        columns = {column.name: column for column in infer_columns(table, settings)}
        given = given_roles(table, settings)
        targets = _find_targets(table, settings, needs, given, usual)
        if not targets and needs.inputs == ("bits",):
            targets = _pattern_names(table, [column for name, column in columns.items() if name not in given])
        for name in targets:
            _make_target(table, columns[name], given.get(name), needs, alone=len(targets) == 1)
            if columns[name].kind == "category":
                columns[name].settle_labels(table, settings.case)
        weight = settings.weight and table.require(settings.weight, "data.weight")
        if weight in targets:
            raise InputError(f"The column {weight!r} cannot be both the target and data.weight.")
        if weight:
            columns[weight] = replace(columns[weight], role="ignored", reason="the row weights", kind="number")
        classify = bool(targets) and columns[targets[0]].kind == "category"
        picture, missing = list(settings.picture), list(settings.missing)
        schema = cls(picture, targets, classify, weight, missing, list(columns.values()), table.headed)
        schema._suit(table, needs, [column for name, column in columns.items() if name not in given])
        group = settings.group and settings.split in ("auto", "group") and table.require(settings.group, "data.group")
        if group and group not in given:
            schema._ignore_id(columns[group])
        resolve_decimal_marks(table, schema.columns, settings.decimal)
        return schema

    def _ignore_id(self, group: Column) -> None:
        """No held-out row has a group's id that was trained on, so there is nothing to learn from it."""
        inputs = self._inputs()
        named = NAMED_AS_ID.search(group.name) or group.name.lower().endswith("id")
        numbered = group.kind == "number" and NAMED_AS_CASE.fullmatch(group.name)
        if (named or numbered) and group in inputs and len(inputs) > 1:
            group.role, group.kind, group.reason, group.key = "ignored", "", "the id of a group", True

    def _suit(self, table: Table, needs: Needs, free: Sequence[Column]) -> None:
        """Revise the roles that depend on the model, or on the table as a whole."""

        def use(reason: str, role: Role) -> None:
            for column in free:
                if column.role == "ignored" and column.reason == reason:
                    column.role, column.kind, column.reason, column.key = role, role, "", False

        for column in self.columns:
            if column.kind == "date" and needs.target == "unused":
                column.kind, column.reason = "", "copied to the results, but not modelled"
        inputs = self._inputs()
        constants = [each for each in free if each.reason == CONSTANT and not len(_numbers(table, each).strays)]
        if all(column.kind == "number" for column in inputs):
            units = [*inputs, *constants]
            if len(units) == _MNIST and not self.picture and _within(table, units, -1, 255):
                self.picture = [28, 28]
            # A unit that is the same in every pattern is still one of the pattern's units.
            discrete = needs.inputs[0] not in ("real", "unit") and _whole(table, units)
            most = np.inf if "counts" in needs.inputs else MOST_STATES
            if self.picture or (discrete and _within(table, units, -MOST_STATES, most)):
                for column in constants:
                    column.role, column.kind, column.reason = "number", "number", ""
        if not self._inputs() or needs.inputs[0] == "counts":
            use(FREE_TEXT, "text")
        if not self._inputs():
            use(ROW_NUMBER, "number")
        if "counts" in needs.inputs and any(column.role == "text" for column in self.columns):
            for column in (each for each in free if each.role in ("number", "category")):
                column.role, column.kind, column.reason = "ignored", "", "only the text is modelled"

    @classmethod
    def fit(cls, table: Table, settings: DataSettings, needs: Needs, usual: str) -> tuple[TableSchema, Values]:
        schema = cls.decide(table, settings, needs, usual)
        if not schema.targets and needs.target in ("required", "classes"):
            names = listed([repr(name) for name in table.cells], 40)
            raise InputError(f"Which column of {table.name} is to be predicted? Add --target with one of {names}.")
        if not schema._inputs():
            raise InputError(f"{table.name} has no column to learn from. {' '.join(schema.summary())}".strip())
        if not schema.picture and not ("counts" in needs.inputs and _whole(table, schema._inputs())):
            check_missing_codes(table, schema.columns, schema.missing)
        values = schema.values(table, schema.columns, keys=False)
        values.notes += [note for column in schema.columns for note in column.label_notes(table)]
        values.notes += schema.summary()
        return schema, values

    def _inputs(self) -> list[Column]:
        return [column for column in self.columns if column.kind and column.role not in ("target", "ignored")]

    def input_names(self) -> list[str]:
        return [column.name for column in self._inputs()]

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
            lines += [f"{title}: {listed(names, 20)}."] if names else []
        return lines

    def table_of(self, source: Any) -> Table:
        """New data as a table whose columns can be found by the names that they had in training."""
        table = read(source, hints_for(self.columns))
        if isinstance(table, Arrays):
            table = from_arrays(table, one_row=len(self._inputs()) > 1)
        if PAIRED in table.cells and len(self.targets) == 1:
            cells = {self.targets[0] if name == PAIRED else name: each for name, each in table.cells.items()}
            table = table.renamed(cells)
        if not table.headed or not (self.headed or table.find(self.columns[0].name)):
            table = self._by_position(table)
        return table

    def read(self, source: Any) -> Values:
        return self.read_table(self.table_of(source))

    def read_table(self, table: Table) -> Values:
        times = [column.time for column in self._inputs() if column.time]
        absent = [name for name in (*self.input_names(), *times) if table.find(name) is None]
        if absent:
            names = listed([repr(name) for name in absent], 10)
            raise InputError(f"{table.name} lacks what the model was trained on. Missing columns: {names}.")
        columns = [replace(column) for column in self.columns]
        resolve_decimal_marks(table, columns, usual=numbers.POINT)
        return self.values(table, columns, keys=True)

    def _by_position(self, table: Table) -> Table:
        """Columns without names are in the training order: all, all but the target, or the inputs alone."""
        names = [column.name for column in self.columns]
        extra = {name: cells for name, cells in table.cells.items() if name in self.targets and name[:7] != "column_"}
        unnamed = [cells for name, cells in table.cells.items() if name not in extra]
        for order in (names, [name for name in names if name not in self.targets], self.input_names()):
            if len(order) == len(unnamed):
                return table.renamed(dict(zip(order, unnamed, strict=True)) | extra)
        raise InputError(
            f"The columns of {table.name} cannot be matched by name, and there are {len(unnamed):,} "
            f"where the training data had {len(names):,}."
        )

    def values(self, table: Table, columns: Sequence[Column], keys: bool) -> Values:
        values = Values(len(table), {}, notes=list(table.notes), lines=table.lines)
        inputs, targets = set(self.input_names()), {}
        for column in columns:
            name = table.find(column.name)
            if name and keys and column.key:
                values.keys[name] = table.written(name)
            if name and column.kind:
                found = column.read(table, values.notes)
                if column.name == self.weight:
                    values.weight = found
                elif column.role == "target":
                    targets[column.name] = found
                elif column.name in inputs:
                    values.inputs[column.name] = found[:, None] if isinstance(found, np.ndarray) else found
        if self.targets and len(targets) == len(self.targets):
            found = [targets[name] for name in self.targets]
            values.target = found[0] if self.classify else np.column_stack(found)
        if self.picture:
            if any(column.kind != "number" for column in self._inputs()):
                raise InputError(f"data.picture needs every input column of {table.name} to be a number.")
            values.inputs = {WHOLE: np.hstack(list(values.inputs.values()))}
        return values


def _find_targets(
    table: Table, settings: DataSettings, needs: Needs, given: Mapping[str, Role], usual: str
) -> list[str]:
    likely = [name for name in (usual, PAIRED) if name]
    if needs.target != "unused" or len(table.cells) == _MNIST + 1:
        likely += _USUAL_TARGETS
    found = (table.find(name) for name in likely)
    return named_targets(table, settings) or [name for name in found if name and name not in given][:1]


def _pattern_names(table: Table, free: Sequence[Column]) -> list[str]:
    """Among columns of bits, a lone column of text that differs in every row names the patterns."""
    words = [column.name for column in free if column.kind == "category"]
    return words if len(words) == 1 < len(free) and table.text(words[0]).n_unique() == len(table) else []


def _make_target(table: Table, column: Column, given: Role | None, needs: Needs, alone: bool) -> None:
    worded = column.kind == "category" and any(map(_WORD.match, table.labels(column.name, column.spellings).names))
    strays = worded or len(_numbers(table, column).strays)
    if column.kind == "date" and strays:
        raise InputError(f"The target {column.name!r} holds dates, which cannot be predicted.")
    numeric = column.kind == "number" or (given != "category" and not strays)
    if numeric and given != "number" and alone:
        parsed = _numbers(table, column)
        values = parsed.values(column.style or parsed.mark, column.spellings)
        numeric = not are_classes(values, wanted=needs.target == "classes")
        if not numeric and column.kind == "number" and np.isnan(values).any():
            # A dash or a slip among numbered classes is not one more class.
            slips = table.present(column.name, column.spellings).filter(np.isnan(values)).drop_nulls()
            column.spellings = [*column.spellings, *slips.unique().sort()]
    if not numeric and not alone:
        raise InputError(f"Several targets must all be numbers, and {column.name!r} is not.")
    column.role, column.key = "target", False
    column.kind, column.reason = ("number", "real values") if numeric else ("category", "classes")


def _numbers(table: Table, column: Column) -> numbers.Parsed:
    return numbers.parse(table, column.name, column.spellings)


def _whole(table: Table, columns: Sequence[Column]) -> bool:
    return not any((_numbers(table, each).point[:2000] % 1 > 0).any() for each in columns if each.kind != "text")


def _within(table: Table, columns: Sequence[Column], low: float, high: float) -> bool:
    values = (_numbers(table, each).values(each.style, each.spellings) for each in columns)
    return not any(((column < low) | (column > high)).any() for column in values)
