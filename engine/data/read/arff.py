"""Weka's ARFF files: a header that declares each attribute, then a dense or sparse row on each line."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import polars as pl

from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.base import Hints
from reverie.engine.data.read.frames import from_frame
from reverie.engine.data.read.table import RawTable, column_names
from reverie.engine.data.read.text import read_text
from reverie.engine.errors import InputError

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_ATTRIBUTE = re.compile(rf"""(?i)@attribute\s+({_QUOTED}|[^\s{{]+)\s*(.*?)\s*(%[^}}'"]*)?""")
_ENTRY = re.compile(rf",((?:\s*+(?:\d+\s++)?(?:{_QUOTED}))?[^,]*)")
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"}
_DATE_FIELDS = {"yyyy": "%Y", "MMM": "%b", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S", "'": ""}

Cell = str | float | None


@dataclass(frozen=True)
class _Attribute:
    name: str
    type: str
    is_numeric: bool
    labels: dict[str | None, None]
    """Those of a nominal attribute, in order."""

    @property
    def omitted(self) -> Cell:
        """The value that a sparse row leaves out."""
        return 0.0 if self.is_numeric else next(iter(self.labels), "0")

    def cell(self, entry: str) -> Cell:
        value = _value(entry)
        if value is None:
            return None
        if self.labels and value not in self.labels:
            raise ValueError(f"{value[:40]!r} is not a declared value of {self.name}")
        try:
            return float(value) if self.is_numeric else value
        except ValueError:
            raise ValueError(f"{value[:40]!r} is not a number, which {self.name} is declared to be") from None


def read_arff(path: Path, hints: Hints) -> RawTable:
    lines = [line.strip() for line in io.StringIO(read_text(path), None)]
    numbered = ((number, line) for number, line in enumerate(lines, 1) if line and not line.startswith("%"))
    attributes = list(_header(numbered, path.name))
    require_memory(48 * len(attributes) * (len(lines) - len(attributes)), f"Reading {path.name}")
    omitted = [attribute.omitted for attribute in attributes]
    rows = []
    for number, line in numbered:
        try:
            rows.append(_sparse_row(line, attributes, omitted) if line.startswith("{") else _row(line, attributes))
        except ValueError as error:
            raise InputError(f"Cannot read {path.name} as ARFF: {str(error)[:200]}, at line {number}.") from None
    names = column_names([attribute.name for attribute in attributes])
    columns = map(_column, names, attributes, zip(*rows, strict=True))
    return from_frame(pl.DataFrame(list(columns)), path.name)


def _header(lines: Iterator[tuple[int, str]], source: str) -> Iterator[_Attribute]:
    for _, line in lines:
        if line.lower().startswith("@data"):
            return
        if declared := _ATTRIBUTE.fullmatch(line):
            yield _attribute(_value(declared[1]) or declared[1], declared[2], source)
    raise InputError(f"Cannot read {source} as ARFF: it has no @data line.")


def _attribute(name: str, declared: str, source: str) -> _Attribute:
    if declared.lower().startswith("relational"):
        raise InputError(f"{source} has a relational attribute, which holds a table in each cell, and is not read.")
    is_numeric = declared.lower().startswith(("numeric", "real", "integer"))
    entries = _entries(declared[1:].removesuffix("}")) if declared.startswith("{") else []
    return _Attribute(name, declared, is_numeric, dict.fromkeys(map(_value, entries)))


def _row(line: str, attributes: list[_Attribute]) -> list[Cell]:
    entries = _entries(line)
    if len(entries) != len(attributes):
        raise ValueError(f"a row has {len(entries)} values for {len(attributes)} attributes")
    return list(map(_Attribute.cell, attributes, entries))


def _sparse_row(line: str, attributes: list[_Attribute], omitted: list[Cell]) -> list[Cell]:
    if not line.endswith("}"):
        raise ValueError("a sparse row has no closing brace")
    row = omitted.copy()
    for entry in filter(str.strip, _entries(line[1:-1])):
        index, *value = entry.split(maxsplit=1)
        if not value or not index.isdecimal() or int(index) >= len(row):
            raise ValueError(f"{entry.strip()[:40]!r} is not an attribute's index and a value")
        row[int(index)] = attributes[int(index)].cell(value[0])
    return row


def _entries(text: str) -> list[str]:
    """The parts between the commas that are outside quotes."""
    return _ENTRY.findall("," + text)


def _value(entry: str) -> str | None:
    entry = entry.strip()
    if len(entry) > 1 and entry[0] == entry[-1] and entry[0] in "'\"":
        return re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), entry[1:-1])
    return None if entry in ("?", "") else entry


def _column(name: str, attribute: _Attribute, cells: tuple[Cell, ...]) -> pl.Series:
    column = pl.Series(name, cells, pl.Float64 if attribute.is_numeric else pl.String)
    if dated := re.fullmatch(r"""(?i)date\s+["']?(.+?)["']?""", attribute.type):
        # The declared pattern settles day against month. One that is not understood leaves the dates as written.
        pattern = re.sub("|".join(_DATE_FIELDS), lambda field: _DATE_FIELDS[field[0]], dated[1].replace("%", "%%"))
        if "%d" in pattern and ("%H" in pattern) == ("%M" in pattern):
            dates = column.str.to_datetime(pattern, strict=False)
            return dates if dates.null_count() == column.null_count() else column
    return column
