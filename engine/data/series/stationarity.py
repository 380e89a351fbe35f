"""Makes a column roughly stationary, so that what a model sees stays in one range.

r[t] = log y[t] - seasonal[t] - level shifts[t] + slowdown[t]
x[t] = (r[t] - r[t-1] - mean) / std

The logarithm, each subtraction and the differencing are used only where the training rows call for them.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.encode.scaling import moments
from reverie.engine.data.series.frequency import Frequency
from reverie.engine.data.series.level_shifts import find_level_shifts, recent_level_shift
from reverie.engine.data.series.seasonality import seasonal_component, seasonal_profile
from reverie.engine.stored import stored

_BLOCKS = 6


@stored("log differenced profiles shifts offset scale keeps_levels slowdown", fill="usual")
@dataclass
class StationaryTransform:
    """It is fitted on the training rows alone, and no step's result depends on a later step."""

    log: bool = False
    differenced: bool = False
    profiles: dict[str, list[float]] = field(default_factory=dict)
    """The seasonal profile of each cycle of the calendar."""
    shifts: list[list[float]] = field(default_factory=list)
    """The ordinal, the new value and the size of each level shift."""
    offset: float = 0.0
    scale: float = 1.0
    fill: float | None = None
    """The residual of a missing value. With None, the last one is carried forward."""
    keeps_levels: bool = False
    """The model follows a trend itself, so `differenced` says only that there is one."""
    slowdown: list[float] = field(default_factory=list)
    """The last ordinal of training, and by how much less the logarithm is expected to drift in each step after it."""

    @classmethod
    def fit(
        cls, values: Array, ordinals: Array, frequency: Frequency, trend: str, seasonal: bool, has_inputs: bool = False
    ) -> StationaryTransform:
        """`trend` is a value of `data.trend`. Level shifts stay in a series whose exogenous inputs may explain them."""
        known = ~np.isnan(values)
        if not known.any():
            return cls()
        moments(values[:, None], np.flatnonzero(known))  # This refuses numbers that are too large to square.
        fitted = cls(log=trend == "exponential")
        levels = np.log(values) if fitted.log else values
        residual = fitted._deseasonalize(levels, ordinals, frequency) if seasonal else levels
        fitted.differenced = _has_trend(residual[known]) if trend == "auto" else trend != "none"
        if fitted.differenced and not has_inputs and (shifts := find_level_shifts(residual[known])):
            fitted.shifts = [[ordinals[known][at], values[known][at], size] for at, size in shifts.items()]
            levels = levels - fitted._shift_component(values, ordinals)
            residual = fitted._deseasonalize(levels, ordinals, frequency) if seasonal else levels
        stationary = np.diff(residual) if fitted.differenced else residual
        stationary = stationary[~np.isnan(stationary)]
        if len(stationary):
            fitted.offset = float(stationary.mean())
            # Only rounding varies in the differences of a straight line, and it must not be magnified.
            if stationary.std() > 1e-12 * np.abs(residual[known]).max():
                fitted.scale = float(stationary.std())
            if fitted.log:
                fitted.slowdown = [float(ordinals[-1]), _doubtful_drift(residual, fitted.offset, frequency)]
        return fitted

    def apply(self, values: Array, ordinals: Array, frequency: Frequency) -> tuple[Array, Array]:
        """The encoded column, and the column in its own units with missing values filled."""
        baseline = self._shift_component(values, ordinals)
        if self.slowdown:
            end, rate = self.slowdown
            baseline -= rate * (ordinals - end).clip(0) / frequency.step
        for cycle, profile in self.profiles.items():
            baseline += seasonal_component(profile, ordinals, frequency.cycles[cycle])
        residual = (np.log(values) if self.log else values) - baseline
        if self.fill is not None:
            residual = np.nan_to_num(residual, nan=self.fill)
        last_known = np.maximum.accumulate(np.where(np.isnan(residual), 0, np.arange(len(residual))))
        residual = residual[last_known]
        stationary = np.diff(residual, prepend=np.nan) if self.gives_changes else residual
        encoded = np.nan_to_num((stationary - self.offset) / self.scale)
        return encoded, np.exp(residual + baseline) if self.log else residual + baseline

    @property
    def gives_changes(self) -> bool:
        return self.differenced and not self.keeps_levels

    def with_levels(self, values: Array, ordinals: Array, frequency: Frequency, season: int) -> StationaryTransform:
        """For a model that follows the trend, and a season of this many steps, itself."""
        own = {cycle for cycle, steps in zip(frequency.cycles, frequency.seasons, strict=True) if steps == season}
        profiles = {cycle: profile for cycle, profile in self.profiles.items() if cycle not in own}
        kept = replace(self, profiles=profiles, keeps_levels=True, slowdown=[], offset=0.0)
        return replace(kept, offset=float(kept.apply(values, ordinals, frequency)[0].mean()) * self.scale)

    def with_fill(self, values: Array, ordinals: Array, frequency: Frequency) -> StationaryTransform:
        """An input that seldom persists, such as a promotion, is filled with its median and not its last value."""
        known = ~np.isnan(values)
        x = self.apply(values, ordinals, frequency)[0][known]
        least_autocorrelation = 0.95 if len(np.unique(values[known])) <= 2 else 0.5
        if len(x) < 3 or x[1:] @ x[:-1] > least_autocorrelation * (x @ x):
            return self
        return replace(self, fill=float(np.median(x)) * self.scale + self.offset)

    def summary(self) -> str:
        phrases = []
        if self.gives_changes:
            phrases.append("by the changes of its logarithm" if self.log else "by its changes")
        elif self.log:
            phrases.append("by its logarithm")
        if self.profiles:
            phrases.append(f"less its pattern over the {' and the '.join(self.profiles)}")
        if self.shifts:
            phrases.append(f"leaving out level shifts ({len(self.shifts)})")
        return ", ".join(phrases)

    def _deseasonalize(self, values: Array, ordinals: Array, frequency: Frequency) -> Array:
        """Fit the profiles, shortest cycle first, and return the residual."""
        self.profiles = {}
        for cycle, period in frequency.cycles.items():
            padded = _pad_closures(values, ordinals, frequency)
            profile = seasonal_profile(*padded, period, frequency.step, evolves=cycle == "year")
            if profile.any():
                self.profiles[cycle] = profile.tolist()
                values = values - seasonal_component(profile, ordinals, period)
        return values

    def _shift_component(self, values: Array, ordinals: Array) -> Array:
        """The sum of the level shifts up to each step. Another series, with other values at those times, has none."""
        sizes = np.zeros(len(ordinals))
        for ordinal, value, size in self.shifts:
            sizes[(ordinals == ordinal) & (values == value)] = size
        return sizes.cumsum()


def is_multiplicative(values: Array) -> bool:
    """Whether a positive series has a trend, and moves by more where it is higher."""
    values = values[~np.isnan(values)]
    if len(values) < 4 * _BLOCKS or not _has_trend(np.log(values)):
        return False
    blocks = np.array_split(values, _BLOCKS)
    if recent := recent_level_shift(np.log(values)):
        blocks = [values[: -2 * recent], values[-max(recent // 2, 3) :]]
    levels = np.array([block.mean() for block in blocks])
    # The largest move of each block is left out, as it may be a level shift.
    moves = np.array([np.sort(np.abs(np.diff(block)))[:-1].mean() for block in blocks])
    if levels.max() < 1.5 * levels.min() or not moves.all():
        return False
    return bool(np.polyfit(np.log(levels), np.log(moves), 1)[0] > 0.6)


def _doubtful_drift(logarithms: Array, drift: float, frequency: Frequency) -> float:
    """Growth compounds, so it is carried on only as far as it has been steady from year to year."""
    year = round(frequency.cycles.get("year", 0) / frequency.step)
    lag = year if 0 < 3 * year <= len(logarithms) else max(1, len(logarithms) // 16)
    rates = (logarithms[lag:] - logarithms[:-lag]) / lag
    rates = rates[~np.isnan(rates)]
    doubt = float(rates.var()) / 2 if len(rates) else 0.0
    return drift * doubt / (drift**2 + doubt) if doubt else 0.0


def _has_trend(values: Array) -> bool:
    """Whether the mean differs much from block to block, moves one way throughout, or has lately shifted."""
    if len(values) < 2 * _BLOCKS or not values.var():
        return False
    means = np.array([block.mean() for block in np.array_split(values, _BLOCKS)])
    explained = means.var() / values.var()
    monotonic = (np.diff(means) > 0).all() or (np.diff(means) < 0).all()
    return bool(explained > 0.25 + 10 / len(values) or (monotonic and explained > 0.02) or recent_level_shift(values))


def _pad_closures(values: Array, ordinals: Array, frequency: Frequency) -> tuple[Array, Array]:
    """The values and their ordinals, with NaN at each step that a yearly closure skips."""
    if not frequency.closures:
        return values, ordinals
    grid, steps = frequency.grid(ordinals)
    padded = np.full(len(grid), np.nan)
    padded[steps] = values
    return padded, grid
