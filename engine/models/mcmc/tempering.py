"""Parallel tempering (Desjardins and others 2010): a ladder of chains, whose β falls evenly from 1 to 0.

Neighbours swap states with probability min(1, exp((β − β′)(gain′ − gain))), which keeps every rung's distribution.
A state that wanders down to β = 0 forgets its mode, and comes back up in any other.
"""

import torch
from torch import Tensor

from reverie.engine.models.mcmc.path import Path


def temper(path: Path, ladder: Tensor) -> tuple[Tensor, Tensor]:
    """Take a Gibbs step on each rung of a `ladder` [R, rungs, chains, units], and then let neighbours swap.

    Returns the visible units at β = 1, and the share of swaps accepted [R].
    """
    replicas, rungs, chains, _ = ladder.shape
    betas = torch.linspace(1, 0, rungs, dtype=ladder.dtype, device=ladder.device)[:, None].expand(-1, chains)
    moved = path.step(ladder.flatten(1, 2), betas.reshape(-1, 1))
    ladder.copy_(moved.state.view_as(ladder))
    gain = moved.gain.view(replicas, rungs, chains)
    accepted = ladder.new_zeros(replicas)
    for first in range(min(2, rungs - 1)):  # The even pairs, and then the odd.
        colder, warmer = slice(first, rungs - 1, 2), slice(first + 1, rungs, 2)
        log_odds = (gain[:, warmer] - gain[:, colder]) / (rungs - 1)
        swap = (path.random.uniform(*log_odds.shape).log_() < log_odds).to(ladder.dtype)
        for values, chosen in ((gain, swap), (ladder, swap[..., None])):
            change = (values[:, warmer] - values[:, colder]).mul_(chosen)
            values[:, colder].add_(change)
            values[:, warmer].sub_(change)
        accepted += swap.sum((1, 2))
    return moved.visible[:, :chains], accepted / ((rungs - 1) * chains)
