"""Labelled axes, a legend and a colour key around a plot."""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len

from reverie.tui.drawing.canvas import GLYPH, Canvas
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.scaling import Axis

_READING = 6
"""Cells kept for a number, so that a legend does not jump between rows as the number changes."""
_NAME = 16

Piece = list[int]
"""A short row of cells, such as one entry of a legend."""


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
    x_label = shorten(x_label, canvas.width // 2)
    end = canvas.right(canvas.width, top + height, x_label) - 1 if x_label else canvas.width
    free = 0
    for share, label in across.ticks(plot.width // 6):
        start = min(left + round(share * (plot.width - 1)) - len(label) // 2, canvas.width - len(label))
        if free <= start <= end - len(label):
            free = canvas.text(start, top + height, label, look.dim) + 1
    return left, plot


def piece(canvas: Canvas, text: str, ink: int | None = None) -> Piece:
    strip = Canvas(canvas.width, 1, canvas.look)
    return strip.rows[0][: strip.text(0, 0, shorten(text, canvas.width), ink)]


def entry(canvas: Canvas, swatch: str, ink: int, name: str, reading: str = "") -> Piece:
    reading = f" {reading:{_READING}}" if reading else ""
    name = shorten(name, max(canvas.width - len(reading) - 2, 4))
    return piece(canvas, swatch, ink) + piece(canvas, f" {name}{reading}")


def colour_key(canvas: Canvas, label: str, ends: tuple[str, str], colours: Piece) -> Piece:
    """A row of colours between the values at its ends. The label goes if there is no room for it."""
    dim = canvas.look.dim
    if not canvas.look.lettered:  # Whole cells of colour would run into the plot beside them.
        colours = [piece(canvas, "■", cell & 0xFF)[0] if cell >> GLYPH == ord(" ") else cell for cell in colours]
    key = piece(canvas, f"{ends[0]} ", dim) + colours + piece(canvas, f" {ends[1]}", dim)
    room = canvas.width - len(key) - 2
    return piece(canvas, f"{shorten(label, room)}: ") + key if label and room >= 6 else key


def legend(canvas: Canvas, pieces: Sequence[Piece], title: Piece) -> int:
    """Along the top, on more rows if need be, with the title of the y axis at the left. Returns the rows taken."""
    most = min(max(canvas.height // 5, 1), 3)
    gap = piece(canvas, " " if len(pieces) > 6 else "  ")  # Ten digits then fit one row.
    rows: list[Piece] = []
    for each in pieces:
        if rows and len(rows[-1]) + len(gap) + len(each) <= canvas.width:
            rows[-1] = rows[-1] + gap + each
        elif len(rows) < most:
            rows.append(each)
        else:
            rows[-1] = rows[-1][: canvas.width - 2] + piece(canvas, " …", canvas.look.dim)
            break
    is_crowded = not rows or len(title) + 2 + len(rows[-1]) > canvas.width
    if title and is_crowded and (len(rows) < most or canvas.height >= 8):
        rows.append([])
        is_crowded = False
    for y, row in enumerate(rows):
        canvas.paste(max(canvas.width - len(row), 0), y, [row])
    if not is_crowded:
        canvas.paste(0, len(rows) - 1, [title])
    return len(rows)


def name_some(canvas: Canvas, y: int, places: Iterable[int], names: Sequence[str], tick: str) -> None:
    """For columns too narrow for their names: as many as fit, each after a tick in its own column."""
    free = 0
    for x, name in zip(places, names, strict=False):
        label = tick * (cell_len(name) > 2) + shorten(name, _NAME)
        if free <= x <= canvas.width - cell_len(label):
            free = canvas.text(x, y, label, canvas.look.dim) + 1
