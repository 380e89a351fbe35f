"""Measures lists of ten items against the held-out items that each user liked, beside listing the most popular.

precision = hits / 10          NDCG = Σ_hits 1 / log₂(1 + rank), over that sum for a perfect list
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.layouts.ratings import ITEM, USER, latest, pair_keys
from reverie.engine.models.base import Figures, Work
from reverie.engine.models.batch import Batch, to_array, to_tensor

if TYPE_CHECKING:
    from reverie.engine.models.ratings.recommender import Recommender

LENGTH = 10
_MOST_SCORES = 50_000_000
_FEWEST_USERS = 1000
"""A list takes a score for every item. Beyond that many scores the users are sampled, down to about this many."""
_BLOCK_SCORES = 1 << 21


def measure_lists(model: Recommender[Any], split: Batch) -> Work[Figures]:
    """Each metric for every known user who liked something in the split. Empty if there is no such user.

    As in `recommend`, a list is made from the user's other pairs, and leaves their items out.
    """
    encoding = model.ratings
    pairs = to_array(split.x)
    liked = pairs[(to_array(split.target)[:, 0] >= encoding.liked) & (pairs[:, USER] < len(encoding.names[USER]))]
    users = np.unique(liked[:, USER])
    if not len(users):
        return {}
    items = len(encoding.names[ITEM])
    users = users[:: math.ceil(len(users) / max(_FEWEST_USERS, _MOST_SCORES // items))]
    liked = liked[latest(liked)]
    others = np.flatnonzero(np.isin(encoding.pairs[:, USER], users))
    others = others[~np.isin(pair_keys(encoding.pairs[others]), pair_keys(pairs))]

    popularity = model.sides[ITEM].counts[:-1].to(model.dtype)
    blocks = []
    for some in np.array_split(users, min(len(users), math.ceil(len(users) * items / _BLOCK_SCORES))):
        rows, places = _rows_of(some, encoding.pairs[others, USER])
        chosen = encoding.pairs[others[rows], ITEM].astype(np.int64)
        given = _tensor(model, places), _tensor(model, chosen), _tensor(model, encoding.values[others[rows]])
        lists = model.best_items(_tensor(model, some), given, LENGTH)
        unseen = popularity.repeat(len(some), 1).index_put_(given[:2], popularity.new_tensor(-1))
        popular_lists = unseen.topk(lists.shape[1]).indices

        rows, places = _rows_of(some, liked[:, USER])
        relevant = model.zeros(len(some), items + 1, dtype=torch.bool)  # The last stands for any unknown item.
        relevant[_tensor(model, places), _tensor(model, liked[rows, ITEM])] = True
        popular = {f"popular_{name}": values for name, values in _metrics(popular_lists, relevant).items()}
        blocks.append(_metrics(lists, relevant) | popular)
        yield "evaluating"
    return {name: torch.cat([block[name] for block in blocks]) for name in blocks[0]}


def _metrics(lists: Tensor, relevant: Tensor) -> Figures:
    hits = relevant.gather(1, lists).double()
    discounts = 1 / torch.arange(2, LENGTH + 2, device=hits.device).double().log2()
    perfect = discounts.cumsum(0)[relevant.count_nonzero(1).clamp(max=LENGTH) - 1]
    return {"precision_at_10": hits.sum(1) / LENGTH, "ndcg_at_10": hits @ discounts[: hits.shape[1]] / perfect}


def _rows_of(users: Array, owners: Array) -> tuple[Array, Array]:
    """The rows whose owner is one of these sorted users, in their order, and the owner's place among them."""
    rows = np.flatnonzero(np.isin(owners, users))
    rows = rows[owners[rows].argsort(kind="stable")]
    return rows, np.searchsorted(users, owners[rows])


def _tensor(model: Recommender[Any], array: Array) -> Tensor:
    return to_tensor(array, model.device, model.dtype)
