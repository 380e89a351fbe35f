"""How a net forecasts: it learns one step ahead, and then runs freely on its own outputs."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reverie.engine.backend.feedback import Clamped
from reverie.engine.backend.recurrence import run_freely
from reverie.engine.data.dataset import Encoding, Split
from reverie.engine.data.layouts.series import SeriesSplit, by_source_row
from reverie.engine.data.outcome import Outcome
from reverie.engine.models.base import Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.closed_loop import run_on_inputs
from reverie.engine.models.sequence.forecasting import Forecasting, OneStep
from reverie.engine.models.sequence.spans import Spans, steps_until
from reverie.engine.models.sequence.task import LongSequenceTask, Sequences

if TYPE_CHECKING:
    from reverie.engine.models.sequence.model import SequenceModel

_MOST_ORIGINS = 4096
"""That run side by side."""


class NetForecasting(Forecasting, LongSequenceTask):
    """At step t the net is given every column's value at t - 1, and the driving inputs at t.

    One net learns from all the series of a long table.
    """

    model: SequenceModel[Any]

    def __init__(self, model: SequenceModel[Any], encoding: Encoding) -> None:
        super().__init__(model, encoding)
        self.inputs = encoding.features
        self.outputs = self.fed_back = self.members[0].endogenous
        self.is_unbroken = len(self.members) == 1
        # The other columns are forecast only to be fed back, so together they count as much as a target.
        others = self.outputs - len(self.targets)
        importance = [1.0 if place in self.targets else 1 / others for place in range(self.outputs)]
        self._importance = torch.tensor(importance, dtype=model.dtype, device=model.device)

    @property
    def context(self) -> int:
        return self.model.context

    def window(self, split: Batch, ends: Tensor, length: int, last: int) -> Sequences:
        assert split.known is not None
        whole = Spans.of(split)
        steps = steps_until(ends, length)
        positions = (steps - whole.start[whole.holding(ends)])[..., None]  # Within each window's own series.
        steps = steps.clamp(min=0)
        past = split.x[(steps - 1).clamp(min=0), : self.fed_back] * (positions > 0)
        inputs = torch.cat([past, split.x[steps, self.fed_back :] * (positions >= 0)], -1)
        scored = steps[length - last :]
        weights = (split.known[scored] & (positions[length - last :] > 0)) * self._importance
        return Sequences(inputs, split.x[scored, : self.fed_back], weights)

    def whole_series(self, split: Batch, start: int, stop: int) -> Tensor:
        """The net's inputs at each step of one series, as [steps, 1, inputs]."""
        return self.window(split, torch.tensor([stop - 1], device=split.x.device), stop - start, 0).x

    def inputs_of(self, given: Split) -> list[Tensor]:
        """Those of each series in a split. With no target, they hold the net's own outputs."""
        if isinstance(given, SeriesSplit) and not given.has_value_to_score:
            return [run_on_inputs(self, given)[1]]
        split = self.on_device(given)
        spans = zip(*(ends.tolist() for ends in Spans.of(split)), strict=True)
        return [self.whole_series(split, start, stop) for start, stop in spans if stop > start]

    def outcome(self, given: Split) -> Outcome:
        if not isinstance(given, SeriesSplit) or given.has_value_to_score:
            return super().outcome(given)
        split, _, z = run_on_inputs(self, given)
        at = torch.arange(len(z), device=z.device)[:, None]
        value = to_array(self.next_levels(split, OneStep(z, at, {})))[:, 0] + self.means[0]
        note = "The data has no target, so the net ran on its inputs alone, from rest, and fed back its own outputs."
        return Outcome(by_source_row(given, value), keys=given.keys, notes=(*given.notes, note))

    def training_windows(self, ends: Tensor) -> Sequences:
        if not self.is_unbroken:
            return super().training_windows(ends)
        table, offsets = self._every_window
        found = table.index_select(0, (ends + offsets).view(-1)).view(len(offsets), len(ends), -1)
        inputs, targets, weights = found.split_with_sizes((self.inputs, self.outputs, self.outputs), 2)
        return Sequences(inputs, targets[-self.model.taught :], weights[-self.model.taught :])

    @cached_property
    def _every_window(self) -> tuple[Tensor, Tensor]:
        """The training split as one sequence, from a window before its start, and a window's offsets into it."""
        model = self.model
        length = model.rows + model.context - 1
        offsets = torch.arange(model.context, device=model.device)
        whole = self.window(model.data["train"], offsets[:1] + model.rows - 1, length, length)
        return torch.cat([whole.x, whole.targets, whole.weights], 2)[:, 0], offsets[:, None]

    def chunks(self) -> int:
        """A trained model that is only answering has no data to count them in."""
        return super().chunks() if self.is_unbroken or not self.model.data else len(self._training_pieces[0])

    def chunk(self, number: int) -> Sequences:
        if self.is_unbroken:
            return super().chunk(number)
        pieces, last, scored = self._training_pieces
        return self.scored_window(self.model.data["train"], scored, pieces[number], last)

    @cached_property
    def _training_pieces(self) -> tuple[tuple[Tensor, ...], int, Spans]:
        scored = self.scored_spans(self.model.data["train"])
        return *self.covering_windows(scored), scored

    def predict_each_step(self, split: Batch, most: int) -> Iterator[OneStep]:
        for z, batch, steps in self.one_step_ahead(split, most):
            yield OneStep(z[..., self.targets], steps.clamp(min=0), batch.totals(z))

    def forecast(self, split: Batch, origins: Tensor, steps: int) -> Work[Tensor]:
        paths = []
        for some in origins.split(_MOST_ORIGINS):
            paths.append((yield from self._run_freely(split, some, steps)))
        return torch.cat(paths, 1)

    def _run_freely(self, split: Batch, origins: Tensor, steps: int) -> Work[Tensor]:
        """Every output is fed back as the next input."""
        model = self.model
        starts = []
        for some in origins.split(max(1, self.capacity // model.context)):
            starts.append(model.run(self.window(split, some, model.context, 0).x, last=1))
            yield "evaluating"
        z = torch.cat([z for z, _ in starts], 1)
        state = torch.cat([state for _, state in starts])
        # A net knows nothing of values far beyond any that it has met, and would feed on its own errors there.
        seen = split.x[: int(origins.max()), : self.fed_back].abs().cummax(0).values[origins - 1]
        feedback = Clamped((2 * seen).clamp_(min=4))
        path = z.new_empty(steps, len(origins), len(self.targets))
        for span in self.spans(steps, len(origins), longest=8192):
            # Each output is written beside the inputs of the step after its own.
            exogenous = split.x[Spans.of(split).steps_from(origins, len(span), span.start + 1), self.fed_back :]
            x = torch.nn.functional.pad(exogenous, (self.fed_back, 0))
            z, state = run_freely(model, x, z, state, feedback)
            path[span.start : span.stop] = x[..., self.targets]
            yield "evaluating"
        return path
