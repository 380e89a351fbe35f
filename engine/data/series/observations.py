"""The rows of a series as its source gives them, before they are resampled."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.encode.novelty import Novelty
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.missing import blank_codes, spellings_for
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError


@dataclass
class Observations:
    name: str
    values: Array
    """[rows, columns] in float64, with NaN for a missing value. The target is the first column."""
    cell: Callable[[int, int | None], str]
    """Describes the cell at a row and a column, for a message. A column of None means the row's time."""
    times: Array | None = None
    """Numbers or datetime64[ms]."""
    keys: dict[str, Array] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    targets: list[int] = field(default_factory=lambda: [0])
    unseen: list[Novelty] = field(default_factory=list)
    """Categories that training did not have."""
    series: tuple[Array, list[list[str]]] | None = None
    """In a long table, the number of each row's series, and each series' labels."""
    rows: Array | None = None
    """If these are some of a source's rows, their numbers there."""

    def only(self, rows: Array, name: str) -> "Observations":
        def cell(row: int, column: int | None) -> str:
            return self.cell(int(rows[row]), column) if row < len(rows) else name

        times = None if self.times is None else self.times[rows]
        return Observations(name, self.values[rows], cell, times, targets=self.targets, rows=rows)

    def with_zeros_at(self, calendar: Array) -> "Observations":
        """With a row of zero targets at each of these times, from its first on, that has no row."""
        assert self.times is not None
        absent = np.setdiff1d(calendar[calendar > np.nanmin(self.times)], self.times)
        zeros = np.full((len(absent), self.values.shape[1]), np.nan)
        zeros[:, self.targets] = 0
        return replace(self, values=np.vstack([self.values, zeros]), times=np.append(self.times, absent))


def from_arrays(data: Arrays, target: int, missing: list[str]) -> Observations:
    """The columns of `y` and then of `x`, with column number `target` moved to the front."""
    arrays = [data.x] if data.y is None else [data.y, data.x]
    is_text = any(array.dtype.kind == "U" for array in arrays)
    if is_text or any(array.ndim > 2 for array in arrays):
        held = "text" if is_text else f"the shape {data.x.shape}"
        raise InputError(
            f"A series is numbers as [steps] or [steps, columns], but {data.name} has {held}. "
            "Many sequences are an .npz with x as [cases, steps, inputs] and their targets as y."
        )
    if data.y is None and len(data.x) == 1:
        arrays = [data.x.T]
    values = np.column_stack([blank_codes(array, missing) for array in arrays]).astype(np.float64)
    for number, column in enumerate(values.T, 1):
        codes = spellings_for(str(number), missing, lambda name: name if name.isdigit() else None)
        column[:] = blank_codes(column, codes)
    if np.isinf(values).any():
        raise InputError(f"In {data.name}, row {np.argwhere(np.isinf(values))[0, 0] + 1:,} is infinite.")
    order = sorted(range(values.shape[1]), key=lambda index: index != target)

    def cell(row: int, column: int | None) -> str:
        index = order[column or 0]
        return f"{data.name}, row {row + 1}, column {index + 1}: {spell(values[row, index])}"

    return Observations(data.name, values[:, order], cell, notes=list(data.notes))
