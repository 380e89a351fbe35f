"""A learning rule, a line for each quantity: its name, its formula, the numbers put in, and its value."""

from rich.cells import cell_len

from reverie.engine.pictures.diagrams import result
from reverie.engine.views import Derivation, Formula
from reverie.tui.drawing.canvas import BOLD, Canvas
from reverie.tui.drawing.letters import shorten

_EQUALS = " = "
_SYMBOLS = {"ε": "learning rate", "α": "momentum", "λ": "weight decay", "δ": "∂E/∂z", "f′": "the neuron's slope"}


def least_width(derivation: Derivation) -> int:
    return min(sum(_widths(derivation.lines)) + 3 * len(_EQUALS), 64)


def draw(canvas: Canvas, derivation: Derivation) -> None:
    """Where rows are short the first lines give way, since the last ones hold the change."""
    look = canvas.look
    lines = derivation.lines
    widths = _widths(lines)
    is_aligned = sum(widths) + 3 * len(_EQUALS) <= canvas.width
    spare = canvas.height - 1 - len(lines)
    if spare < 0:
        known = sum(line.value is not None for line in lines)
        lines = lines[max(known - canvas.height + 1, 0) :][: canvas.height - 1]

    end = canvas.text(0, 0, shorten(derivation.title, canvas.width), look.accent, flags=BOLD)
    if end + 2 + cell_len(derivation.case) <= canvas.width:
        canvas.text(end + 2, 0, derivation.case, look.dim)
    is_airy = is_aligned and spare >= len(lines)
    y = 1 + is_airy
    for line in lines:
        name = " " * (widths[0] - cell_len(line.name)) + line.name if is_aligned else line.name
        x = canvas.text(0, y, name, look.dim if line.value is None else look.bright, flags=BOLD)
        parts = [line.symbols, line.numbers]
        if is_aligned and line.numbers:
            parts = [part + " " * (width - cell_len(part)) for part, width in zip(parts, widths[1:], strict=False)]
        elif is_aligned:
            parts = [line.symbols + " " * (widths[1] + widths[2] + len(_EQUALS) - cell_len(line.symbols)), ""]
        ending = cell_len(_EQUALS + result(line))
        if x + sum(cell_len(_EQUALS + part) for part in parts if part) + ending > canvas.width and line.numbers:
            if spare > 0:  # The numbers go on a row of their own.
                canvas.text(x, y, _EQUALS + parts[0], look.dim)
                spare -= 1
                y += 1
                parts[0] = ""
            else:
                parts[1] = ""
        for part, ink in zip(parts, (look.dim, look.text), strict=True):
            if part:
                x = canvas.text(x, y, shorten(_EQUALS + part, canvas.width - x - ending), ink)
        if line.value is not None:
            x = canvas.text(x, y, _EQUALS, look.dim)
            canvas.text(x, y, result(line), look.of_sign(line.value) if line.value else look.text, flags=BOLD)
        y += 1 + is_airy
    used = " ".join(line.symbols for line in lines)
    key = "   ".join(f"{symbol} {meaning}" for symbol, meaning in _SYMBOLS.items() if symbol in used)
    canvas.text(0, y, shorten(key, canvas.width), look.dim)


def _widths(lines: tuple[Formula, ...]) -> list[int]:
    """Of the names, the formulas, the numbers and the values. A formula with no numbers may run into their room."""
    worked = [line for line in lines if line.numbers]
    symbols = max((cell_len(line.symbols) for line in worked), default=0)
    numbers = max((cell_len(line.numbers) for line in worked), default=0)
    longest = max((cell_len(line.symbols) for line in lines), default=0)
    names = max((cell_len(line.name) for line in lines), default=0)
    values = max((cell_len(result(line)) for line in lines), default=0)
    return [names, symbols, max(numbers, longest - symbols - len(_EQUALS)), values]
