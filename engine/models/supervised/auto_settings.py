"""Chooses the supervised models' "auto" settings, once the data is known."""

import math
from collections.abc import Mapping
from functools import singledispatch
from itertools import pairwise
from typing import Any, cast

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Dataset
from reverie.engine.data.read import named
from reverie.engine.errors import InputError
from reverie.engine.models.supervised import settings as kinds
from reverie.engine.settings import Settings
from reverie.engine.settings.gradient import FULL_BATCH, OptimizerSettings
from reverie.engine.settings.kinds import overrides

_SMALL_ROWS = 2000
_SMALL_VALUES = 500_000
_LARGE_ROWS = 200_000
_TAKE_ALL_ROWS = (*FULL_BATCH, "rprop")
_COMMITTEE_RATES = {"sgd": 0.6, "momentum": 0.1, "nesterov": 0.1, "adaptive-gains": 0.3}
"""For the rules whose steps grow with the gradient."""
_SAMPLING_WORK = 6e10
"""Multiply-adds in the forward passes of one stage of sampling."""


class Choices(dict[str, Any]):
    """Every setting by key. A suggestion is taken only where the user left the choice open."""

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings.values())
        self._open = settings.auto
        self.update({key: field.default for key, field in settings.fields().items() if key in self._open})

    def suggest(self, key: str, value: Any) -> Any:
        if key in self._open:
            self[key] = value
        return self[key]

    def settle(self, key: str, value: Any) -> None:
        """A suggestion that no later one overrules."""
        self.suggest(key, value)
        self._open -= {key}


@singledispatch
def choose(model: kinds.SupervisedSettings, settings: Settings, data: Dataset) -> Mapping[str, Any]:
    """A value for each "auto" key. Each kind of `model` settings has its own function below."""
    return {}


@choose.register
def _mlp(model: kinds.MLPSettings, settings: Settings, data: Dataset) -> Choices:
    auto = Choices(settings)
    if _suits_committee(auto, model, settings, data):
        auto.suggest("model.members", len(model.vote) or _affordable_members(auto, data))
    if auto["model.members"] > 1:
        return _committee(auto, model, settings, data)
    if auto["model.hidden"]:
        auto.settle("train.optimizer", "momentum")
    return _dense(auto, model, settings, data)


def _suits_committee(auto: Choices, model: kinds.MLPSettings, settings: Settings, data: Dataset) -> bool:
    """Whether the net is left to us, and the data is the user's table."""
    is_generated = settings.data.source in named.names() and not named.files_of(settings.data.source)
    is_table = bool(data.encoding.column_features) and not is_generated
    is_affordable = auto["train.optimizer"] not in _TAKE_ALL_ROWS or _is_small(data)
    return "model.hidden" in settings.auto and not model.class_ and is_table and is_affordable


def _affordable_members(auto: Choices, data: Dataset) -> int:
    if _is_small(data) and auto["train.optimizer"] not in FULL_BATCH:
        return 8
    return 4 if len(data.train) <= _LARGE_ROWS else 2


def _committee(auto: Choices, model: kinds.MLPSettings, settings: Settings, data: Dataset) -> Choices:
    from reverie.engine.models.supervised import ramps

    rows, features = data.train.x.shape
    levels = ramps.levels_of_numbers(data.train.x[ramps.sampled_rows(rows, features)], data.encoding)
    each = min(ramps.most_for_each(levels, min(max(192, 8 * len(levels)), 1024)), 32)
    auto.suggest("model.ramps", ramps.short_ramps(levels, each))
    auto.suggest("model.hidden", (64, 64))
    auto.settle("train.optimizer", "adam")
    auto.settle("train.weight_decay", _rounded(0.1 / rows**0.5))
    if _is_small(data) and auto["train.optimizer"] in (*FULL_BATCH, *_COMMITTEE_RATES):
        # These fit the noise slowly, and a few validation rows would often stop them far too soon.
        auto.settle("train.patience", 0)
    if _choose_optimizer(auto, model, settings, data) in FULL_BATCH:
        return auto
    auto.suggest("model.dropout", 0.1)
    if rate := _COMMITTEE_RATES.get(auto["train.optimizer"]):
        auto.settle("train.learning_rate", rate)
        auto.suggest("train.clip", 1.0)
    batch = 128 if rows <= 20_000 else 512
    most_steps = min(max(30 * rows // batch, 3000), 15_000)
    steps = min(max(80 * rows // batch, 600), most_steps)
    _fit_steps(auto, rows, rate=0.03, batch=batch, steps=steps, most_epochs=600, adam=0.01, least_epochs=1)
    return auto


def _dense(auto: Choices, model: kinds.NetworkSettings, settings: Settings, data: Dataset) -> Choices:
    rows, pictures, classes = len(data.train), data.encoding.picture, data.encoding.classes
    hidden = auto.suggest("model.hidden", (256, 128) if pictures else (128, 64))
    squared = model.output == "linear" or not classes
    optimizer = _choose_optimizer(auto, model, settings, data)
    if not hidden:
        # The loss has one minimum, and that is the answer. Decay keeps it finite when the classes are separable.
        auto.suggest("train.weight_decay", 0.0 if squared else _rounded(1 / rows))
        auto.settle("train.patience", 0)
    if optimizer in FULL_BATCH:
        return auto
    if hidden:
        # The fewer the rows, the more a net must be held back. With one or two inputs, rows go much further.
        many_inputs = data.encoding.features > 2
        strength = 0.5
        if many_inputs:  # Classes in a table tend to overlap, which a net mistakes for detail.
            strength = 8 if classes and not pictures else 4
        decay = min(max(strength / rows, 2e-4 if pictures else 0), 1e-2)
        auto.suggest("train.weight_decay", _rounded(decay))
        auto.suggest("model.dropout", 0.1 if many_inputs and rows <= 20_000 and min(hidden) >= 32 else 0.0)
        auto.suggest("train.clip", 0.0 if pictures and classes else 2.0)
        rate = 0.1 if pictures and classes else 0.03
    else:
        # On a linear unit's error surface, a step is stable below 2 over the steepest curvature.
        rate = (1 if squared else 4) / _steepest(data.train.x)
    _fit_steps(auto, rows, rate, batch=100 if pictures or rows > 20_000 else 32, steps=5000 if pictures else 6000)
    return auto


@choose.register
def _cnn(model: kinds.CNNSettings, settings: Settings, data: Dataset) -> Choices:
    auto = Choices(settings)
    side = min((data.encoding.picture or (28,))[:2])
    layers = min(max(2, round(math.log2(side / 7))), 6)  # Each layer halves the picture.
    channels = auto.suggest("model.channels", (16, 32, 32, 64, 64, 64)[:layers])
    kernel = auto.suggest("model.kernel", 5 if 20 <= side < 48 else 3)
    unpadded = kinds.CNNSettings(channels=channels, kernel=kernel, pool=model.pool)
    auto.suggest("model.padding", unpadded.last_side(side) < 3)
    if _choose_optimizer(auto, model, settings, data) not in FULL_BATCH:
        auto.suggest("model.shift", side // 14)
        auto.suggest("model.dropout", 0.1)
        auto.suggest("train.weight_decay", 2e-4)
        auto.suggest("train.clip", 2.0)
        _fit_steps(auto, len(data.train), rate=0.08, batch=64, steps=6500, most_epochs=15)
    return auto


@choose.register
def _experts(model: kinds.ExpertsSettings, settings: Settings, data: Dataset) -> Choices:
    auto = Choices(settings)
    rows, features = len(data.train), data.encoding.features
    if _choose_optimizer(auto, model, settings, data) not in FULL_BATCH:
        auto.suggest("train.weight_decay", _rounded((1 if features > 2 else 0.03) / rows))
        auto.suggest("train.clip", 2.0)
        _fit_steps(auto, rows, rate=0.03, batch=100, steps=3000, adam=_rounded(0.15 / max(features, 3) ** 0.7))
    return auto


@choose.register
def _perceptron(model: kinds.PerceptronSettings, settings: Settings, data: Dataset) -> dict[str, Any]:
    rows, width = len(data.train), model.width(data.encoding.features)
    # A few cases are there to be watched one by one. Many go in batches that fit the cache.
    batch = math.ceil(rows / 250) if rows <= _SMALL_ROWS else min(math.ceil(rows / 4), max(2**18 // width, 16))
    epochs = min(max(5 * 10**9 // (rows * width * data.encoding.outputs), 1), 30)
    return {"train.batch_size": batch, "train.epochs": epochs}


@choose.register
def _boosting(model: kinds.BoostingSettings, settings: Settings, data: Dataset) -> dict[str, Any]:
    features = data.encoding.features
    return {
        "model.hidden": (min(max(6, 2 * data.encoding.outputs, 2 * round(features**0.5)), 64),),
        "train.learning_rate": 0.2 if features <= 2 else 0.02,
        "train.epochs": 150 if features <= 2 else 60,
    }


@choose.register
def _grid(model: kinds.GridSettings, settings: Settings, data: Dataset) -> Choices:
    """Six weights have nine values each. Fewer weights get a finer grid with about as many points."""
    auto, encoding = Choices(settings), data.encoding
    hidden = auto.suggest("model.hidden", (2,) if encoding.features == 1 else ())
    sizes = (encoding.features, *hidden, 1 if len(encoding.classes) == 2 else encoding.outputs)
    weights = sum((inputs + 1) * units for inputs, units in pairwise(sizes)) - (sizes[-1] if hidden else 0)
    finest = min(9**6, 5e8 / len(data.train)) ** (1 / weights)
    auto.suggest("model.values", min(max(int(finest - 1) | 1, 9), 201))  # An odd number, so that 0 is among them.
    return auto


@choose.register
def _mcmc(model: kinds.MCMCSettings, settings: Settings, data: Dataset) -> Choices:
    """Exact Hamiltonian moves while a pass over the data is cheap, and otherwise Langevin steps on mini-batches."""
    auto = Choices(settings)
    rows = len(data.train)
    hidden = auto.suggest("model.hidden", (32,) if data.encoding.picture else (12,))
    sizes = (data.encoding.features, *hidden, data.encoding.outputs)
    weights = sum(inputs * units for inputs, units in pairwise(sizes))
    row_work = weights + 50 * sum(sizes[1:])  # A unit's exponential costs about as much as 50 multiply-adds.
    cheap = rows * row_work <= 2_500_000
    chains = auto.suggest("model.chains", 8 if cheap else 4)
    auto.suggest("model.samples", 128 if weights < 1000 else 32)
    usual_batch = 0 if cheap or overrides(model, "hamiltonian", "energy") else 128
    if overrides(model, "langevin"):  # That move is only for batches of fewer than all the rows.
        usual_batch = min(128, math.ceil(rows / 2))
    exact = not (usual_batch or auto["train.batch_size"]) or model.sets_leapfrog_steps
    hamiltonian = auto.suggest("model.sampler", "hamiltonian" if exact else "langevin") == "hamiltonian"
    batch = min(auto.suggest("train.batch_size", 0 if hamiltonian else usual_batch), rows) or rows
    gradients = math.ceil(rows / batch) * (model.leapfrog_steps if hamiltonian else 1)
    epoch_work = gradients * (chains * batch * row_work + 3e6)
    epochs = auto.suggest("train.epochs", max(int(_rounded(_SAMPLING_WORK / epoch_work)), 3))
    auto.suggest("train.validate_every", max(1, epochs // 20))
    return auto


def _choose_optimizer(auto: Choices, model: kinds.NetworkSettings, settings: Settings, data: Dataset) -> str:
    """A full-batch method for small data, unless another setting or the user's own step calls for an update rule."""
    train = cast(OptimizerSettings, settings.train)
    rows = len(data.train)
    of_rules = ("learning_rate", "schedule", "final_rate", "warmup", "momentum", "clip", "l1_decay", "max_norm")
    wants_batches = train.batch_size and train.changed("batch_size")
    has_own_step = overrides(model, "learn") and not overrides(model, "line_search")
    needs_rule = model.rough_settings() or train.changed(*of_rules) or wants_batches or has_own_step
    optimizer: str = auto.suggest("train.optimizer", "lbfgs" if _is_small(data) and not needs_rule else "momentum")
    if optimizer in FULL_BATCH:
        if has_own_step:
            raise InputError(
                f"Your model overrides learn, which train.optimizer={optimizer} never calls. "
                "Use momentum or adam, or override gradient instead."
            )
        # A line search goes all the way to the minimum, so only decay keeps it from fitting the noise.
        auto.suggest("train.weight_decay", _rounded((2 if data.encoding.features > 2 else 0.2) / rows))
        auto.suggest("train.batch_size", 0)
        _fit_validation(auto, auto.suggest("train.epochs", 40 if optimizer == "hessian-free" else 200))
    return optimizer


def _is_small(data: Dataset) -> bool:
    return len(data.train) <= _SMALL_ROWS and data.train.x.size <= _SMALL_VALUES


def _fit_steps(
    auto: Choices,
    rows: int,
    rate: float,
    batch: int,
    steps: int,
    most_epochs: int = 200,
    adam: float = 0.002,
    least_epochs: int = 3,
) -> None:
    """The learning `rate` suits momentum 0.9. The run lasts about this many `steps`."""
    optimizer = auto["train.optimizer"]
    if optimizer != "rprop" and auto["model.hidden"]:  # Rprop's rate sets only its first step.
        auto.suggest("train.warmup", 0.05)
    scales = {"sgd": 3.0} if auto["model.hidden"] else {"adaptive-gains": 0.2}
    fixed = {"rprop": 0.01, "rmsprop": adam / 2, "adam": adam}  # Their steps do not grow with the gradient.
    auto.suggest("train.learning_rate", fixed.get(optimizer) or _rounded(rate * scales.get(optimizer, 1.0)))
    # Rprop trusts the sign of each gradient, which is mere noise in a small batch.
    batch = auto.suggest("train.batch_size", 0 if optimizer == "rprop" else batch) or rows
    epochs = min(max(round(steps / math.ceil(rows / batch)), least_epochs), most_epochs)
    _fit_validation(auto, auto.suggest("train.epochs", epochs))


def _fit_validation(auto: Choices, epochs: int) -> None:
    """Much of the gain comes late, as the rate falls. So patience outlasts half of the run."""
    every = auto.suggest("train.validate_every", max(1, epochs // 50))
    auto.suggest("train.patience", max(10, (epochs or 50) * 2 // (3 * every)))


def _steepest(x: Array) -> float:
    """About the greatest curvature that a mini-batch gives a linear unit's squared error."""
    lengths = np.einsum("ij,ij->i", x, x) + 1
    sample = x[:: max(1, len(x) // 1000)].astype(np.float64)
    direction: Array = np.random.default_rng(0).normal(size=x.shape[1:])
    for _ in range(15):
        direction = sample.T @ (sample @ (direction / (np.linalg.norm(direction) or 1))) / len(sample)
    return float(np.linalg.norm(direction) + 1 + lengths.max() / min(32, len(x)))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
