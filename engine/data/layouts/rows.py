"""Independent rows: tables, arrays and pictures."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from typing import Any, Literal, Self

import numpy as np

from reverie.engine import stored as records
from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat, about
from reverie.engine.data.blockwise import blocks, in_threads
from reverie.engine.data.dataset import Dataset, Encoding, Split
from reverie.engine.data.encode.base import Encoder
from reverie.engine.data.encode.choose import fit_fields
from reverie.engine.data.encode.dates import DateEncoder
from reverie.engine.data.encode.discrete import BitEncoder, CategoryEncoder, StateEncoder
from reverie.engine.data.encode.novelty import novelty_notes
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.encode.pixels import PixelEncoder
from reverie.engine.data.encode.target import TargetEncoder
from reverie.engine.data.encode.whitening import Whitening
from reverie.engine.data.encode.words import WordEncoder
from reverie.engine.data.hashing import fingerprint, row_hashes
from reverie.engine.data.infer.array_schema import ArraySchema
from reverie.engine.data.infer.outlier_rows import screen, tame
from reverie.engine.data.infer.schema import WHOLE, Schema, Values
from reverie.engine.data.infer.target import labelled
from reverie.engine.data.labels import Labels, native
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.sources import Loaded, Sources, load
from reverie.engine.data.seen import SeenRows
from reverie.engine.data.split.duplicates import Repeats, find_repeats
from reverie.engine.data.split.holdout import Columns, Holdout, choose_holdout, group_rows, new_test_rows, split_rows
from reverie.engine.data.split.leakage import giveaway_caveats
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Inputs, Needs

_FIELDS: dict[str, type[Encoder]] = {
    "Numbers": NumberEncoder,
    "Pixels": PixelEncoder,
    "Bits": BitEncoder,
    "States": StateEncoder,
    "Categories": CategoryEncoder,
    "Dates": DateEncoder,
    "Words": WordEncoder,
}
"""By their tags in a checkpoint."""


class RowEncoding(Encoding):
    layout = "rows"

    holdout = Holdout()

    def __init__(
        self,
        schema: Schema,
        inputs: Inputs,
        fields: list[Encoder],
        target: TargetEncoder | None,
        dtype: str,
        rotation: Whitening | None = None,
    ) -> None:
        self.schema, self.inputs, self.encoders, self.target = schema, inputs, fields, target
        self.dtype, self.rotation = dtype, rotation
        self.features = sum(field.width for field in fields)
        self.columns = schema.roles()
        self.log_jacobian = sum(field.log_jacobian() for field in fields)
        if rotation:
            self.log_jacobian -= float(np.log(rotation.scale).sum())
        else:
            self.feature_names = tuple(name for field in fields for name in field.feature_names())
            self.bits = tuple(span.start + bit for field, span in self.spans() for bit in field.bits())
            # Pixels coded as one-hot states no longer lie as a picture.
            self.picture = tuple(schema.picture) if schema.picture and prod(schema.picture) == self.features else None
            if isinstance(fields[0], PixelEncoder) and fields[0].mean:
                self.mean_picture = np.array(fields[0].mean, np.float32)
            self.groups = tuple(
                (span.start + start, span.start + stop)
                for field, span in self.spans()
                for start, stop in field.groups()
            )
        if target:
            self.target_names = tuple(target.names)
            self.classes = tuple(native(target.classes))
            self.outputs = len(target.classes or target.mean)
            self.target_scale = np.array(target.scale or [1.0] * self.outputs)

    def spans(self) -> Iterator[tuple[Encoder, slice]]:
        stops = accumulate(field.width for field in self.encoders)
        return ((field, slice(stop - field.width, stop)) for field, stop in zip(self.encoders, stops, strict=True))

    def check(self, values: Values) -> list[str]:
        """How many new values are unseen, empty or far outside the training range, by column."""
        columns = ((field, values.inputs[field.names[0] if field.names else WHOLE]) for field in self.encoders)
        found = [novelty for field, column in columns for novelty in field.check(column)]
        if self.target:
            found += self.target.check(values.target)
        return novelty_notes(found, values.rows, empty_is_routine=self.target is None)

    def encode(self, values: Values) -> Split:
        """Every row. Each column of `values` is released once coded, which halves the peak of memory."""
        size = values.rows * self.features * np.dtype(self.dtype).itemsize
        require_memory(2 * size, f"Coding {values.rows:,} rows of {self.features:,} features")
        # Column by column, only a column-major array is written in order.
        order: Literal["C", "F"] = "F" if len(self.encoders) > 1 else "C"
        x = np.empty((values.rows, self.features), self.dtype, order)
        filled = np.zeros(x.shape, bool, order)  # Untouched pages of zeros cost no memory.

        def code(field: Encoder, span: slice) -> bool:
            column = field.in_range(values.inputs.pop(field.names[0] if field.names else WHOLE))

            def code_rows(block: slice) -> bool:
                x[block, span], gaps = field.encode(column[block])
                if gaps is not None:
                    filled[block, span] = gaps
                return gaps is not None

            return any(in_threads(code_rows, blocks(values.rows, field.width), x.size))

        gaps = any(in_threads(lambda each: code(*each), self.spans(), x.size))
        known = np.logical_not(filled, out=filled) if gaps else None
        part = Split(x, None, values.weight, known, np.arange(values.rows), values.keys, tuple(values.notes))
        if self.target and values.target is not None:
            y = self.target.encode(values.target, self.dtype)
            part = replace(part, y=y, notes=(*part.notes, *_unseen_classes(values.target, y)))
        return self.turned(part)

    def turned(self, part: Split) -> Split:
        if not self.rotation:
            return part
        self.rotation.turn(part.x)
        return replace(part, known=None)  # Every component mixes known values with filled ones.

    def _is_coded(self, source: Any) -> bool:
        """Whether it is an array that needs no copy, which would take longer than many a model's answer."""
        if not isinstance(self.schema, ArraySchema) or self.rotation or self.schema.missing:
            return False
        if type(source) is not np.ndarray or source.dtype != self.dtype or not source.flags.c_contiguous:
            return False
        if not source.size or source.shape[1:] not in ((self.features,), self.picture):
            return False
        pieces = [source[block] for block in blocks(len(source), self.features)]
        return self.encoders[0].keeps(pieces[0]) and all(
            in_threads(self.encoders[0].keeps, pieces[1:], source.size // 8)
        )

    def apply(self, source: Any, inputs: dict[str, Any] | None = None) -> Split:
        """`inputs`, if given, is filled with the columns as they were read."""
        if self._is_coded(source):
            return Split(source.reshape(len(source), -1), index=np.arange(len(source)))
        values, groups = self._read(source)
        values.notes += self.check(values)
        if inputs is not None:
            inputs |= values.inputs
        part = self.encode(values)
        return replace(_take(part, np.arange(len(part))), keys=part.keys, notes=part.notes, group=groups)

    def _read(self, source: Any) -> tuple[Values, Array | None]:
        """New rows and, if they can be measured, which of them are one case by the rule that split the run's own."""
        schema, holdout = self.schema, self.holdout
        if holdout.split != "group":
            return schema.read(source), None
        ids = None
        if holdout.column:
            from reverie.engine.data.infer.table_schema import TableSchema

            assert isinstance(schema, TableSchema)
            table = schema.table_of(source)
            values = schema.read_table(table)
            if name := table.find(holdout.column):
                (column,) = (each for each in schema.columns if each.name == holdout.column)
                ids = Columns(table, [replace(column, name=name)])
        else:
            values = schema.read(source)
        if values.target is None:
            return values, None
        return values, group_rows(holdout, row_hashes([*values.inputs.values(), values.target]), ids)

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        return _hashes(self.schema.read(source), needs)

    def restore_inputs(self, x: Array) -> Array | Mapping[str, Array]:
        return self.arranged(self.decode(x))

    def decode(self, x: Array) -> list[Array]:
        """Each field's [rows, columns] in the user's own coding."""
        x = self.rotation.undo(x) if self.rotation else np.asarray(x)
        return [field.decode(x[:, span]) for field, span in self.spans()]

    def arranged(self, decoded: list[Array]) -> Array | Mapping[str, Array]:
        if isinstance(self.schema, ArraySchema):
            return self.schema.unflatten(decoded[0])
        names = [name for field in self.encoders for name in field.names or self.schema.input_names()]
        return dict(zip(names, (column for each in decoded for column in each.T), strict=True))

    def restore_target(self, y: Array) -> Array:
        if self.target is None:
            raise InputError("This run was trained without a target.")
        return np.array(self.classes)[y] if self.classes else self.target.decode(y)

    def dump(self) -> tuple[dict[str, Any], dict[str, Array]]:
        tags = {kind: tag for tag, kind in _FIELDS.items()}
        record = {
            "array" if isinstance(self.schema, ArraySchema) else "table": self.schema,
            "inputs": self.inputs,
            "fields": [[tags[type(field)], field] for field in self.encoders],
            "target": self.target,
            "dtype": self.dtype,
            "holdout": self.holdout,
        }
        return records.dump(record), records.dump(self.rotation) or {}

    @classmethod
    def restore(cls, record: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        if "array" in record:
            schema: Schema = records.load(ArraySchema, record["array"])
        else:
            from reverie.engine.data.infer.table_schema import TableSchema

            schema = records.load(TableSchema, record["table"])
        fields = [records.load(_FIELDS[tag], fitted) for tag, fitted in record["fields"]]
        target = records.load(TargetEncoder, record["target"]) if record["target"] else None
        rotation = records.load(Whitening, arrays) if arrays else None
        encoding = cls(schema, record["inputs"], fields, target, record["dtype"], rotation)
        encoding.holdout = records.load(Holdout, record.get("holdout", {}))
        return encoding


ENCODING = RowEncoding


@dataclass(frozen=True)
class _Parsed:
    schema: Schema
    values: Values
    tested: Values | None
    """The separate test data."""
    fingerprints: list[str]
    repeats: Repeats
    holdout: Holdout
    groups: Array | None


def prepare(settings: DataSettings, needs: Needs, dtype: str, sources: Sources, stored: RowEncoding | None) -> Dataset:
    parsed = _parse(load(settings, sources), settings, needs, stored)
    schema, values, tested, holdout = parsed.schema, parsed.values, parsed.tested, parsed.holdout
    if not stored and settings.wild == "omit":
        schema.wild = screen(values, schema, with_target=needs.target != "unused")
    wild = [row for row in schema.wild if 0 <= row < values.rows]  # Stored rows meet the data before it is verified.
    tame(values, wild)
    usable = _usable(values, needs, "", wild)
    classes = values.target.codes[usable] if isinstance(values.target, Labels) else None
    (train, validation, test), notes = split_rows(holdout, parsed.groups, usable, settings, tested is not None, classes)
    seen = SeenRows.of(parsed.repeats.hashes, parsed.repeats.chance, train, validation)

    if stored:
        encoding, whole = stored, stored.encode(values)
    else:
        notes += _giveaways(parsed, train, needs)
        encoding, whole = _fit(schema, values, train, len(usable), settings, needs, dtype)
        encoding.holdout = holdout

    notes = [*whole.notes, *notes]
    groups = parsed.groups if holdout.split == "group" else None
    parts = [_identified(whole, rows, parsed.fingerprints[0], groups) for rows in (validation, test)]
    if tested is not None:
        rows, hashes = _usable(tested, needs, "test "), _hashes(tested, needs)
        tested.notes += about("Test data", encoding.check(tested))
        coded = encoding.encode(tested)
        if encoding.classes and coded.y is not None and needs.target in ("required", "classes"):
            rows = rows[coded.y[rows] >= 0]
            if not len(rows):
                raise InputError("No test row has a label that was seen in training.")
        given = _identified(coded, rows, parsed.fingerprints[1])
        assert given is not None
        parts[1], overlap = new_test_rows(given, hashes[rows], seen, settings)
        notes += [*coded.notes, *overlap]
    identity = fingerprint(parsed.fingerprints)
    return Dataset(
        _take(whole, train), parts[0], parts[1], encoding, len(usable), identity, tuple(notes), holdout.split, seen
    )


def _giveaways(parsed: _Parsed, train: Array, needs: Needs) -> list[str]:
    target = parsed.values.target
    if target is None or needs.target == "unused" or parsed.schema.picture:
        return []
    rows = train[labelled(target)[train]]
    if parsed.holdout.split == "group" and parsed.groups is not None:
        rows = rows[np.unique(parsed.groups[rows], return_index=True)[1]]
    return giveaway_caveats(parsed.values.inputs, target, rows)


def _case(values: Values, needs: Needs) -> tuple[list[Any], Labels | Array | None]:
    """What makes two rows the same case: their inputs, and their target if the model cannot do without one."""
    return list(values.inputs.values()), values.target if needs.target in ("required", "classes") else None


def _hashes(values: Values, needs: Needs) -> Array:
    inputs, target = _case(values, needs)
    return row_hashes(inputs if target is None else [*inputs, target])


def _fit(
    schema: Schema, values: Values, train: Array, usable: int, settings: DataSettings, needs: Needs, dtype: str
) -> tuple[RowEncoding, Split]:
    """A coding fitted on the `train` rows, and every row in that coding."""
    inputs, fields, notes = fit_fields(values.inputs, train, schema.picture, settings, needs)
    target = None if values.target is None else TargetEncoder.fit(schema.targets, values.target, train)
    if target and needs.target != "unused":
        _check_target(target, needs, usable)
        notes.append(target.summary())
    encoding = RowEncoding(schema, inputs, fields, target, dtype)
    whole = encoding.encode(values)
    if inputs == "real" and settings.normalize in ("pca", "whiten"):
        floor = 1e-4 if schema.picture else 1e-8  # Pictures have corners that hardly ever vary.
        rotation = Whitening.fit(whole.x, train, settings.normalize == "whiten", floor)
        encoding = RowEncoding(schema, inputs, fields, target, dtype, rotation)
        whole = encoding.turned(whole)
    return encoding, replace(whole, notes=(*whole.notes, *notes))


def _identified(whole: Split, rows: Array, source: str, groups: Array | None = None) -> Split | None:
    if not len(rows):
        return None
    identity = fingerprint([source, rows.astype(np.int64)])
    return replace(_take(whole, rows), identity=identity, group=None if groups is None else groups[rows])


def _parse(loaded: Loaded, settings: DataSettings, needs: Needs, stored: RowEncoding | None) -> _Parsed:
    """The raw cells are let go on return."""
    data = loaded.rows()
    schema, values = (stored.schema, stored.schema.read(data)) if stored else _fit_schema(loaded, settings, needs)
    repeats = find_repeats(*_case(values, needs))
    source = None if isinstance(data, Arrays) else Columns(data, getattr(schema, "columns", []))
    target = None if needs.target == "unused" else values.target
    holdout = stored.holdout if stored else choose_holdout(settings, repeats, source, target)
    if not stored and not settings.group and holdout.split == "group" and holdout.column:
        # Knowing the group can change the roles of the columns.
        return _parse(loaded, replace(settings, group=holdout.column), needs, None)
    groups = group_rows(holdout, repeats.hashes, source)
    tested = None if loaded.test is None else schema.read(loaded.test)
    return _Parsed(schema, values, tested, loaded.fingerprints(), repeats, holdout, groups)


def _fit_schema(loaded: Loaded, settings: DataSettings, needs: Needs) -> tuple[Schema, Values]:
    data = loaded.rows()
    if isinstance(data, Arrays):
        return ArraySchema.fit(data, settings, needs)
    from reverie.engine.data.infer.table_schema import TableSchema

    return TableSchema.fit(data, settings, needs, loaded.target)


def _usable(values: Values, needs: Needs, part: str, wild: Sequence[int] = ()) -> Array:
    """The rows that can be learnt from or measured on."""
    keep = np.ones(values.rows, bool)
    if needs.target in ("required", "classes"):
        keep = ~keep if values.target is None else labelled(values.target)
        if not keep.any():
            raise InputError(f"No {part}row has a value for the target.")
        if not keep.all():
            values.notes.append(f"Left out {part}rows with no target: {np.count_nonzero(~keep):,}.")
    if values.weight is not None:
        if values.weight.shape != keep.shape or not (values.weight[keep] >= 0).all():
            raise InputError(f"data.weight needs a number, 0 or more, for every {part}row.")
        if (weightless := keep & (values.weight == 0)).any():
            values.notes.append(f"Left out {part}rows of weight 0: {np.count_nonzero(weightless):,}.")
        if not (keep := keep & ~weightless).any():
            raise InputError(f"Every {part}row has the weight 0.")
    keep[list(wild)] = False
    return np.flatnonzero(keep)


def _check_target(target: TargetEncoder, needs: Needs, rows: int) -> None:
    name = target.names[0]
    if needs.target == "classes" and not target.classes:
        raise InputError(f"This model predicts classes, but the target {name!r} holds real values.")
    if len(target.classes) == 1 and needs.target != "optional":
        raise InputError(f"The target {name!r} is always {target.classes[0]!r}: there is nothing to learn.")
    if len(target.classes) > max(50, 0.8 * rows):
        raise InputError(
            f"The target {name!r} has {len(target.classes):,} different labels in {rows:,} rows, "
            "so it names the rows and not their classes."
        )


def _unseen_classes(target: Labels | Array, y: Array) -> list[str]:
    if not isinstance(target, Labels) or not len(unseen := target.codes[(y < 0) & (target.codes >= 0)]):
        return []
    example = target.names[unseen[0]]
    note = f"Rows whose label was not seen in training, such as {example!r}, cannot be measured: {len(unseen):,}."
    return [Caveat(note)]


def _take(part: Split, rows: Array) -> Split:
    """Some rows, contiguous, with their weights averaging 1."""
    weight = None if part.weight is None else np.nan_to_num(part.weight[rows]).clip(0)
    known = None if part.known is None else _gather(part.known, rows)
    return Split(
        _gather(part.x, rows),
        None if part.y is None else part.y[rows],
        None if weight is None or not weight.any() else (weight / weight.mean()).astype(part.x.dtype),
        None if known is None or known.all() else known,
        rows,
    )


def _gather(x: Array, rows: Array) -> Array:
    if x.flags.c_contiguous and np.array_equal(rows, np.arange(len(x))):
        return x
    gathered = np.empty((len(rows), x.shape[1]), x.dtype)

    def gather(block: slice) -> None:
        if x.flags.c_contiguous:
            x.take(rows[block], 0, gathered[block], "clip")  # In any other mode, it fills a buffer first.
        else:
            gathered[block] = x[rows[block]]

    in_threads(gather, blocks(*gathered.shape), gathered.size)
    return gathered
