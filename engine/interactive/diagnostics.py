"""What is going wrong with a run, in plain words, said only once the evidence is there."""

from dataclasses import dataclass
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np
import psutil
import torch
from torch import Tensor

from reverie.engine.interactive.toolbox import TOOL_STREAM
from reverie.engine.models.abilities import HasChains, HasUnits
from reverie.engine.models.base import Model
from reverie.engine.runs.folder import RunFolder
from reverie.engine.runs.log import MetricLog
from reverie.engine.views import Curve

_CHAIN_STEPS = 200
"""A chain that mixes has forgotten where it was this many steps ago."""


@dataclass(frozen=True)
class Checkup:
    diagnoses: tuple[str, ...]
    machine: dict[str, str]
    """Memory and processor use, by name."""


class Diagnostics:
    """Examines one run again and again, in the loop's thread. It changes nothing."""

    def __init__(self, model: Model[Any], run: Path) -> None:
        self._log = MetricLog(RunFolder(run).log)
        self._stages = [(stage.objective, stage.maximize) for stage in model.stages()]
        self._chains: tuple[int, Tensor] | None = None
        self._stuck = False
        self._process = psutil.Process()
        self._process.cpu_percent()
        self._cpu = ""
        self._cpu_read = monotonic()

    def examine(self, model: Model[Any], step: int) -> Checkup:
        self._log.read()
        objective, maximize = self._stages[model.stage]
        found = [self._not_mixing(model, step)]
        if len(self._stages) == 1:  # A later stage's curve is not to be held against an earlier one's.
            found.append(overfitting(self._log.curve(objective), objective, maximize))
        if step and "train" in model.data and isinstance(model, HasUnits):
            x = model.data["train"].spread(256).x
            if x.ndim == 2 and len(x) >= 32:
                with model.random.aside(TOOL_STREAM):
                    layers = model.activities(x)
                found += [idle_units(activities, name) for name, activities in layers.items()]
        return Checkup(tuple(filter(None, found)), self._machine(model.device))

    def _not_mixing(self, model: Model[Any], step: int) -> str:
        if isinstance(model, HasChains) and (not self._chains or step - self._chains[0] >= _CHAIN_STEPS):
            now = model.chain_states().clone()
            before = self._chains[1] if self._chains else None
            self._stuck = before is not None and before.shape == now.shape and autocorrelation(before, now) > 0.8
            self._chains = (step, now)
        if not self._stuck:
            return ""
        return "The chains are not mixing: each stays near where it was. Try more Gibbs steps, or weight decay."

    def _machine(self, device: torch.device) -> dict[str, str]:
        if monotonic() - self._cpu_read >= 1:  # Over a few clock ticks it reads 0%, or thousands.
            self._cpu = f"{self._process.cpu_percent():.0f}%"
            self._cpu_read = monotonic()
        machine = {"memory": f"{self._process.memory_info().rss / 1e6:,.0f} MB"}
        if self._cpu:
            machine["CPU"] = self._cpu
        if device.type == "cuda":
            machine["GPU memory"] = f"{torch.cuda.memory_reserved(device) / 1e6:,.0f} MB"
            try:
                machine["GPU"] = f"{torch.cuda.utilization(device)}%"
            except (ImportError, RuntimeError):
                machine["GPU"] = "needs nvidia-ml-py"
        return machine


def overfitting(curve: Curve, name: str, maximize: bool) -> str:
    """The last three validations are clearly worse than the best, while training has gone on improving."""
    lines = {line.name: line for line in curve.lines}
    if "train" not in lines or "validation" not in lines:
        return ""
    train, held = lines["train"], lines["validation"]
    sign = -1 if maximize else 1
    losses = sign * held.y
    best = int(losses.argmin())
    if len(losses) - best < 4 or not np.isfinite(losses).all():
        return ""
    then = sign * train.y[np.abs(train.x - held.x[best]).argsort()[:5]].mean()
    if losses[-3:].min() - losses[best] <= 0.1 * abs(losses[best]) or sign * train.y[-5:].mean() >= then:
        return ""
    return (
        f"Overfitting: validation {name.replace('_', ' ')} has worsened since epoch {held.x[best]:.4g}, while "
        "training still improves. Try weight decay, dropout or more data."
    )


def idle_units(activities: Tensor, layer: str) -> str:
    """For activities [cases, units]: whether a quarter of the units never answer to their input."""
    if activities.ndim != 2 or activities.shape[1] < 4:
        return ""
    low, high = activities.aminmax(dim=0)
    units = activities.shape[1]
    dead = int(((low == 0) & (high == 0)).sum())
    if 4 * dead > units:
        return f"{dead} of {units} units ({layer}) are dead: no case turns them on. Try a lower learning rate."
    if low.min() >= -1 and high.max() <= 1:
        floor = -1 if low.min() < 0 else 0
        saturated = int(((low > 0.99) | (high < floor + 0.01)).sum())
        if 4 * saturated > units:
            return (
                f"{saturated} of {units} units ({layer}) are saturated: on or off for every case. "
                "Try a lower learning rate, or weight decay."
            )
    return ""


def autocorrelation(before: Tensor, after: Tensor) -> float:
    """The correlation of chains [chains, units] with their own past, leaving out what all have in common."""
    first, second = (chains.float() - chains.float().mean(0) for chains in (before, after))
    return float(torch.cosine_similarity(first.flatten(), second.flatten(), dim=0))
