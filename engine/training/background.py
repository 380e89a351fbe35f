"""Continues a run in the background: a new process resumes it from its checkpoint."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import current_thread, main_thread

from reverie.engine import processes
from reverie.engine.errors import TrainingError
from reverie.engine.training.control import Control, Snapshot
from reverie.engine.training.request import RunRequest


def has_set_end(snapshot: Snapshot) -> bool:
    """Whether the run would finish by itself. One that would not is never left running unasked."""
    return bool(snapshot.settings and (snapshot.epochs or snapshot.settings.train.max_seconds))


def resume_in_background(run: Path, *, wait: bool = True) -> None:
    """Resume a stopped run in a process that outlives this one and its terminal. `wait` until it has begun."""
    from reverie.engine.runs.folder import RunFolder  # Not before the app's first frame.

    folder = RunFolder.open(run)
    log = folder.path / "background.log"
    with log.open("ab") as output:
        command = processes.python(__spec__.name, folder.path)
        child = processes.start_apart(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
    while wait and child.poll() is None and not folder.is_live():
        time.sleep(0.05)
    if child.returncode:
        raise TrainingError(f"The run could not go on in the background. See {log}.")


@contextmanager
def signals_caught(react: Callable[[int], None]) -> Iterator[list[int]]:
    """Call `react` on an interrupt, a termination or a hang-up. Gives the list of those caught so far.

    A signal that was being ignored, as hang-ups are under nohup, stays ignored.
    """
    caught: list[int] = []

    def handle(number: int, _: object) -> None:
        caught.append(number)
        react(number)

    numbers = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]
    heeded = [n for n in numbers if n == signal.SIGINT or signal.getsignal(n) != signal.SIG_IGN]
    if current_thread() is not main_thread():  # Only that one may catch signals.
        heeded = []
    before = {number: signal.signal(number, handle) for number in heeded}
    try:
        yield caught
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _resume(run: Path) -> str | None:
    control = Control()
    with signals_caught(lambda _: control.stop()):
        from reverie.engine.training.session import run_session

        return run_session(RunRequest(run=run), control).message or None


if __name__ == "__main__":
    sys.exit(_resume(Path(sys.argv[1])))
