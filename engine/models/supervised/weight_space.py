"""Weight space (lecture 2), for a perceptron with one input: its weight and its bias are a point in a plane.

A case x is the vector (x, 1) there. The weights that get it right lie on one side of the line square to that vector.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.online import decide
from reverie.engine.models.base import Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.rehearsal import Rehearsal
from reverie.engine.pictures.scales import number
from reverie.engine.views import Curve, Line, Scatter, Table, Text

if TYPE_CHECKING:
    from reverie.engine.models.supervised.perceptron import Perceptron

_GRID = 81
_LEAST_REACH = 4.0
_LISTED = 12
"""The most cases in a table."""
_NO_SOLUTION = Text("No weights were found that get every case right.")


def views(model: Perceptron) -> list[Showing]:
    caption = "Each point is a weight and a bias. The line is the case in hand, and the arrow is its input vector."
    offered = [
        Showing("weight space", partial(_all_cases, model), caption="How many cases each weight and bias get right."),
        Showing("constraint", partial(_one_case, model), caption=caption, follows=True),
        Showing("cases", lambda: _totals(model, {"z": model.w[0]}), "weights", "Each case's total input."),
        Showing("solutions", partial(_two_solutions, model), caption="Two solutions, and their average."),
        Showing("averaging", partial(_averaging, model), "weights", "Each case's total input, for those three."),
    ]
    caption = "The squared distance to one generously feasible weight vector. Each mistake lowers it."
    return [*offered, Showing("distance", partial(_distance, model), "curve", caption)] if model.path else offered


def totals_by_class(model: Perceptron) -> Curve:
    """For a lone unit with any number of inputs."""
    cases = model.shown_cases()
    z = model.features(cases.x) @ model.w[0, :-1] + model.w[0, -1]
    classes = {str(name): to_array(z[cases.target == number]) for number, name in enumerate(model.coding.classes)}
    dots = (Line(name, np.arange(1, len(each) + 1), each, dots=True) for name, each in classes.items())
    ends = np.array([1, max(map(len, classes.values()))])
    means = (Line(f"mean of {name}", ends, np.full(2, each.mean())) for name, each in classes.items() if len(each))
    return Curve((*dots, *means), "case", y_label="total input")


def _all_cases(model: Perceptron) -> Scatter:
    return _space(model, model.shown_cases(), _line("path", _path(model)), _line("now", model.w, dots=True))


def _one_case(model: Perceptron, rehearsal: Rehearsal) -> Scatter:
    row = rehearsal.pick([model.w.T.shape]).case
    case = rehearsal.batch[0][row : row + 1]
    vector = np.array([float(case.x[0, 0]), 1.0])
    along = vector / np.linalg.norm(vector)
    across = np.array([-along[1], along[0]])
    barbs = [vector - 0.4 * along + side * 0.2 * across for side in (-1, 1)]
    arrow = Line("input vector", *np.array([0 * vector, vector, barbs[0], vector, barbs[1]]).T)
    plane = Line("z = 0", *np.outer(across / np.abs(across).max(), [-_reach(model), _reach(model)]))
    space = _space(model, case, plane, arrow, _line("now", model.w, dots=True))
    return replace(space, field_label="this case", field_ends=("wrong", "right"))


def _two_solutions(model: Perceptron) -> Scatter | Text:
    if not (found := _solutions(model)):
        return _NO_SOLUTION
    marks = (_line(name, w[None], dots=True) for name, w in found.items())
    return _space(model, model.shown_cases(), _line("between", torch.stack([found["A"], found["B"]])), *marks)


def _averaging(model: Perceptron) -> Table | Text:
    found = _solutions(model)
    return _totals(model, {f"z of {name}": w for name, w in found.items()}) if found else _NO_SOLUTION


def _distance(model: Perceptron) -> Curve | Text:
    """Generously feasible weights get each case right by a margin of at least its input vector's length."""
    cases = model.shown_cases()
    vectors = torch.nn.functional.pad(cases.x, (0, 1), value=1.0)
    signs = 2 * cases.target[:, None] - 1
    margins = (signs * (vectors @ _grid(model, 1.0).T) / vectors.square().sum(1, keepdim=True)).amin(0)
    if margins.max() <= 0:
        return _NO_SOLUTION
    generous = _grid(model, 1.0)[margins.argmax()] / margins.max()
    squares = (_path(model).unique_consecutive(dim=0) - generous).square().sum(1)
    return Curve((Line("", np.arange(len(squares)), to_array(squares)),), "mistakes", y_label="squared distance")


def _path(model: Perceptron) -> Tensor:
    return torch.cat([model.path.entries(), model.w]) if model.path else model.w


def _reach(model: Perceptron) -> float:
    return max(_LEAST_REACH, 1.1 * float(_path(model).abs().max()))


def _grid(model: Perceptron, reach: float) -> Tensor:
    """Weight vectors [points, 2], bottom row first."""
    side = torch.linspace(-reach, reach, _GRID, dtype=model.dtype, device=model.device)
    return torch.cartesian_prod(side, side).flip(1)


def _share_right(cases: Batch, weights: Tensor) -> Tensor:
    """For each of the weight vectors [points, 2]."""
    fires = cases.x * weights[:, 0] + weights[:, 1] > 0
    return (fires == cases.target[:, None]).to(weights.dtype).mean(0)


def _line(name: str, weights: Tensor, *, dots: bool = False) -> Line:
    across, up = to_array(weights).T
    return Line(name, across, up, dots=dots)


def _space(model: Perceptron, cases: Batch, *paths: Line) -> Scatter:
    reach = _reach(model)
    share = _share_right(cases, _grid(model, reach))
    return Scatter(
        np.zeros((0, 2)),
        (-reach, reach, -reach, reach),
        field=to_array(share.square().view(_GRID, _GRID)),  # Squaring sets the feasible region apart.
        paths=paths,
        x_label="weight",
        y_label="bias",
        field_label="cases right",
        field_ends=("none", "all"),
    )


def _solutions(model: Perceptron) -> dict[str, Tensor]:
    """Two feasible weight vectors that lie far apart, and their average. There are none if the grid holds none."""
    grid = _grid(model, 0.9 * _LEAST_REACH)
    cases = model.shown_cases()
    clear_of_edges = [_share_right(cases, grid + grid.new_tensor([0, nudge])) == 1 for nudge in (-0.5, 0.5)]
    feasible = grid[clear_of_edges[0] & clear_of_edges[1]]
    if not len(feasible):
        return {}
    angles = torch.atan2(feasible[:, 1], feasible[:, 0])
    a, b = feasible[angles.argmin()], feasible[angles.argmax()]
    return {"A": a, "B": b, "mean": (a + b) / 2}


def _totals(model: Perceptron, weights: dict[str, Tensor]) -> Table:
    cases = model.shown_cases()[:_LISTED]
    cases = cases[cases.x[:, 0].argsort()]
    columns = {"x": cases.x[:, 0], "t": cases.target} | {
        name: cases.x[:, 0] * w[0] + w[1] for name, w in weights.items()
    }
    is_right = torch.stack([decide(cases.x, w[None]) == cases.target for w in weights.values()]).all(0)
    rows = zip(*(column.tolist() for column in columns.values()), is_right.tolist(), strict=True)
    cells = ((*map(number, values), "right" if right else "wrong") for *values, right in rows)
    return Table((*columns, "answer"), tuple(cells))
