"""The settings and the latest metrics: all in a column beside the panes, or the chief ones folded into a line."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from textual import events
from textual.message import Message

from reverie.engine.interactive.reproduce import nets_own_settings, spell_value, unused_keys
from reverie.engine.pictures.scales import number
from reverie.engine.settings import Field, Settings, catalogue
from reverie.tui.drawing.canvas import BOLD, Canvas
from reverie.tui.drawing.letters import shorten
from reverie.tui.panes.lines import Line
from reverie.tui.panes.surface import Surface

_NOTABLE = ("train.optimizer", "train.batch_size", "train.epochs", "run.seed")
_SPLITS = ("train", "validation", "test")
_IDLE = ("0", "false", "none", "off")


def live_keys(settings: Settings) -> list[str]:
    """The settings that may change mid-run, with the learning rate first."""
    idle = unused_keys(settings)
    keys = [key for key, field in settings.fields().items() if field.live and key not in idle]
    return sorted(keys, key=lambda key: key != "train.learning_rate")


class Side(Surface, can_focus=True):
    @dataclass
    class Picked(Message):
        """A click on a live setting's key, or on a preset's name."""

        key: str = ""
        preset: str = ""

    def __init__(self) -> None:
        super().__init__("side")
        self.settings: Settings | None = None
        self.chosen = ""
        """The live setting that the keys change."""
        self.metrics: Mapping[str, Mapping[str, float | None]] = {}
        self.machine: Mapping[str, str] = {}
        self.rows: list[tuple[str, str, bool]] = []
        """Each setting's key and value, and whether it is live."""
        self._presets: Sequence[str] = ()
        self._targets: dict[int, Side.Picked] = {}

    def describe(self, settings: Settings) -> None:
        if settings is self.settings:
            return
        if not self.settings:
            self.set_timer(0.1, self._list_presets)  # The first frame does not wait for every preset to be read.
        values = settings.values()
        fields = settings.fields()
        live = live_keys(settings)
        fixed = [key for key in values if key.startswith("model.") and key not in ("model.kind", "model.class")]
        keys = dict.fromkeys([*live, *fixed, *(key for key in _NOTABLE if key in values)])
        idle = unused_keys(settings)
        self.rows = [
            (f"net.{net} {key.partition('.')[2]}", _brief(fields[key], value), False)
            for net, own in nets_own_settings(settings).items()
            for key, value in own.items()
        ]
        self.rows += [(key, _brief(fields[key], values[key]), key in live) for key in keys if key not in idle]
        self.settings = settings
        self.chosen = self.chosen or next(iter(live), "")

    def _list_presets(self) -> None:
        assert self.settings
        self._presets = [info.name for info in catalogue() if info.family == self.settings.preset.family]
        self.repaint()

    def on_click(self, event: events.Click) -> None:
        if target := self._targets.get(event.y):
            self.post_message(Side.Picked(target.key, target.preset))

    def paint(self, canvas: Canvas) -> None:
        metric_rows = self._metric_rows()
        self._targets = {}
        lower = min(len(metric_rows) + len(self.machine) + 2, max(canvas.height * 2 // 3, 3))
        middle = min(len(self.rows) + 2, canvas.height - lower)
        upper = min(len(self._presets) + 2, canvas.height - lower - middle)
        upper = upper if upper >= 4 else 0
        if upper:
            self._paint_presets(canvas, upper)
        self._paint_settings(canvas, upper, middle)
        self._paint_metric_rows(canvas, upper + middle, metric_rows)

    def _paint_presets(self, canvas: Canvas, height: int) -> None:
        look = canvas.look
        current = self.settings.preset.name if self.settings else ""
        canvas.box(0, height, look.frame, "Presets")
        canvas.right(canvas.width - 2, height - 1, " p search ", look.dim)
        place = self._presets.index(current) if current in self._presets else 0
        first = max(min(place - height // 2 + 1, len(self._presets) - height + 2), 0)
        for y, name in enumerate(self._presets[first : first + height - 2], 1):
            label = shorten(f"{'▸' if name == current else ' '} {name.removeprefix('lesson/')}", canvas.width - 3)
            canvas.text(1, y, label, look.bright if name == current else look.dim)
            self._targets[y] = Side.Picked(preset=name)

    def _paint_settings(self, canvas: Canvas, top: int, height: int) -> None:
        look = canvas.look
        canvas.box(top, height, look.accent if self.has_focus else look.frame, "Settings")
        if self.chosen:
            canvas.right(canvas.width - 2, top + height - 1, " [ ] change ", look.dim)
        for y, (key, value, live) in enumerate(self.rows[: max(height - 2, 0)], top + 1):
            value = shorten(value, canvas.width // 2)
            start = canvas.right(canvas.width - 2, y, value, look.bright if live else look.dim)
            name = shorten(key.partition(".")[2].replace("_", " "), start - 4)
            canvas.text(3, y, name, look.text if live else look.dim, flags=BOLD * (key == self.chosen))
            if key == self.chosen:
                canvas.text(1, y, "▸", look.accent)
            if live:
                self._targets[y] = Side.Picked(key=key)

    def _metric_rows(self) -> list[tuple[str, list[tuple[str, int]]]]:
        """Rows of a name and its values by split. A long name has a row to itself."""
        splits = [(place, split) for place, split in enumerate(_SPLITS) if self.metrics.get(split)]
        rows = [("", [(split[:5], place) for place, split in splits])] if splits else []
        for name in dict.fromkeys(name for _, split in splits for name in self.metrics[split]):
            values = [(self.metrics[split].get(name), place) for place, split in splits]
            shown = [("" if value is None else _format_metric(value), place) for value, place in values]
            filled = len(shown) - next((place for place, (text, _) in enumerate(shown) if text), 0)
            name = name.replace("_", " ")
            rows += [(name, shown)] if len(name) + 8 * filled <= self.size.width - 4 else [(name, []), ("", shown)]
        return rows

    def _paint_metric_rows(
        self, canvas: Canvas, top: int, metric_rows: list[tuple[str, list[tuple[str, int]]]]
    ) -> None:
        look = canvas.look
        height = canvas.height - top
        canvas.box(top, height, look.frame, "Metrics")
        for y, (name, values) in enumerate(metric_rows[: max(height - 2, 0)], top + 1):
            canvas.text(2, y, shorten(name, canvas.width - 4))
            for column, (text, split) in enumerate(reversed(values)):
                canvas.right(canvas.width - 2 - 8 * column, y, text, look.series[split])
        if len(metric_rows) + len(self.machine) <= height - 2:
            for y, (name, value) in enumerate(self.machine.items(), canvas.height - 1 - len(self.machine)):
                canvas.text(2, y, name, look.dim)
                canvas.right(canvas.width - 2, y, value, look.dim)


class Folded(Line):
    """The side panel as one line: the live settings that are in use, or where the run is saved, and then metrics."""

    def __init__(self, side: Side) -> None:
        super().__init__()
        self.side = side
        self.saved_in = ""
        """Shown in place of the settings, once none can change."""
        self._ends: list[tuple[int, str]] = []

    def paint(self, canvas: Canvas) -> None:
        look = canvas.look
        self._ends = []
        if self.saved_in:
            x = canvas.text(1, 0, "saved in ", look.dim)
            room = canvas.width - x - 1
            x = canvas.text(x, 0, self.saved_in if len(self.saved_in) <= room else f"…{self.saved_in[1 - room :]}")
        else:
            x = self._paint_settings(canvas)
        self._paint_metrics(canvas, x + 3)

    def on_click(self, event: events.Click) -> None:
        if key := next((key for end, key in self._ends if event.x < end), ""):
            self.post_message(Side.Picked(key))

    def _paint_settings(self, canvas: Canvas) -> int:
        look = canvas.look
        chosen = self.side.chosen
        shown = [
            (key, key.partition(".")[2].replace("_", " "), value)
            for key, value, live in self.side.rows
            if live and (key == chosen or value not in _IDLE)
        ]
        while sum(len(name) + len(value) + 4 for _, name, value in shown) > canvas.width and len(shown) > 1:
            shown.remove(next(row for row in shown[::-1] if row[0] != chosen))
        x = 0
        for key, name, value in shown:
            x = canvas.text(x + 1, 0, "▸" if key == chosen else " ", look.accent)
            x = canvas.text(x, 0, f"{name} ", look.text if key == chosen else look.dim)
            x = canvas.text(x, 0, value, look.bright, flags=BOLD if key == chosen else 0) + 1
            self._ends.append((x, key))
        return x

    def _paint_metrics(self, canvas: Canvas, start: int) -> None:
        """As many as fit, of the split that says most."""
        splits = [(place, split) for place, split in enumerate(_SPLITS) if self.side.metrics.get(split)]
        if not splits:
            return
        place, split = splits[-1]
        metrics = self.side.metrics[split].items()
        texts = [f"{name.replace('_', ' ')} {_format_metric(value)}" for name, value in metrics if value is not None]
        while texts and start + len(text := f"{split}: {'  '.join(texts)}") >= canvas.width:
            texts.pop()
        if texts:
            canvas.right(canvas.width - 1, 0, text, canvas.look.series[place])


def _brief(field: Field, value: object) -> str:
    return number(value) if isinstance(value, float) and value else spell_value(field, value).removesuffix(".0")


def _format_metric(value: float) -> str:
    """With as many digits as fit a column."""
    return next((text for digits in (4, 3, 2) if len(text := number(value, digits)) <= 7), number(value, 1))
