"""Makes a table of the rows below a header, dropping those that are not data."""

import re
from collections.abc import Sequence

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.read.header import Header, is_word
from reverie.engine.data.read.numbers import parse
from reverie.engine.data.read.table import Cells, RawTable, column_names
from reverie.engine.errors import InputError

_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\W*", re.IGNORECASE)
_MOST_FOOTERS = 20


def clean_table(source: str, header: Header, columns: Sequence[Cells], lines: Array, decimal: str) -> RawTable:
    """The table without its empty rows, repeated headers, totals, footnotes and unnamed empty columns."""
    notes = list(header.notes)
    empty = np.full(len(lines), len(columns) > 1)
    repeated = empty & header.headed
    # Columns of numbers go first, since they rule out both soonest.
    for name, column in sorted(
        zip(header.names, columns, strict=True), key=lambda pair: isinstance(pair[1], pl.Series)
    ):
        if empty.any():
            empty &= _is_empty(column)
        if repeated.any():
            repeated &= isinstance(column, pl.Series) and _equals(column, name)
    for mask, what in ((empty, "empty rows"), (repeated, "repeats of the header")):
        if mask.any():
            notes.append(f"Skipped {what}: {np.count_nonzero(mask):,}.")
    keep = ~empty & ~repeated
    for row in np.flatnonzero(keep)[:0:-1][:_MOST_FOOTERS].tolist():
        what = _footer(row, header, columns)
        if not what:
            break
        keep[row] = False
        notes.append(f"Skipped line {lines[row]}, taken for {what}.")
    if not keep.any():
        raise InputError(f"{source} has a header but no rows of data.")

    used = [index for index, column in enumerate(columns) if header.names[index] or not _is_empty(column).all()]
    if not header.headed:  # Columns go by their number, so only those at the end are dropped.
        used = list(range(max(used, default=0) + 1))
    names = column_names(header.names)
    cells = {names[index]: _filter(columns[index], keep) for index in used}
    return RawTable(source, cells, lines[keep], notes, header.headed, decimal)


def _filter(column: Cells, keep: Array) -> Cells:
    if keep.all():
        return column
    if isinstance(column, pl.Series):
        return column.filter(keep)
    kept = column[keep]
    column[: len(kept)] = kept  # A second copy of a large table would double the peak of memory.
    return column[: len(kept)]


def _equals(column: pl.Series, text: str) -> Array:
    return (column.fill_null("").str.strip_chars() == text).to_numpy()


def _is_empty(column: Cells) -> Array:
    return _equals(column, "") if isinstance(column, pl.Series) else np.asarray(np.isnan(column))


def _footer(row: int, header: Header, columns: Sequence[Cells]) -> str:
    """What the row is, if it is a footer and not data."""
    cells = [column[row] for column in columns]
    filled = [index for index, cell in enumerate(cells) if str(cell).strip() not in ("", "None", "nan")]
    if not filled or len(columns) == 1:
        return ""
    column = columns[filled[0]]
    first = str(cells[filled[0]]).strip()
    if not isinstance(column, pl.Series) or not is_word(first) or (column == cells[filled[0]]).sum() > 1:
        return ""
    if _TOTAL.fullmatch(first) and not any(is_word(str(cells[index]).strip()) for index in filled[1:]):
        # "Average" is a label too, beside "Good" and "Poor".
        label = re.match("(?i)average|mean", first) and not any(_is_mean(columns[index], row) for index in filled[1:])
        return "" if label else "a row of totals"
    remark = 0 in header.numeric or re.match(r"(?i)(source|notes?)\b|[*#©`]", first)
    return "a footnote" if filled == [0] and remark else ""


def _is_mean(column: Cells, row: int) -> bool:
    parsed = parse(RawTable("", {"": column[: row + 1]}), "")
    values = parsed.values(parsed.mark)
    above = values[:row][~np.isnan(values[:row])]
    rounding = 0.5 if values[row] % 1 == 0 else 0.05
    # The row above may be the totals.
    return any(len(each) > 2 and abs(values[row] - each.mean()) <= rounding for each in (above, above[:-1]))
