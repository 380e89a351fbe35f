"""Finds the header of a table among its titles, comments and units, or finds that it has none."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import filterfalse
from statistics import mode

import numpy as np

from reverie.engine.data.labels import fold
from reverie.engine.data.read.base import Hints
from reverie.engine.data.read.missing import NO_NUMBER, SPELLINGS
from reverie.engine.errors import InputError

Row = tuple[int, list[str]]
"""A line number and its cells."""

HEAD_ROWS = 200
MOST_COLUMNS = 100_000
_FEWEST_LABELS = 30
"""Among fewer, a label may well occur only once."""
NUMERIC = re.compile(r"[(+−$€£¥ -]*[.,]?\d[\d.,:/'’\s\xa0-]*([eE][+-]?\d+|T[\d:.+Z-]+)?[%)€ ]*|[+-]?inf")
"""Loosely a number, a date or a time: something that a header would not hold."""
_BLANK = re.compile(NO_NUMBER, re.IGNORECASE)


@dataclass
class Header:
    names: list[str]
    """As written, so some may be empty. Every row has this many cells."""
    first_line: int
    """Where the data starts."""
    headed: bool = True
    notes: list[str] = field(default_factory=list)
    numeric: set[int] = field(default_factory=set)
    """The indices of the columns of numbers."""

    @property
    def fewest_cells(self) -> int:
        """A row may stop short of empty columns at the end."""
        return max((index for index, name in enumerate(self.names, 1) if name), default=len(self.names))


def is_word(cell: str) -> bool:
    return not (cell.lower() in SPELLINGS or NUMERIC.fullmatch(cell) or _BLANK.fullmatch(cell))


def find_header(head: Sequence[Row], source: str, hints: Hints) -> Header:
    """`head` is the first rows of a table."""
    sample = _Sample(head, source)
    index = sample.by_known_names(hints.names)
    if index is not None:
        return sample.header_at(index)
    return sample.above_numbers(hints) if sample.numeric else sample.among_words(hints)


class _Sample:
    """The first rows that are not empty. Their second half is taken to be data, and shows what the columns hold."""

    def __init__(self, head: Sequence[Row], source: str) -> None:
        filled = [(line, cells) for line, row in head if any(cells := list(map(str.strip, row)))]
        if not filled:
            raise InputError(f"{source} is empty.")
        self.lines = [line for line, _ in filled]
        self.rows = [cells for _, cells in filled]
        body = self.rows[len(filled) // 2 :]
        self.width = mode(map(len, body))
        if self.width > MOST_COLUMNS:
            raise InputError(
                f"{source} has {self.width:,} columns, and a table may have {MOST_COLUMNS:,}. Save it as .npy."
            )
        columns = list(zip(*(row for row in body if len(row) == self.width), strict=True))
        self.numeric = {index for index, column in enumerate(columns) if _is_numeric(column)}
        self.empty = {index for index, column in enumerate(columns) if not any(column)}
        self.used = self.width - len(self.empty)

    def by_known_names(self, names: Sequence[str]) -> int | None:
        """The index of the row that holds most of the names that the table is known to have."""
        if len(names) == self.width and list(map(fold, self.rows[0])) == list(map(fold, names)):
            return 0
        wanted = {fold(name) for name in names if is_word(name)}
        scores = [
            (sum(fold(cell) in wanted for cell in filterfalse(NUMERIC.fullmatch, row)), _distinct(row))
            for row in self.rows[: 20 if wanted else 1]
        ]
        matches, distinct = best = max(scores)
        return scores.index(best) if 2 * matches > min(len(wanted), self.used) and 2 * distinct >= self.used else None

    def above_numbers(self, hints: Hints) -> Header:
        """Where some columns are numbers, the header is the fullest row above the first number."""
        start = next((index for index, row in enumerate(self.rows) if self._is_data(row)), len(self.rows))
        index = self._fullest(start)
        row = self.rows[index]
        is_title = index < 0 or (self.used > 1 and len(row) in (1, self.width) and not any(row[1:]))
        # A few facts, such as the source and its date, may stand above a header of years.
        is_preamble = not hints.format_1 and (2 * _distinct(row) <= self.used or len(row) < self.width - 1)
        if start < len(self.rows) and (is_title or is_preamble):
            columns = self.numeric | self.empty if start else self.numeric
            if _numbers_as_names(self.rows[start], self.rows[start + 1 :], columns, start > 0):
                index = start
            elif is_title:
                return self._no_header(start)
        may_be_data = index == 0 and not hints.format_1 and not any(map(is_word, self._numeric_cells(self.rows[0])))
        if may_be_data and _data_votes(self.rows[0], self.rows[1:]) > 0:
            return self._no_header(0)  # The first row is data whose numbers are all missing.
        return self.header_at(index)

    def among_words(self, hints: Hints) -> Header:
        """Where no column is numbers, the first full row is the header, unless it resembles the rows below."""
        index = next((index for index, row in enumerate(self.rows) if _distinct(row) > self.used / 2), 0)
        if self.width == 1 and not hints.format_1:
            index = self._below_titles()
        row, *below = self.rows[index:]
        recurring = sum(_recurs(cell, column, below) for column, cell in enumerate(row) if cell)
        if recurring and _is_repeated_header(row, below):
            return self.header_at(index)
        votes = -1 if hints.format_1 else _data_votes(row, below)
        had_no_header = hints.names and all(re.fullmatch(r"(column_)?\d+", name) for name in hints.names)
        is_data = 2 * recurring > self.used or votes > 0 or (had_no_header and votes == 0)
        return self._no_header(index) if is_data else self.header_at(index)

    def _below_titles(self) -> int:
        """In one column of labels that recur, the index of the last of the first lines, which occur only once."""
        counts = Counter(map(tuple, self.rows))
        is_lone = [counts[tuple(row)] == 1 for row in self.rows]
        first_label = is_lone.index(False) if False in is_lone else 0
        labels = is_lone[first_label:]
        are_common = len(labels) >= _FEWEST_LABELS and sum(labels) <= len(labels) // 100
        return max(0, first_label - 1) if are_common else 0

    def header_at(self, index: int) -> Header:
        first, *others = self.rows[index]
        below = self.rows[index + 1 :]
        names = [re.sub(r"^#\s*(?=\S)", "", first), *others]
        if names[0] == "#" and len(names) == self.width + 1:
            names = others
        if len(names) == self.width - 1 and _has_row_names(below):
            names = ["", *names]
        header = Header(names, self.lines[index] + 1, True, self._title_notes(index), self.numeric)
        if len(below) > 1 and self._is_units(below[0], below[1:]):
            header.first_line = self.lines[index + 1] + 1
            header.notes.append(f"Skipped line {self.lines[index + 1]}, taken for a row of units.")
        return header

    def _no_header(self, start: int) -> Header:
        notes = [*self._title_notes(start), "There is no header, so the columns are column_1, column_2 and so on."]
        return Header([""] * self.width, self.lines[start], False, notes, self.numeric)

    def _title_notes(self, index: int) -> list[str]:
        return [f"Skipped what is above line {self.lines[index]}, taken for a title."] if index else []

    def _numeric_cells(self, row: list[str]) -> list[str]:
        return [cell for index, cell in enumerate(row) if index in self.numeric]

    def _is_data(self, row: list[str]) -> bool:
        cells = self._numeric_cells(row)
        return 2 * len(row) > self.width and any(map(NUMERIC.fullmatch, cells)) and not any(map(is_word, cells))

    def _fullest(self, stop: int) -> int:
        """The row before `stop` with the most words, or -1. Among equals, it is the first after the last empty line."""
        scores: list[float] = []
        for row in self.rows[:stop]:
            scores.append(len(set(filter(is_word, row[: self.width]))))
            if len(row) != self.width:
                scores[-1] -= 0.5
            if row[0].startswith("#"):
                scores[-1] -= 0.25
        fitting = [index for index in range(stop) if len(self.rows[index]) == self.width and scores[index] > 1]
        # Between two rows with no empty line between them, line - index is the same.
        return max(fitting or range(stop), key=lambda index: (scores[index], self.lines[index] - index), default=-1)

    def _is_units(self, row: list[str], below: Sequence[list[str]]) -> bool:
        if len(row) > 1 and all(re.fullmatch("[-–:]*", cell) for cell in row):
            return True
        units = self._numeric_cells(row)
        labels = {index: cell for index, cell in enumerate(row) if index not in self.numeric and is_word(cell)}
        if any(map(NUMERIC.fullmatch, units)) or any(_recurs(cell, index, below) for index, cell in labels.items()):
            return False
        fewest_words = 2 if labels or len(row) == 1 else 1
        return sum(map(is_word, units)) >= fewest_words or any(re.fullmatch(r"[(\[].+[)\]]", cell) for cell in units)


def _is_numeric(column: Sequence[str]) -> bool:
    if all(map(NUMERIC.fullmatch, column[-16:])):
        return True
    return len(list(filter(NUMERIC.fullmatch, column[-30:]))) > sum(map(is_word, column[-30:]))


def _distinct(row: list[str]) -> int:
    return len(set(row) - {""})


def _recurs(cell: str, column: int, rows: Sequence[list[str]]) -> bool:
    return any(row[column : column + 1] == [cell] for row in rows)


def _data_votes(row: list[str], below: Sequence[list[str]]) -> int:
    """How many columns of words show that a row is data, less how many show that it is a header."""
    if len(row) > 2 and row in below:
        return 0  # It recurs whole, as a header does in files joined end to end.
    others = [other for other in below if len(other) == len(row) and other != row]
    return sum(map(_vote, row, zip(*others, strict=True)))


def _vote(cell: str, column: Sequence[str]) -> int:
    """1 if the cell is like those of its column, -1 if it is unlike them, and 0 if they do not show."""
    words = list(filter(is_word, column))
    if not is_word(cell) or 2 * len(words) <= len(column):
        return 0
    if len(words) > 4 and 2 * len(set(words)) <= len(words):  # They are labels.
        return 1 if cell in words else -1
    if np.median([len(word.split()) for word in words]) >= 4:  # They are sentences, which a question may head.
        if len(cell.split()) >= 4 and not cell.endswith(("?", ":")):
            return 1
        return 0 if " " in cell else -1
    shape, *other_shapes = set(map(_shape, words))
    if not other_shapes and re.search("[0@/]", shape):  # They are codes, addresses or file names.
        return 1 if _shape(cell) == shape and len(cell) > 3 else -1
    return 0


def _shape(cell: str) -> str:
    """The punctuation, with "a" for each run of letters and "0" for each run of digits."""
    return re.sub(r"\d+", "0", re.sub(r"[^\W\d_]+", "a", cell))


def _numbers_as_names(cells: list[str], below: Sequence[list[str]], numeric: set[int], titled: bool) -> bool:
    """Whether the columns are named 0, 1, 2, or by years or evenly spaced wavelengths, unlike the values below."""

    def counts_up(row: list[str]) -> bool:
        numbers = [row[index] for index in sorted(numeric) if index < len(row) and row[index]]
        if len(numbers) < 2 or not all(re.fullmatch(r"[0-9]{1,9}(\.[0-9]+)?", cell) for cell in numbers):
            return False
        start = float(numbers[0])
        steps = np.diff(np.array(numbers, float))
        if len(numbers) > 7 and np.ptp(steps) < 0.5 * abs(steps[0]):
            return True
        return (start == 0 or 1800 < start < 2100) and "." not in "".join(numbers) and bool((steps == 1).all())

    by_chance = len(below) // 10 if titled else 0
    if not below or not counts_up(cells) or sum(map(counts_up, below)) > by_chance:
        return False
    values = {cell for row in below for cell in row}
    if not all(cell.isdigit() for cell in values) or not values & set(cells):
        return True
    return len(numeric) > 3 and ("0" in cells or not values >= set(cells))


def _is_repeated_header(cells: list[str], below: Sequence[list[str]]) -> bool:
    """Whether the row recurs only whole, as a header does in files joined end to end."""
    return all(row == cells or not any(map(str.__eq__, row, cells)) for row in below) and len(cells) > 2


def _has_row_names(rows: Sequence[list[str]]) -> bool:
    """R writes a first column of row names, with no name above it."""
    first = [cells[0] for cells in rows]
    counted = first == [str(number) for number in range(1, len(first) + 1)]
    return len(set(first)) == len(first) > 2 and (counted or all(map(is_word, first)))
