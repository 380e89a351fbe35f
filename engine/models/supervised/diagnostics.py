"""Whether Markov chains have mixed. Each function takes draws [draws, chains, quantities]."""

import math

import torch
from torch import Tensor

from reverie.engine.caveats import Caveat

_MIXED = 1.1


def metrics(draws: Tensor) -> dict[str, Tensor]:
    """The worst of each diagnostic, once there are enough draws to tell."""
    if len(draws) < 4:
        return {}
    return {"r_hat": r_hat(draws).max(), "effective_samples": effective_size(draws).min()}


def remarks(draws: Tensor) -> list[str]:
    worst = float(metrics(draws).get("r_hat", math.inf))
    if worst <= _MIXED:
        return []
    return [
        Caveat(
            f"The chains have not mixed: R-hat is {worst:.2f}, and should be under {_MIXED}. Predictions still "
            "average over them, but their uncertainty is rough. More epochs would help."
        )
    ]


def r_hat(draws: Tensor) -> Tensor:
    """Split R-hat: the draws' standard deviation over that within half a chain. It falls to 1 as they agree."""
    within, overall = _variances(_halves(draws))
    return (overall / within).sqrt()


def effective_size(draws: Tensor) -> Tensor:
    """How many independent draws they are worth, by Geyer's initial monotone sequence."""
    halves = _halves(draws)
    length, chains, _ = halves.shape
    power = torch.fft.rfft(halves - halves.mean(0), 2 * length, dim=0).abs().square()
    covariance = torch.fft.irfft(power, dim=0)[:length].mean(1) / (length - 1)
    within, overall = _variances(halves)
    correlation = 1 - (within - covariance) / overall
    pairs = correlation[: length // 2 * 2].unflatten(0, (-1, 2)).sum(1)
    time = 2 * pairs.clamp(min=0).cummin(0).values.sum(0) - 1
    return torch.div(length * chains, time.clamp(min=0.5))


def _halves(draws: Tensor) -> Tensor:
    half = len(draws) // 2
    return torch.cat([draws[:half], draws[-half:]], 1).double()


def _variances(draws: Tensor) -> tuple[Tensor, Tensor]:
    """Within a chain, and over all of them. The floor lets a quantity that never varies count as mixed."""
    within = draws.var(0).mean(0) + 1e-30
    return within, within * (1 - 1 / len(draws)) + draws.mean(0).var(0)
