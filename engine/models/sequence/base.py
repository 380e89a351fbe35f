"""What the sequence models share: they map inputs to outputs step by step, carrying a state."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TypeVar

from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.feedback import Feedback
from reverie.engine.data.dataset import Split
from reverie.engine.data.layouts.cases import CaseEncoding
from reverie.engine.data.layouts.series import SeriesEncoding
from reverie.engine.models.base import Figures, Model, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.cases import Cases
from reverie.engine.models.sequence.series import Series
from reverie.engine.models.sequence.settings import SequenceSettings
from reverie.engine.models.sequence.tasks import Episodes, Task
from reverie.engine.models.sequence.text import Characters
from reverie.engine.models.showing import histogram

S = TypeVar("S", bound=SequenceSettings)


class SequenceModel(Model[S]):
    memory: int
    """The steps of its past that it is given before an output counts."""
    taught: int = 1
    """The last steps of a training window that have targets."""
    width: int
    """The activities that it holds for each step."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.task: Task
        # What the model can do depends on its data: a series is predicted in order, and cases one by one.
        if isinstance(self.coding, SeriesEncoding):
            self.task = Series(self, self.coding)
            self.outcome = self.task.outcome
        elif isinstance(self.coding, CaseEncoding):
            self.task = Cases(self, self.coding)
            self.predict = self.task.predict
        else:
            self.task = Characters(self)
        self._measured: dict[str, Figures] = {}

    @abstractmethod
    def run(self, x: Tensor, state: Tensor | None, last: int) -> tuple[Tensor, Tensor]:
        """From inputs [steps, rows, inputs] and a state [rows, ...] or none: the `last` outputs, and the new state."""

    def run_on(self, x: Tensor, z: Tensor, state: Tensor, feedback: Feedback) -> tuple[Tensor, Tensor]:
        """Run freely from an output z [1, rows, outputs], writing what is fed back over each step's first inputs."""
        for step, inputs in enumerate(x):
            inputs[:, : z.shape[2]] = feedback(z[0], step)
            z, state = self.run(inputs[None], state, 1)
        return z, state

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, part in parts.items():
            results[name] = yield from self.task.measure(part, final)
        self._measured = results if final else {}
        return results

    def row_figures(self, part: Split) -> tuple[dict[str, Array], Array]:
        """A figure for each sequence or passage, and their weights."""
        name, sums, weights = self.task.row_totals(Batch.of(part, self.device, self.dtype))
        return {name: to_array(sums / weights.clamp(min=1e-12))}, to_array(weights)

    def remarks(self) -> Sequence[str]:
        return self.task.remarks(self._measured) if self._measured else ()

    def views(self) -> Sequence[Showing]:
        def weights() -> dict[str, Tensor]:
            named = self.export().items()
            return {key.removesuffix(".weights"): each for key, each in named if key.endswith("weights")}

        return [Showing("weights", lambda: histogram(weights()), "weights"), *self.task.views()]


class Descending(SequenceModel[S]):
    """Learns from mini-batches of episodes."""

    capturable = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.loss = self.keep("loss", self.zeros(1))

    @abstractmethod
    def learn(self, episodes: Episodes) -> Phases: ...

    def stages(self) -> Sequence[Stage]:
        def step(batch: Batch) -> Phases:
            yield from self.learn(self.task.episodes(batch.x[0]))

        return [
            Stage(
                step,
                batch_size=self.batch_size,
                rows=lambda: Batch(self.task.items()),
                tallies={"loss": self.loss},
                capturable=self.capturable,
            )
        ]
