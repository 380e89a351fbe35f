"""Time each CPU kernel beside its torch form, through its primitive, on one thread."""

import argparse
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from reverie.engine.backend import convolutions, devices, dispatch, gaussians, logistic, losses, recurrence, sparse
from reverie.engine.backend.activations import leaky_relu, sigmoid, tanh
from reverie.engine.backend.clusters import ClusteredRows
from reverie.engine.backend.distances import Points
from reverie.engine.backend.glauber import update_in_turn
from reverie.engine.backend.linear import grad_input, grad_weight, linear
from reverie.engine.backend.online import learn_from_mistakes
from reverie.engine.backend.random import Random
from reverie.engine.backend.regression import pack_moments, regress
from reverie.engine.backend.regularisers import clip_norm, dropout
from reverie.engine.backend.sbn_gibbs import LogisticChildren, redraw_parents
from reverie.engine.backend.softmax import pick_one_hot, softmax
from reverie.engine.backend.update import Update
from reverie.engine.models.supervised.perceptron import Perceptron
from reverie.engine.optim import rules

PAGE = Path(__file__).parents[1] / "docs" / "kernels.md"
HEAD = "| Primitive | Size | Torch form | Kernel | Gain |\n|---|---|---|---|---|\n"
normal = torch.randn


def bits(*shape, density=0.15):
    return (torch.rand(shape) < density).float()


def dense_layers():
    x, w, b = normal(1, 32, 64), normal(1, 64, 64), normal(1, 1, 64)
    yield "linear", "32 x 64 x 64, tanh", partial(linear, x, w, b, tanh)
    yield "grad_input", "32 x 64 x 64, tanh", partial(grad_input, x, w, tanh, x.tanh())
    yield "linear", "700 x 50 x 1, 8 replicas", partial(linear, normal(8, 700, 50), normal(8, 50, 1))
    v, w, b = bits(1, 100, 784), normal(1, 784, 300), normal(1, 1, 300)
    yield "linear", "100 x 784 x 300, 15% ones, sigmoid", partial(linear, v, w, b, sigmoid)
    yield "grad_weight", "100 x 784 x 300, 15% ones", partial(grad_weight, v, normal(1, 100, 300), w, sums=b)
    size, rates = 100_000, torch.tensor([[0.001, 0.9, 1e-4, 0]])
    buffers = normal(size), normal(size), list(torch.zeros(2, size)), rates, torch.zeros(1)
    yield "Update", "100,000 weights, Adam", Update(rules.adam, rules.penalised, *buffers, [(slice(0, size), True)])


def units():
    random, z, p = Random([0], devices.CPU, torch.float32), normal(1, 100, 300), torch.rand(1, 100, 300)
    yield "Random.bernoulli", "100 x 300", partial(random.bernoulli, p)
    yield "Random.around", "100 x 300", partial(random.around, z)
    yield "dropout", "100 x 300", partial(dropout, z, torch.full((1, 1, 1), 0.2), random)
    yield "clip_norm", "100 x 300", partial(clip_norm, [z.flatten(1).clone()], 5.0)
    yield "log_partition", "100 x 300", partial(logistic.log_partition, z)
    groups = normal(1, 100, 136, 5)
    yield "softmax", "100 rows, 136 groups of 5", partial(softmax, groups)
    yield "pick_one_hot", "The same", partial(pick_one_hot, groups.softmax(-1), torch.rand(1, 100, 136, 1))
    yield "logistic_cross_entropy", "100 x 300", partial(losses.logistic_cross_entropy, z, p)
    classes = torch.randint(10, (1, 100))
    yield "softmax_cross_entropy", "100 x 10", partial(losses.softmax_cross_entropy, normal(1, 100, 10), classes)
    children = LogisticChildren(bits(1, 1, 100, 64), None)
    layer = bits(1, 1, 100, 30), normal(1, 1, 100, 30), normal(1, 30, 64) / 10, normal(1, 1, 100, 64)
    yield "redraw_parents", "100 rows, 30 parents, 64 children", partial(redraw_parents, *layer, children, 1.0, random)
    states, weights, order = bits(32, 400, density=0.5), normal(400, 400), torch.randperm(400)
    weights = (weights + weights.T).fill_diagonal_(0)
    inputs = states @ weights
    yield "update_in_turn", "32 x 400", lambda: update_in_turn(states.clone(), inputs.clone(), weights, order, 0.0)
    cases = normal(1000, 100), torch.randint(7, (1000,)), None
    state = torch.zeros(7, 101), torch.zeros(7, 101, dtype=torch.float64), torch.zeros(2, dtype=torch.int64)
    yield "learn_from_mistakes", "1,000 x 100 x 7", partial(learn_from_mistakes, Perceptron.rule, *cases, *state)


def pictures():
    x, filters, bias = normal(64, 1, 28, 28), normal(16, 1, 5, 5), normal(16)
    forward = partial(convolutions.convolve_and_pool, x, filters, bias, 2, 2, "max")
    pooled, winners = forward()
    backward = partial(convolutions.convolve_and_pool_backward, pooled, winners, x, filters, 2, 2, to_input=False)
    yield "convolve_and_pool", "64 x 28 x 28, 16 filters", forward
    yield "convolve_and_pool_backward", "The same", backward
    strided = partial(convolutions.strided_conv, x, normal(16, 1, 4, 4), bias, leaky_relu)
    yield "strided_conv", "The same", strided
    yield "transposed_conv", "The same", partial(convolutions.transposed_conv, strided(), normal(16, 1, 4, 4))


class TanhNet:
    one_hot = False

    def __init__(self, inputs, hidden, w):
        self.weights = normal(inputs, hidden), w, normal(hidden), normal(hidden, 1), normal(1)

    def forward(self, x, state):
        u, w, b = self.weights[:3]
        return recurrence.unroll(lambda x, h: torch.tanh(x @ u + h @ w + b), x, state)

    def features(self, x, states):
        return states

    def output(self, features):
        return features @ self.weights[3] + self.weights[4]


def sequences():
    net, x, state = TanhNet(3, 32, normal(32, 32) / 8), normal(50, 32, 3), torch.zeros(32, 32)
    grads = {weight: torch.empty_like(weight) for weight in net.weights}

    def through_time():
        z, backward = recurrence.vjp(net, x, state, 1, grads)
        backward(z)

    yield "recurrence.vjp", "50 steps, 32 rows, 32 units", through_time
    reservoir = TanhNet(1, 500, recurrence.ShiftMatrix(torch.randperm(500)[:12], normal(12, 500) / 4))
    yield "recurrence.unroll", "500 steps, 500 units", partial(reservoir.forward, normal(500, 1, 1), normal(1, 500))


def densities():
    x, centres = normal(10_000, 50), normal(20, 50)
    yield "ClusteredRows.nearest", "10,000 x 50, 20 centres", lambda: ClusteredRows(x).nearest(centres)
    yield "mahalanobis", "The same", partial(gaussians.mahalanobis, x, centres, normal(20, 50, 50).tril())
    yield "moments", "The same", partial(gaussians.moments, x, torch.rand(20, 10_000), centres, full=True)
    points, queries = Points(normal(20_000, 16)), normal(500, 16)
    yield "Points.nearest", "20,000 x 16, 500 queries", partial(points.nearest, queries, 5)
    yield "Points.log_mean_exp", "The same", partial(points.log_mean_exp, queries, 0.5, torch.ones(20_000))
    yield "Points.nearest", "20,000 x 3, 5,000 queries", partial(Points(normal(20_000, 3)).nearest, normal(5000, 3), 5)


def ratings():
    count, rows = 20_000, torch.randint(1000, (20_000,))
    table, amounts, groups, x = normal(1000, 5, 64), bits(count, 5), torch.arange(count) // 100, normal(200, 64)
    yield "gather_sum", "20,000 ratings, 64 units", partial(sparse.gather_sum, table, rows, amounts, groups, 200)
    yield "gather_dot", "The same", partial(sparse.gather_dot, table, rows, groups, x)
    yield "scatter_outer", "The same", partial(sparse.scatter_outer, table, rows, amounts, groups, x)
    mean = normal(1000, 17)
    inputs = pack_moments(mean, mean[:, :, None] * mean[:, None] + torch.eye(17))
    data, prior = (torch.arange(0, count + 1, 20), rows, normal(count)), (torch.zeros(1000, 17), torch.ones(17))
    fit = partial(regress, torch.empty_like(inputs), inputs, data, prior, torch.ones(()))
    yield "regress", "20,000 ratings, 16 factors", fit


def best_seconds(call: Callable[[], object], budget: float) -> dict[bool, float]:
    """The quickest call with kernels and without. The two take turns, so that a busy machine slows both."""
    best = {True: float("inf"), False: float("inf")}
    for kernels in [True, False] * 3:
        with dispatch.kernels(kernels):
            deadline = time.thread_time() + budget / 6
            began = 0.0
            while began < deadline:
                began = time.thread_time()
                call()
                best[kernels] = min(best[kernels], time.thread_time() - began)
    return best


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--seconds", type=float, default=1.0, help="for each row")
    parser.add_argument("--write", action="store_true", help="put the results in docs/kernels.md")
    options = parser.parse_args()
    devices.use(devices.CPU, 1)
    torch.manual_seed(0)
    table = HEAD
    for group in (dense_layers, units, pictures, sequences, densities, ratings):
        for name, size, call in group():
            best = best_seconds(call, options.seconds)
            times = f"{best[False] * 1e6:,.0f} µs | {best[True] * 1e6:,.0f} µs"
            row = f"| `{name}` | {size} | {times} | {best[False] / best[True]:.1f}x |\n"
            print(row, end="", flush=True)
            table += row
    if options.write:
        page = PAGE.read_text(encoding="utf-8")
        PAGE.write_text(re.sub(rf"{re.escape(HEAD)}(\|.*\n)*", table, page), encoding="utf-8")


if __name__ == "__main__":
    main()
