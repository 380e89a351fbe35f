import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA

from reverie.engine import train
from reverie.engine.backend.activations import tanh
from reverie.engine.errors import InputError
from reverie.engine.models.autoencoders import pca
from reverie.engine.models.batch import Batch

AS_GIVEN = {"data.validation": 0, "data.test": 0, "data.normalize": "none", "run.threads": 1, "run.device": "cpu"}


def tilted(rows, features):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(features, features)))[0]
    return rng.normal(size=(rows, features)) * 2 * 0.6 ** np.arange(features) @ turn + 1


@pytest.mark.parametrize("shape", [(3000, 6), (8, 12)])
def test_pca_matches_scikit_learn(shape):
    x = tilted(*shape)
    run, peer = train("pca", x, settings=AS_GIVEN | {"model.components": 3}), PCA(3, svd_solver="full").fit(x)
    np.testing.assert_allclose(run.export()["components"], peer.components_, atol=1e-5)
    np.testing.assert_allclose(run.export()["variances"], peer.explained_variance_, rtol=1e-5)
    np.testing.assert_allclose(run.encode(x), peer.transform(x), atol=1e-4)
    np.testing.assert_allclose(run.recall(x, clean=True), peer.inverse_transform(peer.transform(x)), atol=1e-4)
    if len(x) > x.shape[1]:
        np.testing.assert_allclose(run.score(x), peer.score_samples(x), atol=1e-3)
        np.testing.assert_allclose(np.cov(run.sample(50_000).T), peer.get_covariance(), atol=0.05)


def test_a_linear_autoencoder_finds_the_principal_subspace():
    x = tilted(500, 6)
    settings = {"model.hidden": [2], "model.neuron": "linear", "train.learning_rate": 0.03, "train.validate_every": 50}
    run = train("autoencoder", x, settings=AS_GIVEN | settings, epochs=150)
    angles = subspace_angles(run.export()["decoder.layer1.weights"].T, PCA(2).fit(x).components_.T)
    assert np.degrees(angles).max() < 0.5


@pytest.mark.parametrize(("code", "output"), [("linear", "logistic"), ("logistic", "linear")])
def test_the_autoencoders_gradient_matches_autograd(code, output):
    x = np.random.default_rng(0).random((20, 5))
    settings = {"model.hidden": [4, 2], "model.neuron": "tanh", "model.code": code, "model.output": output}
    model = train("autoencoder", x, settings=AS_GIVEN | settings, epochs=1).model
    rows, weight = torch.tensor(x, dtype=torch.float32)[None], torch.linspace(0.5, 1.5, 20)[None]
    known = rows > 0.2
    nets = (model.encoder, model.decoder)
    w = [tensor.clone().requires_grad_() for net in nets for tensor in net.weights]
    b = [tensor.clone() for net in nets for tensor in net.biases]
    h = (rows @ w[0] + b[0]).tanh() @ w[1] + b[1]
    z = ((h.sigmoid() if code == "logistic" else h) @ w[2] + b[2]).tanh() @ w[3] + b[3]
    cross_entropy = torch.nn.functional.binary_cross_entropy_with_logits(z, rows, reduction="none")
    losses = cross_entropy if output == "logistic" else (z - rows).square() / 2
    loss = ((losses * known).sum(2) * weight).mean()
    expected = torch.autograd.grad(loss, w)
    model.loss.zero_()
    list(model.learn(Batch(rows, None, weight, known)))
    torch.testing.assert_close([g for net in nets for g in net.weight_gradients], list(expected))
    torch.testing.assert_close(model.loss[0], loss.detach())


@pytest.mark.parametrize(
    ("hidden", "neuron", "code", "f"),
    [
        ([4, 2], "tanh", "linear", torch.tanh),
        ([4, 2], "rectified", "linear", torch.relu),
        ([3], "tanh", "logistic", torch.sigmoid),
    ],
)
def test_the_contractive_penalty_adds_the_gradient_of_the_squared_jacobian(hidden, neuron, code, f):
    x = np.random.default_rng(0).random((20, 5))
    settings = {"model.hidden": hidden, "model.neuron": neuron, "model.code": code, "model.contraction": 0.3}
    rows, weight = torch.tensor(x, dtype=torch.float32)[None], torch.linspace(0.5, 1.5, 20)[None]
    model = train("autoencoder", x, settings=AS_GIVEN | settings, epochs=1).model
    net = model.encoder
    w, b = (tensor[0].clone().requires_grad_() for tensor in (net.weights[0], net.biases[0]))
    jacobians = torch.func.vmap(torch.func.jacrev(lambda row: f(row @ w + b[0])))(rows[0])
    penalty = 0.3 * (jacobians.square().sum((1, 2)) * weight[0]).mean()
    expected = torch.autograd.grad(penalty, [w, b], materialize_grads=True)
    found = net.weight_gradients[0].zero_()[0], net.bias_gradients[0].zero_()[0]
    model.contract(net.forward(rows), weight)
    torch.testing.assert_close(found, expected)


def test_a_contractive_code_changes_less_with_its_input():
    x = tilted(200, 6)

    def sensitivity(contraction):
        settings = {"model.hidden": [4], "model.code": "logistic", "model.contraction": contraction}
        run = train("autoencoder", x, settings=AS_GIVEN | settings | {"train.learning_rate": 0.03}, epochs=40)
        return np.square(run.encode(x + 0.01 * tilted(200, 6)[::-1]) - run.encode(x)).sum()

    assert sensitivity(10.0) < sensitivity(0.0) / 2


def test_the_denoiser_restores_the_blanked_half_of_a_picture():
    run = train("denoising-autoencoder", "digits8", settings={"model.hidden": [64, 32], "run.threads": 1}, epochs=50)
    data = run.attach_data()
    whole = data.encoding.restore_inputs(data.test.x).astype(float)
    damaged = whole.copy()
    damaged[:, 5:] = np.nan
    restored, mean = run.recall(damaged), data.encoding.restore_inputs(data.train.x).mean(0)
    np.testing.assert_array_equal(restored[:, :5], whole[:, :5])
    assert np.mean((restored - whole)[:, 5:] ** 2) < 0.8 * np.mean((mean - whole)[:, 5:] ** 2)


@pytest.mark.parametrize(
    ("preset", "settings", "message"),
    [
        ("pca", {"model.components": 7}, "at most 6"),
        ("autoencoder", {"model.hidden": []}, "at least one layer"),
        ("autoencoder", {"model.output": "logistic"}, r"in \[0, 1\]"),
        ("denoising-autoencoder", {"model.corruption": "patches"}, "needs pictures"),
        ("dcgan", {}, "needs pictures"),
    ],
)
def test_settings_that_do_not_suit_the_data_are_refused(preset, settings, message):
    with pytest.raises(InputError, match=message):
        train(preset, tilted(50, 6), settings=settings)


@pytest.mark.parametrize(("fall", "offset"), [(0.9, 0), (0.9, 1000), (1.0, 0), (0.3, 0)])
def test_pca_of_wide_rows_matches_scikit_learn_whatever_their_spectrum(fall, offset):
    rng = np.random.default_rng(0)
    turn = np.linalg.qr(rng.normal(size=(210, 210))).Q
    x = (rng.normal(size=(400, 210)) * np.maximum(fall ** np.arange(210), 1e-4) @ turn + offset).astype(np.float32)
    run = train("pca", x, settings=AS_GIVEN | {"model.components": 8, "train.dtype": "float32"})
    peer = PCA(8, svd_solver="full").fit(x.astype(np.float64))
    np.testing.assert_allclose(run.export()["variances"], peer.explained_variance_, rtol=1e-3)
    np.testing.assert_allclose(np.abs(run.encode(x)), np.abs(peer.transform(x)), atol=0.02)
    np.testing.assert_allclose(run.score(x).mean(), peer.score(x), rtol=1e-3)
    shares = run.view("variance").lines[0].y
    assert len(shares) == 41
    assert shares[8] == pytest.approx(peer.explained_variance_ratio_.sum(), rel=1e-3)


@pytest.mark.parametrize("preset", ["autoencoder", "denoising-autoencoder"])
@pytest.mark.parametrize(
    ("name", "override"),
    [
        ("corrupt", lambda self, x: -x),
        ("perturb_code", lambda self, z: z + 1),
        ("code_activation", tanh),
        ("reconstruction_loss", lambda self, z, x, known: ((z - x).abs().sum(-1), (z - x).sign())),
    ],
)
def test_overriding_an_equation_changes_training(preset, name, override, monkeypatch):
    stock = train(preset, tilted(50, 6), settings=AS_GIVEN, epochs=3)
    monkeypatch.setattr(type(stock.model), name, override)
    changed = train(preset, tilted(50, 6), settings=AS_GIVEN, epochs=3).export()
    assert not np.allclose(changed["decoder.layer1.weights"], stock.export()["decoder.layer1.weights"], atol=1e-5)


def test_overriding_the_principal_components_changes_what_pca_learns(monkeypatch):
    def axes(self, rows, count, dtype):
        yield "covariance"
        return rows.x.var(0).sum(), rows.x.var(0)[:count], torch.eye(6)[:count]

    monkeypatch.setattr(pca.PCA, "principal_components", axes)
    x = tilted(50, 6)
    np.testing.assert_allclose(train("pca", x, settings=AS_GIVEN).encode(x), (x - x.mean(0))[:, :2], atol=1e-5)


def test_pca_fills_in_the_conditional_mean():
    x = tilted(300, 6)
    run, peer = train("pca", x, settings=AS_GIVEN), PCA(2).fit(x)
    covariance, mean = peer.get_covariance(), peer.mean_
    expected = mean[4:] + (x[:, :4] - mean[:4]) @ np.linalg.solve(covariance[:4, :4], covariance[:4, 4:])
    np.testing.assert_allclose(run.recall(np.where(np.arange(6) < 4, x, np.nan))[:, 4:], expected, atol=1e-4)
