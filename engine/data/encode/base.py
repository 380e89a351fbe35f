"""What every encoder does: it turns one column of a table, or all the columns of an array, into features and back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.encode.novelty import Novelty, missing_numbers
from reverie.engine.data.infer.schema import ALL_COLUMNS
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.stored import stored

Features = tuple[Array, Array | None]
"""Features [rows, width], and which of them are imputed (None if none is)."""


@stored("names")
@dataclass
class Encoder(ABC):
    names: list[str]
    """The name of the table's column, or nothing for an array."""

    @property
    def column(self) -> str:
        """Its key in `ParsedRows.inputs`."""
        return self.names[0] if self.names else ALL_COLUMNS

    @property
    @abstractmethod
    def width(self) -> int: ...

    @abstractmethod
    def encode(self, values: Any) -> Features: ...

    @abstractmethod
    def decode(self, x: Array) -> Array:
        """[rows, columns] in the user's own labels and units."""

    def check(self, values: Any) -> Iterator[Novelty]:
        """What in new values is unlike the training data."""
        return missing_numbers(self.names, values)

    def on_training_scale(self, values: Any) -> Any:
        """This sees all the new rows together, before they are encoded block by block."""
        return values

    def leaves_unchanged(self, values: Array) -> bool:
        """Whether these rows are sure to be their own features."""
        return False

    def feature_names(self) -> list[str]:
        return self.names

    def one_hot_groups(self) -> list[tuple[int, int]]:
        return []

    def bits(self) -> range:
        """The features outside the one-hot groups that are only ever 0 or 1."""
        return range(0)

    def log_jacobian(self) -> float:
        return 0.0

    def refuse(self, values: Array, wrong: Array, expected: str) -> None:
        if wrong.any():
            row, column = np.argwhere(wrong)[0]
            where = repr(self.names[column]) if self.names else column + 1
            raise InputError(f"Column {where} holds {spell(values[row, column])}, but {expected}.")
