"""Models with no memory of their own: a line of delay taps holds the last few inputs for them."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reverie.engine.backend.feedback import Bounded, Feedback
from reverie.engine.backend.recurrence import taps_on
from reverie.engine.models.base import Phases, Setup, Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.dense import DenseNet
from reverie.engine.models.sequence.base import Descending
from reverie.engine.models.sequence.readout import Readout
from reverie.engine.models.sequence.settings import AutoregressiveSettings, DelayNetSettings
from reverie.engine.models.sequence.tasks import Episodes
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.views import Bars, Matrix, View

_FEW_WEIGHTS = 500_000
"""Over all the rows of a step. With more, products of whole matrices beat a kernel that takes a row at a time."""


def tapped(x: Tensor, line: Tensor | None, taps: int, last: int) -> tuple[Tensor, Tensor]:
    """What the taps hold at the `last` steps, oldest first, as [last, rows, taps × inputs], and the line after them."""
    steps, rows, inputs = x.shape
    line = x.new_zeros(rows, (taps - 1) * inputs) if line is None else line
    line = torch.cat([line, x.transpose(0, 1).flatten(1)], 1)
    return line.unfold(1, taps * inputs, inputs)[:, steps - last :].transpose(0, 1), line[:, steps * inputs :]


class Autoregressive(Readout[AutoregressiveSettings]):
    """y(t) = b + Σ wₖ y(t - k), for k from 1 to `taps`, over every column."""

    schema = AutoregressiveSettings

    def sizes(self) -> tuple[int, int]:
        self.memory = self.config.taps
        return self.memory * self.task.inputs, (self.memory - 1) * self.task.inputs

    def features(self, x: Tensor, state: Tensor, last: int) -> tuple[Tensor, Tensor]:
        return tapped(x, state, self.memory, last)

    def run_on(self, x: Tensor, z: Tensor, state: Tensor, feedback: Feedback) -> tuple[Tensor, Tensor]:
        if not (x.is_cpu and isinstance(feedback, Bounded)):
            return super().run_on(x, z, state, feedback)
        return z, taps_on(x, z[0], state, feedback, (self.weights, self.bias), "tanh")

    def views(self) -> Sequence[Showing]:
        return [*super().views(), Showing("taps", self._taps, caption="The weight on each past step, latest first.")]

    def _taps(self) -> View:
        weights = to_array(self.weights[:, 0].view(self.memory, -1).flip(0).T)
        delays = tuple(f"t-{delay}" for delay in range(1, self.memory + 1))
        return Bars(delays, weights[0]) if len(weights) == 1 else Matrix(weights, self.coding.feature_names, delays)


class DelayNet(Descending[DelayNetSettings]):
    """The same taps feed layers of hidden units, which learn by ordinary backpropagation."""

    schema = DelayNetSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        hidden, self.memory = self.config.hidden, self.config.taps
        sizes = (self.memory * self.task.inputs, *hidden, self.task.outputs)
        self.width = max(sizes)
        self.net = DenseNet(self, "", sizes, [self.config.neuron] * len(hidden) + ["linear"])
        self.optimizer = Optimizer(self.net.parameters)

    def start(self, train: Batch) -> None:
        self.net.start()
        self.net.weights[-1].mul_(0.1)

    def run(self, x: Tensor, state: Tensor | None, last: int) -> tuple[Tensor, Tensor]:
        taps, state = tapped(x, state, self.memory, last)
        return self.net(taps.flatten(0, 1)[None]).view(last, x.shape[1], -1), state

    def run_on(self, x: Tensor, z: Tensor, state: Tensor, feedback: Feedback) -> tuple[Tensor, Tensor]:
        if not (x.is_cpu and isinstance(feedback, Bounded)) or len(state) * self.net.parameters.count > _FEW_WEIGHTS:
            return super().run_on(x, z, state, feedback)
        layers = [tensor[0] for pair in zip(self.net.weights, self.net.biases, strict=True) for tensor in pair]
        return z, taps_on(x, z[0], state, feedback, layers, self.config.neuron)

    def learn(self, episodes: Episodes) -> Phases:
        x = episodes.inputs
        if len(x) == self.memory and episodes.last == 1:  # The taps hold the whole episode.
            taps = x.transpose(0, 1).reshape(1, x.shape[1], -1)
        else:
            taps = tapped(x, None, self.memory, episodes.last)[0].flatten(0, 1)[None]
        done = self.net.forward(taps)
        loss, grad = episodes.loss_and_slope(done.output.view_as(episodes.targets))
        self.loss += loss
        yield "forward"
        self.net.backward(done, grad.reshape_as(done.output))
        yield "backward"
        self.optimizer.step()
        yield "update"

    def views(self) -> Sequence[Showing]:
        caption = "Each row is the weights into a hidden unit, from the oldest tap to the latest."
        filters = Showing("taps", lambda: Matrix(to_array(self.net.weights[0][0, :, :64].T)), caption=caption)
        return [*super().views(), filters]
