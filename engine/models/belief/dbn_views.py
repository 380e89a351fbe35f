"""What a deep belief net shows, at whatever stage it has reached."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reverie.engine.models.base import Model, Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.belief.labels import has_target
from reverie.engine.models.showing import TILES, filters_view, histogram, rows_view, units_view
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.views import Bars, Text, View

if TYPE_CHECKING:
    from reverie.engine.models.belief.dbn import DeepBeliefNet

_DREAM_STEPS = 12


def _judged_cases(model: Model[Any], rows: int) -> Batch:
    """Some rows that have a target, held out if any such are."""
    parts = (model.data[name] for name in ("validation", "train") if name in model.data)
    part = next(part for part in parts if bool(has_target(part).any()))
    numbers = has_target(part).nonzero()[:, 0]
    return part[numbers[:: 1 + len(numbers) // (rows + 1)]]


def views(model: DeepBeliefNet) -> Sequence[Showing]:
    encoding = model.coding
    offered = [
        Showing("weights", lambda: histogram(_weights(model)), "weights"),
        Showing(
            "progress",
            lambda: _progress(model),
            caption="Cases redrawn through the RBMs so far; then dreams of each class, from the top RBM.",
        ),
        Showing(
            "filters", lambda: filters_view(_first_layer(model), encoding), caption="What the first layer looks for."
        ),
        Showing("data", lambda: rows_view(model.examples.x, encoding), caption="Held-out cases."),
        Showing("hidden", lambda: units_view(model.encode(model.examples.x)), caption="The features of each case."),
        Showing("reconstruction", lambda: _redrawn(model), caption="Each case, redrawn from its features."),
    ]
    if model.config.control:
        caption = "The features learned without labels; then how each net does on held-out cases."
        offered[1:2] = [Showing("contest", lambda: _contest(model), caption=caption), offered[1]]
    if model.nets or model.top.classes:
        gallery = PredictionViews(
            model, model.predict, model.shown_cases, rows=512, held_out=lambda: _judged_cases(model, 512)
        )
        offered += [_once_it_predicts(model, showing) for showing in (*gallery.of_function(), *gallery.of_answers())]
    return offered


def _once_it_predicts(model: DeepBeliefNet, showing: Showing) -> Showing:
    waiting = Text("The layers are still learning from the inputs alone. The target comes later.")
    return replace(showing, build=lambda: showing.build() if model.can_predict else waiting)


def _weights(model: DeepBeliefNet) -> dict[str, Tensor]:
    if not model.untied:
        return model.stack.weights()
    if model.classifying:
        return {f"layer {number}": w[0] for number, w in enumerate(model.nets[0].weights, 1)}
    halves = {"recognition": model.recognition.weights, "generative": model.generative.weights}
    layers = {f"{name} {number}": w[0] for name, half in halves.items() for number, w in enumerate(half, 1)}
    return layers | {"top RBM": model.top.weights[0]}


def _first_layer(model: DeepBeliefNet) -> Tensor:
    if not model.untied:
        return model.stack.machines[0].weights[0]
    return (model.nets[0] if model.classifying else model.recognition).weights[0][0]


def _redrawn(model: DeepBeliefNet) -> View:
    return rows_view(model.decode(model.encode(model.examples.x)), model.coding)


def _progress(model: DeepBeliefNet) -> View:
    if not model.untied:
        return _redrawn(model)
    classes = model.coding.classes
    labels = torch.arange(TILES, device=model.device) % len(classes) if classes else None
    names = () if labels is None else tuple(str(classes[label]) for label in labels.tolist())
    return rows_view(model.rows_from(model.dream(TILES, _DREAM_STEPS, labels)), model.coding, names)


def _contest(model: DeepBeliefNet) -> View:
    if not model.classifying:
        return filters_view(_first_layer(model), model.coding)
    cases = _judged_cases(model, 1000)
    marks = [
        values.mean().sqrt() if name == "rmse" else values.mean()
        for net in model.nets
        for name, values in model.main_metric(model.answer(net, cases.x), cases.target).items()
    ]
    return Bars(("pretrained", "from random weights"), to_array(torch.stack(marks)))
