"""Missing values: their usual spellings, and numbers that stand for them."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.values import extremes, listed, spell
from reverie.engine.errors import InputError

SPELLINGS = ("", "na", "n/a", "nan", "null", "?", "#n/a", "<na>", "nat", "\\n", "#div/0!", "#value!", "#num!")
"""Missing in any column. Words such as "none", and a dash, may be labels, so only numbers lose them."""
NO_NUMBER = r"[-–—*.]+|none|nil|missing|unknown|n\.[ad]\.?|#\w+[!?]"
"""Also missing, in a column of numbers."""
NO_CODE = "none"
"""In `data.missing`, says that far-off repeated values are real."""
NOT = "not "
"""In `data.missing`, makes a label of the usual spelling that follows it."""
_SAMPLE = 4000
_CODE_OF_COLUMN = re.compile(r"([^\W\d].*):[+-]?[\d.]+")
_CODE_OF_PLACE = re.compile(r"(?:column[_ ])?(\d+):(.+)")
_CODES_LIKE = {"NA": re.compile(r"[A-Z]{1,5}"), "Na": re.compile(r"[A-Z][a-z]?")}
"""North America or Namibia among such codes, and sodium among the elements."""
_WORDS = {"YES", "NO", "TRUE", "FALSE", "MALE", "LOW", "HIGH", "POS", "NEG", "GOOD", "BAD", "PASS", "FAIL"}


def missing_spellings(missing: Sequence[str]) -> list[str]:
    """The usual spellings and those of `data.missing`, less any that it makes labels."""
    given = [spelling.strip().lower() for spelling in missing]
    return [spelling for spelling in SPELLINGS if NOT + spelling not in given] + given


def spellings_for(column: str, missing: Iterable[str], find: Callable[[str], str | None]) -> list[str]:
    """The entries of `data.missing` for one column: those for any column, and those written COLUMN:SPELLING.

    `find` gives the column that a name stands for, if there is one.
    """
    own = []
    for entry in missing:
        cuts = ((find(entry[: colon.start()]), entry[colon.end() :]) for colon in re.finditer(":", entry))
        named, spelling = next((cut for cut in cuts if cut[0]), (None, entry))
        if named is None and (meant := _CODE_OF_COLUMN.fullmatch(entry)):
            raise InputError(f"data.missing gives a code for the column {meant[1]!r}, but there is no such column.")
        if named in (None, column):
            own.append(spelling)
    return own


def na_as_label(cells: Iterable[str], missing: Sequence[str]) -> list[str]:
    """The entry of `data.missing` that makes NA a label, if a column's distinct `cells` are short codes like it."""
    cells = {cell.strip() for cell in cells}
    absent = missing_spellings(missing)
    others = {cell for cell in cells if cell.lower() not in absent}
    settled = any(spelling.lower() in ("na", f"{NOT}na") for spelling in missing)
    # Beside M and F, or YES and NO, it is how R writes a missing value.
    answers = [cell for cell in others if len(cell) == 1 or cell in _WORDS]
    if settled or 2 * len(answers) > len(others) or not others:
        return []
    alike = (spelling for spelling, form in _CODES_LIKE.items() if all(map(form.fullmatch, others)))
    return [NOT + spelling for spelling in alike if spelling in cells][:1]


def numeric_codes(missing: Iterable[str]) -> list[float]:
    codes = []
    for spelling in missing:
        with suppress(ValueError):
            codes.append(float(spelling.replace(",", ".")))
    return codes


def blank_codes(values: Array, missing: Iterable[str]) -> Array:
    """`values` with NaN for each number that `data.missing` names."""
    codes = numeric_codes(missing)
    if not codes or values.dtype.kind not in "iuf":
        return values
    codes += [float(np.float32(code)) for code in codes if abs(code) < 1e38]  # As a file of float32 holds them.
    coded = np.isin(values, np.array(codes, values.dtype if values.dtype.kind == "f" else None))
    return np.where(coded, np.nan, values) if coded.any() else values


def blank_inputs(x: Array, missing: Sequence[str]) -> Array:
    """An array with NaN for its codes. Its last axis is its columns, and 3:999 is a code for the third."""
    x = blank_codes(x, missing)
    for numbered in filter(None, map(_CODE_OF_PLACE.fullmatch, missing)):
        place = int(numbered[1]) - 1
        if not 0 <= place < x.shape[-1]:
            raise InputError(f"data.missing gives a code for column {place + 1}, but there are {x.shape[-1]:,}.")
        column = blank_codes(x[..., place], [numbered[2]])
        x = x.astype(np.result_type(x, column))
        x[..., place] = column
    return x


def blank_target(y: Array, missing: Sequence[str], name: str = "y") -> Array:
    """An array's target with NaN for its codes, such as y:999."""
    general = [entry for entry in missing if not _CODE_OF_PLACE.fullmatch(entry)]
    return blank_codes(y, spellings_for(name, general, {name: name}.get))


def refuse_evident_code(
    columns: Mapping[str, Array], missing: Sequence[str], source: str, ends: Iterable[tuple[Any, Any]] | None = None
) -> None:
    """Stop at a value that recurs far outside the rest of several columns, as -200 or 9999 often does.

    `missing` is `data.missing`, and `ends` are each column's extremes, if they are already known.
    """
    if NO_CODE in (spelling.lower() for spelling in missing):
        return
    suspects: dict[float, list[str]] = {}
    for (name, values), own in zip(columns.items(), ends or map(extremes, columns.values()), strict=True):
        for code in _far_values(values, own):
            suspects.setdefault(code, []).append(name)
    for code, names in suspects.items():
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
    """The column's extremes, where a wide gap parts them from everything else. Zero is never a code."""
    for code in {float(end) for end in ends if abs(float(end)) >= 9}:
        sample = values[:: max(1, len(values) // _SAMPLE)].astype(np.float64)
        others = sample[(sample != code) & ~np.isnan(sample)]
        if len(others) < 5 or (low := others.min()) == (high := others.max()):
            continue
        gap = max(low - code, code - high)
        far = gap > 2 * (high - low) or (code < 0 <= low and gap / high > 1.5 * (others / high).std())
        if far and _alone(values, code, gap):
            yield code


def _alone(values: Array, code: float, gap: float) -> bool:
    """Whether the gap seen in a sample is there in the whole column."""
    return not ((np.abs(values - code) < gap / 2) & (values != code)).any()
