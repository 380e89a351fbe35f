"""A grid of terminal cells, each one integer, so that rows compare and copy at C speed.

It needs no NumPy, which lets the first frame appear before NumPy has loaded.
"""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from rich.cells import cell_len, get_character_cell_size
from rich.color import Color
from rich.segment import Segment
from rich.style import Style

from reverie.tui.drawing.letters import printable, shorten
from reverie.tui.drawing.look import Look

# A cell's bits, from the lowest: background (8), ink (8), bold, reverse, code point.
INK = 8
BOLD = 1 << 16
REVERSE = 1 << 17
GLYPH = 18
SPACE = ord(" ") << GLYPH
_FLAGS = BOLD | REVERSE


class Canvas:
    """Whatever falls outside it is clipped."""

    def __init__(self, width: int, height: int, look: Look) -> None:
        self.width = max(width, 0)
        self.height = max(height, 0)
        self.look = look
        self.rows = [[SPACE | look.ground] * self.width for _ in range(self.height)]

    def paste(self, x: int, y: int, rows: Iterable[Sequence[int]]) -> None:
        skip = max(-x, 0)
        room = max(self.width - x, 0)
        for place, row in enumerate(rows, y):
            if 0 <= place < self.height:
                row = row[skip:room]
                self.rows[place][x + skip : x + skip + len(row)] = row

    def text(self, x: int, y: int, text: str, ink: int | None = None, ground: int | None = None, flags: int = 0) -> int:
        """Write one line, and return the column after it."""
        style = flags | (self.look.text if ink is None else ink) << INK
        style |= self.look.ground if ground is None else ground
        text = printable(text)
        if cell_len(text) == len(text):
            cells = [ord(char) << GLYPH | style for char in text]
        else:
            cells = []
            for char in unicodedata.normalize("NFC", shorten(text, self.width - x)):
                # A wide character's second cell has no glyph.
                cells += [ord(char) << GLYPH | style, style][: get_character_cell_size(char)]
        self.paste(x, y, [cells])
        return x + len(cells)

    def right(self, end: int, y: int, text: str, ink: int | None = None, flags: int = 0) -> int:
        """Write a line that stops before column `end`, and return its first column."""
        start = end - cell_len(printable(text))
        self.text(start, y, text, ink, flags=flags)
        return start

    def centre(self, y: int, text: str, ink: int | None = None, x: int = 0, width: int | None = None) -> None:
        width = self.width if width is None else width
        text = shorten(text, width)
        self.text(x + (width - cell_len(text)) // 2, y, text, ink)

    def stamp(self, x: int, y: int, glyph: str, ink: int) -> None:
        """Set one glyph, on the background that is there."""
        if 0 <= x < self.width and 0 <= y < self.height:
            self.rows[y][x] = ord(glyph) << GLYPH | ink << INK | self.rows[y][x] & 0xFF

    def box(self, y: int, height: int, ink: int, title: str = "") -> None:
        """A frame of the full width."""
        self.text(0, y, f"╭{'─' * (self.width - 2)}╮", ink)
        for row in range(y + 1, y + height - 1):
            self.stamp(0, row, "│", ink)
            self.stamp(self.width - 1, row, "│", ink)
        self.text(0, y + height - 1, f"╰{'─' * (self.width - 2)}╯", ink)
        if title:
            self.text(2, y, shorten(f" {title} ", self.width - 4), self.look.bright, flags=BOLD)

    def meter(self, x: int, y: int, width: int, share: float, ink: int) -> int:
        done = round(min(max(share, 0.0), 1.0) * width)
        x = self.text(x, y, ("=" if self.look.ascii else "━") * done, ink)
        return self.text(x, y, ("─" if self.look.lettered else "━") * (width - done), self.look.frame)

    def plain(self) -> str:
        return "\n".join("".join(chr(c >> GLYPH) for c in row if c >> GLYPH).rstrip() for row in self.rows)


@lru_cache(maxsize=8192)
def segment(cell: int, coloured: bool) -> Segment:
    """The ready-made Rich segment of a cell."""
    ink, ground = (Color.from_ansi(n & 0xFF) if coloured else None for n in (cell >> INK, cell))
    style = Style(color=ink, bgcolor=ground, bold=bool(cell & BOLD), reverse=bool(cell & REVERSE))
    return Segment(chr(cell >> GLYPH) if cell >> GLYPH else "", style)


def _codes(first: int) -> list[str]:
    named = [f"{first + n}" for n in range(8)] + [f"{first + 60 + n}" for n in range(8)]
    return named + [f"{first + 8};5;{n}" for n in range(16, 256)]


_INKS = _codes(30)
_GROUNDS = _codes(40)
_FLAG_CODES = {0: "0", BOLD: "0;1", REVERSE: "0;7", _FLAGS: "0;1;7"}


def escape_codes(row: Iterable[int], coloured: bool) -> str:
    """A row as the terminal takes it. Sending only what changes from cell to cell saves most of the bytes."""
    out = []
    last = -1
    glyph = ""
    flags = 0
    ink = -1
    ground = -1
    for cell in row:
        if cell != last:
            last = cell
            code = cell >> GLYPH
            glyph = chr(code) if code else ""
            if cell & _FLAGS != flags:
                flags = cell & _FLAGS
                ink = -1
                ground = -1
                out.append(f"\x1b[{_FLAG_CODES[flags]}m")
            if coloured:
                wanted = ink if code == 32 and not flags else cell >> INK & 0xFF
                if cell & 0xFF != ground:
                    ground = cell & 0xFF
                    both = "" if wanted == ink else f";{_INKS[wanted]}"
                    out.append(f"\x1b[{_GROUNDS[ground]}{both}m")
                elif wanted != ink:
                    out.append(f"\x1b[{_INKS[wanted]}m")
                ink = wanted
        out.append(glyph)
    return "".join(out) + ("\x1b[0m" if coloured or flags else "")
