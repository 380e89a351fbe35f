"""Estimates the period of a season, and what each phase of it adds to a series."""

import numpy as np

from reverie.engine.arrays import Array

_MOST_BINS = 366
_LONGEST_PERIOD = 2000
_SIGNIFICANCE = 0.005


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


def seasonal_profile(values: Array, ordinals: Array, period: float, step: float) -> Array:
    """The mean cycle about a moving average, keeping only the harmonics that recur from one cycle to the next."""
    window = round(period / step)
    phases = min(window, _MOST_BINS)
    flat = np.zeros(phases)
    if len(values) < 3 * window:
        return flat
    known = ~np.isnan(values)
    totals = np.cumsum(np.interp(ordinals, ordinals[known], values[known] - values[known].mean()))
    inner = slice(window // 2 + 1, len(values) - (window - 1) // 2)
    detrended = values[inner] - (totals[window:] - totals[:-window]) / window

    bins = _bins(ordinals[inner], period, phases)
    first_phase = bins[0] % phases
    bins -= bins[0]
    cycles = int(bins[-1] + 1) // phases
    used = ~np.isnan(detrended) & (bins < cycles * phases)
    if cycles < 2 or not used.any():
        return flat
    sums = np.bincount(bins[used], detrended[used] - detrended[used].mean(), cycles * phases).reshape(cycles, phases)
    counts = np.bincount(bins[used], minlength=cycles * phases).reshape(cycles, phases)
    mean_cycle = sums.sum(0) / counts.sum(0).clip(1)
    harmonics = np.fft.rfft(np.where(counts > 0, sums / counts.clip(1), mean_cycle)[counts.any(1)])

    # An F test on 2 and 2 × dof degrees of freedom, whose critical value has a closed form.
    dof = len(harmonics) - 1
    if dof < 1:
        return flat
    rounding = 1e-13 * phases * np.abs(values[known]).max()
    noise = harmonics.var(0, ddof=1) / len(harmonics) + rounding**2
    significant = np.abs(harmonics.mean(0)) ** 2 > noise * dof * (_SIGNIFICANCE ** (-1 / dof) - 1)
    significant[0] = False
    return np.roll(np.fft.irfft(np.where(significant, harmonics.mean(0), 0), phases), first_phase)


def _bins(ordinals: Array, period: float, phases: int) -> Array:
    return np.floor(ordinals / period * phases + 1e-4).astype(np.int64)
