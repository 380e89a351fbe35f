"""Learning by backpropagation (Rumelhart, Hinton and Williams 1986), for any net and any optimiser."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from operator import itemgetter
from typing import Any, Protocol, TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend import regularisers
from reverie.engine.backend.losses import mean_loss
from reverie.engine.data.values import Labels, spell
from reverie.engine.errors import unknown
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Phases, Setup, Showing, Stage, Work, finish
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.showing import histogram
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.outputs import Output, output_for
from reverie.engine.models.supervised.settings import NOISES, NetworkSettings
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.optim.full_batch import FullBatch, Product
from reverie.engine.optim.hessian_free import METHODS
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Parameters, is_bias
from reverie.engine.settings import Settings
from reverie.engine.settings.gradient import OptimizerSettings
from reverie.engine.views import Bars

S = TypeVar("S", bound=NetworkSettings)
_CURVATURE_ROWS = 1000


class Net(Protocol):
    """As `DenseNet`. A forward pass leaves whatever its backward pass needs, with an `output`."""

    parameters: Parameters

    def start(self) -> None: ...
    def forward(self, x: Tensor, dropout: Tensor | None = None, noise: Tensor | None = None) -> Any: ...
    def backward(self, done: Any, grad: Tensor) -> object: ...
    def tangent(self, done: Any, direction: Mapping[str, Tensor]) -> Tensor: ...
    def __call__(self, x: Tensor) -> Tensor: ...


class Network(SupervisedModel[S]):
    stackable = True

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.output: Output = output_for(self.coding, self.config.output, self.config.loss)
        self.net = self.build()
        method = METHODS.get(self.train.optimizer)
        self.optimizer = (method or Optimizer)(self.net.parameters)
        self.loss = self.keep("loss", self.zeros(self.replicas))
        self.class_weights: Tensor | None = None
        if self.config.balance or self.config.class_weights:
            self.class_weights = self.keep("class_weights", self.zeros(self.replicas, self.coding.outputs))
        self._rates = {name: self.live(f"model.{name}") for name in NOISES}

    @abstractmethod
    def build(self) -> Net:
        """A net that ends in `self.output.units` linear units."""

    def configure(self, settings: Sequence[Settings]) -> None:
        super().configure(settings)
        self.train = cast(OptimizerSettings, self.settings.train)
        self._noises = {name for name in NOISES if any(getattr(each.model, name) for each in settings)}

    def start(self, train: Batch) -> None:
        self.net.start()
        if self.class_weights is not None:
            self.class_weights.copy_(self._weigh_classes(train))

    def stages(self) -> Sequence[Stage]:
        searches = isinstance(self.optimizer, FullBatch)
        return [
            Stage(
                self.search if searches else self.learn,
                batch_size=self.batch_size if self.train.uses_batches else 0,
                tallies={"loss": self.loss},
                monitor=self.monitor,
                done=self.optimizer.done if isinstance(self.optimizer, FullBatch) else None,
                capturable=not searches,
            )
        ]

    def learn(self, batch: Batch) -> Phases:
        """One step of an update rule."""
        true = self._jitter_weights()
        yield from self._gradient(batch, self.loss)
        if true is not None:  # The gradient was measured at jittered weights, and is applied to the true ones.
            self.net.parameters.flat.copy_(true)
        cast(Optimizer, self.optimizer).step()
        yield "update"

    def search(self, batch: Batch) -> Phases:
        """One step of a full-batch method."""
        optimizer = cast(FullBatch, self.optimizer)
        yield from optimizer.step(lambda: self._gradient(batch), lambda: self._curvature(batch))
        self.loss += optimizer.loss[:, 0]

    def noise(self, name: str) -> Tensor | None:
        """A regulariser's setting [R, 1, 1], if any replica uses it."""
        return self._rates[name] if name in self._noises else None

    def disturb(self, x: Tensor) -> Tensor:
        """The input as the net sees it while learning."""
        if (deviation := self.noise("input_noise")) is not None:
            x = regularisers.add_noise(x, deviation, self.random)
        if (probability := self.noise("input_dropout")) is not None:
            x = regularisers.dropout(x, probability, self.random)[0]
        return x

    def _gradient(self, batch: Batch, total: Tensor | None = None) -> Work[Tensor]:
        """Fill the gradient of the mean loss, and return `total` with that loss added. Many rows go in pieces."""
        rows, total = batch.x.shape[1], self.zeros(self.replicas) if total is None else total
        if rows > self.piece:
            gradient = self.net.parameters.flat_grad
            so_far = torch.zeros_like(gradient)
            for start in range(0, rows, self.piece):
                piece = batch.map(itemgetter((slice(None), slice(start, start + self.piece))))
                share = piece.x.shape[1] / rows
                total.add_((yield from self._gradient(piece)), alpha=share)
                so_far.add_(gradient, alpha=share)
            gradient.copy_(so_far)
            return total
        done = self.net.forward(self.disturb(batch.x), self.noise("dropout"), self.noise("activity_noise"))
        grad = mean_loss(*self.output.loss(done.output, batch.target), self._weights_of(batch), total)
        yield "forward"
        self.net.backward(done, grad)
        yield "backward"
        return total

    def _curvature(self, batch: Batch) -> Product:
        """G v = Jᵀ H J v, where J is the Jacobian of the outputs' z and H is the curvature of the loss in z."""
        most = min(_CURVATURE_ROWS, self.piece)
        if batch.x.shape[1] > most:
            replica = torch.arange(self.replicas, device=self.device)[:, None]
            rows = self.random.permutation(batch.x.shape[1])[:, :most]
            batch = batch.map(lambda tensor: tensor[replica, rows])
        done, weight = self.net.forward(batch.x), self._weights_of(batch)
        share = (1 if weight is None else weight[..., None]) / batch.x.shape[1]

        def product(direction: Mapping[str, Tensor], damping: Tensor) -> None:
            dz = self.net.tangent(done, direction)
            self.net.backward(done, self.output.curvature(done.output, batch.target, dz) * share)

        return product

    def _jitter_weights(self) -> Tensor | None:
        """Add any weight noise, and then return the weights as they were."""
        parameters, deviation = self.net.parameters, self.noise("weight_noise")
        if deviation is None:
            return None
        true = parameters.flat.clone()
        for key, weights in parameters.values.items():
            if not is_bias(key):
                weights.flatten(2).copy_(regularisers.add_noise(weights.flatten(2), deviation, self.random))
        return true

    def _weights_of(self, batch: Batch) -> Tensor | None:
        """Each row's own weight times that of its class."""
        if self.class_weights is None:
            return batch.weight
        of_class = self.class_weights.gather(1, batch.target)
        return of_class if batch.weight is None else of_class * batch.weight

    def _weigh_classes(self, train: Batch) -> Tensor:
        """Scaled to average 1 over the training rows, so that the same rate still suits."""
        counts = torch.bincount(train.target, train.weight, self.coding.outputs).to(self.dtype)
        weights = torch.where(counts > 0, 1 / counts, 0) if self.config.balance else torch.ones_like(counts)
        given = self.config.class_weights
        places = Labels(np.arange(len(given)), list(given), "auto").among(list(map(spell, self.coding.classes)))
        for place, (label, weight) in zip(places.tolist(), given.items(), strict=True):
            if place < 0:
                raise unknown("class in model.class_weights:", label, map(str, self.coding.classes))
            weights[place] *= weight
        return weights * counts.sum() / (weights * counts).sum()

    def measure(self, batch: Batch) -> Figures:
        z, target = self.net(self.replicate(batch.x)), self.replicate(batch.target)
        losses = self.output.loss(z, target)[0]
        if self.class_weights is not None:
            losses *= self.class_weights.gather(1, target)
        return {"loss": losses} | self.main_metric(self.output.answer(z), target)

    def monitor(self) -> Figures:
        return {}

    def predict(self, x: Tensor) -> Prediction:
        pieces = [self.output.answer(self.net(self.replicate(rows))[0]) for rows in x.split(self.piece)]
        return Prediction(torch.cat(pieces))

    def own_views(self, gallery: PredictionViews) -> Sequence[Showing]:
        layers = {_label(key): w[0] for key, w in self.net.parameters.values.items() if not is_bias(key)}
        return [
            Showing("weights", lambda: histogram(layers), "weights"),
            Showing("gradients", self._gradient_sizes, "weights", "The typical size of the gradient in each layer."),
        ]

    def _gradient_sizes(self) -> Bars:
        parameters = self.net.parameters
        pending = parameters.flat_grad.clone()  # A paused step may have yet to apply it.
        finish(self._gradient(self.data["train"].spread(64).map(self.replicate)))
        sizes = {_label(key): g[0].square().mean().sqrt() for key, g in parameters.grad.items() if not is_bias(key)}
        parameters.flat_grad.copy_(pending)
        return Bars(tuple(sizes), to_array(torch.stack(list(sizes.values()))), log=True)


def _label(key: str) -> str:
    return key.removesuffix(".weights").replace(".", " ")
