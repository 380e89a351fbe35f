"""Whether Markov chains have mixed. Each function takes draws [draws, chains, quantities] and judges each quantity."""

import torch
from torch import Tensor


def r_hat(draws: Tensor) -> Tensor:
    """Split R-hat: the spread of all the draws over the spread within half a chain. It falls to 1 as they agree."""
    within, overall = _variances(_halves(draws))
    return (overall / within).sqrt()


def effective_size(draws: Tensor) -> Tensor:
    """How many independent draws they are worth, by Geyer's initial monotone sequence."""
    halves = _halves(draws)
    length, count = len(halves), halves.shape[0] * halves.shape[1]
    power = torch.fft.rfft(halves - halves.mean(0), 2 * length, dim=0).abs().square()
    covariance = torch.fft.irfft(power, dim=0)[:length].mean(1) / (length - 1)
    within, overall = _variances(halves)
    correlation = 1 - (within - covariance) / overall
    pairs = correlation[: length // 2 * 2].unflatten(0, (-1, 2)).sum(1)
    time = 2 * pairs.clamp(min=0).cummin(0).values.sum(0) - 1
    return torch.div(count, time.clamp(min=0.5))


def _halves(draws: Tensor) -> Tensor:
    half = len(draws) // 2
    return torch.cat([draws[:half], draws[-half:]], 1).double()


def _variances(draws: Tensor) -> tuple[Tensor, Tensor]:
    """Within a chain, and over all of them. The floor lets a quantity that never varies count as mixed."""
    within = draws.var(0).mean(0) + 1e-30
    return within, within * (1 - 1 / len(draws)) + draws.mean(0).var(0)
