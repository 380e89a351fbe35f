"""Chooses how many patterns a Hopfield net stores, how hard it is probed, and by which rule."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.devices import CPU
from reverie.engine.backend.random import Random
from reverie.engine.data.memory import require_memory
from reverie.engine.models.base import finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.hopfield.capacity import stored_by
from reverie.engine.models.hopfield.memory import MOST_LOAD, corrupt, distinct, repeated
from reverie.engine.models.hopfield.settings import HopfieldSettings, RuleName
from reverie.engine.settings.kinds import overrides


def auto_settings(config: HopfieldSettings, auto: Collection[str], bits: Array) -> dict[str, Any]:
    units = bits.shape[1]
    require_memory(16 * units**2, f"A Hopfield net of {units:,} units")
    most = config.patterns
    if "model.patterns" in auto and len(distinct(bits)) > MOST_LOAD * units:
        most = max(2, min(10, units // 4), units // 25)
    patterns = torch.from_numpy(bits[distinct(bits, most)]) * 2 - 1
    noise = _bearable_noise(len(patterns) / units) if "model.noise" in auto else config.noise
    rule = config.rule
    if "model.rule" in auto:
        rule = "hebb" if overrides(config, "hebb", of="net_class") else _best_rule(patterns, config, min(noise, 0.2))
    return {"model.patterns": most, "model.noise": noise, "model.rule": rule}


def _bearable_noise(load: float) -> float:
    if load <= 0.05:
        return 0.2
    return 0.1 if load <= 0.2 else 0.05


def _best_rule(patterns: Tensor, config: HopfieldSettings, noise: float) -> RuleName:
    """The simplest rule that makes every pattern a minimum and recalls it exactly, or else the one that does best."""
    if len(patterns) > patterns.shape[1] / 2:
        return "gardner"
    random = Random([0], CPU, patterns.dtype)
    targets = repeated(Batch(patterns).spread(200).x)
    probes = corrupt(targets, noise, random)
    scores: dict[RuleName, tuple[float, float]] = {}
    for rule in ("hebb", "pseudo-inverse", "gardner"):
        net = finish(stored_by(rule, patterns, config, random))
        stable = float((~net.unhappy(patterns).any(1)).double().mean())
        exact = float((net.settle(probes.clone(), random) == targets).all(1).double().mean())
        if stable == 1 and exact >= 0.97:
            return rule
        scores[rule] = (stable, exact)
    return max(scores, key=scores.__getitem__)
