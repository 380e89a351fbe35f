"""Supervised nets: the perceptron, regressions, dense and convolutional nets, and experts."""

from functools import cache

import numpy as np
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from benchmarks.harness import Timing, benchmark, clocked, fitted, trained
from benchmarks.inputs import NO_HOLDOUT, dense, fashion
from benchmarks.loops import batches, descend, fit, layers, right, step_flops
from reverie.engine.backend.devices import CPU
from reverie.engine.backend.products import has_bfloat16
from reverie.engine.data import prepare
from reverie.engine.settings import DataSettings, Needs

BARE = NO_HOLDOUT | {f"train.{key}": 0 for key in ("warmup", "weight_decay", "clip", "patience")}
"""Everyone takes the same steps: at a fixed rate, with no decay and no validation."""
BARE |= {"train.schedule": "constant", "model.dropout": 0}


def training(preset, data, settings, epochs, flops=0, figure="accuracy"):
    """Reverie's entry. Quality is on the training rows, for everyone."""

    def ours():
        summary = trained(preset, data, settings=settings, epochs=epochs)
        return Timing(summary.train_seconds, f"{figure} {summary.metrics['train'][figure]:.3f}", flops)

    return ours


def fitting(make, x, y, flops=0):
    """A scikit-learn classifier's entry."""
    return clocked(lambda: make.fit(x, y), lambda net: right(net.predict(x), y), flops)


@torch.no_grad()
def answered(net, x):
    return torch.cat([net.eval()(piece).argmax(1) for piece in torch.from_numpy(x).split(500)])


def classifying(net, optimizer, x, y, batch, epochs, flops=0):
    def quality():
        return right(answered(net, x), y)

    return fit(optimizer, lambda x, y: cross_entropy(net(x), y), (x, y), batch, epochs, quality, flops)


@benchmark(
    "`perceptron`, 10 epochs",
    small=dict(rows=20_000, columns=13, classes=2),
    usual=dict(rows=10_000, columns=101, classes=7),
    large=dict(rows=100_000, columns=101, classes=7),
    linear=True,
)
def perceptron(rows, columns, classes):
    x, y = dense(rows, columns, classes)

    def sklearn():
        from sklearn.linear_model import SGDClassifier

        rule = dict(penalty=None, learning_rate="constant", eta0=1, average=True)
        return fitting(SGDClassifier("perceptron", max_iter=10, tol=None, random_state=0, n_jobs=-1, **rule), x, y)

    return {"Reverie": training("perceptron", (x, y), NO_HOLDOUT, 10), "scikit-learn": sklearn}


@benchmark(
    "`linear`, 10 epochs of the delta rule, batch 500",
    small=dict(rows=30_000, columns=13),
    usual=dict(rows=30_000, columns=201),
    large=dict(rows=300_000, columns=201),
    linear=True,
)
def linear(rows, columns):
    """PyTorch does the same work. scikit-learn has no batches, but is the quickest peer to the same error."""
    x = dense(rows, columns)[0]
    y = x @ np.linspace(-1, 1, columns, dtype=np.float32) + np.random.default_rng(0).standard_normal(rows, np.float32)

    def sklearn():
        from sklearn.linear_model import SGDRegressor

        net = SGDRegressor(penalty=None, eta0=0.1 / columns, max_iter=10, tol=None, random_state=0)
        return clocked(lambda: net.fit(x, y), lambda _: f"rmse {np.sqrt(np.mean((net.predict(x) - y) ** 2)):.3f}")

    def pytorch():
        torch.manual_seed(0)
        net = nn.Linear(columns, 1)

        def loss(x, y):
            return mse_loss(net(x)[:, 0], y) / 2

        def quality():
            return f"rmse {(2 * loss(*map(torch.from_numpy, (x, y)))).sqrt():.3f}"

        return fit(torch.optim.SGD(net.parameters(), 0.02, fused=True), loss, (x, y), 500, 10, quality)

    ours = training("linear", (x, y), NO_HOLDOUT | {"train.batch_size": 500}, 10, figure="rmse")
    return {"Reverie": ours, "scikit-learn": sklearn, "PyTorch": pytorch}


def regression(preset, x, y, steps):
    """Both minimise the same cost by L-BFGS."""
    settings = NO_HOLDOUT | {"train.optimizer": "lbfgs", "train.weight_decay": 1 / len(x)}

    def sklearn():
        from sklearn.linear_model import LogisticRegression

        return fitting(LogisticRegression(max_iter=steps, tol=0), x, y)

    return {"Reverie": training(preset, (x, y), settings, steps), "scikit-learn": sklearn}


@benchmark(
    "`logistic`, 10 steps of L-BFGS",
    small=dict(rows=20_000, columns=13),
    usual=dict(rows=50_000, columns=101),
    large=dict(rows=500_000, columns=101),
    linear=True,
)
def logistic(rows, columns):
    return regression("logistic", *dense(rows, columns, 2), 10)


@benchmark(
    "`softmax`, 30 steps of L-BFGS on Fashion-MNIST",
    small=dict(rows=1_000),
    usual=dict(rows=6_000),
    large=dict(rows=60_000),
    linear=True,
)
def softmax(rows):
    return regression("softmax", *fashion(rows), 30)


def momentum_epochs(x, y, hidden, batch, epochs):
    sizes = [x.shape[1], *hidden, 10]
    flops = step_flops(sizes) * len(x) * epochs * (hidden[0] > 100)
    settings = BARE | {"model.hidden": hidden, "train.batch_size": batch, "train.learning_rate": 0.05}

    def sklearn():
        from sklearn.neural_network import MLPClassifier

        rule = dict(solver="sgd", alpha=0, batch_size=batch, learning_rate_init=0.05, nesterovs_momentum=False)
        return fitting(
            MLPClassifier(hidden, max_iter=epochs, n_iter_no_change=epochs, random_state=0, **rule), x, y, flops
        )

    def pytorch():
        torch.manual_seed(0)
        net = layers(sizes)
        return classifying(net, torch.optim.SGD(net.parameters(), 0.05, 0.9, fused=True), x, y, batch, epochs, flops)

    peer = {"PyTorch": pytorch} if flops else {"scikit-learn": sklearn}
    return {"Reverie": training("mlp", (x, y), settings, epochs, flops)} | peer


@benchmark(
    "`mlp`, two epochs of Fashion-MNIST",
    small=dict(rows=3_000, hidden=[37], batch=32),
    usual=dict(rows=8_000, hidden=[300, 100], batch=100),
    large=dict(rows=80_000, hidden=[300, 100], batch=100),
    linear=True,
)
def mlp(rows, hidden, batch):
    return momentum_epochs(*fashion(rows), hidden, batch, 2)


def wide_epoch(rows, batch, neuron, precision):
    """The inputs are dense, and so are the activities of tanh units. PyTorch's bfloat16 is its autocast."""
    (x, y), sizes = dense(rows, 801, 10), [801, 1000, 1000, 10]
    flops = step_flops(sizes) * rows * (precision == "full")
    settings = BARE | {"model.hidden": sizes[1:-1], "model.neuron": neuron, "train.precision": precision}
    settings |= {"train.optimizer": "momentum", "train.batch_size": batch, "train.learning_rate": 0.01}

    def pytorch():
        torch.manual_seed(0)
        net = layers(sizes, {"rectified": nn.ReLU, "tanh": nn.Tanh}[neuron])
        optimizer = torch.optim.SGD(net.parameters(), 0.01, 0.9, fused=True)

        @torch.autocast("cpu", enabled=precision == "bfloat16" and has_bfloat16(CPU))
        def loss(x, y):
            return cross_entropy(net(x), y)

        return fit(optimizer, loss, (x, y), batch, 1, lambda: right(answered(net, x), y), flops)

    return {"Reverie": training("mlp", (x, y), settings, 1, flops), "PyTorch": pytorch}


WIDE = {
    "usual": dict(rows=20_000, batch=100, neuron="rectified"),
    "no zeros": dict(rows=20_000, batch=500, neuron="tanh"),
}


@benchmark("`mlp`, an epoch of a 1000-1000 net", **WIDE)
def wide(rows, batch, neuron):
    return wide_epoch(rows, batch, neuron, "full")


@benchmark("`mlp`, an epoch of a 1000-1000 net in bfloat16", **WIDE)
def wide_in_bfloat16(rows, batch, neuron):
    return wide_epoch(rows, batch, neuron, "bfloat16")


@benchmark(
    "`mlp` on digits",
    **{
        "64-64-10, batch 32, 100 epochs": dict(name="digits8", hidden=[64], batch=32, epochs=100),
        "784-256-128-10, batch 128, an epoch of MNIST": dict(name="mnist", hidden=[256, 128], batch=128, epochs=1),
    },
)
def digits(name, hidden, batch, epochs):
    train = prepare(DataSettings(source=name, validation=0, test=0), Needs(target="required")).train
    return momentum_epochs(train.x, train.y, hidden, batch, epochs)


@benchmark(
    "`mlp`, Adam and dropout on real values",
    small=dict(rows=6_000, columns=13, hidden=[45, 23]),
    usual=dict(rows=20_000, columns=101, hidden=[333, 77]),
    large=dict(rows=200_000, columns=101, hidden=[333, 77]),
    linear=True,
)
def table(rows, columns, hidden):
    x, y = dense(rows, columns)
    settings = {"model.hidden": hidden, "model.dropout": 0.2, "train.optimizer": "adam", "train.learning_rate": 0.002}

    def pytorch():
        torch.manual_seed(0)
        net = layers([columns, *hidden, 7], dropout=0.2)
        return classifying(net, torch.optim.Adam(net.parameters(), 0.002, fused=True), x, y, 64, 1)

    return {"Reverie": training("mlp", (x, y), BARE | settings | {"train.batch_size": 64}, 1), "PyTorch": pytorch}


@benchmark("`mlp`, time to an accuracy of 87% on Fashion-MNIST", usual={}, warm=False)
def equal_quality():
    """Both use the recipe that `mlp` chooses, fitted to the fewest epochs that get there. Only that run is timed.

    The epochs are chosen on half of the test pictures, and the accuracy shown is of the other half.
    """
    (x, y), (test, truth) = fashion(60_000), fashion(10_000, test=True)
    choosing, judging = slice(5_000), slice(5_000, None)

    def fewest(attempt):
        for epochs in range(1, 6):
            seconds, answers = attempt(epochs)
            if np.mean(np.asarray(answers[choosing]) == truth[choosing]) >= 0.87:
                return Timing(seconds, f"{right(answers[judging], truth[judging])}, epoch {epochs}")
        raise RuntimeError("Five epochs did not reach 87%.")

    def ours(epochs):
        run = fitted("mlp", (x, y), settings=NO_HOLDOUT, epochs=epochs)
        return run.summary.train_seconds, run.predict(test)

    def pytorch(epochs):
        torch.manual_seed(0)
        net, steps = layers([784, 256, 128, 10]), 600 * epochs
        for layer in net[::2]:
            nn.init.kaiming_normal_(layer.weight)
        optimizer = torch.optim.SGD(net.parameters(), 0.1, 0.9, weight_decay=2e-4, fused=True)

        def loop():
            for step, (rows, targets) in enumerate(batches([torch.from_numpy(x), torch.from_numpy(y)], 100, epochs)):
                optimizer.param_groups[0]["lr"] = 0.1 * min(0.1 + 18 * step / steps, (1 - step / steps) / 0.95)
                descend(optimizer, cross_entropy(net(rows), targets))

        return clocked(loop).seconds, answered(net, test)

    return {"Reverie": lambda: fewest(ours), "PyTorch": lambda: fewest(pytorch)}


@cache
def reader(preset):
    return fitted(preset, fashion(3_000), settings=NO_HOLDOUT, epochs=2)


def predicting(preset, rows, net, piece, flops):
    """PyTorch is given Reverie's weights, and the rows in the pieces that suit it best."""
    x, y = fashion(rows, test=True)

    def ours():
        run = reader(preset)
        return clocked(lambda: run.predict(x), lambda answers: right(answers, y), flops * rows)

    @torch.inference_mode()
    def pytorch():
        torch.manual_seed(0)
        learned = reader(preset).export()
        names = sorted(learned, key=lambda name: (name.split(".")[0], name.endswith("bias")))
        for own, name in zip(net.parameters(), names, strict=True):
            own.copy_(torch.from_numpy(learned[name].T if learned[name].ndim == 2 else learned[name]))
        pieces = torch.from_numpy(x).split(piece)
        return clocked(lambda: torch.cat([net(p).argmax(1) for p in pieces]), lambda a: right(a, y), flops * rows)

    return {"Reverie": ours, "PyTorch": pytorch}


@benchmark("`mlp`, prediction", small=dict(rows=5_000), usual=dict(rows=20_000), large=dict(rows=200_000), linear=True)
def mlp_prediction(rows):
    return predicting("mlp", rows, layers([784, 256, 128, 10]), 2048, 2 * (784 * 256 + 256 * 128 + 1280))


class ConvNet(nn.Module):
    """As `cnn` makes it for these pictures, in the memory layout that is quickest on a CPU."""

    def __init__(self):
        super().__init__()
        stages = [(nn.Conv2d(a, b, 5), nn.MaxPool2d(2), nn.ReLU(True)) for a, b in ((1, 16), (16, 32))]
        self.maps = nn.Sequential(*stages[0], *stages[1]).to(memory_format=torch.channels_last)
        self.dense = layers([512, 128, 10])

    def forward(self, x):
        return self.dense(self.maps(x.view(-1, 28, 28, 1).permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1))


CONV_FLOPS = 2 * (576 * 25 * 16 + 64 * 400 * 32 + 512 * 128 + 1280)


@benchmark(
    "`cnn`, an epoch of Fashion-MNIST",
    small=dict(rows=1_280),
    usual=dict(rows=4_480),
    large=dict(rows=44_800),
    linear=True,
)
def cnn(rows):
    (x, y), flops = fashion(rows), (3 * CONV_FLOPS - 2 * 576 * 25 * 16) * rows
    settings = BARE | {"model.shift": 0, "train.batch_size": 64, "train.learning_rate": 0.02}

    def pytorch():
        torch.manual_seed(0)
        net = ConvNet()
        optimizer = torch.optim.SGD(net.parameters(), 0.02, 0.9, nesterov=True, fused=True)
        return classifying(net, optimizer, x, y, 64, 1, flops)

    return {"Reverie": training("cnn", (x, y), settings, 1, flops), "PyTorch": pytorch}


@benchmark("`cnn`, prediction", small=dict(rows=2_000), usual=dict(rows=6_000), large=dict(rows=60_000), linear=True)
def cnn_prediction(rows):
    return predicting("cnn", rows, ConvNet(), 128, CONV_FLOPS)


@benchmark(
    "`mixture-of-experts`, an epoch",
    small=dict(rows=15_000, columns=13, count=4),
    usual=dict(rows=30_000, columns=101, count=9),
    large=dict(rows=300_000, columns=101, count=9),
    linear=True,
)
def experts(rows, columns, count):
    x, y = dense(rows, columns)
    settings = BARE | {"model.experts": count, "train.batch_size": 100, "train.learning_rate": 0.01}

    class Mixture(nn.Linear):
        """The gate and all the experts are one product."""

        def forward(self, x):
            gate, own = super().forward(x).split([count, 7 * count], 1)
            return (gate.log_softmax(1)[..., None] + own.view(-1, count, 7).log_softmax(2)).logsumexp(1)

    def pytorch():
        torch.manual_seed(0)
        net = Mixture(columns, 8 * count)
        return classifying(net, torch.optim.Adam(net.parameters(), 0.01, fused=True), x, y, 100, 1)

    return {"Reverie": training("mixture-of-experts", (x, y), settings, 1), "PyTorch": pytorch}
