"""A framed pane that shows views: one at a time under tabs, or several side by side."""

from __future__ import annotations

import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rich.cells import cell_len
from textual import events
from textual.message import Message

from reverie.engine import views
from reverie.engine.views import View, ViewInfo
from reverie.tui.drawing.canvas import BOLD, REVERSE, Canvas
from reverie.tui.drawing.lens import Lens
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.words import draw_text, wrap
from reverie.tui.panes.surface import Surface

ALL = ViewInfo("all", "states")
"""The tab that shows views side by side."""
_MOMENTS = 64
"""The most histograms kept of a view's past."""


class Pane(Surface, can_focus=True):
    """Call `offer` with what could be shown, ask `wanted` which of that is in sight, and pass it to `show`."""

    class Changed(Message):
        """Other views are now in sight."""

    def __init__(self, title: str, id: str | None = None, *, overview: bool = False) -> None:
        super().__init__(id)
        self.heading = title
        self.overview = overview
        self.notice = ""
        """Shown while there is nothing to draw."""
        self.tabs: Sequence[ViewInfo] = ()
        self.tab: ViewInfo | None = None
        self.views: dict[str, View] = {}
        self.lens = Lens()
        self.ghosts: Mapping[str, tuple[views.Line, ...]] = {}
        self.over_time = False
        self._past: dict[str, list[tuple[float, views.Histogram]]] = {}
        self._drawn: dict[str, tuple[object, Canvas]] = {}
        self._due: dict[str, float] = {}
        self._costs: dict[str, float] = {}
        self._spans: list[tuple[int, int, int, ViewInfo]] = []
        """The row and columns of each name that can be clicked."""

    @property
    def view(self) -> View | None:
        """The one in sight, or the first of several."""
        return next(iter(self._in_sight()), None)

    def _in_sight(self) -> list[View]:
        return [self.views[name] for name in self.wanted() if name in self.views]

    @property
    def records(self) -> bool:
        """Whether its view is a histogram, or may yet turn out to be."""
        return self.id == "weights" and isinstance(self.view, views.Histogram | None)

    def offer(self, infos: Sequence[ViewInfo]) -> None:
        tabs = [ALL, *infos] if self.overview and len(infos) > 1 else list(infos)
        if tabs != self.tabs:
            kept = [tab for tab in tabs if self.tab and tab.name == self.tab.name and len(self.tabs) > 1]
            self.tabs = tabs
            self.tab = next(iter(kept or tabs), None)
            self.repaint()

    def wanted(self) -> list[str]:
        return [name for name, _ in self._columns()]

    def show(self, latest: Mapping[str, View], step: int = 0, share: float = 1.0) -> bool:
        """Draw what has changed. A view waits while drawing it has had more than `share` of the time.

        Returns whether one is waiting.
        """
        now = time.monotonic()
        changed = False
        waiting = False
        for name in self.wanted():
            view = latest.get(name)
            if view is None or view is self.views.get(name):
                continue
            if share < 1 and now < self._due.get(name, 0.0):
                waiting = True
                continue
            self.views[name], changed = view, True
            self._due[name] = now + min(self._costs.get(name, 0.0) / share, 2.0)
            if isinstance(view, views.Histogram):
                past = self._past.setdefault(name, [])
                _remember(past, step, view)
        if changed:
            self.repaint()
        return waiting

    def present(self, shown: Mapping[str, View]) -> None:
        """For views that are all at hand already."""
        self.views = dict(shown)
        self._drawn = {name: drawn for name, drawn in self._drawn.items() if name in shown}
        self.offer([ViewInfo(name, "states") for name in shown])
        self.repaint()

    def turn(self, by: int) -> None:
        """Go to another tab, or move the cursor if there is one."""
        if self.lens.cursor is not None:
            step = by * 0.5 ** max(self.lens.zoom, 0) / max(self.size.width - 10, 10)
            self.adjust(replace(self.lens, cursor=min(max(self.lens.cursor + step, 0.0), 1.0)))
        elif self.tab:
            self.choose(self.tabs[(self.tabs.index(self.tab) + by) % len(self.tabs)])

    def choose(self, tab: ViewInfo) -> None:
        self.tab = tab
        self.adjust(Lens(smooth=self.lens.smooth))
        self.post_message(self.Changed())

    def adjust(self, lens: Lens) -> None:
        self.lens = lens
        self.repaint()

    def on_resize(self) -> None:
        self.post_message(self.Changed())

    def on_click(self, event: events.Click) -> None:
        for y, start, end, tab in self._spans:
            if event.y == y and start <= event.x < end:
                self.choose(tab)
                return
        if isinstance(view := self.view, views.Curve) and self.tab is not ALL and event.y:
            from reverie.tui.drawing.curves import cursor_at

            cursor = cursor_at(view, self._lens_for(self.wanted()[0]), event.x - 2, *self._room())
            self.adjust(replace(self.lens, cursor=cursor))

    def paint(self, canvas: Canvas) -> None:
        look = canvas.look
        columns = self._columns()
        # A first tab with the pane's own name stands in for the heading.
        heading = "" if len(self.tabs) > 1 and self.tabs[0].name == self.heading.lower() else self.heading
        canvas.box(0, canvas.height, look.accent if self.has_focus else look.frame, heading)
        self._paint_tabs(canvas, cell_len(heading) + 5 if heading else 2)
        width, height = self._room()
        x = 2
        named = canvas.height - 1 if self._low else 1
        top = 2 if len(columns) > 1 and not self._low else 1
        for name, room in columns:
            if len(columns) > 1:
                if not self._low:
                    canvas.text(x, 1, "─" * room, look.raised if look.colours == 256 else look.frame)
                canvas.centre(named, f" {shorten(name, room)} ", look.dim, x - 1, room + 2)
                self._spans.append((named, x, x + room, next(tab for tab in self.tabs if tab.name == name)))
            if name in self.views:
                canvas.paste(x, top, self._picture(name, room, height + 1 - top, len(columns) > 1).rows)
            x += room + 2
        if not any(name in self.views for name, _ in columns):
            lines = wrap(self.notice, min(width, 70))[:height]
            for y, line in enumerate(lines, (canvas.height - len(lines)) // 2):
                canvas.centre(y, line, look.dim)
        lens = self.lens
        modes = {
            "smoothed": lens.smooth,
            f"zoom {lens.zoom:+}": lens.zoom,
            "over time": self.over_time,
        }
        end = canvas.width - 2
        if said := " · ".join(mode for mode, on in modes.items() if on):
            end = canvas.right(end, canvas.height - 1, f" {said} ", look.warning)
        if end > 40 and any(isinstance(view, views.Tiles) and view.signed for view in self._in_sight()):
            end = _paint_sign_key(canvas, end)
        caption = next((tab.caption for tab in self.tabs if tab.name == columns[0][0]), "") if len(columns) == 1 else ""
        if caption and end > 12:
            canvas.text(2, canvas.height - 1, f" {shorten(caption, end - 5)} ", look.dim)

    @property
    def _low(self) -> bool:
        """In a low window the names of views side by side go in the frame, to leave their row to the pictures."""
        return self.app.size.height < 30

    def _room(self) -> tuple[int, int]:
        return max(self.size.width - 4, 0), max(self.size.height - 2, 0)

    def _paint_tabs(self, canvas: Canvas, x: int) -> None:
        look = canvas.look
        self._spans = []
        if not self.tab or (len(self.tabs) == 1 and self.tab.name == self.heading.lower()):
            return
        tabs = list(self.tabs)
        end = canvas.width - 3
        while sum(cell_len(tab.name) + 2 for tab in tabs[: tabs.index(self.tab) + 1]) > end - x and tabs[0] != self.tab:
            del tabs[0]
        if len(tabs) < len(self.tabs):
            canvas.text(x - 1, 0, "◀", look.dim)
        for tab in tabs:
            here = tab == self.tab
            label = f" {tab.name} "
            if x + cell_len(label) > end and not here:
                canvas.text(x, 0, "▶", look.dim)
                break
            ink, ground = (look.bright, look.raised) if here else (look.dim, look.ground)
            flags = 0 if not here else BOLD if look.colours else REVERSE
            start, x = x, canvas.text(x, 0, shorten(label, end - x), ink, ground, flags)
            self._spans.append((0, start, x, tab))

    def _columns(self) -> list[tuple[str, int]]:
        """The views in sight, with their widths."""
        width, height = self._room()
        if self.tab is not ALL:
            return [(self.tab.name, width)] if self.tab else []
        names = [tab.name for tab in self.tabs[1:]]
        if not self.views:
            return [(name, width // len(names[:3])) for name in names[:3]]
        from reverie.tui.drawing.views import share_width

        widths = share_width([self.views.get(name) for name in names], width, height - (not self._low))
        return list(zip(names, widths, strict=False))

    def _lens_for(self, name: str, beside: bool = False) -> Lens:
        return replace(self.lens, ghosts=self.ghosts.get(name, ()), beside=beside)

    def _picture(self, name: str, width: int, height: int, beside: bool) -> Canvas:
        from reverie.tui.drawing import bars
        from reverie.tui.drawing.views import draw

        view = self.views[name]
        lens = self._lens_for(name, beside)
        look = self.look
        key = (view, width, height, lens, look, self.over_time)
        if name not in self._drawn or self._drawn[name][0] != key:
            began = time.thread_time()
            picture = Canvas(width, height, look)
            try:
                if self.over_time and name in self._past and width > 8:
                    bars.draw_history(picture, self._past[name])
                else:
                    picture = draw(view, width, height, look, lens)
            except Exception as error:  # A malformed view from someone's own model must not end the run.
                draw_text(picture, f"This view cannot be drawn: {error!r}", look.bad)
            self._drawn[name], self._costs[name] = (key, picture), time.thread_time() - began
        return self._drawn[name][1]


def _paint_sign_key(canvas: Canvas, end: int) -> int:
    """The key to signed tiles stands in the frame, as they need every row. Returns its first column."""
    from reverie.tui.drawing import axes, pixels

    key = axes.colour_key(canvas, "", (" −", "+ "), pixels.ramp_cells(-1, 1, canvas.look, signed=True))
    canvas.paste(end - len(key), canvas.height - 1, [key])
    return end - len(key)


def _remember(past: list[tuple[float, views.Histogram]], step: int, histogram: views.Histogram) -> None:
    """Keep a bounded number of moments, by dropping the one whose neighbours are closest."""
    past.append((step, histogram))
    if len(past) > _MOMENTS:
        del past[min(range(1, _MOMENTS), key=lambda place: past[place + 1][0] - past[place - 1][0])]
