"""Encoded rows on the device, and helpers for tensors."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.data.dataset import Split


@dataclass(slots=True)
class Batch:
    """The tensors of a `Split`. A step's batch leads with the replica axis; elsewhere rows come first."""

    x: Tensor
    y: Tensor | None = None
    weight: Tensor | None = None
    known: Tensor | None = None
    bounds: Tensor | None = None
    """Only a whole split has these."""

    @classmethod
    def of(cls, split: Split, device: torch.device, dtype: torch.dtype) -> "Batch":
        def move(array: Array | None) -> Tensor | None:
            return None if array is None else to_tensor(array, device, dtype)

        return cls(to_tensor(split.x, device, dtype), *map(move, (split.y, split.weight, split.known, split.bounds)))

    @property
    def target(self) -> Tensor:
        """`y`, for a model that required it."""
        assert self.y is not None
        return self.y

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        y, weight, known = self.y, self.weight, self.known
        return Batch(
            change(self.x),
            None if y is None else change(y),
            None if weight is None else change(weight),
            None if known is None else change(known),
        )

    def spread(self, rows: int) -> "Batch":
        """Up to this many rows, evenly spaced: a file is often sorted by class."""
        return self[:: max(1, len(self) // rows)][:rows].map(Tensor.contiguous)

    def pieces(self, rows: int) -> Iterator["Batch"]:
        return (self[start : start + rows] for start in range(0, len(self), rows))

    def __getitem__(self, rows: slice | Tensor | int) -> "Batch":
        return self.map(lambda tensor: tensor[rows])

    def __len__(self) -> int:
        return len(self.x)


def to_tensor(array: Array, device: torch.device, dtype: torch.dtype) -> Tensor:
    """On the CPU this shares the array's memory where it can."""
    tensor = torch.from_numpy(np.require(array, requirements=["C", "W"]))
    return tensor.to(device, dtype if tensor.is_floating_point() else tensor.dtype)


def to_array(tensor: Tensor) -> Array:
    """A copy on the host, which later steps cannot change."""
    return tensor.detach().to("cpu", copy=True).numpy()


def refill(kept: Tensor, values: Tensor) -> None:
    """Replace, in place, a kept tensor that grows."""
    kept.resize_(values.shape).copy_(values)


def extend(kept: Tensor, rows: Tensor) -> None:
    refill(kept, torch.cat([kept, rows]))
