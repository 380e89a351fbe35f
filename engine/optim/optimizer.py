"""Moves parameters down a gradient from any source: backpropagation, contrastive divergence, wake-sleep."""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from reverie.engine.backend import fused
from reverie.engine.backend.cpu.launch import Launch, tasks_for
from reverie.engine.backend.dispatch import has_kernels
from reverie.engine.backend.regularisers import clip_length, limit_norms
from reverie.engine.optim.parameters import Parameters, is_bias
from reverie.engine.optim.rules import RULES
from reverie.engine.optim.schedules import momentum_at, rate_at
from reverie.engine.settings import GradientSettings

_SPAN = 8192


class Optimizer:
    """Follows the run's `[train]` settings, or what `adapt` makes of them (another rate for one stage, say)."""

    def __init__(
        self,
        parameters: Parameters,
        adapt: Callable[[GradientSettings], GradientSettings] = lambda train: train,
        name: str = "optimizer",
    ) -> None:
        self.parameters, self.model, self._adapt = parameters, parameters.model, adapt
        self.train = self._settings()[0]
        self._rule, count = RULES[self.train.optimizer]
        name = f"{name}.{parameters.name}".rstrip(".")
        memories = [parameters.buffer(f"{name}.memory{i}") for i in range(count)]
        self._steps = self.model.keep(f"{name}.steps", self.model.zeros(self.model.replicas))
        self._rates = self.model.zeros(self.model.replicas, 4)
        self._memories = count
        # Empty buffers stand in for the memories that the rule does not keep.
        self._buffers = [
            parameters.flat,
            parameters.flat_grad,
            *memories,
            *[self.model.zeros(0)] * (2 - count),
        ]
        self._launches: dict[int, list[Launch]] = {}
        self.model.schedulers.append(self.schedule)
        self.schedule(0.0)

    def schedule(self, progress: float) -> None:
        """The rates live on the device, so a CUDA graph reads the new ones."""
        rates = [
            (rate_at(train, progress), momentum_at(train, progress), train.weight_decay, train.l1_decay)
            for train in self._settings()
        ]
        if self._rates.is_cpu:
            self._rates.numpy()[:] = rates
        else:
            self._rates.copy_(torch.tensor(rates, dtype=self._rates.dtype))

    def step(self) -> None:
        """Take one step against `parameters.grad`."""
        if self.train.clip:
            self._clip()
        if has_kernels(self.model.device):
            tasks = tasks_for(16 * self.parameters.size)
            if tasks not in self._launches:
                self._launches[tasks] = self._bind(tasks)
            for launch in self._launches[tasks]:
                launch()
        else:
            self._update_tensors()
        if self.train.max_norm:
            for key, weights in self.parameters.values.items():
                if not is_bias(key):
                    limit_norms(weights, self.train.max_norm)

    def forget(self) -> None:
        """Start afresh, as for new weights."""
        for memory in (*self._buffers[2:], self._steps):
            memory.zero_()

    def _bind(self, tasks: int) -> list[Launch]:
        update, spans = fused.compiled(self._rule, self._memories), self._cut()
        tensors = *self._buffers, self._rates, self._steps, spans
        if tasks == 1:
            return [update.bound(1, *tensors, len(spans), self.model.replicas)]
        return [update.bound(1, *tensors, 0, self.model.replicas), update.bound(tasks, *tensors, len(spans), 0)]

    def _update_tensors(self) -> None:
        self._steps.add_(1)
        rates, steps, replicas = self._rates.split(1, dim=1), self._steps[:, None], self.model.replicas
        for start, stop, decays in self._blocks():
            w, g, *memories = (b[start:stop].view(replicas, -1) for b in self._buffers[: 2 + self._memories])
            if decays:
                g = fused.penalised(g, w, rates[fused.DECAY], rates[fused.L1_DECAY])
            first, second, *_ = *memories, None, None
            change, *remembered = self._rule(g, first, second, rates[fused.RATE], rates[fused.MOMENTUM], steps)
            w.add_(change)
            for memory, value in zip(memories, remembered, strict=False):
                memory.copy_(value)

    def _clip(self) -> None:
        if self.model.replicas == 1:
            clip_length(self.parameters.flat_grad, self.train.clip)
            return
        gradients = [gradient.flatten(1) for gradient in self.parameters.grad.values()]
        length = torch.stack([torch.linalg.vector_norm(g, dim=1) for g in gradients]).norm(dim=0)
        scale = (self.train.clip / length).clamp_(max=1)[:, None]
        for gradient in gradients:
            gradient.mul_(scale)

    def _blocks(self) -> list[tuple[int, int, bool]]:
        """Stretches of the flat buffer that divide evenly among the replicas, and whether each decays."""
        p = self.parameters
        blocks = [(at, at + p[key].numel(), not is_bias(key)) for key, at in p.starts.items()]
        if self.model.replicas == 1:
            biases = min((at for at, _, decays in blocks if not decays), default=p.size)
            blocks = [(0, biases, True), (biases, p.size, False)]
        return [block for block in blocks if block[1] > block[0]]

    def _cut(self) -> Tensor:
        spans = []
        for start, stop, decays in self._blocks():
            size = (stop - start) // self.model.replicas
            for replica, first in enumerate(range(start, stop, size)):
                last = first + size
                spans += [(at, min(at + _SPAN, last), replica, decays) for at in range(first, last, _SPAN)]
        return torch.tensor(spans, dtype=torch.int64, device="cpu")

    def _settings(self) -> list[GradientSettings]:
        return [self._adapt(cast(GradientSettings, settings.train)) for settings in self.model.all_settings]
