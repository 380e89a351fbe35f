"""Matrices: heat maps, Hinton diagrams and tables of counts."""

from dataclasses import dataclass, replace

import numpy as np
from rich.cells import cell_len

from reverie.engine.arrays import Array
from reverie.engine.pictures.arrays import finite, levels
from reverie.engine.pictures.scales import number
from reverie.engine.views import Matrix
from reverie.tui.drawing import axes, pixels
from reverie.tui.drawing.canvas import GLYPH, INK, Canvas
from reverie.tui.drawing.letters import shorten
from reverie.tui.drawing.scaling import resize

_NARROWEST = 16
"""Cells across that a heat map of a few long columns is widened to."""


@dataclass(frozen=True, eq=False)
class Ranked(Matrix):
    """Values that are shaded by their order, the best brightest, since they may differ only slightly."""

    maximize: bool = True

    def shades(self) -> Array:
        known = np.isfinite(self.values)
        distinct, ranks = np.unique(self.values[known] * (1 if self.maximize else -1), return_inverse=True)
        shades = np.zeros(self.values.shape)
        shades[known] = ((ranks + 1) / max(len(distinct), 1)) ** 2
        return shades


def draw(canvas: Canvas, matrix: Matrix, beside: bool = False) -> None:
    if not matrix.values.size:
        return
    look = canvas.look
    if not matrix.rows and canvas.width // 6 < len(matrix.columns) <= 2 * canvas.height and matrix.values.ndim == 2:
        matrix = _transposed(matrix)  # Names are legible only down the side.
    scaled, signed = levels(matrix.shades() if isinstance(matrix, Ranked) else np.atleast_2d(matrix.values))
    rows, columns = scaled.shape
    left = min(max(map(cell_len, matrix.rows)), canvas.width // 4) + 1 if matrix.rows else 0
    top = 1 if matrix.columns else 0
    ways = zip(("down:", "across:") if look.ascii else "↓→", (matrix.y_label, matrix.x_label), strict=True)
    names = axes.piece(canvas, "  ".join(f"{way} {label}" for way, label in ways if label))
    foot = _rows_for_key(canvas, matrix, len(names), canvas.height - top - rows)
    width, height = max(canvas.width - left, 1), max(canvas.height - top - foot, 1)
    peak = float(np.abs(finite(matrix.values)).max())
    wide = width // columns
    tall = height // rows
    if matrix.style == "counts" and tall and wide > max(len(number(float(v))) for v in matrix.values.flat):
        body = _counts(canvas, np.atleast_2d(matrix.values), scaled, min(wide, 11), min(tall, 3))
        key = _rank_key(canvas, matrix) if isinstance(matrix, Ranked) and look.colours else []
    elif matrix.style == "hinton" and min(wide, 2 * tall) >= 4:
        body = _squares(canvas, scaled, min(wide, 2 * tall, 12) // 2 * 2)
        key = _key(canvas, matrix, peak, 0.8, signed=True) if look.lettered else _size_key(canvas, matrix, peak)
    elif matrix.style == "hinton" and wide and tall:
        glyphs = pixels.pick(" ·•▪■" if look.colours else "=-- ·▪■", _sizes(scaled, bool(look.colours)))
        inks = np.where(scaled < 0, look.of_sign(-1), look.of_sign(1))
        body = np.full((rows, columns * min(wide, 2)), canvas.rows[0][0])
        body[:, :: min(wide, 2)] = glyphs << GLYPH | inks << INK | look.ground
        key = _size_key(canvas, matrix, peak)
    else:
        # Cells stay about square unless labels need the width, or the matrix is far from the pane's shape.
        size = min(width / columns, 2 * height / rows)
        across = width / columns if matrix.columns else min(width / columns, max(size * 2, _NARROWEST / columns, 1))
        down = min(2 * height / rows, max(size * 2, 2 if matrix.rows else 1))
        if matrix.rows and down >= 2:
            down = down // 2 * 2  # Whole cells, so that each name is level with its row.
        if rows == columns and not matrix.columns:
            across = down = size
        shape = [max(int(n * (int(each) or each)), 1) for n, each in ((rows, down), (columns, min(across, 12)))]
        power = 2 if matrix.style == "counts" else 1
        shrunk = resize(np.sqrt(scaled.clip(0)) if matrix.style == "counts" else scaled, *shape)
        peak *= float(np.abs(shrunk).max()) ** power  # Cells that share a pixel are averaged.
        shrunk, _ = levels(shrunk)
        # Both ends of the signed ramp are pale, and bits would look alike.
        reach = 0.7 if signed and np.median(np.abs(shrunk)) > 0.9 else 1.0
        body = pixels.cells(shrunk * reach, look, signed=signed, ramp=look.heat)
        key = _key(canvas, matrix, peak, reach, signed=signed)
    x, y = left + (width - body.shape[1]) // 2, top + (0 if beside else (height - len(body)) // 2)
    canvas.paste(x, y, body.tolist())
    if foot:
        _explain(
            canvas,
            y + len(body),
            [names, key] if foot == 2 else [_side_by_side(canvas, names, key)],
            x + body.shape[1] // 2,
        )
    taken = -1
    for place, label in enumerate(matrix.rows):
        if (row := int((place + 0.499) * len(body) / rows)) > taken:
            canvas.right(x - 1, y + (taken := row), shorten(label, x - 1), look.dim)
    each = body.shape[1] / columns
    places = [x + int(place * each) for place in range(columns)]
    if each < 4:
        axes.name_some(canvas, y - 1, places, matrix.columns, "┌")
    else:
        for place, label in zip(places, matrix.columns, strict=False):
            canvas.centre(y - 1, shorten(label, int(each) - 1), look.dim, place, int(each))


def _rows_for_key(canvas: Canvas, matrix: Matrix, names: int, spare: int) -> int:
    """Under the matrix. The axes' `names` need a row of their own if the key leaves them too little of the width."""
    if canvas.height < 8 or spare == 0:
        return 0
    has_key = matrix.style != "counts" or isinstance(matrix, Ranked)
    is_narrow = has_key and names > 0 and names + len(matrix.value_label) + 28 > canvas.width
    return 2 if is_narrow and canvas.height >= 12 and spare != 1 else 1


def _transposed(matrix: Matrix) -> Matrix:
    turned = replace(matrix, values=matrix.values.T, rows=matrix.columns, columns=matrix.rows)
    return replace(turned, x_label=matrix.y_label, y_label=matrix.x_label)


def _key(canvas: Canvas, matrix: Matrix, peak: float, reach: float, *, signed: bool) -> axes.Piece:
    ends = (number(-peak, 2) if signed else "0", number(peak, 2))
    colours = pixels.ramp_cells(-reach if signed else 0, reach, canvas.look, signed=signed)
    return axes.colour_key(
        canvas, matrix.value_label, ("worse", "better") if isinstance(matrix, Ranked) else ends, colours
    )


def _rank_key(canvas: Canvas, matrix: Matrix) -> axes.Piece:
    """Numbers stand on colour in ASCII too."""
    coloured = Canvas(canvas.width, 1, replace(canvas.look, ascii=False))
    return _key(coloured, matrix, 1.0, 0.85, signed=False)


def _size_key(canvas: Canvas, matrix: Matrix, peak: float) -> axes.Piece:
    """For a Hinton diagram: the colour of each sign, and the value of the largest square."""
    look = canvas.look
    negative = axes.piece(canvas, "■▪·" if look.colours else "==-", look.of_sign(-1))
    positive = axes.piece(canvas, "·▪■", look.of_sign(1))
    return axes.colour_key(canvas, matrix.value_label, (number(-peak, 2), number(peak, 2)), negative + positive)


def _side_by_side(canvas: Canvas, names: axes.Piece, key: axes.Piece) -> axes.Piece:
    """Both if they fit, or else the key."""
    both = names + axes.piece(canvas, "   ") + key
    return both if names and key and len(both) <= canvas.width else key or names


def _explain(canvas: Canvas, top: int, rows: list[axes.Piece], middle: int) -> None:
    for y, row in enumerate(rows, top):
        canvas.paste(max(min(middle - len(row) // 2, canvas.width - len(row)), 0), y, [row])


def _sizes(scaled: Array, coloured: bool) -> Array:
    sizes: Array = np.sqrt(np.abs(scaled)) if coloured else (scaled + 1) / 2
    return sizes


def _squares(canvas: Canvas, scaled: Array, pitch: int) -> Array:
    """A square for each weight, with the weight's area."""
    sides = np.rint(np.sqrt(np.abs(scaled)) * (pitch - 1))[:, None, :, None]
    offsets = np.arange(pitch) - (pitch - sides[..., None]) // 2
    within = (offsets >= 0) & (offsets < sides[..., None])  # [rows, 1, columns, 1, pitch]
    inside = within[:, 0, :, 0].transpose(0, 2, 1)[..., None] & within[:, :, :, 0]
    shades = (np.sign(scaled) * (0.5 + 0.3 * np.abs(scaled)))[:, None, :, None]
    picture = np.where(inside, shades, np.nan).reshape(len(scaled) * pitch, -1)
    return pixels.cells(picture, canvas.look, signed=True)


def _counts(canvas: Canvas, values: Array, scaled: Array, wide: int, tall: int) -> Array:
    look = canvas.look
    body = Canvas(values.shape[1] * wide, len(values) * tall, look)
    shares = np.sqrt(np.abs(scaled))
    for (row, column), ground in np.ndenumerate(pixels.pick(look.heat, shares * 0.85)):
        value = float(values[row, column])
        ink = look.frame if not value else look.ground if shares[row, column] > 0.55 else look.bright
        for line in range(tall):
            text = (number(value) if value and np.isfinite(value) else "·") if line == (tall - 1) // 2 else ""
            body.text(column * wide, row * tall + line, text.center(wide), ink, int(ground))
    return np.array(body.rows)
