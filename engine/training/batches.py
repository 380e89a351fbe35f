"""Hands a stage its batches, and runs its steps."""

from collections.abc import Iterable
from itertools import repeat
from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.cuda.graphs import Replay
from reverie.engine.backend.replay import Recording, take_rows
from reverie.engine.models.base import Model, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.replay import can_replay, can_skip_steps

_LONGEST_STRIDE = 32
_SHUFFLE = 2
_GATHERED_BYTES = 1 << 18
"""Small batches are gathered many at a time, as the calls cost more than the copying."""
_SHUFFLED_ROWS = 1 << 14
"""For the same reason, a few rows are shuffled for several epochs at a time."""
_MOST_SHUFFLES = 16
_BURST_BYTES = 1 << 26
"""The most that a graph gathers at a time. It uses the same memory again for its later steps."""
_TINY_WORK = 1e6
"""Multiply-adds in a step so short that going round the loop for each one would show."""


def steps_per_epoch(stage: Stage, rows: int) -> int:
    return -(-rows // stage.batch_size) if 0 < stage.batch_size < rows else stage.steps_per_epoch


class BatchLoader:
    """The order of rows follows from the seed, the stage and the epoch alone, so it needs no saving."""

    def __init__(self, model: Model[Any], stage: Stage, number: int) -> None:
        self._model = model
        self._stage = stage
        self._number = number
        with model.random.aside(_SHUFFLE, number):
            self._rows = stage.rows() if stage.rows else model.data["train"]
        self.steps_per_epoch = steps_per_epoch(stage, len(self._rows))
        self._shuffles = 0 < stage.batch_size < len(self._rows)
        self.batch_size = stage.batch_size if self._shuffles else len(self._rows)
        self.stride = max(1, min(_LONGEST_STRIDE, self.steps_per_epoch // 4))
        """The steps between changes of the schedule, and in a CUDA graph."""
        self._whole = self._rows.map(model.replicate)
        self._orders: dict[int, Tensor] = {}
        """By their epochs."""
        self._no_order = torch.zeros(self.steps_per_epoch, 1, device=model.device)
        batch_bytes = model.replicas * self.batch_size * self._rows.x[0].nbytes
        self._ahead = max(1, _GATHERED_BYTES // max(1, batch_bytes))
        self._in_burst = max(1, _BURST_BYTES // max(1, batch_bytes))
        self._ready: dict[int, Batch] = {}
        self.graphs = stage.capturable and model.device.type == "cuda"
        self._graphs: dict[int, Replay] = {}
        """By their steps: a stride, and what is left at the end of an epoch."""
        self._records = stage.capturable and can_replay(model)
        self._recording: Recording | None = None
        self._is_tiny = self._records and model.work() <= _TINY_WORK
        self.joins = bool(stage.several) and model.replicas == 1 and can_skip_steps(model)
        """Whether `joined` may stand for several steps."""

    def replays(self, step: int, count: int) -> bool:
        """Whether `replay` takes this many steps from here. It takes a whole stride, or the short last one."""
        first = step % self.steps_per_epoch
        is_stride = first % self.stride == 0 and count == min(self.stride, self.steps_per_epoch - first)
        return is_stride and (self.graphs or self._is_tiny)

    def step(self, step: int, *, by_phase: bool) -> Iterable[str]:
        """Take a step, and yield its phases. A replayed step has none, so `by_phase` rules replaying out."""
        if by_phase or not self._records:
            return self._stage.phases(self.batch(step))
        first = step % self.steps_per_epoch
        self._recorded()(self._indices(step)[first : first + 1])
        return ()

    def batch(self, step: int) -> Batch:
        """The batch for a step, counted from the start of the stage."""
        if not self._shuffles:
            return self._whole
        if step not in self._ready:
            first = step % self.steps_per_epoch
            self._ready = dict(enumerate(self._gather(self._indices(step)[first : first + self._ahead]), step))
        return self._ready.pop(step)

    def joined(self, step: int, count: int) -> None:
        """Take this many steps of one epoch at once."""
        assert self._stage.several
        batches = self._whole
        if self._shuffles:
            first = step % self.steps_per_epoch
            (batches,) = self._gather(self._indices(step)[first : first + count].view(1, -1))
        for _ in self._stage.several(batches, count):
            pass

    def replay(self, step: int) -> None:
        """Run a whole stride of steps: on a GPU as one graph, and on the CPU one after another."""
        first = step % self.steps_per_epoch
        rows = self._indices(step)[first : first + self.stride]
        if not self.graphs:
            self._recorded().for_each(rows)
            return
        if len(rows) not in self._graphs:
            self._graphs[len(rows)] = Replay(self._burst, rows, self._model.state.values(), self._model.random)
        self._graphs[len(rows)](rows)

    def forget_graph(self) -> None:
        """An edit can change what a step does, not only its rates."""
        self._graphs.clear()
        self._recording = None

    def _recorded(self) -> Recording:
        if self._recording is None:
            self._recording = Recording(self._burst)
        return self._recording

    def _burst(self, rows: Tensor) -> None:
        for some in rows.split(self._in_burst):
            for batch in self._gather(some, in_replay=self._is_tiny) if self._shuffles else [self._whole] * len(some):
                for _ in self._stage.phases(batch):
                    pass

    def _gather(self, indices: Tensor, *, in_replay: bool = False) -> list[Batch]:
        """A batch for each row of `indices`."""
        rows = self._rows
        flat = indices.flatten()
        shape = (len(indices), self._model.replicas, indices.shape[1] // self._model.replicas)

        def taken(tensor: Tensor) -> tuple[Tensor, ...]:
            return take_rows(tensor, flat, in_replay=in_replay).view(*shape, *tensor.shape[1:]).unbind()

        others = (repeat(None) if each is None else taken(each) for each in (rows.y, rows.weight, rows.known))
        return list(map(Batch, taken(rows.x), *others))

    def _indices(self, step: int) -> Tensor:
        """This epoch's rows, as [steps, R × batch]."""
        if not self._shuffles:
            return self._no_order
        epoch = step // self.steps_per_epoch
        if epoch not in self._orders:
            self._orders = dict(enumerate(self._shuffled(epoch), epoch))
        return self._orders[epoch]

    def _shuffled(self, first: int) -> tuple[Tensor, ...]:
        """The orders of this epoch, and perhaps of the next few."""
        model, steps, rows = self._model, self.steps_per_epoch, len(self._rows)
        epochs = max(1, min(_MOST_SHUFFLES, _SHUFFLED_ROWS // (model.replicas * rows)))
        streams = model.random.side_by_side([(_SHUFFLE, self._number, first + later) for later in range(epochs)])
        order = streams.permutation(rows)
        # The last batch is filled from the start of the order, so that every step has one shape.
        order = torch.cat([order, order[:, : steps * self.batch_size - rows]], 1)
        by_step = order.view(epochs, model.replicas, steps, -1).transpose(1, 2).contiguous()
        return by_step.view(epochs, steps, -1).unbind()
