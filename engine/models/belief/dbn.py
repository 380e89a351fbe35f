"""The deep belief net (Hinton, Osindero and Teh 2006; lecture 14): an RBM on top, and directed layers below it.

    p(x, h₁, h₂, h₃, y) = p(h₂, h₃, y) p(h₁ | h₂) p(x | h₁)

It learns in four stages.

1. Greedy layers. An RBM learns by CD-1, Δw ∝ ⟨v h⟩ data - ⟨v h⟩ reconstruction. It is then frozen, and its hidden
   activities are the data of the next one.
2. The top RBM, an associative memory, learns the last features together with the label: p(y | h) ∝ exp(-F(h, y)).
3. Up-down unties the recognition weights from the generative ones. Each set learns by the delta rule,
   Δw_ji ∝ s_j (s_i - p_i), from the states that the other set draws.
4. Backpropagation, Δw ∝ -∂E/∂w, fine-tunes a copy of the upward weights, so that the net can still dream.

To dream, it draws (h₂, h₃, y) by Gibbs sampling in the top RBM, then h₁ from p(h₁ | h₂), and then x from p(x | h₁).

With one hidden layer, there are only stages 1 and 4: one RBM, and a readout of its features.
"""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from reverie.engine.backend.linear import linear
from reverie.engine.backend.logistic import log_partition
from reverie.engine.backend.losses import mean_loss
from reverie.engine.models.base import PIECE, Model, Phases, Setup, Showing, Stage
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.dbn_base import DBNBase
from reverie.engine.models.belief.directed import GenerativeNet, RecognitionNet, row_shares
from reverie.engine.models.belief.documents import LENGTH
from reverie.engine.models.belief.labels import hide_labels, repeat_labelled
from reverie.engine.models.belief.settings import DBNTraining
from reverie.engine.models.belief.stack import RBMStack, pretraining, sparse_bias
from reverie.engine.models.belief.stack_views import follow_dbn
from reverie.engine.models.dense import DenseNet, ending_in_linear
from reverie.engine.models.diagrams import with_step_views
from reverie.engine.models.rbm.centring import CentredOptimizer
from reverie.engine.models.rbm.rbm import RBM, ContrastiveDivergence, States
from reverie.engine.models.rbm.units import Binary, Mixed, Softmax
from reverie.engine.models.rehearsal import step_views
from reverie.engine.optim.optimizer import Optimizer


class AssociativeMemory(RBM):
    """An RBM whose visible layer holds the features and then, if there are classes, a softmax label."""

    def __init__(self, model: Model[Any], name: str, features: int, hidden: int) -> None:
        self.features = features
        self.classes = len(model.coding.classes)
        visible = Mixed(Binary(features), Softmax(self.classes)) if self.classes else Binary(features)
        super().__init__(model, name, visible, Binary(hidden), centred=model.config.centred)
        self.feature_weights, self.label_weights = self.weights.tensor_split([features], 1)
        self.feature_bias, self.label_bias = self.visible_bias.tensor_split([features], 2)

    def label_scores(self, h: Tensor) -> Tensor:
        """-F(h, y) = a_y + Σ_j log(1 + exp(z_j + w_yj)), less a term that all labels share."""
        z = linear(h, self.feature_weights, self.hidden_bias)
        sums = [log_partition(rows[:, :, None], self.label_weights[:, None]) for rows in z.split(256, 1)]
        return torch.cat(sums, 1) + self.label_bias

    def with_labels(self, h: Tensor, labels: Tensor | None) -> Tensor:
        """The visible layer. A missing label, -1, is drawn from p(y | h)."""
        if not self.classes or labels is None:
            return h
        if not labels.is_cpu or labels.min() < 0:  # To ask would make a GPU wait.
            labels = labels.where(labels >= 0, self.random.categorical(self.label_scores(h).softmax(-1)))
        one_hot = labels[..., None] == torch.arange(self.classes, device=h.device)
        return torch.cat([h, one_hot.to(h.dtype)], -1)

    def given(self, labels: Tensor) -> RBM:
        """The RBM of the features alone. A clamped label acts as a bias on the hidden units."""
        rbm = copy.copy(self)
        rbm.visible = Binary(self.features)
        rbm.weights = self.feature_weights
        rbm.visible_bias = self.feature_bias
        rbm.hidden_bias = self.hidden_bias + self.label_weights[:, labels]
        return rbm


class DeepBeliefNet(DBNBase):
    rbm_class = RBM
    top_class = AssociativeMemory
    generative_class = GenerativeNet
    recognition_class = RecognitionNet

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config = self.config
        lower = config.hidden[:-1] if self.has_top else config.hidden
        layers = [self.visible, *map(Binary, lower)]
        self.stack = RBMStack(self, self.rbm_class, layers, self.present, centred=self.config.centred)
        if self.has_top:
            self._add_generative_parts(lower, config.hidden[-1])
        if self.coding.outputs and (self.is_readout_only or "backpropagation" in config.fine_tune):
            inputs = () if self.is_readout_only else (self.coding.features,)
            sizes = (*inputs, *config.hidden, self.coding.outputs)
            neurons = ending_in_linear("logistic", sizes[1:-1])
            names = ["classifier", "control"] if config.control else ["classifier"]
            self.classifiers = [DenseNet(self, name, sizes, neurons) for name in names]
            self.optimizers = [Optimizer(net.parameters) for net in self.classifiers]
            self.dropout = self.live("model.dropout")

    def _add_generative_parts(self, lower: Sequence[int], top: int) -> None:
        config = self.config
        self.top = self.top_class(self, "top", lower[-1], top)
        optimizer = CentredOptimizer(self.top, pretraining("pretrain_rate"))
        self.top_learner = ContrastiveDivergence(self.top, optimizer, self.batch_size, persistent=config.persistent)
        self.recognition = self.recognition_class(self, self.coding.features, lower)
        self.generative = self.generative_class(self, self.visible, lower, prior=False)
        if "up-down" in config.fine_tune:
            self.greedy_top = self.top_class(self, "greedy_top", lower[-1], top)
            self.top_optimizer = CentredOptimizer(self.top, pretraining("up_down_rate"), "up_down")
            # The directed nets are not centred, so plain descent can wreck a wide one.
            adam = pretraining("up_down_rate", adam=True)
            self.up_down_optimizers = [
                Optimizer(net.parameters, adam, "up_down") for net in (self.generative, self.recognition)
            ]

    # Generation.

    def dream(self, count: int, steps: int, labels: Tensor | None, temperature: float = 1.0) -> Tensor:
        """Gibbs sampling in the top RBM, with any `labels` clamped, and a pass down to the data's total input."""
        if not self.has_top:
            return self.dream_in_only_rbm(count, steps, temperature)
        classes = self.random.integers(self.starts.shape[1], count) if labels is None else labels
        features = self.starts[self.random.integers(len(self.starts), count), classes][None]
        if labels is None:
            rbm: RBM = self.top
            h = rbm.up(self.top.with_labels(features, classes[None]))
        else:
            rbm = self.top.given(labels)
            h = rbm.up(features, temperature)
        v, _ = rbm.gibbs(h, steps, temperature=temperature)
        return self.generative.descend(v[:, None, :, : self.top.features])[0]

    def dream_in_only_rbm(self, count: int, steps: int, temperature: float) -> Tensor:
        """Its chains set out from where the last batch left them."""
        rbm, chains = self.stack.rbms[0], self.stack.learners[0].chains
        h = chains[:, self.random.integers(chains.shape[1], count)]
        document = h.new_full((1, 1, 1), LENGTH) if self.documents else None
        _, h = rbm.gibbs(h, steps, like=document, temperature=temperature)
        return rbm.visible_input(rbm.draw_hidden(h, temperature))[:, None]

    # 1. Greedy layers.

    def learn_layer(self, level: int, batch: Batch) -> Phases:
        """The batch holds the probabilities that the frozen RBMs below give. Binary units see bits drawn from them."""
        learner = self.stack.learners[level]
        if not learner.mean_field:
            batch = replace(batch, x=self.random.bernoulli(batch.x))
        return learner.step(batch)

    # 2. The top RBM.

    def untie(self) -> None:
        """The lower RBMs become two directed nets, and the top RBM starts from what they make of the data."""
        self.stack.copy_up(self.recognition.weights, self.recognition.biases)
        self.stack.copy_down(self.generative.weights, self.generative.biases)
        (x, h, *_), _ = self.recognition.ascend(self.present(self.data["train"].spread(256).x[None])[:, None])
        self.generative.visible.fit_variance(x, self.generative.input(0, h))
        features = self.stack.rows(len(self.stack.rbms)).spread(PIECE).x
        v = torch.cat([features, features.new_ones(len(features), self.top.classes)], 1)
        self.top.start(v, 0.5 / math.sqrt(self.top.features), sparse_bias(len(self.top.hidden)))
        self.top_learner.start(v)
        self.choose_dream_starts(features)

    def learn_top(self, batch: Batch) -> Phases:
        v = self.top.with_labels(self.random.bernoulli(batch.x), batch.y)
        return self.top_learner.step(Batch(v, weight=batch.weight), self.config.cd_steps)

    # 3. Up-down, the contrastive form of wake-sleep.

    def wake(self, x: Tensor, shares: Tensor, known: Tensor | None) -> Tensor:
        """Draw each layer from the one below. The generative weights learn to redraw them. Return the top features."""
        states, _ = self.recognition.ascend(x)
        self.generative.learn(states, self.generative.inputs(states), shares, known)
        return states[-1][:, 0]

    def contrast(self, features: Tensor, batch: Batch) -> Tensor:
        """The top RBM learns by CD from these features. Return the features at which its chains end."""
        top = self.top
        v = top.with_labels(features, batch.y)
        data = States(v, top.up(v), batch.weight)
        model = States(*top.gibbs(data.h, self.config.cd_steps), batch.weight)
        grad = top.grad(data, model)
        self.top_optimizer.step(top.centre(grad, data.h) if top.centred else grad)
        return model.v[..., : top.features]

    def sleep(self, features: Tensor, like: Tensor, shares: Tensor) -> None:
        """Draw each layer from the one above. The recognition weights learn to recover them."""
        z, hidden = self.generative.descend(features[:, None])
        # Data in shades of grey are probabilities, so their dreams are too.
        x = z.sigmoid_() if self.coding.inputs == "unit" else self.generative.visible.draw(z, like, self.random)
        self.recognition.learn([x, *hidden], self.recognition.inputs([x, *hidden]), shares)

    def up_down(self, batch: Batch) -> Phases:
        x = self.present(batch.x)[:, None]
        shares = row_shares(batch.x, batch.weight)
        features = self.wake(x, shares, None if batch.known is None else batch.known[:, None])
        yield "up"
        fantasy = self.contrast(features, batch)
        yield "top RBM"
        self.sleep(fantasy, x, shares)
        yield "down"
        for optimizer in self.up_down_optimizers:
            optimizer.step()
        yield "update"

    # 4. Backpropagation.

    def copy_to_classifier(self) -> None:
        """Its layers are the recognition net, then the top RBM upward, and then the top RBM down to the labels."""
        for net in self.classifiers:
            net.start()
        top = self.top
        layers = list(zip(self.recognition.weights, self.recognition.biases, strict=True))
        if top.classes:  # The hidden units lose the input from the label, so they get its mean.
            layers.append((top.feature_weights, top.hidden_bias + top.label_weights.mean(1, keepdim=True)))
            layers.append((top.label_weights.mT, top.label_bias))
        else:
            layers.append((top.weights, top.hidden_bias))
        for n, (weights, bias) in enumerate(layers):
            self.classifiers[0].weights[n].copy_(weights)
            self.classifiers[0].biases[n].copy_(bias)

    def add_readout(self) -> None:
        """Below the readout is a copy of the only RBM, unless that stays frozen."""
        for net in self.classifiers:
            net.start()
        net = self.classifiers[0]
        net.weights[-1].mul_(0.1)  # A loud readout would wreck the features before it had learned.
        if not self.is_readout_only:
            self.stack.copy_up(net.weights[:1], net.biases[:1])

    def backpropagate(self, batch: Batch) -> Phases:
        x = self.classifier_input(batch.x)
        passes = [net.forward(x, self.dropout if self.config.dropout else None) for net in self.classifiers]
        yield "forward"
        for net, activities in zip(self.classifiers, passes, strict=True):
            losses, grad = self.output.loss(activities.output, batch.target)
            net.backward(activities, mean_loss(losses, grad, batch.weight, x.new_zeros(1)))
        yield "backward"
        for optimizer in self.optimizers:
            optimizer.step()
        yield "update"

    def stages(self) -> Sequence[Stage]:
        # Nothing above can learn until the lowest RBMs have, so a short time budget must not starve them.
        stages = self.stack.stages(self.learn_layer, share=1.5)
        if self.has_top:
            stages += self._generative_stages()
        if self.classifiers:
            stages.append(
                Stage(
                    self.backpropagate,
                    "readout" if self.is_readout_only else "backpropagation",
                    self.batch_size,
                    begin=self.copy_to_classifier if self.has_top else self.add_readout,
                    rows=lambda: repeat_labelled(self.data["train"], self.labelled),
                    monitor=self.monitor,
                )
            )
        return stages

    def _generative_stages(self) -> list[Stage]:
        train = cast(DBNTraining, self.settings.train)
        stage = partial(Stage, batch_size=self.batch_size, monitor=self.monitor)
        objective = "accuracy" if self.top.classes else "squared_error"
        generative_stage = partial(stage, objective=objective, maximize=objective == "accuracy")
        stages = [
            generative_stage(
                self.learn_top,
                "top RBM",
                begin=self.untie,
                rows=lambda: hide_labels(self.stack.rows(len(self.stack.rbms)), self.labelled),
                epochs=train.pretrain_epochs or None,
                rate="train.pretrain_rate",
            )
        ]
        if "up-down" in self.config.fine_tune:
            stages.append(
                generative_stage(
                    self.up_down,
                    "up-down",
                    begin=self.keep_greedy_top,
                    rows=lambda: hide_labels(self.data["train"], self.labelled),
                    epochs=train.up_down_epochs or None,
                    rate="train.up_down_rate",
                    share=0.5,
                    capturable=self.visible.capturable,
                )
            )
        return stages

    def views(self) -> Sequence[Showing]:
        sizes = (self.coding.features, *self.config.hidden)
        return with_step_views(super().views(), *step_views(partial(follow_dbn, self)), sizes, place=2)
