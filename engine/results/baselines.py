"""What a result is worth: its main metric with a 95% interval, beside the trivial model's on the same rows."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.caveats import Verdict
from reverie.engine.data.dataset import Split
from reverie.engine.data.outcome import TRAINING_MEAN, Outcome
from reverie.engine.intervals import loss_interval, paired_test, share_interval
from reverie.engine.models.abilities import (
    HasBaseline,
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
from reverie.engine.results.answers import minds_gaps, outcome
from reverie.engine.results.report import brief_report, rmse_interval
from reverie.engine.runs.summary import main_metric

_MAXIMIZED = ("accuracy", "log_likelihood")
_SPREAD_ROWS = 500
"""Enough to tell how much a figure varies from row to row, where measuring a row may be dear."""
_LEAST_LEAD = 1e-3
"""In nats a feature. A smaller lead may come from rounding, or from an estimated normaliser."""


def worth(
    model: Model[Any],
    name: str,
    part: Split,
    figures: Mapping[str, float],
    trivial: Any,
    train: Split | None,
    describe: Callable[[Outcome, str, Any], dict[str, Any]] = brief_report,
) -> dict[str, Any]:
    """Empty where the model has no trivial counterpart, or that needs the `train` part and there is none.

    `figures` are the model's on the part, and `describe` reports on its predictions if it makes any.
    """
    metric = main_metric(figures, model.stages()[model.stage].objective)
    if not math.isfinite(figures.get(metric, math.nan)):
        return {}
    if isinstance(model, MeasuresSome):
        part = part.rows(model.measured_rows(part))
    if predicts_a_target(model, trivial):
        tested = outcome(model, part)
        found = describe(tested, name, trivial)
        if found and train and may_miss_errors(model, len(part)):
            trained = outcome_of_some(model, train)
            found["interval"] = rmse_interval(tested.rows(tested.measurable), trained.rows(trained.measurable))
        return found
    if train is None:
        return {}
    with model.random.aside(EVALUATION):
        if metric == "log_likelihood":
            found = _beside_independent(model, figures, train, part)
        elif isinstance(model, HasBaseline):
            found = _beside_mean_row(model, metric, figures[metric], train, part)
        else:
            found = _beside_constant_steps(model, metric, figures[metric], train, part)
    return found and {"part": name, "rows": len(part), "metric": metric, "value": figures[metric]} | found


def may_miss_errors(model: Model[Any], rows: int) -> bool:
    """Whether so few rows of a real target may lack large errors that the training rows show."""
    return isinstance(model, Predicts) and not model.coding.classes and rows < _SPREAD_ROWS


def outcome_of_some(model: Model[Any], train: Split) -> Outcome:
    return outcome(model, _sample(train, 10 * _SPREAD_ROWS))


def verdicts(report: Mapping[str, Any]) -> list[Verdict]:
    """What to say of a model that is not clearly better than the baseline."""
    if not report:
        return []
    value, baseline, interval = report["value"], report["baseline"], report["interval"]
    rival = f"the baseline ({report['baseline_answer']})"
    figures = f"{report['metric']} {value:.4g} against {baseline:.4g}, on {report['rows']:,} {report['part']} rows"
    is_better = value > baseline if report["metric"] in _MAXIMIZED else value < baseline
    if not is_better:
        return [Verdict(f"The model does no better than {rival}: {figures}.")]
    if interval and report["part"] != "train" and interval[0] <= baseline <= interval[1]:
        within = f"The baseline is within the model's 95% interval, {interval[0]:.4g} to {interval[1]:.4g}"
        return [Verdict(f"The model may be no better than {rival}: {figures}. {within}.")]
    return []


def predicts_a_target(model: Model[Any], trivial: Any) -> bool:
    """A mixture predicts too, but clusters of its own."""
    by_rows = isinstance(model, Predicts) and trivial is not None and model.config.needs().target != "unused"
    return by_rows or isinstance(model, PredictsInOrder)


def row_figures(model: Model[Any], part: Split) -> tuple[dict[str, Array], Array]:
    """The figures that the model has for each row, any likelihood first, and the rows' weights."""
    if isinstance(model, MeasuresInOrder):
        return model.row_figures(part)
    pieces = []
    with model.random.aside(EVALUATION):
        for batch in _batch(model, part).pieces(PIECE):
            figures = {}
            if isinstance(model, Scores) and model.score_kind != "unnormalised":
                figures["log_likelihood"] = model.score(batch.x) + model.coding.log_jacobian
            pieces.append(figures | model.measure(batch))
    rows = {name: np.concatenate([to_array(piece[name]).ravel() for piece in pieces]) for name in pieces[0]}
    return rows, np.ones(len(part)) if part.weight is None else part.weight


def _beside_independent(model: Model[Any], figures: Mapping[str, float], train: Split, part: Split) -> dict[str, Any]:
    """The interval is that of the lead over the baseline, since a rare row is unlikely under both."""
    if not isinstance(model, Scores):
        return {}
    trivial, value = _independent_scores(model, _batch(model, train)), figures["log_likelihood"]
    some = _sample(part)
    rows, weights = row_figures(model, some)
    leads = rows["log_likelihood"] - to_array(trivial(_batch(model, some)))
    low, high = paired_test(leads, weights).interval
    margin = (high - low) / 2 * math.sqrt(len(some) / len(part))
    margin += max(figures.get("log_likelihood_upper", value) - value, _LEAST_LEAD * model.coding.features)
    return {
        "interval": [value - margin, value + margin] if math.isfinite(margin) else None,
        "paired": True,
        "baseline": float(mean_of(trivial, _batch(model, part))),
        "baseline_answer": "independent features",
    }


def _independent_scores(model: Model[Any], train: Batch) -> Callable[[Batch], Tensor]:
    """In the model's own terms: a density over every feature if it takes only real values, and gaps as it has them."""
    encoding, discrete = model.coding, model.config.needs().inputs != ("real",)
    trivial = Independent(train, encoding, discrete=discrete)
    sums_out_gaps = isinstance(model, Scores) and minds_gaps(model.score)

    def scores(rows: Batch) -> Tensor:
        terms = trivial.log_densities(rows.x)
        if rows.known is not None and sums_out_gaps:
            # A density is converted to the user's units only where there is a value.
            terms = torch.where(rows.known, terms, -terms.new_tensor(log_jacobians(encoding)))
        return terms.sum(1) + encoding.log_jacobian

    return scores


def _beside_mean_row(model: Model[Any], metric: str, value: float, train: Split, part: Split) -> dict[str, Any]:
    assert isinstance(model, HasBaseline)
    return {
        "interval": _loss_interval(model, metric, value, part),
        "baseline": float(model.mean_row_figure(_batch(model, train), _batch(model, part))),
        "baseline_answer": "always the mean row",
    }


def _beside_constant_steps(model: Model[Any], metric: str, value: float, train: Split, part: Split) -> dict[str, Any]:
    """For sequences with a target at every step. A text's is its next character."""
    if not isinstance(model, MeasuresInOrder):
        return {}
    seen, given = (train.x, part.x[1:]) if part.y is None or train.y is None else (train.y, part.y)
    if metric == "accuracy":
        commonest = np.bincount(seen[seen >= 0]).argmax()
        return {
            "interval": share_interval(value, len(part)),
            "baseline": float(np.mean(given[given >= 0] == commonest)),
            "baseline_answer": f"always the commonest {'character' if part.y is None else 'class'}",
        }
    errors = (given - np.nanmean(seen, (0, 1))) * model.coding.target_scale
    squares = _loss_interval(model, "squared_error", value**2, part)
    return {
        "interval": squares and [math.sqrt(end) for end in squares],
        "baseline": math.sqrt(np.nanmean(np.square(errors))),
        "baseline_answer": TRAINING_MEAN,
    }


def _loss_interval(model: Model[Any], name: str, value: float, part: Split) -> list[float] | None:
    """Around `value`, for the figure with this name. None for a figure of the whole part, which rows do not have."""
    some = _sample(part)
    rows, weights = row_figures(model, some)
    if name not in rows or (mean := float(np.average(rows[name], weights=weights))) <= 0:
        return None
    narrowing = math.sqrt(len(some) / len(part))
    return [value * (1 + (end / mean - 1) * narrowing) for end in loss_interval(rows[name].astype(np.float64), weights)]


def _sample(part: Split, most: int = _SPREAD_ROWS) -> Split:
    return part.rows(slice(0, None, math.ceil(len(part) / most)))


def _batch(model: Model[Any], part: Split) -> Batch:
    return Batch.of(part, model.device, model.dtype)
