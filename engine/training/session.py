"""Drives a trainer for a watcher: obeys its commands, and publishes snapshots."""

import dataclasses
import errno
import math
import queue
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager

from reverie.engine.backend.cuda.trial import is_full
from reverie.engine.backend.thread_contention import ContentionMonitor
from reverie.engine.errors import InputError, NoMemoryError, ReverieError, TrainingError
from reverie.engine.isolation import computing_as
from reverie.engine.runs import registry
from reverie.engine.runs.viewer import Viewer
from reverie.engine.training import setup
from reverie.engine.training.control import Abandoned, Control, Snapshot, Status
from reverie.engine.training.monitor import monitor
from reverie.engine.training.request import RunRequest
from reverie.engine.training.trainer import CHUNK_SECONDS, Trainer
from reverie.engine.views import View

_POLL_SECONDS = 0.25
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def run_session(request: RunRequest, control: Control, *, linger: bool = False) -> Snapshot:
    """Serve a request, and return its last snapshot. A fault that users can mend ends it with `Snapshot.error` set.

    With `linger`, views and commands are served after the run has ended, until `control.stop()`.
    """
    try:
        with plain_faults():
            if request.read_only:
                monitor(request, control)
            else:
                trainer = (setup.new_run if request.settings else setup.continued_run)(request, control.report_loading)
                registry.remember(trainer.recorders[0].folder.path)
                drive(trainer, control, linger=linger)
    except Abandoned:
        control.publish(Snapshot("stopped"))
    except ReverieError as error:
        control.publish(dataclasses.replace(control.snapshot, status="failed", message=str(error), error=error))
    return control.snapshot


def drive(trainer: Trainer, control: Control, *, linger: bool = False) -> None:
    """Train to the end, or until stopped. Every run is left unlocked, with its state in its summary."""
    with computing_as(trainer.model.settings.run):
        session = _Session(trainer, control)
        try:
            with plain_faults(), closing(ContentionMonitor()) as contention:
                session.train(contention)
        except Exception as error:
            trainer.fail(str(error))
            session.publish()
            raise
        finally:
            trainer.unlock()
        session.publish()
        while linger and not control.stopping:
            session.obey(None)
            session.publish()


@contextmanager
def plain_faults() -> Iterator[None]:
    """Running out of disk or memory becomes an error with a remedy."""
    try:
        yield
    except OSError as error:
        place = f" at {error.filename}" if error.filename else ""
        remedy = " Once there is room, `reverie resume` goes on from it." if error.errno in _NO_ROOM else ""
        raise TrainingError(f"{error.strerror or error}{place}. Any earlier checkpoint is kept.{remedy}") from error
    except (MemoryError, RuntimeError) as error:
        on_gpu = is_full(error)
        if not (on_gpu or isinstance(error, MemoryError) or "can't allocate" in str(error)):
            raise
        remedy = "Try a smaller batch or model" + (", or --device cpu" if on_gpu else "")
        raise NoMemoryError(f"Out of memory. {remedy}. Any earlier checkpoint is kept.") from error


class _Session:
    def __init__(self, trainer: Trainer, control: Control) -> None:
        self.trainer, self.control = trainer, control
        self.recorder = trainer.recorders[0]
        self.viewer = Viewer(trainer.model, self.recorder.log, trainer.step_in_sight)
        self._recent: deque[tuple[float, int]] = deque(maxlen=60)
        """The training time and the step at the latest snapshots."""
        self._refusal = ""

    @property
    def _pace(self) -> float:
        return self.control.pace * self.trainer.plan.stage.pace

    @property
    def _stage(self) -> str:
        trainer = self.trainer
        if trainer.evaluating and not trainer.ended:
            return "refit" if trainer.phase == "refitting" else ""
        return trainer.plan.stage.name if len(trainer.plan.stages) > 1 else ""

    def train(self, contention: ContentionMonitor) -> None:
        trainer, control = self.trainer, self.control
        polled = due = time.perf_counter()
        self.publish()
        while not trainer.ended:
            now = time.perf_counter()
            if now - polled >= _POLL_SECONDS:
                polled = now
                contention.check()
                if any(recorder.folder.stop_requested() for recorder in trainer.recorders):
                    control.stop()
            if control.stopping:
                self.obey(0)
                trainer.stop()
                return
            if control.paused or (self._pace and now < due):
                if self.obey(_POLL_SECONDS if control.paused else min(due - now, _POLL_SECONDS)):
                    self.publish()
            else:
                before = trainer.position.step
                trainer.advance(steps=math.ceil(self._pace * CHUNK_SECONDS) if self._pace else math.inf)
                due = now + ((trainer.position.step - before) / self._pace if self._pace else 0)
                with trainer.timed():
                    self.obey(0)
                    self.publish()

    def obey(self, wait: float | None) -> bool:
        """Do every command sent so far, waiting this long for the first. Returns whether there was any."""
        try:
            commands = [self.control.commands.get(timeout=wait)]
        except queue.Empty:
            return False
        commands += [self.control.commands.get() for _ in range(self.control.commands.qsize())]
        self._refusal = ""
        for command in commands:
            try:
                command(self.trainer)
            except InputError as error:
                self._refusal = str(error)
        return True

    def publish(self) -> None:
        trainer, recorder, status = self.trainer, self.recorder, self._status()
        views = self._views(status)  # First, as it may finish a step.
        position, plan, speed = trainer.position, trainer.plan, self._steps_per_second()
        progress = eta = None
        if position.last_step is not None:
            steps_left = max(0, position.last_step - position.step)
            share = 1.0 if position.at_end else position.stage_step / (position.stage_step + steps_left)
            progress = (position.stage + share) / len(plan.stages)
            eta = steps_left / speed if speed else None
        snapshot = Snapshot(
            status=status,
            message=recorder.summary.message or self._refusal,
            settings=trainer.model.settings,
            path=recorder.folder.path,
            notes=trainer.notes,
            stage=self._stage,
            phase=trainer.phase if status == "paused" else "",
            stage_pace=plan.stage.pace,
            step=position.step,
            epoch=plan.epoch,
            epochs=plan.epochs,
            epochs_before=position.epochs_before,
            progress=progress,
            seconds=position.seconds,
            samples_per_second=speed * plan.loader.batch_size,
            eta=eta,
            saved_step=recorder.saved_step,
            metrics=recorder.summary.metrics_with_nan() if trainer.ended else recorder.log.latest,
            catalogue=self.viewer.catalogue,
            views=views,
            summary=recorder.summary if trainer.ended else None,
        )
        self.control.publish(snapshot)

    def _status(self) -> Status:
        if self.trainer.ended:
            return self.recorder.summary.status
        if self.control.paused:
            return "paused"
        return "evaluating" if self.trainer.evaluating else "running"

    def _steps_per_second(self) -> float:
        position = self.trainer.position
        self._recent.append((position.seconds, position.step))
        then, step_then = self._recent[0]
        speed = (position.step - step_then) / (position.seconds - then) if position.seconds > then else 0.0
        return min(speed, self._pace or math.inf)

    def _views(self, status: Status) -> Mapping[str, View]:
        trainer, control, position = self.trainer, self.control, self.trainer.position
        moment = (position.step, position.events_applied, position.reviewed_at, trainer.phase, trainer.ended)
        interval = control.view_interval if status in ("running", "evaluating") else None
        self.viewer.pick(control.focus)
        if self.recorder.summary.status not in ("diverged", "failed"):
            return self.viewer.refresh(control.watched, moment, interval)
        # What a spoilt model would show means nothing, but its curves do.
        curves = self.viewer.refresh(control.watched & set(self.recorder.log.names), moment, interval)
        return {**control.snapshot.views, **curves}
