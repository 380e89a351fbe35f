"""Every layout fits its scales on the training rows alone."""

import numpy as np
import pytest

from reverie.engine.data import prepare
from reverie.engine.settings.data import DataSettings, Needs

X = np.random.default_rng(0).normal(3, 2, (60, 4, 2))
Y = np.random.default_rng(1).normal(5, 3, 60)
RATINGS = {"user": np.arange(60) // 6, "item": np.arange(60) % 6, "rating": Y}


@pytest.mark.parametrize(
    ("layout", "source", "normalize"),
    [("rows", (X[:, 0], Y), "whiten"), ("series", (X, Y), "standard"), ("ratings", RATINGS, "standard")],
)
def test_the_training_rows_come_out_standardised(layout, source, normalize):
    train = prepare(DataSettings(normalize=normalize), Needs(target="required", layout=layout), source=source).train
    for values in [train.y] if layout == "ratings" else [train.y, train.x.reshape(-1, 2)]:
        np.testing.assert_allclose(values.mean(0), 0, atol=1e-5)
        np.testing.assert_allclose(values.std(0), 1, atol=1e-5)


def test_shorter_sequences_end_with_the_rest():
    encoding = prepare(DataSettings(), Needs(layout="series"), source=(X, Y)).encoding
    padded = X[:2].copy()
    padded[0, 3] = np.nan
    x = encoding.apply(padded).x
    np.testing.assert_array_equal(x[0], [[0, 0], *encoding.apply(X[:2]).x[0, :3]])
