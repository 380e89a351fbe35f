"""Boltzmann machine learning (Ackley, Hinton and Sejnowski 1985; lecture 12), with any symmetric connections.

    p(v) = Σ_h exp(-E(v, h)) / Z
    ∂ log p(v) / ∂w_ij = ⟨s_i s_j⟩ clamped - ⟨s_i s_j⟩ free

In the clamped phase the visible units are held at the data, and in the free phase no unit is held. Each mean is a sum
over every configuration, or an average over Gibbs samples. The energy and the update rule are the Hopfield net's.
A category has softmax units: see potts.py.

A machine with no hidden units can instead raise the pseudo-likelihood (Besag 1975), which needs no free phase:

    Σ_i log p(s_i | the other units)
    ∂ / ∂w_ij = s_i (s_j - m_j) + s_j (s_i - m_i)          m_i is the mean of s_i, given the other units
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from reverie.engine.backend.sums import add_at
from reverie.engine.backend.symmetric import symmetrise
from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.boltzmann.couplings import exported
from reverie.engine.models.boltzmann.sampler import BoltzmannSampler
from reverie.engine.models.boltzmann.settings import MOST_ENUMERATED, BoltzmannSettings
from reverie.engine.models.boltzmann.step_views import follow
from reverie.engine.models.boltzmann.views import boltzmann_views
from reverie.engine.models.boltzmann.wiring import wire
from reverie.engine.models.diagrams import with_step_views
from reverie.engine.models.rehearsal import step_views
from reverie.engine.optim.optimizer import Optimizer

_FADING = 0.98
"""Earlier visits of the free chains count for less, because the weights have moved since."""
_FILLING_SWEEPS = 5
"""Missing values must forget their filling."""


class Correlations(NamedTuple):
    units: Tensor  # ⟨s_i⟩
    pairs: Tensor  # ⟨s_i s_j⟩


class Boltzmann(BoltzmannSampler[BoltzmannSettings]):
    schema = BoltzmannSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.config.phases == "exact" and not self.is_enumerable:
            most = f"{MOST_ENUMERATED} units at most, or a few more if they are softmax units"
            raise InputError(f"model.phases=exact takes {most}, and there are {self.units:,}.")
        self.optimizer = Optimizer(self.learned)
        names = [*self.config.connections, *self.config.weights]
        self.joined = self.zeros(self.units, self.units)  # It is 1 where there is a connection.
        wire(self.joined, self.zeros(self.units), dict.fromkeys(names, 1.0), self.visible)
        for start, stop in self.groups:
            self.joined[start:stop, start:stop] = 0
        self.grad_w = self.learned.grad["weights"][0]
        # A new matrix at every step would cost a large machine more than its arithmetic.
        self._clamped_pairs, self._free_pairs = self.joined.new_empty(2, self.units, self.units)

    def start(self, train: Batch) -> None:
        super().start(train)
        net = self.net
        if self.config.weights:
            net.weights.mul_(self.joined)
            return
        if self.config.hidden:
            # With weights near 0, data that no pair of units tells anything about (parity) gives almost no gradient.
            noise = self.random.normal(self.units, self.units).triu(1) * self.joined
            net.weights.copy_(noise + noise.T).mul_(min(1, 8 / self.units) / (1 - net.off) ** 2)
        if self.config.biases:
            net.bias.copy_(net.inputs_for(net.to_bits(self.mean)) - self.mean @ net.weights)

    def clamped_phase(self, rows: Batch) -> Correlations:
        p = _shares(rows)
        if self.config.phases == "gibbs":
            sweeps = self.config.sweeps + (0 if rows.known is None else _FILLING_SWEEPS)
            return self._correlations(self.clamp(rows.x, rows.known, sweeps), p, self._clamped_pairs)
        goodness = self.goodness()  # [v, h]
        if rows.known is None:
            p_data = add_at(self.zeros(len(goodness)), self.net.index(rows.x), p)
        else:  # A row with missing values is shared among its completions, as the model sees fit.
            p_data = p @ self.completions(rows.x, rows.known, goodness.logsumexp(1)).softmax(1)
        return self._exact_correlations(p_data[:, None] * goodness.softmax(1))  # p_data(v) p(h | v)

    def free_phase(self) -> Correlations:
        fantasies = self.run_free(_FADING)  # With exact phases they are only shown.
        if self.config.phases == "gibbs":
            return self._correlations(fantasies, _shares(Batch(fantasies)), self._free_pairs)
        goodness = self.goodness()
        return self._exact_correlations(goodness.flatten().softmax(0).view_as(goodness))  # p(v, h)

    def grad(self, clamped: Correlations, free: Correlations) -> tuple[Tensor, Tensor]:
        """The gradient of -log p(v), for the weights and for the biases."""
        return torch.sub(free.pairs, clamped.pairs, out=self.grad_w), free.units - clamped.units

    def centre(self, grad_w: Tensor, grad_b: Tensor) -> tuple[Tensor, Tensor]:
        """Measure each unit from its mean μ. The optimum stays where it is, and the way there is far shorter."""
        symmetrise(grad_w.addr_(grad_b, self.mean, alpha=-2), self.joined)  # This takes away g_i μ_j + g_j μ_i.
        return grad_w, grad_b - grad_w @ self.mean

    def learn(self, batch: Batch) -> Phases:
        clamped = self.clamped_phase(batch[0])
        yield "clamped phase"
        free = self.free_phase()
        yield "free phase"
        self.descend(*self.grad(clamped, free), clamped.units)
        yield "update"

    def learn_conditionals(self, batch: Batch) -> Phases:
        """A step up the pseudo-likelihood. A missing value is drawn given the rest, and has no term of its own."""
        rows, net = batch[0], self.net
        s = self.clamp(rows.x, rows.known, _FILLING_SWEEPS)
        errors = net.from_bits(net.probabilities(net.inputs(s))).sub_(s)  # m - s
        if rows.known is not None:
            errors *= rows.known
        errors *= _shares(rows)[:, None]
        self.run_free(_FADING)  # The chains are only shown.
        yield "conditionals"
        # The product holds s_i (m_j - s_j) twice, and `descend` gives half of that to w_ji.
        self.descend(net.products(s, 2 * errors, self.grad_w), errors.sum(0), _shares(rows) @ s)
        yield "update"

    def descend(self, grad_w: Tensor, grad_b: Tensor, means: Tensor) -> None:
        """w_ij and w_ji are one weight, so both move by the mean of their gradients."""
        if self.config.biases:
            self.mean.lerp_(means, 0.05)
            grad_w, grad_b = self.centre(grad_w, grad_b)
            self.learned.grad["bias"].copy_(grad_b)
        else:
            symmetrise(grad_w, self.joined)
        self.grad_w.copy_(grad_w)
        self.optimizer.step()

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn if self.config.method == "likelihood" else self.learn_conditionals,
                batch_size=self.batch_size,
                tallies=self.tallies,
                monitor=lambda: {name: m.mean() for name, m in self.measure(self.data["train"].spread(128)).items()},
                objective="log_likelihood" if self.is_enumerable else "pseudo_likelihood",
                maximize=True,
                capturable=not self.is_enumerable,  # Counting visits waits for the device.
            )
        ]

    @property
    def replays(self) -> bool:
        """Units take turns, so even a replayed step is too many launches for a GPU to pay on a small net."""
        return False

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        return self.likelihoods(splits, final)

    def export(self) -> dict[str, Tensor]:
        return super().export() if self.config.free_bits else exported(self.net, self.coding)

    def views(self) -> Sequence[Showing]:
        if self.config.method != "likelihood":
            return boltzmann_views(self)
        return with_step_views(boltzmann_views(self), *step_views(partial(follow, self)), [self.units])

    def _exact_correlations(self, p: Tensor) -> Correlations:
        """Under a distribution p [v, h] over every configuration."""
        v, h = self.configurations()
        weighted_v = v * p.sum(1)[:, None]
        weighted_h = h * p.sum(0)[:, None]
        between = v.T @ p @ h
        pairs = torch.cat([torch.cat([v.T @ weighted_v, between], 1), torch.cat([between.T, h.T @ weighted_h], 1)])
        return Correlations(torch.cat([weighted_v.sum(0), weighted_h.sum(0)]), pairs)

    def _correlations(self, s: Tensor, p: Tensor, out: Tensor) -> Correlations:
        """The means over the rows of `s`, which have the probabilities `p`."""
        weighted = s * p[:, None]
        return Correlations(weighted.sum(0), self.net.products(s, weighted, out))


def _shares(rows: Batch) -> Tensor:
    return torch.full_like(rows.x[:, 0], 1 / len(rows)) if rows.weight is None else rows.weight / rows.weight.sum()
