"""Hessian-free optimisation, after Martens (2010): each step minimises a damped quadratic model of the cost.

It departs from the paper twice. The preconditioner comes from products with random vectors, so a model need supply
nothing more than its curvature product. And a line search takes the place of going back through the inner iterates.
"""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor

from reverie.engine.optim.full_batch import (
    LBFGS,
    ConjugateGradient,
    Curvature,
    FullBatch,
    Gradient,
    Phases,
    SteepestDescent,
    Work,
    dot,
    ratio,
)
from reverie.engine.optim.parameters import Parameters, pack, unpack
from reverie.engine.settings.gradient import OptimizerSettings

_PROBES = 2
_WINDOW = 10
_LEAST_PROGRESS = 5e-4
"""The inner loop stops when an iteration adds less than this share to the gain, on average over the window."""


class HessianFree(FullBatch):
    """The rows may change from one step to the next. With `precondition` off, the inner loop is plain."""

    def __init__(self, parameters: Parameters, name: str = "optimizer", *, precondition: bool = True) -> None:
        super().__init__(parameters, name)
        self.damping = self._keep("damping", 1)
        self.damping += cast(OptimizerSettings, self.owner.all_settings[0].train).damping
        self._solution = self._keep("solution", parameters.count)
        self._squares = self._keep("squares", parameters.count) if precondition else None

    def step(self, gradient: Gradient, curvature: Curvature) -> Phases:
        w, g = yield from self._position(gradient, afresh=True)
        product = curvature()
        diagonal = self.damping + self._weight_decay * self._decays

        def gauss_newton(v: Tensor) -> Tensor:
            product(unpack(v, self.parameters.layout), self.damping[..., None])
            return pack(self.parameters.grad)

        preconditioner = torch.ones_like(w)
        if self._squares is not None:
            # For random signs v, the mean of (G v)² is the squared length of each row of G.
            for _ in range(_PROBES):
                signs = self.owner.random.uniform(*w.shape).sub_(0.5).sign_()
                self._squares.lerp_(gauss_newton(signs).square_(), (0.5 / self._steps).clamp_(min=0.1))
                yield "preconditioner"
            preconditioner = (self._squares.sqrt() + diagonal).pow_(0.75)
        steps = cast(OptimizerSettings, self.owner.all_settings[0].train).cg_steps
        direction, promised = yield from minimise_quadratic(
            lambda v: gauss_newton(v).addcmul_(diagonal, v), g, 0.95 * self._solution, preconditioner, steps
        )
        direction = direction.nan_to_num_(0, 0, 0)
        self._solution.copy_(direction)
        lines = yield from self._search(gradient, w, direction, torch.ones_like(promised))
        # Levenberg and Marquardt's rule: trust the model more if the whole step gained most of what it promised.
        agreement = ratio(w.new_tensor([[line[0].loss - line[1].loss] for line in lines]), -promised)
        self.damping *= torch.where(agreement > 0.75, 2 / 3, 1.0)
        self.damping *= torch.where(agreement < 0.25, 3 / 2, 1.0)
        self.damping.clamp_(1e-10, 1e10)


def minimise_quadratic(
    times: Callable[[Tensor], Tensor], g: Tensor, x: Tensor, preconditioner: Tensor, steps: int
) -> Work[tuple[Tensor, Tensor]]:
    """Preconditioned conjugate gradient on q(x) = gᵀx + ½ xᵀAx, where `times` multiplies by A. Returns x and q(x)."""
    residual = -g - times(x)
    helps = dot(x, g - residual) < 0  # A starting point that is worse than none is dropped.
    x = torch.where(helps, x, 0)
    residual = torch.where(helps, residual, -g)
    direction = residual / preconditioner
    size = dot(residual, direction)
    negligible = torch.finfo(g.dtype).eps ** 2 * dot(g, g / preconditioner)
    going = size > negligible
    values = [dot(x, g - residual) / 2]
    for _ in range(steps):
        if not going.any():
            break
        image = times(direction)
        length = ratio(size, dot(direction, image)) * going
        x.addcmul_(length, direction)
        residual.addcmul_(length, image, value=-1)
        scaled = residual / preconditioner
        before = size
        size = dot(residual, scaled)
        direction = scaled.addcmul_(ratio(size, before) * going, direction)
        values.append(dot(x, g - residual) / 2)
        going &= size > negligible
        if len(values) > _WINDOW:
            going &= values[-1] - values[-1 - _WINDOW] < _WINDOW * _LEAST_PROGRESS * values[-1]
        yield "conjugate gradient"
    return x, values[-1]


METHODS: dict[str, type[FullBatch]] = {
    "steepest-descent": SteepestDescent,
    "conjugate-gradient": ConjugateGradient,
    "lbfgs": LBFGS,
    "hessian-free": HessianFree,
}
