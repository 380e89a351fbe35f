"""Settings of the deep Boltzmann machine."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from reverie.engine.errors import InputError
from reverie.engine.models.auto_length import auto_length
from reverie.engine.models.belief.settings import StackTraining
from reverie.engine.models.mcmc.settings import ChainSettings, suggested_clusters
from reverie.engine.models.rbm.recipes import has_distinct_modes
from reverie.engine.settings import Needs, Settings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset


@dataclass(frozen=True)
class DBMTraining(StackTraining):
    joint_epochs: int = setting(
        0, "Epochs of training all layers together; 0 follows train.epochs", low=0, high=10**9, auto=True, zero="epochs"
    )
    joint_rate: float = setting(0.1, "Learning rate of that stage", low=0, live=True)
    joint_decay: float = setting(0.0002, "L2 penalty on the weights in that stage", low=0, live=True, auto=True)


@dataclass(frozen=True)
class DBMSettings(ChainSettings):
    kind = "dbm"
    implementation = ".model:DBMModel"
    train_schema = DBMTraining

    hidden: tuple[int, ...] = setting(
        (128, 128), "Units in each hidden layer, from the data up", low=1, high=1_000_000, auto=True
    )
    sweeps: int = setting(3, "Mean-field sweeps of a row before learning from it", low=1, high=10_000, live=True)
    inference_sweeps: int = setting(
        10, "Mean-field sweeps for the bound, codes and predictions", low=1, high=10_000, measures=True
    )
    cd_steps: int = setting(
        3, "Gibbs steps of the persistent chains in an update", low=1, high=10_000, live=True, auto=True
    )
    rungs: int = setting(
        1,
        "Temperatures, each with a batch of chains; auto tempers data with distinct modes",
        low=1,
        high=1000,
        auto=True,
    )
    grey: bool = setting(False, "Keep values in [0, 1], as probabilities from which bits are drawn afresh each time")
    fine_tune: bool = setting(True, "If there is a target, fine-tune a copy of the weights to predict it")
    dropout: float = setting(0.0, "Probability that fine-tuning leaves out a hidden unit", low=0, below=1, live=True)
    input_dropout: float = setting(0.0, "Probability that fine-tuning leaves out an input", low=0, below=1, live=True)

    def needs(self) -> Needs:
        return Needs(
            inputs=("unit",) if self.grey else ("bits", "states"), target="optional" if self.fine_tune else "unused"
        )

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if len(self.hidden) < 2:
            raise InputError(
                "A deep Boltzmann machine needs at least two layers in model.hidden. For one, use the rbm preset."
            )

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        rows, features = len(data.train), data.encoding.features
        width = 256 if features >= 256 else min(128, max(8, 2 * features))
        suggested = auto_length(settings, rows, batch_size=100, steps=1000, validations=10)
        if "train.epochs" in settings.auto:
            epochs = suggested["train.epochs"]
            suggested |= {"train.pretrain_epochs": math.ceil(epochs / 2), "train.joint_epochs": 4 * epochs}
        clusters = suggested_clusters(data)
        rungs = self.rungs
        if "model.rungs" in settings.auto:
            is_large_picture = bool(data.encoding.picture) and features >= 256
            # Plain chains never cross between modes, and so cannot learn their shares.
            is_tempered = not is_large_picture and has_distinct_modes(data.train.x)
            rungs = (4 if clusters else 8) if is_tempered else 1
        return suggested | {
            "model.hidden": (width, width),
            "model.clusters": clusters,
            "model.rungs": rungs,
            "train.learning_rate": 0.003 if features >= 256 else 0.01,
            "model.cd_steps": 1 if rungs > 1 else 3,
            "train.joint_decay": float(f"{min(0.01, 5 / rows):.2g}"),  # A prior counts for less as the rows grow.
        }
