"""Does a command's work in a thread of its own, so that signals and a stalled terminal never hold it up."""

import os
import signal
import stat
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from typing import TypeVar

from reverie.engine.training.control import Control
from reverie.tui.link import HANG_UP

T = TypeVar("T")
_REFRESH_SECONDS = 0.2


def in_background(
    work: Callable[[], T], control: Control, show: Callable[[], None], on_hang_up: Callable[[], None] = lambda: None
) -> tuple[T, int]:
    """What `work` returns, and the signal that came meanwhile, or 0. An interrupt or a termination stops it."""
    from reverie.engine.training.background import signals_caught

    def react(number: int) -> None:
        if number == HANG_UP:
            for stream in (sys.stdout.fileno(), sys.stderr.fileno()):
                if not stat.S_ISREG(os.fstat(stream).st_mode):
                    os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
            on_hang_up()
        else:
            control.stop()
            signal.signal(number, signal.SIG_DFL)  # A second one ends the process at once.

    with signals_caught(react) as caught, ThreadPoolExecutor(1) as worker:
        outcome = worker.submit(work)
        done = False
        while not done:
            done = bool(wait([outcome], _REFRESH_SECONDS).done)
            with suppress(OSError):  # The terminal may have gone; the work must not go with it.
                show()
    return outcome.result(), max(caught, key=lambda number: number != HANG_UP, default=0)
