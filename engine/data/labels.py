"""Columns of labels, and which spellings are one label."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.wording import spell
from reverie.engine.output.csv_text import FORMULA
from reverie.engine.settings.data import Case

_DECIMAL = re.compile(r"[+-]?(0|[1-9]\d*)([.,]\d{1,2}|\.\d+)?")
_APOSTROPHE = re.compile(rf"^'(?={FORMULA})")
_SHORT_LABEL = 2
MISSING, UNKNOWN = -1, -2
"""What `Labels.among` gives in place of an index."""


@dataclass(frozen=True)
class Labels:
    """A column of categories. Spellings that differ only in spacing, or as `case` allows in case, are one label."""

    codes: Array
    """[rows]: indices into `names`, or `MISSING`."""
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
        renumbered = np.array([*(places[key] for key in keys), MISSING])
        return cls(renumbered[codes], [best[key] for key in order], case, merged)

    @classmethod
    def of(cls, values: Array, case: Case = "merge") -> Labels:
        """The labels in an array of numbers, booleans or strings."""
        present = np.strings.strip(values) != "" if values.dtype.kind == "U" else ~np.isnan(values)
        distinct, places = _distinct(values[present])
        codes = np.full(len(values), MISSING)
        codes[present] = places
        if distinct.dtype.kind in "iu":  # They are in order, and have one spelling each.
            return cls(codes, list(map(str, distinct.tolist())))
        return cls.merge(codes, [spell(value) for value in distinct], case)

    def counts(self) -> Array:
        return np.bincount(self.codes + 1, minlength=len(self.names) + 1)[1:]

    def among(self, names: Sequence[str]) -> Array:
        """Each row's index in `names`, or `MISSING`, or `UNKNOWN` if its label is not among them.

        If no two of `names` differ in case alone, case tells nothing apart, and counts only where it is to be kept.
        """
        exact = dict(zip(names, count()))
        found = [exact.get(name, UNKNOWN) for name in self.names]
        if UNKNOWN in found:
            case = "merge" if self.case == "auto" and not case_variants(names) else self.case
            loose = {_label_key(name, case): place for place, name in enumerate(names)}
            if set(names) == {"False", "True"}:  # An array of results holds them as numbers.
                loose |= {"0": exact["False"], "1": exact["True"]}
            found = [exact.get(name, loose.get(_label_key(name, case), UNKNOWN)) for name in self.names]
        places: Array = np.array([*found, MISSING])[self.codes]
        return places


def _distinct(values: Array) -> tuple[Array, Array]:
    """As `np.unique` with its inverse, but whole numbers become integers, and are counted if that beats sorting."""
    if values.dtype.kind not in "iuf" or not len(values):
        return np.unique(values, return_inverse=True)
    low, high = float(values.min()), float(values.max())
    if max(-low, high) >= 2**53 or ((whole := values.astype(np.int64)) != values).any():
        return np.unique(values, return_inverse=True)
    if high - low >= 50 * len(values):
        return np.unique(whole, return_inverse=True)
    whole -= int(low)
    occurs = np.zeros(int(high - low) + 1, bool)
    occurs[whole] = True
    return np.flatnonzero(occurs) + int(low), occurs.cumsum(dtype=np.int32)[whole] - 1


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


def native(names: Sequence[str]) -> list[Any]:
    """Labels as booleans or numbers where that loses nothing of how they were written."""
    if set(names) <= {"True", "False"}:
        return [name == "True" for name in names]
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names):
        return [int(name) for name in names]
    if all(_DECIMAL.fullmatch(name) and "," not in name and spell(float(name)) == name for name in names):
        return [float(name) for name in names]
    return list(names)
