"""Plain text as lines of words, in lower case. A punctuation mark counts as a word."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.prose import read_prose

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
    text = read_prose(source)
    require_memory(32 * len(text), f"A text of {len(text):,} characters")
    text = text.encode(errors="replace").decode().lower().replace("’", "'")
    by_line = pl.Series(text.split("\n")).str.extract_all(_TOKEN)
    words = by_line.filter(by_line.list.len() > 0).explode().drop_nulls()
    lines = np.arange(len(by_line)).repeat(by_line.list.len().to_numpy())
    names = words.unique().sort().to_list()
    return Tokens(names, words.cast(pl.Enum(names)).to_physical().to_numpy().astype(np.int64), lines)
