"""The deep belief net (Hinton, Osindero and Teh 2006): an RBM on top, and directed layers from there to the data.

It learns in stages: each RBM greedily; the top one, which also sees the labels; up-down, which unties the recognition
weights from the generative ones; and backpropagation, on a copy, so that the net that dreams is left as it was.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import cast

import torch
from torch import Tensor

from reverie.engine.backend.losses import mean_loss
from reverie.engine.errors import InputError
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import PIECE, Figures, Phases, Setup, Showing, Stage, Work, average
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief import dbn_views
from reverie.engine.models.belief.directed import Generative, Recognition, row_shares
from reverie.engine.models.belief.documents import Documents
from reverie.engine.models.belief.labels import has_target, labelled_rows
from reverie.engine.models.belief.memory import AssociativeMemory
from reverie.engine.models.belief.settings import DBNSettings, DBNTraining
from reverie.engine.models.belief.stack import Stack, contrastive_rule, sparse_bias
from reverie.engine.models.dense import DenseNet
from reverie.engine.models.rbm.centring import CentredOptimizer
from reverie.engine.models.rbm.rbm import ContrastiveDivergence, States
from reverie.engine.models.rbm.units import Binary, Gaussian, units_for
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.outputs import output_for
from reverie.engine.models.trivial import mean_of, mean_row
from reverie.engine.optim.optimizer import Optimizer

_LEAST_LABELLED = 0.2
"""Scarce labelled rows are repeated until they are this share of what the top RBM sees."""
_STARTS = 16
_GAIN = 3.0
"""Real values are magnified. An RBM's Gaussian units have noise of 1, under which standardised data would be lost."""


class DeepBeliefNet(SupervisedModel[DBNSettings]):
    schema = DBNSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        encoding, (*lower, top) = self.coding, self.config.hidden
        visible = units_for(encoding)
        self.documents = Documents(self) if encoding.inputs == "counts" else None
        self.gain = self.zeros(encoding.features) + 1
        for part, span in visible.pieces():
            self.gain[span] = _GAIN if isinstance(part, Gaussian) else 1
        self.stack = Stack(self, [visible, *map(Binary, lower)], self.present, ends_in_code=False)
        self.top = AssociativeMemory(self, "top", lower[-1], top)
        optimizer = CentredOptimizer(self.top, contrastive_rule("pretrain_rate"))
        self.top_learner = ContrastiveDivergence(
            self.top, optimizer, self.batch_size, persistent=self.config.persistent
        )
        self.starts = self.keep("starts", self.zeros(_STARTS, self.top.classes or 1, lower[-1]))
        """The features of a few rows of each class, from which dreams set out."""
        self.recognition = Recognition(self, encoding.features, lower)
        self.generative = Generative(self, visible, lower, prior=False)
        self.greedy_top = None
        """The top RBM as it was before up-down, to show what that stage gained."""
        if "up-down" in self.config.fine_tune:
            self.greedy_top = AssociativeMemory(self, "greedy_top", lower[-1], top)
            # The directed nets are not centred, so plain descent can wreck a wide one.
            self.up_down_optimizers = [
                Optimizer(part.parameters, contrastive_rule("up_down_rate", adam=True), "up_down")
                for part in (self.generative, self.recognition)
            ]
            self.top_optimizer = CentredOptimizer(self.top, contrastive_rule("up_down_rate"), "up_down")
        self.nets: list[DenseNet] = []
        """The classifier and, if there is one, its control."""
        if encoding.outputs and "backpropagation" in self.config.fine_tune:
            sizes, neurons = (encoding.features, *lower, top, encoding.outputs), ["logistic"] * (len(lower) + 1)
            names = ["classifier", "control"][: 1 + self.config.control]
            self.nets = [DenseNet(self, name, sizes, [*neurons, "linear"]) for name in names]
            self.optimizers = [Optimizer(net.parameters) for net in self.nets]
            self.output, self.dropout = output_for(encoding), self.live("model.dropout")
        self._stages = self._list_stages()

    def start(self, train: Batch) -> None:
        if self.coding.outputs and not bool(has_target(train).any()):
            raise InputError("No training row has a target. Label more rows, or hold out fewer.")
        if self.documents:
            self.documents.start(train.x)
        self.stack.start(train)

    def present(self, x: Tensor) -> Tensor:
        if self.documents:
            return self.documents.weigh(x)
        return x * self.gain if self.coding.inputs == "real" else x

    def stages(self) -> Sequence[Stage]:
        return self._stages

    def _list_stages(self) -> list[Stage]:
        # Nothing above can learn until the lowest RBMs have, so a short time budget must not starve them.
        train, greedy = cast(DBNTraining, self.settings.train), self.stack.stages(share=1.5)
        goal = "accuracy" if self.top.classes else "squared_error"
        common = Stage(
            self.learn_top,
            batch_size=self.batch_size,
            monitor=self.monitor,
            objective=goal,
            maximize=goal == "accuracy",
        )
        top = dataclasses.replace(
            common,
            name="top RBM",
            rate="train.pretrain_rate",
            epochs=train.pretrain_epochs or None,
            rows=self._top_rows,
            begin=self.untie,
        )
        up_down = dataclasses.replace(
            common,
            step=self.up_down,
            name="up-down",
            rate="train.up_down_rate",
            epochs=train.up_down_epochs or None,
            rows=self._mixed_rows,
            begin=self.keep_greedy_top,
            share=0.5,
            capturable=self.generative.visible.units.capturable,
        )
        backpropagation = dataclasses.replace(
            common,
            step=self.backpropagate,
            name="backpropagation",
            rows=self._repeated_labelled_rows,
            begin=self.copy_to_classifier,
            objective="loss",
            maximize=False,
        )
        return [*greedy, top, *[up_down] * ("up-down" in self.config.fine_tune), *[backpropagation] * bool(self.nets)]

    # The top RBM.

    def untie(self) -> None:
        """The lower RBMs become two directed nets, and the top RBM starts from what they make of the data."""
        self.stack.copy_up(self.recognition.weights, self.recognition.biases)
        self.stack.copy_down(self.generative.weights, self.generative.biases)
        train = self.data["train"]
        states, _ = self.recognition.ascend(self.present(train.spread(256).x[None])[:, None])
        self.generative.visible.fit_variance(states[0], self.generative.input(0, states[1]))
        seen = self.stack.rows(len(self.stack.machines)).spread(PIECE).x
        visible = torch.cat([seen, seen.new_ones(len(seen), self.top.classes)], 1)
        self.top.start(visible, 0.5 / math.sqrt(self.top.features), sparse_bias(len(self.top.hidden)))
        self.top_learner.start(visible)
        for label in range(self.starts.shape[1]):
            rows = self.labelled[train.target[self.labelled] == label] if self.top.classes else ()
            found = self.encode(train.x[rows[:_STARTS]]) if len(rows) else seen[:: 1 + len(seen) // _STARTS]
            self.starts[:, label] = found[torch.arange(_STARTS, device=self.device) % len(found)]

    def learn_top(self, batch: Batch) -> Phases:
        visible = Batch(self.top.joined(self.random.bernoulli(batch.x), batch.y), weight=batch.weight)
        return self.top_learner.step(visible, self.config.cd_steps)

    # Fine-tuning.

    def keep_greedy_top(self) -> None:
        assert self.greedy_top
        self.greedy_top.parameters.flat.copy_(self.top.parameters.flat)

    def up_down(self, batch: Batch) -> Phases:
        """Wake-sleep in which the dream starts from the data's own explanation, a few Gibbs steps of the top RBM on."""
        top, generative, recognition = self.top, self.generative, self.recognition
        x, shares = self.present(batch.x)[:, None], row_shares(batch.x, batch.weight)
        awake, _ = recognition.ascend(x)
        generative.learn(awake, generative.inputs(awake), shares, None if batch.known is None else batch.known[:, None])
        yield "up"
        v = top.joined(awake[-1][:, 0], batch.y)
        h = top.up(v)
        v_model, h_model = top.gibbs(h, self.config.cd_steps)
        grad = top.centre(top.grad(States.of(v, h, batch.weight), States.of(v_model, h_model, batch.weight)), h)
        yield "top RBM"
        z, hidden = generative.descend(v_model[:, None, :, : top.features])
        # Data in shades of grey are probabilities, so their dreams are too.
        asleep = [z.sigmoid_() if self.coding.inputs == "unit" else generative.visible.draw(z, x, self.random), *hidden]
        recognition.learn(asleep, recognition.inputs(asleep), shares)
        yield "down"
        self.top_optimizer.step(grad)
        for optimizer in self.up_down_optimizers:
            optimizer.step()
        yield "update"

    def copy_to_classifier(self) -> None:
        """The recognition weights, then the top RBM's, then those from its hidden units to the labels."""
        for net in self.nets:
            net.start()
        net, top, recognition = self.nets[0], self.top, self.recognition
        own, of_labels = top.weights[:, : top.features], top.weights[:, top.features :]
        weights, biases = [*recognition.weights, own], [*recognition.biases, top.hidden_bias]
        if top.classes:
            weights.append(of_labels.mT)
            biases[-1:] = [top.hidden_bias + of_labels.mean(1, keepdim=True), top.visible_bias[..., top.features :]]
        for copies, values in ((net.weights, weights), (net.biases, biases)):
            for copy, value in zip(copies, values, strict=False):
                copy.copy_(value)

    def backpropagate(self, batch: Batch) -> Phases:
        x = self.present(batch.x)
        passes = [net.forward(x, self.dropout if self.config.dropout else None) for net in self.nets]
        yield "forward"
        for net, done in zip(self.nets, passes, strict=True):
            net.backward(done, mean_loss(*self.output.loss(done.output, batch.target), batch.weight, x.new_zeros(1)))
        yield "backward"
        for optimizer in self.optimizers:
            optimizer.step()
        yield "update"

    # What each stage learns from.

    @cached_property
    def labelled(self) -> Tensor:
        return labelled_rows(self.data["train"], self.config.labels, self.settings.data.seed)

    @cached_property
    def complete(self) -> bool:
        return len(self.labelled) == self.rows

    def shown_cases(self) -> Batch:
        return self.data["train"][self.labelled[:: 1 + len(self.labelled) // 200]]

    def _mixed_rows(self, rows: Batch | None = None) -> Batch:
        rows = rows or self.data["train"]
        if self.complete or not self.top.classes:
            return rows
        labels = torch.full_like(rows.target, -1).index_put_((self.labelled,), rows.target[self.labelled])
        again = self.labelled.repeat(int(_LEAST_LABELLED * len(rows) / max(1, len(self.labelled))))
        return dataclasses.replace(rows, y=labels)[torch.cat([torch.arange(len(rows), device=self.device), again])]

    def _top_rows(self) -> Batch:
        return self._mixed_rows(self.stack.rows(len(self.stack.machines)))

    def _repeated_labelled_rows(self) -> Batch:
        """An epoch keeps its length, however few the labels."""
        train = self.data["train"]
        return train if self.complete else train[self.labelled.repeat(self.rows // len(self.labelled))]

    # Measures.

    @property
    def untied(self) -> bool:
        return self.stage >= len(self.stack.machines)

    @property
    def classifying(self) -> bool:
        return bool(self.nets) and self.stage == len(self._stages) - 1

    @property
    def can_predict(self) -> bool:
        return self.classifying or (self.untied and bool(self.top.classes))

    def measure(self, batch: Batch) -> Figures:
        x = self.present(batch.x[None])
        redrawn = self.generative.visible.mean(self._input_from(self.encode(batch.x)), x[:, None])[:, 0]
        return {"squared_error": self._squared_error(redrawn.sub_(x), batch.known)}

    def mean_row_figure(self, train: Batch, part: Batch) -> Tensor:
        mean = mean_row(train, self.present)
        return mean_of(lambda rows: self._squared_error(mean - self.present(rows.x[None]), rows.known), part)

    def _squared_error(self, misses: Tensor, known: Tensor | None) -> Tensor:
        misses.div_(self.gain)
        return (misses if known is None else misses * known).square_().sum(-1)

    def measure_answers(self, batch: Batch) -> Figures:
        figures = self.measure_prediction(self.predict(batch.x), batch.target)
        if self.classifying and self.config.control:
            control = self.main_metric(self.answer(self.nets[1], batch.x), batch.target)
            figures |= {f"{name}_without_pretraining": rows for name, rows in control.items()}
        return figures

    def measure_earlier_stages(self, batch: Batch) -> Figures:
        """The accuracy of the label with the lowest free energy, as each earlier stage left the net."""
        x, depth, scores = batch.x[None], len(self.stack.machines), {}
        if self.stage > depth:
            scores["greedy"] = (self.greedy_top or self.top).label_scores(self.stack.up(x, depth)[-1])
        if self.stage > depth + 1:
            scores["up_down"] = self.top.label_scores(self.encode(batch.x)[None])
        return {f"accuracy_{name}": self.main_metric(z[0], batch.target)["accuracy"] for name, z in scores.items()}

    def monitor(self) -> Figures:
        if not self.can_predict:
            return self.stack.monitor()
        rows = self.shown_cases()
        return _rooted({name: values.mean(-1) for name, values in self.measure_answers(rows).items()})

    def evaluate(self, parts: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results: dict[str, Figures] = {}
        for name, part in parts.items():
            figures = (yield from average(self.measure, part, 512)) if final or not self.classifying else {}
            if self.can_predict and bool((rows := has_target(part)).any()):
                judged = part if bool(rows.all()) else part[rows]
                figures |= yield from average(self.measure_answers, judged, 512)
                if final and self.top.classes and name != "train":
                    figures |= yield from average(self.measure_earlier_stages, judged, 512)
            results[name] = _rooted(figures)
        return results

    def remarks(self) -> Sequence[str]:
        if self.coding.outputs and self.data and not self.complete:
            return [f"It learned from the targets of {len(self.labelled):,} of the {self.rows:,} training rows."]
        return ()

    # Abilities.

    def predict(self, x: Tensor) -> Prediction:
        """By backpropagation's net if there is one; otherwise, the label with the lowest free energy is likeliest."""
        if not self.coding.outputs:
            raise InputError("This run was trained without a target, so it has nothing to predict.")
        if not self.can_predict:
            raise InputError("This run cannot predict: it has not been through a stage that learns from the target.")
        if self.classifying:
            return Prediction(self.answer(self.nets[0], x))
        return Prediction(self.top.label_scores(self.encode(x)[None])[0].softmax(-1))

    def layers(self, x: Tensor) -> list[Tensor]:
        """The chances of each layer below the top."""
        if not self.untied:
            return [h[0] for h in self.stack.up(x[None], self.stack.depth)[1:]]
        return [h[0, 0] for h in self.recognition.means(self.present(x[None])[:, None])]

    def encode(self, x: Tensor) -> Tensor:
        """The features that the top RBM sees."""
        return self.layers(x)[-1]

    def decode(self, codes: Tensor) -> Tensor:
        return self.rows_from(self._input_from(codes))

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        return {f"layer {number}": h for number, h in enumerate(self.layers(x), 1)}

    def sample(self, count: int, steps: int = 200, temperature: float = 1.0, label: int | None = None) -> Tensor:
        """Gibbs sampling in the top RBM, holding the label if there is one, and then one pass down."""
        if not self.untied:
            raise InputError("This run cannot sample: it has not reached its top RBM.")
        if not 0 < temperature < math.inf:
            raise InputError(f"The temperature must be above 0; got {temperature:g}.")
        if steps < 1:
            raise InputError(f"The Gibbs steps before a sample must be at least 1; got {steps}.")
        labels = None if label is None else torch.full((count,), label, device=self.device)
        z = self.dream(count, steps, labels, None if temperature == 1 else min(max(temperature, 1e-12), 1e12))
        if self.coding.inputs == "unit":
            return self.rows_from(z)
        if self.documents:
            return self.generative.visible.units.draw(self.rows_from(z)[None], self.random)[0]
        return self.generative.visible.draw(z, z, self.random)[0, 0] / self.gain

    def dream(self, count: int, steps: int, labels: Tensor | None, temperature: float | None = None) -> Tensor:
        """The total input to the data."""
        pick = self.random.integers
        classes = pick(self.starts.shape[1], count) if labels is None else labels
        start = self.top.joined(self.starts[pick(_STARTS, count), classes][None], classes[None])
        return self.generative.descend(
            self.top.dream(start, steps, temperature, hold_label=labels is not None)[:, None]
        )[0]

    def export(self) -> dict[str, Tensor]:
        kept = ("top", "generative", "recognition", *["classifier"] * self.classifying) if self.untied else ("rbm",)
        weights = {name: value for name, value in super().export().items() if name.startswith(kept)}
        return weights | ({"rarity": self.documents.rarity.flatten()} if self.documents else {"gain": self.gain})

    def views(self) -> Sequence[Showing]:
        return dbn_views.views(self)

    def answer(self, net: DenseNet, x: Tensor) -> Tensor:
        return self.output.answer(net(self.present(x[None]))[0])

    def _input_from(self, codes: Tensor) -> Tensor:
        """The total input to the data, when chances are passed down."""
        if not self.untied:
            return self.stack.input_below(codes[None])[:, None]
        h = codes[None, None]
        for layer in range(len(self.generative.weights) - 1, 0, -1):
            h = self.generative.probabilities(layer, h)
        return self.generative.input(0, h)

    def rows_from(self, z: Tensor) -> Tensor:
        mean = self.generative.visible.units.mean(z[:, 0])
        return (self.documents.counts(mean) if self.documents else mean / self.gain)[0]


def _rooted(figures: Figures) -> Figures:
    return {name: value.sqrt() if name.startswith("rmse") else value for name, value in figures.items()}
