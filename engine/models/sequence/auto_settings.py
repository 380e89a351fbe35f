"""The "auto" settings that suit a series, a text or separate sequences, whatever their size."""

import math
from typing import Any, cast

import numpy as np

from reverie.engine.data.dataset import Dataset, Encoding, Split
from reverie.engine.data.layouts.series import SeriesEncoding
from reverie.engine.errors import InputError
from reverie.engine.settings import Settings

_UPDATES = {"delay-net": 12_000, "rnn": 4000, "lstm": 3000, "char-lstm": 1500}
"""The usual length of a run."""
_HESSIAN_FREE_UPDATES = 60
_VALIDATIONS = 60
_MOST_TAPPED = 1000


def window_ends(steps: int, window: int, stride: int) -> range:
    """Where an epoch's windows on one long sequence end. Each moves on by up to a stride, at random."""
    return range(min(window, steps // 2), steps, stride)


def stride_of(kind: str, window: int) -> int:
    return {"delay-net": 1, "char-lstm": window}.get(kind, max(1, window // 8))


def suggest(settings: Settings, data: Dataset) -> dict[str, Any]:
    x = data.train.x  # A text is [steps], a series [steps, columns], and separate sequences [rows, steps, inputs].
    largest = (np.abs(split.y).max() for split in data.splits().values() if split.y is not None)
    if x.ndim == 2 and any(value > np.finfo(x.dtype).max for value in largest):
        raise InputError("The series has values beyond the range of float32. Use --set train.dtype=float64.")
    found = _for_separate_sequences(settings, x.shape[1]) if x.ndim == 3 else _for_long_sequence(settings, data)
    found["model.taps"] = max(1, min(found["model.taps"], _MOST_TAPPED // data.encoding.features))
    if settings.model.kind in _UPDATES:
        found |= _for_descent(settings, data)
        found |= _run_length(settings, data, found)
    return found


def _for_separate_sequences(settings: Settings, steps: int) -> dict[str, Any]:
    given = settings.values()
    for key in ("model.horizon", "model.window", "model.washout"):
        if key in given and key not in settings.auto and given[key] != settings.fields()[key].default:
            raise InputError(f"{key} is for one long series, and this data is many separate sequences.")
    return {"model.taps": steps}


def _for_long_sequence(settings: Settings, data: Dataset) -> dict[str, Any]:
    steps = _usual_length(data.train)
    season = getattr(data.encoding, "season", 0)
    held_out = (_usual_length(data.validation) - steps if data.validation else 0) or steps // 4
    leak = getattr(settings.model, "leak", 1)
    return {
        "model.horizon": max(1, min(season or 10, 100, held_out // 2)),
        # Two seasons show a cycle and how it is changing, but each tap costs a row and adds weights.
        "model.taps": min(max(2 * season + 1, 12), max(steps // 8, min(season + 1, steps // 3))),
        "model.window": 48 if data.train.x.ndim == 1 else max(2, min(max(2 * season, 32), 100, steps // 4)),
        "model.washout": max(1, min(math.ceil(100 / leak), steps // 10, 10_000)),
    }


def _usual_length(split: Split) -> int:
    return len(split) if split.bounds is None else int(np.median(np.diff(split.bounds)))


def _for_descent(settings: Settings, data: Dataset) -> dict[str, Any]:
    optimizer = settings.values()["train.optimizer"]
    shared = {
        "train.weight_decay": _weight_decay(data) if data.train.x.ndim == 2 else 0.0,
        "train.patience": 25 if data.validation else 0,
    }
    if optimizer == "hessian-free":
        return shared | {"train.batch_size": 500, "train.clip": 0.0, "train.warmup": 0.0}
    return shared | {
        "train.batch_size": 64 if settings.model.kind == "delay-net" else 32,
        "train.clip": 1.0,
        "train.warmup": 0.05,
        "train.learning_rate": 0.003 if optimizer in ("adam", "rmsprop", "rprop") else 0.03,
    }


def removes_trend_or_season(encoding: Encoding) -> bool:
    targets = (member.transforms[0] for member in cast(SeriesEncoding, encoding).members)
    return any(transform.differenced or transform.profiles for transform in targets)


def _weight_decay(data: Dataset) -> float:
    """Once a short series' trend or season is taken out, what is left is mostly noise, which a net must not learn."""
    steps = len(data.train)
    usual = min(0.01, 30 / math.pow(steps, 1.5))
    if removes_trend_or_season(data.encoding):
        return max(usual, min(0.05, 4000 / steps**2))
    return usual


def _run_length(settings: Settings, data: Dataset, found: dict[str, Any]) -> dict[str, Any]:
    x, kind = data.train.x, settings.model.kind
    values = settings.values() | {key: value for key, value in found.items() if key in settings.auto}
    window = values["model.taps" if kind == "delay-net" else "model.window"]
    sequences = len(x) if x.ndim == 3 else len(window_ends(len(x), window, stride_of(kind, window)))
    updates = _HESSIAN_FREE_UPDATES if values["train.optimizer"] == "hessian-free" else _UPDATES[kind]
    epochs = round(updates / math.ceil(sequences / values["train.batch_size"]))
    epochs = max(1, min(epochs, 100 if x.ndim == 1 else 1000))
    length = epochs if "train.epochs" in settings.auto else values["train.epochs"] or epochs
    return {"train.epochs": epochs, "train.validate_every": max(1, length // _VALIDATIONS)}
