"""One run's side of training: its folder, its log, its best step and its checkpoints.

A stacked model has one lane for each replica.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reverie.engine.arrays import Array
from reverie.engine.caveats import caveats_in
from reverie.engine.data import dump_encoding
from reverie.engine.data.dataset import Dataset
from reverie.engine.models.base import Model, Stage
from reverie.engine.results.baselines import verdicts, worth
from reverie.engine.results.report import trivial_answer
from reverie.engine.runs import checkpoints, refit
from reverie.engine.runs.checkpoints import Checkpoint
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.log import MetricLog
from reverie.engine.runs.state import revive
from reverie.engine.runs.summary import Summary
from reverie.engine.settings import Settings, TrainSettings
from reverie.engine.training.position import Position

Metrics = Mapping[str, Mapping[str, float]]
"""By part, then by name."""


@dataclass
class Stopping:
    """Early stopping and convergence, within one stage."""

    best: float | None = None
    best_step: int | None = None
    waited: int = 0
    last_figure: float | None = None
    reason: str = ""
    """Why the stage should end, once it should."""

    def validated(self, value: float, step: int, stage: Stage, train: TrainSettings) -> bool:
        """Whether this is a new best."""
        worst = -math.inf if stage.maximize else math.inf
        best = worst if self.best is None else self.best
        if value > best if stage.maximize else value < best:
            self.best, self.best_step, self.waited = value, step, 0
            return True
        self.waited += 1
        if self.waited >= train.patience:
            self.reason = f"Stopped early: validation {stage.objective} did not improve in {self.waited} validations."
        return False

    def trained(self, value: float, stage: Stage, train: TrainSettings) -> None:
        if self.last_figure is not None and abs(value - self.last_figure) < train.tolerance:
            self.reason = f"Converged: the training {stage.objective} moved by less than {train.tolerance:g}."
        self.last_figure = value


class Recorder:
    def __init__(self, settings: Settings, folder: RunFolder, data: Dataset, device: str) -> None:
        self.settings = settings
        """As at step 0, with every event."""
        self.folder = folder
        self.log = MetricLog(folder.log)
        self.stopping = Stopping()
        self.active = True
        self.saved_step = -1
        self.refits = refit.is_due(settings, data)
        self.budget_share = refit.BUDGET_SHARE if self.refits else 1.0
        encoding = data.encoding
        described = {"rows": data.rows, "features": encoding.features, "columns": dict(encoding.columns)}
        caveats = caveats_in(data.notes)
        self.summary = Summary(
            str(folder.path), "running", settings.preset.name, device, data=described, remarks=caveats, caveats=caveats
        )
        facts, self._coding = dump_encoding(encoding)
        self._facts: dict[str, Any] = {
            "coding": facts,
            "fingerprint": data.fingerprint,
            "train_rows": len(data.train),
            "refits": self.refits,
            "held_out": {name: part.identity for name, part in data.splits().items() if name != "train"},
            "baseline": trivial_answer(data.train, encoding),
            "seen": data.seen and data.seen.dump(),
        }
        self._parts = data.splits()
        self._written_settings: Settings | None = None
        self._unsaved_best: Checkpoint | None = None
        self._saved_best: int | None = None

    def resume(self, checkpoint: Checkpoint) -> None:
        self.stopping = Stopping(**checkpoint.facts["stopping"])
        self.log.rewind(checkpoint.facts["log_length"])
        self.saved_step, self._saved_best = checkpoint.step, self.stopping.best_step
        for step in checkpoints.steps(self.folder):
            if step > checkpoint.step:  # It is damaged, and its steps are about to be done again.
                path = checkpoints.path_of(self.folder, step)
                path.replace(path.with_suffix(".damaged"))

    def note_best(self, state: Mapping[str, Array], position: Position) -> None:
        """Hold the best state in memory until the next checkpoint, as it may soon be bettered."""
        self._unsaved_best = self._checkpoint(state, position)

    def result(self) -> Checkpoint:
        step, unsaved = self.stopping.best_step, self._unsaved_best
        return unsaved if unsaved and unsaved.step == step else checkpoints.read(self.folder, step)

    def save(self, state: Mapping[str, Array] | None, position: Position) -> None:
        """Write what a checkpoint refers to first, so that a crash at any point leaves a whole run."""
        if position.step != self.saved_step and (state is not None or self._unsaved_best):
            self.folder.discard_refit()  # The run is about to move on from what that was based on.
        if self.settings is not self._written_settings:
            self.folder.write_settings(self.settings)
            self._written_settings = self.settings
        self.log.flush(sync=True)
        best, self._unsaved_best = self._unsaved_best, None
        if best and best.step == self.stopping.best_step and (state is None or best.step != position.step):
            checkpoints.write(self.folder, best)
            self.saved_step = best.step
        if state is not None:
            checkpoints.write(self.folder, self._checkpoint(state, position))
            self.saved_step = position.step
        checkpoints.prune(self.folder, {self.stopping.best_step, self._saved_best})
        self._saved_best = self.stopping.best_step

    def worth(self, model: Model[Any], metrics: Metrics) -> dict[str, Any]:
        """The result beside the trivial baseline, on the most held-out part that was measured."""
        if not metrics:
            return {}
        if model.replicas > 1:  # Only the first of a stack gives answers.
            model = revive(self.settings, self.result(), model.device)
        name = list(metrics)[-1]
        return worth(model, name, self._parts[name], metrics[name], self._facts["baseline"], self._parts["train"])

    def finish(self, metrics: Metrics, report: Mapping[str, Any], remarks: Sequence[str]) -> None:
        preset = self.settings.preset
        part, _, name = preset.reference_metric.partition(".")
        ours = f" This run's {part} {name}: {metrics[part][name]:.5g}." if name in metrics.get(part, {}) else ""
        told = [*self.summary.remarks, self.stopping.reason, *remarks, *verdicts(report)]
        told += [preset.reference and f"Reference: {preset.reference}{ours}"]
        self.summary = self.summary.concluded(list(filter(None, told)), report)
        self.report(status="finished", metrics=metrics)

    def report(self, **changes: Any) -> None:
        self.summary = dataclasses.replace(self.summary, **changes)
        self.folder.write_summary(self.summary)

    def _checkpoint(self, state: Mapping[str, Array], position: Position) -> Checkpoint:
        facts = {"position": vars(position).copy(), "stopping": vars(self.stopping).copy()}
        return Checkpoint(position.step, state, self._coding, self._facts | facts | {"log_length": self.log.length})
