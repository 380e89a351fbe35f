"""The two ways to train an RBM on bits or categories so that its chains, from any start, follow the data.

    Data with distinct modes    No Gibbs chain will ever cross between them, so tempering does.
    Any other                   Decay keeps the weights small enough for a few Gibbs steps to mix.

Adam suits the second, where each weight has little to go on. In the first it would upset the balance of the modes.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset

_SPECTRUM_ROWS, _DIRECTIONS = 500, 10
_LEAST_SHARE, _LEAST_GAP = 0.45, 3.0


class Recipe(NamedTuple):
    hidden: int
    method: str
    cd_steps: int
    optimizer: str
    rate: float
    """For batches of 100 rows, and units of 0 and 1."""
    weight_decay: float
    l1_decay: float


def recipe_for(data: Dataset) -> Recipe:
    """Each decay is a prior on the weights, and so counts for less as the rows grow in number."""
    rows, features = len(data.train), data.encoding.features
    if has_distinct_modes(data.train.x):
        return Recipe(128, "pt", 1, "sgd", min(0.2, 2.5 / math.sqrt(features)), features / 500 / rows, 0.0)
    decay = min(0.01, 5 / rows)
    return Recipe(256 if features <= 300 else 128, "pcd", 3, "adam", 0.08 / math.sqrt(features), decay, decay / 6)


def has_distinct_modes(x: Any) -> bool:
    """Whether a few directions hold much of the variance, or stand far above the rest. K modes give K − 1 of them."""
    import numpy as np  # Settings load without it.

    rows = np.asarray(x[:: math.ceil(len(x) / _SPECTRUM_ROWS)], np.float32)
    rows = rows - rows.mean(0)
    products = rows.T @ rows if rows.shape[1] < len(rows) else rows @ rows.T
    variances = np.linalg.eigvalsh(products)[::-1]
    leading = variances[: 2 * _DIRECTIONS]
    has_gap = (leading[:-1] > _LEAST_GAP * leading[1:]).any()
    return bool(has_gap or variances[:_DIRECTIONS].sum() > _LEAST_SHARE * variances.sum())
