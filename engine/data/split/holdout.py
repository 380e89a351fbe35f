"""Chooses how independent rows are held out, so that a test score is one on new cases."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Split, SplitMethod
from reverie.engine.data.hashing import fingerprint
from reverie.engine.data.labels import Labels
from reverie.engine.data.seen import NEW, SeenRows, seen_caveats
from reverie.engine.data.split.duplicates import Repeats
from reverie.engine.data.split.indices import split
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings
from reverie.engine.stored import stored

if TYPE_CHECKING:
    from reverie.engine.data.infer.column import Column
    from reverie.engine.data.read.table import Table


@stored("split column copies")
@dataclass(frozen=True)
class Holdout:
    """It is plain JSON, and is stored with the coding, so that a run's rows never change their split."""

    split: SplitMethod = "random"
    column: str = ""
    """Whose values stay in one split: an id, or a time. Without one, time is the order of the rows."""
    copies: bool = False
    """Whether rows that are the same stay in one split."""


@dataclass(frozen=True)
class Columns:
    """A table, with what was decided about its columns."""

    table: Table
    columns: list[Column]

    def named(self, name: str) -> Column:
        found = self.table.require(name, "data.group")
        return next(column for column in self.columns if column.name == found)


def choose_holdout(
    settings: DataSettings, repeats: Repeats, source: Columns | None = None, target: Labels | Array | None = None
) -> Holdout:
    """What `data.split` and `data.group` say, and otherwise what the data shows."""
    if settings.split == "random":
        return Holdout()
    copies = repeats.copies > 0
    if settings.group:
        if source is None:
            raise InputError("data.group names a column, and this data has no named columns.")
        column = source.named(settings.group).name
        return Holdout("time", column) if settings.split == "time" else Holdout("group", column, copies)
    if source:
        from reverie.engine.data.split.groups import find_group, find_time  # It loads Polars.

        if settings.split != "time" and target is not None:
            ids = find_group(source.table, source.columns, target, repeats.hashes)
            if ids:
                return Holdout("group", ids.name, copies)
        if settings.split != "group" and (times := find_time(source.table, source.columns, settings.split == "time")):
            return Holdout("time", times.name)
        if settings.split != "time" and target is not None:
            ids = find_group(source.table, source.columns, target, repeats.hashes, nearly=True)
            if ids:
                return Holdout("group", ids.name, copies)
    if settings.split == "time":
        return Holdout("time")
    if settings.split == "group" and len(np.unique(repeats.hashes)) == len(repeats.hashes):
        raise InputError("data.split=group needs the column whose rows belong together: add --set data.group=COLUMN.")
    return Holdout("group", copies=True) if copies or settings.split == "group" else Holdout()


def group_rows(holdout: Holdout, hashes: Array, source: Columns | None = None) -> Array | None:
    """A value for each row, equal for rows that stay together. In a split by time, it grows with time."""
    if not holdout.column or source is None:
        return np.arange(len(hashes)) if holdout.split == "time" else hashes if holdout.copies else None
    from reverie.engine.data.split.groups import group_numbers, times_of

    column = source.named(holdout.column)
    if holdout.split == "time":
        return np.nan_to_num(times_of(source.table, column, source.columns), nan=-np.inf)  # Rows without a time train.
    groups = group_numbers(source.table, column)
    return _joined(groups, hashes) if holdout.copies else groups


def _joined(groups: Array, hashes: Array) -> Array:
    """Groups that share a copied row become one, unless that would join most of the rows."""
    keys = [np.unique(each, return_inverse=True)[1] for each in (hashes, groups)]
    joined = keys[1]
    while np.bincount(joined).max() <= len(joined) / 2:
        before = joined
        for key in keys:
            lowest = np.full(len(key), len(key))
            np.minimum.at(lowest, key, joined)
            joined = lowest[key]
        if (joined == before).all():
            return joined
    return groups


def split_rows(
    holdout: Holdout, groups: Array | None, usable: Array, settings: DataSettings, own_test: bool, classes: Array | None
) -> tuple[list[Array], list[str]]:
    """The train, validation and test rows among those that are `usable`, and a note on how they were chosen."""
    in_order = holdout.split == "time"
    groups = None if groups is None else groups[usable]
    found = split(len(usable), settings, own_test=own_test, classes=classes, in_order=in_order, groups=groups)
    rows = [usable[each] for each in found]
    if groups is None or not (settings.validation or settings.folds or (settings.test and not own_test)):
        return rows, []
    count = len(np.unique(groups, return_counts=True)[1])  # With the counts NumPy sorts, which is far quicker here.
    if in_order:
        by = f"by {holdout.column!r}" if holdout.column else "in the file"
        note = f"The latest rows {by} are held out, as for a series"
    elif holdout.column:
        note = f"Rows with the same {holdout.column!r} stay in one split, as {count:,} groups"
    else:
        note = f"Copies of a row stay in one split: {len(usable) - count:,} of the {len(usable):,} rows repeat another"
    return rows, [f"{note} (data.split={holdout.split})."]


def new_test_rows(test: Split, hashes: Array, seen: SeenRows, settings: DataSettings) -> tuple[Split | None, list[str]]:
    """Separate test data without the rows that the run learns from, and a count of those."""
    splits = seen.splits_of(hashes)
    if (splits == NEW).all() or not settings.drop_overlap:
        return test, seen_caveats(splits, "of the test data", "The test score is too good, as it includes them.")
    new = test.by_split(splits).get("test")
    kept = None if new is None else replace(new, identity=fingerprint([test.identity, splits == NEW]))
    return kept, seen_caveats(splits, "of the test data", "They are left out of the test.")
