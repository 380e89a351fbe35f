"""What was inferred about a source, and its rows as parsed by that."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from reverie.engine.arrays import Array
from reverie.engine.data.labels import Labels
from reverie.engine.settings.data import Role
from reverie.engine.stored import stored

WHOLE = ""
"""The name under which an array's columns are held, all together."""


@dataclass
class Values:
    """Parsed rows, ready to be fitted or coded."""

    rows: int
    inputs: dict[str, Any]
    """By column: numbers [rows, columns], `Labels`, dates or texts."""
    target: Labels | Array | None = None
    weight: Array | None = None
    keys: dict[str, Array] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    lines: Array | None = None
    """Each row's line in its file."""


@stored("picture targets classify weight missing wild")
@dataclass
class Schema(ABC):
    """What was decided about a source. It is plain JSON."""

    picture: list[int]
    targets: list[str]
    classify: bool
    weight: str
    missing: list[str]
    wild: list[int] = field(default_factory=list, kw_only=True)
    """The rows of the training source that were left out for a wild value."""

    @abstractmethod
    def read(self, source: Any) -> Values:
        """Parse new data as the training data was parsed."""

    def roles(self) -> dict[str, Role]:
        return {}

    def input_names(self) -> list[str]:
        return []


@dataclass(frozen=True)
class Texts:
    """A column of documents."""

    documents: Sequence[str]

    def __len__(self) -> int:
        return len(self.documents)

    def __getitem__(self, rows: Any) -> Texts:
        return Texts(self.documents[rows])


MOST_LEVELS = 256


MOST_STATES = 32
