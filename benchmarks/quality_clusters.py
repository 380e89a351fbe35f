"""The BIC that `gmm` reaches on made-up clusters, beside scikit-learn's best: python -m benchmarks.quality_clusters

The peer is told more: it tries only the counts near the true one, six times each, and once from the true clusters.
"""

import numpy as np
from sklearn.mixture import GaussianMixture

from benchmarks.harness import fitted
from benchmarks.inputs import NO_HOLDOUT

SEEDS = range(100, 124)
SAME = 2
"""Two BICs that differ by less than this are level."""


def made_up(seed):
    """Rows and their clusters, which by turns lie side by side, are round, are unequal, and are stretched."""
    rng = np.random.default_rng(seed)
    kind = ("parallel", "round", "unequal", "stretched")[seed % 4]
    count = rng.integers(2, 7 if kind == "parallel" else 13)
    features = rng.choice([2, 2, 3, 5, 8])
    shares = rng.dirichlet(np.full(count, 1.5 if kind == "unequal" else 20)) + 0.03
    y = rng.choice(count, rng.choice([600, 1500]), p=shares / shares.sum())
    noise = rng.normal(size=(len(y), features))
    turns = np.linalg.qr(rng.normal(size=(count, features, features))).Q
    if kind == "parallel":
        return np.column_stack([2 * y + 0.3 * noise[:, 0], 6 * noise[:, 1:]]) @ turns[0], y
    shapes = turns * rng.lognormal(0, 0.3 if kind == "round" else 0.8, (count, 1, features))
    centres = rng.normal(0, 3 * count ** (1 / features), (count, features))
    return centres[y] + np.einsum("nij,nj->ni", shapes[y], noise), y


def by_restarts(x, count):
    return min(
        GaussianMixture(size, n_init=3, init_params=start, tol=1e-4, random_state=0).fit(x).bic(x)
        for size in range(max(1, count - 2), count + 2)
        for start in ("kmeans", "k-means++")
    )


def from_truth(x, y):
    clusters = [x[y == k] for k in np.unique(y)]
    means = [rows.mean(0) for rows in clusters]
    precisions = [np.linalg.inv(np.cov(rows.T) + 1e-3 * np.eye(x.shape[1])) for rows in clusters]
    peer = GaussianMixture(len(clusters), means_init=means, precisions_init=precisions, tol=1e-5, random_state=0)
    return peer.fit(x).bic(x)


if __name__ == "__main__":
    reached = {"Reverie": 0, "scikit-learn's restarts": 0}
    for seed in SEEDS:
        x, y = made_up(seed)
        run = fitted("gmm", x, settings=NO_HOLDOUT | {"data.outliers": "keep"})
        bics = run.metrics["train"]["bic"], by_restarts(x, y.max() + 1)
        best = min(bics[1], from_truth(x, y))
        for name, bic in zip(reached, bics, strict=True):
            reached[name] += int(bic < best + SAME)
        found = len(run.export()["weights"])
        print(f"{x.shape}: {found} of {y.max() + 1} clusters; BIC {bics[0] - best:+.1f}, peer {bics[1] - best:+.1f}")
    print(f"Sets on which the peer's best BIC was reached, of {len(SEEDS)}: {reached}")
