import itertools

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from torch.distributions import Bernoulli

from reverie.engine import train
from reverie.engine.errors import InputError
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.labels import labelled_rows

ROWS = np.array(list(itertools.product((0, 1), repeat=3)))
LABELS = np.arange(8) % 2
SHORT = {"model.hidden": [24, 24], "train.epochs": 6, "train.batch_size": 40, "train.learning_rate": 0.02}


def bits(count):
    return torch.tensor(list(itertools.product((0.0, 1.0), repeat=count))).double()


@pytest.fixture
def tiny(build):
    """3 visible units, 2 features and 2 top units, with the joint p(features, label) of its top RBM."""
    model = build("dbn", (ROWS, LABELS), {"model.hidden": [2, 2], "model.cd_steps": 15}, std=1.0)
    model.stage = 2
    return model


def log_top(w):
    """log p(features, label), as [4, 2]."""
    v = torch.cat([bits(2)[:, None].expand(4, 2, 2), torch.eye(2).double().expand(4, 2, 2)], -1)
    goodness = v @ w["weights"] @ bits(2).T + v @ w["visible_bias"].T + w["hidden_bias"] @ bits(2).T
    return goodness.logsumexp(-1) - goodness.logsumexp((0, 1, 2))


def log_layer(w, source, state):
    """[sources, states]"""
    return Bernoulli(logits=(source @ w["layer1.weights"] + w["layer1.bias"])[:, None]).log_prob(state).sum(-1)


def leaves(net):
    return {key: value[0].clone().requires_grad_() for key, value in net.parameters.values.items()}


def patterns(rows=600, seed=0):
    """Three prototypes of 24 bits, with a tenth of the bits flipped."""
    rng, y = np.random.default_rng(seed), np.arange(rows) % 3
    return (np.eye(3, dtype=bool).repeat(8, 1)[y] ^ (rng.random((rows, 24)) < 0.1)).astype(int), y


def test_the_label_posterior_is_that_of_the_joint(tiny):
    expected = log_top(leaves(tiny.top)).softmax(1).detach()
    torch.testing.assert_close(tiny.top.label_scores(bits(2)[None])[0].softmax(-1), expected)


@pytest.mark.parametrize("label", [None, 0, 1])
def test_samples_of_a_class_follow_the_model(tiny, label):
    top = log_top(leaves(tiny.top))
    features = top.exp().sum(1) if label is None else top[:, label].softmax(0)
    expected = (features @ log_layer(leaves(tiny.generative), bits(2), bits(3)).exp()).detach()
    numbers = (tiny.sample(20_000, steps=15, label=label) @ torch.tensor([4.0, 2, 1]).double()).long()
    torch.testing.assert_close(numbers.bincount(minlength=8).double() / 20_000, expected, atol=0.012, rtol=0)


@pytest.mark.parametrize("labelled", [True, False])
def test_up_down_follows_its_three_objectives(tiny, labelled):
    tiny.top.centred = False
    tiny.top.hidden_offset.zero_()
    nets = (tiny.generative, tiny.top, tiny.recognition)
    g, t, r = map(leaves, nets)
    y = torch.tensor(LABELS) if labelled else torch.full((8,), -1)
    list(tiny.up_down(Batch(bits(3).repeat(2000, 1)[None], y.repeat(2000)[None])))
    q, down, top = log_layer(r, bits(3), bits(2)), log_layer(g, bits(2), bits(3)).T, log_top(t)
    awake, asleep = q.detach().exp() / 8, (down + top.logsumexp(1)).detach().exp()
    losses = (awake * down, awake * (top[:, y].T if labelled else top.logsumexp(1)), asleep * q)
    for net, w, loss in zip(nets, (g, t, r), losses, strict=True):
        for key, expected in zip(w, torch.autograd.grad(-loss.sum(), list(w.values())), strict=True):
            found = net.parameters.grad[key][0]
            if net is tiny.top:  # Plain descent does not write the gradient out.
                found = (w[key].detach() - net.parameters[key][0]) / tiny.settings.train.up_down_rate
            torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


def test_it_learns_when_most_rows_have_no_label_and_dreams_each_class():
    x, y = patterns()
    run = train("dbn", data=(x, np.where(np.arange(600) < 15, y, np.nan)), settings=SHORT | {"train.epochs": 15})
    new, truth = patterns(300, 1)
    assert (run.predict(new).astype(float) == truth).mean() > 0.95
    for label in range(3):
        assert (run.sample(60, steps=20, label=label).reshape(60, 3, 8).sum(2).argmax(1) == label).mean() > 0.8
    for info in run.catalogue:
        run.view(info.name)


def test_hidden_labels_are_never_read(tmp_path):
    x, y = patterns(120)
    changes = SHORT | {"model.labels": 6, "model.control": True, "train.epochs": 1}
    run = train("dbn", data=(x, y), settings=changes)
    run.attach_data()
    model = run.model
    assert model.data["train"].target[model.labelled].bincount().tolist() == [2, 2, 2]
    shown = {tuple(row) for row in model.data["train"].x[model.labelled].tolist()}
    for rows in (stage.rows() for stage in model.stages()[-2:]):
        assert {tuple(row) for row in rows.x[rows.target >= 0].tolist()} == shown
    assert "accuracy_without_pretraining" in run.metrics["test"]


def test_a_rare_class_keeps_its_few_labels():
    y = torch.tensor([0] * 50 + [1] * 2 + [-1] * 9)
    assert y[labelled_rows(Batch(torch.zeros(61, 1), y), 10, 0)].bincount().tolist() == [8, 2]


def test_with_no_target_it_dreams_but_does_not_predict():
    x, _ = patterns(120)
    run = train("dbn", data=x, settings=SHORT | {"train.epochs": 1})
    assert set(np.unique(run.sample(5, steps=3))) == {0, 1}
    with pytest.raises(InputError, match="without a target"):
        run.predict(x)


def test_a_real_target_is_learned_by_backpropagation():
    x = np.random.default_rng(0).normal(size=(400, 3))
    y = 100 + 10 * x[:, 0]
    y[::2] = np.nan
    run = train(
        "dbn", data=(x, y), settings=SHORT | {"train.epochs": 25, "train.pretrain_epochs": 2, "train.up_down_epochs": 1}
    )
    assert run.metrics["test"]["rmse"] < 3


def test_an_early_checkpoint_says_what_it_cannot_do_yet(build):
    model = build("dbn", patterns(30), SHORT)
    assert model.encode(model.data["train"].x).shape == (30, 24)
    for ask in (lambda: model.predict(model.data["train"].x), lambda: model.sample(1)):
        with pytest.raises(InputError, match="has not"):
            ask()


def test_dreams_of_a_class_in_a_table_have_its_mean_and_std():
    y = np.arange(300) % 2
    x = np.random.default_rng(0).normal(100 + 40 * y[:, None], 8, (300, 4))
    changes = {"model.hidden": [24, 24], "model.fine_tune": [], "train.batch_size": 30, "train.epochs": 50}
    run = train("dbn", data=(x, y), settings=changes)
    for label in (0, 1):
        dreams = run.sample(300, steps=50, label=label)
        assert np.median(dreams) == pytest.approx(100 + 40 * label, abs=4)
        assert np.subtract(*np.percentile(dreams, [84, 16])) / 2 == pytest.approx(8, rel=0.4)


def test_each_stage_reports_the_accuracy_that_it_would_end_with_alone():
    x, y = patterns(1500)
    x ^= np.random.default_rng(1).random(x.shape) < 0.25
    changes = SHORT | {"train.epochs": 2, "data.test": 0.5}
    stages = ([], ["up-down"], ["up-down", "backpropagation"])
    greedy, up_down, whole = (
        train("dbn", data=(x, y), settings=changes | {"model.fine_tune": tuning}).metrics["test"] for tuning in stages
    )
    assert whole["accuracy_greedy"] == greedy["accuracy"] != up_down["accuracy"] == whole["accuracy_up_down"]


def test_sampling_refuses_no_steps_and_survives_a_tiny_temperature(tiny):
    with pytest.raises(InputError, match="at least 1"):
        tiny.sample(1, steps=0)
    tiny.starts.fill_(1)
    tiny.generative.parameters.flat.mul_(1e6)
    assert len(tiny.sample(50, steps=5, temperature=1e-300, label=1).unique(dim=0)) == 1


def test_targets_only_in_the_test_split_are_refused():
    x, y = patterns(60)
    with pytest.raises(InputError, match="No training row has a target"):
        train("dbn", data=(x, np.where(np.arange(60) < 3, y, np.nan)), settings=SHORT | {"data.test": 0.8})


def test_the_classifier_starts_as_one_pass_up_and_one_down_to_the_labels(tiny):
    tiny.copy_to_classifier()
    top = tiny.top
    v = torch.cat([tiny.encode(bits(3)), torch.full((8, 2), 0.5)], 1)[None]
    torch.testing.assert_close(tiny.classify(tiny.classifiers[0], bits(3)), top.down(top.up(v))[0, :, 2:])


def test_one_frozen_rbm_gets_the_readout_that_logistic_regression_finds():
    rng = np.random.default_rng(0)
    x = rng.integers(0, 2, (200, 2)).repeat(3, 1) ^ (rng.random((200, 6)) < 0.1)
    y = (x[:, :3].sum(1) + rng.normal(size=200) > 1.5).astype(int)
    settings = {"model.hidden": [2], "model.fine_tune": [], "data.validation": 0, "data.test": 0}
    settings |= {"train.batch_size": 200, "train.pretrain_epochs": 100, "train.learning_rate": 0.3}
    rows = dict(zip("abcdef", x.T, strict=True))
    run = train("dbn", rows | {"y": y}, target="y", settings=settings, epochs=400)
    weights = run.export()
    features = 1 / (1 + np.exp(-(x @ weights["rbm1.weights"] + weights["rbm1.hidden_bias"])))
    np.testing.assert_allclose(run.encode(rows), features, atol=1e-5)
    peer = LogisticRegression(C=1e8, tol=1e-8, max_iter=1000).fit(features, y)
    np.testing.assert_allclose(run.predict_columns(rows)["p_1"], peer.predict_proba(features)[:, 1], atol=0.01)


@pytest.mark.parametrize("fine_tune", [[], ["backpropagation"]])
def test_one_rbm_with_a_readout_reads_digits_and_shows_every_view(fine_tune):
    run = train("dbn", "digits8", settings=SHORT | {"model.hidden": [32], "model.fine_tune": fine_tune})
    assert run.metrics["test"]["accuracy"] > 0.8
    assert all(run.view(info.name) for info in run.catalogue)
    data = run.attach_data()
    mean_digit = data.encoding.restore_inputs(data.train.x).mean(0)
    assert np.corrcoef(run.sample(100, steps=20).mean(0).ravel(), mean_digit.ravel())[0, 1] > 0.9
    with pytest.raises(InputError, match="without labels"):
        run.sample(1, label=3)
