"""Weka's ARFF files."""

import io
import re
from pathlib import Path
from typing import Any

import arff
import polars as pl

from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.base import Hints
from reverie.engine.data.read.frames import from_frame
from reverie.engine.data.read.table import RawTable, column_names
from reverie.engine.data.read.text import read_text
from reverie.engine.errors import InputError

_ATTRIBUTE = re.compile(r"""(?i)\s*@attribute\s+('(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*"|[^\s{]+)\s*(.*?)\s*(%[^}'"]*)?""")
_DATE_FIELDS = {"yyyy": "%Y", "MMM": "%b", "MM": "%m", "dd": "%d", "HH": "%H", "mm": "%M", "ss": "%S", "'": ""}


def read_arff(path: Path, hints: Hints) -> RawTable:
    lines = io.StringIO(read_text(path), None).readlines()
    names = []
    types = []
    # The library knows no dates, and is stricter than Weka about names and spacing, so declarations are rewritten.
    for index, line in enumerate(lines):
        if declared := _ATTRIBUTE.fullmatch(line.rstrip()):
            names.append(re.sub(r"\\(.)", r"\1", declared[1].strip("'\"")))
            types.append(declared[2])
            lines[index] = f"@attribute column_{index} {_plain_type(declared[2], path.name)}"
        elif line.lstrip().lower().startswith("@relation"):
            lines[index] = "@relation data"
        elif line.lstrip().lower().startswith("@data"):
            break
    require_memory(48 * len(names) * (len(lines) - len(names)), f"Reading {path.name}")
    try:
        rows = arff.load(lines)["data"]
    except arff.ArffException as error:
        error.message = re.sub(r"%(?!d)", "%%", error.message)  # It quotes the line, and is then used as a format.
        raise InputError(f"Cannot read {path.name} as ARFF. {str(error)[:200]}") from None
    columns = map(_column, column_names(names), types, zip(*rows, strict=True))
    return from_frame(pl.DataFrame(list(columns)), path.name)


def _is_numeric(declared: str) -> bool:
    return declared.lower().startswith(("numeric", "real", "integer"))


def _plain_type(declared: str, source: str) -> str:
    if declared.lower().startswith("relational"):
        raise InputError(f"{source} has a relational attribute, which holds a table in each cell, and is not read.")
    if declared.lower().startswith("date"):
        return "string"
    return "numeric" if _is_numeric(declared) else declared.replace("\t", " ")


def _column(name: str, declared: str, cells: tuple[Any, ...]) -> pl.Series:
    column = pl.Series(name, cells, pl.Float64 if _is_numeric(declared) else pl.String)
    if dated := re.fullmatch(r"""(?i)date\s+["']?(.+?)["']?""", declared):
        # The declared pattern settles day against month. One that is not understood leaves the dates as written.
        pattern = re.sub("|".join(_DATE_FIELDS), lambda field: _DATE_FIELDS[field[0]], dated[1].replace("%", "%%"))
        if "%d" in pattern and ("%H" in pattern) == ("%M" in pattern):
            dates = column.str.to_datetime(pattern, strict=False)
            return dates if dates.null_count() == column.null_count() else column
    return column
