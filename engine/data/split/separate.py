"""Validation and test splits that come from sources of their own."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Dataset, Split
from reverie.engine.data.hashing import fingerprint
from reverie.engine.data.seen import NEW, seen_caveats
from reverie.engine.settings.data import DataSettings

Separate = Mapping[str, tuple[Split, Array | None]]
"""Validation and then test, each with its rows' hashes. One that carries a series on cannot overlap, and has none."""


def with_separate(data: Dataset, separate: Separate, settings: DataSettings, tested: Array) -> Dataset:
    """The data with these splits in place of its own, less their rows that are in another split already.

    `tested` holds the hashes of the rows in the data's own test split.
    """
    held = {"validation": data.validation, "test": data.test}
    seen, notes = data.seen, list(data.notes)
    for name, (given, hashes) in separate.items():
        held[name] = given
        if hashes is None or seen is None:
            continue
        if name == "validation":  # A row that validated an earlier run may validate again, but a test row may not.
            splits = replace(seen, validation=tested).splits_of(hashes)
            seen = replace(seen, validation=np.concatenate([seen.validation, hashes]))
            other_use = "are in the test split"
        else:
            splits = seen.splits_of(hashes)
            other_use = "were used for validation"
        if settings.drop_overlap and (splits != NEW).any():
            held[name] = _new_rows(given, splits)
            fate = f"They are left out of the {name}."
        else:
            fate = f"The {name} score is too good, as it includes them."
        notes += seen_caveats(splits, f"of the {name} data", fate, other_use)
    return replace(data, validation=held["validation"], test=held["test"], notes=tuple(notes), seen=seen)


def _new_rows(given: Split, splits: Array) -> Split | None:
    new = given.by_split(splits).get("test")
    return None if new is None else replace(new, identity=fingerprint([given.identity, splits == NEW]))
