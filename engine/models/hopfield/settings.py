"""Settings of the Hopfield net, and of the experiment that measures its capacity."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from reverie.engine.errors import InputError
from reverie.engine.settings import ModelSettings, Needs, Settings, TrainSettings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset

RuleName = Literal["hebb", "unlearning", "gardner", "storkey", "pseudo-inverse"]
States = Literal["plus-minus", "zero-one"]


def refuse_unused(settings: Settings, *keys: str) -> None:
    for key in keys:
        if settings.values()[key] not in (settings.fields()[key].default, "auto"):
            raise InputError(f"The {settings.model.kind} model has no use for {key}.")


@dataclass(frozen=True)
class RecallTraining(TrainSettings):
    epochs: int = setting(
        30,
        "The most sweeps over the units while recalling; 0 for no limit",
        low=0,
        high=10**9,
        auto=True,
        zero="unlimited",
    )


@dataclass(frozen=True)
class StorageSettings(ModelSettings):
    biases: bool = setting(True, "Learn a bias for each unit")
    margin: float = setting(
        1.0, "Gardner's rule: the least input with which a unit must hold its state", above=0, high=100
    )
    dream_rate: float = setting(0.01, "Unlearning: what a dream takes away, as a share of a pattern", low=1e-4, high=1)

    def needs(self) -> Needs:
        return Needs(inputs=("bits",))


@dataclass(frozen=True)
class HopfieldSettings(StorageSettings):
    kind = "hopfield"
    implementation = ".hopfield:Hopfield"
    train_schema = RecallTraining

    rule: RuleName = setting("hebb", "How patterns are stored; auto takes Hebb's rule if it holds them all", auto=True)
    patterns: int = setting(
        0, "The most patterns to store; 0 for all. auto stores all, unless no rule could", low=0, auto=True, zero="all"
    )
    states: States = setting("plus-minus", "A unit's two values, for the weights, gaps and energies shown and exported")
    noise: float = setting(0.2, "Fraction of a probe's bits that are flipped", low=0, high=1, auto=True)
    probes: int = setting(
        0, "Corrupted patterns to recall on screen; 0 suits the patterns", low=0, high=64, zero="chosen"
    )
    updates: Literal["asynchronous", "synchronous"] = setting("asynchronous", "One unit at a time, or all at once")
    temperature: float = setting(0.0, "Lets units go against their energy gap", low=0, high=1e6, live=True)
    anneal: int = setting(0, "Sweeps over which the temperature falls to 0; 0 holds it", low=0, high=10_000, zero="off")

    def check(self, settings: Settings) -> None:
        refuse_unused(settings, "train.patience", "data.weight")
        for key, rule in (("model.margin", "gardner"), ("model.dream_rate", "unlearning")):
            if self.rule != rule and settings.values()[key] != settings.fields()[key].default:
                raise InputError(f"{key} needs model.rule={rule}.")
        if self.states == "zero-one" and not self.biases:
            raise InputError("Units of 0 and 1 need their biases: set model.biases=true, or model.states=plus-minus.")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        from reverie.engine.models.hopfield.auto_settings import auto_settings

        sweeps = self.anneal + (6 if self.updates == "asynchronous" and not self.temperature else 20)
        return auto_settings(self, settings.auto, data.train.x) | {"train.epochs": sweeps}


@dataclass(frozen=True)
class DenseHopfieldSettings(ModelSettings):
    kind = "dense-hopfield"
    implementation = ".dense:DenseHopfield"
    train_schema = RecallTraining

    energy: Literal["softmax", "polynomial"] = setting("softmax", "A pattern pulls by exp(β m), or by a power of m")
    beta: float = setting(
        50.0, "softmax: β; auto is enough to tell the two nearest patterns apart", above=0, high=1e12, auto=True
    )
    degree: int = setting(4, "polynomial: the power; auto likewise", low=2, high=10**12, auto=True)
    patterns: int = setting(0, "The most patterns to store, evenly spaced; 0 for all", low=0, zero="all")
    noise: float = setting(
        0.1, "Fraction of a probe's bits that are flipped; real values get noise of the same mean square", low=0, high=1
    )

    def needs(self) -> Needs:
        return Needs(inputs=("bits", "real"), pictures="unit")

    def check(self, settings: Settings) -> None:
        refuse_unused(settings, "train.patience", "data.weight")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        from reverie.engine.models.hopfield.sharpness import sharpness

        return sharpness(data, self.patterns) | {"train.epochs": 4}


@dataclass(frozen=True)
class CapacityTraining(TrainSettings):
    epochs: int = setting(20, "Sets of patterns to average over", low=0, high=10**6)


@dataclass(frozen=True)
class CapacitySettings(StorageSettings):
    kind = "hopfield-capacity"
    implementation = ".capacity:Capacity"
    train_schema = CapacityTraining

    rules: tuple[RuleName, ...] = setting(
        ("hebb", "storkey", "pseudo-inverse", "gardner", "unlearning"), "The rules to compare"
    )
    loads: tuple[float, ...] = setting(
        (0.04, 0.1, 0.12, 0.14, 0.16, 0.2, 0.3, 0.4, 0.45, 0.5, 0.6, 0.65, 0.7),
        "Patterns a unit to try, in rising order",
        above=0,
        high=2,
    )
    noise: float = setting(0.05, "Fraction of a probe's bits that are flipped", low=0, high=1)

    def check(self, settings: Settings) -> None:
        refuse_unused(settings, "train.patience", "data.weight")
        if not self.rules or len(set(self.rules)) < len(self.rules):
            raise InputError("model.rules must name at least one rule, and none twice.")
        if not self.loads or list(self.loads) != sorted(set(self.loads)):
            raise InputError("model.loads must hold at least one load, in rising order.")
