import numpy as np
import pytest
import torch
from scipy.special import logsumexp
from scipy.stats import multivariate_normal
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from reverie.engine.errors import InputError

SHAPES = {"full": "full", "tied": "tied", "diagonal": "diag", "spherical": "spherical"}


def never_falls(run, name="log_likelihood", slack=1e-9):
    values = run.view(name).lines[0].y
    return len(values) > 2 and np.diff(values).min() > -slack


@pytest.mark.parametrize("covariance", SHAPES)
def test_em_takes_the_same_steps_as_scikit_learn(fit, blobs, covariance):
    x = blobs[0]
    run = fit(
        "gmm",
        x,
        components=3,
        covariance=covariance,
        restarts=1,
        rounding=False,
        data__normalize="none",
        train__epochs=6,
        train__tolerance=0,
        train__dtype="float64",
    )
    first, last = run.reopened(at=0).export(), run.export()
    sigma = first["covariances"]
    precisions = np.linalg.inv(sigma) if sigma.ndim == 3 else 1 / sigma
    precisions = {"tied": precisions[0], "spherical": precisions[:, 0]}.get(covariance, precisions)
    peer = GaussianMixture(
        3,
        covariance_type=SHAPES[covariance],
        reg_covar=0,
        max_iter=6,
        tol=0,
        weights_init=first["weights"],
        means_init=first["means"],
        precisions_init=precisions,
    )
    with pytest.warns(UserWarning, match="converge"):
        peer.fit(x)
    np.testing.assert_allclose(last["means"], peer.means_, rtol=1e-6)
    np.testing.assert_allclose(run.score(x), peer.score_samples(x), rtol=1e-6)
    np.testing.assert_allclose(run.encode(x), peer.predict_proba(x), atol=1e-6)
    assert run.metrics["train"]["bic"] == pytest.approx(peer.bic(x))
    assert never_falls(run)


def test_the_likelihood_is_in_the_datas_own_units(fit, blobs):
    x = blobs[0]
    run = fit("gmm", x, components=1)
    expected = multivariate_normal(x.mean(0), np.cov(x.T, bias=True)).logpdf(x)
    np.testing.assert_allclose(run.score(x), expected, atol=1e-4)
    assert run.metrics["train"]["log_likelihood"] == pytest.approx(expected.mean())
    np.testing.assert_allclose(run.export()["unscaled_means"][0], x.mean(0), rtol=1e-5)
    np.testing.assert_allclose(np.cov(run.sample(20_000).T), np.cov(x.T), rtol=0.1, atol=0.01)


def test_bic_finds_the_five_islands(fit):
    assert len(fit("gmm").export()["weights"]) == 5


@pytest.mark.parametrize("preset", ["gmm", "kmeans"])
def test_weights_count_as_repeats(fit, blobs, preset):
    x, y = blobs
    x, repeats = x + 20 * y[:, None] * x.std(0), 1 + (x[:, 0] > 5) * 3
    weighted = fit(preset, {"a": x[:, 0], "b": x[:, 1], "w": repeats}, components=3, data__weight="w").export()
    repeated = fit(preset, x[:, :2].repeat(repeats, 0), components=3).export()
    for name in ("weights", "unscaled_means"):
        np.testing.assert_allclose(weighted[name], repeated[name], rtol=1e-4)


@pytest.mark.parametrize("covariance", ["full", "diagonal"])
def test_missing_values_are_summed_out(fit, blobs, covariance):
    x = blobs[0] / blobs[0].std(0)
    x[np.random.default_rng(1).random(x.shape) < 0.2] = np.nan
    x = x[~np.isnan(x).all(1)]
    run = fit("gmm", x, components=2, covariance=covariance, restarts=1, data__normalize="none", train__dtype="float64")
    found, scores, filled = run.export(), run.score(x), run.recall(x)
    covariances = [c if c.ndim == 2 else np.diag(c) for c in found["covariances"]]
    for row, score, completed in zip(x[:40], scores, filled, strict=False):
        o, terms, means = ~np.isnan(row), [], []
        for weight, mean, sigma in zip(found["weights"], found["means"], covariances, strict=True):
            terms.append(np.log(weight) + multivariate_normal(mean[o], sigma[o][:, o]).logpdf(row[o]))
            means.append(mean + sigma[:, o] @ np.linalg.solve(sigma[o][:, o], row[o] - mean[o]))
        assert score == pytest.approx(logsumexp(terms))
        np.testing.assert_allclose(completed[~o], (np.exp(terms - logsumexp(terms)) @ means)[~o], rtol=1e-6)
    assert never_falls(run)


def test_missing_values_bias_neither_the_variance_nor_the_units(fit):
    x = np.random.default_rng(0).normal(size=(600, 2)) * [1, 100]
    x[::2, 1] = np.nan
    run = fit("gmm", x, most_components=3, restarts=1)
    assert len(run.export()["weights"]) == 1
    assert run.sample(5000)[:, 1].std() == pytest.approx(np.nanstd(x[:, 1]), rel=0.05)
    assert run.score(x)[0] == pytest.approx(
        multivariate_normal(x[:, 0].mean(), x[:, 0].var()).logpdf(x[0, 0]), abs=1e-3
    )


def test_weights_count_in_rows_with_missing_values(fit):
    a = np.arange(400.0) % 2
    table = {"a": a, "b": np.where(a, np.nan, np.arange(400.0)), "w": 1 + 2 * a}
    run = fit("gmm", table, components=1, covariance="diagonal", data__weight="w")
    assert run.export()["unscaled_means"][0, 0] == pytest.approx(0.75)


def test_no_gaussian_is_narrower_than_the_rounding(fit):
    x = np.arange(300.0)[:, None] % 3 * 2
    found = fit("gmm", x, components=3, data__normalize="none").export()
    np.testing.assert_allclose(found["covariances"].ravel(), 2**2 / 12)


def test_kmeans_plus_plus_starts_a_centre_in_each_small_far_cluster(fit):
    x = np.random.default_rng(0).normal(size=(600, 2))
    x[:20, 0] += 60
    x[20:40, 1] += 60
    first = fit("kmeans", x, components=3, restarts=1, data__normalize="none").reopened(at=0).export()["means"]
    assert (first.max(0) > 50).all()


def awkward(name):
    x = np.random.default_rng(0).normal(size=(60, 3))
    return {
        "duplicates": x[:3].repeat(20, 0),
        "one point": np.ones((20, 2)) * 3.5,
        "constant column": np.c_[x, np.full(60, 7.5)],
        "collinear": np.c_[x, x.sum(1)],
        "outlier": np.r_[x, [[1e9, -1e9, 1e9]]],
        "offset": (x + 1e6).astype(np.float32),
        "wide": x.reshape(6, 30),
    }[name]


@pytest.mark.parametrize(
    "name", ["duplicates", "one point", "constant column", "collinear", "outlier", "offset", "wide"]
)
def test_awkward_data_gives_finite_answers(fit, name):
    x = awkward(name)
    for covariance in SHAPES:
        run = fit("gmm", x, components=5, covariance=covariance, restarts=1, train__epochs=8, train__tolerance=0)
        assert np.isfinite(run.score(x)).all() and np.isfinite(run.sample(5)).all()
        assert never_falls(run, slack=1e-3)
    assert np.isfinite(fit("kmeans", x, components=5, restarts=1, train__epochs=5).export()["means"]).all()
    for preset in ("kde", "histogram", "knn", "pca"):
        assert np.isfinite(fit(preset, x, train__epochs=8).score(x)).all()


def test_a_constant_column_changes_nothing(fit, blobs):
    x = blobs[0]
    plain, padded = (fit("gmm", rows, components=3, restarts=1) for rows in (x, np.c_[x, np.full(len(x), 7.5)]))
    assert padded.metrics["train"]["log_likelihood"] == pytest.approx(plain.metrics["train"]["log_likelihood"])
    assert (padded.sample(10)[:, 3] == 7.5).all()


def test_narrow_clusters_far_apart_keep_their_width_in_float32(fit):
    x = np.random.default_rng(0).normal(size=(30_000, 4)) + 1e4 * (np.arange(30_000) % 2)[:, None]
    run = fit("gmm", x, components=2, restarts=1)
    assert run.metrics["train"]["log_likelihood"] == pytest.approx(-2 * np.log(2 * np.pi * np.e) - np.log(2), abs=0.03)


def test_kmeans_matches_scikit_learn_from_the_same_start(fit, blobs):
    x = blobs[0] / blobs[0].std(0)
    run = fit("kmeans", x, components=6, restarts=1, data__normalize="none")
    peer = KMeans(6, init=run.reopened(at=0).export()["means"], n_init=1, tol=0).fit(x)
    np.testing.assert_allclose(run.export()["means"], peer.cluster_centers_, rtol=1e-5)
    np.testing.assert_array_equal(run.predict(x), peer.labels_)
    assert run.metrics["train"]["squared_error"] == pytest.approx(peer.inertia_ / len(x), rel=1e-5)


def test_restarts_find_every_one_of_many_clusters(fit):
    y = np.arange(400) % 16
    x = np.c_[y // 4, y % 4] + np.random.default_rng(0).normal(0, 0.08, (400, 2))
    assert adjusted_rand_score(y, fit("kmeans", x, components=16).predict(x)) == 1


def test_more_clusters_than_rows_are_refused(fit, blobs):
    with pytest.raises(InputError, match="only 4 training rows"):
        fit("kmeans", blobs[0][:4], components=5)


def test_the_em_lesson_ends_at_a_fixed_point_of_kmeans(fit):
    run = fit("lesson/em")
    x, means = run.attach_data().train.x.astype(float), run.export()["means"]
    np.testing.assert_allclose(KMeans(3, init=means, n_init=1).fit(x).cluster_centers_, means, atol=1e-4)
    certainty = run.view("certainty").lines[0].y
    assert certainty[30] < 0.95 < 0.999 < certainty[-1]
    report = run.summary.report
    assert list(run.summary.metrics["train"]) == ["squared_error"] and report["value"] < report["baseline"] / 2


def test_a_mixture_learns_and_answers_in_inference_mode(fit, blobs):
    expected = fit("gmm", blobs[0], components=2).score(blobs[0])
    with torch.inference_mode():
        np.testing.assert_array_equal(fit("gmm", blobs[0], components=2).score(blobs[0]), expected)
