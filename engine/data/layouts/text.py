"""Plain text as one long sequence of characters, split in order. A split's `x` is their numbers, [characters]."""

from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Dataset, Encoding, Split
from reverie.engine.data.hashing import fingerprint, window_hashes
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.prose import read_prose
from reverie.engine.data.read.sources import Sources
from reverie.engine.data.seen import SPLITS
from reverie.engine.data.split.duplicates import seen_steps
from reverie.engine.data.split.earlier import without_seen
from reverie.engine.data.split.indices import split
from reverie.engine.data.split.separate import with_separate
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
    is_prose = True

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
        return self.encode(read_prose(source))

    def encode(self, text: str) -> Split:
        x = self.numbers(text)
        unseen = np.count_nonzero(x < 0)
        note = f"Characters that the model does not know, which are not scored: {unseen:,}."
        return Passage(x, notes=(note,) if unseen else ())

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        return _hashes(read_prose(source))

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
    require_memory(32 * len(text), f"A text of {len(text):,} characters")
    seen_earlier = sources.seen_earlier
    indices = split(len(text), settings, own_test=sources.test is not None, in_order=True)
    indices, moved = without_seen(indices, _hashes(text), seen_earlier) if seen_earlier else (indices, [])
    if len(indices[0]) < FEWEST:
        raise InputError(f"A text needs {FEWEST} characters to train on, and this one leaves {len(indices[0])}.")
    points, counts = np.unique(_code_points(text[: len(indices[0])]), return_counts=True)
    common = np.sort(points[np.argsort(-counts, kind="stable")[: settings.vocabulary]])
    notes = [f"A text of {len(text):,} characters, {len(points):,} of them different.", *moved]
    if sources.origin:
        encoding = cast(TextEncoding, sources.origin.encoding)
        notes += map(Caveat, encoding.encode(text).notes)
    else:
        encoding = stored or TextEncoding("".join(map(chr, common)))
        if len(points) > len(common):
            notes.append(f"Only the {len(common):,} most common are modelled (data.vocabulary).")

    parts = (text[each[0] : each[-1] + 1] if len(each) else "" for each in indices)
    passages = dict(zip(SPLITS, parts, strict=True))
    given = {"validation": sources.validation, "test": sources.test}
    passages |= {name: read_prose(source) for name, source in given.items() if source is not None}
    x = {name: encoding.numbers(passage) for name, passage in passages.items()}
    held = {name: Passage(x[name], identity=fingerprint([passages[name]])) for name in given if _is_scored(x[name])}
    data = Dataset(
        train=Split(x["train"]),
        validation=held.get("validation"),
        test=held.get("test"),
        encoding=encoding,
        rows=len(text),
        fingerprint=fingerprint([encoding.alphabet, *x.values()]),
        notes=tuple(notes),
        seen=seen_steps(_code_points(text), _PASSAGE, indices[0], indices[1]).including(seen_earlier),
    )
    separate = {name: (passage, _hashes(passages[name])) for name, passage in held.items() if given[name] is not None}
    tested = _hashes(text)[indices[2]] if separate else np.empty(0, np.uint64)
    return with_separate(data, separate, settings, tested)


def _hashes(text: str) -> Array:
    return window_hashes(_code_points(text), _PASSAGE)


def _is_scored(x: Array) -> bool:
    return bool((x[1:] >= 0).any())


def _code_points(text: str) -> Array:
    return np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
