"""The views `network` and `rule` show the numbers that training really uses."""

import re
from dataclasses import replace
from itertools import count

import numpy as np
import pytest
import torch

from reverie.engine import train
from reverie.engine.models.supervised.mlp import MLP
from reverie.engine.runs.viewer import Viewer
from reverie.engine.settings import resolve
from reverie.engine.training import setup
from reverie.engine.training.request import RunRequest
from reverie.engine.views import Diagram, Focus, Pick, Text

BITS = np.random.default_rng(0).integers(0, 2, (60, 7))
XOR = {"data.source": "xor", "model.hidden": [3], "model.neuron": "tanh", "train.batch_size": 8}
PLAIN = {"train.optimizer": "sgd", "train.weight_decay": 0}


@pytest.fixture
def begin(tmp_path):
    """A trainer that has taken a few steps of a stage, and its viewer."""
    folders = (tmp_path / f"run{number}" for number in count())

    def start(preset, changes=None, source=None, steps=3, stage=0):
        request = RunRequest(resolve(preset, changes or {}), next(folders), source=source)
        trainer = setup.new_run(request, lambda *progress: None)
        while trainer.position.stage < stage:
            trainer.take_step()
            trainer.end_stage()
            trainer.take_step()
        for _ in range(steps):
            trainer.take_step()
        return trainer, Viewer(trainer.model, trainer.recorders[0].log, trainer.step_in_sight)

    with torch.no_grad():
        yield start


def worked_out(numbers):
    """The value of the arithmetic that is shown, and the size of its terms, which sets its rounding."""
    text = numbers.replace("−", "-").replace("×", "*").replace("²", "**2")
    text = re.sub(r"√([\d.e-]+)", r"\1**0.5", text)
    return eval(text), eval(re.sub(r"(?<!e)-", "+", text))


def check_change(trainer, viewer, weights, focus, transposed=False):
    """The next step changes the picked weight as the rule says, and each line's numbers give its value."""
    viewer.pick(focus)
    rule = viewer.view("rule")
    assert isinstance(viewer.view("network"), Diagram)
    place = (rule.pick.target, rule.pick.source) if transposed else (rule.pick.source, rule.pick.target)
    before = float(weights[place])
    trainer.take_step()
    assert rule.value("w") == float(weights[place])
    if "max-norm" not in rule.lines[-1].symbols:
        assert rule.value("Δw") == pytest.approx(float(weights[place]) - before, abs=3e-7, rel=1e-4)
    for line in rule.lines:
        if line.numbers:
            value, size = worked_out(line.numbers)
            assert value == pytest.approx(line.value, abs=0.02 * size + 1e-9), line
    return rule


@pytest.mark.parametrize(
    "changes",
    [
        *({"train.optimizer": rule} for rule in ("sgd", "nesterov", "adaptive-gains", "rprop", "rmsprop", "adam")),
        {"train.optimizer": "conjugate-gradient", "train.batch_size": "auto"},
        {"train.weight_decay": 0.1, "train.l1_decay": 0.01, "train.clip": 0.01, "train.max_norm": 0.5},
        {"model.dropout": 0.3, "model.weight_noise": 0.1, "model.input_noise": 0.2, "model.balance": True},
        {"model.output": "logistic", "model.loss": "squared"},
    ],
    ids=str,
)
def test_backpropagation_makes_the_change_that_is_shown(begin, changes):
    trainer, viewer = begin("mlp", XOR | changes)
    rules = [
        check_change(trainer, viewer, trainer.model.net.weights[layer][0], Focus(layer, 1, 2, case))
        for layer in (0, 1)
        for case in (0, 5)
    ]
    assert any(rule.value("Δw") for rule in rules)
    assert all(line.numbers for rule in rules for line in rule.lines if line.name == "δ")


def test_the_gradient_is_the_mean_of_the_cases_that_can_be_picked(begin):
    _, viewer = begin("mlp", XOR | PLAIN | {"model.dropout": 0.4})
    rules = []
    for case in range(8):
        viewer.pick(Focus(0, 1, 2, case))
        rules.append(viewer.view("rule"))
        hidden = viewer.view("network").layers[1]
        assert hidden.grads[2] == rules[-1].value("δ") and not hidden.values[hidden.dropped].any()
    shares = [rule.value("∂E/∂w") for rule in rules]
    assert 0 in shares and np.mean(shares) == pytest.approx(rules[0].value("g"), rel=1e-4)


def test_walking_fills_in_the_step_that_was_foreseen(begin):
    trainer, viewer = begin("mlp", XOR | {"model.dropout": 0.3, "model.weight_noise": 0.1})
    foreseen = viewer.view("rule").lines
    known = []
    for phase in ("forward", "backward", "update"):
        trainer.take_step(phase=True)
        net, rule = viewer.view("network"), viewer.view("rule")
        assert net.walk.phase == phase == trainer.phase
        assert (net.layers[1].grads is None, net.shows_grads) == (phase == "forward", phase == "backward")
        known.append(sum(line.value is not None for line in rule.lines))
        assert rule.lines[: known[-1]] == foreseen[: known[-1]]
    assert known[0] < known[1] < known[2] == len(foreseen)
    assert rule.value("w") == float(trainer.model.net.weights[1][0, 0, 0])


def test_a_step_at_full_speed_is_the_one_that_is_shown(begin):
    """Such steps are replayed by the kernels, and a pause may fall in the middle of one that is not."""
    trainer, viewer = begin("mlp", XOR, steps=40)
    rule = viewer.view("rule")
    trainer.advance(0)
    trainer.step_in_sight()
    assert trainer.position.step == 41 and rule.value("w") == float(trainer.model.net.weights[1][0, 0, 0])


def test_the_perceptron_moves_only_on_its_mistakes(begin):
    trainer, viewer = begin("perceptron", {"train.batch_size": 1}, steps=1)
    moved = []
    for _ in range(25):
        plot = viewer.view("regions")
        rule = check_change(trainer, viewer, trainer.model.w, Focus(0, 0, 0), transposed=True)
        moved.append(rule.value("Δw") != 0)
        assert moved[-1] or np.array_equal(plot.field, viewer.view("regions").field)
        assert np.isclose(plot.points, [plot.paths[0].x[0], plot.paths[0].y[0]]).all(1).any()
    assert 0 < sum(moved) < 25 and plot.paths[-1].name == "weight vector"


@pytest.mark.parametrize("features", ["inputs", "products"])
def test_a_perceptrons_caption_names_the_arrow_only_if_it_is_drawn(begin, features):
    _, viewer = begin("perceptron", {"model.features": features})
    caption = next(info.caption for info in viewer.catalogue if info.name == "regions")
    is_drawn = viewer.view("regions").paths[-1].name == "weight vector"
    assert ("arrow" in caption) == is_drawn == (features == "inputs")


def test_a_perceptrons_batch_is_the_sum_of_its_cases(begin):
    trainer, viewer = begin("perceptron", {"data.source": "penguins", "train.batch_size": 12}, steps=0)
    changes = []
    for case in range(12):
        viewer.pick(Focus(0, 3, 1, case))
        changes.append(viewer.view("rule").lines[2].value)
    rule = check_change(trainer, viewer, trainer.model.w, Focus(0, 3, 1, 4), transposed=True)
    assert any(changes) and sum(changes) == pytest.approx(rule.value("Δw"), abs=1e-5)


@pytest.mark.parametrize(
    "changes",
    [
        {"model.method": "cd", "model.centred": False} | PLAIN,
        {"model.method": "cd", "model.cd_steps": 3, "train.optimizer": "momentum", "model.sparsity": 0.1},
        {"model.method": "pcd", "train.optimizer": "adam"},
        {"model.method": "pt"},
        {"model.method": "exact", "model.centred": False},
    ],
    ids=str,
)
def test_an_rbm_makes_the_change_that_is_shown(begin, changes):
    trainer, viewer = begin("rbm", {"model.hidden": 4, "train.batch_size": 10} | changes, BITS)
    rule = check_change(trainer, viewer, trainer.model.rbm.weights[0], Focus(0, 2, 3, 1))
    assert rule.value("Δw") and isinstance(viewer.view("gibbs"), Diagram)
    assert any("centring" in line.symbols for line in rule.lines) == changes.get("model.centred", True)
    assert ("sparsity" in rule.lines[0].symbols) == ("model.sparsity" in changes)


@pytest.mark.parametrize("is_binary", [True, False])
def test_an_rbm_calls_only_a_probability_a_probability(begin, is_binary):
    source = BITS if is_binary else np.random.default_rng(0).normal(size=BITS.shape)
    changes = {"model.hidden": 4, "model.method": "cd", "model.hidden_units": "binary" if is_binary else "rectified"}
    trainer, viewer = begin("rbm", changes, source)
    trainer.take_step(phase=True)
    assert ("probability" in viewer.view("network").text) == is_binary
    trainer.take_step(phase=True)
    assert viewer.view("network").layers[0].notes[0][0] == ("p" if is_binary else "μ")


def test_a_contractive_penalty_has_a_line_of_its_own(begin):
    changes = {"model.hidden": [3], "model.contraction": 0.5, "train.batch_size": 6}
    trainer, viewer = begin("autoencoder", changes | PLAIN, BITS)
    shares = []
    for case in range(6):
        viewer.pick(Focus(0, 1, 2, case))
        shares.append(viewer.view("rule").value("∂E/∂w"))
    rule = check_change(trainer, viewer, trainer.model.encoder.weights[0][0], Focus(0, 1, 2, 0))
    mean, penalised = (line.value for line in rule.lines if line.name == "g")
    assert mean == pytest.approx(np.mean(shares), rel=1e-3) and penalised != pytest.approx(mean, rel=1e-2)


def test_the_gibbs_view_is_one_chain_that_grows_by_phase(begin):
    trainer, viewer = begin("rbm", {"model.hidden": 4, "model.method": "cd", "model.cd_steps": 2}, BITS)
    rbm = trainer.model.rbm
    seen = []
    for _ in range(5):
        trainer.take_step(phase=True)
        chain = viewer.view("gibbs")
        seen.append([layer.name[0] + layer.name[2] for layer in chain.layers if not np.isnan(layer.values).any()])
    assert [" ".join(names) for names in seen] == ["v0 h0", "v0 h0 v1", "v0 h0 v1 h1", "v0 h0 v2", "v0 h0 v2 h2"]
    assert chain.title.startswith("CD-2")
    for v, h in (chain.layers[:2], chain.layers[2:]):
        np.testing.assert_allclose(rbm.up(torch.tensor(v.values)[None, None])[0, 0], h.values, rtol=1e-5)


@pytest.mark.parametrize("method", ["plain", "reweighted"])
def test_wake_changes_a_generative_weight_and_sleep_a_recognition_one(begin, method):
    trainer, viewer = begin("wake-sleep", {"model.hidden": [4, 3], "model.method": method}, BITS)
    model = trainer.model
    check_change(trainer, viewer, model.generative.weights[0][0], Focus(0, 5, 2, 1), transposed=True)
    before = float(model.recognition.weights[0][0, 5, 2])
    trainer.take_step(phase=True)
    trainer.take_step(phase=True)
    rule = viewer.view("rule")
    assert rule.title.startswith("The recognition weight") and viewer.view("network").layers[0].name == "dream"
    assert before != rule.value("w") == float(model.recognition.weights[0][0, 5, 2])


def test_one_cause_explains_the_other_away(begin):
    trainer, viewer = begin("sigmoid-belief-net", {"data.source": "house", "model.hidden": [2]}, steps=1)
    net = trainer.model.generative
    net.weights[0].copy_(torch.tensor([[20.0, 0, 0, 0, 0]] * 2))
    net.biases[0].fill_(-10)
    net.prior.fill_(-3)
    assert "is 1.00 with h₂ off, and 0.05 with it on: explained away" in viewer.view("network").text
    check_change(trainer, viewer, net.weights[0][0], Focus(0, 1, 1), transposed=True)


@pytest.mark.parametrize("changes", [{}, {"model.phases": "gibbs", "model.biases": False} | PLAIN], ids=str)
def test_a_boltzmann_machine_makes_the_change_that_is_shown(begin, changes):
    trainer, viewer = begin("boltzmann", {"model.hidden": 2} | changes, BITS)
    assert check_change(trainer, viewer, trainer.model.net.weights, Focus(0, 1, 8)).value("Δw")


def test_hebbs_rule_and_a_units_turn(begin):
    trainer, viewer = begin("hopfield", {"model.rule": "hebb", "model.noise": 0.3}, BITS[:2], steps=1)
    model = trainer.model
    rule = check_change(trainer, viewer, model.net.weights, Focus(0, 1, 4))
    assert abs(rule.value("Δw")) == pytest.approx(1 / 7)
    trainer.take_step()
    falls = []
    for _ in range(5):
        turn = viewer.view("rule")
        before = float(model.energy(model.settling)[0])
        trainer.take_step()
        assert turn.value("E") == pytest.approx(float(model.energy(model.settling)[0]), abs=1e-5)
        assert turn.value("ΔE") == pytest.approx(turn.value("E") - before, abs=1e-5)
        falls.append(turn.value("ΔE"))
    assert min(falls) < 0


@pytest.mark.parametrize(
    ("preset", "stage", "weights", "transposed"),
    [
        ("autoencoder", 0, lambda model: model.encoder.weights[0], False),
        ("deep-autoencoder", 1, lambda model: model.stack.rbms[1].weights, False),
        ("deep-autoencoder", 3, lambda model: model.encoder.weights[0], False),
        ("dbm", 1, lambda model: model.dbm.rbms[1].weights, False),
        ("dbm", 3, lambda model: model.dbm.rbms[0].weights, False),
        ("dbm", 4, lambda model: model.classifier.weights[0], False),
        ("dbn", 2, lambda model: model.top.weights, False),
        ("dbn", 3, lambda model: model.generative.weights[0], True),
        ("dbn", 4, lambda model: model.classifiers[0].weights[0], False),
    ],
)
def test_each_stage_of_a_stack_makes_the_change_that_is_shown(begin, preset, stage, weights, transposed):
    trainer, viewer = begin(preset, {"data.source": "digits8", "model.hidden": [24, 23, 3]}, steps=1, stage=stage)
    assert check_change(trainer, viewer, weights(trainer.model)[0], Focus(0, 20, 1, 3), transposed).value("Δw")


def test_the_kernels_sum_is_the_feature_maps_value(begin):
    changes = {"data.source": "digits8", "model.channels": [2], "model.kernel": 3, "model.padding": True}
    trainer, viewer = begin("cnn", changes, steps=1)
    places = []
    for _ in range(2):
        picture, patch, kernel, feature_map = viewer.view("kernel").layers
        row, column, *_ = picture.window
        places.append(row * 8 + column)
        assert np.array_equal(picture.values.reshape(10, 10)[row : row + 3, column : column + 3].ravel(), patch.values)
        total = patch.values @ kernel.values + float(trainer.model.filters[0][1][0])
        assert total == pytest.approx(feature_map.values[places[-1]], abs=1e-5)
        check_change(trainer, viewer, trainer.model.net.weights[-1][0], Focus())
    assert places[1] == places[0] + 1


def test_an_lstms_gates_give_its_cell(begin):
    _, viewer = begin("lstm", {"model.hidden": 4}, steps=0)
    viewer.pick(Focus(0, 0, 2, 5))
    for line in viewer.view("rule").lines[-2:]:
        value, size = worked_out(line.numbers)
        assert line.value and value == pytest.approx(line.value, abs=0.02 * size)


def test_a_step_that_cannot_be_followed_does_not_end_the_run(begin, monkeypatch):
    def learn(self, batch):
        self.params.flat.mul_(0.9)
        yield "shrink"

    monkeypatch.setattr(MLP, "learn", learn)
    _, viewer = begin("mlp", XOR)
    assert isinstance(viewer.view("network"), Text)


def test_a_stored_run_is_drawn(tmp_path):
    run = train("mlp", settings=XOR | {"train.epochs": 1}, out=tmp_path / "run")
    np.testing.assert_array_equal(run.view("network").edges[0].values, run.backtest.model.net.weights[0][0])


def test_the_next_weight_goes_through_every_weight_once():
    shapes = ((2, 3), (3, 1))
    for by in (1, -1):
        picks = [Pick.of(Focus(0, 0, 0, 9), shapes, 4)]
        for _ in range(9):
            picks.append(Pick.of(picks[-1].next_weight(by).focus, shapes, 4))
        assert len(set(picks)) == 9 and picks[-1] == picks[0] == replace(picks[0], case=1)
