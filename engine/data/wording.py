"""Values, lists and places, as messages spell them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from reverie.engine.arrays import Array


def spell(value: Any) -> str:
    """A value as text, with whole numbers free of a trailing ".0"."""
    whole = isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e16
    return str(int(value) if whole else value)


def listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def place_of(row: int, lines: Array | None) -> str:
    """Where the user will find a row: by its line, if it came from a file of lines."""
    return f"row {row + 1}" if lines is None else f"line {lines[row]}"
