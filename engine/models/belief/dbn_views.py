"""What a deep belief net shows, at whatever stage it has reached."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.belief.belief_net_views import case_views
from reverie.engine.models.belief.labels import has_target
from reverie.engine.models.showing import TILES, filters_view, histogram, rows_view
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.views import Bars, Text, View

if TYPE_CHECKING:
    from reverie.engine.models.belief.dbn_base import DBNBase

_DREAM_STEPS = 12


def dbn_views(model: DBNBase) -> list[Showing]:
    encoding = model.coding

    def filters() -> View:
        first, *_ = _weights(model).values()
        return filters_view(first, encoding)

    def progress() -> View:
        if not model.is_untied:
            return rows_view(model.decode(model.encode(model.examples.x)), encoding)
        labels = torch.arange(TILES, device=model.device) % len(encoding.classes) if encoding.classes else None
        names = () if labels is None else tuple(str(encoding.classes[label]) for label in labels.tolist())
        return rows_view(model.mean_rows(model.dream(TILES, _DREAM_STEPS, labels)), encoding, names)

    def contest() -> View:
        if not model.is_classifying:
            return filters()
        cases = _labelled_cases(model, 1000)
        metrics = [
            values.mean().sqrt() if name == "rmse" else values.mean()
            for net in model.classifiers
            for name, values in model.main_metric(model.classify(net, cases.x), cases.target).items()
        ]
        return Bars(
            ("pretrained", "from random weights"),
            to_array(torch.stack(metrics)),
            value_label="accuracy" if model.coding.classes else "rmse",
        )

    def once_it_predicts(view: Showing) -> Showing:
        waiting = Text("The layers are still learning from the inputs alone. The target comes later.")
        return replace(view, build=lambda: view.build() if model.can_predict else waiting)

    caption = "Cases redrawn through the RBMs so far; then dreams of each class, from the top RBM."
    if not model.has_top:
        caption = "Cases redrawn through the RBM."
    views = [
        Showing("weights", lambda: histogram(_weights(model)), "weights"),
        Showing("progress", progress, caption=caption),
        Showing("filters", filters, caption="What the first layer looks for."),
        *case_views(model, "features"),
    ]
    if model.config.control:
        caption = "The features learned without labels; then how each net does on held-out cases."
        views.insert(1, Showing("contest", contest, caption=caption))
    if model.classifiers or (model.has_top and model.top.classes):
        shown = PredictionViews(model, model.predict, model.shown_cases, 512, lambda: _labelled_cases(model, 512))
        views += map(once_it_predicts, (*shown.of_function(), *shown.of_answers()))
    return views


def _weights(model: DBNBase) -> dict[str, Tensor]:
    """The first are those from the data."""
    if model.is_classifying and model.is_readout_only:
        return model.stack.weights() | {"readout": model.classifiers[0].weights[0][0]}
    if model.is_classifying:
        return {f"layer {number}": w[0] for number, w in enumerate(model.classifiers[0].weights, 1)}
    if not model.is_untied:
        return model.stack.weights()
    nets = {"recognition": model.recognition, "generative": model.generative}
    layers = {f"{name} {number}": w[0] for name, net in nets.items() for number, w in enumerate(net.weights, 1)}
    return layers | {"top RBM": model.top.weights[0]}


def _labelled_cases(model: DBNBase, count: int) -> Batch:
    """Some rows that have a target, held out if any such are."""
    splits = (model.data[name] for name in ("validation", "train") if name in model.data)
    split = next(split for split in splits if has_target(split).any())
    rows = has_target(split).nonzero()[:, 0]
    return split[rows[:: 1 + len(rows) // (count + 1)]]
