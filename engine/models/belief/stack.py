"""A stack of RBMs that learn one at a time. Each learns from the hidden activities of the frozen ones below it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any, cast

from torch import Tensor

from reverie.engine.models.base import PIECE, Figures, Model, Phases, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.settings import StackTraining
from reverie.engine.models.belief.visible import gaussian_mask
from reverie.engine.models.rbm.centring import CentredOptimizer
from reverie.engine.models.rbm.rbm import RBM, ContrastiveDivergence
from reverie.engine.models.rbm.units import Binary, Counts, Units
from reverie.engine.settings import GradientSettings

_ADAM_SHARE = 0.005


def sparse_bias(units: int) -> float:
    """Features that start mostly off become local and sparse. A narrow layer cannot spare so many."""
    return -min(3.0, max(0.0, math.log(units / 10)))


def pretraining(rate: str, *, adam: bool = False) -> Callable[[GradientSettings], GradientSettings]:
    """Gives an optimiser plain descent at the setting named `rate`, or Adam at a share of it."""
    return lambda train: GradientSettings(
        optimizer="adam" if adam else "sgd",
        learning_rate=getattr(train, rate) * (_ADAM_SHARE if adam else 1),
        weight_decay=cast(StackTraining, train).pretrain_decay,
        schedule=train.schedule,
        final_rate=train.final_rate,
    )


class RBMStack:
    """The RBMs between successive `layers`. `present` turns rows of data into states of the first layer."""

    def __init__(
        self,
        model: Model[Any],
        rbm_class: type[RBM],
        layers: Sequence[Units],
        present: Callable[[Tensor], Tensor],
        ends_in_code: bool = False,
        centred: bool = True,
    ) -> None:
        self.model = model
        self.present = present
        self.ends_in_code = ends_in_code
        self.rbms = [rbm_class(model, f"rbm{n}", *pair, centred=centred) for n, pair in enumerate(pairwise(layers), 1)]
        self.learners = [self._learner(rbm) for rbm in self.rbms]
        self._latest: tuple[int, Batch] | None = None  # A level and its `rows`, from which the next can start.

    def _learner(self, rbm: RBM) -> ContrastiveDivergence:
        # Units with no bound would blow up under plain descent.
        is_unbounded = isinstance(rbm.visible, Counts) or any(gaussian_mask(rbm.visible) + gaussian_mask(rbm.hidden))
        optimizer = CentredOptimizer(rbm, pretraining("pretrain_rate", adam=is_unbounded))
        # A code is learned from probabilities, as it must redraw them. For features, bits do as well in half the time.
        mean_field = self.ends_in_code or not isinstance(rbm.visible, Binary)
        return ContrastiveDivergence(rbm, optimizer, self.model.batch_size, mean_field=mean_field)

    def start(self, level: int = 0) -> None:
        rbm = self.rbms[level]
        is_code = self.ends_in_code and rbm is self.rbms[-1]
        # The bias that goes with word counts is multiplied by their sum, so it must start near 0.
        bias = 0.0 if is_code or isinstance(rbm.visible, Counts) else sparse_bias(len(rbm.hidden))
        # Few inputs need larger first weights, or learning takes long to get under way.
        inputs = len(rbm.visible)
        std = max(0.1 if level else 0.3 / math.sqrt(inputs), min(0.3, 8 / inputs))
        rbm.start(self.rows(level).x, std, bias)

    def stages(self, step: Callable[[int, Batch], Phases], share: float) -> list[Stage]:
        """The first RBM has this `share` of a time budget, and smaller ones less."""
        return [
            Stage(
                partial(step, level),
                name=f"RBM {level + 1}",
                batch_size=self.model.batch_size,
                epochs=cast(StackTraining, self.model.settings.train).pretrain_epochs or None,
                rows=partial(self.rows, level),
                begin=partial(self.start, level) if level else None,
                monitor=self.monitor,
                objective="squared_error",
                rate="train.pretrain_rate",
                capturable=rbm.visible.capturable,
                share=share * (0.3 + 0.7 * rbm.weights.numel() / self.rbms[0].weights.numel()),
            )
            for level, rbm in enumerate(self.rbms)
        ]

    def rows(self, level: int) -> Batch:
        """The training split, passed up through the RBMs below this level."""
        if self._latest is None or self._latest[0] > level:
            train = self.model.data["train"]
            self._latest = 0, replace(train, x=self.present(train.x[None])[0])
        done, rows = self._latest
        for rbm in self.rbms[done:level]:
            h = rows.x.new_empty(len(rows), len(rbm.hidden))
            for piece, out in zip(rows.x.split(PIECE), h.split(PIECE), strict=True):
                out.copy_(rbm.up(piece[None])[0])
            rows = replace(rows, x=h, known=None)
        self._latest = level, rows
        return rows

    def monitor(self) -> Figures:
        return {name: rows.mean(-1) for name, rows in self.model.measure(self.model.data["train"].spread(32)).items()}

    @property
    def begun(self) -> list[RBM]:
        return self.rbms[: self.model.stage + 1]

    def up(self, x: Tensor) -> list[Tensor]:
        """The mean of each hidden layer, through the RBMs that have begun to learn."""
        layers = [self.present(x)]
        for rbm in self.begun:
            layers.append(rbm.up(layers[-1]))
        return layers[1:]

    def input_to_data(self, h: Tensor) -> Tensor:
        """The total input to the data, when means are passed down through those RBMs."""
        for rbm in reversed(self.begun[1:]):
            h = rbm.down(h)
        return self.rbms[0].visible_input(h)

    def copy_up(self, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
        """Give a bottom-up net the weights of the RBMs."""
        for rbm, w, b in zip(self.rbms, weights, biases, strict=True):
            w.copy_(rbm.weights)
            b.copy_(rbm.hidden_bias)
            if isinstance(rbm.visible, Counts):  # To multiply the bias by their sum is to add it to every weight.
                w.add_(b)
                b.zero_()

    def copy_down(self, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> None:
        """Give a top-down net, listed from the data up, their transposes."""
        for rbm, w, b in zip(self.rbms, weights, biases, strict=True):
            w.copy_(rbm.weights.mT)
            b.copy_(rbm.visible_bias)

    def weights(self) -> dict[str, Tensor]:
        return {f"RBM {number}": rbm.weights[0] for number, rbm in enumerate(self.begun, 1)}
