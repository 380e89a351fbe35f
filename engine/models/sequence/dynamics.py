"""What a plain recurrent net does when it is set going and left alone, with no input (lecture 7)."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.models.diagrams import FEW_UNITS, unit_layer
from reverie.engine.views import Curve, Diagram, Edges, Line, Scatter, View

if TYPE_CHECKING:
    from reverie.engine.models.sequence.rnn import RNN

_STEPS = 75
_UNROLLED = 3
_PUSH = 0.4
_NUDGE = 0.001


def views(model: RNN) -> list[Showing]:
    builders: dict[str, tuple[Callable[[RNN], View], str]] = {
        "ringing": (_ringing, "The first units, after a push to the first and with no input."),
        "nudge": (_nudge, f"The distance between the states, after two pushes that differ by {_NUDGE}."),
    }
    if model.config.hidden == 2:
        builders["orbit"] = _orbit, "The two units' path after a push, with no input. ◆ is where it ends."
    if model.config.hidden <= FEW_UNITS:
        builders["unrolled"] = _unrolled, "The first steps after a push. Every layer has the same weights."
    return [Showing(name, partial(build, model), caption=caption) for name, (build, caption) in builders.items()]


def _left_alone(model: RNN, push: float = _PUSH) -> Tensor:
    """The states [steps, units], from one that is at rest but for its first unit."""
    silence = model.zeros(_STEPS, 1, model.task.inputs)
    start = model.initial_state(silence)
    start[0, 0] += push
    return torch.cat([start, model.forward(silence, start)[:, 0]])


def _ringing(model: RNN) -> Curve:
    units = to_array(_left_alone(model).T[:2])
    lines = tuple(Line(f"unit {n + 1}", np.arange(len(h)), h) for n, h in enumerate(units))
    return Curve(lines, "step", y_label="activity")


def _nudge(model: RNN) -> Curve:
    apart = to_array((_left_alone(model) - _left_alone(model, _PUSH + _NUDGE)).norm(dim=1)).clip(min=1e-12)
    return Curve((Line("", np.arange(len(apart)), apart),), "step", log=True, y_label="distance")


def _orbit(model: RNN) -> Scatter:
    first, second = to_array(_left_alone(model)).T
    paths = Line("path", first, second), Line("end", first[-1:], second[-1:], dots=True)
    return Scatter(np.zeros((0, 2)), (*model.limits, *model.limits), paths=paths, x_label="unit 1", y_label="unit 2")


def _unrolled(model: RNN) -> Diagram:
    layers = tuple(unit_layer(f"time {t}", "h", h) for t, h in enumerate(_left_alone(model)[: _UNROLLED + 1]))
    edges = tuple(Edges(t, t + 1, to_array(model.w), "forward", "W") for t in range(_UNROLLED))
    return Diagram(layers, edges)
