"""Arrays from .npy, .npz and IDX files, and from memory."""

import bz2
import gzip
import lzma
import math
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from reverie.engine.arrays import Array
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.wording import spell
from reverie.engine.errors import InputError

IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
_INPUTS = ("x", "x_train", "images", "data", "features", "inputs")
_TARGETS = ("y", "y_train", "labels", "target", "targets", "label")
_COMPRESSIONS = {rb"\x1f\x8b": gzip.open, rb"BZh[1-9]1AY&SY": bz2.open, rb"\xfd7zXZ\0": lzma.open}
_SPARSE_KEYS = ("format", "shape", "data", "indices", "indptr", "row", "col", "coords", "offsets", "_is_array")
_PIECE = 256 << 20


def open_bytes(path: Path) -> IO[bytes]:
    """The file's content, decompressed if it is gzip, bzip2 or xz."""
    with path.open("rb") as file:
        start = file.read(10)
    opener: Any = next((each for signature, each in _COMPRESSIONS.items() if re.match(signature, start)), open)
    stream: IO[bytes] = opener(path, "rb")
    return stream


def read_bytes(path: Path) -> bytes:
    """The whole content, if there is room for it and for what is parsed from it."""
    pieces: list[bytes] = []
    require_memory(6 * path.stat().st_size, f"Reading {path.name}")
    with open_bytes(path) as file:
        while piece := file.read(_PIECE):
            pieces.append(piece)
            require_memory(6 * sum(map(len, pieces)), f"Reading {path.name}")
    return b"".join(pieces)


def read_npy(path: Path, hints: Hints) -> Arrays:
    with open_bytes(path) as file:
        return checked(_read_array(file, path.name), None, path.name)


def read_npz(path: Path, hints: Hints) -> Arrays:
    with zipfile.ZipFile(path) as archive:
        found = {}
        for member in archive.namelist():
            if member.endswith(".npy") and not member.startswith("__MACOSX/"):
                with archive.open(member) as file:
                    found[member.removesuffix(".npy")] = _read_array(file, path.name)
    if found.keys() >= {"format", "shape", "data"} or found.keys() >= {"indptr", "indices", "shape", "data"}:
        others = {name: array for name, array in found.items() if name not in _SPARSE_KEYS}
        found = others | {"x": _sparse_matrix(path, found)}
    names = {name.lower(): name for name in found}
    x, y = (next((names[name] for name in usual if name in names), "") for usual in (_INPUTS, _TARGETS))
    if not x and len(found) != 1:
        held = ", ".join(found) or "no arrays"
        raise InputError(f"{path.name} holds {held}. Save it with np.savez(file, x=inputs, y=targets).")
    data = checked(found.pop(x or next(iter(found))), found.pop(y, None), path.name)
    return Arrays(data.x, data.y, data.name, extra=found)


def _sparse_matrix(path: Path, parts: Mapping[str, Array]) -> Array:
    """As `scipy.sparse.save_npz` writes it, or the bare parts of one in compressed rows."""
    from scipy import sparse

    try:
        if "format" in parts:
            return densified(sparse.load_npz(path))
        return densified(sparse.csr_array((parts["data"], parts["indices"], parts["indptr"]), tuple(parts["shape"])))
    except (KeyError, TypeError, NotImplementedError) as error:
        raise InputError(f"Cannot read {path.name} as a sparse matrix: {error}.") from None


def densified(matrix: Any) -> Array:
    """A SciPy sparse matrix as an array."""
    rows_by_columns = " by ".join(f"{side:,}" for side in matrix.shape)
    size = math.prod(map(int, matrix.shape)) * matrix.dtype.itemsize
    require_memory(size, f"The sparse matrix of {rows_by_columns}, made dense,")
    if hasattr(matrix, "check_format"):  # SciPy trusts its indices, and one out of range would corrupt memory.
        matrix.check_format(full_check=True)
    dense: Array = matrix.toarray(order="C")
    return dense


def _read_array(file: IO[bytes], name: str) -> Array:
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled Python objects, which could run code when loaded. "
            "Save numbers or strings: array.astype(float) or array.astype(str)."
        )
    require_memory(math.prod(shape) * dtype.itemsize, f"Reading {name}")
    file.seek(0)
    return npy.read_array(file, allow_pickle=False)


def read_idx(path: Path, hints: Hints) -> Arrays:
    """An IDX file, with the labels file that lies beside it under MNIST's naming."""
    labels = path.with_name(re.sub(r"images([-.])idx3", r"labels\1idx1", path.name))
    y = _idx_array(labels) if labels != path and labels.exists() else None
    return checked(_idx_array(path), y, path.name)


def _idx_array(path: Path) -> Array:
    with open_bytes(path) as file:
        return parse_idx(file, path.name)


def parse_idx(file: IO[bytes], name: str) -> Array:
    _, _, kind, dimensions = file.read(4)
    shape = np.frombuffer(file.read(4 * dimensions), ">u4").tolist()
    dtype = np.dtype(IDX_TYPES[kind])
    size = math.prod(shape) * dtype.itemsize
    require_memory(size, f"Reading {name}")
    content = file.read(size)
    if len(content) < size:
        raise InputError(f"{name} is cut short: it has {len(content):,} of its {size:,} bytes.")
    return np.frombuffer(content, dtype).reshape(shape)


def checked(x: Any, y: Any, name: str) -> Arrays:
    """Array-like inputs and targets as `Arrays`, or the reason that they cannot be."""
    x = to_array(x, name)
    y = None if y is None else to_array(y, name)
    if x.ndim == 0 or x.size == 0:
        raise InputError(f"There are no rows of data in {name}: its shape is {x.shape}.")
    if y is not None and (y.ndim == 0 or len(y) != len(x)):
        raise InputError(f"In {name}, x has {len(x):,} rows but y has the shape {y.shape}.")
    return Arrays(x, y, name)


def to_array(value: Any, name: str) -> Array:
    if hasattr(value, "detach"):  # A tensor, known by its methods so that torch need not be imported.
        value = value.detach().cpu().to_dense()
        value = (value.float() if value.is_floating_point() and value.itemsize < 4 else value).numpy()
    elif hasattr(value, "toarray"):
        value = densified(value)
    elif isinstance(value, np.ma.MaskedArray):
        value = np.ma.filled(value.astype(float), np.nan)
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError(f"The rows of {name} are not all of one length.") from None
    if array.dtype.kind == "O" and array.ndim:
        missing = np.array([str(cell) in ("None", "nan", "<NA>") for cell in array.flat]).reshape(array.shape)
        if any(isinstance(cell, str) for cell in array.flat):
            array = np.where(missing, "", np.vectorize(spell, otypes=[str])(array))
        elif all(np.isscalar(cell) for cell in array[~missing]):
            array = np.array(np.where(missing, np.nan, array).tolist())
    if array.dtype.kind not in "biufUS":
        held = type(value).__name__ if array.ndim == 0 else array.dtype
        raise InputError(f"Cannot train on {name}: it holds {held} values, not numbers or strings.")
    return array.astype(str if array.dtype.kind == "S" else array.dtype.newbyteorder("="), copy=False)
