"""One long series, split in time order. A long table of many goes on to the `panel` layout, and many short
sequences with targets go on to the `cases` layout.

A split's `x` holds the encoded columns that are forecast, the target first, and then any exogenous inputs.
Each split starts at the series' first step, so that it has its past. Its `weight` is 1 on the steps that are its own.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Dataset, Encoding, Split
from reverie.engine.data.encode.novelty import EMPTY, far_numbers, novelties, novelty_notes
from reverie.engine.data.encode.scaling import value_range
from reverie.engine.data.hashing import fingerprint, window_hashes
from reverie.engine.data.infer.missing_codes import refuse_evident_code
from reverie.engine.data.layouts import cases
from reverie.engine.data.memory import require_memory
from reverie.engine.data.read.base import Arrays
from reverie.engine.data.read.sources import Sources, load, read
from reverie.engine.data.seen import SPLITS
from reverie.engine.data.series.frequency import Frequency
from reverie.engine.data.series.observations import Observations, from_arrays
from reverie.engine.data.series.resampling import Rules, TimeSeries, resample
from reverie.engine.data.series.seasonality import find_period
from reverie.engine.data.series.stationarity import StationaryTransform, is_multiplicative
from reverie.engine.data.split.duplicates import seen_steps
from reverie.engine.data.split.earlier import without_seen
from reverie.engine.data.split.indices import split
from reverie.engine.data.split.separate import with_separate
from reverie.engine.errors import InputError
from reverie.engine.settings.data import DataSettings, Needs
from reverie.engine.stored import load as load_record
from reverie.engine.stored import stored

if TYPE_CHECKING:
    from reverie.engine.data.read.table import RawTable
    from reverie.engine.data.series.series_table import SeriesTable
else:
    SeriesTable = Any  # It loads Polars, which a series that is given as an array does without.

FEWEST_STEPS = 8
MOST_COLUMNS = 1000
LONGEST_FOLLOWED_SEASON = 53
"""In steps. The pattern over a longer season is subtracted even for a model that follows seasons itself."""


@dataclass(frozen=True, kw_only=True)
class SeriesSplit(Split):
    """`y` [steps(, targets)] is in the user's units less `mean`, with missing values filled. `known` is never None."""

    series: TimeSeries

    @property
    def parts(self) -> list[SeriesSplit]:
        """As a split of many series has."""
        return [self]

    @property
    def answered(self) -> Array:
        """The step of each row that gets a prediction. That of a row with no time is -1."""
        steps = self.series.row_steps
        return steps[steps < len(self)] if self.weight is None else np.flatnonzero(self.weight)

    @property
    def has_value_to_score(self) -> bool:
        assert self.known is not None
        return bool(self.known[slice(None) if self.weight is None else self.weight > 0, 0].any())

    def until(self, stop: int, start: int = 0) -> SeriesSplit:
        """The steps up to `stop`, of which those from `start` are scored. It keeps the whole series, for forecasts."""
        assert self.y is not None and self.known is not None
        series = self.series
        weight = (np.arange(stop) >= start).astype(self.x.dtype) if start else None
        identity = fingerprint([series.values[start:stop, 0], series.ordinals[start:stop]]) if start else ""
        return SeriesSplit(self.x[:stop], self.y[:stop], weight, self.known[:stop], identity=identity, series=series)

    def by_split(self, splits: Array) -> dict[str, Split]:
        """Each split runs up to its last step, so that no step counts as new if a later one was seen."""
        stops = np.bincount(np.minimum.accumulate(splits[::-1]), minlength=len(SPLITS)).cumsum().tolist()
        slices = (_slice(self, start, stop) for start, stop in pairwise([0, *stops]))
        return {name: each for name, each in zip(SPLITS, slices, strict=True) if each is not None}

    def for_source_rows(self, values: Array) -> Array:
        steps = self.series.row_steps
        return np.asarray(values[steps[steps < len(self)]])


def require_target(split: Split) -> None:
    if isinstance(split, SeriesSplit) and not split.has_value_to_score:
        raise InputError("The data has no value for the target, which this needs as well as the inputs.")


def by_source_row(split: Split, values: Array) -> Array:
    """Values [steps, ...] for each row of the source instead, with NaN for a row that has no step."""
    padded = np.concatenate([values, np.full_like(values[:1], np.nan)])
    return np.asarray(padded[cast(SeriesSplit, split).answered])


@stored(
    "names table missing dtype column season targets rules low high",
    exogenous="drivers",
    frequency="timeline",
    transforms="adjustments",
    mean="centre",
    non_negative="positive",
    first_ordinal="first_tick",
)
@dataclass
class SeriesEncoding(Encoding):
    layout = "series"

    names: list[str]
    exogenous: int
    """How many of the last columns are inputs, known ahead and not forecast."""
    frequency: Frequency
    table: SeriesTable | None
    missing: list[str]
    dtype: str
    column: int = 0
    """The target's place in an array."""
    transforms: list[StationaryTransform] = field(default_factory=list)
    season: int = 0
    """The seasonal period in steps, or 0 for none."""
    mean: list[float] = field(default_factory=list)
    non_negative: list[bool] = field(default_factory=list)
    """For each target, whether its forecasts are clipped at zero."""
    first_ordinal: float = 0.0
    targets: list[int] = field(default_factory=lambda: [0])
    """The columns whose forecasts are reported."""
    rules: Rules = field(default_factory=Rules)
    low: list[float] = field(default_factory=list)
    high: list[float] = field(default_factory=list)
    """Each column's training range, which format 1 did not store."""

    def __post_init__(self) -> None:
        self.inputs = "real"
        self.features = len(self.names)
        self.feature_names = tuple(self.names)
        self.target_names = tuple(self.names[index] for index in self.targets)
        self.columns = self.table.roles() if self.table else {}

    @property
    def members(self) -> list[SeriesEncoding]:
        """As the encoding of many series has."""
        return [self]

    @property
    def endogenous(self) -> int:
        """How many of the first columns are forecast."""
        return self.features - self.exogenous

    @property
    def is_dated(self) -> bool:
        return bool(self.table and self.table.time)

    def keys(self, numbers: Array) -> dict[str, Array]:
        """The columns that name the series with these numbers. A lone series has none."""
        return {}

    def join(self, parts: Sequence[SeriesSplit | None]) -> Split:
        """One split from a part for each of the `members`."""
        assert parts[0]
        return parts[0]

    def unfitted(self) -> SeriesEncoding:
        return replace(self, transforms=[], mean=[], non_negative=[])

    def fit(self, series: TimeSeries, steps: int, settings: DataSettings) -> None:
        """Fit on the first `steps` of the series."""
        train = series.until(steps)
        for index, column in enumerate(train.values.T):
            trend = self._choose_trend(index, series.values[:, index], steps, settings.trend)
            transform = StationaryTransform.fit(
                column,
                train.ordinals,
                self.frequency,
                trend,
                seasonal=settings.season != 1,
                has_inputs=self.exogenous > 0,
            )
            if index >= self.endogenous and self.table:
                transform = transform.with_fill(column, train.ordinals, self.frequency)
            self.transforms.append(transform)
        for index in self.targets:
            transform = self.transforms[index]
            lowest = np.nanmin(train.values[:, index])
            self.mean.append(0.0 if transform.log else float(np.nanmean(train.values[:, index])))
            self.non_negative.append(bool(lowest == 0 or (lowest > 0 and not transform.differenced)))
        self.low, self.high = value_range(series.values, np.arange(steps))
        self.first_ordinal = float(series.ordinals[0])
        of_calendar = next((period for period in self.frequency.seasons if 2 * period <= steps), 0)
        season = settings.season or of_calendar or find_period(self.encode(train).x[:, 0])
        self.season = season if season > 1 else 0

    def keep_levels(self, train: TimeSeries) -> None:
        """Leave the targets' trend and season in, for a model that follows them itself."""
        season = self.season if self.season <= LONGEST_FOLLOWED_SEASON else 0
        for index in self.targets:
            column = train.values[:, index]
            self.transforms[index] = self.transforms[index].with_levels(column, train.ordinals, self.frequency, season)

    def _choose_trend(self, index: int, column: Array, steps: int, trend: str) -> str:
        """`trend` is the setting. A column has a logarithm only if all of it is positive."""
        if index >= self.endogenous:
            return "none"
        if not (column <= 0).any():
            return "exponential" if trend == "auto" and is_multiplicative(column[:steps]) else trend
        if trend != "exponential":
            return trend
        if index in self.targets:
            raise self._no_logarithm(index, column)
        return "linear"

    def encode(self, series: TimeSeries) -> SeriesSplit:
        require_memory(series.values.nbytes * 3, f"A series of {len(series):,} steps")
        x = np.empty(series.values.shape, self.dtype)
        y = np.empty((len(series), len(self.targets)))
        for index, (column, transform) in enumerate(zip(series.values.T, self.transforms, strict=True)):
            if transform.log and (column <= 0).any():
                raise self._no_logarithm(index, column)
            x[:, index], filled = transform.apply(column, series.ordinals, series.frequency)
            if index in self.targets:
                y[:, self.targets.index(index)] = filled
        y = np.nan_to_num(y - self.mean)
        known = ~np.isnan(series.values[:, : self.endogenous])
        return SeriesSplit(x, y if len(self.targets) > 1 else y[:, 0], known=known, series=series)

    def read(self, source: Any) -> Observations:
        if self.table:
            return self.table.read(source)
        data = read(source)
        if not isinstance(data, Arrays):
            from reverie.engine.data.infer.as_arrays import to_arrays

            data = to_arrays(data, self.features - bool(self.exogenous), "y")
        if data.y is None and self.exogenous and data.x[0].size == self.exogenous:
            data = replace(data, y=np.full((len(data.x), self.endogenous), np.nan))
        observations = from_arrays(data, self.column, self.missing)
        if observations.values.shape[1] != self.features:
            parts = " as x and y" if self.exogenous else ""
            raise InputError(
                f"The model was trained on {self.features:,} columns{parts}, "
                f"and {data.name} has {observations.values.shape[1]:,}."
            )
        return observations

    def apply(self, source: Any) -> SeriesSplit:
        """The result has one row a step, and its `series.row_steps` leads back to the source's rows."""
        return self.encode_rows(self.read(source))

    def encode_rows(self, observations: Observations) -> SeriesSplit:
        """Rows with inputs and no target at all are kept, since a net can run on those."""
        if self.features > len(self.targets) and np.isnan(observations.values[:, self.targets]).all():
            series = resample(observations, self.frequency.name, self.rules, self.frequency, is_new=False)
        else:
            series = self.resample(observations)
        notes = (*observations.notes, *self.check(observations, series))
        return replace(self.encode(series), keys=observations.keys, notes=notes)

    def check(self, observations: Observations, series: TimeSeries) -> list[str]:
        """How the values are unlike training's. A planned row is meant to be empty in the columns that are forecast."""
        empty = np.isnan(observations.values) & (series.row_steps >= 0)[:, None]
        empty[series.row_steps >= series.end, : self.endogenous] = False
        far = far_numbers(self.names, observations.values, self.low, self.high)
        return novelty_notes([*observations.unseen, *novelties(EMPTY, self.names, empty), *far], len(empty))

    def row_hashes(self, source: Any, needs: Needs) -> Array:
        return _hashes(self.resample(self.read(source)))

    def resample(self, observations: Observations, is_new: bool = False) -> TimeSeries:
        """The frequency of a series that is new to the run is inferred."""
        series = resample(observations, self.frequency.name, self.rules, None if is_new else self.frequency, is_new)
        if not series.end:
            raise InputError(f"{observations.name} has no value for {self.names[0]!r}.")
        return series

    def restore_inputs(self, x: Array) -> Array:
        raise InputError("A series' values depend on its past. Use forecast or predict.")

    def restore_target(self, y: Array) -> Array:
        return np.asarray(y.astype(np.float64) + self.mean)

    @classmethod
    def restore(cls, record: Mapping[str, Any], arrays: Mapping[str, Array]) -> Self:
        if record["table"]:
            from reverie.engine.data.series.series_table import SeriesTable

            record = {**record, "table": load_record(SeriesTable, record["table"])}
        return super().restore(record, arrays)

    def _no_logarithm(self, index: int, column: Array) -> InputError:
        return InputError(
            f"{self.names[index]!r} is modelled by its logarithm, but holds {np.nanmin(column):g}. "
            "Train with --set data.trend=linear."
        )


def prepare(
    settings: DataSettings,
    needs: Needs,
    dtype: str,
    sources: Sources,
    stored: Encoding | None,
) -> Dataset:
    for key in ("weight", "normalize", "picture", "group"):
        if getattr(settings, key) != getattr(DataSettings(), key):
            raise InputError(f"data.{key} does not apply to sequences.")
    loaded = load(settings, sources)
    origin = sources.origin
    are_cases = isinstance(loaded.data, Arrays) and loaded.data.x.ndim == 3 and loaded.data.y is not None
    if origin and are_cases != isinstance(origin.encoding, cases.CaseEncoding):
        raise InputError("One of this data and the earlier run's is a single series, and the other many sequences.")
    if are_cases:
        stored_cases = stored if isinstance(stored, cases.CaseEncoding) else None
        return cases.from_loaded(loaded, settings, dtype, stored_cases, origin)
    if stored and stored.layout == "panel":
        from reverie.engine.data.layouts import panel

        assert isinstance(stored, panel.PanelEncoding)
        return panel.prepare(loaded, stored.table.read(loaded.data), stored, settings, needs)
    known = origin.encoding if origin else stored
    if isinstance(known, SeriesEncoding):
        encoding = known
        observations = known.read(loaded.data)
    elif isinstance(loaded.data, Arrays):
        encoding, observations = _from_arrays(loaded.data, settings, dtype)
    else:
        encoding, observations = _from_table(loaded.data, loaded.target, settings, needs, dtype)
    source = observations.name
    if encoding.features > MOST_COLUMNS:
        raise InputError(f"A series can have {MOST_COLUMNS:,} columns, and {source} has {encoding.features:,}.")
    is_new = encoding is not known
    if is_new:
        encoding.rules = Rules(settings.calendar, settings.absent, settings.outliers)
    if observations.series:
        from reverie.engine.data.layouts import panel

        return panel.prepare(loaded, observations, encoding, settings, needs)
    series = encoding.resample(observations, is_new).trimmed()
    encoding.frequency = series.frequency
    given = loaded.separate()
    if not settings.hold_out:
        for later in given.values():
            series = joined(encoding, series, encoding.resample(encoding.read(later))) or series
        given = {}

    seen_earlier = sources.seen_earlier
    splits = split(series.end, settings, own_test="test" in given, in_order=True)
    splits, moved = without_seen(splits, _hashes(series), seen_earlier) if seen_earlier else (splits, [])
    count = np.count_nonzero(~np.isnan(series.values[splits[0]][:, encoding.targets]), axis=0).min()
    if count < FEWEST_STEPS:
        raise InputError(f"A series needs {FEWEST_STEPS} values to train on, and {source} leaves {count}.")
    if is_new:
        encoding.fit(series, len(splits[0]), settings)
        if needs.levels:
            encoding.keep_levels(series.until(len(splits[0])))
    notes = [*observations.notes, *_summary(encoding, series), *moved]
    if origin:
        notes += encoding.check(observations, series)

    whole = encoding.encode(series)
    train, validation, latest = (_slice(whole, steps[0], steps[-1] + 1) if len(steps) else None for steps in splits)
    seen = seen_steps(series.values[:, 0], FEWEST_STEPS, splits[0], splits[1]).including(seen_earlier)
    separate: dict[str, tuple[Split, Array | None]] = {}
    past = series
    for name, later in given.items():
        part = encoding.apply(later)
        notes += part.notes
        part = with_past(encoding, past, part)
        stands_alone = part.weight is None
        separate[name] = part, _hashes(part.series) if stands_alone else None
        past = past if stands_alone else part.series
    assert train is not None
    identity = fingerprint(list(loaded.fingerprints().values()))
    data = Dataset(train, validation, latest, encoding, series.end, identity, tuple(notes), "time", seen)
    return with_separate(data, separate, settings, _hashes(series)[splits[2]])


def _hashes(series: TimeSeries) -> Array:
    return window_hashes(series.values[:, 0], FEWEST_STEPS)


def _from_table(
    table: RawTable, target: str, settings: DataSettings, needs: Needs, dtype: str
) -> tuple[SeriesEncoding, Observations]:
    from reverie.engine.data.series.series_table import SeriesTable

    schema, observations = SeriesTable.fit(table, settings, target, own_past=needs.levels)
    frequency = Frequency(schema.time_name)
    encoding = SeriesEncoding(
        schema.names, schema.exogenous, frequency, schema, list(settings.missing), dtype, targets=schema.targets
    )
    return encoding, observations


def _from_arrays(data: Arrays, settings: DataSettings, dtype: str) -> tuple[SeriesEncoding, Observations]:
    for key in ("roles", "known_ahead", "series"):
        if set(getattr(settings, key)) - {"none"}:
            raise InputError(f"{data.name} has no named columns, so data.{key} does not apply.")
    missing = list(settings.missing)
    width = from_arrays(data, 0, missing).values.shape[1]
    exogenous = 0 if data.y is None else data.x[0].size
    names = _numbered("y" if exogenous else "column", width - exogenous) + _numbered("x", exogenous)
    choices = {str(place + 1): place for place in range(width - exogenous)} | {"": 0, "y": 0}
    if settings.target not in choices:
        raise InputError(f"The columns of {data.name} are numbered: --target must be from 1 to {width - exogenous}.")
    column = choices[settings.target]
    observations = from_arrays(data, column, missing)
    names.insert(0, names.pop(column))
    refuse_evident_code(dict(zip(names[:256], observations.values.T, strict=False)), missing, data.name)
    if exogenous:
        observations.notes.append("y is one series, driven by x. Separate sequences need x as [cases, steps, inputs].")
    targets = list(range(width - exogenous)) if exogenous and settings.target in ("", "y") else [0]
    return SeriesEncoding(names, exogenous, Frequency(), None, missing, dtype, column, targets=targets), observations


def _numbered(name: str, count: int) -> list[str]:
    return [name.replace("column", "value")] if count == 1 else [f"{name}_{n}" for n in range(1, count + 1)]


def _slice(whole: SeriesSplit, start: int, stop: int) -> SeriesSplit | None:
    part = whole.until(stop, start)
    return part if part.has_value_to_score else None


def with_past(encoding: SeriesEncoding, series: TimeSeries, test: SeriesSplit) -> SeriesSplit:
    """Separate data whose times carry straight on from the rest has that as its past. Otherwise it stands alone."""
    later = test.series
    if whole := joined(encoding, series, later):
        return _slice(encoding.encode(whole), series.end, whole.end) or test
    return replace(test, identity=fingerprint([later.values[:, 0], later.ordinals]))


def joined(encoding: SeriesEncoding, series: TimeSeries, later: TimeSeries) -> TimeSeries | None:
    """The two as one series, if the later one's times carry straight on."""
    past = series.until(series.end)
    lateness = later.ordinals[0] - encoding.frequency.after(past.ordinals[-1], 1)[0]
    if not (encoding.is_dated and -1 < lateness / encoding.frequency.step < 0.5):
        return None
    values = np.vstack([past.values, later.values])
    ordinals = np.append(past.ordinals, later.ordinals)
    return replace(past, values=values, ordinals=ordinals, observed_end=len(past) + later.observed_end)


def missing_note(encoding: SeriesEncoding, series: Sequence[TimeSeries]) -> list[str]:
    missing = sum(np.count_nonzero(np.isnan(each.values[: each.end, : encoding.endogenous])) for each in series)
    return [f"Missing values, filled forward and never scored: {missing:,}."] if missing else []


def _summary(encoding: SeriesEncoding, series: TimeSeries) -> list[str]:
    frequency = encoding.frequency
    end = series.end
    first, last = frequency.spell(series.ordinals[[0, end - 1]])
    dated = f", {frequency.spacing} apart, from {first} to {last}" if encoding.is_dated else ""
    season = f", with a season of {encoding.season:,} (data.season)" if encoding.season else ""
    notes = [f"A series of {end:,} steps{dated}{season}.", *frequency.summary(), *missing_note(encoding, [series])]
    if how := encoding.transforms[0].summary():
        notes.append(f"{encoding.names[0]!r} is modelled {how} (data.trend, data.season).")
    return notes
