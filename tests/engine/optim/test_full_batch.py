import math

import pytest
import torch

from reverie.engine.models.base import finish
from reverie.engine.optim.hessian_free import METHODS, minimise_quadratic
from reverie.engine.optim.line_search import Point, search

N = 8


def quadratic(size=N, condition=100.0):
    generator = torch.Generator().manual_seed(0)
    axes = torch.linalg.qr(torch.randn(size, size, generator=generator, dtype=torch.float64)).Q
    curvatures = torch.logspace(0, math.log10(condition), size, dtype=torch.float64)
    return axes * curvatures @ axes.T, torch.randn(size, generator=generator, dtype=torch.float64)


def minimise(parameters, name, loss, steps, matrix=None):
    optimizer = METHODS[name](parameters)

    def gradient():
        yield "gradient"
        return parameters.differentiate(lambda values: loss(values["w"]))

    def product(direction, damping):
        parameters.grad["w"].copy_(direction["w"] @ matrix)

    for _ in range(steps):
        finish(optimizer.step(gradient, lambda: product))
    return optimizer


def bowl(a, b):
    return lambda w: ((w @ a) * w).sum(1) / 2 - w @ b


def test_conjugate_gradient_reaches_a_quadratics_minimum_in_n_steps(parameters_of):
    a, b = quadratic()
    misses = []
    for steps in (N - 1, N):
        parameters = parameters_of({"w": (N,)}, {"optimizer": "conjugate-gradient", "dtype": "float64"})
        minimise(parameters, "conjugate-gradient", bowl(a, b), steps)
        misses.append(float((parameters["w"][0] - torch.linalg.solve(a, b)).norm()))
    assert misses[0] > 1e-3
    assert misses[1] < 1e-7


def test_the_inner_loop_solves_in_n_steps_and_in_one_when_perfectly_preconditioned():
    a, b = quadratic()
    zero, ones = torch.zeros(1, N, dtype=torch.float64), torch.ones(1, N, dtype=torch.float64)
    x, value = finish(minimise_quadratic(lambda v: v @ a, -b[None], zero, ones, N))
    torch.testing.assert_close(x[0], torch.linalg.solve(a, b))
    assert value.item() == pytest.approx(bowl(a, b)(x).item())
    x, _ = finish(minimise_quadratic(lambda v: v * a.diag(), -b[None], zero, a.diag()[None], 1))
    torch.testing.assert_close(x[0], b / a.diag())


@pytest.mark.parametrize("name", METHODS)
def test_each_replica_finds_the_minimum_under_its_own_decay_and_then_stops(parameters_of, name):
    (a, b), decays = quadratic(), (0.0, 3.0)
    replicas = [{"optimizer": name, "dtype": "float64", "weight_decay": decay} for decay in decays]
    parameters = parameters_of({"w": (N,)}, *replicas)
    steps = {"lbfgs": 70, "steepest-descent": 2000}.get(name, 20)
    assert minimise(parameters, name, bowl(a, b), steps, a).done()
    for w, decay in zip(parameters["w"], decays, strict=True):
        torch.testing.assert_close(w, torch.linalg.solve(a + decay * torch.eye(N), b), atol=1e-6, rtol=0)


@pytest.mark.parametrize("name", ["conjugate-gradient", "lbfgs"])
def test_rosenbrocks_valley(parameters_of, name):
    parameters = parameters_of({"w": (2,)}, {"optimizer": name, "dtype": "float64"})
    parameters.assign(torch.tensor([[-1.2, 1.0]]))
    minimise(parameters, name, lambda w: (1 - w[:, 0]) ** 2 + 100 * (w[:, 1] - w[:, 0] ** 2) ** 2, 50)
    assert parameters["w"][0].tolist() == pytest.approx([1, 1], abs=1e-5)


@pytest.mark.parametrize(("claimed", "factor"), [(1.0, 2 / 3), (0.01, 3 / 2)])
def test_damping_falls_when_the_model_is_good_and_rises_when_it_is_poor(parameters_of, claimed, factor):
    a, b = quadratic()
    parameters = parameters_of({"w": (N,)}, {"optimizer": "hessian-free", "dtype": "float64"})
    optimizer = minimise(parameters, "hessian-free", bowl(a, b), 1, claimed * a)
    assert optimizer.damping.item() == pytest.approx(0.1 * factor)
    assert optimizer.loss.item() < 0


def test_a_search_backs_away_from_a_loss_that_is_not_a_number():
    tried = search(Point(0, 1, -2), 1000.0)
    length = next(tried)
    with pytest.raises(StopIteration):
        while True:
            found = (math.nan, math.nan) if length > 3 else ((length - 1) ** 2, 2 * (length - 1))
            length = tried.send(Point(length, *found))
    assert 0.1 < length < 1.9
