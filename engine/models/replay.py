"""Decides whether a model's steps may be replayed on the CPU."""

from collections.abc import Callable
from typing import Any, TypeVar

from reverie.engine.backend import replay
from reverie.engine.models.base import Model

T = TypeVar("T")


def can_replay(model: Model[Any]) -> bool:
    """A replay skips the step's Python, so the user's own code always runs as it is written."""
    return not model.config.class_ and replay.pays(model.device, model.dtype, model.work())


def replayed(model: Model[Any], function: Callable[..., T]) -> Callable[..., T]:
    """For the inner loop of a stage that is not itself capturable. The loop replays those that are."""
    return replay.Recording(function) if can_replay(model) else function
