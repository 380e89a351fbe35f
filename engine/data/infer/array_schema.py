"""Picks the inputs, target and weights out of arrays, the same way in training and at prediction."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import blocks, extremes
from reverie.engine.data.infer.letter_case import case_notes, choose_case
from reverie.engine.data.infer.missing_codes import refuse_evident_code
from reverie.engine.data.infer.schema import WHOLE, Schema, Values
from reverie.engine.data.infer.target import are_classes
from reverie.engine.data.labels import Labels
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.missing import blank_inputs, blank_target
from reverie.engine.data.read.sources import read
from reverie.engine.errors import InputError, unknown
from reverie.engine.settings.data import Case, DataSettings, Needs
from reverie.engine.stored import stored


@stored("shape first_index case letters worded")
@dataclass
class ArraySchema(Schema):
    shape: list[int]
    """Of one row as the user gave it."""
    first_index: int | None = None
    """Where the indices of a libsvm file started."""
    case: Case = "merge"
    """Of the target's labels."""
    letters: bool = False
    """Whether the inputs are letters, and not numbers."""
    worded: bool = False
    """Whether the target is text, so that 007 is not 7."""

    @classmethod
    def fit(cls, data: Arrays, settings: DataSettings, needs: Needs) -> tuple[ArraySchema, Values]:
        if settings.target not in ("", "y", *data.extra):
            raise InputError(f"{data.name} has no named columns, so it has no target {settings.target!r}.")
        if settings.weight and settings.weight not in data.extra:
            raise unknown("array of weights", settings.weight, data.extra)
        if set(settings.roles) - {"y"}:
            raise InputError(f"{data.name} has no named columns; of data.roles, only data.roles.y applies.")
        name = settings.target or "y"
        y, role = _targets(data, name), settings.roles.get("y")
        if y is None and needs.target in ("required", "classes"):
            raise InputError(
                f"This model needs a target, and {data.name} has none. Give an .npz with x and y, "
                "a table with --target, or a folder of pictures with a subfolder for each class."
            )
        classify = y is not None and y.ndim == 1 and role != "number"
        if classify and y is not None and y.dtype.kind in "iuf" and role != "category":
            numbers = blank_target(y, settings.missing, name)
            classify = are_classes(numbers, numbered=y.dtype.kind != "f", wanted=needs.target == "classes")
        shape = list(data.x.shape[1:])
        picture = list(settings.picture or (_picture(shape) if data.x.dtype.kind != "U" else ()))
        targets = [] if y is None or role == "ignored" else [name]
        schema = cls(picture, targets, classify, settings.weight, list(settings.missing), shape, data.first_index)
        from_folders = "file" in data.keys
        schema.letters = data.x.dtype == "U1"
        if y is not None and y.dtype.kind == "U":
            schema.worded = True
            schema.case = "keep" if from_folders else choose_case(np.unique(y).tolist(), settings.case)
        values = schema.read(data)
        if isinstance(values.target, Labels):
            values.notes += case_notes(name, values.target, is_id=from_folders)
        x = values.inputs[WHOLE]
        if x.dtype.kind == "f" and np.isnan(x[0]).all() and np.isnan(x).all():
            raise InputError(f"Every value of {data.name} is missing.")
        if not picture and x.dtype.kind in "if" and x.shape[1] <= 256 and "counts" not in needs.inputs:
            columns = {f"column_{place + 1}": column for place, column in enumerate(x.T)}
            refuse_evident_code(columns, settings.missing, data.name, zip(*extremes(x), strict=True))
        return schema, values

    def read(self, source: Any) -> Values:
        data = read(
            source,
            Hints(
                picture=self.picture,
                worded=1 if self.letters else 0,
                width=math.prod(self.shape),
                first_index=self.first_index,
            ),
        )
        if not isinstance(data, Arrays):
            from reverie.engine.data.read.frames import to_arrays

            target = self.targets[0] if self.targets else "y"
            data = to_arrays(data, math.prod(self.shape), target, letters=self.letters, worded=self.worded)
        x = blank_inputs(self._flat(data), self.missing)
        if x.dtype.kind == "f" and any(np.isinf(x[block]).any() for block in blocks(*x.shape)):
            row, column = np.argwhere(np.isinf(x))[0] + 1
            raise InputError(f"In {data.name}, row {row:,}, column {column:,} is infinite.")
        values = Values(len(x), {WHOLE: x}, keys=dict(data.keys), notes=list(data.notes))
        y = _targets(data, self.targets[0]) if self.targets else None
        if y is not None and len(y) == len(x):
            y = blank_target(y, self.missing, self.targets[0])
            if self.classify and y.ndim == 1:
                values.target = Labels.of(y, self.case)
            elif self.classify or y.dtype.kind == "U" or np.isinf(y).any():
                raise InputError(f"In {data.name}, the targets are neither one label a row nor finite numbers.")
            else:
                values.target = y.reshape(len(y), -1).astype(np.float64)
        if self.weight in data.extra:
            values.weight = data.extra[self.weight].astype(np.float64).ravel()
        return values

    def _flat(self, data: Arrays) -> Array:
        x, width = data.x, math.prod(self.shape)
        if list(x.shape) == self.shape or x.shape == (width,) != (1,):
            x = x[None]  # One row, given alone.
        if x[0].size != width:
            raise InputError(
                f"The rows of {data.name} have {x[0].size:,} values, but the model was trained on {width:,}."
            )
        return (np.moveaxis(x, 1, -1) if _colour_first(list(x.shape[1:])) else x).reshape(len(x), width)

    def unflatten(self, x: Array) -> Array:
        if _colour_first(self.shape):
            return np.moveaxis(x.reshape(len(x), *self.shape[1:], 3), -1, 1)
        return x.reshape(len(x), *self.shape)


def _targets(data: Arrays, name: str) -> Array | None:
    y = data.extra.get(name, data.y)
    if y is None or y.ndim == 1:
        return y
    y = y.reshape(len(y), -1)
    if y.shape[1] == 1:
        return y[:, 0]
    one_hot = np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()
    return y.argmax(axis=1) if one_hot else y


def _colour_first(shape: list[int]) -> bool:
    return len(shape) == 3 and shape[0] == 3 and shape[2] not in (1, 3)


def _picture(shape: list[int]) -> list[int]:
    if shape == [784]:
        return [28, 28]
    if _colour_first(shape):
        return [*shape[1:], 3]
    sides = [side for side in shape if side > 1]
    return sides if len(sides) == 2 or (len(sides) == 3 and sides[2] == 3) else []
