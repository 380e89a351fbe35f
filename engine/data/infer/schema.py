"""What was inferred about a source, and its rows as they are parsed by that."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.labels import Labels
from reverie.engine.data.read.base import Hints
from reverie.engine.settings.data import Role
from reverie.engine.stored import stored

if TYPE_CHECKING:
    from reverie.engine.data.infer.alignment import Alignment
    from reverie.engine.data.infer.column import Column
    from reverie.engine.data.read.table import RawTable

ALL_COLUMNS = ""
"""The name under which an array's columns are held, all together."""
MOST_CATEGORIES = 256
MOST_STATES = 32
MOST_NUMBERED_CLASSES = 20
MNIST_PIXELS = 784
PIXEL_RANGE = (-1, 255)
"""Flat rows are taken for pictures only if they have MNIST's width, and no value outside this range."""


@dataclass(frozen=True)
class Texts:
    """A column of documents."""

    documents: Sequence[str]

    def __len__(self) -> int:
        return len(self.documents)

    def __getitem__(self, rows: slice | Array) -> Texts:
        return Texts(self.documents[rows] if isinstance(rows, slice) else [self.documents[row] for row in rows])


@dataclass
class ParsedRows:
    """Rows that are ready to be split and encoded."""

    count: int
    inputs: dict[str, Any]
    """By column: numbers or dates [rows, columns], `Labels` or `Texts`."""
    target: Labels | Array | None = None
    weight: Array | None = None
    keys: dict[str, Array] = field(default_factory=dict)
    """As in `Split`."""
    notes: list[str] = field(default_factory=list)
    table: RawTable | None = None
    columns: Sequence[Column] = ()
    """If the rows are a table's, its cells and how they were parsed."""
    alignment: Alignment | None = None


@stored("picture targets classify weight missing outliers")
@dataclass
class Schema(ABC):
    picture: list[int]
    targets: list[str]
    classify: bool
    weight: str
    missing: list[str]
    outliers: list[int] = field(default_factory=list, kw_only=True)
    """The rows of the training source that were left out for holding one."""

    @abstractmethod
    def read(self, source: Any) -> ParsedRows:
        """Parse new data as the training data was parsed."""

    @abstractmethod
    def hints(self) -> Hints:
        """What a reader should know of new data."""

    def roles(self) -> dict[str, Role]:
        return {}

    def levels(self) -> Array | None:
        """The values that every input can take, if they are known without looking at the data."""
        return None

    def input_names(self) -> list[str]:
        return []


def are_classes(values: Array, *, numbered: bool = False, wanted: bool = False) -> bool:
    """Whether a numeric target names classes: two values, or a few whole numbers that each recur.

    With `numbered`, any number of classes is taken if they run from 0 with none left out. With `wanted`,
    the model can only classify, so any whole numbers will do.
    """
    values = values[~np.isnan(values)]
    if (values[:1000] % 1).any() and len(np.unique(values[:1000])) > 2:  # This spares sorting them all.
        return False
    distinct = np.unique(values)
    if len(distinct) <= 2 or (distinct % 1).any():
        return len(distinct) <= 2
    from_zero = numbered and distinct[0] == 0 and distinct[-1] == len(distinct) - 1
    few = len(distinct) <= MOST_NUMBERED_CLASSES
    recur = 2 * len(distinct) <= len(values)
    return bool(wanted or (few and from_zero) or ((few or from_zero) and recur))


def labelled(target: Labels | Array) -> Array:
    """Which rows have a target."""
    return np.asarray(target.codes >= 0 if isinstance(target, Labels) else ~np.isnan(target).any(axis=1))
