"""What the histogram, the Parzen window and nearest neighbours share: one number sets how much each smooths.

The training rows always favour the least smoothing, so it is chosen on rows that the estimate has not seen.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from reverie.engine.data.dataset import Split
from reverie.engine.models.base import Figures, Model, Phases, S, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.density.seeds import weights_of
from reverie.engine.models.plane import Plane
from reverie.engine.views import Curve, Line, View

_PROBES = 1000
_CLOSE = 1.1
"""The search ends when the best value's neighbours are within this ratio of it."""
_PIECE_WORK = 1e9
_MOST_PAIRS = 2e9


@dataclass(frozen=True, eq=False)
class Probe:
    """A few rows to measure on."""

    rows: Batch
    own: Tensor | None = None
    """If they are training rows, their numbers: each is left out of its own estimate."""


class Smoother(Model[S]):
    """An epoch tries one value. Answers use the best so far."""

    knob: ClassVar[str]
    """The setting that holds the value, or 0 to have it chosen."""
    whole: ClassVar[bool] = True
    """The value is a whole number."""
    ladder: ClassVar[tuple[float, ...]] = (1, 4, 2, 1 / 2, 1 / 4, 1 / 8)
    """The first values tried, as multiples of a rule of thumb."""
    objective, maximize = "log_likelihood", True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.given: float = getattr(self.config, self.knob)
        bounds = (1, math.inf) if self.whole else None
        self.search = self.keep("search", self.zeros(3, dtype=torch.float64), within=bounds)
        """A rule of thumb for the value, then its least and its greatest."""
        self.tried = self.keep("tried", self.zeros(0, 2, dtype=torch.float64), grows=True)
        """Each value tried, with its held-out figure."""

    @abstractmethod
    def figures(self, value: float, probe: Probe) -> Figures:
        """For each row of the probe."""

    def trial(self, value: float, probe: Probe) -> Figures:
        """The figures by which a value is chosen."""
        return self.figures(value, probe)

    def adopt(self) -> None:
        """Called when `value` has changed."""

    def usable(self, part: Batch) -> Batch:
        return part

    @property
    def compared(self) -> int:
        """The rows that each answer is compared with."""
        return self.rows

    def search_from(self, guess: float, least: float, most: float) -> None:
        self.search.copy_(self.search.new_tensor([self.given] * 3 if self.given else [guess, least, most]))

    @property
    def value(self) -> float:
        """The best so far; of equals, the greatest."""
        sign = 1 if self.maximize else -1
        ranked = [(sign * figure, value) for value, figure in self.tried.tolist()]
        return self._allowed(max(ranked)[1] if ranked else float(self.search[0]))

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.learn,
                monitor=self._monitor,
                objective=self.objective,
                maximize=self.maximize,
                done=lambda: self._next() is None,
                capturable=False,
            )
        ]

    def learn(self, batch: Batch) -> Phases:
        if (value := self._next()) is not None:
            before = self.value
            figures = yield from self._average(partial(self.trial, value), self.probes)
            figure = float(figures.get(self.objective, math.nan))
            worst = -math.inf if self.maximize else math.inf
            tried = torch.cat([self.tried, self.tried.new_tensor([[value, worst if math.isnan(figure) else figure]])])
            self.tried.resize_(tried.shape).copy_(tried)
            if self.value != before:
                self.adopt()
        yield "compare"

    def _next(self) -> float | None:
        """First the ladder. Then outwards if the best is at an end, and otherwise between it and its neighbours."""
        tried, best = self.tried[:, 0].tolist(), self.value
        wanted = [float(self.search[0]) * rung for rung in self.ladder]
        below = max((value for value in tried if value < best), default=best / 4)
        above = min((value for value in tried if value > best), default=best * 4)
        gaps = sorted([(best / below, below), (above / best, above)], reverse=True)
        wanted += [math.sqrt(best * other) for ratio, other in gaps if ratio > _CLOSE]
        return next((value for value in map(self._allowed, wanted) if value not in tried), None)

    def _allowed(self, value: float) -> float:
        _, least, most = self.search.tolist()
        return float(max(least, min(round(value) if self.whole else value, most)))

    def _monitor(self) -> Figures:
        best = self.tried[self.tried[:, 0] == self.value, 1]
        return {self.knob: self.tried.new_tensor(self.value)} | (
            {self.objective: best} if best.isfinite().any() else {}
        )

    # Measuring.

    @cached_property
    def probes(self) -> list[Probe]:
        """The validation rows. If they are too few to choose by, training rows make up the number."""
        held = self._pieces(self.data["validation"], 2 * _PROBES) if "validation" in self.data else []
        return held + self._pieces(self.data["train"], _PROBES - sum(len(probe.rows) for probe in held), own=True)

    def _pieces(self, part: Batch, most: int, *, own: bool = False) -> list[Probe]:
        part = self.usable(part)
        if most <= 0 or len(part) <= own:
            return []
        numbers = torch.arange(0, len(part), -(-len(part) // most), device=self.device)
        size = max(64, int(_PIECE_WORK / (self.compared * (self.coding.features + 100))))
        return [Probe(part[some], some if own else None) for some in numbers.split(size)]

    def _average(self, measure: Callable[[Probe], Figures], probes: Sequence[Probe]) -> Work[Figures]:
        totals: Figures = {}
        total_weight = 0.0
        for probe in probes:
            weight = weights_of(probe.rows).double()
            for name, values in measure(probe).items():
                totals[name] = values.double() @ weight + totals.get(name, 0)
            total_weight += float(weight.sum())
            yield "measure"
        return {name: (total / total_weight) ** (0.5 if name == "rmse" else 1) for name, total in totals.items()}

    @property
    def _most_measured(self) -> int:
        return max(2 * _PROBES, int(_MOST_PAIRS / self.compared))

    def measured_rows(self, part: Split) -> slice:
        return slice(0, None, math.ceil(len(part) / self._most_measured))

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        """The training figure is leave-one-out, on a sample of the rows."""
        results: dict[str, Figures] = {name: {} for name in parts}
        for name, part in parts.items() if final else ():
            own = name == "train"
            probes = self._pieces(part, 2 * _PROBES if own else self._most_measured, own=own)
            results[name] = yield from self._average(partial(self.figures, self.value), probes)
        return results

    def remarks(self) -> Sequence[str]:
        said = []
        if len(self.tried) > 1:
            said.append(
                f"Chose model.{self.knob}={self.value:.4g} on held-out rows, of {len(self.tried)} values tried."
            )
        if not self.data or any(len(self.data[name]) > self._most_measured for name in self.data.keys() - {"train"}):
            limit = f"Figures are measured on an even sample of at most {self._most_measured:,} rows of a part."
            said += [limit] if self._most_measured < 100_000 else []
        return said

    def work(self) -> float:
        return self.compared * self.coding.features * _PROBES

    # Views.

    @cached_property
    def plane(self) -> Plane:
        return Plane(self.data["train"].x, self.coding)

    @property
    def on_show(self) -> float:
        """The value just tried, and once the search is over, the best."""
        over = self._next() is None or len(self.tried) in (0, self.settings.train.epochs)
        return self.value if over else float(self.tried[-1, 0])

    @property
    def label(self) -> str:
        return f"{self.knob} {self.on_show:.4g}"

    def views(self) -> Sequence[Showing]:
        caption = f"The held-out {self.objective} of each value tried."
        return [Showing("search", self._search_curve, "curve", caption)]

    def _search_curve(self) -> View:
        values, figures = to_array(self.tried[self.tried[:, 0].argsort()]).T
        if np.isfinite(figures).sum() > 4:  # Far too little smoothing scores so badly that it would flatten the rest.
            best, usual = figures[values == self.value][0], np.median(figures[np.isfinite(figures)])
            figures = np.where(abs(figures - best) > 50 * abs(usual - best) + 1, np.nan, figures)
        line = Line(self.objective, np.log2(values), figures)
        return Curve((line,), f"log2 {self.knob}", marks=((math.log2(self.value), f"{self.value:.3g}"),))
