import pytest
import torch

from reverie.engine.backend import dispatch, glauber


@pytest.mark.parametrize(("sweeps", "dtype"), [(1, torch.float32), (4, torch.float32), (4, torch.float64)])
def test_the_kernel_and_the_torch_form_agree_and_keep_the_inputs_true(sweeps, dtype):
    rng = torch.Generator().manual_seed(0)
    weights = torch.randn(12, 12, generator=rng).triu(1)
    weights = torch.nn.functional.pad(weights + weights.T, (0, 1)).to(dtype)[:, :-1]
    start = torch.randint(0, 2, (9, 12), generator=rng).to(dtype) * 2 - 1
    order, thresholds = torch.randint(0, 12, (30,), generator=rng), torch.randn(9, 30, generator=rng).to(dtype)
    clamped = (torch.arange(12) == 3).expand(9, 12)
    ends = []
    for compiled in (True, False):
        states, inputs = start.clone(), start @ weights
        with dispatch.kernels(compiled):
            glauber.update_in_turn(states, inputs, weights, order, -1, thresholds, clamped, sweeps)
        torch.testing.assert_close(inputs, states @ weights)
        ends.append(states)
    assert torch.equal(*ends)
    assert torch.equal(ends[0][:, 3], start[:, 3]) and not torch.equal(ends[0], start)


def test_weights_that_do_not_fit_never_reach_the_kernel():
    with pytest.raises(RuntimeError):
        glauber.update_in_turn(torch.zeros(2, 9), torch.ones(2, 9), torch.zeros(9, 4), torch.arange(9), 0)
