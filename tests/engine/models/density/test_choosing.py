import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm
from sklearn.metrics import adjusted_rand_score
from sklearn.mixture import GaussianMixture

from reverie.engine.results import answers

GROUP = np.arange(600) % 3


def count(run):
    return len(run.export()["weights"])


def test_merges_and_splits_find_long_clusters_that_lie_side_by_side(fit):
    x = np.random.default_rng(0).normal(size=(600, 2)) * [0.3, 6] + np.c_[2 * GROUP, 0 * GROUP]
    x = x @ [[1, 1], [-1, 1]]
    options = {"most_components": 7, "restarts": 1}
    run = fit("gmm", x, **options)
    means = [x[k == GROUP].mean(0) for k in range(3)]
    precisions = [np.linalg.inv(np.cov(x[GROUP == 0].T))] * 3
    from_truth = GaussianMixture(3, means_init=means, precisions_init=precisions, tol=1e-6, random_state=0).fit(x)
    assert count(run) == 3 and run.metrics["train"]["bic"] == pytest.approx(from_truth.bic(x), abs=0.5)
    assert count(fit("gmm", x, trials=0, **options)) != 3


def test_more_than_ten_clusters_are_found(fit):
    y = np.arange(480) % 12
    x = np.c_[y // 4, y % 4] + np.random.default_rng(0).normal(0, 0.08, (480, 2))
    assert adjusted_rand_score(y, fit("gmm", x).predict(x)) == 1


def test_a_few_rows_in_many_dimensions_are_not_taken_for_a_cluster(fit):
    assert count(fit("gmm", np.random.default_rng(0).normal(size=(80, 6)))) == 1


def shoppers(apart):
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "spend": rng.normal(apart * GROUP),
            "sex": rng.choice(["F", "M"], 600),
            "town": rng.choice(list("abcdefghijkl"), 600),
            "member": rng.integers(2, size=600),
            "plan": np.array(["basic", "plus", "pro"])[
                np.where(rng.random(600) < 0.9, GROUP, rng.integers(3, size=600))
            ],
        }
    )


def test_unrelated_categories_leave_the_clusters_whole(fit):
    table = shoppers(apart=8).drop(columns="plan")
    run = fit("gmm", table, most_components=6)
    assert count(run) == 3 and adjusted_rand_score(GROUP, run.predict(table)) == 1
    alone = fit("gmm", table[["spend"]], most_components=6).score(table[["spend"]])
    shares = [table[name].map(table[name].value_counts(normalize=True)) for name in ("sex", "town", "member")]
    np.testing.assert_allclose(run.score(table), alone + np.log(shares).sum(0), atol=0.01)


def test_unrelated_codes_leave_the_clusters_whole(fit):
    rng = np.random.default_rng(1)
    table = shoppers(apart=8)[["spend"]].assign(region=rng.choice([1, 2, 3, 9], 600), answer=rng.integers(1, 6, 600))
    table.loc[::17, "answer"] = np.nan
    run = fit("gmm", table, most_components=6)
    assert count(run) == 3 and adjusted_rand_score(GROUP, run.predict(table)) == 1
    drawn = pd.DataFrame(run.ask(answers.sample, 500).columns)
    assert set(drawn.region.round(4)) == {1, 2, 3, 9}
    scores = run.score(table.iloc[[1] * 4].assign(region=[1, 9, 6, 1]))
    shares = table.region.value_counts()
    assert scores[0] - scores[1] == pytest.approx(np.log(shares[1] / shares[9]), abs=1e-3)
    assert scores[2] < scores[0] - 10


def test_a_related_category_helps_and_is_filled_in_and_sampled(fit):
    table = shoppers(apart=3)
    run = fit("gmm", table, most_components=5)
    assert count(run) == 3 and adjusted_rand_score(GROUP, run.predict(table)) > 0.85  # By spend alone it is 0.76.
    asked = table[:2].assign(spend=[np.nan, 6.0], plan=["basic", None])
    filled = run.ask(answers.recall, asked).columns
    assert filled["spend"][0] < 1 and filled["plan"][1] == "pro"
    drawn = pd.DataFrame(run.ask(answers.sample, 2000).columns)
    assert set(drawn.member.round(4)) == {0, 1}
    assert (drawn.plan[drawn.spend > 6] == "pro").mean() == pytest.approx(0.93, abs=0.06)
    assert run.score(table[:1].assign(member=7))[0] < run.score(table[:1])[0] - 10


def test_categories_alone_make_latent_classes(fit):
    rng = np.random.default_rng(0)
    replies = {f"q{n}": np.where(rng.random(600) < 0.8, GROUP, rng.integers(3, size=600)) for n in range(6)}
    table = pd.DataFrame(replies).replace({0: "no", 1: "perhaps", 2: "yes"})
    run = fit("gmm", table, most_components=5)
    assert count(run) == 3 and adjusted_rand_score(GROUP, run.predict(table)) > 0.95


def test_the_baseline_gives_categories_probabilities_too(fit):
    table = shoppers(apart=0)[["spend", "member"]]
    run = fit("gmm", table, components=1)
    expected = norm(table.spend.mean(), table.spend.std()).logpdf(table.spend).mean() - np.log(2)
    report = run.evaluate().report
    assert (report["value"], report["baseline"]) == pytest.approx((expected, expected), abs=0.01)
