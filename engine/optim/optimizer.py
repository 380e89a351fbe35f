"""Moves parameters down a gradient from any source: backpropagation, contrastive divergence, wake-sleep."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import cast

import torch
from torch import Tensor

from reverie.engine.backend.elementwise import Equation
from reverie.engine.backend.outer import OuterSum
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
        self.update = Update(
            rule,
            penalised,
            parameters.flat,
            parameters.flat_grad,
            memories=[parameters.buffer(f"{name}.memory{i}", learned=False) for i in range(memories)],
            rates=owner.zeros(owner.replicas, 4),
            steps=owner.keep(f"{name}.steps", owner.zeros(owner.replicas), learned=False),
            blocks=parameters.blocks(),
        )
        self._factors = owner.zeros(owner.replicas, 2)
        self._kept, self._gained = self._factors[..., None, None].unbind(1)
        self._is_plain = False
        self._scheduled: object = None
        owner.schedulers.append(self.schedule)
        self.schedule(0.0)

    def step(self, grad: Mapping[str, Tensor | OuterSum] | None = None) -> None:
        """Take one step against `parameters.grad` or, if it is given, this gradient of every matrix [R, m, n]."""
        if grad and self._is_plain:
            self._descend(grad)
            return
        self.write(grad or {})
        if self.train.clip:
            clip_norm(self.parameters.rows(self.parameters.flat_grad), self.train.clip)
        self.update()
        if self.train.max_norm:
            for key, weights in self.parameters.values.items():
                if not is_bias(key):
                    max_norm(weights, self.train.max_norm)

    def write(self, grad: Mapping[str, Tensor | OuterSum]) -> None:
        """Put a gradient in `parameters.grad`."""
        for key, value in grad.items():
            if isinstance(value, OuterSum):
                value.write(self.parameters.grad[key])
            else:
                self.parameters.grad[key].copy_(value)

    def schedule(self, progress: float) -> None:
        """Set the rates for this point in the stage. They are a tensor, so a replayed step reads the new ones."""
        trains = self._settings()
        rates = [(rate_at(t, progress), momentum_at(t, progress), t.weight_decay, t.l1_decay) for t in trains]
        if (trains, rates) == self._scheduled:
            return
        self._scheduled = trains, rates
        self.update.rates.copy_(torch.tensor(rates, dtype=torch.float64))
        asks_for_plain = all(t.optimizer == "sgd" and not (t.clip or t.max_norm or t.l1_decay) for t in trains)
        self._is_plain = asks_for_plain and _is_plain_descent(self.update.rule, self.update.penalty)
        if self._is_plain:
            factors = [(1 - rate * decay, -rate) for rate, _, decay, _ in rates]
            self._factors.copy_(torch.tensor(factors, dtype=torch.float64))

    def _descend(self, grad: Mapping[str, Tensor | OuterSum]) -> None:
        """Plain descent needs no gradient in memory, so a sum of outer products goes straight into its weights."""
        for key, value in grad.items():
            parameter = self.parameters[key]
            if isinstance(value, OuterSum):
                value.write(parameter, self._factors)
            elif is_bias(key):
                parameter.addcmul_(self._gained, value)
            else:
                parameter.mul_(self._kept).addcmul_(self._gained, value)

    def forget(self) -> None:
        """Start afresh, as for new weights."""
        for memory in (*self.update.memories, self.update.steps):
            memory.zero_()

    def _settings(self) -> list[GradientSettings]:
        return [self._adapt(cast(GradientSettings, each.train)) for each in self.parameters.owner.all_settings]


@cache
def _is_plain_descent(rule: Equation, penalty: Equation) -> bool:
    """Whether they give a change of −rate (g + decay w), as `_descend` assumes. After an edit they may not."""
    g = torch.linspace(-8, 8, 33, dtype=torch.float64, device="cpu").sinh()
    w = g.roll(7)
    rate, decay, momentum, t = g.new_tensor([0.3, 0.1, 0.9, 1000])
    change, _, _ = rule(penalty(g, w, decay, 0 * decay), w, w, rate, momentum, t)
    return bool(change.allclose(-rate * (g + decay * w)))
