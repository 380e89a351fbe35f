"""The convolutional net (LeCun et al. 1998; lecture 5): feature detectors replicated across the picture, then pooled.

    forward     y = f(pool(x ∗ W + b))      for each convolutional layer, and then an MLP's dense layers
    backward    ∂E/∂W = Σ x ∂E/∂z           summed over every place where W is used

Applying f after pooling is cheaper than before it, and with max pooling the result is the same.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor

from reverie.engine.backend.convolutions import (
    as_maps,
    as_rows,
    convolve,
    convolve_and_pool,
    convolve_and_pool_backward,
    pool_like,
    shifted,
)
from reverie.engine.backend.linear import through
from reverie.engine.errors import InputError
from reverie.engine.models.base import Showing
from reverie.engine.models.dense import NEURONS, Layers, Pass, ending_in_linear, layer_shapes
from reverie.engine.models.supervised import net_views
from reverie.engine.models.supervised.backprop import hidden_activities
from reverie.engine.models.supervised.mlp import MLP
from reverie.engine.models.supervised.settings import CNNSettings
from reverie.engine.optim.parameters import Parameters

_ACTIVITIES = 1 << 23
"""The most activities of the first layer that are held at a time."""


class Maps(NamedTuple):
    """A convolutional layer's input and output [rows, channels, height, width], and where each pool's maximum was."""

    x: Tensor
    y: Tensor
    winners: Tensor | None


@dataclass
class ConvPass(Pass):
    maps: list[Maps]
    maps_mask: Tensor | None
    """What dropout multiplied the last maps by."""


class CNN(MLP[CNNSettings]):
    schema = CNNSettings
    stackable = False

    # Parameters.

    def build(self) -> None:
        config = self.config
        if not self.coding.picture:
            raise InputError(
                "A cnn needs pictures, left undecorrelated. If each row is a picture, give its size, as in "
                "--set data.picture=[28,28]. For a table, use mlp."
            )
        height, width, *colours = self.coding.picture
        self.picture = (height, width, math.prod(colours))
        features = config.channels[-1] * config.last_side(height) * config.last_side(width)
        if not features:
            raise InputError(
                f"Pictures of {height}x{width} are too small for {len(config.channels)} layers of {config.kernel}x"
                f"{config.kernel} kernels. Set model.padding=true, a smaller model.kernel or fewer model.channels."
            )
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (inputs, units) in enumerate(pairwise((self.picture[2], *config.channels)), 1):
            shapes[f"conv{layer}.weights"] = (units, inputs, config.kernel, config.kernel)
            shapes[f"conv{layer}.bias"] = (units,)
        self.params = Parameters(self, "", shapes | layer_shapes((features, *config.hidden, self.output.units)))
        self.filters = self._by_layer(self.params.values)
        self.filter_grads = self._by_layer(self.params.grad)
        self.neuron = NEURONS[config.neuron]
        neurons = ending_in_linear(config.neuron, config.hidden)
        self.net = Layers(self.random, neurons, self.params.values, self.params.grad)
        self.piece = max(1, min(256, _ACTIVITIES // (height * width * config.channels[0])))

    def initialise(self) -> None:
        for W, _ in self.filters:
            W.copy_(self.random.normal(*W.shape) * (self.neuron.gain / math.sqrt(W[0].numel())))
        self.net.start()

    def _by_layer(self, tensors: Mapping[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
        layers = range(1, len(self.config.channels) + 1)
        return [(tensors[f"conv{layer}.weights"][0], tensors[f"conv{layer}.bias"][0]) for layer in layers]

    # Equations. The loss and the step are the MLP's.

    def forward(self, x: Tensor, *, training: bool = False) -> ConvPass:
        config = self.config
        maps = []
        x = as_maps(x, self.picture)
        for W, b in self.filters:
            z, winners = convolve_and_pool(x, W, b, config.border, config.pool, config.pooling)
            y = self.neuron.activation(z)
            maps.append(Maps(x, y, winners))
            x = self.neuron.fire(y, self.random if training else None) if self.neuron.fire else y
        x = as_rows(x)
        mask = None
        if training:  # Only from here on, since shared weights leave little to overfit.
            x, mask = self.net.regularise(x, self.noise("dropout"), self.noise("activity_noise"))
        return ConvPass(**vars(super().forward(x, training=training)), maps=maps, maps_mask=mask)

    def backward(self, activities: ConvPass, grad: Tensor) -> None:  # type: ignore[override]
        grad = self.net.backward(activities, grad, to_input=True)
        if activities.maps_mask is not None:
            grad *= activities.maps_mask
        _, channels, height, width = activities.maps[-1].y.shape
        grad_y: Tensor | None = as_maps(grad, (height, width, channels))
        for layer in reversed(range(len(self.filters))):
            assert grad_y is not None
            x, y, winners = activities.maps[layer]
            grad_z = through(self.neuron.activation, grad_y, y)  # f′(z) ∂E/∂y
            grad_y, grad_W, grad_b = convolve_and_pool_backward(
                grad_z, winners, x, self.filters[layer][0], self.config.border, self.config.pool, to_input=layer > 0
            )
            self.filter_grads[layer][0].copy_(grad_W)
            self.filter_grads[layer][1].copy_(grad_b)

    def tangent(self, activities: ConvPass, direction: Mapping[str, Tensor]) -> Tensor:  # type: ignore[override]
        dx = None
        for maps, (W, _), (dW, db) in zip(activities.maps, self.filters, self._by_layer(direction), strict=True):
            dz = convolve(maps.x, dW, db, self.config.border)
            if dx is not None:
                dz += convolve(dx, W, None, self.config.border)
            dx = self.neuron.activation.backward(pool_like(dz, maps.winners, self.config.pool), maps.y)
        assert dx is not None
        return self.net.tangent(activities, direction, as_rows(dx))

    def augment(self, x: Tensor) -> Tensor:
        """Each picture is also moved by up to `shift` pixels each way. Its edges are drawn out into the space left."""
        if shift := self.config.shift:
            x = shifted(x, self.picture, self.random.integers(2 * shift + 1, 2, x.shape[1]), shift)
        return super().augment(x)

    def work(self) -> float:
        return super().work() * 20  # Each filter is used at many places.

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        """A feature map counts as one unit, as active as its most active place."""
        activities = self.forward(x[None])
        peaks = {f"conv{layer}": maps.y.amax((2, 3)) for layer, maps in enumerate(activities.maps, 1)}
        return peaks | hidden_activities(activities)

    def views(self) -> Sequence[Showing]:
        return net_views.of_cnn(self)
