"""Boosting: each new small net is trained on cases drawn by how badly the nets before it did on them.

Classes follow AdaBoost in its form for many classes (SAMME), and real targets follow AdaBoost.R2.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from reverie.engine.backend.losses import mean_loss
from reverie.engine.caveats import Caveat
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import PIECE, Figures, Phases, Setup, Showing, Stage, Work, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.dense import DenseNet
from reverie.engine.models.showing import histogram, rows_view
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.flat_nets import FlatNets
from reverie.engine.models.supervised.outputs import output_for
from reverie.engine.models.supervised.settings import BoostingSettings
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import pack, unpack
from reverie.engine.views import Bars, View

_LEAST_ERROR = 1e-3
"""A member that makes no mistake would otherwise get an infinite say."""


class Boosting(SupervisedModel[BoostingSettings]):
    schema = BoostingSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, self.output = self.config, output_for(self.coding)
        sizes = (self.coding.features, *config.hidden, self.output.units)
        self.learner = DenseNet(self, "learner", sizes, [config.neuron] * len(config.hidden) + ["linear"])
        self.optimizer = Optimizer(self.learner.parameters)
        self.nets = FlatNets(self.random, sizes, config.neuron)
        self.members = self.keep("members", self.zeros(0, self.nets.count), grows=True)
        self.says = self.keep("says", self.zeros(0), grows=True)
        """α: each member's weight in the vote."""
        self.emphasis = self.keep("emphasis", self.zeros(self.rows, dtype=torch.float64))
        """The weight on each training case. They add up to 1."""
        self.error = self.keep("member_error", self.zeros(1))
        self._unread_loss = self.zeros(1)

    def start(self, train: Batch) -> None:
        self.emphasis.copy_(torch.ones_like(self.emphasis) if train.weight is None else train.weight).div_(self.rows)

    def stages(self) -> Sequence[Stage]:
        tallies = {"member_error": self.error}
        return [Stage(self.add_member, tallies=tallies, monitor=self._monitor, capturable=False)]

    def work(self) -> float:
        return self.nets.count * self.batch_size

    def add_member(self, batch: Batch) -> Phases:
        cases = batch[0]
        yield from self._train_learner(cases)
        z = torch.cat([self.learner(rows[None])[0] for rows in cases.x.split(PIECE)])
        if self.coding.classes:
            misses, rivals = (z.argmax(1) != cases.target).double(), self.coding.outputs - 1
        else:
            misses, rivals = (z - cases.target).norm(dim=1).double(), 1
            misses /= misses.max().clamp(min=1e-12)
        error = float(self.emphasis @ misses)
        self.error += error
        bounded = min(max(error, _LEAST_ERROR), 1 - _LEAST_ERROR)
        say = math.log(rivals * (1 - bounded) / bounded)  # Above 0 if it beats chance.
        if say > 0:
            self.emphasis.mul_((say * misses).exp()).div_(self.emphasis.sum())
            _append(self.members, pack(self.learner.parameters.values)[0])
            _append(self.says, self.says.new_tensor(say))
        yield "reweight"

    def _train_learner(self, cases: Batch) -> Work[None]:
        learner, steps, totals = self.learner, self.config.steps, self.emphasis.cumsum(0)
        learner.parameters.flat.zero_()
        learner.start()
        self.optimizer.forget()
        for step in range(steps):
            if step % 20 == 0:
                self.optimizer.schedule(step / steps)
                drawn = torch.searchsorted(totals, self.random.uniform(20, 1, self.batch_size).double())
                batches = cases[drawn.clamp_(max=self.rows - 1)]
                yield "train member"
            finish(self._descend(Batch(batches.x[step % 20], batches.target[step % 20])))

    def _descend(self, batch: Batch) -> Phases:
        done = self.learner.forward(batch.x)
        self.learner.backward(done, mean_loss(*self.output.loss(done.output, batch.target), None, self._unread_loss))
        self.optimizer.step()
        yield "update"

    def predict(self, x: Tensor) -> Prediction:
        if not len(self.says):
            return Prediction(self.output.answer(self.zeros(len(x), self.output.units)))
        pieces = self.nets.outputs(self.members, x)
        if self.coding.classes:
            votes = self.zeros(self.coding.outputs, len(x))
            for some, z in pieces:
                votes.scatter_add_(0, z.argmax(2), self.says[some, None].expand(-1, len(x)))
            # Where boosting's exponential loss is least, the votes are these probabilities' logarithms.
            return Prediction(votes.T.softmax(1))
        answers, order = torch.cat([z for _, z in pieces]).sort(0)
        median = (self.says[order].cumsum(0) < self.says.sum() / 2).sum(0, keepdim=True)
        return Prediction(answers.gather(0, median)[0])

    def _monitor(self) -> Figures:
        figures = self.measure(self.data["train"].spread(1001))
        return {name: rows.mean() for name, rows in figures.items() if name != "rmse"}

    def remarks(self) -> Sequence[str]:
        return (
            ()
            if len(self.says)
            else [Caveat("No member did better than chance. Try more model.hidden or model.steps.")]
        )

    def export(self) -> dict[str, Tensor]:
        return unpack(self.members, self.nets.layout) | {"says": self.says}

    def own_views(self, gallery: PredictionViews) -> Sequence[Showing]:
        def hardest() -> View:
            cases = self.data["train"][self.emphasis.argsort(descending=True)[: max(self.rows // 10, 1)][:200]]
            if self.coding.features != 2:
                return rows_view(cases.x, self.coding)
            return gallery.regions(cases, lambda x: Prediction(self.output.answer(self.learner(x[None])[0])))

        def says() -> Bars:
            return Bars(tuple(str(n + 1) for n in range(len(self.says)))[-20:], to_array(self.says[-20:]))

        return [
            Showing("hardest", hardest, caption="The cases that now count most, and in a plane, the newest member."),
            Showing("weights", lambda: histogram({"newest member": self.learner.parameters.flat}), "weights"),
            Showing("says", says, "weights", "The newest members' weights in the vote."),
        ]


def _append(rows: Tensor, row: Tensor) -> None:
    rows.resize_(len(rows) + 1, *row.shape)[-1] = row
