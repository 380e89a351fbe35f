"""Settings of the restricted Boltzmann machine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

from reverie.engine.errors import InputError
from reverie.engine.models.mcmc.settings import ChainSettings
from reverie.engine.models.rbm.auto_settings import auto_settings
from reverie.engine.settings import GradientSettings, Needs, Settings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset, Encoding
    from reverie.engine.settings.data import Inputs

_INPUTS: dict[str, tuple[Inputs, ...]] = {
    "auto": ("bits", "counts", "states", "real"),
    "binary": ("bits",),
    "probability": ("unit",),
    "spin": ("bits",),
    "gaussian": ("real",),
    "softmax": ("states",),
    "counts": ("counts",),
}
_MOST_EXACT = 16
"""Hidden units, where every step visits each of their states."""


@dataclass(frozen=True)
class RBMSettings(ChainSettings):
    kind = "rbm"
    implementation = ".model:RBMModel"
    train_schema = GradientSettings

    hidden: int = setting(256, "Hidden units", low=1, high=1_000_000, auto=True)
    visible_units: Literal["auto", "binary", "probability", "spin", "gaussian", "softmax", "counts"] = setting(
        "auto",
        "The kind of visible unit; probability takes values in [0, 1], and spin ±1. auto follows the data",
    )
    hidden_units: Literal["binary", "spin", "linear", "rectified"] = setting("binary", "The kind of hidden unit")
    method: Literal["pcd", "cd", "pt", "exact"] = setting(
        "pcd",
        "The negative phase: persistent chains, chains from the data, parallel tempering, or every hidden state",
        auto=True,
    )
    cd_steps: int = setting(1, "Full Gibbs steps in the negative phase", low=1, high=10_000, live=True, auto=True)
    cd_schedule: tuple[int, ...] = setting(
        (), "In place of cd_steps, steps for equal parts of the run, such as [1, 3, 10]", low=1, high=10_000
    )
    rungs: int = setting(8, "pt: temperatures, each with a batch of chains", low=2, high=1000, auto=True)
    centred: bool = setting(True, "Measure each unit from its mean activity")
    first_bias: float = setting(
        0.0, "The first hidden biases; below 0 gives sparser features", low=-10, high=10, auto=True
    )
    sparsity: float = setting(
        0.0, "A target for each hidden unit's mean activity; 0 for none", low=0, below=1, zero="none"
    )
    sparsity_cost: float = setting(1.0, "The weight of that target", low=0, live=True, stacks=True)
    least_noise: float = setting(
        0.1, "Gaussian units: the least noise that is learned, as a share of the column's std", above=0, high=1
    )
    temperature: float = setting(1.0, "Of the dreams on view; it never changes learning", low=0.01, high=100, live=True)
    always_anneal: bool = setting(
        False, "Estimate the final likelihood by annealing even where it could be exact", measures=True
    )

    def needs(self) -> Needs:
        return Needs(inputs=_INPUTS[self.visible_units])

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if self.cd_schedule and self.cd_steps > 1:
            raise InputError("Set model.cd_steps or model.cd_schedule, not both.")
        if self.method == "exact" and self.has_long_chains:
            raise InputError(
                "model.method=exact takes no Gibbs steps, so it has no model.cd_steps or model.cd_schedule."
            )
        too_many = self.hidden > _MOST_EXACT and "model.hidden" not in settings.auto
        if self.method == "exact" and (too_many or not self.has_two_states):
            raise InputError(
                f"model.method=exact visits every hidden state, so it needs at most {_MOST_EXACT} binary or spin units."
            )
        if self.sparsity and self.hidden_units != "binary":
            raise InputError("model.sparsity needs model.hidden_units=binary.")
        if self.always_anneal and not self.ais_chains:
            raise InputError("model.always_anneal needs some model.ais_chains.")

    @property
    def has_two_states(self) -> bool:
        """Whether each hidden unit has."""
        return self.hidden_units in ("binary", "spin")

    @property
    def has_long_chains(self) -> bool:
        return bool(self.cd_schedule) or self.cd_steps > 1

    def has_spins(self, encoding: Encoding) -> bool:
        """Whether the visible units are ±1: by choice, or because the data are."""
        if self.visible_units != "auto" or encoding.inputs != "bits":
            return self.visible_units == "spin"
        off = encoding.restore_inputs(cast(Any, [[0.0] * encoding.features]))
        return all(set(values.flat) == {-1} for values in (off.values() if isinstance(off, Mapping) else [off]))

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        return auto_settings(self, settings, data)
