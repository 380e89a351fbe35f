"""Measures how many patterns a Hopfield net can recall under each rule. A step tries one rule at one load."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.random import Random
from reverie.engine.errors import InputError
from reverie.engine.models.base import COUNT, Figures, Model, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.hopfield.hopfield import HopfieldNet
from reverie.engine.models.hopfield.memory import RECALLED, corrupt, recalled
from reverie.engine.models.hopfield.rules import RULES
from reverie.engine.models.hopfield.settings import CapacitySettings, RuleName, StorageSettings
from reverie.engine.views import Bars, Curve, Line, Table

NEEDED = 0.9
"""The share of patterns recalled at a net's capacity."""
_FEWEST_TRIALS = 3


def stored_by(rule: RuleName, patterns: Tensor, config: StorageSettings, random: Random) -> Work[HopfieldNet]:
    """A new net that has learned these patterns."""
    storage = RULES[rule](HopfieldNet, patterns.shape[1], config, lambda _, shape: patterns.new_zeros(shape))
    return storage.learn(patterns, random)


def capacity(loads: Array, shares: Array) -> float:
    """Where the share recalled first falls below what is needed, on a straight line between the loads tried."""
    tried = ~np.isnan(shares)
    loads = np.append(0, loads[tried])
    shares = np.append(1, shares[tried])
    if shares.min() >= NEEDED:
        return float(loads[-1])
    short = int(np.argmax(shares < NEEDED))
    return float(np.interp(NEEDED, shares[[short, short - 1]], loads[[short, short - 1]]))


class Capacity(Model[CapacitySettings]):
    schema = CapacitySettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.counts = [max(1, round(load * self.coding.features)) for load in self.config.loads]
        if self.counts[-1] > self.rows:
            raise InputError(f"The last of model.loads needs {self.counts[-1]:,} patterns; there are {self.rows:,}.")
        self.loads = np.array(self.counts) / self.coding.features
        self.names = [rule.replace("-", "_") for rule in self.config.rules]
        self.total = self.keep("total", self.zeros(len(self.names), len(self.counts)))
        self.trials = self.keep("trials", torch.zeros_like(self.total))
        self.turn = self.keep("turn", self.zeros(dtype=torch.int64), within=COUNT)

    def stages(self) -> Sequence[Stage]:
        return [
            Stage(
                self.try_next,
                steps_per_epoch=self.total.numel(),
                monitor=self._capacities,
                objective=self.names[0],
                maximize=True,
                capturable=False,
            )
        ]

    def try_next(self, batch: Batch) -> Phases:
        rule, load = divmod(int(self.turn) % self.total.numel(), len(self.counts))
        if self._is_in_doubt(rule, load):
            patterns = batch.x[0, self.random.permutation(self.rows)[0, : self.counts[load]]] * 2 - 1
            net = yield from stored_by(self.config.rules[rule], patterns, self.config, self.random)
            settled = net.settle(corrupt(patterns, self.config.noise, self.random), self.random)
            self.total[rule, load] += recalled(settled, patterns).mean()
            self.trials[rule, load] += 1
        self.turn += 1
        yield "recall"

    def _is_in_doubt(self, rule: int, load: int) -> bool:
        """Trials go where the curve bends: not after recall has collapsed, nor often where the next load is perfect."""
        shares = self._shares()[rule]
        if load and not shares[load - 1] > 0.02:
            return False
        is_easy = load + 1 < len(shares) and shares[load : load + 2].min() > 0.999
        return not (is_easy and self.trials[rule, load] >= _FEWEST_TRIALS)

    def _shares(self) -> Array:
        """The mean share recalled [rules, loads], with NaN where nothing was tried."""
        return to_array(self.total / self.trials)

    def _capacities(self) -> Figures:
        rows = zip(self.names, self._shares(), strict=True)
        return {name: torch.tensor(capacity(self.loads, shares)) for name, shares in rows}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        yield "evaluating"
        return {name: self._capacities() if name == "train" else {} for name in splits}

    def work(self) -> float:
        return self.coding.features**2 * 100

    def remarks(self) -> Sequence[str]:
        return [
            f"Each metric is the load, in patterns a unit, at which {NEEDED:.0%} of patterns come back to an overlap "
            f"of {RECALLED} from {self.config.noise:.0%} of bits flipped, in {self.coding.features:,} units."
        ]

    def export(self) -> dict[str, Tensor]:
        return {"loads": torch.from_numpy(self.loads), "recalled": self.total / self.trials, "trials": self.trials}

    def views(self) -> Sequence[Showing]:
        rules = self.config.rules

        def curve() -> Curve:
            rows = zip(rules, self._shares(), strict=True)
            lines = tuple(Line(rule, self.loads[y >= 0], y[y >= 0]) for rule, y in rows)
            return Curve(lines, "patterns a unit", y_label="share recalled")

        def bars() -> Bars:
            return Bars(
                rules,
                np.array([capacity(self.loads, shares) for shares in self._shares()]),
                value_label="patterns a unit",
            )

        def table() -> Table:
            rows = np.column_stack([self.loads, self._shares().T])
            return Table(("load", *rules), tuple(tuple(f"{n:.3f}" if n >= 0 else "" for n in row) for row in rows))

        return [
            Showing("recall", curve, "curve", "The share of patterns recalled, against the load."),
            Showing("capacity", bars, "weights", "Patterns a unit."),
            Showing("table", table, caption="The share of patterns recalled at each load."),
        ]
