"""What a reader gives for data without column names, and what it may be told beforehand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from reverie.engine.arrays import Array


@dataclass(frozen=True)
class Arrays:
    """Rows without column names: an array file, pictures, or aligned sequences (as single characters)."""

    x: Array
    y: Array | None = None
    name: str = "the array"
    keys: Mapping[str, Array] = field(default_factory=dict)
    """What each row is called: a picture's file, or a sequence's name."""
    extra: Mapping[str, Array] = field(default_factory=dict)
    """An archive's other arrays, which `data.target` and `data.weight` can name."""
    notes: tuple[str, ...] = ()
    test_rows: int = 0
    """How many of the last rows the source itself sets aside for testing."""
    first_index: int | None = None
    """The index of the first feature, 0 or 1, if the file gives features by index."""
    sites: tuple[int, ...] = ()
    """For an alignment, the number of each column in its file, from 1."""

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice) -> Arrays:
        keys = {name: column[rows] for name, column in self.keys.items()}
        return Arrays(self.x[rows], None if self.y is None else self.y[rows], self.name, keys)

    def contents(self) -> list[Any]:
        return [self.x, self.y, *self.extra.values()]


@dataclass(frozen=True)
class Hints:
    """What is already known of a source, from the settings or from training."""

    names: Sequence[str] = ()
    """The columns that it should have, which show which line is the header."""
    as_text: Sequence[str] = ()
    """Columns to keep exactly as written."""
    picture: Sequence[int] = ()
    """The shape that pictures are brought to."""
    comma: bool = False
    """Whether the decimal mark is expected to be a comma, so that 1.234 may be thousands."""
    headerless_width: int = 0
    """How many cells a row had in training, if some were words. In a .txt file, such rows need no header."""
    width: int = 0
    """How many values a row of an array had in training."""
    first_index: int | None = None
    """As in `Arrays`, from training."""
    aligned: bool = True
    """Whether FASTA must be an alignment. If not, it is a table of names and sequences."""
    format_1: bool = False
    """Read the cells that a run of format 1 was trained on, even where its readers were wrong."""


NO_HINTS = Hints()
