"""The rating models. Every tenth rating is held out."""

import time
from functools import cache
from itertools import product

import numpy as np
import torch
from torch.nn.functional import embedding_bag

from benchmarks.harness import Timing, benchmark, clocked, fitted
from benchmarks.inputs import NO_HOLDOUT
from reverie.engine.data.read.named import load_named

MOVIELENS = 100_836
"""This many ratings stands for MovieLens small. Any other number is made up."""
SIZES = {"small": dict(count=15_000), "usual": dict(count=MOVIELENS), "large": dict(count=1_000_000)}
FEWER = SIZES | {"large": dict(count=300_000)}
RATES = (0.005, 0.01, 0.02, 0.04)
"""Those that Surprise may choose among. The first is its default."""


def made_up(count):
    """Half stars from five factors, with about as many ratings for each user and item as MovieLens small has."""
    rng, users, items = np.random.default_rng(0), count // 160, count // 10
    drawn = [rng.choice(size, 2 * count, p=(p := rng.lognormal(0, 1.2, size)) / p.sum()) for size in (users, items)]
    user, item = np.divmod(rng.permutation(np.unique(drawn[0] * items + drawn[1]))[:count], items)
    tastes, traits = rng.normal(0, 0.45, (users, 6))[user], rng.normal(0, 0.45, (items, 6))[item]
    liking = 3.5 + tastes[:, 0] + traits[:, 0] + (tastes * traits)[:, 1:].sum(1) + rng.normal(0, 0.7, count)
    return np.column_stack([user, item, ((2 * liking).round() / 2).clip(0.5, 5)])


def movielens():
    table = load_named("movielens-small").data
    return np.column_stack([table.written(name).astype(float) for name in ("userId", "movieId", "rating")])


@cache
def ratings(count=MOVIELENS, choosing=False):
    """Rows of user, item and rating: those to learn from, and those held out.

    For `choosing`, the rows to learn from are divided again, so that no choice sees those that judge it.
    """
    rows = ratings(count)[0] if choosing else movielens() if count == MOVIELENS else made_up(count)
    held = np.arange(len(rows)) % 10 == 9
    return rows[~held], rows[held]


def rmse(predicted, rows):
    return f"RMSE {np.sqrt(np.mean((np.asarray(predicted) - rows[:, 2]) ** 2)):.3f}"


def ours(preset, count, epochs, choosing=False):
    seen, unseen = ratings(count, choosing)
    run = fitted(preset, seen, settings=NO_HOLDOUT, epochs=epochs)
    return Timing(run.summary.train_seconds, rmse(run.predict(unseen[:, :2]), unseen))


@cache
def trainset(count, choosing=False):
    from surprise import Dataset, Reader

    rows = [(*row, None) for row in ratings(count, choosing)[0].tolist()]
    return Dataset(Reader(rating_scale=(0.5, 5))).construct_trainset(rows)


def estimates(model, rows):
    return [model.predict(user, item).est for user, item in rows[:, :2].tolist()]


def surprise(count, choosing=False, **options):
    from surprise import SVD

    given, unseen = trainset(count, choosing), ratings(count, choosing)[1]
    return clocked(lambda: SVD(random_state=0, **options).fit(given), lambda svd: rmse(estimates(svd, unseen), unseen))


@benchmark("`matrix-factorization`, 16 factors, 20 epochs", **SIZES, linear=True)
def factorization(count):
    return {
        "Reverie": lambda: ours("matrix-factorization", count, 20),
        "Surprise": lambda: surprise(count, n_factors=16),
    }


def error_of(timing):
    return float(timing.quality.split()[1])


@cache
def error_to_reach(count):
    return error_of(surprise(count, choosing=True))


@cache
def our_fewest_epochs(preset, count):
    for epochs in range(1, 21):
        if error_of(ours(preset, count, epochs, choosing=True)) <= error_to_reach(count):
            return epochs
    raise RuntimeError(f"{preset} did not reach an RMSE of {error_to_reach(count)}.")


@cache
def surprises_quickest(count):
    """It is given few factors, and the best of several rates."""
    for epochs, rate in product(range(1, 21), RATES):
        options = dict(n_factors=4, n_epochs=epochs, lr_all=rate)
        if error_of(surprise(count, choosing=True, **options)) <= error_to_reach(count):
            return options
    raise RuntimeError(f"Surprise did not reach an RMSE of {error_to_reach(count)}.")


def to_equal_error(preset, count):
    """Each takes the fewest epochs that reach the error of Surprise's default SVD, on ratings kept for that choice."""
    return {
        "Reverie": lambda: ours(preset, count, our_fewest_epochs(preset, count)),
        "Surprise": lambda: surprise(count, **surprises_quickest(count)),
    }


@benchmark("`matrix-factorization`, to an equal error", **FEWER)
def factors_to_equal_error(count):
    return to_equal_error("matrix-factorization", count)


@benchmark("`rbm-ratings`, to an equal error", **FEWER)
def rbm_to_equal_error(count):
    return to_equal_error("rbm-ratings", count)


@benchmark("`rbm-ratings`, 2 epochs", **SIZES, linear=True)
def rbm(count):
    """The peer is the paper's machine, with a case for each item, on lists of ratings. An epoch is 20 steps."""
    seen, unseen = ratings(count)

    def loop():
        torch.manual_seed(0)
        users, items = (torch.from_numpy(np.unique(both, return_inverse=True)[1]) for both in np.r_[seen, unseen].T[:2])
        levels, cases, trained = torch.from_numpy(seen[:, 2] * 2 - 1).long(), int(items.max()) + 1, len(seen)
        w, b = 0.01 * torch.randn(int(users.max()) + 1, 10, 64), torch.zeros(64)
        a = levels.bincount(minlength=10).add(1).log().repeat(len(w), 1)
        optimizer, order = torch.optim.Adam([w, a, b], 0.015, weight_decay=0.01, fused=True), items[:trained].argsort()

        def up(places, counts):
            return embedding_bag(places, w.view(-1, 64), counts.cumsum(0) - counts, mode="sum").add_(b).sigmoid_()

        def down(h, units):
            return torch.baddbmm(a[units, :, None], w[units], h[:, :, None])[..., 0].softmax(1)

        began = time.perf_counter()
        for _ in range(2):
            step_of = (torch.randperm(cases) % 20)[items[order]]
            for step in range(20):
                rows = order[step_of == step]
                _, owners, counts = items[rows].unique_consecutive(return_inverse=True, return_counts=True)
                units = users[rows]
                h = up(given := 10 * units + levels[rows], counts)
                chances = down((torch.rand_like(h) < h).float()[owners], units)
                drawn = 10 * units + (chances.cumsum(1)[:, :-1] < torch.rand(len(rows), 1)).sum(1)
                h_model = up(drawn, counts)
                w.grad, b.grad = torch.zeros_like(w), (h_model - h).sum(0)
                w.grad.view(-1, 64).index_add_(0, drawn, h_model[owners]).index_add_(0, given, h[owners], alpha=-1)
                a.grad = (drawn.bincount(minlength=a.numel()) - given.bincount(minlength=a.numel())).view_as(a).float()
                optimizer.step()

        seconds = time.perf_counter() - began
        h = up(10 * users[order] + levels[order], items[:trained].bincount(minlength=cases))
        return Timing(seconds, rmse(down(h[items[trained:]], users[trained:]) @ torch.linspace(0.5, 5, 10), unseen))

    return {"Reverie": lambda: ours("rbm-ratings", count, 2), "PyTorch loop": loop}


@cache
def predictors(preset):
    from surprise import SVD

    run = fitted(preset, ratings()[0], settings=NO_HOLDOUT, epochs=10)
    return run, SVD(n_factors=16, random_state=0).fit(trainset(MOVIELENS))


def prediction(preset, pairs):
    (run, svd), rows = predictors(preset), np.resize(ratings()[1], (pairs, 3))

    def judged(work):
        return lambda: clocked(work, lambda predicted: rmse(predicted, rows))

    return {"Reverie": judged(lambda: run.predict(rows[:, :2])), "Surprise": judged(lambda: estimates(svd, rows))}


PAIRS = {"small": dict(pairs=5_000), "usual": dict(pairs=50_000), "large": dict(pairs=500_000)}


@benchmark("`matrix-factorization`, `predict`", **PAIRS, linear=True)
def predict_by_factors(pairs):
    return prediction("matrix-factorization", pairs)


@benchmark("`rbm-ratings`, `predict`", **PAIRS, linear=True)
def predict_by_rbm(pairs):
    return prediction("rbm-ratings", pairs)
