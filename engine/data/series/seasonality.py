"""Estimates the period of a season, and what each phase of it adds to a series."""

import numpy as np

from reverie.engine.arrays import Array

_MOST_BINS = 366
_LONGEST_PERIOD = 2000
_SIGNIFICANCE = 0.005
_MOST_COARSE_PHASES = 53
"""The weeks of a year. A cycle of more phases than this has too many harmonics to keep the doubtful ones."""
_DISCOUNTS = (1, 0.85, 0.7, 0.5, 0.3)
_MOST_RECENT_CYCLES = 100


def find_period(values: Array) -> int:
    """The first lag at which the autocorrelation peaks nearly as high as it ever does, or 0 if no peak stands out."""
    values = values[-50 * _LONGEST_PERIOD :].astype(np.float64)
    power = np.abs(np.fft.rfft(values - values.mean(), 2 * len(values))) ** 2
    autocovariance = np.fft.irfft(power)[: min(len(values) // 3, _LONGEST_PERIOD) + 2]
    if not autocovariance[0]:
        return 0
    acf = autocovariance / autocovariance[0]
    rise = acf - np.minimum.accumulate(acf)
    peaks = np.flatnonzero((acf[1:-1] > acf[:-2]) & (acf[1:-1] >= acf[2:]) & (rise[1:-1] > 0.2)) + 1
    highest = acf[peaks].max(initial=0)
    if highest < max(0.3, 3.5 / np.sqrt(len(values))):
        return 0
    return int(peaks[acf[peaks] >= 0.8 * highest][0])


def seasonal_component(profile: Array | list[float], ordinals: Array, period: float) -> Array:
    return np.take(profile, _bins(ordinals, period, len(profile)) % len(profile))


def seasonal_profile(values: Array, ordinals: Array, period: float, step: float, evolves: bool = False) -> Array:
    """The mean cycle about a moving average, keeping only the harmonics that recur from one cycle to the next.

    A cycle that `evolves` is taken as it has lately been, where that predicts each next cycle better.
    """
    window = round(period / step)
    phases = min(window, _MOST_BINS)
    flat = np.zeros(phases)
    is_coarse = evolves and phases <= _MOST_COARSE_PHASES
    if len(values) < (2 if is_coarse else 3) * window:
        return flat
    known = ~np.isnan(values)
    centred = values - values[known].mean()
    detrended = centred - _moving_average(np.interp(ordinals, ordinals[known], centred[known]), window)

    # Whole cycles, of which the last ends where the series does.
    bins = _bins(ordinals, period, phases)
    cycles = int(bins[-1] - bins[0] + 1) // phases
    first_bin = bins[-1] + 1 - cycles * phases
    used = known & (bins >= first_bin)
    if cycles < 2 or not used.any():
        return flat
    bins = bins[used] - first_bin
    sums = np.bincount(bins, detrended[used] - detrended[used].mean(), cycles * phases).reshape(cycles, phases)
    counts = np.bincount(bins, minlength=cycles * phases).reshape(cycles, phases)
    mean_cycle = sums.sum(0) / counts.sum(0).clip(1)
    harmonics = np.fft.rfft(np.where(counts > 0, sums / counts.clip(1), mean_cycle)[counts.any(1)])

    # An F test on 2 and 2 × dof degrees of freedom, whose critical value has a closed form.
    dof = len(harmonics) - 1
    if dof < 1:
        return flat
    rounding = 1e-13 * phases * np.abs(values[known]).max()
    noise = harmonics.var(0, ddof=1) / len(harmonics) + rounding**2
    kept = (np.abs(harmonics.mean(0)) ** 2 > noise * dof * (_SIGNIFICANCE ** (-1 / dof) - 1)).astype(np.float64)
    if not kept[1:].any():
        return flat
    mean, noise = _recent_mean(harmonics) if evolves else (harmonics.mean(0), noise)
    if is_coarse:  # In a season that is real, a doubtful harmonic is shrunk and not dropped.
        kept = np.maximum(kept, 1 - noise / (np.abs(mean) ** 2 + rounding**2 + np.finfo(float).tiny))
    kept[0] = 0
    return np.roll(np.fft.irfft(mean * kept, phases), first_bin % phases)


def _moving_average(values: Array, window: int) -> Array:
    """Centred on each step. Near the ends it carries on at the slope that it has there."""
    totals = np.concatenate([[0], np.cumsum(values)])
    means = (totals[window:] - totals[:-window]) / window
    centres = np.arange(len(means)) + (window - 1) / 2
    span = min(window, len(means) - 1)
    before = means[0] - (means[span] - means[0]) * window / span
    after = means[-1] + (means[-1] - means[-1 - span]) * window / span
    places = np.concatenate([[centres[0] - window], centres, [centres[-1] + window]])
    return np.asarray(np.interp(np.arange(len(values)), places, np.concatenate([[before], means, [after]])))


def _recent_mean(cycles: Array) -> tuple[Array, Array]:
    """Of [cycles, harmonics], discounted by age at the rate that best predicts each next cycle; and its variance."""
    cycles = cycles[-_MOST_RECENT_CYCLES:]
    ages = np.subtract.outer(np.arange(len(cycles)), np.arange(len(cycles)))
    weights = np.power.outer(_DISCOUNTS, ages.clip(0)) * (ages >= 0)  # [discounts, as at each cycle, cycles]
    weights /= weights.sum(2, keepdims=True)
    means = weights @ cycles
    errors = (np.abs(means[:, :-1] - cycles[1:]) ** 2).mean(1)
    best = errors.sum(1).argmin()
    share = weights[best, -1] @ weights[best, -1]
    return means[best, -1], errors[best] * share / (1 + share)


def _bins(ordinals: Array, period: float, phases: int) -> Array:
    return np.floor(ordinals / period * phases + 1e-4).astype(np.int64)
