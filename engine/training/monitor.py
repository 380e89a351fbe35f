"""Shows a run from its folder alone, and keeps up with it while another process trains it."""

import queue
from contextlib import suppress
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.isolation import allowing_kernels
from reverie.engine.models.base import Model
from reverie.engine.run import Run
from reverie.engine.runs import checkpoints, refit
from reverie.engine.runs.datasets import Progress
from reverie.engine.runs.log import MetricLog
from reverie.engine.runs.viewer import Viewer
from reverie.engine.training.control import Control, Snapshot
from reverie.engine.training.request import RunRequest

_POLL_SECONDS = 1.0


class _ReadOnlyRun:
    """Stands in for the trainer: commands may use the model, and cannot change the run."""

    def __init__(self, run: Run, log: MetricLog, progress: Progress) -> None:
        self.notes = tuple(note for note in run.warnings if note != refit.MISSING)  # It gives no answers.
        self.run = run = run.backtest
        try:
            run.attach_data(progress)
        except InputError as error:
            self.notes += (f"Only the curves can be shown: {error}",)
        self.model: Model[Any] = run.model
        self.viewer = Viewer(self.model, log)

    def take_step(self, *, phase: bool = False) -> None:
        pass

    def edit(self, key: str, value: Any) -> None:
        pass

    def save(self) -> None:
        pass


def monitor(request: RunRequest, control: Control) -> None:
    assert request.run is not None
    run = Run(request.run, at=request.at, trust=request.trusted)
    log = MetricLog(run.folder.log)
    shown = _ReadOnlyRun(run, log, control.report_loading)
    saved = checkpoints.steps(run.folder)
    while not control.stopping:
        summary = run.summary
        log.read()
        saved_now = checkpoints.steps(run.folder)
        if request.at is None and saved_now != saved:
            saved = saved_now
            shown = _ReadOnlyRun(shown.run.reopened(), log, control.report_loading)
        live = summary.status == "running"
        epoch = log.epoch if live else summary.epochs
        epochs = shown.model.settings.train.epochs if len(shown.model.stages()) == 1 else 0
        progress = min(1.0, epoch / epochs) if epochs else None
        shown.viewer.pick(control.focus)
        with allowing_kernels(run.uses_kernels):
            snapshot = Snapshot(
                status=summary.status,
                message=summary.message,
                settings=shown.model.settings,
                path=run.path,
                notes=shown.notes,
                step=max(log.step, summary.steps) if request.at is None else shown.run.step,
                epoch=epoch,
                epochs=epochs,
                progress=1.0 if summary.status == "finished" else progress,
                seconds=summary.train_seconds,
                saved_step=shown.run.step,
                metrics=log.latest if live else summary.metrics_with_nan(),
                catalogue=shown.viewer.catalogue,
                views=shown.viewer.refresh(control.watched, log.length, None),
                summary=None if live else summary,
            )
            control.publish(snapshot)
            with suppress(queue.Empty, InputError):
                command = control.commands.get(timeout=_POLL_SECONDS if live else None)
                command(shown)
