"""Level shifts: where a series moves to a new level, and stays there. The values must not hold NaN."""

import numpy as np

from reverie.engine.arrays import Array

_SHORTEST = 3
"""Values at a new level that show it to be no outlier."""
_FEWEST_BLOCKS = 8
_WINDOW = 7
_SMALLEST_SHIFT = 6
"""As a multiple of the mean change from one step to the next."""
_MOST_SHIFTS = 4
"""More than this are how the series behaves, and are left for the model to learn."""


def recent_level_shift(values: Array) -> int:
    """About how many of the last values lie at a level far from any before; 0 if none do."""
    last = values[-_SHORTEST:]
    found = 0
    length = _SHORTEST
    while (count := len(values) // length) >= _FEWEST_BLOCKS + 2:
        levels = np.median(values[-count * length :].reshape(count, length), axis=1)
        old, new = np.median(levels[:-2]), levels[-1]  # The shift may have begun in the last block but one.
        variation = max(np.abs(levels[:-2] - old).max(), values[: -2 * length].std())
        if abs(new - old) > 2 * variation and (np.abs(last - new) < np.abs(last - old)).all():
            found = length
        length *= 2
    return found


def find_level_shifts(values: Array) -> dict[int, float]:
    """The size of each abrupt level shift, by the step of the first value at the new level."""
    if len(values) < 2 * _WINDOW:
        return {}
    drift = np.median(np.diff(values))
    changes = np.diff(values) - drift
    level = values - drift * np.arange(len(values))
    mean_change = np.abs(changes).mean() + 1e-12 * np.abs(values).max()  # Rounding is no change.
    steps = np.flatnonzero(np.abs(changes) > _SMALLEST_SHIFT * mean_change) + 1
    steps = steps[(steps >= _SHORTEST) & (steps <= len(values) - _SHORTEST)]
    found = {}
    for step in steps.tolist():
        before, after = level[max(0, step - _WINDOW) : step], level[step : step + _WINDOW]
        if (np.median(after) - np.median(before)) / changes[step - 1] > 0.5:
            found[step] = float(changes[step - 1])
        if len(found) > _MOST_SHIFTS:
            return {}
    return found
