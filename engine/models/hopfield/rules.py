"""Five ways to store patterns [count, N] of ±1 as minima of a Hopfield net's energy.

A bias is the weight from one more unit that is always on, so every rule learns biases as it learns weights.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.backend.random import Random
from reverie.engine.models.base import Work
from reverie.engine.models.hopfield.settings import RuleName, StorageSettings

if TYPE_CHECKING:
    from reverie.engine.models.hopfield.hopfield import HopfieldNet


@dataclass
class StorageRule:
    """`store` sees each pattern once. Some rules then `refine` the weights, round by round, until `done`."""

    net_class: type[HopfieldNet]
    units: int
    config: StorageSettings
    allocate: Callable[[str, tuple[int, ...]], Tensor]
    """Gives zeros of a shape, kept under a name."""

    title: ClassVar[str]
    capacity: ClassVar[float]
    """The random patterns a unit that 400 units recall nine times in ten, with 5% of bits flipped."""
    refining: ClassVar[str] = ""
    """What the rounds are called, if there are any."""

    def __post_init__(self) -> None:
        self.matrix = self.allocate("matrix", (self.units + 1, self.units + 1))  # Its last row holds the biases.

    @property
    def net(self) -> HopfieldNet:
        return self.net_on(self.matrix)

    def store(self, pattern: Tensor) -> None:
        """The pattern is [1, N]."""
        raise NotImplementedError

    def refine(self, patterns: Tensor, random: Random) -> None:
        raise NotImplementedError

    def done(self, patterns: Tensor) -> bool:
        return True

    def most_rounds(self, patterns: int) -> int:
        return 0

    def learn(self, patterns: Tensor, random: Random, first: int = 0) -> Work[HopfieldNet]:
        """Store and refine, outside a training run. The patterns before `first` are stored already."""
        for pattern in patterns[first:].split(1):
            self.store(pattern)
            yield "storing"
        for _ in range(self.most_rounds(len(patterns))):
            if self.done(patterns):
                break
            self.refine(patterns, random)
            yield self.refining
        return self.net

    def net_on(self, matrix: Tensor) -> HopfieldNet:
        """A net that shares the matrix's memory."""
        return self.net_class(matrix[:-1, :-1], matrix[-1, :-1])

    def with_bias_unit(self, patterns: Tensor) -> Tensor:
        return pad(patterns, (0, 1), value=1.0 if self.config.biases else 0.0)


class Hebb(StorageRule):
    title = "Hebb's rule"
    capacity = 0.13

    def store(self, pattern: Tensor) -> None:
        self.net.hebb(pattern, 1.0, self.config.biases)


class Storkey(StorageRule):
    """Δw_ij = (s_i s_j - s_i h_ji - h_ij s_j) / N, where h_ij is the input to i from all units but i and j."""

    title = "Storkey's rule"
    capacity = 0.37

    def store(self, pattern: Tensor) -> None:
        s = self.with_bias_unit(pattern[0])
        h = self.matrix @ s
        self.matrix.mul_(1 + 2 / self.units)  # h_ij = h_i - w_ij s_j, so each term in h gives back w_ij / N.
        self.matrix.addr_(s, s / 2 - h, alpha=1 / self.units)
        self.matrix.addr_(s / 2 - h, s, alpha=1 / self.units)
        self.matrix.fill_diagonal_(0)


class PseudoInverse(StorageRule):
    """W projects onto the span of the patterns. Each adds r rᵀ / |r|², where r = s - W s is what is new in it."""

    title = "the pseudo-inverse rule"
    capacity = 0.6

    def store(self, pattern: Tensor) -> None:
        r = self.with_bias_unit(pattern[0])
        for _ in range(2):  # The second pass removes what rounding left of the old patterns.
            r = r - self.matrix @ r
        length = r @ r
        self.matrix.addr_(r, torch.where(length > 1e-4, r / length, 0))

    @property
    def net(self) -> HopfieldNet:
        """The projection needs its diagonal, but no unit may be joined to itself."""
        return self.net_on(self.matrix.clone().fill_diagonal_(0))


class Gardner(StorageRule):
    """Each unit is a perceptron that learns its own state from the others'. It is wrong where s_i z_i < margin.

        Δw_ij = rate × (wrong_i + wrong_j) s_i s_j / 2N

    The sum of the two units' corrections keeps the weights symmetric.
    """

    title = "Gardner's rule"
    capacity = 0.65
    refining = "perceptron passes"
    _RATE = 0.1
    """It is small beside the margin, which brings the weights close to the widest margin that there is."""
    _BATCH_SIZE = 32

    def store(self, pattern: Tensor) -> None:
        s = self.with_bias_unit(pattern)
        targets = s * self._wrong(s)
        self.matrix.addmm_(torch.cat([targets, s]).T, torch.cat([s, targets]), alpha=self._RATE / (2 * self.units))
        self.matrix.fill_diagonal_(0)

    def refine(self, patterns: Tensor, random: Random) -> None:
        for batch in patterns.split(self._BATCH_SIZE):
            self.store(batch)

    def done(self, patterns: Tensor) -> bool:
        return not self._wrong(self.with_bias_unit(patterns)).any()

    def most_rounds(self, patterns: int) -> int:
        return 1000

    def _wrong(self, s: Tensor) -> Tensor:
        wrong = s * (s @ self.matrix) < self.config.margin
        wrong[:, -1] = False
        return wrong


class Unlearning(Hebb):
    """After Hebb's rule, the net dreams: it settles from noise, and Δw_ij = -rate × s_i s_j / N for where it lands.

    Too many dreams erase the memories too. So the dreaming goes on in a copy, and the net keeps the weights that
    held its patterns most firmly. The number of dreams behind those is the dose.
    """

    title = "unlearning"
    capacity = 0.6
    refining = "unlearning"
    _ROUNDS = 200
    """In this many, the dreams take away as much as the patterns put in."""
    _PATIENCE = 30

    def __post_init__(self) -> None:
        super().__post_init__()
        self._dreamer = self.allocate("dreamer", self.matrix.shape)
        self._risk = self.allocate("risk", ())
        self._waited = self.allocate("waited", ())
        self._dreams = self.allocate("dreams", ())
        self.dose = self.allocate("dose", ())

    def store(self, pattern: Tensor) -> None:
        super().store(pattern)
        self._dreams.zero_()
        self._waited.zero_()

    def refine(self, patterns: Tensor, random: Random) -> None:
        if not self._dreams:
            self._dreamer.copy_(self.matrix)
            self._risk.copy_(log_risk(self.net, patterns))
        dreamer = self.net_on(self._dreamer)
        noise = random.uniform(self._dreams_a_round(len(patterns)), self.units).round_() * 2 - 1
        dreamer.hebb(dreamer.settle(noise, random), -self.config.dream_rate, self.config.biases)
        self._dreams += len(noise)
        self._waited += 1
        risk = log_risk(dreamer, patterns)
        if risk < self._risk:
            self.matrix.copy_(self._dreamer)
            self._risk.copy_(risk)
            self.dose.copy_(self._dreams)
            self._waited.zero_()

    def done(self, patterns: Tensor) -> bool:
        if self._waited < self._PATIENCE:
            return False
        # Patterns that are alike can gain nothing for a long while, until what they share has been dreamt away.
        is_spent = self._dreams * self.config.dream_rate >= 1.2 * len(patterns)
        return bool(is_spent or self.net.unhappy(patterns).double().mean() < 0.01)

    def most_rounds(self, patterns: int) -> int:
        return math.ceil(2 * patterns / self.config.dream_rate / self._dreams_a_round(patterns))

    def _dreams_a_round(self, patterns: int) -> int:
        return math.ceil(patterns / self.config.dream_rate / self._ROUNDS)


def log_risk(net: HopfieldNet, patterns: Tensor, noise: float = 0.05) -> Tensor:
    """The log probability that a pattern's unit goes wrong once some others are flipped, taking its input as normal."""
    stability = patterns * net.inputs(patterns) / net.weights.norm(dim=0).clamp(min=1e-12)
    log_p: Tensor = torch.special.log_ndtr(-stability * (1 - 2 * noise) / math.sqrt(4 * noise * (1 - noise)))
    return log_p.flatten().logsumexp(0) - math.log(log_p.numel())


RULES: dict[RuleName, type[StorageRule]] = {
    "hebb": Hebb,
    "storkey": Storkey,
    "pseudo-inverse": PseudoInverse,
    "gardner": Gardner,
    "unlearning": Unlearning,
}
