import csv
import io

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.distance import cdist

from reverie.engine import train
from reverie.engine.errors import InputError

X = np.random.default_rng(0).normal(size=(60, 6))


@pytest.mark.parametrize(
    ("preset", "asked", "metric"),
    [
        ("pca", "auto", "euclidean"),
        ("pca", "cosine", "cosine"),
        ("mlp", "auto", "euclidean"),
        ("semantic-hashing", "auto", "cityblock"),
    ],
)
def test_it_finds_the_nearest_training_rows_by_their_place_in_the_source(preset, asked, metric):
    run = train(preset, data=(X, np.arange(60) % 2), settings={"train.epochs": 1} if preset != "pca" else {})
    places = run.attach_data().train.index
    answer, gaps = run.similar_answer(X[:9], 4, asked), cdist(run.encode(X[:9]), run.encode(X), metric)
    assert set(answer.values.flat) <= set(places)
    expected = np.sort(gaps[:, places], 1)[:, :4]
    np.testing.assert_allclose(np.take_along_axis(gaps, answer.values, 1), expected, atol=1e-4)
    np.testing.assert_allclose(answer.columns["distance_4"], expected[:, 3], atol=1e-4)
    assert list(answer.columns["label_2"]) == list(answer.values[:, 1] % 2)


def test_the_command_names_neighbours_by_their_ids(reverie, tmp_path):
    lines = [f"r{number},{','.join(map(str, row))}" for number, row in enumerate(X)]
    (tmp_path / "rows.csv").write_text("\n".join(["id,a,b,c,d,e,f", *lines]))
    reverie("run", "pca", "--data", "rows.csv", "--out", "run")
    rows = list(csv.DictReader(io.StringIO(reverie("similar", "run", "--data", "rows.csv", "-n", 2).out)))
    assert [row["id"] for row in rows] == [f"r{number}" for number in range(60)]
    assert all(row["neighbour_id_2"] == f"r{row['row_2']}" for row in rows)
    assert sum(row["neighbour_id_1"] == row["id"] for row in rows) == 48  # A training row finds itself.
    assert reverie("similar", "run", "--data", "rows.csv", "--out", "rows.csv").status == 2


def test_pictures_come_as_each_query_beside_its_neighbours(reverie, tmp_path):
    pictures = np.random.default_rng(0).random((20, 4, 5))
    run = train("pca", data=pictures, out=tmp_path / "run")
    answer = run.similar_answer(pictures[:3], 2)
    np.testing.assert_allclose(answer.pictures[1], np.hstack([pictures[1], *pictures[answer.values[1]]]), atol=1e-6)
    np.save("queries.npy", pictures[:3])
    assert reverie("similar", "run", "--data", "queries.npy", "--out", "near.png").status == 0
    assert Image.open("near.png").width > 55


def test_what_cannot_be_done_is_refused():
    run = train("pca", data=X)
    assert run.similar_answer(X[:2], 1000).values.shape == (2, 48)
    for options, words in (
        ({"count": 0}, "at least 1"),
        ({"distance": "hamming"}, "not bits"),
        ({"distance": "x"}, "x"),
    ):
        with pytest.raises(InputError, match=words):
            run.similar_answer(X, **options)
    with pytest.raises(InputError, match="cannot encode"):
        train("kde", data=X).similar_answer(X)
