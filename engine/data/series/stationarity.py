"""Takes the trend and the calendar's seasons out of a column, so that what a model sees stays in one range."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.encode.scaling import moments
from reverie.engine.data.series.frequency import Frequency
from reverie.engine.data.series.level_shifts import find_level_shifts, recent_level_shift
from reverie.engine.stored import stored

_BLOCKS = 6
_MOST_BINS = 366
_CHANCE = 0.005
"""That a harmonic of pure noise is taken for part of a season."""
_LONGEST_SEASON = 2000


@stored("log differenced profiles shifts offset scale usual")
@dataclass
class StationaryTransform:
    """Fitted on the training rows alone. A row's coded value depends on no later row. It is plain JSON."""

    log: bool = False
    differenced: bool = False
    profiles: dict[str, list[float]] = field(default_factory=dict)
    """For each cycle of the calendar, what each part of it adds."""
    shifts: list[list[float]] = field(default_factory=list)
    """The ordinal, the new value and the size of each abrupt level shift. It is left out of the changes."""
    offset: float = 0.0
    scale: float = 1.0
    usual: float | None = None
    """What fills a gap, less the season, in place of the last value before it."""

    @classmethod
    def fit(
        cls, values: Array, ordinals: Array, frequency: Frequency, trend: str, seasonal: bool, driven: bool = False
    ) -> StationaryTransform:
        """`values` has NaN for gaps, and `trend` is a value of `data.trend`.

        The jumps of a column that is `driven` by inputs are kept, as the inputs may explain them.
        """
        known = ~np.isnan(values)
        if not known.any():
            return cls()
        moments(values[:, None], np.flatnonzero(known))  # Refuses numbers too large to square.
        fitted = cls(log=trend == "exponential")
        levels = np.log(values) if fitted.log else values
        rest = fitted._fit_seasons(levels, ordinals, frequency) if seasonal else levels
        fitted.differenced = _wanders(rest[known]) if trend == "auto" else trend != "none"
        if fitted.differenced and not driven and (found := find_level_shifts(rest[known])):
            fitted.shifts = [[ordinals[known][at], values[known][at], size] for at, size in found.items()]
            levels = levels - fitted._shifted(values, ordinals)
            rest = fitted._fit_seasons(levels, ordinals, frequency) if seasonal else levels
        steady = np.diff(rest) if fitted.differenced else rest
        if len(steady := steady[~np.isnan(steady)]):
            # Rounding is all that varies in a straight line's changes, and must not be blown up.
            varies = steady.std() > 1e-12 * np.abs(rest[known]).max()
            fitted.offset, fitted.scale = float(steady.mean()), float(steady.std()) if varies else 1.0
        return fitted

    def apply(self, values: Array, ordinals: Array, frequency: Frequency) -> tuple[Array, Array]:
        """The coded column, and the column in its own units with each gap filled from the last value before it."""
        season = self._shifted(values, ordinals)
        for name, profile in self.profiles.items():
            season += np.array(profile)[_bins(ordinals, frequency.cycles[name], len(profile)) % len(profile)]
        rest = (np.log(values) if self.log else values) - season
        if self.usual is not None:
            rest = np.nan_to_num(rest, nan=self.usual)
        rest = rest[np.maximum.accumulate(np.where(np.isnan(rest), 0, np.arange(len(rest))))]
        steady = np.diff(rest, prepend=np.nan) if self.differenced else rest
        coded = np.nan_to_num((steady - self.offset) / self.scale)
        return coded, np.exp(rest + season) if self.log else rest + season

    def lapsing(self, values: Array, ordinals: Array, frequency: Frequency) -> StationaryTransform:
        """For an input such as a promotion, which seldom lasts: where it is not given, it is at its median."""
        coded = self.apply(values, ordinals, frequency)[0][~np.isnan(values)]
        if len(coded) < 3:
            return self
        is_flag = len(np.unique(values[~np.isnan(values)])) <= 2
        lasts = coded[1:] @ coded[:-1] > (0.95 if is_flag else 0.5) * (coded @ coded)
        return self if lasts else replace(self, usual=float(np.median(coded)) * self.scale + self.offset)

    def _fit_seasons(self, rest: Array, ordinals: Array, frequency: Frequency) -> Array:
        """Find the profiles, and give what is left without them."""
        self.profiles = {}
        for name, period in frequency.cycles.items():
            if (profile := _profile(*_all_year(rest, ordinals, frequency), period, frequency.step)).any():
                self.profiles[name] = profile.tolist()
                rest = rest - profile[_bins(ordinals, period, len(profile)) % len(profile)]
        return rest

    def _shifted(self, values: Array, ordinals: Array) -> Array:
        """What the level shifts so far add to each step. A series with other values there has none."""
        added = np.zeros(len(ordinals))
        for ordinal, value, size in self.shifts:
            added[(ordinals == ordinal) & (values == value)] = size
        return added.cumsum()

    def summary(self) -> str:
        changes = "the changes of its logarithm" if self.log else "its changes"
        parts = [f"less its pattern over the {' and the '.join(self.profiles)}"] if self.profiles else []
        if self.shifts:
            parts.append(f"leaving out level shifts ({len(self.shifts)})")
        return ", ".join([f"by {changes}"] * self.differenced + parts)


def is_multiplicative(values: Array) -> bool:
    """Whether a positive series has a trend, and moves by more where it is higher."""
    values = values[~np.isnan(values)]
    if len(values) < 4 * _BLOCKS or not _wanders(np.log(values)):
        return False
    blocks = np.array_split(values, _BLOCKS)
    if recent := recent_level_shift(np.log(values)):
        blocks = [values[: -2 * recent], values[-max(recent // 2, 3) :]]
    # The greatest move in each is left out, as it may be a level shift.
    level, movement = np.array([(block.mean(), np.sort(np.abs(np.diff(block)))[:-1].mean()) for block in blocks]).T
    if level.max() < 1.5 * level.min() or not movement.all():
        return False
    return bool(np.polyfit(np.log(level), np.log(movement), 1)[0] > 0.6)


def find_season(coded: Array) -> int:
    """The first lag at which the autocorrelation peaks nearly as high as it ever does; 0 if no peak stands out."""
    values = coded[-50 * _LONGEST_SEASON :].astype(np.float64)
    power = np.abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2
    found = np.fft.irfft(power)[: min(len(values) // 3, _LONGEST_SEASON) + 2]
    if not found[0]:
        return 0
    found /= found[0]
    rise = found - np.minimum.accumulate(found)
    peaks = np.flatnonzero((found[1:-1] > found[:-2]) & (found[1:-1] >= found[2:]) & (rise[1:-1] > 0.2)) + 1
    if not len(peaks) or found[peaks].max() < max(0.3, 3.5 / np.sqrt(len(values))):
        return 0
    return int(peaks[found[peaks] >= 0.8 * found[peaks].max()][0])


def _wanders(values: Array) -> bool:
    """Whether the mean differs much from stretch to stretch, moves one way throughout, or has lately shifted."""
    if len(values) < 2 * _BLOCKS or not values.var():
        return False
    means = np.array([block.mean() for block in np.array_split(values, _BLOCKS)])
    share, one_way = means.var() / values.var(), abs(np.sign(np.diff(means)).sum()) == _BLOCKS - 1
    return bool(share > 0.25 + 10 / len(values) or (one_way and share > 0.02) or recent_level_shift(values))


def _all_year(values: Array, ordinals: Array, frequency: Frequency) -> tuple[Array, Array]:
    """The values and their ordinals, with a gap at each step of a yearly closure."""
    if not frequency.closures:
        return values, ordinals
    places = np.concatenate([[0], np.rint(np.diff(ordinals) / frequency.step).clip(1).cumsum()]).astype(np.int64)
    spread = np.full(places[-1] + 1, np.nan)
    spread[places] = values
    return spread, np.interp(np.arange(len(spread)), places, ordinals)


def _bins(ordinals: Array, period: float, count: int) -> Array:
    return np.floor(ordinals / period * count + 1e-4).astype(np.int64)


def _profile(values: Array, ordinals: Array, period: float, step: float) -> Array:
    """The mean cycle about a moving average, keeping only the harmonics that recur from one cycle to the next."""
    width, known = round(period / step), ~np.isnan(values)
    count = min(width, _MOST_BINS)
    if len(values) < 3 * width:
        return np.zeros(count)
    totals = np.cumsum(np.interp(ordinals, ordinals[known], values[known] - values[known].mean()))
    inner = slice(width // 2 + 1, len(values) - (width - 1) // 2)
    about = values[inner] - (totals[width:] - totals[:-width]) / width
    bins = _bins(ordinals[inner], period, count)
    cycles = int(bins[-1] - bins[0] + 1) // count
    used = ~np.isnan(about) & (bins - bins[0] < cycles * count)
    if cycles < 2 or not used.any():
        return np.zeros(count)
    sums, seen = (
        np.bincount(bins[used] - bins[0], weights, cycles * count).reshape(cycles, count)
        for weights in (about[used] - about[used].mean(), None)
    )
    mean = sums.sum(0) / seen.sum(0).clip(1)
    harmonics = np.fft.rfft(np.where(seen > 0, sums / seen.clip(1), mean)[seen.any(1)])
    if (freedom := len(harmonics) - 1) < 1:
        return np.zeros(count)
    # An F test on 2 and 2 × freedom degrees, whose tail has a closed form.
    noise = harmonics.var(0, ddof=1) / len(harmonics) + (1e-13 * count * np.abs(values[known]).max()) ** 2
    recurs = np.abs(harmonics.mean(0)) ** 2 > noise * freedom * (_CHANCE ** (-1 / freedom) - 1)
    recurs[0] = False
    return np.roll(np.fft.irfft(harmonics.mean(0) * recurs, count), bins[0] % count)
