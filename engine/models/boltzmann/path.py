"""A Boltzmann machine's path from independent units, for tempering and annealing. See models/mcmc/."""

from dataclasses import replace

import torch
from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.models.boltzmann.net import BoltzmannNet
from reverie.engine.models.mcmc.path import Chains, Path

_LEAST_BETA = 1e-9
"""It stands for 0, whose temperature would be infinite."""
_ENTERING_SWEEPS = 20


class BoltzmannPath(Path):
    """A state is every unit. At β = 0 the units are unjoined, and have the biases `base`: [1 or chains, units].

    With `fixed` states [chains, units], in which NaN leaves a unit free, Z is only the share that agrees with them.
    """

    fewest_temperatures = 1000

    def __init__(
        self, net: BoltzmannNet, base: Tensor, random: Random, visible: int = 0, fixed: Tensor | None = None
    ) -> None:
        self.net = net
        self.random = random
        self.visible = visible
        self.fixed = fixed
        self.clamped = None if fixed is None else ~fixed.isnan()
        self.base = base if self.clamped is None else base.masked_fill(self.clamped, 0)

    def log_base_partition(self) -> Tensor:
        log_sums = self.net.unjoined_log_sums(self.base)
        return (log_sums if self.clamped is None else log_sums.masked_fill(self.clamped, 0)).sum(1)[None]

    def blank(self, chains: int) -> Tensor:
        s = self.base.new_ones(chains, self.base.shape[1])
        return (s if self.fixed is None else torch.where(self.fixed.isnan(), s, self.fixed))[None]

    def step(self, state: Tensor, beta: Tensor | float) -> Chains:
        """The energy β E + (1 − β) E₀ is that of this net, with more bias, at the temperature 1 / β."""
        temperature = 1 / (beta + _LEAST_BETA)
        heated = replace(self.net, bias=self.net.bias + self.base * (temperature - 1))
        return self._chains(heated.gibbs(state[0], self.random, 1, temperature, self.clamped))

    def enter(self, visible: Tensor) -> Chains:
        hidden = self.net.given(visible[0])
        h = hidden.draw_unjoined(self.base[:, self.visible :].expand(visible.shape[1], -1), self.random)
        return self._chains(torch.cat([visible[0], hidden.gibbs(h, self.random, _ENTERING_SWEEPS)], 1))

    def _chains(self, s: Tensor) -> Chains:
        gain = -(s * self.base).sum(1) - self.net.energy(s)
        return Chains(s[None], s[None, :, : self.visible], gain[None])
