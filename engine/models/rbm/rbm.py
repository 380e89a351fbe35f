"""The restricted Boltzmann machine, and its training by contrastive divergence (lecture 12; Hinton 2002).

    E(v, h) = −v·a − h·b − vᵀ W h                the energy, with p(v, h) ∝ exp(−E)
    p(hⱼ = 1 | v) = σ(bⱼ + Σᵢ vᵢ wᵢⱼ)            up
    p(vᵢ = 1 | h) = σ(aᵢ + Σⱼ wᵢⱼ hⱼ)            down
    Δwᵢⱼ = ε (⟨vᵢ hⱼ⟩ data − ⟨vᵢ hⱼ⟩ model)      the learning rule

Other kinds of unit have another function in place of σ: see units.py. States are [R, rows, units].
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from reverie.engine.backend.linear import linear
from reverie.engine.backend.outer import OuterSum, mean, mean_outer, outer
from reverie.engine.models.base import Work
from reverie.engine.models.batch import Batch
from reverie.engine.models.rbm.units import Counts, Units
from reverie.engine.optim.parameters import Owner, Parameters

if TYPE_CHECKING:
    from reverie.engine.models.rbm.centring import CentredOptimizer

_OFFSET_RATE = 0.01
_HOTTEST = 4.0
_IMPUTING_STEPS = 6


class States(NamedTuple):
    """Rows of both layers, over which to take the expectations ⟨·⟩."""

    v: Tensor
    h: Tensor
    weight: Tensor | None = None
    """Of each row, as [R, rows]."""


class Grad(NamedTuple):
    weights: OuterSum
    visible_bias: Tensor
    hidden_bias: Tensor


class RBM:
    def __init__(self, owner: Owner, name: str, visible: Units, hidden: Units, *, centred: bool = True) -> None:
        self.visible = visible
        self.hidden = hidden
        self.centred = centred
        self.random = owner.random
        inputs, units = len(visible), len(hidden)
        shapes = {"weights": (inputs, units), "visible_bias": (1, inputs), "hidden_bias": (1, units)}
        self.parameters = Parameters(owner, name, shapes)
        self.weights = self.parameters["weights"]  # W
        self.visible_bias = self.parameters["visible_bias"]  # a
        self.hidden_bias = self.parameters["hidden_bias"]  # b
        self.visible_offset = self.keep("visible_offset", 1, inputs)  # μ
        self.hidden_offset = self.keep("hidden_offset", 1, units)  # λ
        self.base_bias = self.keep("base_bias", 1, inputs)  # Alone, it gives each visible unit its mean in the data.

    def keep(self, key: str, *shape: int) -> Tensor:
        """Zeros [R, *shape], which the checkpoint holds under this machine's name."""
        owner = self.parameters.owner
        return owner.keep(f"{self.parameters.name}.{key}".lstrip("."), owner.zeros(owner.replicas, *shape))

    def start(self, data: Tensor, std: float = 0.01, hidden_bias: float = 0.0) -> None:
        """Small random weights, and visible biases that match the `data` [rows, units]."""
        self.weights.copy_(std * self.random.normal(*self.weights.shape))
        self.base_bias.copy_(self.visible.bias_for(data.sum(-2, keepdim=True), data.shape[-2]))
        self.visible_bias.copy_(self.base_bias)
        self.hidden_bias.fill_(hidden_bias)
        if self.centred:
            self.visible_offset.copy_(self.visible.mean(self.visible_bias.clone()))
            self.hidden_offset.copy_(self.hidden.mean(self.hidden_bias.clone()))
            self.shift_biases(-1)

    # The equations.

    def energy(self, v: Tensor, h: Tensor, z: Tensor) -> Tensor:
        """E(v, h) = −v·a − h·z, as [R, rows], where z is `hidden_input(v)`. Gaussian units would add x²/2 each."""
        return -dot(v, self.visible_bias) - (h * z).sum(-1)

    def free_energy(self, v: Tensor) -> Tensor:
        """F(v) = −log Σ_h exp(−E(v, h)), as [R, rows]. For binary units it is −v·a − Σⱼ log(1 + exp zⱼ)."""
        return -dot(v, self.visible_bias) - self.visible.log_base(v) - self.hidden.log_partition(self.hidden_input(v))

    def hidden_input(self, v: Tensor) -> Tensor:
        """b + vᵀ W. For word counts, b is multiplied by the length of the document."""
        if isinstance(self.visible, Counts):
            return linear(v, self.weights) + self.visible.times_length(self.hidden_bias, v)
        return linear(v, self.weights, self.hidden_bias)

    def visible_input(self, h: Tensor) -> Tensor:
        """a + W h"""
        return linear(h, self.weights.mT, self.visible_bias)

    def up(self, v: Tensor, temperature: float = 1.0) -> Tensor:
        """The mean of h given v. For binary units, p(h = 1 | v) = σ(b + vᵀ W)."""
        return self.hidden.mean(self.hidden_input(v), temperature)

    def down(self, h: Tensor, temperature: float = 1.0, like: Tensor | None = None) -> Tensor:
        """The mean of v given h: σ(a + W h) for binary units. Documents are as long as those `like` them."""
        v = self.visible.mean(self.visible_input(h), temperature)
        return v if like is None else self.visible.times_length(v, like)

    def statistics(self, v: Tensor, h: Tensor, weight: Tensor | None) -> tuple[OuterSum, Tensor, Tensor]:
        """⟨v hᵀ⟩, ⟨v⟩ and ⟨h⟩, which are −∂E/∂W, −∂E/∂a and −∂E/∂b averaged over the rows."""
        return mean_outer(v, h, weight), mean(v, weight), mean(self.visible.times_length(h, v), weight)

    def grad(self, data: States, model: States) -> Grad:
        """The gradient of −log p(data), which is the model's statistics less the data's."""
        vh_data, v_data, h_data = self.statistics(*data)
        vh_model, v_model, h_model = self.statistics(*model)
        return Grad(weights=vh_model - vh_data, visible_bias=v_model - v_data, hidden_bias=h_model - h_data)

    def centre(self, grad: Grad, h: Tensor) -> Grad:
        """Measure each unit from its mean activity, μ or λ (Montavon and Müller 2012). λ follows the data's `h`.

        ⟨v hᵀ⟩ becomes ⟨(v − μ)(h − λ)ᵀ⟩. That is multiplied out here, because v is sparse and v − μ is not.
        """
        mu = self.visible_offset
        lam = self.hidden_offset.lerp_(mean(h), _OFFSET_RATE)
        return grad._replace(weights=grad.weights - outer(mu, grad.hidden_bias) - outer(grad.visible_bias, lam))

    def shift_biases(self, sign: int) -> None:
        """With a sign of 1, the biases become those of the centred units, a + W λ and b + Wᵀ μ. -1 undoes that."""
        self.visible_bias.baddbmm_(self.hidden_offset, self.weights.mT, alpha=sign)
        self.hidden_bias.baddbmm_(self.visible_offset, self.weights, alpha=sign)

    # Gibbs sampling.

    def draw_hidden(self, mean_h: Tensor, temperature: float = 1.0) -> Tensor:
        return self.hidden.draw(mean_h, self.random, temperature)

    def draw_visible(self, mean_v: Tensor, temperature: float = 1.0) -> Tensor:
        return self.visible.draw(mean_v, self.random, temperature)

    def half_steps(
        self,
        h: Tensor,
        like: Tensor | None = None,
        known: Tensor | None = None,
        temperature: float = 1.0,
        mean_field: bool = False,
    ) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Go down and up for ever, from the hidden means `h`. Each half-step yields v, h and the mean of v.

        `like` gives the lengths of documents, and the values to hold wherever `known`. With `mean_field`, the
        visible units take their means and are not drawn, which suits data that are probabilities themselves.
        """
        while True:
            h = self.draw_hidden(h, temperature)
            mean_v = self.down(h, temperature, like)
            v = mean_v if mean_field else self.draw_visible(mean_v, temperature)
            if known is not None and like is not None:
                v = torch.where(known, like, v)
            yield v, h, mean_v
            h = self.up(v, temperature)
            yield v, h, mean_v

    def gibbs(
        self, h: Tensor, steps: int, like: Tensor | None = None, known: Tensor | None = None, temperature: float = 1.0
    ) -> tuple[Tensor, Tensor]:
        """v, and the mean of h given v, after this many full steps."""
        v, h, _ = next(islice(self.half_steps(h, like, known, temperature), 2 * steps - 1, None))
        return v, h

    def impute(self, v: Tensor, known: Tensor, steps: int) -> Tensor:
        """v with its missing values drawn. The chain starts hot, or a poor first guess would confirm itself."""
        present = torch.where(known, v, 0)
        v = present if isinstance(self.visible, Counts) else v.where(known, self.visible.mean(self.base_bias.clone()))
        for step in range(steps):
            temperature = _HOTTEST ** max(0, 1 - step / (steps - 2))
            v, _, _ = next(self.half_steps(self.up(v, temperature), present, known, temperature))
        return v


class ContrastiveDivergence:
    """⟨v h⟩ model comes from Gibbs chains. They start at the data or, if `persistent`, where they last stood."""

    def __init__(
        self, rbm: RBM, optimizer: CentredOptimizer, chains: int, *, persistent: bool = False, mean_field: bool = False
    ) -> None:
        self.rbm = rbm
        self.optimizer = optimizer
        self.persistent = persistent
        self.mean_field = mean_field
        self.chains = rbm.keep("chains", chains, len(rbm.hidden))  # The mean of h in each chain.
        self.sparsity: tuple[Tensor, Tensor] | None = None
        """A target for each hidden unit's mean activity, and the cost of missing it."""

    def start(self, data: Tensor) -> None:
        """Put the chains at rows of the `data` [rows, units], once the machine has its first weights."""
        replicas, count, _ = self.chains.shape
        rows = data[torch.arange(count, device=data.device) * len(data) // count]
        self.chains.copy_(self.rbm.up(rows.expand(replicas, -1, -1)))

    def step(self, batch: Batch, k: int = 1) -> Work[States]:
        """Learn from one batch by CD-k. Returns the states of the positive phase."""
        rbm = self.rbm
        v = batch.x if batch.known is None else rbm.impute(batch.x, batch.known, _IMPUTING_STEPS)
        h = rbm.up(v)
        data = States(v, h, batch.weight)
        yield "positive phase: data"

        model = yield from self.negative_phase(data, k)

        grad = rbm.grad(self.with_sparsity(data), model)  # ⟨v h⟩ model − ⟨v h⟩ data
        if rbm.centred:
            grad = rbm.centre(grad, h)
        self.optimizer.step(grad)
        yield "update"
        return data

    def negative_phase(self, data: States, k: int) -> Work[States]:
        start = self.chains if self.persistent else data.h
        chain = self.rbm.half_steps(start, like=data.v, mean_field=self.mean_field)
        for step in range(1, k + 1):
            for direction in ("down", "up"):
                v, h, _ = next(chain)
                yield f"negative phase: {direction} {step}"
        self.chains.copy_(h)
        # A chain weighs what its row of data does or, if it has none, what the mean row does.
        return States(v, h, mean_weight(data, v) if self.persistent else data.weight)

    def with_sparsity(self, data: States) -> States:
        """Move h against the gradient of the cross-entropy between the target and each unit's mean activity q."""
        if self.sparsity is None:
            return data
        target, cost = self.sparsity
        h = data.h
        q = mean(h)
        return data._replace(h=h + cost * (target - q) / (q * (1 - q) + 1e-6) * h * (1 - h))


def dot(x: Tensor, bias: Tensor) -> Tensor:
    """Each row of x [R, rows, units] times a bias [R, 1, units], as [R, rows]."""
    return torch.bmm(bias, x.mT)[:, 0]


def mean_weight(data: States, v: Tensor) -> Tensor | None:
    """The mean weight of the data's rows, once for each row of v."""
    return None if data.weight is None else data.weight.mean(1, keepdim=True).expand(v.shape[:2])
