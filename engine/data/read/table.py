"""A table as read: named columns whose cells have not yet been given a meaning."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeVar

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.labels import MISSING, Labels, fold
from reverie.engine.data.read.missing import blank_codes, missing_spellings, numeric_codes
from reverie.engine.data.wording import place_of
from reverie.engine.errors import InputError, unknown
from reverie.engine.settings.data import Case

T = TypeVar("T")
Cells = Array | pl.Series
"""Float64 with NaN for an empty cell, if the reader knows them to be plain numbers. Otherwise text."""


@dataclass
class RawTable:
    name: str
    cells: dict[str, Cells]
    lines: Array | None = None
    """Each row's line in its file."""
    notes: list[str] = field(default_factory=list)
    headed: bool = True
    """False if the columns had no names, and are called column_1, column_2 and so on."""
    decimal: str = ""
    """The decimal mark that the kind of file suggests, where its numbers do not show one."""
    detected_mark: str = ""
    """The decimal mark in the columns that the reader has already made into numbers."""
    parsed: dict[Any, Any] = field(default_factory=dict, repr=False)
    """A cache, so that a column is not parsed once to learn its role and again to use it."""

    def __len__(self) -> int:
        return len(next(iter(self.cells.values()), ()))

    def contents(self) -> list[Any]:
        """What the table's fingerprint is made from."""
        columns = (
            cells.fill_null("").str.join("\0").item() if isinstance(cells, pl.Series) else cells
            for cells in self.cells.values()
        )
        return [list(self.cells), *columns]

    def cached(self, key: tuple[str, ...], compute: Callable[[], T]) -> T:
        if key not in self.parsed:
            self.parsed[key] = compute()
        value: T = self.parsed[key]
        return value

    def head(self, rows: int) -> RawTable:
        return RawTable(self.name, {name: cells[:rows] for name, cells in self.cells.items()})

    def renamed(self, cells: dict[str, Cells]) -> RawTable:
        return replace(self, cells=cells, parsed={})

    def where(self, row: int, column: str) -> str:
        return f"{self.name}, {place_of(row, self.lines)}, column {column!r}"

    @cached_property
    def _loose_names(self) -> list[dict[str, str]]:
        return [_unambiguous(self.cells, fold), _unambiguous(self.cells, _letters)]

    def find(self, name: str) -> str | None:
        """The column called `name`, whatever its case, spacing or punctuation. Unnamed columns go by number."""
        if name in self.cells:
            return name
        folded, letters = self._loose_names
        numbered = None if self.headed else folded.get(f"column_{name}")
        return folded.get(fold(name)) or letters.get(_letters(name)) or numbered

    def require(self, name: str, setting: str) -> str:
        found = self.find(name)
        if found is None:
            raise InputError(f"{self.name}, {setting}: {unknown('column', name, self.cells)}")
        return found

    def text(self, name: str) -> pl.Series:
        """A column as written, with null for an empty cell."""
        cells = self.cells[name]
        return cells if isinstance(cells, pl.Series) else as_text(cells)

    def written(self, name: str) -> Array:
        """A column as written, as an array of strings."""
        labels = self.parsed.get(("labels", "keep", name))
        if labels and isinstance(self.cells[name], np.ndarray):  # Ids recur, so few strings need be made.
            return np.asarray(np.array([*labels.names, ""], object)[labels.codes])
        return self.text(name).fill_null("").to_numpy()

    def present(self, name: str, missing: Sequence[str] = ()) -> pl.Series:
        """A column as stripped text, with null for every spelling of a missing value."""
        return self.cached(("present", name, *missing), lambda: _present(self.text(name), missing))

    def distinct(self, name: str) -> pl.Series:
        """Each different cell of a column as written, in order of appearance."""
        return self.cached(("distinct", name), lambda: self.text(name).fill_null("").unique(maintain_order=True))

    def labels(self, name: str, missing: Sequence[str] = (), case: Case = "auto") -> Labels:
        return self.cached(("labels", case, name, *missing), lambda: self._labels(name, missing, case))

    def _labels(self, name: str, missing: Sequence[str], case: Case) -> Labels:
        """Only the distinct cells are ever handled as text."""
        cells = self.cells[name]
        if isinstance(cells, np.ndarray):
            return Labels.of(blank_codes(cells, missing), case)
        distinct = self.distinct(name)
        rows = self.cached(
            ("codes", name), lambda: cells.fill_null("").cast(pl.Enum(distinct)).to_physical().to_numpy()
        )
        spellings: dict[str, int] = {}
        stripped = _present(distinct, missing).to_list()
        codes = [MISSING if cell is None else spellings.setdefault(cell, len(spellings)) for cell in stripped]
        return Labels.merge(np.array(codes)[rows], list(spellings), case)


def _unambiguous(names: Collection[str], normalize: Callable[[str], str]) -> dict[str, str]:
    """Each name under its normalized form, unless another name has that form too."""
    counts = Counter(map(normalize, names))
    return {form: name for name in names if counts[form := normalize(name)] == 1}


def _present(text: pl.Series, missing: Sequence[str]) -> pl.Series:
    return text.to_frame("").select(_presence(tuple(missing))).to_series()


@lru_cache
def _presence(missing: tuple[str, ...]) -> pl.Expr:
    spellings = "|".join(map(pl.escape_regex, missing_spellings(missing)))
    cell = pl.first().str.strip_chars(" \t\r\n\0\xa0")
    absent = cell.str.contains(f"^(?i:{spellings})$")
    if codes := numeric_codes(missing):
        absent |= cell.cast(pl.Float64, strict=False).is_in(codes).fill_null(False)
    return pl.when(~absent).then(cell)


def as_text(numbers: Array) -> pl.Series:
    return pl.Series(numbers, nan_to_null=True).cast(pl.String).str.strip_suffix(".0")


def _letters(name: str) -> str:
    return re.sub(r"[\W_]+", "", fold(name)) or name


def column_names(header: Sequence[str]) -> list[str]:
    """Names that are neither empty nor repeated."""
    names: dict[str, None] = {}
    for number, cell in enumerate(header, 1):
        name = " ".join(cell.split()) or f"column_{number}"
        while name in names:
            name = f"{name}_{number}"
        names[name] = None
    return list(names)
