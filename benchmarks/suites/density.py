"""Mixtures, k-means and the three smoothers. Every implementation works in float32, on the data as it is given."""

import time
from functools import cache, partial

import numpy as np

from benchmarks.harness import Timing, benchmark, clocked, fitted, trained
from benchmarks.inputs import NO_HOLDOUT, dense, fashion
from reverie.engine import load

AS_GIVEN = NO_HOLDOUT | {"data.normalize": "none"}
ONE_FIT = AS_GIVEN | {"model.restarts": 1}


def rows_of(rows, columns, test=False):
    return fashion(rows, test=test) if columns == 784 else dense(rows, columns, test=test)


def nats(scores):
    return f"{np.mean(scores):.3f} nats"


def spread(x):
    return f"deviation {np.std(x):.2f}"


def em(rows, columns, components, covariance, iterations=10, apart=False):
    """The peers' clocks run from their first E step, so no one's start is counted."""
    x, y = dense(rows, columns, components) if apart else rows_of(rows, columns)
    if apart:
        x += np.random.default_rng(0).standard_normal((components, columns), np.float32)[y]
    settings = ONE_FIT | {"model.components": components, "model.covariance": covariance, "train.tolerance": 0}
    # Each side has its own way to keep a constant pixel from an infinite likelihood. This makes them alike.
    floor = 0.004 if columns == 784 else 1e-6

    def ours():
        summary = trained("gmm", x, settings=settings, epochs=iterations, device="cpu")
        return Timing(summary.train_seconds, nats(summary.metrics["train"]["log_likelihood"]))

    def scikit():
        from sklearn.mixture import GaussianMixture

        stamps = []

        class Stamped(GaussianMixture):
            def _e_step(self, *arguments, **options):
                stamps.append(time.perf_counter())
                return super()._e_step(*arguments, **options)

        options = {"max_iter": iterations, "tol": 0, "reg_covar": floor, "random_state": 0}
        peer = Stamped(components, covariance_type=covariance[:4], **options).fit(x)
        return Timing(stamps[-1] - stamps[0], nats(peer.lower_bound_))

    def torchgmm():
        import torch
        from pytorch_lightning import Callback
        from torchgmm.bayes import GaussianMixture

        class Stamp(Callback):
            def on_train_start(self, trainer, module):
                self.began = time.perf_counter()

            def on_train_end(self, trainer, module):
                self.seconds = (time.perf_counter() - self.began) * iterations / trainer.current_epoch

        stamp = Stamp()
        trainer = {"max_epochs": iterations, "accelerator": "cpu", "enable_progress_bar": False, "callbacks": [stamp]}
        options = {"convergence_tolerance": 0, "covariance_regularization": floor, "trainer_params": trainer}
        peer = GaussianMixture(components, covariance_type=covariance[:4], **options).fit(torch.from_numpy(x))
        return Timing(stamp.seconds, nats(-peer.nll_))

    return {"Reverie": ours} | ({"scikit-learn": scikit} if columns < 50 else {"torchgmm": torchgmm})


FULL = dict(columns=50, components=10, covariance="full")
benchmark(
    "`gmm`, EM with full covariances",
    small=dict(rows=3_000, columns=13, components=7, covariance="full", iterations=40),
    usual=dict(rows=10_000, **FULL),
    large=dict(rows=100_000, **FULL),
    apart=dict(rows=60_000, **FULL, apart=True),
    linear=True,
)(em)
DIAGONAL = dict(columns=784, components=10, covariance="diagonal")
benchmark("`gmm`, EM with diagonal covariances, Fashion-MNIST", usual=dict(rows=6_000, **DIAGONAL))(em)


@cache
def our_mixture(columns):
    return fitted("gmm", dense(5_000, columns)[0], settings=ONE_FIT | {"model.components": 10}, epochs=10)


@cache
def their_mixture(columns):
    from sklearn.mixture import GaussianMixture

    return GaussianMixture(10, max_iter=10, random_state=0).fit(dense(5_000, columns)[0])


ANSWERS = dict(
    small=dict(rows=150_000, columns=13), usual=dict(rows=100_000, columns=50), large=dict(rows=1_000_000, columns=50)
)


@benchmark("`gmm`, scoring", **ANSWERS, linear=True)
def mixture_scores(rows, columns):
    x, _ = dense(rows, columns, test=True)
    return {
        "Reverie": lambda: clocked(partial(our_mixture(columns).score, x), nats),
        "scikit-learn": lambda: clocked(partial(their_mixture(columns).score_samples, x), nats),
    }


@benchmark("`gmm`, sampling", **ANSWERS, linear=True)
def mixture_samples(rows, columns):
    return {
        "Reverie": lambda: clocked(partial(our_mixture(columns).sample, rows), spread),
        "scikit-learn": lambda: clocked(partial(their_mixture(columns).sample, rows), lambda drawn: spread(drawn[0])),
    }


@benchmark(
    "`kmeans`, 30 iterations",
    small=dict(rows=100_000, columns=13, clusters=11),
    usual=dict(rows=60_000, columns=50, clusters=20),
    large=dict(rows=600_000, columns=50, clusters=20),
    fashion=dict(rows=20_000, columns=784, clusters=100),
    linear=True,
)
def lloyd(rows, columns, clusters):
    x, _ = rows_of(rows, columns)
    settings = ONE_FIT | {"model.components": clusters, "model.start": "random", "train.tolerance": 0}

    def ours():
        summary = trained("kmeans", x, settings=settings, epochs=30, device="cpu")
        return Timing(summary.train_seconds, f"squared error {summary.metrics['train']['squared_error']:.2f}")

    def scikit(algorithm):
        """A fit of one iteration is taken off, which leaves out its checks and its start."""
        from sklearn.cluster import KMeans

        options = {"init": "random", "n_init": 1, "tol": 0, "random_state": 0, "algorithm": algorithm}
        once, peer = (KMeans(clusters, max_iter=count, **options) for count in (1, 31))
        seconds = clocked(lambda: peer.fit(x)).seconds - clocked(lambda: once.fit(x)).seconds
        return Timing(seconds * 30 / (peer.n_iter_ - 1), f"squared error {peer.inertia_ / rows:.2f}")

    return {"Reverie": ours, "scikit-learn": lambda: scikit("elkan" if columns > 100 else "lloyd")}


@benchmark(
    "`kmeans`, the whole call, best of 4 from k-means++",
    usual=dict(rows=30_000, columns=50),
    fashion=dict(rows=10_000, columns=784),
)
def whole_kmeans(rows, columns):
    from sklearn.cluster import KMeans

    x, _ = rows_of(rows, columns)
    settings = AS_GIVEN | {"model.components": 10, "model.restarts": 4}
    peer = KMeans(10, n_init=4, random_state=0, algorithm="elkan" if columns > 100 else "lloyd")
    return {
        "Reverie": lambda: clocked(
            lambda: trained("kmeans", x, settings=settings, device="cpu").metrics["train"],
            lambda found: f"squared error {found['squared_error']:.2f}",
        ),
        "scikit-learn": lambda: clocked(lambda: peer.fit(x), lambda _: f"squared error {peer.inertia_ / rows:.2f}"),
    }


@benchmark(
    "`kde`, scoring 1,000 rows exactly",
    small=dict(rows=20_000, columns=2),
    usual=dict(rows=20_000, columns=16),
    large=dict(rows=200_000, columns=16),
    linear=True,
)
def parzen(rows, columns):
    """scikit-learn's exact estimate walks a whole tree, and is several times slower than this peer."""
    (x, _), (queries, _) = dense(rows, columns), dense(1_000, columns, test=True)
    run = cache(lambda: fitted("kde", x, settings=AS_GIVEN | {"model.bandwidth": 0.7}))

    def theirs():
        import torch

        known, blocks = torch.from_numpy(x), torch.from_numpy(queries).split(1 + 500_000 // rows)
        sums = torch.cat([torch.cdist(some, known).square_().mul_(-0.5 / 0.7**2).logsumexp(1) for some in blocks])
        return sums.numpy() - np.log(rows) - columns * np.log(0.7 * np.sqrt(2 * np.pi))

    return {"Reverie": lambda: clocked(partial(run().score, queries), nats), "PyTorch": lambda: clocked(theirs, nats)}


def neighbours(rows, columns, queries):
    """Building any index is on the clock."""
    known, (x, y) = rows_of(rows, columns), rows_of(queries, columns, test=True)
    run = cache(lambda: fitted("knn", known, settings=AS_GIVEN | {"model.neighbours": 5}))
    flops = 2 * rows * columns * queries if columns > 100 else 0

    def accuracy(found):
        return f"accuracy {(found == y).mean():.4f}"

    def ours():
        fresh = load(run().path)
        assert fresh.model
        return clocked(lambda: fresh.predict(x), accuracy, flops)

    def by_faiss():
        import faiss

        def vote():
            return np.eye(10)[known[1][faiss.knn(x, known[0], 5)[1]]].sum(1).argmax(1)

        return clocked(vote, accuracy, flops)

    def scikit():
        from sklearn.neighbors import KNeighborsClassifier

        return clocked(lambda: KNeighborsClassifier(5, n_jobs=-1).fit(*known).predict(x), accuracy, flops)

    return {"Reverie": ours} | ({"faiss": by_faiss} if columns > 100 else {"scikit-learn": scikit})


benchmark(
    "`knn`, classifying by few features",
    small=dict(rows=20_000, columns=2, queries=20_000),
    usual=dict(rows=50_000, columns=5, queries=30_000),
    large=dict(rows=500_000, columns=5, queries=30_000),
)(neighbours)
benchmark(
    "`knn`, classifying by many features",
    small=dict(rows=10_000, columns=37, queries=3_000),
    usual=dict(rows=6_000, columns=784, queries=2_000),
    large=dict(rows=60_000, columns=784, queries=2_000),
    linear=True,
)(neighbours)


@benchmark(
    "`histogram`, trying five numbers of bins",
    small=dict(rows=200_000, columns=1),
    usual=dict(rows=300_000, columns=3),
    large=dict(rows=3_000_000, columns=3),
    linear=True,
)
def bins(rows, columns):
    """Reverie has counted for a rule of thumb before its clock starts, so the peer tries only the five after that."""
    x, _ = dense(rows + 2_000, columns)
    settings = AS_GIVEN | {"data.validation": 2_000 / len(x)}

    def ours():
        summary = trained("histogram", x, settings=settings, epochs=6)
        return Timing(summary.train_seconds, nats(summary.metrics["validation"]["log_likelihood"]))

    def held_out(count):
        density, edges = np.histogramdd(x[:rows], count, density=True)
        places = (np.digitize(column, each[1:-1]) for column, each in zip(x[rows:].T, edges, strict=True))
        return np.log(density[tuple(places)] + 1e-9).mean()

    counts = [round(2 * rows ** (1 / (2 + columns)) * rung) for rung in (4, 2, 1 / 2, 1 / 4, 1 / 8)]
    return {"Reverie": ours, "NumPy": lambda: clocked(lambda: max(map(held_out, counts)), nats)}
