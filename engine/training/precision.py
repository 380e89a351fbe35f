"""Obeys `train.precision`. Only the steps of training are rounded, and never a measurement or an answer."""

from typing import Any

from reverie.engine.backend import products
from reverie.engine.models.base import Model, Work


def rounded(steps: Work[None], model: Model[Any]) -> Work[None]:
    """The same steps, in the precision asked for."""
    return _in_bfloat16(steps) if _asks_for_bfloat16(model) and products.has_bfloat16(model.device) else steps


def notes(model: Model[Any]) -> list[str]:
    if _asks_for_bfloat16(model) and not products.has_bfloat16(model.device):
        return ["This device has no bfloat16 arithmetic, so training is in float32, which is quicker on it."]
    return []


def _asks_for_bfloat16(model: Model[Any]) -> bool:
    return getattr(model.settings.train, "precision", None) == "bfloat16"


def _in_bfloat16(steps: Work[None]) -> Work[None]:
    """Whatever the driver does between two phases, such as drawing a view, is left in full precision."""
    while True:
        with products.in_bfloat16():
            phase = next(steps, None)
        if phase is None:
            return
        yield phase
