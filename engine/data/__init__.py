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
from reverie.engine.data.origin import Origin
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
    "sentences": "layouts.sentences:SentenceEncoding",
    "observations": "layouts.observations:ObservationEncoding",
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
    origin: Origin | None = None,
) -> Dataset:
    """Read, split and encode data as a model needs it.

    `source` and `test_source` are objects in memory that take the place of the settings' paths.
    `progress(message, fraction)` reports downloads.
    With a run's `stored` encoding, nothing is inferred or fitted again.
    With an `origin`, new data takes that run's encoding, and no row that it learnt from is held out.
    """
    if settings.validation_source:
        settings = replace(settings, validation=0.0)
    if not settings.hold_out:
        settings = replace(settings, validation=0.0, test=0.0, folds=0, fold=0)
    layout = import_module(f"{__name__}.layouts.{_known(needs.layout)}")
    if origin:
        _require_suitable(origin, settings, needs)
    sources = Sources.of(settings, source, test_source, progress, origin)
    dataset: Dataset = layout.prepare(settings, needs, dtype, sources, stored)
    return replace(dataset, origin=origin)


def _require_suitable(origin: Origin, settings: DataSettings, needs: Needs) -> None:
    encoding = origin.encoding
    if encoding.layout == "panel":
        raise InputError(f"{origin.name} has many series, each with its own scale. Train on all the data at once.")
    layout = "series" if encoding.layout == "cases" else encoding.layout
    takes_inputs = layout != "rows" or encoding.inputs in (*needs.inputs, needs.pictures)
    if layout != needs.layout or not takes_inputs or (needs.supervised and not encoding.target_names):
        raise InputError(f"This model cannot use data as {origin.name} encoded it. Use that run's preset.")
    targets = [name.casefold() for name in encoding.target_names]
    if encoding.columns and settings.target and settings.target.casefold() not in targets:
        raise InputError(f"--from keeps the columns of {origin.name}, whose target is not {settings.target!r}.")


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
