"""Plain text as lines of words, in lower case. A punctuation mark counts as a word."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.prose import read_prose
from reverie.engine.data.read.sources import read
from reverie.engine.errors import InputError

_TABLE_SUFFIXES = {"csv", "tsv", "json", "jsonl", "ndjson", "parquet", "xlsx", "xls", "ods", "arff"}
_TOKEN = "|".join(
    [
        r"<unk>",
        r"\b(?:mr|mrs|ms|dr)\.",
        r"'(?:s|d|m|ll|re|ve)\b",  # As a text that is already cut into words has them.
        r"\d+(?:[.,:]\d+)+",
        r"\w+(?:['-]\w+)*",
        r"-+|\.+|[^\s\p{C}]",
    ]
)


@dataclass(frozen=True)
class Tokens:
    names: list[str]
    """The different words, in order of their spelling."""
    codes: Array
    """[words]: each word's place among those."""
    lines: Array
    """[words]: each word's line, from 0."""
    notes: tuple[str, ...] = ()

    @cached_property
    def positions(self) -> Array:
        """[words]: how many words come before each on its line."""
        positions: Array = np.arange(len(self.lines)) - self.lines.searchsorted(self.lines)
        return positions

    @cached_property
    def is_last(self) -> Array:
        return np.append(self.positions[1:] == 0, True)

    def words(self, places: Array | slice) -> Array:
        words: Array = np.array(self.names, object)[self.codes[places]]
        return words

    def contents(self) -> list[Any]:
        """What a fingerprint is taken of."""
        return [self.names, self.codes, self.positions]


def read_tokens(source: Any) -> Tokens:
    text, notes = _wordiest_column(source) if _is_table(source) else (read_prose(source), ())
    require_memory(32 * len(text), f"A text of {len(text):,} characters")
    text = text.encode(errors="replace").decode().lower().replace("’", "'")
    by_line = pl.Series(text.split("\n")).str.extract_all(_TOKEN)
    words = by_line.filter(by_line.list.len() > 0).explode().drop_nulls()
    lines = np.arange(len(by_line)).repeat(by_line.list.len().to_numpy())
    names = words.unique().sort().to_list()
    return Tokens(names, words.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64), lines, notes)


def _is_table(source: Any) -> bool:
    """A data frame, or a file that is named as a table. Prose has commas too, so its contents cannot tell."""
    if isinstance(source, str | PathLike):
        return not _TABLE_SUFFIXES.isdisjoint(Path(source).name.lower().split(".")[1:])
    return isinstance(source, Mapping) or hasattr(source, "columns")


def _wordiest_column(source: Any) -> tuple[str, tuple[str, ...]]:
    """A line for each row, and a note of the choice."""
    table = read(source)
    if isinstance(table, Arrays):
        return read_prose(source), ()
    texts = {name: cells for name, cells in table.cells.items() if isinstance(cells, pl.Series)}
    spaces = {name: cells.str.count_matches(" ", literal=True).sum() for name, cells in texts.items()}
    if not any(spaces.values()):
        raise InputError(f"This model takes sentences, and no column of {table.name} holds any.")
    name = max(spaces, key=spaces.__getitem__)
    lines = texts[name].fill_null("").str.replace_all(r"[\r\n]", " ").to_list()
    notes = (f"The sentences are those in the column {name!r}.",) if len(table.cells) > 1 else ()
    return read_prose(lines), notes
