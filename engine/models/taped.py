"""Lets a model's step run from a tape, where that is safe and pays."""

from collections.abc import Callable
from typing import Any

import torch

from reverie.engine.backend.cpu.replay import Tape
from reverie.engine.backend.dispatch import has_kernels
from reverie.engine.models.base import Model, Work
from reverie.engine.models.batch import Batch

_MOST_VALUES = 1 << 18
"""In a batch, which the tape must copy."""


def taped(model: Model[Any], step: Callable[[Batch], Any]) -> Callable[[Batch], Work[Any]]:
    """`step` must be capturable. An edit of the settings starts a new tape.

    A user's own model is left alone, as its Python may do things that a tape would leave out.
    """
    if (
        not has_kernels(model.device)
        or model.dtype is not torch.float32
        or not type(model).__module__.startswith("reverie.")
    ):
        return step
    tape: Tape[Any] | None = None
    settings: object = None
    made_for: tuple[object, ...] = ()

    def replayed(batch: Batch) -> Work[Any]:
        nonlocal tape, settings, made_for
        if batch.x.numel() > _MOST_VALUES:
            return step(batch)  # type: ignore[no-any-return]
        now = model.stage, batch.x.shape, torch.get_num_threads()
        if tape is None or settings is not model.all_settings or made_for != now:
            tape, settings, made_for = Tape(lambda *parts: step(Batch(*parts))), model.all_settings, now
        return tape(batch.x, batch.y, batch.weight, batch.known)

    return replayed
