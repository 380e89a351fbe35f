"""Many dense nets of one shape, each a row of weights: a posterior's samples, a committee, the points of a surface."""

import math
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.models.dense import Layers, layer_shapes
from reverie.engine.optim.parameters import is_bias, unpack

_ACTIVITIES = 1 << 20
"""Held at a time."""


class FlatNets:
    """A row is laid out as `pack` lays out a `DenseNet`'s parameters."""

    def __init__(self, random: Random, sizes: Sequence[int], neuron: str) -> None:
        self._random, self._widest = random, max(sizes[1:])
        self._neurons = [neuron] * (len(sizes) - 2) + ["linear"]
        self.layout = dict(sorted(layer_shapes(sizes).items(), key=lambda item: is_bias(item[0])))
        self.count = sum(math.prod(shape) for shape in self.layout.values())

    def layers(self, w: Tensor, gradient: Mapping[str, Tensor] | None = None) -> Layers:
        """Over the rows of w [nets, count], as they change."""
        return Layers(self._random, self._neurons, unpack(w, self.layout), gradient or {})

    def outputs(self, w: Tensor, x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """z [nets, rows, units] for the rows of x, a slice of the nets at a time."""
        size = max(1, _ACTIVITIES // max(len(x) * self._widest, 1))
        for start in range(0, len(w), size):
            some = slice(start, start + size)
            yield some, self.layers(w[some])(x.expand(len(w[some]), *x.shape))
