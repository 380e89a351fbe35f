"""Follows the perceptron's rule case by case, with the plain weights that the rule changes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from reverie.engine.backend.online import decide
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.derivations import formula, new_weight, unit_name
from reverie.engine.models.diagrams import busiest_input, case_title, data_layer, label_of, unit_layer
from reverie.engine.models.rehearsal import Rehearsal
from reverie.engine.models.supervised.backprop_views import output_layer
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.views import Derivation, Diagram, Edges, Formula, Layer, Line, Pick, Scatter, Walk

if TYPE_CHECKING:
    from reverie.engine.models.supervised.perceptron import Perceptron

_ARROW = 1.2
"""The length at which the weight vector is drawn, in the inputs' standard deviations."""


@dataclass(frozen=True)
class Turn:
    """One case of a step. Weights are [units, features + 1]."""

    pick: Pick
    walk: Walk
    case: Batch
    first: Tensor
    before: Tensor
    """When the case's turn came, after those ahead of it in the batch."""
    after: Tensor
    last: Tensor


def follow(model: Perceptron, rehearsal: Rehearsal) -> tuple[Diagram, Derivation]:
    found = _rehearse(model, rehearsal)
    pick, walk = found.pick, found.walk
    features = model.features(found.case.x)
    x = pad(features[0], (0, 1), value=1.0)
    z = found.before @ x
    y, t = (
        one_hot(each, model.coding.outputs)[0, -len(z) :].to(x.dtype)
        for each in (decide(features, found.before), found.case.target)
    )
    inputs = _inputs(model, x)
    output = output_layer(y, t, model.coding)
    change = found.after - found.before
    if torch.equal(y, t):
        text = "The answer is right, so nothing changes."
    elif len(z) > 1:
        text = "Wrong: the right unit adds the case to its weights, and the winner subtracts it."
    else:
        text = (
            "It should have fired, so the case is added to the weights."
            if t
            else "It should not have fired, so the case is subtracted from the weights."
        )
    shown = (change if walk.phase else found.before).T[: len(inputs.values)]
    picked = (pick.source, pick.target) if pick.source < len(shown) else None
    edges = Edges(0, 1, to_array(shown), "none" if walk.phase else "forward", picked=picked)
    label = "Δw" if walk.phase else "weight"
    diagram = Diagram((inputs, output), (edges,), walk, text, case_title(pick), label, pick=pick)

    unit, place = pick.target, (pick.target, pick.source)
    source = "bias" if pick.source == len(x) - 1 else label_of(inputs, "x", pick.source)
    factors = [float(t[unit]), float(y[unit]), float(x[pick.source])]
    symbols, template = f"(t − y) × {'1' if source == 'bias' else source}", "({} − {}) × {}"
    if found.case.weight is not None:
        factors.append(float(found.case.weight[0]))
        symbols, template = f"{symbols} × row weight", template + " × {}"
    lines = [
        Formula("z", "w · x + b", "", float(z[unit])),
        Formula("y", "1 if z > 0, or else 0" if len(z) == 1 else "1 if its z is the greatest", "", float(y[unit])),
        formula("Δw", symbols, template, *factors, value=float(change[place])),
    ]
    whole = float((found.last - found.first)[place])
    if pick.cases > 1:
        lines.append(Formula("Δw", f"sum over {pick.cases:,} cases in turn", "", whole))
    lines.append(new_weight(float(found.first[place]), whole, float(found.last[place])))
    title = f"The weight from {source} to {label_of(output, 'y', unit)}"
    return diagram, Derivation(title, tuple(lines), case_title(pick), pick)


def regions(model: Perceptron, shared: PredictionViews, rehearsal: Rehearsal) -> Scatter:
    """The plain weights' decisions, with the case marked and, for a lone unit on the inputs, its weight vector."""

    def plain(x: Tensor) -> Prediction:
        return Prediction(one_hot(decide(model.features(x), model.w), model.coding.outputs).to(x.dtype))

    row = rehearsal.pick([model.w.T.shape]).case
    paths = [shared.plane.path(rehearsal.batch.x[0, row, None], "this case", dots=True)]
    if model.w.shape == (1, 3) and model.w[0, :2].any():
        gap = shared.plane.path(model.w[:0, :2])  # So that the arrow has the colour of neither class.
        paths += [gap, _weight_vector(model.w[0], shared)]
    return replace(shared.regions(predict=plain), paths=tuple(paths))


def _weight_vector(weights: Tensor, shared: PredictionViews) -> Line:
    """An arrow from the boundary, square to it, into the side on which the unit fires."""
    w, bias = weights[:2], weights[2]
    along = w / w.norm()
    across = torch.stack([-along[1], along[0]])
    foot = -bias * w / w.square().sum()
    tip = foot + _ARROW * along
    barbs = [tip - 0.25 * along + side * 0.15 * across for side in (-1, 1)]
    return shared.plane.path(torch.stack([foot, tip, barbs[0], tip, barbs[1]]), "weight vector")


def _rehearse(model: Perceptron, rehearsal: Rehearsal) -> Turn:
    twin, batch = rehearsal.rewind(model), rehearsal.batch
    pick = rehearsal.pick([twin.w.T.shape], source=busiest_input(model))
    weights = [twin.w.clone()]
    for rows in (slice(0, pick.case), slice(pick.case, pick.case + 1)):
        list(twin.learn(batch[0][rows].map(twin.replicate)))
        weights.append(twin.w.clone())
    rehearsal.rewind(model)
    walk = rehearsal.run()
    first, before, after = weights
    return Turn(pick, walk, batch[0][pick.case : pick.case + 1], first, before, after, twin.w)


def _inputs(model: Perceptron, x: Tensor) -> Layer:
    """The features and then the 1 that the bias multiplies, which a picture has no place for."""
    if model.coding.picture and len(x) == model.coding.features + 1:
        return data_layer("input", "x", x[:-1], model.coding)
    names = [
        *model.coding.feature_names,
        *(unit_name("x", n) for n in range(len(model.coding.feature_names), len(x) - 1)),
    ]
    return unit_layer("input", "x", x, [*names, "bias"])
