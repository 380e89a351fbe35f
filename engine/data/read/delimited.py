"""Reads text files of separated values, or of one document a line.

The csv module finds the separator and the header from the first lines. Polars then parses the rows, in `bulk`. Only a
file that turns out to be irregular is read line by line here, which skips its footnotes or names its faulty line.
"""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from statistics import mode
from typing import IO, Literal

import numpy as np
import polars as pl

from reverie.engine.data.labels import fold
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.arrays import open_bytes
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.bulk import IrregularFile, read_bulk
from reverie.engine.data.read.cleanup import clean_table
from reverie.engine.data.read.header import HEAD_ROWS, NUMERIC, Header, Row, find_header, is_word
from reverie.engine.data.read.numbers import POINT
from reverie.engine.data.read.table import RawTable
from reverie.engine.data.read.text import decode, read_text, refuse_structure
from reverie.engine.errors import InputError

HEAD_BYTES = 1 << 18
"""A file longer than this is judged by its first lines, so that a regular one is never decoded in Python."""
_NONE = "\x1f"
"""The separator of a file with one column."""
_NUMBER = r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?"
_DECLARED = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)
_NO_CELL = re.compile(r"(?m)^[ \t]+(?=\r?$)|\A```\w*(?=\r?$)|^```(?=\s*+\Z)")
"""A line of spaces, or a Markdown fence around the file. Only in a file of one column could it pass for a row."""
_BATCH_CELLS = 1 << 19


def read_delimited(path: Path, hints: Hints) -> RawTable | Arrays:
    with open_bytes(path) as file:
        start = file.read(HEAD_BYTES)
        is_long = bool(file.read(1)) and b"\0" not in start and start.count(b"\n") > 3
    text = decode(start[: start.rindex(b"\n") + 1], path.name) if is_long else read_text(path)

    def whole_text() -> str:
        return read_text(path) if is_long else text

    if not hints.format_1:
        refuse_structure(text, path)
    if re.match(r"\d+::\d+::", text):  # The larger MovieLens sets are written so.
        text = whole_text().replace("::", "\t")
        is_long = False
    lines = list(islice(filter(str.strip, _lines(text)), HEAD_ROWS))
    if lines and all(re.fullmatch(r"[01]{4,}", line.strip()) for line in lines):
        patterns = whole_text().split()
        if len(set(map(len, patterns))) == 1 and set("".join(patterns)) <= {"0", "1"}:
            bits = np.array(patterns).view("U1").reshape(len(patterns), -1) == "1"
            return Arrays(bits.astype(np.uint8), None, path.name)
    separator = _find_separator(lines, tabular=bool({".csv", ".tsv"} & set(map(str.lower, path.suffixes))))
    if path.suffix.lower() == ".txt" and separator in (None, " ", _NONE) and (own := _output_separator(lines, hints)):
        header = Header([""] * hints.headerless_width, 1, headed=False)
        return _read_line_by_line(whole_text(), path.name, header, own, POINT)
    if separator is None:
        documents = pl.Series(list(_lines(whole_text()))).str.strip_chars()
        rows = np.flatnonzero((documents != "").to_numpy())
        return RawTable(path.name, {"text": documents.gather(rows)}, rows + 1)

    if separator == _NONE and not hints.format_1:
        text = _NO_CELL.sub("", whole_text())
        is_long = False
    head = list(islice(_rows(text, separator), HEAD_ROWS))
    if lines and _DECLARED.fullmatch(lines[0]) and not hints.format_1:
        del head[0]
    header = find_header(head, path.name, hints)
    decimal = _usual_decimal(lines, separator)
    sample = [cells for line, cells in head[: HEAD_ROWS - 1] if line >= header.first_line]

    def with_polars(file: IO[bytes], size: int) -> RawTable:
        table = read_bulk(
            file, size, path.name, header, separator, sample, hints.as_text, "" if hints.comma else decimal
        )
        return replace(table, decimal=decimal)

    if is_long:
        with suppress(IrregularFile), open_bytes(path) as file:
            return with_polars(file, path.stat().st_size)
    text = whole_text()
    with suppress(IrregularFile):  # The file is short, or it may only have been in another encoding than UTF-8.
        return with_polars(io.BytesIO(text.encode()), len(text))
    return _read_line_by_line(text, path.name, header, separator, decimal)


def _usual_decimal(lines: Sequence[str], separator: str) -> str:
    """A point, unless there are signs of a decimal comma. Semicolons come from places that write one."""
    comma = r'"-?[\d.]+,(\d{1,2}|\d{4,})"' if separator == "," else r"\d,\d"
    return "" if separator == ";" or re.search(comma, "".join(lines)) else POINT


def _output_separator(lines: Sequence[str], hints: Hints) -> str:
    """The separator of these lines if they are rows with no header, as `--out` writes them to a .txt file."""
    width = hints.headerless_width
    separator = _NONE if width == 1 else " "
    if not width or {len(cells) for _, cells in _rows("".join(lines), separator)} != {width}:
        return ""
    first, last = lines[0].split(), lines[-1].split()
    has_names = set(map(fold, [lines[0], *first])) & set(map(fold, hints.names))
    words_over_numbers = separator == " " and all(map(is_word, first)) and any(map(NUMERIC.fullmatch, last))
    return "" if has_names or words_over_numbers else separator


def _lines(text: str) -> Iterator[str]:
    """Each line ends in a plain newline. The text is copied a piece at a time, since often only its start is read."""
    start = 0
    while start < len(text):
        stop = text.find("\n", start + (1 << 15)) + 1 or len(text)
        yield from io.StringIO(text[start:stop], None)
        start = stop


def _find_separator(lines: Sequence[str], tabular: bool) -> str | None:
    """The one that splits the most lines into the same number of cells, or None for prose."""
    if not lines:
        return _NONE
    if declared := _DECLARED.fullmatch(lines[0]):
        return declared[1]
    lines = [line for line in lines if not line.startswith("#")] or lines
    first, last = lines[0].strip(), lines[-1].strip()
    if "," not in first and all(re.fullmatch(_NUMBER, line.strip()) for line in lines[1:]) and len(lines) > 1:
        return _NONE  # One column, in which any comma is a decimal mark.
    text = "".join(lines)
    shares = {separator: _regularity(text, separator) if separator in text else 0.0 for separator in "\t;|,"}
    spaced = _regularity(text, " ") if " " in text or "\t" in text else 0.0
    best = max(shares, key=shares.__getitem__)
    if re.fullmatch(rf"{_NUMBER}(\s+{_NUMBER})+", last) and (best != "\t" or spaced > shares[best] + 0.02):
        return " "
    least_share = 0.3 if any(map(NUMERIC.fullmatch, last.split(best))) else 0.6
    if shares[best] > (0 if tabular else least_share):
        return best
    has_numbers = any(map(NUMERIC.fullmatch, last.split())) and not NUMERIC.fullmatch(last)
    if spaced > 0.6 and has_numbers and len(first.split()) > 1:
        return " "
    if spaced == 1 and len(lines) > 2 and not tabular:
        return " "
    return _NONE if tabular or sum(is_word(line.strip()) for line in lines) <= len(lines) / 2 else None


def _regularity(text: str, separator: str) -> float:
    """The share of lines that have the usual number of cells, if that is more than one."""
    widths = [len(cells) for _, cells in _rows(text, separator)] or [1]
    usual = mode(widths[len(widths) // 4 :])
    return widths.count(usual) / len(widths) if usual > 1 else 0.0


def _rows(text: str, separator: str, source: str = "", strict: bool = False) -> Iterator[Row]:
    lines = _lines(text)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # Tab-separated text is often written without quoting, and then a quote is just a character.
    bare = separator == "\t" and '"' in text and re.search(r'(?m)(^|\t)"(?!([^"]|"")*"(\t|\r?$))', text[:HEAD_BYTES])
    csv.field_size_limit(1 << 30)
    quoting: Literal[0, 3] = csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict, quoting=quoting)
    line = 1
    try:
        for cells in reader:
            if cells and (len(cells) > 1 or cells[0].strip() or separator == _NONE):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(f"{source}, line {line}: a quote is not closed, or has text right after it.") from None


def _read_line_by_line(text: str, source: str, header: Header, separator: str, decimal: str) -> RawTable:
    width = len(header.names)
    fewest_cells = header.fewest_cells
    require_memory(16 * width * text.count("\n"), f"Reading {source}")
    lines: list[int] = []
    cells: list[str] = []
    batches = []
    footnote: Row | None = None
    for line, row in _rows(text, separator, source, strict=True):
        if line < header.first_line:
            continue
        if len(row) != width:
            if row[0].startswith("# " if len(row) > 1 else "#") or not "".join(row).strip():
                continue
            if len(row) == 1 < fewest_cells and lines and is_word(row[0].strip()):
                footnote = footnote or (line, row)  # It is a fault if more data follows.
                continue
            if len(row) < fewest_cells or "".join(row[width:]).strip():
                raise _ragged_error((line, row), header, source, separator)
            row = (row + [""] * width)[:width]
        if footnote and "".join(row).strip():
            raise _ragged_error(footnote, header, source, separator)
        lines.append(line)
        cells += row
        if len(cells) > _BATCH_CELLS:
            batches.append(pl.Series(cells, dtype=pl.String))
            cells = []
    if footnote:
        header.notes.append(f"Skipped line {footnote[0]} and what follows it, taken for a footnote.")
    flat = pl.concat([*batches, pl.Series(cells, dtype=pl.String)], rechunk=True).replace("", None)
    columns = [flat.gather_every(width, index) for index in range(width)]
    return clean_table(source, header, columns, np.array(lines, np.int64), decimal)


def _ragged_error(row: Row, header: Header, source: str, separator: str) -> InputError:
    line, cells = row
    expected = f"{'the header has' if header.headed else 'other lines have'} {len(header.names)}"
    advice = ""
    if separator == "," and len(cells) > len(header.names):
        advice = " If commas are also its decimal marks or are inside text, save it with semicolons or quotes."
    return InputError(f"{source}, line {line}: there are {len(cells)} cells, but {expected}.{advice}")
