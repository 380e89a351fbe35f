"""A table as arrays, for a model that was trained on an array."""

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.infer.column import Column, resolve_decimal_marks
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.frames import Y_COLUMN
from reverie.engine.data.read.numbers import POINT, parse
from reverie.engine.data.read.table import RawTable


def to_arrays(
    table: RawTable, width: int, target: str, *, letters: bool = False, target_is_text: bool = False
) -> Arrays:
    """The array had `width` numbers a row, or `letters`. A table with more columns may also hold the target."""
    y, y_name = None, None
    if len(table.cells) > width:
        y_name = next(filter(None, map(table.find, (target, Y_COLUMN, "target", "label"))), None)
    names = [name for name in table.cells if name != y_name]
    notes = list(table.notes)
    x = _letters(table, names) if letters else _numbers(table, names, notes)
    if y_name:
        parsed = parse(table, y_name)
        y = table.written(y_name).astype(str) if target_is_text or len(parsed.invalid) else parsed.values(parsed.mark)
    return Arrays(x, y, table.name, notes=tuple(notes))


def _numbers(table: RawTable, names: list[str], notes: list[str]) -> Array:
    cells = {name: table.cells[name] for name in names}
    for name, column in cells.items():
        if isinstance(column, pl.Series):
            cells[name] = column.replace({"True": "1", "False": "0"})
    table = table.renamed(cells)
    columns = [Column(name, "number", kind="number") for name in names]
    resolve_decimal_marks(table, columns, usual=POINT)
    return np.column_stack([column.read(table, notes) for column in columns])


def _letters(table: RawTable, names: list[str]) -> Array:
    """From a column for each letter, or one column of whole sequences."""
    cells = np.column_stack([table.written(name) for name in names]).astype(str)
    return cells.view("U1") if len(names) == 1 else cells
