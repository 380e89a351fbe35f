"""What was inferred about one column of a table, and how it is read by that."""

from __future__ import annotations

import re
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
from reverie.engine.data.infer.schema import Texts
from reverie.engine.data.labels import fold
from reverie.engine.data.read import dates, numbers
from reverie.engine.data.read.base import Hints
from reverie.engine.data.read.missing import NOT, na_as_label
from reverie.engine.data.read.table import Table
from reverie.engine.errors import InputError
from reverie.engine.settings.data import Case, Role
from reverie.engine.stored import stored

_RESAVED = 3
"""New data has another decimal mark than training's if this many cells show it. Fewer are slips."""
_NAMED_AS_ACCOUNT = re.compile(r"(?i)user([\W_]?name)?|login|handle")
NAMED_AS_ID = re.compile(
    r"(?i:(^|[\W_])(id|uuid|guid)$|^id[\W_]|^(index|idx|row|rownames?|no\.?|nr\.?|#|user_?id)$"
    r"|^(unnamed: 0(\.\d+)?|__index_level_\d+__|level_0|\.\.\.1|s[lr]?\W+no\.?)$"  # A saved frame's row numbers.
    r"|^(sample|serial|row|record|case|order|invoice|customer|account|phone)[\W_]?(number|num|no\.?|nr|id)$)"
    r"|[a-z](Id|ID)$"
)


@stored("name role reason kind style time key spellings unit case local")
@dataclass
class Column:
    """What was decided about one column. It is plain JSON."""

    name: str
    role: Role
    reason: str = ""
    kind: str = ""
    """How its cells are read: number, category, date or text. Empty if they are not."""
    style: str = ""
    """The decimal mark, or the order of day and month."""
    time: str = ""
    """The column that holds this date's time of day."""
    key: bool = False
    """An id or a date, copied to each file of results."""
    spellings: list[str] = field(default_factory=list)
    """From `data.missing`."""
    unit: str = ""
    """What followed its numbers in training, such as kg."""
    case: Case = "merge"
    """Whether letter case tells its labels apart."""
    local: bool = False
    """Its times are read on the file's own clock, and not in UTC."""

    def read(self, table: Table, notes: list[str] | None = None) -> Any:
        """float64 [rows], `Labels`, datetime64[ms] [rows] or `Texts`, by kind, from any table with this column.

        A cell that cannot be read is missing, and a line in `notes` says where it is.
        """
        name = table.require(self.name, "as in training")
        if self.kind == "category":
            return table.labels(name, self.spellings, self.case)
        if self.kind == "text":
            return Texts(table.text(name).fill_null("").to_list())
        values, strays = self._numbers(table, name) if self.kind == "number" else self._dates(table, name)
        if len(strays) > 1 and np.isnan(values).all():
            raise InputError(f"{_cell(table, strays[0], name)} is not a {self.kind}, nor is any other cell there.")
        if len(strays) and notes is not None:
            more = f" So are {len(strays) - 1:,} more cells there." if len(strays) > 1 else ""
            notes.append(
                Caveat(f"{_cell(table, strays[0], name)} is not a {self.kind}, and is taken as missing.{more}")
            )
        return values

    def settle_labels(self, table: Table, case: Case) -> None:
        """Decide how its cells are read as labels. `case` is `data.case`."""
        if isinstance(table.cells[self.name], pl.Series):
            self.spellings = [*self.spellings, *na_as_label(table.distinct(self.name).to_list(), self.spellings)]
            self.case = _case_of(table, self.name, case)

    def label_notes(self, table: Table) -> list[str]:
        """What was decided about spellings that might have been meant otherwise."""
        if self.kind != "category":
            return []
        labels = self.read(table)
        notes = case_notes(self.name, labels, is_id=_holds_ids(self.name))
        for label in (spelling.removeprefix(NOT) for spelling in self.spellings if spelling.startswith(NOT)):
            if label in labels.names:
                notes.append(f"In {self.name!r}, {label} is a label. If it means missing, set data.missing={label}.")
        return notes

    def _numbers(self, table: Table, name: str) -> tuple[Array, Array]:
        parsed = numbers.parse(table, name, self.spellings)
        if self.unit and len(parsed.strays):
            parsed = numbers.parse(table, name, self.spellings, self.unit)
        mark = self.style or parsed.mark
        if parsed.unsure is not None and not mark:
            raise InputError(
                f"{_cell(table, parsed.unsure, name)} could be a decimal or a number of thousands. "
                "Name the decimal mark with --set data.decimal=point or --set data.decimal=comma."
            )
        if parsed.unit and self.unit and fold(parsed.unit) != fold(self.unit):
            raise InputError(
                f"{table.name}, column {name!r} is in {parsed.unit}, but in training it was in {self.unit}."
            )
        return parsed.values(mark, self.spellings), parsed.strays

    def _dates(self, table: Table, name: str) -> tuple[Array, Array]:
        text = table.present(name, self.spellings)
        if self.style == dates.CLOCK:
            values = dates.parse_clock(text, self.local)
        else:
            found = _dates_in(table, name, self.spellings, self.style)
            if found.unsure is not None:
                raise InputError(
                    f"{_cell(table, found.unsure, name)} could be day-first or month-first. Write dates as "
                    "2024-01-31, or train with --set data.dates=day-first or --set data.dates=month-first."
                )
            values = found.local() if self.local else found.values
        strays = np.flatnonzero(np.isnat(values) & text.is_not_null().to_numpy())
        if self.time and (time := table.find(self.time)):
            clock = dates.parse_clock(table.present(time, self.spellings), self.local)
            values = np.where(np.isnat(clock), values, values + (clock - np.datetime64(0, "ms")))
        return values, strays


def _cell(table: Table, row: int, name: str) -> str:
    return f"{table.where(row, name)}: {table.text(name)[int(row)][:40]!r}"


def _dates_in(table: Table, name: str, missing: Sequence[str], order: str) -> dates.Dates:
    key = ("dates", name, *missing)
    found: dates.Dates | None = table.parsed.get((*key, order))
    if found is None:
        text = table.present(name, missing)
        found = dates.parse_dates(text, order)
        if (read := 2 * np.count_nonzero(~np.isnat(found.values))) < text.count():
            plain = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
            found = dates.Dates(dates.from_numbers(plain.to_numpy())) if read < plain.count() else found
        table.parsed[*key, order] = table.parsed[*key, found.order] = found
    return found


def _case_of(table: Table, name: str, given: Case) -> Case:
    return "keep" if _holds_ids(name) else choose_case(table.distinct(name).to_list(), given)


def _holds_ids(name: str) -> bool:
    return bool(NAMED_AS_ID.search(name) or _NAMED_AS_ACCOUNT.fullmatch(name))


def resolve_decimal_marks(table: Table, columns: Sequence[Column], given: str = "", usual: str = "") -> None:
    """A column that does not show its own decimal mark takes its neighbours'. `given` is `data.decimal`.

    One that has a mark from training keeps it, unless the whole file is plainly written with the other.
    """
    given = given.replace("auto", "")
    numeric = [(name, each) for each in columns if each.kind == "number" and (name := table.find(each.name))]
    found = [numbers.parse(table, name, column.spellings) for name, column in numeric]
    plain, shared = numbers.shown_mark(table, found, _RESAVED), numbers.shown_mark(table, found)
    for (_, column), parsed in zip(numeric, found, strict=True):
        trained = column.style and (plain or column.style)
        column.style = given or trained or parsed.mark or shared or table.decimal or usual
        column.unit = column.unit or parsed.unit


def hints_for(columns: Sequence[Column]) -> Hints:
    """What training knows of a table that is to be read as it was."""
    verbatim = [column.name for column in columns if column.key or column.kind in ("category", "text")]
    comma = any(column.style == numbers.COMMA for column in columns)
    kinds = [column.kind for column in columns if column.kind and column.role in ("number", "category", "text")]
    worded = 0 if set(kinds) <= {"number"} else len(kinds)
    return Hints([column.name for column in columns], verbatim, comma=comma, worded=worded)


def check_missing_codes(table: Table, columns: Sequence[Column], missing: Sequence[str] = ()) -> None:
    """Refuse an evident missing-value code among the columns that are read as numbers. `missing` is `data.missing`."""
    doubtful = (each for each in columns if each.kind == "number" and NO_CODE not in map(str.lower, each.spellings))
    numeric = {column.name: column.read(table) for column in doubtful}
    ends = [table.parsed.get(("ends", name)) or extremes(values) for name, values in numeric.items()]
    refuse_evident_code(numeric, missing, table.name, ends)
