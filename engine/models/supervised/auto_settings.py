"""Settles the "auto" settings of a net that learns by backpropagation, once the data is known."""

import math
from itertools import pairwise
from typing import Any, cast

import numpy as np

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Dataset
from reverie.engine.models.supervised.settings import CNNSettings, MCMCSettings, NetworkSettings
from reverie.engine.settings import Settings
from reverie.engine.settings.gradient import FULL_BATCH, OptimizerSettings

SMALL_ROWS = 2000
_SMALL_VALUES = 500_000
_SAMPLING_WORK = 6e10
"""Multiply-adds in the forward passes of one stage of sampling."""


class Plan(dict[str, Any]):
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


def for_dense(settings: Settings, data: Dataset) -> Plan:
    plan, pictures = Plan(settings), bool(data.encoding.picture)
    hidden = plan.suggest("model.hidden", (256, 128) if pictures else (128, 64))
    rows, classes = len(data.train), bool(data.encoding.classes)
    squared = plan["model.output"] == "linear" or not classes
    optimizer = _choose_optimizer(plan, settings, data)
    if not hidden:
        # The loss has one minimum, and that is the answer. Decay keeps it finite when the classes are separable.
        plan.suggest("train.weight_decay", 0.0 if squared else _rounded(1 / rows))
        plan.settle("train.patience", 0)
    if optimizer in FULL_BATCH:
        return plan
    if hidden:
        # The fewer the rows, the more a net must be held back. With one or two inputs, rows go much further.
        roomy = data.encoding.features > 2
        # Classes in a table tend to overlap, which a net mistakes for detail.
        strength = 0.5 if not roomy else 8 if classes and not pictures else 4
        decay = min(max(strength / rows, 2e-4 if pictures else 0), 1e-2)
        plan.suggest("train.weight_decay", _rounded(decay))
        plan.suggest("model.dropout", 0.1 if roomy and rows <= 20_000 and min(hidden) >= 32 else 0.0)
        plan.suggest("train.clip", 0.0 if pictures and classes else 2.0)
        rate = 0.1 if pictures and classes else 0.03
    else:
        # On a linear unit's error surface, a step is stable below 2 over the steepest curvature.
        rate = (1 if squared else 4) / _steepest(data.train.x)
    _fit_steps(plan, rows, rate, 100 if pictures or rows > 20_000 else 32, 5000 if pictures else 6000)
    return plan


def for_convolution(settings: Settings, data: Dataset) -> Plan:
    plan, side = Plan(settings), min((data.encoding.picture or (28,))[:2])
    # Each layer halves the picture, so a larger one gets more layers.
    layers = min(max(2, round(math.log2(side / 7))), 6)
    plan.suggest("model.channels", (16, 32, 32, 64, 64, 64)[:layers])
    plan.suggest("model.kernel", 5 if 20 <= side < 48 else 3)
    sized = CNNSettings(**{name: plan[f"model.{name}"] for name in ("channels", "kernel", "pool")})
    plan.suggest("model.padding", sized.last_side(side) < 3)
    if _choose_optimizer(plan, settings, data) not in FULL_BATCH:
        plan.suggest("model.shift", side // 14)
        plan.suggest("model.dropout", 0.1)
        plan.suggest("train.weight_decay", 2e-4)
        plan.suggest("train.clip", 2.0)
        _fit_steps(plan, len(data.train), 0.08, 64, 6500, most_epochs=15)
    return plan


def for_experts(settings: Settings, data: Dataset) -> Plan:
    plan = Plan(settings)
    if _choose_optimizer(plan, settings, data) not in FULL_BATCH:
        plan.suggest("train.weight_decay", _rounded((1 if data.encoding.features > 2 else 0.03) / len(data.train)))
        plan.suggest("train.clip", 2.0)
        _fit_steps(plan, len(data.train), 0.03, 100, 3000, adam=_rounded(0.15 / max(data.encoding.features, 3) ** 0.7))
    return plan


def for_sampling(settings: Settings, data: Dataset) -> Plan:
    """Exact Hamiltonian moves while a pass over the data is cheap, and otherwise Langevin steps on mini-batches."""
    plan, encoding, rows = Plan(settings), data.encoding, len(data.train)
    hidden = plan.suggest("model.hidden", (32,) if encoding.picture else (12,))
    sizes = (encoding.features, *hidden, encoding.outputs)
    # A unit's exponential costs about as much as this many multiply-adds.
    weights, units = sum(a * b for a, b in pairwise(sizes)), 50 * sum(sizes[1:])
    cheap = rows * (weights + units) <= 2_500_000
    chains = plan.suggest("model.chains", 8 if cheap else 4)
    plan.suggest("model.samples", 128 if weights < 1000 else 32)
    exact = (cheap and not plan["train.batch_size"]) or plan["model.leapfrog_steps"] != MCMCSettings().leapfrog_steps
    sampler = plan.suggest("model.sampler", "hamiltonian" if exact else "langevin")
    batch = min(plan.suggest("train.batch_size", 0 if cheap or sampler == "hamiltonian" else 128), rows) or rows
    gradients = math.ceil(rows / batch) * (plan["model.leapfrog_steps"] if sampler == "hamiltonian" else 1)
    epoch_work = gradients * (chains * batch * (weights + units) + 3e6)
    epochs = plan.suggest("train.epochs", max(int(_rounded(_SAMPLING_WORK / epoch_work)), 3))
    plan.suggest("train.validate_every", max(1, epochs // 20))
    return plan


def _choose_optimizer(plan: Plan, settings: Settings, data: Dataset) -> str:
    """A full-batch method for small data, unless another setting calls for an update rule. Also settles its needs."""
    model, train, rows = cast(NetworkSettings, settings.model), cast(OptimizerSettings, settings.train), len(data.train)
    of_rules = ("learning_rate", "schedule", "final_rate", "warmup", "momentum", "clip", "l1_decay", "max_norm")
    needs_rule = model.unsmooth() or train.changed(*of_rules) or (train.batch_size and train.changed("batch_size"))
    small = rows <= SMALL_ROWS and data.train.x.size <= _SMALL_VALUES
    optimizer: str = plan.suggest("train.optimizer", "lbfgs" if small and not needs_rule else "momentum")
    if optimizer in FULL_BATCH:
        # A line search goes all the way to the minimum, so only decay keeps it from fitting the noise.
        plan.suggest("train.weight_decay", _rounded((2 if data.encoding.features > 2 else 0.2) / rows))
        plan.suggest("train.batch_size", 0)
        _fit_validation(plan, plan.suggest("train.epochs", 40 if optimizer == "hessian-free" else 200))
    return optimizer


def _fit_steps(
    plan: Plan, rows: int, rate: float, batch: int, steps: int, most_epochs: int = 200, adam: float = 0.002
) -> None:
    """`rate` suits momentum 0.9. The run lasts about this many `steps`."""
    optimizer = plan["train.optimizer"]
    if optimizer != "rprop" and plan.get("model.hidden"):  # Rprop's rate sets only its first step.
        plan.suggest("train.warmup", 0.05)
    scale = {"sgd": 3.0} if plan.get("model.hidden") else {"adaptive-gains": 0.2}
    sign_like = {"rprop": 0.01, "rmsprop": adam / 2, "adam": adam}  # Their steps do not grow with the gradient.
    plan.suggest("train.learning_rate", sign_like.get(optimizer) or _rounded(rate * scale.get(optimizer, 1.0)))
    # Rprop trusts the sign of each gradient, which is mere noise in a small batch.
    batch = plan.suggest("train.batch_size", 0 if optimizer == "rprop" else batch) or rows
    epochs = min(max(round(steps / math.ceil(rows / batch)), 3), most_epochs)
    _fit_validation(plan, plan.suggest("train.epochs", epochs))


def _fit_validation(plan: Plan, epochs: int) -> None:
    """Much of the gain comes late, as the rate falls. So patience outlasts half of the run."""
    every = plan.suggest("train.validate_every", max(1, epochs // 50))
    plan.suggest("train.patience", max(10, (epochs or 50) * 2 // (3 * every)))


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
