"""The ratings RBM's answer for a new user, who starts as the stranger. Only their own few parameters are fitted."""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from reverie.engine.data.layouts.ratings import USER

if TYPE_CHECKING:
    from reverie.engine.models.ratings.rbm import RatingRBM


def expect_for_new_user(model: RatingRBM, items: Tensor, v: Tensor) -> Tensor:
    """The expected rating of every item, by a user who gave these `items` the levels v."""
    users = model.sides[USER]
    strangers, every = model.pairs_of(users.size - 1).T.contiguous()
    busier = users.popularity_of(items.new_tensor(len(items))) - users.popularity[-1]
    precisions = model.config.precisions
    levels = model.levels
    if model.case_side == USER:  # A new machine, whose hidden units follow from its ratings. Its lean is fitted.
        h = model.up((strangers[:1], torch.zeros_like(items), items), v)
        z = model.visible_input((strangers[:1], torch.zeros_like(every), every), h).T
        z += busier * model.values["popularity_bias"][0]
        effects = levels.expand(len(items), -1)[..., None]
        z += levels * _most_probable(z[items], effects, v, z.new_tensor([precisions["case_lean_bias"]]))
        return z.softmax(1) @ levels

    # A new visible unit in every machine. Its weights, biases and lean are fitted.
    h = model.codes()[:-1]
    z = model.visible_input((every, every, strangers), h).T + busier * model.values["popularity_bias"][1]
    of_weights = torch.einsum("kr,nj->nkrj", model.shapes, h[items] - 0.5).flatten(2)
    of_biases = torch.cat([torch.eye(len(levels), device=z.device), levels[:, None]], 1).expand(len(items), -1, -1)
    sizes = {"weights": of_weights.shape[2], "visible_bias": len(levels), "unit_lean_bias": 1}
    precision = torch.cat([z.new_full((size,), precisions[name]) for name, size in sizes.items()])
    fitted = _most_probable(z[items], torch.cat([of_weights, of_biases], 2), v, precision)
    weights, bias, lean = fitted.split_with_sizes(list(sizes.values()))
    z += (h - 0.5) @ weights.view(-1, h.shape[1]).T @ model.shapes.T + bias + lean * levels
    return z.softmax(1) @ levels


def _most_probable(z: Tensor, effects: Tensor, v: Tensor, precision: Tensor) -> Tensor:
    """The θ that makes the levels v most probable under softmax(z + effects θ) and a Gaussian prior.

    The problem is convex, and Newton's method solves it, with steps halved until they help.
    """

    def cost(theta: Tensor) -> Tensor:
        return cross_entropy(z + effects @ theta, v, reduction="sum") + precision @ theta.square() / 2

    theta = torch.zeros_like(precision)
    for _ in range(30):
        probabilities = (z + effects @ theta).softmax(1)[..., None]
        centred = effects - (probabilities * effects).sum(1, keepdim=True)
        grad = precision * theta - centred[torch.arange(len(v)), v].sum(0)
        scaled = (centred * probabilities.sqrt()).flatten(0, 1)
        step = torch.linalg.solve(scaled.T @ scaled + precision.diag(), grad)
        if grad @ step < 1e-4:
            break
        theta = min((theta - step / 2**halvings for halvings in range(6)), key=cost)
    return theta
