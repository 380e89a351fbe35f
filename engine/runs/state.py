"""Moves a model's state to and from checkpoints."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from reverie.engine.arrays import Array
from reverie.engine.data import restore_encoding
from reverie.engine.data.dataset import Encoding, require_within
from reverie.engine.errors import InputError
from reverie.engine.isolation import allowing_kernels, isolated
from reverie.engine.models.base import Model, Setup
from reverie.engine.models.batch import to_array
from reverie.engine.runs.checkpoints import Checkpoint
from reverie.engine.settings import Settings
from reverie.engine.settings.kinds import model_class


def capture(model: Model[Any], replica: int = 0) -> dict[str, Array]:
    """A copy of one replica's state, the same as it would be had it trained alone."""
    return {name: to_array(tensor) for name, tensor in _of_replica(model, replica).items()}


def restore(model: Model[Any], state: Mapping[str, Array], replica: int = 0) -> None:
    for name, tensor in _of_replica(model, replica).items():
        if name in model.growing and name in state and _may_grow(tensor, state[name]):
            tensor.resize_(state[name].shape)
        if name not in state or state[name].shape != tensor.shape:
            raise InputError(f"The checkpoint's {name!r} does not fit the model. Was config.toml or the code changed?")
        if name in model.bounds:
            require_within(name, state[name], *model.bounds[name])
        tensor.copy_(torch.from_numpy(np.require(state[name], requirements="W")))


def _may_grow(tensor: torch.Tensor, stored: Array) -> bool:
    """A table gains rows, and keeps the width that kernels count on."""
    return tensor.dim() < 2 or stored.shape[1:] == tensor.shape[1:]


@dataclass(frozen=True)
class SavedModel:
    """All that a trained model is built from. Unlike the model, it can be pickled."""

    settings: Settings
    encoding: Encoding
    rows: int
    stage: int
    state: Mapping[str, Array]

    @classmethod
    def of(cls, model: Model[Any]) -> "SavedModel":
        return cls(model.settings, model.coding, model.rows, model.stage, capture(model))

    @isolated()
    def rebuild(self, device: torch.device) -> Model[Any]:
        setup = Setup([self.settings], self.encoding, self.rows, device)
        with allowing_kernels(self.settings.run.kernels):
            model: Model[Any] = model_class(self.settings.model)(setup)
        restore(model, self.state)
        require_within("stage", self.stage, 0, len(model.stages()))
        model.stage = self.stage
        return model


def revive(settings: Settings, checkpoint: Checkpoint, device: torch.device) -> Model[Any]:
    """The model as it was at a checkpoint, without its data."""
    facts = checkpoint.facts
    encoding = restore_encoding(facts["coding"], checkpoint.encoding)
    then = settings.after(checkpoint.events_applied)
    return SavedModel(then, encoding, facts["train_rows"], facts["position"]["stage"], checkpoint.state).rebuild(device)


def _of_replica(model: Model[Any], replica: int) -> Mapping[str, torch.Tensor]:
    if model.replicas == 1:
        return model.state
    return {name: tensor[replica : replica + 1] for name, tensor in model.state.items()}
