"""A whole `fit` and answer through the estimators, beside scikit-learn's own model of that kind."""

import statistics
import timeit

import numpy as np
from sklearn import cluster, datasets, decomposition, linear_model, mixture, neighbors, neural_network

from benchmarks.harness import Timing, benchmark, clocked
from benchmarks.inputs import dense, fashion
from reverie.engine.sklearn import Classifier, DensityEstimator, Regressor, Transformer

SIZES = {"small": dict(rows=2_000), "usual": dict(rows=20_000), "large": dict(rows=200_000)}
PICTURES = {"small": dict(rows=1_000), "usual": dict(rows=6_000), "large": dict(rows=60_000)}
PLAIN = {"model.dropout": 0, "train.clip": 0, "train.warmup": 0, "train.schedule": "constant"}
ADAM = PLAIN | {"train.optimizer": "adam", "train.learning_rate": 0.001, "train.batch_size": 200}
"""As in scikit-learn's nets."""


def whole(ours, theirs, method, x, y, new, quality):
    """Each side is timed from `fit` to its answer for the `new` rows."""

    def implementation(estimator):
        return lambda: clocked(lambda: getattr(estimator.fit(x, y), method)(new), quality)

    return {"Reverie": implementation(ours), "scikit-learn": implementation(theirs)}


def classifying(ours, theirs, train, test):
    return whole(ours, theirs, "predict", *train, test[0], lambda labels: f"accuracy {np.mean(labels == test[1]):.3f}")


def scoring(ours, theirs, x, new):
    return whole(ours, theirs, "score_samples", x, None, new, lambda scores: f"{scores.mean():.3f} nats")


def clusters(rows, columns=37):
    return dense(rows, columns), dense(rows // 4, columns, test=True)


def pictures(rows):
    return fashion(rows), fashion(rows // 6, test=True)


def net(kind, epochs):
    return kind(hidden_layer_sizes=(100,), max_iter=epochs, n_iter_no_change=epochs, random_state=0)


@benchmark("Estimator: `Classifier` of `mlp`, 20 epochs, whole", **SIZES, linear=True)
def mlp(rows):
    ours = Classifier("mlp", ADAM | {"model.hidden": [100]}, epochs=20)
    return classifying(ours, net(neural_network.MLPClassifier, 20), *clusters(rows))


@benchmark("Estimator: `Classifier` of `mlp`, 5 epochs of Fashion-MNIST, whole", **PICTURES, linear=True)
def mlp_pictures(rows):
    ours = Classifier("mlp", ADAM | {"model.hidden": [100]}, epochs=5)
    return classifying(ours, net(neural_network.MLPClassifier, 5), *pictures(rows))


@benchmark(
    "Estimator: `Classifier` of `mlp`, each side's defaults, whole", small=dict(rows=500), usual=dict(rows=5_000)
)
def mlp_defaults(rows):
    return classifying(Classifier("mlp"), neural_network.MLPClassifier(random_state=0), *clusters(rows))


@benchmark("Estimator: `Regressor` of `mlp`, 20 epochs, whole", **SIZES, linear=True)
def regressor(rows):
    (x, _), (new, _) = clusters(rows)
    y, truth = (np.sin(each[:, 0]) + each[:, 1] * each[:, 2] for each in (x, new))
    ours = Regressor("mlp", ADAM | {"model.hidden": [100]}, epochs=20)
    theirs = net(neural_network.MLPRegressor, 20)
    return whole(ours, theirs, "predict", x, y, new, lambda found: f"rmse {np.mean((found - truth) ** 2) ** 0.5:.3f}")


@benchmark("Estimator: `Classifier` of `softmax` on Fashion-MNIST, each side's defaults, whole", **PICTURES)
def softmax(rows):
    return classifying(Classifier("softmax"), linear_model.LogisticRegression(), *pictures(rows))


@benchmark("Estimator: `Classifier` of `softmax`, each side's defaults, whole", **SIZES)
def softmax_clusters(rows):
    return classifying(Classifier("softmax"), linear_model.LogisticRegression(), *clusters(rows))


@benchmark("Estimator: `Classifier` of `perceptron`, 10 epochs, whole", **SIZES, linear=True)
def perceptron(rows):
    theirs = linear_model.Perceptron(max_iter=10, tol=None)
    return classifying(Classifier("perceptron", epochs=10), theirs, *clusters(rows))


@benchmark("Estimator: `Classifier` of `knn`, 5 neighbours, whole", small=dict(rows=10_000), usual=dict(rows=50_000))
def knn(rows):
    return classifying(Classifier("knn", {"model.neighbours": 5}), neighbors.KNeighborsClassifier(5), *clusters(rows))


def encoding(ours, theirs, x, new, labels):
    """The codes are judged by a ridge classifier, which learns from half of the new rows."""

    def quality(codes):
        reader = linear_model.RidgeClassifier().fit(codes[::2], labels[::2])
        return f"accuracy {reader.score(codes[1::2], labels[1::2]):.3f}"

    return whole(ours, theirs, "transform", x, None, new, quality)


@benchmark(
    "Estimator: `Transformer` of `rbm` on grey Fashion-MNIST, each side's defaults, whole", small=dict(rows=1_000)
)
def rbm_defaults(rows):
    theirs = neural_network.BernoulliRBM(random_state=0)
    return encoding(Transformer("rbm"), theirs, fashion(rows)[0], *fashion(1000, test=True))


@benchmark(
    "Estimator: `Transformer` of `rbm`, 100 hidden units on 8x8 digits, 20 epochs, whole",
    small=dict(batch=100),
    usual=dict(batch=10),
)
def rbm_digits(batch):
    x, labels = datasets.load_digits(return_X_y=True)
    ours = Transformer("rbm", {"model.hidden": 100, "train.batch_size": batch}, epochs=20)
    theirs = neural_network.BernoulliRBM(100, batch_size=batch, n_iter=20, random_state=0)
    return encoding(ours, theirs, x / 16, x / 16, labels)


@benchmark("Estimator: `Transformer` of `rbm`, 5 epochs of grey Fashion-MNIST, whole", **PICTURES, linear=True)
def rbm(rows):
    ours = Transformer("rbm", {"model.hidden": 256, "train.batch_size": 100}, epochs=5)
    theirs = neural_network.BernoulliRBM(256, batch_size=100, n_iter=5, random_state=0)
    return encoding(ours, theirs, fashion(rows)[0], *fashion(1000, test=True))


@benchmark("Estimator: `Transformer` of `pca`, 30 components of Fashion-MNIST, whole", **PICTURES, linear=True)
def pca(rows):
    (x, _), (new, _) = pictures(rows)
    ours, theirs = Transformer("pca", {"model.components": 30}), decomposition.PCA(30, random_state=0)
    return whole(ours, theirs, "transform", x, None, new, lambda codes: f"variance {codes.var(0).sum():.2f}")


@benchmark("Estimator: `Transformer` of `kmeans`, 20 clusters, whole", **SIZES)
def kmeans(rows):
    (x, _), (new, _) = clusters(rows)
    ours = Transformer("kmeans", {"model.components": 20, "model.restarts": 1, "data.normalize": "none"}, epochs=30)
    theirs = cluster.KMeans(20, n_init=1, max_iter=30, random_state=0)

    def error(labels):
        centred = sum(new[labels == label].var(0).sum() * np.sum(labels == label) for label in np.unique(labels))
        return f"squared error {centred / len(new):.2f}"

    return {
        "Reverie": lambda: clocked(lambda: ours.fit(x).transform(new).argmax(1), error),
        "scikit-learn": lambda: clocked(lambda: theirs.fit(x).predict(new), error),
    }


@benchmark("Estimator: `DensityEstimator` of `gmm`, 10 Gaussians and 20 iterations, whole", **SIZES, linear=True)
def gmm(rows):
    (x, _), (new, _) = clusters(rows)
    ours = DensityEstimator("gmm", {"model.components": 10, "model.restarts": 1, "train.tolerance": 0}, epochs=20)
    return scoring(ours, mixture.GaussianMixture(10, max_iter=20, tol=0, random_state=0), x, new)


@benchmark("Estimator: `DensityEstimator` of `kde`, whole", small=dict(rows=3_000), usual=dict(rows=10_000))
def kde(rows):
    (x, _), (new, _) = clusters(rows, 8)
    ours = DensityEstimator("kde", {"model.bandwidth": 0.5, "data.normalize": "none"})
    return scoring(ours, neighbors.KernelDensity(bandwidth=0.5), x, new)


@benchmark("Estimator: `predict` of one row by `mlp` (under 1 ms is the aim)", usual=dict(columns=37), goal=0)
def one_row(columns):
    x, y = dense(1000, columns)

    def implementation(estimator):
        def enter():
            estimator.fit(x, y)
            return Timing(statistics.median(timeit.repeat(lambda: estimator.predict(x[:1]), number=1, repeat=500)))

        return enter

    ours = Classifier("mlp", {"model.hidden": [100]}, epochs=5)
    return {"Reverie": implementation(ours), "scikit-learn": implementation(net(neural_network.MLPClassifier, 5))}
