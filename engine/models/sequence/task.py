"""What a sequence model is asked to do. A task cuts its data into batches, and measures the model's outputs."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from reverie.engine.backend.losses import mean_loss, softmax_cross_entropy
from reverie.engine.models.base import Figures, Model, Showing, Work, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.sequence.auto_settings import stride_of, window_ends
from reverie.engine.models.sequence.spans import Spans, steps_until

if TYPE_CHECKING:
    from reverie.engine.models.sequence.model import SequenceModel

_MOST_ACTIVITIES = 1 << 21
"""Held at a time, so that memory does not grow with the length of the data."""
_MEASURED_WHILE_TRAINING = 8192
_MEASURED_OF_TRAINING_SPLIT = 65_536


class Sequences(NamedTuple):
    """A batch of sequences side by side, with targets for their last few steps."""

    x: Tensor  # [steps, rows, inputs]
    targets: Tensor  # [last, rows, outputs]; one-hot for classes
    weights: Tensor  # [last, rows, outputs or 1]; 0 where there is no target
    classes: Tensor | None = None  # [last, rows]

    @property
    def last(self) -> int:
        return len(self.targets)

    @property
    def shares(self) -> Tensor:
        return self.weights / self.weights.sum().clamp_(min=1e-12)

    def loss(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The mean cross-entropy, or half the mean squared error, as [1]. Then ∂loss/∂z."""
        if self.classes is None:
            errors = z - self.targets
            grad = errors * self.shares
            return errors.flatten().dot(grad.flatten())[None] / 2, grad
        losses, grad = softmax_cross_entropy(z.flatten(0, 1)[None], self.classes.reshape(1, -1))
        loss = z.new_zeros(1)
        grad = mean_loss(losses, grad, self.shares.reshape(1, -1), loss, count=1)
        return loss, grad.view_as(z)

    def curvature(self, z: Tensor, dz: Tensor) -> Tensor:
        """∂²loss/∂z² times dz."""
        if self.classes is not None:
            p = z.softmax(-1)
            dz = p * (dz - (p * dz).sum(-1, keepdim=True))
        return dz * self.shares

    def cross_entropies(self, z: Tensor) -> Tensor:
        """[last, rows], with 0 where there is no class."""
        return -(self.targets * z.log_softmax(-1)).sum(-1)

    def totals(self, z: Tensor) -> Figures:
        """Sums that add up over the batches of a split, to be divided by their "weight"."""
        weight = self.weights.sum(dtype=torch.float64)
        totals = {"weight": weight, "loss": self.loss(z)[0][0] * weight}
        if self.classes is not None:
            totals["accuracy"] = (self.targets.gather(-1, z.argmax(-1, keepdim=True)) * self.weights).sum()
        return totals


class Task(ABC):
    inputs: int
    outputs: int
    has_classes = False
    fed_back = 0
    """How many of the first inputs are the last step's outputs."""
    is_unbroken = False
    """Its training data is one sequence, so that each chunk carries on from the one before."""

    def __init__(self, model: SequenceModel[Any]) -> None:
        self.model = model

    @abstractmethod
    def indices(self) -> Tensor:
        """A number for each sequence of an epoch."""

    @abstractmethod
    def batch(self, indices: Tensor) -> Sequences: ...

    @abstractmethod
    def chunks(self) -> int:
        """How many chunks one pass over the training data, in order, takes."""

    @abstractmethod
    def chunk(self, number: int) -> Sequences: ...

    @abstractmethod
    def example(self, rows: int = 1) -> Sequences: ...

    @abstractmethod
    def measure(self, split: Batch, final: bool) -> Work[Figures]: ...

    @abstractmethod
    def views(self) -> Sequence[Showing]: ...

    def validation_error(self, split: Batch) -> float:
        """One number by which to choose a ridge penalty."""
        return float(finish(self.measure(split, final=False))["loss"])

    def row_totals(self, split: Batch) -> tuple[str, Tensor, Tensor]:
        """A metric's name, its sum over each roughly independent piece of the split, and each piece's weight."""
        raise NotImplementedError  # A series is compared by its predictions.

    def remarks(self, metrics: Mapping[str, Figures]) -> list[str]:
        return []

    @property
    def capacity(self) -> int:
        """The steps, over all rows, to run at a time."""
        return max(256, _MOST_ACTIVITIES // max(self.model.width, self.inputs))

    @property
    def shown(self) -> Batch:
        return shown_split(self.model)


class LongSequenceTask(Task):
    """One long sequence, each step of which is predicted from those before. It is learned through windows."""

    is_unbroken = True

    @abstractmethod
    def window(self, split: Batch, ends: Tensor, length: int, last: int) -> Sequences:
        """The `length` steps up to and including each of `ends`, with targets for the `last` few."""

    @cached_property
    def stride(self) -> int:
        return stride_of(self.model.config.kind, self.model.context)

    def indices(self) -> Tensor:
        ends = window_ends(self.model.rows, self.model.context, self.stride)
        return torch.arange(ends.start, ends.stop, ends.step, device=self.model.device)

    def batch(self, indices: Tensor) -> Sequences:
        if self.stride > 1:
            indices = (indices + self.model.random.integers(self.stride, len(indices))).clamp_(max=self.model.rows - 1)
        return self.training_windows(indices)

    def training_windows(self, ends: Tensor) -> Sequences:
        return self.window(self.model.data["train"], ends, self.model.context, self.model.taught)

    def chunks(self) -> int:
        return -(-self.model.rows // self.capacity)

    def chunk(self, number: int) -> Sequences:
        """It carries on from the chunk before. The first steps of all have too short a past, so they have no target."""
        train = self.model.data["train"]
        start = number * self.capacity
        stop = min(start + self.capacity, len(train))
        scored = max(0, stop - max(start, min(self.model.context, len(train) // 2)))
        return self.window(train, torch.tensor([stop - 1], device=self.model.device), stop - start, scored)

    def example(self, rows: int = 1) -> Sequences:
        length = min(max(self.model.context, 64), len(self.shown))
        return self.window(self.shown, evenly_spaced(len(self.shown) - 1, length - 1, rows, self.shown.x), length, 1)

    def scored_spans(self, split: Batch) -> Spans:
        whole = Spans.of(split)
        return Spans(whole.start + 1, whole.stop)

    def one_step_ahead(self, split: Batch, most: int = 0) -> Iterator[tuple[Tensor, Sequences, Tensor]]:
        """Outputs at the scored steps, with their windows and step numbers. With `most`, an even sample of them."""
        scored = self.scored_spans(split)
        pieces, last = self.covering_windows(scored, most)
        for ends in pieces:
            batch = self.scored_window(split, scored, ends, last)
            yield self.model.run(batch.x, last)[0], batch, steps_until(ends, last)

    def covering_windows(self, scored: Spans, most: int = 0) -> tuple[tuple[Tensor, ...], int]:
        """The ends of windows, as many at a time as can run side by side, and how many steps each one scores."""
        context = self.model.context
        last = max(1, min(max(2 * context, 128), self.capacity, int(scored.lengths.max())))
        ends = scored.window_ends(last)
        if most:
            ends = ends[:: -(-len(ends) * last // most)]
        return ends.split(max(1, self.capacity // (context + last))), last

    def scored_window(self, split: Batch, scored: Spans, ends: Tensor, last: int) -> Sequences:
        """The `last` steps up to each end, after as much of their past as the model needs."""
        batch = self.window(split, ends, self.model.context + last - 1, last)
        batch.weights.mul_((steps_until(ends, last) >= scored.start[scored.holding(ends)])[..., None])
        return batch

    def spans(self, steps: int, rows: int, longest: int) -> Iterator[range]:
        """The steps of a free run, as many at a time as there is room for."""
        length = max(1, min(self.capacity // rows, longest))
        return (range(start, min(start + length, steps)) for start in range(0, steps, length))


def shown_split(model: Model[Any]) -> Batch:
    """The split that views draw on: a held-out one, if there is one."""
    return model.data.get("validation") or model.data.get("test") or model.data["train"]


def most_measured(model: Model[Any], split: Batch, final: bool) -> int:
    """The most steps of a long sequence to measure, or 0 for all."""
    if not final:
        return _MEASURED_WHILE_TRAINING
    return _MEASURED_OF_TRAINING_SPLIT if split is model.data.get("train") else 0


def evenly_spaced(first: int, last: int, count: int, like: Tensor) -> Tensor:
    """Up to `count` different whole numbers from `first` to `last`."""
    count = min(count, abs(last - first) + 1)
    return torch.linspace(first, last, count, dtype=torch.float64, device=like.device).round_().long()


def one_hot(classes: Tensor, count: int, dtype: torch.dtype) -> Tensor:
    """A negative class gives all zeros."""
    zeros = classes.new_zeros(*classes.shape, count, dtype=dtype)
    classes = classes[..., None].long()
    return zeros.scatter_(-1, classes.clamp(min=0), (classes >= 0).to(dtype))


def means(batches: Iterator[Figures]) -> Work[Figures]:
    """Each batch's totals, added up and divided by their weight."""
    totals: Figures = {}
    for batch in batches:
        totals = {name: value.double() + totals.get(name, 0) for name, value in batch.items()}
        yield "evaluating"
    weight = totals.pop("weight")
    return {name: total / weight for name, total in totals.items()}
