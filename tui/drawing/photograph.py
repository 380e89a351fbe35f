"""A screen as a picture: for the app's own screenshots, recorded lessons and the manual's gallery."""

from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont
from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style

from reverie.engine.output.files import replacing
from reverie.tui.drawing.letters import to_ascii

WIDE = 9
TALL = 18
"""A cell, in pixels."""
_INK = (208, 208, 208)
_GROUND = (0, 0, 0)
_BRAILLE_DOTS = ((0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3))
"""The column and row of each bit."""
Colour = tuple[int, int, int]


def photograph(rows: Sequence[Iterable[Segment]], *, ascii: bool = False) -> Image.Image:
    lines = [list(row) for row in rows]
    image = Image.new("RGB", (max(map(Segment.get_line_length, lines)) * WIDE, len(lines) * TALL))
    for y, line in enumerate(lines):
        x = 0
        for text, style, _ in line:
            style = style or Style()
            ink, ground = _colours(style)
            for char in to_ascii(text) if ascii else text:
                place = (x, y * TALL, x + WIDE * cell_len(char), (y + 1) * TALL)
                image.paste(ground, place)
                if char != " ":
                    image.paste(ink, place, _glyph(char, bool(style.bold)))
                x = place[2]
    return image


def save_picture(image: Image.Image, path: Path) -> None:
    with replacing(path) as draft:
        with_palette(image).save(draft, "PNG", optimize=True)


def with_palette(image: Image.Image) -> Image.Image:
    """In 256 colours, which is a third of the size."""
    return image.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE)


@cache
def _colours(style: Style) -> tuple[Colour, Colour]:
    ink = _INK if not style.color or style.color.is_default else style.color.get_truecolor()
    ground = _GROUND if not style.bgcolor or style.bgcolor.is_default else style.bgcolor.get_truecolor()
    return (ground, ink) if style.reverse else (ink, ground)


@cache
def _glyph(char: str, bold: bool) -> Image.Image:
    """Blocks and braille are drawn to fill their cells, as terminals draw them."""
    mask = Image.new("L", (WIDE * cell_len(char), TALL))
    pen = ImageDraw.Draw(mask)
    code = ord(char)
    if 0x2800 <= code <= 0x28FF:
        for bit, (column, row) in enumerate(_BRAILLE_DOTS):
            if code >> bit & 1:
                left = round(column * WIDE / 2) + 1
                top = round(row * TALL / 4) + 1
                pen.ellipse((left, top, left + 2, top + 2), 255)
    elif char == "▀":
        pen.rectangle((0, 0, WIDE, TALL // 2 - 1), 255)
    elif "▁" <= char <= "█":
        pen.rectangle((0, TALL - round(TALL * (code - 0x2580) / 8), WIDE, TALL), 255)
    elif "▉" <= char <= "▏":
        pen.rectangle((0, 0, round(WIDE * (0x2590 - code) / 8) - 1, TALL), 255)
    else:
        pen.text((0, 0), char, 255, _font(bold))
    return mask


@cache
def _font(bold: bool) -> ImageFont.FreeTypeFont:
    name = "DejaVuSansMono-Bold.ttf" if bold else "DejaVuSansMono.ttf"
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts", "ttf", name), 15)
