"""Tables whose columns already have types: data frames and Parquet files."""

import io
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.arrays import open_bytes, read_bytes, to_array
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.numbers import POINT
from reverie.engine.data.read.table import Cells, RawTable, column_names
from reverie.engine.errors import InputError

Y_COLUMN = "target (y)"
"""The column that holds the y of an (x, y) pair."""
_EXACT = 2**53


def read_parquet(path: Path, hints: Hints) -> RawTable:
    try:
        with open_bytes(path) as file:
            scan = pl.scan_parquet(file if isinstance(file, io.BufferedReader) else read_bytes(path))
            cells = scan.select(pl.len()).collect().item() * len(scan.collect_schema())
            require_memory(16 * cells, f"Reading {path.name}")
            return from_frame(scan.collect(), path.name)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"Cannot read {path.name} as Parquet: {str(error).splitlines()[0]}") from None


def to_polars(source: Any) -> pl.DataFrame:
    """A Polars or pandas frame, a dict of columns, a list of documents, or a pair of a frame and its target."""
    if isinstance(source, tuple):
        frame, y = to_polars(source[0]), source[1]
        if y is None:
            return frame
        if len(y) != len(frame) or tuple(np.shape(y)[1:]) not in ((), (1,)):
            raise InputError(
                f"Beside a frame, y must be one column of {len(frame):,} values. For several targets, "
                "put them in the frame and give each the role of target in data.roles."
            )
        return frame.with_columns(_series(Y_COLUMN, y))
    if isinstance(source, list):
        source = {"column_1": source}
    if isinstance(source, pl.LazyFrame):
        source = source.collect()
    if hasattr(source, "to_frame"):
        source = source.to_frame()
    if isinstance(source, pl.DataFrame):
        return source
    if getattr(getattr(source, "index", None), "dtype", np.dtype(int)).kind == "M":
        source = source.reset_index()  # A pandas index of dates is part of the data.
    items = source.items() if hasattr(source, "items") else ((name, source[name]) for name in source.column_names)
    pairs = list(items)
    names = column_names([str(name) for name, _ in pairs])
    series = [_series(name, column) for name, (_, column) in zip(names, pairs, strict=True)]
    if len({len(each) for each in series}) > 1:
        raise InputError("The columns are not all of one length.")
    return pl.DataFrame(series)


def _series(name: str, column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return column.alias(name)
    if isinstance(column, list) and all(cell is None or isinstance(cell, str) for cell in column):
        return pl.Series(name, column, pl.String)
    if getattr(getattr(column, "dtype", None), "tz", None):
        return pl.Series(name, [str(time) for time in column], pl.String)  # As text, each time keeps its offset.
    values = to_array(column, name) if hasattr(column, "detach") else np.asarray(column)
    if values.ndim != 1 and values.shape[1:] != (1,):
        raise InputError(f"The column {name!r} must hold one value a row; its shape is {values.shape}.")
    values = values.ravel()
    if values.dtype.kind in "Mm":
        return pl.Series(name, values.astype(f"{values.dtype.kind}8[ms]"))
    if values.dtype.kind in "biufU":
        return pl.Series(name, values.astype(np.float32) if values.dtype == np.float16 else values)
    return pl.Series(name, [None if cell is None else str(cell) for cell in values], pl.String)


def from_frame(frame: pl.DataFrame, name: str) -> RawTable:
    if frame.is_empty():
        raise InputError(f"There are no rows of data in {name}.")
    columns = dict(zip(column_names(frame.columns), map(_decoded, frame), strict=True))
    nested = [
        key for key, column in columns.items() if column.dtype.is_nested() or column.dtype in (pl.Binary, pl.Object)
    ]
    cells = {key: _cells(column) for key, column in columns.items() if key not in nested}
    if not cells:
        raise InputError(f"No column of {name} holds plain values.")
    notes = [f"Skipped the column {key!r}, which holds lists or objects." for key in nested]
    headed = any(key not in (f"column_{number}", Y_COLUMN) for number, key in enumerate(cells, 1))
    return RawTable(name, cells, notes=notes, headed=headed, decimal=POINT)


def _decoded(column: pl.Series) -> pl.Series:
    """Some programs write text to Parquet as plain bytes."""
    with suppress(pl.exceptions.PolarsError):
        return column.cast(pl.String) if column.dtype == pl.Binary else column
    return column


def _cells(column: pl.Series) -> Cells:
    if column.dtype == pl.Boolean:
        return column.replace_strict({True: "True", False: "False"}, return_dtype=pl.String)
    if column.dtype == pl.Duration:
        column = column.dt.total_milliseconds() / 1000
    if column.dtype.is_numeric():
        values = column.cast(pl.Float64).to_numpy()
        if not column.dtype.is_integer() or not (np.abs(values) >= _EXACT).any():
            return values
    text = column.cast(pl.String)
    if column.dtype == pl.Datetime:
        text = text.str.replace(r"\.0+$", "")
        if text.str.ends_with(" 00:00:00").all():
            text = text.str.strip_suffix(" 00:00:00")
    return text


def from_arrays(data: Arrays, one_row: bool = False) -> RawTable:
    """An array as a table with no header. With `one_row`, a flat array is a row and not a column."""
    x = data.x[None] if data.x.ndim == 1 and one_row else data.x.reshape(len(data), -1)
    columns: dict[str, Any] = {f"column_{number}": column for number, column in enumerate(x.T, 1)}
    if data.y is not None:
        columns[Y_COLUMN] = data.y
    return from_frame(to_polars(columns), data.name)
