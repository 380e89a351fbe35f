"""How a restricted Boltzmann machine learns: Δw = rate × (⟨v h⟩ data - ⟨v h⟩ model).

The methods differ only in where ⟨v h⟩ model comes from:

    cd      a few Gibbs steps away from the data
    pcd     chains that carry on from step to step
    pt      such chains at several temperatures, which swap states
    exact   every hidden state, weighed by its probability
"""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, Literal, cast

import torch
from torch import Tensor

from reverie.engine.models.base import Model, Phases
from reverie.engine.models.batch import Batch
from reverie.engine.models.rbm.partition import hidden_states
from reverie.engine.models.rbm.restricted import Restricted
from reverie.engine.models.rbm.tempering import temper
from reverie.engine.models.rbm.units import Gaussian
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.schedules import rate_at
from reverie.engine.settings import GradientSettings

_FILLING_STEPS = 6
"""Gibbs steps that draw the missing values of a batch."""
_NOTED = 32


class Contrastive:
    def __init__(
        self,
        model: Model[Any],
        machine: Restricted,
        method: Literal["cd", "pcd", "pt", "exact"] = "pcd",
        *,
        chains: int = 0,
        rungs: int = 0,
        mean_field: bool = False,
        adapt: Callable[[GradientSettings], GradientSettings] = lambda train: train,
    ) -> None:
        """`chains` is by default the batch size, and `rungs` is for pt. `adapt` is as for `Optimizer`."""
        self.model, self.machine, self.method, self.mean_field, self._adapt = model, machine, method, mean_field, adapt
        self.optimizer = Optimizer(machine.parameters, adapt)
        replicas, units, count = model.replicas, len(machine.hidden), chains or model.batch_size

        def keep(name: str, *shape: int) -> Tensor:
            return model.keep(f"{machine.parameters.name}.{name}".lstrip("."), model.zeros(replicas, *shape))

        self.chains = keep("chains", count, units)
        """The mean of h where each negative chain last stood."""
        if method == "pt":
            self.ladder, self.swaps = keep("ladder", rungs, count, units), keep("swaps")
        self.halves: dict[str, tuple[Tensor, Tensor]] = {}
        """For views alone: v and h after each of the latest phases."""
        self.positive: tuple[Tensor, Tensor] | None = None
        """The last batch with its gaps filled, and the mean of h given it."""
        self._descent: Tensor | None = None
        self._factors = torch.zeros(replicas, 2, dtype=model.dtype, device="cpu")
        train = self.optimizer.train
        linear = train.optimizer in ("sgd", "momentum", "nesterov")
        self._folded = linear or not machine.centred or isinstance(machine.visible, Gaussian)
        """Whether centring can be folded into the gradient. That mixes the weights' with the biases', which a rule
        that rescales each one would turn uphill. Real values have means near 0, and so mix little."""
        if train.optimizer == "sgd" and not (train.clip or train.max_norm):
            model.schedulers.append(self._schedule)
            self._schedule(0.0)

    def start(self, data: Tensor) -> None:
        """Put the chains at rows [rows, units] of the data, once the machine has its first weights."""
        count = self.chains.shape[1]
        rows = data[torch.arange(count, device=data.device) * len(data) // count]
        self.chains.copy_(self.machine.up(self.model.replicate(rows)))
        if self.method == "pt":
            self.ladder.copy_(self.chains[:, None])

    def step(self, batch: Batch, steps: int = 1, sparsity: tuple[Tensor, Tensor] | None = None) -> Phases:
        """`sparsity` is a target for each hidden unit's mean activity, and the cost of missing it."""
        machine, v, probabilities = self.machine, batch.x, None
        v, h = (v, machine.up(v)) if batch.known is None else machine.fill(v, batch.known, _FILLING_STEPS)
        self.positive = v, h
        yield self._noted("positive phase: data", v, h)

        if self.method == "exact":
            numbers = torch.arange(round(2**machine.hidden.bits), device=v.device)
            h_model, z, log_probabilities = hidden_states(machine, numbers)
            v_model, probabilities = machine.visible.mean(z), log_probabilities.softmax(-1)
            yield "negative phase"
        elif self.method == "pt":
            for step in range(steps):
                v_model, h_model, swapped = temper(machine, self.ladder)
                self.swaps.add_(swapped, alpha=1 / steps)
                yield self._noted(f"negative phase: step {step + 1}", v_model, h_model)
        else:
            h_model = self.chains if self.method == "pcd" else h
            for step in range(steps):
                drawn = machine.draw_hidden(h_model)
                v_model = machine.down(drawn, like=v)
                v_model = v_model if self.mean_field else machine.draw_visible(v_model)
                yield self._noted(f"negative phase: down {step + 1}", v_model, drawn)
                h_model = machine.up(v_model)
                yield self._noted(f"negative phase: up {step + 1}", v_model, h_model)
        if probabilities is None:
            self.chains.copy_(h_model)
        if self.method == "cd" and batch.weight is not None:
            probabilities = batch.weight / batch.weight.sum(1, keepdim=True)  # A chain weighs what its row does.

        pull = None
        if sparsity is not None:
            # The cost is the cross-entropy between the target and each unit's mean activity q.
            (target, cost), q = sparsity, h.mean(1, keepdim=True)
            pull = cost * (target - q) / (q * (1 - q) + 1e-6) * h * (1 - h)
        if not machine.contrast(
            v,
            h,
            v_model,
            h_model,
            batch.weight,
            probabilities=probabilities,
            pull=pull,
            descent=self._descent,
            folded=self._folded,
        ):
            with nullcontext() if self._folded else machine.from_offsets():
                self.optimizer.step()
        yield "update"

    def _noted(self, phase: str, v: Tensor, h: Tensor) -> str:
        self.halves[phase] = v, h
        if len(self.halves) > _NOTED:
            del self.halves[next(iter(self.halves))]
        return phase

    def _schedule(self, progress: float) -> None:
        """Plain descent needs no gradient in memory: W becomes (1 - rate × decay) W - rate × ∇W in one pass."""
        trains = [self._adapt(cast(GradientSettings, settings.train)) for settings in self.model.all_settings]
        rates = [rate_at(train, progress) for train in trains]
        factors = [(1 - rate * train.weight_decay, -rate) for rate, train in zip(rates, trains, strict=True)]
        plain = not any(train.l1_decay for train in trains)
        self._factors.numpy()[:] = factors
        self._descent = self._factors if plain else None
