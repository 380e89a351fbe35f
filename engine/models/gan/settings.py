"""Settings of the generative adversarial nets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from reverie.engine.errors import InputError
from reverie.engine.models.auto_length import auto_length
from reverie.engine.settings import GradientSettings, ModelSettings, Settings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset

_WIDEST = 1_000_000


@dataclass(frozen=True)
class AdversarialSettings(ModelSettings):
    train_schema = GradientSettings

    latent: int = setting(16, "Random numbers that the generator is given", low=1, high=10_000, auto=True)
    loss: Literal["non-saturating", "minimax"] = setting(
        "non-saturating", "The generator raises log D(G(z)), or lowers log(1 − D(G(z)))"
    )
    discriminator_rate: float = setting(
        1.0, "Its learning rate, as a multiple of the generator's", above=0, high=1000, live=True
    )
    averaging: float = setting(
        0.99, "Samples come from a running average of the generator, which keeps this share a step", low=0, below=1
    )


@dataclass(frozen=True)
class GANSettings(AdversarialSettings):
    kind = "gan"
    implementation = ".gan:GAN"

    hidden: tuple[int, ...] = setting(
        (64, 64, 64), "Units in each hidden layer of both nets", low=1, high=_WIDEST, auto=True
    )
    categories: int = setting(0, "The generator is also given one of this many at random", low=0, high=256, auto=True)
    noise: float = setting(
        1.0, "The most noise on what the discriminator sees, in each column's std", low=0, live=True, auto=True
    )

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        wide = data.encoding.features > 64
        return auto_length(settings, len(data.train), batch_size=128, steps=3000 if wide else 6000, validations=20) | {
            "model.hidden": (128, 256) if wide else (64, 64, 64),
            "model.latent": 64 if wide else max(16, data.encoding.features),
            "model.categories": 0 if wide else 128,
            "model.noise": 0.0 if data.encoding.picture else 1.0,
        }


@dataclass(frozen=True)
class CollapseLessonSettings(GANSettings):
    kind = "mode-collapse-lesson"
    implementation = ".gan:CollapseLesson"


@dataclass(frozen=True)
class DCGANSettings(AdversarialSettings):
    kind = "dcgan"
    implementation = ".dcgan:DCGAN"

    channels: int = setting(16, "Feature maps next to the picture; each halving doubles them", low=1, high=1024)

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        if not data.encoding.picture:
            raise InputError(
                "dcgan needs pictures. If each row is one, give its shape, such as --set data.picture=[28,28]. "
                "For a table, use gan."
            )
        if data.train.x.min() < 0 or data.train.x.max() > 1:
            raise InputError("dcgan draws pixels between black and white, so leave data.normalize at standard.")
        return auto_length(settings, len(data.train), batch_size=64, steps=3000, validations=10) | {"model.latent": 32}
