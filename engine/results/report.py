"""How good predictions are: with an interval, and beside the trivial baseline."""

import math
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Encoding, Split
from reverie.engine.data.outcome import TRAINING_MEAN, Outcome, places_of
from reverie.engine.data.wording import spell
from reverie.engine.intervals import Z95, effective_rows, loss_interval, missed_by, paired_test, share_interval


def has_target(y: Array, encoding: Encoding) -> Array:
    return np.asarray(y >= 0 if encoding.classes else np.isfinite(y.reshape(len(y), -1)).all(1))


def trivial_answer(train: Split, encoding: Encoding) -> Any:
    """The commonest label or the mean targets of the training split, as the user would write them."""
    if train.y is None or not encoding.outputs:
        return None
    known = has_target(train.y, encoding)
    y = train.y[known]
    weights = None if train.weight is None else train.weight[known]
    if not len(y) or y.ndim > (1 if encoding.classes else 2):
        return None
    if encoding.classes:
        return spell(encoding.classes[np.bincount(y, weights).argmax()])
    return encoding.restore_target(np.average(y.reshape(len(y), -1), 0, weights)[None]).ravel().tolist()


def brief_report(outcome: Outcome, split: str, trivial: Any) -> dict[str, Any]:
    """The main metric, its interval and the baseline. Empty if no row has a target."""
    outcome = outcome.rows(outcome.measurable)
    if not len(outcome.value) or (trivial is None and not outcome.baselines):
        return {}
    describe = _classification if outcome.classes else _regression
    return {"part": split, "rows": len(outcome.value)} | describe(outcome, trivial)


def report(outcome: Outcome, split: str, trivial: Any) -> dict[str, Any]:
    """The brief report and, for classes, the AUC, the confusion matrix and each class's recall."""
    brief = brief_report(outcome, split, trivial)
    return brief | _by_class(outcome.rows(outcome.measurable)) if brief and outcome.classes else brief


def rmse_interval(outcome: Outcome, trained: Outcome | None = None) -> list[float]:
    """The errors on the `trained` rows are too small on the whole, but they show any large ones that these lack."""
    errors = outcome.errors()
    missed = 0.0 if trained is None else missed_by(errors, trained.errors(), trained.weights)
    return [math.sqrt(end) for end in loss_interval(*outcome.by_case(errors), missed)]


def _by_class(outcome: Outcome) -> dict[str, Any]:
    truth, weights, count = outcome.truth, outcome.weights, len(outcome.classes)
    assert truth is not None
    chosen = outcome.value.argmax(1)
    totals = np.bincount(truth, weights, count)
    right = np.bincount(truth, weights * (chosen == truth), count)
    present = np.flatnonzero(totals)
    areas = [_area_under_roc(outcome.value[:, c], truth == c, weights) for c in present] if len(present) > 1 else []
    return {
        "auc": float(np.mean(areas)) if areas else None,
        "classes": [str(label) for label in outcome.classes],
        "confusion": np.bincount(truth * count + chosen, minlength=count**2).reshape(count, count).tolist(),
        "recall": {str(outcome.classes[c]): float(right[c] / totals[c]) for c in present},
    }


def _classification(outcome: Outcome, commonest: str) -> dict[str, Any]:
    accuracy = float(np.average(~outcome.errors(), weights=outcome.weights))
    (always,) = places_of([commonest], outcome.classes)
    return {
        "metric": "accuracy",
        "value": accuracy,
        "interval": share_interval(accuracy, _independent_rows(outcome, accuracy)),
        "baseline": float(np.average(outcome.truth == always, weights=outcome.weights)),
        "baseline_answer": f"always {commonest}",
    }


def _independent_rows(outcome: Outcome, accuracy: float) -> float:
    """How many would tell as much. The more a group's rows are right or wrong together, the more they count as one."""
    rows = effective_rows(outcome.weights)
    if outcome.group is None:
        return rows
    errors, weights = outcome.by_case(outcome.errors())
    low, high = paired_test(errors, weights).interval
    cases = effective_rows(weights)
    if high == low:
        return cases
    return min(rows, max(cases, accuracy * (1 - accuracy) * (2 * Z95 / (high - low)) ** 2))


def _regression(outcome: Outcome, means: list[float] | None) -> dict[str, Any]:
    """Of several trivial models, the one that does best on these rows is the baseline."""

    def rmse(predicted: Any) -> float:
        return math.sqrt(np.average(np.square(outcome.truth - predicted).mean(1), weights=outcome.weights))

    baselines = {name: rmse(values) for name, values in outcome.baselines.items()} or {TRAINING_MEAN: rmse(means)}
    best = min(baselines, key=baselines.__getitem__)
    return {
        "metric": "rmse",
        "value": rmse(outcome.value),
        "interval": rmse_interval(outcome),
        "baseline": baselines[best],
        "baseline_answer": best,
    }


def _area_under_roc(scores: Array, positive: Array, weights: Array) -> float:
    """The probability that a positive row outscores a negative one, a tie counting half."""
    _, level = np.unique(scores, return_inverse=True)
    yes, no = np.bincount(level, weights * positive), np.bincount(level, weights * ~positive)
    return float(yes @ (no.cumsum() - no / 2) / (yes.sum() * no.sum()))
