"""What surrounds the equations in `mlp.py`: regularisers, class weights, full-batch optimisers and answers."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from operator import itemgetter
from typing import TypeVar, cast

import numpy as np
import torch
from torch import Tensor

from reverie.engine.backend.regularisers import add_noise
from reverie.engine.backend.sums import add_at
from reverie.engine.data.labels import Labels
from reverie.engine.data.wording import spell
from reverie.engine.errors import unknown
from reverie.engine.models.abilities import Prediction
from reverie.engine.models.base import Figures, Phases, Setup, Stage, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.dense import Layers, Pass
from reverie.engine.models.supervised.base import SupervisedModel
from reverie.engine.models.supervised.flat_nets import ACTIVITIES
from reverie.engine.models.supervised.outputs import output_for
from reverie.engine.models.supervised.settings import NOISES, NetworkSettings
from reverie.engine.models.supervised.trace import ThinnedTrace
from reverie.engine.optim.full_batch import FullBatch, Product
from reverie.engine.optim.hessian_free import METHODS
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.parameters import Parameters, is_bias, pack
from reverie.engine.settings import Settings
from reverie.engine.settings.gradient import OptimizerSettings

S = TypeVar("S", bound=NetworkSettings)
_CURVATURE_ROWS = 1000
_TRACED_WEIGHTS = 500
"""A plain stack of layers no larger than this keeps the path that its weights take."""


class BackpropNet(SupervisedModel[S]):
    stackable = True
    params: Parameters
    net: Layers
    sizes: tuple[int, ...] = ()
    """Of its layers from the input up, if it is a plain stack of them."""

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        self.output = output_for(self.coding, self.config.output, self.config.loss)
        self.build()
        self.full_batch: FullBatch | None = None
        if self.train.optimizer in METHODS:
            self.full_batch = METHODS[self.train.optimizer](self.params)
        else:
            self.optimizer = self.build_optimizer()
        self.loss_sum = self.keep("loss", self.zeros(self.replicas))
        self.class_weights: Tensor | None = None
        if self.config.balance or self.config.class_weights:
            self.class_weights = self.keep(
                "class_weights", self.zeros(self.replicas, self.coding.outputs), learned=False
            )
        self._noise_levels = {name: self.live(f"model.{name}") for name in NOISES}
        self.path: ThinnedTrace | None = None
        if self.sizes:
            self.piece = max(self.piece, ACTIVITIES // (self.replicas * sum(self.sizes)))
            if self.params.count <= _TRACED_WEIGHTS:
                self.path = ThinnedTrace(self, "path", 128, self.params.count)

    @abstractmethod
    def build(self) -> None: ...
    @abstractmethod
    def initialise(self) -> None: ...
    @abstractmethod
    def forward(self, x: Tensor, *, training: bool = False) -> Pass: ...
    @abstractmethod
    def loss(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]: ...
    @abstractmethod
    def backward(self, activities: Pass, grad: Tensor) -> None: ...
    @abstractmethod
    def tangent(self, activities: Pass, direction: Mapping[str, Tensor]) -> Tensor: ...
    @abstractmethod
    def gradient(self, batch: Batch, total: Tensor) -> Work[Tensor]: ...
    @abstractmethod
    def learn(self, batch: Batch) -> Phases: ...

    def build_optimizer(self) -> Optimizer:
        return Optimizer(self.params)

    def configure(self, settings: Sequence[Settings]) -> None:
        super().configure(settings)
        self.train = cast(OptimizerSettings, self.settings.train)
        self._noises_in_use = {name for name in NOISES if any(getattr(each.model, name) for each in settings)}

    def start(self, train: Batch) -> None:
        self.initialise()
        for weights in self.params.values.values():
            if self.config.init == "equal":
                rows = weights.flatten(1)
                rows.copy_(rows.abs().mean(1, keepdim=True))
            weights.mul_(self.config.init_scale)
        if self.class_weights is not None:
            self.class_weights.copy_(self._weigh_classes(train))
        self.monitor()

    def stages(self) -> Sequence[Stage]:
        stage = Stage(
            self.line_search if self.full_batch else self.learn,
            batch_size=self.batch_size if self.train.uses_batches else 0,
            tallies={"loss": self.loss_sum},
            monitor=self.monitor,
            done=self.full_batch.done if self.full_batch else None,
            capturable=not self.full_batch,
        )
        return [stage]

    def monitor(self) -> Figures:
        if self.path:
            self.path.offer(lambda: pack(self.params.values))
        return {}

    # Regularisers and class weights.

    def noise(self, name: str) -> Tensor | None:
        """A regulariser's setting [R, 1, 1], if any replica uses it."""
        return self._noise_levels[name] if name in self._noises_in_use else None

    def augment(self, x: Tensor) -> Tensor:
        """The input as the net sees it while learning."""
        return self.net.regularise(x, self.noise("input_dropout"), self.noise("input_noise"))[0]

    @contextmanager
    def weight_noise(self) -> Iterator[None]:
        """Within, the weights have any noise added. So a gradient is measured there, and applied to the true ones."""
        std = self.noise("weight_noise")
        if std is None:
            yield
            return
        true = self.params.flat.clone()
        for key, weights in self.params.values.items():
            if not is_bias(key):
                weights.flatten(2).copy_(add_noise(weights.flatten(2), std, self.random))
        yield
        self.params.flat.copy_(true)

    def row_weights(self, batch: Batch) -> Tensor | None:
        """Each row's own weight times that of its class."""
        if self.class_weights is None:
            return batch.weight
        of_class = self.class_weights.gather(1, batch.target)
        return of_class if batch.weight is None else of_class * batch.weight

    def _weigh_classes(self, train: Batch) -> Tensor:
        """The weights average 1 over the training rows, so that the same learning rate still suits."""
        if train.weight is None:
            counts = torch.bincount(train.target, minlength=self.coding.outputs).to(self.dtype)
        else:
            counts = add_at(self.zeros(self.coding.outputs), train.target, train.weight.to(self.dtype))
        weights = torch.where(counts > 0, 1 / counts, 0) if self.config.balance else torch.ones_like(counts)
        given = self.config.class_weights
        places = Labels(np.arange(len(given)), list(given), "auto").among(list(map(spell, self.coding.classes)))
        for place, (label, weight) in zip(places.tolist(), given.items(), strict=True):
            if place < 0:
                raise unknown("class in model.class_weights:", label, map(str, self.coding.classes))
            weights[place] *= weight
        return weights * counts.sum() / (weights * counts).sum()

    # Full batches.

    def gradient_in_pieces(self, batch: Batch, total: Tensor) -> Work[Tensor]:
        """As `gradient`, for more rows than memory should hold the activities of."""
        rows = batch.x.shape[1]
        so_far = torch.zeros_like(self.params.flat_grad)
        for start in range(0, rows, self.piece):
            piece = batch.map(itemgetter((slice(None), slice(start, start + self.piece))))
            share = piece.x.shape[1] / rows
            loss = yield from self.gradient(piece, torch.zeros_like(total))
            total.add_(loss, alpha=share)
            so_far.add_(self.params.flat_grad, alpha=share)
        self.params.flat_grad.copy_(so_far)
        return total

    def line_search(self, batch: Batch) -> Phases:
        """The step of a full-batch method, which takes the place of `learn`."""
        assert self.full_batch
        yield from self.full_batch.step(
            lambda: self.gradient(batch, self.zeros(self.replicas)), lambda: self.gauss_newton(batch)
        )
        self.loss_sum += self.full_batch.loss[:, 0]

    def gauss_newton(self, batch: Batch) -> Product:
        """G v = Jᵀ H J v, where J is the Jacobian of the outputs' z and H is the curvature of the loss in z."""
        most = min(_CURVATURE_ROWS, self.piece)
        if batch.x.shape[1] > most:
            replica = torch.arange(self.replicas, device=self.device)[:, None]
            rows = self.random.permutation(batch.x.shape[1])[:, :most]
            batch = batch.map(lambda tensor: tensor[replica, rows])
        activities = self.forward(batch.x)
        weight = self.row_weights(batch)
        share = (1 if weight is None else weight[..., None]) / batch.x.shape[1]

        def product(direction: Mapping[str, Tensor], damping: Tensor) -> None:
            dz = self.tangent(activities, direction)
            self.backward(activities, self.curvature(activities.output, batch.target, dz) * share)

        return product

    def curvature(self, z: Tensor, target: Tensor, dz: Tensor) -> Tensor:
        return self.output.curvature(z, target, dz)

    # Answers.

    def answer(self, z: Tensor) -> Tensor:
        return self.output.answer(z)

    def measure(self, batch: Batch) -> Figures:
        z = self.forward(self.replicate(batch.x)).output
        target = self.replicate(batch.target)
        losses, _ = self.loss(z, target)
        if self.class_weights is not None:
            losses = losses * self.class_weights.gather(1, target)
        return {"loss": losses} | self.main_metric(self.answer(z), target)

    def predict(self, x: Tensor) -> Prediction:
        return Prediction(torch.cat([self.answer(activities.output[0]) for activities in self._passes(x)]))

    def encode(self, x: Tensor) -> Tensor:
        """The activities that feed the output layer."""
        return torch.cat([activities.inputs[-1][0] for activities in self._passes(x)])

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        return hidden_activities(self.forward(self.replicate(x)))

    def _passes(self, x: Tensor) -> Iterator[Pass]:
        return (self.forward(self.replicate(rows)) for rows in x.split(self.piece))


def hidden_activities(activities: Pass, prefix: str = "") -> dict[str, Tensor]:
    return {f"{prefix}layer{layer}": y[0] for layer, y in enumerate(activities.outputs[:-1], 1)}
