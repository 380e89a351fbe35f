"""One Gibbs sweep over a layer of binary parents that share their children. States are [R, 1, rows, units]."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor
from torch.nn.functional import softplus

from reverie.engine.backend.cpu import sbn_gibbs
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.random import Random


@dataclass(frozen=True)
class LogisticChildren:
    """log p(states | z) of binary units, leaving out those that are not `known`."""

    states: Tensor
    known: Tensor | None

    def __call__(self, z: Tensor) -> Tensor:
        terms = self.states * z - softplus(z)
        return (terms if self.known is None else terms * self.known).sum(-1)


def redraw_parents(
    parents: Tensor,
    parent_input: Tensor,
    weights: Tensor,
    child_input: Tensor,
    evidence: Callable[[Tensor], Tensor],
    beta: float,
    random: Random,
) -> Tensor:
    """Draw each parent in turn, in place, and return the probabilities that they had.

    The `weights` are [R, parents, children], and `evidence` gives the children's log-probability for any input.
    """
    uniform = random.uniform(*parents.shape)
    replicas, count, size = weights.shape
    rows = parents.shape[2]
    fits = parents.shape == (replicas, 1, rows, count) and child_input.shape == (replicas, 1, rows, size)
    suits = fits and type(evidence) is LogisticChildren and suits_kernel(parents) and parents.is_contiguous()
    if suits and weights.abs().max() < sbn_gibbs.STRONGEST:
        children = cast(LogisticChildren, evidence)
        return sbn_gibbs.sweep(
            parents, parent_input, weights, children.states, child_input, children.known, beta, uniform
        )
    z = child_input
    p = torch.empty_like(parents)
    for j, w in enumerate(weights[:, None, None].unbind(3)):
        z_off = z - parents[..., j, None] * w
        given_off, given_on = evidence(torch.cat([z_off, z_off + w], 1)).split(1, 1)
        p[..., j] = torch.sigmoid(parent_input[..., j] + beta * (given_on - given_off))
        parents[..., j] = uniform[..., j] < p[..., j]
        z = z_off + parents[..., j, None] * w
    return p
