import numpy as np
import pytest
import torch
from sklearn.linear_model import LinearRegression, LogisticRegression

from reverie.engine import InputError, train
from reverie.engine.models.base import finish
from reverie.engine.models.rehearsal import Rehearsal, imagined_step, twin_of
from reverie.engine.models.supervised.settings import NOISES
from reverie.engine.runs.state import capture
from reverie.engine.settings import parse_overrides, resolve
from reverie.engine.views import Focus

RNG = np.random.default_rng(0)
X = RNG.normal(size=(200, 3))
X = (X - X.mean(0)) / X.std(0)
SCORE = X @ [1.0, -2.0, 0.5] + RNG.normal(size=200)
ALL_ROWS = {"data.validation": 0, "data.test": 0}
OPTIMIZERS = resolve("mlp").fields()["train.optimizer"].choices


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_every_optimiser_learns_xor_with_nothing_else_set(optimizer):
    run = train("mlp", "xor", settings={"train.optimizer": optimizer, "model.hidden": [16]}, epochs=12)
    assert run.metrics["test"]["accuracy"] >= 0.97


@pytest.mark.parametrize("neuron", ["threshold", "stochastic"])
def test_binary_hidden_units_learn_xor(neuron):
    run = train("mlp", "xor", settings={"model.neuron": neuron, "model.hidden": [32]}, epochs=30)
    assert run.metrics["test"]["accuracy"] >= 0.95


def test_auto_searches_on_small_data_unless_a_setting_needs_a_rule(build):
    def chosen(data, **changes):
        return build("softmax", data, changes).train.optimizer

    labels = SCORE > 0
    assert chosen((X, labels)) == "lbfgs"
    assert chosen((np.tile(X, (20, 1)), np.tile(labels, 20))) == "momentum"
    assert chosen((X, labels), **{"model.input_dropout": 0.2}) == "momentum"
    assert chosen((X, labels), **{"train.learning_rate": 0.01}) == "momentum"


def test_the_delta_rule_finds_the_least_squares_fit():
    run = train("linear", (X, SCORE), settings=ALL_ROWS)
    np.testing.assert_allclose(run.predict(X), LinearRegression().fit(X, SCORE).predict(X), atol=0.03)


def test_the_delta_rule_is_stable_on_many_correlated_inputs():
    x = X[:, :1] + 0.01 * np.random.default_rng(1).normal(size=(200, 300))
    assert train("linear", (x, X[:, 0]), epochs=3).metrics["test"]["rmse"] < 0.05


@pytest.mark.parametrize(
    ("preset", "cuts", "settings", "class_weight"),
    [
        ("logistic", [0], {}, None),
        ("softmax", [-1, 1], {}, None),
        ("logistic", [3], {"model.balance": True}, "balanced"),
        ("softmax", [-1, 1], {"train.optimizer": "hessian-free"}, None),
    ],
)
def test_regressions_match_scikit_learn(preset, cuts, settings, class_weight):
    y = np.digitize(SCORE, cuts)
    columns = train(preset, (X, y), settings=ALL_ROWS | settings).predict_columns(X)
    expected = LogisticRegression(class_weight=class_weight, tol=1e-8).fit(X, y).predict_proba(X)
    np.testing.assert_allclose(columns["p_1"], expected[:, 1], atol=2e-3)


def test_a_class_weight_is_given_by_label(build):
    data = X, np.where(np.arange(200) < 50, "Rare", "common")
    model = build("mlp", data, {"model.class_weights.rare": 6})
    assert dict(zip(model.coding.classes, model.class_weights[0].tolist(), strict=True)) == pytest.approx(
        {"Rare": 6 / 2.25, "common": 1 / 2.25}
    )
    with pytest.raises(InputError, match="Did you mean 'Rare'"):
        build("mlp", data, {"model.class_weights.rar": 6})


def steps(model, count=4):
    for _ in range(count):
        finish(model.stages()[0].step(model.data["train"].map(model.replicate)))
    return model


def test_a_replica_matches_its_own_run_whichever_noises_the_others_use(build):
    shared = {"model.hidden": [6, 5], "model.dropout": 0, "train.batch_size": 200, "train.warmup": 0}
    replicas = [shared, *(shared | {f"model.{name}": 0.3} for name in NOISES)]
    replicas.append(shared | {"model.dropout": 0.1, "model.weight_noise": 0.1})
    stacked = steps(build("mlp", (X, SCORE), *replicas))
    for number, settings in enumerate(replicas):
        alone, found = capture(steps(build("mlp", (X, SCORE), settings))), capture(stacked, number)
        for name, array in alone.items():
            np.testing.assert_allclose(found[name], array, atol=1e-5, rtol=1e-4, err_msg=name)
        if number:
            assert np.abs(found["layer1.weights"] - capture(stacked, 0)["layer1.weights"]).max() > 1e-4


@pytest.mark.parametrize("optimizer", ["conjugate-gradient", "lbfgs", "hessian-free"])
def test_full_batch_methods_stack_and_carry_on_from_their_state_alone(build, optimizer):
    shared = {"model.hidden": [4], "model.neuron": "tanh", "train.optimizer": optimizer, "train.dtype": "float64"}
    own = shared | {"run.seed": 1, "train.weight_decay": 0.1}
    stacked, begun = steps(build("mlp", (X, SCORE), shared, own)), steps(build("mlp", (X, SCORE), own), 2)
    resumed = build("mlp", (X, SCORE), own)
    for name, tensor in resumed.state.items():
        tensor.copy_(begun.state[name])
    for name, array in capture(steps(resumed, 2)).items():
        np.testing.assert_allclose(capture(stacked, 1)[name], array, atol=1e-6, err_msg=name)


def test_weight_noise_leaves_no_trace_in_the_weights(build):
    model = build("mlp", (X, SCORE), {"model.weight_noise": 1.0, "train.learning_rate": 0})
    before = model.params.flat.clone()
    assert torch.equal(steps(model, 1).params.flat, before)


@pytest.mark.parametrize(
    ("preset", "settings", "reason"),
    [
        ("mlp", "train.optimizer=lbfgs model.dropout=0.5", "model.dropout does not go with .* smooth"),
        ("mlp", "train.optimizer=hessian-free model.neuron=threshold", "model.neuron does not go with"),
        ("mlp", "train.optimizer=lbfgs train.batch_size=32", "same rows"),
        ("mlp", "train.optimizer=conjugate-gradient train.learning_rate=0.3", "line search"),
        ("mlp", "train.optimizer=lbfgs train.l1_decay=0.1", "smooth"),
        ("mlp", "train.optimizer=rprop train.momentum=0.5", "velocity"),
        ("mlp", "train.optimizer=adam train.damping=3", "only hessian-free"),
        ("cnn", "train.optimizer=lbfgs model.shift=2", "model.shift"),
        ("linear", "model.loss=cross-entropy", "needs probabilities"),
        ("softmax", "model.dropout=0.5", "has none"),
        ("bayes-mcmc", "model.sampler=hamiltonian train.batch_size=10", "exact gradient"),
        ("bayes-grid", "train.patience=3", "no best step"),
        ("lesson/ravine", "model.entrants.other=model.output=logistic", "needs classes"),
        ("lesson/xor", "model.entrants.other=train.epochs=3", "share train.epochs"),
    ],
)
def test_senseless_combinations_are_refused_with_the_reason(preset, settings, reason):
    with pytest.raises(InputError, match=reason):
        resolve(preset, parse_overrides(settings.split()))


@pytest.mark.parametrize(
    ("preset", "data", "settings", "reason"),
    [
        ("logistic", (X, SCORE), {}, "predicts classes"),
        ("cnn", (X, SCORE), {}, "needs pictures"),
        ("cnn", "digits8", {"model.kernel": 7, "model.padding": False}, "too small"),
        ("bayes-grid", "digits8", {}, r"9\^650 points"),
        ("bayes-mcmc", "xor", {"model.noise": 0.1}, "real target"),
    ],
)
def test_data_that_does_not_suit_is_refused(preset, data, settings, reason):
    with pytest.raises(InputError, match=reason):
        train(preset, data, settings=settings)


def test_a_cnn_finds_a_coloured_mark_wherever_it_is():
    rng, y = np.random.default_rng(0), np.arange(300) % 3
    pictures = rng.random((300, 10, 12, 3)) * 0.2
    pictures[np.arange(300), rng.integers(10, size=300), rng.integers(12, size=300), y] = 1
    run = train("cnn", (pictures, y), settings={"train.batch_size": 16, "model.hidden": []}, epochs=12)
    assert run.metrics["test"]["accuracy"] >= 0.9
    assert run.view("filters").images.shape == (16, 3, 3, 3)


def test_a_shift_moves_each_picture_whole(build):
    pictures = np.zeros((60, 7, 9, 3))
    pictures[:, 3, 4] = [1, 0.5, 0]
    model = build("cnn", (pictures, np.arange(60) % 2), {"model.shift": 1, "model.padding": True})
    moved = model.augment(model.data["train"].x[None]).view(60, 7, 9, 3)
    assert moved.sum((1, 2)).tolist() == [[1, 0.5, 0]] * 60
    assert {tuple(at[1:]) for at in moved[..., 0].nonzero().tolist()} == {(r, c) for r in (2, 3, 4) for c in (3, 4, 5)}


@pytest.mark.parametrize("data", ["zigzag", "penguins", "digits8", (X, SCORE), (X[:, :1], SCORE > 0)], ids=range(5))
@pytest.mark.parametrize("preset", ["mlp", "mixture-of-experts", "boosting", "bayes-mcmc"])
def test_every_view_draws_on_every_kind_of_data(build, preset, data):
    model = build(preset, data)
    rehearsal = Rehearsal(twin_of(model), imagined_step(model), Focus())
    for showing in model.views():
        assert (showing.build(rehearsal) if showing.follows else showing.build()) is not None


def test_the_confusion_matrix_and_the_mistakes_agree_with_the_predictions():
    y = np.digitize(SCORE, [-1, 1])
    run = train("softmax", (X, y), settings=ALL_ROWS)
    answers = run.predict(X)
    assert run.view("confusion").values.tolist() == np.bincount(3 * y + answers).reshape(3, 3).tolist()
    assert all(truth != answer for truth, answer, *_ in run.view("mistakes").rows)
    assert len(run.view("mistakes").rows) == min(64, np.count_nonzero(answers != y))
