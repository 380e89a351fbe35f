"""The kernel of `backend/markov.py`. `posterior` holds α until the backward pass replaces it with γ."""

from reverie.engine.backend.cpu.launch import Doubles, Longs, Reals, kernel
from reverie.engine.backend.cpu.simd import Pointer, offset, subroutine

MOST_SHARES = 8
PADDING = 16
"""Doubles between the scratch vectors of two shares, which keep them out of one cache line."""
_NEGLIGIBLE = 1e-25
"""Smaller probabilities lead to subnormal numbers, which are very slow."""


@subroutine
def _product(out: Pointer, vector: Pointer, matrix: Pointer, states: int) -> None:
    """out = matrix · vector"""
    for i in range(states):
        row = offset(matrix, i * states)
        total = 0.0
        for j in range(states):
            total += row[j] * vector[j]
        out[i] = total


@kernel
def forward_backward(
    task: int, tasks: int, scales: Reals, posterior: Reals, pairs: Doubles, scratch: Doubles,
    b: Reals, initial: Doubles, transitions: Doubles, transposed: Doubles, bounds: Longs,
    sequences: int, shares: int, states: int, steps: int,
) -> None:  # fmt: skip
    for share in range(task, shares, tasks):
        prior = offset(scratch, share * (PADDING + 3 * states))
        beta = offset(prior, states)
        vector = offset(beta, states)
        sums = offset(pairs, share * states * states)
        for sequence in range(sequences * share // shares, sequences * (share + 1) // shares):
            start, stop = bounds[sequence], bounds[sequence + 1]
            for i in range(states):
                prior[i] = initial[i]
                beta[i] = 1.0
            for t in range(start, stop):
                c = 0.0
                for i in range(states):
                    vector[i] = prior[i] * b[i * steps + t]
                    c += vector[i]
                scales[t] = c
                inverse = 1 / c
                _product(prior, vector, transposed, states)
                for i in range(states):
                    prior[i] *= inverse
                    posterior[i * steps + t] = vector[i] * inverse
            for t in range(stop - 1, start - 1, -1):
                inverse = 1.0 / scales[t]
                total = 0.0
                for i in range(states):
                    total += posterior[i * steps + t] * beta[i]
                norm = 1 / total  # It differs from 1 by the rounding of the scales, which would add up.
                for i in range(states):
                    vector[i] = b[i * steps + t] * beta[i] * (inverse * norm)
                    posterior[i * steps + t] = max(posterior[i * steps + t] * beta[i] * norm, _NEGLIGIBLE)
                if t > start:
                    _product(beta, vector, transitions, states)
                    for i in range(states):
                        alpha = posterior[i * steps + t - 1]
                        row = offset(sums, i * states)
                        for j in range(states):
                            row[j] += alpha * vector[j]
