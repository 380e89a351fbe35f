"""What every encoder does."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.encode.novelty import Novelty, empty_numbers
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.stored import stored

Coded = tuple[Array, Array | None]
"""Features [rows, width], and where they were filled in (None if nowhere)."""


@stored("names")
@dataclass
class Encoder(ABC):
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
