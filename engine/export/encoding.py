"""A run's encoding outside Reverie: as torch operations on raw numbers, or else as a description."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.encode.base import Encoder
from reverie.engine.data.encode.discrete import BitEncoder, CategoryEncoder, StateEncoder
from reverie.engine.data.encode.numbers import NumberEncoder
from reverie.engine.data.encode.pixels import PixelEncoder
from reverie.engine.data.encode.rows import RowEncoding
from reverie.engine.data.infer.array_schema import ArraySchema, channels_first
from reverie.engine.data.infer.table_schema import TableSchema
from reverie.engine.data.labels import native
from reverie.engine.data.read.missing import blank_codes, blank_inputs, numeric_codes
from reverie.engine.data.wording import listed


def takes_numbers(encoding: RowEncoding) -> bool:
    """Whether every input is a number, whose features depend on it alone."""
    return all(map(_takes_numbers, encoding.encoders))


def _takes_numbers(encoder: Encoder) -> bool:
    match encoder:
        case CategoryEncoder():
            return not any(isinstance(level, str) for level in native(encoder.levels))
        case StateEncoder():
            return not isinstance(encoder.levels[0], str)
        case PixelEncoder():
            return encoder.binarize != "sample"
    return isinstance(encoder, NumberEncoder | BitEncoder)


def rounding_caveats(encoding: RowEncoding) -> list[Caveat]:
    """Names the columns whose raw values would be rounded by over a thousandth of their standard deviation."""
    rounding = np.finfo(encoding.dtype).eps / 2
    numbers = (encoder for encoder in encoding.encoders if isinstance(encoder, NumberEncoder))
    blurred = [
        each.column or "some columns"  # One encoder serves all the columns of an array.
        for each in numbers
        if (rounding * np.abs(each.offset) > 1e-3 * np.array(each.scale)).any()
    ]
    note = (
        f"Raw {encoding.dtype} values are too coarse for {listed(blurred, 5)}, so the answers will be a little off. "
        "Train with train.dtype=float64, or take a constant off the values."
    )
    return [Caveat(note)] if blurred else []


def raw_shape(encoding: RowEncoding) -> list[int]:
    """Of one row: as in the training array, or a value for each input column of a table."""
    schema = encoding.schema
    return (schema.shape or [1]) if isinstance(schema, ArraySchema) else [len(schema.input_names())]


class RawEncoding:
    """What `RowEncoding.apply` does to numbers, with NaN for a missing value."""

    def __init__(self, encoding: RowEncoding) -> None:
        self._encoding = encoding
        self._dtype: torch.dtype = getattr(torch, encoding.dtype)

    def __call__(self, raw: Tensor) -> Tensor:
        encoding = self._encoding
        if channels_first(raw_shape(encoding)):
            raw = raw.permute(0, 2, 3, 1)
        values = raw.flatten(1)
        for codes in self._missing_codes():
            values = torch.where(values == self._tensor(codes), torch.nan, values)
        names = encoding.schema.input_names()
        features = []
        for encoder in encoding.encoders:
            place = names.index(encoder.column) if encoder.names else None
            features.append(self._encode(encoder, values if place is None else values[:, place : place + 1]))
        x = torch.cat(features, 1)
        if whitening := encoding.whitening:
            return (x - self._tensor(whitening.mean)) @ self._tensor(whitening.axes / whitening.scale)
        return x

    def _encode(self, encoder: Encoder, values: Tensor) -> Tensor:
        match encoder:
            case NumberEncoder():
                return self._numbers(encoder, values)
            case PixelEncoder():
                return self._pixels(encoder, values)
            case BitEncoder():
                is_on = (values == encoder.on).to(self._dtype)
                return torch.where(values == encoder.off, is_on, is_on.maximum(self._tensor(encoder.fill)))
            case StateEncoder():
                return self._one_hot(values, encoder.levels, encoder.fill).flatten(1)
        assert isinstance(encoder, CategoryEncoder)
        x = self._one_hot(values, native(encoder.levels), [encoder.fill]).flatten(1)
        x = x[:, 1:] if encoder.drop_first else x
        return torch.cat([x, values.isnan().to(self._dtype)], 1) if encoder.flagged else x

    def _numbers(self, encoder: NumberEncoder, values: Tensor) -> Tensor:
        # The offset is taken off in two parts, so that a large one costs no precision in float32.
        offset = np.array(encoder.offset)
        rounded = offset.astype(self._encoding.dtype)
        x = (values - self._tensor(rounded) - self._tensor(offset - rounded)) / self._tensor(encoder.scale)
        missing = values.isnan()
        x = torch.where(missing, self._tensor((encoder.fill - offset) / encoder.scale), x)
        if encoder.scaling == "unit":
            x = x.clamp(0, 1)
        return torch.cat([x, missing.to(self._dtype)[:, encoder.flagged]], 1) if encoder.flagged else x

    def _pixels(self, encoder: PixelEncoder, values: Tensor) -> Tensor:
        values = torch.where(values.isnan(), encoder.black, values)
        if encoder.binarize:
            return (values > (encoder.black + encoder.white) / 2).to(self._dtype)
        x = (values - encoder.black) / (encoder.white - encoder.black)
        return x - self._tensor(encoder.mean) if encoder.mean else x

    def _one_hot(self, values: Tensor, levels: ArrayLike, fill: list[int]) -> Tensor:
        """[rows, columns, levels]. A value that is none of the levels is the one at `fill`, or none at all for -1."""
        x = (values[:, :, None] == self._tensor(levels)).to(self._dtype)
        filled = np.array(fill)[:, None] == np.arange(np.size(levels))
        return x + (1 - x.sum(2, keepdim=True)) * self._tensor(filled)

    def _missing_codes(self) -> list[Array]:
        """For each number in `data.missing`, a row with that number in the columns where it is a code, or NaN."""
        schema = self._encoding.schema
        width = int(np.prod(raw_shape(self._encoding)))
        found = []
        for code in numeric_codes(entry.rpartition(":")[2] for entry in schema.missing):
            row = np.full(width, code)
            if isinstance(schema, TableSchema):
                blanked = np.concatenate([blank_codes(row[:1], column.spellings) for column in schema.inputs])
            else:
                blanked = blank_inputs(row, schema.missing)
            found.append(np.where(np.isnan(blanked), code, np.nan))
        return found

    def _tensor(self, values: ArrayLike) -> Tensor:
        return torch.tensor(np.array(values), dtype=self._dtype)


def to_units(encoding: RowEncoding) -> Callable[[Tensor], Tensor]:
    """From standardised targets to the user's units."""
    assert encoding.target
    dtype = getattr(torch, encoding.dtype)
    mean, scale = (torch.tensor(values, dtype=dtype) for values in (encoding.target.mean, encoding.target.scale))
    return lambda y: y * scale + mean


def describe(encoding: RowEncoding) -> dict[str, Any]:
    """All that was fitted, as JSON values. docs/python.md says what each kind of column does with its own."""
    columns = []
    for encoder, span in encoding.spans():
        fitted = dataclasses.asdict(encoder)
        del fitted["names"]
        kind = type(encoder).__name__.removesuffix("Encoder").lower()
        columns.append({"column": encoder.column, "kind": kind, "features": [span.start, span.stop]} | fitted)
    described: dict[str, Any] = {"feature_names": encoding.feature_names, "columns": columns}
    described["missing"] = encoding.schema.missing
    if whitening := encoding.whitening:
        described["whitening"] = {name: array.tolist() for name, array in dataclasses.asdict(whitening).items()}
    return described
