"""Counts the values of new data that are unlike the training data: unseen, missing, or far outside its range."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.blockwise import extremes
from reverie.engine.data.wording import listed

UNSEEN, EMPTY, FAR = "unseen in training", "missing", "far outside the training range"
_MOST_COLUMNS = 12


class Novelty(NamedTuple):
    """The values of one column that are unlike training's in one way."""

    kind: str
    column: str
    rows: int
    example: str = ""


def novelties(
    kind: str, names: Sequence[str], marked: Array, example: Callable[[int, int], str] | None = None
) -> Iterator[Novelty]:
    """One for each column with a cell that is `marked` [rows, columns]. `example` describes one by row and column."""
    for column in np.flatnonzero(marked.any(axis=0)).tolist():
        cells = marked[:, column]
        name = repr(names[column]) if names else f"column {column + 1}"
        shown = example(int(cells.argmax()), column) if example else ""
        yield Novelty(kind, name, int(np.count_nonzero(cells)), shown)


def far_numbers(
    names: Sequence[str],
    values: Array,
    low: Sequence[float],
    high: Sequence[float],
    show: Callable[[float], str] = "{:.7g}".format,
) -> Iterator[Novelty]:
    """The numbers [rows, columns] that lie beyond the training range by more than its width, if it is known."""
    if not len(low):
        return
    width = np.subtract(high, low)
    floor, ceiling = low - width, high + width
    least, greatest = extremes(values)

    def example(row: int, column: int) -> str:
        return f"{show(values[row, column])} in row {row + 1:,}, against {show(low[column])} to {show(high[column])}"

    if (least < floor).any() or (greatest > ceiling).any():
        yield from novelties(FAR, names, (values < floor) | (values > ceiling), example)


def missing_numbers(names: Sequence[str], values: Array) -> Iterator[Novelty]:
    if values.dtype.kind == "f" and np.isnan(values.max()):
        yield from novelties(EMPTY, names, np.isnan(values))


def novelty_notes(found: Sequence[Novelty], rows: int, empty_is_routine: bool = False) -> list[str]:
    """A sentence for each kind, with the worst columns first."""
    notes = []
    for kind in (UNSEEN, EMPTY, FAR):
        own = sorted((each for each in found if each.kind == kind), key=lambda each: -each.rows)
        if own:
            note = f"Values that are {kind}: {listed([_counted(each, rows) for each in own], _MOST_COLUMNS)}."
            notes.append(note if kind == EMPTY and empty_is_routine else Caveat(note))
    return notes


def _counted(found: Novelty, rows: int) -> str:
    share = f"all {rows:,}" if found.rows == rows > 1 else f"{found.rows:,} of {rows:,}"
    example = f" (such as {found.example})" if found.example else ""
    return f"{share} in {found.column}{example}"
