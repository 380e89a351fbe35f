"""Does a sweep's tasks on this machine: in this process, and in one more for each further core or GPU."""

import json
import os
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from queue import SimpleQueue

from reverie.engine import processes
from reverie.engine.backend import devices
from reverie.engine.errors import InputError
from reverie.engine.machine import available_memory
from reverie.engine.runs.folder import RunFolder
from reverie.engine.search.tasks import DataCache, SweepTask, perform, record_failure
from reverie.engine.settings import Settings
from reverie.engine.training import setup
from reverie.engine.training.background import signals_caught
from reverie.engine.training.control import Control

_BYTES_OF_A_PROCESS = 400_000_000
_COPIES_OF_DATA = 3
"""As read, as encoded, and as split."""
_COPIES_OF_WEIGHTS = 10
"""With their gradient and an optimiser's state, and the best and the latest checkpoint."""


def run_tasks(tasks: Sequence[SweepTask], cache: DataCache, control: Control, gpus: Sequence[Sequence[int]]) -> None:
    """`gpus` are those that each process may take, best first. The first is this one's, which has passed its trial."""
    cpus = devices.allowed_cpus()
    asked = max(task.settings[0]["run.threads"] for task in tasks)
    count = min(len(tasks), len(gpus) or max(1, cpus // (asked or 1)))
    if count > 1:
        count = min(count, _processes_that_fit(tasks, cache))
    places = [[f"cuda:{gpu}" for gpu in choices] for choices in gpus[:count]] or [["cpu"]] * count
    threads = max(1, cpus // count)
    waiting = deque(tasks)
    workers = [_Worker(waiting, choices, threads) for choices in places[1:]]
    try:
        while not control.stopping and (task := _next(waiting)):
            perform(task, cache.get(Settings.build(task.settings[0])), control, places[0][0], threads)
        for worker in workers:
            while worker.busy and worker.is_alive() and not control.stopping:
                worker.join(0.05)
    finally:
        waiting.clear()
        for worker in workers:
            worker.end()


def _processes_that_fit(tasks: Sequence[SweepTask], cache: DataCache) -> int:
    """With this one. Any of them may be given the heaviest task."""
    heaviest = max(reversed(tasks), key=lambda task: task.work)  # The last task's data is still in the cache.
    settings = Settings.build(heaviest.settings[0])
    data = cache.get(settings)
    need = _COPIES_OF_DATA * sum(split.x.nbytes for split in data.splits().values())
    with suppress(InputError):  # Doing the task records the reason.
        model = setup.build_model([settings], data)
        values = len(heaviest.settings) * sum(group.size for group in model.parameters)
        need += _COPIES_OF_WEIGHTS * values * model.dtype.itemsize
    return 1 + max(0, (available_memory() - need) // (_BYTES_OF_A_PROCESS + need))


def _next(waiting: deque[SweepTask]) -> SweepTask | None:
    try:
        return waiting.popleft()
    except IndexError:
        return None


class _Worker(threading.Thread):
    """Feeds another process, a line of JSON a task. It takes none until that process has found a device that works."""

    def __init__(self, waiting: deque[SweepTask], choices: Sequence[str], threads: int) -> None:
        super().__init__()
        self.busy = False
        self._waiting = waiting
        self._ending = False
        command = processes.python(__spec__.name, threads, *choices)
        self._process = processes.start_apart(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.start()

    def run(self) -> None:
        requests, replies = self._process.stdin, self._process.stdout
        assert requests and replies
        task = None
        with suppress(OSError, ValueError), self._process:  # The pipe may break, or `end` may close it.
            while replies.readline():
                self.busy = True
                task = _next(self._waiting)
                if not task:
                    break
                requests.write(json.dumps(vars(task)).encode() + b"\n")
                requests.flush()
        if task and not self._ending:
            message = f"Its process ended with status {self._process.returncode}."
            record_failure(task, message, [RunFolder(path) for path in task.folders])

    def end(self) -> None:
        """What it is training is checkpointed."""
        self._ending = True
        if self.busy and self._process.stdin:
            with suppress(OSError):
                self._process.stdin.close()
        else:
            self._process.terminate()
        self.join()


def _first_usable(choices: Sequence[str]) -> str | None:
    for name in choices:
        try:
            return str(devices.choose_device(name))
        except InputError as fault:
            print(f"{fault} The sweep goes on without it.", file=sys.stderr)
    return None


def _serve(device: str, threads: int) -> None:
    """The end of its input stops it, whether the sweep was stopped or killed. Windows has no signal for either."""
    # The two pipes are kept for the sweep, whatever a user's model prints or reads.
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    cache = DataCache()
    control = Control()
    tasks: SimpleQueue[SweepTask | None] = SimpleQueue()

    def listen() -> None:
        try:
            for line in requests:
                tasks.put(SweepTask(**json.loads(line)))
        finally:
            control.stop()
            tasks.put(None)

    threading.Thread(target=listen, daemon=True).start()
    while not control.stopping:
        print("ready", file=replies, flush=True)
        if not (task := tasks.get()):
            return
        with signals_caught(lambda _: control.stop()):
            perform(task, cache.get(Settings.build(task.settings[0])), control, device, threads)


if __name__ == "__main__":
    if usable := _first_usable(sys.argv[2:]):
        _serve(usable, int(sys.argv[1]))
