"""Tells a mistyped value or time from a real spike, level shift or pause."""

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.infer.outliers import find_outliers
from reverie.engine.data.series.business_hours import DAY

_FEWEST_VALUES = 12
_BEYOND_DOUBT = 100
"""A jump of this many times the largest other value is an outlier, even if it recurs."""
_MOST_OUTLYING_TIMES = 5


def outlying_steps(column: Array) -> Array:
    """The steps whose value is far from both of its neighbours, as no other is. NaN is a missing value.

    A spike is real if another is about as large, or if it is within five times the level around it.
    """
    steps = np.flatnonzero(~np.isnan(column))
    if len(steps) < _FEWEST_VALUES:
        return steps[:0]
    values = column[steps] / 8  # No sum or difference below can overflow.
    padded = np.concatenate([values[[4, 3]], values, values[[-4, -5]]])
    level = np.median([padded[:-4], padded[1:-3], padded[3:-1], padded[4:]], axis=0)
    residuals = values - level
    found = find_outliers(residuals)
    if not len(found):
        return found
    spikes = values[found]
    sizes = np.abs(residuals[found])
    jumps = np.minimum(np.abs(spikes - padded[found + 1]), np.abs(spikes - padded[found + 3]))
    alone = np.count_nonzero((sizes[:, None] / 3 < sizes) & (sizes / 3 < sizes[:, None]), axis=1) == 1
    out_of_scale = (jumps > 4 * np.minimum(np.abs(spikes), np.abs(level[found]))) & (spikes != 0)
    beyond_doubt = jumps / _BEYOND_DOUBT > np.abs(np.delete(values, found)).max()
    outliers: Array = steps[found[(jumps > sizes / 2) & out_of_scale & (alone | beyond_doubt)]]
    return outliers


def outlying_times(times: Array) -> Array:
    """Which times lie far before or after nearly all the rest, as a mistyped year does."""
    distinct = np.unique(times[~np.isnan(times)])
    if len(distinct) < _FEWEST_VALUES:
        return np.zeros(len(times), bool)
    few = int(np.clip(len(distinct) // 50, 1, _MOST_OUTLYING_TIMES))
    intervals = np.diff(distinct.astype(np.float64))
    inner = intervals[few:-few]
    usual = np.median(intervals)
    long = 300 * DAY if times.dtype.kind == "M" else 50 * usual
    far = np.flatnonzero(intervals > max(20 * usual, 5 * inner.max(), min(long, inner.sum())))
    first = far[far < few].max(initial=-1) + 1
    last = far[far >= few].min(initial=len(intervals))
    outlying: Array = (times < distinct[first]) | (times > distinct[last])
    return outlying
