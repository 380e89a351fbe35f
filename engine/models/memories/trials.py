"""Tries a net on corrupted patterns, and by such trials finds the settings that suit some data."""

from collections.abc import Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.devices import CPU
from reverie.engine.backend.random import Random
from reverie.engine.data.memory import require_memory
from reverie.engine.models.base import Work, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.memories.network import Network
from reverie.engine.models.memories.rules import RULES
from reverie.engine.models.memories.settings import HopfieldSettings, RuleName, StorageSettings

RECALLED = 0.95
"""The overlap, or mean of state × pattern, that counts as recall."""
MOST_LOAD = 2
"""Patterns a unit beyond which no weights can hold unrelated patterns."""


def distinct(bits: Array, most: int = 0) -> Array:
    """The rows at which a new pattern first appears, thinned evenly to `most`."""
    packed = np.packbits(bits > 0.5, axis=1)
    rows = np.sort(np.unique(packed.view(f"V{packed.shape[1]}"), return_index=True)[1])
    return rows[np.arange(most) * len(rows) // most] if 0 < most < len(rows) else rows


def corrupt(patterns: Tensor, noise: float, random: Random) -> Tensor:
    """Flip exactly this share of the units of each ±1 pattern."""
    flipped = random.uniform(*patterns.shape).argsort(stable=True)[:, : round(noise * patterns.shape[1])]
    return patterns.scatter(1, flipped, -patterns.gather(1, flipped))


def repeated(patterns: Tensor, probes: int = 200) -> Tensor:
    """Each pattern equally often, in enough rows for a steady figure."""
    return patterns.repeat(max(1, probes // len(patterns)), 1)


def overlap(states: Tensor, patterns: Tensor) -> Tensor:
    return (states * patterns).mean(1)


def recalled(states: Tensor, patterns: Tensor) -> Tensor:
    return (overlap(states, patterns) >= RECALLED - 1e-6).to(states.dtype)


def stored_by(rule: RuleName, patterns: Tensor, config: StorageSettings, random: Random) -> Work[Network]:
    return RULES[rule](patterns.shape[1], config, lambda _, shape: patterns.new_zeros(shape)).learn(patterns, random)


def suited(config: HopfieldSettings, auto: Collection[str], bits: Array) -> dict[str, Any]:
    """How many patterns to store, how hard to probe them, and by which rule."""
    units, most = bits.shape[1], config.patterns
    require_memory(16 * units**2, f"A Hopfield net of {units:,} units")
    if "model.patterns" in auto and len(distinct(bits)) > MOST_LOAD * units:
        most = max(2, min(10, units // 4), units // 25)
    patterns = torch.from_numpy(bits[distinct(bits, most)]) * 2 - 1
    load = len(patterns) / units
    noise = config.noise if "model.noise" not in auto else 0.2 if load <= 0.05 else 0.1 if load <= 0.2 else 0.05
    rule = _best_rule(patterns, config, min(noise, 0.2)) if "model.rule" in auto else config.rule
    return {"model.patterns": most, "model.noise": noise, "model.rule": rule}


def _best_rule(patterns: Tensor, config: StorageSettings, noise: float) -> RuleName:
    """The simplest rule that makes every pattern a minimum and recalls it exactly; failing that, the best."""
    count, units = patterns.shape
    if count > units / 2:
        return "gardner"
    random = Random([0], CPU, patterns.dtype)
    targets = repeated(Batch(patterns).spread(200).x)
    probes = corrupt(targets, noise, random)
    merit: dict[RuleName, tuple[float, float]] = {}
    for rule in ("hebb", "pseudo-inverse", "gardner"):
        net = finish(stored_by(rule, patterns, config, random))
        stable = float((~net.unhappy(patterns).any(1)).double().mean())
        exact = float((net.settle(probes.clone(), random) == targets).all(1).double().mean())
        if stable == 1 and exact >= 0.97:
            return rule
        merit[rule] = (stable, exact)
    return max(merit, key=merit.__getitem__)
