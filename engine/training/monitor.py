"""Shows a run from its folder alone, following it while another process trains it."""

import queue
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.models.base import Model
from reverie.engine.run import Run
from reverie.engine.runs import checkpoints, refit
from reverie.engine.runs.log import MetricLog
from reverie.engine.runs.viewer import Viewer
from reverie.engine.training.control import Control, Snapshot
from reverie.engine.training.request import RunRequest
from reverie.engine.training.setup import Progress

_POLL_SECONDS = 1.0


class _Shown:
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


def follow(request: RunRequest, control: Control, progress: Progress) -> None:
    assert request.run is not None
    run = Run(request.run, at=request.at, trust=request.trusted)
    log = MetricLog(run.folder.log)
    shown, saved = _Shown(run, log, progress), checkpoints.steps(run.folder)
    while not control.stopping:
        summary = run.summary
        log.read()
        if request.at is None and saved != (saved := checkpoints.steps(run.folder)):
            shown = _Shown(shown.run.reopened(), log, progress)
        live, settings = summary.status == "running", shown.model.settings
        epoch = log.epoch if live else summary.epochs
        epochs = settings.train.epochs if len(shown.model.stages()) == 1 else 0
        snapshot = Snapshot(
            status=summary.status,
            message=summary.message,
            settings=settings,
            path=run.path,
            notes=shown.notes,
            step=max(log.step, summary.steps) if request.at is None else shown.run.step,
            epoch=epoch,
            epochs=epochs,
            progress=1.0 if summary.status == "finished" else min(1.0, epoch / epochs) if epochs else None,
            seconds=summary.train_seconds,
            saved_step=shown.run.step,
            metrics=log.latest if live else summary.figures(),
            catalogue=shown.viewer.catalogue,
            views=shown.viewer.refresh(control.watched, log.length, None),
            summary=None if live else summary,
        )
        control.publish(snapshot)
        try:
            control.commands.get(timeout=_POLL_SECONDS if live else None)(shown)
        except (queue.Empty, InputError):
            continue
