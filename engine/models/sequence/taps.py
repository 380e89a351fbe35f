"""Models with no memory of their own (lecture 7). A line of delay taps holds their last K inputs:

    taps(t) = [x(t-K+1), ..., x(t)]

The autoregressive model's output is taps(t) V + c. The delay net puts hidden layers between.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from reverie.engine.backend.recurrence import last_features
from reverie.engine.models.base import Phases, Setup, Showing
from reverie.engine.models.batch import Batch
from reverie.engine.models.dense import DenseNet, ending_in_linear
from reverie.engine.models.sequence import views
from reverie.engine.models.sequence.model import MiniBatchModel
from reverie.engine.models.sequence.ridge import RidgeModel
from reverie.engine.models.sequence.settings import AutoregressiveSettings, DelayNetSettings
from reverie.engine.models.sequence.task import Sequences
from reverie.engine.optim.optimizer import Optimizer


def delay_line(x: Tensor, past: Tensor, taps: int) -> Tensor:
    """What the taps hold at each step, oldest first, as [steps, rows, taps × inputs]. `past` ends where x begins."""
    steps, _, inputs = x.shape
    history = torch.cat([past, x.transpose(0, 1).flatten(1)], 1)
    return history.unfold(1, taps * inputs, inputs)[:, -steps:].transpose(0, 1)


class Autoregressive(RidgeModel[AutoregressiveSettings]):
    schema = AutoregressiveSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.context = taps = self.config.taps
        self.add_readout(features=taps * self.task.inputs, state_size=(taps - 1) * self.task.inputs)

    def forward(self, x: Tensor, past: Tensor) -> Tensor:
        return delay_line(x, past, self.config.taps)

    def views(self) -> Sequence[Showing]:
        return [*super().views(), views.tap_weights(self)]


class DelayNet(MiniBatchModel[DelayNetSettings]):
    schema = DelayNetSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.context = taps = self.config.taps
        self.state_size = (taps - 1) * self.task.inputs
        sizes = (taps * self.task.inputs, *self.config.hidden, self.task.outputs)
        self.width = max(sizes)
        self.net = DenseNet(self, "", sizes, ending_in_linear(self.config.neuron, self.config.hidden))
        self.optimizer = Optimizer(self.net.parameters)

    def start(self, train: Batch) -> None:
        self.net.start()
        self.net.weights[-1].mul_(0.1)

    def forward(self, x: Tensor, past: Tensor) -> Tensor:
        return delay_line(x, past, self.config.taps)

    def output(self, taps: Tensor) -> Tensor:
        return self.net(taps.flatten(0, 1)[None]).view(*taps.shape[:2], -1)

    def learn(self, batch: Sequences) -> Phases:
        """Ordinary backpropagation, in which each step's taps are one row."""
        taps, _ = last_features(self, batch.x, self.initial_state(batch.x), batch.last)
        activities = self.net.forward(taps.flatten(0, 1)[None])
        loss, grad = batch.loss(activities.output.view_as(batch.targets))
        self.loss += loss
        yield "forward"
        self.net.backward(activities, grad.reshape_as(activities.output))
        yield "backward"
        self.optimizer.step()
        yield "update"

    def views(self) -> Sequence[Showing]:
        return [*super().views(), views.tap_filters(self)]
