"""The task of many short sequences, each with a target at its end or at every step."""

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
from reverie.engine.models.sequence.tasks import Episodes, Task, means, one_hot
from reverie.engine.views import Curve, Line, Matrix, View

if TYPE_CHECKING:
    from reverie.engine.models.sequence.base import SequenceModel

_QUICK = 512
"""The most sequences measured while training."""


class Cases(Task):
    def __init__(self, model: SequenceModel[Any], encoding: CaseEncoding) -> None:
        super().__init__(model)
        self.coding, self.classes = encoding, bool(encoding.target.classes)
        self.inputs, self.outputs = encoding.features, encoding.width

    def items(self) -> Tensor:
        return torch.arange(self.model.rows, device=self.model.device)

    def episodes(self, items: Tensor) -> Episodes:
        return self._of(self.model.data["train"][items])

    def pieces(self) -> int:
        return -(-self.model.rows // self._rows_at_a_time)

    def piece(self, number: int) -> Episodes:
        rows = self._rows_at_a_time
        return self._of(self.model.data["train"][number * rows : (number + 1) * rows])

    def example(self, rows: int = 1) -> Episodes:
        return self._of(self.shown.spread(rows))

    def measure(self, part: Batch, final: bool) -> Work[Figures]:
        pieces = (part if final else part.spread(_QUICK)).pieces(self._rows_at_a_time)
        figures = yield from means(self._totals(self._of(piece)) for piece in pieces)
        if not self.classes:
            figures["rmse"] = figures["squared_error"].sqrt()
            figures["squared_error"] *= self.outputs
        return figures

    def row_totals(self, part: Batch) -> tuple[str, Tensor, Tensor]:
        sums, weights = [], []
        for episodes in map(self._of, part.pieces(self._rows_at_a_time)):
            z = self.model.run(episodes.inputs, None, episodes.last)[0]
            sums.append((episodes.losses(z) if self.classes else self._squares(episodes, z)).sum(0))
            weights.append(episodes.weights.mean(2).sum(0))
        return "loss" if self.classes else "squared_error", torch.cat(sums), torch.cat(weights)

    def predict(self, x: Tensor) -> Prediction:
        """A target at every step gives a column for each step, of class numbers or of values."""
        last = x.shape[1] if self.coding.each_step else 1
        z = torch.cat(
            [self.model.run(some.transpose(0, 1), None, last)[0] for some in x.split(self._rows_at_a_time)], 1
        )
        if not self.coding.each_step:
            return Prediction(z[0].softmax(-1) if self.classes else z[0])
        return Prediction((z.argmax(-1) if self.classes else z).transpose(0, 1).flatten(1))

    def views(self) -> Sequence[Showing]:
        if self.coding.each_step and self.classes and self.outputs == 2:
            return [Showing("answers", self._bits, caption="Held-out cases, with time running to the right.")]
        if self.coding.each_step or self.classes:
            return [Showing("answers", self._course, caption="The outputs as a held-out case goes by.")]
        caption = "Each held-out case's answer against its target: the nearer the line, the better."
        return [Showing("answers", self._against_targets, caption=caption)]

    def _of(self, batch: Batch) -> Episodes:
        if batch.y is None:
            raise InputError("The data has no y, so there is nothing to measure against.")
        y = batch.target.transpose(0, 1) if self.coding.each_step else batch.target[None]
        x, dtype = batch.x.transpose(0, 1).contiguous(), batch.x.dtype
        if self.classes:
            return Episodes(x, one_hot(y, self.outputs, dtype), (y >= 0).to(dtype)[..., None], y.clamp(min=0))
        return Episodes(x, y.nan_to_num(), (~y.isnan()).to(dtype))

    def _totals(self, episodes: Episodes) -> Figures:
        z = self.model.run(episodes.inputs, None, episodes.last)[0]
        totals = episodes.totals(z)
        if not self.classes:
            totals["squared_error"] = self._squares(episodes, z).sum()
        return totals

    def _squares(self, episodes: Episodes, z: Tensor) -> Tensor:
        errors = (z - episodes.targets) * z.new_tensor(self.coding.target_scale, dtype=torch.float64)
        return (errors.square() * episodes.weights).sum(2)

    @property
    def _rows_at_a_time(self) -> int:
        return max(1, self.room // self.coding.steps)

    def _bits(self) -> View:
        shown = self.example(3)
        probability = self.model.run(shown.inputs, None, shown.last)[0].softmax(-1)
        inputs = shown.inputs[..., :4]
        inputs = (inputs - inputs.amin((0, 1))) / (inputs.amax((0, 1)) - inputs.amin((0, 1))).clamp(min=1e-9)
        rows = torch.cat([inputs, shown.targets[..., 1:], probability[..., 1:]], -1) * 2 - 1
        rows = torch.nn.functional.pad(rows, (0, 1)).flatten(1).T[:-1]
        names = (*(f"input {number + 1}" for number in range(inputs.shape[2])), "target", "output", "")
        return Matrix(to_array(rows), (names * 3)[: len(rows)])

    def _course(self) -> View:
        shown = self.example()
        steps = np.arange(1, len(shown.inputs) + 1)
        z = self.model.run(shown.inputs, None, len(steps))[0][:, 0]
        if self.classes:
            right = (z.softmax(-1) * shown.targets[:, 0]).sum(-1)
            return Curve((Line("chance of the right class", steps, to_array(right)),), "step")
        target, output = (self.coding.restore_target(to_array(each))[:, 0] for each in (shown.targets[:, 0], z))
        return Curve((Line("target", steps, target), Line("output", steps, output)), "step")

    def _against_targets(self) -> View:
        shown = self.example(96)
        z = self.model.run(shown.inputs, None, 1)[0]
        target, output = (self.coding.restore_target(to_array(each[0]))[:, 0] for each in (shown.targets, z))
        ends = np.array([target.min(), target.max()])
        return Curve((Line("exact", ends, ends), Line("answer", target, output, dots=True)), "target")
