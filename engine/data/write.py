"""Results as files: CSV, .npy, a sheet of pictures, or text."""

from __future__ import annotations

import csv
import io
import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import MOST_PICTURES
from reverie.engine.data.files import format_of, replacing, require_writable, would_change
from reverie.engine.data.named import files_of
from reverie.engine.data.values import FORMULA, blocks
from reverie.engine.errors import InputError

if TYPE_CHECKING:
    import polars as pl

FORMATS = (".csv", ".npy", ".png", ".txt")
_FORMULA = rf"^({FORMULA}|\t)"
_HARMLESS = r"^([+-]+|[=@]|[+-]([0-9][0-9,]*\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?%?)$"


def check_out(path: Path, *inputs: object) -> None:
    """Refuse, before any work is done, a file that cannot be written or that is one of the `inputs`."""
    format_of(path, FORMATS)
    require_writable(path)
    for source in (each for each in inputs if isinstance(each, str | Path)):
        if any(would_change(path, file) for file in (source, *files_of(str(source)))):
            raise InputError(f"--out would overwrite the data, {path}. Choose another file.")


def write(
    path: Path,
    values: Array,
    columns: Mapping[str, Array] | None = None,
    keys: Mapping[str, Array] | None = None,
    pictures: Array | None = None,
) -> None:
    """Write by extension, whole or not at all.

    A .csv holds `keys` and then `columns` (or `values`); an .npy or .txt holds `values` alone; and a .png
    holds `pictures`, which are [rows, height, width(, 3)] in [0, 1].
    """
    suffix = format_of(path, FORMATS)
    if suffix == ".png" and pictures is None:
        raise InputError("These results are not pictures. Give --out a .csv, .npy or .txt file.")
    if suffix == ".png" and pictures is not None and len(pictures) > MOST_PICTURES:
        raise InputError(f"A .png holds up to {MOST_PICTURES:,} pictures. For more, give --out an .npy file.")
    with replacing(path) as draft, draft.open("wb") as file:
        if suffix == ".npy":
            np.save(file, values.astype(str) if values.dtype == object else values, allow_pickle=False)
        elif suffix == ".png" and pictures is not None:
            from PIL import Image

            Image.fromarray(sheet(pictures)).save(file, "PNG")
        else:
            pieces = csv_text(values, columns, keys) if suffix == ".csv" else plain_text(values)
            file.writelines(piece.encode(errors="replace") for piece in pieces)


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
    for block in blocks(*cells.shape, 1 << 20):
        yield cells[block].write_csv(**options)


def plain_text(values: Array) -> Iterator[str]:
    """A line for each row. Letters are joined, and other values are spaced, in quotes if they hold a space."""
    flat = values.reshape(len(values), -1)
    between = "" if flat.dtype == "U1" else " "
    for block in blocks(*flat.shape):
        rows = flat[block].astype(str).tolist()
        if flat.dtype.kind in "OU" and between and flat.shape[1] > 1:
            text = io.StringIO()
            csv.writer(text, delimiter=between, lineterminator="\n").writerows(rows)
            yield text.getvalue()
        else:
            yield "".join(between.join(row) + "\n" for row in rows)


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


def sheet(pictures: Array) -> Array:
    """Pictures in a square grid as bytes, with small ones enlarged so that they can be seen."""
    count, height, width = pictures.shape[:3]
    across = math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    tiles = np.full((down * across, height + 1, width + 1, *pictures.shape[3:]), 64, np.uint8)
    tiles[:count, :height, :width] = np.rint(255 * np.nan_to_num(pictures).clip(0, 1))
    grid = tiles.reshape(down, across, *tiles.shape[1:]).swapaxes(1, 2)
    grid = grid.reshape(down * (height + 1), across * (width + 1), *pictures.shape[3:])[:-1, :-1]
    zoom = max(1, 512 // max(grid.shape[:2]))
    return grid.repeat(zoom, axis=0).repeat(zoom, axis=1)
