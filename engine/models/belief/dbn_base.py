"""What a deep belief net measures and answers, at whatever stage it has reached. Its equations are in dbn.py."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Setup, Showing, Work, average
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.dbn_views import dbn_views
from reverie.engine.models.belief.directed import GenerativeNet, RecognitionNet
from reverie.engine.models.belief.documents import Documents
from reverie.engine.models.belief.labels import has_target, labelled_rows
from reverie.engine.models.belief.settings import DBNSettings
from reverie.engine.models.belief.stack import RBMStack
from reverie.engine.models.belief.visible import gaussian_mask
from reverie.engine.models.dense import DenseNet
from reverie.engine.models.rbm.units import units_for
from reverie.engine.models.sampling import check_sampling
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.outputs import Output, output_for
from reverie.engine.models.trivial import mean_of, mean_row

if TYPE_CHECKING:
    from reverie.engine.models.belief.dbn import AssociativeMemory

_STARTS = 16
_GAIN = 3.0
"""Real values are magnified. An RBM's Gaussian units have noise of 1, under which standardised data would be lost."""


class DBNBase(SupervisedModel[DBNSettings]):
    schema = DBNSettings
    stack: RBMStack
    top: AssociativeMemory
    recognition: RecognitionNet
    generative: GenerativeNet
    """These three exist only if it `has_top`."""
    greedy_top: AssociativeMemory | None = None
    """The top RBM as it was before up-down, to show what that stage gained."""
    classifiers: Sequence[DenseNet] = ()
    """The pretrained one and, if there is one, its control."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.visible = units_for(self.coding)
        self.documents = Documents(self) if self.coding.inputs == "counts" else None
        self.gain = self.zeros(0).new_tensor([_GAIN if is_real else 1 for is_real in gaussian_mask(self.visible)])
        self.has_top = len(self.config.hidden) > 1
        self.is_readout_only = not self.has_top and "backpropagation" not in self.config.fine_tune
        """The classifier is then a readout of the frozen RBM."""
        if self.has_top:  # Dreams set out from the features of a few rows of each class.
            classes = len(self.coding.classes) or 1
            self.starts = self.keep("starts", self.zeros(_STARTS, classes, self.config.hidden[-2]))

    def start(self, train: Batch) -> None:
        if self.coding.outputs and not has_target(train).any():
            raise InputError("No training row has a target. Label more rows, or hold out fewer.")
        if self.documents:
            self.documents.start(train.x)
        self.stack.start()

    def choose_dream_starts(self, features: Tensor) -> None:
        """A class with no labelled rows starts from these `features` of any rows."""
        train = self.data["train"]
        for label in range(self.starts.shape[1]):
            rows = self.labelled[train.target[self.labelled] == label] if self.top.classes else ()
            found = self.encode(train.x[rows[:_STARTS]]) if len(rows) else features[:: 1 + len(features) // _STARTS]
            self.starts[:, label] = found[torch.arange(_STARTS, device=self.device) % len(found)]

    def keep_greedy_top(self) -> None:
        assert self.greedy_top
        self.greedy_top.parameters.flat.copy_(self.top.parameters.flat)

    def present(self, x: Tensor) -> Tensor:
        """Rows [R, rows, features] as states of the visible layer."""
        if self.documents:
            return self.documents.weigh(x)
        return x * self.gain if self.coding.inputs == "real" else x

    @cached_property
    def output(self) -> Output:
        return output_for(self.coding)

    @cached_property
    def labelled(self) -> Tensor:
        return labelled_rows(self.data["train"], self.config.labels, self.settings.data.seed)

    @property
    def is_untied(self) -> bool:
        return self.has_top and self.stage >= len(self.stack.rbms)

    @property
    def is_classifying(self) -> bool:
        if not self.has_top:
            return self.stage > 0
        return self.stage > len(self.stack.rbms) + (1 if self.greedy_top else 0)

    @property
    def can_predict(self) -> bool:
        return self.is_classifying or (self.is_untied and self.top.classes > 0)

    # Metrics.

    def measure(self, batch: Batch) -> Figures:
        x = self.present(batch.x[None])
        z = self._input_to_data(self.encode(batch.x))
        redrawn = self.visible.times_length(self.visible.mean(z[:, 0]), x)
        return {"squared_error": self._squared_error(redrawn - x, batch.known)}

    def mean_row_metric(self, train: Batch, split: Batch) -> Tensor:
        mean = mean_row(train, self.present)
        return mean_of(lambda rows: self._squared_error(mean - self.present(rows.x[None]), rows.known), split)

    def _squared_error(self, errors: Tensor, known: Tensor | None) -> Tensor:
        errors.div_(self.gain)
        return (errors if known is None else errors * known).square_().sum(-1)

    def _measure_predictions(self, batch: Batch) -> Figures:
        metrics = self.measure_prediction(self.predict(batch.x), batch.target)
        if self.is_classifying and self.config.control:
            control = self.main_metric(self.classify(self.classifiers[1], batch.x), batch.target)
            metrics |= {f"{name}_without_pretraining": rows for name, rows in control.items()}
        return metrics

    def _measure_earlier_stages(self, batch: Batch) -> Figures:
        """The accuracy of the label with the lowest free energy, as each earlier stage left the net."""
        scores = {}
        if self.stage > len(self.stack.rbms):
            scores["greedy"] = (self.greedy_top or self.top).label_scores(self.stack.up(batch.x[None])[-1])
        if self.greedy_top and self.is_classifying:
            scores["up_down"] = self.top.label_scores(self.encode(batch.x)[None])
        return {f"accuracy_{name}": self.main_metric(z[0], batch.target)["accuracy"] for name, z in scores.items()}

    def monitor(self) -> Figures:
        if not self.can_predict:
            return self.stack.monitor()
        return _with_rmse({name: rows.mean(-1) for name, rows in self._measure_predictions(self.shown_cases()).items()})

    def shown_cases(self) -> Batch:
        return self.data["train"][self.labelled[:: 1 + len(self.labelled) // 200]]

    def evaluate(self, splits: Mapping[str, Batch], final: bool) -> Work[dict[str, Figures]]:
        results = {}
        for name, split in splits.items():
            metrics: Figures = {}
            if final or not self.is_classifying:
                metrics |= yield from average(self.measure, split, 512)
            rows = has_target(split)
            if self.can_predict and rows.any():
                labelled = split if rows.all() else split[rows]
                metrics |= yield from average(self._measure_predictions, labelled, 512)
                if final and self.has_top and self.top.classes and name != "train":
                    metrics |= yield from average(self._measure_earlier_stages, labelled, 512)
            results[name] = _with_rmse(metrics)
        return results

    def remarks(self) -> Sequence[str]:
        if self.coding.outputs and self.data and len(self.labelled) < self.rows:
            return [f"It learned from the targets of {len(self.labelled):,} of the {self.rows:,} training rows."]
        return ()

    # Answers.

    def predict(self, x: Tensor) -> Prediction:
        if not self.coding.outputs:
            raise InputError("This run was trained without a target, so it has nothing to predict.")
        if not self.can_predict:
            raise InputError("This run cannot predict: it has not been through a stage that learns from the target.")
        if self.is_classifying:
            return Prediction(self.classify(self.classifiers[0], x))
        return Prediction(self.top.label_scores(self.encode(x)[None])[0].softmax(-1))

    def classify(self, net: DenseNet, x: Tensor) -> Tensor:
        return self.output.answer(net(self.classifier_input(x[None]))[0])

    def classifier_input(self, x: Tensor) -> Tensor:
        return self.stack.up(x)[0] if self.is_readout_only else self.present(x)

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        if self.is_untied:
            layers = [h[0, 0] for h in self.recognition.means(self.present(x[None])[:, None])]
        else:
            layers = [h[0] for h in self.stack.up(x[None])]
        return {f"layer {number}": h for number, h in enumerate(layers, 1)}

    def encode(self, x: Tensor) -> Tensor:
        """The features that the top RBM sees, or those of the only RBM."""
        return list(self.activities(x).values())[-1]

    def decode(self, codes: Tensor) -> Tensor:
        return self.mean_rows(self._input_to_data(codes))

    def sample(self, count: int, steps: int = 200, temperature: float = 1.0, label: int | None = None) -> Tensor:
        if not self.has_top and label is not None:
            raise InputError("A dbn of one layer learns its RBM without labels, so it cannot sample a given one.")
        if self.has_top and not self.is_untied:
            raise InputError("This run cannot sample: it has not reached its top RBM.")
        labels = None if label is None else torch.full((1,), label, device=self.device)
        z = self.dream(count, steps, labels, check_sampling(steps, temperature))
        if self.coding.inputs == "unit":
            return self.mean_rows(z)
        if self.documents:
            return self.visible.draw(self.mean_rows(z)[None], self.random)[0]
        if not self.has_top:
            return self.visible.draw(self.visible.mean(z[:, 0]), self.random)[0] / self.gain
        return self.generative.visible.draw(z, z, self.random)[0, 0] / self.gain

    @abstractmethod
    def dream(self, count: int, steps: int, labels: Tensor | None, temperature: float = 1.0) -> Tensor: ...

    def mean_rows(self, z: Tensor) -> Tensor:
        mean = self.visible.mean(z[:, 0])
        return (self.documents.counts(mean) if self.documents else mean / self.gain)[0]

    def _input_to_data(self, codes: Tensor) -> Tensor:
        """The total input to the data, when probabilities are passed down."""
        if not self.is_untied:
            return self.stack.input_to_data(codes[None])[:, None]
        h = codes[None, None]
        for layer in reversed(range(1, len(self.generative.weights))):
            h = self.generative.input(layer, h).sigmoid_()
        return self.generative.input(0, h)

    def export(self) -> dict[str, Tensor]:
        wanted = ["top", "generative", "recognition"] if self.is_untied else ["rbm"]
        if self.is_classifying:
            wanted.append("classifier")
        weights = {name: value for name, value in super().export().items() if name.startswith(tuple(wanted))}
        return weights | ({"rarity": self.documents.rarity.flatten()} if self.documents else {"gain": self.gain})

    def views(self) -> Sequence[Showing]:
        return dbn_views(self)


def _with_rmse(means: Figures) -> Figures:
    return {name: value.sqrt() if name.startswith("rmse") else value for name, value in means.items()}
