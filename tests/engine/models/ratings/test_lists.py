import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import ndcg_score

from reverie.engine import train
from reverie.engine.errors import InputError

PRESETS = ["rbm-ratings", "matrix-factorization"]
WHOLE = {"data.test": 0, "data.validation": 0}


def clicks(pull, users=300, items=120):
    """A user's odds of choosing an item grow by `pull` if their numbers are equal modulo 4."""
    rng = np.random.default_rng(0)
    alike = np.arange(users)[:, None] % 4 == np.arange(items) % 4
    odds = rng.lognormal(-3, 0.6, items) * np.where(alike, pull, 1)
    user, item = np.nonzero(rng.random(odds.shape) < odds / (1 + odds))
    return pd.DataFrame({"user": user, "item": item})


CLICKS = clicks(10)
# The items below 8 are often chosen and never liked. Those from 200 have three ratings each, all of five stars.
STARS = pd.concat(
    [
        CLICKS[CLICKS.item >= 8].assign(rating=lambda rows: 3 + (rows.user + rows.item // 4) % 3),
        pd.DataFrame(
            [(u, i, 1) for u in range(10, 300) for i in range(8) if u % 4 == i % 4], columns=[*CLICKS, "rating"]
        ),
        pd.DataFrame({"user": np.arange(90) + 10, "item": 200 + np.arange(90) // 3, "rating": 5}),
    ],
    ignore_index=True,
)


@pytest.mark.parametrize("preset", PRESETS)
def test_lists_hold_what_is_both_chosen_and_liked(preset):
    run = train(preset, STARS, settings=WHOLE, epochs=10)
    known = run.recommend(1, count=5)["item"]
    new = run.recommend(data={"item": [9, 13, 17, 21, 25], "rating": [5, 4, 4, 5, 4]}, count=5)["item"]
    for listed in (known, new):
        assert (listed % 4 == 1).all() and (listed >= 8).all() and (listed < 200).all()


@pytest.mark.parametrize("preset", PRESETS)
def test_clicks_alone_give_lists(preset, reverie):
    run = train(preset, CLICKS.assign(timestamp=1_700_000_000 + CLICKS.index))
    listed = run.recommend(2, count=5)
    assert list(listed) == ["item", "score"] and (listed["item"] % 4 == 2).all()
    assert not set(listed["item"]) & set(CLICKS.item[CLICKS.user == 2])
    assert (run.recommend(data={"item": [3, 7, 7, 11]}, count=5)["item"] % 4 == 3).all()
    test = run.metrics["test"]
    assert test["precision_at_10"] > 1.5 * test["popular_precision_at_10"]
    assert "the most popular items" in reverie("eval", run.path).out
    assert len(run.view("favourites").rows) == 12
    with pytest.raises(InputError, match="no rating to predict"):
        run.predict(CLICKS)


def test_with_no_pattern_the_lists_are_as_good_as_the_most_popular():
    test = train("matrix-factorization", clicks(1, users=1500), settings={"data.test": 0.3}).metrics["test"]
    assert test["precision_at_10"] == pytest.approx(test["popular_precision_at_10"], rel=0.1)


@pytest.mark.parametrize("table", [STARS[STARS.item < 200], CLICKS], ids=["ratings", "clicks"])
def test_eval_measures_the_lists_that_recommend_gives(table):
    held = table[::5]
    seen = table.drop(held.index)
    run = train("matrix-factorization", seen, settings=WHOLE, epochs=10)
    liked = held[held.rating >= 4] if "rating" in held else held
    by_count = seen.item.value_counts().index
    found = []
    for user, items in liked.groupby("user").item:
        listed = run.recommend(user)["item"]
        popular = by_count[~by_count.isin(seen.item[seen.user == user])][:10]
        scores = np.zeros(120)
        scores[listed] = np.arange(10, 0, -1)
        ndcg = ndcg_score([np.isin(np.arange(120), items)], [scores], k=10)
        found.append([items.isin(listed).sum() / 10, ndcg, items.isin(popular).sum() / 10])
    precision, ndcg, popular = np.mean(found, 0)
    test = run.evaluate(held).metrics["test"]
    assert (test["precision_at_10"], test["ndcg_at_10"]) == pytest.approx((precision, ndcg))
    assert test["popular_precision_at_10"] == pytest.approx(popular, rel=0.1)  # Items tie.


def test_the_directions_are_the_principal_components_of_the_residuals():
    model = train("matrix-factorization", CLICKS, settings=WHOLE | {"model.choice_factors": 8}).model
    x = pd.crosstab(*model.ratings.pairs.T).to_numpy()
    users, items = x.sum(1, keepdims=True), x.sum(0)
    residuals = (x - users * items / x.sum()) / np.sqrt((users + 0.2 * users.mean()) * (items + 2 * items.mean()))
    exact = np.linalg.svd(residuals, full_matrices=False).Vh[:3]
    np.testing.assert_allclose(np.abs(exact @ model.choice_model.directions[:, :3].numpy()), np.eye(3), atol=0.02)
    assert model.choice_model.gains[2] > 0.8 > 0.2 > model.choice_model.gains[3]  # Four groups differ in three ways.
