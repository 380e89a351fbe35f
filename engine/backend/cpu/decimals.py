"""A scanner for lines of plain decimal numbers.

It takes only what it can convert exactly: with at most 15 digits, both the digits and the power of ten are
exact in float64, so their quotient is correctly rounded.
"""

import numpy as np

from reverie.engine.backend.cpu.launch import Bytes, Doubles, Longs, kernel
from reverie.engine.backend.cpu.simd import subroutine

TEXT, WHOLE, DECIMAL = range(3)
_DIVISORS = np.outer([1, -1], 10.0 ** np.arange(16)).ravel()
"""Powers of ten, and then their negatives."""
_NEWLINE, _RETURN, _QUOTE, _MINUS, _ZERO = b'\n\r"-0'


@subroutine
def _digits(text: Bytes, at: int, digits: int) -> tuple[int, int]:
    """Where the digits from `at` end, and `digits` carried on with them."""
    while _ZERO <= text[at] < _ZERO + 10:
        digits = 10 * digits + text[at] - _ZERO
        at += 1
    return at, digits


@kernel
def scan(
    task: int, tasks: int, text: Bytes, kinds: Longs, numbers: Doubles, rest: Bytes, length: Longs,
    lines: int, columns: int, separator: int, mark: int,
) -> None:  # fmt: skip
    """`length` becomes that of `rest`, or stays -1 at the first thing that is not plain. A newline stops every loop."""
    length[0] = -1
    at = kept = 0
    for line in range(lines):
        slot = line
        for column in range(columns):
            start = at
            if kinds[column] == TEXT:
                quoted = False
                while text[at] != _NEWLINE and text[at] != _RETURN and (quoted or text[at] != separator):
                    quoted ^= text[at] == _QUOTE
                    rest[kept] = text[at]
                    kept += 1
                    at += 1
                if quoted:
                    return
                rest[kept] = separator
                kept += 1
            else:
                negative = int(text[at] == _MINUS)
                first = at + negative
                at, digits = _digits(text, first, 0)
                whole = at - first
                places = 0
                if whole > 1 and text[first] == _ZERO:
                    return
                if text[at] == mark and kinds[column] == DECIMAL:
                    at, digits = _digits(text, at + 1, digits)
                    places = at - first - whole - 1
                if 1 <= whole + places < 16:
                    numbers[slot] = digits / _DIVISORS[places + 16 * negative]
                elif at == start:
                    numbers[slot] = np.nan
                else:
                    return
                slot += lines
            is_last = column == columns - 1
            if is_last and text[at] == _RETURN:
                at += 1
            if text[at] != (_NEWLINE if is_last else separator):
                return
            at += 1
        if kept:
            rest[kept - 1] = _NEWLINE
    length[0] = kept
