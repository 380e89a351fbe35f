"""Boltzmann machine learning (Ackley, Hinton and Sejnowski 1985; lecture 12), with any symmetric connections.

    p(v) = Σ_h exp(-E(v, h)) / Z
    ∂ log p(v) / ∂w_ij = ⟨s_i s_j⟩ clamped - ⟨s_i s_j⟩ free

In the clamped phase the visible units are held at the data, and in the free phase no unit is held. Each mean is a sum
over every configuration, or an average over Gibbs samples. The energy and the update rule are the Hopfield net's.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.boltzmann.net import configuration_index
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


class Correlations(NamedTuple):
    units: Tensor  # ⟨s_i⟩
    pairs: Tensor  # ⟨s_i s_j⟩


class Boltzmann(BoltzmannSampler[BoltzmannSettings]):
    schema = BoltzmannSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.config.phases == "exact" and not self.is_enumerable:
            raise InputError(f"model.phases=exact takes {MOST_ENUMERATED} units at most, and there are {self.units:,}.")
        self.optimizer = Optimizer(self.learned)
        names = [*self.config.connections, *self.config.weights]
        self.joined = self.zeros(self.units, self.units)  # It is 1 where there is a connection.
        wire(self.joined, self.zeros(self.units), dict.fromkeys(names, 1.0), self.visible)

    def start(self, train: Batch) -> None:
        super().start(train)
        if self.config.weights:
            return
        # With weights near 0, data that no pair of units tells anything about (parity) gives almost no gradient.
        net = self.net
        noise = self.random.normal(self.units, self.units).triu(1) * self.joined
        net.weights.copy_(noise + noise.T).mul_(min(1, 8 / self.units) / (1 - net.off) ** 2)
        if self.config.biases:
            net.bias.copy_(net.to_bits(self.mean).logit() / (1 - net.off) - self.mean @ net.weights)

    def clamped_phase(self, rows: Batch) -> Correlations:
        p = None if rows.weight is None else rows.weight / rows.weight.sum()
        if self.config.phases == "gibbs":
            sweeps = self.config.sweeps + (0 if rows.known is None else 5)  # Missing values must forget their filling.
            return _correlations(self.clamp(rows.x, rows.known, sweeps), p)
        goodness = self.goodness()  # [v, h]
        if p is None:
            p = torch.full_like(rows.x[:, 0], 1 / len(rows))
        if rows.known is None:
            p_data = self.zeros(len(goodness)).index_add_(0, configuration_index(rows.x), p)
        else:  # A row with missing values is shared among its completions, as the model sees fit.
            p_data = p @ self.completions(rows.x, rows.known, goodness.logsumexp(1)).softmax(1)
        return self._exact_correlations(p_data[:, None] * goodness.softmax(1))  # p_data(v) p(h | v)

    def free_phase(self) -> Correlations:
        fantasies = self.run_free(_FADING)  # With exact phases they are only shown.
        if self.config.phases == "gibbs":
            return _correlations(fantasies)
        goodness = self.goodness()
        return self._exact_correlations(goodness.flatten().softmax(0).view_as(goodness))  # p(v, h)

    def grad(self, clamped: Correlations, free: Correlations) -> tuple[Tensor, Tensor]:
        """The gradient of -log p(v), for the weights and for the biases."""
        return free.pairs - clamped.pairs, free.units - clamped.units

    def centre(self, grad_w: Tensor, grad_b: Tensor) -> tuple[Tensor, Tensor]:
        """Measure each unit from its mean μ. The optimum stays where it is, and the way there is far shorter."""
        shift = torch.outer(grad_b, self.mean)
        grad_w = (grad_w - shift - shift.T) * self.joined
        return grad_w, grad_b - grad_w @ self.mean

    def learn(self, batch: Batch) -> Phases:
        clamped = self.clamped_phase(batch[0])
        yield "clamped phase"
        free = self.free_phase()
        yield "free phase"
        grad_w, grad_b = self.grad(clamped, free)
        if self.config.biases:
            self.mean.lerp_(clamped.units, 0.05)
            grad_w, grad_b = self.centre(grad_w, grad_b)
            self.learned.grad["bias"].copy_(grad_b)
        # Rounding must not let w_ij and w_ji drift apart.
        torch.add(grad_w, grad_w.T, out=self.learned.grad["weights"][0]).mul_(self.joined).div_(2)
        self.optimizer.step()
        yield "update"

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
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

    def views(self) -> Sequence[Showing]:
        return with_step_views(boltzmann_views(self), *step_views(partial(follow, self)), [self.units])

    def _exact_correlations(self, p: Tensor) -> Correlations:
        """Under a distribution p [v, h] over every configuration."""
        v, h = self.configurations()
        visible = _correlations(v, p.sum(1))
        hidden = _correlations(h, p.sum(0))
        between = v.T @ p @ h
        pairs = torch.cat([torch.cat([visible.pairs, between], 1), torch.cat([between.T, hidden.pairs], 1)])
        return Correlations(torch.cat([visible.units, hidden.units]), pairs)


def _correlations(s: Tensor, p: Tensor | None = None) -> Correlations:
    """The means over the rows of `s`, which are equally likely unless they have the probabilities `p`."""
    weighted = s / len(s) if p is None else s * p[:, None]
    return Correlations(weighted.sum(0), s.T @ weighted)
