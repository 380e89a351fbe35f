"""Loads the data of a run, and checks that it is still the same."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from reverie.engine.data import prepare, restore_encoding
from reverie.engine.data.dataset import Dataset
from reverie.engine.errors import InputError
from reverie.engine.files import is_rooted, is_there
from reverie.engine.models.base import Model
from reverie.engine.models.batch import Batch
from reverie.engine.runs import checkpoints, origins
from reverie.engine.runs.checkpoints import Checkpoint
from reverie.engine.runs.folder import RunFolder
from reverie.engine.settings import Settings
from reverie.engine.settings.data import SOURCES

Progress = Callable[[str, float | None], None]
"""It is told what is being loaded, and how much of that is done."""


def load_data(settings: Settings, progress: Progress | None = None, **options: Any) -> Dataset:
    """The `options` are those of `prepare`."""
    origin = origins.read(Path(settings.run.start_from)) if settings.run.start_from else None
    needs = settings.model.needs()
    return prepare(settings.data, needs, dtype=settings.train.dtype, progress=progress, origin=origin, **options)


def recorded_data(folder: RunFolder, settings: Settings, progress: Progress | None = None) -> Dataset:
    """The data of an existing run, encoded as that run encoded it."""
    for key, source in settings.sources.items():
        if is_rooted(source) and not is_there(Path(source)):
            raise InputError(
                f"This run's data is no longer at {source}. Put it back, or give its place as {key} in {folder.config}."
            )
    if not checkpoints.steps(folder):
        return load_data(settings, progress)
    checkpoint = checkpoints.read(folder)
    return load_data(settings, progress, stored=restore_encoding(checkpoint.facts["coding"], checkpoint.encoding))


def require_same(data: Dataset, settings: Settings, checkpoint: Checkpoint) -> None:
    if data.fingerprint != checkpoint.facts["fingerprint"]:
        named = " or ".join(filter(None, (settings.sources[key] for key in SOURCES)))
        raise InputError(f"{named} has changed since this run began. Put the original back, or start a new run.")
    if held_out_hashes(data) != checkpoint.facts["held_out"]:  # Rows that it has trained on might now test it.
        raise InputError("config.toml now holds out other rows than this run did. Undo that, or start a new run.")


def held_out_hashes(data: Dataset) -> dict[str, str]:
    return {name: split.identity for name, split in data.splits().items() if name != "train"}


def attach(model: Model[Any], data: Dataset) -> None:
    """Put the splits on the model's device."""
    model.data = {name: Batch.of(split, model.device, model.dtype) for name, split in data.splits().items()}
