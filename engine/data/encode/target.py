"""What is predicted: classes or real values, and the way back to the user's labels and units."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.encode.novelty import Novelty, far_numbers
from reverie.engine.data.encode.scaling import moments, unscale, value_range
from reverie.engine.data.labels import UNKNOWN, Labels, native
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError
from reverie.engine.stored import stored


@stored("names classes mean scale low high")
@dataclass
class TargetEncoder:
    """Classes as their indices, or real values standardised."""

    names: list[str]
    classes: list[str]
    mean: list[float]
    scale: list[float]
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    """The training range, which format 1 did not store."""

    @classmethod
    def fit(cls, names: list[str], values: Labels | Array, rows: Array) -> TargetEncoder:
        if isinstance(values, Labels):
            return cls(names, [values.names[index] for index in np.flatnonzero(values.counts()).tolist()], [], [])
        mean, std, _ = moments(values, rows)
        return cls(names, [], mean.tolist(), np.where(std > 0, std, 1.0).tolist(), *value_range(values, rows))

    def widened(self, values: Labels | Array | None) -> tuple[TargetEncoder, list[str]]:
        """With the new classes of data that is to be trained on, after those that it has, and a note of them."""
        if not isinstance(values, Labels):
            return self, []
        new = [values.names[code] for code in np.unique(values.codes[values.among(self.classes) == UNKNOWN]).tolist()]
        if not new:
            return self, []
        note = Caveat(f"Classes that the earlier run did not have are added: {listed(new, 10)}.")
        return replace(self, classes=[*self.classes, *new]), [note]

    @property
    def width(self) -> int:
        return len(self.classes or self.mean)

    def scales(self) -> Array:
        return np.array(self.scale or [1.0] * self.width)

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
        """Class numbers as labels, or standardised targets in the user's units. A single target loses its axis."""
        if self.classes:
            return np.asarray(np.array(native(self.classes))[y.astype(np.int64, copy=False)])
        values = unscale(np.reshape(y, (len(y), len(self.mean))), np.array(self.mean), np.array(self.scale))
        return values[:, 0] if len(self.mean) == 1 else values

    def summary(self) -> str:
        name = ", ".join(map(repr, self.names))
        if not self.classes:
            return f"The target {name} is a real value: regression."
        return f"The target {name} has {len(self.classes):,} classes: {listed(self.classes, 10)}."
