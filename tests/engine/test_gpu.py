"""The CUDA path, on a real GPU where there is one, and on a pretended one everywhere."""

from contextlib import nullcontext, suppress
from unittest import mock

import pytest
import torch

from reverie.engine import InputError, TrainingError, load, resume, sweep, train
from reverie.engine.backend.cuda.graphs import Replay
from reverie.engine.backend.random import Random
from reverie.engine.contract import GPU_CHECKS, Contract
from reverie.engine.settings import catalogue, resolve
from tests.pretend_gpu import pretend_gpu

PRESETS = [info.name for info in catalogue() if not info.name.startswith("paper/")]
LIGHT = {
    "train.batch_size": 16,
    "model.ais_chains": 4,
    "model.ais_temperatures": 8,
    "model.summary_samples": 0,
    "model.importance_samples": 2,
    "model.inference_sweeps": 2,
    "model.leapfrog_steps": 2,
    "model.steps": 2,
    "model.units": 20,
}


def lightened(settings):
    for key, value in LIGHT.items():
        with suppress(InputError):  # This preset has no such setting.
            settings = settings.replace({key: value})
    return settings


@pytest.fixture(params=["pretended", pytest.param("real", marks=pytest.mark.cuda)])
def gpu(request):
    with pretend_gpu() if request.param == "pretended" else nullcontext():
        yield request.param


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset(gpu, preset, tmp_path):
    settings = resolve(preset, {"run.device": "cuda"})
    if gpu == "real":
        contract, checks = Contract(settings, tmp_path), GPU_CHECKS
    else:  # Pretending is slow, and could not fail to repeat.
        contract, checks = Contract(lightened(settings), tmp_path, rows=128), ("agrees", "replays", "shows", "finishes")
    for check in checks:
        getattr(contract, check)()


def test_it_draws_the_cpus_bits(gpu):
    host, there = (Random([7], torch.device(name), torch.float32) for name in ("cpu", "cuda"))
    for _ in range(2):
        assert torch.equal(host.uniform(1000), there.uniform(1000).cpu())


def test_a_run_is_replayed_agrees_with_the_cpu_and_moves_to_it(gpu):
    with mock.patch.object(Replay, "__call__", autospec=True, side_effect=Replay.__call__) as replay:
        there = train("mlp", "digits8", epochs=3, device="cuda")
    assert sum(len(call.args[1]) for call in replay.call_args_list) > 0.7 * there.summary.steps
    host = train("mlp", "digits8", epochs=3, device="cpu")
    assert there.metrics["test"]["loss"] == pytest.approx(host.metrics["test"]["loss"], rel=0.05)
    assert (load(there.path, device="cuda").predict("digits8") == there.predict("digits8")).mean() > 0.99
    assert resume(there.path, epochs=4, device="cpu").summary.device == "cpu"


def test_a_sweep_trains_as_one_stack(gpu):
    settings = {"run.device": "cuda", "train.epochs": 2}
    board = sweep("mlp", {"train.learning_rate": [0.001, 0.01]}, "digits8", settings=settings, gpus=1)
    assert [(trial.summary.status, trial.summary.device[:4]) for trial in board.trials] == [("finished", "cuda")] * 2


def test_a_full_gpu_is_a_clear_error_that_keeps_the_checkpoint(gpu):
    run = train("mlp", "digits8", epochs=1, device="cuda")

    def exhaust(*_):
        if gpu == "pretended":
            raise torch.OutOfMemoryError("CUDA out of memory.")
        torch.empty(1 << 44, device="cuda")

    with mock.patch.object(Replay, "__call__", exhaust), pytest.raises(TrainingError, match=r"(?i)out of.* memory"):
        resume(run.path, epochs=3)
    assert load(run.path).step == run.step
    assert resume(run.path, device="cpu").summary.epochs == 3


def test_auto_leaves_small_steps_on_the_cpu(gpu):
    assert train("mlp", "moons", epochs=1).summary.device == "cpu"
    assert train("rbm", settings={"model.ais_chains": 0}, epochs=1).summary.device.startswith("cuda")


def test_the_pretended_gpu_refuses_what_a_real_one_would():
    with pretend_gpu():
        x, step = torch.zeros(2, device="cuda"), [1]
        with pytest.raises(RuntimeError, match="same device"):
            x.clone() + torch.ones(2)
        with pytest.raises(TypeError):
            x[:1].numpy()
        with pytest.raises(AssertionError, match="waits"):
            Replay(lambda rows: rows.sum().item(), x, [x])
        replay = Replay(lambda _: x.add_(step[0]), x, [x])
        step[0] = 10
        replay(x)
        assert x.cpu().tolist() == [1, 1]
