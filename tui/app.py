"""The app, and `launch`, which sees that no way out of it costs a run or the terminal."""

import asyncio
import gc
import os
import shlex
import sys
from collections.abc import Awaitable, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from textual.app import App
from textual.binding import Binding, BindingType
from textual.driver import Driver
from textual.screen import Screen

from reverie.engine.errors import InputError, ReverieError
from reverie.engine.training.background import has_set_end, resume_in_background, signals_caught
from reverie.engine.training.request import RunRequest
from reverie.tui.drawing.letters import printable, wants_ascii
from reverie.tui.drawing.look import look_for
from reverie.tui.link import HANG_UP, Link
from reverie.tui.screens.form import Draft
from reverie.tui.themes import theme_for
from reverie.tui.worker import Session, Worker


class Reverie(App[None]):
    CSS_PATH = "app.tcss"
    ALLOW_SELECT = False
    ENABLE_COMMAND_PALETTE = False  # Each screen has its own, made from its keys.
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", priority=True)]

    def __init__(
        self, request: RunRequest | None = None, *, paused: bool = False, link: Link | None = None, course: bool = False
    ) -> None:
        self.link = link or Link()
        super().__init__(ansi_color=True if "NO_COLOR" in os.environ else None)  # Or it would send greys.
        self.worker = Worker()
        self.detaching = False
        self._first = request
        self._paused = paused
        self._opens_course = course
        self._draft = Draft()
        self._shown = False
        self._wear(light=False)

    def get_driver_class(self) -> type[Driver]:
        if os.name != "posix":
            return super().get_driver_class()
        from reverie.tui.terminal import SteadyDriver

        return SteadyDriver

    async def on_mount(self) -> None:
        loop = asyncio.get_running_loop()

        def leave_soon() -> None:
            with suppress(RuntimeError):  # The loop has closed, so the app has left already.
                loop.call_soon_threadsafe(self.exit)

        self.link.on_leave = leave_soon
        if self.link.leaving:
            self.exit()
        elif self._first:
            await self.start(self._first, paused=self._paused)
        elif self._opens_course:
            await self.action_course()
        else:
            await self.pick("rbm")

    def on_ready(self) -> None:
        """Loading torch any sooner would hold up the first frame."""
        self._shown = True
        if self.worker.current:
            self.set_timer(0.05, self.employ)

    def on_unmount(self) -> None:
        self.worker.close(once_begun=self.detaching or self.link.lost)

    def start(
        self,
        request: RunRequest,
        *,
        paused: bool = False,
        ghosts: Iterable[tuple[str, Path]] = (),
        news: str = "",
        over: Screen[None] | None = None,
    ) -> Awaitable[object]:
        """Save and end whatever is training, and watch this request. Escape returns to the screen it is `over`."""
        if request.run and _is_sweep(request.run):
            from reverie.tui.screens.sweep import Sweep

            return self.push_screen(Sweep(request.run, request.trusted))
        from reverie.tui.screens.lesson import Lesson
        from reverie.tui.screens.training import Training

        try:
            session = self.worker.start(request, paused=paused)
        except InputError as error:  # The settings have been changed to ones that the lesson's steps do not fit.
            assert request.settings
            plain = replace(request, settings=replace(request.settings, steps=()))
            return self.start(plain, paused=paused, news=f"This is a plain run, and not the lesson. {error}")
        screen = Lesson(session) if session.script else Training(session, ghosts)
        with self.batch_update():
            while len(self.screen_stack) > 1 and self.screen is not over:
                self.pop_screen()
            mounting = self.push_screen(screen)
        if self._shown:
            self.set_timer(0.05, self.employ)
        if news:
            screen.call_later(screen.tell, news)
        return mounting

    def employ(self) -> None:
        if all(worker.group != "engine" for worker in self.workers):
            self.run_worker(self.worker.work, group="engine", thread=True)

    def pick(self, preset: str) -> Awaitable[object]:
        from reverie.tui.screens.picker import Picker

        return self.push_screen(Picker(preset, self._draft))

    def leave(self, *, detach: bool) -> None:
        self.detaching = detach
        self.exit()

    def action_browse(self) -> None:
        from reverie.tui.screens.runs import Runs

        self.push_screen(Runs())

    def action_course(self) -> Awaitable[object]:
        from reverie.tui.screens.course import Course

        script = self.worker.current and self.worker.current.script
        return self.push_screen(Course(script.settings.preset.name if script else ""))

    def action_switch_look(self) -> None:
        self._wear(light=self.theme == "dark")
        screen: Screen[object]
        for screen in self.screen_stack:
            screen.query("Surface").refresh()

    def _wear(self, *, light: bool) -> None:
        self.look = look_for(None if self.no_color else self.console.color_system, light=light, ascii=self.link.ascii)
        self.register_theme(theme := theme_for(self.look))
        self.theme = theme.name


def _is_sweep(path: Path) -> bool:
    from reverie.engine.search.leaderboard import is_sweep

    return is_sweep(path)


def launch(
    request: RunRequest | None,
    *,
    paused: bool = False,
    ascii: bool = False,
    fps: float | None = None,
    course: bool = False,
) -> int:
    """Run the app, and return the exit status."""
    gc.freeze()  # Nothing imported is garbage, and looking for some would hold up the first frame.
    link = Link(ascii or wants_ascii(), fps)
    app = Reverie(request, paused=paused, link=link, course=course)

    def react(number: int) -> None:
        link.lose() if number == HANG_UP else link.leave()

    with signals_caught(react) as caught:
        try:
            app.run()
        finally:
            app.worker.close(once_begun=app.detaching or link.lost)
        status = app.return_code or 0
        farewell = ""
        if session := app.worker.current:
            ended = any(number != HANG_UP for number in caught)
            status, farewell = _wind_up(app, session, carry=not ended and (app.detaching or link.lost))
        if farewell and not link.lost and not link.behind:
            print(farewell, file=sys.stderr)
    return 128 + caught[0] if caught else 128 + HANG_UP if link.lost else app.return_code or status


def _wind_up(app: Reverie, session: Session, *, carry: bool) -> tuple[int, str]:
    """Wait for the run to be saved, and hand it to the background if it is to go on."""
    control = session.control
    carry = carry and app.worker.cut_short and (app.detaching or not control.paused)
    app.worker.finish()
    last = control.snapshot
    if last.error or (last.status in ("failed", "diverged") and not session.request.read_only):
        return last.error.exit_status if last.error else 1, f"Error: {printable(last.message)}"
    if not last.path or session.request.read_only:
        return 0, ""
    run = printable(shlex.quote(os.path.relpath(last.path) if last.path.is_relative_to(Path.cwd()) else str(last.path)))
    if last.status == "finished":
        return 0, f"Finished, and saved in {run}. `reverie open {run}` shows it again."
    if not (carry and has_set_end(last)):
        return 0, f"Saved at step {last.saved_step:,}. `reverie resume {run}` continues it."
    try:
        resume_in_background(last.path, wait=not app.link.lost)
    except ReverieError as error:
        return error.exit_status, f"Error: {error}"
    return 0, f"Training goes on in the background. `reverie open {run}` follows it, and `reverie stop {run}` ends it."
