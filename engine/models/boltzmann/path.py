"""A Boltzmann machine's path from unjoined units, for tempering and annealing. See models/mcmc/."""

from dataclasses import replace

import torch
from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.models.boltzmann.net import BoltzmannNet
from reverie.engine.models.mcmc.base import Base
from reverie.engine.models.mcmc.path import Chains, Path

_LEAST_BETA = 1e-9
"""It stands for 0, whose temperature would be infinite."""
_ENTERING_SWEEPS = 20


class BoltzmannPath(Path):
    """A state is every unit, of which the first are `visible`."""

    fewest_temperatures = 1000
    clamped: Tensor | None = None

    def __init__(self, net: BoltzmannNet, base: Base, random: Random, visible: int = 0) -> None:
        super().__init__(base, random)
        self.net = net
        self.visible = visible

    def blank(self, chains: int) -> Tensor:
        return self.net.weights.new_ones(1, chains, len(self.net.weights))

    def gibbs(self, state: Tensor, beta: Tensor | float, biases: Tensor) -> Chains:
        """The energy β E + (1 − β) E₀ is that of this net, with more bias, at the temperature 1 / β."""
        temperature = 1 / (beta + _LEAST_BETA)
        heated = replace(self.net, bias=self.net.bias + biases[0] * (temperature - 1))
        return self._chains(heated.gibbs(state[0], self.random, 1, temperature, self.clamped))

    def enter(self, visible: Tensor) -> Chains:
        hidden = self.net.given(visible[0])
        h = hidden.draw_unjoined(hidden.bias, self.random)
        return self._chains(torch.cat([visible[0], hidden.gibbs(h, self.random, _ENTERING_SWEEPS)], 1))

    def _chains(self, s: Tensor) -> Chains:
        return Chains(s[None], s[None, :, : self.visible], self.net.energy(s)[None], self.base.log_terms(s[None]))


class RowPath(BoltzmannPath):
    """One chain for each row, from unjoined units with that row's own `biases` [rows, units].

    With `fixed` states [rows, units], in which NaN leaves a unit free, Z is only the share that agrees with them.
    """

    def __init__(self, net: BoltzmannNet, biases: Tensor, random: Random, fixed: Tensor | None = None) -> None:
        self.fixed = torch.full_like(biases, torch.nan) if fixed is None else fixed
        self.clamped = ~self.fixed.isnan()
        log_partitions = net.unjoined_log_sums(biases).masked_fill(self.clamped, 0).sum(1)
        super().__init__(net, _RowBase(biases.masked_fill(self.clamped, 0)[None], log_partitions[None]), random)

    def blank(self, chains: int) -> Tensor:
        return self.fixed.nan_to_num(1)[None]


class _RowBase(Base):
    """Each chain has one component, which is its own."""

    def __init__(self, biases: Tensor, log_partitions: Tensor) -> None:
        super().__init__(biases, log_partitions)
        self.components = 1

    def log_terms(self, *layers: Tensor) -> Tensor:
        return (layers[0] * self.biases).sum(2, keepdim=True) + self.offsets.mT
