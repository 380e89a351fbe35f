"""The pane that is touched: a picture or a plane, with a cursor that the keys and the mouse both move."""

from dataclasses import dataclass

import numpy as np
from textual import events
from textual.geometry import Region
from textual.message import Message

from reverie.engine.interactive.scenes import Press
from reverie.engine.views import Scatter, Tiles
from reverie.tui.drawing import pixels, scatters
from reverie.tui.drawing.canvas import BOLD, REVERSE, Canvas
from reverie.tui.drawing.scaling import resize
from reverie.tui.panes.surface import Surface


class Board(Surface):
    @dataclass
    class Pressed(Message):
        press: Press

    def __init__(self) -> None:
        super().__init__("board")
        self.view: Tiles | Scatter | None = None
        self.heading = ""
        self.cursor = Press(0.5, 0.5)
        self._area = Region()
        self._drawn: tuple[object, Canvas] | None = None

    def move(self, right: int, down: int) -> Press:
        """By pixels of a picture, or by cells of a plane."""
        rows, columns = self.view.images.shape[1:3] if isinstance(self.view, Tiles) else self._area.size[::-1]
        return self._place(_moved(self.cursor.x, right, columns), _moved(self.cursor.y, down, rows))

    def on_mouse_down(self, event: events.MouseDown) -> None:
        self._point(event, joined=False)

    def on_mouse_move(self, event: events.MouseMove) -> None:
        if event.button:
            self._point(event, joined=True)

    def paint(self, canvas: Canvas) -> None:
        look = canvas.look
        key = (self.view, canvas.width, canvas.height, look)
        if not self._drawn or self._drawn[0] != key:
            self._drawn = key, self._draw(Canvas(canvas.width, canvas.height, look))
        canvas.paste(0, 0, self._drawn[1].rows)
        canvas.box(0, canvas.height, look.accent, self.heading)
        if self.view and (area := self._area):
            x = area.x + min(int(self.cursor.x * area.width), area.width - 1)
            y = area.y + min(int(self.cursor.y * area.height), area.height - 1)
            canvas.text(x, y, "+", look.accent, flags=BOLD | REVERSE)

    def _draw(self, canvas: Canvas) -> Canvas:
        width, height = canvas.width - 4, canvas.height - 2
        if width < 4 or height < 3:
            self._area = Region()
        elif isinstance(self.view, Scatter):
            left, top, plot = scatters.draw(inner := Canvas(width, height, canvas.look), self.view)
            canvas.paste(2, 1, inner.rows)
            self._area = Region(2 + left, 1 + top, plot.width, plot.height)
        elif self.view:
            image = self.view.images[0]
            scale = min(width / image.shape[1], 2 * height / image.shape[0])
            tall, wide = (max(int(size * (int(scale) or scale)), 1) for size in image.shape[:2])
            made = pixels.cells(resize(np.asarray(image, float), tall, wide), canvas.look)
            self._area = Region(2 + (width - wide) // 2, 1 + (height - len(made)) // 2, wide, len(made))
            canvas.paste(*self._area.offset, made.tolist())
        return canvas

    def _place(self, x: float, y: float) -> Press:
        self.cursor = Press(x, y)
        self.repaint()
        return self.cursor

    def _point(self, event: events.MouseEvent, *, joined: bool) -> None:
        if (area := self._area).contains(event.x, event.y):
            at = self._place((event.x - area.x + 0.5) / area.width, (event.y - area.y + 0.5) / area.height)
            self.post_message(self.Pressed(Press(at.x, at.y, event.button == 3 or event.ctrl, joined)))


def _moved(share: float, by: int, count: int) -> float:
    count = max(count, 1)
    return (min(max(int(share * count) + by, 0), count - 1) + 0.5) / count
