"""MATLAB's .mat files, up to version 7."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.io import loadmat, matlab, whosmat

from reverie.engine.arrays import Array
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.arrays import checked, densified, read_bytes
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError

if TYPE_CHECKING:
    from reverie.engine.data.read.table import RawTable

_INPUTS, _TARGETS = "(x|data|features?|fea|inputs?|images)", "(y|labels?|gnd|targets?|class(es)?)"
_USUAL_NAMES = {
    "x": rf"{_INPUTS}(_?train)?|train_?{_INPUTS}",
    "y": rf"{_TARGETS}(_?train)?|train_?{_TARGETS}",
    "x_test": rf"{_INPUTS}_?test|test_?{_INPUTS}",
    "y_test": rf"{_TARGETS}_?test|test_?{_TARGETS}",
}


def read_matlab(path: Path, hints: Hints) -> Arrays | RawTable:
    """A matrix with its labels, or else vectors of one length as the columns of a table."""
    found = {name: array for name, array in _variables(_load(path)) if array.size}
    usual = {role: _named(found, pattern) for role, pattern in _USUAL_NAMES.items()}
    matrices = [name for name, array in found.items() if not _is_vector(array)]
    vectors = {name: array.ravel() for name, array in found.items() if _is_vector(array) and array.size > 1}
    paired = usual["x"] and set(found) <= set(usual.values())
    if not matrices and not paired and len(set(map(len, vectors.values()))) == 1:
        from reverie.engine.data.read.frames import from_frame, to_polars

        return from_frame(to_polars(vectors), path.name)
    x = usual["x"] or (matrices[0] if len(matrices) == 1 else "")
    if not x:
        held = listed([f"{name} ({'x'.join(map(str, array.shape))})" for name, array in found.items()], 8)
        raise InputError(
            f"{path.name} holds {held or 'no matrix of numbers'}. Save the inputs as X, and any targets as y."
        )
    fitting = [name for name, vector in vectors.items() if name != x and len(vector) in found[x].shape]
    y = usual["y"] if usual["y"] != x else ""
    labels = [name for name in fitting if 2 * len(np.unique(vectors[name])) <= len(vectors[name])]
    y = y or (labels[0] if len(labels) == 1 else "")
    if y in vectors and y not in labels and found[y].dtype.kind == "U" and len(vectors[y]) != len(found[x]):
        y = ""  # These name the columns.
    data = _oriented(found[x], found.get(y), path.name, hints.width)
    extra = {name: vectors[name] for name in fitting if len(vectors[name]) == len(data)}
    if usual["x_test"]:
        test = _oriented(found[usual["x_test"]], found.get(usual["y_test"]), path.name, data.x[0].size)
        extra |= {"x_test": test.x} if test.y is None else {"x_test": test.x, "y_test": test.y}
    notes = []
    if (x.lower(), y.lower()) not in (("x", "y"), ("x", "")) and len(found) > 1:
        notes.append(f"The inputs are {x}" + (f", and the target is {y}." if y else "."))
    if unused := [name for name in found if name not in (x, y, usual["x_test"], usual["y_test"])]:
        notes.append(f"Variables that are not inputs: {listed(unused, 8)}.")
    return replace(data, extra=extra, notes=tuple(notes))


def _load(path: Path) -> dict[str, Any]:
    file = io.BytesIO(read_bytes(path))
    try:
        if matlab.matfile_version(file)[0] == 2:
            raise InputError(f"{path.name} has MATLAB's format 7.3, which is not read. Save it with the option '-v7'.")
        require_memory(8 * sum(math.prod(shape) for _, shape, _ in whosmat(file)), f"Reading {path.name}")
        return {name: value for name, value in loadmat(file).items() if not name.startswith("__")}
    except (matlab.MatReadError, TypeError, IndexError, KeyError) as error:
        raise InputError(f"Cannot read {path.name} as a MATLAB file: {error}.") from None


def _variables(values: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """Arrays of numbers or strings. The fields of a struct count as variables, and a cell array may hold labels."""
    for name, value in values.items():
        if hasattr(value, "toarray"):
            yield name, densified(value)
        elif type(value) is not np.ndarray:  # A function or an object.
            continue
        elif value.dtype.names and value.size == 1:
            yield from _variables({f"{name}.{field}": value[field].item() for field in value.dtype.names})
        elif value.dtype.kind == "U":
            yield name, np.strings.rstrip(value)
        elif value.dtype.kind in "biufc":
            yield name, value
        elif value.dtype.kind == "O" and all(_is_string(cell) for cell in value.flat):
            yield name, np.array(["".join(cell) for cell in value.flat]).reshape(value.shape)


def _is_string(cell: Any) -> bool:
    return isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size <= 1


def _is_vector(array: Array) -> bool:
    return array.size == max(array.shape, default=1)


def _named(found: Mapping[str, Array], pattern: str) -> str:
    return next((name for name in found if re.fullmatch(pattern, name.rpartition(".")[2], re.IGNORECASE)), "")


def _oriented(x: Array, y: Array | None, name: str, width: int) -> Arrays:
    """MATLAB's users often put the cases along the last axis. The labels show it, or the width in training."""
    if y is None:
        transposed = x[..., 0].size == width != x[0].size or (not width and len(x) == 1)
    else:
        y = y.ravel() if _is_vector(y) else y
        transposed = len(x) != len(y) and x.shape[-1] in y.shape and (y.ndim == 1 or len(x) not in y.shape)
    x = np.moveaxis(x, -1, 0) if transposed else x
    if y is not None and len(y) != len(x):
        y = y.T
    return checked(np.ascontiguousarray(x), y, name)
