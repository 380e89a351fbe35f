"""From the user's data to encoded arrays, and from results back to the user's files.

The stages are `read`, `infer`, `split` and `encode`, and each module of `layouts` runs them for one shape of data.
"""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pkgutil import resolve_name
from typing import Any

from reverie.engine.arrays import Array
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

_ENCODINGS = {
    "rows": "encode.rows:RowEncoding",
    "series": "layouts.series:SeriesEncoding",
    "panel": "layouts.panel:PanelEncoding",
    "cases": "layouts.cases:CaseEncoding",
    "ratings": "layouts.ratings:RatingEncoding",
    "text": "layouts.text:TextEncoding",
}
"""By the name of each layout. They are imported when they are needed, because most of them load Polars."""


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
    """Read, split and encode data as a model needs it.

    `source` and `test_source` are objects in memory that take the place of the settings' paths.
    `progress(message, fraction)` reports downloads.
    With a run's `stored` encoding, nothing is inferred or fitted again.
    """
    if not settings.hold_out:
        settings = replace(settings, validation=0.0, test=0.0, folds=0, fold=0)
    layout = import_module(f"{__name__}.layouts.{_known(needs.layout)}")
    sources = Sources.of(settings, source, test_source, progress)
    dataset: Dataset = layout.prepare(settings, needs, dtype, sources, stored)
    return dataset


def dump_encoding(encoding: Encoding) -> tuple[dict[str, Any], dict[str, Array]]:
    """An encoding as a JSON record and numeric arrays, for a checkpoint."""
    record, arrays = encoding.dump()
    return {"layout": encoding.layout, "coding": record}, arrays


def restore_encoding(record: Mapping[str, Any], arrays: Mapping[str, Array]) -> Encoding:
    try:
        layout = _known(str(record["layout"]))
        kind: type[Encoding] = resolve_name(f"{__name__}.{_ENCODINGS[layout]}")
        return kind.restore(upgraded(layout, record["coding"]), arrays)
    except (DamagedRecord, LookupError, TypeError) as error:
        raise InputError(f"The checkpoint's record of its data is damaged ({error}).") from None


def _known(layout: str) -> str:
    if layout not in _ENCODINGS:
        raise unknown("data layout", layout, _ENCODINGS)
    return layout
