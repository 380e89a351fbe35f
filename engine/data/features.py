"""Fields for dates and for free text, which give features but are not single numbers."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.fields import Coded, Field
from reverie.engine.data.novelty import EMPTY, UNSEEN, Novelty, empty_numbers, far_numbers, novelties
from reverie.engine.errors import InputError
from reverie.engine.stored import stored

DAY = 86_400.0
CYCLES = {"day": DAY, "week": 7 * DAY, "year": 365.2425 * DAY}
_WORD = re.compile(r"\w+(?:['’]\w+)?")


def seconds(dates: Array) -> Array:
    """Since 1970, with NaN for a missing date."""
    elapsed: Array = (dates - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return elapsed


def spell_date(elapsed: float) -> str:
    """Seconds since 1970 as a day."""
    return str(np.datetime64(int(elapsed // DAY), "D"))


@stored("origin scale cycles unit ends")
@dataclass
class Dates(Field):
    """Time itself, and the place in each cycle that the training rows both resolve and cover."""

    origin: float
    scale: float
    cycles: list[str]
    unit: bool
    ends: list[float] = field(default_factory=list)
    """The first and last time in training, which format 1 did not store."""

    @classmethod
    def fit(cls, name: str, values: Array, rows: Array, unit: bool) -> Dates:
        times = seconds(values[rows, 0])
        times = np.unique(times[~np.isnan(times)])
        if len(times) < 2:
            return cls([name], float(times.sum()), DAY, [], unit)
        step, span = np.diff(times).min(), times[-1] - times[0]
        cycles = [cycle for cycle, period in CYCLES.items() if 2 * step < period < 1.1 * span]
        origin, scale = (times[0], span) if unit else (times.mean(), times.std())
        return cls([name], float(origin), float(scale), cycles, unit, times[[0, -1]].tolist())

    def check(self, values: Array) -> Iterator[Novelty]:
        times = seconds(values)
        yield from empty_numbers(self.names, times)
        yield from far_numbers(self.names, times, self.ends[:1], self.ends[1:], spell_date)

    @property
    def width(self) -> int:
        return 1 + 2 * len(self.cycles)

    def encode(self, values: Array) -> Coded:
        times = seconds(values[:, 0])
        turns = (times / CYCLES[cycle] for cycle in self.cycles)
        angles = [(2 * np.pi * (each - np.floor(each))).astype(np.float32) for each in turns]
        waves = [wave(angle) for angle in angles for wave in (np.sin, np.cos)]
        x = np.array([(times - self.origin) / self.scale, *(w / 2 + 0.5 if self.unit else w for w in waves)]).T
        return (np.where(np.isnan(x), 0.5 * self.unit, x), np.isnan(x)) if np.isnan(times).any() else (x, None)

    def decode(self, x: Array) -> Array:
        times: Array = np.rint(x[:, :1].astype(np.float64) * self.scale + self.origin)
        return times.astype(np.int64).astype("datetime64[s]")

    def feature_names(self) -> list[str]:
        name = self.names[0]
        return [name, *(f"{name} {wave} of {cycle}" for cycle in self.cycles for wave in ("sin", "cos"))]


@dataclass(frozen=True)
class Texts:
    """A column of documents."""

    documents: Sequence[str]

    def __len__(self) -> int:
        return len(self.documents)

    def __getitem__(self, rows: Any) -> Texts:
        return Texts(self.documents[rows])


def words_of(document: str) -> list[str]:
    return _WORD.findall(document.casefold())


@stored("vocabulary encoding")
@dataclass
class Words(Field):
    """A bag of words: their counts, whether each is present, or log counts scaled to unit length."""

    vocabulary: list[str]
    encoding: str

    @classmethod
    def fit(cls, name: str, texts: Texts, rows: Array, encoding: str, size: int) -> Words:
        spread = Counter(word for row in rows for word in set(words_of(texts.documents[row])))
        if not spread:
            raise InputError(f"Column {name!r} has no words in the training rows.")
        # In a real collection, a word in most documents or in only one says nothing of a topic.
        useful = [word for word, count in spread.items() if 1 < count <= len(rows) / 2]
        ranked = sorted(useful if len(useful) >= 50 else spread, key=lambda word: (-spread[word], word))
        return cls([name], ranked[:size], encoding)

    @cached_property
    def _places(self) -> dict[str, int]:
        return {word: place for place, word in enumerate(self.vocabulary)}

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    def check(self, values: Texts) -> Iterator[Novelty]:
        """A document is unseen if none of its words is known."""
        empty = np.array([[not document.strip()] for document in values.documents])
        unknown = np.array([[self._places.keys().isdisjoint(words_of(document))] for document in values.documents])
        yield from novelties(EMPTY, self.names, empty)
        yield from novelties(UNSEEN, self.names, unknown & ~empty, lambda row, _: repr(values.documents[row][:30]))

    def encode(self, values: Texts) -> Coded:
        counts = np.zeros((len(values), self.width))
        for row, document in zip(counts, values.documents, strict=True):
            np.add.at(row, [self._places[word] for word in words_of(document) if word in self._places], 1)
        if self.encoding in ("counts", "bits"):
            return counts if self.encoding == "counts" else counts > 0, None
        damped = np.log1p(counts)
        return damped / np.maximum(np.linalg.norm(damped, axis=1, keepdims=True), 1e-9), None

    def decode(self, x: Array) -> Array:
        """The words of each row, in order of their frequency in training: a bag keeps no other order."""
        counts = np.rint(x.clip(0)).astype(int) if self.encoding in ("counts", "bits") else x > 0.1
        return np.array([[" ".join(np.repeat(self.vocabulary, row))] for row in counts], dtype=str)

    def feature_names(self) -> list[str]:
        return self.vocabulary
