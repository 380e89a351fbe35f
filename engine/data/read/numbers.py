"""Numbers as people write them: decimal commas, thousands separators, currency signs, accountants' minus."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.data.read.missing import NO_NUMBER, blank_codes
from reverie.engine.data.read.table import RawTable

POINT, COMMA = "point", "comma"
_FORMS = {
    POINT: r"^[+-]?([1-9]\d{0,2}(,\d{2,3})*,\d{3}(\.\d*)?|(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?)$",
    COMMA: r"^[+-]?([1-9]\d{0,2}(\.\d{3})+(,\d*)?|(\d+,?\d*|,\d+)([eE][+-]?\d+)?)$",
}
_EITHER = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_UNIT = r"\d ?([\p{L}°][\p{L}°/23]{0,5})$"
_MULTIPLES = ("k", "K", "m", "M", "B", "bn")
"""These are not units if other cells do without them: 12k is more than 900."""


@dataclass(frozen=True)
class Parsed:
    """A column read as numbers under either decimal mark."""

    point: Array
    comma: Array
    invalid: Array
    """Rows whose cell is neither a number nor missing."""
    mark: str = ""
    """The decimal mark that the column itself shows, if it does."""
    ambiguous: int | None = None
    """The first row, such as 1,234, that depends on the mark."""
    unit: str = ""
    """What follows the numbers, such as kg."""
    evidence: int = 0
    """How many cells can be read with `mark` alone."""

    def values(self, mark: str, missing: Sequence[str] = ()) -> Array:
        """Float64, with NaN for missing and stray cells."""
        return blank_codes(self.comma if mark == COMMA else self.point, missing)


def parse(table: RawTable, name: str, missing: Sequence[str] = (), unit: str = "") -> Parsed:
    """`unit` is one that any cell may end in, whatever the others do."""
    key = ("numbers", name, unit, *missing)
    cells = table.cells[name]
    if isinstance(cells, np.ndarray):
        return table.cached(key, lambda: _from_floats(cells))
    return table.cached(key, lambda: _from_text(table, name, missing, unit))


def shown_mark(table: RawTable, columns: Sequence[Parsed], fewest: int = 0) -> str:
    """The decimal mark that these columns show, if none disagrees and at least `fewest` cells bear it out."""
    marks = {table.detected_mark, *(parsed.mark for parsed in columns)} - {""}
    sure = table.detected_mark or sum(parsed.evidence for parsed in columns) >= fewest
    return marks.pop() if len(marks) == 1 and sure else ""


def _from_floats(values: Array, points: int = 0) -> Parsed:
    infinite = np.flatnonzero(np.isinf(values))
    if len(infinite):
        values = np.where(np.isinf(values), np.nan, values)
    return Parsed(values, values, infinite, POINT if points else "", evidence=points)


def _from_text(table: RawTable, name: str, missing: Sequence[str], unit: str) -> Parsed:
    written = table.text(name)
    quick = written.cast(pl.Float64, strict=False)
    if quick.null_count() == written.null_count() and not quick.is_nan().any():
        dotted = written.filter(written.str.contains(".", literal=True))
        if not len(dotted) or not dotted.head(200).str.contains(_EITHER).all():
            return _from_floats(quick.to_numpy(), len(dotted))

    present = table.present(name, missing)
    text = present.str.replace(rf"(?i)(\d)\s*{pl.escape_regex(unit)}$", "${1}") if unit else present
    text, unit = _strip_symbols(text)
    point, comma = _with_mark(text, POINT), _with_mark(text, COMMA)
    only_point = np.isnan(comma) & ~np.isnan(point)
    only_comma = np.isnan(point) & ~np.isnan(comma)
    point = np.where(only_comma, comma, point)
    comma = np.where(only_point, point, comma)
    ambiguous = np.flatnonzero((point != comma) & ~np.isnan(point))
    mark = POINT if only_point.any() else ""
    if only_comma.sum() > only_point.sum():
        mark = COMMA
    if not mark and len(ambiguous) >= 3 and not table.decimal:
        # 955 beside 1.046 and 1.174, and never another number of decimals: those are thousands.
        sure = np.abs(point[point == comma])
        small = np.minimum(np.abs(point), np.abs(comma))[ambiguous]
        if np.count_nonzero(sure >= 100) > len(sure) / 2 and np.median(small) < 10:
            mark = COMMA if "." in text[int(ambiguous[0])] else POINT
    blank = present.str.contains(f"(?i)^({NO_NUMBER})$").fill_null(True).to_numpy()
    invalid = np.flatnonzero(np.isnan(point) & ~blank)
    evidence = int(max(only_point.sum(), only_comma.sum()))
    return Parsed(point, comma, invalid, mark, ambiguous[0] if len(ambiguous) else None, unit, evidence)


def _with_mark(text: pl.Series, mark: str) -> Array:
    """NaN where a cell is not a finite number under this decimal mark."""
    digits = text.str.replace_all("," if mark == POINT else ".", "", literal=True).str.replace(",", ".", literal=True)
    values = digits.cast(pl.Float64, strict=False).to_numpy()
    return np.where(text.str.contains(_FORMS[mark]).fill_null(False).to_numpy() & np.isfinite(values), values, np.nan)


def _strip_symbols(text: pl.Series) -> tuple[pl.Series, str]:
    """The cells with only their digits, signs and marks left, and the unit that they had, if any."""
    if not text.str.contains(r"[^0-9.,-]|.-").any():
        return text, ""
    text = text.str.normalize("NFKC").str.replace_all("[−–]", "-").str.replace_all(r"\s*[\p{Sc}%]\s*|^'", "")
    units = text.str.extract(_UNIT).drop_nulls()
    unit = ""
    if units.n_unique() == 1:
        bare = int(text.str.contains(r"\d$").sum())
        if (not bare or units[0] not in _MULTIPLES) and len(units) > 0.9 * (len(units) + bare):
            unit = units[0]
            text = text.str.strip_suffix(unit).str.strip_chars_end()
    grouped = text.str.contains(r"^[(+-]?\d{1,3}([ '’]\d{3})+([.,]\d*)?[)-]?$").fill_null(False)
    text = text.str.replace_all("[ '’]", "").zip_with(grouped, text)
    return text.str.replace(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", "-${1}${2}"), unit
