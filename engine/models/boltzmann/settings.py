"""Settings of the Boltzmann machine, its sampler and the Ising model."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal

from reverie.engine.errors import InputError
from reverie.engine.models.hopfield.settings import States, refuse_unused
from reverie.engine.models.mcmc.settings import ChainSettings
from reverie.engine.settings import GradientSettings, ModelSettings, Needs, Settings, TrainSettings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset, Encoding

MOST_ENUMERATED = 22
"""Up to this many units, every configuration can be listed."""
_UNITS = r"[vh]([1-9]\d{0,8})?"


def can_list(units: int, groups: Sequence[tuple[int, int]], bits: int) -> bool:
    """Whether the table of every configuration is no larger than that of so many `bits`."""
    sizes = [stop - start for start, stop in groups]
    return (math.prod(sizes) << (units - sum(sizes))) * units <= bits << bits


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
    shared_draws: bool = setting(
        True, "Answer every row with the same random numbers, so that other rows never matter; off, errors average out"
    )

    def needs(self) -> Needs:
        return Needs(inputs=("bits",))

    def check(self, settings: Settings) -> None:
        super().check(settings)
        _check_names("weights", self.weights, f"{_UNITS}(-{_UNITS})?")

    def softmax_groups(self, encoding: Encoding) -> tuple[tuple[int, int], ...]:
        """The start and stop of each group of units of which exactly one is on."""
        return ()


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
    method: Literal["likelihood", "pseudo-likelihood"] = setting(
        "likelihood", "What it raises; the pseudo-likelihood needs no sampling, and allows no hidden units"
    )
    free_bits: bool = setting(
        False, "Take every encoded input as a plain bit: no softmax units for categories, and no ±1 in an export"
    )

    def needs(self) -> Needs:
        return super().needs() if self.free_bits else Needs(inputs=("bits", "states"))

    def softmax_groups(self, encoding: Encoding) -> tuple[tuple[int, int], ...]:
        return () if self.free_bits else encoding.groups

    def check(self, settings: Settings) -> None:
        super().check(settings)
        refuse_unused(settings, "train.max_norm")  # It would scale w_ij and w_ji differently.
        _check_names("connections", self.connections, f"{_UNITS}-{_UNITS}")
        if self.method == "pseudo-likelihood" and self.hidden and "model.hidden" not in settings.auto:
            raise InputError("The pseudo-likelihood is for a machine with no hidden units. Set model.hidden=0.")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        from reverie.engine.models.boltzmann.auto_settings import auto_settings

        return auto_settings(self, settings, data)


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
