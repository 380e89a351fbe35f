"""Outliers: the few values in a column that lie so far from all the rest that they would decide its scale."""

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import extremes

_FEWEST_VALUES = 10
_LEAST_JUMP, _MOST_JUMP = 4, 30
_SAMPLE = 1000


def outlier_cells(values: Array, strictness: float = 1) -> Array:
    """The row and column [cells, 2] of each outlier among finite numbers [rows, columns]. NaN is a missing value."""
    cells = [(row, column) for column in _suspects(values) for row in find_outliers(values[:, column], strictness)]
    return np.array(cells, np.int64).reshape(-1, 2)


def find_outliers(column: Array, strictness: float = 1) -> Array:
    """The indices of the outliers in one column of finite numbers. NaN is a missing value.

    Values are ranked by their distance from the median. The farthest few are outliers if they are many times as far as
    the next one. The heavier the rest of the tail, the greater that jump must be. `strictness` multiplies it.
    """
    present = np.flatnonzero(~np.isnan(column))
    if len(present) < _FEWEST_VALUES:
        return present[:0]
    values = column[present].astype(np.float64) / 2  # The distance between any two halves is finite.
    distances = np.abs(values - np.quantile(values, 0.5, method="lower"))
    apart = distances[distances > 0]
    most = min(most_outliers(len(values)), len(apart) // 4)  # A rare flag has nothing to be compared with.
    if most < 1:
        return present[:0]
    tail = min(int(np.clip(len(values) // 10, 5, 20)), len(apart) - most - 1)
    farthest = -np.sort(np.partition(-apart, most + tail)[: most + tail + 1])
    mostly_one_value = 2 * len(apart) <= len(values)
    for count in np.flatnonzero(farthest[:most] / _LEAST_JUMP > farthest[1 : most + 1])[::-1] + 1:
        jump = _MOST_JUMP if mostly_one_value else _surprising_jump(farthest[count : count + tail + 1])
        jump = max(jump, _LEAST_JUMP * 50 / len(values))  # Fewer than 50 values say little of a tail.
        # The least distance allows for rounding, so that a 5 among counts of 1 and 2 is no great jump.
        if farthest[count - 1] / jump / strictness > farthest[count] + apart.min():
            return present[np.flatnonzero(distances > farthest[count])]
    return present[:0]


def most_outliers(values: int) -> int:
    """More than this are a group of their own, and no accident."""
    return min(1 + values // 50, 10 + values // 1000)


def _surprising_jump(tail: Array) -> float:
    """The ratio of the farthest value to the next that a Pareto tail exceeds once in 400 times (Hill, 1975)."""
    heaviness = np.log(tail[:-1]).mean() - np.log(tail[-1])
    return float(np.exp(np.clip(6 * heaviness, np.log(_LEAST_JUMP), np.log(_MOST_JUMP))))


def _suspects(values: Array) -> Array:
    """The columns whose extremes are far enough from a sample of rows to be worth ranking."""
    most = min(most_outliers(len(values)), 15)
    sample = np.sort(values[:: max(1, len(values) // _SAMPLE)].astype(np.float64), axis=0) / 2
    last = np.count_nonzero(~np.isnan(sample), axis=0) - 1
    inner = np.minimum(most, last // 2)
    columns = np.arange(values.shape[1])
    bottom, top = sample[inner, columns], sample[last - inner, columns]
    low, high = (np.asarray(end, np.float64) / 2 for end in extremes(values))
    return np.flatnonzero(np.maximum(high - top, bottom - low) > top - bottom)
