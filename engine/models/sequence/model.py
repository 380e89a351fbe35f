"""What every sequence model is: inputs drive a state from step to step, and outputs are read from the state.

    states = forward(x, state)        z = output(features(x, states))

Training, evaluation and answers all go through those three methods. Sequences are [steps, rows, ...].
"""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypeVar

from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend import recurrence
from reverie.engine.data.dataset import Split
from reverie.engine.data.layouts.cases import CaseEncoding
from reverie.engine.models.base import Figures, Model, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence import views
from reverie.engine.models.sequence.labelling import Labelling
from reverie.engine.models.sequence.net_forecasting import NetForecasting
from reverie.engine.models.sequence.next_character import NextCharacter
from reverie.engine.models.sequence.settings import SequenceSettings
from reverie.engine.models.sequence.task import Sequences, Task

S = TypeVar("S", bound=SequenceSettings)


class SequenceModel(Model[S]):
    state_size: int
    width: int
    """The activities that it holds for each step."""
    context: int
    """The steps of its past that it is given before an output counts."""
    taught: int = 1
    """How many of a training window's last steps have targets."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.task: Task
        # What the model can do depends on its data: a series is predicted in order, and separate sequences one by one.
        if self.coding.layout in ("series", "panel"):
            self.task = NetForecasting(self, self.coding)
            self.outcome = self.task.outcome
        elif isinstance(self.coding, CaseEncoding):
            self.task = Labelling(self, self.coding)
            self.predict = self.task.predict
        else:
            self.task = NextCharacter(self)
        self.one_hot = isinstance(self.task, NextCharacter)
        self._final_metrics: dict[str, Figures] = {}

    @abstractmethod
    def forward(self, x: Tensor, state: Tensor, /) -> Tensor:
        """Every step's state, from inputs [steps, rows, inputs] and the state before them [rows, state size]."""

    def features(self, x: Tensor, states: Tensor) -> Tensor:
        """What the output layer reads at each step."""
        return states

    @abstractmethod
    def output(self, features: Tensor, /) -> Tensor: ...

    def initial_state(self, x: Tensor) -> Tensor:
        return x.new_zeros(x.shape[1], self.state_size)

    def run(self, x: Tensor, last: int, state: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The outputs at the `last` steps, and the state after them."""
        return recurrence.run(self, x, self.initial_state(x) if state is None else state, last)

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, split in splits.items():
            results[name] = yield from self.task.measure(split, final)
        self._final_metrics = results if final else {}
        return results

    def row_figures(self, split: Split) -> tuple[dict[str, Array], Array]:
        """A metric for each sequence or passage, and their weights."""
        name, sums, weights = self.task.row_totals(Batch.of(split, self.device, self.dtype))
        return {name: to_array(sums / weights.clamp(min=1e-12))}, to_array(weights)

    def remarks(self) -> Sequence[str]:
        return self.task.remarks(self._final_metrics) if self._final_metrics else ()

    def views(self) -> Sequence[Showing]:
        return [views.weights(self), *self.task.views()]


class MiniBatchModel(SequenceModel[S]):
    """A sequence model that learns by gradient descent."""

    capturable = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.loss = self.keep("loss", self.zeros(1))

    @abstractmethod
    def learn(self, batch: Sequences) -> Phases: ...

    def stages(self) -> Sequence[Stage]:
        stage = Stage(
            lambda indices: self.learn(self.task.batch(indices.x[0])),
            batch_size=self.batch_size,
            rows=lambda: Batch(self.task.indices()),
            tallies={"loss": self.loss},
            capturable=self.capturable,
        )
        return [stage]
