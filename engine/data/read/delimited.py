"""Text files: separated values, or one document a line."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np
import polars as pl

from reverie.engine.data.labels import fold
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.arrays import open_bytes
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.bulk import read_bulk
from reverie.engine.data.read.header import HEAD_ROWS, NUMERIC, Header, Row, find_header, finish, is_word
from reverie.engine.data.read.numbers import POINT
from reverie.engine.data.read.table import RawTable
from reverie.engine.data.read.text import decode, read_text, refuse_structure
from reverie.engine.errors import InputError

HEAD_BYTES = 1 << 18
"""A file longer than this is judged by its first lines, so that a regular one is never decoded in Python."""
_NONE = "\x1f"
"""The separator of a file with one column."""
_NUMBER = r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?"
_BATCH_CELLS = 1 << 19


def read_delimited(path: Path, hints: Hints) -> RawTable | Arrays:
    with open_bytes(path) as file:
        start = file.read(HEAD_BYTES)
        partial = bool(file.read(1)) and b"\0" not in start and start.count(b"\n") > 3
    text = decode(start[: start.rindex(b"\n") + 1], path.name) if partial else read_text(path)

    def whole() -> str:
        return read_text(path) if partial else text

    if not hints.format_1:
        refuse_structure(text, path)
    if re.match(r"\d+::\d+::", text):  # As the larger MovieLens sets are written.
        text, partial = whole().replace("::", "\t"), False
    lines = list(islice((line for line in _lines(text) if line.strip()), HEAD_ROWS))
    if lines and all(re.fullmatch(r"[01]{4,}", line.strip()) for line in lines):
        patterns = whole().split()
        if len(set(map(len, patterns))) == 1 and set("".join(patterns)) <= {"0", "1"}:
            bits = np.array(patterns).view("U1").reshape(len(patterns), -1) == "1"
            return Arrays(bits.astype(np.uint8), None, path.name)
    separator = _separator(lines, tabular=bool({".csv", ".tsv"} & set(map(str.lower, path.suffixes))))
    if path.suffix.lower() == ".txt" and separator in (None, " ", _NONE) and (spaced := _results(lines, hints)):
        header = Header([""] * hints.headerless_width, 1, headed=False)
        return _collect(_rows(whole(), spaced, path.name, strict=True), header, path.name, spaced, POINT)
    if separator is None:
        documents = pl.Series(list(_lines(whole()))).str.strip_chars()
        numbers = np.flatnonzero((documents != "").to_numpy())
        return RawTable(path.name, {"text": documents.gather(numbers)}, numbers + 1)
    head = list(islice(_rows(text, separator, path.name, strict=False), HEAD_ROWS))
    header = find_header(head, path.name, hints)
    # Semicolons come from places that write a decimal comma, so there 1.234 is not taken on trust.
    commas = r'"-?[\d.]+,(\d{1,2}|\d{4,})"' if separator == "," else r"\d,\d"
    decimal = "" if separator == ";" or re.search(commas, "".join(lines)) else POINT
    sample = [cells for line, cells in head[: HEAD_ROWS - 1] if line >= header.first_line]

    def bulk(file: IO[bytes], size: int) -> RawTable | None:
        with file:
            mark = "" if hints.comma else decimal
            table = read_bulk(file, size, path.name, header, separator, sample, hints.as_text, mark)
        return table and replace(table, decimal=decimal)

    if partial and (table := bulk(open_bytes(path), path.stat().st_size)):
        return table
    text = whole()
    if table := bulk(io.BytesIO(text.encode()), len(text)):
        return table
    rows = (row for row in _rows(text, separator, path.name, strict=True) if row[0] >= header.first_line)
    require_memory(16 * len(header.names) * text.count("\n"), f"Reading {path.name}")
    return _collect(rows, header, path.name, separator, decimal)


def _results(lines: Sequence[str], hints: Hints) -> str:
    """The separator of these lines if they are rows of results with no header, as `--out` writes them."""
    separator = _NONE if hints.headerless_width == 1 else " "
    text = "".join(lines)
    if not hints.headerless_width or {len(cells) for _, cells in _rows(text, separator, "", strict=False)} != {
        hints.headerless_width
    }:
        return ""
    first, last = lines[0].split(), lines[-1].split()
    named = set(map(fold, [lines[0], *first])) & set(map(fold, hints.names))
    over_numbers = separator == " " and all(map(is_word, first)) and any(map(NUMERIC.fullmatch, last))
    return "" if named or over_numbers else separator


def _lines(text: str) -> Iterator[str]:
    """Each with a plain line end. The text is copied a piece at a time, since often only its start is read."""
    start = 0
    while start < len(text):
        stop = text.find("\n", start + (1 << 15)) + 1 or len(text)
        yield from io.StringIO(text[start:stop], None)
        start = stop


def _separator(lines: Sequence[str], tabular: bool) -> str | None:
    """The one that splits the most lines into the same number of cells. None for prose."""
    if not lines:
        return _NONE
    if declared := re.fullmatch(r'"?sep=(.)"?\s*', lines[0], re.IGNORECASE):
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
    numbers = any(map(NUMERIC.fullmatch, last.split(best)))
    if shares[best] > (0 if tabular else 0.3 if numbers else 0.6):
        return best
    if (
        len(first.split()) > 1
        and spaced > 0.6
        and any(map(NUMERIC.fullmatch, last.split()))
        and not NUMERIC.fullmatch(last)
    ):
        return " "
    if spaced == 1 and len(lines) > 2 and not tabular:
        return " "
    return _NONE if tabular or sum(is_word(line.strip()) for line in lines) <= len(lines) / 2 else None


def _regularity(text: str, separator: str) -> float:
    """The share of lines that have the usual number of cells, if that is more than one."""
    widths = [len(cells) for _, cells in _rows(text, separator, "", strict=False)] or [1]
    usual = Counter(widths[len(widths) // 4 :]).most_common(1)[0][0]
    return widths.count(usual) / len(widths) if usual > 1 else 0.0


def _rows(text: str, separator: str, source: str, strict: bool) -> Iterator[Row]:
    lines = _lines(text)
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    # Tab-separated text is often written without quoting, and then a quote is just a character.
    bare = separator == "\t" and '"' in text and re.search(r'(?m)(^|\t)"(?!([^"]|"")*"(\t|\r?$))', text[:HEAD_BYTES])
    csv.field_size_limit(1 << 30)
    reader = csv.reader(
        lines,
        delimiter=separator,
        skipinitialspace=True,
        strict=strict,
        quoting=csv.QUOTE_NONE if bare else csv.QUOTE_MINIMAL,
    )
    line = 1
    try:
        for cells in reader:
            if cells and (len(cells) > 1 or cells[0].strip() or separator == _NONE):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise InputError(f"{source}, line {line}: a quote is not closed, or has text right after it.") from None


def _collect(rows: Iterable[Row], header: Header, source: str, separator: str, decimal: str) -> RawTable:
    width, needed = len(header.names), header.needed
    lines: list[int] = []
    cells: list[str] = []
    batches = []
    remark: Row | None = None
    for line, row in rows:
        if len(row) != width:
            if row[0].startswith("# " if len(row) > 1 else "#") or not "".join(row).strip():
                continue
            if len(row) == 1 < needed and lines and is_word(row[0].strip()):
                remark = remark or (line, row)  # A footnote, unless more data follows.
                continue
            if len(row) < needed or "".join(row[width:]).strip():
                raise _ragged((line, row), header, source, separator)
            row = (row + [""] * width)[:width]
        if remark and "".join(row).strip():
            raise _ragged(remark, header, source, separator)
        lines.append(line)
        cells += row
        if len(cells) > _BATCH_CELLS:
            batches.append(pl.Series(cells, dtype=pl.String))
            cells = []
    if remark:
        header.notes.append(f"Skipped line {remark[0]} and what follows it, taken for a footnote.")
    flat = pl.concat([*batches, pl.Series(cells, dtype=pl.String)], rechunk=True).replace("", None)
    columns = [flat.gather_every(width, place) for place in range(width)]
    return finish(source, header, columns, np.array(lines, np.int64), decimal)


def _ragged(row: Row, header: Header, source: str, separator: str) -> InputError:
    line, cells = row
    expected = f"{'the header has' if header.headed else 'other lines have'} {len(header.names)}"
    advice = ""
    if separator == "," and len(cells) > len(header.names):
        advice = " If commas are also its decimal marks or are inside text, save it with semicolons or quotes."
    return InputError(f"{source}, line {line}: there are {len(cells)} cells, but {expected}.{advice}")
