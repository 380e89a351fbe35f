"""The Hopfield net (Hopfield 1982; lecture 11). Its N binary units are joined by symmetric weights.

    The energy          E(s) = -Σ_i s_i b_i - Σ_{i<j} s_i s_j w_ij
    The update rule     Unit i turns on if its input z_i = b_i + Σ_j s_j w_ij is positive, and off if it is negative.
    Hebb's rule         Δw_ij = s_i s_j / N

Hebb's rule makes each pattern a minimum of the energy. An update never raises the energy, so a corrupted pattern
rolls down to the stored one. The other storage rules are in rules.py.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from reverie.engine.backend.glauber import TIE, update_in_turn
from reverie.engine.backend.random import Random
from reverie.engine.models.base import Phases, Setup, Showing, Stage, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.diagrams import with_step_views
from reverie.engine.models.hopfield.memory import PROBES, PatternMemory
from reverie.engine.models.hopfield.rules import RULES
from reverie.engine.models.hopfield.step_views import follow
from reverie.engine.models.rehearsal import step_views

_MOST_SWEEPS = 200
_RESTLESS_SWEEPS = 20
"""The length of a recall that cannot come to rest, because it is synchronous or warm."""
_ROUNDS_AN_EPOCH = 20
"""Measuring after each round of refining would cost more than the round."""


@dataclass(frozen=True)
class HopfieldNet:
    """States s are [rows, N], and each unit is either 1 or `off`."""

    weights: Tensor  # [N, N], symmetric, with a diagonal of zeros
    bias: Tensor  # [N], or [rows, N] if each row has its own
    off: float = -1.0

    def energy(self, s: Tensor, z: Tensor | None = None) -> Tensor:
        """E(s), as [rows]. Here and below, the inputs z can be given if they are at hand."""
        z = self.inputs(s) if z is None else z
        biases = (s * self.bias).sum(-1)  # Σ_i s_i b_i
        pairs = (s * (z - self.bias)).sum(-1) / 2  # Σ_{i<j} s_i s_j w_ij
        return -biases - pairs

    def inputs(self, s: Tensor) -> Tensor:
        """z_i = b_i + Σ_j s_j w_ij. For units of 0 and 1, this is the energy gap."""
        return (s @ self.weights).add_(self.bias)

    def noise(self, rows: int, turns: int, temperature: Tensor | float, random: Random) -> Tensor:
        """At a temperature T, a unit's threshold is not 0 but logistic noise, which makes p(on) = σ(ΔE_i / T)."""
        thresholds = random.uniform(rows, turns).logit_()
        return thresholds.mul_(temperature / (1 - self.off))

    def update(
        self,
        s: Tensor,
        order: Tensor,
        random: Random,
        temperature: Tensor | float = 0.0,
        clamped: Tensor | None = None,
        z: Tensor | None = None,
        sweeps: int = 1,
    ) -> None:
        """Each unit in `order`, in turn, comes on if z_i is above its threshold. Both s and z change in place."""
        z = self.inputs(s) if z is None else z
        is_warm = isinstance(temperature, Tensor) or temperature > 0  # A tensor has one for each row.
        thresholds = self.noise(s.shape[0], order.numel(), temperature, random) if is_warm else None
        update_in_turn(s, z, self.weights, order, self.off, thresholds, clamped, sweeps)

    def update_all(self, s: Tensor, random: Random, temperature: float = 0.0, clamped: Tensor | None = None) -> None:
        """Update every unit at once. The energy may then rise, and the net may swing between two states."""
        z = self.inputs(s)
        if temperature:
            z -= self.noise(len(s), s.shape[1], temperature, random)
        if clamped is not None:
            z.masked_fill_(clamped, 0)
        s.masked_fill_(z > TIE, 1)
        s.masked_fill_(z < -TIE, self.off)

    def hebb(self, s: Tensor, rate: float, biases: bool) -> None:
        """Δw_ij = rate × s_i s_j / N for each row of ±1. A bias is the weight from a unit that is always on."""
        units = s.shape[1]
        self.weights.addmm_(s.T, s, alpha=rate / units).fill_diagonal_(0)
        if biases:
            self.bias.add_(s.sum(0), alpha=rate / units)

    def settle(self, s: Tensor, random: Random, clamped: Tensor | None = None) -> Tensor:
        """Roll downhill in place, sweeping the units in a random order until none changes."""
        self.update(s, random.permutation(s.shape[1])[0], random, clamped=clamped, sweeps=_MOST_SWEEPS)
        return s

    def energy_gaps(self, s: Tensor) -> Tensor:
        """ΔE_i = E(unit i off) - E(unit i on), which follows from the input."""
        return self.inputs(s) * (1 - self.off)

    def unhappy(self, s: Tensor, z: Tensor | None = None) -> Tensor:
        """Which units would lower the energy by flipping. A minimum has none."""
        z = self.inputs(s) if z is None else z
        return z * (s if self.off else 2 * s - 1) < -TIE

    def from_bits(self, bits: Tensor) -> Tensor:
        return bits * (1 - self.off) + self.off if self.off else bits

    def to_bits(self, s: Tensor) -> Tensor:
        return (s - self.off) / (1 - self.off) if self.off else s


class Hopfield(PatternMemory):
    """A run stores one pattern a step, and then recalls corrupted copies of them one unit a step."""

    net_class = HopfieldNet

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.rule = RULES[self.config.rule](
            self.net_class, self.units, self.config, lambda name, shape: self.keep(name, self.zeros(*shape))
        )
        self.synchronous = self.config.updates == "synchronous"
        self.turns_a_sweep = 1 if self.synchronous else self.units

    def stages(self) -> Sequence[Stage]:
        count = self.config.patterns or self.rows
        storage = Stage(
            self.learn,
            "storage",
            batch_size=1,
            epochs=1,
            rows=lambda: Batch(self.patterns),
            monitor=self.storage_metrics,
            objective="energy",
            capturable=False,
            pace=max(0.05, count / 200),
        )
        refining = Stage(
            self.refine,
            self.rule.refining,
            steps_per_epoch=_ROUNDS_AN_EPOCH,
            epochs=math.ceil(self.rule.most_rounds(count) / _ROUNDS_AN_EPOCH),
            monitor=self.refining_metrics,
            objective="log_risk",
            done=lambda: self.rule.done(self.patterns),
            capturable=False,
        )
        recall = Stage(
            self.take_turn,
            "recall",
            steps_per_epoch=self.turns_a_sweep,
            monitor=self.recall_metrics,
            objective="energy",
            done=self._is_at_rest,
            capturable=False,
            pace=max(0.03, self.turns_a_sweep / 400),
            several=self._take_turns,
        )
        return [storage, refining, recall] if self.rule.refining else [storage, recall]

    def learn(self, batch: Batch) -> Phases:
        self.rule.store(batch.x[0])
        yield "pattern stored"

    def refine(self, batch: Batch) -> Phases:
        self.rule.refine(self.patterns, self.random)
        yield self.rule.refining

    def take_turn(self, batch: Batch, count: int = 1) -> Phases:
        """Update the next `count` units of every probe in turn, or all of their units if updates are synchronous."""
        turns = int(self.turns)
        self.turns.fill_(turns + count)
        sweep, turn = divmod(turns, self.turns_a_sweep)
        if self.synchronous:
            self.net.update_all(self.settling, self.random, self.temperature(sweep))
            self.inputs.copy_(self.net.inputs(self.settling))
            yield "all units"
            return
        if turn == 0:
            self.order.copy_(self.random.permutation(self.units)[0])
            self.inputs.copy_(self.net.inputs(self.settling))
        units = self.order[turn : turn + count]
        self.net.update(self.settling, units, self.random, self.temperature(sweep), z=self.inputs)
        yield f"unit {int(units[-1]) + 1}"

    def _take_turns(self, batch: Batch, count: int) -> Phases:
        """A warm unit draws its noise when its turn comes, so only cold turns are taken together."""
        together = 1 if self.config.temperature else count
        for _ in range(count // together):
            yield from self.take_turn(batch, together)

    def temperature(self, sweep: int) -> float:
        """Simulated annealing lowers it to 0 in a straight line."""
        if not self.config.anneal:
            return self.config.temperature
        return self.config.temperature * max(0.0, 1 - sweep / self.config.anneal)

    def relax(self, s: Tensor, clamped: Tensor | None = None) -> Tensor:
        annealing = self.config.anneal if self.config.temperature else 0
        is_restless = self.synchronous or self.temperature(annealing) > 0
        for sweep in range(annealing + _RESTLESS_SWEEPS if is_restless else annealing):
            if self.synchronous:
                self.net.update_all(s, self.random, self.temperature(sweep), clamped)
            else:
                order = self.random.permutation(self.units)[0]
                self.net.update(s, order, self.random, self.temperature(sweep), clamped)
        return s if is_restless else self.net.settle(s, self.random, clamped)

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        with self.random.shared_by(len(x), axis=0):
            s = self.relax(*_cue(x, known))
        return self.net.to_bits(s).where(s != 0, x)  # An unknown unit with no input at all is still undecided.

    def settle(self, x: Tensor, known: Tensor | None) -> Iterator[Tensor]:
        s, clamped = _cue(x, known)
        for _ in range(_RESTLESS_SWEEPS):
            before = s.clone()
            for units in self.random.permutation(self.units)[0].chunk(24):
                self.net.update(s, units, self.random, clamped=clamped)
                yield self.net.to_bits(s)
            if torch.equal(before, s):
                return

    def store(self, x: Tensor) -> None:
        self.add_patterns((x > 0.5).to(self.dtype) * 2 - 1)
        finish(self.rule.learn(self.patterns, self.random, first=len(self.patterns) - len(x)))
        self.inputs.copy_(self.net.inputs(self.settling))

    def work(self) -> float:
        return self.units**2 * PROBES

    def views(self) -> Sequence[Showing]:
        captions = "A pattern as it is stored, and then each unit's turn.", "One weight's change, or one unit's turn."
        return with_step_views(super().views(), *step_views(partial(follow, self), captions=captions), [self.units])

    def _is_at_rest(self) -> bool:
        sweep = int(self.turns) // self.turns_a_sweep
        return not self.temperature(sweep) and not self.net.unhappy(self.settling, self.inputs).any()


def _cue(x: Tensor, known: Tensor | None) -> tuple[Tensor, Tensor | None]:
    """The first states, and the units to clamp. An unknown unit pulls neither way until its first update."""
    if known is None:
        return x * 2 - 1, None
    return (x * 2 - 1) * known, known & ~known.all(1, keepdim=True)
