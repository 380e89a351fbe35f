"""A compiled scanner for lines of plain decimal numbers, several times faster than a general parser.

It takes only what it can convert exactly: with at most 15 digits, both the digits and the power of ten are
exact in float64, so their quotient is correctly rounded.
"""

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.backend.cpu.compiler import jit

_DECIMAL = 2
_DIVISORS = np.outer([1, -1], 10.0 ** np.arange(16)).ravel()
"""Powers of ten, and then their negatives."""
_NEWLINE, _RETURN, _QUOTE, _MINUS, _ZERO = b'\n\r"-0'


@jit
def _digits(text: Array, at: np.uint64, digits: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Where the digits from `at` end, and `digits` carried on with them."""
    digit = np.uint64(text[at]) - np.uint64(_ZERO)
    while digit < np.uint64(10):
        digits, at = np.uint64(10) * digits + digit, at + np.uint64(1)
        digit = np.uint64(text[at]) - np.uint64(_ZERO)
    return at, digits


@jit
def scan(text: Array, separator: int, mark: int, kinds: Array, numbers: Array, rest: Array) -> int:
    """Fill `numbers` [numeric columns, lines], and copy the other columns into `rest` as lines of their own.

    `kinds` are 0 for text, 1 for whole numbers and 2 for decimals. `text` must end with a newline, which stops
    every inner loop. Returns the length of `rest`, or -1 at the first thing that is not plain.
    """
    one = np.uint64(1)  # An unsigned index needs no check for a negative one.
    at, kept, last = np.uint64(0), 0, len(kinds) - 1
    for row in range(numbers.shape[1]):
        slot = np.uint64(0)
        for column in range(len(kinds)):
            start, kind = at, kinds[np.uint64(column)]
            if kind:
                negative = np.uint64(text[at] == _MINUS)
                at += negative
                first = at
                at, digits = _digits(text, first, np.uint64(0))
                count, places = at - first, np.uint64(0)
                if count > one and text[first] == _ZERO:
                    return -1
                if text[at] == mark and kind == _DECIMAL:
                    first = at + one
                    at, digits = _digits(text, first, digits)
                    places = at - first
                if one <= count + places < np.uint64(16):
                    numbers[slot, np.uint64(row)] = np.int64(digits) / _DIVISORS[places + np.uint64(16) * negative]
                elif at == start:
                    numbers[slot, np.uint64(row)] = np.nan
                else:
                    return -1
                slot += one
            else:
                quoted = False
                while text[at] != _NEWLINE and text[at] != _RETURN and (quoted or text[at] != separator):
                    quoted ^= text[at] == _QUOTE
                    rest[kept], kept, at = text[at], kept + 1, at + one
                if quoted:
                    return -1
                rest[kept], kept = separator, kept + 1
            if column == last:
                if text[at] == _RETURN:
                    at += one
                if text[at] != _NEWLINE:
                    return -1
            elif text[at] != separator:
                return -1
            at += one
        if kept:
            rest[kept - 1] = _NEWLINE
    return kept
