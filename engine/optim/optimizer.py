"""Moves parameters down a gradient from any source: backpropagation, contrastive divergence, wake-sleep."""

from collections.abc import Callable
from typing import cast

import torch

from reverie.engine.backend.regularisers import clip_norm, max_norm
from reverie.engine.backend.update import Update
from reverie.engine.optim.parameters import Parameters, is_bias
from reverie.engine.optim.rules import RULES, penalised
from reverie.engine.optim.schedules import momentum_at, rate_at
from reverie.engine.settings import GradientSettings


class Optimizer:
    """Follows the run's `[train]` settings, or what `adapt` makes of them (another rate for one stage, say)."""

    def __init__(
        self,
        parameters: Parameters,
        adapt: Callable[[GradientSettings], GradientSettings] = lambda train: train,
        name: str = "optimizer",
    ) -> None:
        self.parameters = parameters
        self._adapt = adapt
        self.train = self._settings()[0]
        owner = parameters.owner
        name = f"{name}.{parameters.name}".rstrip(".")
        rule, memories = RULES[self.train.optimizer]
        self._update = Update(
            rule,
            penalised,
            parameters.flat,
            parameters.flat_grad,
            memories=[parameters.buffer(f"{name}.memory{i}") for i in range(memories)],
            rates=owner.zeros(owner.replicas, 4),
            steps=owner.keep(f"{name}.steps", owner.zeros(owner.replicas)),
            blocks=parameters.blocks(),
        )
        owner.schedulers.append(self.schedule)
        self.schedule(0.0)

    def step(self) -> None:
        """Take one step against `parameters.grad`."""
        if self.train.clip:
            clip_norm(self.parameters.rows(self.parameters.flat_grad), self.train.clip)
        self._update()
        if self.train.max_norm:
            for key, weights in self.parameters.values.items():
                if not is_bias(key):
                    max_norm(weights, self.train.max_norm)

    def schedule(self, progress: float) -> None:
        """Set the rates for this point in the stage. They are a tensor, so a replayed step reads the new ones."""
        rates = [
            (rate_at(train, progress), momentum_at(train, progress), train.weight_decay, train.l1_decay)
            for train in self._settings()
        ]
        self._update.rates.copy_(torch.tensor(rates, dtype=torch.float64))

    def forget(self) -> None:
        """Start afresh, as for new weights."""
        for memory in (*self._update.memories, self._update.steps):
            memory.zero_()

    def _settings(self) -> list[GradientSettings]:
        return [self._adapt(cast(GradientSettings, each.train)) for each in self.parameters.owner.all_settings]
