"""Settings of PCA and the autoencoders."""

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


def _code_size(data: Dataset) -> int:
    """Few enough numbers that they cannot simply copy a row."""
    features = data.encoding.features
    return max(1, min(features - 1, len(data.train) - 2, max(2, features // 4), 30))


@dataclass(frozen=True)
class PCASettings(ModelSettings):
    kind = "pca"
    implementation = ".pca:PCA"

    components: int = setting(2, "Directions kept", low=1, high=_WIDEST, auto=True)

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        rows = len(data.train)
        features = data.encoding.features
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
    contraction: float = setting(
        0.0, "The weight of a penalty on how fast the first layer changes with the input", low=0, live=True, stacks=True
    )

    def check(self, settings: Settings) -> None:
        if not self.hidden:
            raise InputError("model.hidden needs at least one layer, the code.")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        x = data.train.x
        picture = bool(data.encoding.picture)
        in_unit_range = x.min() >= 0 and x.max() <= 1
        if self.output == "logistic" and not in_unit_range:
            raise InputError("model.output=logistic needs values in [0, 1]. Use model.output=linear for this data.")
        wide = picture or data.encoding.features > 64
        return auto_length(settings, len(data.train), batch_size=100, steps=3000, validations=60) | {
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
        0.3, "The mean share of a row that is blanked, or the noise's std", low=0, high=1, live=True, stacks=True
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
