"""What every model trains on: encoded arrays in three splits, and the fitted encoding that made them."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from reverie.engine import stored
from reverie.engine.arrays import Array
from reverie.engine.data.origin import Origin
from reverie.engine.data.read.base import Hints
from reverie.engine.data.seen import SPLITS, SeenRows
from reverie.engine.errors import InputError
from reverie.engine.settings.data import Inputs, Needs, Role

SplitMethod = Literal["random", "group", "time"]


@dataclass(frozen=True)
class Split:
    """Encoded rows."""

    x: Array
    """[rows, features], contiguous. Pictures are flattened from `Encoding.picture`."""
    y: Array | None = None
    """Class numbers [rows] as int64 with -1 for no label, or scaled targets [rows, outputs]."""
    weight: Array | None = None
    """[rows], averaging 1."""
    known: Array | None = None
    """[rows, features], False where the value was missing and has been imputed. It is None if none was."""
    index: Array | None = None
    """[rows]: each row's index in its source."""
    keys: Mapping[str, Array] = field(default_factory=dict)
    """The id and date columns as written, which lead each CSV of results. Kept only by `Encoding.apply`."""
    notes: tuple[str, ...] = ()
    """What `Encoding.apply` had to settle, such as cells that it could not read, in sentences for the user."""
    identity: str = ""
    """For a held-out split, a hash of its source and row numbers: equal for runs measured on the same rows."""
    group: Array | None = None
    """[rows], in a split that was held out by groups: equal for rows that are one case, such as a patient's."""
    bounds: Array | None = None
    """[series + 1], if the rows are several series end to end: where each starts, and where the last stops."""

    def __len__(self) -> int:
        return len(self.x)

    def rows(self, chosen: Array | slice) -> Split:
        arrays = (self.y, self.weight, self.known, self.index, self.group)
        y, weight, known, index, group = (None if array is None else array[chosen] for array in arrays)
        if weight is not None and weight.any():
            weight = weight / weight.mean()
        return Split(self.x[chosen], y, weight, known, index, group=group)

    def by_split(self, splits: Array) -> dict[str, Split]:
        """Its rows under the names of their splits, as `SeenRows.splits_of` numbers them."""
        return {SPLITS[split]: self.rows(splits == split) for split in np.unique(splits)}

    def for_source_rows(self, values: Array) -> Array:
        """A value for each of its rows, as one for each row of its source."""
        return values


def require_within(name: str, stored: ArrayLike, least: ArrayLike, stop: ArrayLike) -> None:
    """Check indices from a checkpoint, as kernels follow them blindly, and NumPy counts negative ones from the end."""
    if not (np.greater_equal(stored, least) & np.less(stored, stop)).all():
        raise InputError(f"The checkpoint is damaged: its {name!r} holds a value that is out of range.")


class Site(NamedTuple):
    """A column that is in one of a few states."""

    name: str | int
    """Its number, from 1, if the columns have no names."""
    states: list[str]
    features: range
    """One for each state, except that a bit has none for its first."""


MOST_PICTURES = 10_000
"""The most pictures on one sheet."""


class Encoding(ABC):
    """Preprocessing fitted on the training rows. It is stored in every checkpoint."""

    layout: ClassVar[str]
    """Its name in a checkpoint."""
    is_prose: ClassVar[bool] = False
    """Whether its samples are text to be read."""
    mean_row: ClassVar[str] = "always the mean row"
    """What a report calls the model that always gives the mean training row."""
    inputs: Inputs
    """Which of the encodings that the model asked for was chosen."""
    features: int
    feature_names: tuple[str, ...] = ()
    """Empty for pictures and bare arrays."""
    picture: tuple[int, ...] | None = None
    """(height, width) or (height, width, 3), if rows are pictures."""
    mean_picture: Array = np.zeros(1, np.float32)
    """[features]: what centring took from each picture."""
    groups: tuple[tuple[int, int], ...] = ()
    """The start and stop of each one-hot group of features."""
    bits: tuple[int, ...] = ()
    """Among real or unit inputs, the features outside `groups` that are only ever 0 or 1."""
    words: tuple[int, ...] = ()
    """The features that are the words of a text."""
    column_features: Mapping[str, slice] = {}
    """The features of each input column of a table. Empty for pictures and bare arrays."""
    classes: tuple[Any, ...] = ()
    """The user's labels by class number. Empty for regression, or with no target."""
    outputs: int = 0
    """Classes, or real targets; 0 with no target."""
    target_names: tuple[str, ...] = ()
    target_scale: Array = np.ones(1)
    """[outputs]: the user's units in one encoded unit of each real target."""
    log_jacobian: float = 0.0
    """Add this to a log-density over encoded inputs to get one over the user's units."""
    columns: Mapping[str, Role]
    is_alignment: bool = False

    def pictures(self, x: Array) -> Array:
        """Encoded rows [..., features] as pictures from black (0) to white (1)."""
        assert self.picture
        shades: Array = x + self.mean_picture
        return shades.clip(0, 1, out=shades).reshape(*x.shape[:-1], *self.picture)

    @abstractmethod
    def apply(self, source: Any) -> Split:
        """Encode new data as in training, keeping every row in order. `y` is there if the target is.

        `x` may share the source's memory.
        """

    def sites(self) -> list[Site]:
        """The columns, if every one of them is a bit or a category."""
        return []

    def prompt(self, text: str) -> Split:
        """Encode the text that a sample is to continue."""
        return self.apply([text])

    def labels(self) -> dict[str, Array]:
        """What names the rows or columns of any model's weights, for an export."""
        return {}

    def hints(self) -> Hints | None:
        """How to read new data to train on, if the settings alone do not say."""
        return None

    def row_hashes(self, source: Any, needs: Needs) -> Array | None:
        """A hash for each row that `apply` gives, equal for the same case. None if its rows are not cases."""
        return None

    def group_ids(self, source: Any) -> Array | None:
        """A hash of each row's id, or 0 if it has none. None unless the run held out the groups of such a column."""
        return None

    @abstractmethod
    def restore_inputs(self, x: Array) -> Array | Mapping[str, Array]:
        """Encoded rows in the user's own labels and units: named columns for a table, otherwise an array."""

    @abstractmethod
    def restore_target(self, y: Array) -> Array:
        """Class numbers as the user's labels, or scaled targets in the user's units."""

    def dump(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """Everything that was fitted, as a JSON record and numeric arrays."""
        record = stored.dump(self)
        arrays = {key: value for key, value in record.items() if isinstance(value, np.ndarray)}
        return {key: value for key, value in record.items() if key not in arrays}, arrays

    @classmethod
    def restore(cls, record: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        """The inverse of `dump`."""
        return stored.load(cls, {**record, **arrays})


@dataclass(frozen=True)
class Dataset:
    train: Split
    validation: Split | None
    test: Split | None
    encoding: Encoding
    rows: int
    """Usable rows before splitting."""
    fingerprint: str
    """A hash of the data, the same on any machine."""
    notes: tuple[str, ...] = ()
    """What was decided and what was dropped, in sentences for the user."""
    split: SplitMethod = "random"
    """How a table's rows were held out. With time, the validation and then the test rows are the latest."""
    seen: SeenRows | None = None
    """The train and validation rows, if the encoding has `row_hashes`."""
    origin: Origin | None = None
    """The run whose encoding it has, and whose weights a model is to start from."""

    def splits(self) -> dict[str, Split]:
        named = {"train": self.train, "validation": self.validation, "test": self.test}
        return {name: split for name, split in named.items() if split is not None}
