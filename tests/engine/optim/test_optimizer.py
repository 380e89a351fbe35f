import weakref
from functools import partial

import pytest
import torch
from torch import optim

from reverie.engine.backend import dispatch
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.optim.rules import RULES
from reverie.engine.optim.schedules import momentum_at, rate_at
from reverie.engine.settings import GradientSettings

SHAPES = {"weights": (5, 3), "bias": (1, 3)}
PEERS = {
    "sgd": optim.SGD,
    "momentum": partial(optim.SGD, momentum=0.9),
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True),
    "rprop": optim.Rprop,
    "rmsprop": partial(optim.RMSprop, alpha=0.9),
    "adam": optim.Adam,
}
both_forms = pytest.mark.usefixtures("either_form")


@pytest.fixture(params=[True, False], ids=["compiled", "tensors"])
def either_form(request):
    with dispatch.kernels(request.param):
        yield


def fill(tensors, generator):
    for tensor in tensors.values():
        tensor.normal_(generator=generator)


@both_forms
@pytest.mark.parametrize("name", PEERS)
def test_each_replica_follows_torch_optim(parameters_of, name):
    replicas = [{"learning_rate": 0.1, "weight_decay": 0.0}, {"learning_rate": 0.03, "weight_decay": 0.2}]
    parameters = parameters_of(SHAPES, *({"optimizer": name} | replica for replica in replicas))
    optimizer, generator = Optimizer(parameters), torch.Generator().manual_seed(0)
    fill(parameters.values, generator)
    theirs = [{key: value[r].clone() for key, value in parameters.values.items()} for r in range(2)]
    peers = [PEERS[name](own.values(), lr=each["learning_rate"]) for own, each in zip(theirs, replicas, strict=True)]
    for _ in range(25):
        fill(parameters.grad, generator)
        for r, own in enumerate(theirs):
            own["weights"].grad = parameters.grad["weights"][r] + replicas[r]["weight_decay"] * own["weights"]
            own["bias"].grad = parameters.grad["bias"][r].clone()
            peers[r].step()
        optimizer.step()
    for key in SHAPES:
        torch.testing.assert_close(parameters[key], torch.stack([own[key] for own in theirs]), atol=2e-5, rtol=1e-4)


@both_forms
def test_a_gain_grows_while_the_sign_holds_and_shrinks_when_it_flips(parameters_of):
    parameters = parameters_of({"weights": (2,)}, {"optimizer": "adaptive-gains", "learning_rate": 1.0})
    optimizer = Optimizer(parameters)
    for gradient in ([1.0, 1.0], [1.0, -1.0], [1.0, 1.0]):
        parameters.grad["weights"].copy_(torch.tensor(gradient))
        optimizer.step()
    assert parameters["weights"][0].tolist() == pytest.approx([-(1 + 1.05 + 1.1), -(1 - 0.95 + 0.95**2)])


@both_forms
def test_l1_decay_pulls_weights_equally_and_spares_biases(parameters_of):
    parameters = parameters_of({"weights": (3,), "bias": (1,)}, {"optimizer": "sgd", "l1_decay": 2.0})
    parameters.assign(torch.tensor([[5.0, -1.0, 0.0, 7.0]]))
    Optimizer(parameters).step()
    assert parameters["weights"][0].tolist() == pytest.approx([4.9, -0.9, 0.0])
    assert parameters["bias"].item() == 7


@pytest.mark.parametrize("replicas", [1, 2])
@pytest.mark.parametrize("limit", [0.5, 100.0])
def test_clipping_matches_torch(parameters_of, replicas, limit):
    parameters = parameters_of(SHAPES, *[{"optimizer": "sgd", "learning_rate": 1.0, "clip": limit}] * replicas)
    fill(parameters.grad, torch.Generator().manual_seed(1))
    theirs = {key: torch.zeros(shape) for key, shape in SHAPES.items()}
    for key, tensor in theirs.items():
        tensor.grad = parameters.grad[key][-1].clone()
    torch.nn.utils.clip_grad_norm_(theirs.values(), limit)
    Optimizer(parameters).step()
    for key, tensor in theirs.items():
        torch.testing.assert_close(parameters[key][-1], -tensor.grad)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_max_norm_shortens_only_the_long_units(parameters_of, dtype):
    parameters = parameters_of(
        {"weights": (2, 2), "bias": (1, 2)}, {"optimizer": "sgd", "max_norm": 1.0, "dtype": dtype}
    )
    parameters["bias"].fill_(-7)
    parameters["weights"].copy_(torch.tensor([[3.0, 0.3], [4.0, 0.4]]))
    Optimizer(parameters).step()
    torch.testing.assert_close(parameters["weights"][0].float(), torch.tensor([[0.6, 0.3], [0.8, 0.4]]))
    assert parameters.largest(slice(1)).item() == 7


@pytest.mark.parametrize(
    ("schedule", "midway", "last"),
    [("constant", 1, 1), ("linear", 0.505, 0.01), ("cosine", 0.505, 0.01), ("exponential", 0.1, 0.01)],
)
def test_schedules_warm_up_and_then_fall(schedule, midway, last):
    train = GradientSettings(learning_rate=1.0, schedule=schedule, warmup=0.2)
    assert [rate_at(train, at) for at in (0, 0.2, 0.6, 1)] == pytest.approx([0.1, 1, midway, last])
    assert [momentum_at(train, at) for at in (0, 0.1, 0.2, 1)] == pytest.approx([0.5, 0.7, 0.9, 0.9])
    assert momentum_at(GradientSettings(optimizer="adam", warmup=0.2), 0) == 0.9


@both_forms
def test_a_changed_rule_is_the_one_that_runs(parameters_of, monkeypatch):
    monkeypatch.setitem(RULES, "sgd", (lambda g, a, b, rate, momentum, t: (t * g + a, a + g, b), 1))
    parameters = parameters_of({"weights": (1,)}, {"optimizer": "sgd"})
    optimizer = Optimizer(parameters)
    parameters.grad["weights"].fill_(1)
    optimizer.step()
    optimizer.step()
    optimizer.forget()
    optimizer.step()
    assert parameters["weights"].item() == 1 + 3 + 1


def test_an_edited_penalty_is_not_passed_over_for_plain_descent(parameters_of, monkeypatch):
    monkeypatch.setattr("reverie.engine.optim.optimizer.penalised", lambda g, w, decay, l1_decay: g * g * g)
    parameters = parameters_of({"weights": (1, 1)}, {"optimizer": "sgd", "learning_rate": 1.0})
    with dispatch.kernels(False):
        Optimizer(parameters).step({"weights": torch.full_like(parameters["weights"], 2)})
    assert parameters["weights"].item() == -8


def test_a_step_follows_the_schedule(parameters_of):
    parameters = parameters_of({"weights": (1,)}, {"optimizer": "sgd", "learning_rate": 1.0, "final_rate": 0.2})
    parameters.grad["weights"].fill_(1)
    optimizer = Optimizer(parameters)
    for progress in (0, 0.5, 0.5):
        optimizer.schedule(progress)
        optimizer.step()
    assert parameters["weights"].item() == pytest.approx(-1 - 0.6 - 0.6)


def test_an_optimiser_does_not_keep_its_model_alive(parameters_of):
    optimizer = Optimizer(parameters_of(SHAPES, {}))
    model = weakref.ref(parameters_of.models.pop())
    assert optimizer.parameters.count and model() is None
