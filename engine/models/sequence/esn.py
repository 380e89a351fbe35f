"""The echo state network (Jaeger and Haas 2004): a fixed, sparse, random reservoir, of which only the readout learns.

    h(t) = (1 - a) h(t-1) + a tanh(W h(t-1) + W_in u(t) + W_back y(t-1) + b)        y(t) = w · [h(t), u(t), y(t-1)] + c

While it learns, the true y(t-1) is fed back in place of its own.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.feedback import Bounded, Feedback
from reverie.engine.backend.recurrence import echo, echo_on, spectral_radius, spread
from reverie.engine.errors import InputError
from reverie.engine.models.base import Setup, Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.readout import Readout
from reverie.engine.models.sequence.settings import ESNSettings
from reverie.engine.views import Curve, Line, View


class EchoStateNet(Readout[ESNSettings]):
    schema = ESNSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, task = self.config, self.task
        self.memory, connections = config.washout, min(config.connections, config.units)
        self.heard = slice(0 if config.feedback else task.fed_back, task.inputs)
        if self.heard.start == self.heard.stop:
            raise InputError("With model.feedback=0 the reservoir hears nothing, as this series has no other input.")
        self.shifts = self.keep(
            "reservoir.shifts", self.zeros(connections, dtype=torch.int64), within=(0, config.units)
        )
        self.recurrent = self.keep("reservoir.weights", self.zeros(connections, config.units))
        self.input = self.keep("input.weights", self.zeros(task.inputs, config.units))
        self.unit_bias = self.keep("reservoir.bias", self.zeros(config.units))

    def sizes(self) -> tuple[int, int]:
        unheard = 0 if self.config.feedback else self.task.fed_back
        return self.config.units + self.task.inputs - unheard, self.config.units

    def start(self, train: Batch) -> None:
        super().start(train)
        config, (connections, units), fed = self.config, self.recurrent.shape, self.task.fed_back
        self.shifts.copy_(self.random.permutation(units)[0, :connections])
        weights = self.random.normal(connections, units) / math.sqrt(connections)
        radius = spectral_radius(lambda h: spread(h, self.shifts, weights), self.random.normal(1, units))
        self.recurrent.copy_(weights * (config.spectral_radius / radius))
        self.input.copy_(self.random.normal(*self.input.shape))
        for group, scale in ((self.input[:fed], config.feedback), (self.input[fed:], config.input_scale)):
            group.mul_(scale / math.sqrt(max(len(group), 1)))
        self.unit_bias.copy_(self.random.normal(units) * config.bias_scale)
        self.run(self.zeros(1, 1, self.task.inputs), None, 1)  # Compiling now keeps that out of the training time.

    def reservoir(self, x: Tensor, state: Tensor) -> Tensor:
        drive = torch.addmm(self.unit_bias, x.flatten(0, 1), self.input).view(*x.shape[:2], -1)
        return echo(drive, state, self.shifts, self.recurrent, self.config.leak)

    def features(self, x: Tensor, state: Tensor, last: int) -> tuple[Tensor, Tensor]:
        h, read = self.reservoir(x, state), slice(len(x) - last, None)
        return torch.cat([h[read], x[read, :, self.heard]], -1), h[-1].clone()

    def run_on(self, x: Tensor, z: Tensor, state: Tensor, feedback: Feedback) -> tuple[Tensor, Tensor]:
        if not (x.is_cpu and isinstance(feedback, Bounded)):
            return super().run_on(x, z, state, feedback)
        weights = self.shifts, self.recurrent, self.input, self.unit_bias, self.weights, self.bias
        echo_on(x, z[0], state, feedback, self.config.leak, *weights)
        return z, state

    def export(self) -> dict[str, Tensor]:
        """Unit i hears unit (i + shifts[j]) mod units through reservoir.weights[j, i]."""
        fixed = {key: tensor for key, tensor in self.state.items() if key.startswith(("reservoir", "input"))}
        return super().export() | fixed

    def views(self) -> Sequence[Showing]:
        caption = "A few of the reservoir's units. Each echoes the input in its own way, and the readout mixes them."
        return [*super().views(), Showing("reservoir", self._echoes, caption=caption)]

    def _echoes(self) -> View:
        x = self.task.example().inputs
        h = to_array(self.reservoir(x, self._blank(x))[-100:, 0, :5])
        return Curve(tuple(Line(f"unit {n + 1}", np.arange(len(h)), unit) for n, unit in enumerate(h.T)), "step")
