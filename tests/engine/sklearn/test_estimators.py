import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from joblib.externals.loky import get_reusable_executor
from sklearn.datasets import load_digits, load_iris
from sklearn.linear_model import LinearRegression, RidgeClassifier
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KernelDensity, KNeighborsClassifier
from sklearn.neural_network import BernoulliRBM
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

from reverie.engine import InputError, TrainingError, train
from reverie.engine.sklearn import Classifier, DensityEstimator, Regressor, Transformer

X, Y = load_iris(return_X_y=True)
NET = {"model.hidden": [8]}


@pytest.mark.parametrize(
    "estimator",
    [
        Classifier("mlp", NET, epochs=15),
        Regressor("mlp", NET, epochs=15),
        Transformer("rbm", {"model.hidden": 4}, epochs=2),
        DensityEstimator("gmm", {"model.components": 2, "model.restarts": 1}, epochs=3),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_scikit_learns_own_checks(estimator, tmp_path):
    np.random.seed(0)  # One check shuffles the rows with NumPy's global generator.
    rounding = {"check_methods_sample_order_invariance": "torch rounds the last few sigmoids of an array differently"}
    check_estimator(
        estimator, expected_failed_checks=rounding if isinstance(estimator, Transformer) else None, on_skip=None
    )
    check_dataframe_column_names_consistency(type(estimator).__name__, estimator)
    assert not list(tmp_path.iterdir())


def test_a_search_in_two_processes_is_the_same_as_in_one(tmp_path):
    pipeline = make_pipeline(Transformer("pca"), Classifier("mlp", epochs=10))
    grid = {"transformer__model__components": [1, 3], "classifier__settings": [NET]}
    try:
        search = GridSearchCV(pipeline, grid, cv=2, n_jobs=2, error_score="raise").fit(X, Y)
        scores = cross_val_score(search.best_estimator_, X, Y, cv=2, n_jobs=2)
    finally:
        get_reusable_executor().shutdown()
    np.testing.assert_array_equal(scores, cross_val_score(search.best_estimator_, X, Y, cv=2))
    assert search.best_estimator_[0].transform(X).shape[1] == search.best_params_["transformer__model__components"]
    assert search.best_score_ > 0.7
    assert not list(tmp_path.iterdir())


def test_it_is_the_model_that_train_gives():
    run = train("mlp", (X, Y), settings=NET | {"data.validation": 0, "data.test": 0}, epochs=5, seed=3)
    estimator = Classifier("mlp", NET, epochs=5, random_state=3).fit(X, Y)
    np.testing.assert_array_equal(estimator.predict_proba(X)[:, 1], run.predict_columns(X)["p_1"])
    assert estimator.history_["epoch"] == [1, 2, 3, 4, 5]
    fresh = [Classifier("mlp", NET, epochs=1, random_state=None).fit(X, Y).predict_proba(X) for _ in range(2)]
    assert not np.array_equal(*fresh)


def test_early_stopping_is_there_on_request():
    settings = NET | {"data.validation": 0.3, "train.patience": 2, "train.validate_every": 1, "train.weight_decay": 0}
    noise = np.random.default_rng(0).permutation(Y)
    run = train("mlp", (X, noise), settings=settings | {"data.test": 0, "data.split": "random"})
    estimator = Classifier("mlp", settings).fit(X, noise)
    assert run.summary.result_step < run.summary.steps
    np.testing.assert_array_equal(estimator.predict_proba(X)[:, 1], run.predict_columns(X)["p_1"])


@pytest.mark.parametrize("framed", [False, True])
def test_no_row_or_column_is_left_out(framed):
    """There is a counter, an outlier, a likely code for a missing value, and a target of few whole numbers."""
    rng = np.random.default_rng(0)
    x = np.column_stack([np.arange(200), rng.normal(size=(200, 2)), rng.integers(0, 2, 200)])
    x[5, 1] = 1e4
    x[10:16, 2] = -999
    y = np.arange(200) // 50
    given = pd.DataFrame(x[:, :3], columns=["id", "p", "q"]).assign(r=np.where(x[:, 3], "a", "A")) if framed else x
    estimator = Regressor("linear", {"train.optimizer": "lbfgs"}).fit(given, y)
    np.testing.assert_allclose(estimator.predict(given), LinearRegression().fit(x, y).predict(x), atol=0.01)


@pytest.mark.parametrize(
    "labels",
    [["a", "A", "NA"], ["007", "7", " 7"], np.array([3, -1, 200], np.int16), [True, False, False], [1.0, 5, 2]],
)
def test_labels_keep_their_type_and_spelling(labels):
    y = np.array(labels)[Y]
    found = Classifier("knn", {"model.neighbours": 1}).fit(X, y).predict(X)
    assert found.dtype == y.dtype
    np.testing.assert_array_equal(found, KNeighborsClassifier(1).fit(X, y).predict(X))


def test_class_weights_go_by_the_users_labels():
    y = np.array([2, 0, 10])[Y]
    estimator = Classifier("softmax", {"model.class_weights": {10: 1e-6}}).fit(X, y)
    assert set(estimator.predict(X)) == {0, 2}


def test_a_column_of_a_numeric_frame_weighs_its_rows():
    weights = np.where(Y == 2, 9.0, 1.0)
    frame = pd.DataFrame({"length": X[:, 0], "weight": weights})
    estimator = Regressor("linear", {"data.weight": "weight", "train.optimizer": "lbfgs"}).fit(frame, X[:, 2])
    expected = LinearRegression().fit(X[:, :1], X[:, 2], sample_weight=weights).predict(X[:, :1])
    np.testing.assert_allclose(estimator.predict(frame.assign(weight=1.0)), expected, atol=0.01)


def test_several_targets_stay_numbers_though_they_look_one_hot():
    y = np.eye(3)[Y]
    found = Regressor("linear", {"train.optimizer": "lbfgs"}).fit(X, y).predict(X)
    np.testing.assert_allclose(found, LinearRegression().fit(X, y).predict(X), atol=0.01)


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_may_hold_labels_and_missing_values(library):
    frame = library.DataFrame({"kind": [*"abc" * 20, None], "size": [*np.arange(60.0) % 7, np.nan]})
    y = np.array([*"xyz" * 20, "x"])
    estimator = pickle.loads(pickle.dumps(Classifier("softmax").fit(frame, y)))
    assert estimator.model_.rows == 61
    assert estimator.score(frame[:60], y[:60]) == 1


def test_a_density_is_over_the_users_units():
    ours = DensityEstimator("kde", {"model.bandwidth": 0.5, "data.normalize": "none"}).fit(X)
    np.testing.assert_allclose(ours.score_samples(X), KernelDensity(bandwidth=0.5).fit(X).score_samples(X), atol=1e-3)
    assert ours.sample(5).shape == (5, 4)


def test_only_a_mixture_offers_to_predict_components():
    offers = [hasattr(DensityEstimator(preset), "predict") for preset in ("gmm", "dbm", "dbn", "kde")]
    assert offers == [True, False, False, False]


def test_codes_come_back_as_rows():
    pca = Transformer("pca", {"model.components": 4}).set_output(transform="pandas")
    codes = pca.fit_transform(X)
    assert list(codes) == [f"transformer{number}" for number in range(4)]
    np.testing.assert_allclose(pca.inverse_transform(codes), X, atol=1e-4)


def test_an_rbm_takes_the_place_of_bernoulli_rbm():
    x, y = load_digits(return_X_y=True)
    ours = Transformer("rbm", {"model.hidden": 100, "train.batch_size": 10}, epochs=10)
    accuracies = [
        make_pipeline(rbm, RidgeClassifier()).fit(x[::2] / 16, y[::2]).score(x[1::2] / 16, y[1::2])
        for rbm in (ours, BernoulliRBM(100, random_state=0))
    ]
    assert ours.model_.coding.inputs == "unit"
    assert accuracies[0] > accuracies[1] - 0.02


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (Classifier("rbm"), "rbm cannot"),
        (Classifier("gmm"), "learns from a target"),
        (Regressor("esn"), "independent rows"),
        (DensityEstimator("kmeans"), "can score"),
        (Classifier("mlp", {"model.hiden": 3}), "model.hidden"),
    ],
)
def test_an_unsuitable_preset_is_named(estimator, message):
    with pytest.raises(InputError, match=message):
        estimator.fit(X, Y)


def test_divergence_is_an_error():
    with pytest.raises(TrainingError, match="diverged"):
        Regressor("linear", {"train.learning_rate": 1e3}).fit(X, Y)


def test_dates_that_would_go_unused_are_refused():
    frame = pd.DataFrame({"size": X[:, 0], "day": pd.date_range("2020", periods=len(X))})
    with pytest.raises(InputError, match="'day'"):
        Transformer("pca").fit(frame)


def test_ratings_are_pairs_of_a_user_and_an_item():
    pairs = np.indices((20, 10)).reshape(2, -1).T
    ratings = 1 + 2 * (pairs % 2).sum(1)
    assert Regressor("matrix-factorization").fit(pairs, ratings).score(pairs, ratings) > 0.8
