"""Decides whether a model's steps may be replayed on the CPU."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from reverie.engine.backend import replay
from reverie.engine.backend.dispatch import has_kernels
from reverie.engine.models.base import Model

T = TypeVar("T")


def can_replay(model: Model[Any]) -> bool:
    return replay.pays(model.device, model.dtype, model.work()) and can_skip_steps(model)


def can_skip_steps(model: Model[Any]) -> bool:
    """Whether a step's Python need not run for every step. The user's own code always runs as it is written."""
    return has_kernels(model.device) and not model.config.class_ and not _is_patched(model)


def replayed(model: Model[Any], function: Callable[..., T]) -> Callable[..., T]:
    """For the inner loop of a stage that is not itself capturable. The loop replays those that are."""
    return replay.Recording(function) if can_replay(model) else function


def _is_patched(model: Model[Any]) -> bool:
    """Whether a public method of the model, or of an object that it holds, was replaced from outside the package."""
    owners = [model, *(value for value in vars(model).values() if _is_built_in(type(value)))]
    namespaces = [vars(model), *(vars(cls) for owner in owners for cls in type(owner).__mro__)]
    members = (value for namespace in namespaces for name, value in namespace.items() if not name.startswith("_"))
    return not all(map(_is_built_in, filter(inspect.isfunction, members)))


def _is_built_in(code: Any) -> bool:
    return str(code.__module__).startswith("reverie.")
