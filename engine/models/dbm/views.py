"""What a deep Boltzmann machine shows, at whatever stage it has reached."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import torch

from reverie.engine.models.base import Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.belief.labels import has_target
from reverie.engine.models.dbm.step_views import follow
from reverie.engine.models.diagrams import with_step_views
from reverie.engine.models.rehearsal import step_views
from reverie.engine.models.showing import TILES, filters_view, histogram, rows_view, units_view
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.views import Curve, Line, Text, View

if TYPE_CHECKING:
    from reverie.engine.models.dbm.model import DBMModel

_SHOWN_SWEEPS = 8


def dbm_views(model: DBMModel) -> list[Showing]:
    encoding, dbm = model.coding, model.dbm

    def reconstruction() -> View:
        return rows_view(model.redraw(model.examples.x), encoding)

    def fantasies() -> View:
        if not model.is_joined:
            return rows_view(dbm.units[0].mean(model.stack.input_to_data(_pretraining_chains(model)))[0], encoding)
        return rows_view(dbm.mean([chain[:, :TILES] for chain in model.chains], 0)[0], encoding)

    def top_filters() -> View:
        return filters_view(torch.linalg.multi_dot([rbm.weights[0] for rbm in dbm.rbms]), encoding)

    def inference() -> View:
        if not model.is_joined:
            return Text("The layers are still being pretrained. Mean-field inference begins once they are joined.")
        v = model.examples.x[None]
        sweeps = np.arange(1, _SHOWN_SWEEPS + 1)
        bounds = torch.stack([dbm.bound(dbm.mean_field(v, int(count))).mean() for count in sweeps])
        return Curve((Line("gain", sweeps, to_array(bounds - bounds[0])),), "sweeps", y_label="nats gained")

    def once_it_predicts(view: Showing) -> Showing:
        waiting = Text("The layers are still learning from the inputs alone. The target comes later.")
        return replace(view, build=lambda: view.build() if model.is_classifying else waiting)

    views = [
        Showing("weights", lambda: histogram(model.stack.weights()), "weights"),
        Showing("fantasies", fantasies, caption="Where the chains stand: near the data in pretraining, then free."),
        Showing("filters", lambda: filters_view(dbm.rbms[0].weights[0], encoding), caption="The first weights."),
        Showing("top filters", top_filters, caption="Each top unit's weights, multiplied down to the data."),
        Showing("data", lambda: rows_view(model.examples.x, encoding), caption="Held-out cases."),
        Showing("hidden", lambda: units_view(model.encode(model.examples.x)), caption="Each case's hidden means."),
        Showing("reconstruction", reconstruction, caption="Each case, redrawn from its hidden units."),
        Showing("inference", inference, "weights", "How the bound of held-out cases rises as mean field settles."),
    ]
    if model.classifier:
        cases = partial(_labelled, model, "train")
        shown = PredictionViews(model, model.predict, cases, 256, partial(_labelled, model, "validation"))
        views += map(once_it_predicts, (*shown.of_function(), *shown.of_answers()))
    return with_step_views(views, *step_views(partial(follow, model)), [len(units) for units in dbm.units], place=1)


def _pretraining_chains(model: DBMModel) -> torch.Tensor:
    return model.stack.learners[model.stage].chains[:, :TILES]


def _labelled(model: DBMModel, name: str) -> Batch:
    """Some rows that have a target, from this split if it has any."""
    split = model.data.get(name)
    if split is None or not has_target(split).any():
        split = model.data["train"]
    rows = has_target(split).nonzero()[:, 0]
    return split[rows[:: 1 + len(rows) // 257]]
