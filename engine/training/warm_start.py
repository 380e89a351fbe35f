"""Starts a model from the weights of an earlier run, and says which did not fit."""

import json
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.caveats import Caveat
from reverie.engine.data.dataset import require_within
from reverie.engine.data.origin import Origin
from reverie.engine.data.wording import listed
from reverie.engine.errors import InputError
from reverie.engine.models.base import Model
from reverie.engine.run import Run


def origin_of(run: Run) -> Origin:
    """The run as it was before any refit, so that the rows that it held out are still new to it."""
    run = run.backtest
    model = run.model
    if not (names := model.learned_state()):
        raise InputError(f"The {model.config.kind} model cannot start from another run. Train it on all the data.")
    try:
        seen = run.seen_rows()
    except InputError as error:
        raise InputError(f"--from must know which rows {run.path.name} was trained on. {error}") from None
    weights = {name: run.checkpoint.state[name] for name in names}
    return Origin(run.path.name, model.coding, seen, weights, model.stages()[model.stage].name, _design(model))


def take_weights(model: Model[Any], origin: Origin) -> list[str]:
    """Copy in every weight that fits. Returns what the user should know."""
    is_same_design = _design(model) == origin.model
    taken, grown, fresh = [], [], []
    for name in model.learned_state():
        tensor, weights = model.state[name], origin.weights.get(name)
        if weights is None:
            fresh.append(name)
            continue
        if model.replicas > 1:
            weights = np.broadcast_to(weights, (model.replicas, *weights.shape[1:]))
        if weights.shape == tensor.shape:
            taken.append(name)
        elif is_same_design and _fits_within(weights, tensor):  # The data has brought more classes.
            grown.append(name)
        else:
            fresh.append(name)
            continue
        if name in model.bounds:
            require_within(name, weights, *model.bounds[name])
        tensor[tuple(map(slice, weights.shape))].copy_(torch.from_numpy(weights.copy()))
    if not taken and not grown:
        raise InputError(f"None of the weights of {origin.name} fit this model. Use that run's preset and sizes.")
    notes = [f"It starts from the weights and the encoding of {origin.name}."]
    if grown:
        notes.append(f"Made larger for the new data: {listed(grown, 8)}.")
    if fresh:
        notes.append(Caveat(f"These have no earlier weights that fit, and start afresh: {listed(fresh, 8)}."))
    if unused := [name for name in origin.weights if name not in model.state]:
        notes.append(Caveat(f"These earlier weights have no place in this model: {listed(unused, 8)}."))
    return notes


def first_stage(model: Model[Any], origin: Origin) -> int | None:
    """A deep net goes on with the stage that it had reached, since the stages before would set its layers anew."""
    names = [stage.name for stage in model.stages()]
    return names.index(origin.stage) if model.parameters and origin.stage in names else None


def _fits_within(weights: Array, tensor: Tensor) -> bool:
    return weights.ndim == tensor.dim() and bool(np.less_equal(weights.shape, tensor.shape).all())


def _design(model: Model[Any]) -> Any:
    """The model's settings, as they read back from JSON."""
    values = model.settings.values()
    return json.loads(json.dumps({key: value for key, value in values.items() if key.startswith("model.")}))
