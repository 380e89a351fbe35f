import io

import numpy as np
import pandas as pd
import pytest

from reverie.engine import train
from reverie.engine.errors import InputError
from reverie.engine.search.posterior import posterior

ROWS = np.array([[1, 1], [1, 0], [0, 1], [0, 0]])
TABLE = np.array([0.466023, 0.305048, 0.144074, 0.084855])


@pytest.fixture
def runs():
    flat = {"model.weights": {"v1-h1": 0}}
    return [
        train("lesson/boltzmann-table", settings=settings, epochs=1, out=name)
        for name, settings in (("lecture", {}), ("flat", flat))
    ]


def test_it_is_bayes_rule(runs, reverie):
    np.testing.assert_allclose(posterior(runs, ROWS).values[:, 0], TABLE / (TABLE + 0.25), atol=1e-5)
    np.save("rows.npy", ROWS)
    printed = reverie("posterior", "lecture", "flat", "--data", "rows.npy", "--prior", 2, "--prior", 3).out
    table = pd.read_csv(io.StringIO(printed))
    np.testing.assert_allclose(table["p_lecture"], 2 * TABLE / (2 * TABLE + 0.75), atol=1e-5)
    assert list(table["prediction"]) == ["lecture", "flat", "flat", "flat"]


def test_models_of_different_things_are_refused(runs):
    wider = train("lesson/boltzmann-table", "three-bits", epochs=1)
    for others, priors, message in (
        ([wider], (), "not give probabilities of the same thing"),
        ([], (), "at least two"),
        (runs[:1], (), "twice"),
        (runs[1:], (1, -1), "prior above 0"),
    ):
        with pytest.raises(InputError, match=message):
            posterior([runs[0], *others], ROWS, priors)
