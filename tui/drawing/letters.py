"""Text made safe for a terminal, and pure ASCII for terminals that need it."""

import locale
import os
import sys
import unicodedata

from rich.cells import cell_len

_LOOKALIKES = {
    "-": "─━╌−–—╸╺▔",
    "|": "│┃┊▏▕▎▌▐‖",
    "+": "╭╮╰╯┌┐└┘├┤┬┴┼",
    "#": "█▓▇▆▉▊▋■",
    ":": "░",
    "%": "▒",
    "=": "▅▄≈",
    "_": "▁▂",
    ".": "▃·…",
    '"': "▀“”",
    "'": "‘’′",
    "o": "●▪○▍",
    "*": "•◆",
    ">": "▶▸→⟩≥",
    "<": "◀←⟨≤",
    "^": "↑▲",
    "v": "↓▼✓√",
    "x": "×✗",
    "d": "∂δ",
    "D": "Δ∇",
    "S": "Σ∑",
    "s": "σ",
    "a": "α",
    "b": "β",
    "e": "ηε",
    "l": "λ",
    "m": "μ",
    "p": "π",
    "t": "θ",
}


class _Ascii(dict[int, str]):
    """For `str.translate`: a stand-in of the same width for any character."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        if 0x2800 <= code <= 0x28FF:  # Braille: keep which half of the cell has dots.
            plain = " '.:"[bool(code & 0x1B) + 2 * bool(code & 0xE4)]
        else:
            base = unicodedata.normalize("NFKD", char)[0]
            plain = base if base.isascii() else "?"
        self[code] = plain if char.isascii() else plain * cell_len(char)
        return self[code]


_ASCII = _Ascii({ord(char): plain for plain, chars in _LOOKALIKES.items() for char in chars})


def wants_ascii() -> bool:
    """Outside UTF-8. Python turns its own UTF-8 mode on in the C locale, which says nothing of the terminal."""
    coerced = bool(sys.flags.utf8_mode) and "PYTHONUTF8" not in os.environ and sys.version_info < (3, 15)
    return os.name == "posix" and (coerced or "utf" not in locale.getencoding().lower())


def to_ascii(text: str) -> str:
    return text if text.isascii() else text.translate(_ASCII)


def printable(text: str) -> str:
    """One line with no control codes, so that a user's label cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " if char.isspace() else "?" for char in text)


def shorten(text: str, width: int) -> str:
    text = printable(text)
    if cell_len(text) <= width:
        return text
    text = text[: max(width - 1, 0)]
    while cell_len(text) >= max(width, 1):
        text = text[:-1]
    return f"{text}…" if width > 0 else ""
