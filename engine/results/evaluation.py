"""Measures a trained model: its own figures, and a report beside the trivial baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Coding, Part
from reverie.engine.errors import InputError
from reverie.engine.models.base import EVALUATION, Model, as_floats, finish
from reverie.engine.models.batch import Batch
from reverie.engine.results.report import has_target, report, rows_of
from reverie.engine.results.worth import verdicts, worth


@dataclass(frozen=True)
class Evaluation:
    metrics: Mapping[str, Mapping[str, float]]
    """By part, then by name."""
    rows: int
    """In the most held-out part."""
    report: Mapping[str, Any] = field(default_factory=dict)
    """On the most held-out part: an interval, the baseline and, for classes, the confusion matrix, recall and AUC."""
    remarks: tuple[str, ...] = ()


def evaluate(model: Model[Any], parts: Mapping[str, Part], trivial: Any, train: Part | None) -> Evaluation:
    """`trivial` is the baseline's answer for a model that predicts. Any other's is fitted to the `train` part."""
    coding, name = model.coding, list(parts)[-1]
    remarks = list(parts[name].notes)
    if model.config.needs().target in ("required", "classes"):
        given = len(parts[name])
        parts = {key: _labelled(part, coding) for key, part in parts.items()}
        if not len(parts[name]):
            raise InputError("The data has no target that this run knows, so there is nothing to measure against.")
        if left_out := given - len(parts[name]):
            remarks.append(Caveat(f"Left out {left_out:,} rows whose target is missing or was never seen in training."))
    batches = {key: Batch.of(part, model.device, model.dtype) for key, part in parts.items()}
    with model.random.aside(EVALUATION):
        figures = finish(model.evaluate(batches, final=True))
        remarks += model.remarks()
    metrics = {key: as_floats(part, 1)[0] for key, part in figures.items()}
    described = worth(model, name, parts[name], metrics.get(name, {}), trivial, train, report)
    return Evaluation(metrics, len(parts[name]), described, (*remarks, *verdicts(described)))


def _labelled(part: Part, coding: Coding) -> Part:
    """The rows that have a target."""
    if part.y is None:
        return Part(part.x[:0])
    rows = has_target(part.y, coding)
    return part if rows.all() else rows_of(part, rows)
