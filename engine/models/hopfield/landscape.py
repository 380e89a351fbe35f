"""Views of a Hopfield net's energy landscape: how wide its basins are, and what lies between two memories."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.models.batch import to_array
from reverie.engine.models.hopfield.minima import identify
from reverie.engine.models.showing import TILES
from reverie.engine.views import Bars, Curve, Line, Text, View

if TYPE_CHECKING:
    from reverie.engine.models.hopfield.hopfield import HopfieldNet
    from reverie.engine.models.hopfield.memory import PatternMemory

_STARTS = 300
_STREAM = 11
_ENDINGS = ("memory", "inverse", "mixture")


def basins(model: PatternMemory, net: HopfieldNet) -> Bars:
    """Where pure noise settles. The starts are the same for every net, so that two can be compared."""
    random = Random(model.random.seeds, model.device, model.dtype, _STREAM)
    s = net.settle(random.uniform(_STARTS, model.units).round_() * 2 - 1, random)
    kinds = Counter(minimum.kind for minimum in identify(s, net.unhappy(s), model.patterns, model.names()))
    counts = [kinds[kind] for kind in _ENDINGS]
    shares = np.array([*counts, _STARTS - sum(counts)]) / _STARTS
    return Bars((*_ENDINGS, "other"), shares, value_label="share of random starts", high=1)


def by_hebb(model: PatternMemory, patterns: Tensor) -> HopfieldNet:
    """The net that Hebb's rule makes of these patterns, whatever the run's own rule."""
    net = model.rule.net_on(torch.zeros_like(model.rule.matrix))
    net.hebb(patterns, 1.0, model.config.biases)
    return net


def between(model: PatternMemory) -> View:
    """The energy on the way from one to the other of the two patterns that are most alike."""
    patterns = model.patterns[:TILES]
    if len(patterns) < 2:
        return Text("It takes two patterns.")
    overlaps = (patterns @ patterns.T).fill_diagonal_(-torch.inf)
    first, second = divmod(int(overlaps.argmax()), len(patterns))
    path = _lowest_path(model.net, patterns[first], patterns[second])
    energies = to_array(model.net.energy(path))
    line = Line("", np.arange(len(path)), energies)
    return Curve((line,), "units flipped", y_label="energy")


def _lowest_path(net: HopfieldNet, start: Tensor, end: Tensor) -> Tensor:
    """States [flips + 1, N]. Of the units that still differ from the end, the cheapest to flip always goes next."""
    path = [start]
    for _ in range(int((start != end).sum())):
        s = path[-1].clone()
        costs = (s * net.inputs(s[None])[0]).masked_fill_(s == end, torch.inf)
        s[costs.argmin()] *= -1
        path.append(s)
    return torch.stack(path)
