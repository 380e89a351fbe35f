"""Small pictures in a grid."""

from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from reverie.engine.pictures.arrays import finite
from reverie.engine.views import Tiles
from reverie.tui.drawing import pixels
from reverie.tui.drawing.canvas import Canvas
from reverie.tui.drawing.lens import Lens
from reverie.tui.drawing.scaling import resample

_SCALES = [1 / n for n in (64, 32, 16, 12, 8, 6, 4, 3, 2)] + [*range(1, 9)]
_BETWEEN = [1 + eighths / 8 for eighths in range(1, 8)]
LEGIBLE = 12
"""A picture shrinks below this many pixels a side only if it cannot fit otherwise."""


@dataclass(frozen=True)
class Grid:
    height: int
    width: int
    """Of a tile, in pixels."""
    pitch: int
    """Pixels from the top of one row to the top of the next."""
    stride: int
    """The same, across."""
    rows: int
    columns: int

    @property
    def room(self) -> int:
        return self.rows * self.columns


@lru_cache(maxsize=64)
def arrange(shape: tuple[int, ...], label: int, width: int, height: int, zoom: int, beside: bool) -> Grid:
    """The largest tiles that all fit; failing that, as many as fit of the smallest legible ones.

    `label` is the length of the longest label.
    """
    count, tall, wide = shape[:3]
    grids = []
    # Uneven pixels would spoil a small picture, but hardly show in a large one.
    scales = sorted([*_SCALES, *_BETWEEN]) if min(tall, wide) >= 32 else _SCALES
    for scale in scales:
        h = max(int(tall * scale + 1e-9), 1)
        w = max(int(wide * scale + 1e-9), 1)
        # A label needs a row of cells to itself, and some width.
        pitch, spare = (h + h % 2 + 2, 0) if label else (h + 1, 1)
        stride = max(w, min(label, 8)) + 1
        grids.append(Grid(h, w, pitch, stride, (height * 2 + spare) // pitch, (width + 1) // stride))
    fitting = [place for place, grid in enumerate(grids) if grid.room]
    if not fitting:
        return Grid(1, 1, 2, 2, 0, 0)
    native = scales.index(1)
    least = next((p for p, g in enumerate(grids[:native]) if min(g.height, g.width) >= LEGIBLE), native)
    enough = min(count, 6) if beside else count
    # Alone in a small pane, a picture keeps every pixel; where there is room, more of them say more.
    crowded = beside or (3 <= grids[native].room < min(count / 2, 8))
    floor = min(least if crowded or native > fitting[-1] else native, fitting[-1])
    enough = min(enough, grids[floor].room)  # They may grow as long as no fewer show.
    chosen = max([floor] + [place for place in fitting if grids[place].room >= enough])
    return grids[min(max(chosen + zoom, 0), fitting[-1])]


def draw(canvas: Canvas, tiles: Tiles, lens: Lens) -> None:
    if not tiles.images.size:
        return
    label = max(map(len, tiles.labels), default=0)
    grid = arrange(tiles.images.shape, label, canvas.width, canvas.height, lens.zoom, lens.beside)
    if label and lens.beside and grid.rows == 1:  # A second row of pictures says more than the labels do.
        bare = arrange(tiles.images.shape, 0, canvas.width, canvas.height, lens.zoom, True)
        if bare.rows > 1 and len(tiles.images) > grid.room:
            fits = grid.pitch + grid.height <= canvas.height * 2  # All but the second row's labels.
            grid, label = (replace(grid, rows=2), label) if fits else (bare, 0)
    if not lens.beside and grid.columns > tiles.group:
        grid = replace(grid, columns=grid.columns - grid.columns % tiles.group)
    count = min(len(tiles.images), grid.room)
    if not count:
        return
    if lens.beside:
        rows = min(grid.rows, count)
        columns = -(-count // rows)
    else:
        rows = -(-count // grid.columns)
        columns = count // rows if count % (rows * tiles.group) == 0 else min(grid.columns, count)
    images = resample(resample(finite(tiles.images[:count]), grid.height, 1), grid.width, 2)
    sheet = np.full((rows * grid.pitch, columns * grid.stride - 1, *images.shape[3:]), np.nan)
    inset = (grid.stride - 1 - grid.width) // 2
    corners = [divmod(place, rows)[::-1] if lens.beside else divmod(place, columns) for place in range(count)]
    for image, (row, column) in zip(images, corners, strict=True):
        y, x = row * grid.pitch, column * grid.stride + inset
        sheet[y : y + grid.height, x : x + grid.width] = image
    made = pixels.cells(sheet if label else sheet[:-1], canvas.look, signed=tiles.signed)
    left = (canvas.width - made.shape[1]) // 2
    top = 0 if lens.beside else (canvas.height - len(made)) // 2
    canvas.paste(left, top, made.tolist())
    for text, (row, column) in zip(tiles.labels if label else (), corners, strict=False):
        y = top + (row + 1) * grid.pitch // 2 - 1
        canvas.centre(y, text, canvas.look.dim, left + column * grid.stride, grid.stride - 1)
