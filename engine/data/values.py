"""Data as read, before any fitting: arrays, and columns of labels."""

from __future__ import annotations

import hashlib
import os
import re
import threading
import unicodedata
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any, TypeVar

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.settings.data import Case

T = TypeVar("T")
U = TypeVar("U")
_WORKER = "data-worker"
"""Names the threads of `in_threads`, which start no more of their own."""
_DECIMAL = re.compile(r"[+-]?(0|[1-9]\d*)([.,]\d{1,2}|\.\d+)?")
FORMULA = r"\s*[=+\-@＝＋－＠]"
"""How a cell begins if a spreadsheet would run it. In the files that are written, an apostrophe goes before it."""
_APOSTROPHE = re.compile(rf"^'(?={FORMULA})")
_SHORT_LABEL = 2


@dataclass(frozen=True)
class Arrays:
    """Rows without column names: an array file, pictures, or aligned sequences (as single characters)."""

    x: Array
    y: Array | None = None
    name: str = "the array"
    keys: Mapping[str, Array] = field(default_factory=dict)
    """What each row is called: a picture's file, or a sequence's name."""
    extra: Mapping[str, Array] = field(default_factory=dict)
    """An archive's other arrays, which `data.target` and `data.weight` can name."""
    notes: tuple[str, ...] = ()
    tested: int = 0
    """How many of the last rows the source itself sets aside for testing."""
    first_index: int | None = None
    """The index of the first feature, 0 or 1, if the file gives features by index."""

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice) -> Arrays:
        keys = {name: column[rows] for name, column in self.keys.items()}
        return Arrays(self.x[rows], None if self.y is None else self.y[rows], self.name, keys)

    def contents(self) -> list[Any]:
        return [self.x, self.y, *self.extra.values()]


@dataclass(frozen=True)
class Hints:
    """What is already known of a source, from the settings or from training."""

    names: Sequence[str] = ()
    """Columns that it should have, which settles which line is the header."""
    as_text: Sequence[str] = ()
    """Columns to keep exactly as written."""
    picture: Sequence[int] = ()
    """The shape that pictures are brought to."""
    comma: bool = False
    """Whether the decimal mark is expected to be a comma, so that 1.234 may be thousands."""
    worded: int = 0
    """How many cells a row of results has, if some are words: nothing in a .txt shows that they are no header."""
    width: int = 0
    """How many values a row of an array had in training."""
    first_index: int | None = None
    """As in `Arrays`, from training."""


NO_HINTS = Hints()


@dataclass(frozen=True)
class Labels:
    """A column of categories. Spellings that differ only in spacing, or as `case` allows in case, are one label."""

    codes: Array
    """[rows]: places in `names`, with -1 for a missing cell."""
    names: Sequence[str]
    case: Case = "merge"
    merged: Sequence[str] = ()
    """The other spellings that were found of the labels in `names`."""

    def __len__(self) -> int:
        return len(self.codes)

    def __getitem__(self, rows: Any) -> Labels:
        return replace(self, codes=self.codes[rows])

    @classmethod
    def merge(cls, codes: Array, spellings: Sequence[str], case: Case = "merge") -> Labels:
        """Join the spellings of one label under the most common of them, in sorted order."""
        counts = np.bincount(codes + 1, minlength=len(spellings) + 1)[1:]
        keys = [_label_key(spelling, case) for spelling in spellings]
        best: dict[str, str] = {}
        merged = []
        for place in np.argsort(-counts, kind="stable"):
            name = " ".join(_APOSTROPHE.sub("", spellings[place]).split())
            if best.setdefault(keys[place], name) != name:
                merged.append(name)
        caseless = len(set(map(str.casefold, best))) == len(best)
        order = sorted(best, key=lambda key: _natural_order(key.casefold() if caseless else key))
        places = {key: place for place, key in enumerate(order)}
        return cls(np.array([*(places[key] for key in keys), -1])[codes], [best[key] for key in order], case, merged)

    @classmethod
    def of(cls, values: Array, case: Case = "merge") -> Labels:
        """The labels in an array of numbers, booleans or strings."""
        present = ~np.isnan(values) if values.dtype.kind == "f" else np.ones(len(values), bool)
        if values.dtype.kind == "U":
            present = np.strings.strip(values) != ""
        distinct, places = _distinct(values[present])
        codes = np.full(len(values), -1)
        codes[present] = places
        if distinct.dtype.kind in "iu":  # They are in order, and have one spelling each.
            return cls(codes, list(map(str, distinct.tolist())))
        return cls.merge(codes, [spell(value) for value in distinct], case)

    def counts(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]

    def among(self, names: Sequence[str]) -> Array:
        """Each row's place in `names`: -1 where it is missing, and -2 where it is not among them.

        If no two of `names` differ in case alone, case tells nothing apart, and counts only where it is to be kept.
        """
        exact = dict(zip(names, count()))
        found = [exact.get(name, -2) for name in self.names]
        if -2 in found:
            case = "merge" if self.case == "auto" and not case_variants(names) else self.case
            loose = {_label_key(name, case): place for place, name in enumerate(names)}
            if set(names) == {"False", "True"}:  # An array of results holds them as numbers.
                loose |= {"0": exact["False"], "1": exact["True"]}
            found = [exact.get(name, loose.get(_label_key(name, case), -2)) for name in self.names]
        places: Array = np.array([*found, -1])[self.codes]
        return places


def _distinct(values: Array) -> tuple[Array, Array]:
    """As `np.unique` with its inverse, but whole numbers become integers, and are counted if that beats sorting."""
    if values.dtype.kind in "iuf" and len(values):
        low, high = float(values.min()), float(values.max())
        if max(-low, high) < 2**53 and ((whole := values.astype(np.int64)) == values).all():
            values = whole
            if high - low < 50 * len(values):
                seen = np.zeros(int(high - low) + 1, bool)
                seen[whole := whole - int(low)] = True
                distinct, places = np.flatnonzero(seen), np.empty(len(seen), np.int32)
                places[distinct] = np.arange(len(distinct))
                return distinct + int(low), places[whole]
    return np.unique(values, return_inverse=True)


def case_variants(spellings: Iterable[str]) -> list[list[str]]:
    """Each group of spellings that differ in case alone."""
    groups: dict[str, list[str]] = {}
    for spelling in spellings:
        groups.setdefault(spelling.casefold(), []).append(spelling)
    return [sorted(group) for group in groups.values() if len(group) > 1]


def _label_key(spelling: str, case: Case) -> str:
    """What the spellings of one label share."""
    key = fold(spelling, keep_case=True)
    return key if case == "keep" or (case == "auto" and len(key) <= _SHORT_LABEL) else key.casefold()


def _natural_order(key: str) -> tuple[float, str]:
    return (float(key) if _DECIMAL.fullmatch(key) else float("inf"), key)


def fold(text: str, *, keep_case: bool = False) -> str:
    """The form in which names and labels are compared: case, spacing, a full stop and 1.0 against 1 do not count."""
    if text.isascii() and text.isalnum():
        return text if keep_case else text.lower()
    text = unicodedata.normalize("NFKC", _APOSTROPHE.sub("", text))
    text = " ".join((text if keep_case else text.casefold()).split())
    if _DECIMAL.fullmatch(text) and not text.lstrip("+-").isdigit():
        return text.replace(",", ".").rstrip("0").rstrip(".")
    return text[:-1] if text.endswith(".") and text[-2:-1].isalpha() else text


def spell(value: Any) -> str:
    """A value as text, with whole numbers free of a trailing ".0"."""
    whole = isinstance(value, float | np.floating) and value.is_integer() and abs(float(value)) < 1e16
    return str(int(value) if whole else value)


def listed(names: Sequence[str], most: int) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def place_of(row: int, lines: Array | None) -> str:
    """Where the user will find a row: by its line, if it came from a file of lines."""
    return f"row {row + 1}" if lines is None else f"line {lines[row]}"


def native(names: Sequence[str]) -> list[Any]:
    """Labels as booleans or numbers where that loses nothing of how they were written."""
    if set(names) <= {"True", "False"}:
        return [name == "True" for name in names]
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names):
        return [int(name) for name in names]
    if all(_DECIMAL.fullmatch(name) and "," not in name and spell(float(name)) == name for name in names):
        return [float(name) for name in names]
    return list(names)


def blocks(rows: int, width: int, cells: int = 1 << 17) -> Iterator[slice]:
    """Runs of rows small enough that their float64 temporaries stay in the processor's cache."""
    step = max(1, cells // max(width, 1))
    return (slice(start, start + step) for start in range(0, rows, step))


def workers() -> int:
    """One for each CPU that the process may use, up to the few that the memory bus can feed."""
    return min(4, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def extremes(values: Array) -> tuple[Any, Any]:
    """The least and the greatest value of each column, skipping gaps."""
    pieces = [values[block] for block in blocks(len(values), values[0].size)]
    lows, highs = zip(
        *in_threads(lambda each: (np.fmin.reduce(each), np.fmax.reduce(each)), pieces, values.size // 4), strict=True
    )
    return (lows[0], highs[0]) if len(pieces) == 1 else (np.fmin.reduce(lows), np.fmax.reduce(highs))


def in_threads(work: Callable[[T], U], items: Iterable[T], cells: int) -> list[U]:
    """`work` on each item, in order. NumPy releases the interpreter lock, which pays once there are many cells."""
    items = list(items)
    if cells < 1 << 20 or len(items) < 2 or threading.current_thread().name.startswith(_WORKER):
        return [work(item) for item in items]
    with ThreadPoolExecutor(workers(), _WORKER) as pool:
        return list(pool.map(work, items))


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
