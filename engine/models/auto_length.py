"""The "auto" length of a run, for models that need a number of steps more than a number of epochs."""

import math
from typing import Any

from reverie.engine.settings import Settings


def auto_length(settings: Settings, rows: int, *, batch_size: int, steps: int, validations: int) -> dict[str, Any]:
    """Settings that give about this many steps and validations, however many training rows there are."""
    if "train.batch_size" not in settings.auto:
        batch_size = settings.values()["train.batch_size"]
    epochs = math.ceil(steps / math.ceil(rows / batch_size))
    if "train.epochs" not in settings.auto:
        epochs = settings.train.epochs or epochs
    return {
        "train.batch_size": batch_size,
        "train.epochs": epochs,
        "train.validate_every": math.ceil(epochs / validations),
    }
