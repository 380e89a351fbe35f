"""How each kind of column becomes features, and how features become the column again.

A field is fitted on the training rows alone, and is plain JSON once fitted. It codes one column of a
table, or all the columns of an array at once.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import require_within
from reverie.engine.data.encode.base import Coded, Encoder
from reverie.engine.data.encode.novelty import EMPTY, UNSEEN, Novelty, novelties
from reverie.engine.data.encode.scaling import moments
from reverie.engine.data.infer.schema import MOST_LEVELS
from reverie.engine.data.labels import Labels, native
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.stored import stored


@stored("off on fill dtype")
@dataclass
class BitEncoder(Encoder):
    """Columns that take two values, such as 0 and 1, or -1 and 1."""

    off: float
    on: float
    fill: list[bool]
    dtype: str

    @classmethod
    def fit(cls, names: list[str], values: Array, rows: Array, levels: Array) -> BitEncoder:
        off, on = (0, 1) if set(levels) <= {0, 1} else (-1, 1) if set(levels) <= {-1, 1} else levels[[0, -1]]
        usual = moments(values, rows)[0] > (float(off) + float(on)) / 2
        whole = values.dtype.kind == "f" and names and off % 1 == on % 1 == 0
        return cls(names, float(off), float(on), usual.tolist(), "int64" if whole else values.dtype.name)

    def keeps(self, values: Array) -> bool:
        return (self.off, self.on) == (0, 1) and bool(((values == 0) | (values == 1)).all())

    @property
    def width(self) -> int:
        return len(self.fill)

    def encode(self, values: Array) -> Coded:
        x = values == self.on
        gaps = ~x & (values != self.off)
        if not gaps.any():
            return x, None
        blank = np.isnan(values) | ((values == 0) & (self.off == -self.on))  # Among ±1, 0 means unknown.
        self.refuse(values, gaps & ~blank, f"the model was trained on {self.off:g} and {self.on:g}")
        return np.where(gaps, self.fill, x), gaps

    def decode(self, x: Array) -> Array:
        return np.where(x > 0.5, self.on, self.off).astype(self.dtype)


@stored("levels fill dtype")
@dataclass
class StateEncoder(Encoder):
    """Columns over one alphabet of whole numbers or letters, each as a one-hot group."""

    levels: list[Any]
    fill: list[int]
    dtype: str

    def __post_init__(self) -> None:
        require_within("fill", self.fill, 0, len(self.levels))

    @classmethod
    def fit(cls, names: list[str], values: Array, rows: Array, levels: Array) -> StateEncoder:
        seen = values[rows]
        usual = np.argmax([(seen == level).sum(axis=0) for level in levels], axis=0)
        dtype = "int64" if values.dtype.kind == "f" and names else values.dtype.str
        return cls(names, levels.tolist(), usual.tolist(), dtype)

    @property
    def width(self) -> int:
        return len(self.fill) * len(self.levels)

    def check(self, values: Array) -> Iterator[Novelty]:
        empty = values == "" if values.dtype.kind == "U" else np.isnan(values)
        unseen = ~empty & ~np.isin(values, self.levels)
        yield from novelties(EMPTY, self.names, empty)
        yield from novelties(UNSEEN, self.names, unseen, lambda row, column: spell(values[row, column]))

    def encode(self, values: Array) -> Coded:
        levels = np.array(self.levels)
        if (levels.dtype.kind == "U") != (values.dtype.kind == "U"):
            self.refuse(values, np.ones(values.shape, bool), f"the model knows states like {levels[0]}")
        places = np.searchsorted(levels, values).clip(max=len(levels) - 1)
        gaps = levels[places] != values
        x = np.where(gaps, self.fill, places)[:, :, None] == np.arange(len(levels))
        return x.reshape(len(x), -1), gaps.repeat(len(levels), axis=1) if gaps.any() else None

    def decode(self, x: Array) -> Array:
        places = x.reshape(len(x), len(self.fill), len(self.levels)).argmax(axis=2)
        values: Array = np.array(self.levels).astype(self.dtype)[places]
        return values

    def feature_names(self) -> list[str]:
        return [f"{name}={spell(level)}" for name in self.names for level in self.levels]

    def groups(self) -> list[tuple[int, int]]:
        return [(start, start + len(self.levels)) for start in range(0, self.width, len(self.levels))]


@stored("levels fill single flagged")
@dataclass
class CategoryEncoder(Encoder):
    """A column of labels as a one-hot group, or as one bit if `single`.

    A missing or unseen label takes `fill`: the most common label, or with -1, no label at all.
    """

    levels: list[str]
    fill: int
    single: bool
    flagged: bool

    def __post_init__(self) -> None:
        require_within("fill", self.fill, -1, len(self.levels))

    @classmethod
    def fit(cls, name: str, labels: Labels, rows: Array, *, pairs: bool, flags: bool) -> CategoryEncoder:
        """With `pairs`, two labels take one feature and not two."""
        if not labels.names:
            raise InputError(f"Column {name!r} is empty, so it cannot be a category.")
        counts = labels[rows].counts()
        kept = np.sort(np.argsort(-counts, kind="stable")[: min(MOST_LEVELS, np.count_nonzero(counts) or 1)])
        single, flagged = pairs and len(kept) == 2, flags and bool(counts.sum() < len(rows))
        fill = -1 if flags and not single else int(counts[kept].argmax())  # One bit cannot say "neither".
        return cls([name], [labels.names[place] for place in kept], fill, single, flagged)

    @property
    def width(self) -> int:
        return len(self.levels) - self.single + self.flagged

    def check(self, values: Labels) -> Iterator[Novelty]:
        places = values.among(self.levels)[:, None]
        yield from novelties(EMPTY, self.names, places == -1)
        yield from novelties(UNSEEN, self.names, places == -2, lambda row, _: repr(values.names[values.codes[row]]))

    def encode(self, values: Labels) -> Coded:
        places = values.among(self.levels)
        gaps = places < 0
        # Built a feature at a time, as a table's features are stored.
        x = np.arange(int(self.single), len(self.levels))[:, None] == np.where(gaps, self.fill, places)
        filled = ((np.arange(self.width) < len(x))[:, None] & gaps).T if gaps.any() else None
        return (np.vstack([x, places == -1]) if self.flagged else x).T, filled

    def decode(self, x: Array) -> Array:
        places = (x[:, 0] > 0.5).astype(int) if self.single else x[:, : len(self.levels)].argmax(axis=1)
        values: Array = np.array(native(self.levels))[places, None]
        return values

    def feature_names(self) -> list[str]:
        names = [f"{self.names[0]}={level}" for level in self.levels[self.single :]]
        return [*names, f"{self.names[0]} missing"] if self.flagged else names

    def groups(self) -> list[tuple[int, int]]:
        return [] if self.single else [(0, len(self.levels))]

    def bits(self) -> range:
        return range(0 if self.single else len(self.levels), self.width)
