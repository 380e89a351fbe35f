"""Validation and test splits that come from sources of their own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Dataset, Split
from reverie.engine.data.hashing import fingerprint
from reverie.engine.data.seen import NEW, TRAIN, SeenRows, seen_caveats
from reverie.engine.settings.data import DataSettings

Separate = Mapping[str, tuple[Split, Array | None]]
"""Validation and then test, each with its rows' hashes. One that carries a series on cannot overlap, and has none."""


def with_separate(data: Dataset, separate: Separate, settings: DataSettings) -> Dataset:
    """The data with these splits in place of its own, less their rows that the run learns from."""
    held = {"validation": data.validation, "test": data.test}
    seen, notes = data.seen, list(data.notes)
    for name, (given, hashes) in separate.items():
        held[name] = given
        if hashes is None or seen is None:
            continue
        held[name], overlap = _new_rows(name, given, hashes, seen, settings)
        notes += overlap
        if name == "validation":
            seen = replace(seen, validation=np.concatenate([seen.validation, hashes]))
    return replace(data, validation=held["validation"], test=held["test"], notes=tuple(notes), seen=seen)


def _new_rows(
    name: str, given: Split, hashes: Array, seen: SeenRows, settings: DataSettings
) -> tuple[Split | None, list[str]]:
    splits = seen.splits_of(hashes)
    if name == "validation":  # A row may validate twice.
        splits = np.where(splits == TRAIN, TRAIN, NEW)
    where = f"of the {name} data"
    if (splits == NEW).all() or not settings.drop_overlap:
        return given, seen_caveats(splits, where, f"The {name} score is too good, as it includes them.")
    new = given.by_split(splits).get("test")
    kept = None if new is None else replace(new, identity=fingerprint([given.identity, splits == NEW]))
    return kept, seen_caveats(splits, where, f"They are left out of the {name}.")
