"""What lies ahead of a run: its stages, their ends, and the events that change them."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.models.base import Model, Stage
from reverie.engine.settings import Event
from reverie.engine.settings.settings import CLOCK, LENGTH_KEYS
from reverie.engine.training.batches import BatchLoader
from reverie.engine.training.budget import Budget
from reverie.engine.training.position import Position
from reverie.engine.training.recorder import Recorder, Stopping


class TrainingPlan:
    def __init__(self, model: Model[Any], recorders: Sequence[Recorder], position: Position) -> None:
        self.model, self.recorders, self.position = model, recorders, position
        self.stages = model.stages()
        self._budget: Budget | None = None

    @property
    def stage(self) -> Stage:
        return self.stages[self.position.stage]

    @property
    def in_last_stage(self) -> bool:
        return self.position.stage == len(self.stages) - 1

    @property
    def epoch(self) -> float:
        """Of this stage."""
        return self.position.stage_step / self.loader.steps_per_epoch

    @property
    def epochs(self) -> int:
        """That this stage is set to run; 0 with no limit."""
        return self.model.settings.train.epochs if self.stage.epochs is None else self.stage.epochs

    def stamp(self) -> dict[str, Any]:
        """The head of a record in the log."""
        position = self.position
        epoch = round(position.epochs_before + self.epoch, 6)
        return {"step": position.step, "epoch": epoch, "seconds": round(position.seconds, 3)}

    def begin_stage(self, number: int) -> None:
        position = self.position
        if number:
            position.epochs_before += self.epoch
        position.stage, position.stage_start, position.converged = number, position.step, False
        position.seconds_before = position.seconds
        self.model.stage = number
        if self.stage.begin:
            self.stage.begin()
        self.load_stage()
        position.end_at(self._step_limit(), afresh=True)
        for recorder in self.recorders:
            recorder.stopping = Stopping()
        if len(self.stages) > 1:
            self._log({"stage": self.stage.name})

    def load_stage(self) -> None:
        self._configure()
        self.model.stage = self.position.stage
        self.loader = BatchLoader(self.model, self.stage, self.position.stage)
        self._budget = None

    def free_steps(self) -> int:
        """How many steps can be taken before the loop has anything to decide."""
        position, feed = self.position, self.loader
        into_epoch = position.stage_step % feed.steps_per_epoch
        counts = [feed.stride - into_epoch % feed.stride, feed.steps_per_epoch - into_epoch]
        if position.stage_step < feed.stride:  # The first steps are logged closely: 1, 2, 4, 8...
            counts.append((1 << position.stage_step.bit_length()) - position.stage_step)
        if position.last_step is not None:
            counts.append(position.last_step - position.step)
        if position.events < len(self._events):
            counts.append(self._events[position.events].step - position.step)
        return min(counts)

    def extend(self, epochs: int | None, max_seconds: float | None) -> None:
        """Give the run a new length in all. What is not given no longer limits it."""
        seconds = self.position.seconds / self.recorders[0].budget_share
        if self.stage.epochs is not None and self.in_last_stage:
            raise InputError(f"This {self.model.config.kind} run has a fixed length, so it cannot be extended.")
        if epochs and epochs < self.epoch:
            raise InputError(f"The run has already done {self.epoch:g} epochs. Ask for more than that in all.")
        if max_seconds and max_seconds <= seconds:
            raise InputError(f"The run has already had {seconds:.1f} seconds. Ask for more than that in all.")
        for recorder in self.recorders:  # The ends that a replayed run had yet to reach no longer apply.
            ahead = [
                event for event in recorder.settings.events[self.position.events :] if event.key not in LENGTH_KEYS
            ]
            recorder.settings = dataclasses.replace(
                recorder.settings, events=(*self._events[: self.position.events], *ahead)
            )
        self.record("train.max_seconds", max_seconds or 0)
        self.record("train.epochs", epochs or 0)

    def record(self, key: str, value: Any) -> None:
        """Add an event at this step, ahead of any that a replayed run has yet to reach, and apply it."""
        at, event = self.position.events, self.model.settings.event(self.position.step, key, value)
        events = (*self._events[:at], event, *self._events[at:])
        for recorder in self.recorders:
            recorder.settings = dataclasses.replace(recorder.settings, events=events)
        self.apply_events()

    def apply_events(self) -> None:
        position, events = self.position, self._events
        while position.events < len(events) and events[position.events].step <= position.step:
            event = events[position.events]
            position.events += 1
            if event.key == CLOCK:
                position.end_at(event.value)
                continue
            self._configure()
            self.loader.forget_graph()
            self._log({"edit": {event.key: event.value}})
            if event.key == "train.epochs":
                # A schedule that has run its course starts a new leg.
                afresh, position.converged, self._budget = position.at_end, False, None
                position.end_at(self._step_limit(), afresh=afresh)
                for recorder in self.recorders:
                    recorder.stopping = Stopping(recorder.stopping.best, recorder.stopping.best_step)

    def consult_clock(self) -> None:
        """Move the stage's end to fit the time budget. Its last word is an event whose value is its own step."""
        position = self.position
        budget = self.model.settings.train.max_seconds * self.recorders[0].budget_share
        if not budget or position.converged:
            return
        replaying = any(event.key == CLOCK for event in self._events[position.events :])
        if replaying or (position.at_end and self._events[-1:] == (Event(position.step, CLOCK, position.step),)):
            return
        if self._budget is None:
            ahead = [stage.share for stage in self.stages[position.stage :]]
            left = budget - position.seconds_before
            self._budget = Budget(position, position.seconds_before + left * self.stage.share / sum(ahead))
        last_step = self._budget.last_step(position, self._step_limit())
        if last_step is not None:
            self.record(CLOCK, last_step)

    @property
    def _events(self) -> tuple[Event, ...]:
        return self.recorders[0].settings.events

    def _step_limit(self) -> int | None:
        if self.stage.epochs is None and not self.epochs:
            return None
        return self.position.stage_start + self.epochs * self.loader.steps_per_epoch

    def _configure(self) -> None:
        self.model.configure([recorder.settings.after(self.position.events) for recorder in self.recorders])

    def _log(self, record: dict[str, Any]) -> None:
        for recorder in self.recorders:
            if recorder.active:
                recorder.log.append(self.stamp() | record)
