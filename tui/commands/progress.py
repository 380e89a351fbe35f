"""A headless run's progress: a bar on a terminal, and plain lines in a log."""

import sys
import time
from contextlib import suppress

from reverie.engine.training.control import ENDED, Snapshot
from reverie.engine.training.progress import describe
from reverie.tui.commands.output import console, printable, say

_LINE_SECONDS = 2.0


class Progress:
    def __init__(self) -> None:
        self._bar = None
        self._introduced = False
        self._next_line = 0.0
        self._last_line = ""
        if sys.stderr.isatty():
            from rich import progress

            columns = (
                progress.TextColumn("{task.description}", markup=False),
                progress.BarColumn(20),
                progress.TextColumn("{task.fields[detail]}", markup=False),
            )
            self._bar = progress.Progress(*columns, console=console(errors=True), transient=True, auto_refresh=False)
            self._task = self._bar.add_task("", total=None, detail="")
            self._bar.start()

    def close(self) -> None:
        if self._bar:
            with suppress(OSError):
                self._bar.stop()

    def show(self, snapshot: Snapshot) -> None:
        if snapshot.settings and not self._introduced:
            self._introduced = True
            run = snapshot.settings.run
            for note in snapshot.notes:
                say(note)
            say(f"Training {snapshot.settings.preset.name} on {run.device} (threads: {run.threads}) in {snapshot.path}")
        if snapshot.status in ENDED:
            return
        place, detail = describe(snapshot)
        if self._bar:
            total = None if snapshot.progress is None or not (snapshot.settings or snapshot.message) else 1
            self._bar.update(
                self._task,
                description=printable(place),
                detail=printable(detail),
                completed=snapshot.progress or 0,
                total=total,
                refresh=True,
            )
        elif (snapshot.step or snapshot.message) and time.monotonic() >= self._next_line:
            line = f"{place}  {detail}".strip()
            if line != self._last_line:
                say(line)
            self._last_line = line
            self._next_line = time.monotonic() + max(_LINE_SECONDS, snapshot.seconds / 50)
