"""Labelled axes and a legend around a plot."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from reverie.tui.drawing.canvas import Canvas
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.scaling import Axis

_READING = 6
"""Cells kept for a number, so that a legend does not jump between rows as the number changes."""
_NAME = 16


def frame(canvas: Canvas, across: Axis, up: Axis, top: int, x_label: str = "") -> tuple[int, Canvas]:
    """Label both axes below row `top`. Returns the plot's first column, and a blank canvas of its size."""
    look = canvas.look
    height = max(canvas.height - top - 1, 1)
    ticks = up.ticks(min(height // 3 + 2, 7))
    left = min(max((len(label) for _, label in ticks), default=0) + 1, canvas.width // 3 + 1)
    plot = Canvas(max(canvas.width - left, 1), height, look)
    for row in range(height):
        canvas.stamp(left - 1, top + row, "│", look.frame)
    for share, label in ticks:
        row = top + round((1 - share) * (height * 4 - 1)) // 4
        canvas.right(left - 1, row, label, look.dim)
        canvas.stamp(left - 1, row, "┤", look.frame)
    end = canvas.right(canvas.width, top + height, x_label, look.dim) - 1 if x_label else canvas.width
    free = 0
    for share, label in across.ticks(plot.width // 6):
        start = min(left + round(share * (plot.width - 1)) - len(label) // 2, canvas.width - len(label))
        if free <= start <= end - len(label):
            free = canvas.text(start, top + height, label, look.dim) + 1
    return left, plot


def legend(canvas: Canvas, entries: Sequence[tuple[str, int, str, str]], start: int = 0) -> int:
    """Swatches, inks, names and readings along the top, on more rows if need be. Returns the rows taken."""
    rows: list[list[tuple[str, int, str]]] = []
    room = 0
    most = min(max(canvas.height // 5, 1), 3)
    gap = 1 if len(entries) > 6 else 2  # Ten digits then fit one row.
    for swatch, ink, name, reading in entries:
        kept = max(len(reading), _READING) + 1 if reading else 0
        name = shorten(name, max(canvas.width - start - kept - 2, 4))
        if (width := cell_len(name) + kept + 2) > room:
            if len(rows) == most:
                rows[-1].append(("…", canvas.look.dim, ""))
                break
            room = canvas.width - start
            rows.append([])
        rows[-1].append((swatch, ink, f"{name} {reading}".rstrip()))
        room -= width + gap
    for y, row in enumerate(rows):
        x = max(canvas.width + gap - sum(cell_len(f"{swatch} {name}".rstrip()) + gap for swatch, _, name in row), start)
        for swatch, ink, name in row:
            x = canvas.text(canvas.text(min(x, canvas.width - 1), y, swatch, ink) + 1, y, name) + gap
    return len(rows)


def name_some(canvas: Canvas, y: int, places: Iterable[int], names: Sequence[str], tick: str) -> None:
    """For columns too narrow for their names: as many as fit, each after a tick in its own column."""
    free = 0
    for x, name in zip(places, names, strict=False):
        label = tick * (cell_len(name) > 2) + shorten(name, _NAME)
        if free <= x <= canvas.width - cell_len(label):
            free = canvas.text(x, y, label, canvas.look.dim) + 1
