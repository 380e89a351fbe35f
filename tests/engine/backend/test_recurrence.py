"""Kernels built from traced equations, against those same equations on tensors."""

import numpy as np
import pytest
import torch
from torch import relu, sigmoid, tanh

from reverie.engine.backend import dispatch, recurrence
from reverie.engine.backend.feedback import Clamped, Sampled
from reverie.engine.backend.tracing import trace_net

UNITS, INPUTS, OUTPUTS, ROWS = 21, 4, 4, 7


def normal(*shape, dtype=torch.float32):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)), dtype=dtype)


def plain(total, h):
    return tanh(total)


def lstm(total, state):
    write, keep, content, read = total.chunk(4, -1)
    cell = sigmoid(keep) * state.chunk(2, -1)[1] + sigmoid(write) * tanh(content)
    return torch.cat([sigmoid(read) * tanh(cell), cell], -1)


def every_operation(total, h):
    a, b, _ = total.chunk(3, dim=-1)
    gate = a.sigmoid()
    return (1 - gate) * relu(h - 0.1) + gate * sigmoid(h) / (2 + relu(b)) - tanh(gate * h)


class Net:
    one_hot = False

    def __init__(self, cell, gates=1, parts=1, dtype=torch.float32):
        shapes = (INPUTS, gates * UNITS), (UNITS, gates * UNITS), (gates * UNITS,), (UNITS, OUTPUTS), (OUTPUTS,)
        self.weights = self.u, self.w, self.b, self.v, self.c = [normal(*shape, dtype=dtype) / 4 for shape in shapes]
        self.cell, self.parts = cell, parts
        self.x, self.start = normal(9, ROWS, INPUTS, dtype=dtype), normal(ROWS, parts * UNITS, dtype=dtype)

    def step(self, x, state):
        return self.cell(x @ self.u + state.chunk(self.parts, -1)[0] @ self.w + self.b, state)

    def forward(self, x, state):
        return recurrence.unroll(self.step, x, state)

    def features(self, x, states):
        return states.chunk(self.parts, -1)[0]

    def output(self, h):
        return h @ self.v + self.c


class Cells(Net):
    def __init__(self, dtype=torch.float32):
        super().__init__(lstm, 4, 2, dtype)


class Simple(Net):
    def step(self, x, h):
        return self.cell(x @ self.u + h @ self.w + self.b, h)

    def features(self, x, states):
        return states


class Reservoir(Simple):
    def __init__(self, dtype):
        super().__init__(lambda total, h: 0.4 * h + 0.6 * tanh(total), dtype=dtype)
        self.w = recurrence.ShiftMatrix(torch.tensor([3, 0, 20, 7, 11, 1]), normal(6, UNITS, dtype=dtype) / 3)
        self.u = self.u * torch.logspace(-6, 2, UNITS, dtype=dtype)
        self.v = normal(UNITS + 3, OUTPUTS, dtype=dtype) / 4

    def features(self, x, states):
        return torch.cat([states, x[..., 1:]], -1)


def assert_agree(compute, **tolerance):
    found = compute()
    with dispatch.kernels(False):
        torch.testing.assert_close(found, compute(), **tolerance)


def outputs_and_grads(net):
    grads = {weights: torch.empty_like(weights) for weights in net.weights}
    z, backward = recurrence.vjp(net, net.x, net.start, 3, grads)
    backward(normal(*z.shape, dtype=z.dtype) / 8)
    return z, list(grads.values()), recurrence.run(net, net.x, net.start, 2)


def free_run(net, feedback):
    x, z = net.x.clone(), normal(1, ROWS, OUTPUTS, dtype=net.x.dtype) * 3
    if isinstance(feedback, Clamped):
        z[0, 0, 0] = np.nan
    return x, recurrence.run_freely(net, x, z, net.start, feedback)


@pytest.mark.parametrize("net", [Simple(plain), Cells(), Simple(every_operation, gates=3)])
def test_a_traced_net_has_the_outputs_and_gradient_of_its_torch_form(net):
    assert trace_net(net, net.x, net.start)
    assert_agree(lambda: outputs_and_grads(net))
    assert_agree(lambda: free_run(net, Clamped(normal(ROWS, OUTPUTS).abs())))
    assert_agree(lambda: free_run(net, Sampled(normal(9, ROWS).sigmoid(), 0.3)))


def test_a_one_hot_input_is_looked_up():
    net = Cells()
    net.one_hot, net.x = True, torch.eye(INPUTS + 1)[torch.arange(9 * ROWS).view(9, ROWS) % 5][..., :INPUTS]
    assert_agree(lambda: outputs_and_grads(net))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_traced_reservoir_is_its_torch_form(dtype):
    net = Reservoir(dtype)
    tolerance = {"atol": 1e-12, "rtol": 0} if dtype is torch.float64 else {"atol": 1e-4, "rtol": 0}
    assert trace_net(net, net.x, net.start)
    assert_agree(lambda: net.forward(net.x, net.start), **tolerance)
    assert_agree(lambda: free_run(net, Clamped(normal(ROWS, OUTPUTS, dtype=dtype).abs())), **tolerance)


def test_a_shift_matrix_is_the_sparse_matrix_that_it_describes():
    net, dense = Reservoir(torch.float32), torch.zeros(UNITS, UNITS)
    for shift, weights in zip(*net.w, strict=True):
        dense[(torch.arange(UNITS) + shift) % UNITS, torch.arange(UNITS)] = weights
    torch.testing.assert_close(net.start @ net.w, net.start @ dense)


@pytest.mark.parametrize(
    "cell",
    [
        lambda total, h: total,
        lambda total, h: torch.sin(total),
        lambda total, h: tanh(total) * sigmoid(total),
        lambda total, h: tanh(total) + total,
        lambda total, h: tanh(total) * (h == 0),
        lambda total, h: tanh(total) * torch.ones(UNITS),
        lambda total, h: tanh(total + 1),
        lambda total, h: tanh(total) if h else h,
        lambda total, h: tanh(total) + h.chunk(3, -1)[1],
        lambda total, h: torch.zeros(ROWS, UNITS).copy_(h) + tanh(total),
    ],
)
def test_any_other_form_is_left_to_torch(cell):
    net = Simple(cell)
    assert trace_net(net, net.x, net.start) is None


@pytest.mark.parametrize("name", ["u", "w", "b", "v", "c"])
def test_weights_of_the_wrong_shape_reach_no_kernel(name):
    net = Simple(plain)
    setattr(net, name, getattr(net, name)[1:])
    with pytest.raises(RuntimeError):
        recurrence.run(net, net.x, net.start, 1)


def test_a_weight_that_is_computed_passes_its_gradient_on():
    class Halved(Simple):
        def output(self, h):
            return h @ (self.v / 2) + self.c

    assert_agree(lambda: outputs_and_grads(Halved(plain)))


def test_a_gradient_of_another_shape_never_reaches_the_kernel():
    net = Simple(plain)
    z, backward = recurrence.vjp(net, net.x, net.start, 3, {each: torch.empty_like(each) for each in net.weights})
    with pytest.raises(ValueError, match="gradient of shape"):
        backward(z[:1])
