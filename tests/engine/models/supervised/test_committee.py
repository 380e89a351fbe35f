import numpy as np
import pytest
import torch

from reverie.engine import resume, train
from reverie.engine.contract import check
from reverie.engine.errors import InputError
from reverie.engine.models.base import finish
from reverie.engine.models.supervised.committee import Committee
from reverie.engine.models.supervised.mlp import MLP
from reverie.engine.runs.viewer import Viewer
from reverie.engine.settings import resolve
from reverie.engine.training import setup
from reverie.engine.training.request import RunRequest
from reverie.engine.views import Focus


def rush_hours(rows=1200):
    """Two sharp peaks, on working days only, under noise of 5. One column says nothing."""
    rng = np.random.default_rng(0)
    hour, day = rng.integers(24, size=rows), rng.choice(["work", "rest"], rows)
    riders = 50 + 200 * (np.isin(hour, [8, 17]) & (day == "work")) + rng.normal(0, 5, rows)
    return {"hour": hour, "day": day, "wind": rng.normal(size=rows), "riders": riders}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train("mlp", rush_hours(), target="riders", out=tmp_path_factory.mktemp("committee") / "run")


def test_it_fits_sharp_peaks_down_to_the_noise(run):
    assert isinstance(run.model, Committee)
    assert run.metrics["test"]["rmse"] < 6


def test_the_exported_arrays_give_the_answer(run):
    arrays = run.export()
    x = run.attach_data().train.x
    ramps = x[:, arrays["ramps.source"]].clip(arrays["ramps.low"], arrays["ramps.high"])
    y = (ramps - arrays["ramps.centre"]) * arrays["ramps.slope"]
    for layer in (1, 2, 3):
        z = y @ arrays[f"layer{layer}.weights"] + arrays[f"layer{layer}.bias"][:, None]
        y = z.clip(0)
    expected = run.model.predict(torch.from_numpy(x)).value
    np.testing.assert_allclose(np.tensordot(arrays["vote"], z, 1), expected, atol=1e-4)
    np.testing.assert_allclose(run.to_torch().net(torch.from_numpy(x)).detach(), expected, atol=1e-4)


def test_the_gradient_and_the_tangent_are_those_of_the_loss(tmp_path):
    settings = {"model.members": 2, "model.hidden": [5], "model.dropout": 0, "train.dtype": "float64"}
    small = train("mlp", rush_hours(80), target="riders", settings=settings, epochs=2, out=tmp_path / "run")
    small.attach_data()
    model, members = small.model, small.model.members
    batch = model.data["train"].map(members.replicate)
    batch.x = members.replicate(model.ramps(batch.x[0]))
    direction = torch.randn(members.params.size, dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    def moved(by):
        members.params.flat.add_(direction, alpha=by)
        found = finish(members.gradient(batch, members.zeros(2))).sum(), members.forward(batch.x).output
        members.params.flat.sub_(direction, alpha=by)
        return found

    (above, z_above), (below, z_below) = moved(1e-7), moved(-1e-7)
    moved(0)
    assert float(members.params.flat_grad @ direction) == pytest.approx(float(above - below) / 2e-7, rel=1e-5)
    tangent = members.tangent(members.forward(batch.x), members.params.split(direction))
    torch.testing.assert_close(tangent, (z_above - z_below) / 2e-7, atol=1e-5, rtol=1e-5)


def test_the_vote_leaves_out_a_member_that_is_wrong(run):
    run = run.backtest
    model = run.reopened().model
    model.members.net.biases[-1][0] += 1
    run.attach_data()
    model.fit_vote(run.model.data["validation"])
    assert model.vote[0] < 0.02
    assert float(model.vote.sum()) == pytest.approx(1)


@pytest.mark.parametrize(
    ("data", "settings"),
    [
        ("penguins", {"model.members": 1}),
        ("penguins", {"model.hidden": [8]}),
        ("penguins", {"model.class": "reverie.engine.models.supervised.mlp:MLP"}),
        ("spirals", {}),
        ("digits8", {}),
        ((np.arange(60.0).reshape(20, 3) ** 0.5, np.arange(20) % 2), {}),
    ],
)
def test_who_keeps_the_plain_net(data, settings, tmp_path):
    plain = train("mlp", data, settings=settings, epochs=1, out=tmp_path / "run")
    assert type(plain.model) is MLP
    assert plain.settings.train.optimizer == "momentum"


@pytest.mark.parametrize(
    "settings",
    [
        {"model.members": 3, "model.hidden": []},
        {"model.members": 3, "model.vote": [1, 2]},
        {"model.members": 1, "model.ramps": 9},
        {"model.members": 2, "model.class": "reverie.engine.models.supervised.mlp:MLP"},
    ],
)
def test_settings_that_make_no_committee_are_refused(settings, tmp_path):
    with pytest.raises(InputError, match="members"):
        train("mlp", "penguins", settings=settings, out=tmp_path / "run")


def test_it_keeps_the_contract():
    check("mlp", {"data.source": "penguins"})


def test_it_answers_from_every_row_with_the_vote_that_validation_chose(run):
    assert run.refitted and (run.model.rows, run.backtest.model.rows) == (1200, 960)
    assert run.backtest.model.vote.std() > 0
    torch.testing.assert_close(run.model.vote, run.backtest.model.vote)


@pytest.mark.parametrize("settings", [{"data.refit": False}, {"data.folds": 3}, {"model.members": 1}])
def test_who_is_not_refitted(settings, tmp_path):
    assert not train("mlp", "penguins", settings=settings, epochs=1, out=tmp_path / "run").refitted


def test_an_edit_reaches_every_member(tmp_path):
    first = train("mlp", "penguins", epochs=2, out=tmp_path / "run")
    decays = first.backtest.model.members.decay
    later = resume(first.path, epochs=4, settings={"train.weight_decay": 3 * first.settings.train.weight_decay})
    torch.testing.assert_close(later.backtest.model.members.decay, 3 * decays)


@pytest.mark.parametrize("optimizer", ["adam", "lbfgs"])
@pytest.mark.parametrize("layer", [0, 2])
def test_the_rule_shows_the_change_that_the_first_member_makes(optimizer, layer, tmp_path):
    settings = resolve("mlp", {"data.source": "penguins", "train.optimizer": optimizer})
    trainer = setup.new_run(RunRequest(settings, tmp_path / "run"), lambda *progress: None)
    viewer = Viewer(trainer.model, trainer.recorders[0].log, trainer.step_in_sight)
    with torch.no_grad():
        trainer.take_step()
        viewer.pick(Focus(layer, 1, 2, 0))
        rule, network = viewer.view("rule"), viewer.view("network")
        weights = trainer.model.members.params[f"layer{layer + 1}.weights"][0]
        np.testing.assert_array_equal(network.edges[layer].values, weights)
        trainer.take_step()
    assert rule.value("Δw") and rule.value("w") == float(weights[1, 2])
