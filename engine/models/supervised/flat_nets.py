"""Many dense nets of one shape, each a row of weights: a posterior's samples, a committee, the points of a surface."""

import math
from collections.abc import Iterator, Mapping, Sequence

from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.models.dense import Layers, ending_in_linear, layer_shapes
from reverie.engine.optim.parameters import is_bias, unpack

ACTIVITIES = 1 << 20
"""The most that are held at a time."""


class FlatNets:
    """A row is laid out as `pack` lays out a `DenseNet`'s parameters."""

    def __init__(self, random: Random, sizes: Sequence[int], neuron: str) -> None:
        self._random = random
        self._neurons = ending_in_linear(neuron, sizes[1:-1])
        self.widest = max(sizes[1:])
        self.layout = dict(sorted(layer_shapes(sizes).items(), key=lambda item: is_bias(item[0])))
        self.count = sum(math.prod(shape) for shape in self.layout.values())

    def layers(self, w: Tensor, grad: Mapping[str, Tensor] | None = None) -> Layers:
        """The nets whose weights are views of w [nets, count]."""
        return Layers(self._random, self._neurons, unpack(w, self.layout), grad or {})

    def outputs(self, w: Tensor, x: Tensor) -> Iterator[tuple[slice, Tensor]]:
        """z [nets, rows, units] for the rows of x, a slice of the nets at a time."""
        rows = len(x) if isinstance(x, Tensor) else 1  # While a model is exported, x stands for any number of rows.
        size = max(1, ACTIVITIES // max(rows * self.widest, 1))
        for start in range(0, len(w), size):
            some = slice(start, start + size)
            yield some, self.layers(w[some])(x.expand(len(w[some]), *x.shape))
