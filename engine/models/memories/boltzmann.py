"""Learning in a Boltzmann machine, with any symmetric connections among its visible and hidden units.

    ∂ log p(v) / ∂w_ij = ⟨s_i s_j⟩ clamped - ⟨s_i s_j⟩ free

Each mean is a sum over every configuration, or an average over Gibbs samples.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Phases, Setup, Stage, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.memories import partition, wiring
from reverie.engine.models.memories.machine import Machine
from reverie.engine.models.memories.settings import MOST_ENUMERATED, BoltzmannSettings
from reverie.engine.optim.optimizer import Optimizer


class Statistics(NamedTuple):
    units: Tensor
    """⟨s_i⟩"""
    pairs: Tensor
    """⟨s_i s_j⟩"""


class Boltzmann(Machine[BoltzmannSettings]):
    schema = BoltzmannSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, units = self.config, len(self.net.bias)
        if config.phases == "exact" and not self.small:
            raise InputError(f"model.phases=exact takes {MOST_ENUMERATED} units at most, and there are {units:,}.")
        self.optimizer = Optimizer(self.learned)
        pairs = [*config.connections, *(name for name in config.weights if "-" in name)]
        self.joined = wiring.join(self.zeros(units, units), pairs, self.visible)
        self._slopes = Statistics(self.learned.grad["bias"][0], self.learned.grad["weights"][0])

    def start(self, train: Batch) -> None:
        super().start(train)
        net = self.net
        if not self.config.weights:
            # With weights near 0, data that no pair of units tells anything about (parity) gives almost no gradient.
            noise = self.random.normal(*net.weights.shape).triu(1) * self.joined
            net.weights.copy_(noise + noise.T).mul_(min(1, 8 / len(noise)) / (1 - net.off) ** 2)
            if self.config.biases:
                net.bias.copy_(net.to_bits(self.mean).logit() / (1 - net.off) - self.mean @ net.weights)

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
                batch_size=self.batch_size,
                monitor=lambda: {name: f.mean() for name, f in self.measure(self.data["train"].spread(128)).items()},
                objective="log_likelihood" if self.small else "pseudo_likelihood",
                maximize=True,
                capturable=False,
            )
        ]

    def learn(self, batch: Batch) -> Phases:
        rows = batch[0]
        shares = None if rows.weight is None else rows.weight / rows.weight.sum()
        if self.config.phases == "exact":
            shares = torch.full_like(rows.x[:, 0], 1 / len(rows)) if shares is None else shares
            table = self.table()
            clamped = self._summed(table.softmax(1) * self._data_shares(rows, shares, table)[:, None])
            yield "clamped phase"
            free = self._summed(table.flatten().softmax(0).view_as(table))
            self._run_free(0.98)  # Only to be shown.
        else:
            sweeps = self.config.sweeps + (0 if rows.known is None else 5)  # Gaps must forget their first filling.
            clamped = _sampled(self._clamp(rows.x, rows.known, sweeps), shares)
            yield "clamped phase"
            free = _sampled(self._run_free(0.98))
        yield "free phase"
        units, pairs = free.units - clamped.units, free.pairs - clamped.pairs
        if self.config.biases:
            # Measuring each unit from its mean leaves the optimum where it is, and makes the way there far shorter.
            self.mean.lerp_(clamped.units, 0.05)
            pairs.addr_(units, self.mean, alpha=-2)
        pairs = torch.add(pairs, pairs.T, out=self._slopes.pairs).mul_(self.joined).div_(2)
        if self.config.biases:
            torch.addmv(units, pairs, self.mean, alpha=-1, out=self._slopes.units)
        self.optimizer.step()
        yield "update"

    def _data_shares(self, rows: Batch, shares: Tensor, table: Tensor) -> Tensor:
        """The data's distribution over v. A row with gaps is shared among its completions, as the model sees fit."""
        if rows.known is None:
            return self.zeros(len(table)).index_add_(0, partition.place_of(rows.x), shares)
        return shares @ self._completions(rows, table.logsumexp(1)).softmax(1)

    def _summed(self, p: Tensor) -> Statistics:
        """Under the distribution p [v, h]."""
        v, h = self._every(slice(self.visible)), self._every(slice(self.visible, None))
        seen, unseen, across = _sampled(v, p.sum(1)), _sampled(h, p.sum(0)), v.T @ p @ h
        pairs = torch.cat([torch.cat([seen.pairs, across], 1), torch.cat([across.T, unseen.pairs], 1)])
        return Statistics(torch.cat([seen.units, unseen.units]), pairs)

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        return self._likelihoods(parts, final)


def _sampled(s: Tensor, shares: Tensor | None = None) -> Statistics:
    weighed = s / s.shape[0] if shares is None else s * shares[:, None]
    return Statistics(weighed.sum(0), s.T @ weighed)
