"""Applies an update rule to flat buffers, on whole tensors or in one compiled pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from reverie.engine.backend.cpu import update as kernels
from reverie.engine.backend.cpu.launch import Launch, tasks_for
from reverie.engine.backend.cuda.fusion import fused
from reverie.engine.backend.dispatch import has_kernels
from reverie.engine.backend.elementwise import Equation

_WORK_PER_WEIGHT = 16
_LONGEST_SPAN = 8192


@fused
def _step(
    rule: Equation, g: Tensor, w: Tensor, rate: Tensor, momentum: Tensor, t: Tensor, *memories: Tensor
) -> tuple[Tensor, ...]:
    """The new weights and memories."""
    first, second, *_ = *memories, None, None
    change, *remembered = rule(g, first, second, rate, momentum, t)
    return w + change, *remembered[: len(memories)]


@fused
def _penalised_step(
    penalty: Equation, rule: Equation, decay: Tensor, l1_decay: Tensor, g: Tensor, w: Tensor, *rest: Tensor
) -> tuple[Tensor, ...]:
    """Adam reads more tensors than one kernel takes, so there the penalty and the rule are a launch each."""
    return _step(rule, fused(penalty)(g, w, decay, l1_decay), w, *rest)


@dataclass
class Update:
    """Each call takes one step, in place. The rule and the penalty are those of optim/rules.py."""

    rule: Equation
    penalty: Equation
    weights: Tensor
    grad: Tensor
    memories: Sequence[Tensor]
    """Up to two buffers like the weights."""
    rates: Tensor
    """[R, 4]: the learning rate, momentum, weight decay and L1 decay."""
    steps: Tensor
    """[R]: the count of steps so far."""
    blocks: Sequence[tuple[slice, bool]]
    """Stretches of the buffers that divide evenly among the replicas, and whether each is penalised."""
    _launches: dict[int, Launch] = field(default_factory=dict)

    def __call__(self) -> None:
        if not has_kernels(self.weights.device):
            self._on_tensors()
            return
        tasks = tasks_for(_WORK_PER_WEIGHT * self.weights.numel())
        if tasks not in self._launches:
            self._launches[tasks] = self._bind(tasks)
        self._launches[tasks]()

    def _on_tensors(self) -> None:
        replicas = len(self.rates)
        rate, momentum, decay, l1_decay = self.rates.split(1, dim=1)
        t = self.steps.add_(1)[:, None]
        kept: list[Tensor] = []
        new: list[Tensor] = []
        for block, is_penalised in self.blocks:
            w, g, *memories = (flat[block].view(replicas, -1) for flat in (self.weights, self.grad, *self.memories))
            kept += w, *memories
            if is_penalised:
                new += _penalised_step(self.penalty, self.rule, decay, l1_decay, g, w, rate, momentum, t, *memories)
            else:
                new += _step(self.rule, g, w, rate, momentum, t, *memories)
        if kept:
            torch._foreach_copy_(kept, new)

    def _bind(self, tasks: int) -> Launch:
        replicas = len(self.rates)
        spans = []
        for block, is_penalised in self.blocks:
            size = (block.stop - block.start) // replicas
            for replica, start in enumerate(range(block.start, block.stop, size)):
                for at in range(start, start + size, _LONGEST_SPAN):
                    spans.append((at, min(at + _LONGEST_SPAN, start + size), replica, is_penalised))
        table = torch.tensor(spans, dtype=torch.int64, device="cpu")
        update = kernels.compiled(self.rule, self.penalty, len(self.memories))
        return kernels.count_step.bound(1, self.steps, replicas) + update.bound(
            tasks, table, len(spans), self.rates, self.steps, self.weights, self.grad, *self.memories
        )
