"""Each model against autograd, a closed form or scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from reverie.engine import train
from reverie.engine.backend import dispatch, recurrence
from reverie.engine.backend.tracing import trace_net
from reverie.engine.errors import InputError
from reverie.engine.models.base import Setup, finish
from reverie.engine.models.sequence import task
from reverie.engine.optim.parameters import pack, unpack
from reverie.engine.settings import resolve
from reverie.engine.settings.kinds import model_class
from reverie.engine.training import setup

RNG = np.random.default_rng(0)
WAVE = np.sin(np.arange(700) / 3) + RNG.normal(0, 0.1, 700)
X = RNG.normal(size=(40, 7, 2))
MANY = RNG.normal(size=(600, 3, 1))
TARGETS = {"real, at the end": X.sum((1, 2)), "classes, at every step": (X.cumsum(1)[..., 0] > 0) * 1}


def started(preset, source, dtype="float64", **values):
    settings = resolve(preset, {"train.dtype": dtype} | {f"model.{k}": v for k, v in values.items()})
    data = setup.load_data(settings, source=source)
    settings = settings.settle(settings.model.tailor(settings, data))
    model = model_class(settings.model)(Setup([settings], data.encoding, len(data.train), torch.device("cpu")))
    setup.attach(model, data)
    model.start(model.data["train"])
    return model


def loss_of(z, batch):
    if batch.classes is None:
        return torch.nn.functional.mse_loss(z, batch.targets) / 2
    return torch.nn.functional.cross_entropy(z.flatten(0, 1), batch.classes.flatten())


def unrolled(w, x, last):
    states = [x.new_zeros(x.shape[1], w["hidden.bias"].shape[1])]
    for inputs in x:
        states.append(
            torch.tanh(inputs @ w["input.weights"][0] + states[-1] @ w["recurrent.weights"][0] + w["hidden.bias"])
        )
    h = torch.stack(states[1:])
    return h[-last:] @ w["output.weights"][0] + w["output.bias"], h


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_backpropagation_through_time_agrees_with_autograd(target, dtype):
    model = started("rnn", (X, TARGETS[target]), dtype, hidden=5)
    batch = model.task.batch(torch.arange(9))
    found = finish(model.gradient(batch))[0], model.p.flat_grad.clone()
    expected = model.p.differentiate(lambda w: loss_of(unrolled(w, batch.x, batch.last)[0], batch))
    torch.testing.assert_close(found, (expected, model.p.flat_grad))


@pytest.mark.parametrize("target", TARGETS)
def test_the_curvature_is_gauss_newton_plus_structural_damping(target):
    model = started("rnn", (X, TARGETS[target]), hidden=3)
    batch, p = model.task.batch(torch.arange(3)), model.p
    w, v, damping = pack(p.values), torch.tensor(RNG.normal(size=(1, p.count))), 2.0
    model.curvature(batch)(unpack(v, p.layout), torch.full((1, 1, 1), damping))

    def outputs(rows):
        return tuple(each.flatten() for each in unrolled(unpack(rows, p.layout), batch.x, batch.last))

    of_z, of_h = (each[:, 0] for each in torch.autograd.functional.jacobian(outputs, w))
    hessian = torch.autograd.functional.hessian(lambda z: loss_of(z.view_as(batch.targets), batch), outputs(w)[0])
    expected = of_z.T @ hessian @ of_z + damping * model.config.structural_damping * of_h.T @ of_h / (7 * 3)
    np.testing.assert_allclose(pack(p.grad)[0], expected @ v[0], atol=1e-7)


def test_hessian_free_learns_to_latch():
    settings = {"train.optimizer": "hessian-free", "model.hidden": 8, "train.batch_size": 200, "train.cg_steps": 15}
    assert train("rnn", "latch", settings=settings, epochs=1).metrics["test"]["accuracy"] > 0.99


def test_the_rnn_starts_at_its_spectral_radius():
    model = started("rnn", WAVE, spectral_radius=1.2)
    assert np.abs(np.linalg.eigvals(model.w)).max() == pytest.approx(1.2, rel=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_lstm_is_torchs(dtype, monkeypatch):
    model = started("lstm", (X, X.cumsum(1)), dtype, hidden=6)
    peer, x = torch.nn.LSTM(2, 6, dtype=model.dtype), torch.tensor(X, dtype=model.dtype)
    for own, values in zip(peer.parameters(), (model.u.T, model.w.T, model.b, 0 * model.b), strict=True):
        own.data.copy_(values)
    expected = peer(x)[0].detach() @ model.v + model.c
    with dispatch.kernels(False):
        torch.testing.assert_close(model.run(x, len(x))[0], expected)
    monkeypatch.delattr(recurrence, "last_features")  # The stock cell has a fused form in either precision.
    torch.testing.assert_close(model.run(x, len(x))[0], expected)


def test_the_reservoir_follows_its_equation():
    model = started("esn", np.column_stack([WAVE, WAVE**2]), units=9, leak=0.7)
    x, w = torch.tensor(X), torch.eye(9).double() @ model.w
    h = model.initial_state(x)
    for inputs, found in zip(x, model.forward(x, h), strict=True):
        h = 0.3 * h + 0.7 * torch.tanh(inputs @ model.u + h @ w + model.b)
        torch.testing.assert_close(found, h)


def test_an_lstm_starts_with_memories_of_every_length():
    write, keep, _, _ = started("lstm", WAVE, hidden=200, window=50).b.chunk(4)
    assert 1 <= keep.exp().min() < 3 and 47 < keep.exp().max() <= 50
    torch.testing.assert_close(write.sigmoid(), 1 - keep.sigmoid())


def test_the_backtests_persistence_repeats_the_last_value():
    settings = {"model.horizon": 3, "data.trend": "none"}
    metrics = train("autoregressive", np.arange(200.0), settings=settings).metrics["test"]
    assert metrics["persistence_rmse"] == pytest.approx(np.sqrt((1 + 4 + 9) / 3))


EQUATIONS = {
    "rnn": ["step", "forward", "output"],
    "lstm": ["gates", "step", "forward", "features", "output"],
    "char-lstm": ["gates", "step", "forward", "features", "output"],
    "esn": ["step", "forward", "features", "solve"],
    "autoregressive": ["forward", "solve"],
    "delay-net": ["forward"],
}


def halving(method):
    def override(*arguments):
        result = method(*arguments)
        return tuple(0.5 * each for each in result) if isinstance(result, tuple) else 0.5 * result

    return override


@pytest.mark.parametrize(("preset", "name"), [(preset, name) for preset in EQUATIONS for name in EQUATIONS[preset]])
def test_overriding_an_equation_changes_training_and_answers(preset, name, monkeypatch):
    source = np.array(["a quick brown fox. " * 40]) if preset == "char-lstm" else WAVE[:200]
    settings = {"model.units": 20} if preset == "esn" else {}

    def answer():
        return stock.sample(1, steps=200, seed=0) if preset == "char-lstm" else stock.forecast(5)

    stock = train(preset, source, settings=settings, epochs=1)
    before, kind = answer(), type(stock.model)
    monkeypatch.setattr(kind, name, halving(getattr(kind, name)))
    changed = train(preset, source, settings=settings, epochs=1).export()
    assert not all(np.allclose(changed[key], values, atol=1e-4) for key, values in stock.export().items())
    assert name == "solve" or not np.array_equal(before, answer())


@pytest.mark.parametrize("optimizer", ["nesterov", "hessian-free"])
def test_a_subclass_with_a_forward_of_its_own_learns_by_it(tmp_path, optimizer):
    (tmp_path / "mine.py").write_text(
        "from reverie.engine.models.sequence.rnn import RNN\n"
        "class Forgetful(RNN):\n"
        "    def forward(self, x, h):\n"
        "        return (x @ self.u + self.b).tanh()\n"
    )
    settings = {"model.class": f"{tmp_path}/mine.py:Forgetful", "model.hidden": 8, "train.optimizer": optimizer}
    scores = [
        train("rnn", (MANY, MANY[:, step, 0] > 0), settings=settings, epochs=15).metrics["test"]["accuracy"]
        for step in (-1, -2)
    ]
    assert scores[0] > 0.9 and scores[1] < 0.7


@pytest.mark.parametrize("preset", ["autoregressive", "delay-net", "rnn", "lstm", "esn"])
def test_a_state_carries_a_sequence_on(preset):
    model, x = started(preset, np.column_stack([WAVE, WAVE**2])), torch.tensor(X)
    if hasattr(model, "ridges"):
        model.v.normal_()
    state, outputs = None, []
    for some in x.split([30, 1, 9]):
        z, state = model.run(some, len(some), state)
        outputs.append(z)
    np.testing.assert_allclose(torch.cat(outputs), model.run(x, len(x))[0], atol=1e-10)


@pytest.mark.parametrize("preset", ["autoregressive", "delay-net", "rnn", "lstm", "esn"])
def test_a_forecast_is_each_prediction_fed_back(preset):
    run = train(preset, WAVE[:300], epochs=1, settings={"data.trend": "none", "data.season": 0})
    forecast = run.forecast(4)
    np.testing.assert_allclose(run.predict(np.append(WAVE[:300], forecast))[-4:], forecast, atol=5e-3)


@pytest.mark.parametrize("preset", ["rnn", "lstm", "esn"])
def test_the_stock_equations_have_a_kernel(preset):
    model = started(preset, WAVE, "float32")
    x = model.task.example().x
    assert trace_net(model, x, model.initial_state(x))


def test_training_windows_are_those_that_are_measured():
    series = np.column_stack([WAVE, WAVE**2])
    series[30:33, 0] = np.nan
    model, ends = started("lstm", series), torch.tensor([0, 5, 40, 559])
    found, expected = model.task.training_windows(ends), task.LongSequenceTask.training_windows(model.task, ends)
    torch.testing.assert_close(found[:3], expected[:3])


def test_a_readout_does_not_learn_a_missing_target_as_the_mean():
    y = np.column_stack([X[:, -1, 0], 3 * X[:, -2, 1]])
    incomplete = np.where(np.arange(40)[:, None] % 4 == [4, 0], np.nan, y)
    settings = {"model.taps": 2, "model.ridge": 1e-12}
    np.testing.assert_allclose(train("autoregressive", (X, incomplete), settings=settings).predict(X), y, atol=1e-6)
    with pytest.raises(InputError, match="every target"):
        train("autoregressive", (X, np.where(np.arange(40)[:, None] % 2 == [1, 0], np.nan, y)))


def test_a_constant_series_has_no_metric_that_is_not_a_number():
    metrics = train("autoregressive", np.full(40, 7.5)).metrics
    assert metrics["test"]["rmse"] == 0 and all(np.isfinite([*part.values()]).all() for part in metrics.values())


def test_a_series_too_large_for_its_precision_is_refused():
    with pytest.raises(InputError, match="float64"):
        train("rnn", 2.0 ** np.arange(150))


@pytest.mark.parametrize(
    ("preset", "source"),
    [("char-lstm", np.array(["a quick brown fox. " * 200])), ("rnn", (X, X.cumsum(1))), ("lstm", (X, X[..., 0] > 0))],
)
def test_metrics_by_row_average_to_the_splits_metric(preset, source):
    run = train(preset, source, epochs=1, settings={"model.hidden": 5})
    figures, weights = run.model.row_figures(run.attach_data().test)
    ((name, values),) = figures.items()
    assert len(values) > 1
    assert np.average(values, weights=weights) == pytest.approx(run.metrics["test"][name], rel=1e-5)


def test_the_autoregression_is_scikit_learns_ridge():
    run = train("autoregressive", WAVE, settings={"model.taps": 4, "model.ridge": 0.01})
    rows = np.lib.stride_tricks.sliding_window_view(run.attach_data().train.x[:, 0], 5)
    expected, found = Ridge(alpha=0.01 * len(rows)).fit(rows[:, :4], rows[:, 4]), run.export()
    np.testing.assert_allclose(found["readout.weights"][:, 0], expected.coef_, atol=1e-10)
    np.testing.assert_allclose(found["readout.bias"], expected.intercept_, atol=1e-10)


def test_the_readout_gathered_in_pieces_is_the_ridge_fit_on_all_the_states(monkeypatch):
    monkeypatch.setattr(task, "_MOST_ACTIVITIES", 1)
    run = train("esn", WAVE, settings={"model.units": 30, "model.ridge": 1e-4, "model.washout": 20, "model.leak": 0.7})
    x, model = torch.tensor(run.attach_data().train.x), run.model
    assert model.task.chunks() == 3
    inputs = torch.cat([x[:1] * 0, x[:-1]])[:, None]
    states = model.features(inputs, model.forward(inputs, x.new_zeros(1, 30)))[20:, 0]
    expected = Ridge(alpha=1e-4 * len(states)).fit(states, x[20:, 0])
    np.testing.assert_allclose(model.v[:, 0], expected.coef_, atol=1e-7)
    assert not model.moments.numel()


@pytest.mark.parametrize("validation", [0.2, 0])
def test_a_reservoir_larger_than_its_data_is_kept_from_fitting_the_noise(validation):
    settings = {"model.units": 150, "data.validation": validation, "data.test": 0.3}
    assert train("esn", WAVE[:250], settings=settings).metrics["test"]["rmse"] < 0.15


def test_output_feedback_makes_a_sine_of_the_commanded_frequency():
    settings = {"model.units": 100, "model.ridge": [1e-5, 1e-7]}
    assert train("esn", "sine", settings=settings).metrics["test"]["horizon_nrmse"] < 0.1
    assert train("esn", "sine", settings=settings | {"model.feedback": 0}).metrics["test"]["horizon_nrmse"] > 0.9
    with pytest.raises(InputError, match="hears nothing"):
        train("esn", WAVE, settings={"model.feedback": 0})


def test_separate_sequences_get_their_own_labels_back_at_any_length():
    run = train("rnn", epochs=8, settings={"train.learning_rate": 0.1, "model.hidden": 24})
    places, a, b = np.arange(31), 987_654_321, 123_456_789
    bits = run.predict(np.stack([a >> places & 1, b >> places & 1], 1)[None])
    assert bits @ 2**places == a + b


def test_settings_of_a_series_are_refused_for_separate_sequences():
    with pytest.raises(InputError, match="one long series"):
        train("rnn", "latch", settings={"model.window": 5})


def test_gradients_vanish_or_explode_with_the_recurrent_weights():
    model = started("rnn", (RNG.normal(size=(20, 60, 1)), RNG.normal(size=20)), spectral_radius=1.0)
    (view,) = (each.build() for each in model.views() if each.name == "gradients")
    _, halved, tripled = (line.y[-1] for line in view.lines)
    assert halved < 1e-9 and tripled > 10


def test_the_character_model_continues_a_prompt(tmp_path, reverie):
    (tmp_path / "text.txt").write_bytes("the café is open\r\n".encode("cp1252") * 200)
    settings = {"model.hidden": 24, "model.window": 16, "train.learning_rate": 0.05}
    run = train("char-lstm", tmp_path / "text.txt", settings=settings, epochs=15)
    assert run.sample(2, prompt="the c", steps=15, temperature=0).tolist() == ["the café is open\nthe"] * 2
    assert run.sample(1, prompt="Straße ", steps=1)[0].startswith("Straße ")
    assert run.sample(1, steps=30, temperature=3, seed=1) != run.sample(1, steps=30, temperature=3, seed=2)
    assert run.evaluate(["the café is open"]).metrics["test"]["bits_per_character"] < 1
    assert run.evaluate(["nepo si éfac eht"]).metrics["test"]["bits_per_character"] > 3
    refused = reverie("forecast", run.path, "--steps", 3)
    assert refused.status == 2 and "cannot forecast" in refused.err
