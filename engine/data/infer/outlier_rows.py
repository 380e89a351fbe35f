"""Finds the rows that hold an outlier, so that they can be left out of every split."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.blockwise import in_threads
from reverie.engine.data.infer.outliers import most_outliers, outlier_cells
from reverie.engine.data.infer.schema import ALL_COLUMNS, ParsedRows, Schema
from reverie.engine.data.labels import Labels
from reverie.engine.data.read.missing import numeric_codes
from reverie.engine.data.times import seconds, spell_date
from reverie.engine.data.wording import listed, place_of

_STRICT = 30
"""How much farther out a value must be in a table where far values are common."""


class Outlier(NamedTuple):
    row: int
    column: str
    value: str


def find_outlier_rows(rows: ParsedRows, schema: Schema, with_target: bool) -> list[int]:
    """The rows with an outlier among their inputs, or in their target if it is modelled. A note names the cells."""
    target = rows.target if with_target else None
    columns = list(_numeric_columns(rows.inputs, target, schema))
    mistyped = _mistyped_classes(target, schema.targets[0]) if isinstance(target, Labels) else []
    for strictness, most in ((1, most_outliers(rows.count) + 2), (_STRICT, 3 + rows.count // 10)):
        outliers = _outliers_among(columns, strictness)
        if isinstance(target, Labels):
            outliers = _without_marks_of_classes(outliers, target)
        outliers = sorted(outliers + mistyped)
        found = sorted({outlier.row for outlier in outliers})
        if len(found) <= most:
            rows.notes += outlier_notes(outliers, None if rows.table is None else rows.table.lines)
            return found
    return []


def outlier_notes(outliers: Sequence[Outlier], lines: Array | None) -> list[str]:
    if not outliers:
        return []
    named = listed([f"{value} at {place_of(row, lines)}, column {column}" for row, column, value in outliers], 5)
    rows = len({outlier.row for outlier in outliers})
    return [
        Caveat(
            f"Outliers, far from every other value in their column: {named}. Rows left out for this, of training "
            f"and of every reported error: {rows:,}. To keep them, set data.outliers=keep."
        )
    ]


def overwrite_outliers(rows: ParsedRows, outliers: list[int]) -> None:
    """Give these rows an ordinary row's values, since the encoding is chosen on all rows and encodes them all."""
    if not outliers:
        return
    ordinary = min(set(range(len(outliers) + 1)) - set(outliers))
    for name, column in rows.inputs.items():
        if isinstance(column, np.ndarray):
            rows.inputs[name] = column.copy()  # It may be the user's own array.
            rows.inputs[name][outliers] = column[ordinary]
    if isinstance(rows.target, Labels):
        rows.target.codes[outliers] = rows.target.codes[ordinary]
    elif rows.target is not None:
        rows.target[outliers] = 0


def _numeric_columns(inputs: dict[str, object], target: object, schema: Schema) -> Iterator[tuple[list[str], Array]]:
    """Each array of numbers or dates [rows, columns], with what to call its columns."""
    for name, column in inputs.items():
        if not isinstance(column, np.ndarray) or column.dtype.kind in "bU":
            continue
        if name != ALL_COLUMNS:
            yield [repr(name)], column
        elif not schema.picture:
            yield [str(index + 1) for index in range(column.shape[1])], column
        elif column.itemsize > 1:  # Pictures have one scale for all their pixels.
            yield ["of the darkest pixel"], np.fmin.reduce(column, axis=1, keepdims=True)
            yield ["of the lightest pixel"], np.fmax.reduce(column, axis=1, keepdims=True)
    if isinstance(target, np.ndarray):
        repeats = target.shape[1] // len(schema.targets)  # An array's targets share one name.
        yield [repr(name) for name in schema.targets] * repeats, target


def _outliers_among(columns: Sequence[tuple[list[str], Array]], strictness: float) -> list[Outlier]:
    def find(names: list[str], column: Array) -> list[Outlier]:
        are_dates = column.dtype.kind == "M"
        numbers = seconds(column) if are_dates else column
        show = spell_date if are_dates else "{:.10g}".format
        cells = outlier_cells(numbers, strictness).tolist()
        return [Outlier(row, names[index], show(numbers[row, index])) for row, index in cells]

    found = in_threads(lambda each: find(*each), columns, sum(column.size for _, column in columns))
    return [outlier for outliers in found for outlier in outliers]


def _mistyped_classes(target: Labels, name: str) -> list[Outlier]:
    """Among classes that are numbers, one that has a single row and is far from the rest is a typing error."""
    counts = target.counts()
    numbers = numeric_codes(target.names) if 1 in counts else []
    if np.isfinite(numbers).sum() < len(target.names):
        return []
    column = np.append(numbers, np.nan)[target.codes, None]
    return [each for each in _outliers_among([([repr(name)], column)], 1) if counts[target.codes[each.row]] == 1]


def _without_marks_of_classes(outliers: list[Outlier], target: Labels) -> list[Outlier]:
    """Where most rows of a class are far off, that is what marks the class."""
    marked = 2 * target[list({outlier.row for outlier in outliers})].counts() > target.counts()
    return [each for each in outliers if target.codes[each.row] < 0 or not marked[target.codes[each.row]]]
