"""Free text as a bag of words."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.encode.base import Encoder, Features
from reverie.engine.data.encode.novelty import EMPTY, UNSEEN, Novelty, novelties
from reverie.engine.data.infer.schema import Texts
from reverie.engine.errors import InputError
from reverie.engine.stored import stored

_WORD = re.compile(r"\w+(?:['’]\w+)?")


def words_of(document: str) -> list[str]:
    return _WORD.findall(document.casefold())


@stored("vocabulary", encoding="coding")
@dataclass
class WordEncoder(Encoder):
    """A bag of words: their counts, whether each is present, or log counts scaled to unit length."""

    vocabulary: list[str]
    encoding: str

    @classmethod
    def fit(cls, name: str, texts: Texts, rows: Array, encoding: str, size: int) -> WordEncoder:
        documents_with = Counter(word for row in rows for word in set(words_of(texts.documents[row])))
        if not documents_with:
            raise InputError(f"Column {name!r} has no words in the training rows.")
        # In a real collection, a word in most documents or in only one says nothing of a topic.
        useful = [word for word, count in documents_with.items() if 1 < count <= len(rows) / 2]
        ranked = sorted(useful if len(useful) >= 50 else documents_with, key=lambda word: (-documents_with[word], word))
        return cls([name], ranked[:size], encoding)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {word: index for index, word in enumerate(self.vocabulary)}

    @property
    def width(self) -> int:
        return len(self.vocabulary)

    def check(self, values: Texts) -> Iterator[Novelty]:
        """A document is unseen if none of its words is known."""
        missing = np.array([[not document.strip()] for document in values.documents])
        unknown = np.array([[self._indices.keys().isdisjoint(words_of(document))] for document in values.documents])
        yield from novelties(EMPTY, self.names, missing)
        yield from novelties(UNSEEN, self.names, unknown & ~missing, lambda row, _: repr(values.documents[row][:30]))

    def encode(self, values: Texts) -> Features:
        counts = np.zeros((len(values), self.width))
        for row, document in zip(counts, values.documents, strict=True):
            np.add.at(row, [self._indices[word] for word in words_of(document) if word in self._indices], 1)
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
