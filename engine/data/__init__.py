"""From the user's data to coded arrays, and from results back to the user's files."""

import pkgutil
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any

from reverie.engine.arrays import Array
from reverie.engine.data import layouts
from reverie.engine.data.dataset import Dataset, Encoding
from reverie.engine.data.description import describe
from reverie.engine.data.memory import require_memory
from reverie.engine.data.migrations import upgraded
from reverie.engine.data.read.download import Progress
from reverie.engine.data.read.sources import Sources, keep, locate
from reverie.engine.errors import InputError, unknown
from reverie.engine.settings.data import DataSettings, Needs
from reverie.engine.stored import DamagedRecord

__all__ = ["describe", "dump_encoding", "keep", "locate", "prepare", "require_memory", "restore_encoding"]


def prepare(
    settings: DataSettings,
    needs: Needs,
    *,
    dtype: str = "float32",
    source: Any = None,
    test_source: Any = None,
    progress: Progress | None = None,
    stored: Encoding | None = None,
) -> Dataset:
    """Read, split and code data as a model needs it.

    `source` and `test_source` are objects in memory that take the place of the settings' paths.
    `progress(message, fraction)` reports downloads.
    With a run's `stored` coding, nothing is inferred or fitted again: the data is coded as that run coded it.
    """
    if not settings.hold_out:
        settings = replace(settings, validation=0.0, test=0.0, folds=0, fold=0)
    sources = Sources.of(settings, source, test_source, progress)
    dataset: Dataset = _layout(needs.layout).prepare(settings, needs, dtype, sources, stored)
    return dataset


def dump_encoding(encoding: Encoding) -> tuple[dict[str, Any], dict[str, Array]]:
    """A coding as JSON values and numeric arrays, for a checkpoint."""
    facts, arrays = encoding.dump()
    return {"layout": encoding.layout, "coding": facts}, arrays


def restore_encoding(facts: Mapping[str, Any], arrays: Mapping[str, Array]) -> Encoding:
    try:
        layout = str(facts["layout"])
        encoding: Encoding = _layout(layout).ENCODING.restore(upgraded(layout, facts["coding"]), arrays)
    except (DamagedRecord, LookupError, TypeError) as error:
        raise InputError(f"The checkpoint's record of its data is damaged ({error}).") from None
    return encoding


def _layout(name: str) -> ModuleType:
    # Only our own modules: the name may come from a stranger's checkpoint.
    known = [module.name for module in pkgutil.iter_modules(layouts.__path__)]
    if name not in known:
        raise unknown("data layout", name, known)
    return import_module(f"{layouts.__name__}.{name}")
