"""The deep autoencoder and semantic hashing."""

import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.neighbors import NearestNeighbors

from reverie.engine import train
from reverie.engine.errors import InputError

SHORT = {"model.hidden": [24, 8], "train.epochs": 12, "train.pretrain_epochs": 6, "train.learning_rate": 0.02}


def documents(rows=400):
    """Counts of 80 words, in four topics."""
    rng, y = np.random.default_rng(0), np.arange(rows) % 4
    x = rng.poisson(0.04 + 0.5 * np.eye(4).repeat(20, 1)[y])
    x[0] = 0
    return x, y


@pytest.mark.parametrize("kind", ["bits", "real", "counts"])
def test_unrolling_changes_neither_codes_nor_reconstructions(build, kind):
    x = documents(40)[0][1:]
    rows = {"bits": x > 0, "real": x + 0.5 * np.sin(np.arange(80)), "counts": x}[kind]
    model = build("deep-autoencoder", rows, {"model.hidden": [7, 5, 3]}, std=0.3)
    assert model.coding.inputs == kind
    x, model.stage = model.data["train"].x, 2
    before = model.encode(x), model.reconstruct(x)
    model.unroll()
    model.stage = 3
    torch.testing.assert_close((model.encode(x), model.reconstruct(x)), before)


def test_documents_are_weighted_by_tf_idf_and_get_the_grad_of_their_loss(build):
    counts = documents(40)[0]
    model = build("deep-autoencoder", counts)
    x = model.data["train"].x[None]
    expected = TfidfTransformer(norm="l1").fit(counts).transform(np.log1p(counts)).toarray()
    np.testing.assert_allclose(model.present(x)[0], 30 * expected, atol=1e-5)
    z = model.random.normal(*x.shape).requires_grad_()
    loss = torch.nn.functional.cross_entropy(z[0], torch.tensor(30 * expected), reduction="none")
    losses, grad = model.reconstruction_loss(z.detach(), x, None)
    torch.testing.assert_close(
        (losses[0], grad), (loss.detach(), torch.autograd.grad(loss.sum(), z)[0]), atol=1e-5, rtol=0
    )


def test_real_codes_retrieve_the_topic_and_the_metric_agrees_with_scikit_learn():
    x, y = documents()
    run = train("deep-autoencoder", data=(x, y), settings=SHORT)
    parts = run.attach_data()
    library, queries = parts.train.index, parts.test.index
    search = NearestNeighbors(n_neighbors=10, metric="cosine").fit(run.encode(x[library]))
    expected = (y[library][search.kneighbors(run.encode(x[queries]))[1]] == y[queries, None]).mean()
    assert run.metrics["test"]["precision_at_10"] == pytest.approx(expected, abs=0.005)
    assert expected > 0.9


def test_a_text_column_gets_bits_that_retrieve_the_topic():
    x, y = documents()
    words = np.array([f"word{number}" for number in range(80)])
    table = {"text": [" ".join(words.repeat(row)) for row in x[1:]], "topic": np.array(list("abcd"))[y[1:]]}
    run = train("semantic-hashing", data=table, settings=SHORT | {"data.target": "topic", "data.roles.text": "text"})
    assert set(np.unique(run.encode(table))) == {0, 1}
    assert run.metrics["test"]["precision_at_10"] > 0.85
    assert "word" in run.view("neighbours").rows[0][-1]


def test_a_softmax_output_needs_counts(build):
    with pytest.raises(InputError, match="word counts"):
        build("deep-autoencoder", np.random.default_rng(0).normal(size=(20, 3)), {"model.output": "softmax"})


def test_one_layer_is_enough_for_pictures(build):
    pictures = np.random.default_rng(0).random((20, 6, 6))
    assert build("deep-autoencoder", pictures, {"model.hidden": [3]}).stack.weights()["RBM 1"].shape == (36, 3)


def test_the_code_of_semantic_hashing_gets_the_noise_that_was_set(build):
    model = build("semantic-hashing", documents(40)[0], {"model.noise": 3})
    assert float(model.perturb_code(torch.zeros(1, 500, 8).double()).std()) == pytest.approx(3, rel=0.05)
