"""A view of each preset as it was after training, stored so that the picker can show it at once.

`python -m docs.previews` writes them.
"""

import dataclasses
import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np

from reverie.engine import views
from reverie.engine.settings.presets import FOLDER


def path_of(preset: str) -> Path:
    return FOLDER / "previews" / f"{preset.replace('/', '-')}.json.gz"


def write(path: Path, name: str, view: views.View) -> None:
    path.write_bytes(gzip.compress(json.dumps([name, view], default=_stored).encode(), mtime=0))


def read(path: Path) -> tuple[str, views.View]:
    """The view's name, and the view."""
    name, view = json.loads(gzip.decompress(path.read_bytes()), object_hook=_restored)
    return name, view


def _stored(value: Any) -> dict[str, Any]:
    if isinstance(value, np.ndarray):
        return {"shape": value.shape, "values": [float(f"{number:.4g}") for number in value.flat]}
    return {"class": type(value).__name__} | {f.name: getattr(value, f.name) for f in dataclasses.fields(value)}


def _restored(stored: dict[str, Any]) -> Any:
    if "class" not in stored:
        return np.reshape(stored["values"], stored["shape"])
    kind = getattr(views, stored.pop("class"))
    return kind(**{name: tuple(value) if isinstance(value, list) else value for name, value in stored.items()})
