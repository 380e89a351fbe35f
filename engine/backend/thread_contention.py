"""Makes idle CPU threads sleep, not spin, for as long as other work wants the same cores.

Spinning between operations is what makes small steps quick, but two spinning runs on the same cores starve each other.
GNU OpenMP reads its spin count only once. It does, however, cut the spin short whenever it manages more threads than
there are cores, so a parked team of threads is a switch. The numbers computed are the same either way.
"""

import ctypes
import os
import threading
import time
from pathlib import Path

import torch

_WAITS = Path("/proc/thread-self/schedstat")
_CROWDED, _CLEAR = 0.2, 0.05
"""Shares of its time that the calling thread spent waiting for a core."""


class ContentionMonitor:
    """Call `check` from the training thread a few times a second, and `close` at the end. Only Linux needs it."""

    def __init__(self) -> None:
        self._applies = torch.get_num_threads() > 1 and _WAITS.exists() and hasattr(ctypes.CDLL(None), "GOMP_parallel")
        self._last = _waited() if self._applies else (0.0, 0.0)
        self._release: threading.Event | None = None

    def check(self) -> None:
        if not self._applies:
            return
        then, waited_then = self._last
        now, waited = self._last = _waited()
        share = (waited - waited_then) / (now - then)
        if share < _CLEAR:
            self.close()
        elif share > _CROWDED and self._release is None:
            self._release = threading.Event()
            threading.Thread(target=_park_a_team, args=(self._release,), daemon=True).start()

    def close(self) -> None:
        if self._release:
            self._release.set()
        self._release = None


def _waited() -> tuple[float, float]:
    """The time, and the seconds that this thread has spent ready to run but with no core."""
    return time.perf_counter(), int(_WAITS.read_text().split()[1]) / 1e9


def _park_a_team(release: threading.Event) -> None:
    """A team lasts as long as the thread that started it. Its one task is a call that does nothing of note."""
    symbols = ctypes.CDLL(None)
    symbols.GOMP_parallel(symbols.getpid, None, len(os.sched_getaffinity(0)) + 1, 0)
    release.wait()
