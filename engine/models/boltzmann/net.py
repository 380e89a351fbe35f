"""The distribution of a Boltzmann machine, p(s) = exp(-E(s)) / Z, where a state s is v followed by h.

Gibbs sampling draws from it. Sums of exp(-E) are exact if the states can be listed. Otherwise see path.py.
"""

import math
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from reverie.engine.backend.random import Random
from reverie.engine.models.hopfield.hopfield import HopfieldNet

_ENERGIES_AT_ONCE = 1 << 21


class BoltzmannNet(HopfieldNet):
    def gibbs(
        self,
        s: Tensor,
        random: Random,
        sweeps: int = 1,
        temperature: Tensor | float = 1.0,
        clamped: Tensor | None = None,
    ) -> Tensor:
        """Each unit in turn comes on with p = σ(ΔE_i / T), given all the others. `s` changes in place."""
        if not s.numel():
            return s
        inputs = self.inputs(s)
        order = torch.arange(s.shape[1], device=s.device)
        for _ in range(sweeps):
            self.update(s, order, random, temperature, clamped, inputs)
        return s

    def products(self, s: Tensor, other: Tensor, out: Tensor) -> Tensor:
        """out_ij = Σ s_i other_j, over the rows."""
        return torch.mm(s.T, other, out=out)

    # Units that have given inputs, and do not affect each other.

    def probabilities(self, inputs: Tensor) -> Tensor:
        """That each is on."""
        return torch.sigmoid(inputs * (1 - self.off))

    def log_probabilities(self, s: Tensor, inputs: Tensor) -> Tensor:
        """That each is as it is in `s`."""
        return logsigmoid(inputs * (1 - self.off) * (2 * self.to_bits(s) - 1))

    def inputs_for(self, probabilities: Tensor) -> Tensor:
        return probabilities.logit() / (1 - self.off)

    def likeliest(self, probabilities: Tensor) -> Tensor:
        """As bits."""
        return (probabilities > 0.5).to(probabilities.dtype)

    def draw_unjoined(self, inputs: Tensor, random: Random) -> Tensor:
        return self.from_bits(random.bernoulli(self.probabilities(inputs)))

    def unjoined_log_sums(self, inputs: Tensor) -> Tensor:
        """For each, log Σ exp(s × input) over its states."""
        return torch.logaddexp(inputs, inputs * self.off)

    # Listing the configurations.

    def subnet(self, start: int, stop: int | None = None) -> Self:
        """Some of the units, cut off from the rest."""
        return replace(self, weights=self.weights[start:stop, start:stop], bias=self.bias[..., start:stop])

    def given(self, v: Tensor) -> Self:
        """The net of the hidden units. The visible ones are clamped to `v`, and so act as biases."""
        n = v.shape[1]
        return replace(self, weights=self.weights[n:, n:], bias=torch.addmm(self.bias[n:], v, self.weights[:n, n:]))

    @property
    def count(self) -> int:
        return 1 << len(self.weights)

    def configurations(self) -> Tensor:
        """All 2^units states, counting down in binary from all on."""
        numbers = torch.arange(self.count - 1, -1, -1, device=self.weights.device)
        return self.from_bits((numbers[:, None] >> _shifts(self.weights) & 1).to(self.weights.dtype))

    def index(self, s: Tensor) -> Tensor:
        """Where each row of states, or of bits, comes among the configurations of its units, which are the first."""
        return ((s < 0.5).long() << _shifts(s)).sum(1)

    def goodness(self, v: Tensor) -> Tensor:
        """-E(v, h) for each row of `v` and every configuration h, as [rows, configurations]."""
        n = v.shape[1]
        hidden = self.subnet(n)
        h = hidden.configurations()
        between = v @ self.weights[:n, n:] @ h.T
        return between.sub_(self.subnet(0, n).energy(v)[:, None]).sub_(hidden.energy(h))

    def log_sum(self, v: Tensor) -> Tensor:
        """log Σ_h exp(-E(v, h)) for each row."""
        rows = max(1, _ENERGIES_AT_ONCE // self.subnet(v.shape[1]).count)
        return torch.cat([self.goodness(piece).logsumexp(1) for piece in v.split(rows)])

    def log_partition(self) -> Tensor:
        """log Z = log Σ_s exp(-E(s)). Any half of the units can stand for v."""
        return self.log_sum(self.subnet(0, self.middle()).configurations()).logsumexp(0)

    def middle(self) -> int:
        return len(self.weights) // 2


def log_mean_exp(log_weights: Tensor) -> Tensor:
    return log_weights.logsumexp(0) - math.log(len(log_weights))


def _shifts(s: Tensor) -> Tensor:
    return torch.arange(s.shape[1] - 1, -1, -1, device=s.device)
