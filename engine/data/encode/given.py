"""The values that a user gave, where their encoding cannot carry them: unseen states, and every digit of a number."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Encoding
from reverie.engine.data.encode.base import Encoder
from reverie.engine.data.encode.discrete import CategoryEncoder, StateEncoder, is_missing
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.encode.pixels import PixelEncoder
from reverie.engine.data.encode.rows import RowEncoding
from reverie.engine.data.labels import Labels, native


class Unseen(NamedTuple):
    """The rows in which one column holds a state that training never saw."""

    rows: Array
    features: slice
    states: Array
    """[states, features]: how each of the column's known states is encoded."""


class GivenRows:
    """New rows, both encoded and as they were read."""

    def __init__(self, encoding: Encoding, source: Any) -> None:
        self._encoding = encoding
        self._columns: list[tuple[Encoder, slice, Any]] = []
        """It is empty for an array that is its own features, and for data that is not independent rows."""
        if isinstance(encoding, RowEncoding) and not encoding.is_encoded(source):
            rows = encoding.schema.read(source)
            self._columns = [(encoder, span, rows.inputs[encoder.column]) for encoder, span in encoding.spans()]
            self.split = encoding.apply_to_parsed(rows)
        else:
            self.split = encoding.apply(source)

    def unseen(self) -> Iterator[Unseen]:
        for encoder, span, values in self._columns:
            if isinstance(encoder, CategoryEncoder | StateEncoder):
                states = np.eye(len(encoder.levels))
                if isinstance(encoder, CategoryEncoder) and encoder.drop_first:
                    states = states[:, 1:]
                unseen = encoder.unseen(values)
                for column in np.flatnonzero(unseen.any(0)):
                    start = span.start + column * states.shape[1]
                    yield Unseen(np.flatnonzero(unseen[:, column]), slice(start, start + states.shape[1]), states)

    def with_state(self, x: Array, features: slice, state: Array) -> Array:
        """A copy of encoded rows, with one column set to a state, or to a state for each row."""
        assert isinstance(self._encoding, RowEncoding)
        whitening = self._encoding.whitening
        changed = whitening.inverse_transform(x) if whitening else x.copy()
        changed[:, features] = state
        if whitening:
            whitening.transform_in_place(changed)
        return changed.astype(x.dtype, copy=False)

    def restore(self, x: Array, held: Array) -> Array | Mapping[str, Array]:
        """As `restore_inputs`, but in the `held` rows each value that was given is exactly as it was."""
        if not self._columns:
            return self._encoding.restore_inputs(x)
        assert isinstance(self._encoding, RowEncoding)
        decoded = self._encoding.decode(x)
        for index, (encoder, _, values) in enumerate(self._columns):
            if isinstance(encoder, CategoryEncoder):
                decoded[index] = _with_labels(decoded[index], values, encoder.unseen(values)[:, 0])
            elif isinstance(encoder, PixelEncoder) and not encoder.binarize:
                decoded[index] = _with_numbers(decoded[index], encoder.on_training_scale(values), held)
            elif isinstance(encoder, NumberEncoder | StateEncoder) and values.dtype.kind != "U":
                decoded[index] = _with_numbers(decoded[index], values, held)  # An odd letter marks a missing one.
        return self._encoding.as_source(decoded)


def _with_numbers(decoded: Array, values: Array, rows: Array) -> Array:
    merged = np.where(~is_missing(values) & rows[:, None], values, decoded)
    narrowed = merged.astype(decoded.dtype)  # Whole numbers stay whole numbers.
    return narrowed if np.array_equal(narrowed, merged) else merged


def _with_labels(decoded: Array, labels: Labels, rows: Array) -> Array:
    if not rows.any():
        return decoded
    merged = decoded.astype(object)
    merged[rows, 0] = np.array(native(labels.names), object)[labels.codes[rows]]
    return merged
