"""A framed list to choose from, and a framed page to read."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, ClassVar

from rich.cells import cell_len
from textual import events
from textual.binding import Binding, BindingType
from textual.message import Message

from reverie.tui.drawing.canvas import BOLD, REVERSE, Canvas
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.look import Tone
from reverie.tui.drawing.words import wrap
from reverie.tui.panes.surface import Surface


class Scroller(Surface, can_focus=True):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)"),
        Binding("down", "move(1)"),
        Binding("pageup", "move(-10)"),
        Binding("pagedown", "move(10)"),
        Binding("home", "move(-1000000)"),
        Binding("end", "move(1000000)"),
    ]

    def __init__(self, title: str, id: str | None = None) -> None:
        super().__init__(id)
        self.heading = title
        self.first = 0
        """The first row in sight."""

    def action_move(self, rows: int) -> None:
        self.first += rows
        self.repaint()

    def on_mouse_scroll_down(self) -> None:
        self.action_move(2)

    def on_mouse_scroll_up(self) -> None:
        self.action_move(-2)

    def frame(self, canvas: Canvas, count: int) -> range:
        """Draw the frame and a scroll bar, and return which of `count` rows are in sight."""
        look = canvas.look
        room = max(canvas.height - 2, 1)
        self.first = max(min(self.first, count - room), 0)
        canvas.box(0, canvas.height, look.accent if self.has_focus else look.frame, self.heading)
        if count > room:
            for y in range(self.first * room // count, -(-(self.first + room) * room // count)):
                canvas.stamp(canvas.width - 1, y + 1, "█" if look.ascii else "┃", look.dim)
        return range(self.first, min(self.first + room, count))


@dataclass(frozen=True)
class Item:
    cells: tuple[str, ...]
    value: Any = None
    """None makes it a heading."""
    marked: bool = False


@dataclass(frozen=True)
class _Line:
    place: int
    """Of its item."""
    cells: tuple[str, ...]
    widths: Sequence[int]
    is_first: bool = True


class Menu(Scroller):
    """With `wraps`, an item's last cell takes as many lines as it needs."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("enter", "choose")]

    @dataclass
    class Moved(Message):
        menu: "Menu"

    @dataclass
    class Chosen(Message):
        menu: "Menu"
        value: Any

    def __init__(self, title: str, id: str | None = None, empty: str = "nothing here", *, wraps: bool = False) -> None:
        super().__init__(title, id)
        self.wraps = wraps
        self.items: Sequence[Item] = ()
        self.empty = empty
        self.header: tuple[str, ...] = ()
        """The columns' names, which stand in the frame."""
        self._place = 0
        self._lines: list[_Line] = []
        self._laid_out: object = None

    @property
    def value(self) -> Any:
        return self.items[self._place].value if self.items else None

    def fill(self, items: Sequence[Item], at: Any = None) -> None:
        """The cursor goes to the item whose value is `at`, or else to the first."""
        self.items = list(items)
        places = self._places()
        self._go(next((place for place in places if items[place].value == at), places[0] if places else 0))

    def action_move(self, rows: int) -> None:
        if places := self._places():
            self._go(places[min(max(places.index(self._place) + rows, 0), len(places) - 1)])

    def action_choose(self) -> None:
        if self.value is not None:
            self.post_message(self.Chosen(self, self.value))

    def on_click(self, event: events.Click) -> None:
        line = self.first + event.y - 1
        if 0 < event.y < self.size.height - 1 and line < len(self._lines):
            place = self._lines[line].place
            if place == self._place:
                self.action_choose()
            elif place in self._places():
                self._go(place)

    def paint(self, canvas: Canvas) -> None:
        look = canvas.look
        room = canvas.width - 5
        if self._laid_out != (layout := (self.items, self.header, room)):
            self._laid_out = layout
            self._lines = self._lay_out(room)
        own = [number for number, line in enumerate(self._lines) if line.place == self._place] or [0]
        # The line above the cursor stays in sight, since it may be a heading.
        self.first = max(min(self.first, own[0] - 1), min(own[-1] - canvas.height + 3, own[0]))
        for y, number in enumerate(self.frame(canvas, len(self._lines)), 1):
            self._paint_line(canvas, y, self._lines[number], room)
        widths = self._lines[0].widths if self._lines else ()
        for place, name in enumerate(self.header if widths else ()):
            x = 2 + sum(widths[:place]) + 2 * place
            canvas.text(x, 0, shorten(f" {name} ", room + 3 - x), look.bright, flags=BOLD)
        if not self.items and canvas.height > 2:
            canvas.text(3, 1, shorten(self.empty, room), look.dim)

    def _paint_line(self, canvas: Canvas, y: int, line: _Line, room: int) -> None:
        look = canvas.look
        item = self.items[line.place]
        if item.value is None:
            canvas.text(2, y, shorten(item.cells[0], room), look.accent, flags=BOLD)
            return
        here = line.place == self._place
        ground, flags = (look.raised, 0 if look.colours else REVERSE) if here else (look.ground, 0)
        canvas.text(1, y, ("▸" if here and line.is_first else " ").ljust(canvas.width - 2), look.accent, ground, flags)
        if item.marked and line.is_first:
            canvas.text(2, y, "•", look.warning, ground, flags)
        x = 3
        for cell, width in zip(line.cells, line.widths, strict=True):
            ink = look.warning if item.marked else look.bright if here else look.dim if x > 3 else look.text
            if x == 3 or room + 3 - x >= min(width, 8):
                canvas.text(x, y, shorten(cell, min(width, room + 3 - x)), ink, ground, flags)
            x += width + 2

    def _lay_out(self, room: int) -> list[_Line]:
        """Each section between headings has column widths of its own."""
        lines = []
        for is_heading, members in groupby(enumerate(self.items), lambda pair: pair[1].value is None):
            section = list(members)
            widths = [] if is_heading else self._widths([item.cells for _, item in section], room)
            left = room - sum(widths[:-1]) - 2 * len(widths[:-1])
            for place, item in section:
                *cells, last = item.cells
                first, *rest = (wrap(last, left) if self.wraps and widths and left >= 12 else []) or [last]
                lines.append(_Line(place, (*cells, first), widths))
                lines += [_Line(place, (*[""] * len(cells), text), widths, is_first=False) for text in rest]
        return lines

    def _widths(self, rows: list[tuple[str, ...]], room: int) -> list[int]:
        rows = [*rows, self.header] if self.header else rows
        widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
        if len(widths) > 1:
            widths[0] = min(widths[0], max(room - sum(widths[1:]) - 2 * len(widths), min(room * 3 // 5, 40), 32))
        return widths

    def _places(self) -> list[int]:
        return [place for place, item in enumerate(self.items) if item.value is not None]

    def _go(self, place: int) -> None:
        self._place = place
        self.repaint()
        self.post_message(self.Moved(self))


@dataclass(frozen=True)
class Paragraph:
    text: str = ""
    tone: Tone = "text"
    label: str = ""
    """Stands in a column to its left."""


PageLine = tuple[str, int, str, Tone]
"""A label, an indent, a text and its tone."""


class Page(Scroller):
    def __init__(self, title: str, paragraphs: Sequence[Paragraph] = (), id: str | None = None) -> None:
        super().__init__(title, id)
        self.paragraphs = paragraphs

    def write(self, title: str, paragraphs: Sequence[Paragraph]) -> None:
        self.heading = title
        self.paragraphs = paragraphs
        self.first = 0
        self.repaint()

    def lines(self, width: int) -> list[PageLine]:
        margin = min(max((cell_len(paragraph.label) for paragraph in self.paragraphs), default=0) + 2, width // 2)
        lines = []
        for paragraph in self.paragraphs:
            indent = margin if paragraph.label else 0
            for place, text in enumerate(wrap(paragraph.text, width - 4 - indent) or [""]):
                lines.append(("" if place else paragraph.label, indent, text, paragraph.tone))
        return lines

    def paint(self, canvas: Canvas) -> None:
        columns = self.columns(canvas.width)
        in_sight = self.frame(canvas, max(map(len, columns)))
        for number, lines in enumerate(columns):
            x = 2 + number * canvas.width // len(columns)
            for y, (label, indent, text, tone) in enumerate(lines[in_sight.start : in_sight.stop], 1):
                canvas.text(x, y, shorten(label, indent - 1), canvas.look.accent)
                canvas.text(x + indent, y, text, canvas.look.ink(tone), flags=BOLD if tone == "bright" else 0)

    def columns(self, width: int) -> list[list[PageLine]]:
        return [self.lines(width)]

    def height_for(self, width: int) -> int:
        """With its frame."""
        return max(map(len, self.columns(width))) + 2


class TwoColumnPage(Page):
    """Where there is room, it is cut in two at the empty paragraph nearest to its middle."""

    def columns(self, width: int) -> list[list[PageLine]]:
        lines = self.lines(width // 2 + 1)
        gaps = [place for place, (label, _, text, _) in enumerate(lines) if not label and not text]
        if width < 110 or not gaps:
            return super().columns(width)
        cut = min(gaps, key=lambda place: abs(2 * place - len(lines)))
        return [lines[:cut], lines[cut + 1 :]]
