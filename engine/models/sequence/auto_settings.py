"""Settings that suit a series, a text or a set of sequences, whatever its size."""

import math
from typing import Any

import numpy as np

from reverie.engine.data.dataset import Dataset
from reverie.engine.errors import InputError
from reverie.engine.settings import Settings

_STEPS = {"delay-net": 12_000, "rnn": 4000, "lstm": 3000, "char-lstm": 1500}
"""Updates in a run of the usual length."""
_HESSIAN_FREE = {"train.batch_size": 500, "train.clip": 0.0, "train.warmup": 0.0}
_HESSIAN_FREE_STEPS = 60
_VALIDATIONS = 60
_MOST_TAPPED = 1000


def window_ends(steps: int, window: int, stride: int) -> range:
    """Where an epoch's windows on one long sequence end. Each moves on by up to a stride, at random."""
    return range(min(window, steps // 2), steps, stride)


def stride_of(kind: str, window: int) -> int:
    return {"delay-net": 1, "char-lstm": window}.get(kind, max(1, window // 8))


def suggest(settings: Settings, data: Dataset) -> dict[str, Any]:
    x, kind, given = data.train.x, settings.model.kind, settings.values()
    cases, season = x.ndim == 3, getattr(data.encoding, "season", 0)
    if x.ndim == 2 and any(
        np.abs(part.y).max() > np.finfo(x.dtype).max for part in data.splits().values() if part.y is not None
    ):
        raise InputError("The series has values beyond the range of float32. Use --set train.dtype=float64.")
    steps = x.shape[1] if cases else len(x)
    held = (len(data.validation) - steps if data.validation and not cases else 0) or steps // 4
    # Two seasons show a cycle and how it is changing, but each tap costs a row and adds weights.
    taps = steps if cases else min(max(2 * season + 1, 12), max(steps // 8, min(season + 1, steps // 3)))
    found: dict[str, Any] = {
        "model.horizon": max(1, min(season or 10, 100, held // 2)),
        "model.taps": max(1, min(taps, _MOST_TAPPED // data.encoding.features)),
        "model.window": 48 if x.ndim == 1 else max(2, min(max(2 * season, 32), 100, steps // 4)),
        "model.washout": max(1, min(math.ceil(100 / given.get("model.leak", 1)), steps // 10, 10_000)),
    }
    for key in ("model.horizon", "model.window", "model.washout") if cases else ():
        del found[key]
        if key in given and key not in settings.auto and given[key] != settings.fields()[key].default:
            raise InputError(f"{key} is for one long series, and this data is many separate sequences.")
    if kind not in _STEPS:
        return found
    found |= {"train.batch_size": 64 if kind == "delay-net" else 32, "train.clip": 1.0, "train.warmup": 0.05}
    found |= {"train.weight_decay": 0.0 if cases or x.ndim == 1 else min(0.01, 30 / steps**1.5)}
    updates, rule = _STEPS[kind], given["train.optimizer"]
    if rule == "hessian-free":
        found, updates = found | _HESSIAN_FREE, _HESSIAN_FREE_STEPS
    else:
        found["train.learning_rate"] = 0.003 if rule in ("adam", "rmsprop", "rprop") else 0.03
    own = given | {key: value for key, value in found.items() if key in settings.auto}
    window = own["model.taps" if kind == "delay-net" else "model.window"]
    items = len(x) if cases else len(window_ends(steps, window, stride_of(kind, window)))
    each_epoch = -(-items // own["train.batch_size"])
    epochs = max(1, min(round(updates / each_epoch), 100 if x.ndim == 1 else 1000))
    length = epochs if "train.epochs" in settings.auto else given["train.epochs"] or epochs
    return found | {
        "train.epochs": epochs,
        "train.validate_every": max(1, length // _VALIDATIONS),
        "train.patience": 25 if data.validation else 0,
    }
