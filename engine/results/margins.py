"""95% intervals for real predictions, from the errors on validation rows (split conformal prediction).

Errors often grow with the prediction, as those of prices do. So each error is first divided by the typical one among
predictions of its size, and the margin is that typical error times the 95% quantile of the ratios.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.outcome import Outcome
from reverie.engine.intervals import student_95

Margins = Sequence[Mapping[str, list[float]]]
"""For each target: a few rising values of the "prediction", and the "margin" on either side of each."""

_LEVEL = 0.95
_BIN_ROWS = 40
_MOST_BINS = 8


def fit_margins(validation: Outcome) -> Margins:
    """There are none for classes, or for a model that gives intervals of its own."""
    if validation.classes or validation.lower is not None or validation.truth is None:
        return []
    rows = validation.rows(validation.measurable)
    errors = np.abs(rows.value - rows.truth)
    return [_fit(*each) for each in zip(rows.value.T, errors.T, strict=True)] if len(errors) > 1 else []


def with_intervals(outcome: Outcome, margins: Margins) -> Outcome:
    if not margins:
        return outcome
    by_target = zip(outcome.value.T, margins, strict=True)
    margin = np.column_stack([np.interp(values, each["prediction"], each["margin"]) for values, each in by_target])
    return replace(outcome, lower=outcome.value - margin, upper=outcome.value + margin)


def _fit(predictions: Array, errors: Array) -> dict[str, list[float]]:
    count = min(max(len(errors) // _BIN_ROWS, 1), _MOST_BINS)
    edges = np.quantile(predictions, np.arange(1, count) / count)
    _, bins, sizes = np.unique(np.searchsorted(edges, predictions), return_inverse=True, return_counts=True)
    centres, means = (np.bincount(bins, values) / sizes for values in (predictions, errors))
    typical = means + 0.05 * errors.mean() + np.finfo(float).tiny
    # A new row's error is no part of its own yardstick, so neither may these be.
    own_share = np.choose(bins, [np.interp(predictions, centres, alone) for alone in np.eye(len(centres))])
    own_part = own_share * (errors - means[bins]) / np.maximum(sizes[bins] - 1, 1) if len(centres) > 1 else 0
    yardsticks = np.maximum(np.interp(predictions, centres, typical) - own_part, typical.min() / 20)
    return {"prediction": centres.tolist(), "margin": (_bound(errors / yardsticks) * typical).tolist()}


def _bound(sizes: Array) -> float:
    """What one more such size stays below with probability 0.95."""
    bound = float(np.quantile(sizes, _LEVEL, method="weibull"))
    if len(sizes) * (1 - _LEVEL) >= 2:
        return bound
    # So few say little of the tail, and it is taken to be no lighter than a Gaussian's.
    return max(bound, student_95(len(sizes)) * float(np.sqrt(np.square(sizes).mean())))
