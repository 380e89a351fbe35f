"""The widget under every pane: it paints a canvas, and sends the terminal only the rows that changed."""

from collections.abc import Sequence
from itertools import repeat
from typing import TYPE_CHECKING, cast

from rich.console import Console
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from reverie.tui.drawing.canvas import Canvas, escape_codes, segment
from reverie.tui.drawing.look import Look

if TYPE_CHECKING:
    from reverie.tui.app import Reverie


class Row(Strip):
    """Textual would spell out the whole style of every cell, which takes three times the bytes."""

    def __init__(self, cells: Sequence[int], coloured: bool) -> None:
        super().__init__(map(segment, cells, repeat(coloured)), len(cells))
        self.cells = cells
        self.coloured = coloured

    def render(self, console: Console) -> str:
        return escape_codes(self.cells, self.coloured)


class Surface(Widget):
    """Subclasses define `paint`, and call `repaint` when what they show has changed."""

    def __init__(self, id: str | None = None) -> None:
        super().__init__(id=id)
        self.canvas: Canvas | None = None
        self._strips: list[Row] = []

    @property
    def look(self) -> Look:
        return cast("Reverie", self.app).look

    @property
    def size(self) -> Size:
        """A surface has no border or padding, and Textual's own answer is a search of the screen."""
        return self.outer_size

    def paint(self, canvas: Canvas) -> None:
        raise NotImplementedError

    def repaint(self) -> None:
        if self.canvas is None or not self.display:
            self.canvas = None
            self.refresh()
        elif changed := self._paint():
            width = self.canvas.width
            self.refresh(*(Region(0, y, width, 1) for y in changed))

    def render_lines(self, crop: Region) -> list[Strip]:
        """In place of `render_line`, which passes every row through borders and filters that a canvas lacks."""
        if not self._fits():
            self._paint()
        rows = self._strips[crop.y : crop.bottom]
        return [row.crop(crop.x, crop.right) for row in rows]

    def on_focus(self) -> None:
        self.call_next(self.repaint)

    def on_blur(self) -> None:
        self.call_next(self.repaint)

    def watch_has_focus(self, has_focus: bool) -> None:
        """No style rule depends on a surface's focus, and matching them all anew is slow."""

    def _fits(self) -> bool:
        canvas = self.canvas
        return canvas is not None and (canvas.width, canvas.height) == self.size and canvas.look is self.look

    def _paint(self) -> list[int]:
        before = self.canvas.rows if self.canvas and self._fits() else None
        self.canvas = canvas = Canvas(*self.size, self.look)
        self.paint(canvas)
        coloured = bool(canvas.look.colours)
        if before is None:
            self._strips = [Row(cells, coloured) for cells in canvas.rows]
            return list(range(canvas.height))
        changed = [y for y, cells in enumerate(canvas.rows) if cells != before[y]]
        for y in changed:
            self._strips[y] = Row(canvas.rows[y], coloured)
        return changed
