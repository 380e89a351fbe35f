"""Chooses how sharp a dense memory's energy must be for each of its patterns to have a minimum of its own."""

import math
from typing import Any, TypeVar

import numpy as np
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Dataset, Encoding
from reverie.engine.models.hopfield.memory import distinct_rows
from reverie.engine.models.mcmc.complete import complete_row_numbers

Rows = TypeVar("Rows", Array, Tensor)

_COMPARED = 1000
"""Patterns whose nearest neighbours are found."""
_LEAD = 12.0
"""At a pattern, the log of its own pull over that of all the others together."""
_LEAST_GAP = 1e-10


def to_states(x: Rows, encoding: Encoding) -> Rows:
    """Bits and pixels run from −1 to 1. Other values are standardised already."""
    return x if encoding.inputs == "real" else 2 * x - 1


def sharpness(data: Dataset, most: int) -> dict[str, Any]:
    """β and the degree. They allow for a pair twice as close as any found, since a probe starts between patterns."""
    x = data.train.x[complete_row_numbers(data.train)]
    distinct, copies = distinct_rows(x, most)
    patterns = to_states(x[distinct].astype(np.float64), data.encoding)
    count, units = patterns.shape
    lengths = np.square(patterns).sum(1)
    gap = 1.0
    for rows in np.array_split(np.arange(0, count, math.ceil(count / _COMPARED)), min(count, 20)):
        distances = lengths[rows, None] - 2 * patterns[rows] @ patterns.T + lengths
        distances[np.arange(len(rows)), rows] = np.inf
        gap = min(gap, float(distances.min()) / (2 * units))
    gap = max(gap / 2, _LEAST_GAP)
    lead = _LEAD + math.log(copies.sum())
    return {"model.beta": float(f"{lead / gap:.2g}"), "model.degree": 1 + math.ceil(lead / -math.log1p(-gap))}
