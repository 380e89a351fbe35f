import numpy as np
import pytest
from scipy.stats import norm
from sklearn.model_selection import LeaveOneOut, cross_val_score
from sklearn.neighbors import KernelDensity, KNeighborsClassifier, KNeighborsRegressor, NearestNeighbors

from reverie.engine.errors import InputError


@pytest.fixture
def scaled(blobs):
    return blobs[0] / blobs[0].std(0), blobs[1]


@pytest.mark.parametrize("kernel", ["gaussian", "epanechnikov", "box"])
def test_kde_matches_scikit_learn(fit, scaled, kernel):
    x, weights = scaled[0], 1 + np.arange(400) % 3
    table = dict(zip("abc", x[:400].T, strict=True)) | {"w": weights}
    run = fit("kde", table, kernel=kernel, bandwidth=1.2, data__normalize="none", data__weight="w")
    peer = KernelDensity(kernel=kernel.replace("box", "tophat"), bandwidth=1.2).fit(x[:400], sample_weight=weights)
    np.testing.assert_allclose(
        run.score(dict(zip("abc", x[400:].T, strict=True))), peer.score_samples(x[400:]), atol=1e-4
    )


@pytest.mark.parametrize(("kernel", "variance"), [("gaussian", 4), ("epanechnikov", 4 / 6), ("box", 1)])
def test_kde_samples_have_the_kernels_variance(fit, kernel, variance):
    run = fit("kde", np.array([[0, 0], [1e-3, 1e-3]]), kernel=kernel, bandwidth=2, data__normalize="none")
    np.testing.assert_allclose(run.sample(20_000).var(0), variance, rtol=0.05)


@pytest.mark.parametrize("preset", ["kde", "histogram"])
def test_the_chosen_density_integrates_to_one_and_nears_the_truth(fit, preset):
    x = np.random.default_rng(0).normal(500, 40, (1500, 1))
    run, along = fit(preset, x), np.linspace(0, 1000, 4001)
    density = np.exp(run.score(along[:, None]))
    assert np.trapezoid(density, along) == pytest.approx(1, abs=0.003)
    assert np.trapezoid(abs(density - norm(500, 40).pdf(along)), along) < 0.16


def test_neither_copies_nor_a_stray_row_lead_the_bandwidth_astray(fit):
    x = np.random.default_rng(0).normal(size=(200, 2))
    plain, doubled, strayed = (
        fit("kde", rows, data__normalize="none").export()["bandwidth"][0]
        for rows in (x, x.repeat(2, 0), np.r_[x, [[300, 0]]])
    )
    assert 0.2 < plain < 0.8
    assert doubled == pytest.approx(plain, rel=0.15)
    assert strayed == pytest.approx(plain, rel=0.15)


def test_the_histogram_counts_as_numpy_does(fit, blobs):
    x = blobs[0]
    density, edges = np.histogramdd(x, 4, density=True)
    cells = tuple(np.searchsorted(edge[1:-1], column) for edge, column in zip(edges, x.T, strict=True))
    run = fit("histogram", x, bins=4)
    np.testing.assert_allclose(np.exp(run.score(x)), density[cells], rtol=0.04)  # The broad Gaussian adds a little.
    drawn = np.histogramdd(run.sample(20_000), edges)[0] / 20_000
    np.testing.assert_allclose(drawn, density / density.sum(), atol=0.01)


def test_rounded_values_get_no_more_bins_than_they_have_levels(fit):
    x = np.random.default_rng(0).binomial(8, 0.5, (2000, 1)).astype(float)
    assert fit("histogram", x).export()["widths"][0] * x.std() > 0.8


def test_knn_matches_scikit_learn(fit, scaled):
    x, y = scaled
    run = fit("knn", (x[:400], y[:400]), neighbours=6, data__normalize="none")
    peer = KNeighborsClassifier(6).fit(x[:400], y[:400])
    np.testing.assert_array_equal(run.predict(x[400:]), peer.predict(x[400:]))
    np.testing.assert_allclose(run.predict_columns(x[400:])["p_1"], peer.predict_proba(x[400:])[:, 1], atol=1e-6)
    radius = NearestNeighbors().fit(x[:400]).kneighbors(x[400:], 6)[0][:, -1]
    np.testing.assert_allclose(run.score(x[400:]), np.log(6 / (400 * 4 / 3 * np.pi * radius**3)), atol=1e-4)


def test_neighbours_vote_by_their_weights(fit):
    table = {"x": [0.5, 1.5, 2.5, 50.5] * 3, "y": list("abbb") * 3, "w": [6, 1, 1, 1] * 3}
    run = fit("knn", table, neighbours=9, data__target="y", data__weight="w")
    assert run.predict_columns({"x": [1.5]})["p_a"] == pytest.approx(0.75)


def test_the_search_keeps_the_k_with_the_least_error(fit):
    rng = np.random.default_rng(0)
    x = rng.uniform(-3, 3, (300, 1))
    run = fit("knn", (x, np.sin(x[:, 0]) + rng.normal(0, 0.5, 300)))
    assert run.metrics["train"]["rmse"] == pytest.approx(np.nanmin(run.view("search").lines[0].y))
    assert 5 < run.export()["neighbours"][0] < 100


def test_knn_regresses_in_the_users_units(fit, blobs, scaled):
    x, target = scaled[0], blobs[0][:, 1]
    run = fit("knn", (x[:400], target[:400]), neighbours=3, data__normalize="none")
    expected = KNeighborsRegressor(3).fit(x[:400], target[:400]).predict(x[400:])
    np.testing.assert_allclose(run.predict(x[400:]), expected, rtol=1e-5)
    rmse = np.sqrt(np.mean((expected - target[400:]) ** 2))
    assert run.evaluate((x[400:], target[400:])).metrics["test"]["rmse"] == pytest.approx(rmse, rel=1e-4)


def test_the_training_metric_leaves_each_row_out(fit, scaled):
    x, y = scaled[0][:60], scaled[1][:60]
    expected = cross_val_score(KNeighborsClassifier(1), x, y, cv=LeaveOneOut()).mean()
    run = fit("knn", (x, y), neighbours=1, data__normalize="none")
    assert run.metrics["train"]["accuracy"] == pytest.approx(expected) and expected < 1
    expected = cross_val_score(KernelDensity(bandwidth=0.5), x, cv=LeaveOneOut()).mean()
    run = fit("kde", x, bandwidth=0.5, data__normalize="none")
    assert run.metrics["train"]["log_likelihood"] == pytest.approx(expected, abs=1e-4)


def test_knn_with_no_target_says_why_it_cannot_predict(fit, scaled):
    with pytest.raises(InputError, match="no target"):
        fit("knn", scaled[0]).predict(scaled[0])


@pytest.mark.parametrize("preset", ["kde", "knn", "kmeans", "gmm", "pca"])
def test_recall_fills_a_missing_value_from_the_other_columns(fit, preset):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 1)) * [1, 2, -30] + rng.normal(0, 0.05, (400, 3))
    damaged = x[:50].copy()
    damaged[:, 2] = np.nan
    filled = fit(preset, x, **({"components": 1} if preset in ("gmm", "pca") else {})).recall(damaged)
    np.testing.assert_allclose(filled[:, :2], x[:50, :2], atol=1e-5)
    assert np.std(filled[:, 2] - x[:50, 2]) < 0.25 * 30


def test_knn_fills_a_missing_value_from_rows_that_have_the_value(fit):
    x = np.random.default_rng(0).normal(size=300)
    run = fit("knn", table := {"a": x, "b": np.where(np.arange(300) % 10, 2 * x, np.nan)}, neighbours=9)
    assert np.std(run.recall(table)[::10, 1] - 2 * x[::10]) < 0.6


def test_the_nearest_neighbour_errs_between_once_and_twice_the_bayes_error(fit):
    run = fit("lesson/nearest-neighbour")
    nearest, vote, bayes, limit = (line.y[-1] for line in run.view("error").lines)
    assert bayes + 0.02 < nearest < limit and vote < bayes + 0.01
    circle = run.view("regions").paths[0]
    dense, thin = (norm(c, s).pdf(circle.x) * norm(0, s).pdf(circle.y) for c, s in ((-1, 0.5), (1, 1.5)))
    np.testing.assert_allclose(dense, thin, rtol=1e-3)


@pytest.mark.parametrize(("features", "bins"), [(2, 5), (3, 40), (30, 9)])  # Counted directly, by sorting, and hashed.
def test_a_histogram_holds_each_occupied_cell_once(fit, features, bins):
    x = np.random.default_rng(0).normal(size=(150, features)).repeat(2, 0)
    found = fit("histogram", x, bins=bins, data__normalize="none", train__dtype="float64").export()
    places = np.minimum((x - x.min(0)) / np.ptp(x, 0) * bins, bins - 1).astype(int)
    cells, counts = np.unique(places, axis=0, return_counts=True)
    order = np.lexsort(found["cells"].T[::-1])
    np.testing.assert_equal((found["cells"][order], found["counts"][order]), (cells, counts))
