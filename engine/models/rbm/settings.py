"""Settings of the restricted Boltzmann machine."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, cast

from reverie.engine.errors import InputError
from reverie.engine.settings import GradientSettings, ModelSettings, Needs, Settings, setting

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset, Encoding
    from reverie.engine.settings.data import Inputs

_CODINGS: dict[str, tuple[Inputs, ...]] = {
    "auto": ("bits", "counts", "states", "real"),
    "binary": ("bits",),
    "spin": ("bits",),
    "gaussian": ("real",),
    "softmax": ("states",),
    "counts": ("counts",),
}
_MOST_EXACT = 16
"""Hidden units, where every step visits each of their states."""
_LARGE = 5000
"""Training rows from which a machine of the default size hardly overfits."""


@dataclass(frozen=True)
class RBMSettings(ModelSettings):
    kind = "rbm"
    implementation = ".rbm:RBM"
    train_schema = GradientSettings

    hidden: int = setting(256, "Hidden units", low=1, high=1_000_000, auto=True)
    visible_units: Literal["auto", "binary", "spin", "gaussian", "softmax", "counts"] = setting(
        "auto", "The kind of visible unit; a spin is ±1. auto follows the data"
    )
    hidden_units: Literal["binary", "spin", "linear"] = setting("binary", "The kind of hidden unit")
    method: Literal["pcd", "cd", "pt", "exact"] = setting(
        "pcd",
        "The negative phase: persistent chains, chains from the data, parallel tempering, or every hidden state",
        auto=True,
    )
    cd_steps: int = setting(1, "Full Gibbs steps in the negative phase", low=1, high=10_000, live=True)
    cd_schedule: tuple[int, ...] = setting(
        (), "In place of cd_steps, steps for equal parts of the run, such as [1, 3, 10]", low=1, high=10_000
    )
    rungs: int = setting(8, "pt: temperatures, each with a batch of chains", low=2, high=1000)
    centred: bool = setting(True, "Measure each unit from its mean activity")
    first_bias: float = setting(
        0.0, "The first hidden biases; below 0 gives sparser features", low=-10, high=10, auto=True
    )
    sparsity: float = setting(0.0, "A target for each hidden unit's mean activity; 0 for none", low=0, below=1)
    sparsity_cost: float = setting(1.0, "The weight of that target", low=0, live=True, stacks=True)
    least_noise: float = setting(
        0.1, "Gaussian units: the least noise that is learned, as a share of the column's spread", above=0, high=1
    )
    temperature: float = setting(1.0, "Of the dreams on view; it never changes learning", low=0.01, high=100, live=True)
    ais_chains: int = setting(100, "Annealing runs that estimate the likelihood; 0 for none", low=0, high=100_000)
    ais_temperatures: int = setting(
        0, "Steps in each annealing run; 0 for as many as it needs, up to 5,000", low=0, high=10**8
    )
    always_anneal: bool = setting(False, "Estimate the final likelihood by annealing even where it could be exact")

    def needs(self) -> Needs:
        return Needs(inputs=_CODINGS[self.visible_units])

    def check(self, settings: Settings) -> None:
        faults = {
            "Set model.cd_steps or model.cd_schedule, not both.": self.cd_schedule and self.cd_steps > 1,
            "model.method=exact takes no Gibbs steps, so it has no model.cd_steps or model.cd_schedule.": (
                self.method == "exact" and (self.cd_schedule or self.cd_steps > 1)
            ),
            f"model.method=exact visits every hidden state, so it needs at most {_MOST_EXACT} binary or spin units.": (
                self.method == "exact"
                and (
                    self.hidden_units == "linear" or (self.hidden > _MOST_EXACT and "model.hidden" not in settings.auto)
                )
            ),
            "model.sparsity needs model.hidden_units=binary.": self.sparsity and self.hidden_units != "binary",
            "model.always_anneal needs some model.ais_chains.": self.always_anneal and not self.ais_chains,
            "model.ais_chains must be 0, or at least 2 to give an interval.": self.ais_chains == 1,
        }
        for message, found in faults.items():
            if found:
                raise InputError(message)

    def spins(self, encoding: Encoding) -> bool:
        """Whether the visible units are ±1: by choice, or because the data are."""
        if self.visible_units != "auto" or encoding.inputs != "bits":
            return self.visible_units == "spin"
        off = encoding.restore_inputs(cast(Any, [[0.0] * encoding.features]))
        return all(set(values.flat) == {-1} for values in (off.values() if isinstance(off, Mapping) else [off]))

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        encoding, rows, train = data.encoding, len(data.train), cast(GradientSettings, settings.train)

        def chosen(key: str, suggestion: Any) -> Any:
            return suggestion if key in settings.auto else settings.values()[key]

        bounded = encoding.inputs in ("bits", "states")
        if self.hidden_units == "linear" and not bounded:
            raise InputError(
                "Linear hidden units need binary or softmax visible ones: with real values or counts, the energy "
                "has no floor. Use model.hidden_units=binary."
            )
        wide = encoding.features > 50
        if self.method == "exact" or (not wide and (rows < 1000 or encoding.features <= 4)):
            hidden = chosen("model.hidden", 10)
        else:
            hidden = chosen("model.hidden", 256 if encoding.features >= 256 and bounded else 64)
        if encoding.inputs == "counts":
            method = chosen("model.method", "cd")
            if method != "cd":
                raise InputError("Each chain needs the length of a document, so word counts take model.method=cd.")
        elif hidden <= 10 and not (wide or self.hidden_units == "linear" or self.cd_schedule or self.cd_steps > 1):
            method = chosen("model.method", "exact")
        else:
            method = chosen("model.method", "pcd" if bounded or wide else "pt")

        steady = bounded and self.hidden_units != "linear"
        # With few pictures, sparse features and small weights give clean strokes where free ones would give speckle.
        pictures = steady and wide and bool(encoding.picture) and self.hidden_units == "binary" and hidden >= 100
        few = pictures and rows < 4 * _LARGE
        optimizer = chosen("train.optimizer", "sgd" if steady and wide else "adam")
        batch = min(chosen("train.batch_size", 100), rows)
        if optimizer in ("sgd", "momentum", "nesterov", "adaptive-gains"):
            # Many hidden units mix well enough to bear a higher rate.
            rate = 0.002 if not steady else 0.1 if few else 0.16 if hidden >= 100 else 0.08
            rate *= min(1, batch / 100) ** 0.5
            rate /= 4 ** (self.spins(encoding) + (self.hidden_units == "spin"))
            rate *= 1 - train.momentum if optimizer in ("momentum", "nesterov") else 1
        else:
            rate = 0.002 if wide else 0.1 if method == "exact" else 0.02  # Chains lag behind a machine that moves fast.
        steps_per_epoch = -(-rows // batch)
        steps = 1500 if method == "exact" or encoding.inputs == "counts" else 4000
        steps = 12_000 if steady and wide and rows >= _LARGE else steps
        epochs = chosen("train.epochs", max(1, round(steps / steps_per_epoch)))
        return {
            "model.hidden": hidden,
            "model.method": method,
            "model.first_bias": -4.0 if few else -1.0 if pictures else 0.0,
            "train.weight_decay": 0.0015 if few else 0.0,
            "train.optimizer": optimizer,
            "train.batch_size": batch,
            "train.learning_rate": float(f"{rate:.2g}"),
            "train.epochs": epochs,
            "train.validate_every": max(1, min(50 // steps_per_epoch, (epochs or 10**6) // 20)),
            # Sparsity is bought with likelihood, so the likeliest weights would be those from before it took hold.
            "train.patience": 0 if rows >= _LARGE or data.validation is None or self.sparsity else 20,
        }
