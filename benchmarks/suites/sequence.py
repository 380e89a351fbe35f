"""Reservoirs, delay taps and recurrent nets. PyTorch's loops keep their data resident and use its fused Adam."""

from functools import cache, partial

import numpy as np

from benchmarks.harness import Timing, benchmark, clocked, fitted, trained
from benchmarks.inputs import NO_HOLDOUT, fashion
from reverie.engine.data.read import named

ADAM = {"train.optimizer": "adam", "train.learning_rate": 0.003, "train.schedule": "constant", "train.warmup": 0}
ADAM |= {"train.weight_decay": 0, "train.patience": 0, "train.clip": 1}
WASHOUT, RIDGE = 100, 1e-5


def series(steps):
    """Two beating tones, bent and noisy, with unit variance."""
    t, noise = np.arange(steps), np.random.default_rng(0).normal(size=steps)
    y = np.tanh(np.sin(t / 3.7) + np.sin(t / 8.9) * np.cos(t / 5.3)) + 0.03 * noise
    return (y - y.mean()) / y.std()


def windows(y, length):
    return np.lib.stride_tricks.sliding_window_view(y, length)


def rmse(errors):
    return f"rmse {np.sqrt(np.mean(np.square(errors))):.3f}"


def on_series(preset, y, settings, **options):
    summary = trained(preset, y, settings=NO_HOLDOUT | settings, **options)
    return Timing(summary.train_seconds, rmse(summary.metrics["train"]["rmse"]))


def reservoir_settings(units, connections):
    return {"model.units": units, "model.connections": connections, "model.ridge": RIDGE, "model.washout": WASHOUT}


def their_reservoir(units, connections):
    from reservoirpy.nodes import Reservoir

    rng = np.random.default_rng(0)
    drive = {"Win": rng.normal(0, 0.2, (units, 1)), "bias": rng.normal(0, 0.4, units)}
    reservoir = Reservoir(units, sr=0.9, rc_connectivity=connections / units, seed=0, **drive)
    reservoir.initialize(np.zeros((1, 1)))
    return reservoir


def their_fit(reservoir, y):
    from reservoirpy.nodes import Ridge

    states = reservoir.run(y[:-1, None])[WASHOUT:]
    return states, Ridge(ridge=RIDGE * len(y)).fit(states, y[WASHOUT + 1 :, None])


@benchmark(
    "`esn`, fitting in float64",
    small=dict(steps=8_000, units=100, connections=10),
    usual=dict(steps=8_000, units=500, connections=12),
    large=dict(steps=80_000, units=500, connections=12),
    wide=dict(steps=8_000, units=2_000, connections=12),
    wired=dict(steps=8_000, units=2_000, connections=200),
    linear=True,
)
def reservoir_fit(steps, units, connections):
    """Both draw and scale the reservoir off the clock."""
    y = series(steps)

    def theirs():
        reservoir = their_reservoir(units, connections)
        return clocked(lambda: their_fit(reservoir, y), lambda fit: rmse(fit[1].run(fit[0])[:, 0] - y[WASHOUT + 1 :]))

    return {"Reverie": lambda: on_series("esn", y, reservoir_settings(units, connections)), "reservoirpy": theirs}


def forecasts(y, steps, preset, settings, peer, learn):
    """Both hear 100 values and then run freely. `learn(y)` gives a function from each value to the next."""

    @cache
    def ours():
        return fitted(preset, y, settings=NO_HOLDOUT | settings, epochs=1).forecast

    @cache
    def theirs():
        advance = learn(y)

        def forecast(steps, past):
            found = [[advance(value) for value in past][-1]]
            while len(found) < steps:
                found.append(advance(found[-1]))
            return np.array(found)

        return forecast

    def timed(forecast):
        errors = [forecast(5, y[end - 100 : end]) - y[end : end + 5] for end in range(200, 2_200, 100)]
        return clocked(lambda: forecast(steps, y[-100:]), lambda _: f"5 steps' {rmse(errors)}")

    return {"Reverie": lambda: timed(ours()), peer: lambda: timed(theirs())}


@benchmark(
    "`esn`, forecasting",
    small=dict(steps=5_000, units=100),
    usual=dict(steps=10_000, units=500),
    large=dict(steps=100_000, units=500),
    linear=True,
)
def reservoir_forecast(steps, units):
    def learn(y):
        reservoir = their_reservoir(units, 12)
        readout = their_fit(reservoir, y)[1]
        return lambda value: readout.step(reservoir.step(np.array([value])))[0]

    return forecasts(series(3_000), steps, "esn", reservoir_settings(units, 12), "reservoirpy", learn)


@benchmark(
    "`autoregressive`, fitting in float64",
    small=dict(steps=400_000, taps=13),
    usual=dict(steps=100_000, taps=100),
    large=dict(steps=1_000_000, taps=100),
    linear=True,
)
def autoregression(steps, taps):
    from sklearn.linear_model import Ridge

    y = series(steps)
    x, target, peer = windows(y[:-1], taps), y[taps:], Ridge(RIDGE * steps)
    return {
        "Reverie": lambda: on_series("autoregressive", y, {"model.taps": taps, "model.ridge": RIDGE}),
        "scikit-learn": lambda: clocked(
            lambda: peer.fit(x, target), lambda _: rmse(peer.predict(x[:9999]) - target[:9999])
        ),
    }


@benchmark(
    "`delay-net`, an epoch",
    small=dict(steps=20_000, taps=12, hidden=37),
    usual=dict(steps=40_000, taps=49, hidden=64),
    large=dict(steps=400_000, taps=49, hidden=64),
    linear=True,
)
def delay_net(steps, taps, hidden):
    from sklearn.neural_network import MLPRegressor

    y = series(steps).astype(np.float32)
    settings = ADAM | {"model.taps": taps, "model.hidden": [hidden] * 2, "train.batch_size": 64, "train.clip": 0}
    x, target = windows(y[:-1], taps).copy(), y[taps:]
    peer = MLPRegressor(
        hidden_layer_sizes=[hidden] * 2, activation="tanh", alpha=0, batch_size=64, learning_rate_init=0.003, max_iter=1
    )
    return {
        "Reverie": lambda: on_series("delay-net", y, settings, epochs=1),
        "scikit-learn": lambda: clocked(lambda: peer.fit(x, target), lambda _: rmse(peer.predict(x) - target)),
    }


class Net:
    """A recurrent layer and a linear one, in plain PyTorch. Inputs are [steps, rows, inputs]."""

    def __init__(self, kind, inputs, hidden, outputs):
        import torch

        torch.manual_seed(0)
        self.cells = (torch.nn.RNN if kind == "rnn" else torch.nn.LSTM)(inputs, hidden)
        self.output = torch.nn.Linear(hidden, outputs)
        self.weights = [*self.cells.parameters(), *self.output.parameters()]
        self.adam = torch.optim.Adam(self.weights, 0.003, fused=True)

    def __call__(self, x, last):
        return self.output(self.cells(x)[0][-last:])

    def learn(self, loss, items):
        """`loss` takes 32 of the `items`. Returns a function that measures it on a sample of them."""
        import torch

        for batch in items[torch.randperm(len(items))].split(32):
            self.adam.zero_grad()
            loss(batch).backward()
            torch.nn.utils.clip_grad_norm_(self.weights, 1, foreach=True)
            self.adam.step()
        return lambda: loss(items[:: 1 + len(items) // 256]).item()

    def stepper(self):
        """For one step at a time a bare cell is quicker than the layer."""
        import torch

        weights, state = [each.detach() for each in self.weights], None

        def step(x):
            nonlocal state
            state = torch.lstm_cell(x, state or [x.new_zeros(len(x), self.cells.hidden_size)] * 2, *weights[:4])
            return torch.nn.functional.linear(state[0], *weights[4:])

        return step


def after_learning(learn, answer):
    learn()
    return answer


def row_by_row(rows, test=False):
    x, y = fashion(rows, test=test)
    return ((x - 0.29) / 0.35).reshape(rows, 28, 28), y


def their_classifier(kind, hidden, x, y):
    import torch

    net, x, y = Net(kind, 28, hidden, 10), torch.from_numpy(x).transpose(0, 1).contiguous(), torch.from_numpy(y)

    def predict(x):
        with torch.inference_mode():
            return torch.cat(
                [net(some.transpose(0, 1), 1)[0].argmax(1) for some in torch.from_numpy(x).split(256)]
            ).numpy()

    def loss(rows):
        return torch.nn.functional.cross_entropy(net(x[:, rows], 1)[0], y[rows])

    return lambda: net.learn(loss, torch.arange(len(y))), predict


def classifier_epoch(kind, rows, hidden):
    (x, y), (others, truth) = row_by_row(rows), row_by_row(1_000, test=True)
    flops = 4 * rows * 28 * hidden * (4 * 28 + 6 * hidden) if kind == "lstm" and hidden >= 128 else 0

    def ours():
        run = fitted(
            kind, (x, y), settings=NO_HOLDOUT | ADAM | {"model.hidden": hidden, "train.batch_size": 32}, epochs=1
        )
        return Timing(run.summary.train_seconds, f"accuracy {(run.predict(others) == truth).mean():.2f}", flops)

    def theirs():
        learn, predict = their_classifier(kind, hidden, x, y)
        return clocked(learn, lambda _: f"accuracy {(predict(others) == truth).mean():.2f}", flops)

    return {"Reverie": ours, "PyTorch": theirs}


for name in ("rnn", "lstm"):
    benchmark(
        f"`{name}`, an epoch of Fashion-MNIST read row by row",
        small=dict(kind=name, rows=1_600, hidden=37),
        usual=dict(kind=name, rows=1_500, hidden=128),
        large=dict(kind=name, rows=15_000, hidden=128),
        linear=True,
    )(classifier_epoch)


@benchmark("`lstm`, classifying", small=dict(rows=10_000, hidden=37), usual=dict(rows=5_000, hidden=128))
def classify(rows, hidden):
    known, (x, y) = row_by_row(1_600), row_by_row(rows, test=True)
    run = cache(lambda: fitted("lstm", known, settings=NO_HOLDOUT | ADAM | {"model.hidden": hidden}, epochs=1))
    predict = cache(lambda: after_learning(*their_classifier("lstm", hidden, *known)))
    flops = 2 * rows * 28 * (28 + hidden) * hidden * 4

    def accuracy(found):
        return f"accuracy {(found == y).mean():.2f}"

    return {
        "Reverie": lambda: clocked(partial(run().predict, x), accuracy, flops),
        "PyTorch": lambda: clocked(partial(predict(), x), accuracy, flops),
    }


def their_forecaster(y, hidden):
    """Windows of 64 steps, 8 apart, of which the last 48 are taught, as in Reverie."""
    import torch

    net, y, steps = Net("lstm", 1, hidden, 1), torch.from_numpy(y).float()[:, None], torch.arange(-64, 1)[:, None]

    def loss(ends):
        window = y[ends + steps]
        return torch.nn.functional.mse_loss(net(window[:-1], 48), window[-48:])

    return net, lambda: net.learn(loss, torch.arange(64, len(y), 8))


def forecaster_settings(hidden):
    return ADAM | {"model.hidden": hidden, "model.window": 64, "train.batch_size": 32}


@benchmark("`lstm`, an epoch of a series", usual=dict(steps=30_000, hidden=32))
def series_epoch(steps, hidden):
    y = series(steps)
    return {
        "Reverie": lambda: on_series("lstm", y, forecaster_settings(hidden), epochs=1),
        "PyTorch": lambda: clocked(their_forecaster(y, hidden)[1], lambda loss: rmse(np.sqrt(loss()))),
    }


@benchmark("`lstm`, forecasting", usual=dict(steps=10_000, hidden=32))
def recurrent_forecast(steps, hidden):
    def learn(y):
        import torch

        net, epoch = their_forecaster(y, hidden)
        epoch()
        step, x = net.stepper(), torch.zeros(1, 1)
        return lambda value: step(x.fill_(value)).item()

    return forecasts(series(20_000), steps, "lstm", forecaster_settings(hidden), "PyTorch", learn)


def prose(length):
    text = named.embedded("opticks.txt").read_text()
    return (text * (1 + length // len(text)))[:length]


def their_writer(text, hidden):
    import torch

    alphabet, numbers = np.unique(list(text), return_inverse=True)
    net, numbers = Net("lstm", len(alphabet), hidden, len(alphabet)), torch.from_numpy(numbers)
    letters, steps = torch.eye(len(alphabet)), torch.arange(-48, 1)[:, None]

    def loss(ends):
        window = numbers[ends + steps]
        return torch.nn.functional.cross_entropy(net(letters[window[:-1]], 48).flatten(0, 1), window[1:].flatten())

    def write(count, length):
        step, drawn = net.stepper(), [torch.zeros(count, dtype=torch.int64)]
        for _ in range(length):
            drawn.append(torch.multinomial(step(letters[drawn[-1]]).softmax(1), 1)[:, 0])
        return ["".join(row) for row in alphabet[torch.stack(drawn[1:], 1).numpy()]]

    return lambda: net.learn(loss, torch.arange(48, len(text), 48)), write


def our_writer(text, hidden):
    settings = NO_HOLDOUT | ADAM | {"model.hidden": hidden, "model.window": 48, "train.batch_size": 32}
    return fitted("char-lstm", np.array([text]), settings=settings, epochs=1)


@benchmark(
    "`char-lstm`, an epoch",
    small=dict(length=40_000, hidden=37),
    usual=dict(length=30_000, hidden=128),
    large=dict(length=300_000, hidden=128),
    linear=True,
)
def reading(length, hidden):
    text = prose(length)

    def ours():
        summary = our_writer(text, hidden).summary
        return Timing(summary.train_seconds, f"loss {summary.metrics['train']['loss']:.2f}")

    return {
        "Reverie": ours,
        "PyTorch": lambda: clocked(their_writer(text, hidden)[0], lambda loss: f"loss {loss():.2f}"),
    }


@benchmark(
    "`char-lstm`, writing",
    small=dict(count=1, length=2_000),
    usual=dict(count=64, length=500),
    large=dict(count=64, length=5_000),
    linear=True,
)
def writing(count, length):
    text = prose(20_000)
    run, write = cache(lambda: our_writer(text, 128)), cache(lambda: after_learning(*their_writer(text, 128)))

    def spaces(passages):
        return f"{''.join(passages).count(' ') / (count * length):.0%} spaces"

    return {
        "Reverie": lambda: clocked(partial(run().sample, count, steps=length, temperature=1), spaces),
        "PyTorch": lambda: clocked(partial(write(), count, length), spaces),
    }
