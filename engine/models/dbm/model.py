"""The `dbm` model, which learns in three stages. The machine's equations are in dbm.py.

1. Each pair of layers is pretrained as an RBM, from the bottom up.
2. All the layers learn together: mean field at the data, and persistent chains in the model.
3. With a target, backpropagation fine-tunes a copy that is one mean-field sweep from v and μ₂, and then a readout.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from typing import Literal, cast

import torch
from torch import Tensor

from reverie.engine.arrays import Array
from reverie.engine.backend.losses import mean_loss
from reverie.engine.data.dataset import Split
from reverie.engine.errors import InputError
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import PIECE, Figures, Phases, Setup, Showing, Stage, Work, finish
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.labels import has_target
from reverie.engine.models.belief.stack import RBMStack, pretraining
from reverie.engine.models.dbm.bipartite import Bipartite, DBMSampler, by_parity
from reverie.engine.models.dbm.dbm import DBM, DoubledRBM, Layers
from reverie.engine.models.dbm.evaluation import DBMEvaluator
from reverie.engine.models.dbm.settings import DBMSettings, DBMTraining
from reverie.engine.models.dbm.views import dbm_views
from reverie.engine.models.dense import DenseNet, ending_in_linear
from reverie.engine.models.mcmc.base import Clusters
from reverie.engine.models.mcmc.complete import complete_row_numbers
from reverie.engine.models.mcmc.settings import is_spin_data
from reverie.engine.models.mcmc.tempering import Ladder
from reverie.engine.models.rbm.centring import CentredOptimizer
from reverie.engine.models.rbm.units import Binary, units_for
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.outputs import Output, output_for
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.settings import GradientSettings


class DBMModel(SupervisedModel[DBMSettings]):
    schema = DBMSettings
    dbm_class = DBM
    """A subclass may name its own subclass of `DBM`, with other equations."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        layers = [units_for(self.coding), *map(Binary, config.hidden)]
        self.stack = RBMStack(self, DoubledRBM, layers, lambda x: x)
        rbms = cast(list[DoubledRBM], self.stack.rbms)
        for lower, upper in pairwise(rbms):
            lower.up_gain = upper.down_gain = 2
        self.dbm = self.dbm_class(rbms)
        self.joint_optimizers = [CentredOptimizer(rbm, _joint, "joint") for rbm in rbms]
        self.chains = [
            self.keep(f"chains.layer{n}", self.zeros(1, self.batch_size, len(units)), learned=False)
            for n, units in enumerate(layers)
        ]
        self.clusters = Clusters(self, config.clusters) if config.clusters else None
        self.ladder: Ladder | None = None
        if config.rungs > 1:
            components = self.clusters.components if self.clusters else 1
            self.ladder = Ladder(self._keep_zeros, config.rungs, self.batch_size, sum(config.hidden[::2]), components)
        self.evaluator = DBMEvaluator(self)
        self.classifier: DenseNet | None = None
        if config.fine_tune and self.coding.outputs:
            sizes = (self.coding.features + config.hidden[1], *config.hidden, self.coding.outputs)
            self.classifier = DenseNet(self, "classifier", sizes, ending_in_linear("logistic", config.hidden))
            self.optimizer = Optimizer(self.classifier.parameters)
            self.dropout = self.live("model.dropout")
            self.input_dropout = self.live("model.input_dropout")

    def _keep_zeros(self, name: str, *shape: int) -> Tensor:
        return self.keep(name, self.zeros(1, *shape), learned=False)

    def start(self, train: Batch) -> None:
        if self.classifier and not has_target(train).any():
            raise InputError("No training row has a target. Label more rows, or set model.fine_tune=false.")
        self.stack.start()
        if self.clusters:
            self.clusters.fit(train)

    def bits(self, x: Tensor) -> Tensor:
        return self.random.bernoulli(x) if self.config.grey else x

    # 1. Pretraining.

    def learn_layer(self, level: int, batch: Batch) -> Phases:
        x = self.random.bernoulli(batch.x) if level else self.bits(batch.x)
        return self.stack.learners[level].step(replace(batch, x=x))

    # 2. Joint training.

    def start_chains(self) -> None:
        rows = self.data["train"].spread(self.batch_size).x[None]
        for chain, layer in zip(self.chains, self.dbm.mean_field(rows, self.config.sweeps), strict=True):
            chain.copy_(layer)
        if self.ladder:
            _, odd = by_parity(self.chains)
            self.ladder.states.copy_(odd[:, None])

    def run_chains(self) -> Layers:
        """Gibbs steps from where the chains last stood. With a ladder, they are its coldest rung."""
        if self.ladder:
            whole = Bipartite(self.dbm)
            path = whole.path(self.clusters)
            for _ in range(self.config.cd_steps):
                even = self.ladder.step(path)
            return whole.layers(even)
        model = self.chains
        for _ in range(self.config.cd_steps):
            model = self.dbm.gibbs(model)
        return model

    def learn_jointly(self, batch: Batch) -> Phases:
        dbm = self.dbm
        data = dbm.mean_field(self.bits(batch.x), self.config.sweeps, batch.known)
        yield "mean field"

        model = self.run_chains()
        for chain, layer in zip(self.chains, model, strict=True):
            chain.copy_(layer)
        yield "chains"

        grads = dbm.grads(data, model, batch.weight)  # ⟨s s⟩ chains − ⟨s s⟩ mean field
        for n, rbm in enumerate(dbm.rbms):
            if n:  # Both pairs that share a layer measure it from the same mean.
                rbm.visible_offset.copy_(dbm.rbms[n - 1].hidden_offset)
            self.joint_optimizers[n].step(rbm.centre(grads[n], data[n + 1]))
        yield "update"

    # 3. Fine-tuning.

    def copy_to_classifier(self) -> None:
        """Its first layer hears from v and μ₂. Any later one hears from the layer above at rest."""
        net, dbm = self.classifier, self.dbm
        assert net
        net.start()
        net.weights[-1].mul_(0.1)  # A loud readout would wreck the features before it had learned.
        for n, rbm in enumerate(dbm.rbms):
            net.weights[n].copy_(rbm.weights if n else torch.cat([rbm.weights, dbm.rbms[1].weights.mT], 1))
            net.biases[n].copy_(rbm.hidden_bias)
        net.biases[0] += dbm.rbms[1].visible_bias
        for layer in range(2, dbm.top):
            net.biases[layer - 1] += dbm.from_above(dbm.at_rest(), layer)

    def with_top_down(self, x: Tensor) -> Tensor:
        """The classifier's input: rows beside their μ₂."""
        return torch.cat([x, self.infer(x)[2][0]], 1)

    def labelled_rows(self) -> Batch:
        train = self.data["train"]
        rows = train[has_target(train)]
        return replace(rows, x=torch.cat([self.with_top_down(x) for x in rows.x.split(PIECE)]), known=None)

    def backpropagate(self, batch: Batch) -> Phases:
        net = self.classifier
        assert net
        x, _ = net.regularise(batch.x, self.input_dropout if self.config.input_dropout else None, None)
        activities = net.forward(x, self.dropout if self.config.dropout else None)
        yield "forward"
        losses, grad = self.output.loss(activities.output, batch.target)
        net.backward(activities, mean_loss(losses, grad, batch.weight, x.new_zeros(1)))
        yield "backward"
        self.optimizer.step()
        yield "update"

    def stages(self) -> Sequence[Stage]:
        train = cast(DBMTraining, self.settings.train)
        stages = self.stack.stages(self.learn_layer, share=0.2)
        stages.append(
            Stage(
                self.learn_jointly,
                "joint training",
                self.batch_size,
                epochs=train.joint_epochs or None,
                begin=self.start_chains,
                monitor=self.evaluator.monitor,
                objective="squared_error",
                rate="train.joint_rate",
            )
        )
        if self.classifier:
            stages.append(
                Stage(
                    self.backpropagate,
                    "backpropagation",
                    self.batch_size,
                    begin=self.copy_to_classifier,
                    rows=self.labelled_rows,
                    monitor=self.evaluator.monitor,
                    share=0.3,
                )
            )
        return stages

    @property
    def is_joined(self) -> bool:
        return self.stage >= self.dbm.top

    @property
    def is_classifying(self) -> bool:
        return self.stage > self.dbm.top

    @cached_property
    def output(self) -> Output:
        return output_for(self.coding)

    # Metrics.

    def measure(self, batch: Batch) -> Figures:
        errors = self.redraw(batch.x) - batch.x
        return {"squared_error": (errors if batch.known is None else errors * batch.known).square_().sum(-1)}

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        return self.evaluator.evaluate(splits, final)

    def measured_rows(self, split: Split) -> Array | slice:
        return slice(None) if self.is_classifying else complete_row_numbers(split)

    def remarks(self) -> Sequence[str]:
        return list(dict.fromkeys(self.evaluator.remarks))

    # Answers.

    def infer(self, x: Tensor, known: Tensor | None = None) -> Layers:
        """The rows and their means. Until the RBMs are joined, those are of one pass up through the ones begun."""
        if not self.is_joined:
            return [x[None], *self.stack.up(x[None])]
        return self.dbm.mean_field(x[None], self.config.inference_sweeps, None if known is None else known[None])

    def redraw(self, x: Tensor) -> Tensor:
        mu = self.infer(x)
        if not self.is_joined:
            return self.dbm.units[0].mean(self.stack.input_to_data(mu[-1]))[0]
        return self.dbm.mean(mu, 0)[0]

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        return {f"layer {number}": mu[0] for number, mu in enumerate(self.infer(x)[1:], 1)}

    def encode(self, x: Tensor, known: Tensor | None = None) -> Tensor:
        """The means of every hidden layer, from the data up. On simple data the top one may have little to say."""
        return torch.cat(self.infer(x, known)[1:], -1)[0]

    def recall(self, x: Tensor, known: Tensor | None) -> Tensor:
        """Missing values get their means. With none, bits are redrawn from the hidden units."""
        if known is None:
            return self.redraw(x)
        self.require_joined("fill in values")
        return self.infer(x, known)[0][0]

    def predict(self, x: Tensor) -> Prediction:
        if not self.classifier:
            raise InputError("This run was trained without a target, so it has nothing to predict.")
        if not self.is_classifying:
            raise InputError("This run cannot predict: it has not been through a stage that learns from the target.")
        return Prediction(self.output.answer(self.classifier(self.with_top_down(x)[None])[0]))

    @property
    def score_kind(self) -> Literal["a lower bound", "unnormalised"]:
        return "a lower bound" if self.evaluator.is_exact or self.config.ais_chains else "unnormalised"

    def score(self, x: Tensor) -> Tensor:
        self.require_joined("score")
        return self.evaluator.score(x)

    def sample(
        self,
        count: int,
        steps: int | None = None,
        thin: int | None = None,
        temperature: float = 1.0,
        start: Tensor | None = None,
        known: Tensor | None = None,
    ) -> Tensor:
        self.require_joined("sample")
        samples, self.sample_notes = finish(DBMSampler(self).sample(count, steps, thin, temperature, start, known))
        return samples

    def require_joined(self, action: str) -> None:
        if not self.is_joined:
            raise InputError(f"This run cannot {action}: it stopped while its layers were still being pretrained.")

    def export(self) -> dict[str, Tensor]:
        """The machine, with one bias for each layer, and any classifier."""
        weights = {f"layer{n}.weights": rbm.weights[0] for n, rbm in enumerate(self.dbm.rbms, 1)}
        biases = {f"layer{n}.bias": bias[0, 0] for n, bias in enumerate(self.dbm.biases())}
        classifier = {name: value for name, value in super().export().items() if name.startswith("classifier")}
        exported = weights | biases | (classifier if self.is_classifying else {})
        if is_spin_data(self.coding):
            exported["layer0.bias"] = exported["layer0.bias"] / 2
            for layer in ("layer1", "classifier.layer1"):
                if f"{layer}.weights" in exported:
                    exported |= _from_spins(exported, layer, self.coding.features)
        return exported

    def views(self) -> Sequence[Showing]:
        return dbm_views(self)


def _joint(train: GradientSettings) -> GradientSettings:
    return replace(pretraining("joint_rate")(train), weight_decay=cast(DBMTraining, train).joint_decay)


def _from_spins(exported: Mapping[str, Tensor], layer: str, spins: int) -> dict[str, Tensor]:
    """A layer's weights and bias, once its first inputs are spins s and no longer the bits (s + 1) / 2."""
    weights = exported[f"{layer}.weights"].clone()
    weights[:spins] /= 2
    return {f"{layer}.weights": weights, f"{layer}.bias": exported[f"{layer}.bias"] + weights[:spins].sum(0)}
