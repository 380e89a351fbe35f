"""A model's main metric with a 95% interval, beside a trivial model's on the same rows."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.caveats import Verdict
from reverie.engine.data.dataset import Split
from reverie.engine.data.outcome import TRAINING_MEAN, Outcome
from reverie.engine.intervals import loss_interval, paired_test, share_interval
from reverie.engine.metrics import higher_is_better, main_metric
from reverie.engine.models.abilities import (
    HasBaseline,
    HasCategories,
    InfersStates,
    Lists,
    MeasuresInOrder,
    MeasuresSome,
    Predicts,
    PredictsInOrder,
    Scores,
)
from reverie.engine.models.base import EVALUATION, PIECE, Model
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.density.columns import log_jacobians
from reverie.engine.models.trivial import Independent, mean_of
from reverie.engine.results.answers import batch_of, outcome, takes_known
from reverie.engine.results.report import brief_report, rmse_interval

Describe = Callable[[Outcome, str, Any], dict[str, Any]]

_SAMPLE_ROWS = 500
"""Enough to tell how much a metric varies from row to row, where measuring a row may be slow."""
_LEAST_LEAD = 1e-3
"""In nats a feature. A smaller lead may come from rounding, or from an estimated normaliser."""


def baseline_report(
    model: Model[Any],
    name: str,
    split: Split,
    metrics: Mapping[str, float],
    trivial: Any,
    train: Split | None,
    describe: Describe = brief_report,
) -> dict[str, Any]:
    """Empty where the model has no trivial counterpart, or that needs the `train` split and there is none.

    `metrics` are the model's on the split, and `describe` reports on its predictions if it makes any.
    """
    metric = main_metric(metrics, model.stages()[model.stage].objective)
    if not math.isfinite(metrics.get(metric, math.nan)):
        return {}
    if isinstance(model, MeasuresSome):
        split = split.rows(model.measured_rows(split))
    if predicts_a_target(model, trivial):
        report = _beside_trivial_answer(model, name, split, trivial, train, describe)
    elif isinstance(model, Lists):
        report = {"part": name, "rows": len(split)} | _beside_popular(
            model.list_metrics(batch_of(model, split)), metric
        )
    elif isinstance(model, InfersStates):
        report = {"part": name, "rows": len(split), "metric": metric} | _beside_one_state(model, split)
    elif train is None:
        return {}
    else:
        with model.random.aside(EVALUATION):
            if metric == "log_likelihood":
                report = _beside_independent(model, metrics, train, split)
            elif isinstance(model, HasBaseline):
                report = _beside_mean_row(model, metric, metrics[metric], train, split)
            else:
                report = _beside_constant_steps(model, metric, metrics[metric], train, split)
        if report:
            report = {"part": name, "rows": len(split), "metric": metric, "value": metrics[metric]} | report
    if report and name == "train":  # An interval would promise this result on new rows.
        report["interval"] = None
    return report


def may_miss_errors(model: Model[Any], rows: int) -> bool:
    """Whether so few rows of a real target may lack large errors that the training rows show."""
    return isinstance(model, Predicts) and not model.coding.classes and rows < _SAMPLE_ROWS


def outcome_of_some(model: Model[Any], train: Split) -> Outcome:
    return outcome(model, _sample(train, 10 * _SAMPLE_ROWS))


def with_verdict(remarks: Sequence[str], report: Mapping[str, Any]) -> list[str]:
    """The remarks, with one verdict if the model is not clearly better than the baseline."""
    if not report:
        return list(remarks)
    value, baseline, interval = report["value"], report["baseline"], report["interval"]
    rival = f"the baseline ({report['baseline_answer']})"
    numbers = f"{report['metric']} {value:.4g} against {baseline:.4g}, on {report['rows']:,} {report['part']} rows"
    others = [remark for remark in remarks if not isinstance(remark, Verdict)]
    is_better = value > baseline if higher_is_better(report["metric"]) else value < baseline
    if not is_better:
        return [*others, Verdict(f"The model does no better than {rival}: {numbers}.")]
    has_own_verdict = len(others) < len(remarks)  # A series has, if it loses when it runs freely.
    if interval and interval[0] <= baseline <= interval[1] and not has_own_verdict:
        within = f"The baseline is within the model's 95% interval, {interval[0]:.4g} to {interval[1]:.4g}"
        return [*others, Verdict(f"The model may be no better than {rival}: {numbers}. {within}.")]
    return list(remarks)


def predicts_a_target(model: Model[Any], trivial: Any) -> bool:
    """A mixture predicts too, but clusters of its own."""
    by_rows = isinstance(model, Predicts) and trivial is not None and model.config.needs().target != "unused"
    return by_rows or isinstance(model, PredictsInOrder)


def row_metrics(model: Model[Any], split: Split) -> tuple[dict[str, Array], Array]:
    """The metrics that the model has for each row, any likelihood first, and the rows' weights."""
    if isinstance(model, MeasuresInOrder):
        return model.row_figures(split)
    pieces = []
    with model.random.aside(EVALUATION):
        for batch in batch_of(model, split).pieces(PIECE):
            metrics = {}
            if isinstance(model, Scores) and model.score_kind != "unnormalised":
                metrics["log_likelihood"] = model.score(batch.x) + model.coding.log_jacobian
            pieces.append(metrics | model.measure(batch))
    rows = {name: np.concatenate([to_array(piece[name]).ravel() for piece in pieces]) for name in pieces[0]}
    return rows, np.ones(len(split)) if split.weight is None else split.weight


def _beside_trivial_answer(
    model: Model[Any], name: str, split: Split, trivial: Any, train: Split | None, describe: Describe
) -> dict[str, Any]:
    tested = outcome(model, split)
    report = describe(tested, name, trivial)
    if report and train and may_miss_errors(model, len(split)):
        trained = outcome_of_some(model, train)
        report["interval"] = rmse_interval(tested.rows(tested.measurable), trained.rows(trained.measurable))
    return report


def _beside_independent(model: Model[Any], metrics: Mapping[str, float], train: Split, split: Split) -> dict[str, Any]:
    """The interval is that of the lead over the baseline, since a rare row is unlikely under both."""
    if not isinstance(model, Scores):
        return {}
    trivial = _independent_scores(model, batch_of(model, train))
    value = metrics["log_likelihood"]
    some = _sample(split)
    rows, weights = row_metrics(model, some)
    leads = rows["log_likelihood"] - to_array(trivial(batch_of(model, some)))
    low, high = paired_test(leads, weights).interval
    margin = (high - low) / 2 * math.sqrt(len(some) / len(split))
    margin += max(metrics.get("log_likelihood_upper", value) - value, _LEAST_LEAD * model.coding.features)
    return {
        "interval": [value - margin, value + margin] if math.isfinite(margin) else None,
        "paired": True,
        "baseline": float(mean_of(trivial, batch_of(model, split))),
        "baseline_answer": "independent features",
    }


def _independent_scores(model: Model[Any], train: Batch) -> Callable[[Batch], Tensor]:
    """In the model's terms: a density if it takes only real values, and summing out missing values if it does."""
    encoding = model.coding
    trivial = Independent(train, encoding, discrete=model.config.needs().inputs != ("real",))
    sums_out_missing = isinstance(model, Scores) and takes_known(model.score)

    def scores(rows: Batch) -> Tensor:
        terms = trivial.log_densities(rows.x)
        if rows.known is not None and sums_out_missing:
            # A density is converted to the user's units only where there is a value.
            terms = torch.where(rows.known, terms, -terms.new_tensor(log_jacobians(encoding)))
        if isinstance(model, HasCategories):
            features, log_p = model.independent_categories(rows)
            return terms.index_fill(1, features, 0).sum(1) + log_p + encoding.log_jacobian
        return terms.sum(1) + encoding.log_jacobian

    return scores


def _beside_popular(by_user: Mapping[str, Tensor], metric: str) -> dict[str, Any]:
    own, popular = to_array(by_user[metric]), to_array(by_user[f"popular_{metric}"])
    lead = paired_test(own - popular, np.ones(len(own)))
    return {
        "metric": metric,
        "value": float(own.mean()),
        "interval": [float(popular.mean() + end) for end in lead.interval],
        "paired": True,
        "baseline": float(popular.mean()),
        "baseline_answer": "the most popular items",
    }


def _beside_one_state(model: InfersStates, split: Split) -> dict[str, Any]:
    blocks, sizes = model.row_figures(split)
    own, trivial = blocks["log_likelihood"], blocks["one_state_log_likelihood"]
    baseline = float(np.average(trivial, weights=sizes))
    return {
        "value": float(np.average(own, weights=sizes)),
        "interval": [baseline + end for end in paired_test(own - trivial, sizes).interval],
        "paired": True,
        "baseline": baseline,
        "baseline_answer": "one state",
    }


def _beside_mean_row(model: Model[Any], metric: str, value: float, train: Split, split: Split) -> dict[str, Any]:
    assert isinstance(model, HasBaseline)
    return {
        "interval": _loss_interval(model, metric, value, split),
        "baseline": float(model.mean_row_metric(batch_of(model, train), batch_of(model, split))),
        "baseline_answer": model.coding.mean_row,
    }


def _beside_constant_steps(model: Model[Any], metric: str, value: float, train: Split, split: Split) -> dict[str, Any]:
    """For sequences with a target at every step. A text's is its next character."""
    if not isinstance(model, MeasuresInOrder):
        return {}
    seen, given = (train.x, split.x[1:]) if split.y is None or train.y is None else (train.y, split.y)
    if metric == "accuracy":
        commonest = np.bincount(seen[seen >= 0]).argmax()
        return {
            "interval": share_interval(value, len(split)),
            "baseline": float(np.mean(given[given >= 0] == commonest)),
            "baseline_answer": f"always the commonest {'character' if split.y is None else 'class'}",
        }
    errors = (given - np.nanmean(seen, (0, 1))) * model.coding.target_scale
    squares = _loss_interval(model, "squared_error", value**2, split)
    return {
        "interval": squares and [math.sqrt(end) for end in squares],
        "baseline": math.sqrt(np.nanmean(np.square(errors))),
        "baseline_answer": TRAINING_MEAN,
    }


def _loss_interval(model: Model[Any], name: str, value: float, split: Split) -> list[float] | None:
    """Around `value`, for the metric with this name. None for a metric of the whole split, which rows do not have."""
    some = _sample(split)
    rows, weights = row_metrics(model, some)
    mean = float(np.average(rows[name], weights=weights)) if name in rows else 0.0
    if mean <= 0:
        return None
    narrowing = math.sqrt(len(some) / len(split))
    return [value * (1 + (end / mean - 1) * narrowing) for end in loss_interval(rows[name].astype(np.float64), weights)]


def _sample(split: Split, most: int = _SAMPLE_ROWS) -> Split:
    return split.rows(slice(0, None, math.ceil(len(split) / most)))
