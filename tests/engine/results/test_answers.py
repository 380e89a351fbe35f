import numpy as np
import pytest

from reverie.engine import train
from reverie.engine.data.generators.films import made_up_ratings
from reverie.engine.data.outcome import Outcome, averaged
from reverie.engine.errors import InputError
from reverie.engine.results.recommend import recommend
from reverie.engine.results.report import report

X = np.random.default_rng(0).normal(size=(60, 2))
SIDES = np.where(X[:, 0] > 0, "right", "left")


def test_classes_that_differ_only_in_case_stay_apart():
    letters = Outcome(np.array([[0.9, 0.1], [0.2, 0.8], [0.3, 0.7]]), ("A", "a"), truth=np.array([0, 1, 1]))
    np.testing.assert_array_equal(averaged([letters, letters]).value, letters.value)
    assert report(letters, "test", "a")["baseline"] == pytest.approx(2 / 3)


def test_a_test_label_unseen_in_training_is_not_measured():
    labels = SIDES.copy()
    labels[::2] = "above"
    new = X * 1.5
    run = train("logistic", (X, SIDES), test_data=(new, labels), epochs=3)
    assert run.metrics["test"]["accuracy"] == pytest.approx(np.mean(run.predict(new[1::2]) == SIDES[1::2]))


def test_a_model_of_nan_predicts_no_class():
    run = train("logistic", (X, SIDES), epochs=1)
    for name in run.model.export():
        run.model.state[name].fill_(np.nan)
    with pytest.raises(InputError, match="no finite answer"):
        run.predict(X)


def test_one_long_document_in_a_list_costs_only_its_own_room():
    documents = [f"{['red', 'green'][n % 2]} thing number {n}" for n in range(3000)] + ["red " * 2_000_000]
    run = train("logistic", (documents, np.arange(3001) % 2), settings={"train.learning_rate": 0.05}, epochs=3)
    assert run.predict(["a red thing", "a green thing"]).tolist() == [0, 1]


def test_several_models_list_unseen_items_with_their_mean_prediction():
    table = {name: column[:1500] for name, column in made_up_ratings(np.random.default_rng(0)).items()}
    runs = [train("matrix-factorization", table, settings={"data.seed": seed}, epochs=2) for seed in (0, 1)]
    unseen = sorted(set(table["item"]) - set(table["item"][table["user"] == 7]))
    mean = np.mean([run.predict({"user": [7] * len(unseen), "item": unseen}) for run in runs], axis=0)
    found = recommend([run.model for run in runs], user=7, count=5)
    listed = [unseen.index(item) for item in found.values]
    np.testing.assert_allclose(found.columns["prediction"], mean[listed], atol=1e-4)
