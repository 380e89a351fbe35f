"""Holds out independent rows so that a test score is one on new cases: at random, by group or by time."""

from dataclasses import dataclass, replace
from zlib import crc32

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.blockwise import blocks, in_threads
from reverie.engine.data.dataset import Dataset, Encoding, Split, SplitMethod
from reverie.engine.data.hashing import fingerprint, row_hashes
from reverie.engine.data.infer.alignment import Alignment
from reverie.engine.data.infer.schema import ParsedRows
from reverie.engine.data.seen import SeenRows
from reverie.engine.data.split.duplicates import Repeats
from reverie.engine.data.split.earlier import without_seen
from reverie.engine.data.split.indices import split
from reverie.engine.data.split.separate import Separate, with_separate
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings
from reverie.engine.stored import stored

_IDENTITIES = (0.8, 0.9, 0.95, 0.98)
"""In a narrow family, most sequences are linked at the first. The lowest that leaves groups to hold out is used."""
_FEWEST_GROUPS = 10


@stored("split column identity", duplicates="copies")
@dataclass(frozen=True)
class Holdout:
    """It is stored with the encoding, so that a run's rows never change their split."""

    split: SplitMethod = "random"
    column: str = ""
    """The id or the time whose rows stay in one split. Without one, time is the order of the rows."""
    duplicates: bool = False
    """Whether rows that are the same stay in one split."""
    identity: float = 0.0
    """Aligned sequences that agree at more than this share of their sites stay in one split."""

    def groups(self, hashes: Array, rows: ParsedRows | None = None) -> Array | None:
        """A value for each row, equal for rows that stay together. In a split by time, it grows with time."""
        if self.identity and rows is not None and rows.alignment:
            return rows.alignment.near_copies(self.identity).groups
        if not self.column or rows is None or rows.table is None or not rows.table.find(self.column):
            if self.split == "time":
                return np.arange(len(hashes))
            return hashes if self.duplicates else None
        from reverie.engine.data.split import groups, time_order  # They load Polars.

        (column,) = (each for each in rows.columns if each.name == self.column)
        if self.split == "time":
            times = time_order.times_of(rows.table, column, rows.columns)
            return np.nan_to_num(times, nan=-np.inf)  # Rows without a time are trained on.
        numbers = groups.group_numbers(rows.table, column)
        return groups.joined_by_duplicates(numbers, hashes) if self.duplicates else numbers

    def ids(self, rows: ParsedRows) -> Array | None:
        """A hash of each row's id and its column, the same in any file, or 0 if it has none."""
        if self.split != "group" or not self.column or rows.table is None:
            return None
        if not (name := rows.table.find(self.column)):
            return None
        ids = rows.table.labels(name, case="keep")
        hashes = row_hashes([ids]) + np.uint64(crc32(self.column.casefold().encode()))
        return np.where(ids.codes < 0, np.uint64(0), hashes)


def choose_holdout(
    settings: DataSettings, repeats: Repeats, rows: ParsedRows | None = None, with_target: bool = False
) -> Holdout:
    """What `data.split` and `data.group` say, and otherwise what the data shows."""
    if settings.split == "random":
        return Holdout()
    duplicates = repeats.duplicates > 0
    if rows is not None and rows.table is not None:
        from reverie.engine.data.split.groups import find_group
        from reverie.engine.data.split.time_order import find_time_order

        table, columns = rows.table, rows.columns
        if settings.group:
            name = table.require(settings.group, "data.group")
            return Holdout("time", name) if settings.split == "time" else Holdout("group", name, duplicates)
        target = rows.target if with_target and settings.split != "time" else None
        if name := find_group(table, columns, target, repeats.hashes):
            return Holdout("group", name, duplicates)
        if settings.split != "group" and (name := find_time_order(table, columns, settings.split == "time")):
            return Holdout("time", name)
        if name := find_group(table, columns, target, repeats.hashes, nearly=True):
            return Holdout("group", name, duplicates)
    if settings.group:
        raise InputError("data.group names a column, and this data has no named columns.")
    if settings.split == "time":
        return Holdout("time")
    if rows is not None and rows.alignment and (identity := _separating_identity(rows.alignment)):
        return Holdout("group", identity=identity)
    if settings.split == "group" and len(np.unique(repeats.hashes)) == len(repeats.hashes):
        raise InputError("data.split=group needs the column whose rows belong together: add --set data.group=COLUMN.")
    return Holdout("group", duplicates=True) if duplicates or settings.split == "group" else Holdout()


def _separating_identity(alignment: Alignment) -> float:
    """0 if there are no near-copies, or if there is no way to keep them apart from the rest."""
    for identity in _IDENTITIES:
        sizes = np.bincount(alignment.near_copies(identity).groups)
        if sizes.max() == 1:
            break
        if sizes.max() <= sizes.sum() / 2 and np.count_nonzero(sizes) >= _FEWEST_GROUPS:
            return identity
    return 0.0


class Partition:
    """The train, validation and test rows of one source."""

    def __init__(
        self,
        usable: Array,
        repeats: Repeats,
        settings: DataSettings,
        own_test: bool,
        holdout: Holdout = Holdout(),
        groups: Array | None = None,
        classes: Array | None = None,
        seen_earlier: SeenRows | None = None,
        ids: Array | None = None,
    ) -> None:
        """Only the `usable` rows are dealt out. `groups`, `classes` and `ids` have a value for every row."""
        self.settings = settings
        self.holdout = holdout
        self.groups = groups if holdout.split == "group" else None
        self.usable = len(usable)
        every_group = groups
        groups, classes = (None if each is None else each[usable] for each in (groups, classes))
        in_order = holdout.split == "time"
        indices = split(len(usable), settings, own_test=own_test, classes=classes, in_order=in_order, groups=groups)
        train, validation, test = (usable[each] for each in indices)
        rows, moved = without_seen((train, validation, test), repeats.hashes, seen_earlier, every_group, ids)
        self.train, self.validation, self.test = rows
        seen = SeenRows.of(repeats.hashes, repeats.match_probability, self.train, self.validation)
        if ids is not None:
            seen = replace(seen, groups=SeenRows.of_groups(ids, self.train, self.validation))
        self.seen = seen.including(seen_earlier)
        self._tested = repeats.hashes[self.test]
        holds_out = settings.validation or settings.folds or (settings.test and not own_test)
        self.notes = [f"{self._how(groups)} (data.split={holdout.split})."] if groups is not None and holds_out else []
        self.notes += moved

    def _how(self, groups: Array) -> str:
        column = self.holdout.column
        if self.holdout.split == "time":
            return f"The latest rows {f'by {column!r}' if column else 'in the file'} are held out, as for a series"
        count = len(np.unique(groups, return_counts=True)[1])  # With the counts NumPy sorts, which is far quicker here.
        if identity := self.holdout.identity:
            return f"Sequences that are over {identity:.0%} identical stay in one split, as {count:,} groups"
        if column:
            return f"Rows with the same {column!r} stay in one split, as {count:,} groups"
        return f"Copies of a row stay in one split: {self.usable - count:,} of the {self.usable:,} rows repeat another"

    def dataset(
        self, whole: Split, encoding: Encoding, fingerprints: list[str], notes: list[str], separate: Separate
    ) -> Dataset:
        """`whole` is every row of the source, whose fingerprint comes first."""
        validation, test = (
            held_out(whole, rows, fingerprints[0], self.groups) for rows in (self.validation, self.test)
        )
        data = Dataset(
            train=take(whole, self.train),
            validation=validation,
            test=test,
            encoding=encoding,
            rows=self.usable,
            fingerprint=fingerprint(fingerprints),
            notes=tuple(notes),
            split=self.holdout.split,
            seen=self.seen,
        )
        return with_separate(data, separate, self.settings, self._tested)


def held_out(whole: Split, rows: Array, source: str, groups: Array | None = None) -> Split | None:
    """Some rows with their identity, which comes from the fingerprint of their `source`. None for no rows."""
    if not len(rows):
        return None
    identity = fingerprint([source, rows.astype(np.int64)])
    return replace(take(whole, rows), identity=identity, group=None if groups is None else groups[rows])


def take(whole: Split, rows: Array) -> Split:
    """Some rows, contiguous, with their weights averaging 1."""
    weight = None if whole.weight is None else np.nan_to_num(whole.weight[rows]).clip(0)
    known = None if whole.known is None else _gather(whole.known, rows)
    return Split(
        x=_gather(whole.x, rows),
        y=None if whole.y is None else whole.y[rows],
        weight=None if weight is None or not weight.any() else (weight / weight.mean()).astype(whole.x.dtype),
        known=None if known is None or known.all() else known,
        index=rows,
    )


def _gather(x: Array, rows: Array) -> Array:
    if x.flags.c_contiguous and np.array_equal(rows, np.arange(len(x))):
        return x
    gathered = np.empty((len(rows), *x.shape[1:]), x.dtype)

    def gather(block: slice) -> None:
        if x.flags.c_contiguous:
            x.take(rows[block], 0, gathered[block], "clip")  # In any other mode, it fills a buffer first.
        else:
            gathered[block] = x[rows[block]]

    in_threads(gather, blocks(len(rows), x[0].size), gathered.size)
    return gathered
