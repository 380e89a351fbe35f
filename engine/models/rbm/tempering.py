"""A path from independent units to a trained machine, along which chains can cross between its modes.

At β, the energy is β E + (1 − β) E₀, where E₀ is that of the independent units. Parallel tempering keeps chains at
several β (Desjardins and others 2010), and annealed importance sampling moves its chains from 0 to 1.
"""

import torch
from torch import Tensor

from reverie.engine.models.base import Work
from reverie.engine.models.rbm.centring import CentredOptimizer
from reverie.engine.models.rbm.rbm import RBM, ContrastiveDivergence, States, dot, mean_weight
from reverie.engine.models.rbm.units import Binary


class AnnealingPath:
    def __init__(self, rbm: RBM) -> None:
        """The independent units have the means of the data, and of the hidden layer if centring tracks those."""
        self.rbm = rbm
        self.a0 = rbm.base_bias
        self.b0 = torch.zeros_like(rbm.hidden_bias)
        if rbm.centred:
            self.b0 = rbm.hidden.bias_for(rbm.hidden_offset * 100, 100)

    def log_base_partition(self) -> Tensor:
        """log Z at β = 0, as [R, 1]."""
        return self.rbm.visible.log_partition(self.a0) + self.rbm.hidden.log_partition(self.b0)

    def gibbs(self, h: Tensor, beta: Tensor | float) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """One Gibbs step at β. Returns v, the mean of h, h, and E₀ − E for each chain [R, chains]."""
        rbm = self.rbm
        v = rbm.draw_visible(rbm.visible.mean(torch.lerp(self.a0, rbm.visible_input(h), beta)))
        z = rbm.hidden_input(v)
        mean_h = rbm.hidden.mean(torch.lerp(self.b0, z, beta))
        h = rbm.draw_hidden(mean_h)
        base_energy = -dot(v, self.a0) - dot(h, self.b0)
        return v, mean_h, h, base_energy - rbm.energy(v, h, z)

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
        for step in range(1, k + 1):
            v, h, swap_rate = temper(self.rbm, self.ladder)
            self.swaps.add_(swap_rate, alpha=1 / k)
            yield self.phase("negative", f"step {step}", v, h)
        self.chains.copy_(h)
        return States(v, h, mean_weight(data, v))


def temper(rbm: RBM, ladder: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Take a Gibbs step on each rung of a `ladder` [R, rungs, chains, units], and then let neighbours swap states.

    They swap with probability min(1, exp((β − β′)(gain′ − gain))), where a state's gain is E₀ − E.
    Returns v and the mean of h at β = 1, and the share of swaps accepted [R].
    """
    replicas, rungs, chains, _ = ladder.shape
    betas = torch.linspace(1, 0, rungs, dtype=ladder.dtype, device=ladder.device)[:, None].expand(-1, chains)
    v, mean_h, h, gain = AnnealingPath(rbm).gibbs(ladder.flatten(1, 2), betas.reshape(-1, 1))
    ladder.copy_(h.view_as(ladder))
    gain = gain.view(replicas, rungs, chains)
    accepted = ladder.new_zeros(replicas)
    for first in range(min(2, rungs - 1)):  # The even pairs, and then the odd.
        colder, warmer = slice(first, rungs - 1, 2), slice(first + 1, rungs, 2)
        log_odds = (gain[:, warmer] - gain[:, colder]) / (rungs - 1)
        swap = rbm.random.uniform(*log_odds.shape).log_() < log_odds
        for values, chosen in ((gain, swap), (ladder, swap[..., None])):
            cold, warm = values[:, colder], values[:, warmer]
            values[:, colder], values[:, warmer] = torch.where(chosen, warm, cold), torch.where(chosen, cold, warm)
        accepted += swap.sum((1, 2))
    return v[:, :chains], mean_h[:, :chains], accepted / ((rungs - 1) * chains)
