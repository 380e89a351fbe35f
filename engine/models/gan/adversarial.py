"""The game that every GAN plays (Goodfellow and others 2014). The generator G turns noise z into a row, and the
discriminator D gives the probability that a row is real:

    min_G max_D  E_data log D(x) + E_z log(1 - D(G(z)))

Below, `a` [1, rows, 1] is the discriminator's total input, so D = σ(a). The nets are in gan.py and dcgan.py.
"""

import dataclasses
from abc import abstractmethod
from collections.abc import Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.nn.functional import pad

from reverie.engine.backend.losses import logistic_cross_entropy, mean_loss
from reverie.engine.models.base import Phases, Setup, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.density.seeds import noise_std
from reverie.engine.models.gan.implicit import ImplicitModel
from reverie.engine.models.gan.settings import AdversarialSettings
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Parameters
from reverie.engine.settings import GradientSettings

S = TypeVar("S", bound=AdversarialSettings)


class Adversarial(ImplicitModel[S]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.g, self.d = self.build()
        self.generator_optimizer = Optimizer(self.g)
        self.discriminator_optimizer = Optimizer(self.d, self.discriminator_settings)
        self.flat_average = self.g.buffer("average")
        self.average = self.g.split(self.flat_average)
        self.losses = {name: self.keep(name, self.zeros(1)) for name in ("discriminator_loss", "generator_loss")}

    @abstractmethod
    def build(self) -> tuple[Parameters, Parameters]:
        """Make the generator and the discriminator, and return their parameters."""

    def start(self, train: Batch) -> None:
        self.flat_average.copy_(self.g.flat)

    def discriminator_loss(self, a: Tensor, is_real: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's E, and ∂E/∂a. E is -log D for a real row, and -log(1 - D) for a generated one."""
        return logistic_cross_entropy(a, is_real)

    def generator_loss(self, a: Tensor) -> tuple[Tensor, Tensor]:
        """E = -log D. The game's own log(1 - D) has almost no gradient while the discriminator is winning."""
        if self.config.loss == "minimax":
            losses, grad = logistic_cross_entropy(a, torch.zeros_like(a))
            return -losses, -grad
        return logistic_cross_entropy(a, torch.ones_like(a))

    def discriminator_grad(self, a: Tensor, weight: Tensor | None) -> Tensor:
        """The gradient of its mean loss, for real rows of this `weight` followed by as many generated ones."""
        rows = a.shape[1] // 2
        is_real = torch.zeros_like(a)
        is_real[:, :rows] = 1
        weight = None if weight is None else pad(weight, (0, rows), value=1)
        return mean_loss(*self.discriminator_loss(a, is_real), weight, self.losses["discriminator_loss"], rows)

    def generator_grad(self, a: Tensor) -> Tensor:
        return mean_loss(*self.generator_loss(a), None, self.losses["generator_loss"])

    def update_generator(self) -> None:
        """The two nets circle each other, so samples come from an average of the generator's weights."""
        self.generator_optimizer.step()
        self.flat_average.lerp_(self.g.flat, 1 - self.config.averaging)

    @abstractmethod
    def learn(self, batch: Batch) -> Phases: ...

    def discriminator_settings(self, train: GradientSettings) -> GradientSettings:
        return dataclasses.replace(train, learning_rate=train.learning_rate * self.config.discriminator_rate)

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn, batch_size=self.batch_size, tallies=self.losses, monitor=self.monitor, objective="distance"
            )
        ]

    def sample(self, count: int, temperature: float = 1.0) -> Tensor:
        """`temperature` scales the variance of the generator's noise."""
        return self.generate(self.random.normal(count, self.config.latent) * noise_std(temperature))

    def export(self) -> dict[str, Tensor]:
        averaged = {f"generator.{key}": v[0].flatten() if "bias" in key else v[0] for key, v in self.average.items()}
        return super().export() | averaged
