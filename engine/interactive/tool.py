"""A tool takes presses and actions, and shows a scene."""

import inspect
import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.interactive.scenes import Press, Scene
from reverie.engine.models.abilities import Samples
from reverie.engine.models.base import Model
from reverie.engine.models.batch import Batch, to_tensor


class Tool(ABC):
    name: ClassVar[str]

    def __init__(self, model: Model[Any]) -> None:
        self.model: Any = model
        """`suits` has vouched for the abilities that the tool calls."""
        self.choice = 0

    @staticmethod
    @abstractmethod
    def suits(model: Model[Any]) -> bool: ...

    @abstractmethod
    def scene(self) -> Scene: ...

    def press(self, at: Press) -> None:  # noqa: B027
        """Only note it: many presses may come for each scene."""

    def act(self, action: str) -> None:  # noqa: B027
        """One of the last scene's actions."""

    def cases(self, most: int) -> Batch:
        """An even sample of the training rows."""
        rows: Batch = self.model.data["train"]
        return rows[:: math.ceil(len(rows) / most)].map(torch.Tensor.contiguous)

    def tensor(self, rows: Array) -> Tensor:
        return to_tensor(rows, self.model.device, self.model.dtype)

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(map(str, self.model.coding.classes))


def samples_with(model: Model[Any], *options: str) -> bool:
    return isinstance(model, Samples) and set(options) <= set(inspect.signature(model.sample).parameters)
