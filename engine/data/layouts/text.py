"""Plain text as one long sequence of characters, split in order. A split's `x` is their numbers, [characters]."""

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
        return {name: each for name, each in super().by_split(splits).items() if _is_scored(each.x)}


@stored("alphabet")
@dataclass
class TextEncoding(Encoding):
    layout = "text"

    alphabet: str
    """The training split's characters, in order."""

    def __post_init__(self) -> None:
        self.inputs = "states"
        self.features = len(self.alphabet)
        self.columns = {}

    def numbers(self, text: str) -> Array:
        """A character outside the alphabet is -1 less its code point: a blank to the model, but not lost."""
        table = -1 - np.arange(0x110000, dtype=np.int32)
        table[_code_points(self.alphabet)] = np.arange(self.features)
        return table[_code_points(text)]

    def apply(self, source: Any) -> Split:
        x = self.numbers(read_prose(source))
        unseen = np.count_nonzero(x < 0)
        note = f"Characters that the model does not know, which are not scored: {unseen:,}."
        return Passage(x, notes=(note,) if unseen else ())

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        return window_hashes(_code_points(read_prose(source)), _PASSAGE)

    def restore_inputs(self, x: Array) -> Array:
        """A string for each row of numbers."""
        return np.array(["".join(self.alphabet[n] if n >= 0 else chr(-1 - n) for n in row) for row in x.tolist()])

    def restore_target(self, y: Array) -> Array:
        return np.array(list(self.alphabet))[y]


def prepare(settings: DataSettings, needs: Needs, dtype: str, sources: Sources, stored: TextEncoding | None) -> Dataset:
    for key in ("target", "roles", "weight", "picture", "group"):
        if getattr(settings, key):
            raise InputError(f"data.{key} does not apply to plain text.")
    text = read_prose(sources.data)
    own_test = sources.test
    require_memory(32 * len(text), f"A text of {len(text):,} characters")
    indices = split(len(text), settings, own_test=own_test is not None, in_order=True)
    if len(indices[0]) < FEWEST:
        raise InputError(f"A text needs {FEWEST} characters to train on, and this one leaves {len(indices[0])}.")
    points, counts = np.unique(_code_points(text[: len(indices[0])]), return_counts=True)
    common = np.sort(points[np.argsort(-counts, kind="stable")[: settings.vocabulary]])
    encoding = stored or TextEncoding("".join(map(chr, common)))
    passages = [text[each[0] : each[-1] + 1] if len(each) else "" for each in indices]
    if own_test is not None:
        passages[2] = read_prose(own_test)
    encoded = [encoding.numbers(passage) for passage in passages]
    notes = [f"A text of {len(text):,} characters, {len(points):,} of them different."]
    if len(points) > len(common):
        notes.append(f"Only the {len(common):,} most common are modelled (data.vocabulary).")
    test: Split | None
    validation, test = (
        Passage(x, identity=fingerprint([passage])) if _is_scored(x) else None
        for x, passage in zip(encoded[1:], passages[1:], strict=True)
    )
    seen = seen_steps(_code_points(text), _PASSAGE, indices[0], indices[1])
    if own_test is not None and test is not None:
        test, overlap = new_test_rows(test, window_hashes(_code_points(passages[2]), _PASSAGE), seen, settings)
        notes += overlap
    identity = fingerprint([encoding.alphabet, *encoded])
    return Dataset(Split(encoded[0]), validation, test, encoding, len(text), identity, tuple(notes), seen=seen)


def _is_scored(x: Array) -> bool:
    return bool((x[1:] >= 0).any())


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
