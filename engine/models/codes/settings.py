"""Settings of the models that find codes, and of the generators."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from reverie.engine.errors import InputError
from reverie.engine.settings import GradientSettings, ModelSettings, Settings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset

_WIDEST = 1_000_000


def _code_size(data: Dataset) -> int:
    """Few enough numbers that they cannot simply copy a row."""
    features = data.encoding.features
    return max(1, min(features - 1, len(data.train) - 2, max(2, features // 4), 30))


def _length(settings: Settings, data: Dataset, batch_size: int, steps: int, validations: int) -> dict[str, Any]:
    """About this many steps, however many rows there are."""
    if "train.batch_size" not in settings.auto:
        batch_size = settings.values()["train.batch_size"]
    epochs = math.ceil(steps / math.ceil(len(data.train) / batch_size))
    if "train.epochs" not in settings.auto:
        epochs = settings.train.epochs or epochs
    return {
        "train.batch_size": batch_size,
        "train.epochs": epochs,
        "train.validate_every": math.ceil(epochs / validations),
    }


@dataclass(frozen=True)
class PCASettings(ModelSettings):
    kind = "pca"
    implementation = ".pca:PCA"

    components: int = setting(2, "Directions kept", low=1, high=_WIDEST, auto=True)

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        rows, features = len(data.train), data.encoding.features
        if "model.components" not in settings.auto and self.components > min(rows, features):
            raise InputError(
                f"model.components is {self.components:,}, but {rows:,} training rows of {features:,} features "
                f"have at most {min(rows, features):,}."
            )
        return {"model.components": _code_size(data)}


@dataclass(frozen=True)
class AutoencoderSettings(ModelSettings):
    kind = "autoencoder"
    implementation = ".autoencoder:Autoencoder"
    train_schema = GradientSettings

    hidden: tuple[int, ...] = setting(
        (256, 30), "Units in each layer of the encoder; the last is the code", low=1, high=_WIDEST, auto=True
    )
    neuron: Literal["rectified", "leaky", "logistic", "tanh", "linear"] = setting("rectified", "The hidden neuron")
    code: Literal["linear", "logistic"] = setting("linear", "The neuron of the code layer")
    output: Literal["linear", "logistic"] = setting(
        "linear", "linear learns by squared error; logistic by cross-entropy, on values in [0, 1]", auto=True
    )

    def check(self, settings: Settings) -> None:
        if not self.hidden:
            raise InputError("model.hidden needs at least one layer, the code.")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        x, picture = data.train.x, bool(data.encoding.picture)
        in_unit_range = x.min() >= 0 and x.max() <= 1
        if self.output == "logistic" and not in_unit_range:
            raise InputError("model.output=logistic needs values in [0, 1]. Use model.output=linear for this data.")
        wide = picture or data.encoding.features > 64
        return _length(settings, data, 100, 3000, 60) | {
            "model.hidden": (256, _code_size(data)) if wide else (64, 64, _code_size(data)),
            "model.output": "logistic" if picture and in_unit_range and self.neuron != "linear" else "linear",
        }


@dataclass(frozen=True)
class DenoisingSettings(AutoencoderSettings):
    kind = "denoising-autoencoder"
    implementation = ".denoising:DenoisingAutoencoder"

    corruption: Literal["blanks", "patches", "gaussian"] = setting(
        "blanks", "blanks: single values; patches: those, or a rectangle of a picture; gaussian: added noise", auto=True
    )
    noise: float = setting(
        0.3, "The mean share of a row that is blanked, or the noise's deviation", low=0, high=1, live=True, stacks=True
    )

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        picture = data.encoding.picture
        if self.corruption == "patches" and not picture:
            raise InputError("model.corruption=patches needs pictures. Use blanks or gaussian for this data.")
        # The noise stops it from copying, so the code need not be narrow.
        return dict(super().tailor(settings, data)) | {
            "model.hidden": (256, 96) if picture or data.encoding.features > 64 else (64, 32),
            "model.corruption": "patches" if picture else "blanks",
        }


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
        1.0, "The most noise on what the discriminator sees, in deviations of each column", low=0, live=True, auto=True
    )

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        wide = data.encoding.features > 64
        return _length(settings, data, 128, 3000 if wide else 6000, 20) | {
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
        return _length(settings, data, 64, 3000, 10) | {"model.latent": 32}
