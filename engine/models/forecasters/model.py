"""What every forecaster is: it is given the history of some series, and origins in them, and forecasts from each."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.intervals import Z95
from reverie.engine.models.base import Figures, Model, Setup, Showing, Work, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.forecasters.settings import ForecasterSettings
from reverie.engine.models.sequence.forecasting import Forecasting, OneStep
from reverie.engine.models.sequence.spans import Spans, numbered

S = TypeVar("S", bound=ForecasterSettings)

_STEPS_AT_A_TIME = 20_000
"""Whole series are taken together up to about this many steps."""


@dataclass(frozen=True)
class History:
    """One target of some series, end to end, in float64."""

    y: Tensor
    """[steps], with missing values filled."""
    known: Tensor
    inputs: Tensor
    """[steps, inputs], known ahead."""
    spans: Spans
    place: tuple[slice, int]
    """Where these series and this target are in a tensor [series, targets, ...]."""

    @cached_property
    def series(self) -> Tensor:
        """The number of each step's series, among these."""
        return numbered(self.spans.lengths)[0]

    @cached_property
    def positions(self) -> Tensor:
        """The number of each step within its series."""
        return numbered(self.spans.lengths)[1]


class Forecaster(Model[S]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        if self.coding.layout not in ("series", "panel"):
            raise InputError(f"{self.config.kind} forecasts series, and this data is sequences with targets.")
        self.task = _Task(self, self.coding)
        self.outcome = self.task.outcome
        self._final_metrics: dict[str, Figures] = {}

    @abstractmethod
    def forecast(self, history: History, origins: Tensor, steps: int) -> Tensor:
        """[steps, origins], from the targets before each origin and the inputs after it."""

    def keep_for_each_series(self, name: str, *shape: int) -> Tensor:
        """A kept tensor [series, targets, ...], which `History.place` indexes."""
        return self.keep(name, self.zeros(*self.task.scales.shape, *shape, dtype=torch.float64))

    def histories(self, split: Batch) -> Iterator[tuple[History, slice]]:
        """Each target of a few series at a time, with the steps of the split that those are."""
        assert split.known is not None
        whole = Spans.of(split)
        starts, stops = to_array(whole.start), to_array(whole.stop)
        firsts = np.unique(starts // _STEPS_AT_A_TIME, return_index=True)[1].tolist()
        for first, end in pairwise([*firsts, len(starts)]):
            steps = slice(int(starts[first]), int(stops[end - 1]))
            spans = Spans(whole.start[first:end] - steps.start, whole.stop[first:end] - steps.start)
            x = split.x[steps].double()
            inputs = x[:, self.task.members[0].endogenous :]
            for target, column in enumerate(self.task.targets if len(x) else ()):
                yield (
                    History(x[:, column], split.known[steps, column], inputs, spans, (slice(first, end), target)),
                    steps,
                )

    def shown_history(self) -> tuple[History, int]:
        """The first target of the longest training series, and that series' number."""
        train = self.data["train"]
        whole = Spans.of(train)
        number = int(whole.lengths.argmax())
        alone = train[int(whole.start[number]) : int(whole.stop[number])]
        history, _ = next(self.histories(alone))
        return replace(history, place=(slice(number, number + 1), 0)), number

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, split in splits.items():
            results[name] = yield from self.task.measure(split, final)
        self._final_metrics = results if final else {}
        return results

    def remarks(self) -> Sequence[str]:
        return self.task.remarks(self._final_metrics) if self._final_metrics else ()

    def views(self) -> Sequence[Showing]:
        return self.task.views()

    def work(self) -> float:
        """Each step is a long chain of small sums, which a GPU would not make quicker."""
        return self.rows


class _Task(Forecasting):
    model: Forecaster[Any]
    backtest_share = 0.5  # A few parameters cannot fit the noise, and a filter sees nothing past an origin.
    backtests_to_the_end = True

    @property
    def context(self) -> int:
        return max(2 * self.season, 4)

    def errors_in_margin(self, values: Tensor, separate: Tensor) -> Tensor:
        """The fewer the values, the more the fit flatters them. The constants were calibrated on real series."""
        return Z95 + 1 / separate + 15 / values.clamp(min=6)

    def forecast(self, split: Batch, origins: Tensor, steps: int) -> Work[Tensor]:
        path = self.scales.new_empty(steps, len(origins), len(self.targets))
        for history, held in self.model.histories(split):
            own = slice(*torch.searchsorted(origins, origins.new_tensor([held.start, held.stop])).tolist())
            if own.stop > own.start:
                path[:, own, history.place[1]] = self.model.forecast(history, origins[own] - held.start, steps)
                yield "evaluating"
        return path

    def predict_each_step(self, split: Batch, most: int) -> Iterator[OneStep]:
        assert split.known is not None
        at = self.scored_spans(split).evenly_spaced(max(2, most // len(self.members)) if most else len(split))
        z = finish(self.forecast(split, at, 1))
        known = split.known[at][:, self.targets]
        squares = (z[0] - split.x[at][:, self.targets]).square().where(known, 0)
        yield OneStep(z, at[None], {"loss": squares.sum() / 2, "weight": known.sum()})
