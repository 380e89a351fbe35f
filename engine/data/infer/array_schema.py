"""Picks the inputs, target and weights out of arrays, the same way in training and at prediction."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import blocks, extremes
from reverie.engine.data.infer.alignment import Alignment, choose_alphabet, in_alphabet
from reverie.engine.data.infer.letter_case import case_notes, choose_case
from reverie.engine.data.infer.missing_codes import refuse_evident_code
from reverie.engine.data.infer.schema import ALL_COLUMNS, MNIST_PIXELS, PIXEL_RANGE, ParsedRows, Schema, are_classes
from reverie.engine.data.labels import Labels
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.missing import blank_inputs, blank_target
from reverie.engine.data.read.sources import read
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError, unknown
from reverie.engine.settings.data import Case, DataSettings, Needs, Role
from reverie.engine.stored import stored


@stored("shape first_index case letters sites alphabet", target_is_text="worded")
@dataclass
class ArraySchema(Schema):
    shape: list[int]
    """The shape of one row as the user gave it."""
    first_index: int | None = None
    """Where the indices of a libsvm file started."""
    case: Case = "merge"
    """Whether letter case tells the target's labels apart."""
    letters: bool = False
    """Whether the inputs are letters, and not numbers."""
    target_is_text: bool = False
    """If so, 007 is not 7."""
    sites: list[int] = field(default_factory=list)
    """As in `Arrays`. Only an alignment has them."""
    alphabet: str = ""
    """An alignment's, if it is that of RNA, DNA or protein."""

    @classmethod
    def fit(cls, data: Arrays, settings: DataSettings, needs: Needs) -> tuple[ArraySchema, ParsedRows]:
        if settings.target not in ("", "y", *data.extra):
            raise InputError(f"{data.name} has no named columns, so it has no target {settings.target!r}.")
        if settings.weight and settings.weight not in data.extra:
            raise unknown("array of weights", settings.weight, data.extra)
        if set(settings.roles) - {"y"}:
            raise InputError(f"{data.name} has no named columns; of data.roles, only data.roles.y applies.")
        name = settings.target or "y"
        role = settings.roles.get("y")
        y = _target_of(data, name, may_be_classes=role != "number")
        if y is None and needs.supervised:
            raise InputError(
                f"This model needs a target, and {data.name} has none. Give an .npz with x and y, "
                "a table with --target, or a folder of pictures with a subfolder for each class."
            )
        wanted = needs.target == "classes"
        schema = cls(
            picture=list(settings.picture) or _picture_of(data.x),
            targets=[] if y is None or role == "ignored" else [name],
            classify=y is not None and y.ndim == 1 and holds_classes(y, role, settings.missing, name, wanted),
            weight=settings.weight,
            missing=list(settings.missing),
            shape=list(data.x.shape[1:]),
            first_index=data.first_index,
            letters=data.x.dtype == "U1",
            sites=list(data.sites),
            alphabet=choose_alphabet(data.x) if data.sites else "",
        )
        from_folders = "file" in data.keys
        if y is not None and y.dtype.kind == "U":
            schema.target_is_text = True
            schema.case = "keep" if from_folders else choose_case(np.unique(y).tolist(), settings.case)
        rows = schema.read(data)
        if isinstance(rows.target, Labels):
            rows.notes += case_notes(name, rows.target, is_id=from_folders)
        x = rows.inputs[ALL_COLUMNS]
        if x.dtype.kind == "f" and np.isnan(x[0]).all() and np.isnan(x).all():
            raise InputError(f"Every value of {data.name} is missing.")
        if not schema.picture and x.dtype.kind in "if" and x.shape[1] <= 256 and "counts" not in needs.inputs:
            columns = {f"column_{number}": column for number, column in enumerate(x.T, 1)}
            refuse_evident_code(columns, settings.missing, data.name, zip(*extremes(x), strict=True))
        return schema, rows

    def levels(self) -> Array | None:
        return np.array(list(self.alphabet)) if self.alphabet else None

    def hints(self) -> Hints:
        width = math.prod(self.shape)
        return Hints(
            picture=self.picture, headerless_width=int(self.letters), width=width, first_index=self.first_index
        )

    def read(self, source: Any) -> ParsedRows:
        width = math.prod(self.shape)
        name = self.targets[0] if self.targets else "y"
        data = read(source, self.hints())
        if not isinstance(data, Arrays):
            from reverie.engine.data.infer.as_arrays import to_arrays

            data = to_arrays(data, width, name, letters=self.letters, target_is_text=self.target_is_text)
        x = blank_inputs(self._flatten(data), self.missing)
        if x.dtype.kind == "f" and any(np.isinf(x[block]).any() for block in blocks(*x.shape)):
            row, column = np.argwhere(np.isinf(x))[0] + 1
            raise InputError(f"In {data.name}, row {row:,}, column {column:,} is infinite.")
        notes = list(data.notes)
        if self.alphabet and x.dtype == "U1":
            given, x = x, in_alphabet(x, self.alphabet)
            if len(odd := given[(x == "") & (given != "")]):
                letters = listed(np.unique(odd).tolist(), 8)
                notes.append(
                    f"Letters outside the alphabet {self.alphabet} are missing values: {len(odd):,} ({letters})."
                )
        rows = ParsedRows(len(x), {ALL_COLUMNS: x}, keys=dict(data.keys), notes=notes)
        if self.sites:
            rows.alignment = Alignment(x)
        y = _target_of(data, name, may_be_classes=self.classify) if self.targets else None
        if y is not None and len(y) == len(x):
            rows.target = parse_target(blank_target(y, self.missing, name), self.classify, self.case, data.name)
        if self.weight in data.extra:
            rows.weight = data.extra[self.weight].astype(np.float64).ravel()
        return rows

    def _flatten(self, data: Arrays) -> Array:
        x, width = data.x, math.prod(self.shape)
        if list(x.shape) == self.shape or x.shape == (width,) != (1,):
            x = x[None]  # One row, given alone.
        if x[0].size != width:
            raise InputError(
                f"The rows of {data.name} have {x[0].size:,} values, but the model was trained on {width:,}."
            )
        return (np.moveaxis(x, 1, -1) if channels_first(list(x.shape[1:])) else x).reshape(len(x), width)

    def unflatten(self, x: Array) -> Array:
        if channels_first(self.shape):
            return np.moveaxis(x.reshape(len(x), *self.shape[1:], 3), -1, 1)
        return x.reshape(len(x), *self.shape)


def holds_classes(y: Array, role: Role | None, missing: Sequence[str], name: str = "y", wanted: bool = False) -> bool:
    """Whether an array with one target a row holds classes, as its `role` says or else as its values show."""
    if role in ("number", "category"):
        return role == "category"
    if y.dtype.kind not in "iuf":
        return True
    return are_classes(blank_target(y, missing, name), numbered=y.dtype.kind != "f", wanted=wanted)


def parse_target(y: Array, classify: bool, case: Case, source: str) -> Labels | Array:
    """A label for each row, or real values [rows, outputs]."""
    if classify and y.size == len(y):
        return Labels.of(y.ravel(), case)
    if classify or y.dtype.kind == "U" or np.isinf(y).any():
        raise InputError(f"In {source}, the targets are neither single labels nor finite numbers.")
    return y.reshape(len(y), -1).astype(np.float64)


def _target_of(data: Arrays, name: str, *, may_be_classes: bool) -> Array | None:
    """[rows] if there is one value a row or the rows are one-hot, and otherwise [rows, outputs]."""
    y = data.extra.get(name, data.y)
    if y is None or y.ndim == 1:
        return y
    y = y.reshape(len(y), -1)
    if y.shape[1] == 1:
        return y[:, 0]
    one_hot = may_be_classes and np.isin(y, (0, 1)).all() and (y.sum(axis=1) == 1).all()
    return y.argmax(axis=1) if one_hot else y


def channels_first(shape: list[int]) -> bool:
    return len(shape) == 3 and shape[0] == 3 and shape[2] not in (1, 3)


def _picture_of(x: Array) -> list[int]:
    """The height, width and colours of its rows, or nothing if they are not pictures."""
    shape = list(x.shape[1:])
    if x.dtype.kind == "U":
        return []
    if shape == [MNIST_PIXELS]:
        return [28, 28] if x.dtype.kind in "bu" or _are_within(x, *PIXEL_RANGE) else []
    if channels_first(shape):
        return [*shape[1:], 3]
    sides = [side for side in shape if side > 1]
    return sides if len(sides) == 2 or (len(sides) == 3 and sides[2] == 3) else []


def _are_within(x: Array, low: float, high: float) -> bool:
    least, greatest = extremes(x)
    return not ((least < low) | (greatest > high)).any()
