"""The echo state network (lecture 8; Jaeger and Haas 2004). Its reservoir is random, sparse and never trained:

    h(t) = (1 - a) h(t-1) + a tanh(x(t) U + h(t-1) W + b)
    z(t) = [h(t), x(t)] V + c

Only V and c learn, by ridge regression. On a series x(t) begins with the last output, and while the net learns, the
true value is fed back in place of its own.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.linalg import spectral_radius
from reverie.engine.backend.recurrence import ShiftMatrix, unroll
from reverie.engine.data.dataset import Split
from reverie.engine.data.layouts.series import by_source_row
from reverie.engine.data.memory import require_memory
from reverie.engine.errors import InputError
from reverie.engine.models.base import Setup, Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence import views
from reverie.engine.models.sequence.labelling import Labelling
from reverie.engine.models.sequence.net_forecasting import NetForecasting
from reverie.engine.models.sequence.ridge import RidgeModel
from reverie.engine.models.sequence.settings import ESNSettings


class EchoStateNet(RidgeModel[ESNSettings]):
    schema = ESNSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        units, inputs = self.config.units, self.task.inputs
        self.unheard = 0 if self.config.feedback else self.task.fed_back
        """How many of the first inputs it ignores."""
        if self.unheard == inputs:
            raise InputError("With model.feedback=0 the reservoir hears nothing, as this series has no other input.")
        self.context = self.config.washout
        self.add_readout(features=units + inputs - self.unheard, state_size=units)
        connections = min(self.config.connections, units)
        shifts = self.keep("reservoir.shifts", self.zeros(connections, dtype=torch.int64), within=(0, units))
        self.w = ShiftMatrix(shifts, self.keep("reservoir.weights", self.zeros(connections, units)))
        self.u = self.keep("input.weights", self.zeros(inputs, units))
        self.b = self.keep("reservoir.bias", self.zeros(units))

    def start(self, train: Batch) -> None:
        super().start(train)
        config, fed_back = self.config, self.task.fed_back
        connections, units = self.w.weights.shape
        self.w.shifts.copy_(self.random.permutation(units)[0, :connections])
        self.w.weights.copy_(self.random.normal(connections, units) / math.sqrt(connections))
        radius = spectral_radius(lambda h: h @ self.w, self.random.normal(1, units))
        self.w.weights.mul_(config.spectral_radius / radius)
        self.u.copy_(self.random.normal(*self.u.shape))
        for group, scale in ((self.u[:fed_back], config.feedback), (self.u[fed_back:], config.input_scale)):
            group.mul_(scale / math.sqrt(max(len(group), 1)))
        self.b.copy_(self.random.normal(units) * config.bias_scale)
        self.run(self.zeros(1, 1, self.task.inputs), last=1)  # Compiling now keeps that out of the training time.

    def step(self, x: Tensor, h: Tensor) -> Tensor:
        a = self.config.leak
        return (1 - a) * h + a * torch.tanh(x @ self.u + h @ self.w + self.b)  # [rows, units]

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        return unroll(self.step, x, h)  # [steps, rows, units]

    def features(self, x: Tensor, states: Tensor) -> Tensor:
        return torch.cat([states, x[..., self.unheard :]], -1)

    def step_codes(self, split: Split) -> Array:
        """The reservoir's state at each step of a series, from which that step is predicted, or at each case's end."""
        task = self.task
        if isinstance(task, NetForecasting):
            return by_source_row(split, np.concatenate([self._states(x)[:, 0] for x in task.inputs_of(split)]))
        if not isinstance(task, Labelling):
            raise InputError("The reservoir gives its states for a series or for sequences, and not for text.")
        cases = Batch.of(split, self.device, self.dtype).x.split(max(1, task.capacity // split.x.shape[1]))
        return np.concatenate([self._states(x.transpose(0, 1))[-1].copy() for x in cases])

    def _states(self, x: Tensor) -> Array:
        require_memory(16 * x[..., 0].numel() * self.config.units, f"The states at {len(x):,} steps")
        return to_array(self.forward(x.contiguous(), self.initial_state(x)))

    def learned_state(self) -> list[str]:
        """A later run has the same reservoir, and fits its readout to its own data."""
        return [name for name in self.state if name.startswith(("reservoir", "input"))]

    def export(self) -> dict[str, Tensor]:
        """Unit i hears unit (i + shifts[j]) mod units through reservoir.weights[j, i]."""
        fixed = {name: self.state[name] for name in self.learned_state()}
        return super().export() | fixed

    def views(self) -> Sequence[Showing]:
        offered = [*super().views(), views.reservoir(self)]
        if isinstance(self.task, NetForecasting) and self.task.inputs > self.task.fed_back:
            offered.append(Showing("drive", self.task.drive_view, caption="The inputs that the forecast is given."))
        return offered
