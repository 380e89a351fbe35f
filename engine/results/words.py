"""The vectors of the user's words, the words nearest to them, and the word that comes next."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.layouts.sentences import SentenceEncoding
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read import named
from reverie.engine.data.read.sources import STDIN
from reverie.engine.data.read.tokens import read_tokens
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError, unknown
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array
from reverie.engine.models.words.embeddings import WordEmbeddings
from reverie.engine.results.answers import Answer, numbered

_has_suffix = re.compile(r"\.\w+$").search


def vectors(model: WordEmbeddings, data: Any) -> Answer:
    """One row for each word of `data`."""
    tokens = read_tokens(_as_text(data, model.coding))
    if not len(tokens.codes):
        raise InputError("There is no word in the data.")
    found = to_array(model.vectors)[model.coding.numbers(tokens)]
    keys = {"word": tokens.words(slice(None))}
    return Answer(found, numbered("code", found), keys, notes=model.coding.unknown_notes(tokens))


def similar_words(model: WordEmbeddings, data: Any, count: int, distance: str) -> Answer:
    """One row for each word of `data`, with its neighbours, nearest first. A word outside the vocabulary has none."""
    if distance == "hamming":
        raise InputError("The vectors of words are not bits. Use --distance cosine.")
    encoding = model.coding
    tokens = read_tokens(_as_text(data, encoding))
    numbers = encoding.numbers(tokens)
    is_known = numbers != encoding.unknown
    if not is_known.any():
        raise unknown("word", next(iter(tokens.names), ""), encoding.vocabulary)
    require_memory(len(numbers) * min(count, model.words) * 64, f"{count:,} neighbours of {len(numbers):,} words")
    distance = "cosine" if distance == "auto" else distance
    asked, places = np.unique(np.where(is_known, numbers, numbers[is_known][0]), return_inverse=True)

    def for_each_word(values: Tensor) -> Array:
        rows: Array = to_array(values)[places]
        return rows

    distances, nearest = map(
        for_each_word, model.nearest_words(torch.from_numpy(asked).to(model.device), count, distance)
    )
    words = encoding.restore_target(nearest)
    words[~is_known] = ""
    distances[~is_known] = np.nan
    by_rank = {"word": words, "distance": distances}
    columns = {f"{name}_{rank + 1}": each[:, rank] for rank in range(words.shape[1]) for name, each in by_rank.items()}
    notes = [f"The distance between vectors is {distance}."]
    if outside := [repr(word) for word in dict.fromkeys(tokens.words(~is_known))]:
        notes.append(f"Words outside the vocabulary have no neighbours: {listed(outside, 5)}.")
    return Answer(words, columns, {"word": tokens.words(slice(None))}, notes=tuple(notes))


def next_words(models: Sequence[Model[Any]], data: Any) -> Answer:
    """One row for each line of `data`, with the likeliest word to follow it. An empty line has none."""
    model, *others = models
    if others or not isinstance(model, WordEmbeddings):
        raise InputError("Only a single run can predict the next word.")
    encoding = model.coding
    tokens = read_tokens(_as_text(data, encoding))
    if not len(tokens.codes):
        raise InputError("There is no word in the data.")
    ends = np.flatnonzero(tokens.is_last)
    back = np.arange(1 - encoding.context, 1)
    is_on_line = tokens.positions[ends, None] + back >= 0
    contexts = np.where(is_on_line, encoding.numbers(tokens)[(ends[:, None] + back).clip(0)], encoding.unknown)
    best, numbers = map(to_array, model.likeliest_words(torch.from_numpy(contexts).to(model.device), 1))

    lines = tokens.lines[ends]
    words, probabilities = np.full(lines[-1] + 1, "", object), np.full(lines[-1] + 1, np.nan, best.dtype)
    words[lines] = encoding.restore_target(numbers[:, 0])
    probabilities[lines] = best[:, 0]
    columns = {"prediction": words, "probability": probabilities}
    notes = (*encoding.unknown_notes(tokens), *encoding.short_notes(tokens))
    return Answer(words, columns, {"line": np.arange(1, len(words) + 1)}, notes=notes)


def _as_text(data: Any, encoding: SentenceEncoding) -> Any:
    """A string is the words themselves, unless it names a source or looks like the name of a file."""
    if not isinstance(data, str):
        return data
    exists = os.path.exists(data)  # noqa: PTH110 (Path.exists raises on a text too long to be a name.)
    if data.lower() in encoding.vocabulary and data != STDIN and not Path(data).is_file():
        return [data]
    is_source = data in (STDIN, *named.names()) or "/" in data or _has_suffix(data) or exists
    return data if is_source else [data]
