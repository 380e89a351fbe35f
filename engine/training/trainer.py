"""The one loop. The app, `run`, the Python API and sweeps all advance it a chunk at a time.

Every decision that shapes the numbers is tied to a step, so how steps fall into chunks never changes a result.
"""

import math
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from reverie.engine.backend import clock, devices
from reverie.engine.backend.cuda.graphs import undone
from reverie.engine.errors import InputError
from reverie.engine.models.base import EVALUATION, Model, Work, as_floats, finish
from reverie.engine.runs import refit
from reverie.engine.runs.checkpoints import Checkpoint
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.state import capture, restore
from reverie.engine.runs.summary import RunStatus, Summary
from reverie.engine.settings.settings import CLOCK, Settings
from reverie.engine.training import divergence
from reverie.engine.training.position import Position
from reverie.engine.training.recorder import Recorder
from reverie.engine.training.stages import TrainingPlan

CHUNK_SECONDS = 0.03
SAVE_SECONDS = 20.0


class Trainer:
    def __init__(
        self,
        model: Model[Any],
        recorders: Sequence[Recorder],
        open_refit: Callable[[RunFolder, Settings], "Trainer"],
        notes: Sequence[str] = (),
    ) -> None:
        self.model, self.recorders, self.notes = model, recorders, tuple(notes)
        self.position = Position()
        self.plan = TrainingPlan(model, recorders, self.position)
        self.phase = ""
        """The phase just done, or empty between steps."""
        self.evaluating = self.ended = False
        self.refitting = False
        self._open_refit = open_refit
        self._mid_step = False
        self._asked = math.inf
        """The step that the driver wants to stop at, which a graph must not pass. One step is walked by phase."""
        self._ticked: float | None = None
        self._saved_at, self._save_cost = 0.0, 0.0
        self._loop = self._train()

    # Beginning.

    def start(self) -> None:
        self.model.start(self.model.data["train"])
        self.plan.begin_stage(0)
        self._warm_up()
        self.save()

    def resume(self, latest: Sequence[Checkpoint]) -> None:
        for replica, (recorder, checkpoint) in enumerate(zip(self.recorders, latest, strict=True)):
            restore(self.model, checkpoint.state, replica)
            recorder.resume(checkpoint)
        vars(self.position).update(latest[0].facts["position"])
        self._saved_at = self.position.seconds
        self.plan.load_stage()
        self._warm_up()

    # What the driver calls.

    def advance(self, seconds: float = CHUNK_SECONDS, steps: float = math.inf) -> None:
        """Work for about this long, or for this many steps, and checkpoint if one is due."""
        self._asked = self.position.step + steps
        deadline = clock.now() + seconds
        with self.on_the_clock():
            for phase in self._loop:
                self.phase = phase
                counted = self.position.step >= self._asked and not self._mid_step
                if counted or self.evaluating or clock.now() >= deadline:
                    break
            # Saving would finish a step that is being walked by phase.
            if self._save_is_due() and not (self._mid_step and steps == 1):
                self.save()
            for recorder in self.recorders:
                recorder.log.flush()

    @contextmanager
    def on_the_clock(self) -> Iterator[None]:
        """What is done within counts as training time, until the final evaluation begins."""
        self._tick()
        self._ticked = None if self.evaluating else clock.now()
        yield
        self._tick()
        self._ticked = None

    def take_step(self, *, phase: bool = False) -> None:
        if not phase:
            self.advance(math.inf, 1)
            return
        self.advance(0, 1)
        while not self.phase and not self.ended:
            self.advance(0, 1)

    def edit(self, key: str, value: Any) -> None:
        """Change a live setting from this step on, and record that."""
        self._finish_step()
        if not self.ended and not self.evaluating:
            self.plan.record(key, value)

    def end_stage(self) -> None:
        """Make this step the stage's last."""
        self._finish_step()
        self.plan.record(CLOCK, self.position.step)

    def extend(self, epochs: int | None, max_seconds: float | None) -> None:
        if self.position.awaits_review:
            finish(self._review())
        self.plan.extend(epochs, max_seconds)

    def save(self) -> None:
        self._finish_step()
        if self.ended:
            return
        began = clock.now()
        for replica, recorder in self._active():
            self._save(replica, recorder, self.position)
            recorder.report()
        self._saved_at, self._save_cost = self.position.seconds, clock.now() - began

    def stop(self) -> None:
        """Checkpoint, and end every run that has not ended."""
        self.save()
        self._loop.close()
        for recorder in self.recorders:
            if recorder.summary.status == "running":
                recorder.report(status="stopped")
        self.ended = True

    def as_work(self) -> Work[Summary]:
        """Train a single run to its end, a chunk at a time, and unlock it. Closing the work stops the run."""
        (recorder,) = self.recorders
        try:
            while not self.ended:
                self.advance()
                yield self.phase or "training"
        except GeneratorExit:
            self.stop()
            raise
        finally:
            recorder.folder.unlock()
        return recorder.summary

    def fail(self, message: str) -> None:
        """End after a fault. The model may be mid-step, so the last checkpoint stands."""
        self.ended = True
        for recorder in self.recorders:
            if recorder.summary.status == "running":
                with suppress(OSError):  # With the disk full, the summary on it will read as stopped.
                    recorder.report(status="failed", message=message)

    # The loop itself. It yields the name of each phase, and an empty one after each step.

    def _train(self) -> Generator[str, None, None]:
        position = self.position
        while any(recorder.active for recorder in self.recorders):
            if not position.awaits_review:
                self.plan.apply_events()
                self._tick()
                self.plan.consult_clock()
            if position.awaits_review:
                yield from self._review()
            elif not position.at_end:
                yield from self._burst()
            elif not self.plan.in_last_stage:
                for replica, recorder in self._active():  # The next stage builds on the best that this one reached.
                    if recorder.stopping.best_step not in (None, position.step):
                        restore(self.model, recorder.result().state, replica)
                self.plan.begin_stage(position.stage + 1)
                self._warm_up()
            else:
                for replica, recorder in self._active():
                    self._retire(replica, recorder)
        yield from self._conclude()
        self.ended = True

    def _burst(self) -> Work[None]:
        """The steps up to the next point at which the loop has anything to decide."""
        position, feed, step = self.position, self.plan.loader, self.plan.stage.step
        count, into_stride = self.plan.free_steps(), position.stage_step % feed.steps_per_epoch % feed.stride
        for schedule in self.model.schedulers:
            schedule(position.progress(position.step - into_stride))
        if feed.graphs and count == feed.stride and max(count, 2) <= self._asked - position.step:
            feed.replay(position.stage_step)
            devices.wait_for(self.model.device)
            position.step += count
            yield ""
            return
        applied = position.events
        for _ in range(count):
            self._mid_step = True
            yield from step(feed.batch(position.stage_step))
            self._mid_step = False
            position.step += 1
            yield ""
            if position.events != applied:
                return

    def _review(self) -> Work[None]:
        """Log, validate and consider stopping, where this step calls for it."""
        position, model, stage, train = self.position, self.model, self.plan.stage, self.model.settings.train
        done, per_epoch = position.stage_step, self.plan.loader.steps_per_epoch
        validating = position.at_end or done % (per_epoch * train.validate_every) == 0
        steps = position.step - position.logged
        on_stride = done % per_epoch % self.plan.loader.stride == 0 or (
            done < self.plan.loader.stride and done.bit_count() == 1
        )
        # Points thin out as a run goes on, so the log grows with the logarithm of its length.
        if not validating and not (on_stride and steps >= done // 25):
            position.reviewed = position.step
            return
        held_out = {}
        with model.random.aside(EVALUATION):
            if validating and "validation" in model.data:
                parts = yield from model.evaluate({"validation": model.data["validation"]}, final=False)
                held_out = parts["validation"]
            figures = {name: tally / steps for name, tally in stage.tallies.items() if steps}
            figures |= stage.monitor() if stage.monitor else {}
        for tally in stage.tallies.values():
            tally.zero_()
        trained, validated = as_floats(figures, model.replicas), as_floats(held_out, model.replicas)
        signs = divergence.signs(model, trained, weights=validating or done == 1)
        sound_at, position.logged, position.reviewed = position.logged, position.step, position.step
        position.validated = position.step if validating else position.validated
        position.converged |= bool(stage.done and stage.done())
        self._tick()
        improved = []
        for replica, recorder in self._active():
            parts_logged = {"train": trained[replica], "validation": validated[replica]}
            recorder.log.append(self.plan.stamp() | {part: values for part, values in parts_logged.items() if values})
            if signs[replica]:
                self._diverge(recorder, signs[replica], sound_at)
                continue
            value = validated[replica].get(stage.objective) if train.patience else None
            if value is not None and recorder.stopping.validated(value, position.step, stage, train):
                improved.append((replica, recorder))
            if validating and train.tolerance and not stage.converges and stage.objective in trained[replica]:
                recorder.stopping.trained(trained[replica][stage.objective], stage, train)
        position.converged |= all(recorder.stopping.reason for _, recorder in self._active())
        for replica, recorder in improved:
            recorder.note_best(capture(model, replica), position)
        for replica, recorder in self._active():
            if recorder.stopping.reason and not position.converged and self.plan.in_last_stage:
                self._retire(replica, recorder)

    def _conclude(self) -> Work[None]:
        """Measure every part with the weights that results will come from."""
        self._tick()
        self._ticked, self.evaluating = None, True
        finished = [(r, recorder) for r, recorder in enumerate(self.recorders) if recorder.summary.status == "running"]
        if not finished:
            return
        for replica, recorder in finished:
            restore(self.model, recorder.result().state, replica)
        yield "evaluating"
        with self.model.random.aside(EVALUATION):
            parts = yield from self.model.evaluate(self.model.data, final=True)
            remarks = self.model.remarks()
        figures = {name: as_floats(part, self.model.replicas) for name, part in parts.items()}
        for replica, recorder in finished:
            metrics = {name: part[replica] for name, part in figures.items()}
            report = recorder.worth(self.model, metrics)
            refitted = [(yield from self._refit(recorder))] if recorder.refits else []
            recorder.finish(metrics, report, [*remarks, *refitted])

    def _refit(self, recorder: Recorder) -> Work[str]:
        """Drive the lane's refit to its end, and say how it went. The run is not finished until then."""
        self.refitting = True
        recorder.report()
        yield "refitting"
        try:
            summary = yield from self._open_refit(recorder.folder, self._refit_settings(recorder)).as_work()
        except InputError as error:
            return refit.failure(str(error))
        if summary.status != "finished":
            return refit.failure(f"It {summary.status}.")
        recorder.summary = replace(
            recorder.summary, train_seconds=recorder.summary.train_seconds + summary.train_seconds
        )
        return refit.success(summary.data["rows"])

    def _refit_settings(self, recorder: Recorder) -> Settings:
        """As they stood at the step that results come from, and for as many epochs as that took."""
        result, train = Position(**recorder.result().facts["position"]), self.model.settings.train
        epochs = max(1, math.ceil(result.stage_step / self.plan.loader.steps_per_epoch))
        if train.epochs and (recorder.stopping.best_step is None or len(self.plan.stages) > 1):
            epochs = train.epochs  # One length serves every stage, and a run that converged will do so again.
        return refit.settings_for(
            recorder.settings.after(result.events), self.model.choices(), epochs, train.max_seconds
        )

    def _warm_up(self) -> None:
        """Take a step and undo it, so that what only a first step does, such as loading GPU code, is not timed."""
        if self.model.parameters and self.plan.stage.capturable and not self.position.at_end:
            self._tick()
            with undone(self.model.state.values()):
                for _ in self.plan.stage.step(self.plan.loader.batch(self.position.stage_step)):
                    pass
            self._ticked = self._ticked and clock.now()

    # Checkpoints and endings.

    def _save_is_due(self) -> bool:
        """Every so often, and as the step doubles wherever that is cheap, which gives the history."""
        waited = self.position.seconds - self._saved_at
        saved_step = max(recorder.saved_step for recorder in self.recorders)
        doubled = self.position.step >= 2 * saved_step and waited > 40 * self._save_cost
        return self.position.step > saved_step and (doubled or waited >= SAVE_SECONDS)

    def _save(self, replica: int, recorder: Recorder, position: Position) -> None:
        self._tick()
        state = capture(self.model, replica)
        if sign := divergence.sign_in_state(self.model, state, replica):
            self._diverge(recorder, sign, position.logged)
        else:
            recorder.save(state, position)
            self._note(recorder, "running")

    def _retire(self, replica: int, recorder: Recorder) -> None:
        """One replica may stop while the rest go on. Its checkpoint must say that it has ended."""
        self._save(
            replica,
            recorder,
            replace(self.position, converged=self.position.converged or bool(recorder.stopping.reason)),
        )
        recorder.active = False

    def _diverge(self, recorder: Recorder, sign: str, sound_at: int) -> None:
        recorder.save(None, self.position)
        settings = self.model.all_settings[self.recorders.index(recorder)]
        message = divergence.message(
            settings, self.plan.stage.rate, sign, sound_at, self.position.step, recorder.saved_step
        )
        self._note(recorder, "diverged", message)
        recorder.report()
        recorder.active = False

    def _note(self, recorder: Recorder, status: RunStatus, message: str = "") -> None:
        """Bring the summary of an active run up to date, in memory."""
        position, stage, best = self.position, self.plan.stage, recorder.stopping.best_step
        epochs = round(position.epochs_before + self.plan.epoch, 4)
        recorder.summary = replace(
            recorder.summary,
            status=status,
            message=message,
            epochs=int(epochs) if epochs.is_integer() else epochs,
            steps=position.step,
            train_seconds=position.seconds,
            metrics=recorder.log.latest,
            result_step=recorder.saved_step if best is None else best,
            objective=stage.objective,
            maximize=stage.maximize,
        )

    def _finish_step(self) -> None:
        while self._mid_step:
            self.phase = next(self._loop)

    def _active(self) -> list[tuple[int, Recorder]]:
        return [(replica, recorder) for replica, recorder in enumerate(self.recorders) if recorder.active]

    def _tick(self) -> None:
        if self._ticked is not None:
            now = clock.now()
            self.position.seconds += now - self._ticked
            self._ticked = now
