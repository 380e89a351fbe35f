"""What the Bayesian nets share: the prior, the noise model, and predictions averaged over the posterior."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import TypeVar

import torch
from torch import Tensor

from reverie.engine.errors import InputError
from reverie.engine.intervals import Z95
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Setup
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.flat_nets import FlatNets
from reverie.engine.models.supervised.outputs import output_for
from reverie.engine.models.supervised.settings import BayesSettings
from reverie.engine.optim.parameters import is_bias, pack

S = TypeVar("S", bound=BayesSettings)
NOISE_SHAPE, NOISE_RATE = 1.0, 0.01
"""An inferred noise's precision has this Gamma prior: it is worth two cases, each off by a tenth of the spread."""


@dataclass(frozen=True)
class Posterior:
    weights: Tensor
    """[nets, count]"""
    shares: Tensor
    """[nets], adding up to 1."""
    noise: Tensor
    """The mean variance of the noise on a coded target."""


class Bayesian(SupervisedModel[S]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        config, encoding = self.config, self.coding
        self.output = output_for(encoding, "logistic" if len(encoding.classes) == 2 else "auto")
        self.nets = FlatNets(self.random, (encoding.features, *config.hidden, self.output.units), config.neuron)
        if config.noise and (encoding.classes or encoding.outputs > 1):
            raise InputError("model.noise is the deviation of a single real target. Leave it at 0 for this data.")
        self.known_noise = (config.noise / float(encoding.target_scale[0])) ** 2
        """The variance of the noise on a coded target, or 0 if it is to be inferred."""
        self.infers_noise = not encoding.classes and not config.noise
        self.prior = pack(
            {
                key: self.zeros(1, *shape) + config.prior / math.sqrt(1 if is_bias(key) else shape[0])
                for key, shape in self.nets.layout.items()
            }
        )[0]
        """Each weight's deviation. Dividing by the fan-in keeps the prior over functions the same for any width."""

    @abstractmethod
    def posterior(self) -> Posterior: ...

    def predict(self, x: Tensor) -> Prediction:
        return self.average(self.posterior(), x)

    def average(self, posterior: Posterior, x: Tensor) -> Prediction:
        """p(y | x, D) = Σ p(w | D) p(y | x, w). An interval's variance is the answers' plus the noise's."""
        mean, square = (self.zeros(len(x), self.coding.outputs, dtype=torch.float64) for _ in range(2))
        for some, z in self.nets.outputs(posterior.weights, x):
            answers, shares = self.output.answer(z).double(), posterior.shares[some].double()
            mean += torch.tensordot(shares, answers, 1)
            square += torch.tensordot(shares, answers.square_(), 1)
        if self.coding.classes:
            return Prediction(mean.to(self.dtype))
        margin = Z95 * ((square - mean.square()).clamp(min=0) + posterior.noise).sqrt()
        return Prediction(mean.to(self.dtype), (mean - margin).to(self.dtype), (mean + margin).to(self.dtype))

    def measure_prediction(self, found: Prediction, target: Tensor) -> Figures:
        """Coverage is the share of targets that lie within their 95% interval."""
        figures = super().measure_prediction(found, target)
        if found.lower is not None and found.upper is not None:
            figures["coverage"] = ((found.lower <= target) & (target <= found.upper)).to(self.dtype).mean(1)
        return figures
