"""A committee of multilayer perceptrons, which is what `mlp` is on a table (lectures 9 and 10).

    ramps       r = (clamp(x, low, high) − centre) × slope      the same for every member; see `ramps.py`
    a member    yₘ = mlp(gₘ × r)                                a learned gate g on each ramp, and then `mlp.py`
    its cost    C = E + λₘ σₘ² (½ Σ W² + Σ |g|)                 σₘ² is twice the member's recent loss E
    the answer  y = Σ vₘ yₘ                                     vₘ is the member's share of the vote
    the vote    v = Σ v′ P(v′ | validation rows)                over many possible votes v′

The penalty closes the gates of the ramps that do not help, and it is stronger where the target is noisier. No one λ
suits every table, so the members' λ run from weak to strong, and the vote goes to those that generalise.

The members are the replicas of one MLP, so they train as one batched product. The gates are RealMLP's scaling layer
(Holzmüller et al. 2024). As in TabM (Gorishniy et al. 2025), all see the same batches and stop together.
"""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace
from typing import cast

import numpy as np
import torch
from torch import Tensor

from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.dense import Layers, Pass, ending_in_linear, layer_shapes
from reverie.engine.models.supervised import committee_views
from reverie.engine.models.supervised.base import SupervisedModel, sample_of
from reverie.engine.models.supervised.mlp import MLP
from reverie.engine.models.supervised.ramps import Ramps
from reverie.engine.models.supervised.settings import MLPSettings
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Parameters, is_bias
from reverie.engine.settings import GradientSettings, Settings

GAIN = 4.0
"""A gate is kept as g / GAIN, so that it opens and closes faster than a weight changes."""
_SPREAD = 10.0
"""The members' λ run from `train.weight_decay` divided by this to it multiplied by this."""
_VOTES = 256
_VOTING_ROWS = 4096
_FIRST = "layer1.weights"


class Members(MLP[MLPSettings]):
    """Every member at once, a replica each. Their inputs are the ramps."""

    def build(self) -> None:
        self.sizes = (self.coding.features, *self.config.hidden, self.output.units)
        self.params = Parameters(self, "", {"gates": (self.coding.features, 1)} | layer_shapes(self.sizes))
        self.gates, self.first = self.params["gates"], self.params[_FIRST]
        self.gated = self.zeros(*self.first.shape)
        """(g × r) W = r (g × W), and there are fewer weights to multiply than activities."""
        neurons = ending_in_linear(self.config.neuron, self.config.hidden)
        self.net = Layers(self.random, neurons, self.params.values | {_FIRST: self.gated}, self.params.grad)
        self.decay = self.live("train.weight_decay")
        self.variance = self.keep("variance", self.zeros(self.replicas))

    def build_optimizer(self) -> Optimizer:
        return Optimizer(self.params, lambda train: replace(train, weight_decay=0.0))  # `penalise` does that.

    def initialise(self) -> None:
        self.net.start()
        self.first.copy_(self.gated)
        self.params.flat *= 0.4  # Small weights learn the smooth part of the answer first.

    def start(self, train: Batch) -> None:
        """The outputs start at the classes' frequencies. `train.x` need hold only a sample of the rows."""
        super().start(train)
        spread = (train.x.square().sum(1).mean() / self.coding.features).sqrt().clamp(min=1e-3)
        self.first /= spread
        self.gates.fill_(1 / GAIN)
        self.variance.fill_(1)
        if self.output.neuron == "softmax":
            counts = torch.bincount(train.target, minlength=self.output.units) + 1.0
            self.net.biases[-1].copy_(counts.log() if self.class_weights is None else 0 * counts)

    def openings(self) -> Tensor:
        """The gates g [members, ramps, 1]."""
        return GAIN * self.gates

    def forward(self, x: Tensor, *, training: bool = False) -> Pass:
        torch.mul(self.first, self.openings(), out=self.gated)
        return super().forward(x, training=training)

    def backward(self, activities: Pass, grad: Tensor) -> None:
        super().backward(activities, grad)
        by_gated = self.params.grad[_FIRST]  # ∂E/∂(g × W)
        torch.mul(torch.linalg.vecdot(by_gated, self.first)[..., None], GAIN, out=self.params.grad["gates"])
        by_gated *= self.openings()

    def tangent(self, activities: Pass, direction: Mapping[str, Tensor]) -> Tensor:
        of_gated = GAIN * (direction["gates"] * self.first + self.gates * direction[_FIRST])
        return super().tangent(activities, {**direction, _FIRST: of_gated})

    def strength(self) -> Tensor:
        """λ σ² [members, 1, 1]."""
        return self.decay * self.variance[:, None, None]

    def penalise(self) -> None:
        """Add the gradient of λ σ² (½ Σ W² + Σ |g|)."""
        strength = self.strength()
        for key, weights in self.params.values.items():
            if not is_bias(key):
                self.params.grad[key].addcmul_(strength, weights.sign() if key == "gates" else weights)

    def learn(self, batch: Batch) -> Phases:
        with self.weight_noise():
            loss = yield from self.gradient(batch, torch.zeros_like(self.loss_sum))
        self.loss_sum += loss
        self.variance.lerp_(2 * loss, 0.05)
        self.penalise()
        self.optimizer.step()
        yield "update"


class Committee(SupervisedModel[MLPSettings]):
    schema = MLPSettings

    # Parameters.

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.ramps = Ramps(self, self.config.ramps)
        of_ramps = copy(self.coding)
        of_ramps.features = self.ramps.count
        self.members = Members(replace(setup, settings=self.settings_of_members(), coding=of_ramps))
        self.adopt("members", self.members)
        self.vote = self.keep("vote", self.zeros(self.config.members))
        self.loss_sum = self.keep("loss", self.zeros(1))
        self.piece = min(self.piece, self.members.piece)

    def settings_of_members(self) -> list[Settings]:
        """Each has a seed and a λ of its own."""
        settings, count = self.settings, self.config.members
        train = cast(GradientSettings, settings.train)
        decays = train.weight_decay * np.geomspace(1 / _SPREAD, _SPREAD, count)
        seeds = np.random.SeedSequence(settings.run.seed).generate_state(count)
        return [
            replace(settings, train=replace(train, weight_decay=decay), run=replace(settings.run, seed=seed))
            for decay, seed in zip(decays.tolist(), seeds.tolist(), strict=True)
        ]

    def configure(self, settings: Sequence[Settings]) -> None:
        super().configure(settings)
        if hasattr(self, "members"):
            self.members.configure(self.settings_of_members())

    def start(self, train: Batch) -> None:
        self.ramps.fit(train.x)
        sample = sample_of(train, _VOTING_ROWS)
        self.members.start(replace(train, x=self.ramps(sample.x)))
        shares = self.vote.new_tensor(self.config.vote or [1.0] * len(self.vote))
        self.vote.copy_(shares / shares.sum())

    # Equations.

    def outputs(self, x: Tensor) -> Tensor:
        """Each member's z [members, rows, units], given x [rows, features]."""
        return self.members.forward(self.members.replicate(self.ramps(x))).output

    def answer(self, z: Tensor) -> Tensor:
        return (self.vote[:, None, None] * self.members.answer(z)).sum(0)

    def fit_vote(self, validation: Batch) -> None:
        """The posterior mean. With few rows it stays near an equal vote, and with many it goes to the best one."""
        rows = sample_of(validation, _VOTING_ROWS)
        y = torch.cat([self.members.answer(self.outputs(x)) for x in rows.x.split(self.piece)], 1)
        weight = self.members.row_weights(rows.map(self.members.replicate))
        weight = torch.ones_like(y[0, :, 0]) if weight is None else weight[0]
        votes = self.random.normal(_VOTES, len(self.vote)).square()  # Once normalised, they are Dirichlet(½).
        votes /= votes.sum(1, keepdim=True)
        if self.coding.classes:
            of_truth = y[:, torch.arange(len(rows), device=self.device), rows.target]
            log_likelihood = (votes @ of_truth).clamp(min=1e-30).log() @ weight
        else:  # The errors are taken to be Gaussian, with the variance that fits them best.
            errors = ((y - rows.target) * weight.sqrt()[:, None]).flatten(1)
            log_likelihood = -weight.sum() / 2 * (votes @ errors).square().sum(1).clamp(min=1e-30).log()
        self.vote.copy_(log_likelihood.softmax(0) @ votes)

    # The step.

    def for_members(self, batch: Batch) -> Batch:
        """The same rows for each, as ramps."""
        rows = Batch(batch.x, batch.y, batch.weight)[0]
        return replace(rows, x=self.ramps(rows.x)).map(self.members.replicate)

    def stages(self) -> Sequence[Stage]:
        (stage,) = self.members.stages()

        def step(batch: Batch) -> Phases:
            yield from stage.step(self.for_members(batch))
            self.loss_sum += self.members.loss_sum.mean()
            self.members.loss_sum.zero_()

        calibrate = None if self.config.vote else self.fit_vote
        return [replace(stage, step=step, tallies={"loss": self.loss_sum}, monitor=None, calibrate=calibrate)]

    # Answers.

    def predict(self, x: Tensor) -> Prediction:
        return Prediction(torch.cat([self.answer(self.outputs(rows)) for rows in x.split(self.piece)]))

    def measure_prediction(self, prediction: Prediction, target: Tensor) -> Figures:
        metrics = super().measure_prediction(prediction, target)
        if self.members.class_weights is not None:
            metrics["loss"] = metrics["loss"] * self.members.class_weights[0, target]
        return metrics

    def encode(self, x: Tensor) -> Tensor:
        """The activities that feed the output layers, one member's after another's."""
        passes = (self.members.forward(self.members.replicate(self.ramps(rows))) for rows in x.split(self.piece))
        return torch.cat([each.inputs[-1].transpose(0, 1).flatten(1) for each in passes])

    def choices(self) -> dict[str, list[float]]:
        return {"model.vote": self.vote.tolist()}

    def export(self) -> dict[str, Tensor]:
        """Weights and biases lead with the members' axis, and the first layer's have their gates multiplied in."""
        members = self.members
        weights = {key: value[:, 0] if is_bias(key) else value for key, value in members.params.values.items()}
        weights[_FIRST] = members.first * GAIN * weights.pop("gates")
        return weights | {
            name: value for name, value in self.state.items() if not name.startswith(("members", "random"))
        }

    def views(self) -> Sequence[Showing]:
        return committee_views.of_committee(self)
