"""Missing values: their usual spellings, and numbers that stand for them."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.errors import InputError

SPELLINGS = ("", "na", "n/a", "nan", "null", "?", "#n/a", "<na>", "nat", "\\n", "#div/0!", "#value!", "#num!")
"""Missing in any column. Words such as "none", and a dash, may be labels, so only numbers lose them."""
NO_NUMBER = r"[-–—*.]+|none|nil|missing|unknown|n\.[ad]\.?|#\w+[!?]"
"""Also missing, in a column of numbers."""
NOT = "not "
"""In `data.missing`, makes a label of the usual spelling that follows it."""
_CODE_OF_COLUMN = re.compile(r"([^\W\d].*):[+-]?[\d.]+")
_CODE_OF_INDEX = re.compile(r"(?:column[_ ])?(\d+):(.+)")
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
    for numbered in filter(None, map(_CODE_OF_INDEX.fullmatch, missing)):
        index = int(numbered[1]) - 1
        if not 0 <= index < x.shape[-1]:
            raise InputError(f"data.missing gives a code for column {index + 1}, but there are {x.shape[-1]:,}.")
        column = blank_codes(x[..., index], [numbered[2]])
        x = x.astype(np.result_type(x, column))
        x[..., index] = column
    return x


def blank_target(y: Array, missing: Sequence[str], name: str = "y") -> Array:
    """An array's target with NaN for its codes, such as y:999."""
    general = [entry for entry in missing if not _CODE_OF_INDEX.fullmatch(entry)]
    return blank_codes(y, spellings_for(name, general, {name: name}.get))
