"""Writes a model's weights for other programs."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from reverie.engine.arrays import Array
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array
from reverie.engine.output.files import format_of, replacing


def export(model: Model[Any], out: str | Path | None) -> dict[str, Array]:
    arrays = {name: to_array(tensor.contiguous()) for name, tensor in model.export().items()}
    if out is not None:
        path = Path(out).expanduser()
        packed = _packed(arrays, path)
        with replacing(path) as draft:
            draft.write_bytes(packed)
    return arrays


def _packed(arrays: dict[str, Any], path: Path) -> bytes:
    if format_of(path, (".npz", ".safetensors")) == ".safetensors":
        return save(arrays)
    buffer = io.BytesIO()
    np.savez(buffer, **arrays)
    return buffer.getvalue()
