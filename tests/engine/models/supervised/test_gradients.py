"""The hand-written passes, against autograd on nets written out here with torch's own functions."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from reverie.engine.models.base import finish
from reverie.engine.optim.parameters import pack, unpack

RNG = np.random.default_rng(0)
X, PICTURES = RNG.normal(size=(12, 4)), RNG.random((6, 9, 7, 3))
TARGETS = {"three": np.arange(12) % 3, "two": np.arange(12) % 2, "real": RNG.normal(size=(12, 2))}
EXACT = {"train.dtype": "float64", "model.dropout": 0, "train.optimizer": "sgd"}
NEURONS = {
    "rectified": F.relu,
    "leaky": lambda z: F.leaky_relu(z, 0.2),
    "logistic": torch.sigmoid,
    "tanh": torch.tanh,
    "linear": lambda z: z,
    "softmax": lambda z: z.softmax(-1),
    "threshold": lambda z: z.sigmoid() + ((z > 0).to(z) - z.sigmoid()).detach(),
}


def dense(w, x, neuron, prefix=""):
    layers = sum(key.startswith(f"{prefix}layer") for key in w) // 2
    for layer in range(1, layers + 1):
        x = x @ w[f"{prefix}layer{layer}.weights"][0] + w[f"{prefix}layer{layer}.bias"][0]
        x = NEURONS[neuron](x) if layer < layers else x
    return x


def loss_of(z, y, output="softmax", loss="auto"):
    t = y if y.is_floating_point() else F.one_hot(y)[:, -z.shape[1] :].to(z)
    if loss == "squared" or output == "linear":
        return F.mse_loss(NEURONS[output](z), t, reduction="none").sum(1) / 2
    if output == "logistic":
        return F.binary_cross_entropy_with_logits(z, t, reduction="none").sum(1)
    return F.cross_entropy(z, y, reduction="none")


def randomised(model):
    model.params.assign(torch.randn(1, model.params.count, generator=torch.Generator().manual_seed(0)) / 2)
    return model, model.data["train"], model.data["train"].map(model.replicate)


def assert_gradient(model, batch, loss, **tolerance):
    parameters = model.params
    found, gradient = finish(model.gradient(batch, model.zeros(1))), pack(parameters.grad)
    torch.testing.assert_close(found[0], parameters.differentiate(loss), **tolerance)
    torch.testing.assert_close(gradient, pack(parameters.grad), **tolerance)


def assert_curvature(model, batch, outputs, loss, **tolerance):
    """G v = Jᵀ H J v, with each factor from autograd."""
    parameters, functional = model.params, torch.autograd.functional
    w = pack(parameters.values)
    v = torch.randn(w.shape, generator=torch.Generator().manual_seed(1), dtype=w.dtype)
    z, jv = functional.jvp(lambda w: outputs(unpack(w, parameters.layout)), w, v)
    expected = functional.vjp(lambda w: outputs(unpack(w, parameters.layout)), w, functional.vhp(loss, z, jv)[1])[1]
    model.gauss_newton(batch)(unpack(v, parameters.layout), None)
    torch.testing.assert_close(pack(parameters.grad), expected, **tolerance)


@pytest.mark.parametrize("neuron", NEURONS)
def test_every_hidden_neuron(build, neuron):
    model, cases, batch = randomised(
        build("mlp", (X, TARGETS["three"]), EXACT | {"model.hidden": [5, 3], "model.neuron": neuron})
    )
    assert_gradient(model, batch, lambda w: loss_of(dense(w, cases.x, neuron), cases.y).mean())
    assert_curvature(model, batch, lambda w: dense(w, cases.x, neuron), lambda z: loss_of(z, cases.y).mean())


@pytest.mark.parametrize(
    ("target", "output", "loss"),
    [
        ("real", "linear", "squared"),
        ("three", "linear", "squared"),
        ("three", "logistic", "squared"),
        ("three", "softmax", "squared"),
        ("three", "logistic", "cross-entropy"),
        ("two", "logistic", "cross-entropy"),
    ],
)
def test_every_loss_with_row_weights_and_in_pieces(build, target, output, loss):
    settings = EXACT | {"model.hidden": [5], "model.output": output, "model.loss": loss}
    model, cases, batch = randomised(build("mlp", (X, TARGETS[target]), settings))
    batch.weight = torch.linspace(0.2, 2, 12, dtype=torch.float64)[None]

    def mean_loss(z):
        return (loss_of(z, cases.y, output, loss) * batch.weight[0]).mean()

    if loss == "cross-entropy" or output == "linear":
        assert_curvature(model, batch, lambda w: dense(w, cases.x, "rectified"), mean_loss)
    model.piece = 5
    assert_gradient(model, batch, lambda w: mean_loss(dense(w, cases.x, "rectified")))


def test_dropout_and_stochastic_neurons_pass_the_gradient_through_what_was_drawn(build):
    settings = EXACT | {"model.hidden": [40], "model.neuron": "stochastic", "model.dropout": 0.25}
    model, cases, batch = randomised(build("mlp", (X, TARGETS["three"]), settings))
    with model.random.aside(9):
        done = model.net.forward(batch.x, model.noise("dropout"))
    sent, mask = done.inputs[1][0], done.masks[1][0]
    assert sent.unique().tolist() == pytest.approx([0, 4 / 3])
    assert 0.18 < (mask == 0).double().mean() < 0.32

    def loss(w):
        p = (cases.x @ w["layer1.weights"][0] + w["layer1.bias"][0]).sigmoid() * mask
        return loss_of((p + (sent - p).detach()) @ w["layer2.weights"][0] + w["layer2.bias"][0], cases.y).mean()

    with model.random.aside(9):
        assert_gradient(model, batch, loss)


@pytest.mark.parametrize(
    ("neuron", "target", "output"),
    [
        ("rectified", "three", "softmax"),
        ("leaky", "real", "linear"),
        ("tanh", "two", "logistic"),
        ("logistic", "three", "logistic"),
        ("softmax", "three", "linear"),
    ],
)
def test_the_compiled_passes_in_float32(build, neuron, target, output):
    settings = {"model.hidden": [70, 19, 3], "model.neuron": neuron, "model.output": output, "model.dropout": 0}
    model, cases, batch = randomised(build("mlp", (X, TARGETS[target]), settings))
    batch.weight = torch.linspace(0.2, 2, 12)[None]

    def loss(w):
        return (loss_of(dense(w, cases.x, neuron), cases.y, output) * batch.weight[0]).mean()

    assert_gradient(model, batch, loss, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("pooling", "padding", "neuron", "kernel"),
    [("max", True, "rectified", 7), ("max", False, "leaky", 3), ("max", True, "tanh", 2), ("mean", False, "tanh", 3)],
)
def test_the_convolutional_net(build, pooling, padding, neuron, kernel, dtype):
    shape = {"channels": [19, 3], "kernel": kernel, "hidden": [5], "pooling": pooling, "padding": padding}
    settings = EXACT | {f"model.{key}": value for key, value in shape.items()}
    settings |= {"model.neuron": neuron, "model.shift": 0, "train.dtype": dtype}
    model, cases, batch = randomised(build("cnn", (PICTURES, np.arange(6) % 3), settings))
    pool = F.max_pool2d if pooling == "max" else F.avg_pool2d

    def outputs(w):
        x = cases.x.view(6, 9, 7, 3).permute(0, 3, 1, 2)
        for layer in ("conv1", "conv2"):
            z = F.conv2d(x, w[f"{layer}.weights"][0], w[f"{layer}.bias"][0], padding=padding * (kernel // 2))
            x = NEURONS[neuron](pool(z, 2, ceil_mode=True))
        return dense(w, x.permute(0, 2, 3, 1).flatten(1), neuron)

    tolerance = {"atol": 1e-3, "rtol": 1e-3} if dtype == "float32" else {}
    assert_gradient(model, batch, lambda w: loss_of(outputs(w), cases.y).mean(), **tolerance)
    if dtype == "float64" or neuron == "tanh":
        assert_curvature(model, batch, outputs, lambda z: loss_of(z, cases.y).mean(), **tolerance)


@pytest.mark.parametrize("target", ["three", "real"])
def test_the_mixture_of_experts(build, target):
    settings = EXACT | {"model.experts": 3, "model.hidden": [4], "model.gate_hidden": [2], "model.neuron": "tanh"}
    model, cases, batch = randomised(build("mixture-of-experts", (X, TARGETS[target]), settings))

    def log_likelihood(z):
        if target == "three":
            return -loss_of(z, cases.y)
        return torch.distributions.Normal(z[:, :2], (z[:, 2:].exp() + 1e-3).sqrt()).log_prob(cases.y).sum(1)

    def loss(w):
        own = torch.stack([log_likelihood(dense(w, cases.x, "tanh", f"expert{i}.")) for i in (1, 2, 3)], 1)
        return -(dense(w, cases.x, "tanh", "gate.").softmax(1) * own.exp()).sum(1).log().mean()

    assert_gradient(model, batch, loss)

    single = randomised(build("mixture-of-experts", (X, TARGETS[target]), settings | {"train.dtype": "float32"}))
    torch.testing.assert_close(
        finish(single[0].gradient(single[2], torch.zeros(1))), finish(model.gradient(batch, model.zeros(1))).float()
    )
    torch.testing.assert_close(pack(single[0].params.grad), pack(model.params.grad).float())

    # Its curvature is only a bound, but Hessian-free needs that to be symmetric and positive.
    parameters, product, columns = model.params, model.gauss_newton(batch), []
    for v in torch.eye(parameters.count, dtype=torch.float64):
        product(unpack(v[None], parameters.layout), None)
        columns.append(pack(parameters.grad))
    torch.testing.assert_close(torch.cat(columns), torch.cat(columns).T)
    assert torch.linalg.eigvalsh(torch.cat(columns)).min() > -1e-9


def test_dropout_in_a_cnn_passes_no_gradient_to_the_maps_that_it_drops(build):
    settings = EXACT | {"model.dropout": 0.999999, "model.hidden": [], "model.neuron": "tanh"}
    model, _, batch = randomised(build("cnn", (PICTURES, np.arange(6) % 3), settings))
    finish(model.gradient(batch, model.zeros(1)))
    assert model.params.grad["layer1.bias"].any()
    assert not model.params.grad["conv1.weights"].any()


def test_class_weights_multiply_row_weights_and_enter_the_measured_loss(build):
    settings = EXACT | {"model.hidden": [5], "model.class_weights.0": 4}
    model, cases, batch = randomised(build("mlp", (X, TARGETS["three"]), settings))
    batch.weight = torch.linspace(0.2, 2, 12, dtype=torch.float64)[None]

    def losses(w):
        return loss_of(dense(w, cases.x, "rectified"), cases.y) * torch.tensor([2, 0.5, 0.5])[cases.y]

    torch.testing.assert_close(model.measure(cases)["loss"][0], losses(model.params.values))
    assert_gradient(model, batch, lambda w: (losses(w) * batch.weight[0]).mean())
