"""The start of a file of answers, as a view."""

import csv
import re
from itertools import islice
from pathlib import Path

from reverie.engine.data.write import pictures_in
from reverie.engine.views import Table, Text, Tiles, View

_ROWS = 100
_LONG_DECIMAL = re.compile(r"-?\d+\.\d{5,}(e-?\d+)?")


def glance(path: Path) -> dict[str, View]:
    """A view under its name, or nothing for a kind of file that is not for reading."""
    suffix = path.suffix.lower()
    if suffix == ".png":
        return {"pictures": Tiles(pictures_in(path)[:_ROWS])}
    if suffix not in (".csv", ".txt", ".fasta"):
        return {}
    with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
        if suffix != ".csv":
            return {"text": Text(file.read(10_000))}
        header, *rows = islice(csv.reader(file), _ROWS + 1)
    return {f"first {len(rows)} rows": Table(tuple(header), tuple(tuple(map(_brief, row)) for row in rows))}


def _brief(cell: str) -> str:
    if not _LONG_DECIMAL.fullmatch(cell):
        return cell
    return f"{float(cell):.2f}" if abs(float(cell)) >= 100 else f"{float(cell):.4g}"
