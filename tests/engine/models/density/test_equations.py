"""Each equation that docs/models/density.md lists is the one that runs, under the default settings."""

import numpy as np
import pytest

from reverie.engine.models.density.gmm import GMM
from reverie.engine.models.density.histogram import HistogramDensity
from reverie.engine.models.density.kde import KDE
from reverie.engine.models.density.kmeans import KMeans
from reverie.engine.models.density.knn import KNN

MODELS = {"gmm": GMM, "kmeans": KMeans, "kde": KDE, "knn": KNN, "histogram": HistogramDensity}


@pytest.fixture
def rows():
    """Enough of them that every kernel is used."""
    rng = np.random.default_rng(0)
    y = np.arange(4000) % 3
    return rng.normal(size=(4000, 3)) + 1.5 * np.eye(3)[y], y


def change(monkeypatch, preset, method, alter):
    """Override an equation with `alter(its result, *its arguments)`."""
    stock = getattr(MODELS[preset], method)
    monkeypatch.setattr(MODELS[preset], method, lambda self, *given: alter(stock(self, *given), *given))


@pytest.mark.parametrize(
    ("preset", "method", "alter"),
    [
        ("gmm", "log_joint", lambda log_joint, *_: 3 * log_joint),
        ("gmm", "e_step", lambda found, _: (found[0], found[1].round())),
        ("gmm", "m_step", lambda _, mixture, sums: mixture.means.mul_(0.5)),
        ("kmeans", "assign", lambda clusters, rows, _: clusters.where(rows.x[:, 1] < 1, 0)),
        ("kmeans", "update", lambda centres, _: centres / 2),
    ],
)
def test_an_overridden_step_changes_the_fit(fit, rows, monkeypatch, preset, method, alter):
    def means():
        return fit(preset, rows[0], components=3, restarts=1, train__epochs=3).export()["means"]

    stock = means()
    change(monkeypatch, preset, method, alter)
    assert abs(means() - stock).max() > 0.02


@pytest.mark.parametrize(
    ("preset", "method", "alter"),
    [
        ("kde", "log_mean_kernel", lambda value, *_: value + 1),
        ("kde", "log_volume", lambda value, *_: value + 1),
        ("kde", "log_density", lambda value, *_: value + 1),
        ("histogram", "bin_of", lambda bins, *_: bins // 2),
        ("histogram", "log_density", lambda value, *_: value + 1),
        ("knn", "neighbours", lambda found, *_: (2 * found[0], found[1])),
        ("knn", "log_density", lambda value, *_: value + 1),
    ],
)
def test_an_overridden_density_changes_the_scores_and_the_metric(fit, rows, monkeypatch, preset, method, alter):
    def results():
        run = fit(preset, rows[0], train__epochs=1)
        return np.array([run.score(rows[0][:50]).mean(), *run.metrics["train"].values()])[:2]

    stock = results()
    change(monkeypatch, preset, method, alter)
    assert (abs(results() - stock) > 0.5).all()


def test_an_overridden_vote_changes_the_answers_and_the_metric(fit, rows, monkeypatch):
    stock = fit("knn", rows, neighbours=5)
    answers = stock.predict(rows[0][:50])
    change(monkeypatch, "knn", "vote", lambda votes, _: 1 - votes)
    changed = fit("knn", rows, neighbours=5)
    assert (changed.predict(rows[0][:50]) != answers).all()
    assert changed.metrics["train"]["accuracy"] < 0.2 < 0.6 < stock.metrics["train"]["accuracy"]
