"""Each model against autograd, a closed form or scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge

from reverie.engine import train
from reverie.engine.backend.feedback import Bounded, Drawn
from reverie.engine.errors import InputError
from reverie.engine.models.base import Setup, finish
from reverie.engine.models.sequence import tasks
from reverie.engine.models.sequence.base import SequenceModel
from reverie.engine.optim.parameters import pack, unpack
from reverie.engine.settings import resolve
from reverie.engine.settings.kinds import model_class
from reverie.engine.training import setup

RNG = np.random.default_rng(0)
WAVE = np.sin(np.arange(700) / 3) + RNG.normal(0, 0.1, 700)
X = RNG.normal(size=(40, 7, 2))
TARGETS = {"real, at the end": X.sum((1, 2)), "classes, at every step": (X.cumsum(1)[..., 0] > 0) * 1}


def started(preset, source, dtype="float64", **values):
    settings = resolve(preset, {"train.dtype": dtype} | {f"model.{k}": v for k, v in values.items()})
    data = setup.load_data(settings, source=source)
    settings = settings.settle(settings.model.tailor(settings, data))
    model = model_class(settings.model)(Setup([settings], data.encoding, len(data.train), torch.device("cpu")))
    setup.attach(model, data)
    model.start(model.data["train"])
    return model


def unrolled(w, x, last):
    states = [x.new_zeros(x.shape[1], w["hidden.bias"].shape[1])]
    for inputs in x:
        states.append(
            torch.tanh(inputs @ w["input.weights"][0] + states[-1] @ w["recurrent.weights"][0] + w["hidden.bias"])
        )
    h = torch.stack(states[1:])
    return h[-last:] @ w["output.weights"][0] + w["output.bias"], h


@pytest.mark.parametrize("target", TARGETS)
def test_backpropagation_through_time_agrees_with_autograd(target):
    model = started("rnn", (X, TARGETS[target]), hidden=5)
    episodes = model.task.episodes(torch.arange(9))
    loss = finish(model.gradient(episodes))
    own = model.p.flat_grad.clone()
    assert model.p.differentiate(
        lambda w: episodes.loss(unrolled(w, episodes.inputs, episodes.last)[0])
    ) == pytest.approx(float(loss))
    np.testing.assert_allclose(own, model.p.flat_grad, atol=1e-12)


@pytest.mark.parametrize("target", TARGETS)
def test_the_curvature_is_gauss_newton_plus_structural_damping(target):
    model = started("rnn", (X, TARGETS[target]), hidden=3)
    episodes, p = model.task.episodes(torch.arange(3)), model.p
    w, v, damping = pack(p.values), torch.tensor(RNG.normal(size=(1, p.count))), 2.0
    model.curvature(episodes)(unpack(v, p.layout), torch.full((1, 1, 1), damping))

    def outputs(rows):
        return tuple(each.flatten() for each in unrolled(unpack(rows, p.layout), episodes.inputs, episodes.last))

    of_z, of_h = (each[:, 0] for each in torch.autograd.functional.jacobian(outputs, w))
    hessian = torch.autograd.functional.hessian(lambda z: episodes.loss(z.view_as(episodes.targets)), outputs(w)[0])
    expected = of_z.T @ hessian @ of_z + damping * model.config.structural_damping * of_h.T @ of_h / (7 * 3)
    np.testing.assert_allclose(pack(p.grad)[0], expected @ v[0], atol=1e-7)


def test_hessian_free_learns_to_latch():
    settings = {"train.optimizer": "hessian-free", "model.hidden": 8, "train.batch_size": 200, "train.cg_steps": 15}
    assert train("rnn", "latch", settings=settings, epochs=1).metrics["test"]["accuracy"] > 0.99


def test_the_rnn_starts_at_its_spectral_radius():
    model = started("rnn", WAVE, spectral_radius=1.2)
    assert np.abs(np.linalg.eigvals(model.w)).max() == pytest.approx(1.2, rel=1e-3)


def test_the_fused_lstm_is_the_written_equations():
    model, x = started("lstm", WAVE, hidden=6), torch.tensor(X[:, :, :1])
    expected = model.trace(x) @ model.v + model.c
    np.testing.assert_allclose(model.run(x, None, len(x))[0], expected, atol=1e-12)


@pytest.mark.parametrize("preset", ["autoregressive", "delay-net", "rnn", "lstm", "esn"])
def test_a_state_carries_a_sequence_on(preset):
    model, x = started(preset, np.column_stack([WAVE, WAVE**2])), torch.tensor(X)
    if hasattr(model, "ridges"):
        model.weights.normal_()
    state, outputs = None, []
    for some in x.split([30, 1, 9]):
        z, state = model.run(some, state, len(some))
        outputs.append(z)
    np.testing.assert_allclose(torch.cat(outputs), model.run(x, None, len(x))[0], atol=1e-10)


@pytest.mark.parametrize("preset", ["rnn", "lstm"])
@pytest.mark.parametrize(("source", "hidden"), [(WAVE, 16), *(((X, y), 21) for y in TARGETS.values())])
def test_the_compiled_cells_are_the_tensor_form(preset, source, hidden):
    same_gradient_and_outputs(started(preset, source, "float32", hidden=hidden))


def same_gradient_and_outputs(model):
    model.p.flat.add_(torch.randn(model.p.size, generator=torch.Generator().manual_seed(0)) / 20)
    episodes = model.task.episodes(model.task.items()[:37])
    loss, own = finish(model.gradient(episodes)), model.p.flat_grad.clone()
    torch.testing.assert_close((loss, own), (finish(model.backpropagate(episodes)), model.p.flat_grad))
    x = episodes.inputs
    state = model.run(x[:3], None, 0)[1]
    torch.testing.assert_close(model.run(x[3:], state, 2), model.unroll(x, None, 2))


def same_free_run(model, x, z, feedback):
    state, other = model.run(x, None, 1)[1], x.clone()
    expected = SequenceModel.run_on(model, other, z, state, feedback)
    torch.testing.assert_close((x, *model.run_on(x, z, state, feedback)), (other, *expected))


def test_the_compiled_character_model_is_the_tensor_form():
    model = started("char-lstm", np.array(["a quick brown fox jumps over the lazy dog. " * 60]), "float32", hidden=19)
    same_gradient_and_outputs(model)
    x, z = torch.zeros(40, 5, model.task.inputs), model.random.normal(1, 5, model.task.inputs)
    same_free_run(model, x, z, Drawn(model.random.uniform(40, 5), 0.3))


@pytest.mark.parametrize(
    ("preset", "dtype", "values"),
    [
        ("autoregressive", "float64", {"taps": 1}),
        ("autoregressive", "float64", {}),
        *(("delay-net", "float64", {"neuron": name, "hidden": [9, 5]}) for name in ("tanh", "logistic", "rectified")),
        *(("esn", "float64", {"units": 23, "leak": 0.7, "feedback": scale}) for scale in (0, 0.3)),
        *((preset, "float32", {"hidden": 7}) for preset in ("rnn", "lstm")),
    ],
)
def test_a_compiled_free_run_is_one_step_after_another(preset, dtype, values):
    model = started(preset, (np.column_stack([WAVE**2, WAVE**3]), WAVE), dtype, **values)
    if hasattr(model, "ridges"):
        model.weights.copy_(model.random.normal(*model.weights.shape) / 4)
    z = torch.tensor([np.nan, -9, 0.1, 9, 0], dtype=model.dtype).view(1, 5, 1)
    same_free_run(model, model.random.normal(15, 5, 3), z, Bounded(model.random.uniform(5, 1) + 0.5))


def test_training_windows_are_those_that_are_measured():
    series = np.column_stack([WAVE, WAVE**2])
    series[30:33, 0] = np.nan
    model, ends = started("lstm", series), torch.tensor([0, 5, 40, 559])
    found, expected = model.task.taught(ends), tasks.Stream.taught(model.task, ends)
    torch.testing.assert_close(list(vars(found).values())[:3], list(vars(expected).values())[:3])


def test_a_readout_does_not_learn_a_missing_target_as_the_mean():
    y = np.column_stack([X[:, -1, 0], 3 * X[:, -2, 1]])
    gapped = np.where(np.arange(40)[:, None] % 4 == [4, 0], np.nan, y)
    settings = {"model.taps": 2, "model.ridge": 1e-12}
    np.testing.assert_allclose(train("autoregressive", (X, gapped), settings=settings).predict(X), y, atol=1e-6)
    with pytest.raises(InputError, match="every target"):
        train("autoregressive", (X, np.where(np.arange(40)[:, None] % 2 == [1, 0], np.nan, y)))


def test_a_constant_series_has_no_figure_that_is_not_a_number():
    metrics = train("autoregressive", np.full(40, 7.5)).metrics
    assert metrics["test"]["rmse"] == 0 and all(np.isfinite([*part.values()]).all() for part in metrics.values())


def test_a_series_too_large_for_its_precision_is_refused():
    with pytest.raises(InputError, match="float64"):
        train("rnn", 2.0 ** np.arange(150))


@pytest.mark.parametrize(
    ("preset", "source"),
    [("char-lstm", np.array(["a quick brown fox. " * 200])), ("rnn", (X, X.cumsum(1))), ("lstm", (X, X[..., 0] > 0))],
)
def test_figures_by_row_average_to_the_parts_figure(preset, source):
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
    monkeypatch.setattr(tasks, "_VALUES", 1)
    run = train("esn", WAVE, settings={"model.units": 30, "model.ridge": 1e-4, "model.washout": 20, "model.leak": 0.7})
    x, model = torch.tensor(run.attach_data().train.x), run.model
    assert model.task.pieces() == 3
    inputs = torch.cat([x[:1] * 0, x[:-1]])[:, None]
    states = model.features(inputs, x.new_zeros(1, 30), len(x) - 20)[0][:, 0]
    expected = Ridge(alpha=1e-4 * len(states)).fit(states, x[20:, 0])
    np.testing.assert_allclose(model.weights[:, 0], expected.coef_, atol=1e-7)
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
