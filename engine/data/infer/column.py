"""What was inferred about one column of a table, and how its cells are parsed by that."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.blockwise import extremes
from reverie.engine.data.infer.letter_case import case_notes, choose_case
from reverie.engine.data.infer.missing_codes import NO_CODE, refuse_evident_code
from reverie.engine.data.infer.names import is_identifier
from reverie.engine.data.infer.schema import Texts
from reverie.engine.data.labels import fold
from reverie.engine.data.read import dates, numbers
from reverie.engine.data.read.base import Hints
from reverie.engine.data.read.missing import NOT, na_as_label
from reverie.engine.data.read.table import RawTable
from reverie.engine.errors import InputError
from reverie.engine.settings.data import Case, Role
from reverie.engine.stored import stored

_FEWEST_TO_CHANGE_MARK = 3
"""New data has another decimal mark than training's if this many cells show it. Fewer are typing errors."""
_HOUR = 3_600_000


@stored("name role reason kind style time key spellings unit case local utc_offset")
@dataclass
class Column:
    name: str
    role: Role
    reason: str = ""
    kind: str = ""
    """How its cells are parsed: number, category, date or text. It is empty if they are not."""
    style: str = ""
    """The decimal mark, or the order of day and month."""
    time: str = ""
    """The column that holds this date's time of day."""
    key: bool = False
    """Whether it is an id or a date, which is copied to each file of results."""
    spellings: list[str] = field(default_factory=list)
    """Its entries of `data.missing`."""
    unit: str = ""
    """What followed its numbers in training, such as kg."""
    case: Case = "merge"
    """Whether letter case tells its labels apart."""
    local: bool = False
    """Whether its times are read on the file's own clock, and not in UTC."""
    utc_offset: int | None = None
    """The usual offset in training, in milliseconds. A time that is written in another zone is converted to it."""

    def use_as(self, role: Role) -> None:
        self.role = self.kind = role
        self.reason = ""
        self.key = False

    def ignore(self, reason: str) -> None:
        self.role = "ignored"
        self.kind = ""
        self.reason = reason

    def read(self, table: RawTable, notes: list[str] | None = None) -> Any:
        """float64 [rows], `Labels`, datetime64[ms] [rows] or `Texts`, by kind, from any table with this column.

        A cell that cannot be parsed is missing, and a line in `notes` says where it is.
        """
        name = table.require(self.name, "as in training")
        if self.kind == "category":
            return table.labels(name, self.spellings, self.case)
        if self.kind == "text":
            return Texts(table.text(name).fill_null("").to_list())
        values, strays = self._read_numbers(table, name) if self.kind == "number" else self._read_dates(table, name)
        if not len(strays):
            return values
        fault = f"{_cell(table, strays[0], name)} is not a {self.kind}"
        if len(strays) > 1 and np.isnan(values).all():
            raise InputError(f"{fault}, nor is any other cell there.")
        if notes is not None:
            more = f" So are {len(strays) - 1:,} more cells there." if len(strays) > 1 else ""
            notes.append(Caveat(f"{fault}, and is taken as missing.{more}"))
        return values

    def _read_numbers(self, table: RawTable, name: str) -> tuple[Array, Array]:
        parsed = numbers.parse(table, name, self.spellings)
        if self.unit and len(parsed.invalid):
            parsed = numbers.parse(table, name, self.spellings, self.unit)
        mark = self.style or parsed.mark
        if parsed.ambiguous is not None and not mark:
            raise InputError(
                f"{_cell(table, parsed.ambiguous, name)} could be a decimal or a number of thousands. "
                "Name the decimal mark with --set data.decimal=point or --set data.decimal=comma."
            )
        if parsed.unit and self.unit and fold(parsed.unit) != fold(self.unit):
            raise InputError(
                f"{table.name}, column {name!r} is in {parsed.unit}, but in training it was in {self.unit}."
            )
        return parsed.values(mark, self.spellings), parsed.invalid

    def _read_dates(self, table: RawTable, name: str) -> tuple[Array, Array]:
        text = table.present(name, self.spellings)
        if self.style == dates.CLOCK:
            values = dates.parse_clock(text, self.local)
        else:
            found = dates_in(table, name, self.spellings, self.style)
            if found.ambiguous is not None:
                raise InputError(
                    f"{_cell(table, found.ambiguous, name)} could be day-first or month-first. Write dates as "
                    "2024-01-31, or train with --set data.dates=day-first or --set data.dates=month-first."
                )
            values = self._on_its_clock(found, text)
        strays = np.flatnonzero(np.isnat(values) & text.is_not_null().to_numpy())
        if self.time and (time := table.find(self.time)):
            clock = dates.parse_clock(table.present(time, self.spellings), self.local)
            values = np.where(np.isnat(clock), values, values + (clock - np.datetime64(0, "ms")))
        return values, strays

    def _on_its_clock(self, found: dates.Dates, text: pl.Series) -> Array:
        if not self.local:
            return found.values
        if self.utc_offset is None:
            return found.local()
        offsets = np.zeros(len(text)) if found.offsets is None else found.offsets
        says_utc = text.str.contains(r"(?i)(z|utc|gmt)$").fill_null(False).to_numpy()
        has_offset = (offsets != 0) | text.str.contains(r"\+00(:?00)?$").fill_null(False).to_numpy()
        in_another_zone = has_offset & (np.abs(offsets - self.utc_offset) > _HOUR)  # An hour is daylight saving.
        times: Array = found.values + np.where(says_utc | in_another_zone, self.utc_offset, offsets).astype("m8[ms]")
        return times

    def fit_time_zone(self, table: RawTable) -> None:
        """Have its times read as the file writes them, since habits such as a rush hour follow the local clock."""
        self.local = True
        if self.style != dates.CLOCK:
            found = dates_in(table, self.name, self.spellings, self.style)
            if found.offsets is not None:
                self.utc_offset = int(np.quantile(found.offsets[~np.isnat(found.values)], 0.5, method="lower"))

    def fit_labels(self, table: RawTable, case: Case) -> None:
        """Decide whether NA is a label, and whether letter case counts. `case` is `data.case`."""
        if isinstance(table.cells[self.name], pl.Series):
            self.spellings = [*self.spellings, *na_as_label(table.distinct(self.name).to_list(), self.spellings)]
            self.case = case_of(table, self.name, case)

    def label_notes(self, table: RawTable) -> list[str]:
        """What was decided about spellings that might have been meant otherwise."""
        if self.kind != "category":
            return []
        labels = self.read(table)
        notes = case_notes(self.name, labels, is_id=is_identifier(self.name))
        for label in (spelling.removeprefix(NOT) for spelling in self.spellings if spelling.startswith(NOT)):
            if label in labels.names:
                notes.append(f"In {self.name!r}, {label} is a label. If it means missing, set data.missing={label}.")
        return notes


def _cell(table: RawTable, row: int, name: str) -> str:
    return f"{table.where(row, name)}: {table.text(name)[int(row)][:40]!r}"


def case_of(table: RawTable, name: str, given: Case) -> Case:
    return "keep" if is_identifier(name) else choose_case(table.distinct(name).to_list(), given)


def dates_in(table: RawTable, name: str, missing: Sequence[str], order: str) -> dates.Dates:
    """A column as dates. If most of it is numbers that spell no date, they are years, day numbers or Unix times."""
    key = ("dates", name, *missing)
    found: dates.Dates | None = table.parsed.get((*key, order))
    if found is None:
        text = table.present(name, missing)
        found = dates.parse_dates(text, order)
        readable = np.count_nonzero(~np.isnat(found.values))
        if 2 * readable < text.count():
            numeric = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            if 2 * readable < numeric.count():
                found = dates.Dates(dates.from_numbers(numeric.to_numpy()))
        table.parsed[*key, order] = table.parsed[*key, found.order] = found
    return found


def resolve_decimal_marks(table: RawTable, columns: Sequence[Column], given: str = "", usual: str = "") -> None:
    """A column that does not show its own decimal mark takes its neighbours'. `given` is `data.decimal`.

    One that has a mark from training keeps it, unless the whole file is plainly written with the other.
    """
    given = given.replace("auto", "")
    numeric = [(name, column) for column in columns if column.kind == "number" and (name := table.find(column.name))]
    found = [numbers.parse(table, name, column.spellings) for name, column in numeric]
    evident = numbers.shown_mark(table, found, _FEWEST_TO_CHANGE_MARK)
    shared = numbers.shown_mark(table, found)
    for (_, column), parsed in zip(numeric, found, strict=True):
        trained = column.style and (evident or column.style)
        column.style = given or trained or parsed.mark or shared or table.decimal or usual
        column.unit = column.unit or parsed.unit


def hints_for(columns: Sequence[Column]) -> Hints:
    """What training knows of a table that is to be read as it was."""
    verbatim = [column.name for column in columns if column.key or column.kind in ("category", "text")]
    comma = any(column.style == numbers.COMMA for column in columns)
    kinds = [column.kind for column in columns if column.kind and column.role in ("number", "category", "text")]
    headerless_width = 0 if set(kinds) <= {"number"} else len(kinds)
    return Hints([column.name for column in columns], verbatim, comma=comma, headerless_width=headerless_width)


def check_missing_codes(table: RawTable, columns: Sequence[Column], missing: Sequence[str] = ()) -> None:
    """Refuse an evident missing-value code among the columns of numbers. `missing` is `data.missing`."""
    doubtful = (each for each in columns if each.kind == "number" and NO_CODE not in map(str.lower, each.spellings))
    numeric = {column.name: column.read(table) for column in doubtful}
    ends = [table.parsed.get(("ends", name)) or extremes(values) for name, values in numeric.items()]
    refuse_evident_code(numeric, missing, table.name, ends)
