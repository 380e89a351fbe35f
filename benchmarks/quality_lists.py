"""Lists of ten on MovieLens small, beside implicit's ALS and the most popular. Every fifth rating is held out.

    python -m benchmarks.quality_lists

A hit is a held-out item that the user rated 4 or more, and the mean is over the users who have one. Reverie's presets
keep no test rows of their own. The tuned ALS takes the best of a grid on a fifth of the training ratings.
"""

import time
from itertools import product

import numpy as np
from implicit.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix

from benchmarks.harness import fitted
from benchmarks.suites.ratings import movielens, rmse

LIKED = 4
GRID = {"factors": (32, 64), "regularization": (3, 10, 30), "alpha": (1, 3), "least": (0, LIKED)}
"""`least` is the lowest rating that the peer is told of."""


def split(rows):
    held = np.arange(len(rows)) % 5 == 4
    return rows[~held], rows[held]


def measure(list_for, unseen):
    """Precision and NDCG at 10."""
    liked = unseen[unseen[:, 2] >= LIKED].astype(int)
    discounts = 1 / np.log2(np.arange(2, 12))
    found = []
    for user in np.unique(liked[:, 0]):
        relevant = liked[liked[:, 0] == user, 1]
        hits = np.isin(list_for(user), relevant)
        found.append([hits.mean(), hits @ discounts / discounts[: len(relevant)].sum()])
    return np.mean(found, 0)


def by_scores(scores_for, seen):
    users, items = seen[:, :2].astype(int).T
    known = np.unique(items)

    def list_for(user):
        unrated = np.setdiff1d(known, items[users == user])
        return unrated[np.argsort(-scores_for(user, unrated), kind="stable")[:10]]

    return list_for


def popular(seen, least):
    counts = np.bincount(seen[:, 1].astype(int), seen[:, 2] >= least)
    return by_scores(lambda user, items: counts[items], seen)


def als(seen, least=0, **options):
    known, columns = np.unique(seen[:, 1].astype(int), return_inverse=True)
    matrix = csr_matrix((seen[:, 2] >= least, (seen[:, 0].astype(int), columns)), dtype=np.float32)
    matrix.eliminate_zeros()
    model = AlternatingLeastSquares(random_state=0, **options)
    model.fit(matrix, show_progress=False)
    return by_scores(lambda user, items: model.item_factors[known.searchsorted(items)] @ model.user_factors[user], seen)


def tuned_options(seen):
    fit, validation = split(seen)
    grid = [dict(zip(GRID, values, strict=True)) for values in product(*GRID.values())]
    return max(grid, key=lambda options: measure(als(fit, **options), validation)[0])


def main():
    seen, unseen = split(movielens())
    baseline = measure(popular(seen, 0), unseen)[0]

    def show(name, list_for, more=""):
        precision, ndcg = measure(list_for, unseen)
        print(f"{name}: precision {precision:.4f} ({precision / baseline:.2f}x), NDCG {ndcg:.4f}{more}", flush=True)

    show("the most rated", popular(seen, 0))
    show("the most liked", popular(seen, LIKED))
    for name, options in {"implicit ALS": {}, "implicit ALS, tuned": tuned_options(seen)}.items():
        began = time.process_time()
        list_for = als(seen, **options)
        show(f"{name} {options}", list_for, f", {time.process_time() - began:.2f} CPU s")
    for preset in ("matrix-factorization", "rbm-ratings"):
        fitted(preset, seen[:2000], epochs=1)  # This loads the kernels.
        began = time.process_time()
        run = fitted(preset, seen, settings={"data.test": 0})
        more = f", {time.process_time() - began:.2f} CPU s, {rmse(run.predict(unseen[:, :2]), unseen)}"
        show(preset, lambda user, run=run: run.recommend(user)["item"], more)


if __name__ == "__main__":
    main()
