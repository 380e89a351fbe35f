"""Columns of a few values, as bits or one-hot. A missing or unseen value is imputed as the most common one."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import require_within
from reverie.engine.data.encode.base import Encoder, Features
from reverie.engine.data.encode.novelty import EMPTY, UNSEEN, Novelty, novelties
from reverie.engine.data.encode.scaling import moments
from reverie.engine.data.infer.schema import MOST_CATEGORIES
from reverie.engine.data.labels import MISSING, UNKNOWN, Labels, native
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.stored import stored


def is_missing(values: Array) -> Array:
    """Among numbers or letters."""
    return np.asarray(values == "" if values.dtype.kind == "U" else np.isnan(values))


@stored("off on fill dtype")
@dataclass
class BitEncoder(Encoder):
    """Columns that take two values, such as 0 and 1, or -1 and 1."""

    off: float
    on: float
    fill: list[bool]
    dtype: str

    @classmethod
    def fit(cls, names: list[str], values: Array, rows: Array, levels: Array) -> Self:
        off, on = next((pair for pair in ((0, 1), (-1, 1)) if set(levels) <= set(pair)), levels[[0, -1]])
        mostly_on = moments(values, rows)[0] > (float(off) + float(on)) / 2
        is_integer = all(value % 1 == 0 and abs(value) < 2**53 for value in (float(off), float(on)))
        whole = values.dtype.kind == "f" and names and is_integer  # A table holds every number as a float.
        return cls(names, float(off), float(on), mostly_on.tolist(), "int64" if whole else values.dtype.name)

    @property
    def width(self) -> int:
        return len(self.fill)

    def encode(self, values: Array) -> Features:
        x = values == self.on
        neither = ~x & (values != self.off)
        if not neither.any():
            return x, None
        missing = np.isnan(values) | ((values == 0) & (self.off == -self.on))  # Among ±1, 0 means unknown.
        self.refuse(values, neither & ~missing, f"the model was trained on {self.off:g} and {self.on:g}")
        return np.where(neither, self.fill, x), neither

    def decode(self, x: Array) -> Array:
        return np.where(x > 0.5, self.on, self.off).astype(self.dtype)

    def leaves_unchanged(self, values: Array) -> bool:
        return (self.off, self.on) == (0, 1) and bool(((values == 0) | (values == 1)).all())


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
    def fit(cls, names: list[str], values: Array, rows: Array, levels: Array) -> Self:
        seen = values[rows]
        modes = np.argmax([(seen == level).sum(axis=0) for level in levels], axis=0)
        dtype = "int64" if values.dtype.kind == "f" and names else values.dtype.str
        return cls(names, levels.tolist(), modes.tolist(), dtype)

    @property
    def width(self) -> int:
        return len(self.fill) * len(self.levels)

    def encode(self, values: Array) -> Features:
        levels = np.array(self.levels)
        if (levels.dtype.kind == "U") != (values.dtype.kind == "U"):
            self.refuse(values, np.ones(values.shape, bool), f"the model knows states like {levels[0]}")
        indices = np.searchsorted(levels, values).clip(max=len(levels) - 1)
        imputed = levels[indices] != values
        x = np.where(imputed, self.fill, indices)[:, :, None] == np.arange(len(levels))  # [rows, columns, levels]
        return x.reshape(len(x), -1), imputed.repeat(len(levels), axis=1) if imputed.any() else None

    def decode(self, x: Array) -> Array:
        indices = x.reshape(len(x), len(self.fill), len(self.levels)).argmax(axis=2)
        values: Array = np.array(self.levels).astype(self.dtype)[indices]
        return values

    def unseen(self, values: Array) -> Array:
        """[rows, columns]: the states that training never saw."""
        return np.asarray(~is_missing(values) & ~np.isin(values, self.levels))

    def check(self, values: Array) -> Iterator[Novelty]:
        yield from novelties(EMPTY, self.names, is_missing(values))
        yield from novelties(UNSEEN, self.names, self.unseen(values), lambda row, column: spell(values[row, column]))

    def feature_names(self) -> list[str]:
        return [f"{name}={spell(level)}" for name in self.names for level in self.levels]

    def one_hot_groups(self) -> list[tuple[int, int]]:
        return [(start, start + len(self.levels)) for start in range(0, self.width, len(self.levels))]


@stored("levels fill flagged", drop_first="single")
@dataclass
class CategoryEncoder(Encoder):
    """A column of labels as a one-hot group."""

    levels: list[str]
    fill: int
    """The index of the label that is imputed, or -1 to leave the whole group 0."""
    drop_first: bool
    """Whether its two labels are one bit."""
    flagged: bool
    """Whether it has an indicator of a missing value."""

    def __post_init__(self) -> None:
        require_within("fill", self.fill, -1, len(self.levels))

    @classmethod
    def fit(
        cls, name: str, labels: Labels, rows: Array, *, pair_as_bit: bool, indicators: bool, most_recurring: int = 0
    ) -> Self:
        """The commonest labels are kept: up to `MOST_CATEGORIES` of any, or up to `most_recurring` that recur."""
        if not labels.names:
            raise InputError(f"Column {name!r} is empty, so it cannot be a category.")
        counts = labels[rows].counts()
        recurring = min(most_recurring, int(np.count_nonzero(counts > 1)))
        count = max(min(MOST_CATEGORIES, int(np.count_nonzero(counts))), recurring, 1)
        kept = np.sort(np.argsort(-counts, kind="stable")[:count])
        drop_first = pair_as_bit and len(kept) == 2
        flagged = indicators and bool(counts.sum() < len(rows))
        fill = -1 if indicators and not drop_first else int(counts[kept].argmax())  # One bit cannot say "neither".
        return cls([name], [labels.names[index] for index in kept], fill, drop_first, flagged)

    @property
    def _encoded(self) -> range:
        """The indices of the labels that have a feature."""
        return range(1 if self.drop_first else 0, len(self.levels))

    @property
    def width(self) -> int:
        return len(self._encoded) + (1 if self.flagged else 0)

    def encode(self, values: Labels) -> Features:
        indices = values.among(self.levels)
        imputed = indices < 0
        # [features, rows], because a table's features are stored column by column.
        x = np.array(self._encoded)[:, None] == np.where(imputed, self.fill, indices)
        is_label = np.arange(self.width) < len(x)
        if self.flagged:
            x = np.vstack([x, indices == MISSING])
        return x.T, (is_label[:, None] & imputed).T if imputed.any() else None

    def decode(self, x: Array) -> Array:
        indices = (x[:, 0] > 0.5).astype(int) if self.drop_first else x[:, : len(self.levels)].argmax(axis=1)
        values: Array = np.array(native(self.levels))[indices, None]
        return values

    def unseen(self, values: Labels) -> Array:
        """[rows, 1]: the labels that training never saw."""
        return np.asarray(values.among(self.levels)[:, None] == UNKNOWN)

    def check(self, values: Labels) -> Iterator[Novelty]:
        yield from novelties(EMPTY, self.names, values.codes[:, None] == MISSING)
        yield from novelties(
            UNSEEN, self.names, self.unseen(values), lambda row, _: repr(values.names[values.codes[row]])
        )

    def feature_names(self) -> list[str]:
        names = [f"{self.column}={self.levels[index]}" for index in self._encoded]
        return [*names, f"{self.column} missing"] if self.flagged else names

    def one_hot_groups(self) -> list[tuple[int, int]]:
        return [] if self.drop_first else [(0, len(self.levels))]

    def bits(self) -> range:
        return range(0 if self.drop_first else len(self.levels), self.width)
