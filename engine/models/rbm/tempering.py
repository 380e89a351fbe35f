"""An RBM's path from independent units, and its training by parallel tempering along that. See models/mcmc/."""

import torch
from torch import Tensor

from reverie.engine.models.base import Work
from reverie.engine.models.mcmc.base import Base, Clusters
from reverie.engine.models.mcmc.path import Chains, Path
from reverie.engine.models.mcmc.tempering import Ladder
from reverie.engine.models.rbm.centring import CentredOptimizer
from reverie.engine.models.rbm.rbm import RBM, ContrastiveDivergence, States, mean_weight
from reverie.engine.models.rbm.units import Binary

_MOST_REDRAWN = 64
"""Hidden units up to which redrawing them one at a time is worth its cost."""


class RBMPath(Path):
    """A state is the hidden layer."""

    def __init__(self, rbm: RBM, clusters: Clusters | None = None) -> None:
        """Each component's hidden units have the means that its visible ones give them."""
        self.rbm = rbm
        a = rbm.base_bias
        b = rbm.hidden.bias_for(rbm.hidden_offset * 100, 100) if rbm.centred else torch.zeros_like(rbm.hidden_bias)
        shares = None
        if clusters:
            means, shares = clusters.means, clusters.shares
            a = torch.cat([a, rbm.visible.bias_for(means * 10_000, 10_000)], 1)
            b = torch.cat([b, rbm.hidden.bias_for(rbm.up(means) * 100, 100)], 1)
        log_partitions = rbm.visible.log_partition(a) + rbm.hidden.log_partition(b)
        super().__init__(Base(torch.cat([a, b], 2), log_partitions, shares), rbm.random)

    def blank(self, chains: int) -> Tensor:
        return torch.zeros_like(self.rbm.hidden_bias).repeat(1, chains, 1)

    def gibbs(self, state: Tensor, beta: Tensor | float, biases: Tensor) -> Chains:
        rbm = self.rbm
        a, b = self._by_layer(biases)
        v = rbm.draw_visible(rbm.visible.mean(torch.lerp(a, rbm.visible_input(state), beta)))
        z = rbm.hidden_input(v)
        return self._chains(v, rbm.draw_hidden(rbm.hidden.mean(torch.lerp(b, z, beta))), z)

    def enter(self, visible: Tensor) -> Chains:
        rbm = self.rbm
        return self._chains(visible, rbm.draw_hidden(rbm.up(visible)), rbm.hidden_input(visible))

    def _chains(self, v: Tensor, h: Tensor, z: Tensor) -> Chains:
        return Chains(h, v, self.rbm.energy(v, h, z), self.base.log_terms(v, h))

    def _by_layer(self, biases: Tensor) -> tuple[Tensor, Tensor]:
        visible = len(self.rbm.visible)
        return biases[..., :visible], biases[..., visible:]

    def beta(self, progress: float) -> float:
        """The temperatures crowd towards β = 1, where chains mix slowly and most of the variance arises."""
        return 1 - (1 - progress) ** 2

    def anneal_step(self, state: Tensor, log_terms: Tensor, beta: float, turn: int) -> Chains:
        biases = self.base.draw_biases(log_terms, beta, self.random)
        if turn and self.rbm.hidden.bits <= _MOST_REDRAWN:
            self.redraw_unit(state, beta, biases, turn % len(self.rbm.hidden))
        return self.gibbs(state, beta, biases)

    def redraw_unit(self, h: Tensor, beta: float, biases: Tensor, unit: int) -> None:
        """Draw one two-state hidden unit afresh, given the others and with v summed out.

        Where a few hidden units each explain many visible ones, v pins them and Gibbs steps never move. This does.
        """
        rbm = self.rbm
        assert isinstance(rbm.hidden, Binary)
        a, b = self._by_layer(biases)
        change = rbm.hidden.flip(h[..., unit])
        z = torch.lerp(a, rbm.visible_input(h), beta)
        flipped = z.addcmul(change[..., None], rbm.weights[:, None, :, unit], value=beta)
        bias = torch.lerp(b[..., unit], rbm.hidden_bias[..., unit], beta)
        log_odds = change * bias + rbm.visible.log_partition(flipped) - rbm.visible.log_partition(z)
        h[..., unit] += change * rbm.random.bernoulli(log_odds.sigmoid_())


class ParallelTempering(ContrastiveDivergence):
    """⟨v h⟩ model comes from the coldest of a ladder of persistent chains, whose β falls evenly from 1 to 0."""

    def __init__(
        self, rbm: RBM, optimizer: CentredOptimizer, chains: int, rungs: int, clusters: Clusters | None = None
    ) -> None:
        super().__init__(rbm, optimizer, chains)
        self.clusters = clusters
        self.ladder = Ladder(rbm.keep, rungs, chains, len(rbm.hidden), clusters.components if clusters else 1)

    def start(self, data: Tensor) -> None:
        super().start(data)
        self.ladder.states.copy_(self.chains[:, None])

    def negative_phase(self, data: States, k: int) -> Work[States]:
        path = RBMPath(self.rbm, self.clusters)
        for step in range(1, k + 1):
            v = self.ladder.step(path, 1 / k)
            h = self.rbm.up(v)
            yield f"negative phase: step {step}"
        self.chains.copy_(h)
        return States(v, h, mean_weight(data, v))
