"""A lesson played with no terminal, as pictures of its screen."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from reverie.engine.lessons.drivers import play_through
from reverie.engine.lessons.page import Page
from reverie.engine.lessons.script import Script
from reverie.engine.output.files import replacing
from reverie.tui.drawing.canvas import Canvas, segment
from reverie.tui.drawing.lesson import LessonPainter, Stance
from reverie.tui.drawing.look import Look
from reverie.tui.drawing.photograph import photograph, save_picture, with_palette
from reverie.tui.panes.lines import Keys

_TICK = 0.25
_REST = 1.5
"""The least seconds for a frame on the way, and for one at the end of a step."""
_LETTERS_A_SECOND = 30
"""How fast the audience is taken to read."""


class Camera:
    def __init__(self, script: Script, size: tuple[int, int], look: Look) -> None:
        self.script = script
        self.size = size
        self.look = look
        self.problems: list[str] = []
        self._painter = LessonPainter(script)

    def save_steps(self, folder: Path) -> list[Path]:
        """A numbered picture of each step's end. A task has a second, with its solution."""
        written = []
        for page, _ in self._pages(tick=0):
            ending = "-solved" if page.state == "solved" else ""
            written.append(folder / f"{page.index + 1:02}{ending}.png")
            save_picture(self._picture(page), written[-1])
        return written

    def save_film(self, path: Path) -> None:
        """At the lesson's own pace, and stopping long enough for each text to be read."""
        frames = []
        seconds = []
        read = -1
        for page, lasts in self._pages(_TICK):
            unread = page.then if page.index == read else page.text + page.then
            read = page.index
            frames.append(with_palette(self._picture(page)))
            seconds.append(max(_REST if lasts is None else lasts, len(unread) / _LETTERS_A_SECOND))
        with replacing(path) as draft:
            durations = [round(1000 * each) for each in seconds]
            frames[0].save(draft, "GIF", save_all=True, append_images=frames[1:], duration=durations, loop=0)

    def _pages(self, tick: float) -> Iterator[tuple[Page, float | None]]:
        for page, seconds in play_through(self.script, tick):
            if seconds is None:
                self.problems += [f"Step {page.index + 1}: {problem}" for problem in page.problems]
            yield page, seconds

    def _picture(self, page: Page) -> Image.Image:
        width, height = self.size
        body = Canvas(width, height - 1, self.look)
        footer = Canvas(width, 1, self.look)
        self._painter.paint(body, page, Stance())
        Keys(*self._painter.hints(page, Stance())).paint(footer)
        rows = [[segment(cell, coloured=True) for cell in row] for row in (*body.rows, *footer.rows)]
        return photograph(rows, ascii=self.look.ascii)
