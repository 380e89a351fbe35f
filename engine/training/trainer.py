"""The one training loop. The app, `run`, the Python API and sweeps all advance it a chunk at a time.

The loop is a generator, so that whoever drives it can pause, draw or stop between any two phases of a step. Every
decision that shapes the numbers is tied to a step, so how steps fall into chunks never changes a result.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from reverie.engine.backend import clock, devices
from reverie.engine.backend.cuda.graphs import undone
from reverie.engine.data.origin import Origin
from reverie.engine.errors import InputError
from reverie.engine.isolation import computing_as
from reverie.engine.models.base import EVALUATION, Work, as_floats, finish
from reverie.engine.models.rehearsal import Step, saved_state
from reverie.engine.runs import refit
from reverie.engine.runs.checkpoints import Checkpoint
from reverie.engine.runs.summary import Summary
from reverie.engine.settings.settings import CLOCK
from reverie.engine.training import divergence, precision, warm_start
from reverie.engine.training.budget import Stopwatch
from reverie.engine.training.recorder import Recorder
from reverie.engine.training.stages import TrainingPlan

CHUNK_SECONDS = 0.03
SAVE_SECONDS = 20.0


class Trainer:
    def __init__(
        self,
        plan: TrainingPlan,
        recorders: Sequence[Recorder],
        open_refit: Callable[[TrainingPlan, Recorder], "Trainer"],
        notes: Sequence[str],
    ) -> None:
        self.plan, self.model, self.position = plan, plan.model, plan.position
        self.recorders = recorders
        self.notes = tuple(notes)
        self.phase = ""
        """The phase just done, or empty between steps."""
        self.evaluating = False
        self.ended = False
        self._open_refit = open_refit
        self._stopwatch = Stopwatch(self.position)
        self._mid_step = False
        self._one_at_a_time = False
        self._is_walking = False
        self._walked: Step | None = None
        """The step under way as it began, if it was begun by walking one phase."""
        self._halted = False
        self._pause_at = math.inf
        """The step that the driver wants to stop at, which a replayed stride must not pass."""
        self._saved_at = self.position.seconds
        self._save_cost = 0.0
        self._loop = self._fit()

    # The loop. It yields the name of each phase, and an empty one after each step.

    def _fit(self) -> Work[None]:
        while self._active():
            if any(recorder.halted for recorder in self.recorders):
                self._halted = True
                yield ""  # `advance` stops the run here.
            if not self.position.awaits_review:
                self._apply_events()
                self._fit_to_budget()
            if self.position.awaits_review:
                yield from self._review()
            elif not self.position.at_end:
                yield from precision.rounded(self._train_steps(), self.model)
            elif not self.plan.in_last_stage:
                self._next_stage()
            else:
                for recorder in self._active():
                    self._retire(recorder)
        yield from self._evaluate()
        self.ended = True

    def _train_steps(self) -> Work[None]:
        """Take the steps up to the next point at which the loop has anything to decide."""
        position, loader = self.position, self.plan.loader
        count = self.plan.free_steps()
        for scheduler in self.model.schedulers:
            scheduler(self._scheduled_progress())

        # A single step is never replayed or joined, so that it can be walked by phase.
        has_room = max(count, 2) <= self._pause_at - position.step
        if has_room and (loader.joins or loader.replays(position.stage_step, count)):
            if loader.joins:
                loader.joined(position.stage_step, count)
            else:
                loader.replay(position.stage_step)
            devices.wait_for(self.model.device)
            position.count(steps=count)
            yield ""
            return

        events_applied = position.events_applied
        for _ in range(count):
            self._walked = replace(self._next_step(), state=saved_state(self.model)) if self._is_walking else None
            self._mid_step = True
            yield from loader.step(position.stage_step, by_phase=self._one_at_a_time)
            self._mid_step = False
            position.count(steps=1)
            yield ""
            if position.events_applied != events_applied:  # The driver made an edit in the meantime.
                return

    def _review(self) -> Work[None]:
        """Validate, log and consider stopping, as far as this step calls for them."""
        position, model, stage = self.position, self.model, self.plan.stage
        validating = self.plan.validation_is_due()
        if not validating and not self.plan.log_is_due():
            position.mark_reviewed()
            return

        validation = {}
        with model.random.aside(EVALUATION):
            if validating and "validation" in model.data:
                if stage.calibrate:
                    stage.calibrate(model.data["validation"])
                splits = yield from model.evaluate({"validation": model.data["validation"]}, final=False)
                validation = splits["validation"]
            train_metrics = self._train_metrics()
        validation_metrics = as_floats(validation, model.replicas)
        signs = divergence.signs(model, train_metrics, weights=validating or position.stage_step == 1)
        sound_at = position.logged_at
        position.mark_reviewed(logged=True, validated=validating)
        is_done = stage.done and stage.done()
        self._stopwatch.tick()

        improved = []
        for recorder in self._active():
            metrics = train_metrics[recorder.replica], validation_metrics[recorder.replica]
            recorder.on_metrics(*metrics)
            if sign := signs[recorder.replica]:
                recorder.diverge(sign, sound_at)
            elif validating and recorder.check_stopping(*metrics):
                improved.append(recorder)

        stopping = [recorder for recorder in self._active() if recorder.stopping.reason]
        if is_done or stopping == self._active():
            position.mark_converged()
        for recorder in improved:  # Only now, so that the checkpoint says whether the stage has converged.
            recorder.keep_best()
        if self.plan.in_last_stage and not position.converged:
            for recorder in stopping:
                self._retire(recorder)

    def _train_metrics(self) -> list[dict[str, float]]:
        """Each replica's means since the last log. The stage's tallies start again from zero."""
        stage, steps = self.plan.stage, self.position.step - self.position.logged_at
        metrics = {name: tally / steps for name, tally in stage.tallies.items() if steps}
        if stage.monitor:
            metrics |= stage.monitor()
        for tally in stage.tallies.values():
            tally.zero_()
        return as_floats(metrics, self.model.replicas)

    def _next_stage(self) -> None:
        for recorder in self._active():  # A stage builds on the best that the one before reached.
            if recorder.stopping.best_step not in (None, self.position.step):
                recorder.restore_result()
        self._begin_stage(self.position.stage + 1)

    def _evaluate(self) -> Work[None]:
        """Measure every split with the weights that results will come from, and refit if that is due."""
        self._stopwatch.set_running(False)
        self.evaluating = True
        if not self._running():
            return
        for recorder in self._running():
            recorder.restore_result()
        yield "evaluating"
        with self.model.random.aside(EVALUATION):
            splits = yield from self.model.evaluate(self.model.data, final=True)
            remarks = self.model.remarks()
        by_replica = {name: as_floats(values, self.model.replicas) for name, values in splits.items()}
        for recorder in self._running():
            metrics = {name: values[recorder.replica] for name, values in by_replica.items()}
            report = recorder.baseline_report(metrics)
            recorder.measure_margins()
            refit_remark, refit_seconds = (yield from self._refit(recorder)) if self.plan.refits else ("", 0.0)
            recorder.finish(metrics, report, [*remarks, refit_remark], refit_seconds)

    def _refit(self, recorder: Recorder) -> Work[tuple[str, float]]:
        """Train a run's refit to its end. Returns a remark on how it went, and the seconds that it took."""
        recorder.write_summary()
        yield "refitting"
        try:
            summary = yield from self._open_refit(self.plan, recorder)._fit_as_refit()
        except InputError as error:
            return refit.failure(str(error)), 0.0
        if summary.status != "finished":
            return refit.failure(f"It {summary.status}."), 0.0
        return refit.success(summary.data["rows"]), summary.train_seconds

    def _fit_as_refit(self) -> Work[Summary]:
        try:
            while not self.ended:
                self.advance()
                yield "refitting"
        except GeneratorExit:  # The run that it belongs to was stopped.
            self.stop()
            raise
        finally:
            self.unlock()
        return self.recorders[0].summary

    # What the driver calls.

    def start(self, origin: Origin | None = None) -> None:
        self.model.start(self.model.data["train"])
        reached = None
        if origin:
            self.remark(warm_start.take_weights(self.model, origin))
            reached = warm_start.first_stage(self.model, origin)
        self._begin_stage(reached or 0, afresh=reached is None)
        self.save()

    def remark(self, notes: Sequence[str]) -> None:
        """Tell the user these now, and keep them with the result."""
        self.notes += tuple(notes)
        for recorder in self.recorders if notes else ():
            recorder.add_remarks(notes)

    def resume(self, latest: Sequence[Checkpoint]) -> None:
        for recorder, checkpoint in zip(self.recorders, latest, strict=True):
            recorder.resume(checkpoint)
        self.plan.load_stage()
        self._warm_up()

    def advance(self, seconds: float = CHUNK_SECONDS, steps: float = math.inf) -> None:
        """Work for about this long, or for this many steps, and checkpoint if one is due."""
        self._pause_at = self.position.step + steps
        self._one_at_a_time = steps == 1
        deadline = clock.now() + seconds
        with self.timed(), computing_as(self.model.settings.run):
            for phase in self._loop:
                self.phase = phase
                has_counted = self.position.step >= self._pause_at and not self._mid_step
                if has_counted or self.evaluating or self._halted or clock.now() >= deadline:
                    break
            is_walked_by_phase = self._mid_step and self._one_at_a_time  # Saving would finish the step.
            if self._save_is_due() and not is_walked_by_phase:
                self.save()
            for recorder in self.recorders:
                recorder.log.flush()
            if self._halted:
                self.stop()

    @contextmanager
    def timed(self) -> Iterator[None]:
        """What is done within counts as training time, until the final evaluation begins."""
        self._stopwatch.set_running(not self.evaluating)
        yield
        self._stopwatch.set_running(False)

    def take_step(self, *, phase: bool = False) -> None:
        """Take one step, or one phase of a step."""
        self._is_walking = phase
        self.advance(0 if phase else math.inf, 1)
        while phase and not self._mid_step and not self.evaluating and not self.ended:
            self.advance(0, 1)
        self._is_walking = False

    def step_in_sight(self) -> Step:
        """The step that is being walked by phase, or else the next. Any other that is under way is finished first."""
        if self._mid_step and self._walked:
            return replace(self._walked, phase=self.phase)
        self._finish_step()
        return self._next_step()

    @property
    def mid_step(self) -> bool:
        return self._mid_step

    def catch_up(self) -> None:
        """Do now the logging and validation that the last whole step calls for, which would otherwise open the next."""
        if self.position.awaits_review and not self._mid_step and self._active():
            with computing_as(self.model.settings.run):
                finish(self._review())

    def edit(self, key: str, value: Any) -> None:
        """Change a live setting from this step on, and record that."""
        self._finish_step()
        if not self.ended and not self.evaluating:
            self.plan.add_event(key, value)
            self._apply_events()

    def end_stage(self) -> None:
        """Make this step the stage's last."""
        self._finish_step()
        self.edit(CLOCK, self.position.step)

    def extend(self, epochs: int | None, max_seconds: float | None) -> None:
        """Give the run a new length in all. What is not given no longer limits it."""
        self.catch_up()
        self.plan.make_room(epochs, max_seconds)
        self.edit("train.max_seconds", max_seconds or 0)
        self.edit("train.epochs", epochs or 0)

    def save(self) -> None:
        self._finish_step()
        if self.ended:
            return
        began = clock.now()
        for recorder in self._active():
            self._stopwatch.tick()
            recorder.save()
            recorder.write_summary()
        self._saved_at = self.position.seconds
        self._save_cost = clock.now() - began

    def stop(self) -> None:
        """Checkpoint, and end every run that has not ended."""
        self.save()
        self._loop.close()
        for recorder in self._running():
            recorder.write_summary(status="stopped")
        self.ended = True

    def fail(self, message: str) -> None:
        """End after a fault. The model may be mid-step, so the last checkpoint stands."""
        self.ended = True
        for recorder in self._running():
            with suppress(OSError):  # With the disk full, the summary on it will read as stopped.
                recorder.write_summary(status="failed", message=message)

    def unlock(self) -> None:
        for recorder in self.recorders:
            recorder.close()

    # Helpers.

    def _next_step(self) -> Step:
        batch = self.plan.loader.batch(self.position.stage_step)
        return Step(self.model.state, batch, self._scheduled_progress(), self.position.step)

    def _scheduled_progress(self) -> float:
        """Schedules move on only at the start of a stride."""
        position, loader = self.position, self.plan.loader
        return position.progress(position.step - position.stage_step % loader.steps_per_epoch % loader.stride)

    def _begin_stage(self, number: int, *, afresh: bool = True) -> None:
        self.plan.begin_stage(number, afresh=afresh)
        for recorder in self.recorders:
            recorder.on_stage_begin()
        self._warm_up()

    def _warm_up(self) -> None:
        """Take a step and undo it, so that what only a first step does, such as loading GPU code, is not timed."""
        if self.model.parameters and self.plan.stage.capturable and not self.position.at_end:
            with self._stopwatch.paused(), undone(self.model.state.values()):
                for _ in self.plan.stage.phases(self.plan.loader.batch(self.position.stage_step)):
                    pass

    def _apply_events(self) -> None:
        for event in self.plan.apply_events():
            for recorder in self.recorders:
                recorder.on_edit(event)

    def _fit_to_budget(self) -> None:
        self._stopwatch.tick()
        last_step = self.plan.budgeted_last_step()
        if last_step is not None:
            self.edit(CLOCK, last_step)

    def _save_is_due(self) -> bool:
        """Every so often, and as the step doubles wherever that is cheap, which gives the history."""
        waited = self.position.seconds - self._saved_at
        saved_step = max(recorder.saved_step for recorder in self.recorders)
        doubled = self.position.step >= 2 * saved_step and waited > 40 * self._save_cost
        return self.position.step > saved_step and (doubled or waited >= SAVE_SECONDS)

    def _retire(self, recorder: Recorder) -> None:
        self._stopwatch.tick()
        recorder.save(retiring=True)

    def _finish_step(self) -> None:
        with computing_as(self.model.settings.run):
            while self._mid_step:
                self.phase = next(self._loop)

    def _active(self) -> list[Recorder]:
        return [recorder for recorder in self.recorders if recorder.active]

    def _running(self) -> list[Recorder]:
        return [recorder for recorder in self.recorders if recorder.summary.status == "running"]
