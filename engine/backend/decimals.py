"""Takes the plain decimal numbers out of lines of separated values, about three times as fast as a general parser."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from reverie.engine.arrays import Array
from reverie.engine.backend.cpu.decimals import DECIMAL, TEXT, WHOLE, scan

_KINDS = {str: TEXT, int: WHOLE, float: DECIMAL}


@dataclass(frozen=True)
class Scanned:
    numbers: Array
    """[numeric columns, lines], with NaN for an empty cell."""
    rest: bytes
    """The other columns, as lines of their own."""


def scan_decimals(block: bytes, lines: int, separator: str, mark: str, columns: Sequence[type]) -> Scanned | None:
    """None if any cell of an `int` or `float` column is not a plain number, or any line has the wrong length."""
    if not block.endswith(b"\n") or lines > np.count_nonzero(np.frombuffer(block, np.uint8) == ord("\n")):
        raise ValueError("The block must be that many whole lines.")
    text = torch.from_numpy(np.frombuffer(block, np.uint8).copy())
    kinds = torch.from_numpy(np.array([_KINDS[column] for column in columns], np.int64))
    numbers = np.empty((len(columns) - columns.count(str), lines))
    rest = np.empty(len(block), np.uint8)
    kept = np.zeros(1, np.int64)
    outputs = map(torch.from_numpy, (numbers, rest, kept))
    scan(1, text, kinds, *outputs, lines, len(columns), ord(separator), ord(mark))
    return None if kept[0] < 0 else Scanned(numbers, rest[: kept[0]].tobytes())
