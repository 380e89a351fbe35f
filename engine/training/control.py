"""How a watcher and the loop talk: commands go in, snapshots come out, and neither waits for the other."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any, Literal, Protocol

from reverie.engine.settings import Settings
from reverie.engine.views import Focus, View, ViewInfo

if TYPE_CHECKING:
    from reverie.engine.errors import ReverieError
    from reverie.engine.models.base import Model
    from reverie.engine.runs.summary import Summary

Status = Literal["loading", "running", "paused", "evaluating", "finished", "stopped", "diverged", "failed"]
ENDED = ("finished", "stopped", "diverged", "failed")


@dataclass(frozen=True)
class Snapshot:
    """The run as it stood after the last chunk of steps."""

    status: Status = "loading"
    message: str = ""
    """What is being loaded, or why the run ended badly."""
    settings: Settings | None = None
    """As they now stand, with "auto" settled and live edits applied."""
    path: Path | None = None
    notes: tuple[str, ...] = ()
    stage: str = ""
    """Empty for a model with one stage."""
    phase: str = ""
    """The phase just done, when stepping by phase."""
    stage_pace: float = 1.0
    """What the stage multiplies the control's pace by."""
    step: int = 0
    epoch: float = 0.0
    epochs: int = 0
    """Of this stage; 0 with no limit."""
    epochs_before: float = 0.0
    """Those of the earlier stages, which `epoch` and `epochs` leave out."""
    progress: float | None = 0.0
    """Of the whole run (or of a download, while loading), from 0 to 1; None with no set end."""
    seconds: float = 0.0
    samples_per_second: float = 0.0
    eta: float | None = None
    saved_step: int = 0
    metrics: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    """The latest, by split and name."""
    catalogue: tuple[ViewInfo, ...] = ()
    views: Mapping[str, View] = field(default_factory=dict)
    """The watched views. One that has not changed is the same object as before."""
    summary: Summary | None = None
    """Set when the run has ended."""
    error: ReverieError | None = None
    """Why it failed."""


class Abandoned(Exception):
    """Stopped while still loading."""


class Subject(Protocol):
    """What a command acts on: the trainer, or its stand-in while a run is only shown."""

    @property
    def model(self) -> Model[Any]: ...

    def take_step(self, *, phase: bool = False) -> None: ...

    def edit(self, key: str, value: Any) -> None: ...

    def save(self) -> None: ...


class Control:
    """Any thread may call these methods. They return at once, and the loop obeys between chunks."""

    def __init__(self, *, paused: bool = False, pace: float = 0.0) -> None:
        self.snapshot = Snapshot()
        self.on_snapshot: Callable[[Snapshot], None] | None = None
        """Called in the loop's thread, so it must be quick."""
        self.paused = paused
        self.pace = pace
        self.stopping = False
        self.watched: frozenset[str] = frozenset()
        self.focus = Focus()
        self.view_interval = 0.25
        """The least time between two computations of a view, in seconds."""
        self.commands: SimpleQueue[Callable[[Subject], object]] = SimpleQueue()

    def publish(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot
        if self.on_snapshot:
            self.on_snapshot(snapshot)

    def report_loading(self, message: str, fraction: float | None) -> None:
        if self.stopping:
            raise Abandoned
        self.publish(Snapshot(message=message, progress=fraction))

    def submit(self, command: Callable[[Subject], object]) -> None:
        """Have the loop's thread, the only one that touches torch, call `command`."""
        self.commands.put(command)

    def pause(self, paused: bool = True) -> None:
        self.paused = paused
        self._wake()

    def step(self, *, phase: bool = False) -> None:
        """Pause, and take one step, or one phase of a step."""
        self.paused = True
        self.submit(lambda trainer: trainer.take_step(phase=phase))

    def set(self, key: str, value: Any) -> None:
        """Change a live setting. Check the value first, with `Settings.replace`."""
        self.submit(lambda trainer: trainer.edit(key, value))

    def set_pace(self, steps_per_second: float) -> None:
        """0 for full speed."""
        self.pace = steps_per_second
        self._wake()

    def save(self) -> None:
        self.submit(lambda trainer: trainer.save())

    def stop(self) -> None:
        """Checkpoint and end. Safe in a signal handler."""
        self.stopping = True
        self._wake()

    def watch(self, names: Iterable[str]) -> None:
        """Compute these views, and no others, from now on."""
        self.watched = frozenset(names)
        self._wake()

    def pick(self, focus: Focus) -> None:
        """Have the views that follow a step show this weight and this case."""
        self.focus = focus
        self._wake()

    def _wake(self) -> None:
        self.submit(lambda trainer: None)
