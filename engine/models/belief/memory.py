"""The top two layers of a deep belief net: an RBM over the features below it and, if there are classes, a label."""

from typing import Any

import torch
from torch import Tensor

from reverie.engine.backend.activations import sigmoid
from reverie.engine.backend.linear import linear
from reverie.engine.backend.logistic import log_partition
from reverie.engine.models.base import Model
from reverie.engine.models.rbm.rbm import RBM
from reverie.engine.models.rbm.units import Binary, Mixed, Softmax

_ROWS = 256


class AssociativeMemory(RBM):
    def __init__(self, model: Model[Any], name: str, features: int, hidden: int) -> None:
        self.features, self.classes = features, len(model.coding.classes)
        super().__init__(
            model,
            name,
            Mixed(Binary(features), Softmax(self.classes)) if self.classes else Binary(features),
            Binary(hidden),
        )

    def label_scores(self, features: Tensor) -> Tensor:
        """-F(features, y) for each label y, less a term that they share. So p(y | features) is their softmax."""
        own, by_label = self.weights[:, : self.features], self.weights[:, None, self.features :]
        z = linear(features, own, self.hidden_bias)
        pieces = [log_partition(rows[:, :, None], by_label) for rows in z.split(_ROWS, 1)]
        return torch.cat(pieces, 1) + self.visible_bias[..., self.features :]

    def joined(self, features: Tensor, labels: Tensor | None) -> Tensor:
        """The visible layer. A missing label, -1, is drawn from p(y | features)."""
        if not self.classes:
            return features
        if labels is None or not labels.is_cpu or int(labels.min()) < 0:  # To ask would make a GPU wait.
            guesses = self.random.categorical(self.label_scores(features).softmax(-1))
            labels = guesses if labels is None else labels.where(labels >= 0, guesses)
        one_hot = labels[..., None] == torch.arange(self.classes, device=features.device)
        return torch.cat([features, one_hot.to(features.dtype)], -1)

    def dream(self, start: Tensor, steps: int, temperature: float | None, *, hold_label: bool) -> Tensor:
        """The features after some alternating Gibbs sampling from the visible state `start`."""
        v, labels = start[..., : self.features], start[..., self.features :]
        if not hold_label:
            return self.gibbs(self.up(start), steps, temperature=temperature or 1.0)[0][..., : self.features]
        # A label that is held acts as a bias on the hidden units, which leaves a plain binary machine.
        own, by_label = self.weights.split([self.features, self.classes], 1)
        bias, cold = torch.baddbmm(self.hidden_bias, labels, by_label), 1 / (temperature or 1)
        up, bias, down_bias = own * cold, bias * cold, self.visible_bias[..., : self.features] * cold
        down = up.mT.contiguous()
        for _ in range(steps):
            h = self.random.bernoulli(linear(v, up).add_(bias).sigmoid_())
            v = self.random.bernoulli(linear(h, down, down_bias, sigmoid))
        return v
