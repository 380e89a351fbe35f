"""What the next-word net shows: its vectors as a map and as neighbours, its guesses, and its writing."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.views import Matrix, Scatter, Table, Text

if TYPE_CHECKING:
    from reverie.engine.models.words.embeddings import WordEmbeddings

_MAPPED = 150
_LISTED = 40
_COMPARED = 400
"""A rare word's vector is mostly noise, and one of thousands lies near any word by chance."""


def word_views(model: WordEmbeddings) -> list[Showing]:
    return [
        Showing("map", lambda: _map(model), "weights", "The commonest words. Those with like vectors lie together."),
        Showing("nearest", lambda: _nearest(model), "states", "Words that are used alike come to have like vectors."),
        Showing("writing", lambda: _writing(model), "states", "It draws each word from its own prediction."),
        Showing("guesses", lambda: _guesses(model, model.examples), "states", "Its likeliest words for some contexts."),
        Showing("vectors", lambda: _vectors(model), "weights", "The vector of each of the commonest words."),
    ]


def word_map(
    points: Array, labels: Sequence[str], groups: Array | None = None, names: tuple[str, ...] = (),
    axes: tuple[str, str] = ("t-SNE 1", "t-SNE 2"),
) -> Scatter:  # fmt: skip
    low, high = points.min(0), points.max(0)
    margin = 0.08 * (high - low) + 1e-6
    (left, bottom), (right, top) = (low - margin).tolist(), (high + margin).tolist()
    extent = (left, right, bottom, top)
    return Scatter(points, extent, groups, names, x_label=axes[0], y_label=axes[1], labels=tuple(labels))


def _principal_plane(vectors: Array) -> Array:
    """The places [vectors, 2] along the two directions in which they differ most."""
    centred = np.nan_to_num(vectors - vectors.mean(0), posinf=0, neginf=0).astype(np.float64)
    u, s, _ = np.linalg.svd(np.pad(centred, ((0, 1), (0, 1))), full_matrices=False)
    plane: Array = u[:-1, :2] * s[:2]
    return np.where(np.sum(plane**3, 0) < 0, -plane, plane)  # A direction's sign is arbitrary, so fix it.


def _map(model: WordEmbeddings) -> Scatter:
    count = min(_MAPPED, model.coding.unknown)
    directions = to_array(torch.nn.functional.normalize(model.vectors[:count], dim=1))
    return word_map(_neighbour_map(directions), model.coding.vocabulary[:count])


def _neighbour_map(vectors: Array, steps: int = 150) -> Array:
    """t-SNE (van der Maaten and Hinton 2008) from the principal plane. It keeps neighbours, but not far distances.

    A point's neighbours count by their rank, in place of a Gaussian whose width is searched for.
    """
    count = len(vectors)
    ranks = np.argsort(np.argsort(-vectors @ vectors.T, 1), 1)
    p = np.where(ranks > 0, np.exp(-ranks / 3), 0)
    p = ((p + p.T) / max(2 * p.sum(), 1e-9)).astype(np.float32)
    y = _principal_plane(vectors).astype(np.float32)
    velocity = np.zeros_like(y)
    for _ in range(steps):
        squares = np.square(y).sum(1)
        closeness = 1 / (1 + squares + squares[:, None] - 2 * y @ y.T)
        forces = (p - closeness / max(closeness.sum() - count, 1e-9)) * closeness
        velocity = 0.8 * velocity - count / 2 * (forces.sum(1, keepdims=True) * y - forces @ y)
        y += velocity
    return y


def _listed_words(model: WordEmbeddings) -> Tensor:
    """Every few of the common words, since the very commonest are mostly marks and articles."""
    common = min(6 * _LISTED, model.coding.unknown)
    return torch.arange(0, common, max(1, common // _LISTED), device=model.device)


def _nearest(model: WordEmbeddings) -> Table:
    words = _listed_words(model)
    _, nearest = model.nearest_words(words, 4, commonest=_COMPARED)
    spelled = model.coding.restore_target(to_array(torch.cat([words[:, None], nearest], 1)))
    return Table(("word", "nearest common words"), tuple((word, "  ".join(others)) for word, *others in spelled))


def _writing(model: WordEmbeddings) -> Text:
    return Text("\n".join(model.coding.restore_inputs(to_array(model.sample(12, steps=20, temperature=0.8)))))


def _guesses(model: WordEmbeddings, rows: Batch) -> Table:
    encoding = model.coding
    probabilities, numbers = model.likeliest_words(rows.x, 2)
    listed = [
        ", ".join(f"{word} {p:.0%}" for word, p in zip(words, shares, strict=True))
        for words, shares in zip(encoding.restore_target(to_array(numbers)), probabilities.tolist(), strict=True)
    ]
    contexts = encoding.restore_inputs(to_array(rows.x)).tolist()
    truths = encoding.restore_target(to_array(rows.target))
    return Table(("context", "next", "guesses"), tuple(zip(contexts, truths, listed, strict=True)))


def _vectors(model: WordEmbeddings) -> Matrix:
    count = min(_LISTED, model.coding.unknown)
    words = tuple(model.coding.vocabulary[:count])
    return Matrix(to_array(model.vectors[:count]), words, x_label="dimension", y_label="word", value_label="value")
