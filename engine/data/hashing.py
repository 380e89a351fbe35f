"""Hashes of whole sources and of single rows, the same on any machine."""

from __future__ import annotations

import hashlib
import zlib
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import blocks, in_threads
from reverie.engine.data.infer.schema import Texts
from reverie.engine.data.labels import (
    Labels,
    fold,
)
from reverie.engine.data.times import seconds


def fingerprint(items: Iterable[Any]) -> str:
    """A hash of arrays, labels and strings, the same on any machine."""
    items = list(items)
    cells = sum(item.size for item in items if isinstance(item, np.ndarray))
    return hashlib.sha256(b"".join(in_threads(_digest, items, cells))).hexdigest()


def _digest(item: Any) -> bytes:
    if isinstance(item, Labels):
        return _digest(item.codes.astype(np.int64)) + _digest(list(item.names))
    if not isinstance(item, np.ndarray):
        return hashlib.sha256((item if isinstance(item, str) else ascii(item)).encode(errors="replace")).digest()
    data = np.ascontiguousarray(item, item.dtype.newbyteorder("<"))
    # This guards against a file changed by accident, for which a checksum is enough and over twice as fast.
    return _digest(f"{data.dtype.str}{data.shape}{zlib.crc32(data.reshape(-1).view(np.uint8).data)}")


_SINGLE_PRECISION_BELOW = 1 << 16
"""Smaller numbers are compared in single precision, in which they may well have been saved."""
_DROPPED_BITS = 16
"""The last bits of a number are not hashed, because saving a file again can change them."""


def row_hashes(columns: Sequence[Any], start: int = 0) -> Array:
    """A 64-bit hash of each row, the same on any machine. It is a sum over cells, so that one can be taken out."""
    total = np.zeros(len(columns[0]), np.uint64)
    for place, column in enumerate(columns, start):
        numbers = as_numbers(column)
        factors = column_factors(place, numbers.shape[1])

        def add(block: slice, numbers: Array = numbers, factors: Array = factors) -> None:
            total[block] += np.einsum("ij,j->i", cell_bits(numbers[block]), factors)

        in_threads(add, blocks(len(numbers), numbers.shape[1], 1 << 15), numbers.size)
    return total


def window_hashes(sequence: Array, window: int) -> Array:
    """A hash of each step of a sequence with the steps before it, `window` in all, which is a power of 2."""
    hashes = row_hashes([sequence]) + np.uint64(1)  # So that a 0 differs from what lies before the start.
    for power in range(window.bit_length() - 1):
        shift = 1 << power
        hashes[shift:] += hashes[:-shift] * column_factors(-shift, 1)
    return hashes


def as_numbers(column: Any) -> Array:
    """[rows, columns], equal where the cells are equal."""
    if isinstance(column, Labels):
        names = (fold(name) if len(name) > 2 else name for name in column.names)
        codes: Array = np.append(_text_hashes(names), np.nan)[column.codes, None]
        return codes
    if isinstance(column, Texts):
        return _text_hashes(" ".join(document.casefold().split()) for document in column.documents)[:, None]
    cells: Array = column.reshape(len(column), -1)
    if cells.dtype.kind == "U":
        return np.ascontiguousarray(cells).view(np.uint32)
    return seconds(cells) if cells.dtype.kind == "M" else cells


def _text_hashes(texts: Iterable[str]) -> Array:
    digests = (hashlib.blake2b(text.encode(errors="replace"), digest_size=6).digest() for text in texts)
    return np.array([int.from_bytes(digest, "little") for digest in digests], np.float64)


def column_factors(place: int, width: int) -> Array:
    """A fixed, random, odd multiplier for each of `width` columns."""
    odd: Array = np.frombuffer(hashlib.shake_128(str(place).encode()).digest(8 * width), "<u8") | np.uint64(1)
    return odd


def cell_bits(numbers: Array) -> Array:
    """Each number, rounded, as 64 bits."""
    cells = np.add(numbers, 0.0, dtype=np.float64)  # Adding 0 turns -0 into 0.
    if numbers.dtype == np.float64:
        with np.errstate(over="ignore"):
            np.copyto(cells, cells.astype(np.float32), where=np.abs(cells) < _SINGLE_PRECISION_BELOW)
    if numbers.dtype.kind == "f":
        cells[np.isnan(cells)] = np.nan
    bits: Array = cells.view(np.uint64)
    bits += 1 << (_DROPPED_BITS - 1)
    bits >>= _DROPPED_BITS
    bits ^= bits >> 32  # Whole numbers differ only in their high bits, which a product would lose.
    return bits


def first_occurrences(keys: Array) -> tuple[Array, Array]:
    """The first row with each key, none of them NaN, in the keys' order, and each row's place among those.

    `np.unique` gives the same by a stable sort, which takes several times as long.
    """
    order = keys.argsort()
    ordered = keys[order]
    is_new = np.ones(len(keys), bool)
    is_new[1:] = ordered[1:] != ordered[:-1]
    places = np.empty(len(keys), np.int64)
    places[order] = is_new.cumsum() - 1
    return np.minimum.reduceat(order, np.flatnonzero(is_new)), places
