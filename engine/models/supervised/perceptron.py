"""The perceptron (Rosenblatt 1958; lecture 2): fixed features, and binary threshold units that learn from mistakes.

    decision    y = 1 if w·x + b > 0, and otherwise 0
    learning    Δw = (t − y) x                           one case at a time

Two classes need one unit. With more, each class has a unit, and the most excited one fires.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from reverie.engine.backend.elementwise import Value
from reverie.engine.backend.online import SEEN, STREAK, compilable, decide, learn_from_mistakes
from reverie.engine.data.memory import require_memory
from reverie.engine.errors import InputError
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import COUNT, PIECE, Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.supervised import net_views
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.settings import PerceptronSettings
from reverie.engine.models.supervised.trace import ThinnedTrace


class Perceptron(SupervisedModel[PerceptronSettings]):
    schema = PerceptronSettings

    # Parameters.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        width = self.config.width(self.coding.features)
        units = 1 if self.coding.outputs == 2 else self.coding.outputs
        require_memory(max(self.batch_size, 64) * width * 16, f"A perceptron with {width:,} features")
        self.piece = max(1, min(PIECE, (1 << 23) // width))
        self.w = self.keep("weights", self.zeros(units, width))
        """The last of a unit's weights is its bias."""
        self.lag = self.keep("lag", self.zeros(units, width, dtype=torch.float64))
        """The sum of each change times its time, so that the mean of all the weights so far is w − lag / seen."""
        self.counts = self.keep("counts", self.zeros(2, dtype=torch.int64), within=COUNT)
        self.separated = self.keep("separated", self.zeros(1, dtype=torch.bool))
        self.path: ThinnedTrace | None = None
        """Where the weights have been, if they were set going by hand."""
        if self.config.first_weights:
            if (units, width) != (1, len(self.config.first_weights)):
                raise InputError(f"model.first_weights is for two classes, and here it needs {width:,} values.")
            self.path = ThinnedTrace(self, "path", 256, width)
        if self.config.features == "random":
            self.detectors = self.keep("detectors", self.zeros(self.coding.features + 1, self.config.detectors))

    def start(self, train: Batch) -> None:
        if self.config.first_weights:
            self.w.copy_(self.w.new_tensor(self.config.first_weights))
        if self.config.features == "random":
            # Each detector's boundary passes through a training case, so that none is always on or always off.
            directions = self.random.normal(self.coding.features, self.config.detectors)
            through = train.x[self.random.integers(len(train), self.config.detectors)]
            self.detectors.copy_(torch.cat([directions, -(through.T * directions).sum(0, keepdim=True)]))
        self._present(train[:0])  # This compiles the rule before the clock starts.

    def learned_state(self) -> list[str]:
        return [name for name in ("weights", "detectors") if name in self.state]

    # Equations.

    def features(self, x: Tensor) -> Tensor:
        """What the decision units see. These are designed by hand, and never learn."""
        if self.config.features == "products":
            first, second = torch.triu_indices(x.shape[1], x.shape[1], device=x.device)
            return torch.cat([x, x[:, first] * x[:, second]], 1)
        if self.config.features == "random":
            return torch.cat([x, (x @ self.detectors[:-1] + self.detectors[-1]).sign_()], 1)
        return x

    @staticmethod
    @compilable
    def rule(x: Value, t: Value, y: Value) -> Value:
        """Δw for a unit that is wrong: add the case if it should have fired, and otherwise subtract it."""
        return (t - y) * x

    # The step.

    def learn(self, batch: Batch) -> Phases:
        if self.path:
            self.path.offer(lambda: self.w)
        self._present(batch[0])
        if self.counts.tolist()[STREAK] >= self.rows and not self.separated:
            # The order is shuffled afresh for each epoch, so a streak this long may still have missed a case.
            self.separated.fill_(self._mistakes(self.w) == 0)
            self.counts[STREAK] = 0
        yield "update"

    def _learn_from_several(self, batches: Batch, count: int) -> Phases:
        """One long step is the same as several, unless one of them would end a streak as long as the data."""
        if self.counts.tolist()[STREAK] + batches.x.shape[1] < self.rows:
            yield from self.learn(batches)
            return
        for cases in batches[0].pieces(self.batch_size):
            yield from self.learn(cases.map(self.replicate))

    def _present(self, cases: Batch) -> None:
        x = self.features(cases.x)
        learn_from_mistakes(self.rule, x, cases.target, cases.weight, self.w, self.lag, self.counts)

    def stages(self) -> Sequence[Stage]:
        def monitor() -> Figures:
            return {name: rows.mean() for name, rows in self.measure(self.shown_cases()).items()}

        stage = Stage(
            self.learn,
            batch_size=self.batch_size,
            monitor=monitor,
            done=self.separated.__bool__,
            capturable=False,
            several=self._learn_from_several if self.config.features == "inputs" and not self.path else None,
        )
        return [stage]

    def work(self) -> float:
        return 1  # One case follows another, so neither threads nor a GPU can help.

    # Answers.

    @property
    def weights(self) -> Tensor:
        """The weights that it answers with."""
        if self.separated or not self.config.average:
            return self.w
        return (self.w - self.lag / self.counts[SEEN].clamp(min=1)).to(self.dtype)

    def _classes(self, x: Tensor, weights: Tensor) -> Tensor:
        return torch.cat([decide(self.features(rows), weights) for rows in x.split(self.piece)])

    def _mistakes(self, weights: Tensor) -> int:
        train = self.data["train"]
        return int((self._classes(train.x, weights) != train.target).sum())

    def predict(self, x: Tensor) -> Prediction:
        """A threshold unit gives a decision, and no probability."""
        return Prediction(one_hot(self._classes(x, self.weights), self.coding.outputs).to(x.dtype))

    def measure(self, batch: Batch) -> Figures:
        """The loss is the share of cases that it gets wrong."""
        accuracy = (self._classes(batch.x, self.weights) == batch.target).to(self.dtype)
        return {"loss": 1 - accuracy, "accuracy": accuracy}

    def remarks(self) -> Sequence[str]:
        mistakes = self._mistakes(self.weights) if self.data and not self.separated else None
        if self.separated or mistakes == 0:
            return ["The perceptron has separated the training data: it gets every case right."]
        wrong = f": {mistakes:,} of {self.rows:,} cases are wrong" if mistakes else ""
        return [
            f"The perceptron has not separated the training data{wrong}. If no weights can, more epochs will not "
            "help: try other model.features, or the hidden units of mlp."
        ]

    def export(self) -> dict[str, Tensor]:
        detectors = {"detectors": self.detectors} if self.config.features == "random" else {}
        return {"weights": self.weights[:, :-1].T, "bias": self.weights[:, -1]} | detectors

    def views(self) -> Sequence[Showing]:
        return net_views.of_perceptron(self)
