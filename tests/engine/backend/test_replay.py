import pytest
import torch

from reverie.engine.backend.cpu.replay import Tape
from reverie.engine.backend.linear import linear


@pytest.mark.parametrize("reads_back", [False, True])
def test_a_tape_does_what_the_step_would(reads_back):
    def run(wrap):
        w, ran = torch.eye(5)[None].clone(), []

        def step(x, nothing):
            ran.append(nothing)
            z = linear(x, w)
            yield "product"
            top, where = (1 - z).max(1)
            z[:, 0] = top + where + ~(top > 0)
            w.add_(linear(z.mT.contiguous(), x).tanh(), alpha=x[0, 0, 0].item() if reads_back else 0.1)
            w[:, 1] *= 0.9
            yield "update"

        call, generator = wrap(step), torch.Generator().manual_seed(0)
        for _ in range(6):
            assert list(call(torch.randn(1, 3, 5, generator=generator), None)) == ["product", "update"]
        return w, len(ran)

    (expected, _), (found, in_python) = run(lambda step: step), run(Tape)
    assert torch.equal(found, expected)
    assert in_python == (6 if reads_back else 2)
