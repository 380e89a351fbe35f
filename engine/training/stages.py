"""What lies ahead of a run: its stages, where each ends, and the events that change that."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from reverie.engine.errors import InputError
from reverie.engine.models.base import Model, Stage
from reverie.engine.runs import refit
from reverie.engine.settings import Event, Settings
from reverie.engine.settings.settings import CLOCK, LENGTH_KEYS
from reverie.engine.training.batches import BatchLoader
from reverie.engine.training.budget import Budget
from reverie.engine.training.position import Position


class TrainingPlan:
    def __init__(self, model: Model[Any], position: Position, refits: bool) -> None:
        self.model = model
        self.position = position
        self.refits = refits
        """Whether the run will train again on every row, once it has been tested."""
        self.stages = model.stages()
        self.replicas: Sequence[Settings] = model.all_settings
        """The settings of each replica as at step 0, with every event."""
        self._budget_share = refit.BUDGET_SHARE if refits else 1.0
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
        """How many this stage is set to run; 0 with no limit."""
        return self.model.settings.train.epochs if self.stage.epochs is None else self.stage.epochs

    @property
    def epochs_done(self) -> float:
        """In all the stages."""
        return self.position.epochs_before + self.epoch

    def begin_stage(self, number: int, *, afresh: bool = True) -> None:
        """A stage that is not begun `afresh` already has its weights, from an earlier run."""
        self.position.begin_stage(number, self.epochs_done if self.position.step else 0.0)
        self.model.stage = number
        if self.stage.begin and afresh:
            self.stage.begin()
        self.load_stage()
        self.position.restart_schedule(self._step_limit())

    def load_stage(self) -> None:
        self._configure_model()
        self.model.stage = self.position.stage
        self.loader = BatchLoader(self.model, self.stage, self.position.stage)
        self._budget = None

    def free_steps(self) -> int:
        """How many steps can be taken before the loop has anything to decide."""
        position, loader = self.position, self.loader
        into_epoch = position.stage_step % loader.steps_per_epoch
        counts = [loader.stride - into_epoch % loader.stride, loader.steps_per_epoch - into_epoch]
        if position.stage_step < loader.stride:  # The first steps are logged closely: 1, 2, 4, 8...
            counts.append((1 << position.stage_step.bit_length()) - position.stage_step)
        if position.last_step is not None:
            counts.append(position.last_step - position.step)
        if position.events_applied < len(self._events):
            counts.append(self._events[position.events_applied].step - position.step)
        return min(counts)

    def validation_is_due(self) -> bool:
        period = self.loader.steps_per_epoch * self.model.settings.train.validate_every
        return self.position.at_end or self.position.stage_step % period == 0

    def log_is_due(self) -> bool:
        """Points thin out as a run goes on, so the log grows with the logarithm of its length."""
        done, stride = self.position.stage_step, self.loader.stride
        on_stride = done % self.loader.steps_per_epoch % stride == 0
        is_early_power_of_two = done < stride and done.bit_count() == 1
        return (on_stride or is_early_power_of_two) and self.position.step - self.position.logged_at >= done // 25

    def add_event(self, key: str, value: Any) -> None:
        """At this step, and ahead of any that a replayed run has yet to reach."""
        self._set_pending([self.model.settings.event(self.position.step, key, value), *self._pending])

    def apply_events(self) -> Iterator[Event]:
        """Apply those that are due. Each that changed a setting is yielded."""
        position = self.position
        while position.events_applied < len(self._events):
            event = self._events[position.events_applied]
            if event.step > position.step:
                return
            position.count(events=1)
            if event.key == CLOCK:
                position.end_at(event.value)
                continue
            self._configure_model()
            self.loader.forget_graph()
            if event.key == "train.epochs":
                self._budget = None
                if position.at_end:
                    position.restart_schedule(self._step_limit())
                else:
                    position.end_at(self._step_limit())
            yield event

    def make_room(self, epochs: int | None, max_seconds: float | None) -> None:
        """Check a new length in all, and drop the ends that a replayed run had yet to reach."""
        seconds = self.position.seconds / self._budget_share
        if self.stage.epochs is not None and self.in_last_stage:
            raise InputError(f"This {self.model.config.kind} run has a fixed length, so it cannot be extended.")
        if epochs and epochs < self.epoch:
            raise InputError(f"The run has already done {self.epoch:g} epochs. Ask for more than that in all.")
        if max_seconds and max_seconds <= seconds:
            raise InputError(f"The run has already had {seconds:.1f} seconds. Ask for more than that in all.")
        self._set_pending([event for event in self._pending if event.key not in LENGTH_KEYS])

    def budgeted_last_step(self) -> int | None:
        """Where the stage must now end to fit the time budget, or None to leave its end as it is."""
        position = self.position
        seconds = self.model.settings.train.max_seconds * self._budget_share
        if not seconds or position.converged:
            return None
        is_replay = any(event.key == CLOCK for event in self._pending)
        # The clock's last decision is an event that ends the stage at the event's own step.
        is_decided = position.at_end and self._events[-1:] == (Event(position.step, CLOCK, position.step),)
        if is_replay or is_decided:
            return None
        if self._budget is None:
            share = self.stage.share / sum(stage.share for stage in self.stages[position.stage :])
            self._budget = Budget(position, position.seconds_before + (seconds - position.seconds_before) * share)
        return self._budget.last_step(position, self._step_limit())

    @property
    def _events(self) -> tuple[Event, ...]:
        return self.replicas[0].events

    @property
    def _pending(self) -> tuple[Event, ...]:
        return self._events[self.position.events_applied :]

    def _set_pending(self, pending: Sequence[Event]) -> None:
        events = (*self._events[: self.position.events_applied], *pending)
        self.replicas = [replace(settings, events=events) for settings in self.replicas]

    def _step_limit(self) -> int | None:
        if self.stage.epochs is None and not self.epochs:
            return None
        return self.position.stage_start + self.epochs * self.loader.steps_per_epoch

    def _configure_model(self) -> None:
        self.model.configure([settings.after(self.position.events_applied) for settings in self.replicas])
