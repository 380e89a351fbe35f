"""Curves. plotext draws the lines, but only ever sees a few finite points between 0 and 1.

It is slow on long lines, raises on infinity and on zero under a logarithm, and takes logarithms anew at
each rebuild. So scaling, thinning and the labels are done here.
"""

import re
from dataclasses import replace

import numpy as np
import plotext

from reverie.engine.arrays import Array
from reverie.engine.pictures.arrays import finite_values, prefers_log
from reverie.engine.pictures.scales import number
from reverie.engine.views import Curve, Line
from reverie.tui.drawing import axes, pixels
from reverie.tui.drawing.canvas import SPACE, Canvas
from reverie.tui.drawing.lens import Lens
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.look import DARK
from reverie.tui.drawing.scaling import Axis, along, axis_over, heights

_PIECE = re.compile(r"\x1b\[(?:38;5;(\d+)|[\d;]*)m|( +)|([^\x1b ]+)")
_PLAIN_MARKERS = ("braille", "•", "+", "x", "o")
"""What tells lines apart when colour cannot."""


def draw(canvas: Canvas, curve: Curve, lens: Lens) -> int:
    """Returns the first column of the plot."""
    look = canvas.look
    given = [*curve.lines, *lens.ghosts]
    whole = axis_over(line.x for line in given)
    across = window(whole, lens)
    lines = [_within(smoothed(line) if lens.smooth else line, across) for line in given]
    if not any(len(line.x) for line in given):
        canvas.centre(canvas.height // 2, "no metrics yet", look.dim)
        return 0
    log = prefers_log(curve) if lens.log is None else lens.log
    up = axis_over((array for line in lines for array in heights(line)), log=log)
    if lens.log is None and curve.x_label == "epoch":
        up = _past_the_start(up, lines, whole)
    inks = [look.of_group(place or line.name == "validation") for place, line in enumerate(curve.lines)]
    runs = [*dict.fromkeys(ghost.name for ghost in lens.ghosts)]
    spare = (look.dim, *look.series[2:])
    inks += [spare[runs.index(ghost.name) % len(spare)] for ghost in lens.ghosts]
    markers = [_PLAIN_MARKERS[0 if look.colours else place % 5] for place in range(len(lines))]

    cursor = None if lens.cursor is None else whole.low + lens.cursor * whole.span
    read = cursor is not None or curve.x_label == "epoch"  # The end of any other line is nothing special.
    entries = {
        line.name: axes.entry(
            canvas, "━" if marker == "braille" else marker, ink, line.name, reading(line, cursor) if read else ""
        )
        for line, ink, marker in zip(given, inks, markers, strict=True)
        if line.name and len(line.x)
    }
    pieces = list(entries.values())
    if cursor is not None:
        pieces.insert(0, axes.piece(canvas, f"at {number(cursor, 4)}", look.accent))
    title = f"{curve.y_label} (log)".strip() if up.log else curve.y_label
    top = axes.legend(canvas, pieces, axes.piece(canvas, title)) or 1
    left, plot = axes.frame(canvas, across, up, top, curve.x_label)

    for place, line in enumerate(lines):
        _band(plot, line, across, up, look.raised if place else look.band)
    inside = sorted((mark for mark in curve.marks if across.low <= mark[0] <= across.high), key=lambda mark: mark[0])
    marks = [(_column(plot, across, x), label) for x, label in inside]
    for column, _ in marks:
        _upright(plot, column, "┊", look.frame)
    if cursor is not None:
        _upright(plot, _column(plot, across, cursor), "│", look.accent)
    order = [*range(len(curve.lines), len(lines)), *range(len(curve.lines))]
    _lines(plot, [(lines[i], inks[i], markers[i]) for i in order], across, up)
    _label_marks(plot, marks)
    canvas.paste(left, top, plot.rows)
    return left


def cursor_at(curve: Curve, lens: Lens, column: int, width: int, height: int) -> float:
    """The cursor that a click in this column means."""
    left = draw(Canvas(width, height, DARK), curve, lens)
    sight = window(Axis(0.0, 1.0), lens)
    return sight.low + sight.span * min(max((column - left) / max(width - left - 1, 1), 0.0), 1.0)


def window(whole: Axis, lens: Lens) -> Axis:
    """The part of the x range in sight: around the cursor, or else the latest."""
    share = 0.5 ** max(lens.zoom, 0)
    start = min(max((1.0 if lens.cursor is None else lens.cursor) - share / 2, 0.0), 1 - share)
    return Axis.over(whole.low + start * whole.span, whole.low + (start + share) * whole.span)


def reading(line: Line, cursor: float | None) -> str:
    """The value of the point nearest the cursor, or the last one."""
    if cursor is None:
        return "" if line.dots else number(float(line.y[-1]), 4)
    return number(float(line.y[np.nan_to_num(np.abs(line.x - cursor), nan=np.inf).argmin()]), 4)


def smoothed(line: Line) -> Line:
    """A centred running mean over a twentieth of the points. It narrows at the ends, and so does not lag."""
    count = len(line.y)
    finite = np.isfinite(line.y)
    places = np.arange(count)
    reach = np.minimum(np.minimum(places, places[::-1]), max(count // 40, 1))
    sums, counts = (np.cumsum(np.append(0.0, a)) for a in (np.where(finite, line.y, 0.0), finite))
    low, high = places - reach, places + reach + 1
    means = (sums[high] - sums[low]) / np.maximum(counts[high] - counts[low], 1)
    return line if line.dots else replace(line, y=np.where(finite, means, line.y))


def thin(x: Array, y: Array, columns: int) -> tuple[Array, Array]:
    """Each column's lowest and highest point, in their order, so that no spike is lost."""
    if len(x) <= 2 * columns:
        return x, y
    column = np.rint(x * (columns - 1))
    starts = np.flatnonzero(np.append(True, column[1:] != column[:-1]))
    order = np.lexsort((y, np.cumsum(np.isin(np.arange(len(x)), starts))))
    kept = np.unique(np.concatenate([order[starts], order[np.append(starts[1:], len(x)) - 1]]))
    kept = kept[:: len(kept) // (8 * columns) + 1]  # Only a path that doubles back has so many.
    return x[kept], y[kept]


def _past_the_start(up: Axis, lines: list[Line], whole: Axis) -> Axis:
    """An axis that cuts off the first rush of learning, if that would squeeze the rest of the lines together."""
    later = [line.y[line.x >= whole.low + whole.span / 10] for line in lines]
    if sum(len(values) > 1 for values in later) < 2:
        return up
    shares = finite_values(along(up, values) for values in later)
    if not len(shares) or np.ptp(shares) > 1 / 3:
        return up
    margin = max(float(np.ptp(shares)) / 2, 0.02)
    low = max(float(shares.min()) - margin, 0.0)
    high = min(float(shares.max()) + margin, 1.0)
    return Axis.over(up.low + low * up.span, up.low + high * up.span, log=up.log)


def _within(line: Line, across: Axis) -> Line:
    kept = np.abs(along(across, line.x) - 0.5) < 0.5001
    if kept.all():
        return line
    lower, upper = (None if edge is None else edge[kept] for edge in (line.lower, line.upper))
    return replace(line, x=line.x[kept], y=line.y[kept], lower=lower, upper=upper)


def _column(plot: Canvas, across: Axis, x: float) -> int:
    return round((x - across.low) / across.span * (plot.width * 2 - 1)) // 2


def _upright(plot: Canvas, column: int, glyph: str, ink: int) -> None:
    for row in range(plot.height):
        plot.stamp(column, row, glyph, ink)


def _label_marks(plot: Canvas, marks: list[tuple[int, str]]) -> None:
    """The latest first, each along whichever edge the lines leave clearer."""
    end = plot.width
    blank = SPACE | plot.look.ground
    for column, label in marks[::-1]:
        if end == plot.width and end - column <= len(label) < column:  # There is no room yet to its right.
            start = column - len(label)
        elif end - column > 4:
            start = column + 1
            label = shorten(label, end - column - 1)
        else:
            start = column
            label = ""
        row = max(0, plot.height - 1, key=lambda y: plot.rows[y][start : start + len(label)].count(blank))
        plot.text(start, row, label, plot.look.dim)
        end = min(start, column, end)


def _band(plot: Canvas, line: Line, across: Axis, up: Axis, tint: int) -> None:
    if line.lower is None or line.upper is None or not len(line.x):
        return
    order = np.argsort(line.x)
    x = along(across, line.x[order])
    centres = (np.arange(plot.width) + 0.5) / plot.width
    low, high = (np.interp(centres, x, along(up, e[order]), np.nan, np.nan) for e in (line.lower, line.upper))
    rows = 1 - (np.arange(plot.height)[:, None] + 0.5) / plot.height
    inside = (rows >= low) & (rows <= high)
    for row, column in np.argwhere(inside).tolist():
        if plot.look.colours == 256:
            plot.rows[row][column] = plot.rows[row][column] & ~0xFF | tint
        else:
            plot.stamp(column, row, "░", plot.look.frame)


def _lines(plot: Canvas, lines: list[tuple[Line, int, str]], across: Axis, up: Axis) -> None:
    plotext.clear_figure()
    plotext.limit_size(False, False)
    plotext.plot_size(plot.width, plot.height)
    plotext.theme("clear")
    plotext.frame(False)
    plotext.xticks([])
    plotext.yticks([])
    plotext.xlim(0, 1)
    plotext.ylim(0, 1)
    lone = []
    joined = []
    lost = []
    for line, ink, marker in lines:
        x, y = along(across, line.x).clip(0, 1), along(up, line.y)
        finite = np.isfinite(y)
        lost += np.unique(np.rint(x[~finite] * (plot.width - 1))).tolist()
        x, y = _cut(x[finite], y[finite])
        if line.dots and len(x) > plot.width:
            pixels.dots(plot, x, y, ink)
        elif line.dots or len(x) == 1:
            lone.append((x, y, ink))
        elif len(x):
            x, y = thin(x, y, plot.width * 2)
            plotext.plot(x.tolist(), y.tolist(), color=ink, marker=marker)
            joined.append((*pixels.joined(x, y + 1e-9, plot), ink, marker))  # plotext rounds a tie upwards.
    for row, text in enumerate(plotext.build().splitlines()):
        column = 0
        ink = plot.look.text
        for colour, spaces, glyphs in _PIECE.findall(text):
            ink = int(colour) if colour else ink
            for place, glyph in enumerate(glyphs, column):
                plot.stamp(place, row, glyph, ink)
            column += len(spaces) + len(glyphs)
    pixels.take_turns(plot, joined)
    for x, y, ink in lone:
        _, columns, rows = pixels.spots(x, y, plot.width, plot.height)
        for column, row in zip(columns.tolist(), rows.tolist(), strict=True):
            plot.stamp(column, row, "•", ink)
    for column in lost:  # A NaN or an infinity must not simply vanish.
        plot.stamp(int(column), 0, "!", plot.look.bad)


def _cut(x: Array, y: Array) -> tuple[Array, Array]:
    """A line that starts beyond the top or bottom begins where it comes into sight."""
    first = int((np.abs(y - 0.5) < 0.5001).argmax()) if len(y) else 0
    if first:
        share = (np.clip(y[first - 1], 0, 1) - y[first]) / (y[first - 1] - y[first])
        x = np.append(x[first] + share * (x[first - 1] - x[first]), x[first:])
        y = y[first - 1 :]
    return x, y.clip(0, 1)
