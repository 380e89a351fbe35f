"""Every preset keeps the model contract."""

import pytest

from reverie.engine.backend import dispatch
from reverie.engine.backend.activations import leaky_relu, relu
from reverie.engine.backend.cpu import gemm
from reverie.engine.backend.cpu.launch import Kernel
from reverie.engine.contract import CHECKS, Contract
from reverie.engine.interactive.toolbox import Toolbox
from reverie.engine.optim.optimizer import Optimizer
from reverie.engine.settings import catalogue, resolve
from reverie.engine.training import setup
from reverie.engine.training.request import RunRequest
from tests.engine.test_gpu import lightened

PRESETS = [info.name for info in catalogue() if not info.name.startswith("paper/")]


@pytest.fixture(scope="module", params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in PRESETS])
def contract(request, tmp_path_factory):
    return Contract(resolve(request.param, {"run.device": "cpu"}), tmp_path_factory.mktemp("contract"))


@pytest.mark.parametrize("check", CHECKS)
def test_contract(contract, check):
    getattr(contract, check)()


@pytest.mark.parametrize("preset", PRESETS)
def test_no_kernel_is_launched_or_compiled_when_they_are_off(preset, tmp_path, monkeypatch):
    monkeypatch.setattr(Kernel, "_record", lambda kernel, *_: pytest.fail(f"{kernel._function} was launched"))
    contract = Contract(lightened(resolve(preset, {"run.device": "cpu", "run.kernels": False})), tmp_path, rows=128)
    with dispatch.kernels(False):  # These checks reach the model directly, and not through a run.
        contract.shows()
        contract.finishes()


def test_a_machine_with_no_hidden_units_keeps_the_contract_and_has_no_unit_to_pick(tmp_path):
    settings = {"model.hidden": 0, "train.epochs": 1}
    Contract(resolve("boltzmann", settings), tmp_path).finishes()
    trainer = setup.new_run(RunRequest(resolve("boltzmann", settings)))
    trainer.unlock()
    assert "unit" not in Toolbox(trainer.model)._tools


def test_a_kernel_that_differs_from_its_torch_form_fails(tmp_path, monkeypatch):
    monkeypatch.setitem(gemm.ACTIVATIONS, relu, gemm.ACTIVATIONS[leaky_relu])
    monkeypatch.setattr("reverie.engine.backend.linear.is_fused", gemm.ACTIVATIONS.__contains__)
    with pytest.raises(AssertionError, match="differs by"):
        Contract(resolve("mlp", {"run.device": "cpu"}), tmp_path, rows=256).agrees_without_kernels()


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
