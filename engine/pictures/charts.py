"""Any view as a picture, drawn with pillow."""

import math
import textwrap
from collections.abc import Sequence
from functools import cache

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from reverie.engine import views
from reverie.engine.arrays import Array
from reverie.engine.pictures import arrays
from reverie.engine.pictures.scales import Axis, number

Colour = tuple[int, ...]
WHITE, INK, FAINT = (255, 255, 255), (45, 45, 50), (226, 226, 232)
SERIES: Sequence[Colour] = (
    (30, 110, 215), (235, 125, 20), (45, 155, 75), (155, 80, 200), (220, 55, 95),
    (20, 160, 170), (190, 165, 0), (110, 115, 220), (150, 105, 60), (90, 90, 90),
)  # fmt: skip
"""Blue is also negative, and orange positive."""
_WIDTH, _HEIGHT, _FONT = 1800, 1200, 28
"""Twice the final size: pillow draws jagged lines, and shrinking smooths them."""


def picture(view: views.View, title: str = "") -> Image.Image:
    if isinstance(view, views.Tiles) and view.images.size:
        return _tiles(view, title)
    chart = _Chart(title)
    match view:
        case views.Curve():
            chart.curve(view)
        case views.Histogram():
            chart.histogram(view)
        case views.Matrix() if view.values.size:
            chart.matrix(view)
        case views.Scatter():
            chart.scatter(view)
        case views.Bars() if len(view.values):
            chart.bars(view)
        case views.Table():
            chart.table([view.header, *view.rows])
        case views.Text():
            chart.table([(piece,) for line in view.text.splitlines() for piece in textwrap.wrap(line, 110) or [""]])
    return chart.image.reduce(2)


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    try:
        return ImageFont.truetype("DejaVuSans.ttf", size)
    except OSError:  # pillow's own font has no Greek letters or arrows, but is always there.
        return ImageFont.load_default(size)


def _colour(group: int) -> Colour:
    return SERIES[group % len(SERIES)] if group >= 0 else (170, 170, 170)


def _tinted(strength: Array, colours: Array) -> Image.Image:
    """From white towards each pixel's colour."""
    return Image.fromarray((255 + (colours - 255) * strength.clip(0, 1)[..., None]).astype(np.uint8))


def _signed(levels: Array) -> Image.Image:
    return _tinted(np.abs(levels), np.array(SERIES[:2])[(levels >= 0).astype(int)])


def _tiles(tiles: views.Tiles, title: str) -> Image.Image:
    count, height, width = tiles.images.shape[:3]
    columns = 10 if count % 10 == 0 and count <= 100 else math.ceil(math.sqrt(count))
    scale, top = max(720 // max(columns * width, -(-count // columns) * height), 1), 32 if title else 4
    across, down = width * scale + 4, height * scale + (22 if tiles.labels else 4)
    sheet = Image.new("RGB", (max(columns * across + 4, 9 * len(title)), -(-count // columns) * down + top), FAINT)
    pen, font = ImageDraw.Draw(sheet), _font(15)
    pen.text((6, 7), title, INK, font)
    for place, levels in enumerate(arrays.tidy(tiles.images)):
        x, y = 4 + place % columns * across, top + place // columns * down
        if tiles.signed and levels.ndim == 2:
            tile = _signed(levels)
        else:
            tile = Image.fromarray((((levels + 1) / 2 if tiles.signed else levels).clip(0, 1) * 255).astype(np.uint8))
        sheet.paste(tile.resize((width * scale, height * scale), Image.Resampling.NEAREST), (x, y))
        if place < len(tiles.labels):
            pen.text((x + across / 2 - 2, y + down - 11), tiles.labels[place][: across // 8], INK, font, "mm")
    return sheet


class _Chart:
    def __init__(self, title: str) -> None:
        self.image = Image.new("RGB", (_WIDTH, _HEIGHT), WHITE)
        self.pen, self.font = ImageDraw.Draw(self.image, "RGBA"), _font(_FONT)
        self.left, self.top, self.right, self.bottom = 160, 130, _WIDTH - 60, _HEIGHT - 120
        self.across = self.up = Axis(0.0, 1.0)
        self.pen.text((40, 30), " ".join(title.split()), INK, _font(_FONT + 8))

    def write(self, x: float, y: float, text: str, anchor: str = "lm", colour: Colour = INK) -> float:
        text = " ".join(text.split())
        self.pen.text((x, y), text, colour, self.font, anchor)
        return x + self.font.getlength(text)

    def places(self, x: Array, y: Array) -> list[tuple[float, float]]:
        """The finite points, in pixels."""
        shares = np.stack([arrays.along(self.across, x), arrays.along(self.up, y)], 1)
        shares = shares[np.isfinite(shares).all(1)].clip(-1, 2)
        pixels = shares * [self.right - self.left, self.top - self.bottom] + [self.left, self.bottom]
        return [(column, row) for column, row in pixels.tolist()]

    def axes(self, across: Axis, up: Axis, x_label: str = "", *, grid: bool = True) -> None:
        self.across, self.up = across, up
        for share, label in across.ticks(9):
            self.write(x := self.left + share * (self.right - self.left), self.bottom + 28, label, "mm")
            self.pen.line([(x, self.top if grid else self.bottom), (x, self.bottom + 8)], FAINT, 2)
        for share, label in up.ticks((self.bottom - self.top) // 110):
            self.write(self.left - 16, y := self.bottom + share * (self.top - self.bottom), label, "rm")
            self.pen.line([(self.left - 8, y), (self.right if grid else self.left, y)], FAINT, 2)
        self.write((self.left + self.right) / 2, self.bottom + 76, x_label, "mm")

    def legend(self, names: Sequence[str]) -> None:
        x: float = self.left
        for place, name in enumerate(names):
            if name:
                self.pen.circle((x + 10, self.top - 32), 10, _colour(place))
                x = self.write(x + 30, self.top - 32, name) + 36

    def line(self, line: views.Line, colour: Colour) -> None:
        if line.lower is not None and line.upper is not None:
            outline = self.places(line.x, line.lower) + self.places(line.x, line.upper)[::-1]
            if len(outline) > 2:
                self.pen.polygon(outline, (*colour, 50))
        points = self.places(line.x, line.y)
        if line.dots or len(points) == 1:
            for point in points:
                self.pen.circle(point, 7, colour)
        elif points:
            self.pen.line(points, colour, 4, "curve")

    def curve(self, curve: views.Curve) -> None:
        up = arrays.axis_over(
            (array for line in curve.lines for array in arrays.heights(line)), log=arrays.prefers_log(curve)
        )
        self.axes(arrays.axis_over(line.x for line in curve.lines), up, curve.x_label)
        for place, (x, label) in enumerate(curve.marks):
            if self.across.low <= x <= self.across.high:
                ends = [(self.places(np.array([x]), np.array([1.0]))[0][0], y) for y in (self.top, self.bottom)]
                self.pen.line(ends, _colour(-1), 2)
                self.write(ends[0][0] + 10, self.top + 20 + 36 * (place % 4), label, colour=SERIES[-1])
        for place, line in enumerate(curve.lines):
            self.line(line, _colour(place))
        self.legend([line.name for line in curve.lines])

    def histogram(self, histogram: views.Histogram) -> None:
        pitch = (_HEIGHT - 120) // max(len(histogram.layers), 1)
        for place, bins in enumerate(histogram.layers):
            self.top, self.bottom = 100 + place * pitch, 100 + (place + 1) * pitch - min(70, pitch // 2)
            counts = arrays.tidy(bins.counts)
            self.axes(Axis.over(bins.low, bins.high), Axis(0.0, counts.max(initial=0.0) or 1.0))
            tops = self.places(
                edges := np.linspace(self.across.low, self.across.high, len(counts) + 1), np.append(counts, 0)
            )
            for (x, y), (end, _), edge in zip(tops, tops[1:], edges, strict=False):
                self.pen.rectangle((x, min(y, self.bottom), end, self.bottom), SERIES[int(edge >= -1e-12)])
            self.write(self.left + 14, self.top + 20, bins.name)

    def scatter(self, scatter: views.Scatter) -> None:
        self.axes(*arrays.plane(scatter), grid=False)
        if scatter.field is not None and scatter.field.size:
            field = arrays.tidy(scatter.field)[::-1]
            groups, strength = arrays.winners(field) if field.ndim == 3 else (np.full(field.shape, 3), 2 * field)
            tint = _tinted(0.35 * strength, np.array(SERIES)[groups % len(SERIES)])
            self.image.paste(tint.resize((self.right - self.left, self.bottom - self.top)), (self.left, self.top))
        points, groups = np.reshape(scatter.points, (-1, 2)), arrays.point_groups(scatter)
        for group in np.unique(groups):
            x, y = points[groups == group].T
            self.line(views.Line("", x, y, dots=True), _colour(group))
        for place, path in enumerate(scatter.paths):
            self.line(path, INK if path.dots else _colour(place))
        self.legend(scatter.names)

    def bars(self, bars: views.Bars) -> None:
        zero, ends = arrays.bar_ends(bars)
        left = 60 + min(max(map(self.font.getlength, bars.labels), default=0), _WIDTH / 3)
        pitch, room = min((_HEIGHT - 160) / len(ends), 90), _WIDTH - left - 200
        for place, end in enumerate(ends.tolist()):
            y, (low, high) = 110 + place * pitch, sorted((zero, end))
            self.pen.rectangle((left + low * room, y, left + high * room, y + 0.8 * pitch), SERIES[int(end >= zero)])
            if place % math.ceil(_FONT / pitch) == 0:
                self.write(left - 16, y + 0.4 * pitch, "".join(bars.labels[place : place + 1]), "rm")
                self.write(left + high * room + 16, y + 0.4 * pitch, number(float(bars.values[place])))

    def matrix(self, matrix: views.Matrix) -> None:
        values = np.atleast_2d(matrix.values)
        levels, _ = arrays.levels(values)
        left = 60 + int(min(max(map(self.font.getlength, matrix.rows), default=0), _WIDTH / 4))
        size = (self.right - left, _HEIGHT - 60 - self.top)
        wide, tall = size[0] / values.shape[1], size[1] / len(values)
        if matrix.style != "hinton" or min(wide, tall) < 12:
            self.image.paste(_signed(levels).resize(size, Image.Resampling.NEAREST), (left, self.top))
        for (row, column), level in np.ndenumerate(levels if min(wide, tall) >= 12 else levels[:0]):
            x, y = left + (column + 0.5) * wide, self.top + (row + 0.5) * tall
            if matrix.style == "hinton":
                half = 0.45 * min(wide, tall) * abs(level) ** 0.5
                self.pen.rectangle((x - half, y - half, x + half, y + half), SERIES[int(level >= 0)])
            elif matrix.style == "counts" and min(wide / 2, tall) >= _FONT:
                self.write(x, y, number(float(values[row, column])), "mm")
        for row in range(0, len(matrix.rows), math.ceil(_FONT / tall)):
            self.write(left - 16, self.top + (row + 0.5) * tall, matrix.rows[row], "rm")
        every = math.ceil(2 * _FONT / wide)
        for column in range(0, len(matrix.columns), every):
            label = matrix.columns[column][: int(every * wide / 16)]
            self.write(left + (column + 0.5) * wide, self.top - 24, label, "mm")

    def table(self, rows: Sequence[Sequence[str]]) -> None:
        x, rows = 40.0, rows[: (_HEIGHT - 130) // 40]
        for column in range(max(map(len, rows), default=0)):
            cells = [(place, row[column]) for place, row in enumerate(rows) if column < len(row)]
            x = max(self.write(x, 130 + 40 * place, cell) for place, cell in cells) + 48
