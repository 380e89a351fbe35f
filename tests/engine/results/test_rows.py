"""A row's answer is its own: no other row changes it, its known values stay, and an unseen state is unlikely."""

from contextlib import suppress
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from drills import samples
from reverie.engine import InputError, train
from reverie.engine.settings import catalogue, resolve

pytestmark = pytest.mark.filterwarnings("ignore::reverie.engine.ReverieWarning")
PRESETS = [each.name for each in catalogue() if "/" not in each.name]
OF_ROWS = [name for name in PRESETS if resolve(name).model.needs().layout == "rows"]
CASES = [(name, {}) for name in OF_ROWS] + [
    ("hopfield", {"model.temperature": 0.3}),
    ("boltzmann", {"model.hidden": 24}),
    ("sigmoid-belief-net", {"model.hidden": [16], "model.importance_samples": 200}),
]


def quick(preset, data=None, **settings):
    samples.write(Path("data"))
    small = samples.narrow(preset) if data is not None else samples.small(preset, Path("data"))
    lengths = {key: 2 for key in samples.short(preset) if key.endswith("epochs")}
    return train(preset, data, settings=small | samples.short(preset) | lengths | settings)


def assert_each_row_is_answered_alone(run, rows):
    order = np.random.default_rng(0).permutation(len(rows))

    def predict(some):
        return list(run.predict_columns(some).values())[-1]

    for ask in (predict, run.encode, run.score, run.recall):
        with suppress(InputError):
            together = ask(rows)
            alone = np.concatenate([ask(rows[place : place + 1]) for place in range(len(rows))])
            for found, expected in ((alone, together), (ask(rows[order]), together[order])):
                if found.dtype.kind == "f":
                    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3, err_msg=ask.__name__)
                else:
                    np.testing.assert_array_equal(found, expected, err_msg=ask.__name__)


@pytest.mark.parametrize(("preset", "settings"), CASES)
def test_a_row_gets_the_same_answer_alone_in_a_batch_and_in_another_order(preset, settings):
    run = quick(preset, **settings)
    if run.settings.data.source.endswith(".npz"):
        rows = np.load("data/pictures.npz")["x"][:5].astype(float)
    else:
        rows = pl.read_csv("data/table.csv").drop("y").to_numpy()[:5].copy()
    rows[1, 0] = rows[3, 1] = np.nan
    run.model.coding.apply(rows)  # So that only an ability which it lacks is passed over.
    assert_each_row_is_answered_alone(run, rows)


@pytest.mark.parametrize("preset", ["rbm-ratings", "matrix-factorization"])
def test_a_rating_is_predicted_alone(preset):
    assert_each_row_is_answered_alone(quick(preset), pl.read_csv("data/ratings.csv")[::40])


STATES = pl.DataFrame({"a": ["C"] * 170 + ["M"] * 24 + ["S"] * 6, "b": ["K", "R"] * 100})


@pytest.mark.parametrize("preset", ["rbm", "sigmoid-belief-net"])
def test_a_row_of_states_is_answered_alone(preset):
    rows = pl.DataFrame({"a": ["C", None, "W", "S"], "b": ["K", "R", "K", None]})
    assert_each_row_is_answered_alone(quick(preset, STATES), rows)


@pytest.mark.parametrize(
    ("preset", "settings"),
    [(name, {}) for name in ("rbm", "boltzmann", "wake-sleep", "gmm", "kde", "knn", "histogram", "pca")]
    + [("gmm", {"data.normalize": "whiten"})],
)
def test_an_unseen_state_scores_below_every_known_one(preset, settings):
    rows = pl.DataFrame({"a": ["C", "M", "S", "W", "C", "C"], "b": ["K", "K", "K", "K", "R", "Q"]})
    scores = quick(preset, STATES, **settings).score(rows)
    assert np.isfinite(scores).all()
    assert scores[3] < scores[:3].min() and scores[5] < scores[[0, 4]].min()


@pytest.mark.parametrize("preset", ["gmm", "kmeans", "kde", "knn", "pca", "autoencoder", "rbm", "wake-sleep"])
def test_recall_keeps_every_known_value_exactly(preset):
    rng = np.random.default_rng(0)
    table = pl.DataFrame(
        {"mass": rng.normal(0, 1e6, 60), "size": rng.random(60), "kind": rng.choice(["oak", "elm"], 60)}
    )
    run = quick(preset, table)
    assert run.recall(table).tolist() == [list(row) for row in table.rows()]
    gappy = table[:3].with_columns(size=pl.Series([None, 7.123456789, 0.5]), kind=pl.Series(["oak", "elm", "yew"]))
    found, given = run.recall(gappy).tolist(), [list(row) for row in gappy.rows()]
    given[0][1] = pytest.approx(0.5, abs=2)
    assert found == given


@pytest.mark.parametrize("preset", ["denoising-autoencoder", "rbm", "boltzmann", "wake-sleep"])
def test_a_denoiser_or_a_model_of_bits_cleans_a_complete_row_beside_one_with_a_gap(preset):
    rng = np.random.default_rng(0)
    run = quick(preset, np.repeat(rng.integers(2, size=(100, 1)), 12, axis=1) * (rng.random((100, 12)) < 0.3) * 1.0)
    rows = np.array([[1.0] * 12, [np.nan] + [1.0] * 11])
    cleaned, filled = run.recall(rows)
    assert (cleaned != 1).any() and (filled[1:] == 1).all()


@pytest.mark.parametrize("option", ["steps", "thin", "count"])
def test_a_huge_count_is_refused(option):
    with pytest.raises(InputError, match=r"at most 10,000,000 steps|memory"):
        quick("rbm").sample(**{option: 10**12})
