"""What is predicted: classes or real values, and the way back to the user's labels and units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.fields import moments, unscale, value_range
from reverie.engine.data.novelty import Novelty, far_numbers
from reverie.engine.data.values import Labels, listed
from reverie.engine.errors import InputError
from reverie.engine.stored import stored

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


@stored("names classes mean scale low high")
@dataclass
class Target:
    names: list[str]
    classes: list[str]
    mean: list[float]
    scale: list[float]
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    """The training range, which format 1 did not store."""

    @classmethod
    def fit(cls, names: list[str], values: Labels | Array, rows: Array) -> Target:
        if isinstance(values, Labels):
            return cls(names, [values.names[place] for place in np.flatnonzero(values.counts()).tolist()], [], [])
        mean, spread, _ = moments(values, rows)
        return cls(names, [], mean.tolist(), np.where(spread > 0, spread, 1.0).tolist(), *value_range(values, rows))

    def check(self, values: Labels | Array | None) -> Iterator[Novelty]:
        """The real targets of new data that are far outside the training range."""
        if isinstance(values, np.ndarray) and values.shape[1] == len(self.mean):
            names = self.names if len(self.names) == len(self.mean) else self.names * len(self.mean)
            yield from far_numbers(names, values, self.low, self.high)

    def encode(self, values: Labels | Array, dtype: str) -> Array:
        if isinstance(values, Labels):
            return np.maximum(values.among(self.classes), -1).astype(np.int64)
        if values.shape[1] != len(self.mean):
            raise InputError(f"The data has {values.shape[1]} targets, but the model has {len(self.mean)}.")
        scaled: Array = (values - np.array(self.mean)) / self.scale
        return scaled.astype(dtype)

    def decode(self, y: Array) -> Array:
        """Scaled targets in the user's units. A single target loses its axis."""
        values = unscale(np.reshape(y, (len(y), len(self.mean))), np.array(self.mean), np.array(self.scale))
        return values[:, 0] if len(self.mean) == 1 else values

    def summary(self) -> str:
        name = ", ".join(map(repr, self.names))
        if not self.classes:
            return f"The target {name} is a real value: regression."
        return f"The target {name} has {len(self.classes):,} classes: {listed(self.classes, 10)}."
