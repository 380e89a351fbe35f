"""Views of a Parzen window on one feature: the kernels that it adds up, and the estimate at three widths."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import to_array
from reverie.engine.views import Curve, Line

if TYPE_CHECKING:
    from reverie.engine.models.density.kde import KDE

_FACTOR = 6
_BINS = 30
_MOST_MARKED = 200


def window_views(model: KDE) -> list[Showing]:
    captions = {
        "estimate": (1.0, "The estimate, over the held-out rows' histogram."),
        "narrower": (1 / _FACTOR, f"With a window {_FACTOR} times narrower."),
        "wider": (_FACTOR, f"With a window {_FACTOR} times wider."),
    }
    return [
        Showing("windows", partial(_windows, model), caption="The training rows, and the sum of their kernels."),
        *(Showing(name, partial(_estimate, model, times), caption=text) for name, (times, text) in captions.items()),
    ]


def _windows(model: KDE) -> Curve:
    x = _along(model)
    places = model.plane.path(model.data["train"].spread(_MOST_MARKED).x).x
    rows = Line("rows", places, np.zeros(len(places)), dots=True)
    estimate = Line("estimate", model.plane.path(x).x, _density(model, x, model.value))
    return Curve((estimate, rows), model.plane.labels[0], y_label="density")


def _estimate(model: KDE, times: float) -> Curve:
    x = _along(model)
    along = model.plane.path(x).x
    split = "validation" if "validation" in model.data else "train"
    rows = model.data[split]
    weights = np.ones(len(rows)) if rows.weight is None else to_array(rows.weight)
    counts, edges = np.histogram(model.plane.path(rows.x).x, _BINS, (along[0], along[-1]), weights=weights)
    heights = counts / weights.sum() / np.diff(edges)
    seen = Line("held out" if split == "validation" else "data", (edges[1:] + edges[:-1]) / 2, heights, dots=True)
    estimate = Line("estimate", along, _density(model, x, times * model.value))
    return Curve((estimate, seen), model.plane.labels[0], y_label="density")


def _along(model: KDE) -> Tensor:
    """Points [count, 1] over the held-out rows too, and over the whole of every row's kernel."""
    ends = torch.cat([model.x - model.value, model.x + model.value, model.data.get("validation", model).x])
    low, high = float(ends.min()), float(ends.max())
    margin = 0.03 * (high - low)
    return torch.linspace(low - margin, high + margin, 400).to(ends)[:, None]


def _density(model: KDE, x: Tensor, h: float) -> Array:
    return to_array((model.log_density(x, h) + model.coding.log_jacobian).exp())
