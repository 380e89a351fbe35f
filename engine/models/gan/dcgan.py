"""The deep convolutional GAN (Radford, Metz and Chintala 2016). The game is in adversarial.py.

The generator doubles a small map with each transposed convolution, and the discriminator halves a picture
with each strided one, so neither pools. The generator's hidden layers are batch-normalised and rectified, and the
discriminator's are leaky. The discriminator is not normalised, so it judges each picture alone.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.backend.activations import leaky_relu, relu, sigmoid
from reverie.engine.backend.convolutions import as_maps, as_rows, conv_grad_weight, strided_conv, transposed_conv
from reverie.engine.backend.linear import grad_input, grad_weight, linear
from reverie.engine.models.base import Phases
from reverie.engine.models.batch import Batch
from reverie.engine.models.gan.adversarial import Adversarial
from reverie.engine.models.gan.settings import DCGANSettings
from reverie.engine.optim.parameters import Parameters, is_bias

Weights = Mapping[str, Tensor]
Moments = dict[int, tuple[Tensor, Tensor]]
"""The mean and the variance of each feature map, by level."""
_FILTER = (4, 4)
_SMALLEST_MAP = 7
_REFERENCE = 128
_EPSILON = 1e-5


class Level(NamedTuple):
    """What one of the generator's levels leaves for the backward pass."""

    number: int
    h: Tensor
    y: Tensor
    """h, normalised and rectified."""
    mean: Tensor
    scale: Tensor
    """One over the standard deviation."""


class DCGAN(Adversarial[DCGANSettings]):
    schema = DCGANSettings

    def build(self) -> tuple[Parameters, Parameters]:
        assert self.coding.picture
        self.height, self.width, self.colours = (*self.coding.picture, 1)[:3]
        self.levels = max(1, math.ceil(math.log2(max(self.height, self.width) / _SMALLEST_MAP)))
        maps = [self.colours, *(self.config.channels * 2 ** min(level, 3) for level in range(self.levels))]
        self.top = (math.ceil(self.height / 2**self.levels), math.ceil(self.width / 2**self.levels), maps[-1])
        """The height, width and channels of the smallest map."""
        generator: dict[str, tuple[int, ...]] = {"project.weights": (self.config.latent, math.prod(self.top))}
        discriminator: dict[str, tuple[int, ...]] = {"judge.weights": (math.prod(self.top), 1), "judge.bias": (1,)}
        for level in range(1, self.levels + 1):
            filters = (maps[level], maps[level - 1], *_FILTER)
            generator |= {f"up{level}.weights": filters, f"norm{level}.gain": (maps[level], 1)}
            generator[f"norm{level}.bias"] = (maps[level],)
            discriminator |= {f"down{level}.weights": filters, f"down{level}.bias": (maps[level],)}
        generator["output.bias"] = (self.colours,)
        return Parameters(self, "generator", generator), Parameters(self, "discriminator", discriminator)

    def start(self, train: Batch) -> None:
        for key, values in (self.g.values | self.d.values).items():
            if key.endswith("gain"):
                values.fill_(1)
            elif not is_bias(key):
                values.copy_(0.05 * self.random.normal(*values.shape))
        self.g["output.bias"].copy_(train.x.view(-1, self.colours).mean(0).logit(0.01))
        super().start(train)

    def generator(self, w: Weights, z: Tensor, moments: Moments | None = None) -> tuple[Tensor, list[Level]]:
        """Rows from noise [rows, latent]. Each level is normalised by its `moments`, or else by these rows' own."""
        h = as_maps(linear(z[None], w["project.weights"]), self.top)  # [rows, channels, height, width]
        levels = []
        for n in range(self.levels, 0, -1):
            gain, bias = w[f"norm{n}.gain"][0, :, 0], w[f"norm{n}.bias"][0]
            mean, variance = moments[n] if moments else (None, None)
            y, mean, scale = torch.native_batch_norm(h, gain, bias, mean, variance, not moments, 0.0, _EPSILON)
            levels.append(Level(n, h, y.relu_(), mean, scale))
            h = transposed_conv(y, w[f"up{n}.weights"][0])
        pictures = h[:, :, : self.height, : self.width].permute(0, 2, 3, 1)
        return (pictures + w["output.bias"][0]).sigmoid_().flatten(1), levels

    def generator_backward(self, z: Tensor, fake: Tensor, levels: Sequence[Level], grad: Tensor) -> None:
        """Fill the generator's gradient, from the `grad` at the `fake` rows that it made."""
        w = self.g.values
        grad = sigmoid.backward(grad, fake)
        torch.sum(grad.sum(0).view(-1, self.colours), 0, out=self.g.grad["output.bias"][0])
        grad = self._padded(grad)
        for n, h, y, mean, scale in reversed(levels):
            conv_grad_weight(grad, y, self.g.grad[f"up{n}.weights"][0])
            grad = relu.backward(strided_conv(grad, w[f"up{n}.weights"][0]), y)
            grad, gains, biases = torch.ops.aten.native_batch_norm_backward.default(
                grad, h, w[f"norm{n}.gain"][0, :, 0], None, None, mean, scale, True, _EPSILON, [True] * 3
            )
            self.g.grad[f"norm{n}.gain"].copy_(gains[:, None])
            self.g.grad[f"norm{n}.bias"].copy_(biases)
        grad_weight(z[None], as_rows(grad), self.g.grad["project.weights"])

    def discriminator(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Its total input for each row, as [1, rows, 1], and the maps of each level from the picture's on."""
        w = self.d.values
        maps = [self._padded(2 * x - 1)]
        for n in range(1, self.levels + 1):
            maps.append(strided_conv(maps[-1], w[f"down{n}.weights"][0], w[f"down{n}.bias"][0], leaky_relu))
        return linear(as_rows(maps[-1]), w["judge.weights"], w["judge.bias"][None]), maps

    def discriminator_backward(self, maps: Sequence[Tensor], grad: Tensor, *, learn: bool) -> Tensor:
        """To `learn`, fill the discriminator's gradient. Otherwise return the gradient at the rows that it judged."""
        w = self.d.values
        top = as_rows(maps[-1])
        if learn:
            grad_weight(top, grad, self.d.grad["judge.weights"], sums=self.d.grad["judge.bias"][None])
        grad = as_maps(grad_input(grad, w["judge.weights"], leaky_relu, top, None), self.top)
        for n in range(self.levels, 0, -1):
            if learn:
                conv_grad_weight(maps[n - 1], grad, self.d.grad[f"down{n}.weights"][0], self.d.grad[f"down{n}.bias"][0])
            if n > 1:
                grad = leaky_relu.backward(transposed_conv(grad, w[f"down{n}.weights"][0]), maps[n - 1])
        if learn:
            return grad
        return 2 * as_rows(transposed_conv(grad, w["down1.weights"][0])[:, :, : self.height, : self.width])[0]

    def learn(self, batch: Batch) -> Phases:
        z = self.random.normal(batch.x.shape[1], self.config.latent)
        fake, levels = self.generator(self.g.values, z)
        yield "generate"
        a, maps = self.discriminator(torch.cat([batch.x[0], fake]))
        self.discriminator_backward(maps, self.discriminator_grad(a, batch.weight), learn=True)
        self.discriminator_optimizer.step()
        yield "discriminator's turn"
        a, maps = self.discriminator(fake)
        grad = self.discriminator_backward(maps, self.generator_grad(a), learn=False)
        self.generator_backward(z, fake, levels, grad)
        self.update_generator()
        yield "generator's turn"

    def generate(self, z: Tensor) -> Tensor:
        """Fixed noise sets the normalisation, so a sample does not depend on those drawn with it."""
        fixed, levels = self.generator(self.average, self.fixed_noise[:_REFERENCE])
        if len(z) <= _REFERENCE and torch.equal(z, self.fixed_noise[: len(z)]):
            return fixed[: len(z)]
        moments = {level.number: (level.mean, level.scale**-2 - _EPSILON) for level in levels}
        rows = z.new_empty(len(z), fixed.shape[1])
        for noise, into in zip(z.split(_REFERENCE), rows.split(_REFERENCE), strict=True):
            into.copy_(self.generator(self.average, noise, moments)[0])
        return rows

    def _padded(self, rows: Tensor) -> Tensor:
        """As maps, filled out to a size that halves evenly."""
        maps = as_maps(rows, (self.height, self.width, self.colours))
        margins = (0, self.top[1] * 2**self.levels - self.width, 0, self.top[0] * 2**self.levels - self.height)
        return pad(maps, margins) if any(margins) else maps

    def work(self) -> float:
        return 4 * self.batch_size * self.coding.features * self.config.channels**2
