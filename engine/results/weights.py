"""Writes a model's weights for other programs."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import save

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Encoding
from reverie.engine.models.base import Model
from reverie.engine.models.batch import to_array
from reverie.engine.output.files import format_of, replacing


def export(model: Model[Any], out: str | Path | None) -> dict[str, Array]:
    arrays = {name: to_array(tensor.contiguous()) for name, tensor in model.export().items()}
    labels = _labels(model.coding) if model.coding.is_alignment or "couplings" in arrays else model.coding.labels()
    if out is not None:
        path = Path(out).expanduser()
        is_npz = format_of(path, (".npz", ".safetensors")) == ".npz"
        with replacing(path) as draft, draft.open("wb") as file:
            if is_npz:
                np.savez(file, allow_pickle=False, **arrays, **labels)
            else:
                metadata = {name: json.dumps(label.tolist()) for name, label in labels.items()}  # It holds no text.
                file.write(save(arrays, metadata or None))
    return arrays | labels


def _labels(encoding: Encoding) -> dict[str, Array]:
    """The sites, and their alphabet: [states] if they share one, or else [sites, states] with "" for no state."""
    sites = encoding.sites()
    if not sites:
        return {}
    states = max(len(site.states) for site in sites)
    alphabet = np.array([site.states + [""] * (states - len(site.states)) for site in sites])
    is_shared = (alphabet == alphabet[0]).all()
    return {"alphabet": alphabet[0] if is_shared else alphabet, "sites": np.array([site.name for site in sites])}
