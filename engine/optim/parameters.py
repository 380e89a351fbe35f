"""Learned tensors and their gradients, laid out in flat buffers so that an update is one pass."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Protocol

import torch
from torch import Tensor

from reverie.engine.backend.random import Random
from reverie.engine.settings import Settings

_ALIGNMENT = 16


class Owner(Protocol):
    """All that parameters and optimisers ask of the model that holds them."""

    replicas: int
    random: Random
    all_settings: tuple[Settings, ...]
    parameters: list[Parameters]
    schedulers: list[Callable[[float], None]]

    def zeros(self, *shape: int, dtype: torch.dtype | None = None) -> Tensor: ...
    def keep(self, name: str, tensor: Tensor, *, learned: bool = True) -> Tensor: ...
    def live(self, key: str) -> Tensor: ...


class Parameters:
    """`parameters["weights"]` is [R, *shape] and starts at zero. Names that end in "bias" do not decay."""

    def __init__(self, model: Owner, name: str, shapes: Mapping[str, tuple[int, ...]]) -> None:
        self.owner: Owner = weakref.proxy(model)  # A cycle would keep a finished model in memory.
        self.name = name
        self.layout = {key: tuple(shapes[key]) for key in sorted(shapes, key=is_bias)}
        """The shapes without the replica axis, in the order of the buffers: weights, and then biases."""
        self.count = sum(math.prod(shape) for shape in shapes.values())
        """Weights and biases in one replica."""
        self._replicas = model.replicas
        self._places: dict[str, slice] = {}
        self.size = 0
        for key, shape in self.layout.items():
            size = model.replicas * math.prod(shape)
            self._places[key] = slice(self.size, self.size + size)
            self.size += math.ceil(size / _ALIGNMENT) * _ALIGNMENT
        self.flat = self.buffer(name)
        self.flat_grad = model.zeros(self.size)
        self.values = self.split(self.flat)
        self.grad = self.split(self.flat_grad)
        model.parameters.append(self)

    def __getitem__(self, key: str) -> Tensor:
        return self.values[key]

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        """Any buffer with this layout, as named views."""
        return {key: flat[self._places[key]].view(self._replicas, *shape) for key, shape in self.layout.items()}

    def rows(self, flat: Tensor) -> list[Tensor]:
        """Any buffer with this layout, as the fewest views [R, weights] that keep the replicas apart."""
        if self._replicas == 1:
            return [flat[None]]
        return [tensor.flatten(1) for tensor in self.split(flat).values() if tensor.numel()]

    def blocks(self) -> list[tuple[slice, bool]]:
        """The fewest stretches of a buffer that divide evenly among the replicas, and whether each decays."""
        blocks = [(place, not is_bias(key)) for key, place in self._places.items()]
        if self._replicas == 1:
            first_bias = min((place.start for place, decays in blocks if not decays), default=self.size)
            blocks = [(slice(0, first_bias), True), (slice(first_bias, self.size), False)]
        return [(place, decays) for place, decays in blocks if place.stop > place.start]

    def assign(self, rows: Tensor) -> None:
        """Set every value from rows [R, count], as `pack` gives them."""
        for key, tensor in unpack(rows, self.layout).items():
            self.values[key].copy_(tensor)

    def buffer(self, name: str, *, learned: bool = True) -> Tensor:
        """A new flat buffer with this layout, kept in the checkpoint under `name`."""
        flat = self.owner.zeros(self.size)
        for key, tensor in self.split(flat).items():
            self.owner.keep(f"{name}.{key}" if name else key, tensor, learned=learned)
        return flat

    def differentiate(self, loss: Callable[[Mapping[str, Tensor]], Tensor]) -> Tensor:
        """Fill the gradient by autograd, for models with no backward pass of their own. Returns the loss."""
        with torch.enable_grad():
            leaves = {key: value.detach().requires_grad_() for key, value in self.values.items()}
            losses = loss(leaves)
            grads = torch.autograd.grad(losses.sum(), list(leaves.values()), materialize_grads=True)
        for own, grad in zip(self.grad.values(), grads, strict=True):
            own.copy_(grad)
        return losses.detach()

    def largest(self, replicas: slice) -> Tensor:
        """The greatest magnitude in each of these replicas. NaN if there is one."""
        rows = [row[replicas] for row in self.rows(self.flat)]
        return torch.stack([end for row in rows for end in (row.amax(1), -row.amin(1))]).amax(0)


def is_bias(key: str) -> bool:
    return key.endswith("bias")


def pack(tensors: Mapping[str, Tensor]) -> Tensor:
    """A copy of named tensors [R, ...] with one row for each replica: [R, weights]."""
    return torch.cat([tensor.flatten(1) for tensor in tensors.values()], 1)


def unpack(rows: Tensor, shapes: Mapping[str, Sequence[int]]) -> dict[str, Tensor]:
    """The inverse of `pack`, as views. The `shapes` leave out the leading axis."""
    columns = rows.split_with_sizes([math.prod(shape) for shape in shapes.values()], 1)
    return {key: part.unflatten(1, tuple(shape)) for (key, shape), part in zip(shapes.items(), columns, strict=True)}
