"""A lesson's page on one canvas. Both the app and `reverie record` draw it here."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

from rich.cells import cell_len

from reverie.engine import views
from reverie.engine.interactive.reproduce import spell_value
from reverie.engine.lessons.course import TITLES
from reverie.engine.lessons.page import Dial, Page, Panel
from reverie.engine.lessons.script import Script
from reverie.tui.drawing.canvas import BOLD, REVERSE, Canvas
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.look import Look, Tone
from reverie.tui.drawing.words import draw_text, wrap

_WIDEST_TEXT = 116
_ONWARD = {"waiting": "skip ahead", "unsolved": "show a solution"}
_LEAST_WIDTH = 40
_LEAST_HEIGHT = 12
"""Of a row of pictures, with its frame. Rows that would get less take turns."""
_LEAST_WORDS = 6
"""The height to which a row of words may shrink, to leave that much."""


@dataclass
class Stance:
    """What the learner has chosen, which the player need not know."""

    paused: bool = False
    dial: int = 0
    turn: int = 0
    """Which row of pictures is in sight, where they take turns."""


class LessonPainter:
    def __init__(self, script: Script) -> None:
        self.script = script
        self.takes_turns = False
        """Whether the last page had more rows of pictures than would fit."""
        self._drawn: dict[str, tuple[object, Canvas]] = {}
        self._text_rows = (0, 0, 0)
        """The step, the width, and the most rows that its text has needed, so that the pictures do not jump."""

    def paint(self, canvas: Canvas, page: Page, stance: Stance) -> None:
        self._paint_header(canvas, page, stance)
        lines = self._lines(page, min(canvas.width - 2, _WIDEST_TEXT))
        bottom = max(canvas.height - self._room_for_text(page, lines, canvas.width) - len(page.dials[:1]), 4)
        for y, (line, tone) in enumerate(lines, bottom):
            canvas.text(1, y, line, canvas.look.ink(tone))
        if page.dials:
            _paint_dials(canvas, page.dials, stance.dial % len(page.dials))
        y = 1
        for row, height in self._heights(page.rows, bottom - 1, stance.turn):
            edges = _edges(row, canvas.width, height)
            for panel, left, right in zip(row, edges, edges[1:], strict=False):
                canvas.paste(left, y, self._panel(panel, right - left, height, canvas.look).rows)
            y += height

    def hints(self, page: Page, stance: Stance) -> list[tuple[str, str]]:
        """The keys that do something now."""
        step = self.script.steps[page.index]
        is_last = page.index == len(self.script.steps) - 1
        onward = _ONWARD.get(page.state, "finish" if is_last else "next")
        hints = [("n", onward), *([("N", "back")] if page.index else [])]
        if page.dials:
            hints += [("←→", "change"), *([("↑↓", "choose")] if len(page.dials) > 1 else [])]
        hints += [(keys, tool) for keys, tool in (("j", "weight"), ("f", "case")) if tool in step.tools]
        if self.takes_turns:
            hints.append(("tab", "more views"))
        if page.state == "waiting" or "run" in step.tools:
            hints.append(("space", "pause" if page.moving and not stance.paused else "run"))
            hints += [(",", "phase")] if step.wait.by_phase or page.state != "waiting" else []
            hints += [] if step.wait.by_phase and page.state == "waiting" else [(".", "update")]
        return [*hints, ("r", "replay"), ("esc", "course"), ("?", "help"), ("q", "quit")]

    def _paint_header(self, canvas: Canvas, page: Page, stance: Stance) -> None:
        look = canvas.look
        preset = self.script.settings.preset
        count = len(self.script.steps)
        if page.state in ("loading", "seeking"):
            place = "loading" if page.state == "loading" else "winding"
        else:
            place = f"{'‖' if stance.paused else '▶'} {page.place}" if page.moving else page.place
        while len(place) > canvas.width // 3 and " · " in place:
            place = place.rpartition(" · ")[0]
        x = canvas.width - 1
        if canvas.width >= 100 and count <= 12:
            dots = " ".join("●" if index <= page.index else "·" for index in range(count))
            x = canvas.right(x, 0, dots, look.accent) - 2
        x = canvas.right(x, 0, f"{page.index + 1} of {count}", look.dim) - 3
        end = canvas.right(x, 0, shorten(place, canvas.width // 3), look.warning if page.moving else look.text) - 2
        x = canvas.text(1, 0, f"Lecture {preset.lecture}" if preset.lecture else "Lesson", look.accent, flags=BOLD)
        title = self.script.steps[page.index].title or (preset.lecture and TITLES.get(preset.lecture)) or preset.name
        canvas.text(x, 0, shorten(f" · {title}", end - x), look.bright, flags=BOLD)

    def _lines(self, page: Page, width: int) -> list[tuple[str, Tone]]:
        verdicts: dict[str, tuple[str, Tone]] = {"solved": ("✓ Solved. ", "good"), "unsolved": ("Not yet. ", "warning")}
        verdict, tone = verdicts.get(page.state, ("", "bright"))
        paragraphs: list[tuple[str, Tone]] = [
            (page.text, "text" if page.then else "bright"),
            (verdict + page.then, tone),
            (" ".join(filter(None, [page.notice, *page.problems])), "bad"),
        ]
        return [(line, tone) for text, tone in paragraphs for line in wrap(text, width)]

    def _room_for_text(self, page: Page, lines: Sequence[object], width: int) -> int:
        step = self.script.steps[page.index]
        if self._text_rows[:2] != (page.index, width):
            texts = (template.sketch() for template in (step.text, step.then))
            self._text_rows = page.index, width, sum(len(wrap(text, min(width - 2, _WIDEST_TEXT))) for text in texts)
        self._text_rows = page.index, width, max(self._text_rows[2], len(lines))
        return self._text_rows[2]

    def _heights(self, rows: Sequence[Sequence[Panel]], room: int, turn: int) -> list[tuple[Sequence[Panel], int]]:
        """Rows of words get what they need, and rows of pictures share the rest, with the most for the first."""
        needs = {place: need for place, row in enumerate(rows) if (need := _need(row))}
        pictures = [place for place in range(len(rows)) if place not in needs]
        if pictures and needs:
            most = max((room - _LEAST_HEIGHT) // len(needs), _LEAST_WORDS)
            needs = {place: min(need, most) for place, need in needs.items()}
        if not pictures or room - sum(needs.values()) < _LEAST_HEIGHT - 2:
            needs = {}
            pictures = list(range(len(rows)))
        spare = room - sum(needs.values())
        self.takes_turns = len(pictures) > 1 and spare < _LEAST_HEIGHT * len(pictures)
        if self.takes_turns:
            pictures = [pictures[turn % len(pictures)]]
        lesser = max(spare * 2 // (2 * len(pictures) + 1), _LEAST_HEIGHT)
        heights = needs | dict.fromkeys(pictures, lesser)
        if pictures:
            heights[pictures[0]] = spare - lesser * (len(pictures) - 1)
        return [(rows[place], heights[place]) for place in sorted(heights)]

    def _panel(self, panel: Panel, width: int, height: int, look: Look) -> Canvas:
        key = (panel, width, height, look)
        if panel.name not in self._drawn or self._drawn[panel.name][0] != key:
            self._drawn[panel.name] = key, _framed(panel, Canvas(width, height, look))
        return self._drawn[panel.name][1]


def _edges(row: Sequence[Panel], width: int, height: int) -> list[int]:
    """Views of one kind are there to be compared, so they get one width. Beside others, a net or a plane gets more."""
    leads = [isinstance(panel.view, views.Diagram | views.Scatter) for panel in row]
    widths = [width / len(row)] * len(row)
    if 0 < sum(leads) < len(row):
        others = len(row) - sum(leads)
        is_plane = any(isinstance(panel.view, views.Scatter) for panel in row)
        most = (width - _LEAST_WIDTH * others) / sum(leads)
        wide = max(min(2 * height + 2 if is_plane else 0.55 * width, most), widths[0])
        widths = [wide if lead else (width - wide * sum(leads)) / others for lead in leads]
    return [round(edge) for edge in accumulate(widths, initial=0.0)]


def _need(row: Sequence[Panel]) -> int:
    """The height of a row that gains nothing by being taller; 0 for any other."""
    needs = []
    for panel in row:
        match panel.view:
            case views.Table(rows=lines):
                needs.append(len(lines) + 4)
            case views.Derivation(lines=formulas):
                needs.append(len(formulas) + 3)
            case views.Text(text):
                needs.append(len(wrap(text, 76 // len(row))) + 2)
            case _:
                return 0
    return max(needs)


def _framed(panel: Panel, canvas: Canvas) -> Canvas:
    look = canvas.look
    canvas.box(0, canvas.height, look.frame, panel.title)
    if cell_len(panel.caption) + 6 <= canvas.width and panel.caption:
        canvas.text(2, canvas.height - 1, f" {panel.caption} ", look.dim)
    inside = Canvas(canvas.width - 4, canvas.height - 2, look)
    if panel.view:
        from reverie.tui.drawing.views import draw

        try:
            inside = draw(panel.view, inside.width, inside.height, look)
        except Exception as error:  # A run that the learner has blown up may show anything.
            draw_text(inside, f"This view cannot be drawn: {error!r}", look.bad)
    canvas.paste(2, 1, inside.rows)
    return canvas


def _paint_dials(canvas: Canvas, dials: Sequence[Dial], chosen: int) -> None:
    """On the last row, from as far along as keeps the chosen one in sight."""
    look = canvas.look
    y = canvas.height - 1
    values = [spell_value(dial.field, dial.value).replace('"', "").replace(",", ", ") for dial in dials]
    widths = [cell_len(dial.label + value) + 8 for dial, value in zip(dials, values, strict=True)]
    first = 0
    while first < chosen and sum(widths[first : chosen + 1]) > canvas.width:
        first += 1
    x = 1
    for place in range(first, len(dials)):
        x = canvas.text(x, y, f"{dials[place].label} ", look.text if place == chosen else look.dim)
        ink = look.warning if dials[place].changed else look.accent
        if place == chosen:
            x = canvas.text(x, y, f"◀ {values[place]} ▶", ink, flags=BOLD | REVERSE) + 3
        else:
            x = canvas.text(x, y, f"  {values[place]}  ", ink) + 3
