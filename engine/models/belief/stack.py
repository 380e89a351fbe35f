"""Greedy learning, one layer at a time (Hinton, Osindero and Teh 2006).

Each RBM learns from the hidden activities of the one below, which is then frozen.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from torch import Tensor

from reverie.engine.models.base import PIECE, Figures, Model, Phases, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.settings import StackTraining
from reverie.engine.models.rbm.centring import CentredOptimizer
from reverie.engine.models.rbm.rbm import RBM, ContrastiveDivergence
from reverie.engine.models.rbm.units import Binary, Counts, Gaussian, Units
from reverie.engine.settings import GradientSettings

_ADAM_SHARE = 0.005
_MONITORED = 32


def sparse_bias(units: int) -> float:
    """Features that start mostly off become local and sparse. A narrow layer cannot spare so many."""
    return -min(3.0, max(0.0, math.log(units / 10)))


def contrastive_rule(rate: str, *, adam: bool = False) -> Callable[[GradientSettings], GradientSettings]:
    """Plain descent at the setting named `rate`, or Adam at a share of it."""

    def adapt(train: GradientSettings) -> GradientSettings:
        return GradientSettings(
            optimizer="adam" if adam else "sgd",
            learning_rate=getattr(train, rate) * (_ADAM_SHARE if adam else 1),
            weight_decay=cast(StackTraining, train).pretrain_decay,
            schedule=train.schedule,
            final_rate=train.final_rate,
        )

    return adapt


class Stack:
    """The RBMs between successive `layers`. `present` turns rows of data into states of the first layer."""

    def __init__(
        self, model: Model[Any], layers: Sequence[Units], present: Callable[[Tensor], Tensor], *, ends_in_code: bool
    ) -> None:
        self.model, self.present, self._ends_in_code = model, present, ends_in_code
        self.machines = [RBM(model, f"rbm{n}", layers[n - 1], layers[n]) for n in range(1, len(layers))]
        self._learners = [self._learner(machine) for machine in self.machines]
        self._seen: tuple[int, Batch] | None = None
        """The latest `rows` and their level. The RBMs below it are frozen, so the next level can start from them."""

    def start(self, train: Batch) -> None:
        self._seen = 0, self._presented(train)
        self._begin(0)

    def stages(self, share: float) -> list[Stage]:
        """The first RBM has this `share` of a time budget, and smaller ones less."""
        model = self.model
        return [
            Stage(
                partial(self._learn, self._learners[level]),
                name=f"RBM {level + 1}",
                batch_size=model.batch_size,
                epochs=cast(StackTraining, model.settings.train).pretrain_epochs or None,
                rows=partial(self.rows, level),
                begin=partial(self._begin, level) if level else None,
                monitor=self.monitor,
                objective="squared_error",
                rate="train.pretrain_rate",
                capturable=machine.visible.capturable,
                share=share * (0.3 + 0.7 * machine.weights.numel() / self.machines[0].weights.numel()),
            )
            for level, machine in enumerate(self.machines)
        ]

    def rows(self, level: int) -> Batch:
        """The training part as that RBM sees it."""
        if self._seen is None or self._seen[0] > level:
            self._seen = 0, self._presented(self.model.data["train"])
        done, rows = self._seen
        for machine in self.machines[done:level]:
            above = rows.x.new_empty(len(rows), len(machine.hidden))
            for piece, out in zip(rows.x.split(PIECE), above.split(PIECE), strict=True):
                out.copy_(machine.up(piece[None])[0])
            rows = dataclasses.replace(rows, x=above, known=None)
        self._seen = level, rows
        return rows

    def monitor(self) -> Figures:
        figures = self.model.measure(self.model.data["train"].spread(_MONITORED))
        return {name: rows.mean(-1) for name, rows in figures.items()}

    @property
    def depth(self) -> int:
        """How many of the RBMs have begun to learn."""
        return min(self.model.stage + 1, len(self.machines))

    def up(self, x: Tensor, depth: int) -> list[Tensor]:
        """The mean of each layer, from the data up through this many RBMs."""
        layers = [self.present(x)]
        for machine in self.machines[:depth]:
            layers.append(machine.up(layers[-1]))
        return layers

    def input_below(self, h: Tensor) -> Tensor:
        """The total input to the data, when means are passed down from the highest RBM that has begun."""
        for machine in reversed(self.machines[1 : self.depth]):
            h = machine.down(h)
        return self.machines[0].visible_input(h)

    def copy_up(self, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
        """Give a bottom-up net the weights of the RBMs."""
        for machine, w, b in zip(self.machines, weights, biases, strict=False):
            # For word counts the bias is multiplied by their sum, which is to add it to every weight.
            scaled = isinstance(machine.visible, Counts)
            w.copy_(machine.weights + scaled * machine.hidden_bias)
            b.copy_((not scaled) * machine.hidden_bias)

    def copy_down(self, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
        """Give a top-down net, listed from the data up, their transposes."""
        for machine, w, b in zip(self.machines, weights, biases, strict=True):
            w.copy_(machine.weights.mT)
            b.copy_(machine.visible_bias)

    def weights(self) -> dict[str, Tensor]:
        return {f"RBM {number}": m.weights[0] for number, m in enumerate(self.machines[: self.depth], 1)}

    def _learner(self, machine: RBM) -> ContrastiveDivergence:
        # Units with no bound would blow up under plain descent.
        parts = [part for layer in (machine.visible, machine.hidden) for part, _ in layer.pieces()]
        rule = contrastive_rule("pretrain_rate", adam=any(isinstance(part, Gaussian | Counts) for part in parts))
        # A code is learned from chances, as it must redraw them. For features, bits do as well in half the time.
        from_bits = not self._ends_in_code and isinstance(machine.visible, Binary)
        return ContrastiveDivergence(
            machine, CentredOptimizer(machine, rule), self.model.batch_size, mean_field=not from_bits
        )

    def _learn(self, learner: ContrastiveDivergence, batch: Batch) -> Phases:
        if not learner.mean_field:
            batch = Batch(self.model.random.bernoulli(batch.x), None, batch.weight, batch.known)
        return learner.step(batch)

    def _presented(self, part: Batch) -> Batch:
        return dataclasses.replace(part, x=self.present(part.x[None])[0])

    def _begin(self, level: int) -> None:
        machine = self.machines[level]
        # The bias that goes with word counts is multiplied by their sum, so it must start near 0.
        dense = isinstance(machine.visible, Counts) or (self._ends_in_code and level + 1 == len(self.machines))
        # Few inputs need larger first weights, or learning takes long to get under way.
        inputs = len(machine.visible)
        spread = max(0.1 if level else 0.3 / math.sqrt(inputs), min(0.3, 8 / inputs))
        machine.start(self.rows(level).x, spread, 0.0 if dense else sparse_bias(len(machine.hidden)))
