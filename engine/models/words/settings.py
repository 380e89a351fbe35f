"""Settings of the next-word net."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal

from reverie.engine.errors import InputError
from reverie.engine.models.auto_length import auto_length
from reverie.engine.settings import GradientSettings, ModelSettings, Needs, Settings, setting

if TYPE_CHECKING:
    from reverie.engine.data.layouts.sentences import SentenceEncoding

_WORK = 4e11
"""Multiply-adds in all the forward passes of a run, unless one epoch takes more."""
_MOST_EPOCHS = 12
_FEWEST_STEPS = 500


@dataclass(frozen=True)
class WordEmbeddingSettings(ModelSettings):
    kind = "word-embeddings"
    implementation = ".embeddings:WordEmbeddings"
    train_schema = GradientSettings

    context: int = setting(3, "Words from which the next is predicted", low=1, high=50)
    dimensions: int = setting(32, "Numbers in each word's vector", low=1, high=10_000)
    hidden: tuple[int, ...] = setting((256,), "Units in each hidden layer", low=1, high=1_000_000, auto=True)
    neuron: Literal["logistic", "tanh", "rectified"] = setting("rectified", "The kind of hidden unit")
    dropout: float = setting(
        0.0, "Share of the hidden units left out of each case", low=0, below=1, live=True, auto=True
    )

    def needs(self) -> Needs:
        return Needs(inputs=("states",), layout="sentences", context=self.context)

    def tailor(self, settings: Settings, data: Any) -> Mapping[str, Any]:
        encoding: SentenceEncoding = data.encoding
        rows, words = len(data.train), len(encoding.vocabulary)
        is_plentiful = rows > 500 * words
        hidden = (256 if is_plentiful else 128,) if "model.hidden" in settings.auto else self.hidden
        sizes = (self.context * self.dimensions, *hidden, words)
        weights = sum(map(math.prod, pairwise(sizes)))
        epochs = min(_MOST_EPOCHS, max(1, round(_WORK / (rows * weights))))
        batch_size = 256 if rows > 100_000 else 128
        steps = max(_FEWEST_STEPS, epochs * math.ceil(rows / batch_size))
        return auto_length(settings, rows, batch_size=batch_size, steps=steps, validations=25) | {
            "model.hidden": hidden,
            "model.dropout": 0.0 if is_plentiful else 0.3,
            "train.weight_decay": min(10 / rows, 0.01),
            "train.patience": 4 if data.validation else 0,
        }


@dataclass(frozen=True)
class FamilyTreeSettings(WordEmbeddingSettings):
    kind = "family-trees"
    implementation = ".family_trees:FamilyTrees"

    def check(self, settings: Settings) -> None:
        if self.context != 2 or settings.data.source != "family-trees":
            raise InputError("This model is for the set family-trees, with model.context=2. Use word-embeddings.")
