"""Every preset keeps the model contract."""

import pytest

from reverie.engine.contract import CHECKS, Contract
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.settings import catalogue, resolve

PRESETS = [info.name for info in catalogue() if not info.name.startswith("paper/")]


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in PRESETS])
def contract(request, tmp_path_factory):
    return Contract(resolve(request.param, {"run.device": "cpu"}), tmp_path_factory.mktemp("contract"))


@pytest.mark.parametrize("check", CHECKS)
def test_contract(contract, check):
    getattr(contract, check)()


@pytest.mark.parametrize("preset", ["mlp", "lstm", "autoencoder", "delay-net", "rbm", "gan"])
def test_a_model_that_cannot_learn_fails(preset, tmp_path):
    contract = Contract(resolve(preset, {"train.learning_rate": 1e-30}), tmp_path, rows=256)
    with pytest.raises(AssertionError, match=r"No weight moved|No objective improved"):
        contract.learns()


def test_a_model_that_climbs_its_gradient_fails(tmp_path, monkeypatch):
    descend = Optimizer.step

    def climb(optimizer):
        before = optimizer.parameters.flat.clone()
        descend(optimizer)
        optimizer.parameters.flat.lerp_(before, 2)

    monkeypatch.setattr(Optimizer, "step", climb)
    contract = Contract(resolve("mlp", {"train.learning_rate": 1e-3}), tmp_path, rows=256)
    with pytest.raises(AssertionError, match="No objective improved"):
        contract.learns()
