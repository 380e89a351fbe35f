"""Boosting: each new small net is trained on cases drawn by how badly the nets before it did on them.

    error          ε = Σ wₙ missₙ                   wₙ is case n's weight
    vote weight    α = log((K − 1)(1 − ε) / ε)      for K classes
    reweighting    wₙ ∝ wₙ exp(α missₙ)

Classes follow AdaBoost in its form for many classes (SAMME; Zhu et al. 2009), where a miss is 0 or 1. Real targets
follow AdaBoost.R2 (Drucker 1997), where K is 2 and a miss is an error as a share of the greatest.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from reverie.engine.backend.losses import mean_loss
from reverie.engine.caveats import Caveat
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import PIECE, Figures, Phases, Setup, Showing, Stage, Work
from reverie.engine.models.batch import Batch, extend
from reverie.engine.models.dense import DenseNet, ending_in_linear
from reverie.engine.models.replay import replayed
from reverie.engine.models.supervised import net_views
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.flat_nets import FlatNets
from reverie.engine.models.supervised.outputs import output_for
from reverie.engine.models.supervised.settings import BoostingSettings
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import pack, unpack

_LEAST_ERROR = 1e-3
"""A member that makes no mistake would otherwise get an infinite vote."""
_BATCHES_DRAWN = 20
"""A member's mini-batches are drawn this many at a time."""


class Boosting(SupervisedModel[BoostingSettings]):
    schema = BoostingSettings

    # Parameters.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.output = output_for(self.coding)
        sizes = (self.coding.features, *self.config.hidden, self.output.units)
        self.learner = DenseNet(self, "learner", sizes, ending_in_linear(self.config.neuron, self.config.hidden))
        self.optimizer = Optimizer(self.learner.parameters)
        self.nets = FlatNets(self.random, sizes, self.config.neuron)
        self.members = self.keep("members", self.zeros(0, self.nets.count), grows=True)
        self.alphas = self.keep("says", self.zeros(0), grows=True)
        self.case_weights = self.keep("emphasis", self.zeros(self.rows, dtype=torch.float64))
        self.error_sum = self.keep("member_error", self.zeros(1))

    def start(self, train: Batch) -> None:
        self.case_weights.fill_(1 / self.rows)
        if train.weight is not None:
            self.case_weights *= train.weight

    # Equations.

    def misses(self, z: Tensor, target: Tensor) -> Tensor:
        """How badly a member with the outputs z [rows, units] does on each case, from 0 to 1."""
        if self.coding.classes:
            return (z.argmax(1) != target).double()
        errors = (z - target).square().sum(1).sqrt().double()
        return errors / errors.max().clamp(min=1e-12)

    def vote_weight(self, error: float) -> float:
        """α, which is above 0 for a member that beats guessing."""
        rivals = self.coding.outputs - 1 if self.coding.classes else 1
        error = min(max(error, _LEAST_ERROR), 1 - _LEAST_ERROR)
        return math.log(rivals * (1 - error) / error)

    def reweight(self, alpha: float, misses: Tensor) -> Tensor:
        """The cases' next weights, which add up to 1."""
        weights = self.case_weights * (alpha * misses).exp()
        return weights / weights.sum()

    # The step.

    def add_member(self, batch: Batch) -> Phases:
        cases = batch[0]
        yield from self._train_learner(cases)
        z = torch.cat([self.learner(rows[None])[0] for rows in cases.x.split(PIECE)])
        misses = self.misses(z, cases.target)
        error = float(self.case_weights @ misses)
        alpha = self.vote_weight(error)
        if alpha > 0:
            self.case_weights.copy_(self.reweight(alpha, misses))
            extend(self.members, pack(self.learner.parameters.values))
            extend(self.alphas, self.alphas.new_tensor([alpha]))
        self.error_sum += error
        yield "reweight"

    def _train_learner(self, cases: Batch) -> Work[None]:
        """Train a new net by backpropagation, on cases that are drawn by their weights."""
        self.learner.parameters.flat.zero_()
        self.learner.start()
        self.optimizer.forget()
        cumulative = self.case_weights.cumsum(0)
        loss_sum = self.zeros(1)

        def learn(x: Tensor, target: Tensor) -> None:
            activities = self.learner.forward(x)
            losses, grad = self.output.loss(activities.output, target)
            self.learner.backward(activities, mean_loss(losses, grad, None, loss_sum))
            self.optimizer.step()

        quick_learn = replayed(self, learn)
        for step in range(0, self.config.steps, _BATCHES_DRAWN):
            self.optimizer.schedule(step / self.config.steps)
            uniform = self.random.uniform(_BATCHES_DRAWN, 1, self.batch_size).double()
            drawn = cases[torch.searchsorted(cumulative, uniform).clamp_(max=self.rows - 1)[: self.config.steps - step]]
            yield "train member"
            for x, target in zip(drawn.x, drawn.target, strict=True):
                quick_learn(x, target)

    def learned_state(self) -> list[str]:
        """Each member answers the mistakes of those before it on one set of rows, so none can be passed on."""
        return []

    def stages(self) -> Sequence[Stage]:
        def monitor() -> Figures:
            metrics = self.measure(self.data["train"].spread(1001))
            return {name: rows.mean() for name, rows in metrics.items() if name != "rmse"}

        return [Stage(self.add_member, tallies={"member_error": self.error_sum}, monitor=monitor, capturable=False)]

    def work(self) -> float:
        return self.nets.count * self.batch_size

    # Answers.

    def predict(self, x: Tensor) -> Prediction:
        """Classes get the members' weighted votes, and real targets their weighted median."""
        if not len(self.alphas):
            return Prediction(self.output.answer(self.zeros(len(x), self.output.units)))
        outputs = self.nets.outputs(self.members, x)
        if self.coding.classes:
            classes = torch.arange(self.coding.outputs, device=self.device)
            votes = self.zeros(self.coding.outputs)
            for some, z in outputs:
                chosen = (z.argmax(2, keepdim=True) == classes).to(z.dtype)  # [members, rows, classes]
                votes = votes + torch.tensordot(self.alphas[some], chosen, 1)
            # Where boosting's exponential loss is least, the votes are these probabilities' logarithms.
            return Prediction(votes.softmax(1))
        answers, order = torch.cat([z for _, z in outputs]).sort(0)
        median = (self.alphas[order].cumsum(0) < self.alphas.sum() / 2).sum(0, keepdim=True)
        return Prediction(answers.gather(0, median)[0])

    def remarks(self) -> Sequence[str]:
        if len(self.alphas):
            return ()
        return [Caveat("No member did better than chance. Try more model.hidden or model.steps.")]

    def export(self) -> dict[str, Tensor]:
        return unpack(self.members, self.nets.layout) | {"says": self.alphas}

    def views(self) -> Sequence[Showing]:
        return net_views.of_boosting(self)
