"""Regular files of separated values in UTF-8, parsed a block at a time.

Polars pads short lines and reads past odd quotes without a word, so every line of every block is accounted
for here. At any doubt the file goes to the line-by-line reader, which names the fault. Only cells that can mean
nothing else become numbers, so the two readers give one result.
"""

import re
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import IO

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import workers
from reverie.engine.data.labels import fold
from reverie.engine.data.memory import require_memory, returnable
from reverie.engine.data.read.header import Header, finish
from reverie.engine.data.read.numbers import COMMA, POINT
from reverie.engine.data.read.table import Cells, RawTable, as_text

BLOCK_BYTES = 1 << 20
TEXT, WHOLE, DECIMAL = range(3)
_GAP = "NA"
_NEWLINE, _RETURN, _QUOTE, _ZERO = b'\n\r"0'
_WHOLE = "(?:0|[1-9][0-9]{0,14})"
"""Not an id, whose zeros and digits must be kept."""


@dataclass(frozen=True)
class Layout:
    separator: str
    mark: str
    kinds: tuple[int, ...]
    codes: bool = True
    """Whether some numeric column has shown only whole numbers, and may yet turn out to hold codes."""

    def form(self, kind: int) -> str:
        """The pattern of a plain number or a gap."""
        number = _WHOLE if kind == WHOLE else rf"(?:{_WHOLE}(?:[{self.mark}][0-9]*)?|[{self.mark}][0-9]+)"
        return rf"(?: *[+-]?{number}{'' if kind == WHOLE else '(?:[eE][+-]?[0-9]+)?'}|{_GAP}|)"


def read_bulk(
    file: IO[bytes],
    size: int,
    source: str,
    header: Header,
    separator: str,
    sample: Sequence[list[str]],
    verbatim: Sequence[str],
    decimal: str,
) -> RawTable | None:
    """The table, or None if the file is not regular. Columns that `sample` shows to be plain numbers skip text."""
    width = len(header.names)
    if width == 1 or separator == " " or not sample or any(len(row) != width for row in sample):
        return None
    if any(b"\r" in file.readline().rstrip(b"\r\n") for _ in range(header.first_line - 1)):
        return None
    spelt, kept = ["\n".join(cells) + "\n" for cells in zip(*sample, strict=True)], {fold(name) for name in verbatim}
    comma = separator != "," and any(re.search(r"(?m)^-?\d+,\d+$", cells) for cells in spelt if "," in cells)
    layout = Layout(separator, "," if comma else ".", ())
    kinds = [
        TEXT if fold(name) in kept else _kind(cells, layout, sure=decimal == POINT and not comma)
        for name, cells in zip(header.names, spelt, strict=True)
    ]
    numeric = [cells for kind, cells in zip(kinds, spelt, strict=True) if kind]
    layout = Layout(separator, layout.mark, tuple(kinds), any(layout.mark not in cells for cells in numeric))
    store = _Store(source, layout, size * len(sample) // sum(map(len, spelt)))
    if not store.fill(file):
        return None
    table = finish(source, header, store.columns(), header.first_line + np.arange(store.rows), decimal)
    if any(_shows(layout.mark, cells) for cells in numeric):
        table.detected_mark = COMMA if comma else POINT
    return table


def _kind(cells: str, layout: Layout, sure: bool) -> int:
    """From a line for each cell. Unless the mark is `sure`, 1.234 may be thousands, now or further down."""
    if not cells.replace(_GAP, "").strip() or not re.fullmatch(rf"(?:{layout.form(DECIMAL)}\n)*+", cells):
        return TEXT
    if sure or _shows(layout.mark, cells):
        return DECIMAL
    return TEXT if re.search("[.,eE]", cells) else WHOLE


def _shows(mark: str, cells: str) -> bool:
    """Whether any of these lines has the mark where it cannot part thousands."""
    return mark in cells and bool(re.search(rf"(?m)^(?! *[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$).*[{mark}]", cells))


class _Store:
    """The columns so far. A numeric one becomes text as soon as a block has anything else in it."""

    def __init__(self, source: str, layout: Layout, expected: int) -> None:
        self.source, self.layout, self.expected, self.rows, self.room = source, layout, expected, 0, 0
        self.numbers: dict[int, Array] = {place: np.empty(0) for place, kind in enumerate(layout.kinds) if kind}
        self.texts: dict[int, list[pl.Series]] = {place: [] for place, kind in enumerate(layout.kinds) if not kind}

    def fill(self, file: IO[bytes]) -> bool:
        """Blocks are parsed and stored side by side while later ones are read. False if one is irregular."""

        def work(block: bytes, rows: slice, layout: Layout, numbers: dict[int, Array]) -> list[Cells] | None:
            columns = _parse(block, rows.stop - rows.start, layout)
            for place, column in enumerate(columns or ()):
                if isinstance(column, np.ndarray):
                    numbers[place][rows] = column
            return columns

        def collect(leaving: int) -> bool:
            while len(parsing) > leaving:
                if (columns := parsing.popleft().result()) is None:
                    return False
                self._add(columns)
            return True

        parsing: deque[Future[list[Cells] | None]] = deque()
        rows = slice(0, 0)
        with ThreadPoolExecutor(workers()) as pool:
            for block in _blocks(file, len(self.layout.kinds)):
                lines = int(np.count_nonzero(np.frombuffer(block, np.uint8) == _NEWLINE))
                rows = slice(rows.stop, rows.stop + lines)
                if not collect(0 if rows.stop > self.room else 2 * workers()):
                    return False
                if rows.stop > self.room:
                    self._grow(int(max(1.05 * self.expected, 1.5 * rows.stop)))
                parsing.append(pool.submit(work, block, rows, self.layout, dict(self.numbers)))
            return collect(0) and self.rows > 0

    def _add(self, columns: Sequence[Cells]) -> None:
        """The text of a block whose numbers are in place."""
        for place, column in enumerate(columns):
            if place in self.numbers and isinstance(column, pl.Series):
                self.texts[place] = [self._spelt(self.numbers.pop(place)[: self.rows])]
            if place in self.texts:
                self.texts[place].append(column if isinstance(column, pl.Series) else self._spelt(column))
        kinds = (kind if place in self.numbers else TEXT for place, kind in enumerate(self.layout.kinds))
        self.rows, self.layout = self.rows + len(columns[0]), replace(self.layout, kinds=tuple(kinds))

    def _spelt(self, numbers: Array) -> pl.Series:
        return as_text(numbers).str.replace(".", self.layout.mark, literal=True)

    def _grow(self, room: int) -> None:
        require_memory((room - self.room) * (10 * len(self.numbers) + 24 * len(self.texts)), f"Reading {self.source}")
        for place, old in self.numbers.items():
            self.numbers[place] = returnable(room)
            self.numbers[place][: self.rows] = old[: self.rows]
        self.room = room

    def columns(self) -> list[Cells]:
        found: dict[int, Cells] = {place: pl.concat(pieces, rechunk=True) for place, pieces in self.texts.items()}
        found |= {place: column[: self.rows] for place, column in self.numbers.items()}
        return [found[place] for place in sorted(found)]


def _blocks(file: IO[bytes], width: int) -> Iterator[bytes]:
    """Whole lines: few enough to stay in the processor's cache, and enough to be worth a call for each column."""
    while block := file.read(min(BLOCK_BYTES * (1 + width // 64), 32 << 20)):
        tail = file.readline()
        yield block + (tail if (tail or block).endswith(b"\n") else tail + b"\n")


def _parse(block: bytes, lines: int, layout: Layout) -> list[Cells] | None:
    """Numeric columns come back as text if this block has anything else in them."""
    codes = np.frombuffer(block, np.uint8)
    # Polars would read 1.234 as a decimal whatever the mark, and drop the zeros of 00501.
    doubtful = (layout.mark == "," and b"." in block) or (layout.codes and _padded(codes, layout.separator))
    typed = _frame(block, layout) if any(layout.kinds) and not doubtful else None
    frame = _frame(block, replace(layout, kinds=(TEXT,) * len(layout.kinds))) if typed is None else typed
    if frame is None or len(frame) != lines or not _accounted_for(frame, block, layout.separator):
        return None
    if typed is None and any(layout.kinds):
        frame = _cast(frame, layout)
    if all(each.null_count() for each in frame):  # A row of NA would pass for an empty row, and be dropped.
        empty = frame.select(pl.all_horizontal(pl.all().is_null()).arg_true()).to_series()
        written = block.split(b"\n") if len(empty) else []
        if any(_GAP.encode() in written[row] for row in empty):
            return None
    return [each if each.dtype == pl.String else each.to_numpy().astype(float, copy=False) for each in frame]


def _frame(block: bytes, layout: Layout) -> pl.DataFrame | None:
    types = {TEXT: pl.String(), WHOLE: pl.Int64(), DECIMAL: pl.Float64()}
    gaps = {str(place): _GAP for place, kind in enumerate(layout.kinds) if kind} if b"N" in block else {}
    try:
        return pl.read_csv(
            block,
            has_header=False,
            separator=layout.separator,
            schema={str(place): types[kind] for place, kind in enumerate(layout.kinds)},
            decimal_comma=layout.mark == ",",
            null_values=gaps or None,
        )
    except pl.exceptions.PolarsError:
        return None


def _cast(frame: pl.DataFrame, layout: Layout) -> pl.DataFrame:
    """The numeric columns as numbers, where every cell is plain."""
    cells = {str(place): kind for place, kind in enumerate(layout.kinds) if kind}
    plain = frame.select(pl.col(name).str.contains(f"^{layout.form(kind)}$").all() for name, kind in cells.items())
    numbers = pl.col([name for name, fits in zip(cells, plain.row(0), strict=True) if fits]).str.strip_chars()
    return frame.with_columns(numbers.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False))


def _padded(codes: Array, separator: str) -> bool:
    """Whether a cell starts with a zero and three more digits."""
    digit = codes - _ZERO < 10
    at = np.flatnonzero((codes[:-3] == _ZERO) & digit[1:-2] & digit[2:-1] & digit[3:] & ~np.roll(digit, 1)[:-3])
    return bool(np.isin(codes[at - 1], (ord(separator), _NEWLINE, _QUOTE)).any())


def _accounted_for(frame: pl.DataFrame, block: bytes, separator: str) -> bool:
    codes = np.frombuffer(block, np.uint8)
    texts = [each for each in frame if each.dtype == pl.String]
    if b"\r" in block and ((codes[:-1] == _RETURN) & (codes[1:] != _NEWLINE)).any():
        return False
    if b'"' in block and any(column.str.contains(r'^\s+"').any() for column in texts):
        return False
    if not frame.to_series(-1).null_count():
        return True
    # Either an empty last cell, or a short line.
    quoted = sum(int(column.str.count_matches(separator, literal=True).sum()) for column in texts if b'"' in block)
    blank = len(re.findall(rb"\n\r?(?=\n)", b"\n" + block)) if frame.to_series(0).null_count() else 0
    return bool(np.count_nonzero(codes == ord(separator)) - quoted == (len(frame) - blank) * (frame.width - 1))
