"""An RBM's path from independent units, and its training by parallel tempering along that. See models/mcmc/."""

import torch
from torch import Tensor

from reverie.engine.models.base import Work
from reverie.engine.models.mcmc.path import Chains, Path
from reverie.engine.models.mcmc.tempering import temper
from reverie.engine.models.rbm.centring import CentredOptimizer
from reverie.engine.models.rbm.rbm import RBM, ContrastiveDivergence, States, dot, mean_weight
from reverie.engine.models.rbm.units import Binary

_MOST_REDRAWN = 64
"""Hidden units up to which redrawing them one at a time is worth its cost."""


class RBMPath(Path):
    """A state is the hidden layer."""

    def __init__(self, rbm: RBM) -> None:
        """The independent units have the means of the data, and of the hidden layer if centring tracks those."""
        self.rbm = rbm
        self.random = rbm.random
        self.a0 = rbm.base_bias
        self.b0 = torch.zeros_like(rbm.hidden_bias)
        if rbm.centred:
            self.b0 = rbm.hidden.bias_for(rbm.hidden_offset * 100, 100)

    def log_base_partition(self) -> Tensor:
        return self.rbm.visible.log_partition(self.a0) + self.rbm.hidden.log_partition(self.b0)

    def blank(self, chains: int) -> Tensor:
        return torch.zeros_like(self.b0).repeat(1, chains, 1)

    def step(self, state: Tensor, beta: Tensor | float) -> Chains:
        rbm = self.rbm
        return self._up(rbm.draw_visible(rbm.visible.mean(torch.lerp(self.a0, rbm.visible_input(state), beta))), beta)

    def enter(self, visible: Tensor) -> Chains:
        return self._up(visible, 1.0)

    def _up(self, v: Tensor, beta: Tensor | float) -> Chains:
        rbm = self.rbm
        z = rbm.hidden_input(v)
        h = rbm.draw_hidden(rbm.hidden.mean(torch.lerp(self.b0, z, beta)))
        base_energy = -dot(v, self.a0) - dot(h, self.b0)
        return Chains(h, v, base_energy - rbm.energy(v, h, z))

    def beta(self, progress: float) -> float:
        """The temperatures crowd towards β = 1, where chains mix slowly and most of the variance arises."""
        return 1 - (1 - progress) ** 2

    def anneal_step(self, state: Tensor, beta: float, turn: int) -> Chains:
        if turn and self.rbm.hidden.bits <= _MOST_REDRAWN:
            self.redraw_unit(state, beta, turn % len(self.rbm.hidden))
        return self.step(state, beta)

    def redraw_unit(self, h: Tensor, beta: float, unit: int) -> None:
        """Draw one two-state hidden unit afresh, given the others and with v summed out.

        Where a few hidden units each explain many visible ones, v pins them and Gibbs steps never move. This does.
        """
        rbm = self.rbm
        assert isinstance(rbm.hidden, Binary)
        change = rbm.hidden.flip(h[..., unit])
        z = torch.lerp(self.a0, rbm.visible_input(h), beta)
        flipped = z.addcmul(change[..., None], rbm.weights[:, None, :, unit], value=beta)
        bias = torch.lerp(self.b0, rbm.hidden_bias, beta)[..., unit]
        log_odds = change * bias + rbm.visible.log_partition(flipped) - rbm.visible.log_partition(z)
        h[..., unit] += change * rbm.random.bernoulli(log_odds.sigmoid_())


class ParallelTempering(ContrastiveDivergence):
    """⟨v h⟩ model comes from the coldest of a ladder of persistent chains, whose β falls evenly from 1 to 0."""

    def __init__(self, rbm: RBM, optimizer: CentredOptimizer, chains: int, rungs: int) -> None:
        super().__init__(rbm, optimizer, chains)
        self.ladder = rbm.keep("ladder", rungs, chains, len(rbm.hidden))  # The hidden states.
        self.swaps = rbm.keep("swaps")  # A tally of the share of swaps that each step accepts.

    def start(self, data: Tensor) -> None:
        super().start(data)
        self.ladder.copy_(self.chains[:, None])

    def negative_phase(self, data: States, k: int) -> Work[States]:
        path = RBMPath(self.rbm)
        for step in range(1, k + 1):
            v, swap_rate = temper(path, self.ladder)
            h = self.rbm.up(v)
            self.swaps.add_(swap_rate, alpha=1 / k)
            yield self.phase("negative", f"step {step}", v, h)
        self.chains.copy_(h)
        return States(v, h, mean_weight(data, v))
