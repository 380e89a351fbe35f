"""What a sequence model is asked to do. A task turns its data into episodes, and judges the model's outputs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reverie.engine.backend.losses import mean_loss, softmax_cross_entropy
from reverie.engine.models.base import Figures, Showing, Work, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.sequence.auto_settings import stride_of, window_ends

if TYPE_CHECKING:
    from reverie.engine.models.sequence.base import SequenceModel

_VALUES = 1 << 21
"""Activities held at a time, so that memory does not grow with the length of the data."""
_LONGEST_SPELL = 1024
_QUICK, _OF_TRAINING = 8192, 65_536
"""The most steps of a long sequence measured while training, and of its training part at the end."""


@dataclass(frozen=True)
class Episodes:
    """Sequences side by side, time first. The targets are for the last few steps, or for all."""

    inputs: Tensor
    """[steps, rows, inputs]"""
    targets: Tensor
    """[last, rows, outputs]; one-hot for classes."""
    weights: Tensor
    """[last, rows, outputs or 1]; 0 where there is no target."""
    numbers: Tensor | None = None
    """[last, rows]: each target's class, if they are classes, and 0 where there is none."""

    @property
    def classes(self) -> bool:
        return self.numbers is not None

    @property
    def last(self) -> int:
        return len(self.targets)

    @cached_property
    def shares(self) -> Tensor:
        return self.weights / self.weights.sum().clamp_(min=1e-12)

    def loss(self, z: Tensor) -> Tensor:
        """The mean cross-entropy, or half the mean squared error."""
        return self.loss_and_slope(z)[0]

    def loss_and_slope(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """With ∂loss/∂z, which for both losses is the output less the target."""
        if self.numbers is not None:
            losses, grad = softmax_cross_entropy(z.flatten(0, 1)[None], self.numbers.reshape(1, -1))
            loss = z.new_zeros(1)
            grad = mean_loss(losses, grad, self.shares.reshape(1, -1), loss, count=1)
            return loss[0], grad.view_as(z)
        errors = z - self.targets
        grad = errors * self.shares
        return errors.flatten().dot(grad.flatten()) / 2, grad

    def curvature(self, z: Tensor, dz: Tensor) -> Tensor:
        """∂²loss/∂z² times dz."""
        if self.classes:
            p = z.softmax(-1)
            dz = p * (dz - (p * dz).sum(-1, keepdim=True))
        return dz * self.shares

    def losses(self, z: Tensor) -> Tensor:
        """[last, rows]: the cross-entropy of each step that has a class, and otherwise 0."""
        return -(self.targets * z.log_softmax(-1)).sum(-1)

    def totals(self, z: Tensor) -> Figures:
        """Sums that add up over the pieces of a part, to be divided by their "weight"."""
        weight = self.weights.sum(dtype=torch.float64)
        totals = {"weight": weight, "loss": self.loss(z) * weight}
        if self.classes:
            totals["accuracy"] = (self.targets.gather(-1, z.argmax(-1, keepdim=True)) * self.weights).sum()
        return totals


class Task(ABC):
    inputs: int
    outputs: int
    classes = False
    fed_back = 0
    """How many of the first inputs are the last step's outputs."""

    def __init__(self, model: SequenceModel[Any]) -> None:
        self.model = model

    @abstractmethod
    def items(self) -> Tensor:
        """Numbers that stand for the episodes of an epoch."""

    @abstractmethod
    def episodes(self, items: Tensor) -> Episodes:
        """To learn from."""

    @abstractmethod
    def pieces(self) -> int:
        """How many pieces one pass over the training data, in order, takes."""

    @abstractmethod
    def piece(self, number: int) -> Episodes: ...

    @abstractmethod
    def example(self, rows: int = 1) -> Episodes:
        """To show; held out if any data is."""

    @abstractmethod
    def measure(self, part: Batch, final: bool) -> Work[Figures]: ...

    @abstractmethod
    def views(self) -> Sequence[Showing]: ...

    def badness(self, part: Batch) -> float:
        """One number by which to choose among readouts."""
        return float(finish(self.measure(part, final=False))["loss"])

    def row_totals(self, part: Batch) -> tuple[str, Tensor, Tensor]:
        """A figure's name, its sum over each roughly independent piece of the part, and each piece's weight."""
        raise NotImplementedError  # A series is compared by its predictions.

    def remarks(self, measured: Mapping[str, Figures]) -> list[str]:
        return []

    @property
    def room(self) -> int:
        """The steps, over all rows, to run at a time."""
        return max(256, _VALUES // max(self.model.width, self.inputs))

    @property
    def shown(self) -> Batch:
        data = self.model.data
        return data.get("validation") or data.get("test") or data["train"]


class Stream(Task):
    """One long sequence, each step of which is predicted from those before. It is met through windows."""

    @abstractmethod
    def window(self, part: Batch, ends: Tensor, length: int, last: int) -> Episodes:
        """The `length` steps up to and including each of `ends`, scored on the `last` few."""

    def items(self) -> Tensor:
        ends = window_ends(self.model.rows, self.model.memory, self._stride)
        return torch.arange(ends.start, ends.stop, ends.step, device=self.model.device)

    def episodes(self, items: Tensor) -> Episodes:
        model = self.model
        if self._stride > 1:
            items = (items + model.random.integers(self._stride, len(items))).clamp_(max=model.rows - 1)
        return self.taught(items)

    def taught(self, ends: Tensor) -> Episodes:
        """The training windows that end at these steps."""
        return self.window(self.model.data["train"], ends, self.model.memory, self.model.taught)

    def pieces(self) -> int:
        return -(-self.model.rows // self.room)

    def piece(self, number: int) -> Episodes:
        """It carries on from the piece before. The series' first steps, which have too short a past, are not scored."""
        train = self.model.data["train"]
        start, stop = number * self.room, min((number + 1) * self.room, len(train))
        scored = max(0, stop - max(start, Stream.first_scored(self, train)))
        return self.window(train, torch.tensor([stop - 1], device=self.model.device), stop - start, scored)

    def example(self, rows: int = 1) -> Episodes:
        length = min(max(self.model.memory, 64), len(self.shown))
        return self.window(self.shown, evenly(len(self.shown) - 1, length - 1, rows, self.shown.x), length, 1)

    def first_scored(self, part: Batch) -> int:
        return min(self.model.memory, len(part) // 2) if part.weight is None else int(part.weight.argmax())

    def one_step(self, part: Batch, first: int, most: int = 0) -> Iterator[tuple[Tensor, Episodes, Tensor]]:
        """Outputs from step `first` on, with their episodes and step numbers. With `most`, an even sample of them.

        Stretches run side by side, each after as much of its past as the model needs.
        """
        memory, device = self.model.memory, self.model.device
        last = max(1, min(max(2 * memory, 128), self.room, len(part) - first))
        ends = torch.arange(len(part) - 1, first - 1, -last, device=device).flip(0)
        if most:
            ends = ends[:: -(-len(ends) * last // most)]
        for some in ends.split(max(1, self.room // (memory + last))):
            episodes, steps = self.window(part, some, memory + last - 1, last), steps_until(some, last)
            episodes.weights.mul_((steps >= first)[..., None])
            yield self.model.run(episodes.inputs, None, last)[0], episodes, steps

    def spells(self, steps: int, rows: int) -> Iterator[range]:
        """The steps of a free run, as many at a time as there is room for."""
        length = max(1, min(self.room // rows, _LONGEST_SPELL))
        return (range(start, min(start + length, steps)) for start in range(0, steps, length))

    def most(self, part: Batch, final: bool) -> int:
        return _QUICK if not final else _OF_TRAINING if part is self.model.data.get("train") else 0

    @cached_property
    def _stride(self) -> int:
        return stride_of(self.model.config.kind, self.model.memory)


def steps_until(ends: Tensor, length: int) -> Tensor:
    """[length, rows]: the step numbers of windows that finish at `ends`."""
    return ends + torch.arange(1 - length, 1, device=ends.device)[:, None]


def evenly(first: int, last: int, count: int, like: Tensor) -> Tensor:
    """Up to `count` different whole numbers from `first` to `last`."""
    count = min(count, abs(last - first) + 1)
    return torch.linspace(first, last, count, dtype=torch.float64, device=like.device).round_().long()


def one_hot(numbers: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """A negative number gives all zeros."""
    numbers, zeros = numbers[..., None].long(), numbers.new_zeros(*numbers.shape, count, dtype=dtype)
    return zeros.scatter_(-1, numbers.clamp(min=0), (numbers >= 0).to(dtype))


def means(pieces: Iterator[Figures]) -> Work[Figures]:
    """Each piece's totals, added up and divided by their weight."""
    totals: Figures = {}
    for piece in pieces:
        totals = {name: value.double() + totals.get(name, 0) for name, value in piece.items()}
        yield "evaluating"
    weight = totals.pop("weight")
    return {name: total / weight for name, total in totals.items()}
