"""Finds the rows that hold a wild value, so that they can be left out of every split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.blockwise import in_threads
from reverie.engine.data.infer.outliers import most_wild, outlier_cells
from reverie.engine.data.infer.schema import WHOLE, Schema, Values
from reverie.engine.data.labels import Labels
from reverie.engine.data.read.missing import numeric_codes
from reverie.engine.data.times import seconds, spell_date
from reverie.engine.data.wording import listed, place_of

_STRICT = 30
"""How much wilder a value must be in a table where far values are common."""


@dataclass(frozen=True, order=True)
class WildCell:
    row: int
    column: str
    value: str


def screen(values: Values, schema: Schema, with_target: bool) -> list[int]:
    """The rows with a wild input, or a wild target if it is modelled. A note in `values` names the cells."""
    columns = list(_numbers(values, schema, with_target))
    wild_classes = _wild_classes(values.target, schema) if with_target else []
    for strictness, most in ((1, most_wild(values.rows) + 2), (_STRICT, 3 + values.rows // 10)):
        cells = _spare_classes(_wild_among(columns, strictness), values.target if with_target else None)
        cells = sorted(cells + wild_classes)
        rows = sorted({cell.row for cell in cells})
        if len(rows) <= most:
            values.notes += wild_notes(cells, values.lines)
            return rows
    return []


def wild_notes(cells: Sequence[WildCell], lines: Array | None) -> list[str]:
    if not cells:
        return []
    named = listed([f"{cell.value} at {place_of(cell.row, lines)}, column {cell.column}" for cell in cells], 5)
    rows = len({cell.row for cell in cells})
    return [
        Caveat(
            f"Far from every other value in its column: {named}. Rows left out for this, of training and of every "
            f"reported error: {rows:,}. To keep them, set data.wild=keep."
        )
    ]


def tame(values: Values, rows: Sequence[int]) -> None:
    """Give rows that are left out an ordinary row's inputs, since the coding is chosen on all rows and codes all."""
    ordinary = next(row for row in range(len(rows) + 1) if row not in rows)
    for name, column in values.inputs.items():
        if rows and isinstance(column, np.ndarray):
            values.inputs[name] = column.copy()  # It may be the user's own array.
            values.inputs[name][rows] = column[ordinary]
    if rows and isinstance(values.target, np.ndarray):
        values.target[rows] = 0  # A huge one would overflow when coded.
    if rows and isinstance(values.target, Labels):
        values.target.codes[rows] = values.target.codes[ordinary]  # A wild label is no class.


def _numbers(values: Values, schema: Schema, with_target: bool) -> Iterator[tuple[list[str], Array]]:
    """Each array of numbers or dates [rows, columns], with what to call its columns."""
    for name, column in values.inputs.items():
        if not isinstance(column, np.ndarray) or column.dtype.kind in "bU":
            continue
        if name != WHOLE:
            yield [repr(name)], column
        elif not schema.picture:
            yield [str(place + 1) for place in range(column.shape[1])], column
        elif column.itemsize > 1:  # Pictures have one scale for all their pixels.
            yield ["of the darkest pixel"], np.fmin.reduce(column, axis=1, keepdims=True)
            yield ["of the lightest pixel"], np.fmax.reduce(column, axis=1, keepdims=True)
    if with_target and isinstance(values.target, np.ndarray):
        repeats = values.target.shape[1] // len(schema.targets)  # An array's targets share one name.
        yield [repr(name) for name in schema.targets] * repeats, values.target


def _wild_among(columns: Sequence[tuple[list[str], Array]], strictness: float) -> list[WildCell]:
    def find(names: list[str], column: Array) -> list[WildCell]:
        are_dates = column.dtype.kind == "M"
        numbers = seconds(column) if are_dates else column
        show = spell_date if are_dates else "{:.10g}".format
        cells = outlier_cells(numbers, strictness).tolist()
        return [WildCell(row, names[place], show(numbers[row, place])) for row, place in cells]

    found = in_threads(lambda each: find(*each), columns, sum(column.size for _, column in columns))
    return sorted(cell for cells in found for cell in cells)


def _wild_classes(target: Labels | Array | None, schema: Schema) -> list[WildCell]:
    """Among classes that are numbers, one that has a single row and is far from the rest is a slip."""
    if not isinstance(target, Labels) or 1 not in target.counts():
        return []
    numbers = numeric_codes(target.names)
    if len(numbers) < len(target.names):
        return []
    column = np.append(numbers, np.nan)[target.codes, None]
    cells = _wild_among([([repr(schema.targets[0])], column)], strictness=1)
    return [cell for cell in cells if target.counts()[target.codes[cell.row]] == 1]


def _spare_classes(cells: list[WildCell], target: Labels | Array | None) -> list[WildCell]:
    """Where most rows of a class are far off, that is what marks the class."""
    if not isinstance(target, Labels):
        return cells
    marked = 2 * target[np.unique([cell.row for cell in cells]).astype(int)].counts() > target.counts()
    return [cell for cell in cells if target.codes[cell.row] < 0 or not marked[target.codes[cell.row]]]
