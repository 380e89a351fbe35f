"""Settings of the belief nets, and of the models that begin as a stack of RBMs."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from reverie.engine.errors import InputError
from reverie.engine.models.autoencoders.settings import AutoencoderSettings
from reverie.engine.settings import GradientSettings, ModelSettings, Needs, Settings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset

_WIDEST = 1_000_000


def _fitted_layers(hidden: tuple[int, ...], data: Dataset, per_feature: int) -> list[int]:
    """Layers of the same proportions, no wider than a narrow table can use."""
    scale = min(1.0, per_feature * data.encoding.features / max(hidden, default=1))
    return [max(2, round(units * scale)) for units in hidden]


def _fitted_length(data: Dataset, steps: int) -> dict[str, Any]:
    """About this many steps whatever the size of the data, and 20 to 40 validations at most."""
    rows = len(data.train)
    batch = min(100, max(16, rows // 8))
    epochs = max(2, round(steps / math.ceil(rows / batch)))
    return {"train.batch_size": batch, "train.epochs": epochs, "train.validate_every": max(1, epochs // 20)}


@dataclass(frozen=True)
class DirectedSettings(ModelSettings):
    train_schema = GradientSettings

    hidden: tuple[int, ...] = setting(
        (64,), "Units in each hidden layer, from the data up", low=1, high=_WIDEST, auto=True
    )
    importance_samples: int = setting(
        100, "Samples a row in the final estimate of the likelihood, and in score", low=1, high=1_000_000, measures=True
    )
    shared_draws: bool = setting(
        True, "Answer every row with the same random numbers, so that other rows never matter; off, errors average out"
    )
    weights: tuple[tuple[float, ...], ...] = setting((), "First generative weights: a row for each first-layer cause")
    visible_bias: tuple[float, ...] = setting((), "First visible biases; by default they suit the data")
    prior_bias: tuple[float, ...] = setting((), "First biases of the top layer; by default they suit its size")
    names: tuple[str, ...] = setting((), "What to call the hidden units of a small net")

    def needs(self) -> Needs:
        return Needs(inputs=("bits", "counts", "states", "real"))

    def check(self, settings: Settings) -> None:
        if not self.hidden:
            raise InputError("model.hidden needs at least one layer.")
        sizes = {"weights": self.hidden[0], "prior_bias": self.hidden[-1], "names": sum(self.hidden)}
        for name, size in sizes.items():
            given = len(getattr(self, name))
            if given and "model.hidden" in settings.auto:
                raise InputError(f"model.{name} needs model.hidden to be set too.")
            if given not in (0, size):
                raise InputError(f"model.{name} needs {size} entries to match model.hidden; got {given}.")


@dataclass(frozen=True)
class SigmoidBeliefNetSettings(DirectedSettings):
    kind = "sigmoid-belief-net"
    implementation = ".sigmoid_belief_net:SigmoidBeliefNet"

    sweeps: int = setting(1, "Gibbs sweeps of a row's causes before learning from it", low=1, high=10_000, live=True)
    inference_sweeps: int = setting(
        12, "Gibbs sweeps to explain a row not seen before", low=2, high=100_000, measures=True
    )

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        if data.encoding.inputs != "bits":  # A sweep is then far slower.
            return _fitted_length(data, 1000) | {"model.hidden": _fitted_layers((20,), data, 1)}
        return _fitted_length(data, 1800) | {"model.hidden": _fitted_layers(self.hidden, data, 1)}


@dataclass(frozen=True)
class WakeSleepSettings(DirectedSettings):
    kind = "wake-sleep"
    implementation = ".wake_sleep:WakeSleep"

    hidden: tuple[int, ...] = setting(
        (128, 32), "Units in each hidden layer, from the data up", low=1, high=_WIDEST, auto=True
    )
    method: Literal["plain", "reweighted", "sleep-only"] = setting(
        "reweighted", "One explanation a row, several weighed by importance, or no change to the generative weights"
    )
    samples: int = setting(3, "Explanations of each row in a reweighted wake phase", low=2, high=1000, live=True)

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        return _fitted_length(data, 2700) | {"model.hidden": _fitted_layers(self.hidden, data, 1)}


@dataclass(frozen=True)
class StackTraining(GradientSettings):
    """The settings that it inherits, but for the batch size and schedule, are those of backpropagation."""

    pretrain_epochs: int = setting(
        0, "Epochs for each RBM; 0 follows train.epochs", low=0, high=10**9, auto=True, zero="epochs"
    )
    pretrain_rate: float = setting(0.6, "Learning rate of the RBMs", low=0, live=True)
    pretrain_decay: float = setting(0.0002, "L2 penalty on the weights of the RBMs", low=0, live=True)


@dataclass(frozen=True)
class DBNTraining(StackTraining):
    up_down_epochs: int = setting(
        0, "Epochs of up-down; 0 follows train.epochs", low=0, high=10**9, auto=True, zero="epochs"
    )
    up_down_rate: float = setting(0.1, "Learning rate of up-down", low=0, live=True)


@dataclass(frozen=True)
class DBNSettings(ModelSettings):
    kind = "dbn"
    implementation = ".dbn:DeepBeliefNet"
    train_schema = DBNTraining

    hidden: tuple[int, ...] = setting(
        (256, 256, 512), "Units in each hidden layer; the last two are the top RBM, and one alone gets a readout",
        low=1, high=_WIDEST, auto=True,
    )  # fmt: skip
    fine_tune: tuple[Literal["up-down", "backpropagation"], ...] = setting(
        ("up-down", "backpropagation"), "What follows the greedy stages; backpropagation needs a target"
    )
    centred: bool = setting(
        True, "The RBMs measure each unit from its mean activity; false is the lectures' plain rule"
    )
    persistent: bool = setting(True, "In its greedy stage, the top RBM keeps its negative chains from step to step")
    cd_steps: int = setting(3, "Gibbs steps of the top RBM in a negative phase", low=1, high=10_000, live=True)
    dropout: float = setting(
        0.0, "Probability that backpropagation leaves out a hidden unit", low=0, below=1, live=True
    )
    labels: int = setting(0, "Hide all but this many of the training labels; 0 hides none", low=0, zero="all")
    control: bool = setting(False, "Also train the same net from random weights, to compare")

    def needs(self) -> Needs:
        return Needs(inputs=("bits", "counts", "states", "real"), pictures="unit", target="optional")

    def check(self, settings: Settings) -> None:
        if not self.hidden:
            raise InputError("model.hidden needs at least one layer.")
        if "backpropagation" not in self.fine_tune and (self.control or self.dropout):
            raise InputError("model.control and model.dropout need backpropagation in model.fine_tune.")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        if not data.encoding.outputs and (self.control or self.labels):
            raise InputError("model.control and model.labels need data with a target. Name it with --target.")
        if 0 < self.labels < len(data.encoding.classes):
            raise InputError(f"model.labels must be at least {len(data.encoding.classes)}: one for each class.")
        # Few inputs leave a middle layer nothing to add, and it blurs what the top RBM sees.
        width = min(128, max(32, 6 * data.encoding.features))
        hidden = self.hidden if data.encoding.features > 200 else (width, 2 * width)
        return _fitted_length(data, 900) | {"model.hidden": hidden}


@dataclass(frozen=True)
class DeepAutoencoderSettings(AutoencoderSettings):
    kind = "deep-autoencoder"
    implementation = ".deep_autoencoder:DeepAutoencoder"
    train_schema = StackTraining

    hidden: tuple[int, ...] = setting(
        (400, 200, 30), "Hidden units of each RBM; the last are the code", low=1, high=_WIDEST, auto=True
    )
    centred: bool = setting(
        True, "The RBMs measure each unit from its mean activity; false is the lectures' plain rule"
    )
    neuron: Literal["logistic"] = setting("logistic", "The hidden neuron, which is that of the RBMs")
    code: Literal["linear"] = setting("linear", "The neuron of the code layer")
    output: Literal["linear", "logistic", "softmax"] = setting(  # type: ignore[assignment]
        "linear", "linear for real values, logistic for values in [0, 1], softmax for word counts", auto=True
    )
    input_dropout: float = setting(
        0.0, "Probability that fine-tuning hides an input, such as a word", low=0, below=1, live=True, auto=True
    )

    def needs(self) -> Needs:
        return Needs(inputs=("bits", "counts", "real"), pictures="unit")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        documents = data.encoding.inputs == "counts"
        suggested = dict(super().tailor(settings, data))
        if "model.output" not in settings.auto and documents != (self.output == "softmax"):
            raise InputError("model.output=softmax goes with word counts, and they with it. Use model.output=auto.")
        if documents:
            suggested |= {"model.output": "softmax", "model.hidden": (256, 32), "model.input_dropout": 0.4}
        elif data.encoding.picture:
            suggested["model.hidden"] = (*_fitted_layers(self.hidden[:-1], data, 2), suggested["model.hidden"][-1])
        if data.encoding.inputs in ("bits", "unit"):
            suggested["model.output"] = "logistic"
        length = _fitted_length(data, 1200 if documents else 2700)
        if "train.epochs" in settings.auto and not documents:
            length["train.pretrain_epochs"] = max(1, length["train.epochs"] // 4)
        return suggested | length


@dataclass(frozen=True)
class SemanticHashingSettings(DeepAutoencoderSettings):
    kind = "semantic-hashing"
    implementation = ".semantic_hashing:SemanticHashing"

    code: Literal["logistic"] = setting("logistic", "The neuron of the code layer")  # type: ignore[assignment]
    noise: float = setting(
        4.0, "Standard deviation of the noise that drives the code units to 0 or 1", low=0, live=True
    )

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        suggested = dict(super().tailor(settings, data))
        *layers, numbers = suggested["model.hidden"]
        return suggested | {"model.hidden": (*layers, min(32, 8 * numbers))}
