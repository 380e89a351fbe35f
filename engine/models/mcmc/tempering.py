"""Parallel tempering (Desjardins and others 2010): a ladder of chains, whose β falls evenly from 1 to 0.

Neighbours at β and β′ swap their states s and s′ with probability min(1, p_β(s′) p_β′(s) / p_β(s) p_β′(s′)), which
keeps every rung's distribution. A state that wanders down to β = 0 forgets its mode, and comes back up in any other.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from reverie.engine.models.mcmc.path import Path, log_density


class Ladder:
    def __init__(self, keep: Callable[..., Tensor], rungs: int, chains: int, units: int, components: int = 1) -> None:
        """`keep(name, *shape)` gives kept zeros [R, *shape]."""
        self.states = keep("ladder", rungs, chains, units)
        self.swaps = keep("swaps")
        """A tally of the share of swaps that are accepted."""
        shape = rungs, chains, components
        # A lone component is never drawn, so nothing depends on its terms.
        self.log_terms = (
            keep("ladder_terms", *shape) if components > 1 else self.states.new_zeros(len(self.swaps), *shape)
        )

    def step(self, path: Path, share: float = 1.0) -> Tensor:
        """Take a Gibbs step on each rung, and then let neighbours swap. Returns the visible units at β = 1.

        The step has this `share` in the tally.
        """
        replicas, rungs, chains, _ = self.states.shape
        betas = torch.linspace(1, 0, rungs, dtype=self.states.dtype, device=self.states.device)[:, None, None]
        each_beta = betas.expand(-1, chains, 1).reshape(-1, 1)
        moved = path.step(self.states.flatten(1, 2), self.log_terms.flatten(1, 2), each_beta)
        origins = torch.arange(replicas * rungs * chains, device=betas.device).view(replicas, rungs, chains)
        for first in range(min(2, rungs - 1)):  # The even pairs, and then the odd.
            colder, warmer = slice(first, rungs - 1, 2), slice(first + 1, rungs, 2)
            pairs = torch.stack([origins[:, colder], origins[:, warmer]])
            energy, log_terms = _taken(moved.energy, pairs)[..., 0], _taken(moved.log_terms, pairs)
            preference = log_density(energy, log_terms, betas[colder]) - log_density(energy, log_terms, betas[warmer])
            swap = path.random.uniform(*pairs.shape[1:]).log_() < preference[1] - preference[0]
            origins[:, colder], origins[:, warmer] = torch.where(swap, pairs.flip(0), pairs)
            self.swaps.add_(swap.sum((1, 2)), alpha=share / ((rungs - 1) * chains))
        self.states.copy_(_taken(moved.state, origins))
        self.log_terms.copy_(_taken(moved.log_terms, origins))
        return moved.visible[:, :chains]


def _taken(values: Tensor, numbers: Tensor) -> Tensor:
    """The values [R, chains, ...] of the chains with these numbers, which count on through the replicas."""
    rows = values.reshape(values.shape[0] * values.shape[1], -1)
    return rows.index_select(0, numbers.flatten()).view(*numbers.shape, -1)
