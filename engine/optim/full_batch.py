"""Optimisers that choose a direction from the gradient over all the rows, then search along it.

They see the weights as rows [R, weights], and each replica makes its own search. All that they remember is kept in
the model's state, so a run resumes exactly. They wait for the device, so their stage is not `capturable`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TypeVar, cast

import torch
from torch import Tensor

from reverie.engine.optim.line_search import Point, search
from reverie.engine.optim.parameters import Parameters, is_bias, pack

T = TypeVar("T")
Phases = Iterator[str]
Work = Generator[str, None, T]
Gradient = Callable[[], Work[Tensor]]
"""Fills `parameters.grad` at the weights as they stand and returns the loss [R], both without weight decay.

It yields the name of a phase after each piece of its work.
"""
Product = Callable[[Mapping[str, Tensor], Tensor], object]
"""Given a direction v, named as the parameters are, and the damping λ [R, 1, 1], fills `parameters.grad` with
G v. The optimiser adds λ v and weight decay; λ is passed for any further damping that a model adds of its own.
"""
Curvature = Callable[[], Product]
"""Makes the forward pass at the weights as they stand, which all of a step's products share."""

_PAIRS = 10
"""The steps that L-BFGS remembers."""


def dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(1, keepdim=True)


def ratio(a: Tensor, b: Tensor) -> Tensor:
    """a / b, or 0 where b is not positive."""
    return torch.where(b > 0, a / b, 0).nan_to_num_(0, 0, 0)


class FullBatch(ABC):
    def __init__(self, parameters: Parameters, name: str = "optimizer") -> None:
        self.parameters = parameters
        self.owner = parameters.owner
        self._name = f"{name}.{parameters.name}".rstrip(".")
        self.loss = self._keep("loss", 1, dtype=torch.float64)
        self.grad = self._keep("gradient", parameters.count)
        """The loss and its gradient at the weights as they stand, without weight decay."""
        self._steps = self._keep("steps", 1)
        self._stalls = self._keep("stalls", 1)
        self._weight_decay = self.owner.live("train.weight_decay")[:, 0]
        self._decays = pack({key: torch.full_like(w, not is_bias(key)) for key, w in parameters.values.items()})

    @abstractmethod
    def step(self, gradient: Gradient, curvature: Curvature) -> Phases:
        """One direction and one line search. Only Hessian-free calls `curvature`."""

    def done(self) -> bool:
        """Whether the last few steps all failed to lower the loss."""
        return bool((self._stalls >= 3).all())

    def _keep(self, name: str, *shape: int, dtype: torch.dtype | None = None) -> Tensor:
        memory = self.owner.zeros(self.owner.replicas, *shape, dtype=dtype)
        return self.owner.keep(f"{self._name}.{name}", memory, learned=False)

    def _measure(self, gradient: Gradient) -> Work[None]:
        self.loss.copy_((yield from gradient())[:, None])
        self.grad.copy_(pack(self.parameters.grad))

    def _cost(self, w: Tensor) -> tuple[Tensor, Tensor]:
        """What is minimised, C = E + ½ decay Σ w², and its gradient."""
        decay_grad = self._weight_decay * self._decays * w
        return self.loss + (decay_grad * w).sum(1, keepdim=True, dtype=torch.float64) / 2, self.grad + decay_grad

    def _position(self, gradient: Gradient, *, afresh: bool = False) -> Work[tuple[Tensor, Tensor]]:
        """The weights and the cost's gradient. The last line search left it known, if the rows are the same."""
        if afresh or not self._steps.all():
            yield from self._measure(gradient)
        self._steps += 1
        w = pack(self.parameters.values)
        return w, self._cost(w)[1]

    def _search(
        self, gradient: Gradient, w: Tensor, direction: Tensor, first: Tensor, *, exact: bool = False
    ) -> Work[list[list[Point]]]:
        """Move each replica along its direction, trying the length `first` first. Returns the points on each line."""

        def points(lengths: list[float], at: Tensor) -> list[Point]:
            cost, g = self._cost(at)
            found = torch.cat([cost, dot(g, direction)], 1).tolist()
            return [Point(length, *values) for length, values in zip(lengths, found, strict=True)]

        lines = [[origin] for origin in points([0.0] * len(w), w)]
        searches = {r: search(lines[r][0], length, exact=exact) for r, length in enumerate(first[:, 0].tolist())}
        lengths = [next(each) for each in searches.values()]
        while searches:
            at = w.addcmul(w.new_tensor(lengths)[:, None], direction)
            self.parameters.assign(at)
            yield from self._measure(gradient)
            for r, point in enumerate(points(lengths, at)):
                if r in searches:
                    lines[r].append(point)
                    try:
                        lengths[r] = searches[r].send(point)
                    except StopIteration:
                        del searches[r]
        rounding = 4 * torch.finfo(w.dtype).eps
        stalled = [line[0].loss - line[-1].loss <= rounding * max(abs(line[0].loss), rounding) for line in lines]
        self._stalls.add_(1).mul_(w.new_tensor(stalled)[:, None])
        yield "line search"
        return lines


class ConjugateGradient(FullBatch):
    """d = β d − g, where β = g · (g − last g) / |last g|² (Polak and Ribière; lecture 8)."""

    def __init__(self, parameters: Parameters, name: str = "optimizer") -> None:
        super().__init__(parameters, name)
        self._direction = self._keep("direction", parameters.count)
        self._last_grad = self._keep("last_gradient", parameters.count)
        self._descent = self._keep("descent", 1)
        """The last step's length times its first slope. The next search begins by assuming the same."""

    def beta(self, g: Tensor) -> Tensor:
        return ratio(dot(g, g - self._last_grad), dot(self._last_grad, self._last_grad)).clamp_(min=0)

    def step(self, gradient: Gradient, curvature: Curvature) -> Phases:
        w, g = yield from self._position(gradient)
        direction = self.beta(g) * self._direction - g
        # It starts again straight downhill if that direction climbs, or the last search gained nothing.
        onward = (dot(g, direction) < 0) & (self._stalls == 0) & (self._descent > 0)
        direction = torch.where(onward, direction, -g)
        first = torch.where(onward, ratio(self._descent, -dot(g, direction)), _first_length(g))
        yield "direction"
        lines = yield from self._search(gradient, w, direction, first, exact=True)
        self._descent.copy_(w.new_tensor([[-line[0].slope * line[-1].length] for line in lines]))
        self._direction.copy_(direction)
        self._last_grad.copy_(g)


class SteepestDescent(ConjugateGradient):
    """d = −g: straight downhill, to the lowest point on that line."""

    def beta(self, g: Tensor) -> Tensor:
        return g.new_zeros(len(g), 1)


class LBFGS(FullBatch):
    """Estimates the inverse Hessian from recent steps s and the changes y that they made in the gradient."""

    def __init__(self, parameters: Parameters, name: str = "optimizer") -> None:
        super().__init__(parameters, name)
        self._s = self._keep("moves", _PAIRS, parameters.count)
        self._y = self._keep("changes", _PAIRS, parameters.count)

    def step(self, gradient: Gradient, curvature: Curvature) -> Phases:
        w, g = yield from self._position(gradient)
        newest = cast(int, self._steps[0].int().item()) % _PAIRS
        direction = self._direction(g, torch.arange(newest, newest + _PAIRS, device=g.device) % _PAIRS)
        yield "direction"
        yield from self._search(gradient, w, direction, w.new_ones(len(w), 1))
        after = pack(self.parameters.values)
        self._s[:, newest] = after - w
        self._y[:, newest] = self._cost(after)[1] - g
        if self._stalls.any():  # A replica that gained nothing forgets its pairs.
            self._s *= (self._stalls == 0)[..., None]

    def _direction(self, g: Tensor, order: Tensor) -> Tensor:
        """−H g, given the pairs' `order` from the oldest. Each of the two usual loops is one triangular solve."""
        s, y = self._s, self._y
        age = order.argsort()
        sy = (s @ y.mT)[:, order][:, :, order]
        curved = sy.diagonal(0, 1, 2)[..., None] > 0  # A pair that is empty, or curves downward, is left out.
        upper = torch.where(curved & curved.mT, sy, torch.eye(_PAIRS).to(sy)).triu_()
        alpha = torch.linalg.solve_triangular(upper, -(g[:, None] @ s.mT).mT[:, order] * curved, upper=True)
        scale = ratio(sy[:, -1, -1:], dot(y[:, order[-1]], y[:, order[-1]]))
        direction = torch.where(scale > 0, scale, _first_length(g))[..., None] * (-g[:, None] - alpha[:, age].mT @ y)
        left = (upper.diagonal(0, 1, 2)[..., None] * alpha - (direction @ y.mT).mT[:, order]) * curved
        beta = torch.linalg.solve_triangular(upper.mT, left, upper=False)
        return torch.baddbmm(direction, beta[:, age].mT, s)[:, 0]


def _first_length(g: Tensor) -> Tensor:
    """With nothing to go on, move the weights by at most 1."""
    return dot(g, g).rsqrt_().clamp_(max=1)
