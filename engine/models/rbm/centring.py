"""Takes an optimiser's step for an RBM whose units are measured from their means, μ and λ.

The centred machine has the same weights, and the biases a + W λ and b + Wᵀ μ. `RBM.centre` gives the gradient of those.
"""

from collections.abc import Callable

from reverie.engine.models.rbm.rbm import RBM, Grad
from reverie.engine.models.rbm.units import Gaussian
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.settings import GradientSettings


class CentredOptimizer:
    """`adapt` and `name` are as for `Optimizer`, whose step it simply takes if the machine is not centred."""

    def __init__(
        self,
        rbm: RBM,
        adapt: Callable[[GradientSettings], GradientSettings] = lambda train: train,
        name: str = "optimizer",
    ) -> None:
        self.rbm = rbm
        self.optimizer = Optimizer(rbm.parameters, adapt, name)
        # Folding is the quicker way, but it mixes the weights' gradient into the biases', which a rule that rescales
        # each one would turn uphill. Real values have means near 0, and so mix little.
        is_linear = self.optimizer.train.optimizer in ("sgd", "momentum", "nesterov")
        self.folds = is_linear or isinstance(rbm.visible, Gaussian)

    def step(self, grad: Grad) -> None:
        if not self.rbm.centred:
            self.optimizer.step(grad._asdict())
        elif self.folds:
            self.optimizer.step(self.fold(grad)._asdict())
        else:
            self.rbm.shift_biases(1)
            self.optimizer.step(grad._asdict())
            self.rbm.shift_biases(-1)

    def fold(self, grad: Grad) -> Grad:
        """The same step for the plain biases: ∇a − ∇W λ and ∇b − ∇Wᵀ μ. It uses `grad` up."""
        return Grad(
            weights=grad.weights,
            visible_bias=grad.weights.subtract_product(grad.visible_bias, self.rbm.hidden_offset),
            hidden_bias=grad.weights.mT.subtract_product(grad.hidden_bias, self.rbm.visible_offset),
        )
