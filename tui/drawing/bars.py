"""Histograms and bar charts."""

from collections.abc import Sequence

import numpy as np
from rich.cells import cell_len

from reverie.engine.arrays import Array
from reverie.engine.pictures.arrays import finite
from reverie.engine.pictures.scales import number
from reverie.engine.views import Bars, Bins, Histogram
from reverie.tui.drawing import axes, pixels
from reverie.tui.drawing.canvas import GLYPH, INK, Canvas
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.scaling import Axis, along, axis_over, bar_ends, resample


def columns(canvas: Canvas, x: int, y: int, height: int, shares: Array, inks: Array) -> None:
    """Upright bars, in eighths of a cell. Anything above zero shows."""
    eighths = np.ceil(shares * height * 8 - 1e-9) - 8 * np.arange(height)[::-1, None]
    glyphs = pixels.pick(" ▁▂▃▄▅▆▇█", eighths.clip(0, 8) / 8)
    canvas.paste(x, y, (glyphs << GLYPH | inks << INK | canvas.look.ground).tolist())


def panels(canvas: Canvas, count: int, least: int) -> list[tuple[int, int, Canvas]]:
    """Blank canvases and their corners, stacked, and side by side once each would be under `least` rows."""
    across = min(-(-count // max(canvas.height // least, 1)), max(canvas.width // 18, 1))
    down = min(-(-count // across), max(canvas.height // 2, 1))
    width, height = (canvas.width + 2) // across, canvas.height // down
    corners = [(place // down * width, place % down * height) for place in range(min(count, across * down))]
    return [(x, y, Canvas(width - 2, height, canvas.look)) for x, y in corners]


def draw_histogram(canvas: Canvas, histogram: Histogram) -> None:
    if histogram.layers:
        for bins, (x, y, panel) in zip(histogram.layers, panels(canvas, len(histogram.layers), 3), strict=False):
            _layer(panel, bins)
            canvas.paste(x, y, panel.rows)


def _spread(bins: Bins, edges: Array) -> Array:
    """The counts between other edges."""
    own = Axis.over(bins.low, bins.high)
    total = np.cumsum(np.append(0.0, finite(bins.counts)))
    counts: Array = np.diff(np.interp(edges, np.linspace(own.low, own.high, len(total)), total))
    return counts


def _layer(canvas: Canvas, bins: Bins) -> None:
    look = canvas.look
    width = canvas.width
    foot = canvas.height - 1
    axis = Axis.over(bins.low, bins.high)
    edges = np.linspace(axis.low, axis.high, width + 1)
    counts = _spread(bins, edges)
    centres = (edges[1:] + edges[:-1]) / 2 / max(abs(axis.low), abs(axis.high))
    # The ramp's middle is the background's own colour, so the bars start some way out from it.
    inks = pixels.pick(look.signed, (1 + np.sign(centres + 1e-9) * (0.55 + 0.4 * np.abs(centres))) / 2)
    top = int(cell_len(bins.name) >= width // 2 and foot > 1)  # A long name has a row to itself.
    columns(canvas, 0, top, foot - top, counts / (counts.max(initial=0.0) or 1.0), inks)
    after = canvas.text(0, foot, number(bins.low, 2), look.dim)
    before = canvas.right(width, foot, number(bins.high, 2), look.dim)
    if after < (zero := int(-axis.low / axis.span * width)) < before - 1:
        canvas.text(zero, foot, "0", look.dim)
    name = shorten(bins.name, width if top else width // 2 - 1)
    if not top and counts[: width // 2].max(initial=0.0) > 2 * counts[width // 2 :].max(initial=0.0):
        canvas.right(width, 0, name)
    else:
        canvas.text(0, 0, name)


def draw_history(canvas: Canvas, history: Sequence[tuple[float, Histogram]]) -> None:
    """Each layer's histogram over time: steps across, values upwards, and the count as heat."""
    names = [bins.name for bins in history[-1][1].layers]
    for name, (x, y, panel) in zip(names, panels(canvas, len(names), 6) if names else [], strict=False):
        past = [(step, bins) for step, histogram in history for bins in histogram.layers if bins.name == name]
        steps = np.array([step for step, _ in past])
        across = axis_over([steps])
        up = axis_over(np.array([b.low, b.high]) for _, b in past)
        panel.text(0, 0, name)
        left, plot = axes.frame(panel, across, up, 1, "step")
        edges = np.linspace(up.low, up.high, plot.height * 2 + 1)
        heat = np.array([_spread(bins, edges)[::-1] for _, bins in past]).clip(0)
        heat = np.sqrt(heat / heat.max(1, keepdims=True).clip(1e-300))
        latest = along(across, steps).searchsorted(np.linspace(0, 1, plot.width), "right") - 1
        panel.paste(left, 1, pixels.cells(heat[latest.clip(0)].T, canvas.look, ramp=canvas.look.heat).tolist())
        canvas.paste(x, y, panel.rows)


def draw_bars(canvas: Canvas, bars: Bars, beside: bool = False) -> None:
    count = len(bars.values)
    title = f"{bars.value_label} (log)" if bars.log and bars.value_label else bars.value_label
    top = 1 if title and count and canvas.height >= 4 and count != canvas.height else 0
    body = Canvas(canvas.width, canvas.height - top, canvas.look)
    if count > body.height:
        _standing(body, bars)
        canvas.text(0, 0, title)
    elif count:
        _lying(body, bars, beside)
        canvas.right(canvas.width, 0, shorten(title, canvas.width))
    canvas.paste(0, top, body.rows)


def _lying(canvas: Canvas, bars: Bars, beside: bool) -> None:
    look = canvas.look
    texts = [number(float(value)) for value in bars.values]
    left = min(max(map(cell_len, bars.labels), default=0), max(canvas.width // 2, canvas.width - 24)) + 1
    right = max(*map(len, texts), 7 if bars.high else 0)  # A shared scale needs one width.
    room = max(canvas.width - left - right - 1, 1)
    zero, ends = bar_ends(bars)
    pitch = 2 if 2 * len(texts) - 1 <= canvas.height else 1
    top = 0 if beside else (canvas.height - (len(texts) - 1) * pitch - 1) // 2
    for place, (text, end) in enumerate(zip(texts, ends.tolist(), strict=True)):
        y = top + place * pitch
        length = abs(end - zero) * room
        if place < len(bars.labels):
            canvas.right(left - 1, y, shorten(bars.labels[place], left - 1))
        bar = ("█" if pitch == 2 else "▇") * int(length) + " ▏▎▍▌▋▊▉"[int(length % 1 * 8) * (end > zero)]
        x = left + round(zero * room) - (0 if end >= zero else int(length))
        canvas.text(x, y, bar, look.of_sign(end - zero))
        canvas.right(canvas.width, y, text, look.dim)


def _standing(canvas: Canvas, bars: Bars) -> None:
    look = canvas.look
    values = finite(bars.values)
    top = number(max(float(values.max()), bars.high) if bars.high else float(values.max()))
    bottom = number(float(values.min() if bars.log else min(values.min(), 0)))
    left = max(len(top), len(bottom)) + 1
    room = max(canvas.width - left, 1)
    height = max(canvas.height - 1, 1)
    canvas.right(left - 1, 0, top, look.dim)
    canvas.right(left - 1, height - 1, bottom, look.dim)
    zero, ends = bar_ends(bars)
    pitch = room // len(values)
    width = pitch * len(values) or room
    ends = resample(ends, width, 0)
    if pitch > 2:
        ends = np.where(np.arange(width) % pitch == pitch - 1, zero, ends)
    if zero:
        rows = 1 - (np.arange(height * 2)[:, None] + 0.5) / (height * 2)
        inside = (rows >= np.minimum(ends, zero)) & (rows <= np.maximum(ends, zero))
        canvas.paste(
            left, 0, pixels.cells(np.where(inside, np.sign(ends - zero) * 0.7, np.nan), look, signed=True).tolist()
        )
    else:
        columns(canvas, left, 0, height, ends, np.array(look.of_sign(1)))
    places = (left + place * width // len(values) for place in range(len(values)))
    axes.name_some(canvas, height, places, bars.labels, "└")
