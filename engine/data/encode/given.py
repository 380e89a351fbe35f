"""The values that a user gave, where their coding cannot carry them: unseen states, and every digit of a number."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Encoding, Split
from reverie.engine.data.encode.base import Encoder
from reverie.engine.data.encode.discrete import CategoryEncoder, StateEncoder
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.encode.pixels import PixelEncoder
from reverie.engine.data.infer.schema import WHOLE
from reverie.engine.data.labels import Labels, native
from reverie.engine.data.layouts.rows import RowEncoding


@dataclass(frozen=True)
class Unseen:
    """The rows in which one column holds a state that training never saw."""

    rows: Array
    features: slice
    states: Array
    """[states, features]: how each of the column's known states is coded."""


class GivenRows:
    """New rows, both coded and as they were read."""

    def __init__(self, encoding: Encoding, source: Any) -> None:
        self._coding = encoding
        self._inputs: dict[str, Any] = {}
        """Empty for an array that is its own coding, and for data that is not independent rows."""
        self.part: Split = (
            encoding.apply(source, self._inputs) if isinstance(encoding, RowEncoding) else encoding.apply(source)
        )

    def unseen(self) -> Iterator[Unseen]:
        for field, span, values in self._columns():
            if isinstance(field, CategoryEncoder):
                states = np.eye(len(field.levels))[:, int(field.single) :]
                strange = _is_unseen(values, field)[:, None]
            elif isinstance(field, StateEncoder):
                states = np.eye(len(field.levels))
                strange = _present(values) & ~np.isin(values, field.levels)
            else:
                continue
            for column in np.flatnonzero(strange.any(0)):
                start = span.start + column * states.shape[1]
                yield Unseen(np.flatnonzero(strange[:, column]), slice(start, start + states.shape[1]), states)

    def with_state(self, x: Array, features: slice, state: Array) -> Array:
        """A copy of coded rows, with one column set to a state, or to a state for each row."""
        rotation = self._rows.rotation
        changed = rotation.undo(x) if rotation else x.copy()
        changed[:, features] = state
        if rotation:
            rotation.turn(changed)
        return changed.astype(x.dtype, copy=False)

    def restore(self, x: Array, held: Array) -> Array | Mapping[str, Array]:
        """Coded rows in the user's own coding. In the `held` rows, each value that was given is exactly as it was."""
        if not self._inputs:
            return self._coding.restore_inputs(x)
        decoded = self._rows.decode(x)
        for place, (field, _, values) in enumerate(self._columns()):
            if isinstance(field, CategoryEncoder):
                decoded[place] = _with_unseen_labels(decoded[place], values, field)
            elif isinstance(field, PixelEncoder) and not field.binarize:
                decoded[place] = _overlaid(decoded[place], field.in_range(values), held)
            elif isinstance(field, NumberEncoder | StateEncoder) and values.dtype.kind != "U":
                decoded[place] = _overlaid(decoded[place], values, held)
        return self._rows.arranged(decoded)

    @property
    def _rows(self) -> RowEncoding:
        assert isinstance(self._coding, RowEncoding)
        return self._coding

    def _columns(self) -> Iterator[tuple[Encoder, slice, Any]]:
        for field, span in self._rows.spans() if self._inputs else ():
            yield field, span, self._inputs[field.names[0] if field.names else WHOLE]


def _present(values: Array) -> Array:
    present: Array = values != "" if values.dtype.kind == "U" else ~np.isnan(values)
    return present


def _is_unseen(labels: Labels, field: CategoryEncoder) -> Array:
    return (labels.among(field.levels) < 0) & (labels.codes >= 0)


def _overlaid(decoded: Array, values: Array, held: Array) -> Array:
    """Whole numbers stay whole numbers."""
    merged = np.where(_present(values) & held[:, None], values, decoded)
    narrowed = merged.astype(decoded.dtype)
    return narrowed if np.array_equal(narrowed, merged) else merged


def _with_unseen_labels(decoded: Array, labels: Labels, field: CategoryEncoder) -> Array:
    unseen = _is_unseen(labels, field)
    if not unseen.any():
        return decoded
    merged = decoded.astype(object)
    merged[unseen, 0] = np.array(native(labels.names), object)[labels.codes[unseen]]
    return merged
