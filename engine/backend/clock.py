"""The clock of training time, which stands still while kernels are compiled or loaded."""

import threading
import time
from typing import Any

from numba.core import event


class _Compiling(threading.local):
    depth = 0
    """Compiling one kernel compiles those that it calls."""
    began = 0.0
    seconds = 0.0


_compiling = _Compiling()


class _Listener(event.Listener):  # type: ignore[misc]
    def on_start(self, _: Any) -> None:
        if not _compiling.depth:
            _compiling.began = time.perf_counter()
        _compiling.depth += 1

    def on_end(self, _: Any) -> None:
        _compiling.depth -= 1
        if not _compiling.depth:
            _compiling.seconds += time.perf_counter() - _compiling.began


event.register("numba:compiler_lock", _Listener())


def now() -> float:
    """In seconds, less those that this thread has spent compiling, or waiting for another to compile."""
    return time.perf_counter() - _compiling.seconds
