"""Data as read, before any fitting: arrays, and columns of labels."""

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


def native(names: Sequence[str]) -> list[Any]:
    """Labels as booleans or numbers where that loses nothing of how they were written."""
    if set(names) <= {"True", "False"}:
        return [name == "True" for name in names]
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names):
        return [int(name) for name in names]
    if all(_DECIMAL.fullmatch(name) and "," not in name and spell(float(name)) == name for name in names):
        return [float(name) for name in names]
    return list(names)
