"""The multilayer perceptron, which learns by backpropagation (Rumelhart, Hinton and Williams 1986; lecture 3).

    forward     z = x W + b,  y = f(z)                          layer by layer, from the input up
    loss        E = −Σ t log softmax(z),  or  ½ Σ (z − t)²      either way, ∂E/∂z = y − t at the output
    backward    ∂E/∂W = xᵀ ∂E/∂z,  ∂E/∂z below = f′(z) ∂E/∂z Wᵀ  layer by layer, from the output down
    update      ΔW = −ε ∂E/∂W                                   or another rule in `optim/rules.py`

`models/dense.py` takes these through the layers. It calls the products in `backend/linear.py`, with f and f′ from
`backend/activations.py`, and the losses are in `backend/losses.py`.

With no hidden layer it is a linear, logistic or softmax regression.
"""

from collections.abc import Mapping, Sequence
from typing import ClassVar

from torch import Tensor

from reverie.engine.backend.losses import mean_loss
from reverie.engine.models.base import Phases, Showing, Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.dense import Layers, Pass, ending_in_linear, layer_shapes
from reverie.engine.models.supervised import net_views
from reverie.engine.models.supervised.backprop import BackpropNet, S
from reverie.engine.models.supervised.settings import MLPSettings
from reverie.engine.optim.parameters import Parameters
from reverie.engine.settings import ModelSettings


class MLP(BackpropNet[S]):
    schema: ClassVar[type[ModelSettings]] = MLPSettings

    # Parameters.

    def build(self) -> None:
        self.sizes = (self.coding.features, *self.config.hidden, self.output.units)
        self.params = Parameters(self, "", layer_shapes(self.sizes))
        neurons = ending_in_linear(self.config.neuron, self.config.hidden)
        self.net = Layers(self.random, neurons, self.params.values, self.params.grad)

    def initialise(self) -> None:
        self.net.start()
        if not self.config.hidden:  # Only hidden units need random weights, to tell them apart.
            self.params.flat.zero_()

    # Equations.

    def forward(self, x: Tensor, *, training: bool = False) -> Pass:
        """Every layer's activities, given x [R, rows, features]. Their `output` is the last layer's z."""
        if training:
            return self.net.forward(x, self.noise("dropout"), self.noise("activity_noise"))
        return self.net.forward(x, sample=False)

    def loss(self, z: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss E [R, rows], and ∂E/∂z [R, rows, units]. `outputs.py` has each kind of output's own."""
        return self.output.loss(z, target)

    def backward(self, activities: Pass, grad: Tensor) -> None:
        """Fill `params.grad` with ∂E/∂W and ∂E/∂b, given `grad`, which is the last layer's ∂E/∂z."""
        self.net.backward(activities, grad)

    def tangent(self, activities: Pass, direction: Mapping[str, Tensor]) -> Tensor:
        """How fast z changes as the weights move along `direction`. Only Hessian-free optimisation asks."""
        return self.net.tangent(activities, direction)

    # The step.

    def gradient(self, batch: Batch, total: Tensor) -> Work[Tensor]:
        """Fill `params.grad` with the gradient of the batch's mean loss. Returns `total` [R], with that loss added."""
        if batch.x.shape[1] > self.piece:
            return (yield from self.gradient_in_pieces(batch, total))
        activities = self.forward(self.augment(batch.x), training=True)
        losses, grad = self.loss(activities.output, batch.target)
        grad = mean_loss(losses, grad, self.row_weights(batch), total)
        yield "forward"
        self.backward(activities, grad)
        yield "backward"
        return total

    def learn(self, batch: Batch) -> Phases:
        with self.weight_noise():
            yield from self.gradient(batch, self.loss_sum)
        self.optimizer.step()
        yield "update"

    def views(self) -> Sequence[Showing]:
        return net_views.of_mlp(self)
