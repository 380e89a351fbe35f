"""Where a run stands. With the model's tensors, this is all that resuming needs."""

from dataclasses import dataclass

from reverie.engine.stored import stored


@stored(
    "step stage stage_start epochs_before seconds_before seconds converged last_step",
    events_applied="events",
    logged_at="logged",
    validated_at="validated",
    reviewed_at="reviewed",
    anchor_step="leg_start",
    anchor_progress="leg_progress",
)
@dataclass
class Position:
    step: int = 0
    seconds: float = 0.0
    events_applied: int = 0

    stage: int = 0
    stage_start: int = 0
    """The step at which the stage began."""
    epochs_before: float = 0.0
    seconds_before: float = 0.0
    """Spent on earlier stages."""
    converged: bool = False
    """The stage has nothing left to learn."""

    logged_at: int = 0
    validated_at: int = 0
    reviewed_at: int = 0
    """The last steps at which the loop logged metrics, validated, and considered doing either."""

    # The schedule's progress rises in a straight line, from `anchor_progress` at `anchor_step` to 1 at `last_step`.
    anchor_step: int = 0
    anchor_progress: float = 0.0
    last_step: int | None = None

    @property
    def stage_step(self) -> int:
        return self.step - self.stage_start

    @property
    def at_end(self) -> bool:
        return self.converged or (self.last_step is not None and self.step >= self.last_step)

    @property
    def awaits_review(self) -> bool:
        return self.reviewed_at < self.step or (self.at_end and self.validated_at < self.step)

    def progress(self, step: int) -> float:
        if self.last_step is None or step <= self.anchor_step:
            return self.anchor_progress
        done = min(1.0, (step - self.anchor_step) / max(1, self.last_step - self.anchor_step))
        return self.anchor_progress + (1 - self.anchor_progress) * done

    def count(self, *, steps: int = 0, seconds: float = 0.0, events: int = 0) -> None:
        self.step += steps
        self.seconds += seconds
        self.events_applied += events

    def mark_reviewed(self, *, logged: bool = False, validated: bool = False) -> None:
        self.reviewed_at = self.step
        if logged:
            self.logged_at = self.step
        if validated:
            self.validated_at = self.step

    def mark_converged(self) -> None:
        self.converged = True

    def begin_stage(self, number: int, epochs_before: float) -> None:
        self.stage = number
        self.stage_start = self.step
        self.epochs_before = epochs_before
        self.seconds_before = self.seconds

    def end_at(self, last_step: int | None) -> None:
        """Fit what is left of the schedule to a new end."""
        self.anchor_progress = self.progress(self.step)
        self.anchor_step = self.step
        self.last_step = last_step

    def restart_schedule(self, last_step: int | None) -> None:
        self.end_at(last_step)
        self.anchor_progress = 0.0
        self.converged = False
