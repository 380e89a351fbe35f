"""Pixels as half blocks, two to a cell, and dots as braille, eight to a cell."""

import numpy as np

from reverie.engine.arrays import Array
from reverie.tui.drawing.canvas import GLYPH, INK, SPACE, Canvas
from reverie.tui.drawing.look import Look, Ramp

KEY_WIDTH = 9
_UPPER = ord("▀") << GLYPH
_CUBE = np.array([48, 115, 155, 195, 235]) / 255
"""Midway between the six levels of the palette's colour cube."""
_BRAILLE = np.array([[0x01, 0x08], [0x02, 0x10], [0x04, 0x20], [0x40, 0x80]])


def pick(ramp: Ramp | str, shares: Array) -> Array:
    """The colour, or code point, at each share of the way along `ramp`."""
    table = np.array([ord(char) for char in ramp] if isinstance(ramp, str) else ramp)
    picked: Array = table.take((shares.clip(0, 1) * (len(table) - 1) + 0.5).astype(np.intp))
    return picked


def halves(colours: Array, ground: int) -> Array:
    """Cells for pixels that are given as palette numbers."""
    if len(colours) % 2:
        colours = np.vstack([colours, np.full(colours.shape[1], ground)])
    top, bottom = colours[::2], colours[1::2]
    return np.where(top == bottom, SPACE, _UPPER | top << INK) | bottom


def cells(levels: Array, look: Look, *, signed: bool = False, ramp: Ramp | None = None) -> Array:
    """Cells for a picture [height, width] or [height, width, 3]. NaN leaves a gap."""
    if levels.ndim == 3 and (look.lettered or look.colours < 256):
        levels = levels.mean(2)
    if look.lettered:
        return _lettered(levels, look, signed)
    gaps = np.isnan(levels)
    levels = np.where(gaps, 0.0, levels)
    if levels.ndim == 3:
        gaps = gaps[..., 0]
        colours = 16 + _CUBE.searchsorted((levels + 1) / 2 if signed else levels) @ np.array([36, 6, 1])
    else:
        colours = pick(look.signed, (levels + 1) / 2) if signed else pick(ramp or look.grey, levels)
    colours[gaps] = look.ground
    return halves(colours, look.ground)


def ramp_cells(low: float, high: float, look: Look, *, signed: bool) -> list[int]:
    """A heat map's colours from one level to another, for its key."""
    row: list[int] = cells(np.linspace(low, high, KEY_WIDTH)[None].repeat(2, 0), look, signed=signed, ramp=look.heat)[
        0
    ].tolist()
    return row


def _lettered(levels: Array, look: Look, signed: bool) -> Array:
    levels = np.nan_to_num(np.vstack([levels, levels[-1:]]) if len(levels) % 2 else levels)
    top, bottom = levels[::2], levels[1::2]
    mean = (top + bottom) / 2
    if signed:
        glyphs = pick("==-- .+*#" if look.ascii else "==-- ░▒▓█", (mean + 1) / 2)
        ink = np.where(mean < 0, look.of_sign(-1), look.of_sign(1))
    else:
        upper, lower = '"o' if look.ascii else "▀▄"
        glyphs = pick(" .:*#@" if look.ascii else " ░▒▓█", mean)
        glyphs = np.where(top - bottom > 0.5, ord(upper), np.where(bottom - top > 0.5, ord(lower), glyphs))
        ink = np.array(look.bright)
    made: Array = glyphs << GLYPH | ink << INK | look.ground
    return made


def spots(x: Array, y: Array, width: int, height: int) -> tuple[Array, Array, Array]:
    """For points given as shares of a grid, y upwards: which are inside, and the columns and rows of those."""
    inside = (np.abs(x - 0.5) < 0.5001) & (np.abs(y - 0.5) < 0.5001)
    columns = (x[inside] * (width - 1) + 0.5).astype(np.intp)
    return inside, columns, ((1 - y[inside]) * (height - 1) + 0.5).astype(np.intp)


def joined(x: Array, y: Array, canvas: Canvas) -> tuple[Array, Array]:
    """Points along a path, a braille dot apart."""
    steps = np.nan_to_num(np.hypot(np.diff(x) * canvas.width * 2, np.diff(y) * canvas.height * 4)).clip(1e-9, 2000)
    reached = np.cumsum(np.append(0.0, steps))
    places = np.linspace(0, reached[-1], min(int(reached[-1]) + 2, 20_000))
    return np.interp(places, reached, x), np.interp(places, reached, y)


def dots(canvas: Canvas, x: Array, y: Array, inks: Array | int) -> None:
    """Braille dots at shares of the canvas. A cell takes the ink of its last dot."""
    inside, columns, rows = spots(x, y, canvas.width * 2, canvas.height * 4)
    places = rows // 4 * canvas.width + columns // 2
    bits = np.zeros(canvas.width * canvas.height, np.int64)
    np.bitwise_or.at(bits, places, _BRAILLE[rows % 4, columns % 2])
    colours = np.zeros_like(bits)
    colours[places] = np.broadcast_to(inks, x.shape)[inside]
    used = np.flatnonzero(bits)
    for place, pattern, ink in zip(used.tolist(), bits[used].tolist(), colours[used].tolist(), strict=True):
        canvas.stamp(place % canvas.width, place // canvas.width, chr(0x2800 + pattern), ink)


def take_turns(plot: Canvas, lines: list[tuple[Array, Array, int, str]]) -> None:
    """A cell has one ink, so lines that run through the same cells have them in turn, and none is hidden.

    Each line is its `joined` points, its ink and its marker, and has been drawn already.
    """
    if len(lines) < 2:
        return
    places = []
    passes = np.zeros((len(lines), plot.height, plot.width), bool)
    for line, (x, y, _, _) in enumerate(lines):
        inside, columns, rows = spots(x, y, plot.width * 2, plot.height * 4)
        places.append((np.flatnonzero(inside), rows // 4, columns // 2))
        passes[line, rows // 4, columns // 2] = True
    sharers = passes.sum(0)
    turn = np.arange(plot.width) % sharers.clip(1) + 1
    owns = passes & (sharers > 1) & (passes.cumsum(0) == turn)
    for (x, y, ink, marker), (points, rows, columns), own in zip(lines, places, owns, strict=True):
        if marker == "braille":
            owned = points[own[rows, columns]]
            dots(plot, x[owned], y[owned], ink)
        else:
            for row, column in np.argwhere(own).tolist():
                plot.stamp(column, row, marker, ink)
