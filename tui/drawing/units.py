"""A diagram's layers: small ones unit by unit, and large ones as a block."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from rich.cells import cell_len
from rich.color import Color

from reverie.engine.arrays import Array
from reverie.engine.pictures import diagrams
from reverie.engine.views import Diagram, Layer, Window
from reverie.tui.drawing import pixels
from reverie.tui.drawing.canvas import BOLD, GLYPH, REVERSE, Canvas
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.look import Look
from reverie.tui.drawing.scaling import resize

_VALUE_WIDTH = 7
_LONGEST_LABEL = 14
_WIDEST_FOLD = 10
"""Of a block that is no picture."""
_SMALL_PICTURE = 16
"""Up to this many pixels across, each one counts, and a frame gives way to it."""


@dataclass(frozen=True)
class Anchor:
    """Where edges meet a unit: its first column, the column after it, and its row."""

    left: int
    right: int
    row: float


@dataclass
class Column:
    """A layer as it is drawn, measured from its own top left."""

    width: int
    sprites: list[tuple[int, int, Canvas]]
    anchors: dict[int, Anchor]
    is_block: bool = False
    has_responses: bool = False


def column(diagram: Diagram, index: int, room: int, height: int, look: Look, *, responses: bool) -> Column:
    """A layer in at most `room` columns, with its units' `responses` if there are rows for them."""
    layer = diagram.layers[index]
    count = len(layer.values)
    is_picture = layer.picture is not None and count > height // 2
    if not layer.labels or count > height or is_picture or room < _VALUE_WIDTH - 2:
        return _block(diagram, index, room, height, look)
    pitch = (height + 1) / (max(count, 4) if layer.places else count)
    rows = max(int(pitch) - 1, min(int(pitch), 2))
    responses = responses and layer.responses is not None and pitch >= 3
    sprites = _unit_sprites(diagram, index, room, rows, look, responses)
    width = max(sprite.width for sprite, _ in sprites)
    pitch = min(int(pitch), 7)
    drawn = Column(width, [], {}, has_responses=responses)
    for unit, (sprite, row) in enumerate(sprites):
        middle = layer.places[unit] * height if layer.places else height / 2 + (unit - (count - 1) / 2) * pitch
        top = min(max(math.floor(middle - sprite.height / 2), 0), height - sprite.height)
        drawn.sprites.append((0, top, sprite))
        drawn.anchors[unit] = Anchor(0, width, top + row)
    return drawn


def ring(diagram: Diagram, width: int, height: int, look: Look) -> Column:
    """A lone layer whose units are joined to each other."""
    count = len(diagram.layers[0].values)
    sprites = _unit_sprites(diagram, 0, width // 4, 2 if height >= 1.5 * count else 1, look, False)
    width = min(width, 4 * height + 12)
    drawn = Column(width, [], {})
    for unit, ((sprite, row), across, down) in enumerate(zip(sprites, *diagrams.ring(count), strict=True)):
        left, top = round(across * (width - sprite.width)), round(down * (height - sprite.height))
        drawn.sprites.append((left, top, sprite))
        drawn.anchors[unit] = Anchor(left + sprite.width // 2, left + sprite.width // 2, top + row)
    return drawn


def fill(canvas: Canvas, x: int, y: int, text: str, level: float) -> None:
    """Text on the colour of a level in [-1, 1]. With no colours, a strong level is reversed."""
    look = canvas.look
    if not look.colours:
        canvas.text(x, y, text, flags=REVERSE if abs(level) > 0.5 else 0)
        return
    ground = look.signed[round((level + 1) / 2 * (len(look.signed) - 1))]
    if abs(level) < 1 / len(look.signed) and look.colours == 256:
        ground = look.raised
    canvas.text(x, y, text, _ink_on(ground), ground, BOLD)


@cache
def _ink_on(ground: int) -> int:
    red, green, blue = Color.from_ansi(ground).get_truecolor()
    black, white = (0, 15) if ground < 16 else (16, 231)
    return black if 0.3 * red + 0.59 * green + 0.11 * blue > 125 else white


def _unit_sprites(
    diagram: Diagram, index: int, room: int, rows: int, look: Look, responses: bool
) -> list[tuple[Canvas, int]]:
    """Each unit in at most so many rows, with the row that its edges meet."""
    layer = diagram.layers[index]
    fills = diagrams.fills(diagram, layer).tolist()
    picked = diagrams.picked_units(diagram, index)
    lights_grads = diagram.shows_grads and layer.grads is not None
    longest = min(max(map(cell_len, layer.labels)), _LONGEST_LABEL)
    is_bits = len(diagram.layers) == 1 and bool(np.isin(layer.values, (-1, 0, 1)).all())
    value_width = 4 if is_bits else min(_VALUE_WIDTH, room)
    is_stacked = rows >= 3 or (rows == 2 and bool(layer.places))
    beside = 0 if is_stacked else min(longest + 2, room - value_width)
    beside = beside if beside > 3 else 0
    width = max(value_width, min(longest, room)) if is_stacked else beside + value_width
    side = min(rows, 5) if responses else 0
    left = 2 * side + 1 if side and is_stacked else 2 * side

    sprites = []
    for unit, label in enumerate(layer.labels):
        is_dropped = layer.dropped is not None and bool(layer.dropped[unit])
        value = "×" if is_dropped else diagrams.short(float(layer.values[unit]))
        grad = (
            ""
            if layer.grads is None or is_dropped
            else "δ" + diagrams.short(float(layer.grads[unit]), signed=True).rjust(2)
        )
        note = layer.notes[unit] if layer.notes else ""
        lines = [grad] if lights_grads and rows == 1 and grad else [value, grad, note]
        if not grad:
            lines = [value, note, ""]
        top = int(is_stacked)
        lines = lines[: min(rows - top, 2 + bool(layer.notes), 1 if layer.places else 3)]
        sprite = Canvas(left + width, max(top + len(lines), side), look)
        if side and layer.responses is not None and not is_dropped:
            response = resize(np.asarray(layer.responses[unit], float), 2 * side, 2 * side)
            sprite.paste(0, 0, pixels.cells(response, look, signed=True).tolist())
        top += (sprite.height - top - len(lines) + 1) // 2
        ink, flags = (look.accent, BOLD) if unit in picked else (look.text if layer.lit else look.dim, 0)
        name = shorten(label, width if is_stacked else beside - 2)
        if is_stacked:
            sprite.text(left + (width - cell_len(name)) // 2, top - 1, name, ink, flags=flags)
        elif beside:
            sprite.right(left + beside - 1, top, name, ink, flags)
        start = left + ((width - value_width) // 2 if is_stacked else beside)
        for row, line in enumerate(lines):
            text = line.center(value_width)
            is_lit = line is grad if lights_grads else row == 0
            if is_lit and line and not is_dropped and layer.lit:
                fill(sprite, start, top + row, text, fills[unit])
            elif row == 0 and not is_dropped:
                sprite.text(start, top, text, look.text, look.raised)
            else:
                sprite.text(start, top + row, text, look.dim)
        sprites.append((sprite, top))
    return sprites


def _block(diagram: Diagram, index: int, room: int, height: int, look: Look) -> Column:
    layer = diagram.layers[index]
    fills = diagrams.fills(diagram, layer)
    inner = max(room - 2, 1), max(height - 2, 1)
    window = diagrams.window(diagram, index)
    numbers = _numbers(layer, fills, *inner, look)
    body, scale = (numbers, 0.0) if numbers else _pixels(layer, fills, *inner, look, is_framed=bool(window))
    sprite = Canvas(body.width + 2, body.height + 2, look)
    sprite.box(0, sprite.height, look.dim if layer.lit else look.frame)
    sprite.paste(1, 1, body.rows)
    if window and not numbers:
        _outline(sprite, window, scale, gives_way=scale == 1 and body.width <= _SMALL_PICTURE)
    count = len(layer.values)
    size = "×".join(map(str, layer.picture[:2])) if layer.picture else str(count)
    if len(size) <= body.width:
        sprite.centre(sprite.height - 1, size, look.dim)
    top = (height - sprite.height) // 2
    units = diagrams.sampled_units(diagram, index)
    anchors = {unit: Anchor(0, sprite.width, top + 0.5 + body.height * (unit + 0.5) / count) for unit in units}
    return Column(sprite.width, [(0, top, sprite)], anchors, is_block=True)


def _numbers(layer: Layer, fills: Array, width: int, height: int, look: Look) -> Canvas | None:
    """A small picture with each value written on it, if that is asked for and there is room."""
    if not layer.numbered or not layer.picture:
        return None
    rows, columns = layer.picture
    cell = min(width // columns, _VALUE_WIDTH - 1)
    if cell < 4 or rows > height:
        return None
    tall = 3 if 3 * rows <= height and cell > 5 else 1
    body = Canvas(cell * columns, tall * rows, look)
    for unit, (value, level) in enumerate(zip(layer.values.tolist(), fills.tolist(), strict=True)):
        row, across = divmod(unit, columns)
        text = diagrams.short(round(value, 2))
        text = text if cell > 5 else text.replace("0.", ".")
        for line in range(tall):
            shown = text[:cell] if line == tall // 2 else ""
            fill(body, across * cell, row * tall + line, shown.center(cell) if cell > 5 else shown.rjust(cell), level)
    return body


def _pixels(
    layer: Layer, fills: Array, width: int, height: int, look: Look, *, is_framed: bool
) -> tuple[Canvas, float]:
    """The block, and how many columns a unit has in it."""
    rows = 2 * height
    if not layer.picture:  # The largest squares that leave it narrow.
        fits = (
            size for size in (4, 2) if size * math.ceil(len(fills) / max(rows // size, 1)) <= min(width, _WIDEST_FOLD)
        )
        rows = max(rows // next(fits, 1), 1)
        fills = fills[:: math.ceil(len(fills) / (rows * width))]
    grid = diagrams.folded(fills, layer.picture, rows)
    scale = min(width / grid.shape[1], 2 * height / grid.shape[0], 6)
    scale = int(scale) or scale
    if is_framed and scale > 1:  # Each unit then fills whole cells, so the frame cannot cover half of one.
        scale -= scale % 2
    tall, wide = (max(round(size * scale), 1) for size in grid.shape[:2])
    levels = grid.repeat(int(scale), 0).repeat(int(scale), 1) if scale >= 1 else resize(grid.astype(float), tall, wide)
    cells = pixels.cells(levels, look, signed=not diagrams.is_grey(layer, fills))
    body = Canvas(wide, len(cells), look)
    body.paste(0, 0, cells.tolist())
    return body, scale


def _outline(block: Canvas, window: Window, scale: float, *, gives_way: bool) -> None:
    """Frame a part of a picture, in the cells just outside it. At the picture's edge, those are the block's border."""
    row, column, tall, wide = (each * scale for each in window)
    left, right = math.floor(column), min(math.ceil(column + wide) + 1, block.width - 1)
    top, bottom = math.ceil(row / 2), min(math.floor((row + tall) / 2) + 1, block.height - 1)
    glyphs = {(x, y): "─" for x in range(left, right) for y in (top, bottom)}
    glyphs |= {(x, y): "│" for x in (left, right) for y in range(top, bottom)}
    glyphs |= {(left, top): "╭", (right, top): "╮", (left, bottom): "╰", (right, bottom): "╯"}
    for (x, y), glyph in glyphs.items():
        is_inside = 0 < x < block.width - 1 and 0 < y < block.height - 1
        if not (gives_way and is_inside and block.rows[y][x] >> GLYPH != ord(" ")):
            block.stamp(x, y, glyph, block.look.accent)
