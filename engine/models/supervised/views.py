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
from reverie.engine.models.importance import has_importance, importance
from reverie.engine.models.plane import Plane, as_text, restored_columns
from reverie.engine.models.showing import TILES, filters_view, rows_view, weights_view
from reverie.engine.models.supervised.base import SupervisedModel, sample_of
from reverie.engine.views import Bars, Curve, Line, Matrix, Scatter, Table, View

Predict = Callable[[Tensor], Prediction]
_MOST_CLASSES = 40
"""In a confusion matrix."""
_MOST_COLUMNS = 20


class PredictionViews:
    def __init__(
        self,
        model: Model[Any],
        predict: Predict,
        cases: Callable[[], Batch],
        rows: int = 1024,
        held_out: Callable[[], Batch] | None = None,
    ) -> None:
        """`cases` gives the training cases to draw, and `held_out` those to judge by, if not the validation split.

        A view can afford to answer this many `rows`.
        """
        self._model = model
        self._encoding = model.coding
        self._predict = predict
        self._cases = cases
        self._rows = rows
        self._judged = held_out or (lambda: model.data.get("validation") or model.data["train"])
        self._labels = tuple(map(str, model.coding.classes))

    @classmethod
    def of(cls, model: SupervisedModel[Any]) -> "PredictionViews":
        return cls(model, model.predict, model.shown_cases, rows=min(2 * model.piece, 1024))

    def around(self, *own: Showing) -> list[Showing]:
        """These views, with a model's own in the middle."""
        return [*self.of_function(), *own, *self.of_answers(), *self.of_columns()]

    def of_columns(self) -> list[Showing]:
        caption = "Which columns matter: how much the held-out error rises when each is shuffled."
        return [Showing("importance", self._importance, "weights", caption)] if has_importance(self._encoding) else []

    def of_function(self) -> list[Showing]:
        """The whole function that has been learned, where the inputs are few enough to draw it."""
        if self._encoding.features == 1:
            caption = "The fit, with the cases that it is fitted to."
            return [Showing("fit", lambda: self.fit({"fit": self._predict}), caption=caption)]
        if self._encoding.features == 2:
            return [Showing("regions", self.regions, caption="The answer at each point, under the training cases.")]
        return [] if self._encoding.picture else [self._summary()]

    def of_answers(self) -> list[Showing]:
        """What the model makes of held-out cases."""
        mistakes = Showing("mistakes", self._mistakes, caption="The worst mistakes: the truth → the answer.")
        if self._encoding.picture and self._labels:
            answers = Showing("answers", self._answers, caption="Held-out cases, each with its answer.")
            return [self._summary(), mistakes, answers]
        if self._encoding.picture or self._encoding.features <= 2:
            return [self._summary(), mistakes]
        caption = "The answers over the plane in which the inputs vary most."
        return [mistakes, Showing("regions", self.regions, caption=caption)]

    def of_weights(self, layers: Callable[[], Sequence[Tensor]]) -> list[Showing]:
        """A view for each dense layer's weights [inputs, units]."""
        caption = "The weights into each unit of the first layer."
        offered = [Showing("filters", partial(self._hinton, layers, 0), caption=caption)]
        for layer in range(1, len(layers())):
            caption = f"The weights of layer {layer + 1}, a row for each unit. A square's area is a weight's size."
            offered.append(Showing(f"layer{layer + 1}", partial(self._hinton, layers, layer), caption=caption))
        return offered

    @cached_property
    def plane(self) -> Plane:
        return Plane(self._model.data["train"].x, self._encoding)

    @cached_property
    def line(self) -> Tensor:
        """Values of a single input, reaching a little beyond the data: [points, 1]."""
        x = self._model.data["train"].x
        low, high = float(x.min()), float(x.max())
        return torch.linspace(low - 0.1 * (high - low), high + 0.1 * (high - low), 160).to(x)[:, None]

    def regions(self, cases: Batch | None = None, predict: Predict | None = None) -> Scatter:
        cases = cases or self._cases()
        y = (predict or self._predict)(self.plane.grid).value
        if self._labels:
            return self.plane.scatter(cases.x, cases.target, self._labels, y)
        low, high = cases.target[:, 0].aminmax()
        levels = ((y[:, 0] - low) / (high - low).clamp(min=1e-12)).clamp(0, 1)
        least, most = as_text(np.sort(self._targets(cases.target))[[0, -1]])
        return replace(self.plane.scatter(cases.x, field=levels, field_label=self._target), field_ends=(least, most))

    def fit(self, predictors: Mapping[str, Predict]) -> Curve:
        """Curves over a single input. For classes, they give the probability of the last one."""
        lines = []
        for name, predict in predictors.items():
            found = predict(self.line)
            lower, upper = (None if end is None else self._targets(end) for end in (found.lower, found.upper))
            lines.append(Line(name, self._inputs(self.line), self._targets(found.value), lower, upper))
        cases = self._cases()
        if self._labels:
            truth = to_array((cases.target == len(self._labels) - 1).double())
        else:
            truth = self._targets(cases.target)
        lines.append(Line("cases", self._inputs(cases.x), truth, dots=True))
        y_label = f"probability of {self._labels[-1]}" if self._labels else self._target
        return Curve(tuple(lines), self.plane.labels[0], y_label=y_label)

    @property
    def _target(self) -> str:
        return next(iter(self._encoding.target_names), "target")

    def _summary(self) -> Showing:
        if self._labels:
            return Showing("confusion", self._confusion, caption="Held-out cases: true class down, answer across.")
        return Showing("predictions", self._predictions, caption="Held-out cases: the answer against the truth.")

    @cached_property
    def _held_out(self) -> Batch:
        return sample_of(self._judged(), self._rows)

    def _importance(self) -> Bars:
        found = importance(self._predict, self._encoding, self._held_out, answers=8 * self._rows)
        columns, rises = zip(*list(found.rises.items())[:_MOST_COLUMNS], strict=True)
        return Bars(columns, np.array(rises), value_label=f"rise in {found.metric}")

    def _confusion(self) -> Matrix:
        labels = self._labels[:_MOST_CLASSES]
        truth, answer = self._held_out.target, self._predict(self._held_out.x).value.argmax(1)
        cells = (truth * len(labels) + answer)[torch.maximum(truth, answer) < len(labels)]
        counts = torch.bincount(cells, minlength=len(labels) ** 2).view(len(labels), -1)
        return Matrix(
            to_array(counts), labels, labels, "counts", x_label="answer", y_label="truth", value_label="cases"
        )

    def _predictions(self) -> Curve:
        truth, answer = self._targets(self._held_out.target), self._targets(self._predict(self._held_out.x).value)
        ends = np.array([truth.min(), truth.max()])
        lines = Line("answer", truth, answer, dots=True), Line("perfect", ends, ends)
        return Curve(lines, f"true {self._target}", y_label="answer")

    def _mistakes(self) -> View:
        cases = self._held_out
        y = self._predict(cases.x).value
        if self._labels:
            shortfall = y.amax(1) - y.gather(1, cases.target[:, None])[:, 0]
            worst = shortfall.argsort(descending=True)[: min(TILES, int((y.argmax(1) != cases.target).sum()))]
            truths, answers = self._named(cases.target[worst]), self._named(y.argmax(1)[worst])
        else:
            worst = (y - cases.target)[:, 0].abs().argsort(descending=True)[:TILES]
            truths, answers = as_text(self._targets(cases.target[worst])), as_text(self._targets(y[worst]))
        if not len(worst):
            return Table(("truth", "answer"), ())
        if self._encoding.picture:
            return rows_view(cases.x[worst], self._encoding, tuple(map("{}→{}".format, truths, answers)))
        columns = dict(list(restored_columns(self._encoding, to_array(cases.x[worst])).items())[:8])
        rows = zip(truths, answers, *map(as_text, columns.values()), strict=True)
        return Table(("truth", "answer", *columns), tuple(rows))

    def _answers(self) -> View:
        x = self._model.examples.x
        return rows_view(x, self._encoding, self._named(self._predict(x).value.argmax(1)))

    def _hinton(self, layers: Callable[[], Sequence[Tensor]], layer: int) -> View:
        weights, *above = layers()[layer:]
        units = () if above else self._labels[-weights.shape[1] :][:TILES]
        if layer > 0:
            return weights_view(weights[:TILES, :TILES].T, units)
        view = filters_view(weights, self._encoding)
        return replace(view, rows=units) if isinstance(view, Matrix) else replace(view, labels=units)

    def _named(self, classes: Tensor) -> tuple[str, ...]:
        return tuple(self._labels[number] for number in classes.tolist())

    def _inputs(self, x: Tensor) -> Array:
        """A single input in the user's units, if it is a number."""
        column = next(iter(restored_columns(self._encoding, to_array(x)).values()))
        return column if column.dtype.kind == "f" else to_array(x[:, 0])

    def _targets(self, y: Tensor) -> Array:
        """The first target in the user's units, or the last class's probability."""
        if self._labels:
            return to_array(y[:, -1])
        return self._encoding.restore_target(to_array(y)).reshape(len(y), -1)[:, 0]
