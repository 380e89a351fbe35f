"""How a source will be read, as plain values for `reverie inspect` and the app's file picker."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from reverie.engine.data.infer.array_schema import ArraySchema
from reverie.engine.data.infer.outlier_rows import find_outlier_rows
from reverie.engine.data.infer.schema import ALL_COLUMNS, Texts, labelled
from reverie.engine.data.labels import Labels
from reverie.engine.data.read.alignments import UnalignedError
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.download import Progress
from reverie.engine.data.read.sources import Sources, load
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs, Role

if TYPE_CHECKING:
    from reverie.engine.data.read.table import RawTable

PREVIEW_ROWS = 8
_ANY_MODEL = Needs(target="optional")


@dataclass(frozen=True)
class ColumnFacts:
    name: str
    role: Role
    reason: str
    """Why it has that role, or what it holds."""
    missing: int


@dataclass(frozen=True)
class Description:
    """Names and cells are the user's own text, and may hold markup or escape codes."""

    source: str
    rows: int
    columns: tuple[ColumnFacts, ...]
    preview: tuple[tuple[str, ...], ...] = ()
    """The first rows of a table, as written."""
    notes: tuple[str, ...] = ()
    problems: tuple[str, ...] = ()
    """What would stop training, each with the setting that settles it."""


def describe(settings: DataSettings, *, source: Any = None, progress: Progress | None = None) -> Description:
    try:
        loaded = load(settings, Sources.of(settings, source, None, progress))
    except UnalignedError as found:
        holds = f"{min(found.lengths):,} to {max(found.lengths):,} letters"
        column = ColumnFacts("sequence", "category", holds, 0)
        return Description(found.source, len(found.lengths), (column,), notes=(str(found),))
    data = loaded.rows()
    return _of_arrays(data, settings) if isinstance(data, Arrays) else _of_table(data, settings, loaded.target)


def _of_arrays(data: Arrays, settings: DataSettings) -> Description:
    schema, rows = ArraySchema.fit(data, settings, _ANY_MODEL)
    if settings.outliers == "omit":
        find_outlier_rows(rows, schema, with_target=True)
    x = rows.inputs[ALL_COLUMNS]
    what = f"pictures of {'x'.join(map(str, schema.picture))}" if schema.picture else f"{x.shape[1]:,} values a row"
    if x.dtype.kind == "U":
        columns = [ColumnFacts("x", "category", what, 0)]
    else:
        extent, missing = _facts(x)
        columns = [ColumnFacts("x", "number", f"{what}, {extent}", missing)]
    if rows.target is not None:
        columns.append(ColumnFacts(schema.targets[0], "target", *_facts(rows.target)))
    return Description(data.name, len(data), tuple(columns), notes=tuple(rows.notes))


def _of_table(table: RawTable, settings: DataSettings, usual: str) -> Description:
    from reverie.engine.data.infer.column import check_missing_codes
    from reverie.engine.data.infer.table_schema import TableSchema

    schema = TableSchema.infer(table, settings, _ANY_MODEL, usual)
    notes = list(table.notes)
    problems: list[str] = []
    columns = []
    for column in schema.columns:
        what, missing = "", None
        with _noting(problems):
            if column.kind:
                what, missing = _facts(column.read(table, notes))
                notes += column.label_notes(table)
        if missing is None:
            missing = table.present(column.name, column.spellings).null_count()
        says_it_all = what and column.kind == "category" and column.reason.endswith((" labels", "classes"))
        reason = what if says_it_all else ", ".join(filter(None, (column.reason, what)))
        columns.append(ColumnFacts(column.name, column.role, reason, missing))
    with _noting(problems):
        if not schema.picture:
            check_missing_codes(table, schema.columns, schema.missing)
    if settings.outliers == "omit" and not problems:
        with _noting(problems):
            find_outlier_rows(replace(schema.parse(table, schema.columns), notes=notes), schema, with_target=True)
    head = table.head(PREVIEW_ROWS)
    preview = zip(*(head.written(name).tolist() for name in head.cells), strict=True)
    return Description(table.name, len(table), tuple(columns), tuple(preview), tuple(notes), tuple(problems))


@contextmanager
def _noting(problems: list[str]) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        if str(error) not in problems:
            problems.append(str(error))


def _facts(values: Any) -> tuple[str, int]:
    """What a column holds, and how many of its cells are missing."""
    if isinstance(values, Texts):
        return "a bag of words", sum(not document for document in values.documents)
    if isinstance(values, Labels):
        shown = ", ".join(name[:20] for name in values.names[:4]) + (", ..." if len(values.names) > 4 else "")
        return f"{len(values.names):,} labels: {shown}", int(np.count_nonzero(~labelled(values)))
    low, high = np.fmin.reduce(values, None), np.fmax.reduce(values, None)
    missing = np.count_nonzero(np.isnan(values))
    if values.dtype.kind == "M":
        return f"{low.astype('M8[D]')} to {high.astype('M8[D]')}", int(missing)
    return f"{float(low):.10g} to {float(high):.10g}", int(missing)
