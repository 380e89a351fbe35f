"""The line to the terminal, and how often drawing may use it."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass

HANG_UP = int(getattr(signal, "SIGHUP", 1))
BYTES_A_SECOND = 70_000
BUSY_SHARE = 0.025
"""Of the time, for drawing while training runs flat out. The two share the interpreter lock."""
IDLE_SHARE = 0.3
BUSY_FPS = 4.0
IDLE_FPS = 20.0


@dataclass
class Link:
    ascii: bool = False
    fps: float | None = None
    on_leave: Callable[[], None] | None = None
    """Called from any thread."""
    queued: int = 0
    delivered: int = 0
    """Bytes so far."""
    leaving: bool = False
    lost: bool = False

    @property
    def behind(self) -> bool:
        """The terminal has yet to take what it was last sent."""
        return self.queued > self.delivered

    def lose(self) -> None:
        self.lost = True
        self.leave()

    def leave(self) -> None:
        self.leaving = True
        if self.on_leave:
            self.on_leave()


class Cadence:
    """Spaces frames so that drawing keeps to its share of the time and of the line.

    What a frame cost is known only at the next one, since Textual composes and sends it in between.
    """

    def __init__(self, link: Link) -> None:
        self.link = link
        self._began = 0.0
        self._cpu = time.thread_time()
        self._bytes = link.queued

    def interval(self, busy: bool) -> float:
        """From the last frame to the next, in seconds."""
        working = (time.thread_time() - self._cpu) / (BUSY_SHARE if busy else IDLE_SHARE)
        sending = (self.link.queued - self._bytes) / BYTES_A_SECOND
        # A burst of key presses is not held against the pictures for long.
        return max(1 / (self.link.fps or (BUSY_FPS if busy else IDLE_FPS)), min(working, 1.5), min(sending, 1.5))

    def wait(self, busy: bool) -> float:
        """Seconds until the next frame is due."""
        interval = self.interval(busy)
        left = self._began + interval - time.monotonic()
        # Waking to ask costs time too, which would put the frame off again and again.
        return left if left > interval / 8 else 0.1 if self.link.behind else 0.0

    def begin(self) -> None:
        self._began = time.monotonic()
        self._cpu = time.thread_time()
        self._bytes = self.link.queued
