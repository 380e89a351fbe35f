"""Tables of (user, item, rating). An encoded row is two numbers, so memory grows with the ratings alone.

A table of clicks or purchases has no rating. The value of a pair then says how often it was chosen.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat, about
from reverie.engine.data.dataset import Dataset, Encoding, Split, require_within
from reverie.engine.data.encode.scaling import moments
from reverie.engine.data.hashing import row_hashes
from reverie.engine.data.infer.column import Column, check_missing_codes, resolve_decimal_marks
from reverie.engine.data.infer.outlier_rows import Outlier, outlier_notes
from reverie.engine.data.infer.outliers import find_outliers
from reverie.engine.data.infer.rating_columns import by_usual_names, find_rating_columns
from reverie.engine.data.labels import Labels, case_variants
from reverie.engine.data.read.base import Arrays, Hints
from reverie.engine.data.read.frames import from_arrays
from reverie.engine.data.read.missing import NOT, na_as_label, spellings_for
from reverie.engine.data.read.sources import Sources, load, read
from reverie.engine.data.read.table import RawTable
from reverie.engine.data.split.duplicates import Repeats
from reverie.engine.data.split.holdout import Partition, held_out
from reverie.engine.errors import InputError
from reverie.engine.settings.data import Case, DataSettings, Needs, Role
from reverie.engine.stored import DamagedRecord, stored

USER, ITEM, RATING = range(3)
ROLES = ("user", "item", "rating")
_MOST_LEVELS = 12
_FEWEST_REPEATED_CHOICES = 50
"""People click again and again, so repeats cast doubt only on a table with fewer different pairs than this."""


@dataclass(frozen=True)
class Ratings:
    """The rows of a table. A column that it lacks is None."""

    users: Labels | None
    items: Labels | None
    values: Array | None
    keys: Mapping[str, Array]
    notes: list[str]


@stored("headings all_headings names mean scale levels ends missing decimal dtype trained pairs values case rated")
@dataclass(eq=False)
class RatingEncoding(Encoding):
    """Users and items are numbered from 0. The number after the last stands for any that the data did not hold."""

    layout = "ratings"

    headings: list[str]
    """Of the user, item and rating columns. With no ratings, the last is that of a count, or is empty."""
    all_headings: list[str]
    names: list[list[str]]
    """Of the users, and of the items."""
    mean: float
    scale: float
    levels: list[float]
    """The ratings that can be given, standardised and in rising order. Many different ones are merged into a few."""
    ends: list[float]
    """The lowest and highest rating, standardised."""
    missing: list[str]
    decimal: str
    dtype: str
    trained: int
    pairs: Array
    """Who rated what [ratings, 2], the `trained` ones first. Answers need it, so it goes into checkpoints."""
    values: Array
    """Their ratings, standardised."""
    case: Case = "keep"
    rated: bool = True

    def __post_init__(self) -> None:
        if self.pairs.shape != (len(self.values), 2):
            raise DamagedRecord("its ratings and their pairs differ in number")
        require_within("pairs", self.pairs, 0, [len(names) + 1 for names in self.names])
        require_within("trained", self.trained, 1, len(self.pairs) + 1)
        self.inputs = "states"
        self.features = 2
        self.outputs = 1 if self.rated else 0
        self.feature_names = tuple(self.headings[:RATING])
        self.target_names = (self.headings[RATING],) if self.rated else ()
        self.target_scale = np.array([self.scale])
        last: Role = "target" if self.rated else "number"
        roles: dict[str, Role] = dict(zip(self.headings, ("category", "category", last), strict=True))
        self.columns = {name: roles.get(name, "ignored") for name in self.all_headings}

    @property
    def liked(self) -> float:
        """The least value that counts as liked: any choice, or a rating in the top quarter of the scale."""
        low, high = self.ends
        return low + (0.75 - 1e-6) * (high - low) if self.rated else 0.0

    def read(self, source: Any, needed: Sequence[int], bare: Sequence[int]) -> Ratings:
        """Columns are found by name. Those without names are taken as the roles that are `bare`."""
        table = _as_table(read(source, Hints(self.all_headings, self.headings[:RATING], comma=self.decimal == "comma")))
        given = list(table.cells)
        if table.headed:
            usual = by_usual_names(given)
            found = [table.find(name) or usual[role] for role, name in enumerate(self.headings)]
        elif len(given) == len(self.all_headings):
            found = [given[self.all_headings.index(name)] if name else None for name in self.headings]
        else:
            bare = [role for role in bare if self.rated or role != RATING]
            by_role = dict(zip(bare if len(given) == len(bare) else range(3), given, strict=False))
            found = [by_role.get(role) for role in range(3)]
        if not self.rated:
            needed = [role for role in needed if role != RATING]
            found[RATING] = found[RATING] if self.headings[RATING] else None
        for role in needed:
            if found[role] is None:
                raise InputError(
                    f"{table.name} has no {ROLES[role]} column; in training it was {self.headings[role]!r}."
                )
        rows = _parse(table, found, self.missing, self.decimal, self)
        return rows if self.rated else _as_choices(rows)

    def number(self, side: int, labels: Labels) -> Array:
        indices = replace(labels, case=self.case).among(self.names[side])
        return np.where(indices < 0, len(self.names[side]), indices)

    def code(self, ratings: Array) -> Array:
        return ((ratings - self.mean) / self.scale).astype(self.dtype)

    def encode(self, rows: Ratings) -> Split:
        assert rows.users is not None and rows.items is not None
        x = np.column_stack([self.number(USER, rows.users), self.number(ITEM, rows.items)])
        notes = list(rows.notes)
        for side in (USER, ITEM):
            if unknown := np.count_nonzero(x[:, side] == len(self.names[side])):
                note = f"Rows whose {ROLES[side]} is new or missing, and is taken as typical: {unknown:,}."
                notes.append(Caveat(note))
        y = None if rows.values is None else self.code(rows.values)[:, None]
        return Split(x, y, index=np.arange(len(x)), keys=rows.keys, notes=tuple(notes))

    def apply(self, source: Any) -> Split:
        return self.encode(self.read(source, (USER, ITEM), (USER, ITEM)))

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        """A case is a pair of a user and an item."""
        return row_hashes([self.apply(source).x])

    def restore_inputs(self, x: Array) -> Mapping[str, Array]:
        return {self.headings[side]: np.array([*self.names[side], ""])[x[:, side]] for side in (USER, ITEM)}

    def restore_target(self, y: Array) -> Array:
        ratings: Array = (np.ravel(y).astype(np.float64) * self.scale + self.mean).round(6) + 0.0  # Not -0.
        return ratings


def prepare(
    settings: DataSettings, needs: Needs, dtype: str, sources: Sources, stored: RatingEncoding | None
) -> Dataset:
    if settings.weight:
        raise InputError("Ratings cannot be weighted, so there is no use for data.weight.")
    if settings.group or settings.split in ("group", "time"):
        raise InputError("Ratings are held out at random, so data.split and data.group do not apply to them.")
    loaded = load(settings, sources)
    table = _as_table(loaded.data)
    decimal = settings.decimal
    headings, rated = (stored.headings, stored.rated) if stored else find_rating_columns(table, settings)
    missing = spellings_for(headings[RATING], settings.missing, table.find)
    rows = _parse(table, headings, missing, decimal, stored)
    if rated:
        check_missing_codes(table, [_rating_column(table, headings[RATING], missing, decimal)], settings.missing)
    else:
        rows = _as_choices(rows)
    assert rows.users is not None and rows.items is not None and rows.values is not None
    names = stored.names if stored else [list(rows.users.names), list(rows.items.names)]
    pairs = np.column_stack([rows.users.among(names[USER]), rows.items.among(names[ITEM])])
    usable = _usable(pairs, rows.values, table.name, headings, rated, rows.notes)
    if rated and settings.outliers == "omit":
        outliers = usable[find_outliers(rows.values[usable])]
        cells = [Outlier(row, repr(headings[RATING]), f"{rows.values[row]:.10g}") for row in outliers.tolist()]
        rows.notes.extend(outlier_notes(cells, table.lines))
        usable = usable[~np.isin(usable, outliers)]
    partition = Partition(usable, Repeats(row_hashes([pairs]), 0, 0.0), settings, loaded.test is not None)
    train = partition.train

    mean, std = (float(each[0]) for each in moments(rows.values[:, None], train)[:2]) if rated else (0.0, 1.0)
    if not std > 1e-12 * abs(mean):
        raise InputError(f"Every rating to train on in {table.name} is {mean:g}, so there is nothing to learn.")
    y = stored.code(rows.values) if stored else ((rows.values - mean) / std).astype(dtype)
    order = np.concatenate([train, partition.validation, partition.test])
    encoding = stored or RatingEncoding(
        headings=headings,
        all_headings=list(table.cells),
        names=names,
        mean=mean,
        scale=std,
        levels=_levels(y[train]),
        ends=[float(y[train].min()), float(y[train].max())],
        missing=missing,
        decimal=decimal,
        dtype=dtype,
        trained=len(train),
        pairs=pairs[order].astype(np.int32),
        values=y[order],
        rated=rated,
    )
    fingerprints = loaded.fingerprints()
    notes = [*rows.notes, _summary(encoding, len(usable))]
    separate = {}
    for name, given in loaded.separate().items():
        whole = encoding.encode(encoding.read(given, (USER, ITEM, RATING), ()))
        assert whole.y is not None
        split = held_out(whole, np.flatnonzero(~np.isnan(whole.y)), fingerprints[name])
        if split is None:
            raise InputError(f"No {name} row has a rating.")
        notes += about(f"{name.title()} data", whole.notes)
        separate[name] = split, row_hashes([split.x])
    return partition.dataset(Split(pairs, y[:, None]), encoding, [*fingerprints.values(), *headings], notes, separate)


def _as_table(data: Arrays | RawTable) -> RawTable:
    if not isinstance(data, Arrays):
        return data
    if data.x.ndim > 2 or data.x.shape[-1] > 4:
        raise InputError(
            f"Ratings come as rows of user, item and rating, but {data.name} has the shape {data.x.shape}."
        )
    return from_arrays(data, one_row=True)


def _rating_column(table: RawTable, name: str, missing: list[str], decimal: str) -> Column:
    column = Column(name, "number", kind="number", spellings=missing)
    resolve_decimal_marks(table, [column], decimal)
    return column


def _ids(table: RawTable, name: str, side: int, trained: RatingEncoding | None) -> Labels:
    """`data.missing` is for ratings: a 0 or -1 that means "unrated" is still somebody's id."""
    if trained is None:
        worded = not isinstance(table.cells[name], np.ndarray)
        return table.labels(name, na_as_label(table.distinct(name).to_list(), ()) if worded else (), "keep")
    known = trained.names[side]
    spellings = [NOT + code for code in ("NA", "Na") if code in known]
    return table.labels(name, spellings, "keep" if trained.case == "keep" or case_variants(known) else "merge")


def _parse(
    table: RawTable, found: Sequence[str | None], missing: list[str], decimal: str, trained: RatingEncoding | None
) -> Ratings:
    user, item, rating = found
    notes = list(table.notes)
    users = _ids(table, user, USER, trained) if user else None
    items = _ids(table, item, ITEM, trained) if item else None
    values = _rating_column(table, rating, missing, decimal).read(table, notes) if rating else None
    return Ratings(users, items, values, {name: table.written(name) for name in (user, item) if name}, notes)


def _as_choices(rows: Ratings) -> Ratings:
    """Each row's value becomes log₂(1 + the times that its pair was chosen), or missing if that is never."""
    assert rows.items is not None
    items = rows.items.codes
    users = np.zeros_like(items) if rows.users is None else rows.users.codes
    _, pair = np.unique(pair_keys(np.column_stack([users, items]) + 1), return_inverse=True)
    counts = None if rows.values is None else np.nan_to_num(rows.values, nan=1).clip(0)
    times = np.bincount(pair, counts)[pair]
    return replace(rows, values=np.where(times > 0, np.log2(1 + times), np.nan))


def pair_keys(pairs: Array) -> Array:
    """One number for each pair."""
    keys: Array = pairs[:, USER].astype(np.int64) << 32 | pairs[:, ITEM]
    return keys


def latest(pairs: Array) -> Array:
    """The rows that are the last of their pair, in order."""
    return np.sort(len(pairs) - 1 - np.unique(pair_keys(pairs)[::-1], return_index=True)[1])


def _usable(pairs: Array, values: Array, source: str, headings: Sequence[str], rated: bool, notes: list[str]) -> Array:
    complete = np.flatnonzero((pairs >= 0).all(1) & ~np.isnan(values))
    usable: Array = complete[latest(pairs[complete])]
    value = "a rating" if rated else "a count above 0"
    if not len(complete):
        raise InputError(f"No row of {source} has all of a user, an item and {value}.")
    if 4 * len(usable) < len(complete) and (rated or len(usable) < _FEWEST_REPEATED_CHOICES):
        raise InputError(
            f"Most rows of {source} repeat a pair of {headings[USER]!r} and {headings[ITEM]!r}, so those do not "
            "look like users and items. Name the two, user first, with --set data.roles.COLUMN=category."
        )
    if len(complete) < len(pairs):
        lacking = f"a user, an item or {value}" if headings[RATING] else "a user or an item"
        notes.append(Caveat(f"Left out rows that lack {lacking}: {len(pairs) - len(complete):,}."))
    if repeats := len(complete) - len(usable):
        what = (
            "Left out ratings that a later row replaces" if rated else "Rows that repeat a pair, and add to its count"
        )
        notes.append(f"{what}: {repeats:,}.")
    return usable


def _levels(y: Array) -> list[float]:
    levels = np.unique(y)
    if len(levels) > _MOST_LEVELS:
        even = np.linspace(levels[0], levels[-1], _MOST_LEVELS // 2)
        levels = np.unique(np.concatenate([even, np.quantile(y, np.linspace(0.1, 0.9, _MOST_LEVELS // 2))]))
    return [float(level) for level in levels]


def _summary(encoding: RatingEncoding, ratings: int) -> str:
    user, item, rating = encoding.headings
    whose = f"by {len(encoding.names[USER]):,} users ({user}) of {len(encoding.names[ITEM]):,} items ({item})"
    if not encoding.rated:
        counted = f", counted by {rating}," if rating else ""
        return f"{ratings:,} choices{counted} {whose}. No column is taken as a rating; --target names one."
    low, high = encoding.restore_target(np.array(encoding.ends))
    return f"{ratings:,} ratings ({rating}) from {low:.4g} to {high:.4g}, {whose}."
