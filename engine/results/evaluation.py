"""Measures a trained model: its own figures, and a report beside the trivial baseline."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import Encoding, Split
from reverie.engine.data.seen import NEW, TRAIN, seen_caveats
from reverie.engine.errors import InputError
from reverie.engine.models.base import EVALUATION, Model, as_floats, finish
from reverie.engine.models.batch import Batch
from reverie.engine.results.baselines import verdicts, worth
from reverie.engine.results.report import has_target, report


@dataclass(frozen=True)
class Evaluation:
    metrics: Mapping[str, Mapping[str, float]]
    """By part, then by name."""
    rows: int
    """In the most held-out part."""
    report: Mapping[str, Any] = field(default_factory=dict)
    """On the most held-out part: an interval, the baseline and, for classes, the confusion matrix, recall and AUC."""
    remarks: tuple[str, ...] = ()
    trained_rows: int = 0
    """How many rows of the data that was given were trained on. Their figures are under "train"."""

    def counting(self, splits: Array) -> "Evaluation":
        """With a count of the given rows that are not new. Only new rows earn an interval."""
        counted = seen_caveats(splits, "given", "They are not test rows, and are measured apart.")
        report = self.report if self.report.get("part", "test") == "test" else {**self.report, "interval": None}
        trained = int(np.count_nonzero(splits == TRAIN))
        return replace(self, report=report, remarks=(*counted, *self.remarks), trained_rows=trained)


def evaluate_given(model: Model[Any], given: Split, splits: Array, trivial: Any, train: Split | None) -> Evaluation:
    """Measure the user's data. `splits` says which of its rows the model has seen."""
    parts = {"test": given} if (splits == NEW).all() else given.by_split(splits)
    found = evaluate(model, parts, trivial, train, are_own=False).counting(splits)
    return replace(found, remarks=(*given.notes, *found.remarks))


def evaluate(
    model: Model[Any], parts: Mapping[str, Split], trivial: Any, train: Split | None, *, are_own: bool = True
) -> Evaluation:
    """`trivial` is the baseline's answer for a model that predicts. Any other's is fitted to the `train` part."""
    remarks: list[str] = []
    if model.config.needs().target in ("required", "classes"):
        labelled = {key: _labelled(part, model.coding) for key, part in parts.items()}
        if left_out := sum(map(len, parts.values())) - sum(map(len, labelled.values())):
            remarks.append(Caveat(f"Left out {left_out:,} rows whose target is missing or was never seen in training."))
        parts = {key: part for key, part in labelled.items() if len(part)}
        if not parts:
            raise InputError("The data has no target that this run knows, so there is nothing to measure against.")
    name = list(parts)[-1]
    # A model takes a part called "train" for the very one that it holds.
    alias = {key: "trained" if key == "train" and not are_own else key for key in parts}
    batches = {alias[key]: Batch.of(part, model.device, model.dtype) for key, part in parts.items()}
    with model.random.aside(EVALUATION):
        figures = finish(model.evaluate(batches, final=True))
        remarks += model.remarks()
    metrics = {"train" if key == "trained" else key: as_floats(part, 1)[0] for key, part in figures.items()}
    described = worth(model, name, parts[name], metrics.get(name, {}), trivial, train, report)
    return Evaluation(metrics, len(parts[name]), described, (*remarks, *verdicts(described)))


def _labelled(part: Split, encoding: Encoding) -> Split:
    """The rows that have a target."""
    if part.y is None:
        return Split(part.x[:0])
    rows = has_target(part.y, encoding)
    return part if rows.all() else part.rows(rows)
