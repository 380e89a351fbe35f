"""The perceptron (Rosenblatt 1958): fixed features, and binary threshold units that learn only from their mistakes."""

from collections.abc import Sequence
from typing import Any

import torch
from numba.extending import register_jitable
from torch import Tensor
from torch.nn.functional import linear, one_hot

from reverie.engine.arrays import Array
from reverie.engine.backend.cpu.compiler import jit
from reverie.engine.data.memory import require_memory
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import COUNT, PIECE, Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.showing import histogram
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.settings import PerceptronSettings
from reverie.engine.models.supervised.views import PredictionViews

_SEEN, _STREAK = range(2)


@register_jitable(fastmath={"reassoc", "contract"})  # type: ignore[untyped-decorator]
def _total_input(w: Array, unit: int, x: Array) -> Any:
    z = w[unit, -1]
    for i in range(len(x)):
        z += w[unit, i] * x[i]
    return z


@jit
def present(features: Array, classes: Array, sizes: Array, w: Array, lag: Array, counts: Array) -> None:
    """The convergence procedure, one case after another.

    A unit that wrongly stays off has the case added to its weights, and one that wrongly fires has it subtracted.
    Two classes need one unit. With more, each has its own, and the most excited one fires.
    `lag` adds up each change times its time, so that the mean of all the weights so far is w − lag / seen.
    """
    for case in range(len(features)):
        x, right = features[case], classes[case]
        most = _total_input(w, 0, x)
        answer = int(len(w) == 1 and most > 0)
        for unit in range(1, len(w)):
            z = _total_input(w, unit, x)
            answer, most = (unit, z) if z > most else (answer, most)
        for unit in range(len(w) if answer != right else 0):
            label, seen = unit + (len(w) == 1), counts[_SEEN]
            error = (sizes[case] if len(sizes) else 1) * ((label == right) - (label == answer))  # t − y
            for i in range(len(x) if error else 0):
                w[unit, i] += error * x[i]
                lag[unit, i] += error * x[i] * seen
            w[unit, -1] += error
            lag[unit, -1] += error * seen
        counts[_STREAK] = counts[_STREAK] + 1 if answer == right else 0
        counts[_SEEN] += 1


class Perceptron(SupervisedModel[PerceptronSettings]):
    schema = PerceptronSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        inputs, classes = self.coding.features, self.coding.outputs
        width = self.config.width(inputs)
        require_memory(max(self.batch_size, 64) * width * 16, f"A perceptron with {width:,} features")
        self.piece = max(1, min(PIECE, (1 << 23) // width))
        self.w = self.keep("weights", self.zeros(1 if classes == 2 else classes, width))
        """The last of a unit's weights is its bias."""
        self.lag = self.keep("lag", self.zeros(*self.w.shape, dtype=torch.float64))
        self.counts = self.keep("counts", self.zeros(2, dtype=torch.int64), within=COUNT)
        """Cases seen, and cases right since the last mistake."""
        self.separated = self.keep("separated", self.zeros(1, dtype=torch.bool))
        if self.config.features == "random":
            self.detectors = self.keep("detectors", self.zeros(inputs + 1, self.config.detectors))

    def start(self, train: Batch) -> None:
        if self.config.features == "random":
            # Each detector's boundary passes through a training case, so that none is always on or always off.
            directions = self.random.normal(self.coding.features, self.config.detectors)
            through = train.x[self.random.integers(len(train), self.config.detectors)]
            self.detectors.copy_(torch.cat([directions, -(through.T * directions).sum(0, keepdim=True)]))
        self._present(train[:0])  # Compiles the procedure before the clock starts.

    def stages(self) -> Sequence[Stage]:
        def monitor() -> Figures:
            cases = self.shown_cases()
            accuracy = (self._classes(cases.x, self.weights) == cases.target).float().mean()
            return {"loss": 1 - accuracy, "accuracy": accuracy}

        done = self.separated.__bool__
        return [Stage(self.learn, batch_size=self.batch_size, monitor=monitor, done=done, capturable=False)]

    def work(self) -> float:
        return 1  # One case follows another, so neither threads nor a GPU can help.

    def features(self, x: Tensor) -> Tensor:
        """These are designed by hand, and never learn."""
        parts = [x]
        if self.config.features == "products":
            first, second = torch.triu_indices(x.shape[1], x.shape[1], device=x.device)
            parts.append(x[:, first] * x[:, second])
        elif self.config.features == "random":
            parts.append((x @ self.detectors[:-1] + self.detectors[-1]).sign_())
        return torch.cat(parts, 1) if len(parts) > 1 else x

    def learn(self, batch: Batch) -> Phases:
        self._present(batch[0])
        if self.counts.tolist()[_STREAK] >= self.rows and not self.separated:
            # The order is shuffled afresh for each epoch, so a streak this long may still have missed a case.
            self.separated.fill_(not self._wrong(self.w))
            self.counts[_STREAK] = 0
        yield "update"

    def _present(self, cases: Batch) -> None:
        sizes = cases.x.new_empty(0) if cases.weight is None else cases.weight
        state = (self.w, self.lag, self.counts)
        on_host = [tensor.cpu() for tensor in (self.features(cases.x), cases.target, sizes, *state)]
        present(*(tensor.numpy() for tensor in on_host))
        if self.device.type != "cpu":
            for tensor, changed in zip(state, on_host[3:], strict=True):
                tensor.copy_(changed)

    @property
    def weights(self) -> Tensor:
        """Those that it answers with."""
        if self.separated or not self.config.average:
            return self.w
        return (self.w - self.lag / self.counts[_SEEN].clamp(min=1)).to(self.dtype)

    def _classes(self, x: Tensor, weights: Tensor) -> Tensor:
        z = torch.cat([linear(self.features(rows), weights[:, :-1], weights[:, -1]) for rows in x.split(self.piece)])
        return (z[:, 0] > 0).long() if len(weights) == 1 else z.argmax(1)

    def _wrong(self, weights: Tensor) -> int:
        train = self.data["train"]
        return int((self._classes(train.x, weights) != train.target).sum())

    def predict(self, x: Tensor) -> Prediction:
        """A threshold unit gives a decision, and no probability."""
        return Prediction(one_hot(self._classes(x, self.weights), self.coding.outputs).to(x.dtype))

    def measure(self, batch: Batch) -> Figures:
        """The loss is the share of cases that it gets wrong."""
        marks = self.main_metric(self.predict(batch.x).value, batch.target)
        return {"loss": 1 - marks["accuracy"]} | marks

    def remarks(self) -> Sequence[str]:
        if self.separated or (self.data and not self._wrong(self.weights)):
            return ["The perceptron has separated the training data: it gets every case right."]
        wrong = f": {self._wrong(self.weights):,} of {self.rows:,} cases are wrong" if self.data else ""
        return [
            f"The perceptron has not separated the training data{wrong}. If no weights can, more epochs will not "
            "help: try other model.features, or the hidden units of mlp."
        ]

    def export(self) -> dict[str, Tensor]:
        detectors = {"detectors": self.detectors} if self.config.features == "random" else {}
        return {"weights": self.weights[:, :-1].T, "bias": self.weights[:, -1]} | detectors

    def own_views(self, gallery: PredictionViews) -> Sequence[Showing]:
        return [
            *gallery.of_weights(lambda: [self.weights[:, : self.coding.features].T]),
            Showing("weights", lambda: histogram({"weights": self.weights}), "weights"),
        ]
