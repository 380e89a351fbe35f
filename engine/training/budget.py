"""Training time: how much has passed, and how many more steps a budget allows."""

from collections.abc import Iterator
from contextlib import contextmanager

from reverie.engine.backend import clock
from reverie.engine.training.position import Position


class Stopwatch:
    """Counts the time for which it runs into a position."""

    def __init__(self, position: Position) -> None:
        self._position = position
        self._since: float | None = None

    def tick(self) -> None:
        """Bring the position's seconds up to date."""
        self.set_running(self._since is not None)

    def set_running(self, running: bool) -> None:
        now = clock.now()
        if self._since is not None:
            self._position.count(seconds=now - self._since)
        self._since = now if running else None

    @contextmanager
    def paused(self) -> Iterator[None]:
        was_running = self._since is not None
        self.set_running(False)
        yield
        self.set_running(was_running)


class Budget:
    """Fits a stage to a deadline, by deciding again and again which step will be its last."""

    def __init__(self, position: Position, deadline: float) -> None:
        self._deadline = deadline
        self._since = (position.step, position.seconds)
        self._least_wait = max(0.0, deadline - position.seconds) / 100
        self._next_look = position.seconds + 2 * self._least_wait

    def last_step(self, position: Position, limit: int | None) -> int | None:
        """A new last step, no later than `limit`, or None to keep the present one."""
        now = position.seconds
        first_step, began = self._since
        if not position.at_end and (position.step == first_step or now < min(self._next_look, self._deadline)):
            return None
        if position.step == first_step:  # It was resumed at its planned end, so only the stage's past gives a speed.
            first_step, began = position.stage_start, position.seconds_before
        left = max(0.0, self._deadline - now)
        self._next_look = now + max(self._least_wait, left / 5)
        planned = position.step + int(left * (position.step - first_step) / max(now - began, 1e-9))
        if limit is not None:
            planned = min(planned, limit)
        return None if planned == position.last_step and not position.at_end else planned
