"""Measures a trained model: its own metrics, and a report beside the trivial baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Encoding, Split
from reverie.engine.data.seen import NEW, TRAIN, seen_caveats
from reverie.engine.errors import InputError
from reverie.engine.metrics import Metrics
from reverie.engine.models.abilities import Predicts
from reverie.engine.models.base import EVALUATION, Model, as_floats, finish
from reverie.engine.models.importance import has_importance, importance
from reverie.engine.results.answers import batch_of
from reverie.engine.results.baselines import baseline_report, with_verdict
from reverie.engine.results.report import has_target, report
from reverie.engine.settings import Settings

_SHUFFLED_ANSWERS = 40_000
NO_TARGET = "The data has no target that this run knows, so there is nothing to measure against."


@dataclass(frozen=True)
class Evaluation:
    metrics: Metrics
    rows: int
    """In the most held-out split."""
    report: Mapping[str, Any] = field(default_factory=dict)
    """On the most held-out split: an interval, the baseline and, for classes, the confusion matrix, recall and AUC."""
    remarks: tuple[str, ...] = ()
    trained_rows: int = 0
    """How many rows of the data that was given were trained on. Their metrics are under "train"."""

    def counting(self, origins: Array) -> "Evaluation":
        """With a count of the given rows that are not new. Only new rows earn an interval."""
        counted = seen_caveats(origins, "given", "They are not test rows, and are measured apart.")
        report = self.report if self.report.get("part", "test") == "test" else {**self.report, "interval": None}
        trained = int(np.count_nonzero(origins == TRAIN))
        return replace(self, report=report, remarks=(*counted, *self.remarks), trained_rows=trained)


def require_measuring(settings: Settings, changes: Mapping[str, Any]) -> None:
    """Refuse to change any setting but those that say how a trained model is measured."""
    allowed = [key for key, setting in settings.fields().items() if setting.measures]
    if refused := [key for key in changes if key not in allowed]:
        instead = f"These do: {', '.join(allowed)}." if allowed else "None of its settings does."
        raise InputError(f"{refused[0]} does not say how the {settings.model.kind} model is measured. {instead}")


def evaluate_given(model: Model[Any], given: Split, origins: Array, trivial: Any, train: Split | None) -> Evaluation:
    """Measure the user's data. `origins` says which of its rows the model has seen."""
    splits = {"test": given} if (origins == NEW).all() else given.by_split(origins)
    found = evaluate(model, splits, trivial, train, are_own=False).counting(origins)
    return replace(found, remarks=(*given.notes, *found.remarks))


def evaluate(
    model: Model[Any], splits: Mapping[str, Split], trivial: Any, train: Split | None, *, are_own: bool = True
) -> Evaluation:
    """`trivial` is the baseline's answer for a model that predicts. Any other's is fitted to the `train` split."""
    remarks: list[str] = []
    if model.config.needs().supervised:
        labelled = {key: _labelled(split, model.coding) for key, split in splits.items()}
        left_out = sum(map(len, splits.values())) - sum(map(len, labelled.values()))
        if left_out:
            remarks.append(Caveat(f"Left out {left_out:,} rows whose target is missing or was never seen in training."))
        splits = {key: split for key, split in labelled.items() if len(split)}
        if not splits:
            raise InputError(NO_TARGET)
    # A model takes a split called "train" for the very one that it holds, so the user's rows go by another name.
    batches = {
        "trained" if key == "train" and not are_own else key: batch_of(model, split) for key, split in splits.items()
    }
    with model.random.aside(EVALUATION):
        measured = finish(model.evaluate(batches, final=True))
        remarks += model.remarks()
    metrics = {"train" if key == "trained" else key: as_floats(values, 1)[0] for key, values in measured.items()}
    name = list(splits)[-1]
    described = baseline_report(model, name, splits[name], metrics.get(name, {}), trivial, train, report)
    if described and model.config.needs().supervised and isinstance(model, Predicts) and has_importance(model.coding):
        with model.random.aside(EVALUATION):
            found = importance(model.predict, model.coding, list(batches.values())[-1], _SHUFFLED_ANSWERS)
        described |= {"importance": found.rises, "importance_metric": found.metric}
    return Evaluation(metrics, len(splits[name]), described, tuple(with_verdict(remarks, described)))


def _labelled(split: Split, encoding: Encoding) -> Split:
    """The rows that have a target."""
    if split.y is None:
        return Split(split.x[:0])
    rows = has_target(split.y, encoding)
    return split if rows.all() else split.rows(rows)
