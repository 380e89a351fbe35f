"""Trains a model through the usual loop, but writes no files and leaves out the final evaluation."""

import os
from typing import Any, NoReturn

from reverie.engine.caveats import warn
from reverie.engine.data.dataset import Dataset
from reverie.engine.errors import InputError, TrainingError
from reverie.engine.isolation import computing_as
from reverie.engine.models.base import Model
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.log import MetricLog
from reverie.engine.runs.state import capture, restore
from reverie.engine.settings import Settings
from reverie.engine.training import divergence
from reverie.engine.training.position import Position
from reverie.engine.training.recorder import Recorder
from reverie.engine.training.session import plain_faults
from reverie.engine.training.setup import placed_model
from reverie.engine.training.stages import TrainingPlan
from reverie.engine.training.trainer import Trainer


def train_in_memory(settings: Settings, data: Dataset) -> tuple[Model[Any], MetricLog]:
    """The trained model, without its data, and the log of its training."""
    if settings.run.tensorboard or settings.run.start_from:
        raise InputError("run.tensorboard and run.start_from need a run folder, so they work only with `train`.")
    with plain_faults(), computing_as(settings.run):
        model = placed_model([settings.tailored(data)], data, lambda caveat: warn([caveat]))
        plan = _PlanByEpoch(model, Position(), refits=False)
        recorder = _MemoryRecorder(plan, data)
        trainer = Trainer(plan, [recorder], _no_refit, data.notes)
        trainer.start()
        while not trainer.evaluating:
            trainer.advance()
    model.data = {}
    return model, recorder.log


class _PlanByEpoch(TrainingPlan):
    def log_is_due(self) -> bool:
        """Nobody is watching, so nothing is measured within an epoch."""
        return self.epoch.is_integer() and super().log_is_due()


class _MemoryLog(MetricLog):
    def flush(self, *, sync: bool = False) -> None:
        self._unwritten.clear()


class _MemoryRecorder(Recorder):
    """It has no folder, and keeps no state but the best."""

    def __init__(self, plan: TrainingPlan, data: Dataset) -> None:
        super().__init__(plan, 0, RunFolder(os.devnull), data, listeners=())
        self.log = _MemoryLog(self.folder.log)

    def keep_best(self) -> None:
        self._best = capture(self._model)

    def restore_result(self) -> None:
        if self.stopping.best_step is not None:
            restore(self._model, self._best)

    def save(self, *, retiring: bool = False) -> None:
        if retiring:
            state = {name: tensor.detach().cpu().numpy() for name, tensor in self._model.state.items()}
            if sign := divergence.sign_in_state(self._model, state, self.replica):
                self.diverge(sign, self._position.logged_at)
        self.saved_step = self._position.step
        self.active = not retiring

    def diverge(self, sign: str, sound_at: int) -> NoReturn:
        rate, step = self._plan.stage.rate, self._position.step
        raise TrainingError(divergence.message(self._model.settings, rate, sign, sound_at, step, saved_step=-1))

    def write_summary(self, **changes: Any) -> None:
        pass


def _no_refit(plan: TrainingPlan, recorder: Recorder) -> NoReturn:
    raise AssertionError("A refit follows the final evaluation.")
