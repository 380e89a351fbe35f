"""What the Bayesian nets share (lectures 9 and 10).

prior         p(w) ∝ exp(−½ Σ w² / σ²)
likelihood    p(D | w) ∝ exp(−β E)              E is the summed loss, and β the noise's precision, or 1 for classes
prediction    p(y | x, D) = Σ p(w | D) p(y | x, w)
"""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.intervals import Z95
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Setup
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.flat_nets import FlatNets
from reverie.engine.models.supervised.outputs import output_for
from reverie.engine.models.supervised.settings import BayesSettings
from reverie.engine.optim.parameters import is_bias, pack

S = TypeVar("S", bound=BayesSettings)
NOISE_SHAPE, NOISE_RATE = 1.0, 0.01
"""The Gamma prior on an inferred β. It is worth two cases, each off by a tenth of the targets' standard deviation."""


@dataclass(frozen=True)
class Posterior:
    weights: Tensor
    """[nets, count]"""
    probabilities: Tensor
    """[nets]"""
    noise: Tensor
    """The mean variance of the noise on an encoded target."""


class BayesianNet(SupervisedModel[S]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, encoding = self.config, self.coding
        if config.noise and (encoding.classes or encoding.outputs > 1):
            raise InputError(
                "model.noise is the standard deviation of a single real target. Leave it at 0 for this data."
            )
        self.output = output_for(encoding, "logistic" if len(encoding.classes) == 2 else "auto")
        self.nets = FlatNets(self.random, (encoding.features, *config.hidden, self.output.units), config.neuron)
        self.known_noise = (config.noise / float(encoding.target_scale[0])) ** 2
        """The variance of the noise on an encoded target, or 0 if it is to be inferred."""
        self.infers_noise = not encoding.classes and not config.noise
        stds = {}
        for key, shape in self.nets.layout.items():
            # Dividing by the fan-in keeps the prior over functions the same for any width.
            fan_in = 1 if is_bias(key) else shape[0]
            stds[key] = self.zeros(1, *shape) + config.prior / math.sqrt(fan_in)
        self.prior_std = pack(stds)[0]

    def loss(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Each case's share of E [nets, rows], and its gradient in z."""
        return self.output.loss(z, target)

    @abstractmethod
    def posterior(self) -> Posterior: ...

    def predict(self, x: Tensor) -> Prediction:
        """An interval's variance is that of the nets' answers plus that of the noise."""
        posterior = self.posterior()
        mean = self.zeros(self.coding.outputs, dtype=torch.float64)
        mean_square = torch.zeros_like(mean)
        for some, z in self.nets.outputs(posterior.weights, x):
            y, p = self.output.answer(z).double(), posterior.probabilities[some].double()
            mean = mean + torch.tensordot(p, y, 1)
            mean_square = mean_square + torch.tensordot(p, y.square(), 1)
        if self.coding.classes:
            return Prediction(mean.to(self.dtype))
        margin = Z95 * ((mean_square - mean.square()).clamp(min=0) + posterior.noise).sqrt()
        return Prediction(mean.to(self.dtype), (mean - margin).to(self.dtype), (mean + margin).to(self.dtype))
