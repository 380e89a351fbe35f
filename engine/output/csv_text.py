"""Columns as CSV text, in which no cell can run as a spreadsheet formula."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from reverie.engine.arrays import Array

if TYPE_CHECKING:
    import polars as pl

FORMULA = r"\s*[=+\-@＝＋－＠]"
"""How a cell begins if a spreadsheet would run it. In the files that are written, an apostrophe goes before it."""


_FORMULA = rf"^({FORMULA}|\t)"
_HARMLESS = r"^([+-]+|[=@]|[+-]([0-9][0-9,]*\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?%?)$"


def csv_text(
    values: Array, columns: Mapping[str, Array] | None = None, keys: Mapping[str, Array] | None = None
) -> Iterator[str]:
    """The CSV in pieces. No cell of it can run as a spreadsheet formula."""
    import polars as pl

    if not columns:
        flat = values.reshape(len(values), -1)
        columns = {"value": flat[:, 0]} if flat.shape[1] == 1 else {f"x_{n}": each for n, each in enumerate(flat.T)}
    named = {(f"input_{name}" if name in columns else name): column for name, column in (keys or {}).items()}
    named |= columns
    cells = pl.DataFrame([_cells(np.asarray(column)).alias(str(place)) for place, column in enumerate(named.values())])
    # An empty line would be skipped by most readers, and the rows would no longer match the input's.
    options: dict[str, Any] = {"include_header": False, "null_value": '""' * (len(named) == 1)}
    yield pl.DataFrame([[name] for name in _defused(_text(list(named)))]).write_csv(**options)
    for block in cells.iter_slices(1 + (1 << 20) // cells.width):
        yield block.write_csv(**options)


def _defused(text: pl.Series) -> pl.Series:
    """A leading apostrophe makes a spreadsheet show a cell as text. Numbers and bare signs need none."""
    if not text.str.contains(rf"{_FORMULA}|\r|^$").any():
        return text
    text = text.str.replace_all("\r\n?", "\n")  # A bare return would end the row.
    text = ("'" + text).zip_with(text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS), text)
    return text.set(text == "", None)


def _cells(column: Array) -> pl.Series:
    import polars as pl

    kind = column.dtype.kind
    if kind == "f" and all(((each == np.rint(each)) & (np.abs(each) < 1e15)).all() for each in (column[:99], column)):
        return pl.Series(column.astype(np.int64))
    if kind in "iuf":
        return pl.Series(column, nan_to_null=True)
    if kind == "M":
        unit = next((unit for unit in ("D", "s") if not (column > column.astype(f"M8[{unit}]")).any()), "ms")
        return pl.Series(column.astype("M8[ms]")).dt.to_string({"D": "%F", "s": "%F %T", "ms": "%F %T%.3f"}[unit])
    cells = column.tolist()
    if kind != "U" and set(map(type, cells)) != {str}:
        cells = ["" if cell is None else str(cell) for cell in cells]
    return _defused(_text(cells))


def _text(cells: list[str]) -> pl.Series:
    import polars as pl

    try:
        return pl.Series(cells, dtype=pl.String)
    except UnicodeEncodeError:  # A file's name need not be UTF-8.
        return pl.Series([os.fsencode(cell).decode(errors="backslashreplace") for cell in cells])
