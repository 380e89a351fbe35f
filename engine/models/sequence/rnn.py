"""The plain recurrent net (lecture 7):

    h(t) = f(x(t) U + h(t-1) W + b)        f is tanh, or the logistic
    z(t) = h(t) V + c

Backpropagation through time follows from those lines. The gradient at step t's total input is

    δ(t) = f′ (∂E/∂z(t) Vᵀ + δ(t+1) Wᵀ),    where f′ is 1 - h(t)², or h(t) (1 - h(t)),

which is linear in δ(t+1), so over many steps it vanishes or explodes. Lecture 8's remedy is Hessian-free optimisation.
"""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor

from reverie.engine.backend.linalg import spectral_radius
from reverie.engine.backend.recurrence import differentiable, unroll
from reverie.engine.models.base import Phases, Setup, Showing
from reverie.engine.models.batch import Batch
from reverie.engine.models.sequence import dynamics, views
from reverie.engine.models.sequence.bptt import RecurrentNet
from reverie.engine.models.sequence.settings import RecurrentTraining, RNNSettings
from reverie.engine.models.sequence.task import Sequences
from reverie.engine.optim.full_batch import Product
from reverie.engine.optim.hessian_free import HessianFree
from reverie.engine.optim.optimizer import Optimizer

_FAN_IN = 15


class RNN(RecurrentNet[RNNSettings]):
    schema = RNNSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, sums=1)
        self.state_size = self.config.hidden
        self.is_logistic = self.config.neuron == "logistic"
        self.limits = (-0.05, 1.05) if self.is_logistic else (-1.1, 1.1)
        """A little beyond the least and the greatest activity."""
        hessian_free = cast(RecurrentTraining, self.settings.train).optimizer == "hessian-free"
        self.optimizer = HessianFree(self.p, precondition=False) if hessian_free else Optimizer(self.p)
        self.capturable = not hessian_free

    def start(self, train: Batch) -> None:
        """It starts as an echo state net does: sparse, gently driven, with echoes that neither die nor blow up."""
        super().start(train)
        config, units = self.config, self.config.hidden
        connected = self.random.uniform(units, units) < _FAN_IN / units
        w = self.random.normal(units, units) * connected / math.sqrt(min(_FAN_IN, units))
        radius = spectral_radius(lambda h: h @ w, self.random.normal(1, units))
        self.w.copy_(w * (config.spectral_radius / radius))
        if config.period:
            self.w.copy_(config.spectral_radius * _rotations(units, 2 * math.pi / config.period))
        self.u.copy_(self.random.normal(*self.u.shape) * (config.input_scale / math.sqrt(len(self.u))))
        self.v.copy_(self.random.normal(*self.v.shape) * (0.1 / math.sqrt(units)))
        if self.is_logistic:  # As tanh(z) = 2 σ(2z) - 1, these weights make it start as the same net.
            self.b.copy_(-2 * self.w.sum(0))
            self.c.copy_(-self.v.sum(0))
            self.u.mul_(2)
            self.w.mul_(4)
            self.v.mul_(2)

    def initial_state(self, x: Tensor) -> Tensor:
        """Halfway between off and on."""
        return super().initial_state(x).fill_(0.5 if self.is_logistic else 0.0)

    def step(self, x: Tensor, h: Tensor) -> Tensor:
        f = torch.sigmoid if self.is_logistic else torch.tanh
        return f(x @ self.u + h @ self.w + self.b)  # [rows, units]

    def forward(self, x: Tensor, h: Tensor) -> Tensor:
        return unroll(self.step, x, h)  # [steps, rows, units]

    def output(self, h: Tensor) -> Tensor:
        return h @ self.v + self.c  # [steps, rows, outputs]

    def learn(self, batch: Sequences) -> Phases:
        if isinstance(self.optimizer, HessianFree):
            yield from self.optimizer.step(lambda: self.gradient(batch), lambda: self.curvature(batch))
            self.loss += self.optimizer.loss[0]
        else:
            self.loss += yield from self.gradient(batch)
            self.optimizer.step()
            yield "update"

    def curvature(self, batch: Sequences) -> Product:
        """Products Jᵀ H J v with the Gauss-Newton matrix, plus structural damping (Martens and Sutskever 2011).

        That adds λ μ ½ |Δh|² for each step: a small change of W that would change the states greatly is distrusted.
        """
        weights = list(self.weights.values())
        with differentiable(weights):
            h = self.forward(batch.x, self.initial_state(batch.x))
            z = self.output(self.features(batch.x, h)[-batch.last :])
            # Jᵀ r is linear in r, so differentiating it with respect to r gives J v.
            r = [torch.zeros_like(each, requires_grad=True) for each in (z, h)]
            transposed = torch.autograd.grad((z, h), weights, r, create_graph=True, materialize_grads=True)
        mu = self.config.structural_damping / (h.shape[0] * h.shape[1])

        def product(direction: Mapping[str, Tensor], damping: Tensor) -> None:
            v = [direction[name][0] for name in self.weights]
            with differentiable(weights):
                dz, dh = torch.autograd.grad(transposed, r, v, retain_graph=True)
                grads = batch.curvature(z.detach(), dz), damping * mu * dh
                found = torch.autograd.grad((z, h), weights, grads, retain_graph=True, materialize_grads=True)
            for own, value in zip(self.grads.values(), found, strict=True):
                own.copy_(value)

        return product

    def views(self) -> Sequence[Showing]:
        offered = [*super().views(), *dynamics.views(self)]
        if self.config.hidden == 2:  # Its whole state space can then be drawn.
            offered.insert(0, views.attractors(self))
        return sorted(offered, key=lambda view: view.name != self.config.show)


def _rotations(units: int, angle: float) -> Tensor:
    """Weights that turn each pair of units by this angle. An odd unit left over hears only itself."""
    cos = round(math.cos(angle), 12)
    sin = round(math.sin(angle), 12)
    pairs = -(-units // 2)
    return torch.kron(torch.eye(pairs), torch.tensor([[cos, sin], [-sin, cos]]))[:units, :units]
