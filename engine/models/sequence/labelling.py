"""Sequence labelling: many separate sequences, each with a class or values at its end or at every step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from reverie.engine.data.layouts.cases import CaseEncoding
from reverie.engine.errors import InputError
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Showing, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.task import Sequences, Task, means, one_hot
from reverie.engine.views import Curve, Line, Matrix, View

if TYPE_CHECKING:
    from reverie.engine.models.sequence.model import SequenceModel

_MEASURED_WHILE_TRAINING = 512


class Labelling(Task):
    def __init__(self, model: SequenceModel[Any], encoding: CaseEncoding) -> None:
        super().__init__(model)
        self.encoding = encoding
        self.has_classes = bool(encoding.target.classes)
        self.inputs = encoding.features
        self.outputs = encoding.width

    def indices(self) -> Tensor:
        return torch.arange(self.model.rows, device=self.model.device)

    def batch(self, indices: Tensor) -> Sequences:
        return self._sequences(self.model.data["train"].map(lambda tensor: tensor.index_select(0, indices)))

    def chunks(self) -> int:
        return -(-self.model.rows // self._rows_at_a_time)

    def chunk(self, number: int) -> Sequences:
        rows = self._rows_at_a_time
        return self._sequences(self.model.data["train"][number * rows : (number + 1) * rows])

    def example(self, rows: int = 1) -> Sequences:
        return self._sequences(self.shown.spread(rows))

    def measure(self, split: Batch, final: bool) -> Work[Figures]:
        pieces = (split if final else split.spread(_MEASURED_WHILE_TRAINING)).pieces(self._rows_at_a_time)
        metrics = yield from means(self._totals(self._sequences(piece)) for piece in pieces)
        if not self.has_classes:
            metrics["rmse"] = metrics["squared_error"].sqrt()
            metrics["squared_error"] *= self.outputs
        return metrics

    def row_totals(self, split: Batch) -> tuple[str, Tensor, Tensor]:
        sums, weights = [], []
        for batch in map(self._sequences, split.pieces(self._rows_at_a_time)):
            z = self.model.run(batch.x, batch.last)[0]
            sums.append((batch.cross_entropies(z) if self.has_classes else self._squares(batch, z)).sum(0))
            weights.append(batch.weights.mean(2).sum(0))
        return "loss" if self.has_classes else "squared_error", torch.cat(sums), torch.cat(weights)

    def predict(self, x: Tensor) -> Prediction:
        """A target at every step gives a column for each step, of class numbers or of values."""
        last = x.shape[1] if self.encoding.each_step else 1
        z = torch.cat([self.model.run(some.transpose(0, 1), last)[0] for some in x.split(self._rows_at_a_time)], 1)
        if not self.encoding.each_step:
            return Prediction(z[0].softmax(-1) if self.has_classes else z[0])
        return Prediction((z.argmax(-1) if self.has_classes else z).transpose(0, 1).flatten(1))

    def views(self) -> Sequence[Showing]:
        return [*self._answer_views(), Showing("inputs", self._inputs, caption="The inputs of a held-out case.")]

    def _answer_views(self) -> list[Showing]:
        if self.encoding.each_step and self.has_classes and self.outputs == 2:
            return [Showing("answers", self._bits, caption="Held-out cases, with time running to the right.")]
        if self.encoding.each_step or self.has_classes:
            return [Showing("answers", self._outputs, caption="The outputs as a held-out case goes by.")]
        caption = "Each held-out case's answer against its target: the nearer the line, the better."
        return [Showing("answers", self._against_targets, caption=caption)]

    def _sequences(self, batch: Batch) -> Sequences:
        if batch.y is None:
            raise InputError("The data has no y, so there is nothing to measure against.")
        y = batch.target.transpose(0, 1) if self.encoding.each_step else batch.target[None]
        x = batch.x.transpose(0, 1).contiguous()
        if self.has_classes:
            return Sequences(x, one_hot(y, self.outputs, x.dtype), (y >= 0).to(x.dtype)[..., None], y.clamp(min=0))
        return Sequences(x, y.nan_to_num(), (~y.isnan()).to(x.dtype))

    def _totals(self, batch: Sequences) -> Figures:
        z = self.model.run(batch.x, batch.last)[0]
        totals = batch.totals(z)
        if not self.has_classes:
            totals["squared_error"] = self._squares(batch, z).sum()
        return totals

    def _squares(self, batch: Sequences, z: Tensor) -> Tensor:
        errors = (z - batch.targets) * z.new_tensor(self.encoding.target_scale, dtype=torch.float64)
        return (errors.square() * batch.weights).sum(2)

    @property
    def _rows_at_a_time(self) -> int:
        return max(1, self.capacity // self.encoding.steps)

    def _bits(self) -> View:
        shown = self.example(3)
        probability = self.model.run(shown.x, shown.last)[0].softmax(-1)
        inputs = shown.x[..., :4]
        inputs = (inputs - inputs.amin((0, 1))) / (inputs.amax((0, 1)) - inputs.amin((0, 1))).clamp(min=1e-9)
        rows = torch.cat([inputs, shown.targets[..., 1:], probability[..., 1:]], -1) * 2 - 1
        rows = torch.nn.functional.pad(rows, (0, 1)).flatten(1).T[:-1]
        names = (*(f"input {number + 1}" for number in range(inputs.shape[2])), "target", "output", "")
        return Matrix(to_array(rows), (names * 3)[: len(rows)], x_label="step", y_label="bit", value_label="off to on")

    def _inputs(self) -> View:
        x = self.encoding.restore_inputs(to_array(self.example().x[:, 0]))[:, :4]
        lines = (Line(f"input {n + 1}", np.arange(1, len(x) + 1), each) for n, each in enumerate(x.T))
        return Curve(tuple(lines), "step", y_label="value")

    def _outputs(self) -> View:
        shown = self.example()
        steps = np.arange(1, len(shown.x) + 1)
        z = self.model.run(shown.x, len(steps))[0][:, 0]
        if self.has_classes:
            right = (z.softmax(-1) * shown.targets[:, 0]).sum(-1)
            return Curve((Line("right class", steps, to_array(right)),), "step", y_label="probability")
        target, output = (self.encoding.restore_target(to_array(each))[:, 0] for each in (shown.targets[:, 0], z))
        return Curve((Line("target", steps, target), Line("output", steps, output)), "step", y_label="value")

    def _against_targets(self) -> View:
        shown = self.example(96)
        z = self.model.run(shown.x, 1)[0]
        target, output = (self.encoding.restore_target(to_array(each[0]))[:, 0] for each in (shown.targets, z))
        ends = np.array([target.min(), target.max()])
        return Curve((Line("exact", ends, ends), Line("answer", target, output, dots=True)), "target", y_label="answer")
