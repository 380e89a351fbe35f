import itertools

import pytest
import torch

from reverie.engine.backend import dispatch
from reverie.engine.backend.markov import forward_backward


def chain(states, steps, dtype):
    generator = torch.Generator().manual_seed(0)
    probabilities = torch.randn(states + 1, states, generator=generator, dtype=torch.float64).softmax(1)
    return torch.rand(states, steps, generator=generator, dtype=dtype), probabilities[0], probabilities[1:]


@pytest.mark.parametrize("kernels", [True, False])
def test_it_agrees_with_a_sum_over_every_path(kernels):
    b, initial, transitions = chain(3, 5, torch.float64)
    total, posterior, moves = 0, torch.zeros_like(b), torch.zeros_like(transitions)
    for path in itertools.product(range(3), repeat=5):
        p = initial[path[0]] * transitions[path[:-1], path[1:]].prod() * b[path, range(5)].prod()
        total += p
        posterior[path, range(5)] += p
        for move in itertools.pairwise(path):
            moves[move] += p
    with dispatch.kernels(kernels):
        found = forward_backward(b, initial, transitions, torch.tensor([0, 5]))
    torch.testing.assert_close((found.scales.prod(), *found[1:]), (total, posterior / total, moves / total))


@pytest.mark.parametrize("states", [1, 2, 19])
def test_the_kernel_agrees_with_the_torch_form_on_many_sequences(states):
    arguments = *chain(states, 1500, torch.float32), torch.tensor([*range(10), 12, 40, 1500])
    with dispatch.kernels(False):
        expected = forward_backward(*arguments)
    torch.testing.assert_close(forward_backward(*arguments), expected, rtol=1e-5, atol=1e-5)
