"""Finds the header among titles and units, and the end of the data above totals and footnotes."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import filterfalse

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.labels import fold
from reverie.engine.data.read.base import Hints
from reverie.engine.data.read.missing import NO_NUMBER, SPELLINGS
from reverie.engine.data.read.numbers import parse
from reverie.engine.data.read.table import Cells, RawTable, column_names
from reverie.engine.errors import InputError

Row = tuple[int, list[str]]
"""A line number and its cells."""

HEAD_ROWS = 200
MOST_COLUMNS = 100_000
NUMERIC = re.compile(r"[(+−$€£¥ -]*[.,]?\d[\d.,:/'’\s\xa0-]*([eE][+-]?\d+|T[\d:.+Z-]+)?[%)€ ]*|[+-]?inf")
"""Loosely a number, a date or a time: something that a header would not hold."""
_BLANK = re.compile(NO_NUMBER, re.IGNORECASE)
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|gesamt|average|mean)\W*", re.IGNORECASE)


@dataclass
class Header:
    names: list[str]
    """As written, so some may be empty. Every row has this many cells."""
    first_line: int
    """Where the data starts."""
    headed: bool = True
    notes: list[str] = field(default_factory=list)
    numeric: set[int] = field(default_factory=set)

    @property
    def needed(self) -> int:
        """A row may stop short of empty columns at the end."""
        return max((place for place, name in enumerate(self.names, 1) if name), default=len(self.names))


def is_word(cell: str) -> bool:
    return not (cell.lower() in SPELLINGS or NUMERIC.fullmatch(cell) or _BLANK.fullmatch(cell))


def find_header(head: Sequence[Row], source: str, hints: Hints) -> Header:
    """From the first rows of a table."""
    expected = hints.names
    rows = [(line, cells) for line, row in head if any(cells := list(map(str.strip, row)))]
    if not rows:
        raise InputError(f"{source} is empty.")
    body = [cells for _, cells in rows[len(rows) // 2 :]]
    width = Counter(map(len, body)).most_common(1)[0][0]
    if width > MOST_COLUMNS:
        raise InputError(f"{source} has {width:,} columns, and a table may have {MOST_COLUMNS:,}. Save it as .npy.")
    columns = list(zip(*(cells for cells in body if len(cells) == width), strict=True))
    numeric = {
        place
        for place, column in enumerate(columns)
        if all(map(NUMERIC.fullmatch, column[-16:]))
        or sum(bool(NUMERIC.fullmatch(cell)) for cell in column[-30:]) > sum(map(is_word, column[-30:]))
    }
    used = sum(any(column) for column in columns)

    def is_data(cells: list[str]) -> bool:
        own = [cells[place] for place in numeric if place < len(cells)]
        return 2 * len(cells) > width and any(map(NUMERIC.fullmatch, own)) and not any(map(is_word, own))

    def filled(cells: list[str]) -> int:
        return len(set(cells) - {""})

    wanted = {fold(name) for name in expected if is_word(name)}
    known = [
        (sum(fold(cell) in wanted for cell in filterfalse(NUMERIC.fullmatch, cells)), filled(cells))
        for _, cells in rows[: 20 if wanted else 1]
    ]
    named = len(expected) == width and [fold(cell) for cell in rows[0][1]] == [fold(name) for name in expected]
    if named or (2 * max(known)[0] > min(len(wanted), used) and 2 * max(known)[1] >= used):
        place = 0 if named else known.index(max(known))
    elif numeric:
        start = next((place for place, (_, cells) in enumerate(rows) if is_data(cells)), len(rows))
        place = _best_header(rows[:start], width)
        titled = place < 0 or (used > 1 and len(rows[place][1]) in (1, width) and not any(rows[place][1][1:]))
        # A few facts, such as the source and its date, may stand above a header of years.
        preamble = titled or 2 * filled(rows[place][1]) <= used or len(rows[place][1]) < width - 1
        if start < len(rows) and (titled if hints.format_1 else preamble):
            unworded = numeric | {at for at, column in enumerate(columns) if start and not any(column)}
            if _numbers_as_names(rows[start][1], [cells for _, cells in rows[start + 1 :]], unworded, start > 0):
                place = start
            elif titled:
                return _headless(rows, start, width, numeric)
        own = [cell for at, cell in enumerate(rows[place][1]) if at in numeric]
        may_be_data = place == 0 and not any(map(is_word, own)) and not hints.format_1
        if may_be_data and _likeness(rows[0][1], [row for _, row in rows[1:]]) > 0:
            return _headless(rows, 0, width, numeric)  # A first row whose numbers are all missing.
    else:
        place = next((place for place, (_, cells) in enumerate(rows) if filled(cells) > used / 2), 0)
        below = [cells for _, cells in rows[place + 1 :]]
        recurring = sum(
            any(row[at : at + 1] == [cell] for row in below) for at, cell in enumerate(rows[place][1]) if cell
        )
        likeness = -1 if hints.format_1 else _likeness(rows[place][1], below)
        unnamed = bool(expected) and all(re.fullmatch(r"(column_)?\d+", name) for name in expected)
        like_data = 2 * recurring > used or likeness > 0 or (unnamed and likeness == 0)
        if like_data and not (recurring and _repeated_header(rows[place][1], below)):
            return _headless(rows, place, width, numeric)

    line, names = rows[place]
    names = [re.sub(r"^#\s*(?=\S)", "", names[0]), *names[1:]]
    if names[0] == "#" and len(names) == width + 1:
        names = names[1:]
    below = [cells for _, cells in rows[place + 1 :]]
    if len(names) == width - 1 and _row_names(below):
        names = ["", *names]
    header = Header(names, line + 1, True, _skipped(rows, place), numeric)
    if len(below) > 1 and _is_units(below[0], below[1:], numeric):
        header.first_line = rows[place + 1][0] + 1
        header.notes.append(f"Skipped line {rows[place + 1][0]}, taken for a row of units.")
    return header


def _likeness(cells: list[str], below: Sequence[list[str]]) -> int:
    """How many columns of words show that a row is data, less how many show that it is a header."""
    votes = 0
    others = [row for row in below if len(row) == len(cells) and row != cells]
    if len(others) < len([row for row in below if len(row) == len(cells)]) and len(cells) > 2:
        return 0  # It recurs whole, as a header does in files joined end to end.
    for cell, column in zip(cells, zip(*others, strict=True), strict=False):
        words = list(filter(is_word, column))
        if not is_word(cell) or 2 * len(words) <= len(column):
            continue
        shapes = {_shape(word) for word in words}
        if 2 * len(set(words)) <= len(words) and len(words) > 4:  # Labels.
            votes += 1 if cell in words else -1
        elif np.median([len(word.split()) for word in words]) >= 4:  # Sentences, which a survey asks for by a question.
            votes += 1 if len(cell.split()) >= 4 and not cell.endswith(("?", ":")) else -1 if " " not in cell else 0
        elif len(shapes) == 1 and re.search("[0@/]", shape := shapes.pop()):  # Codes, addresses or file names.
            votes += 1 if _shape(cell) == shape and len(cell) > 3 else -1
    return votes


def _shape(cell: str) -> str:
    """The punctuation, with "a" for each run of letters and "0" for each run of digits."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", cell))


def _best_header(rows: Sequence[Row], width: int) -> int:
    """The fullest of the rows above the data. Among equals, the first after the last empty line."""
    words = [len({cell for cell in cells[:width] if is_word(cell)}) for _, cells in rows]
    scores = [
        score - 0.5 * (len(cells) != width) - 0.25 * cells[0].startswith("#")
        for score, (_, cells) in zip(words, rows, strict=True)
    ]
    fitting = [place for place, (_, cells) in enumerate(rows) if len(cells) == width and scores[place] > 1]
    best = -1
    for place in fitting or range(len(rows)):
        apart = best >= 0 and rows[place][0] - rows[best][0] > place - best
        if best < 0 or scores[place] > scores[best] or (apart and scores[place] == scores[best]):
            best = place
    return best


def _numbers_as_names(cells: list[str], below: Sequence[list[str]], numeric: set[int], titled: bool) -> bool:
    """Columns called 0, 1, 2, or by years or evenly spaced wavelengths, over values that are no such thing."""

    def counts_up(row: list[str]) -> bool:
        own = [row[place] for place in sorted(numeric) if place < len(row) and row[place]]
        if len(own) < 2 or not all(re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", cell) for cell in own):
            return False
        start, steps = float(own[0]), np.diff(np.array(own, float))
        if len(own) > 7 and np.ptp(steps) < 0.5 * abs(steps[0]):
            return True
        return (start == 0 or 1800 < start < 2100) and "." not in "".join(own) and bool((steps == 1).all())

    by_chance = len(below) // 10 if titled else 0
    if not below or not counts_up(cells) or sum(map(counts_up, below)) > by_chance:
        return False
    values = {cell for row in below for cell in row}
    if not all(cell.isdigit() for cell in values) or not values & set(cells):
        return True
    return len(numeric) > 3 and ("0" in cells or not values >= set(cells))


def _repeated_header(cells: list[str], below: Sequence[list[str]]) -> bool:
    """Whether the row recurs only whole, as a header does in files joined end to end."""
    return all(row == cells or not any(map(str.__eq__, row, cells)) for row in below) and len(cells) > 2


def _row_names(rows: Sequence[list[str]]) -> bool:
    """R writes a first column of row names, with no name above it."""
    first = [cells[0] for cells in rows]
    counted = first == [str(number) for number in range(1, len(first) + 1)]
    return len(set(first)) == len(first) > 2 and (counted or all(map(is_word, first)))


def _is_units(cells: list[str], below: Sequence[list[str]], numeric: set[int]) -> bool:
    own = [cell for place, cell in enumerate(cells) if place in numeric]
    labels = [(place, cell) for place, cell in enumerate(cells) if place not in numeric and is_word(cell)]
    if len(cells) > 1 and all(re.fullmatch("[-–:]*", cell) for cell in cells):
        return True
    if any(map(NUMERIC.fullmatch, own)) or any(row[at : at + 1] == [cell] for at, cell in labels for row in below):
        return False
    return sum(map(is_word, own)) > (1 if labels or len(cells) == 1 else 0) or any(
        re.fullmatch(r"[(\[].+[)\]]", cell) for cell in own
    )


def _headless(rows: Sequence[Row], start: int, width: int, numeric: set[int]) -> Header:
    notes = [*_skipped(rows, start), "There is no header, so the columns are column_1, column_2 and so on."]
    return Header([""] * width, rows[start][0], False, notes, numeric)


def _skipped(rows: Sequence[Row], count: int) -> list[str]:
    return [f"Skipped what is above line {rows[count][0]}, taken for a title."] if count else []


def finish(source: str, header: Header, columns: Sequence[Cells], lines: Array, decimal: str) -> RawTable:
    """The table without its empty rows, repeated headers, totals, footnotes and unnamed empty columns."""
    notes = list(header.notes)
    empty, repeated = np.full(len(lines), len(columns) > 1), np.full(len(lines), header.headed and len(columns) > 1)
    # A column of numbers settles both questions soonest.
    for name, column in sorted(
        zip(header.names, columns, strict=True), key=lambda each: isinstance(each[1], pl.Series)
    ):
        if empty.any():
            empty &= _empty(column)
        if repeated.any():
            repeated &= isinstance(column, pl.Series) and (column.fill_null("").str.strip_chars() == name).to_numpy()
    keep = ~empty & ~repeated
    for mask, what in ((empty, "empty rows"), (repeated, "repeats of the header")):
        if mask.any():
            notes.append(f"Skipped {what}: {np.count_nonzero(mask):,}.")
    for row in np.flatnonzero(keep)[:0:-1][:20].tolist():
        what = _footer(row, header, columns)
        if not what:
            break
        keep[row] = False
        notes.append(f"Skipped line {lines[row]}, taken for {what}.")
    if not keep.any():
        raise InputError(f"{source} has a header but no rows of data.")
    cells = {}
    last = max(
        (place for place, column in enumerate(columns) if header.names[place] or not _empty(column).all()), default=0
    )
    for place, (name, column) in enumerate(zip(column_names(header.names), columns, strict=True)):
        if place <= last and (header.names[place] or not header.headed or not _empty(column).all()):
            cells[name] = _rows(column, keep)
    return RawTable(source, cells, lines[keep], notes, header.headed, decimal)


def _rows(column: Cells, keep: Array) -> Cells:
    if keep.all():
        return column
    if isinstance(column, pl.Series):
        return column.filter(keep)
    kept = column[keep]
    column[: len(kept)] = kept  # In place: a second copy of a large table would double the peak of memory.
    return column[: len(kept)]


def _empty(column: Cells) -> Array:
    blank: Array = (
        np.isnan(column)
        if isinstance(column, np.ndarray)
        else (column.fill_null("").str.strip_chars() == "").to_numpy()
    )
    return blank


def _footer(row: int, header: Header, columns: Sequence[Cells]) -> str:
    cells = [column[row] for column in columns]
    filled = [place for place, cell in enumerate(cells) if str(cell).strip() not in ("", "None", "nan")]
    if not filled or len(columns) == 1:
        return ""
    column, first = columns[filled[0]], str(cells[filled[0]]).strip()
    if not isinstance(column, pl.Series) or not is_word(first) or (column == cells[filled[0]]).sum() > 1:
        return ""
    if _TOTAL.fullmatch(first) and not any(is_word(str(cells[place]).strip()) for place in filled[1:]):
        # "Average" is a label too, beside "Good" and "Poor".
        label = re.match("(?i)average|mean", first) and not any(_is_mean(columns[place], row) for place in filled[1:])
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
