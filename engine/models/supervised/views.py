"""Views of what a supervised model answers: regions, curves, confusions and mistakes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Model, Showing
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.plane import Plane
from reverie.engine.models.showing import TILES, filters_view, rows_view
from reverie.engine.views import Curve, Line, Matrix, Scatter, Table, View

Predict = Callable[[Tensor], Prediction]
_MOST_CLASSES = 40
"""In a confusion matrix."""


class PredictionViews:
    def __init__(
        self,
        model: Model[Any],
        predict: Predict,
        cases: Callable[[], Batch],
        rows: int = 1024,
        held_out: Callable[[], Batch] | None = None,
    ) -> None:
        """`cases` gives the training cases to draw, and `held_out` those to judge by, if not the validation part.

        A view can afford to answer this many `rows`.
        """
        self._model, self._coding, self._predict, self._rows = model, model.coding, predict, rows
        self._cases = cases
        self._judged = held_out or (lambda: model.data.get("validation") or model.data["train"])
        self.labels = tuple(map(str, self._coding.classes))

    def of_function(self) -> list[Showing]:
        """The whole function that has been learned, where the inputs are few enough to draw it."""
        if self._coding.features == 1:
            caption = "The fit, with the cases that it is fitted to."
            return [Showing("fit", lambda: self.fit({"fit": self._predict}), caption=caption)]
        if self._coding.features == 2:
            return [Showing("regions", self.regions, caption="The answer at each point, under the training cases.")]
        if self._coding.picture:
            return []
        return self._summary()

    def of_answers(self) -> list[Showing]:
        """What it makes of held-out cases."""
        encoding = self._coding
        offered = self._summary() if encoding.features <= 2 or encoding.picture else []
        offered.append(Showing("mistakes", self._mistakes, caption="The worst mistakes: the truth → the answer."))
        if encoding.picture and encoding.classes:
            offered.append(Showing("answers", self._answers, caption="Held-out cases, each with its answer."))
        if encoding.features > 2 and not encoding.picture:
            caption = "The answers over the plane in which the inputs vary most."
            offered.append(Showing("regions", self.regions, caption=caption))
        return offered

    def of_weights(self, layers: Callable[[], Sequence[Tensor]]) -> list[Showing]:
        """Of dense layers, each [inputs, units]."""
        first = "The weights into each unit of the first layer."
        offered = [Showing("filters", lambda: self._hinton(layers, 0), caption=first)]
        for layer in range(1, len(layers())):
            caption = f"The weights of layer {layer + 1}, a row for each unit. A square's area is a weight's size."
            offered.append(Showing(f"layer{layer + 1}", partial(self._hinton, layers, layer), caption=caption))
        return offered

    @cached_property
    def plane(self) -> Plane:
        return Plane(self._model.data["train"].x, self._coding)

    @cached_property
    def line(self) -> Tensor:
        """Values of a single input, reaching a little beyond the data: [points, 1]."""
        x = self._model.data["train"].x
        low, high = float(x.min()), float(x.max())
        return torch.linspace(low - 0.1 * (high - low), high + 0.1 * (high - low), 160).to(x)[:, None]

    def regions(self, cases: Batch | None = None, predict: Predict | None = None) -> Scatter:
        cases, value = cases or self._cases(), (predict or self._predict)(self.plane.grid).value
        if self.labels:
            return self.plane.scatter(cases.x, cases.target, self.labels, value)
        low, high = cases.target[:, 0].aminmax()
        return self.plane.scatter(cases.x, field=((value[:, 0] - low) / (high - low).clamp(min=1e-12)).clamp(0, 1))

    def fit(self, predictors: Mapping[str, Predict]) -> Curve:
        """Curves over a single input. For classes, they give the probability of the last one."""
        x, lines = self._inputs(self.line), []
        for name, predict in predictors.items():
            found = predict(self.line)
            lower, upper = (None if end is None else self._targets(end) for end in (found.lower, found.upper))
            lines.append(Line(name, x, self._targets(found.value), lower, upper))
        cases = self._cases()
        truth = to_array(cases.target == len(self.labels) - 1) * 1.0 if self.labels else self._targets(cases.target)
        lines.append(Line("cases", self._inputs(cases.x), truth, dots=True))
        return Curve(tuple(lines), "".join(self._coding.feature_names))

    def _summary(self) -> list[Showing]:
        if self.labels:
            return [Showing("confusion", self._confusion, caption="Held-out cases: true class down, answer across.")]
        return [Showing("predictions", self._predictions, caption="Held-out cases: the answer against the truth.")]

    @cached_property
    def _held_out(self) -> Batch:
        return some_of(self._judged(), self._rows)

    def _confusion(self) -> Matrix:
        """Of the first classes, if there are very many."""
        labels, cases = self.labels[:_MOST_CLASSES], self._held_out
        truth, chosen = cases.target, self._predict(cases.x).value.argmax(1)
        cells = (truth * len(labels) + chosen)[torch.maximum(truth, chosen) < len(labels)]
        counts = torch.bincount(cells, minlength=len(labels) ** 2).view(len(labels), -1)
        return Matrix(to_array(counts), labels, labels, "counts")

    def _predictions(self) -> Curve:
        truth, answer = self._targets(self._held_out.target), self._targets(self._predict(self._held_out.x).value)
        ends = np.array([truth.min(), truth.max()])
        lines = Line("answer", truth, answer, dots=True), Line("perfect", ends, ends)
        return Curve(lines, "".join(self._coding.target_names[:1]))

    def _mistakes(self) -> View:
        cases = self._held_out
        value = self._predict(cases.x).value
        if self.labels:
            badness = value.amax(1) - value.gather(1, cases.target[:, None])[:, 0]
            worst = badness.argsort(descending=True)[: min(TILES, int((value.argmax(1) != cases.target).sum()))]
            truths, answers = (self._named(classes[worst]) for classes in (cases.target, value.argmax(1)))
        else:
            worst = (value - cases.target)[:, 0].abs().argsort(descending=True)[:TILES]
            truths, answers = (tuple(f"{y:.4g}" for y in self._targets(each[worst])) for each in (cases.target, value))
        if self._coding.picture and len(worst):
            return rows_view(cases.x[worst], self._coding, tuple(map("{}→{}".format, truths, answers)))
        names, columns = self._columns(cases.x[worst]) if len(worst) else ((), [])
        cells = ([f"{v:.4g}" if isinstance(v, float) else str(v) for v in column.tolist()] for column in columns[:8])
        return Table(("truth", "answer", *names[:8]), tuple(zip(truths, answers, *cells, strict=True)))

    def _answers(self) -> View:
        x = self._model.examples.x
        return rows_view(x, self._coding, self._named(self._predict(x).value.argmax(1)))

    def _hinton(self, current: Callable[[], Sequence[Tensor]], layer: int) -> View:
        layers = current()
        weights = layers[layer]
        units = self.labels[-weights.shape[1] :][:TILES] if layer == len(layers) - 1 else ()
        if layer:
            return Matrix(to_array(weights[:TILES, :TILES].T), units, style="hinton")
        view = filters_view(weights, self._coding)
        return replace(view, rows=units) if isinstance(view, Matrix) else replace(view, labels=units)

    def _named(self, classes: Tensor) -> tuple[str, ...]:
        return tuple(self.labels[number] for number in classes.tolist())

    def _columns(self, x: Tensor) -> tuple[tuple[str, ...], list[Array]]:
        """Coded rows as the user's own columns."""
        restored = self._coding.restore_inputs(to_array(x))
        if isinstance(restored, np.ndarray):
            restored = {f"x{number}": column for number, column in enumerate(restored.reshape(len(x), -1).T)}
        return tuple(restored), list(restored.values())

    def _inputs(self, x: Tensor) -> Array:
        """A single input in the user's units, if it is a number."""
        column = self._columns(x)[1][0]
        return column if column.dtype.kind == "f" else to_array(x[:, 0])

    def _targets(self, y: Tensor) -> Array:
        """The first target in the user's units, or the last class's probability."""
        if self.labels:
            return to_array(y[:, -1])
        return self._coding.restore_target(to_array(y)).reshape(len(y), -1)[:, 0]


def some_of(part: Batch, rows: int) -> Batch:
    """A fixed sample. Evenly spaced rows could all be of one class, as classes often take turns."""
    chosen = torch.from_numpy(np.random.default_rng(0).permutation(len(part))[:rows])
    return part[chosen.to(part.x.device)]
