"""The multilayer perceptron. With no hidden layer it is a linear, logistic or softmax regression."""

from collections.abc import Sequence

import torch
from torch import Tensor

from reverie.engine.models.base import Figures, Setup, Showing
from reverie.engine.models.batch import Batch
from reverie.engine.models.dense import DenseNet
from reverie.engine.models.supervised.flat_nets import FlatNets
from reverie.engine.models.supervised.network import Network
from reverie.engine.models.supervised.settings import MLPSettings
from reverie.engine.models.supervised.surface import error_surface
from reverie.engine.models.supervised.trace import ThinnedTrace
from reverie.engine.models.supervised.views import PredictionViews
from reverie.engine.optim.parameters import pack
from reverie.engine.views import Scatter

_ACTIVITIES = 1 << 20
"""Held at a time, unless the rows are very wide."""
_TRACED_WEIGHTS = 500
"""A net no larger than this keeps the path that its weights take."""


class MLP(Network[MLPSettings]):
    schema = MLPSettings
    net: DenseNet

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        count = self.net.parameters.count
        self.piece = max(self.piece, _ACTIVITIES // (self.replicas * sum(self.sizes)))
        self.trail = ThinnedTrace(self, "path", 128, count) if count <= _TRACED_WEIGHTS else None

    @property
    def sizes(self) -> tuple[int, ...]:
        return (self.coding.features, *self.config.hidden, self.output.units)

    def build(self) -> DenseNet:
        return DenseNet(self, "", self.sizes, [self.config.neuron] * len(self.config.hidden) + ["linear"])

    def start(self, train: Batch) -> None:
        super().start(train)
        if not self.config.hidden:  # Only hidden units need random weights, to tell them apart.
            self.net.parameters.flat.zero_()
        self.monitor()

    def monitor(self) -> Figures:
        if self.trail:
            self.trail.offer(lambda: pack(self.net.parameters.values))
        return {}

    def encode(self, x: Tensor) -> Tensor:
        """The activities that feed the output layer."""
        return self.net.forward(self.replicate(x), sample=False).inputs[-1][0]

    def activities(self, x: Tensor) -> dict[str, Tensor]:
        hidden = self.net.forward(self.replicate(x), sample=False).outputs[:-1]
        return {f"layer{layer}": y[0] for layer, y in enumerate(hidden, 1)}

    def path(self) -> Tensor:
        """Where the weights have been, and where they are: [points, weights]."""
        assert self.trail
        return torch.cat([self.trail.entries(), pack(self.net.parameters.values)[:1]])

    def surface(self, paths: dict[str, Tensor], train: Batch) -> Scatter:
        """These paths over this net's training loss."""
        nets, cases = FlatNets(self.random, self.sizes, self.config.neuron), train.spread(127)

        def losses(w: Tensor) -> Tensor:
            pieces = (z for _, z in nets.outputs(w, cases.x))
            return torch.cat(
                [self.output.loss(z, cases.target.expand(len(z), *cases.target.shape))[0].mean(1) for z in pieces]
            )

        return error_surface(paths, losses, axes=self.sizes == (2, 1))

    def views(self) -> Sequence[Showing]:
        """A linear neuron's two weights have an error surface that can be drawn whole, so that comes first.

        The weights of later layers say little to the eye, and come last.
        """
        is_bowl = self.sizes == (2, 1) and not self.coding.classes
        offered = sorted(super().views(), key=lambda showing: showing.name.startswith("layer"))
        return sorted(offered, key=lambda showing: not (is_bowl and showing.name == "surface"))

    def own_views(self, gallery: PredictionViews) -> Sequence[Showing]:
        offered = [
            *gallery.of_weights(lambda: [weights[0] for weights in self.net.weights]),
            *super().own_views(gallery),
        ]
        if self.trail:
            caption = "The path that the weights have taken. The stronger the colour, the lower the error."
            offered.append(
                Showing("surface", lambda: self.surface({"": self.path()}, self.data["train"]), caption=caption)
            )
        return offered
