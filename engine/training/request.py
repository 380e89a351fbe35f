"""What to do: start a run, continue one, or show one. Nothing here loads torch."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from reverie.engine.settings import Settings

Listener = Callable[[Mapping[str, Any]], object]
"""It is given each record as that is logged. By returning False, it stops the run at that step."""


@dataclass(frozen=True)
class RunRequest:
    """Give `settings` for a new run, or `run` for an existing one."""

    settings: Settings | None = None
    out: Path | None = None
    """The folder of a new run or a branch; by default a new one under ./runs."""
    source: Any = None
    test_source: Any = None
    validation_source: Any = None
    """Data in memory, in place of the sources that the settings name."""
    listeners: Sequence[Listener] = ()

    run: Path | None = None
    epochs: int | None = None
    max_seconds: float | None = None
    """The new length of the run, in all."""
    edits: Mapping[str, Any] = field(default_factory=dict)
    """Live settings to change on resuming."""
    device: str | None = None
    threads: int | None = None
    """In place of those recorded, which gives up bit-identity."""
    trusted: bool = False
    """Run the code that the run's `model.class` names."""
    read_only: bool = False
    """Show the run, and keep up with it if it is live."""
    at: int | None = None
    """Use the last checkpoint at or before this step. For showing, or for a branch."""
    branch: bool = False
    """Continue from `at` in a new folder, leaving the run as it is."""
    take_over: bool = False
    """Stop the process that is training the run, and continue in its place."""

    @property
    def is_lesson(self) -> bool:
        """Whether the app plays the preset's steps. One that names a folder, or brings data, is for a run."""
        return bool(self.settings and self.settings.steps and self.out is None and self.source is None)
