"""What the nets that learn through time share: a window, a linear output layer, and views of their insides."""

import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypeVar

import numpy as np
from torch import Tensor

from reverie.engine.backend.cpu.recurrent import Cells
from reverie.engine.backend.feedback import Feedback
from reverie.engine.backend.linear import grad_weight
from reverie.engine.data.layouts.cases import CaseEncoding
from reverie.engine.data.memory import require_memory
from reverie.engine.models.base import Phases, Setup, Showing, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.base import Descending
from reverie.engine.models.sequence.settings import CharLSTMSettings, LSTMSettings, RNNSettings
from reverie.engine.models.sequence.tasks import Episodes
from reverie.engine.models.sequence.text import Characters
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Parameters
from reverie.engine.views import Curve, Line, Matrix, View

S = TypeVar("S", bound=RNNSettings | LSTMSettings | CharLSTMSettings)
_GAINS = {"these weights": 1.0, "halved": 0.5, "tripled": 3.0}
_NAMES = ("input.weights", "recurrent.weights", "hidden.bias", "output.weights", "output.bias")


def own(tensors: Mapping[str, Tensor]) -> list[Tensor]:
    """U, W, b, V and c."""
    return [tensors[name][0] for name in _NAMES]


class Recurrent(Descending[S]):
    def __init__(self, setup: Setup, sums: int) -> None:
        """Each unit takes `sums` weighted sums of the inputs and of the units' last outputs."""
        super().__init__(setup)
        units, task = self.config.hidden, self.task
        self.width = sums * units
        self.memory = self.coding.steps if isinstance(self.coding, CaseEncoding) else self.config.window
        # A window on a series starts from a blank state, so its first outputs are not taught.
        self.taught = self.memory - (self.memory // 4 if task.fed_back else 0)
        shapes = {"input.weights": (task.inputs, self.width), "recurrent.weights": (units, self.width)}
        shapes |= {"output.weights": (units, task.outputs)}
        self.p = Parameters(self, "", {**shapes, "hidden.bias": (self.width,), "output.bias": (task.outputs,)})
        self.u, self.w, self.b, self.v, self.c = weights = own(self.p.values)
        self._cells = Cells(weights, one_hot=isinstance(task, Characters)) if Cells.suit(self.w) else None
        """The same equations, compiled."""

    def start(self, train: Batch) -> None:
        held = 6 * self.memory * self.batch_size * (self.width + self.task.inputs) * self.dtype.itemsize
        require_memory(held, f"Backpropagation through {self.memory:,} steps")

    @abstractmethod
    def unroll(self, x: Tensor, state: Tensor | None, last: int) -> tuple[Tensor, Tensor]:
        """`run`, on tensors."""

    @abstractmethod
    def backpropagate(self, episodes: Episodes) -> Work[Tensor]:
        """`gradient`, on tensors."""

    @abstractmethod
    def trace(self, x: Tensor) -> Tensor:
        """The hidden activities [steps, rows, units]."""

    @abstractmethod
    def reach(self, episodes: Episodes, gain: float) -> Tensor:
        """The last error's gradient at each step's state, with the recurrent weights times `gain`."""

    def run(self, x: Tensor, state: Tensor | None, last: int) -> tuple[Tensor, Tensor]:
        return (self._cells.run if self._cells else self.unroll)(x, state, last)

    def run_on(self, x: Tensor, z: Tensor, state: Tensor, feedback: Feedback) -> tuple[Tensor, Tensor]:
        return (self._cells.run_on if self._cells else super().run_on)(x, z, state, feedback)

    def gradient(self, episodes: Episodes) -> Work[Tensor]:
        """Fill in the gradient, and return the loss [1]."""
        if not self._cells:
            return (yield from self.backpropagate(episodes))
        x = episodes.inputs.contiguous()
        z, h = self._cells.forward(x, episodes.last)
        loss, grad = episodes.loss_and_slope(z)
        yield "forward"
        self.accumulate(x, h, grad, self._cells.backward(grad))
        yield "backward through time"
        return loss[None]

    def accumulate(self, x: Tensor, h: Tensor, grad: Tensor, delta: Tensor) -> None:
        """Every step shares the weights, so their gradient is the sum over the steps."""
        u, w, b, v, c = (self.p.grad[name] for name in _NAMES)
        grad_weight(x.flatten(0, 1)[None], delta.flatten(0, 1)[None], u, sums=b[:, None])
        grad_weight(h[:-1].flatten(0, 1)[None], delta[1:].flatten(0, 1)[None], w)
        grad_weight(h[len(h) - len(grad) :].flatten(0, 1)[None], grad.flatten(0, 1)[None], v, sums=c[:, None])

    def descend(self, optimizer: Optimizer, episodes: Episodes) -> Phases:
        self.loss += yield from self.gradient(episodes)
        optimizer.step()
        yield "update"

    def work(self) -> float:
        """The steps of a window follow one another, so they count for less than their sum."""
        return self.p.size * self.batch_size * 3 * math.sqrt(self.memory)

    def views(self) -> Sequence[Showing]:
        reach = "How much gradient gets back through time, with the recurrent weights as they are, and scaled."
        return [
            *super().views(),
            Showing("gradients", self._gradients, caption=reach),
            Showing("hidden", self._hidden, caption="Each row is a hidden unit, with time running to the right."),
        ]

    def _hidden(self) -> View:
        return Matrix(to_array(self.trace(self.task.example().inputs)[-200:, 0, :64].T))

    def _gradients(self) -> View:
        shown, lines = self.task.example(8), []
        numbers = None if shown.numbers is None else shown.numbers[-1:]
        shown = Episodes(shown.inputs[-200:], shown.targets[-1:], shown.weights[-1:], numbers)
        for name, gain in _GAINS.items():
            sizes = to_array(self.reach(shown, gain).double().flatten(1).norm(dim=1).flip(0))
            relative = np.nan_to_num(sizes / max(sizes[0], 1e-30), nan=1e12).clip(1e-12, 1e12)
            lines.append(Line(name, np.arange(len(sizes)), relative))
        return Curve(tuple(lines), "steps back", log=True)
