"""The patterns and probes of a Hopfield run, and what is measured and said of them.

Patterns are kept as ±1. The same net with units of 0 and 1 is a change of variables, made only for showing.
"""

from __future__ import annotations

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.random import Random
from reverie.engine.caveats import Caveat
from reverie.engine.models.base import COUNT, Figures, Model, Setup, Showing, Work, average
from reverie.engine.models.batch import Batch, extend, to_array
from reverie.engine.models.hopfield.minima import Minimum, census, identify
from reverie.engine.models.hopfield.rules import StorageRule, Unlearning, log_risk
from reverie.engine.models.hopfield.settings import HopfieldSettings
from reverie.engine.models.hopfield.views import hopfield_views
from reverie.engine.settings import Settings

if TYPE_CHECKING:
    from reverie.engine.models.hopfield.hopfield import HopfieldNet

PROBES = 32
RECALLED = 0.95
"""The overlap that counts as recall."""
MOST_LOAD = 2
"""No weights can hold more unrelated patterns a unit than this."""


class PatternMemory(Model[HopfieldSettings]):
    schema = HopfieldSettings
    rule: StorageRule

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.units = self.coding.features
        self.patterns = self.keep("patterns", self.zeros(0, self.units), grows=True)
        self.given = self.keep("given", self.zeros(dtype=torch.int64), within=COUNT)  # Patterns, stored or not.
        # Each pattern's row in the data, and its class or -1.
        bounds = (-1, (math.inf, len(self.coding.classes)))
        self.origins = self.keep("origins", self.zeros(0, 2, dtype=torch.int64), grows=True, within=bounds)
        # A probe is a corrupted target. It is `settling` during recall, and its units then have these `inputs`.
        self.targets, self.probes, self.settling, self.inputs = (
            self.keep(name, self.zeros(0, self.units), grows=True)
            for name in ("targets", "probes", "settling", "inputs")
        )
        self.turns = self.keep("turns", self.zeros(dtype=torch.int64), within=COUNT)
        self.order = self.keep("order", self.zeros(self.units, dtype=torch.int64), within=(0, self.units))

    @abstractmethod
    def relax(self, s: Tensor, clamped: Tensor | None = None) -> Tensor:
        """Run the whole of a recall, in place."""

    @property
    def net(self) -> HopfieldNet:
        is_recalling = self.stage == (2 if self.rule.refining else 1)
        return self._final_net if is_recalling else self.rule.net

    @cached_property
    def _final_net(self) -> HopfieldNet:
        return self.rule.net

    def start(self, train: Batch) -> None:
        bits = to_array(train.x)
        self.given.fill_(len(distinct(bits)))
        rows = torch.from_numpy(distinct(bits, self.config.patterns)).to(self.device)
        classes = train.target[rows] if self.coding.classes else torch.full_like(rows, -1)
        extend(self.origins, torch.stack([rows, classes], 1))
        extend(self.patterns, train.x[rows] * 2 - 1)
        count = self.config.probes or min(len(repeated(self.patterns, 8)), PROBES)
        extend(self.targets, Batch(self.patterns.repeat(math.ceil(count / len(rows)), 1)).spread(count).x)
        extend(self.probes, corrupt(self.targets, self.config.noise, self.random))
        extend(self.settling, self.probes)
        extend(self.inputs, torch.zeros_like(self.probes))

    def add_patterns(self, patterns: Tensor) -> None:
        rows = torch.arange(len(patterns), device=self.device) + self.origins[:, 0].max() + 1
        extend(self.origins, torch.stack([rows, torch.full_like(rows, -1)], 1))
        extend(self.patterns, patterns)
        self.given += len(patterns)
        vars(self).pop("_final_net", None)

    def storage_metrics(self) -> Figures:
        stable = self._stable(Batch(self.patterns).spread(PROBES).x)
        return {"energy": self.energy(self.settling).mean(), "stable": stable.mean()}

    def refining_metrics(self) -> Figures:
        return self.storage_metrics() | {"log_risk": log_risk(self.net, Batch(self.patterns).spread(PROBES).x)}

    def recall_metrics(self) -> Figures:
        is_as_kept = self.config.states == "plus-minus"
        energy = self.net.energy(self.settling, self.inputs) if is_as_kept else self.energy(self.settling)
        return {"energy": energy.mean(), "overlap": overlap(self.settling, self.targets).mean()}

    def measure(self, batch: Batch) -> Figures:
        """Whether each row is a minimum, and whether it comes back once corrupted."""
        patterns = batch.x * 2 - 1
        s = self.relax(corrupt(patterns, self.config.noise, self.random))
        return {
            "recalled": recalled(s, patterns),
            "overlap": overlap(s, patterns),
            "stable": self._stable(patterns),
            "energy": self.energy(s),
        }

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, split in splits.items():
            if is_asked_for(name, splits, self.settings):
                bits = self.net.to_bits(self.patterns) if name == "train" else split.x
                results[name] = yield from average(self.measure, Batch(repeated(bits)), 128)
        return results

    def remarks(self) -> Sequence[str]:
        count = len(self.patterns)
        given = int(self.given)
        remarks: list[str] = []
        if count < given:
            text = f"Only {count:,} of the {given:,} were stored, evenly spaced; model.patterns sets how many."
            if given > MOST_LOAD * self.units:
                text = f"Capacity exceeded: no rule can store {given:,} patterns in {self.units:,} units. {text}"
            remarks.append(Caveat(text))
        remarks.append(
            f"Stored {count:,} {'pattern' if count == 1 else 'patterns'} in {self.units:,} units by {self.rule.title}: "
            f"{count / self.units:.3f} a unit, where its capacity for random patterns is about {self.rule.capacity:g}."
        )
        if isinstance(self.rule, Unlearning):
            remarks.append(f"The best dose was {int(self.rule.dose):,} dreams.")
        if unstable := count - int(self._stable(self.patterns).sum()):
            remedy = "" if self.config.rule == "gardner" else ", or try model.rule=gardner"
            text = f"Capacity exceeded: {unstable:,} of the {count:,} patterns are not minima, so they cannot be "
            remarks.append(
                Caveat(f"{text}recalled exactly. Patterns that are alike use it up sooner. Store fewer{remedy}.")
            )
        if astray := census(self.identify(self.settling)):
            remarks.append(f"Of the {len(self.settling)} probes shown, some ended in no memory: {astray}.")
        return remarks

    def comment(self, x: Tensor) -> Sequence[str]:
        minima = self.identify(x * 2 - 1)
        astray = [str(row) for row, minimum in enumerate(minima, 1) if minimum.kind != "memory"]
        if not astray:
            return ["Every row settled into a stored pattern."]
        rows = ", ".join(astray if len(astray) <= 10 else [*astray[:10], "..."])
        return [f"{len(astray):,} of {len(x):,} rows ({rows}) did not reach a stored pattern: {census(minima)}."]

    def export(self) -> dict[str, Tensor]:
        net, patterns = self.as_shown(self.patterns)
        return {"weights": net.weights, "bias": net.bias, "patterns": patterns}

    def views(self) -> Sequence[Showing]:
        return hopfield_views(self)

    def as_shown(self, s: Tensor) -> tuple[HopfieldNet, Tensor]:
        """The net and some states, in the user's choice of unit values. The energies differ by a constant."""
        net = self.net
        if self.config.states == "plus-minus":
            return net, s
        return replace(net, weights=4 * net.weights, bias=2 * (net.bias - net.weights.sum(0)), off=0.0), net.to_bits(s)

    def energy(self, s: Tensor) -> Tensor:
        net, s = self.as_shown(s)
        return net.energy(s)

    def names(self) -> tuple[str, ...]:
        """Each pattern's label, with its row if that is needed to tell it from another."""
        rows, classes = self.origins.T.tolist()
        labels = [str(self.coding.classes[number]) if number >= 0 else "" for number in classes]
        if all(labels) and len(set(labels)) == len(labels):
            return tuple(labels)
        return tuple(f"{label} #{row + 1}".strip() for label, row in zip(labels, rows, strict=True))

    def identify(self, s: Tensor) -> list[Minimum]:
        return identify(s, self.net.unhappy(s), self.patterns, self.names())

    def _stable(self, patterns: Tensor) -> Tensor:
        """Whether each is a minimum that holds every unit, which a net with no weights does not."""
        return (patterns * self.net.inputs(patterns) > 0).all(1).to(self.dtype)


def is_asked_for(name: str, splits: Mapping[str, Batch], settings: Settings) -> bool:
    """A named set brings a test split that nobody asked a memory to know."""
    return name != "test" or bool(settings.data.test or settings.data.test_source) or "train" not in splits


def distinct(bits: Array, most: int = 0) -> Array:
    return distinct_rows(np.packbits(bits > 0.5, axis=1), most)[0]


def distinct_rows(x: Array, most: int = 0) -> tuple[Array, Array]:
    """The rows at which a new pattern first appears, or `most` of them, evenly spaced; and how often each occurs."""
    whole_rows = np.ascontiguousarray(x).view(f"V{x.shape[1] * x.itemsize}")
    _, rows, counts = np.unique(whole_rows, return_index=True, return_counts=True)
    chosen = rows.argsort()
    if 0 < most < len(rows):
        chosen = chosen[np.arange(most) * len(rows) // most]
    return rows[chosen], counts[chosen]


def corrupt(patterns: Tensor, noise: float, random: Random) -> Tensor:
    """Flip exactly this share of the units of each pattern."""
    flipped = random.uniform(*patterns.shape).argsort(stable=True)[:, : round(noise * patterns.shape[1])]
    return patterns.scatter(1, flipped, -patterns.gather(1, flipped))


def repeated(patterns: Tensor, probes: int = 200) -> Tensor:
    """Each pattern equally often, in enough rows for a steady mean."""
    return patterns.repeat(max(1, probes // len(patterns)), 1)


def overlap(states: Tensor, patterns: Tensor) -> Tensor:
    return (states * patterns).mean(1)


def recalled(states: Tensor, patterns: Tensor) -> Tensor:
    return (overlap(states, patterns) >= RECALLED - 1e-6).to(states.dtype)
