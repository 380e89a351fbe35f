"""An evenly spaced record of a long sequence, in bounded memory."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from reverie.engine.models.base import COUNT, Model


class ThinnedTrace:
    """When its `slots` are full, every other entry goes, and from then on entries are taken half as often."""

    def __init__(self, model: Model[Any], name: str, slots: int, *shape: int) -> None:
        self._slots = slots + slots % 2
        self._entries = model.keep(f"{name}.entries", model.zeros(model.replicas, self._slots, *shape), learned=False)
        self._offered = model.keep(f"{name}.offered", model.zeros(model.replicas).long(), within=COUNT)

    @property
    def offered(self) -> int:
        return int(self._offered[0])

    def offer(self, entry: Callable[[], Tensor]) -> None:
        """`entry` gives [R, *shape], if this one is to be kept. This waits for the device."""
        offered = self.offered
        spacing = self._spacing(offered + 1)
        if spacing > self._spacing(offered):
            self._entries[:, : self._slots // 2] = self._entries[:, ::2].clone()
        if offered % spacing == 0:
            self._entries[:, offered // spacing] = entry()
        self._offered += 1

    def entries(self) -> Tensor:
        """Those of the first replica, oldest first."""
        return self._entries[0, : -(-self.offered // self._spacing(self.offered))]

    def _spacing(self, offered: int) -> int:
        return 1 << (max(offered - 1, 0) // self._slots).bit_length()
