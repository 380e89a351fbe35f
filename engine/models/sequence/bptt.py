"""Backpropagation through time (lecture 7), which trains the RNN and the LSTM.

Unrolled in time, a recurrent net is a deep net whose layers share their weights. So the gradient of a weight is the
sum of its gradients at every step. The backend derives it from the net's forward equations.
"""

import math
from collections.abc import Sequence
from typing import TypeVar

from torch import Tensor

from reverie.engine.backend import recurrence
from reverie.engine.data.layouts.cases import CaseEncoding
from reverie.engine.data.memory import require_memory
from reverie.engine.models.base import Setup, Showing, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.sequence import views
from reverie.engine.models.sequence.model import MiniBatchModel
from reverie.engine.models.sequence.settings import CharLSTMSettings, LSTMSettings, RNNSettings
from reverie.engine.models.sequence.task import Sequences
from reverie.engine.optim.parameters import Parameters

S = TypeVar("S", bound=RNNSettings | LSTMSettings | CharLSTMSettings)


class RecurrentNet(MiniBatchModel[S]):
    def __init__(self, setup: Setup, sums: int) -> None:
        """Each unit takes `sums` weighted sums of the inputs and of the units' last outputs."""
        super().__init__(setup)
        units, task = self.config.hidden, self.task
        self.width = sums * units
        self.context = self.coding.steps if isinstance(self.coding, CaseEncoding) else self.config.window
        # A window on a series starts from a blank state, so its first outputs are not taught.
        self.taught = self.context - (self.context // 4 if task.fed_back else 0)
        shapes = {
            "input.weights": (task.inputs, self.width),  # U
            "recurrent.weights": (units, self.width),  # W
            "hidden.bias": (self.width,),  # b
            "output.weights": (units, task.outputs),  # V
            "output.bias": (task.outputs,),  # c
        }
        self.p = Parameters(self, "", shapes)
        self.weights = {name: self.p[name][0] for name in shapes}
        self.u, self.w, self.b, self.v, self.c = self.weights.values()
        self.grads = {weights: self.p.grad[name][0] for name, weights in self.weights.items()}

    def start(self, train: Batch) -> None:
        held = 6 * self.context * self.batch_size * (self.width + self.task.inputs) * self.dtype.itemsize
        require_memory(held, f"Backpropagation through {self.context:,} steps")

    def gradient(self, batch: Sequences) -> Work[Tensor]:
        """Fill in the gradient, and return the loss [1]."""
        z, backward = recurrence.vjp(self, batch.x, self.initial_state(batch.x), batch.last, self.grads)
        loss, grad = batch.loss(z)
        yield "forward"
        backward(grad)
        yield "backward through time"
        return loss

    def work(self) -> float:
        """The steps of a window follow one another, so they count for less than their sum."""
        return self.p.size * self.batch_size * 3 * math.sqrt(self.context)

    def views(self) -> Sequence[Showing]:
        return [*super().views(), views.gradients(self), views.hidden(self)]
