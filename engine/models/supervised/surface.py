"""Draws the paths that weights have taken over the error surface."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.supervised.backprop import BackpropNet
from reverie.engine.models.supervised.flat_nets import FlatNets
from reverie.engine.optim.parameters import pack
from reverie.engine.views import Line, Scatter

_GRID = 41


def error_surface(models: Mapping[str, BackpropNet[Any]], train: Batch, only: str | None = None) -> Scatter:
    """The nets' paths over the training loss of the first, in the plane that lies nearest to those paths.

    With `only`, one net's path is drawn in the frame of them all, so that pictures side by side can be compared.
    """
    model = next(iter(models.values()))
    nets = FlatNets(model.random, model.sizes, model.config.neuron)
    cases = train.spread(127)

    def losses(w: Tensor) -> Tensor:
        pieces = (z for _, z in nets.outputs(w, cases.x))
        return torch.cat([model.loss(z, cases.target.expand(len(z), *cases.target.shape))[0].mean(1) for z in pieces])

    paths = {name: _path(each) for name, each in models.items()}
    points = torch.cat(list(paths.values())).nan_to_num(0, 0, 0)
    ends = torch.stack([path[-1] for path in paths.values()])
    centre = ends[losses(ends).nan_to_num(torch.inf).argmin()].nan_to_num(0, 0, 0)
    is_bowl = model.sizes == (2, 1) and not model.coding.classes
    if is_bowl:  # Its lowest point is known, and keeping that in sight holds the frame still.
        centre = _least_squares(train)
        points = torch.cat([points, centre[None]])
    basis = torch.eye(2, points.shape[1]).to(points)  # A neuron with two inputs has its two weights as the axes.
    axis = "weight"
    if model.sizes != (2, 1) and len(points) > 2:
        axis = "direction"
        basis = torch.linalg.svd(points - centre, full_matrices=False).Vh[:2]
        # A direction's sign is arbitrary, so it is tied to the data, or the picture would flip between frames.
        basis = basis * torch.where(basis @ (points - centre).pow(3).sum(0) > 0, -1, 1)[:, None]
    left, right, bottom, top = extent = _extent(points @ basis.T)
    grid = torch.cartesian_prod(torch.linspace(bottom, top, _GRID), torch.linspace(left, right, _GRID)).flip(1)
    height = losses(centre + (grid.to(points) - centre @ basis.T) @ basis).nan_to_num(0, 0, 0)
    height = (height - height.min()).sqrt()
    level = 1 - height / height.max().clamp(min=1e-30)
    places = {name: to_array(path @ basis.T) for name, path in paths.items()}
    shown = {name: place if only in (None, name) else place[:0] for name, place in places.items()}
    marks = [place[-1:] for place in shown.values()]
    lines = [Line(name, place[:, 0], place[:, 1]) for name, place in shown.items()]
    if is_bowl:
        lines.append(Line("minimum", to_array(centre[:1]), to_array(centre[1:2]), dots=True))
    return Scatter(
        np.concatenate(marks),
        extent,
        np.repeat(np.arange(len(marks)), list(map(len, marks))),
        tuple(name if len(place) else "" for name, place in shown.items()),
        to_array(level.square().view(_GRID, _GRID)),
        tuple(lines),
        x_label=f"{axis} 1",
        y_label=f"{axis} 2",
        field_label="loss",
        field_ends=("high", "low"),
    )


def _least_squares(train: Batch) -> Tensor:
    """The weights of the best linear neuron, with the bias last."""
    x = np.pad(to_array(train.x), ((0, 0), (0, 1)), constant_values=1)
    return torch.from_numpy(np.linalg.lstsq(x, to_array(train.target[:, 0]))[0]).to(train.x)


def _path(model: BackpropNet[Any]) -> Tensor:
    """Where the weights have been, and where they are: [points, weights]."""
    assert model.path
    past, now = model.path.entries(), pack(model.params.values)[:1]
    return past if torch.equal(past[-1:], now) else torch.cat([past, now])


def _extent(places: Tensor) -> tuple[float, float, float, float]:
    """Left, right, bottom and top. Both axes have the same scale, so that a round bowl looks round."""
    (left, bottom), (right, top) = places.amin(0).tolist(), places.amax(0).tolist()
    x, y = (left + right) / 2, (bottom + top) / 2
    reach = 0.7 * max(right - left, top - bottom, 0.04)
    return x - reach, x + reach, y - reach, y + reach
