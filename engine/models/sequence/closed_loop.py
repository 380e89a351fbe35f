"""Runs a net on a series' inputs alone. Its own outputs are fed back in place of the target."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import TYPE_CHECKING

from torch import Tensor

from reverie.engine.backend.recurrence import last_features
from reverie.engine.data.layouts.series import SeriesSplit
from reverie.engine.errors import InputError
from reverie.engine.models.batch import Batch

if TYPE_CHECKING:
    from reverie.engine.models.sequence.net_forecasting import NetForecasting

_LIMIT = 8
"""In standard deviations. A net that strayed further would feed on its own errors."""


def run_on_inputs(task: NetForecasting, given: SeriesSplit) -> tuple[Batch, Tensor, Tensor]:
    """The series with a stand-in for each target, and each step's inputs and encoded outputs, as [steps, 1, ...]."""
    model, encoding = task.model, task.members[0]
    if task.wanders.any():
        raise InputError(
            f"{encoding.names[0]!r} is modelled by its changes, so its level cannot be known from the inputs alone. "
            "Give its first values, and use forecast."
        )
    values = given.series.values.copy()
    for place in task.targets:
        transform = encoding.transforms[place]
        values[:, place] = math.exp(transform.offset) if transform.log else transform.offset
    split = task.on_device(encoding.encode(replace(given.series, values=values)))
    x = task.whole_series(split, 0, len(split))
    z = x.new_empty(len(x), 1, len(task.targets))
    state = model.initial_state(x)
    for t in range(len(x)):
        if t:
            x[t, :, task.targets] = z[t - 1].clamp(-_LIMIT, _LIMIT)
        features, state = last_features(model, x[t : t + 1], state, 1)
        z[t] = model.output(features)[0, :, task.targets]
    return split, x, z
