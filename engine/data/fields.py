"""How each kind of column becomes features, and how features become the column again.

A field is fitted on the training rows alone, and is plain JSON once fitted. It codes one column of a
table, or all the columns of an array at once.
"""

from __future__ import annotations

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import require_within
from reverie.engine.data.novelty import EMPTY, UNSEEN, Novelty, empty_numbers, far_numbers, novelties
from reverie.engine.data.values import Labels, blocks, extremes, in_threads, native, spell
from reverie.engine.errors import InputError
from reverie.engine.stored import stored

Coded = tuple[Array, Array | None]
"""Features [rows, width], and where they were filled in (None if nowhere)."""

MOST_LEVELS = 256
_POWERS = 10.0 ** np.floor(-np.log10(1.25e-7) - np.log10(2) * (np.arange(2048) - 1022)).clip(0, 22)
"""By the exponent of a float64, the power of ten that covers the decimals which float32 would hold."""
_LARGEST = 1e30
"""Of a feature. Beyond it float32 overflows, and every answer would be NaN."""


@stored("names")
@dataclass
class Field(ABC):
    names: list[str]
    """The table's columns that it codes; none for an array."""

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def encode(self, values: Any) -> Coded: ...

    @abstractmethod
    def decode(self, x: Array) -> Array:
        """[rows, columns] in the user's own coding."""

    def check(self, values: Any) -> Iterator[Novelty]:
        """What in new values is unlike the training data."""
        return empty_numbers(self.names, values)

    def in_range(self, values: Any) -> Any:
        """A look at all the new rows together, before they are coded block by block."""
        return values

    def keeps(self, values: Array) -> bool:
        """Whether these rows are sure to be their own coding."""
        return False

    def feature_names(self) -> list[str]:
        return self.names

    def groups(self) -> list[tuple[int, int]]:
        return []

    def bits(self) -> range:
        return range(0)

    def log_jacobian(self) -> float:
        return 0.0

    def refuse(self, values: Array, wrong: Array, expected: str) -> None:
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            where = repr(self.names[column]) if self.names else column + 1
            raise InputError(f"Column {where} holds {spell(values[row, column])}, but {expected}.")


def unscale(x: Array, offset: Array, scale: Array) -> Array:
    """x * scale + offset, without the digits that float32 made up: 39.1 comes back as 39.1."""
    values = np.empty(x.shape)

    def restore(block: slice) -> None:
        found = np.multiply(x[block], scale, out=values[block])
        size = np.abs(found) if x.dtype == np.float32 else None
        found += offset
        if size is not None:
            power = _POWERS.take(size.view(np.int64) >> 52)
            with np.errstate(all="ignore"):
                rounded = np.rint(found * power) / power + 0.0
                values[block] = np.where(np.abs(found - rounded) <= 1.3e-7 * size, rounded, found)

    in_threads(restore, blocks(len(x), x.shape[1], 1 << 15), x.size)
    return values


def moments(values: Array, rows: Array) -> tuple[Array, Array, Array]:
    """Each column's mean, standard deviation and number of values over `rows`, skipping gaps.

    Sums are taken in float64 about a first estimate of the mean, so a large offset costs no precision.
    """
    head = values[rows[:: max(1, len(rows) // 64)]].astype(np.float64)
    origin = np.fmax.reduce(head) / 2 + np.fmin.reduce(head) / 2
    origin[np.isnan(origin)] = 0

    def sums(block: slice) -> Array:
        moved = values.take(rows[block], axis=0).astype(np.float64, copy=False)
        moved -= origin
        count, total = np.full(len(origin), len(moved)), moved.sum(axis=0)
        if np.isnan(total).any():
            gaps = np.isnan(moved)
            moved[gaps] = 0
            count, total = count - gaps.sum(axis=0), moved.sum(axis=0)
        return np.array([count, total, np.einsum("ij,ij->j", moved, moved)])

    count, total, squares = np.sum(in_threads(sums, blocks(len(rows), len(origin)), len(rows) * len(origin)), axis=0)
    if not np.isfinite(squares).all():
        raise InputError("The data holds numbers too large to square. Rescale them, or take logarithms.")
    mean, square = total / np.maximum(count, 1), squares / np.maximum(count, 1)
    return origin + mean, np.sqrt(np.maximum(square - mean**2, 0)), count


def value_range(values: Array, rows: Array) -> tuple[list[float], list[float]]:
    """The least and the greatest value of each column over `rows`, or 0 if it has none."""
    pieces = [np.array(extremes(values.take(rows[block], axis=0))) for block in blocks(len(rows), values.shape[1])]
    low, high = np.nan_to_num(np.array(extremes(np.concatenate(pieces)), np.float64))
    return low.tolist(), high.tolist()


@stored("offset scale fill flagged scaling low high")
@dataclass
class Numbers(Field):
    """(value - offset) / scale, with gaps filled by the mean and, for the `flagged` columns, marked."""

    offset: list[float]
    scale: list[float]
    fill: list[float]
    flagged: list[int]
    scaling: str = "standard"
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    """The training range, which format 1 did not store."""

    def __post_init__(self) -> None:
        require_within("flagged", self.flagged, 0, len(self.offset))

    @classmethod
    def fit(cls, names: list[str], values: Array, rows: Array, scaling: str, flags: bool) -> Numbers:
        """`scaling` is a value of `data.normalize`, or "unit" or "counts"."""
        mean, spread, count = moments(values, rows)
        low, high = value_range(values, rows)
        offset, scale = mean, spread
        if scaling == "unit":
            offset, scale = np.array(low), np.subtract(high, low)
            if offset.min() >= 0 and (offset + scale).max() <= 1:
                offset, scale = np.zeros_like(mean), np.ones_like(mean)
        if scaling in ("none", "counts"):
            offset = np.zeros_like(mean)
        if scaling in ("none", "counts", "centre"):
            scale = np.ones_like(mean)
        scale = np.where(scale > 1e-14 * np.abs(mean), scale, 1.0)
        fill = np.zeros_like(mean) if scaling == "counts" else mean
        flagged = np.flatnonzero(count < len(rows)).tolist() if flags else []
        return cls(names, offset.tolist(), scale.tolist(), fill.tolist(), flagged, scaling, low, high)

    def check(self, values: Array) -> Iterator[Novelty]:
        yield from super().check(values)
        if self.scaling != "counts":  # A longer document has larger counts.
            yield from far_numbers(self.names, values, self.low, self.high)

    @cached_property
    def _terms(self) -> Array:
        return np.array([self.offset, self.scale, self.fill])

    @property
    def width(self) -> int:
        return len(self.offset) + len(self.flagged)

    def encode(self, values: Array) -> Coded:
        offset, scale, fill = self._terms
        x = values - offset
        x /= scale
        gaps, peak = None, max(x.max(), -x.min())
        if np.isnan(peak):
            gaps = np.isnan(x)
            np.copyto(x, (fill - offset) / scale, where=gaps)
            peak = max(x.max(), -x.min())
        if self.scaling == "counts":
            self.refuse(values, (x < 0) | (x > np.floor(x)), "this model takes counts")
        if self.scaling == "unit":
            x.clip(0, 1, out=x)
        elif peak > _LARGEST:
            self.refuse(values, np.abs(x) > _LARGEST, "that is too large for the model as data.normalize scales it")
        if not self.flagged:
            return x, gaps
        flags = np.zeros((len(x), len(self.flagged))) if gaps is None else gaps[:, self.flagged]
        return np.hstack([x, flags]), None if gaps is None else np.pad(gaps, ((0, 0), (0, flags.shape[1])))

    def decode(self, x: Array) -> Array:
        offset, scale, _ = self._terms
        values = unscale(x[:, : len(offset)], offset, scale)
        return values.astype(np.int64) if self.scaling == "counts" and not (values % 1).any() else values

    def feature_names(self) -> list[str]:
        return [*self.names, *(f"{self.names[column]} missing" for column in self.flagged if self.names)]

    def bits(self) -> range:
        return range(len(self.offset), self.width)

    def log_jacobian(self) -> float:
        return -float(np.log(self.scale).sum())


@stored("size black white dtype binarize seed mean")
@dataclass
class Pixels(Field):
    """Pictures in [0, 1], or as bits."""

    size: int
    black: float
    white: float
    dtype: str
    binarize: str = ""
    seed: int = 0
    mean: list[float] | None = None
    """Subtracted last, if the pictures are centred."""

    @classmethod
    def fit(cls, names: list[str], values: Array, rows: Array, binarize: str, seed: int) -> Pixels:
        darkest = float(np.fmin.reduce(np.fmin.reduce(values, axis=1)[rows]))
        lightest = float(np.fmax.reduce(np.fmax.reduce(values, axis=1)[rows]))
        black = 0.0 if darkest >= 0 else min(darkest, -1.0)
        dim = black == 0 and 0 < lightest < 0.25  # Such as a 12-bit camera's pictures in a 16-bit file.
        white = 255.0 if 32 < lightest <= 255 else lightest if dim else max(1.0, lightest)
        return cls(names, values.shape[1], black, white, values.dtype.name, binarize, seed)

    def centre(self, values: Array, rows: Array) -> None:
        self.mean = ((moments(values, rows)[0] - self.black) / (self.white - self.black)).tolist()

    def check(self, values: Array) -> Iterator[Novelty]:
        """A picture counts once, by its pixel that is farthest from mid-grey."""
        pixels = self.in_range(values)
        darkest: Array = np.fmin.reduce(pixels, axis=1)
        lightest: Array = np.fmax.reduce(pixels, axis=1)
        farthest = np.where(np.greater(self.black - darkest, lightest - self.white), darkest, lightest)
        yield from empty_numbers(["picture"], pixels.max(axis=1, keepdims=True))
        yield from far_numbers(["picture"], farthest[:, None], [self.black], [self.white])

    def in_range(self, values: Array) -> Array:
        """New pictures on the training scale: 0 to 1 and 0 to 255 are both in common use."""
        darkest, lightest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
        if self.black == 0 and darkest >= 0:
            if self.white > 2 and 0 < lightest <= 1:
                return values * np.float32(self.white)
            if self.white == 1 and 32 < lightest <= 255:
                return values / np.float32(255)
        return values

    def keeps(self, values: Array) -> bool:
        plain = (self.black, self.white, self.binarize, self.mean) == (0, 1, "", None)
        return plain and bool(values.min() >= 0 and values.max() <= 1)

    @property
    def width(self) -> int:
        return self.size

    def encode(self, values: Array) -> Coded:
        gaps = None
        if values.dtype.kind == "f" and np.isnan(values.max()):
            gaps = np.isnan(values)
            values = np.where(gaps, self.black, values)
        if self.binarize == "threshold":
            return values > (self.black + self.white) / 2, gaps
        x = np.subtract(values, self.black, dtype=np.float64)
        x /= self.white - self.black
        if self.binarize:  # Seeded by the pictures themselves, so the same file always gives the same bits.
            rng = np.random.default_rng([self.seed, zlib.crc32(np.ascontiguousarray(values).data)])
            return rng.random(x.shape, np.float32) < x, gaps
        return x - self.mean if self.mean else x, gaps

    def decode(self, x: Array) -> Array:
        values: Array = (x + self.mean if self.mean else x) * (self.white - self.black)
        values += self.black
        if np.dtype(self.dtype).kind != "f":
            np.rint(values.clip(self.black, self.white, out=values), out=values)
        return values.astype(self.dtype, copy=False)

    def log_jacobian(self) -> float:
        return 0.0 if self.binarize else -self.size * float(np.log(self.white - self.black))


@stored("off on fill dtype")
@dataclass
class Bits(Field):
    """Columns that take two values, such as 0 and 1, or -1 and 1."""

    off: float
    on: float
    fill: list[bool]
    dtype: str

    @classmethod
    def fit(cls, names: list[str], values: Array, rows: Array, levels: Array) -> Bits:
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
class States(Field):
    """Columns over one alphabet of whole numbers or letters, each as a one-hot group."""

    levels: list[Any]
    fill: list[int]
    dtype: str

    def __post_init__(self) -> None:
        require_within("fill", self.fill, 0, len(self.levels))

    @classmethod
    def fit(cls, names: list[str], values: Array, rows: Array, levels: Array) -> States:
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
class Categories(Field):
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
    def fit(cls, name: str, labels: Labels, rows: Array, *, pairs: bool, flags: bool) -> Categories:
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
