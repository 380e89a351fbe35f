"""The task of predicting a text's next character."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from reverie.engine.backend.feedback import Sampled
from reverie.engine.backend.recurrence import run_freely
from reverie.engine.data.memory import require_memory
from reverie.engine.errors import InputError
from reverie.engine.models.base import Figures, Showing, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.spans import steps_until
from reverie.engine.models.sequence.task import LongSequenceTask, Sequences, means, most_measured, one_hot
from reverie.engine.views import Text, View

if TYPE_CHECKING:
    from reverie.engine.models.sequence.model import SequenceModel

MOST_CHARACTERS = 1_000_000
_PASSAGE = 100
"""Characters that count as one row in a comparison, since neighbours' errors go together."""


class NextCharacter(LongSequenceTask):
    has_classes = True

    def __init__(self, model: SequenceModel[Any]) -> None:
        super().__init__(model)
        self.inputs = self.outputs = model.coding.features

    def window(self, split: Batch, ends: Tensor, length: int, last: int) -> Sequences:
        steps = steps_until(ends, length + 1)
        numbers = torch.where(steps < 0, -1, split.x[steps.clamp(min=0)]).long()
        letters = one_hot(numbers, self.inputs, self.model.dtype)
        wanted = numbers[length + 1 - last :]
        weights = (wanted >= 0).to(letters.dtype)[..., None]
        return Sequences(letters[:-1], letters[length + 1 - last :], weights, wanted.clamp(min=0))

    def measure(self, split: Batch, final: bool) -> Work[Figures]:
        if not (split.x[1:] >= 0).any():
            raise InputError("After its first, the text has no character that the model knows.")
        outputs = self.one_step_ahead(split, most_measured(self.model, split, final))
        metrics = yield from means(batch.totals(z) for z, batch, _ in outputs)
        return metrics | {"bits_per_character": metrics["loss"] / math.log(2)}

    def row_totals(self, split: Batch) -> tuple[str, Tensor, Tensor]:
        totals = torch.zeros(2, -(-len(split) // _PASSAGE), dtype=torch.float64)
        for z, batch, steps in self.one_step_ahead(split):
            weights = batch.weights[..., 0]
            found = torch.stack([batch.cross_entropies(z) * weights / math.log(2), weights]).flatten(1)
            totals.index_add_(1, steps.clamp(min=0).flatten().cpu() // _PASSAGE, found.cpu().double())
        return "bits_per_character", totals[0], totals[1]

    def write(self, count: int, steps: int, temperature: float, prompt: Tensor | None = None) -> Tensor:
        """Character numbers [count, prompt + steps]. Each character that is drawn is the next input."""
        if not (1 <= steps <= MOST_CHARACTERS and temperature >= 0):
            raise InputError(f"A passage has 1 to {MOST_CHARACTERS:,} steps, at a temperature of 0 or more.")
        model = self.model
        if prompt is None:
            prompt = model.zeros(0, dtype=torch.int32)
        require_memory(count * 64 * (steps + len(prompt) + model.width), f"Writing {count:,} passages")
        heard = prompt if len(prompt) else prompt.new_full((1,), -1)
        state = model.initial_state(model.zeros(1, 1, self.inputs))
        for some in heard.split(self.capacity):
            z, state = model.run(one_hot(some[:, None], self.inputs, model.dtype), 1, state)
        z, state = z.repeat(1, count, 1), state.repeat(count, 1)
        written = prompt.new_empty(steps, count)
        for span in self.spans(steps, count, longest=1024):
            x = z.new_empty(len(span), count, self.inputs)
            feedback = Sampled(model.random.uniform(len(span), count), max(temperature, 1e-20))
            z, state = run_freely(model, x, z, state, feedback)
            written[span.start : span.stop] = x.max(2).indices
        return torch.cat([prompt.expand(count, -1), written.T], 1)

    def views(self) -> Sequence[Showing]:
        return [Showing("writing", self._writing, caption="It writes one character at a time, reading its own words.")]

    def _writing(self) -> View:
        # Side by side, several passages cost little more than one.
        passages = self.write(4, 160, 0.7)
        return Text("\n\n".join(self.model.coding.restore_inputs(to_array(passages))))
