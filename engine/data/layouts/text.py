"""Plain text as one long sequence of characters, split in order. A part's `x` is their numbers, [characters]."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Dataset, Encoding, Split
from reverie.engine.data.hashing import fingerprint, window_hashes
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.prose import read_prose
from reverie.engine.data.read.sources import Sources
from reverie.engine.data.split.duplicates import seen_steps
from reverie.engine.data.split.holdout import new_test_rows
from reverie.engine.data.split.indices import split
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs
from reverie.engine.stored import stored

FEWEST = 20
_PASSAGE = 64
"""The characters in a row that must match for a passage to be one that was trained on."""


class Passage(Split):
    def by_split(self, splits: Array) -> dict[str, Split]:
        """Without a split that has no character to predict, such as a last line end."""
        return {name: part for name, part in super().by_split(splits).items() if (part.x[1:] >= 0).any()}


@stored("alphabet")
@dataclass
class TextEncoding(Encoding):
    layout = "text"

    alphabet: str
    """The training part's characters, in order."""

    def __post_init__(self) -> None:
        self.inputs, self.features, self.columns = "states", len(self.alphabet), {}

    def numbers(self, text: str) -> Array:
        """A character outside the alphabet is -1 less its code point: a blank to the model, but not lost."""
        table = -1 - np.arange(0x110000, dtype=np.int32)
        table[_points(self.alphabet)] = np.arange(self.features)
        return table[_points(text)]

    def apply(self, source: Any) -> Split:
        x = self.numbers(read_prose(source))
        unseen = np.count_nonzero(x < 0)
        return Passage(
            x, notes=(f"Characters that the model does not know, which are not scored: {unseen:,}.",) if unseen else ()
        )

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        return window_hashes(_points(read_prose(source)), _PASSAGE)

    def restore_inputs(self, x: Array) -> Array:
        """A string for each row of numbers."""
        return np.array(["".join(self.alphabet[n] if n >= 0 else chr(-1 - n) for n in row) for row in x.tolist()])

    def restore_target(self, y: Array) -> Array:
        return np.array(list(self.alphabet))[y]


ENCODING = TextEncoding


def prepare(settings: DataSettings, needs: Needs, dtype: str, sources: Sources, stored: TextEncoding | None) -> Dataset:
    for key in ("target", "roles", "weight", "picture", "group"):
        if getattr(settings, key):
            raise InputError(f"data.{key} does not apply to plain text.")
    text, own_test = read_prose(sources.data), sources.test
    require_memory(32 * len(text), f"A text of {len(text):,} characters")
    places = split(len(text), settings, own_test=own_test is not None, in_order=True)
    if len(places[0]) < FEWEST:
        raise InputError(f"A text needs {FEWEST} characters to train on, and this one leaves {len(places[0])}.")
    points, counts = np.unique(_points(text[: len(places[0])]), return_counts=True)
    common = np.sort(points[np.argsort(-counts, kind="stable")[: settings.vocabulary]])
    encoding = stored or TextEncoding("".join(map(chr, common)))
    passages = [text[each[0] : each[-1] + 1] if len(each) else "" for each in places]
    if own_test is not None:
        passages[2] = read_prose(own_test)
    parts = [encoding.numbers(passage) for passage in passages]
    notes = [f"A text of {len(text):,} characters, {len(points):,} of them different."]
    if len(points) > len(common):
        notes.append(f"Only the {len(common):,} most common are modelled (data.vocabulary).")
    test: Split | None
    validation, test = (
        Passage(part, identity=fingerprint([passage])) if (part[1:] >= 0).any() else None
        for part, passage in zip(parts[1:], passages[1:], strict=True)
    )
    seen = seen_steps(_points(text), _PASSAGE, places[0], places[1])
    if own_test is not None and test is not None:
        test, overlap = new_test_rows(test, window_hashes(_points(passages[2]), _PASSAGE), seen, settings)
        notes += overlap
    identity = fingerprint([encoding.alphabet, *parts])
    return Dataset(Split(parts[0]), validation, test, encoding, len(text), identity, tuple(notes), seen=seen)


def _points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
