"""Does a sweep's tasks on this machine: in this process, and in one more for each further core or GPU."""

import json
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

from reverie.engine.backend import devices
from reverie.engine.runs.folder import RunFolder
from reverie.engine.search.tasks import DataCache, SweepTask, perform, record_failure
from reverie.engine.settings import Settings
from reverie.engine.training.background import signals_caught
from reverie.engine.training.control import Control


def run_tasks(tasks: Sequence[SweepTask], cache: DataCache, control: Control, gpus: Sequence[int]) -> None:
    cpus = devices.allowed_cpus()
    asked = max(task.settings[0]["run.threads"] for task in tasks)
    count = min(len(tasks), len(gpus) or max(1, cpus // (asked or 1)))
    places = [f"cuda:{gpu}" for gpu in gpus][:count] or ["cpu"] * count
    threads = max(1, cpus // count)
    waiting = deque(tasks)
    workers = [_Worker(waiting, place, threads) for place in places[1:]]
    try:
        while not control.stopping and (task := _next(waiting)):
            perform(task, cache.get(Settings.build(task.settings[0])), control, places[0], threads)
        for worker in workers:
            while worker.busy and worker.is_alive() and not control.stopping:
                worker.join(0.05)
    finally:
        waiting.clear()
        for worker in workers:
            worker.end()


def _next(waiting: deque[SweepTask]) -> SweepTask | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


class _Worker(threading.Thread):
    """Feeds another process, a line of JSON a task. It takes none until that process has loaded torch."""

    def __init__(self, waiting: deque[SweepTask], device: str, threads: int) -> None:
        super().__init__()
        self.busy = False
        self._waiting = waiting
        self._ending = False
        command = [sys.executable, "-P", "-m", __spec__.name, device, str(threads)]
        # Its own session keeps ctrl+c from reaching it while it loads.
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, start_new_session=True)
        self.start()

    def run(self) -> None:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        task = None
        with suppress(BrokenPipeError), self._process:
            while replies.readline():
                self.busy = True
                task = _next(self._waiting)
                if not task:
                    break
                print(json.dumps(vars(task)), file=requests, flush=True)
        if task and not self._ending:
            message = f"Its process ended with status {self._process.returncode}."
            record_failure(task, message, [RunFolder(path) for path in task.folders])

    def end(self) -> None:
        """What it is training is checkpointed."""
        self._ending = True
        self._process.terminate()
        self.join()


def _serve(device: str, threads: int) -> None:
    # Standard output is kept for replies, whatever a user's model prints.
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    cache = DataCache()
    parent = os.getppid()
    control = Control()
    control.on_snapshot = lambda _: control.stop() if os.getppid() != parent else None
    while not control.stopping:
        print("ready", file=replies, flush=True)
        line = sys.stdin.readline()
        if not line:
            return
        task = SweepTask(**json.loads(line))
        with signals_caught(lambda _: control.stop()):
            perform(task, cache.get(Settings.build(task.settings[0])), control, device, threads)


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
