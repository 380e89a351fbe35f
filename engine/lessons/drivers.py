"""The two ways to drive a player: for a learner in the app, and from end to end with nobody watching."""

import queue
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from reverie.engine.errors import InputError, ReverieError
from reverie.engine.lessons.course import mark_done
from reverie.engine.lessons.page import LessonControl, Page
from reverie.engine.lessons.player import Player
from reverie.engine.lessons.script import Script
from reverie.engine.runs.datasets import Progress
from reverie.engine.training.control import Abandoned, Snapshot
from reverie.engine.training.session import plain_faults
from reverie.engine.training.trainer import CHUNK_SECONDS

_TICK = 0.04
_SHOWING_SHARE = 0.02
"""Of the time, for making pages while training runs flat out."""


@contextmanager
def playing(script: Script, tick: float = 0.0, progress: Progress | None = None) -> Iterator[Player]:
    """A player, whose runs are gone afterwards."""
    with plain_faults(), TemporaryDirectory(prefix="reverie-lesson-") as folder:
        player = Player(script, Path(folder, "run"), tick, progress)
        with closing(player.playback):
            yield player


def play_through(script: Script, tick: float = 0.0) -> Iterator[tuple[Page, float | None]]:
    """Press next to the end. Gives each page on which the lesson comes to rest, with no time.

    A task rests twice: as it is set, and with its solution. With a `tick`, the pages on the way come too, each with the
    seconds that it lasts.
    """
    with playing(script, tick) as player:
        for index, step in enumerate(script.steps):
            player.go(index)
            yield from _play_step(player, tick, "unsolved" if step.task else "done")
            if step.task and player.state == "unsolved":
                player.next()
                yield from _play_step(player, tick, "solved")


def _play_step(player: Player, tick: float, expected: str) -> Iterator[tuple[Page, float | None]]:
    seconds = tick
    while player.moving:
        lasts = player.advance() or CHUNK_SECONDS
        if tick and player.state == "waiting":
            seconds += lasts
            if seconds >= tick:
                yield player.page(), seconds
                seconds = 0.0
    page = player.page()
    if page.state != expected:
        problem = "The task is solved before anything is changed." if page.state == "solved" else "The solution fails."
        page = replace(page, problems=(*page.problems, problem))
    yield page, None


def serve(script: Script, control: LessonControl) -> None:
    """Obey a learner's commands until `control.stop()`."""
    try:
        with playing(script, _TICK, control.report_loading) as player:
            _Server(player, control).serve()
    except Abandoned:
        pass
    except ReverieError as error:
        control.publish(Snapshot("failed", str(error), error=error))


class _Server:
    def __init__(self, player: Player, control: LessonControl) -> None:
        self.player = player
        self.control = control
        self._work_due = 0.0
        self._page_due = 0.0

    def serve(self) -> None:
        player, control = self.player, self.control
        while not control.stopping:
            working = player.moving and (player.state == "seeking" or not control.paused)
            wait = max(self._work_due - time.perf_counter(), 0) if working else None
            if not self._obey(wait) and working:
                self._work()

    def _work(self) -> None:
        player = self.player
        began = time.perf_counter()
        state = player.state
        seconds = player.advance()
        self._work_due = began + seconds
        if state == "seeking" and player.state == "waiting" and player.step.paused:
            self.control.paused = True
        if seconds or player.state != state or not player.moving or began >= self._page_due:
            self._publish()

    def _obey(self, wait: float | None) -> bool:
        """Do one command, if any comes in this time."""
        try:
            command = self.control.commands.get(timeout=wait)
        except queue.Empty:
            return False
        refusal = ""
        try:
            command(self.player)
        except InputError as error:
            refusal = str(error)
        self._work_due = 0.0
        if self.player.state == "seeking" and self.control.commands.empty() and not self.control.stopping:
            self._page_due = 0.0
            self._work()  # Most steps begin where the last ended, and then there is no seeking to show.
        else:
            self._publish(refusal)
        return True

    def _publish(self, refusal: str = "") -> None:
        began = time.perf_counter()
        page = self.player.page()
        self.control.page = replace(page, notice=refusal) if refusal else page
        self._page_due = began + max((time.perf_counter() - began) / _SHOWING_SHARE, 0.25)
        if self.player.finished:
            with suppress(OSError):  # A home that cannot be written to costs only the mark.
                mark_done(self.player.script.settings.preset.name)
        self.control.publish(Snapshot("running" if self.player.moving else "paused", settings=page.settings))
