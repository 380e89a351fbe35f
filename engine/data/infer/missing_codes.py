"""Finds a number that stands for a missing value, such as -200 or 9999."""

import json
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import extremes
from reverie.engine.data.wording import listed, spell
from reverie.engine.errors import InputError

NO_CODE = "none"
"""In `data.missing`, says that far-off repeated values are real."""
_SAMPLE = 4000


def refuse_evident_code(
    columns: Mapping[str, Array], missing: Sequence[str], source: str, ends: Iterable[tuple[Any, Any]] | None = None
) -> None:
    """Stop at a value that recurs far outside the rest of several columns, as -200 or 9999 often does.

    `missing` is `data.missing`, and `ends` are each column's extremes, if they are already known.
    """
    if NO_CODE in (spelling.lower() for spelling in missing):
        return
    candidates: dict[float, list[str]] = {}
    for (name, values), own in zip(columns.items(), ends or map(extremes, columns.values()), strict=True):
        for code in _far_values(values, own):
            candidates.setdefault(code, []).append(name)
    for code, names in candidates.items():
        nines = abs(code) >= 99 and set(spell(abs(code))) <= set("9.") and (code < 0 or code >= 999)
        repeats = sum(np.count_nonzero(columns[name] == code) for name in names)
        # Among thousands of columns of counts, a few share their largest by chance.
        shared = len(names) > 1 and repeats >= 4 and (repeats >= 3 * len(names) or 10 * len(names) >= len(columns))
        if shared or (nines and repeats > 1):
            raise InputError(
                f"In {source}, {spell(code)} appears {repeats:,} times far from every other value "
                f"(in {listed(list(map(repr, names)), 4)}), so it looks like a code for a missing value. "
                f"{_advice(code, names, columns, missing)} If it is real, add {_setting([*missing, NO_CODE])}."
            )


def _advice(code: float, names: Sequence[str], columns: Mapping[str, Array], missing: Sequence[str]) -> str:
    """A code for every column would also take the real values of those where it is not far off."""
    spelt = spell(code)
    elsewhere = any((values == code).any() for name, values in columns.items() if name not in names)
    if len(names) == 1 or (elsewhere and len(names) <= 4):
        return f"If it is, add {_setting([*missing, *(f'{name}:{spelt}' for name in names)])}."
    return f"If it is, add {_setting([*missing, spelt])}, or for one column alone, {names[0]}:{spelt}."


def _setting(entries: Sequence[str]) -> str:
    value = entries[0] if len(entries) == 1 else json.dumps(entries, ensure_ascii=False)
    return f"--set {shlex.quote(f'data.missing={value}')}"


def _far_values(values: Array, ends: tuple[Any, Any]) -> Iterator[float]:
    """The column's extremes, where a wide gap separates them from the rest. A small number is never a code."""
    for code in {float(end) for end in ends if abs(float(end)) >= 9}:
        sample = values[:: max(1, len(values) // _SAMPLE)].astype(np.float64)
        others = sample[(sample != code) & ~np.isnan(sample)]
        if len(others) < 5 or not np.ptp(others):
            continue
        low, high = others.min(), others.max()
        gap = max(low - code, code - high)
        far = gap > 2 * (high - low) or (code < 0 <= low and gap / high > 1.5 * (others / high).std())
        if far and _is_isolated(values, code, gap):
            yield code


def _is_isolated(values: Array, code: float, gap: float) -> bool:
    """Whether the gap seen in a sample is there in the whole column."""
    return not ((np.abs(values - code) < gap / 2) & (values != code)).any()
