"""Sequences of observations, one step a row, each of numbers or symbols or both.

A split keeps the order of its source. `x` holds the standardised numbers, and then each symbol's index.
`y` is each row's place on one line of time, with a gap between one sequence and the next.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat, about
from reverie.engine.data.dataset import Dataset, Encoding, Split
from reverie.engine.data.encode.discrete import CategoryEncoder
from reverie.engine.data.encode.novelty import novelty_notes
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.hashing import fingerprint, row_hashes, window_hashes
from reverie.engine.data.infer.column import check_missing_codes
from reverie.engine.data.infer.outliers import outlier_cells
from reverie.engine.data.infer.schema import ParsedRows
from reverie.engine.data.infer.sequence_columns import revise_roles, times_in
from reverie.engine.data.infer.step_tables import SEQUENCE, column_of_strings, spelled_out, table_of_array
from reverie.engine.data.infer.table_schema import TableSchema
from reverie.engine.data.labels import MISSING, Labels, native
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.sources import Sources, load, read
from reverie.engine.data.read.table import RawTable
from reverie.engine.data.seen import SeenRows
from reverie.engine.data.series.long_tables import combined
from reverie.engine.data.split.holdout import held_out, take
from reverie.engine.data.split.indices import split
from reverie.engine.data.split.separate import with_separate
from reverie.engine.data.wording import listed, place_of, spell
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs
from reverie.engine.stored import stored

NO_SYMBOL, NEW_SYMBOL = -1, -2
"""The indices of a missing symbol, and of one that training never saw."""
_ENOUGH_TO_HOLD_OUT = 10
"""Sequences. Of fewer, the latest steps of each are held out."""


@stored("schema keys time numbers symbols dtype strings")
@dataclass(eq=False)
class ObservationEncoding(Encoding):
    layout = "observations"

    schema: TableSchema
    keys: list[str]
    """The columns that tell the sequences apart."""
    time: str
    """The column that orders the steps. Without one, the rows are in order."""
    numbers: list[NumberEncoder]
    symbols: list[CategoryEncoder]
    dtype: str
    strings: str = ""
    """The source's column of strings, if each of their letters is a step."""

    def __post_init__(self) -> None:
        self.inputs = "real"
        self.feature_names = tuple(encoder.column for encoder in (*self.numbers, *self.symbols))
        self.features = len(self.feature_names)
        self.columns = self.schema.roles()

    def read(self, source: Any) -> ParsedRows:
        hints = Hints(as_text=[self.strings]) if self.strings else self.schema.hints()
        return self.schema.read(_steps(read(source, replace(hints, aligned=False)), self.strings))

    def apply(self, source: Any) -> Split:
        return self.apply_to_parsed(self.read(source))

    def apply_to_parsed(self, rows: ParsedRows) -> Split:
        found = [
            each for encoder in (*self.numbers, *self.symbols) for each in encoder.check(rows.inputs[encoder.column])
        ]
        notes = (*rows.notes, *novelty_notes(found, rows.count, empty_is_routine=True))
        return replace(self.encode(rows, _places(rows, self.keys, self.time)), notes=notes)

    def encode(self, rows: ParsedRows, places: Array) -> Split:
        x = np.empty((rows.count, self.features), self.dtype)
        known = np.ones(x.shape, bool)
        for feature, numbers in enumerate(self.numbers):
            x[:, feature, None], missing = numbers.encode(rows.inputs[numbers.column])
            if missing is not None:
                known[:, feature, None] = ~missing
        for feature, symbols in enumerate(self.symbols, len(self.numbers)):
            indices = rows.inputs[symbols.column].among(symbols.levels)
            x[:, feature] = np.where(indices >= 0, indices, np.where(indices == MISSING, NO_SYMBOL, NEW_SYMBOL))
        return Split(x, places, known=None if known.all() else known, keys=rows.keys)

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        return self.hashes_of(self.apply(source))

    def hashes_of(self, steps: Split) -> Array:
        """One step says little, so it is known by the window that it ends within its sequence."""
        assert steps.y is not None
        window = 8 if self.numbers else 64
        spread = steps.y + window * _sequence_numbers(steps.y)
        line = np.zeros((spread.max() + 1, 2), np.uint32)
        line[spread] = (row_hashes([steps.x]) + np.uint64(1)).view(np.uint32).reshape(-1, 2)
        hashes: Array = window_hashes(line, window)[spread]
        return hashes

    def restore_inputs(self, x: Array) -> dict[str, Array]:
        columns = {each.column: each.decode(x[:, [feature]])[:, 0] for feature, each in enumerate(self.numbers)}
        for feature, each in enumerate(self.symbols, len(self.numbers)):
            columns[each.column] = np.array(native(each.levels))[x[:, feature].astype(np.int64)]
        return {name: columns[name] for name in self.schema.input_names()}

    def restore_target(self, y: Array) -> Array:
        raise InputError("This run was trained without a target.")

    def labels(self) -> dict[str, Array]:
        symbols = [f"{encoder.column}={level}" for encoder in self.symbols for level in encoder.levels]
        named = {"columns": self.feature_names[: len(self.numbers)], "symbols": symbols}
        return {key: np.array(names) for key, names in named.items() if names}


def prepare(
    settings: DataSettings, needs: Needs, dtype: str, sources: Sources, stored: ObservationEncoding | None
) -> Dataset:
    for key in ("weight", "picture", "bag"):
        if getattr(settings, key):
            raise InputError(f"data.{key} does not apply to sequences of observations.")
    loaded = load(settings, sources, aligned=False)
    table = table_of_array(loaded.data)
    strings = stored.strings if stored else "" if settings.roles else column_of_strings(table)
    table = _steps(table, strings)
    schema, keys, time = (stored.schema, stored.keys, stored.time) if stored else _infer(table, settings, needs)
    rows = schema.read(table)
    if settings.outliers == "omit":
        _blank_outliers(rows, table)
    places = _places(rows, keys, time)
    (train, validation, test), is_by_time = _hold_out(rows, places, settings, loaded.test is not None)
    encoding = stored or replace(_fit(schema, keys, time, rows, train, dtype), strings=strings)
    whole = encoding.encode(rows, places)

    sequences = int(_sequence_numbers(places).max()) + 1
    how = "The latest steps are held out" if is_by_time else "Whole sequences are held out"
    notes = [f"{rows.count:,} steps in {sequences:,} sequences." if sequences > 1 else f"{rows.count:,} steps."]
    notes += [*rows.notes, *schema.summary(), *([f"{how}."] if len(validation) + len(test) else [])]
    fingerprints = loaded.fingerprints()
    separate = {}
    for name, given in loaded.separate().items():
        steps = encoding.apply(given)
        notes += about(f"{name.title()} data", steps.notes)
        separate[name] = replace(steps, keys={}, notes=(), identity=fingerprints[name]), encoding.hashes_of(steps)
    hashes = encoding.hashes_of(whole)
    counts = np.unique(hashes, return_counts=True)[1]
    # Neighbouring windows match together, so the share that match by chance varies widely.
    by_chance = min(0.9, 2 * counts[counts > 1].sum() / len(hashes))
    data = Dataset(
        train=take(whole, train),
        validation=held_out(whole, validation, fingerprints["data"]),
        test=held_out(whole, test, fingerprints["data"]),
        encoding=encoding,
        rows=rows.count,
        fingerprint=fingerprint(list(fingerprints.values())),
        notes=tuple(notes),
        split="time" if is_by_time else "group",
        seen=SeenRows.of(hashes, float(by_chance), train, validation),
    )
    return with_separate(data, separate, settings, hashes[test])


def _steps(data: Arrays | RawTable, strings: str) -> RawTable:
    table = table_of_array(data)
    return spelled_out(table, strings) if strings else table


def _infer(table: RawTable, settings: DataSettings, needs: Needs) -> tuple[TableSchema, list[str], str]:
    schema = replace(TableSchema.infer(table, replace(settings, group=""), needs), picture=[])
    keys, time = revise_roles(table, schema.columns, settings)
    if not schema.inputs or any(column.kind == "text" for column in schema.inputs):
        targets = [f"{name!r} is the target, which this model leaves out." for name in schema.targets]
        found = " ".join([*targets, *schema.summary()])
        raise InputError(f"This model takes numbers or symbols, one step a row, and {table.name} has none. {found}")
    check_missing_codes(table, schema.columns, schema.missing)
    return schema, keys, time


def _fit(
    schema: TableSchema, keys: list[str], time: str, rows: ParsedRows, train: Array, dtype: str
) -> ObservationEncoding:
    numbers, symbols = [], []
    for name, values in rows.inputs.items():
        if isinstance(values, Labels):
            encoder = CategoryEncoder.fit(name, values, train, pair_as_bit=False, indicators=False)
            every = [values.names[index] for index in np.flatnonzero(values[train].counts()).tolist()]
            symbols.append(replace(encoder, levels=every or encoder.levels))  # It would keep only the commonest.
        else:
            numbers.append(NumberEncoder.fit([name], values, train, "standard", indicators=False))
    return ObservationEncoding(schema, keys, time, numbers, symbols, dtype)


def _blank_outliers(rows: ParsedRows, table: RawTable) -> None:
    """A state would be spent on each. They become missing values, since leaving rows out would close up the steps."""
    named = []
    for name, values in rows.inputs.items():
        if not isinstance(values, Labels) and len(far := outlier_cells(values)[:, 0]):
            named += [f"{spell(values[row, 0])} in {name!r} on {place_of(row, table.lines)}" for row in far]
            rows.inputs[name] = values.copy()
            rows.inputs[name][far] = np.nan
    if named:
        rows.notes.append(
            Caveat(f"Outliers are taken as missing: {listed(named, 5)}. To keep them, set data.outliers=keep.")
        )


def _places(rows: ParsedRows, keys: list[str], time: str) -> Array:
    """New data that lacks the keys is one sequence, and without a time for every row it is in order already."""
    table = rows.table
    assert table is not None
    labels = [column.read(table) for column in rows.columns if column.name in keys and table.find(column.name)]
    if not labels and not keys and SEQUENCE in table.cells.keys() - {column.name for column in rows.columns}:
        labels = [table.labels(SEQUENCE)]
    sequences = combined(labels)[0] + 1 if labels else np.zeros(rows.count, np.int64)
    times = times_in(table, time, rows.columns) if time and table.find(time) else np.zeros(rows.count)
    order = sequences.argsort(kind="stable") if np.isnan(times).any() else np.lexsort((times, sequences))
    places = np.empty(rows.count, np.int64)
    places[order] = np.arange(rows.count) + sequences[order]
    return places


def _sequence_numbers(places: Array) -> Array:
    """From 0."""
    order = places.argsort(kind="stable")
    numbers = np.zeros(len(places), np.int64)
    numbers[order[1:]] = np.cumsum(np.diff(places[order]) > 1)
    return numbers


def _hold_out(
    rows: ParsedRows, places: Array, settings: DataSettings, own_test: bool
) -> tuple[tuple[Array, Array, Array], bool]:
    """The train, validation and test rows, and whether they are split by time."""
    sequences = _sequence_numbers(places)
    lengths = np.bincount(sequences)
    is_by_time = settings.split == "time" or (settings.split == "auto" and len(lengths) < _ENOUGH_TO_HOLD_OUT)
    if not is_by_time and len(lengths) == 1:
        raise InputError(f"data.split={settings.split} holds out whole sequences, and this data is one.")
    firsts = np.full(len(lengths), places.max())
    np.minimum.at(firsts, sequences, places)
    steps = places - firsts[sequences]
    if is_by_time:
        groups = (steps + 1) / lengths[sequences]
    else:  # Long sequences that are the same are copies. Short ones may well recur by chance.
        hashes = np.zeros(len(lengths), np.uint64)
        np.add.at(
            hashes, sequences, row_hashes(list(rows.inputs.values())) * (2 * steps.astype(np.uint64) + np.uint64(1))
        )
        has_numbers = not all(isinstance(values, Labels) for values in rows.inputs.values())
        may_recur = (lengths < 30) & (not has_numbers) | (settings.split == "random")
        groups = np.where(may_recur, np.arange(len(lengths), dtype=np.uint64), hashes)[sequences]
    return split(rows.count, settings, own_test=own_test, in_order=is_by_time, groups=groups), is_by_time
