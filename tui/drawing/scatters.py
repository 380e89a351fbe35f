"""Points in a plane, over a field, with paths."""

import numpy as np
from rich.cells import cell_len

from reverie.engine.arrays import Array
from reverie.engine.pictures.arrays import field_key, finite, point_groups, winners
from reverie.engine.views import Scatter
from reverie.tui.drawing import axes, pixels
from reverie.tui.drawing.canvas import GLYPH, INK, Canvas
from reverie.tui.drawing.scaling import along, plane

_PLAIN_MARKERS = "ox+*#@%&=$"
"""What tells groups apart when colour cannot, or in ASCII."""
_PLAIN_FIELDS = np.array([list(map(ord, glyphs)) for glyphs in (" ·:", " -~", " ,;", " '\"")])
"""The same for their regions, from unsure to sure."""


def draw(canvas: Canvas, scatter: Scatter) -> tuple[int, int, Canvas]:
    """Returns the plot's corner and its canvas, for whoever must turn a cell back into a point."""
    look = canvas.look
    across, up = plane(scatter)
    markers = _PLAIN_MARKERS if look.lettered else "•"
    is_tinted = scatter.field is not None and scatter.field.ndim == 3
    palette = np.array(look.on_tints if is_tinted else look.series)
    pieces = [
        axes.entry(canvas, markers[group % len(markers)], int(palette[group % len(palette)]), name)
        for group, name in enumerate(scatter.names)
        if name
    ]
    if key := field_key(scatter):
        colours = _field(Canvas(pixels.KEY_WIDTH, 1, look), key.field, scatter)[0].tolist()
        pieces.append(axes.colour_key(canvas, key.label, key.ends, colours))
    top = axes.legend(canvas, pieces, axes.piece(canvas, scatter.y_label))
    left, plot = axes.frame(canvas, across, up, top, scatter.x_label)
    if scatter.field is not None and scatter.field.size:
        plot.paste(0, 0, _field(plot, finite(scatter.field)[::-1], scatter).tolist())
    points = np.reshape(scatter.points, (-1, 2))
    x = along(across, points[:, 0])
    y = along(up, points[:, 1])
    groups = point_groups(scatter)
    inks = np.where(groups < 0, look.dim, palette.take(groups, mode="wrap"))
    if scatter.groups is None:
        inks[:] = look.bright if scatter.field is not None else look.series[0]
    dense = len(x) > plot.width * plot.height // 3 and not look.lettered
    if scatter.labels:
        _write_labels(plot, scatter.labels, x, y, inks)
    elif dense:
        order = np.random.default_rng(0).permutation(len(x))  # Or the last group would hide the rest.
        pixels.dots(plot, x[order], y[order], inks[order])
    else:
        inside, columns, rows = pixels.spots(x, y, plot.width, plot.height)
        for column, row, group, ink in np.stack([columns, rows, groups[inside], inks[inside]], 1).tolist():
            plot.stamp(column, row, markers[group % len(markers)], ink)
    lines = [
        (*pixels.joined(along(across, path.x), along(up, path.y), plot), int(palette[place % len(palette)]), "braille")
        for place, path in enumerate(scatter.paths)
        if len(path.x) and not path.dots
    ]
    for x, y, ink, _ in lines:
        pixels.dots(plot, x, y, ink)
    pixels.take_turns(plot, lines)
    for path in scatter.paths:
        if path.dots:
            # It is placed by braille dots, so that it lands on any line that passes through it.
            _, columns, rows = pixels.spots(along(across, path.x), along(up, path.y), 2 * plot.width, 4 * plot.height)
            for column, row in zip((columns // 2).tolist(), (rows // 4).tolist(), strict=True):
                plot.stamp(column, row, path.name if len(path.name) == 1 else "◆", look.bright)
    canvas.paste(left, top, plot.rows)
    return left, top, plot


def _write_labels(plot: Canvas, labels: tuple[str, ...], x: Array, y: Array, inks: Array) -> None:
    """Each goes on its point, or a few lines off if that is taken. One that finds no room is left out."""
    inside, columns, rows = pixels.spots(x, y, plot.width, plot.height)
    taken = np.zeros((plot.height, plot.width), bool)
    reach = max(2, plot.height // 9)
    offsets = sorted(range(-reach, reach + 1), key=abs)
    for point, column, row in zip(np.flatnonzero(inside), columns.tolist(), rows.tolist(), strict=True):
        width = cell_len(labels[point])
        left = max(0, min(column - width // 2, plot.width - width))
        for line in (row + offset for offset in offsets):
            if 0 <= line < plot.height and not taken[line, left : left + width].any():
                plot.text(left, line, labels[point], int(inks[point]))
                taken[line, max(0, left - 1) : left + width + 1] = True
                break


def _stretch(field: Array, size: int, axis: int) -> Array:
    """Linear interpolation, so that a coarse field still has smooth borders."""
    places = np.linspace(0, field.shape[axis] - 1, size)
    low = places.astype(np.intp)
    share = np.expand_dims(places - low, tuple(other for other in range(field.ndim) if other != axis))
    mixed: Array = field.take(low, axis) * (1 - share) + field.take(low + 1, axis, mode="clip") * share
    return mixed


def _field(plot: Canvas, field: Array, scatter: Scatter) -> Array:
    look = plot.look
    field = _stretch(_stretch(field, plot.height * (1 if look.lettered else 2), 0), plot.width, 1)
    if field.ndim == 2:
        groups = np.zeros(field.shape, np.intp)
        strength = field
        # Thin paths would be lost on the brighter end.
        tints = np.array([look.glow[:7] if scatter.paths else look.glow])
    else:
        groups, strength = winners(field, scatter)
        tints = np.array(look.tints)
    shade = (strength * (tints.shape[1] - 1) + 0.5).astype(np.intp).clip(0, tints.shape[1] - 1)
    colours = tints[groups % len(tints), shade]
    if not look.lettered:
        return pixels.halves(colours, look.ground)
    if look.colours:
        spaces: Array = ord(" ") << GLYPH | colours
        return spaces
    glyphs = pixels.pick(" ·:░", strength) if field.ndim == 2 else _PLAIN_FIELDS[groups % len(_PLAIN_FIELDS), shade]
    return glyphs << GLYPH | look.frame << INK | look.ground
