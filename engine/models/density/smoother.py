"""What the histogram, the Parzen window and nearest neighbours share: one number sets how much each smooths.

The training rows always favour the least smoothing, so it is chosen on rows that the estimate has not seen.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import torch
from torch import Tensor

from reverie.engine.data.dataset import Split
from reverie.engine.models.base import Figures, Phases, S, Setup, Stage, Work
from reverie.engine.models.batch import Batch, extend
from reverie.engine.models.density.seeds import weights_of
from reverie.engine.models.plane import PlaneModel

_SEARCH_ROWS = 1000
_CLOSE = 1.1
"""The search ends when the best value's neighbours are within this ratio of it."""
_PIECE_WORK = 1e9
_MOST_PAIRS = 2e9


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A few rows to measure on."""

    rows: Batch
    own: Tensor | None = None
    """If they are training rows, their indices: each is left out of its own estimate."""


class Smoother(PlaneModel[S]):
    """An epoch tries one value. Answers use the best so far."""

    setting: ClassVar[str]
    """The setting that holds the value, or 0 to have it chosen."""
    is_integer: ClassVar[bool] = True
    first_tries: ClassVar[tuple[float, ...]] = (1, 4, 2, 1 / 2, 1 / 4, 1 / 8)
    """As multiples of a rule of thumb."""
    objective = "log_likelihood"
    maximize = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.given: float = getattr(self.config, self.setting)
        bounds = (1, math.inf) if self.is_integer else None
        self.search = self.keep("search", self.zeros(3, dtype=torch.float64), within=bounds)
        """A rule of thumb for the value, then its least and its greatest."""
        self.tried = self.keep("tried", self.zeros(0, 2, dtype=torch.float64), grows=True)
        """Each value tried, with its held-out metric."""
        self.compared = self.rows
        """The rows that each answer is compared with."""

    @abstractmethod
    def metrics(self, value: float, held_out: HeldOut) -> Figures:
        """For each row."""

    def search_metrics(self, value: float, held_out: HeldOut) -> Figures:
        """The metrics by which a value is chosen."""
        return self.metrics(value, held_out)

    def rebuild(self) -> None:
        """Called when `value` has changed."""

    def usable(self, split: Batch) -> Batch:
        return split

    def search_from(self, guess: float, least: float, most: float) -> None:
        self.search.copy_(self.search.new_tensor([self.given] * 3 if self.given else [guess, least, most]))

    @property
    def value(self) -> float:
        """The best so far; of equals, the greatest."""
        ranked = [(metric if self.maximize else -metric, value) for value, metric in self.tried.tolist()]
        return self._allowed(max(ranked)[1] if ranked else float(self.search[0]))

    def stages(self) -> Sequence[Stage]:
        stage = Stage(
            self.learn,
            monitor=self._monitor,
            objective=self.objective,
            maximize=self.maximize,
            done=lambda: self.next_value() is None,
            capturable=False,
        )
        return [stage]

    def learn(self, batch: Batch) -> Phases:
        value = self.next_value()
        if value is not None:
            before = self.value
            metrics = yield from _average(partial(self.search_metrics, value), self.search_rows)
            metric = float(metrics.get(self.objective, math.nan))
            if math.isnan(metric):
                metric = -math.inf if self.maximize else math.inf
            extend(self.tried, self.tried.new_tensor([[value, metric]]))
            if self.value != before:
                self.rebuild()
        yield "compare"

    def next_value(self) -> float | None:
        """After the first tries: outwards if the best is at an end, and otherwise between it and its neighbours."""
        tried = self.tried[:, 0].tolist()
        best = self.value
        wanted = [float(self.search[0]) * multiple for multiple in self.first_tries]
        below = max((value for value in tried if value < best), default=best / 4)
        above = min((value for value in tried if value > best), default=best * 4)
        neighbours = sorted([(best / below, below), (above / best, above)], reverse=True)
        wanted += [math.sqrt(best * other) for ratio, other in neighbours if ratio > _CLOSE]
        return next((value for value in map(self._allowed, wanted) if value not in tried), None)

    def _allowed(self, value: float) -> float:
        _, least, most = self.search.tolist()
        return float(max(least, min(round(value) if self.is_integer else value, most)))

    def _monitor(self) -> Figures:
        metrics = {self.setting: self.tried.new_tensor(self.value)}
        best = self.tried[self.tried[:, 0] == self.value, 1]
        return metrics | {self.objective: best} if best.isfinite().any() else metrics

    @cached_property
    def search_rows(self) -> list[HeldOut]:
        """The validation rows. If they are too few to choose by, training rows make up the number."""
        held = self._pieces(self.data["validation"], 2 * _SEARCH_ROWS) if "validation" in self.data else []
        return held + self._pieces(self.data["train"], _SEARCH_ROWS - sum(len(each.rows) for each in held), own=True)

    def _pieces(self, split: Batch, most: int, *, own: bool = False) -> list[HeldOut]:
        split = self.usable(split)
        if most <= 0 or len(split) < (2 if own else 1):
            return []
        indices = torch.arange(0, len(split), math.ceil(len(split) / most), device=self.device)
        size = max(64, int(_PIECE_WORK / (self.compared * (self.coding.features + 100))))
        return [HeldOut(split[some], some if own else None) for some in indices.split(size)]

    @property
    def _most_measured(self) -> int:
        return max(2 * _SEARCH_ROWS, int(_MOST_PAIRS / self.compared))

    def measured_rows(self, split: Split) -> slice:
        return slice(0, None, math.ceil(len(split) / self._most_measured))

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        """The training metric is leave-one-out, on a sample of the rows."""
        results: dict[str, Figures] = {name: {} for name in splits}
        if final:
            for name, split in splits.items():
                own = name == "train"
                pieces = self._pieces(split, 2 * _SEARCH_ROWS if own else self._most_measured, own=own)
                results[name] = yield from _average(partial(self.metrics, self.value), pieces)
        return results

    def remarks(self) -> Sequence[str]:
        said = []
        tried, most = len(self.tried), self._most_measured
        if tried > 1:
            said.append(f"Chose model.{self.setting}={self.value:.4g} on held-out rows, of {tried} values tried.")
        is_sampled = not self.data or any(len(self.data[name]) > most for name in self.data.keys() - {"train"})
        if is_sampled and most < 100_000:
            said.append(f"Metrics are measured on an even sample of at most {most:,} rows of a split.")
        return said

    def work(self) -> float:
        return self.compared * self.coding.features * _SEARCH_ROWS


def _average(measure: Callable[[HeldOut], Figures], pieces: Sequence[HeldOut]) -> Work[Figures]:
    totals: Figures = {}
    total_weight = 0.0
    for piece in pieces:
        weight = weights_of(piece.rows).double()
        for name, values in measure(piece).items():
            totals[name] = values.double() @ weight + totals.get(name, 0)
        total_weight += float(weight.sum())
        yield "measure"
    return {name: (total / total_weight) ** (0.5 if name == "rmse" else 1) for name, total in totals.items()}
