import numpy as np
import pytest

from reverie.engine import train
from reverie.engine.interactive.scenes import Pick, Press
from reverie.engine.interactive.toolbox import Toolbox
from reverie.engine.runs.state import capture
from reverie.engine.settings import resolve
from reverie.engine.training import setup
from reverie.engine.training.request import RunRequest


def trained(preset, data=None, **settings):
    run = train(preset, data, settings={key.replace("_", ".", 1): value for key, value in settings.items()})
    run.attach_data()
    return run


@pytest.fixture
def rbm():
    trainer = setup.new_run(
        RunRequest(
            resolve(
                "rbm",
                {
                    "data.source": "digits8",
                    "model.hidden": 16,
                    "train.batch_size": 20,
                    "train.epochs": 30,
                    "run.threads": 1,
                },
            )
        )
    )
    trainer.advance(np.inf, 1500)
    trainer.stop()
    return trainer.model


def test_a_hopfield_net_recalls_a_drawing_only_once_it_is_stored():
    model = trained("hopfield", train_epochs=1).model
    before, toolbox = capture(model), Toolbox(model)
    strokes = [Press(x / 16, y, joined=y > 0) for x in (0, 1, 2, 5, 6, 9, 10, 13) for y in (0, 1)]
    drawing = toolbox.apply(model, strokes).board.images
    assert not np.array_equal(toolbox.apply(model, ["settle"]).results["settled"].images, drawing)
    scene = toolbox.apply(model, ["store", "corrupt", "settle"])
    assert not np.array_equal(scene.board.images, drawing) and len(scene.film) > 2
    assert np.array_equal(scene.results["settled"].images, drawing)
    assert all(np.array_equal(before[name], after) for name, after in capture(model).items())


def test_an_rbm_holds_the_clamped_half_and_shows_a_units_own_weights(rbm):
    before, toolbox = capture(rbm), Toolbox(rbm)
    case = toolbox.apply(rbm, ["example"]).board.images[0]
    completed = toolbox.apply(rbm, ["clamp half"]).results["settled"].images[0]
    assert np.array_equal(completed[:4], case[:4]) and completed[4:].any()

    shown = toolbox.apply(rbm, [Pick("unit"), Press(0.3, 0.3)]).results["filter"].images.ravel()
    weights = rbm.export()["weights"][:, 5].numpy()
    assert np.allclose(shown, weights / np.abs(weights).max(), atol=1e-3)

    ends = [toolbox.apply(rbm, [Pick("codes"), Press(x, 0.5)]).results["decoded"].images for x in (0.1, 0.9)]
    assert np.abs(ends[0] - ends[1]).max() > 0.2
    assert all(np.array_equal(before[name], after) for name, after in capture(rbm).items())


@pytest.mark.parametrize("normalize", ["standard", "whiten"])
def test_points_are_judged_in_the_users_own_units(normalize):
    x = np.random.default_rng(0).normal(size=(200, 2)) @ [[100, 0.06], [0, 0.08]] + [500, -3]
    small = {"model_hidden": [4], "train_epochs": 20, "data_normalize": normalize}
    run = trained("mlp", (x, np.where(x[:, 0] > 500, "far", "near")), **small)
    scene = Toolbox(run.model).apply(run.model, [Press(0.9, 0.5)])
    left, right, bottom, top = scene.board.extent
    assert 0 < left < 400 < 600 < right and -4 < bottom < top < -2
    assert np.abs(scene.board.points[:50, None] - x).sum(2).min(1).max() < 1e-3
    far = scene.board.field[..., scene.board.names.index("far")]
    assert far[24, 0] < 0.5 < far[24, -1]
    (bars,) = scene.results.values()
    assert bars.labels[bars.values.argmax()] == "far"
    assert bars.values.max() == pytest.approx(
        run.predict_columns([[left + 0.9 * (right - left), (top + bottom) / 2]])["p_far"][0], abs=2e-3
    )


def test_a_clamped_label_steers_the_dreams():
    x = np.repeat(np.eye(2), 100, 0).repeat(8, 1).reshape(200, 4, 4)
    small = {"model_hidden": [8, 16], "train_epochs": 30, "train_batch_size": 20}
    model = trained("dbn", (x, np.repeat(["upper", "lower"], 100)), **small).model
    toolbox = Toolbox(model)
    for choice, label in enumerate(toolbox.apply(model, [Pick("dream")]).choices):
        upper, lower = (
            toolbox.apply(model, [choice]).results[f"dreams of {label}"].images.reshape(-1, 2, 8).mean((0, 2))
        )
        assert (upper - lower) * (1 if label == "upper" else -1) > 0.3
