"""What a result is worth: its main metric with a 95% interval, beside the trivial model's on the same rows."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.caveats import Verdict
from reverie.engine.data.dataset import Array, Part
from reverie.engine.intervals import loss_interval, share_interval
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
from reverie.engine.results.outcome import TRAINING_MEAN, Outcome
from reverie.engine.results.report import brief_report, rows_of
from reverie.engine.runs.summary import main_metric

_MAXIMIZED = ("accuracy", "log_likelihood")
_SPREAD_ROWS = 500
"""Enough to tell how much a figure varies from row to row, where measuring a row may be dear."""


def worth(
    model: Model[Any],
    name: str,
    part: Part,
    figures: Mapping[str, float],
    trivial: Any,
    train: Part | None,
    describe: Callable[[Outcome, str, Any], dict[str, Any]] = brief_report,
) -> dict[str, Any]:
    """Empty where the model has no trivial counterpart, or that needs the `train` part and there is none.

    `figures` are the model's on the part, and `describe` reports on its predictions if it makes any.
    """
    metric = main_metric(figures, model.stages()[model.stage].objective)
    if not math.isfinite(figures.get(metric, math.nan)):
        return {}
    if isinstance(model, MeasuresSome):
        part = rows_of(part, model.measured_rows(part))
    if predicts_a_target(model, trivial):
        return describe(outcome(model, part), name, trivial)
    with model.random.aside(EVALUATION):
        if train is None or not (found := _baseline(model, metric, train, part)):
            return {}
        interval = _interval(model, metric, figures[metric], part)
    result = {"part": name, "rows": len(part), "metric": metric, "value": figures[metric], "interval": interval}
    return result | {"baseline": found[0], "baseline_answer": found[1]}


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


def row_figures(model: Model[Any], part: Part) -> tuple[dict[str, Array], Array]:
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


def _baseline(model: Model[Any], metric: str, train: Part, part: Part) -> tuple[float, str] | None:
    if metric == "log_likelihood" and isinstance(model, Scores):
        return _independent_likelihood(model, _batch(model, train), _batch(model, part)), "independent features"
    if isinstance(model, HasBaseline):
        return float(model.mean_row_figure(_batch(model, train), _batch(model, part))), "always the mean row"
    if not isinstance(model, MeasuresInOrder):
        return None
    # Each step of a sequence has a target, and a text's is its next character.
    seen, given = (train.x, part.x[1:]) if part.y is None or train.y is None else (train.y, part.y)
    if metric == "accuracy":
        commonest = np.bincount(seen[seen >= 0]).argmax()
        kind = "character" if part.y is None else "class"
        return float(np.mean(given[given >= 0] == commonest)), f"always the commonest {kind}"
    errors = (given - np.nanmean(seen, (0, 1))) * model.coding.target_scale
    return math.sqrt(np.nanmean(np.square(errors))), TRAINING_MEAN


def _independent_likelihood(model: Model[Any], train: Batch, part: Batch) -> float:
    """In the model's own terms: a density over every feature if it takes only real values, and gaps as it has them."""
    assert isinstance(model, Scores)
    coding, discrete = model.coding, model.config.needs().inputs != ("real",)
    trivial = Independent(train, coding, discrete=discrete)
    sums_out_gaps = minds_gaps(model.score)

    def log_likelihoods(rows: Batch) -> Tensor:
        terms = trivial.log_densities(rows.x)
        if rows.known is not None and sums_out_gaps:
            # A mixture's density is converted to the user's units only where there is a value.
            terms = torch.where(rows.known, terms, 0 if discrete else -terms.new_tensor(log_jacobians(coding)))
        return terms.sum(1)

    return float(mean_of(log_likelihoods, part)) + coding.log_jacobian


def _interval(model: Model[Any], metric: str, value: float, part: Part) -> list[float] | None:
    """None for a figure of the whole part, which single rows do not have."""
    if metric == "accuracy":
        return share_interval(value, len(part))
    some = rows_of(part, slice(0, None, math.ceil(len(part) / _SPREAD_ROWS)))
    figures, weights = row_figures(model, some)
    values = figures.get("squared_error" if metric == "rmse" else metric)
    if values is None or not np.isfinite(values).all():
        return None
    losses = (values.max() - values if metric in _MAXIMIZED else values - min(values.min(), 0)).astype(np.float64)
    mean = np.average(losses, weights=weights)
    offsets = (np.array(loss_interval(losses, weights)) - mean) * math.sqrt(len(some) / len(part))
    if metric == "rmse":
        ends = value * np.sqrt(1 + offsets / (mean or 1))
    else:
        ends = value - offsets[::-1] if metric in _MAXIMIZED else value + offsets
    return [float(end) for end in ends]


def _batch(model: Model[Any], part: Part) -> Batch:
    return Batch.of(part, model.device, model.dtype)
