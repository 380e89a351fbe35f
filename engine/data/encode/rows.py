"""The encoding of independent rows: an encoder for each column, with their features side by side."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import accumulate
from math import prod
from typing import Any, Literal, Self

import numpy as np

from reverie.engine import stored
from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.blockwise import blocks, in_threads
from reverie.engine.data.dataset import Encoding, Site, Split
from reverie.engine.data.encode.base import Encoder
from reverie.engine.data.encode.dates import DateEncoder
from reverie.engine.data.encode.discrete import BitEncoder, CategoryEncoder, StateEncoder
from reverie.engine.data.encode.novelty import novelty_notes
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.encode.pixels import PixelEncoder
from reverie.engine.data.encode.target import TargetEncoder
from reverie.engine.data.encode.whitening import Whitening
from reverie.engine.data.encode.words import WordEncoder
from reverie.engine.data.hashing import row_hashes
from reverie.engine.data.infer.array_schema import ArraySchema
from reverie.engine.data.infer.missing_codes import NO_CODE
from reverie.engine.data.infer.schema import ALL_COLUMNS, ParsedRows, Schema
from reverie.engine.data.labels import Labels, native
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.base import Hints
from reverie.engine.data.split.holdout import Holdout, take
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError
from reverie.engine.settings.data import Inputs, Needs

_ENCODERS: dict[str, type[Encoder]] = {
    "Numbers": NumberEncoder,
    "Pixels": PixelEncoder,
    "Bits": BitEncoder,
    "States": StateEncoder,
    "Categories": CategoryEncoder,
    "Dates": DateEncoder,
    "Words": WordEncoder,
}
"""By their tags in a checkpoint."""


@dataclass(eq=False)
class RowEncoding(Encoding):
    layout = "rows"

    schema: Schema
    inputs: Inputs
    encoders: list[Encoder]
    target: TargetEncoder | None
    dtype: str
    holdout: Holdout
    whitening: Whitening | None = None

    def __post_init__(self) -> None:
        self.features = sum(encoder.width for encoder in self.encoders)
        self.columns = self.schema.roles()
        self.is_alignment = isinstance(self.schema, ArraySchema) and bool(self.schema.sites)
        self.log_jacobian = sum(encoder.log_jacobian() for encoder in self.encoders)
        if self.target:
            self.target_names = tuple(self.target.names)
            self.classes = tuple(native(self.target.classes))
            self.outputs = self.target.width
            self.target_scale = self.target.scales()
        if self.whitening:  # Every component mixes all the columns, so none has a name or a kind.
            self.log_jacobian -= float(np.log(self.whitening.scale).sum())
            return
        self.feature_names = tuple(name for encoder in self.encoders for name in encoder.feature_names())
        self.bits = tuple(span.start + bit for encoder, span in self.spans() for bit in encoder.bits())
        self.column_features = {encoder.column: span for encoder, span in self.spans() if encoder.names}
        texts = (span for encoder, span in self.spans() if isinstance(encoder, WordEncoder))
        self.words = tuple(word for span in texts for word in range(span.start, span.stop))
        self.groups = tuple(
            (span.start + start, span.start + stop)
            for encoder, span in self.spans()
            for start, stop in encoder.one_hot_groups()
        )
        if self.schema.picture and prod(self.schema.picture) == self.features:  # One-hot pixels are no picture.
            self.picture = tuple(self.schema.picture)
        if isinstance(self.encoders[0], PixelEncoder) and self.encoders[0].mean:
            self.mean_picture = np.array(self.encoders[0].mean, np.float32)

    def spans(self) -> Iterator[tuple[Encoder, slice]]:
        """Each encoder, and where its features lie."""
        stops = accumulate(encoder.width for encoder in self.encoders)
        return ((each, slice(stop - each.width, stop)) for each, stop in zip(self.encoders, stops, strict=True))

    def encode(self, rows: ParsedRows, *, may_share: bool = False) -> Split:
        """An array that is its own features is not copied, if the result `may_share` its memory."""
        is_encoded = may_share and self.is_encoded(rows.inputs.get(ALL_COLUMNS))
        x, known = (rows.inputs[ALL_COLUMNS], None) if is_encoded else self._features(rows)
        split = Split(x, None, rows.weight, known, np.arange(rows.count), rows.keys, tuple(rows.notes))
        if self.target and rows.target is not None:
            y = self.target.encode(rows.target, self.dtype)
            split = replace(split, y=y, notes=(*split.notes, *_unseen_classes(rows.target, y)))
        return self.whiten(split)

    def _features(self, rows: ParsedRows) -> tuple[Array, Array | None]:
        """And which are known. Each input is taken out of `rows` once it is encoded, which halves the peak memory."""
        size = rows.count * self.features * np.dtype(self.dtype).itemsize
        require_memory(2 * size, f"Encoding {rows.count:,} rows of {self.features:,} features")
        # Column by column, only a column-major array is written in order.
        order: Literal["C", "F"] = "F" if len(self.encoders) > 1 else "C"
        x = np.empty((rows.count, self.features), self.dtype, order)
        imputed = np.zeros(x.shape, bool, order)  # Untouched pages of zeros cost no memory.

        def encode_column(encoder: Encoder, span: slice) -> bool:
            column = encoder.on_training_scale(rows.inputs.pop(encoder.column))

            def encode_block(block: slice) -> bool:
                x[block, span], missing = encoder.encode(column[block])
                if missing is not None:
                    imputed[block, span] = missing
                return missing is not None

            return any(in_threads(encode_block, blocks(rows.count, encoder.width), x.size))

        any_imputed = any(in_threads(lambda each: encode_column(*each), self.spans(), x.size))
        return x, np.logical_not(imputed, out=imputed) if any_imputed else None

    def whiten(self, split: Split) -> Split:
        if not self.whitening:
            return split
        self.whitening.transform_in_place(split.x)
        return replace(split, known=None)  # Every component mixes known values with imputed ones.

    def check(self, rows: ParsedRows) -> list[str]:
        """How many new values are unseen, missing or far outside the training range, by column."""
        found = [novelty for encoder in self.encoders for novelty in encoder.check(rows.inputs[encoder.column])]
        if self.target:
            found += self.target.check(rows.target)
        return novelty_notes(found, rows.count, empty_is_routine=self.target is None)

    def apply(self, source: Any) -> Split:
        if self.is_encoded(source):
            return Split(source.reshape(len(source), -1), index=np.arange(len(source)))
        return self.apply_to_parsed(self.schema.read(source))

    def apply_to_parsed(self, rows: ParsedRows) -> Split:
        groups = None
        if self.holdout.split == "group" and rows.target is not None:  # They can be measured, a case at a time.
            groups = self.holdout.groups(row_hashes([*rows.inputs.values(), rows.target]), rows)
        rows.table = None
        rows.notes += self.check(rows)
        split = self.encode(rows)
        return replace(take(split, np.arange(len(split))), keys=split.keys, notes=split.notes, group=groups)

    def is_encoded(self, source: Any) -> bool:
        """Whether it is an array that needs no copy, which would take longer than many a model's answer."""
        if not isinstance(self.schema, ArraySchema) or self.whitening or set(self.schema.missing) - {NO_CODE}:
            return False
        if type(source) is not np.ndarray or source.dtype != self.dtype or not source.flags.c_contiguous:
            return False
        if not source.size or source.shape[1:] not in ((self.features,), self.picture):
            return False
        first, *others = (source[block] for block in blocks(len(source), self.features))
        unchanged = self.encoders[0].leaves_unchanged
        return unchanged(first) and all(in_threads(unchanged, others, source.size // 8))

    def sites(self) -> list[Site]:
        if self.inputs not in ("bits", "states"):
            return []
        numbers = self.schema.sites if isinstance(self.schema, ArraySchema) else []
        sites = []
        for encoder, span in self.spans():
            states, names = ["0", "1"], encoder.feature_names()
            if isinstance(encoder, BitEncoder):
                states = [spell(encoder.off), spell(encoder.on)]
            elif isinstance(encoder, StateEncoder | CategoryEncoder):
                states = [level if isinstance(level, str) else spell(level) for level in encoder.levels]
                names = encoder.names
            width = len(states) if encoder.one_hot_groups() else 1
            for index, start in enumerate(range(span.start, span.stop, width)):
                number = numbers[index] if numbers else index + 1
                sites.append(Site(names[index] if names else number, states, range(start, start + width)))
        return sites

    def hints(self) -> Hints:
        return self.schema.hints()

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        return case_hashes(self.schema.read(source), needs)

    def group_ids(self, source: Any) -> Array | None:
        if self.holdout.split != "group" or not self.holdout.column:
            return None
        return self.holdout.ids(self.schema.read(source))

    def restore_inputs(self, x: Array) -> Array | Mapping[str, Array]:
        return self.as_source(self.decode(x))

    def decode(self, x: Array) -> list[Array]:
        """Each encoder's [rows, columns] in the user's own labels and units."""
        x = self.whitening.inverse_transform(x) if self.whitening else np.asarray(x)
        return [encoder.decode(x[:, span]) for encoder, span in self.spans()]

    def as_source(self, decoded: list[Array]) -> Array | Mapping[str, Array]:
        """What `decode` gives, in the shape of the training data."""
        if isinstance(self.schema, ArraySchema):
            return self.schema.unflatten(decoded[0])
        names = [name for encoder in self.encoders for name in encoder.names or self.schema.input_names()]
        return dict(zip(names, (column for each in decoded for column in each.T), strict=True))

    def restore_target(self, y: Array) -> Array:
        if self.target is None:
            raise InputError("This run was trained without a target.")
        return self.target.decode(y)

    def dump(self) -> tuple[dict[str, Any], dict[str, Array]]:
        tags = {kind: tag for tag, kind in _ENCODERS.items()}
        record = {
            "array" if isinstance(self.schema, ArraySchema) else "table": self.schema,
            "inputs": self.inputs,
            "fields": [[tags[type(encoder)], encoder] for encoder in self.encoders],
            "target": self.target,
            "dtype": self.dtype,
            "holdout": self.holdout,
        }
        return stored.dump(record), stored.dump(self.whitening) or {}

    @classmethod
    def restore(cls, record: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        if "array" in record:
            schema: Schema = stored.load(ArraySchema, record["array"])
        else:
            from reverie.engine.data.infer.table_schema import TableSchema

            schema = stored.load(TableSchema, record["table"])
        encoders = [stored.load(_ENCODERS[tag], fitted) for tag, fitted in record["fields"]]
        target = stored.load(TargetEncoder, record["target"]) if record["target"] else None
        holdout = stored.load(Holdout, record.get("holdout", {}))
        whitening = stored.load(Whitening, arrays) if arrays else None
        return cls(schema, record["inputs"], encoders, target, record["dtype"], holdout, whitening)


def case_hashes(rows: ParsedRows, needs: Needs) -> Array:
    """Two rows are the same case if their inputs are, and their targets if the model cannot do without one."""
    inputs = list(rows.inputs.values())
    return row_hashes([*inputs, rows.target] if needs.supervised and rows.target is not None else inputs)


def _unseen_classes(target: Labels | Array, y: Array) -> list[str]:
    if not isinstance(target, Labels) or not len(unseen := target.codes[(y < 0) & (target.codes >= 0)]):
        return []
    example = target.names[unseen[0]]
    note = f"Rows whose label was not seen in training, such as {example!r}, cannot be measured: {len(unseen):,}."
    return [Caveat(note)]
