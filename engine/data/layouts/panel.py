"""Many series in one long table, which a column such as the shop tells apart.

Each series is resampled, split in time order and scaled by itself, as in the `series` layout. They share a calendar and
a season. A split holds them end to end, always in the encoding's order, and its `bounds` say where each one is.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat, about
from reverie.engine.data.dataset import Dataset, Encoding, Split
from reverie.engine.data.hashing import fingerprint, window_hashes
from reverie.engine.data.labels import native
from reverie.engine.data.layouts import series as single
from reverie.engine.data.layouts.series import FEWEST_STEPS, SeriesEncoding, SeriesSplit
from reverie.engine.data.read.sources import Loaded
from reverie.engine.data.seen import SPLITS, TRAIN, VALIDATION, SeenRows
from reverie.engine.data.series.observations import Observations
from reverie.engine.data.series.resampling import Rules, TimeSeries, resample, shared_frequency
from reverie.engine.data.series.series_table import SeriesTable
from reverie.engine.data.split.duplicates import seen_steps
from reverie.engine.data.split.indices import split
from reverie.engine.data.split.separate import with_separate
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs
from reverie.engine.stored import load as load_record
from reverie.engine.stored import stored

Parts = Sequence[SeriesSplit | None]


@dataclass(frozen=True, kw_only=True)
class PanelSplit(Split):
    parts: Parts
    """One for each of the encoding's series, or None if the data lacks it."""
    answered: Array
    """The step of each row that gets a prediction, or -1."""

    @classmethod
    def of(cls, parts: Parts) -> PanelSplit:
        bounds = np.cumsum([0, *(len(part) if part else 0 for part in parts)])
        present = [part for part in parts if part]
        x, y, known = (np.concatenate([getattr(part, name) for part in present]) for name in ("x", "y", "known"))
        weight = None
        if any(part.weight is not None for part in present):
            weights = [np.ones(len(part), x.dtype) if part.weight is None else part.weight for part in present]
            weight = np.concatenate(weights)
        answered = np.arange(len(x)) if weight is None else np.flatnonzero(weight)
        identities = [part.identity for part in present]
        identity = fingerprint(identities) if any(identities) else ""
        return cls(x, y, weight, known, identity=identity, bounds=bounds, parts=parts, answered=answered)

    def by_split(self, splits: Array) -> dict[str, Split]:
        """A series' first steps are too few to be recognised, so beside rows that were seen they count as seen."""
        assert self.bounds is not None
        positions = np.arange(len(splits)) - np.repeat(self.bounds[:-1], np.diff(self.bounds))
        splits = np.where(positions < FEWEST_STEPS - 1, TRAIN, splits)
        pieces = zip(self.parts, np.split(splits, self.bounds[1:-1]), strict=True)
        found: list[dict[str, Any]] = [part.by_split(piece) if part else {} for part, piece in pieces]
        names = [name for name in SPLITS if any(name in each for each in found)]
        return {name: PanelSplit.of([each.get(name) for each in found]) for name in names}

    def for_source_rows(self, values: Array) -> Array:
        return np.asarray(values[self.answered])


@stored("table members", series_labels="labels")
@dataclass
class PanelEncoding(Encoding):
    layout = "panel"

    table: SeriesTable
    series_labels: list[list[str]]
    """Each series' label in each of the table's `series` columns."""
    members: list[SeriesEncoding]

    def __post_init__(self) -> None:
        first = self.members[0]
        self.inputs = first.inputs
        self.features = first.features
        self.feature_names = first.feature_names
        self.target_names = first.target_names
        self.columns = self.table.roles()

    @property
    def season(self) -> int:
        return self.members[0].season

    def keys(self, numbers: Array) -> dict[str, Array]:
        """The columns that name the series with these numbers."""
        columns = zip(self.table.series, zip(*self.series_labels, strict=True), strict=True)
        return {name: np.array(native(labels))[numbers] for name, labels in columns}

    def join(self, parts: Parts) -> Split:
        return PanelSplit.of(parts)

    def read(self, source: Any) -> tuple[Observations, list[Observations | None]]:
        """All the rows, and those of each series."""
        rows = self.table.read(source)
        own = _by_series(rows, self.members[0].rules)
        if not own:
            raise InputError(
                f"{rows.name} has no value for {self.target_names[0]!r}. Give each series' past as well as its plan."
            )
        found = [own.pop(tuple(label), None) for label in self.series_labels]
        if own:
            unknown = f"series that the run was not trained on: {listed([_name(label) for label in own], 5)}"
            if not any(found):
                raise InputError(f"{rows.name} holds only {unknown}. Train on a file that has them.")
            rows.notes.append(Caveat(f"There is no answer for {unknown}."))
        return rows, found

    def apply(self, source: Any) -> PanelSplit:
        rows, found = self.read(source)
        parts = [member.encode_rows(own) if own else None for member, own in zip(self.members, found, strict=True)]
        whole = PanelSplit.of(parts)
        assert whole.bounds is not None
        answered = np.full(len(rows.values), -1)
        for own, part, start in zip(found, parts, whole.bounds, strict=False):
            if own and part and own.rows is not None:
                steps = part.series.row_steps[: len(own.rows)]
                answered[own.rows] = np.where(steps < 0, -1, start + steps)
        notes = (*rows.notes, *merged_notes(self.series_labels, (part.notes if part else () for part in parts)))
        return replace(whole, answered=answered, keys=rows.keys, notes=notes)

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        return _hashes(self.apply(source).parts)

    def restore_inputs(self, x: Array) -> Array:
        return self.members[0].restore_inputs(x)

    def restore_target(self, y: Array) -> Array:
        raise InputError("Each series has a scale of its own. Use forecast or predict.")

    def dump(self) -> tuple[dict[str, Any], dict[str, Array]]:
        """The table is stored once."""
        return Encoding.dump(replace(self, members=[replace(member, table=None) for member in self.members]))

    @classmethod
    def restore(cls, record: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        encoding = load_record(cls, record)
        for member in encoding.members:
            member.table = encoding.table
        return encoding


def merged_notes(labels: Sequence[Sequence[str]], notes: Iterable[Iterable[str]]) -> list[str]:
    """One series' note of each kind, with a count of the other series that have such a note."""
    firsts: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for label, own in zip(labels, notes, strict=True):
        kinds = {re.sub(r"'.*?'|\(.*?\)|[^a-z]", "", note): note for note in own}  # Names and numbers are left out.
        counts.update(kinds.keys())
        for kind in kinds.keys() - firsts.keys():
            (firsts[kind],) = about(_name(label), [kinds[kind]])
    return [
        type(note)(f"{note} Likewise in {counts[kind] - 1:,} more series.") if counts[kind] > 1 else note
        for kind, note in sorted(firsts.items())
    ]


def prepare(
    loaded: Loaded, rows: Observations, start: SeriesEncoding | PanelEncoding, settings: DataSettings, needs: Needs
) -> Dataset:
    """`start` is a run's stored encoding, or else one that has yet to be fitted, which each series gets a copy of."""
    template = start.members[0]
    assert template.table is not None
    is_new = not isinstance(start, PanelEncoding)
    own = _by_series(rows, template.rules)
    if not own:
        raise InputError(f"{rows.name} has no value for {template.names[0]!r}.")
    if isinstance(start, PanelEncoding):
        encoding = start
        if list(map(list, own)) != encoding.series_labels:
            raise InputError(f"{rows.name} has changed since this run began: it holds other series.")
    else:
        template.frequency = shared_frequency(list(own.values()), template.frequency.name, template.rules)
        encoding = PanelEncoding(template.table, list(map(list, own)), [template.unfitted() for _ in own])
    frequency = template.frequency
    series = [resample(each, frequency.name, template.rules, frequency, is_new).trimmed() for each in own.values()]

    given = loaded.separate()
    if not settings.hold_out:
        for source in given.values():
            later = zip(encoding.members, series, encoding.read(source)[1], strict=True)
            series = [(new and single.joined(member, old, member.resample(new))) or old for member, old, new in later]
        given = {}
    stops = _split_stops(series, template.targets, settings, own_test="test" in given)
    if max(train for train, _, _ in stops) < FEWEST_STEPS:
        raise InputError(f"A series needs {FEWEST_STEPS} values to train on, and none in {rows.name} has so many.")
    if is_new:
        _fit(encoding.members, series, [train for train, _, _ in stops], settings, needs)
    notes = [*rows.notes, *merged_notes(encoding.series_labels, (each.notes for each in own.values()))]
    notes += _summary(encoding, series)

    wholes = [member.encode(each) for member, each in zip(encoding.members, series, strict=True)]
    train, validation, test = (_split(wholes, stops, number) for number in range(3))
    assert train is not None
    seen = _seen_steps(series, stops)
    separate: dict[str, tuple[Split, Array | None]] = {}
    pasts = series
    for name, source in given.items():
        part = encoding.apply(source)
        notes += part.notes
        pieces = zip(encoding.members, pasts, part.parts, strict=True)
        part = PanelSplit.of([new and single.with_past(member, old, new) for member, old, new in pieces])
        separate[name] = part, _hashes(part.parts) if part.weight is None else None
        pasts = [
            new.series if new and new.weight is not None else old for old, new in zip(pasts, part.parts, strict=True)
        ]
    identity = fingerprint(list(loaded.fingerprints().values()))
    steps = sum(each.end for each in series)
    data = Dataset(train, validation, test, encoding, steps, identity, tuple(notes), "time", seen)
    return with_separate(data, separate, settings, _hashes(test.parts) if test else np.empty(0, np.uint64))


def _name(label: Sequence[str]) -> str:
    return ", ".join(label)


def _by_series(rows: Observations, rules: Rules) -> dict[tuple[str, ...], Observations]:
    """The rows of each series that has a value, by its label."""
    assert rows.series is not None
    codes, labels = rows.series
    has_value = ~np.isnan(rows.values[:, 0])
    if unlabelled := np.count_nonzero(has_value & (codes < 0)):
        rows.notes.append(Caveat(f"Left out rows that name no series: {unlabelled:,}."))
    if rows.times is not None:
        has_value &= ~np.isnan(rows.times)
    calendar = np.unique(rows.times[has_value]) if rows.times is not None and rules.absent == "zero" else None
    order = np.argsort(codes, kind="stable")
    found = {}
    empty = []
    for label, own in zip(labels, np.split(order, np.searchsorted(codes[order], range(len(labels))))[1:], strict=True):
        if has_value[own].any():
            chosen = rows.only(own, f"{rows.name} ({_name(label)})")
            found[tuple(label)] = chosen if calendar is None else chosen.with_zeros_at(calendar)
        else:
            empty.append(_name(label))
    if empty:
        rows.notes.append(Caveat(f"Left out series that have no value: {listed(empty, 5)}."))
    return found


def _split_stops(
    series: Sequence[TimeSeries], targets: list[int], settings: DataSettings, own_test: bool
) -> list[tuple[int, int, int]]:
    """Where each series' train, validation and test steps stop. One that is too short to split is all trained on."""
    by_length: dict[int, tuple[int, int, int]] = {}
    stops = []
    for each in series:
        end = each.end
        if end not in by_length and end > max(FEWEST_STEPS, settings.folds + 1):
            train, validation, test = split(end, settings, own_test=own_test, in_order=True)
            by_length[end] = (len(train), len(train) + len(validation), end if len(test) else 0)
        train_stop, validation_stop, test_stop = by_length.get(end, (0, 0, 0))
        has_enough = np.count_nonzero(~np.isnan(each.values[:train_stop, targets]), axis=0).min() >= FEWEST_STEPS
        stops.append((train_stop, validation_stop, test_stop or validation_stop) if has_enough else (end, end, end))
    return stops


def _fit(
    members: list[SeriesEncoding], series: Sequence[TimeSeries], steps: list[int], settings: DataSettings, needs: Needs
) -> None:
    """The season is the commonest that the series have, if a fair share of them have it.

    A target that no series has below zero is taken to be one that cannot be, even where it falls steadily.
    """
    for member, each, count in zip(members, series, steps, strict=True):
        member.fit(each, count, settings)
    seasons = Counter(member.season for member in members if member.season)
    season = max(seasons, key=seasons.__getitem__, default=0)
    if 4 * seasons[season] < len(members) and season not in members[0].frequency.seasons:
        season = 0
    lowest = np.min([member.low for member in members], axis=0)[members[0].targets]
    for member, each, stop in zip(members, series, steps, strict=True):
        member.season = season
        member.non_negative = np.logical_or(member.non_negative, lowest >= 0).tolist()
        if needs.levels:
            member.keep_levels(each.until(stop))


def _split(wholes: Sequence[SeriesSplit], stops: Sequence[tuple[int, int, int]], number: int) -> PanelSplit | None:
    """Every series is in it, even one that has no step to score there."""
    parts = [whole.until(ends[number], (0, *ends)[number]) for whole, ends in zip(wholes, stops, strict=True)]
    return PanelSplit.of(parts) if any(part.has_value_to_score for part in parts) else None


def _seen_steps(series: Sequence[TimeSeries], stops: Sequence[tuple[int, int, int]]) -> SeenRows:
    """The first windows of each series reach into the one before, so they are not remembered."""
    values = np.concatenate([each.values[: each.end, 0] for each in series])
    steps = [np.arange(each.end) for each in series]
    splits = np.concatenate([np.searchsorted(ends, own, "right") for ends, own in zip(stops, steps, strict=True)])
    is_whole = np.concatenate(steps) >= FEWEST_STEPS - 1
    is_whole[: len(steps[0])] = True  # Nothing lies before the first series.
    return seen_steps(
        values, FEWEST_STEPS, *(np.flatnonzero(is_whole & (splits == own)) for own in (TRAIN, VALIDATION))
    )


def _hashes(parts: Parts) -> Array:
    return window_hashes(np.concatenate([part.series.values[: len(part), 0] for part in parts if part]), FEWEST_STEPS)


def _summary(encoding: PanelEncoding, series: Sequence[TimeSeries]) -> list[str]:
    first = encoding.members[0]
    frequency = first.frequency
    shortest, longest = min(each.end for each in series), max(each.end for each in series)
    lengths = f"{shortest:,}" if shortest == longest else f"{shortest:,} to {longest:,}"
    keys = " and ".join(map(repr, encoding.table.series))
    dated = f", {frequency.spacing} apart" if first.is_dated else ""
    season = f", with a season of {first.season:,} (data.season)" if first.season else ""
    notes = [f"{len(series):,} series, one for each {keys} (data.series), of {lengths} steps{dated}{season}."]
    return [*notes, *frequency.summary(), *single.missing_note(first, series)]
