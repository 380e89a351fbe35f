"""Suits the RBM's size, method, optimiser and length of training to the data."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any, cast

from reverie.engine.errors import InputError
from reverie.engine.models.mcmc.settings import suggested_clusters
from reverie.engine.models.rbm.recipes import has_distinct_modes, recipe_for
from reverie.engine.settings import GradientSettings, Settings
from reverie.engine.settings.kinds import overrides

if TYPE_CHECKING:
    from reverie.engine.data.dataset import Dataset
    from reverie.engine.models.rbm.settings import RBMSettings

_MANY_ROWS = 5000
"""Training rows from which a machine of the default size hardly overfits."""
_RECIPE_WORK = 4e8
"""Steps times weights, which sets the length of a recipe."""
_PICTURE_WORK, _MOST_PICTURE_STEPS = 2.5e10, 10
"""Gibbs steps times weights in a whole run on large pictures, and the most Gibbs steps for each update."""


def auto_settings(config: RBMSettings, settings: Settings, data: Dataset) -> dict[str, Any]:
    def chosen(key: str, suggestion: Any) -> Any:
        return suggestion if key in settings.auto else settings.values()[key]

    encoding = data.encoding
    rows = len(data.train)
    is_wide = encoding.features > 50
    is_discrete = encoding.inputs in ("bits", "states", "unit")
    is_bounded = is_discrete and config.has_two_states
    if config.hidden_units == "linear" and not is_discrete:
        raise InputError(
            "Linear hidden units need binary or softmax visible ones: with real values or counts, the energy "
            "has no floor. Use model.hidden_units=binary."
        )

    is_small = config.method == "exact" or (not is_wide and (rows < 1000 or encoding.features <= 4))
    is_for_features = encoding.inputs == "unit"
    is_large_picture = bool(encoding.picture) and encoding.features >= 256
    is_free = "model.method" in settings.auto and not (is_small or is_for_features or is_large_picture)
    recipe = recipe_for(data) if is_bounded and is_free else None
    is_real_table = encoding.inputs == "real" and not encoding.picture and config.has_two_states
    has_real_modes = is_real_table and is_free and has_distinct_modes(data.train.x)

    if recipe:
        hidden = chosen("model.hidden", recipe.hidden)
    elif is_small:
        hidden = chosen("model.hidden", 10)
    else:
        hidden = chosen("model.hidden", 256 if encoding.features >= 256 and is_discrete else 64)

    if encoding.inputs == "counts":
        method = chosen("model.method", "cd")
        if method != "cd":
            raise InputError("Each chain needs the length of a document, so word counts take model.method=cd.")
    elif overrides(config, "down", "draw_hidden", "draw_visible", of="rbm_class"):
        method = chosen("model.method", "pcd")  # Its chains call all three.
    elif hidden <= 10 and config.has_two_states and not (is_wide or config.has_long_chains):
        method = chosen("model.method", "exact")
    elif recipe:
        method = recipe.method
    elif has_real_modes:
        method = "pt"
    else:
        method = chosen("model.method", "pcd" if is_discrete or is_wide else "pt")
    if recipe and method != recipe.method:
        recipe = None
    has_real_modes = has_real_modes and method == "pt"

    # With few pictures, sparse features and small weights give clean strokes where free ones would give speckle.
    is_drawn = is_discrete and is_wide and bool(encoding.picture) and not (is_for_features or recipe)
    has_strokes = is_drawn and config.hidden_units == "binary" and hidden >= 100
    few_pictures = has_strokes and rows < 4 * _MANY_ROWS
    first_bias = -1.0 if has_strokes else 0.0

    optimizer = "sgd" if is_bounded and is_wide else "adam"
    if recipe and "train.learning_rate" in settings.auto:  # A rate that was given is meant for the usual optimiser.
        optimizer = recipe.optimizer
    optimizer = chosen("train.optimizer", optimizer)
    batch_size = min(chosen("train.batch_size", 100), rows)
    if optimizer in ("sgd", "momentum", "nesterov", "adaptive-gains"):
        if not is_bounded:
            rate = 0.002
        elif recipe and recipe.optimizer == "sgd":
            rate = recipe.rate
        elif few_pictures:
            rate = 0.1
        else:
            rate = 0.16 if hidden >= 100 else 0.08  # Many hidden units mix well enough to bear a higher rate.
        rate *= min(1, batch_size / 100) ** 0.5
        if is_for_features:
            rate = 0.3 * min(1, batch_size / 10) ** 0.5
        if config.has_spins(encoding):  # A spin has four times the variance of a bit.
            rate /= 4
        if config.hidden_units == "spin":
            rate /= 4
        if optimizer in ("momentum", "nesterov"):
            rate *= 1 - cast(GradientSettings, settings.train).momentum
    elif recipe and recipe.optimizer == optimizer:
        rate = recipe.rate / (2 if config.has_spins(encoding) else 1)
    elif is_wide:
        rate = 0.002
    else:
        rate = 0.1 if method == "exact" else 0.02  # Chains lag behind a machine that moves fast.

    steps = 1500 if method == "exact" or encoding.inputs == "counts" else 4000
    if is_bounded and is_wide and rows >= _MANY_ROWS:
        steps = 12_000
    steps_per_epoch = math.ceil(rows / batch_size)
    if recipe:
        steps = min(max(2000, round(_RECIPE_WORK / encoding.features / hidden)), 6000, 500 * steps_per_epoch)
    epochs = chosen("train.epochs", max(1, round(steps / steps_per_epoch)))
    cd_steps = 1
    # Chains must pass from one kind of picture to another many times, or the kinds get the wrong shares. A run that
    # is cut short cannot give them that, so it spends its time on updates.
    is_full_length = epochs >= max(1, steps // steps_per_epoch) and not settings.train.max_seconds
    if is_large_picture and is_drawn and "model.method" in settings.auto and is_full_length and not config.cd_schedule:
        work = epochs * steps_per_epoch * encoding.features * hidden
        cd_steps = max(1, min(_MOST_PICTURE_STEPS, round(_PICTURE_WORK / work)))
    clusters = suggested_clusters(data, has_real_modes)
    suggested = {
        "model.hidden": hidden,
        "model.method": method,
        "model.cd_steps": cd_steps,
        "model.first_bias": -4.0 if few_pictures else first_bias,
        "model.clusters": clusters if method == "pt" or (config.ais_chains and not is_small) else 0,
        "train.weight_decay": 0.0015 if few_pictures else 0.0,
        "train.optimizer": optimizer,
        "train.batch_size": batch_size,
        "train.learning_rate": float(f"{rate:.2g}"),
        "train.epochs": epochs,
        "train.validate_every": max(1, min(50 // steps_per_epoch, (epochs or 10**6) // 20)),
        # Sparsity is bought with likelihood, so the likeliest weights would be those from before it took hold.
        "train.patience": 0 if rows >= _MANY_ROWS or data.validation is None or config.sparsity else 20,
    }
    if recipe or has_real_modes:
        suggested["model.rungs"] = 4 if suggested["model.clusters"] else config.rungs
        if rows >= 1000:  # Until the rate has fallen, the weights shake too much for the modes to have their shares.
            suggested["train.patience"] = 0
    if not recipe:
        return suggested
    scale = 4 if config.has_spins(encoding) else 1  # Between spins, half the weight has the same effect.
    return suggested | {
        "model.cd_steps": 1 if config.cd_schedule else recipe.cd_steps,
        "train.weight_decay": float(f"{recipe.weight_decay * scale:.2g}"),
        "train.l1_decay": float(f"{recipe.l1_decay * math.sqrt(scale):.2g}"),
    }
