"""Settings of the nets whose binary units are all joined by symmetric weights."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from reverie.engine.errors import InputError
from reverie.engine.settings import GradientSettings, ModelSettings, Needs, Settings, TrainSettings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset

RuleName = Literal["hebb", "unlearning", "gardner", "storkey", "pseudo-inverse"]
States = Literal["plus-minus", "zero-one"]
MOST_ENUMERATED = 22
"""Units whose every configuration can be listed."""
_UNITS = r"[vh]([1-9]\d{0,8})?"


def refuse_unused(settings: Settings, *keys: str) -> None:
    for key in keys:
        if settings.values()[key] not in (settings.fields()[key].default, "auto"):
            raise InputError(f"The {settings.model.kind} model has no use for {key}.")


@dataclass(frozen=True)
class RecallSettings(TrainSettings):
    epochs: int = setting(
        30, "The most sweeps over the units while recalling; 0 for no limit", low=0, high=10**9, auto=True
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
    train_schema = RecallSettings

    rule: RuleName = setting("hebb", "How patterns are stored; auto takes Hebb's rule if it holds them all", auto=True)
    patterns: int = setting(
        0, "The most patterns to store; 0 for all. auto stores all, unless no rule could", low=0, auto=True
    )
    states: States = setting("plus-minus", "A unit's two values, for the weights, gaps and energies shown and exported")
    noise: float = setting(0.2, "Fraction of a probe's bits that are flipped", low=0, high=1, auto=True)
    probes: int = setting(0, "Corrupted patterns to recall on screen; 0 suits the patterns", low=0, high=64)
    updates: Literal["asynchronous", "synchronous"] = setting("asynchronous", "One unit at a time, or all at once")
    temperature: float = setting(0.0, "Lets units go against their energy gap", low=0, high=1e6, live=True)
    anneal: int = setting(0, "Sweeps over which the temperature falls to 0; 0 holds it", low=0, high=10_000)

    def check(self, settings: Settings) -> None:
        refuse_unused(settings, "train.patience", "data.weight")
        for key, rule in (("model.margin", "gardner"), ("model.dream_rate", "unlearning")):
            if self.rule != rule and settings.values()[key] != settings.fields()[key].default:
                raise InputError(f"{key} needs model.rule={rule}.")
        if self.states == "zero-one" and not self.biases:
            raise InputError("Units of 0 and 1 need their biases: set model.biases=true, or model.states=plus-minus.")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        from reverie.engine.models.memories.trials import suited

        sweeps = self.anneal + (6 if self.updates == "asynchronous" and not self.temperature else 20)
        return suited(self, settings.auto, data.train.x) | {"train.epochs": sweeps}


@dataclass(frozen=True)
class SetsSettings(TrainSettings):
    epochs: int = setting(20, "Sets of patterns to average over", low=0, high=10**6)


@dataclass(frozen=True)
class CapacitySettings(StorageSettings):
    kind = "hopfield-capacity"
    implementation = ".capacity:Capacity"
    train_schema = SetsSettings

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


@dataclass(frozen=True)
class SamplerSettings(TrainSettings):
    epochs: int = setting(500, "Steps of the sampler", low=0, high=10**9)


@dataclass(frozen=True)
class MachineSettings(ModelSettings):
    kind = "boltzmann-sampler"
    implementation = ".machine:Machine"
    train_schema: ClassVar[type[TrainSettings]] = SamplerSettings

    hidden: int = setting(2, "Hidden units", low=0, high=10_000, auto=True)
    weights: Mapping[str, float] = setting(
        {}, "Typed values, such as v1-h2 for a weight or v1 for a bias; the rest are then 0", low=-1e3, high=1e3
    )
    states: States = setting("zero-one", "A unit's two values")
    sweeps: int = setting(1, "Gibbs sweeps over the units in a phase", low=1, high=10_000, live=True, auto=True)

    def needs(self) -> Needs:
        return Needs(inputs=("bits",))

    def check(self, settings: Settings) -> None:
        _check_names("weights", self.weights, f"{_UNITS}(-{_UNITS})?")


def _check_names(key: str, names: Iterable[str], form: str) -> None:
    for name in names:
        if not re.fullmatch(form, name):
            raise InputError(f"model.{key} has {name!r}. Name units as v1, v2, h1 and so on, joined as v1-h2.")


@dataclass(frozen=True)
class BoltzmannSettings(MachineSettings):
    kind = "boltzmann"
    implementation = ".boltzmann:Boltzmann"
    train_schema = GradientSettings

    connections: tuple[str, ...] = setting(
        ("v-v", "v-h", "h-h"), "What is joined: whole layers such as v-h, or single units such as v1-h2"
    )
    biases: bool = setting(True, "Learn a bias for each unit")
    phases: Literal["exact", "gibbs"] = setting(
        "gibbs", "Sum over every configuration, or sample them; auto sums when they are few", auto=True
    )

    def check(self, settings: Settings) -> None:
        super().check(settings)
        refuse_unused(settings, "train.max_norm")  # It would scale w_ij and w_ji differently.
        _check_names("connections", self.connections, f"{_UNITS}-{_UNITS}")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        visible, rows = data.encoding.features, len(data.train)
        hidden = self.hidden
        if "model.hidden" in settings.auto:
            hidden = min(6, visible) if visible <= 16 else min(64, visible // 2)
        small = visible + hidden <= 16
        exact = small if "model.phases" in settings.auto else self.phases == "exact"
        steps = -(-rows // min(cast(GradientSettings, settings.train).batch_size, rows))
        epochs = max(1, min(3000, 500_000 // (visible + hidden)) // steps)
        # Sampling needs a rate at which the chains can keep up with the weights.
        rate = 0.2 if exact else min(0.04, 3 / (visible + hidden))
        return {
            "model.hidden": hidden,
            "model.phases": "exact" if small else "gibbs",
            "model.sweeps": 10 if visible + hidden <= 32 else 3 if visible + hidden <= 100 else 1,
            "train.epochs": epochs,
            "train.validate_every": max(1, epochs // 30),
            "train.learning_rate": rate * (1 if self.states == "zero-one" else 0.25),
        }


@dataclass(frozen=True)
class IsingSettings(ModelSettings):
    kind = "ising"
    implementation = ".ising:Ising"
    train_schema = SamplerSettings

    start_temperature: float = setting(3.5, "At the first sweep", low=0.01, high=100)
    end_temperature: float = setting(1.3, "At the last sweep", low=0.01, high=100)
    field: float = setting(0.0, "A bias on every spin, as from a magnet nearby", low=-10, high=10, live=True)

    def needs(self) -> Needs:
        return Needs(inputs=("bits",))

    def check(self, settings: Settings) -> None:
        refuse_unused(settings, "train.patience", "data.weight")
