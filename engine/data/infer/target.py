"""Decides whether a target holds classes or real values."""

from __future__ import annotations

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.labels import Labels

FEW_CLASSES = 20


def are_classes(values: Array, *, numbered: bool = False, wanted: bool = False) -> bool:
    """Whether a numeric target names classes: two values, or a few whole numbers that each recur.

    With `numbered`, any number of classes is taken if they run from 0 with none left out. With `wanted`,
    the model can only classify, so any whole numbers will do.
    """
    values = values[~np.isnan(values)]
    if (values[:1000] % 1).any():
        return len(np.unique(values[:1000])) <= 2 and len(np.unique(values)) <= 2
    distinct = np.unique(values)
    if len(distinct) <= 2 or (distinct % 1).any():
        return len(distinct) <= 2
    from_zero = numbered and distinct[0] == 0 and distinct[-1] == len(distinct) - 1
    few = len(distinct) <= FEW_CLASSES
    return bool(wanted or (few and from_zero) or ((few or from_zero) and 2 * len(distinct) <= len(values)))


def labelled(values: Labels | Array) -> Array:
    """Which rows have a target."""
    return np.asarray(values.codes >= 0 if isinstance(values, Labels) else ~np.isnan(values).any(axis=1))
