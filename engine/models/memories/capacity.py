"""Measures how many patterns a Hopfield net can recall under each rule. A step is one rule at one load."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.errors import InputError
from reverie.engine.models.base import COUNT, Figures, Model, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.memories.settings import CapacitySettings
from reverie.engine.models.memories.trials import RECALLED, corrupt, recalled, stored_by
from reverie.engine.views import Bars, Curve, Line, Table

NEEDED = 0.9
"""The share of patterns recalled at a net's capacity."""
_FEWEST_SETS = 3


class Capacity(Model[CapacitySettings]):
    schema = CapacitySettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.counts = [max(1, round(load * self.coding.features)) for load in self.config.loads]
        if self.counts[-1] > self.rows:
            raise InputError(f"The last of model.loads needs {self.counts[-1]:,} patterns; there are {self.rows:,}.")
        shape = len(self.config.rules), len(self.counts)
        self.total, self.trials = (self.keep(name, self.zeros(*shape)) for name in ("total", "trials"))
        self.turn = self.keep("turn", self.zeros(dtype=torch.int64), within=COUNT)

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.try_next,
                steps_per_epoch=self.total.numel(),
                monitor=self._capacities,
                objective=_figure(self.config.rules[0]),
                maximize=True,
                capturable=False,
            )
        ]

    def work(self) -> float:
        return self.coding.features**2 * 100

    def try_next(self, batch: Batch) -> Phases:
        rule, load = divmod(int(self.turn) % self.total.numel(), len(self.counts))
        if self._in_doubt(rule, load):
            patterns = batch.x[0, self.random.permutation(self.rows)[0, : self.counts[load]]] * 2 - 1
            net = yield from stored_by(self.config.rules[rule], patterns, self.config, self.random)
            settled = net.settle(corrupt(patterns, self.config.noise, self.random), self.random)
            self.total[rule, load] += recalled(settled, patterns).mean()
            self.trials[rule, load] += 1
        self.turn += 1
        yield "recall"

    def _in_doubt(self, rule: int, load: int) -> bool:
        """Trials go where the curve bends: not after recall has collapsed, nor often where the next load is perfect."""
        recall = self._recall()[rule]
        if load and not recall[load - 1] > 0.02:
            return False
        easy = load + 1 < len(recall) and recall[load : load + 2].min() > 0.999
        return not (easy and self.trials[rule, load] >= _FEWEST_SETS)

    def _recall(self) -> Tensor:
        """The mean share recalled [rules, loads], with NaN where nothing was tried."""
        return self.total / self.trials

    def _loads(self) -> Array:
        return np.array([count / self.coding.features for count in self.counts])

    def _capacities(self) -> Figures:
        found = (capacity(self._loads(), shares) for shares in to_array(self._recall()))
        return {_figure(rule): torch.tensor(load) for rule, load in zip(self.config.rules, found, strict=True)}

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        yield "evaluating"
        return {name: self._capacities() if name == "train" else {} for name in parts}

    def remarks(self) -> Sequence[str]:
        return [
            f"Each figure is the load, in patterns a unit, at which {NEEDED:.0%} of patterns come back to an overlap "
            f"of {RECALLED} from {self.config.noise:.0%} of bits flipped, in {self.coding.features:,} units."
        ]

    def export(self) -> dict[str, Tensor]:
        return {"loads": torch.from_numpy(self._loads()), "recalled": self._recall(), "trials": self.trials}

    def _curve(self) -> Curve:
        loads, rows = self._loads(), zip(self.config.rules, to_array(self._recall()), strict=True)
        return Curve(tuple(Line(rule, loads[y >= 0], y[y >= 0]) for rule, y in rows), "patterns a unit")

    def _table(self) -> Table:
        rows = zip(self._loads(), self._recall().T.tolist(), strict=True)
        lines = ((f"{load:.3f}", *(f"{share:.3f}" if share >= 0 else "" for share in shares)) for load, shares in rows)
        return Table(("load", *self.config.rules), tuple(lines))

    def views(self) -> Sequence[Showing]:
        def bars() -> Bars:
            return Bars(self.config.rules, to_array(torch.stack(list(self._capacities().values()))))

        return [
            Showing("recall", self._curve, "curve", "The share of patterns recalled, against the load."),
            Showing("capacity", bars, "weights", "Patterns a unit."),
            Showing("table", self._table, caption="The share of patterns recalled at each load."),
        ]


def capacity(loads: Array, shares: Array) -> float:
    """Where the share recalled first falls below what is needed, on a straight line between the loads tried."""
    tried = shares >= 0
    loads, shares = np.append(0, loads[tried]), np.append(1, shares[tried])
    short = int(np.argmax(shares < NEEDED))
    if not short:
        return float(loads[-1])
    return float(np.interp(NEEDED, shares[[short, short - 1]], loads[[short, short - 1]]))


def _figure(rule: str) -> str:
    return rule.replace("-", "_")
