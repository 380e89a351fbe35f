"""How quickly Markov chains forget."""

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array


def autocorrelation(history: Tensor) -> Tensor:
    """By lag, over all units of a history [steps, chains, units].

    Each unit is measured from its mean over all the chains, so a chain that is stuck never seems to forget.
    """
    steps = len(history)
    spectrum = torch.fft.rfft(history - history.mean((0, 1)), 2 * steps, 0).abs().square().sum((1, 2))
    covariance: Tensor = torch.fft.irfft(spectrum)[:steps] / torch.arange(steps, 0, -1, device=history.device)
    return (covariance / covariance[0]).nan_to_num(1)


def autocorrelation_time(curve: Array) -> tuple[float, bool]:
    """τ = 1 + 2 Σ ρ(lag), the steps that are worth one independent sample, and whether the curve was long enough.

    The sum stops at the first lag past 5τ, beyond which it would gather only noise.
    """
    times = 2 * curve.cumsum() - 1
    enough = np.flatnonzero(np.arange(len(curve)) >= 5 * times)
    return float(times[enough[0] if len(enough) else -1]), bool(len(enough))
