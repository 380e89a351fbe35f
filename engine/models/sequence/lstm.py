"""Long short-term memory (lecture 7; Hochreiter and Schmidhuber 1997, with the keep gate of Gers and others 2000).

Each cell holds a value. Three logistic gates, each with its own weights on x(t) and h(t-1), control it:

    cell(t) = keep × cell(t-1) + write × content        content = tanh(x(t) U + h(t-1) W + b)
    h(t)    = read × tanh(cell(t))                      z(t)    = h(t) V + c

While keep is near 1, the value stays, and its gradient comes back through time unharmed.
Elsewhere the keep, write and read gates are called the forget, input and output gates.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import ClassVar

import torch
from torch import Tensor, sigmoid, tanh

from reverie.engine.backend.recurrence import unroll
from reverie.engine.models.base import Phases, Setup, Showing
from reverie.engine.models.batch import Batch
from reverie.engine.models.rehearsal import step_views
from reverie.engine.models.sequence import cell_views, views
from reverie.engine.models.sequence.bptt import RecurrentNet
from reverie.engine.models.sequence.next_character import NextCharacter
from reverie.engine.models.sequence.settings import CharLSTMSettings, LSTMSettings
from reverie.engine.models.sequence.task import Sequences
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.settings import ModelSettings


class LSTM(RecurrentNet[LSTMSettings | CharLSTMSettings]):
    """Its state [rows, 2 × cells] is h and the cells, side by side."""

    schema: ClassVar[type[ModelSettings]] = LSTMSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, sums=4)
        self.state_size = 2 * self.config.hidden
        self.optimizer = Optimizer(self.p)
        self.capturable = self.device.type == "cpu"  # cuDNN takes few launches, so a CUDA graph would save little.

    @property
    def replays(self) -> bool:
        return False

    def start(self, train: Batch) -> None:
        """Cells start with memories of every length up to the window's: a keep bias of log T holds for T steps."""
        super().start(train)
        cells = self.config.hidden
        active_inputs = 1 if self.one_hot else self.task.inputs
        for weights, fan_in in ((self.u, active_inputs), (self.w, cells), (self.v, cells)):
            weights.copy_(self.random.normal(*weights.shape) * (0.5 / math.sqrt(fan_in)))
        longest = 3 if self.one_hot else self.context  # The next character depends mostly on the last few.
        write, keep, _, _ = self.b.chunk(4)
        keep.copy_((1 + self.random.uniform(cells) * (longest - 1)).log())
        write.copy_(-keep)

    def gates(self, x: Tensor, h: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """U, W and b hold the weights of all four side by side, so one product serves them all."""
        write, keep, content, read = (x @ self.u + h @ self.w + self.b).chunk(4, -1)  # Each is [rows, cells].
        return sigmoid(write), sigmoid(keep), tanh(content), sigmoid(read)

    def step(self, x: Tensor, state: Tensor) -> Tensor:
        h, cell = state.chunk(2, -1)
        write, keep, content, read = self.gates(x, h)
        cell = keep * cell + write * content
        h = read * tanh(cell)
        return torch.cat([h, cell], -1)

    def forward(self, x: Tensor, state: Tensor) -> Tensor:
        return unroll(self.step, x, state)  # [steps, rows, 2 × cells]

    def features(self, x: Tensor, states: Tensor) -> Tensor:
        h, _ = states.chunk(2, -1)
        return h

    def output(self, h: Tensor) -> Tensor:
        return h @ self.v + self.c  # [steps, rows, outputs]

    def learn(self, batch: Sequences) -> Phases:
        self.loss += yield from self.gradient(batch)
        self.optimizer.step()
        yield "update"

    def views(self) -> Sequence[Showing]:
        weights, first, *rest = super().views()
        captions = "One cell's gates at one time step.", "That cell's equations, in numbers."
        followed = step_views(partial(cell_views.follow, self), captions=captions)
        return [weights, first, views.gates(self), views.cells(self), *rest, *followed]


class CharLSTM(LSTM):
    """An LSTM that predicts a text's next character (lecture 8), and writes by reading what it has drawn."""

    schema = CharLSTMSettings
    task: NextCharacter

    def sample(self, count: int, steps: int = 400, temperature: float = 0.8, prompt: Tensor | None = None) -> Tensor:
        """Passages of `steps` characters, each after the prompt."""
        return self.task.write(count, steps, temperature, prompt)
