"""Runs a recurrent net through time, and differentiates it. Sequences are [steps, rows, ...].

Each primitive calls the net's own methods: on tensors or, to build a kernel from them, on symbols (see tracing.py).
"""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from reverie.engine.backend.cpu import recurrent, reservoir
from reverie.engine.backend.dispatch import has_kernels, suits_kernel
from reverie.engine.backend.feedback import Clamped, Feedback
from reverie.engine.backend.tracing import Cell, Symbol, TracedNet, TracedStep, trace_net, trace_step

_MOST_WEIGHTS = 1 << 22
"""Recurrent weights beyond which they outgrow the cache, so that threads do better to share each product."""
_TORCH_LSTM = Cell(
    ("sigmoid", "sigmoid", "tanh", "sigmoid"),
    (("mul", "g[1]", "s[1]"), ("mul", "g[0]", "g[2]"), ("add", "v0", "v1"), ("tanh", "v2"), ("mul", "g[3]", "v3")),
    ("v4", "v2"),
)
"""The one cell that torch and cuDNN have a fused form of."""


class Net(Protocol):
    one_hot: bool
    """Each input row has at most one value that is not 0."""

    def forward(self, x: Tensor, state: Tensor, /) -> Tensor: ...
    def features(self, x: Tensor, states: Tensor, /) -> Tensor: ...
    def output(self, features: Tensor, /) -> Tensor: ...


class ShiftMatrix(NamedTuple):
    """A sparse square matrix, through which unit i hears unit (i + shifts[j]) mod units with weights[j, i].

    Its product reads memory in straight runs, which is several times quicker than gathering.
    """

    shifts: Tensor
    weights: Tensor

    @property
    def shape(self) -> tuple[int, int]:
        return self.weights.shape[1], self.weights.shape[1]

    def __rmatmul__(self, h: Tensor) -> Tensor:
        every_shift = torch.cat([h, h], 1).unfold(1, h.shape[1], 1).transpose(0, 1)  # [shift, rows, units]
        return (every_shift.index_select(0, self.shifts) * self.weights[:, None]).sum(0)


def unroll(step: Callable[[Tensor, Tensor], Tensor], x: Tensor, state: Tensor) -> Tensor:
    """Every state(t) = step(x(t), state(t-1)), as [steps, rows, state size]."""
    if isinstance(x, Symbol):
        return Symbol("unroll", step(Symbol("x"), Symbol("state")), x, state)
    traced = trace_step(step, x, state) if suits_kernel(x, state, dtype=x.dtype) else None
    if traced and _suits_reservoir(traced, x):
        return reservoir.unroll(traced, x, state)
    states = []
    for inputs in x:
        state = step(inputs, state)
        states.append(state)
    return torch.stack(states)


def last_features(net: Net, x: Tensor, state: Tensor, last: int) -> tuple[Tensor, Tensor]:
    """What the output layer reads at the `last` steps, and the final state."""
    states = net.forward(x, state)
    first = len(x) - last
    return net.features(x[first:], states[first:]), states[-1]


def run(net: Net, x: Tensor, state: Tensor, last: int) -> tuple[Tensor, Tensor]:
    """The outputs at the `last` steps, and the final state."""
    traced = _trace(net, x, state)
    if traced and _suits_recurrent(traced, x, state):
        z = x.new_empty(last, x.shape[1], len(traced.c))
        return recurrent.run(traced, x.contiguous(), state, z, net.one_hot)
    if traced and traced.step.cell == _TORCH_LSTM and _is_dense(traced):
        return _torch_lstm(traced, x, state, last)
    features, state = last_features(net, x, state, last)
    return net.output(features), state.clone()


def run_freely(net: Net, x: Tensor, z: Tensor, state: Tensor, feedback: Feedback) -> tuple[Tensor, Tensor]:
    """Feed each output back, from z [1, rows, outputs] on, by writing it over the next step's first inputs in x.

    Returns the final output and state.
    """
    traced = _trace(net, x, state) if x.is_contiguous() else None
    z = z.clone(memory_format=torch.contiguous_format)
    if traced and _suits_recurrent(traced, x, state):
        return recurrent.run(traced, x, state, z, net.one_hot, feedback)
    if traced and _suits_reservoir(traced.step, x) and isinstance(feedback, Clamped):
        return reservoir.run_freely(traced, x, z, state, feedback.limits)
    for t, inputs in enumerate(x.split(1)):
        inputs[0, :, : z.shape[2]] = feedback(z[0], t)
        features, state = last_features(net, inputs, state, 1)
        z = net.output(features)
    return z, state


def vjp(
    net: Net, x: Tensor, state: Tensor, last: int, grads: Mapping[Tensor, Tensor]
) -> tuple[Tensor, Callable[[Tensor], None]]:
    """The outputs z at the `last` steps, and a function that backpropagates ∂E/∂z through time.

    `grads` maps each of the net's weights to the tensor that receives its gradient.
    """
    traced = _trace(net, x, state)
    if traced and _suits_recurrent(traced, x, state) and sorted(map(id, _weights(traced))) == sorted(map(id, grads)):
        z = x.new_empty(last, x.shape[1], len(traced.c))
        return z, recurrent.vjp(traced, x.contiguous(), state, z, net.one_hot, grads)
    with differentiable(grads):
        z, _ = run(net, x, state, last)

    def backward(grad: Tensor) -> None:
        with differentiable(grads):
            found = torch.autograd.grad(z, list(grads), grad, materialize_grads=True)
        for own, value in zip(grads.values(), found, strict=True):
            own.copy_(value)

    return z.detach(), backward


@contextmanager
def differentiable(weights: Iterable[Tensor]) -> Iterator[None]:
    """Within, autograd follows these tensors."""
    weights = [tensor.requires_grad_() for tensor in weights]
    try:
        with torch.enable_grad():
            yield
    finally:
        for tensor in weights:
            tensor.requires_grad_(False)


def _trace(net: Net, x: Tensor, state: Tensor) -> TracedNet | None:
    return trace_net(net, x, state) if has_kernels(torch.device("cpu")) else None  # The switch rules cuDNN too.


def _weights(net: TracedNet) -> tuple[Tensor, ...]:
    return net.step.u, net.step.w, net.step.b, net.v, net.c


def _is_dense(net: TracedNet) -> bool:
    """Whether W is a plain matrix, and the output layer reads h alone."""
    return isinstance(net.step.w, Tensor) and len(net.v) == len(net.step.w)


def _suits_recurrent(net: TracedNet, x: Tensor, state: Tensor) -> bool:
    return (
        _is_dense(net)
        and suits_kernel(x, state, *_weights(net))
        and all(tensor.is_contiguous() for tensor in _weights(net))
        and net.step.w.numel() <= _MOST_WEIGHTS
    )


def _suits_reservoir(step: TracedStep, x: Tensor) -> bool:
    is_simple = len(step.cell.activations) == len(step.cell.results) == 1
    return is_simple and isinstance(step.w, ShiftMatrix) and suits_kernel(x, step.u, step.b, dtype=x.dtype)


def _torch_lstm(net: TracedNet, x: Tensor, state: Tensor, last: int) -> tuple[Tensor, Tensor]:
    u, w, b, v, c = _weights(net)
    start = [part.contiguous() for part in state[None].chunk(2, -1)]
    weights = [u.T.contiguous(), w.T.contiguous(), b, torch.zeros_like(b)]
    with warnings.catch_warnings():
        # cuDNN would rather the weights lay in its own order. Copying them costs little beside a sequence.
        warnings.filterwarnings("ignore", "RNN module weights")
        h, *final = torch.lstm(x.contiguous(), start, weights, True, 1, 0.0, w.requires_grad, False, False)
    return h[len(h) - last :] @ v + c, torch.cat(final, -1)[0]
