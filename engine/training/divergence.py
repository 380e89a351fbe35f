"""Notices that training has blown up, and says what to do."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from reverie.engine.arrays import Array
from reverie.engine.models.base import Model
from reverie.engine.settings import Settings

LARGEST_WEIGHT = 1e6


def signs(model: Model[Any], train_metrics: Sequence[Mapping[str, float]], *, weights: bool) -> list[str]:
    """For each replica, what shows that it has diverged, or an empty text. Reading the `weights` costs about a step."""
    found = _signs_in_weights(model) if weights else [""] * model.replicas
    for replica, metrics in enumerate(train_metrics):
        for name, value in metrics.items():
            if not math.isfinite(value):
                found[replica] = f"the {name} became {value}"
                break
    return found


def sign_in_state(model: Model[Any], state: Mapping[str, Array], replica: int) -> str:
    """Asked of each checkpoint before it is written."""
    for name, array in state.items():
        if array.dtype.kind == "f" and np.isnan(array).any():
            return f"{name} became nan"
    return _signs_in_weights(model, slice(replica, replica + 1))[0]


def message(settings: Settings, rate_key: str, sign: str, sound_at: int, step: int, saved_step: int) -> str:
    when = f"at step {step:,}" if step - sound_at <= 1 else f"by step {step:,} (it was sound at {sound_at:,})"
    rate = settings.values().get(rate_key)
    wider = "--set train.dtype=float64" if settings.train.dtype == "float32" else "rescaling the data"
    remedy = f"Try a lower rate: --set {rate_key}={rate / 10:.3g}" if rate and step else f"Try {wider}"
    kept = f" The last good checkpoint, from step {saved_step:,}, is kept." if saved_step >= 0 else ""
    return f"Training diverged {when}: {sign}. {remedy}.{kept}"


def _signs_in_weights(model: Model[Any], replicas: slice = slice(None)) -> list[str]:
    sizes = [group.largest(replicas) for group in model.parameters]
    largest = torch.stack(sizes).amax(0).tolist() if sizes else [0.0] * model.replicas
    return ["" if size < LARGEST_WEIGHT else f"a weight reached {size:.3g}" for size in largest]
