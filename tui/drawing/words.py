"""Tables and text. Nothing here loads NumPy."""

import textwrap
from contextlib import suppress
from itertools import zip_longest
from pathlib import Path

from rich.cells import cell_len

from reverie.engine.views import Table
from reverie.tui.drawing.canvas import BOLD, Canvas
from reverie.tui.drawing.letters import printable, shorten


def wrap(text: str, width: int) -> list[str]:
    lines = (printable(line.expandtabs(4)) for line in text.splitlines())
    return [piece for line in lines for piece in textwrap.wrap(line, max(width, 1)) or [""]]


def short_path(path: Path) -> str:
    """From the working directory or from home, where that is shorter."""
    spellings = [str(path)]
    with suppress(OSError, ValueError):
        spellings.append(f"./{path.relative_to(Path.cwd())}".removesuffix("/."))
    with suppress(RuntimeError, ValueError):
        spellings.append(str("~" / path.relative_to(Path.home())))
    return min(spellings, key=len)


def draw_text(canvas: Canvas, text: str, ink: int | None = None) -> None:
    for y, line in enumerate(wrap(text[: canvas.width * canvas.height], canvas.width)[: canvas.height]):
        canvas.text(0, y, line, ink)


def table_widths(table: Table, rows: int) -> list[int]:
    columns = zip_longest(table.header, *table.rows[:rows], fillvalue="")
    return [max(cell_len(printable(cell)) for cell in column) for column in columns]


def draw_table(canvas: Canvas, table: Table, beside: bool = False) -> None:
    """Beside other views a short table is spread out, level with their middle."""
    look = canvas.look
    room = canvas.height - 1 if len(table.rows) < canvas.height else max(canvas.height - 2, 0)
    widths = table_widths(table, room)
    while sum(widths) + 2 * len(widths) - 2 > canvas.width and max(widths) > 11:
        widths[widths.index(max(widths))] -= max(max(widths) // 50, 1)
    pitch = 2 if beside and 2 * len(table.rows) < canvas.height else 1
    x, top = 0, max(canvas.height - len(table.rows) * pitch - 1, 0) // 2 if beside else 0
    columns = zip_longest(table.header, *table.rows[:room], fillvalue="")
    for width, (heading, *cells) in zip(widths, columns, strict=True):
        if x and x + width > canvas.width:
            canvas.text(min(x, canvas.width - 1), top, "…", look.dim)
            break
        numeric = all(cell.lstrip("+-−.")[:1].isdigit() for cell in cells if cell)
        for y, cell in enumerate((heading, *cells)):
            cell = shorten(cell, width)
            start = x + width - cell_len(cell) if numeric else x
            canvas.text(start, top + y * pitch, cell, look.text if y else look.accent, flags=0 if y else BOLD)
        x += width + 2
    if len(table.rows) > room:
        canvas.text(0, canvas.height - 1, f"and {len(table.rows) - room:,} more", look.dim)
