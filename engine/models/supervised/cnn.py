"""The convolutional net (LeCun et al. 1998): feature detectors replicated across the picture, then pooled."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend import regularisers
from reverie.engine.backend.convolutions import (
    as_maps,
    as_rows,
    convolve,
    convolve_and_pool,
    convolve_and_pool_backward,
    pool_like,
)
from reverie.engine.errors import InputError
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.dense import NEURONS, Layers, Pass, layer_shapes
from reverie.engine.models.showing import TILES
from reverie.engine.models.supervised.network import Network
from reverie.engine.models.supervised.settings import CNNSettings
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.optim.parameters import Parameters
from reverie.engine.views import Tiles

_aten = torch.ops.aten
_ACTIVITIES = 1 << 23
"""Of the first layer, held at a time."""


@dataclass
class ConvPass:
    inputs: list[Tensor]
    """For each convolution, [rows, channels, height, width], with the channels of a pixel adjacent in memory."""
    winners: list[Tensor | None]
    """Where each pool's maximum was."""
    outputs: list[Tensor]
    mask: Tensor | None
    dense: Pass

    @property
    def output(self) -> Tensor:
        return self.dense.output


class ConvNet:
    """Each layer convolves, pools and then applies its neuron, which is the cheaper order. Dense layers follow."""

    def __init__(self, model: "CNN") -> None:
        config = self.config = model.config
        self.random = model.random
        height, width, *colours = model.picture
        self.picture = (height, width, math.prod(colours))
        self.padding = config.kernel // 2 if config.padding else 0
        shapes: dict[str, tuple[int, ...]] = {}
        for layer, (inputs, units) in enumerate(
            zip((self.picture[2], *config.channels), config.channels, strict=False)
        ):
            shapes[f"conv{layer + 1}.weights"] = (units, inputs, config.kernel, config.kernel)
            shapes[f"conv{layer + 1}.bias"] = (units,)
        features = config.channels[-1] * config.last_side(height) * config.last_side(width)
        if not features:
            raise InputError(
                f"Pictures of {height}x{width} are too small for {len(config.channels)} layers of {config.kernel}x"
                f"{config.kernel} kernels. Set model.padding=true, a smaller model.kernel or fewer model.channels."
            )
        sizes = (features, *config.hidden, model.output.units)
        self.parameters = p = Parameters(model, "", shapes | layer_shapes(sizes))
        self.dense = Layers(self.random, [config.neuron] * len(config.hidden) + ["linear"], p.values, p.grad)
        self.neuron = NEURONS[config.neuron]
        self.kernels = self._convolutions(p.values)

    def start(self) -> None:
        for kernel, _ in self.kernels:
            kernel.copy_(self.random.normal(*kernel.shape) * (self.neuron.gain / math.sqrt(kernel[0].numel())))
        self.dense.start()

    def forward(
        self, x: Tensor, dropout: Tensor | None = None, noise: Tensor | None = None, *, sample: bool = True
    ) -> ConvPass:
        """Noise and dropout apply from the last pooling on: shared weights leave little to overfit before that."""
        inputs, winners, outputs = [], [], []
        x = as_maps(x, self.picture)
        for kernel, bias in self.kernels:
            inputs.append(x)
            x, where = convolve_and_pool(x, kernel, bias, self.padding, self.config.pool, self.config.pooling)
            winners.append(where)
            outputs.append(x := self.neuron.activation(x))
            if self.neuron.fire:
                x = self.neuron.fire(x, self.random if sample else None)
        x, mask = as_rows(x), None
        if noise is not None:
            x = regularisers.add_noise(x, noise, self.random)
        if dropout is not None:
            x, mask = regularisers.dropout(x, dropout, self.random)
        return ConvPass(inputs, winners, outputs, mask, self.dense.forward(x, dropout, noise, sample=sample))

    def backward(self, done: ConvPass, grad: Tensor) -> None:
        grad = self.dense.backward(done.dense, grad, to_input=True)
        grad = grad if done.mask is None else grad.mul_(done.mask)
        grad = grad.view(done.outputs[-1].permute(0, 2, 3, 1).shape).permute(0, 3, 1, 2)
        for layer, (kernel_gradient, bias_gradient) in reversed([*enumerate(self._convolutions(self.parameters.grad))]):
            grad, shared, summed = self._before_pooling(
                done, layer, self.neuron.activation.backward(grad, done.outputs[layer])
            )
            kernel_gradient.copy_(shared)
            bias_gradient.copy_(summed)

    def _before_pooling(self, done: ConvPass, layer: int, grad: Tensor) -> tuple[Any, Tensor, Tensor]:
        """The slope at a layer's input, and the gradients of its kernel and its bias.

        A shared weight's gradient is the sum of its gradients at every place that it is used.
        """
        x, kernel = done.inputs[layer], self.kernels[layer][0]
        return convolve_and_pool_backward(
            grad, done.winners[layer], x, kernel, self.padding, self.config.pool, to_input=layer > 0
        )

    def tangent(self, done: ConvPass, direction: Mapping[str, Tensor]) -> Tensor:
        dx = None
        for layer, (dw, db) in enumerate(self._convolutions(direction)):
            dz = convolve(done.inputs[layer], dw, db, self.padding)
            if dx is not None:
                dz += convolve(dx, self.kernels[layer][0], None, self.padding)
            dz = pool_like(dz, done.winners[layer], self.config.pool)
            dx = self.neuron.activation.backward(dz, done.outputs[layer])
        assert dx is not None
        return self.dense.tangent(done.dense, direction, as_rows(dx))

    def __call__(self, x: Tensor) -> Tensor:
        return self.forward(x, sample=False).output

    def _convolutions(self, tensors: Mapping[str, Tensor]) -> list[tuple[Tensor, Tensor]]:
        layers = range(1, len(self.config.channels) + 1)
        return [(tensors[f"conv{layer}.weights"][0], tensors[f"conv{layer}.bias"][0]) for layer in layers]


class CNN(Network[CNNSettings]):
    schema = CNNSettings
    stackable = False
    net: ConvNet

    @property
    def picture(self) -> tuple[int, ...]:
        if not self.coding.picture:
            raise InputError(
                "A cnn needs pictures, left undecorrelated. If each row is a picture, give its size, as in "
                "--set data.picture=[28,28]. For a table, use mlp."
            )
        return self.coding.picture

    def build(self) -> ConvNet:
        self.piece = max(1, min(256, _ACTIVITIES // (math.prod(self.picture[:2]) * self.config.channels[0])))
        return ConvNet(self)

    def disturb(self, x: Tensor) -> Tensor:
        """Each picture is also moved by up to `shift` pixels each way, its edges drawn out to fill the gap."""
        if shift := self.config.shift:
            (height, width, colours), rows = self.net.picture, x.shape[1]
            moves = self.random.integers(2 * shift + 1, 2, rows, 1) - shift
            down, across = (
                (torch.arange(size, device=x.device) + move).clamp_(0, size - 1)
                for size, move in zip((height, width), moves, strict=True)
            )
            pixels = (down[:, :, None] * width + across[:, None]).view(rows, -1, 1)
            x = x.view(rows, -1, colours).gather(1, pixels.expand(-1, -1, colours)).view(x.shape)
        return super().disturb(x)

    def work(self) -> float:
        return super().work() * 20  # Each kernel is used at many places.

    def encode(self, x: Tensor) -> Tensor:
        """The activities that feed the output layer."""
        passes = (self.net.forward(rows[None], sample=False) for rows in x.split(self.piece))
        return torch.cat([done.dense.inputs[-1][0] for done in passes])

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        """A feature map counts as one unit, as active as its most active place."""
        done = self.net.forward(x[None], sample=False)
        maps = {f"conv{layer}": y.amax((2, 3)) for layer, y in enumerate(done.outputs, 1)}
        return maps | {f"layer{layer}": y[0] for layer, y in enumerate(done.dense.outputs[:-1], 1)}

    def own_views(self, gallery: PredictionViews) -> Sequence[Showing]:
        maps = [
            Showing(
                f"maps{layer + 1}",
                partial(self._maps, layer),
                caption=f"Where each detector of layer {layer + 1} responds, for one picture after another.",
            )
            for layer in range(len(self.config.channels))
        ]
        filters = Showing("filters", self._filters, caption="The first layer's kernels. Each slides over the picture.")
        return [maps[0], filters, *maps[1:], *super().own_views(gallery)]

    def _filters(self) -> Tiles:
        kernels = _scaled(self.net.kernels[0][0][:TILES]).permute(0, 2, 3, 1)
        return Tiles(to_array(kernels.squeeze(3)), signed=True)

    def _maps(self, layer: int) -> Tiles:
        pictures = self.examples.x[: -(-TILES // self.config.channels[layer])]
        x = self.net.forward(pictures[None], sample=False).inputs[layer]
        z = convolve(x, *self.net.kernels[layer], self.net.padding)
        return Tiles(to_array(_scaled(z.flatten(0, 1)[:TILES])), signed=True)


def _scaled(tiles: Tensor) -> Tensor:
    return tiles / tiles.abs().amax(tuple(range(1, tiles.dim())), keepdim=True).clamp(min=1e-12)
