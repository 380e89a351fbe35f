"""Writes a model's weights for other programs."""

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
        is_npz = format_of(path, (".npz", ".safetensors")) == ".npz"
        with replacing(path) as draft, draft.open("wb") as file:
            if is_npz:
                np.savez(file, allow_pickle=False, **arrays)
            else:
                file.write(save(arrays))
    return arrays
