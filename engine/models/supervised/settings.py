"""Settings of the supervised models."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Literal, cast

from reverie.engine.errors import InputError
from reverie.engine.settings import (
    GradientSettings,
    ModelSettings,
    Needs,
    Settings,
    TrainSettings,
    parse_overrides,
    setting,
)
from reverie.engine.settings.gradient import FULL_BATCH, OptimizerSettings

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset

NOISES = ("dropout", "input_dropout", "input_noise", "weight_noise", "activity_noise")
_SHARED = ("model.kind", "model.class", "train.batch_size", *(f"train.{name}" for name in vars(TrainSettings())))
RESCALINGS = {"centre": "centred", "standard": "standardised", "whiten": "whitened"}
"""The values of data.normalize that one net of a comparison may have alone, and what its inputs then are."""


def _noise(help: str, below: float | None = None, auto: bool = False) -> float:
    return setting(0.0, help, low=0, below=below, live=True, stacks=True, auto=auto)


@dataclass(frozen=True)
class SupervisedSettings(ModelSettings):
    def needs(self) -> Needs:
        return Needs(target="required")

    def tailor(self, settings: Settings, data: Dataset) -> Mapping[str, Any]:
        from reverie.engine.models.supervised.auto_settings import choose

        return choose(self, settings, data)


@dataclass(frozen=True)
class NetworkSettings(SupervisedSettings):
    """The settings of every net that learns by backpropagation."""

    train_schema = OptimizerSettings
    random_settings: ClassVar[tuple[str, ...]] = NOISES
    """The settings that make the loss differ from one pass to the next."""

    hidden: tuple[int, ...] = setting((256, 128), "Units in each hidden layer", low=1, high=1_000_000, auto=True)
    neuron: Literal["rectified", "leaky", "logistic", "tanh", "linear", "softmax", "threshold", "stochastic"] = setting(
        "rectified", "The hidden neuron; the two binary ones learn by a straight-through gradient"
    )
    output: Literal["auto", "linear", "logistic", "softmax"] = setting(
        "auto", "The output neuron; auto is softmax for classes and linear for real values"
    )
    loss: Literal["auto", "squared", "cross-entropy"] = setting(
        "auto", "auto is squared error for linear outputs, and otherwise cross-entropy"
    )
    init: Literal["random", "equal"] = setting(
        "random", "The first weights; equal gives all those of a layer one value, so that its units stay alike"
    )
    init_scale: float = setting(
        1.0, "Multiplies the first weights, whose usual size is about 1 over the root of the fan-in", low=0, high=1000
    )
    dropout: float = _noise("Probability that a hidden unit is left out", below=1, auto=True)
    input_dropout: float = _noise("Probability that an input is left out", below=1)
    input_noise: float = _noise("Standard deviation of Gaussian noise on the encoded inputs")
    weight_noise: float = _noise("Standard deviation of Gaussian noise on the weights")
    activity_noise: float = _noise("Standard deviation of Gaussian noise on the hidden activities")
    balance: bool = setting(False, "Weight the classes so that a rare one counts as much as a common one")
    class_weights: Mapping[str, float] = setting({}, "A class's weight, as model.class_weights.LABEL", above=0)

    @property
    def has_hidden_units(self) -> bool:
        return bool(self.hidden)

    def needs(self) -> Needs:
        for_classes = self.output in ("logistic", "softmax") or self.loss == "cross-entropy"
        return Needs(target="classes" if for_classes or self.balance or self.class_weights else "required")

    def rough_settings(self) -> list[str]:
        """The keys of the settings that leave a line search no fixed, smooth loss to follow."""
        binary = ["neuron"] if self.has_hidden_units and self.neuron in ("threshold", "stochastic") else []
        return [f"model.{name}" for name in (*self.random_settings, *binary) if getattr(self, name)]

    def check(self, settings: Settings) -> None:
        train = cast(OptimizerSettings, settings.train)
        if self.output == "linear" and self.loss == "cross-entropy":
            raise InputError("model.loss=cross-entropy needs probabilities: set model.output to logistic or softmax.")
        for name in ("dropout", "activity_noise"):
            if getattr(self, name) and not self.has_hidden_units:
                raise InputError(
                    f"model.{name} acts on hidden units, and this net has none. Use model.input_dropout or "
                    "model.input_noise, or give it some with model.hidden."
                )
        if "train.optimizer" not in settings.auto:
            train.check()
        if train.optimizer in FULL_BATCH and (keys := self.rough_settings()):
            raise InputError(
                f"{keys[0]} does not go with train.optimizer={train.optimizer}: its line search needs a smooth loss "
                "that is the same each time. Use momentum or adam."
            )


@dataclass(frozen=True)
class MLPSettings(NetworkSettings):
    kind = "mlp"

    members: int = setting(
        1, "Nets in a committee; auto is several on a table, and otherwise 1", low=1, high=256, auto=True
    )
    ramps: int = setting(0, "A committee cuts its numbers into this many ramps in all", low=0, high=100_000, auto=True)
    vote: tuple[float, ...] = setting((), "Each member's share of the vote; if empty, fitted on validation rows", low=0)

    @property
    def implementation(self) -> str:  # type: ignore[override]
        return ".committee:Committee" if self.members > 1 else ".mlp:MLP"

    def gains_by_refit(self, rows: int) -> bool:
        return self.members > 1 and rows <= 20_000

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if "model.members" in settings.auto:
            return
        if self.members > 1 and (self.class_ or self.kind != "mlp"):
            raise InputError("Only the built-in mlp can be a committee, so model.members must be 1.")
        if self.members > 1 and not self.hidden:
            raise InputError("The members of a committee need hidden units: set model.hidden, or model.members=1.")
        if self.members == 1 and self.ramps and settings.run.start_from:
            raise InputError("A single net cannot start from a committee. Leave out either --from or model.members=1.")
        if self.members == 1 and (self.ramps or self.vote):
            raise InputError("model.ramps and model.vote are for a committee, so they need model.members above 1.")
        if self.vote and (len(self.vote) != self.members or not any(self.vote)):
            raise InputError(f"model.vote needs a share for each of the {self.members} members, and not all 0.")


@dataclass(frozen=True)
class CNNSettings(NetworkSettings):
    kind = "cnn"
    implementation = ".cnn:CNN"
    random_settings = (*NOISES, "shift")

    hidden: tuple[int, ...] = setting((128,), "Units in each dense layer", low=1, high=1_000_000, auto=True)
    channels: tuple[int, ...] = setting(
        (16, 32), "Feature maps in each convolutional layer", low=1, high=4096, auto=True
    )
    kernel: int = setting(5, "Width of a kernel, in pixels", low=1, high=63, auto=True)
    padding: bool = setting(False, "Surround each map with zeros, so that convolving keeps its size", auto=True)
    pool: int = setting(2, "Width of a pool; 1 for no pooling", low=1, high=16)
    pooling: Literal["max", "mean"] = setting("max", "What a pool passes on")
    shift: int = setting(0, "Move each training picture by up to this many pixels", low=0, high=256, auto=True)

    @property
    def has_hidden_units(self) -> bool:
        return True

    @property
    def border(self) -> int:
        """The zeros on each side of a map."""
        return self.kernel // 2 if self.padding else 0

    def last_side(self, side: int) -> int:
        """What the layers leave of a picture's height or width; 0 if it is too small for them."""
        for _ in self.channels:
            side += 2 * self.border - self.kernel + 1
            if side < 1:
                return 0
            side = -(-side // self.pool)
        return side

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if not self.channels:
            raise InputError("model.channels needs at least one layer. With none, use mlp.")
        if self.neuron == "softmax":
            raise InputError("A cnn's hidden neurons each act alone, so model.neuron cannot be softmax.")


@dataclass(frozen=True)
class ExpertsSettings(NetworkSettings):
    kind = "mixture-of-experts"
    implementation = ".experts:MixtureOfExperts"

    hidden: tuple[int, ...] = setting((), "Units in each hidden layer of an expert", low=1, high=1_000_000, auto=True)
    experts: int = setting(4, "Expert nets", low=2, high=256)
    gate_hidden: tuple[int, ...] = setting((), "Units in each hidden layer of the gating net", low=1, high=1_000_000)

    @property
    def has_hidden_units(self) -> bool:
        return bool(self.hidden or self.gate_hidden)


@dataclass(frozen=True)
class PerceptronTraining(TrainSettings):
    batch_size: int = setting(1, "Cases in a step; the weights still change after each one", low=1, auto=True)


@dataclass(frozen=True)
class PerceptronSettings(SupervisedSettings):
    kind = "perceptron"
    implementation = ".perceptron:Perceptron"
    train_schema = PerceptronTraining

    average: bool = setting(True, "Until the data is separated, answer with the mean of all the weights so far")
    features: Literal["inputs", "products", "random"] = setting(
        "inputs", "What the decision unit sees: the inputs, their products in pairs too, or random threshold units too"
    )
    first_weights: tuple[float, ...] = setting(
        (), "Where a lone unit's weights start, with the bias last; empty for zeros", low=-1e6, high=1e6
    )
    detectors: int = setting(200, "Threshold units, when the features are random", low=1, high=100_000)

    def width(self, inputs: int) -> int:
        """The features of a case, the constant among them."""
        added = {"inputs": 0, "products": inputs * (inputs + 1) // 2, "random": self.detectors}
        return inputs + added[self.features] + 1

    def needs(self) -> Needs:
        return Needs(target="classes")

    def check(self, settings: Settings) -> None:
        if self.features != "random" and self.detectors != PerceptronSettings().detectors:
            raise InputError("model.detectors counts random features, so it needs model.features=random.")


@dataclass(frozen=True)
class BoostingSettings(SupervisedSettings):
    """An epoch is one round, which adds one net."""

    kind = "boosting"
    implementation = ".boosting:Boosting"
    train_schema = GradientSettings

    hidden: tuple[int, ...] = setting((3,), "Units in each hidden layer of a member", low=1, high=10_000, auto=True)
    neuron: Literal["rectified", "leaky", "logistic", "tanh"] = setting("tanh", "The hidden neuron")
    steps: int = setting(100, "Mini-batch steps that each member is trained for", low=1, high=10_000, live=True)


@dataclass(frozen=True)
class BayesSettings(SupervisedSettings):
    hidden: tuple[int, ...] = setting((2,), "Units in each hidden layer", low=1, high=10_000, auto=True)
    neuron: Literal["tanh", "logistic", "rectified"] = setting("tanh", "The hidden neuron")
    prior: float = setting(
        2.0,
        "Standard deviation of a bias's Gaussian prior; a weight's is this over the root of its fan-in",
        above=0,
    )
    noise: float = setting(
        0.0, "Standard deviation of a real target's noise, in its own units; 0 infers it", low=0, zero="inferred"
    )

    def check(self, settings: Settings) -> None:
        if settings.train.patience or settings.train.tolerance:
            raise InputError(
                "A posterior has no best step to stop at, so train.patience and train.tolerance must be 0."
            )


@dataclass(frozen=True)
class GridSettings(BayesSettings):
    kind = "bayes-grid"
    implementation = ".grid:BayesGrid"

    values: int = setting(9, "Values that each weight can take", low=2, high=100_000, auto=True)
    reach: float = setting(2.0, "The largest of them; they are evenly spaced about 0", above=0)
    compare: bool = setting(False, "With a single input, draw the ML and MAP fits beside the Bayesian one")

    def check(self, settings: Settings) -> None:
        super().check(settings)
        if settings.train.max_seconds:
            raise InputError("The grid's posterior needs exactly one pass over the data, so it takes no time budget.")


@dataclass(frozen=True)
class MCMCTraining(TrainSettings):
    batch_size: int = setting(
        0, "langevin: rows in a step, with no accept step then; 0 for all of them", low=0, auto=True, zero="all"
    )


@dataclass(frozen=True)
class MCMCSettings(BayesSettings):
    kind = "bayes-mcmc"
    implementation = ".mcmc:BayesMCMC"
    train_schema = MCMCTraining

    sampler: Literal["hamiltonian", "langevin"] = setting("hamiltonian", "How the chains move", auto=True)
    chains: int = setting(8, "Chains run at once", low=1, high=10_000, auto=True)
    leapfrog_steps: int = setting(25, "hamiltonian: gradients in a trajectory", low=1, high=10_000, live=True)
    step_size: float = setting(
        0.0, "Length of a step, in units of each weight's scale; 0 tunes it in burn-in", low=0, zero="tuned"
    )
    samples: int = setting(128, "The most samples kept from each chain, evenly thinned", low=8, high=100_000, auto=True)

    @property
    def sets_leapfrog_steps(self) -> bool:
        return self.leapfrog_steps != MCMCSettings().leapfrog_steps

    def check(self, settings: Settings) -> None:
        super().check(settings)
        chosen = "model.sampler" not in settings.auto
        hamiltonian = self.sampler == "hamiltonian" if chosen else self.sets_leapfrog_steps
        if hamiltonian and cast(MCMCTraining, settings.train).batch_size:
            raise InputError("A Hamiltonian trajectory needs the exact gradient: train.batch_size is for langevin.")
        if not hamiltonian and self.sets_leapfrog_steps:
            raise InputError("A Langevin step uses one gradient: model.leapfrog_steps is for hamiltonian.")


@dataclass(frozen=True)
class ComparisonSettings(MLPSettings):
    """Nets that share these settings but for a few, trained side by side on the same batches."""

    kind = "race"
    implementation = ".comparison:Comparison"

    entrants: Mapping[str, str] = setting({}, "What sets each net apart, as model.entrants.NAME = 'KEY=VALUE; ...'")

    def differences(self) -> dict[str, dict[str, Any]]:
        """The settings that each entrant has of its own."""
        return {name: parse_overrides(filter(str.strip, text.split(";"))) for name, text in self.entrants.items()}

    def entrant_settings(self, settings: Settings) -> dict[str, Settings]:
        shared = settings.values() | {"model.kind": "mlp", "model.class": "", "events": []}
        del shared["model.entrants"]
        found = {}
        for name, own in self.differences().items():
            for key, value in own.items():
                may_differ = key.startswith(("model.", "train.")) and key not in _SHARED
                if not may_differ and not (key == "data.normalize" and str(value) in RESCALINGS):
                    raise InputError(f"All the entrants share {key}, so {name!r} cannot set its own.")
            found[name] = Settings.build(shared | own)
            if found[name].model.needs().target == "classes" and self.needs().target != "classes":
                raise InputError(f"The entrant {name!r} needs classes, so they all must: set model.output=softmax.")
        return found

    def check(self, settings: Settings) -> None:
        if not self.entrants:
            raise InputError("A comparison of nets needs model.entrants.")
        self.entrant_settings(settings)
