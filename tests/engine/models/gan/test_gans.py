import numpy as np
import pytest
import torch
from scipy.stats import wasserstein_distance
from torch.nn.functional import batch_norm, conv2d, conv_transpose2d, leaky_relu, logsigmoid, pad

from reverie.engine import train
from reverie.engine.backend.random import Random
from reverie.engine.data.generators.plane import ring
from reverie.engine.models.batch import Batch
from reverie.engine.models.gan.metrics import Coverage, SlicedWasserstein

SMALL = {"data.validation": 0, "data.test": 0, "run.threads": 1, "run.device": "cpu"}


def net(w, x):
    hidden = leaky_relu(x @ w["layer1.weights"] + w["layer1.bias"], 0.2)
    return hidden @ w["layer2.weights"] + w["layer2.bias"]


def painted(w, z):
    """Pictures of 9x15, cut from maps of 12x16."""
    h = (z @ w["project.weights"]).view(-1, 3, 4, 4).permute(0, 3, 1, 2)
    for n in (2, 1):
        h = batch_norm(h, None, None, w[f"norm{n}.gain"].flatten(), w[f"norm{n}.bias"][0], training=True)
        h = conv_transpose2d(h.relu(), w[f"up{n}.weights"][0], stride=2, padding=1)
    return (h[:, :, :9, :15].permute(0, 2, 3, 1) + w["output.bias"]).sigmoid().flatten(1)


def criticised(w, x):
    h = pad(2 * x.view(-1, 9, 15, 3).permute(0, 3, 1, 2) - 1, (0, 1, 0, 3))
    for n in (1, 2):
        h = leaky_relu(conv2d(h, w[f"down{n}.weights"][0], w[f"down{n}.bias"][0], stride=2, padding=1), 0.2)
    return h.permute(0, 2, 3, 1).flatten(1) @ w["judge.weights"] + w["judge.bias"]


@pytest.mark.parametrize("loss", ["non-saturating", "minimax"])
@pytest.mark.parametrize("preset", ["gan", "dcgan"])
def test_each_player_follows_the_gradient_of_its_loss(preset, loss):
    dense = preset == "gan"
    data = np.random.default_rng(0).random((12, 3) if dense else (12, 9, 15, 3))
    own = {"model.hidden": [5], "model.noise": 0} if dense else {"model.channels": 2}
    model = train(preset, data, settings=SMALL | own | {"model.loss": loss, "train.learning_rate": 0}, epochs=1).model
    x = torch.rand(1, 12, model.coding.features, generator=torch.Generator().manual_seed(0))
    weight = torch.linspace(0.5, 1.5, 12)[None]
    with model.random.aside(1):
        z = model.random.normal(12, model.config.latent)
    for total in model.losses.values():
        total.zero_()
    with model.random.aside(1):
        list(model.learn(Batch(x, None, weight)))
    g, d = ({k: v.clone().requires_grad_() for k, v in p.values.items()} for p in (model.g, model.d))
    fake = net(g, model.with_category(z))[0] if dense else painted(g, z)
    real, made = ((net(d, pad(rows, (0, 1))) if dense else criticised(d, rows))[0, :, 0] for rows in (x[0], fake))
    value = (logsigmoid(real) * weight).mean() + logsigmoid(-made).mean()
    generators = logsigmoid(-made).mean() if loss == "minimax" else -logsigmoid(made).mean()
    torch.testing.assert_close(torch.cat(list(model.losses.values())), torch.stack([-value, generators]).detach())
    for objective, leaves, player in ((-value, d, model.d), (generators, g, model.g)):
        expected = torch.autograd.grad(objective, list(leaves.values()), retain_graph=True)
        torch.testing.assert_close(list(player.grad.values()), list(expected))


def test_a_dcgan_sample_does_not_depend_on_the_others():
    run = train("dcgan", np.random.default_rng(0).random((8, 6, 5)), settings=SMALL | {"model.channels": 2}, epochs=2)
    assert run.sample(3).shape == (3, 6, 5)
    np.testing.assert_allclose(run.sample(1)[0], run.sample(40)[0], atol=1e-6)
    z = run.model.fixed_noise
    torch.testing.assert_close(run.model.generate(z[5:9]), run.model.generate(z[:9])[5:])


@pytest.mark.parametrize("classes", [8, 0])
def test_coverage_counts_only_samples_on_a_mode(classes):
    (x, y), (fresh, _) = (map(torch.from_numpy, ring(np.random.default_rng(seed))) for seed in (0, 1))
    coverage = Coverage(Batch(x.float(), y), classes, Random([0], torch.device("cpu"), torch.float32))
    every, three, off = (coverage.shares(rows[:400].float()) for rows in (fresh, fresh[y < 3], fresh * 0.7))
    assert coverage.covered(every) == (classes or 10) and every.sum() > 0.95
    assert 3 <= coverage.covered(three) <= (3 if classes else 5)
    assert coverage.covered(off) == 0


def test_a_gan_learns_both_modes_of_a_table_and_their_categories():
    rng = np.random.default_rng(0)
    tall = rng.random(512) < 0.5
    table = {"height": 120 + 60 * tall + rng.normal(0, 5, 512), "kind": np.where(tall, "adult", "child")}
    settings = {"model.hidden": [32, 32], "train.batch_size": 64, "train.validate_every": 100}
    height, kind = train("gan", table, settings=SMALL | settings, epochs=120).sample(1000).T
    assert 0.35 < np.mean(kind == "adult") < 0.65
    assert np.mean(abs(height - np.where(kind == "adult", 180, 120)) < 20) > 0.85


@pytest.mark.parametrize(
    ("preset", "name"),
    [
        *((preset, name) for preset in ("gan", "dcgan") for name in ("discriminator_loss", "generator_loss")),
        ("gan", "with_category"),
        ("gan", "add_noise"),
        ("dcgan", "generator"),
        ("dcgan", "discriminator"),
    ],
)
def test_overriding_an_equation_changes_training(preset, name, monkeypatch):
    data = np.random.default_rng(0).random((16, 3) if preset == "gan" else (16, 6, 6))
    stock = train(preset, data, settings=SMALL, epochs=3)
    method = getattr(type(stock.model), name)

    def override(*arguments):
        result = method(*arguments)
        if name.endswith("loss"):
            return -result[0], -result[1]
        return (result[0] + 1, result[1]) if preset == "dcgan" else result + 1

    monkeypatch.setattr(type(stock.model), name, override)
    changed = train(preset, data, settings=SMALL, epochs=3).export()
    assert not all(np.allclose(changed[key], values, atol=1e-5) for key, values in stock.export().items())


def test_samples_come_from_a_running_average_of_the_generator():
    model = train("gan", np.random.default_rng(0).random((16, 3)), settings=SMALL, epochs=2).model
    before = model.flat_average.clone()
    list(model.learn(Batch(torch.ones(1, 16, 3))))
    torch.testing.assert_close(model.flat_average, 0.99 * before + 0.01 * model.g.flat, atol=1e-6, rtol=1e-6)
    assert not torch.equal(model.flat_average, before)


def test_in_one_dimension_the_sliced_distance_is_scipys():
    rows, samples = torch.tensor(np.random.default_rng(0).normal([[[0]], [[1]]], [[[1]], [[3]]], (2, 50, 1)))
    metric = SlicedWasserstein(1, Random([0], torch.device("cpu"), torch.float64))
    found = metric.distance(samples, metric.quantiles(Batch(rows), 50))
    assert found == pytest.approx(wasserstein_distance(rows[:, 0], samples[:, 0]))


def test_the_two_stage_lesson_that_stored_runs_name_still_trains():
    run = train("lesson/mode-collapse", settings=SMALL | {"model.kind": "mode-collapse-lesson"}, epochs=1)
    assert [stage.name for stage in run.model.stages()] == ["collapse", "cure"]
    assert np.isfinite(np.asarray(run.sample(10))).all()
