"""Settings of the Boltzmann machine, its sampler and the Ising model."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from reverie.engine.errors import InputError
from reverie.engine.models.hopfield.settings import States, refuse_unused
from reverie.engine.models.mcmc.settings import ChainSettings, suggested_clusters
from reverie.engine.settings import GradientSettings, ModelSettings, Needs, Settings, TrainSettings, setting
from reverie.engine.settings.kinds import overrides

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset

MOST_ENUMERATED = 22
"""Up to this many units, every configuration can be listed."""
_RUNGS = 5
_UNITS = r"[vh]([1-9]\d{0,8})?"


@dataclass(frozen=True)
class SamplerTraining(TrainSettings):
    epochs: int = setting(500, "Steps of the sampler", low=0, high=10**9)


@dataclass(frozen=True)
class BoltzmannSamplerSettings(ChainSettings):
    kind = "boltzmann-sampler"
    implementation = ".sampler:BoltzmannSampler"
    train_schema: ClassVar[type[TrainSettings]] = SamplerTraining

    hidden: int = setting(2, "Hidden units", low=0, high=10_000, auto=True)
    weights: Mapping[str, float] = setting(
        {}, "Typed values, such as v1-h2 for a weight or v1 for a bias; the rest are then 0", low=-1e3, high=1e3
    )
    states: States = setting("zero-one", "A unit's two values")
    sweeps: int = setting(1, "Gibbs sweeps over the units in a phase", low=1, high=10_000, live=True, auto=True)
    chains: int = setting(100, "Chains that run free, at each temperature", low=1, high=100_000, auto=True)
    rungs: int = setting(
        1,
        "Temperatures whose chains swap states, and so cross between modes; 1 for no tempering",
        low=1,
        high=1000,
        auto=True,
    )

    def needs(self) -> Needs:
        return Needs(inputs=("bits",))

    def check(self, settings: Settings) -> None:
        super().check(settings)
        _check_names("weights", self.weights, f"{_UNITS}(-{_UNITS})?")


def _check_names(key: str, names: Iterable[str], form: str) -> None:
    for name in names:
        if not re.fullmatch(form, name):
            raise InputError(f"model.{key} has {name!r}. Name units as v1, v2, h1 and so on, joined as v1-h2.")


@dataclass(frozen=True)
class BoltzmannSettings(BoltzmannSamplerSettings):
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
        visible = data.encoding.features
        hidden = self.hidden
        if "model.hidden" in settings.auto:
            hidden = min(6, visible) if visible <= 16 else min(64, visible // 2)
        units = visible + hidden
        phases = self.phases
        if "model.phases" in settings.auto:
            has_own_sampler = overrides(self, "gibbs", "update", "noise", of="net_class")
            phases = "exact" if units <= 16 and not has_own_sampler else "gibbs"
        steps = math.ceil(len(data.train) / cast(GradientSettings, settings.train).batch_size)
        epochs = max(1, min(3000, 500_000 // units) // steps)
        # Sampling needs a rate at which the chains can keep up with the weights.
        rate = 0.2 if phases == "exact" else min(0.04, 3 / units)
        # Whoever chooses the sweeps gets plain chains, unless they ask for rungs too.
        is_tempered = phases == "gibbs" and "model.sweeps" in settings.auto
        if "model.rungs" not in settings.auto:
            is_tempered = self.rungs > 1
        decay = float(f"{min(0.005, units / 25 / len(data.train)):.2g}")  # A prior whose variance is 25 / units.
        sweeps = next(sweeps for most, sweeps in ((32, 10), (100, 3), (math.inf, 1)) if units <= most)
        return {
            "model.hidden": hidden,
            "model.phases": phases,
            "model.sweeps": math.ceil(sweeps / _RUNGS) if is_tempered else sweeps,
            "model.rungs": _RUNGS if is_tempered else 1,
            "model.chains": 50 if is_tempered else 100,
            "model.clusters": suggested_clusters(data) if is_tempered or units > MOST_ENUMERATED else 0,
            "train.weight_decay": decay if is_tempered and units > MOST_ENUMERATED else 0.0,
            "train.epochs": epochs,
            "train.validate_every": max(1, epochs // 30),
            "train.learning_rate": rate * (1 if self.states == "zero-one" else 0.25),
        }


@dataclass(frozen=True)
class IsingSettings(ModelSettings):
    kind = "ising"
    implementation = ".ising:Ising"
    train_schema = SamplerTraining

    start_temperature: float = setting(3.5, "At the first sweep", low=0.01, high=100)
    end_temperature: float = setting(1.3, "At the last sweep", low=0.01, high=100)
    field: float = setting(0.0, "A bias on every spin, as from a magnet nearby", low=-10, high=10, live=True)

    def needs(self) -> Needs:
        return Needs(inputs=("bits",))

    def check(self, settings: Settings) -> None:
        refuse_unused(settings, "train.patience", "data.weight")
