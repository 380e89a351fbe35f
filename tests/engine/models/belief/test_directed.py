"""Sigmoid belief nets and wake-sleep, against sums over every configuration."""

import itertools

import numpy as np
import pytest
import torch
from scipy import stats
from torch.distributions import Bernoulli

from reverie.engine import train
from reverie.engine.errors import InputError
from reverie.engine.models.batch import Batch
from reverie.engine.models.belief.belief_net_views import posteriors

ROWS = np.array(list(itertools.product((0, 1), repeat=3)))
SMALL = {"model.hidden": [2, 2]}
BOTH = ["sigmoid-belief-net", "wake-sleep"]
X, H1, H2 = torch.tensor(list(itertools.product((0.0, 1.0), repeat=7))).double().view(8, 16, 7).split([3, 2, 2], -1)


def leaves(net):
    return {key: value[0].clone().requires_grad_() for key, value in net.parameters.values.items()}


def layer(w, number, source, state):
    return Bernoulli(logits=source @ w[f"layer{number}.weights"] + w[f"layer{number}.bias"]).log_prob(state).sum(-1)


def log_joint(w):
    """[8 rows, 16 explanations]"""
    return layer(w, 1, H1, X) + layer(w, 2, H2, H1) + Bernoulli(logits=w["prior_bias"]).log_prob(H2).sum(-1)


def log_q(w):
    return layer(w, 1, X, H1) + layer(w, 2, H1, H2)


def assert_gradient(net, loss, w, tolerance=0.02):
    expected = torch.autograd.grad(loss, list(w.values()))
    assert max(float(each.abs().max()) for each in expected) > 4 * tolerance
    for key, each in zip(w, expected, strict=True):
        torch.testing.assert_close(net.parameters.grad[key][0], each, atol=tolerance, rtol=0)


@pytest.mark.parametrize("preset", BOTH)
def test_the_likelihood_is_the_sum_over_causes_and_sampling_estimates_it(build, preset):
    model = build(preset, ROWS, SMALL | {"model.importance_samples": 20_000}, std=1.0)
    expected = log_joint(leaves(model.generative)).logsumexp(1).detach()
    assert model.score_kind == "exact"
    torch.testing.assert_close(model.score(X[:, 0]), expected)
    model.is_exact = False
    torch.testing.assert_close(model.score(X[:, 0]), expected, atol=0.08, rtol=0)


def test_dreams_follow_the_model(build):
    model = build("wake-sleep", ROWS, SMALL, std=1.5)
    numbers = (model.sample(40_000) @ torch.tensor([4.0, 2, 1]).double()).long()
    expected = log_joint(leaves(model.generative)).exp().sum(1).detach()
    torch.testing.assert_close(numbers.bincount(minlength=8).double() / 40_000, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("preset", BOTH)
@pytest.mark.parametrize("exact", [True, False])
def test_a_missing_value_is_summed_over(build, preset, exact):
    model = build(preset, ROWS, SMALL | {"model.importance_samples": 20_000}, std=1.0)
    model.is_exact = exact
    tolerance = 1e-9 if exact else 0.06
    p = log_joint(leaves(model.generative)).exp().sum(1).detach().view(4, 2)
    x, known = X[::2, 0], torch.tensor([True, True, False]).expand(4, 3)
    torch.testing.assert_close(model.score(x, known), p.sum(1).log(), atol=tolerance, rtol=0)
    recalled = model.recall(x, known)
    torch.testing.assert_close(recalled[:, 2], p[:, 1] / p.sum(1), atol=tolerance, rtol=0)
    assert torch.equal(recalled[:, :2], x[:, :2])


def test_gibbs_learning_follows_the_gradient_of_the_likelihood(build):
    model = build("sigmoid-belief-net", ROWS.repeat(1500, 0), SMALL | {"model.sweeps": 15}, std=1.5)
    w = leaves(model.generative)
    list(model.learn(model.stages()[0].rows().map(model.replicate)))
    assert_gradient(model.generative, -log_joint(w).logsumexp(1).mean(), w)


def test_plain_wake_and_sleep_follow_their_two_objectives(build):
    model = build("wake-sleep", ROWS, SMALL | {"model.method": "plain"}, std=1.0)
    g, r, x = leaves(model.generative), leaves(model.recognition), X[:, 0].repeat(2000, 1)[None]
    model.wake(Batch(x))
    model.sleep(x)
    assert_gradient(model.generative, -(log_q(r).detach().exp() * log_joint(g)).sum(1).mean(), g)
    assert_gradient(model.recognition, -(log_joint(g).detach().exp() * log_q(r)).sum(), r)


def test_with_many_samples_a_reweighted_wake_phase_follows_the_true_posterior(build):
    model = build("wake-sleep", ROWS, SMALL | {"model.samples": 1000}, std=1.0)
    g, r, weight = leaves(model.generative), leaves(model.recognition), torch.arange(1.0, 9).double() / 4.5
    model.wake(Batch(X[:, 0].repeat(8, 1)[None], weight=weight.repeat(8)[None]))
    assert_gradient(model.generative, -(weight * log_joint(g).logsumexp(1)).mean(), g)
    assert_gradient(model.recognition, -(weight * (log_joint(g).detach().softmax(1) * log_q(r)).sum(1)).mean(), r)


def test_a_table_gets_a_density_in_its_own_units_and_the_right_grads(build):
    rng = np.random.default_rng(0)
    table = {"mass": rng.normal(500, 40, 30), "kind": np.array(["a", "b", "c"] * 10)}
    model = build("wake-sleep", table, {"model.hidden": [1]}, std=0.5)
    w, x = leaves(model.generative), model.data["train"].x
    z = torch.tensor([[0.0], [1.0]]).double() @ w["layer1.weights"] + w["layer1.bias"]
    normal = torch.distributions.Normal(z[:, :1], (w["log_variance"][0, 0].exp() + 0.01).sqrt())
    prior = Bernoulli(logits=w["prior_bias"]).log_prob(torch.tensor([[0.0], [1.0]]).double())
    joint = prior + normal.log_prob(x[:, 0]) + z[:, 1:].log_softmax(1) @ x[:, 1:].T
    found = model.log_likelihood(Batch(x), 1)["log_likelihood"][0]
    torch.testing.assert_close(found, joint.logsumexp(0).detach() - np.log(table["mass"].std()))

    states = model.configurations(x[None, None])
    states[1] = states[1].expand(-1, -1, 30, -1)
    model.generative.learn(
        states, model.generative.inputs(states), joint.detach().softmax(0)[None, ..., None] / 30, None
    )
    assert_gradient(model.generative, -joint.logsumexp(0).mean(), w, 1e-9)


@pytest.mark.parametrize("preset", BOTH)
def test_it_learns_two_clusters_of_real_values(preset):
    rng = np.random.default_rng(0)
    x = rng.choice([-30.0, 30.0], (400, 1)) + rng.normal(0, 6, (400, 4))
    run = train(preset, data=x, settings={"model.hidden": [1], "train.epochs": 25, "train.learning_rate": 0.1})
    truth = np.logaddexp(*(stats.norm(centre, 6).logpdf(x).sum(1) for centre in (-30, 30))) - np.log(2)
    assert run.score(x).mean() == pytest.approx(truth.mean(), abs=0.3)
    assert np.abs(run.sample(500)).std() == pytest.approx(6, rel=0.3)


def test_the_explaining_away_lesson_shows_it():
    run = train("lesson/explaining-away")
    run.attach_data()
    rows, explanations, methods = posteriors(run.model)
    assert (rows[0], explanations) == ("jump", ["nothing", "truck", "earthquake", "truck + earthquake"])
    true, independent, gibbs = (probabilities[:, 0] for probabilities in methods.values())
    assert true[1:3].min() > 0.35 and true[3] < 0.03 and independent[3] > 0.15
    torch.testing.assert_close(gibbs, true, atol=0.08, rtol=0)


def test_the_mode_averaging_lesson_shows_it():
    run = train("lesson/mode-averaging")
    run.attach_data()
    rows, _, methods = posteriors(run.model)
    assert rows[0] == "jump"
    assert methods["true"][1:3, 0].sum() > 0.95
    torch.testing.assert_close(methods["recognition"][:, 0], torch.full((4,), 0.25), atol=0.06, rtol=0)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"model.hidden": []}, "at least one layer"),
        ({"model.names": ["a"]}, "model.hidden to be set"),
        ({"model.hidden": [2], "model.weights": [[1, 1, 1]]}, "needs 2 entries"),
        ({"model.hidden": [1], "model.weights": [[1, 1]]}, "need 3 entries"),
    ],
)
def test_typed_weights_must_fit(build, changes, words):
    with pytest.raises(InputError, match=words):
        build("wake-sleep", ROWS, changes)


@pytest.mark.parametrize("preset", BOTH)
def test_the_units_of_a_missing_value_do_not_matter(preset):
    x = np.random.default_rng(0).normal(size=(200, 3))
    x[::2, 2] = np.nan
    metres, millimetres = (train(preset, x * [1, 1, unit], settings=SMALL, epochs=2) for unit in (1, 1000))
    change = millimetres.score(x[:2] * [1, 1, 1000]) - metres.score(x[:2])
    assert change == pytest.approx([0, -np.log(1000)], abs=0.01)
    leads = [run.summary.report["value"] - run.summary.baseline for run in (metres, millimetres)]
    assert leads[0] == pytest.approx(leads[1], abs=0.01)


def test_a_missing_value_teaches_nothing(build):
    model = build("wake-sleep", ROWS, SMALL, std=1.0)
    model.wake(Batch(X[None, :, 0], known=torch.tensor([True, True, False]).expand(1, 8, 3)))
    assert model.generative.parameters.grad["layer1.bias"].flatten().ne(0).tolist() == [True, True, False]


def test_reweighted_recognition_weights_learn_half_awake_and_half_asleep(build):
    model = build("wake-sleep", ROWS, SMALL | {"model.samples": 50, "train.learning_rate": 1e-9}, std=1.0)
    log_p, r = log_joint(leaves(model.generative)).detach(), leaves(model.recognition)
    list(model.learn(Batch(X[:, 0].repeat(500, 1)[None])))
    assert_gradient(model.recognition, -((log_p.softmax(1) / 8 + log_p.exp()) * log_q(r)).sum() / 2, r)
