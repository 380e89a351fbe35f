"""A Boltzmann machine with softmax units. With no hidden units, it is the pairwise Potts model.

    E(x) = -Σ_i h_i(x_i) - Σ_{i<j} J_ij(x_i, x_j)
    p(x_i = a | the other sites) ∝ exp(h_i(a) + Σ_j J_ij(a, x_j))

A site i is a group of units, one for each state, of which exactly one is on. So the fields h are the biases, the
couplings J are the weights, and the energy is still the Hopfield net's. No weight joins two units of one group.
Any unit outside the groups, such as a hidden one, is a bit.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache
from typing import Self

import torch
from torch import Tensor

from reverie.engine.backend.one_hot import Groups, loose_units, one_hot_linear, one_hot_outer, redraw_groups
from reverie.engine.backend.random import Random
from reverie.engine.backend.softmax import pick_one_hot, softmax
from reverie.engine.models.boltzmann.net import BoltzmannNet

_COLD, _SETTLING_SWEEPS = 1e-6, 20


@dataclass(frozen=True)
class PottsNet(BoltzmannNet):
    groups: Groups = ()

    def inputs(self, s: Tensor) -> Tensor:
        return one_hot_linear(s, self.weights, self.groups).add_(self.bias)

    def products(self, s: Tensor, other: Tensor, out: Tensor) -> Tensor:
        return one_hot_outer(s, other, self.groups, out)

    def gibbs(
        self,
        s: Tensor,
        random: Random,
        sweeps: int = 1,
        temperature: Tensor | float = 1.0,
        clamped: Tensor | None = None,
    ) -> Tensor:
        """Each site in turn draws its state given all the others, and then so does each bit."""
        if not self.groups:
            return super().gibbs(s, random, sweeps, temperature, clamped)
        bits = loose_units(self.groups, s.shape[1], s.device)
        betas = (s.new_ones(len(s), 1) / temperature)[:, 0]
        for _ in range(sweeps):
            uniform = random.uniform(len(s), len(self.groups))
            if clamped is not None:
                uniform.masked_fill_(torch.stack([clamped[:, start] for start, _ in self.groups], 1), torch.nan)
            redraw_groups(s, self.weights, self.bias, self.groups, betas, uniform)
            if len(bits):
                self.update(s, bits, random, temperature, clamped)
        return s

    def settle(self, s: Tensor, random: Random, clamped: Tensor | None = None) -> Tensor:
        return self.gibbs(s, random, _SETTLING_SWEEPS, _COLD, clamped)

    # Units that do not affect each other. The bits are as before, and then each site is filled in.

    def probabilities(self, inputs: Tensor) -> Tensor:
        p = super().probabilities(inputs)
        for site, z in self._sites(p, inputs):
            site.copy_(softmax(z))
        return p

    def log_probabilities(self, s: Tensor, inputs: Tensor) -> Tensor:
        log_p = super().log_probabilities(s, inputs)
        for site, state, z in self._sites(log_p, s, inputs):
            site.copy_(state * z.log_softmax(-1))
        return log_p

    def inputs_for(self, probabilities: Tensor) -> Tensor:
        inputs = super().inputs_for(probabilities)
        for site, p in self._sites(inputs, probabilities):
            site.copy_(p.log())
        return inputs

    def likeliest(self, probabilities: Tensor) -> Tensor:
        s = super().likeliest(probabilities)
        for site, p in self._sites(s, probabilities):
            site.zero_().scatter_(-1, p.argmax(-1, keepdim=True), 1.0)
        return s

    def draw_unjoined(self, inputs: Tensor, random: Random) -> Tensor:
        s = super().draw_unjoined(inputs, random)
        for site, z in self._sites(s, inputs):
            site.copy_(pick_one_hot(softmax(z), random.uniform(*z.shape[:-1], 1)))
        return s

    def unjoined_log_sums(self, inputs: Tensor) -> Tensor:
        """A site's is shared among its units."""
        log_sums = super().unjoined_log_sums(inputs)
        for site, z in self._sites(log_sums, inputs):
            site.copy_(z.logsumexp(-1, keepdim=True) / z.shape[-1])
        return log_sums

    def _sites(self, *tensors: Tensor) -> Iterator[list[Tensor]]:
        """Views [..., sites, states] of tensors [..., units], for each stretch of sites that have as many states."""
        for start, stop, states in _stretches(self.groups):
            yield [torch.unflatten(tensor[..., start:stop], -1, (-1, states)) for tensor in tensors]

    # Listing the configurations.

    def subnet(self, start: int, stop: int | None = None) -> Self:
        net = super().subnet(start, stop)
        inside = (group for group in self.groups if start <= group[0] < start + len(net.weights))
        return replace(net, groups=tuple((first - start, last - start) for first, last in inside))

    def given(self, v: Tensor) -> Self:
        return replace(super().given(v), groups=())

    @property
    def count(self) -> int:
        return math.prod(states for _, _, states in self._digits())

    def configurations(self) -> Tensor:
        """They count up, and the last site changes fastest."""
        s = self.weights.new_ones(1, 0)
        for start, stop, states in self._digits():
            own = torch.eye(states, stop - start, dtype=s.dtype, device=s.device)
            s = torch.cat([s.repeat_interleave(states, 0), own.repeat(len(s), 1)], 1)
        return s

    def index(self, s: Tensor) -> Tensor:
        index = s.new_zeros(len(s), dtype=torch.int64)
        for start, stop, states in self.subnet(0, s.shape[1])._digits():
            digit = s[:, start:stop].argmax(1) if states == stop - start else (s[:, start] < 0.5).long()
            index = index * states + digit
        return index

    def middle(self) -> int:
        return min((start for start, _, _ in self._digits()), key=lambda start: abs(2 * start - len(self.weights)))

    def _digits(self) -> Iterator[tuple[int, int, int]]:
        """The start, stop and number of states of each site and each bit."""
        stops = dict(self.groups)
        start = 0
        while start < len(self.weights):
            stop = stops.get(start, start + 1)
            yield start, stop, stop - start if start in stops else 2
            start = stop


@cache
def _stretches(groups: Groups) -> list[tuple[int, int, int]]:
    stretches: list[tuple[int, int, int]] = []
    for start, stop in groups:
        states = stop - start
        continues = bool(stretches) and stretches[-1][1:] == (start, states)
        stretches.append((stretches.pop()[0] if continues else start, stop, states))
    return stretches
