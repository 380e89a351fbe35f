"""The plain recurrent net, trained by backpropagation through time or by Hessian-free optimisation.

h(t) = tanh(x(t) U + h(t-1) W + b)        z(t) = h(t) V + c
"""

import math
from collections.abc import Mapping, Sequence
from typing import cast

import torch
from torch import Tensor

from reverie.engine.backend.recurrence import spectral_radius
from reverie.engine.models.base import Phases, Setup, Showing, Work
from reverie.engine.models.batch import Batch, to_array
from reverie.engine.models.sequence.recurrent import Recurrent, own
from reverie.engine.models.sequence.settings import RecurrentTraining, RNNSettings
from reverie.engine.models.sequence.tasks import Episodes
from reverie.engine.optim.full_batch import Product
from reverie.engine.optim.hessian_free import HessianFree
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.views import Scatter, View

_FAN_IN = 15
_GRID = 47


class RNN(Recurrent[RNNSettings]):
    schema = RNNSettings

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup, sums=1)
        self.capturable = cast(RecurrentTraining, self.settings.train).optimizer != "hessian-free"
        self.optimizer = Optimizer(self.p) if self.capturable else HessianFree(self.p, precondition=False)

    def start(self, train: Batch) -> None:
        """As an echo state net starts: sparse, with echoes that neither die nor blow up, and a gentle drive."""
        super().start(train)
        config, units = self.config, self.config.hidden
        kept = self.random.uniform(units, units) < _FAN_IN / units
        w = self.random.normal(units, units) * kept / math.sqrt(min(_FAN_IN, units))
        self.w.copy_(w * (config.spectral_radius / spectral_radius(lambda h: h @ w, self.random.normal(1, units))))
        self.u.copy_(self.random.normal(*self.u.shape) * (config.input_scale / math.sqrt(len(self.u))))
        self.v.copy_(self.random.normal(*self.v.shape) * (0.1 / math.sqrt(units)))

    def forward(self, x: Tensor, state: Tensor | None = None, gain: float = 1.0) -> Tensor:
        h, w = (x @ self.u).add_(self.b), self.w if gain == 1 else gain * self.w
        for now in h.unbind():
            state = (now if state is None else now.addmm_(state, w)).tanh_()
        return h

    def output(self, h: Tensor, last: int) -> Tensor:
        return (h[len(h) - last :] @ self.v).add_(self.c)

    def backward(self, h: Tensor, grad: Tensor, extra: Tensor | None = None, gain: float = 1.0) -> Tensor:
        """δ(t) = (1 - h(t)²) (∂E/∂z(t) Vᵀ + δ(t+1) Wᵀ): the gradient at each step's total input.

        It is linear in δ, so through many steps it dies away or explodes. `extra` adds to each ∂E/∂h(t).
        """
        delta = torch.zeros_like(h) if extra is None else extra
        delta[len(h) - len(grad) :] += grad @ self.v.T
        later, back = None, (gain * self.w.T).contiguous()
        for now, steepness in zip(delta.unbind()[::-1], (1 - h * h).unbind()[::-1], strict=True):
            later = (now if later is None else now.addmm_(later, back)).mul_(steepness)
        return delta

    def backpropagate(self, episodes: Episodes) -> Work[Tensor]:
        h = self.forward(episodes.inputs)
        loss, grad = episodes.loss_and_slope(self.output(h, episodes.last))
        yield "forward"
        self.accumulate(episodes.inputs, h, grad, self.backward(h, grad))
        yield "backward through time"
        return loss[None]

    def curvature(self, episodes: Episodes) -> Product:
        """Products with the Gauss-Newton matrix, plus structural damping (Martens and Sutskever 2011).

        That adds λ μ ½ |Δh|² for each step: a small change of W that would change the states greatly is distrusted.
        """
        x, h = episodes.inputs, self.forward(episodes.inputs)
        z, steepness = self.output(h, episodes.last), 1 - h * h
        structural = self.config.structural_damping / (x.shape[0] * x.shape[1])

        def product(direction: Mapping[str, Tensor], damping: Tensor) -> None:
            du, dw, db, dv, dc = own(direction)
            dh, earlier = (x @ du).add_(db), None
            dh[1:] += h[:-1] @ dw
            for now, steep in zip(dh.unbind(), steepness.unbind(), strict=True):
                earlier = (now if earlier is None else now.addmm_(earlier, self.w)).mul_(steep)
            read = slice(len(h) - episodes.last, None)
            grad = episodes.curvature(z, dh[read] @ self.v + h[read] @ dv + dc)
            self.accumulate(x, h, grad, self.backward(h, grad, dh.mul_(damping * structural)))

        return product

    def learn(self, episodes: Episodes) -> Phases:
        if isinstance(self.optimizer, HessianFree):
            yield from self.optimizer.step(lambda: self.gradient(episodes), lambda: self.curvature(episodes))
            self.loss += self.optimizer.loss[0]
        else:
            yield from self.descend(self.optimizer, episodes)

    def unroll(self, x: Tensor, state: Tensor | None, last: int) -> tuple[Tensor, Tensor]:
        h = self.forward(x, state)
        return self.output(h, last), h[-1].clone()

    def trace(self, x: Tensor) -> Tensor:
        return self.forward(x)

    def reach(self, episodes: Episodes, gain: float) -> Tensor:
        h = self.forward(episodes.inputs, gain=gain)
        return self.backward(h, episodes.loss_and_slope(self.output(h, 1))[1], gain=gain)

    def views(self) -> Sequence[Showing]:
        """A net of two units can be drawn whole, and that is then the view to see first."""
        caption = "Where states drift when the input falls silent, over the output that each leads to."
        plane = [Showing("attractors", self._attractors, caption=caption)] * (self.config.hidden == 2)
        views = [*plane, *super().views()]
        return sorted(views, key=lambda view: view.name != self.config.show)

    def _attractors(self) -> View:
        side = torch.linspace(-1.1, 1.1, _GRID, dtype=self.dtype, device=self.device)
        grid = torch.cartesian_prod(side, side).flip(1)
        drift = self.forward(side.new_zeros(min(self.memory, 50), len(grid), self.task.inputs), grid)
        z = self.output(drift, 1)[0]
        field = z.softmax(-1) if self.task.classes else z[:, 0].sigmoid()
        edge = torch.arange(len(grid), device=self.device).view(_GRID, _GRID)[2::7, 2::7]
        starts = torch.cat([edge[[0, -1]].flatten(), edge[1:-1, [0, -1]].flatten()])
        return Scatter(
            to_array(drift[:, starts].flatten(0, 1)),
            (-1.1, 1.1, -1.1, 1.1),
            to_array(z[starts].argmax(-1).repeat(len(drift))),
            tuple(map(str, self.coding.classes)),
            to_array(field.unflatten(0, (_GRID, _GRID))),
        )
