"""The one-line strips above and below the panes."""

import re
from collections.abc import Sequence
from pathlib import PurePath

from rich.cells import cell_len
from textual import events

from reverie.engine.pictures.scales import clock, number
from reverie.engine.settings import Settings
from reverie.engine.training.control import ENDED, Snapshot
from reverie.tui.drawing.canvas import BOLD, REVERSE, Canvas
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.look import Look, Tone
from reverie.tui.drawing.words import wrap
from reverie.tui.panes.surface import Surface

_STATES: dict[str, tuple[str, Tone]] = {
    "loading": ("○ loading", "dim"),
    "running": ("▶ training", "good"),
    "following": ("▶ following", "good"),
    "paused": ("‖ paused", "warning"),
    "evaluating": ("● evaluating", "accent"),
    "finished": ("✓ finished", "good"),
    "stopped": ("■ stopped", "warning"),
    "diverged": ("✗ diverged", "bad"),
    "failed": ("✗ failed", "bad"),
}


class Line(Surface):
    """A strip that is one row high unless told otherwise."""


class Title(Line):
    def __init__(self, text: str = "") -> None:
        super().__init__()
        self.text = text

    def paint(self, canvas: Canvas) -> None:
        canvas.text(_brand(canvas), 0, self.text, canvas.look.dim)


def _brand(canvas: Canvas) -> int:
    return canvas.text(1, 0, "reverie", canvas.look.accent, flags=BOLD) + 2


class Status(Line):
    """What is training, how far it has come and how fast it goes."""

    def __init__(self) -> None:
        super().__init__()
        self.snapshot = Snapshot()
        self.settings: Settings | None = None
        self.state = "loading"
        self.pace = 0.0

    def paint(self, canvas: Canvas) -> None:
        look = canvas.look
        now = self.snapshot
        settings = self.settings
        x = _brand(canvas)
        if settings:
            x = canvas.text(x, 0, shorten(settings.preset.name, 30), look.bright, flags=BOLD)
            if canvas.width >= 100:
                x = canvas.text(x, 0, f" · {shorten(PurePath(settings.data.source).name, 18)}", look.dim)
        label, tone = _STATES[self.state]
        x = canvas.text(x + 2, 0, label, look.ink(tone), flags=BOLD) + 2
        facts = [] if self.state in ("loading", "failed") else self._facts()
        while facts and x + sum(cell_len(text) + 2 for _, text in facts) + 6 > canvas.width:
            facts.remove(max(facts))
        if facts and facts[0][0] == 0:
            x = canvas.text(x, 0, facts.pop(0)[1]) + 2
        end = canvas.right(canvas.width - 1, 0, "  ".join(text for _, text in facts), look.dim)
        if now.progress is not None and end - x > 4 and (now.progress or now.path):
            canvas.meter(x, 0, end - x - 2, now.progress, look.ink(tone))

    def _facts(self) -> list[tuple[int, str]]:
        """Each with a rank: the highest is the first to go from a narrow window."""
        now = self.snapshot
        moving = self.state == "running"
        epoch = _epoch(now.epochs_before + now.epoch)  # As the curves count them.
        if now.epochs and self.state != "finished":  # It may have ended early.
            epoch += f"/{_epoch(now.epochs_before + now.epochs)}"
        speed = f"{number(self.pace)} steps/s" if self.pace else f"{number(now.samples_per_second)} samples/s"
        facts = [
            (0, f"epoch {epoch}"),
            (1, now.phase if self.state == "paused" else ""),
            (3, now.stage),
            (2, "" if moving else f"step {now.step:,}"),
            (4, speed if moving else ""),
            (6, self.settings.run.device if self.settings else ""),
            (5, f"ETA {clock(now.eta)}" if moving and now.eta is not None else ""),
            (5, clock(now.seconds) if self.state in ENDED else ""),
        ]
        return [(rank, text) for rank, text in facts if text]


def _epoch(count: float) -> str:
    return f"{count:.1f}" if count < 100 and count % 1 else f"{count:.0f}"


class Caption(Line):
    """A few words, on as many rows as they need."""

    def __init__(self) -> None:
        super().__init__()
        self.text = ""
        self.tone: Tone = "text"
        self.least = 1
        """Rows to keep, so that the panes do not jump from one caption to the next."""
        self._rows = 1

    def say(self, text: str, tone: Tone = "text") -> None:
        rows = min(max(len(wrap(text, self.app.size.width - 2)), self.least), 5)
        if rows != self._rows:
            self.styles.height = self._rows = rows
        if (text, tone) != (self.text, self.tone):
            self.text = text
            self.tone = tone
            self.repaint()

    def paint(self, canvas: Canvas) -> None:
        for y, line in enumerate(wrap(self.text, canvas.width - 2)):
            canvas.text(1, y, line, canvas.look.ink(self.tone))


def spelt(keys: str, look: Look) -> str:
    """In ASCII the arrows are named, since the signs that look like them are keys too."""
    keys = keys.replace("⏎", "enter")
    if not look.ascii:
        return keys
    return re.sub("↑ ?↓", "up/down", re.sub("← ?→", "left/right", keys))


class Keys(Line):
    """Keys and what they do, each of which can be clicked. The last two stay in a narrow window."""

    def __init__(self, *hints: tuple[str, str]) -> None:
        super().__init__()
        self.hints: Sequence[tuple[str, str]] = hints
        self.chosen = ""
        """The key to show as pressed, which makes these tabs."""
        self._ends: list[tuple[int, str]] = []

    def show(self, hints: Sequence[tuple[str, str]], chosen: str = "") -> None:
        if (hints, chosen) != (self.hints, self.chosen):
            self.hints = hints
            self.chosen = chosen
            self.repaint()

    def paint(self, canvas: Canvas) -> None:
        look = canvas.look
        hints = list(self.hints)
        while len(hints) > 3 and sum(len(spelt(key, look)) + len(words) + 3 for key, words in hints) > canvas.width:
            del hints[-3]
        x = 0
        self._ends = []
        for key, words in hints:
            if key == self.chosen:
                x = canvas.text(x, 0, f" {key} {words} ", look.accent, flags=BOLD | REVERSE)
            else:
                x = canvas.text(x + 1, 0, spelt(key, look), look.accent, flags=BOLD)
                x = canvas.text(x + 1, 0, words, look.dim) + 1
            self._ends.append((x, key))

    def on_click(self, event: events.Click) -> None:
        if key := next((key for end, key in self._ends if event.x < end), ""):
            named = {"esc": "escape", "←→": "right", "↑↓": "down"}.get(key, key.replace("^", "ctrl+"))
            self.app.simulate_key(named)
