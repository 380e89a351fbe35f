"""Parses the rows of a regular CSV file with Polars, a block at a time, once `delimited` has found its dialect.

Polars pads short lines and reads past odd quotes silently, so every line of every block is checked here. At any doubt
the file is called irregular, and `delimited` reads it with the csv module, which can name the faulty line. Only cells
that can mean nothing else become numbers, so both ways give the same data.

In a large file, the backend's scanner first takes the plain numbers out of each block, and Polars parses what is left.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import compress
from typing import IO

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import workers
from reverie.engine.data.labels import fold
from reverie.engine.data.memory import require_memory, returnable
from reverie.engine.data.read.cleanup import clean_table
from reverie.engine.data.read.header import Header
from reverie.engine.data.read.numbers import COMMA, POINT
from reverie.engine.data.read.table import Cells, RawTable, as_text

BLOCK_BYTES = 1 << 20
SCAN_BYTES = 8 << 20
"""Beyond this size, the scanner repays the time that it takes to load."""
TEXT, INTEGER, FLOAT = pl.String(), pl.Int64(), pl.Float64()
_NA = "NA"
_NEWLINE, _RETURN, _QUOTE, _ZERO = b'\n\r"0'
_DIGITS = "(?:0|[1-9][0-9]{0,14})"
"""This does not match an id, whose leading zeros and many digits must be kept."""


class IrregularFile(Exception):
    """Polars cannot be trusted with this file."""


@dataclass(frozen=True)
class _Dialect:
    separator: str
    mark: str
    """The decimal mark."""
    dtypes: tuple[pl.DataType, ...]
    may_hold_ids: bool
    """Whether some numeric column has shown only whole numbers."""


def read_bulk(
    file: IO[bytes],
    size: int,
    source: str,
    header: Header,
    separator: str,
    sample: Sequence[list[str]],
    verbatim: Sequence[str],
    decimal: str,
) -> RawTable:
    """The `sample` of rows shows which columns are plain numbers. Those named in `verbatim` stay text."""
    width = len(header.names)
    if width == 1 or separator == " " or {len(row) for row in sample} != {width}:
        raise IrregularFile
    for _ in range(header.first_line - 1):
        if b"\r" in file.readline().rstrip(b"\r\n"):
            raise IrregularFile
    columns = ["\n".join(cells) + "\n" for cells in zip(*sample, strict=True)]  # Each has a line for each cell.
    comma = separator != "," and any(re.search(r"(?m)^-?\d+,\d+$", cells) for cells in columns if "," in cells)
    mark = "," if comma else "."
    kept = set(map(fold, verbatim))
    dtypes = tuple(
        TEXT if fold(name) in kept else _dtype(cells, mark, sure=decimal == POINT and not comma)
        for name, cells in zip(header.names, columns, strict=True)
    )
    numeric = [cells for dtype, cells in zip(dtypes, columns, strict=True) if dtype is not TEXT]
    dialect = _Dialect(separator, mark, dtypes, any(mark not in cells for cells in numeric))
    builder = _ColumnBuilder(source, dialect, expected_rows=size * len(sample) // sum(map(len, columns)))
    parse = _scan if numeric and size > SCAN_BYTES and _has_scanner() else _parse
    table = clean_table(source, header, builder.read(file, parse), header.first_line + np.arange(builder.rows), decimal)
    if any(_shows_mark(cells, mark) for cells in numeric):
        table.detected_mark = COMMA if comma else POINT
    return table


def _pattern(dtype: pl.DataType, mark: str) -> str:
    """It matches a plain number or a missing value."""
    decimal = rf"(?:{_DIGITS}(?:[{mark}][0-9]*)?|[{mark}][0-9]+)(?:[eE][+-]?[0-9]+)?"
    return rf"(?: *[+-]?{_DIGITS if dtype is INTEGER else decimal}|{_NA}|)"


def _dtype(cells: str, mark: str, sure: bool) -> pl.DataType:
    """Unless the decimal mark is `sure`, 1.234 may be thousands, here or further down."""
    if not cells.replace(_NA, "").strip() or not re.fullmatch(rf"(?:{_pattern(FLOAT, mark)}\n)*+", cells):
        return TEXT
    if sure or _shows_mark(cells, mark):
        return FLOAT
    return TEXT if re.search("[.,eE]", cells) else INTEGER


def _shows_mark(cells: str, mark: str) -> bool:
    """Whether any cell has the mark where it cannot be a thousands separator."""
    return mark in cells and bool(re.search(rf"(?m)^(?! *[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$).*[{mark}]", cells))


class _ColumnBuilder:
    """Joins the blocks into columns. A numeric column becomes text as soon as a block has anything else in it."""

    def __init__(self, source: str, dialect: _Dialect, expected_rows: int) -> None:
        self.source = source
        self.dialect = dialect
        self.expected_rows = expected_rows
        self.rows = 0
        self.capacity = 0
        self.numbers: dict[int, Array] = {i: np.empty(0) for i, dtype in enumerate(dialect.dtypes) if dtype is not TEXT}
        self.texts: dict[int, list[pl.Series]] = {i: [] for i, dtype in enumerate(dialect.dtypes) if dtype is TEXT}
        self.pending: deque[Future[list[Cells]]] = deque()

    def read(self, file: IO[bytes], parse: Callable[[bytes, int, _Dialect], list[Cells]]) -> list[Cells]:
        """Threads parse the blocks while later ones are read."""

        def work(block: bytes, rows: slice, dialect: _Dialect, numbers: dict[int, Array]) -> list[Cells]:
            columns = parse(block, rows.stop - rows.start, dialect)
            for index, column in enumerate(columns):
                if isinstance(column, np.ndarray):
                    numbers[index][rows] = column
            return columns

        rows = slice(0, 0)
        with ThreadPoolExecutor(workers()) as pool:
            for block in _blocks(file, len(self.dialect.dtypes)):
                rows = slice(rows.stop, rows.stop + int(np.count_nonzero(np.frombuffer(block, np.uint8) == _NEWLINE)))
                self._collect(leaving=2 * workers())
                if rows.stop > self.capacity:
                    self._grow(int(max(1.05 * self.expected_rows, 1.5 * rows.stop)))
                self.pending.append(pool.submit(work, block, rows, self.dialect, dict(self.numbers)))
            self._collect()
        if not self.rows:
            raise IrregularFile
        return [
            pl.concat(self.texts[index], rechunk=True) if dtype is TEXT else self.numbers[index][: self.rows]
            for index, dtype in enumerate(self.dialect.dtypes)
        ]

    def _collect(self, leaving: int = 0) -> None:
        """Add the text of the oldest blocks, whose numbers their threads have already stored."""
        while len(self.pending) > leaving:
            columns = self.pending.popleft().result()
            for index, column in enumerate(columns):
                if index in self.numbers and isinstance(column, pl.Series):
                    self.texts[index] = [self._as_text(self.numbers.pop(index)[: self.rows])]
                if index in self.texts:
                    self.texts[index].append(column if isinstance(column, pl.Series) else self._as_text(column))
            self.rows += len(columns[0])
            dtypes = (TEXT if index in self.texts else dtype for index, dtype in enumerate(self.dialect.dtypes))
            self.dialect = replace(self.dialect, dtypes=tuple(dtypes))

    def _as_text(self, numbers: Array) -> pl.Series:
        return as_text(numbers).str.replace(".", self.dialect.mark, literal=True)

    def _grow(self, capacity: int) -> None:
        self._collect()  # No thread may still be writing to the old arrays.
        row_bytes = 10 * len(self.numbers) + 24 * len(self.texts)
        require_memory((capacity - self.capacity) * row_bytes, f"Reading {self.source}")
        for index, old in self.numbers.items():
            self.numbers[index] = returnable(capacity)
            self.numbers[index][: self.rows] = old[: self.rows]
        self.capacity = capacity


def _blocks(file: IO[bytes], width: int) -> Iterator[bytes]:
    """Each block is whole lines: few enough to stay in the processor's cache, but worth a call for each column."""
    while block := file.read(min(BLOCK_BYTES * (1 + width // 64), 32 << 20)):
        tail = file.readline()
        yield block + (tail if (tail or block).endswith(b"\n") else tail + b"\n")


def _has_scanner() -> bool:
    import torch  # It is slow to load, and a small file does without it.

    from reverie.engine.backend.dispatch import has_kernels

    return has_kernels(torch.device("cpu"))


def _scan(block: bytes, lines: int, dialect: _Dialect) -> list[Cells]:
    """The same as `_parse`, which is left only the text columns if the block's numbers are all plain."""
    from reverie.engine.backend.decimals import scan_decimals

    types = [dtype.to_python() for dtype in dialect.dtypes]
    scanned = scan_decimals(block, lines, dialect.separator, dialect.mark, types)
    if scanned:
        with suppress(IrregularFile):
            text_only = replace(dialect, dtypes=(TEXT,) * types.count(str))
            texts = iter(_parse(scanned.rest, lines, text_only) if scanned.rest else ())
            numbers = iter(scanned.numbers)
            return [next(texts if dtype is TEXT else numbers) for dtype in dialect.dtypes]
    return _parse(block, lines, dialect)


def _parse(block: bytes, lines: int, dialect: _Dialect) -> list[Cells]:
    try:
        frame = _read_frame(block, dialect)
    except pl.exceptions.PolarsError:
        raise IrregularFile from None
    if len(frame) != lines or not _is_regular(frame, block, dialect.separator):
        raise IrregularFile
    if all(column.null_count() for column in frame):  # A row of NA would pass for an empty row, and be dropped.
        empty = frame.select(pl.all_horizontal(pl.all().is_null()).arg_true()).to_series()
        written = block.split(b"\n") if len(empty) else []
        if any(_NA.encode() in written[row] for row in empty):
            raise IrregularFile
    return [each if each.dtype == TEXT else each.to_numpy().astype(float, copy=False) for each in frame]


def _read_frame(block: bytes, dialect: _Dialect) -> pl.DataFrame:
    """A numeric column comes back as text if this block has anything but plain numbers in it."""
    texts = {str(index): TEXT for index in range(len(dialect.dtypes))}
    numeric = {str(index): dtype for index, dtype in enumerate(dialect.dtypes) if dtype is not TEXT}
    comma = dialect.mark == ","
    read_csv = partial(pl.read_csv, block, has_header=False, separator=dialect.separator, decimal_comma=comma)
    if not numeric:
        return read_csv(schema=texts)
    # Polars would read 1.234 as a decimal whatever the mark, and drop the zeros of 00501.
    if not (comma and b"." in block) and not (dialect.may_hold_ids and _is_zero_padded(block, dialect.separator)):
        with suppress(pl.exceptions.PolarsError):
            return read_csv(schema=texts | numeric, null_values=dict.fromkeys(numeric, _NA) if b"N" in block else None)
    frame = read_csv(schema=texts)
    checks = (pl.col(name).str.contains(f"^{_pattern(dtype, dialect.mark)}$").all() for name, dtype in numeric.items())
    plain = pl.col(list(compress(numeric, frame.select(checks).row(0))))
    return frame.with_columns(plain.str.strip_chars().str.replace(",", ".", literal=True).cast(FLOAT, strict=False))


def _is_zero_padded(block: bytes, separator: str) -> bool:
    """Whether a cell starts with a zero and three more digits."""
    codes = np.frombuffer(block, np.uint8)
    digit = codes - _ZERO < 10
    at = np.flatnonzero((codes[:-3] == _ZERO) & digit[1:-2] & digit[2:-1] & digit[3:] & ~np.roll(digit, 1)[:-3])
    return bool(np.isin(codes[at - 1], (ord(separator), _NEWLINE, _QUOTE)).any())


def _is_regular(frame: pl.DataFrame, block: bytes, separator: str) -> bool:
    """Whether the block has no lone carriage return, no space before a quote, and no short line."""
    codes = np.frombuffer(block, np.uint8)
    texts = [each for each in frame if each.dtype == pl.String]
    if b"\r" in block and ((codes[:-1] == _RETURN) & (codes[1:] != _NEWLINE)).any():
        return False
    if b'"' in block and any(column.str.contains(r'^\s+"').any() for column in texts):
        return False
    if not frame.to_series(-1).null_count():
        return True
    # Only the count of separators tells an empty last cell from a short line.
    quoted = sum(int(column.str.count_matches(separator, literal=True).sum()) for column in texts if b'"' in block)
    blank = len(re.findall(rb"\n\r?(?=\n)", b"\n" + block)) if frame.to_series(0).null_count() else 0
    return bool(np.count_nonzero(codes == ord(separator)) - quoted == (len(frame) - blank) * (frame.width - 1))
