"""A generative adversarial net whose two players are fully connected. The game is in adversarial.py.

On points and tables, two additions guard against mode collapse: `with_category` and `add_noise`.
"""

import dataclasses
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.models.base import PIECE, Phases, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.dense import DenseNet, Layers
from reverie.engine.models.density.columns import resolution
from reverie.engine.models.gan.adversarial import Adversarial
from reverie.engine.models.gan.settings import CollapseLessonSettings, GANSettings
from reverie.engine.optim.parameters import Parameters
from reverie.engine.settings import GradientSettings

_LEAST_NOISE = 0.02
_CLOUD = 512


class GAN(Adversarial[GANSettings]):
    schema = GANSettings

    def build(self) -> tuple[Parameters, Parameters]:
        features = self.coding.features
        hidden = self.config.hidden
        leaky = ["leaky"] * len(hidden)
        self.pixels = bool(self.coding.picture) and self.settings.data.normalize != "centre"
        self._neurons = [*leaky, "logistic" if self.pixels else "linear"]
        inputs = self.config.latent + self.config.categories
        self.generator = DenseNet(self, "generator", (inputs, *hidden, features), self._neurons)
        self.discriminator = DenseNet(self, "discriminator", (features + 1, *hidden[::-1], 1), [*leaky, "linear"])
        self.std = self.keep("spread", self.zeros(features))
        self.rounding = self.keep("rounding", self.zeros(features))
        self.noise = self.live("model.noise")
        self.damping = self.zeros(1)
        self.schedulers.append(self._schedule)
        return self.generator.parameters, self.discriminator.parameters

    def start(self, train: Batch) -> None:
        self.generator.start()
        self.discriminator.start()
        mean = train.x.mean(0)
        weights, bias = self.generator.weights[-1], self.generator.biases[-1]
        self.std.copy_(train.x.std(0, correction=0))
        # A cloud that starts over all the data opens outwards. A clump is chased about, and drawn out into a thread.
        noise = self.with_category(self.random.normal(1, _CLOUD, self.config.latent))
        z = self.generator.forward(noise).inputs[-1] @ weights
        scale = (0.5 if self.pixels else self.std) / z.std(1, keepdim=True)
        weights.mul_(scale)
        bias.copy_((mean.logit(0.01) if self.pixels else mean) - z.mean(1, keepdim=True) * scale)
        self.rounding.copy_(resolution(train))
        super().start(train)

    def with_category(self, z: Tensor) -> Tensor:
        """The generator's input: the noise, and a one-hot category that its later digits pick.

        A smooth map of Gaussian noise must leave a bridge of samples between any two modes, and the cheapest way to
        shorten a bridge is to starve a mode. Categories can part with no bridge.
        """
        count = self.config.categories
        chosen = (1000 * z[..., :1]).floor_().remainder_(count or 1)
        one_hot = torch.where(chosen == torch.arange(count, device=z.device), 2 * self.config.latent**0.5, 0.0)
        return torch.cat([z, one_hot], -1)

    def _schedule(self, progress: float) -> None:
        """Each row's gradient is scaled by its noise to this power, as light noise makes for steep gradients.

        So heavy noise leads at first, and shares the samples out among the modes. Light noise then sharpens them.
        """
        self.damping.fill_(1.2 - 0.8 * progress if self.is_noisy else 0)

    @property
    def is_noisy(self) -> bool:
        return bool(self.config.noise)

    def add_noise(self, x: Tensor, level: Tensor) -> Tensor:
        """Rows as the discriminator sees them: with noise, and then its `level`, from 0 for the most to 1.

        Under heavy noise real and generated rows overlap, so a neglected mode pulls on the generator from afar.
        Under light noise the detail shows. Some always stays on a category or a rounded column, or its exact values
        alone would give real rows away.
        """
        if not self.is_noisy:
            return pad(x, (0, 1))
        std = (self.noise * _LEAST_NOISE**level * self.std).maximum(self.rounding / 4)
        return torch.cat([x.addcmul(self.random.normal(*x.shape), std), 4 * level - 2], -1)

    def learn(self, batch: Batch) -> Phases:
        generator, discriminator = self.generator, self.discriminator
        rows = batch.x.shape[1]
        fake = generator.forward(self.with_category(self.random.normal(1, rows, self.config.latent)))
        level = self.random.uniform(1, rows, 1)
        shown = self.add_noise(torch.cat([batch.x, fake.output], 1), level.repeat(1, 2, 1))
        yield "generate"
        judged = discriminator.forward(shown)
        discriminator.backward(judged, self.discriminator_grad(judged.output, batch.weight))
        self.discriminator_optimizer.step()
        yield "discriminator's turn"
        judged = discriminator.forward(shown[:, rows:])
        grad = discriminator.backward(judged, self.generator_grad(judged.output), to_input=True, learn=False)
        grad = grad[..., :-1] * _LEAST_NOISE ** (level * self.damping)
        generator.backward(fake, generator.neurons[-1].activation.backward(grad, fake.output))
        self.update_generator()
        yield "generator's turn"

    def generate(self, z: Tensor) -> Tensor:
        net = Layers(self.random, self._neurons, self.average, {})
        return torch.cat([net(self.with_category(piece[None]))[0] for piece in z.split(PIECE)])

    def field(self) -> Tensor:
        shown = pad(self.plane.grid, (0, 1), value=0.5 if self.is_noisy else 0)
        real = self.discriminator(shown[None])[0].sigmoid()
        return torch.cat([real, 1 - real], 1)


class CollapseLesson(GAN):
    """First a generator that outruns its discriminator, with no noise. Then new nets, with the settings as given."""

    schema = CollapseLessonSettings

    def stages(self) -> Sequence[Stage]:
        (stage,) = super().stages()
        return [
            dataclasses.replace(stage, name="collapse"),
            dataclasses.replace(stage, name="cure", begin=self._start_again),
        ]

    def discriminator_settings(self, train: GradientSettings) -> GradientSettings:
        train = super().discriminator_settings(train)
        return train if self.stage else dataclasses.replace(train, learning_rate=train.learning_rate / 20)

    @property
    def is_noisy(self) -> bool:
        return bool(self.stage and self.config.noise)

    def _start_again(self) -> None:
        for name, tensor in self.state.items():
            if name != "random":
                tensor.zero_()
        self.start(self.data["train"])
