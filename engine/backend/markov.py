"""The forward-backward algorithm for a hidden Markov chain (Rabiner 1989), scaled so that nothing underflows.

forward     α(t) = b(t) ∘ (α(t−1) A) / c(t)       c(t) makes α(t) sum to 1. A sequence starts from π.
backward    β(t−1) = A (b(t) ∘ β(t)) / c(t)       A sequence's last β is 1.
posterior   γ(t) = α(t) ∘ β(t)
moves       ξ = Σₜ A ∘ (α(t−1) ⊗ (b(t) ∘ β(t))) / c(t)
"""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from reverie.engine.backend.cpu import markov as cpu
from reverie.engine.backend.cpu.launch import tasks_for
from reverie.engine.backend.dispatch import suits_kernel
from reverie.engine.backend.sparse import segment_sum


class Smoothed(NamedTuple):
    scales: Tensor  # c [steps]: the probability of each step's observation, given those before it
    posterior: Tensor  # γ [states, steps]
    moves: Tensor  # ξ [states, states] in float64: the expected number of moves from each state to each


def forward_backward(b: Tensor, initial: Tensor, transitions: Tensor, bounds: Tensor) -> Smoothed:
    """For likelihoods b [states, steps], with π and A in float64. `bounds` holds the ends of the sequences."""
    if not b.is_cpu:  # A GPU would wait for each step.
        found = forward_backward(b.cpu(), initial.cpu(), transitions.cpu(), bounds.cpu())
        return Smoothed(*(part.to(b.device) for part in found))
    states, steps = b.shape
    assert initial.shape == (states,) and transitions.shape == (states, states)
    assert bounds[0] == 0 and bounds[-1] == steps and (bounds.diff() > 0).all()
    if not suits_kernel(b, dtype=b.dtype):
        return _step_by_step(b, initial, transitions, bounds)
    sequences = len(bounds) - 1
    shares = min(sequences, cpu.MOST_SHARES)  # Fixed, so that the sums do not depend on the threads.
    scales, posterior = b.new_empty(steps), b.new_empty(states, steps)
    pairs = transitions.new_zeros(shares, states, states)
    scratch = transitions.new_empty(shares, cpu.PADDING + 3 * states)
    arguments = [part.contiguous() for part in (b, initial, transitions, transitions.T, bounds)]
    tasks = min(shares, tasks_for(10 * steps * states**2))
    cpu.forward_backward(tasks, scales, posterior, pairs, scratch, *arguments, sequences, shares, states, steps)
    return Smoothed(scales, posterior, transitions * pairs.sum(0))


def _step_by_step(b: Tensor, initial: Tensor, transitions: Tensor, bounds: Tensor) -> Smoothed:
    likelihoods = b.T.double()
    alpha, beta = torch.empty_like(likelihoods), torch.ones_like(likelihoods)
    c = likelihoods.new_empty(len(likelihoods))
    moves = torch.zeros_like(transitions)
    for start, stop in pairwise(bounds.tolist()):
        for t in range(start, stop):
            joint = likelihoods[t] * (initial if t == start else alpha[t - 1] @ transitions)
            c[t] = joint.sum()
            alpha[t] = joint / c[t]
        later = slice(start + 1, stop)
        for t in reversed(range(start + 1, stop)):
            beta[t - 1] = transitions @ (likelihoods[t] * beta[t]) / c[t]
        moves += transitions * (alpha[start : stop - 1].T @ (likelihoods[later] * beta[later] / c[later, None]))
    return Smoothed(c.to(b.dtype), (alpha * beta).T.to(b.dtype).contiguous(), moves)


def symbol_counts(posterior: Tensor, symbols: Tensor, count: int) -> Tensor:
    """[states, count] in float64: each state's total of `posterior` [states, steps] over the steps with each symbol."""
    if posterior.is_cpu:  # On a GPU, bincount adds in no fixed order.
        return torch.stack([symbols.bincount(weights.double(), count) for weights in posterior])
    return segment_sum(posterior.T.double(), symbols, count).T
