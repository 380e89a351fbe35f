"""Keeps the record of one run: its log, its best step, its checkpoints and its summary.

A stacked model has one recorder for each replica.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from reverie.engine import stored
from reverie.engine.arrays import Array
from reverie.engine.caveats import caveats_in
from reverie.engine.data import dump_encoding
from reverie.engine.data.dataset import Dataset
from reverie.engine.metrics import Metrics
from reverie.engine.models.abilities import Predicts
from reverie.engine.models.base import Model
from reverie.engine.results.answers import outcome
from reverie.engine.results.baselines import baseline_report, with_verdict
from reverie.engine.results.margins import fit_margins
from reverie.engine.results.report import trivial_answer
from reverie.engine.runs import checkpoints
from reverie.engine.runs.checkpoints import Checkpoint
from reverie.engine.runs.datasets import held_out_hashes
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.log import MetricLog
from reverie.engine.runs.state import capture, restore, revive
from reverie.engine.runs.summary import Summary
from reverie.engine.runs.viewer import Viewer
from reverie.engine.settings import Event, Settings
from reverie.engine.training import divergence
from reverie.engine.training.early_stopping import EarlyStopping
from reverie.engine.training.request import Listener
from reverie.engine.training.stages import TrainingPlan
from reverie.engine.training.tensorboard import EventWriter


class Recorder:
    def __init__(
        self, plan: TrainingPlan, replica: int, folder: RunFolder, data: Dataset, listeners: Sequence[Listener]
    ) -> None:
        self.replica = replica
        self.folder = folder
        self.log = MetricLog(folder.log)
        self.stopping = EarlyStopping()
        self.active = True
        """Whether its replica is still learning."""
        self.saved_step = -1
        self.listeners = list(listeners)
        self.halted = False
        """Whether a listener has asked for the run to stop."""
        self._plan, self._model, self._position = plan, plan.model, plan.position
        self._data = data
        self._splits = data.splits()
        self._written_settings: Settings | None = None
        self._unsaved_best: Checkpoint | None = None
        self._saved_best_step: int | None = None

        described = {"rows": data.rows, "features": data.encoding.features, "columns": dict(data.encoding.columns)}
        summary = Summary(str(folder.path), "running", self.settings.preset.name, str(plan.model.device))
        self.summary = replace(summary, data=described).concluded(caveats_in(data.notes), {})
        self._events = EventWriter(folder.path, plan.position.step) if self.settings.run.tensorboard else None

    @cached_property
    def _encoding(self) -> tuple[dict[str, Any], dict[str, Array]]:
        return dump_encoding(self._data.encoding)

    @cached_property
    def _facts(self) -> dict[str, Any]:
        """Those that every checkpoint of the run shares."""
        data = self._data
        return {
            "coding": self._encoding[0],
            "fingerprint": data.fingerprint,
            "train_rows": len(data.train),
            "refits": self._plan.refits,
            "held_out": held_out_hashes(data),
            "baseline": trivial_answer(data.train, data.encoding),
            "seen": data.seen and data.seen.dump(),
        }

    @property
    def settings(self) -> Settings:
        return self._plan.replicas[self.replica]

    def resume(self, checkpoint: Checkpoint) -> None:
        restore(self._model, checkpoint.state, self.replica)
        self.stopping = checkpoint.load(EarlyStopping, "stopping")
        self.log.rewind(checkpoint.facts["log_length"])
        self.saved_step = checkpoint.step
        self._saved_best_step = self.stopping.best_step
        checkpoints.set_aside(self.folder, after=checkpoint.step)

    # What the loop reports.

    def add_remarks(self, notes: Sequence[str]) -> None:
        self.summary = self.summary.concluded([*self.summary.remarks, *notes], {})

    def on_stage_begin(self) -> None:
        self.stopping = EarlyStopping()
        if len(self._plan.stages) > 1:
            self._append({"stage": self._plan.stage.name})

    def on_edit(self, event: Event) -> None:
        self._append({"edit": {event.key: event.value}})
        if event.key == "train.epochs":  # A run that is extended has its full patience again.
            self.stopping = EarlyStopping(self.stopping.best, self.stopping.best_step)

    def on_metrics(self, train: Mapping[str, float], validation: Mapping[str, float]) -> None:
        self._append({split: values for split, values in (("train", train), ("validation", validation)) if values})
        if self._events:
            self._events.write_metrics({"train": train, "validation": validation}, self._position.step)

    def check_stopping(self, train: Mapping[str, float], validation: Mapping[str, float]) -> bool:
        """Call it at each validation. Returns whether this step is the best so far."""
        stage, settings = self._plan.stage, self._model.settings.train
        is_best = False
        if settings.patience and stage.objective in validation:
            value = validation[stage.objective]
            is_best = self.stopping.check_validation(value, self._position.step, stage, settings.patience)
        if settings.tolerance and not stage.converges and stage.objective in train:
            self.stopping.check_training(train[stage.objective], stage, settings.tolerance)
        return is_best

    # Checkpoints.

    def keep_best(self) -> None:
        """Hold the best state in memory until the next checkpoint, as it may soon be bettered."""
        self._unsaved_best = self._checkpoint(capture(self._model, self.replica))

    def result(self) -> Checkpoint:
        """The best checkpoint where early stopping is on, otherwise the latest."""
        step, unsaved = self.stopping.best_step, self._unsaved_best
        return unsaved if unsaved and unsaved.step == step else checkpoints.read(self.folder, step)

    def restore_result(self) -> None:
        restore(self._model, self.result().state, self.replica)

    def save(self, *, retiring: bool = False) -> None:
        """One replica may retire while the rest go on. Its checkpoint must then say that it has ended."""
        state = capture(self._model, self.replica)
        if sign := divergence.sign_in_state(self._model, state, self.replica):
            self.diverge(sign, self._position.logged_at)
            return
        self._write(self._checkpoint(state, converged=retiring and bool(self.stopping.reason)))
        if self._events:
            self._events.write_state(self._model, Viewer(self._model, self.log), self._position.step)
        self._update_summary()
        self.active = not retiring

    def _write(self, latest: Checkpoint | None) -> None:
        """Write what a checkpoint refers to first, so that a crash at any point leaves a whole run."""
        best, self._unsaved_best = self._unsaved_best, None
        if self._position.step != self.saved_step and (latest or best):
            self.folder.discard_refit()  # The run is about to move on from what that was based on.
        if self.settings is not self._written_settings:
            self.folder.write_settings(self.settings)
            self._written_settings = self.settings
        self.log.flush(sync=True)
        if best and (best.step != self.stopping.best_step or (latest and latest.step == best.step)):
            best = None  # It belongs to an earlier stage, or the latest stands for it.
        for checkpoint in filter(None, (best, latest)):
            checkpoints.write(self.folder, checkpoint)
            self.saved_step = checkpoint.step
        checkpoints.prune(self.folder, {self.stopping.best_step, self._saved_best_step})
        self._saved_best_step = self.stopping.best_step

    def _checkpoint(self, state: Mapping[str, Array], *, converged: bool = False) -> Checkpoint:
        position = replace(self._position, converged=True) if converged else self._position
        facts = {
            "position": stored.dump(position),
            "stopping": stored.dump(self.stopping),
            "log_length": self.log.length,
        }
        return Checkpoint(position.step, state, self._encoding[1], self._facts | facts)

    # Endings, and the summary.

    def diverge(self, sign: str, sound_at: int) -> None:
        self._write(None)
        settings, rate = self._model.all_settings[self.replica], self._plan.stage.rate
        message = divergence.message(settings, rate, sign, sound_at, self._position.step, self.saved_step)
        self._update_summary()
        self.write_summary(status="diverged", message=message)
        self.active = False

    def baseline_report(self, metrics: Metrics) -> dict[str, Any]:
        """The result beside the trivial baseline, on the most held-out split that was measured."""
        if not metrics:
            return {}
        name = list(metrics)[-1]
        split, train = self._splits[name], self._splits["train"]
        return baseline_report(self._alone(), name, split, metrics[name], self._facts["baseline"], train)

    def measure_margins(self) -> None:
        """Give real predictions their intervals. Call it while the model has the weights that results come from."""
        model, validation = self._model, self._splits.get("validation")
        has_real_targets = model.coding.outputs > 0 and not model.coding.classes
        if isinstance(model, Predicts) and model.config.needs().supervised and has_real_targets and validation:
            self.summary = replace(self.summary, margins=fit_margins(outcome(self._alone(), validation)))

    def _alone(self) -> Model[Any]:
        """Only the first of a stack gives answers."""
        if self._model.replicas == 1:
            return self._model
        model = revive(self.settings, self.result(), self._model.device)
        model.estimates.load(self._model.estimates.dump(self.replica))
        return model

    def finish(self, metrics: Metrics, report: Mapping[str, Any], remarks: Sequence[str], refit_seconds: float) -> None:
        remarks = with_verdict([*self.summary.remarks, self.stopping.reason, *remarks], report)
        preset = self.settings.preset
        if preset.reference:
            split, _, name = preset.reference_metric.partition(".")
            ours = f" This run's {split} {name}: {metrics[split][name]:.5g}." if name in metrics.get(split, {}) else ""
            remarks.append(f"Reference: {preset.reference}{ours}")
        self.summary = self.summary.concluded(list(filter(None, remarks)), report)
        self.folder.write_estimates(self._model.estimates.dump(self.replica))
        if self._events:
            self._events.write_metrics({f"final_{split}": each for split, each in metrics.items()}, self._position.step)
        self.write_summary(status="finished", metrics=metrics, train_seconds=self.summary.train_seconds + refit_seconds)

    def close(self) -> None:
        if self._events:
            self._events.close()
        self.folder.unlock()

    def write_summary(self, **changes: Any) -> None:
        self.summary = replace(self.summary, **changes)
        self.folder.write_summary(self.summary)

    def _update_summary(self) -> None:
        epochs, best_step = round(self._plan.epochs_done, 4), self.stopping.best_step
        self.summary = replace(
            self.summary,
            epochs=int(epochs) if epochs.is_integer() else epochs,
            steps=self._position.step,
            train_seconds=self._position.seconds,
            metrics=self.log.latest,
            result_step=self.saved_step if best_step is None else best_step,
            objective=self._plan.stage.objective,
            maximize=self._plan.stage.maximize,
        )

    def _append(self, record: dict[str, Any]) -> None:
        if not self.active:
            return
        epoch, seconds = round(self._plan.epochs_done, 6), round(self._position.seconds, 3)
        record = {"step": self._position.step, "epoch": epoch, "seconds": seconds} | record
        self.log.append(record)
        for listener in self.listeners:
            if listener(record) is False:
                self.halted = True
