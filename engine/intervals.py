"""95% intervals for the mean of a weighted sample."""

import math
from dataclasses import dataclass

import numpy as np

from reverie.engine.arrays import Array

Z95 = 1.959964
"""Standard deviations in a 95% interval."""


def effective_rows(weights: Array) -> float:
    return float(weights.sum() ** 2 / np.square(weights).sum())


def share_interval(share: float, rows: float) -> list[float]:
    """Wilson's interval, which stays sensible near 0 and 1."""
    pull = Z95**2 / rows
    margin = Z95 * math.sqrt(share * (1 - share) / rows + pull / (4 * rows))
    return [min(1.0, max(0.0, (share + pull / 2 + side * margin) / (1 + pull))) for side in (-1, 1)]


def loss_interval(losses: Array, weights: Array, missed: float = 0.0) -> list[float]:
    """For values that cannot be negative, and whose mean may rest on a few large ones, as with squared errors.

    A sample that happens to lack those has a small mean and a small variance too, so a symmetric interval falls short.
    This is Fay and Feuer's (1997) gamma interval, whose upper end allows for one more row as large as the largest.
    Here that row is larger still where the sample is small and its tail is heavier than that of squared Gaussians.
    That end also allows for `missed`, which is what larger losses than the sample's are known to add to a mean.
    """
    mean = float(np.average(losses, weights=weights))
    if not mean:
        return [0.0, 0.0]
    rows = effective_rows(weights)
    shares = weights / weights.sum()
    relative = losses / mean
    sample_variance = float(np.square(shares * (relative - 1)).sum())
    # Squared Gaussians have a relative variance of 2. A few rows say little of theirs, so one such row is added.
    variance = sample_variance + 2 / rows**2
    heaviness = (rows * sample_variance / 2) ** 3
    unseen = float((shares * relative).max()) * max(1.0, min(heaviness, 50 / math.sqrt(rows)))
    unseen = max(unseen, missed / mean / 2)  # It counts in the variance too, so the upper end rises by over twice this.
    return [mean * _gamma_quantile(1.0, variance, -Z95), mean * _gamma_quantile(1 + unseen, variance + unseen**2, Z95)]


def missed_by(sample: Array, others: Array, weights: Array) -> float:
    """What those of the `others` that are larger in size than any in the sample add to their mean size."""
    sizes = np.abs(others)
    return float(np.average(sizes * (sizes > np.abs(sample).max()), weights=weights)) if len(sizes) else 0.0


def _gamma_quantile(mean: float, variance: float, z: float) -> float:
    """Wilson and Hilferty's approximation: the cube root of a gamma variable is nearly Gaussian."""
    root_variance = variance / (9 * mean**2)
    return mean * max(0.0, 1 - root_variance + z * math.sqrt(root_variance)) ** 3


@dataclass(frozen=True)
class Difference:
    mean: float
    interval: list[float]
    p_value: float
    """The probability of a mean this far from 0, were there no real difference."""


def student_95(freedom: float) -> float:
    """The size that Student's t stays within 95% of the time, by the approximation in `paired_test`."""
    return math.sqrt(freedom * math.expm1(Z95**2 / (freedom - 0.5)))


def paired_test(differences: Array, weights: Array, missed: float = 0.0) -> Difference:
    """Student's t test, with fewer degrees of freedom where a few rows make most of the variance (Satterthwaite).

    With f degrees of freedom, the root of (f - 1/2) log(1 + t² / f) is nearly Gaussian.
    It allows for `missed`, which is what larger differences than these may add to the mean, either way.
    """
    mean = float(np.average(differences, weights=weights))
    squares = np.square(weights / weights.sum() * (differences - mean))
    rows = effective_rows(weights)
    if not squares.any():
        return Difference(mean, [mean, mean], float(mean == 0 or len(differences) == 1))
    error = math.sqrt(squares.sum() * rows / max(rows - 1, 1e-9))
    freedom = max(1.0, min(rows, 3 * effective_rows(squares / squares.max())) - 1)
    margin = missed + error * student_95(freedom)
    lead = max(0.0, abs(mean) - missed)
    z = math.sqrt((freedom - 0.5) * math.log1p((lead / error) ** 2 / freedom))
    return Difference(mean, [mean - margin, mean + margin], math.erfc(z / math.sqrt(2)))
