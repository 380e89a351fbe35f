"""Hands requests, one after another, to the one thread that touches torch."""

import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from queue import SimpleQueue

from reverie.engine.errors import ReverieError
from reverie.engine.lessons.page import LessonControl
from reverie.engine.lessons.script import Script
from reverie.engine.training.control import ENDED, Control, Snapshot
from reverie.engine.training.request import RunRequest
from reverie.tui import overheads


@dataclass(frozen=True)
class Session:
    request: RunRequest
    control: Control
    script: Script | None = None
    """Of a lesson, which is played in place of a run."""


class Worker:
    def __init__(self) -> None:
        self.current: Session | None = None
        self.cut_short = False
        """Whether closing stopped a run that was under way."""
        self._working = threading.Lock()
        self._done = False
        self._waiting: SimpleQueue[Session | Callable[[], None] | None] = SimpleQueue()

    def start(self, request: RunRequest, *, paused: bool = False) -> Session:
        """Save and end the request in hand, then begin this one."""
        script = Script.of(request.settings) if request.settings and request.is_lesson else None
        self.release()
        pace = request.settings.preset.pace if request.settings else 0.0
        control = LessonControl(paused=paused) if script else Control(paused=paused, pace=pace)
        self.current = Session(request, control, script)
        self._waiting.put(self.current)
        return self.current

    def release(self) -> None:
        if self.current:
            self.current.control.on_snapshot = None
            self.current.control.stop()
        self.current = None

    def run_errand(self, errand: Callable[[], None]) -> None:
        """Have the thread call this, between two chunks if it is training. It must raise nothing."""
        control = self.current.control if self.current else None
        if control and not control.stopping and control.snapshot.status != "failed":
            control.submit(lambda _: errand())
        else:
            self._waiting.put(errand)

    def close(self, *, once_begun: bool = False) -> None:
        """Take no more requests. With `once_begun`, one that is still loading first gets as far as a checkpoint."""
        if self.current and not self.current.control.stopping:
            control = self.current.control
            patient = once_begun and not self.current.request.read_only

            def stop_if_begun(snapshot: Snapshot) -> None:
                if not patient or snapshot.status != "loading":
                    control.stop()

            self.cut_short = control.snapshot.status not in ENDED and not self.current.request.read_only
            control.on_snapshot = stop_if_begun
            stop_if_begun(control.snapshot)
        self._waiting.put(None)

    def work(self) -> None:
        """The worker's whole life. Cancelling a thread worker does not stop it, so only `close` ends this."""
        with self._working:
            while not self._done and (session := self._waiting.get()):
                if callable(session):
                    session()
                    continue
                control = session.control
                try:
                    _run(session)
                except Exception as error:  # The app must outlive a fault in someone's model.
                    message = f"{type(error).__name__}: {error}"
                    control.publish(replace(control.snapshot, status="failed", message=message))
            self._done = True

    def finish(self) -> None:
        """After `close`: wait until the last request is saved, doing the work here if the worker never began."""
        self.work()


@cache
def _settle_in() -> None:
    for module in (
        "reverie.tui.drawing.views",
        "reverie.engine.interactive.diagnostics",
        "reverie.engine.interactive.offers",
    ):
        import_module(module)  # Now, and not on training's clock.
    overheads.settle()


def _run(session: Session) -> None:
    if session.control.stopping:
        return
    from reverie.engine.runs.folder import RunFolder
    from reverie.engine.training.session import run_session

    _settle_in()
    if session.script and isinstance(session.control, LessonControl):
        from reverie.engine.lessons.drivers import serve

        serve(session.script, session.control)
        return
    if session.request.run and not session.request.read_only:
        with suppress(ReverieError):  # `run_session` meets the same fault, and reports it.
            session.control.pace = (
                RunFolder.open(session.request.run).settings(trusted=session.request.trusted).preset.pace
            )
    if not session.control.stopping:
        run_session(session.request, session.control, linger=True)
