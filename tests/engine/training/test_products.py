"""The route and the precision of large dense products."""

import numpy as np
import pytest
import torch

from reverie.engine import resume, train
from reverie.engine.backend import products
from reverie.engine.backend.cpu import gemm, processor
from reverie.engine.backend.linear import grad_input, grad_weight, linear
from reverie.engine.errors import InputError
from reverie.engine.settings.presets import resolve
from reverie.engine.training import precision

WIDE = {"model.hidden": [1100, 1000], "train.batch_size": 100, "train.patience": 0, "train.schedule": "constant"}
WIDE |= {"model.neuron": "tanh", "train.optimizer": "sgd", "train.learning_rate": 0.01, "train.warmup": 0.0}


def trained(epochs=2, **changes):
    x = np.random.default_rng(0).normal(size=(260, 8)).astype(np.float32)
    return train("mlp", (x, x[:, 0] > 0), settings=WIDE | changes, epochs=epochs, device="cpu", threads=1)


def weights(run):
    return torch.cat([each.flatten() for name, each in run.model.state.items() if "weights" in name])


@pytest.mark.parametrize(("route", "launches"), [("kernel", 1), ("blas", 0)])
def test_a_large_dense_product_takes_the_route_asked_for(route, launches, monkeypatch):
    calls, kernel = [], gemm.product
    monkeypatch.setattr(gemm, "product", lambda *arguments: calls.append(kernel(*arguments)))
    x, w = torch.randn(2, 1, 481, 481, generator=torch.Generator().manual_seed(0))
    linear(x[:, :1, :1], w[:, :1, :1])
    calls.clear()
    with products.routed(route):
        torch.testing.assert_close(linear(x, w), x @ w, atol=3e-4, rtol=1e-4)
    assert len(calls) == launches


def test_a_run_keeps_its_route_when_it_resumes_on_another_processor(monkeypatch):
    monkeypatch.setattr(products, "BEST", "kernel")
    whole, half = trained(), trained(epochs=1)
    assert half.settings.run.products == "kernel"
    monkeypatch.setattr(products, "BEST", "blas")
    assert torch.equal(weights(resume(half.path, epochs=2)), weights(whole))
    assert not torch.equal(weights(trained()), weights(whole))


def test_products_in_bfloat16_are_within_its_rounding():
    x, w, old = torch.randn(3, 1, 300, 300, generator=torch.Generator().manual_seed(0))
    with products.in_bfloat16():
        found = [linear(x, w), grad_input(x, w), grad_weight(x, w, torch.empty_like(x))]
        blended = grad_weight(x, w, old.clone(), torch.tensor([[1, 1e-6]]))
    for each, exact in zip(found, [x @ w, x @ w.mT, x.mT @ w], strict=True):
        assert each.dtype is torch.float32
        assert 1e-4 < (each - exact).norm() / exact.norm() < 5e-3
    torch.testing.assert_close(blended, old + 1e-6 * x.mT @ w, atol=1e-6, rtol=0)  # Far less than bfloat16 can hold.


@pytest.mark.parametrize("has_bfloat16", [True, False])
def test_bfloat16_rounds_the_steps_and_nothing_else(has_bfloat16, monkeypatch):
    monkeypatch.setattr(processor, "HAS_BFLOAT16", has_bfloat16)
    full, rough = trained(epochs=1), trained(epochs=1, **{"train.precision": "bfloat16"})
    assert torch.equal(weights(rough), weights(full)) != has_bfloat16
    torch.testing.assert_close(weights(rough), weights(full), atol=1e-4, rtol=0)
    assert bool(precision.notes(rough.model)) != has_bfloat16


@pytest.mark.parametrize("other", [{"train.dtype": "float64"}, {"train.optimizer": "lbfgs"}])
def test_bfloat16_is_refused_where_it_would_defeat_another_setting(other):
    with pytest.raises(InputError, match="precision"):
        resolve("mlp", {"train.precision": "bfloat16"} | other)
