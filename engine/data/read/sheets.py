"""Reads spreadsheets."""

import re
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import fastexcel
import numpy as np
import polars as pl

from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.arrays import read_bytes
from reverie.engine.data.read.base import Hints
from reverie.engine.data.read.cleanup import clean_table
from reverie.engine.data.read.header import HEAD_ROWS, find_header
from reverie.engine.data.read.numbers import POINT
from reverie.engine.data.read.table import RawTable, column_names
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError

_DAY_ZERO = r"^1899-12-3[01] "
"""How a bare time of day starts, and a duration of less than a day."""
_MINUTES_AND_SECONDS = rb'<xf numFmtId="4[57]"|formatCode="mm?:ss'


def read_sheet(path: Path, hints: Hints) -> RawTable:
    """The fullest visible sheet, read as text so that it is typed as any other table is."""
    styles = b""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            require_memory(3 * sum(member.file_size for member in archive.infolist()), f"Reading {path.name}")
            styles = archive.read("xl/styles.xml") if "xl/styles.xml" in archive.namelist() else b""
    try:
        book = fastexcel.read_excel(read_bytes(path))
        sheets = [book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string") for name in book.sheet_names]
        sheet = max(sheets, key=lambda sheet: (sheet.visible == "visible", sheet.height * sheet.width))
        load = partial(book.load_sheet, sheet.name, header_row=None)
        exact = load(skip_rows=0, dtypes="float").to_polars()
        frame = pl.DataFrame([_unrounded(*columns) for columns in zip(sheet.to_polars(), exact, strict=True)])
        durations = [
            index
            for index, column in enumerate(frame)
            if not _is_kept_as_written(column, hints) and _holds_durations(column, index, load, styles)
        ]
        if durations:
            spans = load(skip_rows=0, dtypes="duration").to_polars()
            frame = frame.with_columns(_seconds(frame[:, index], spans[:, index]) for index in durations)
    except fastexcel.FastExcelError as error:
        raise InputError(f"Cannot read {path.name} as a spreadsheet: {str(error).splitlines()[0]}") from None
    head = [(line, [cell or "" for cell in row]) for line, row in enumerate(frame.head(HEAD_ROWS).rows(), 1)]
    header = find_header(head, path.name, hints)
    if len(sheets) > 1:
        header.notes.append(f"Read the sheet {sheet.name!r}, the fullest of {len(sheets)}.")
    if durations:
        names = column_names(header.names)
        header.notes.append(f"Durations are read in seconds: {listed([names[index] for index in durations], 10)}.")
    body = frame[header.first_line - 1 :]
    columns = []
    for column in body:
        column = column.str.replace(_DAY_ZERO, "")
        columns.append(column.str.strip_suffix(" 00:00:00") if column.str.ends_with(" 00:00:00").all() else column)
    return clean_table(path.name, header, columns, header.first_line + np.arange(len(body)), POINT)


def _is_kept_as_written(column: pl.Series, hints: Hints) -> bool:
    return hints.format_1 or not set(hints.as_text).isdisjoint(column.head(HEAD_ROWS))


def _holds_durations(text: pl.Series, index: int, load: Callable[..., fastexcel.ExcelSheet], styles: bytes) -> bool:
    """A duration is stored as a date just after 1899. Only its number format tells it from a time of day."""
    rows = text.str.contains(r"^(1899|19[0-2]\d)-\d\d-\d\d \d\d:").arg_true()
    if rows.is_empty():
        return False
    if load(skip_rows=rows[0], n_rows=1).to_polars().dtypes[index] == pl.Duration:
        return True
    stamps = text.gather(rows)
    if stamps.str.contains(_DAY_ZERO + "00:").all():
        return bool(re.search(_MINUTES_AND_SECONDS, styles))
    # Under the format of a clock, hours past 24 still make it a duration.
    return stamps.str.contains(_DAY_ZERO).any() and stamps.str.starts_with("1900-01").any()


def _seconds(text: pl.Series, spans: pl.Series) -> pl.Series:
    """Cells that are no duration, such as the header, stay as they are."""
    seconds = (spans.dt.total_milliseconds() / 1000).cast(pl.String).str.strip_suffix(".0")
    return seconds.fill_null(text).alias(text.name)


def _unrounded(text: pl.Series, exact: pl.Series) -> pl.Series:
    """As text, fastexcel gives a number only nine decimals."""
    error = (text.cast(pl.Float64, strict=False) - exact).abs()
    return text.zip_with(~error.is_between(0, 1e-9, closed="right").fill_null(False), exact.cast(pl.String))
