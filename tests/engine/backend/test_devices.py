from types import SimpleNamespace

import pytest
import torch

from reverie.engine import InputError, train
from reverie.engine.backend import devices
from reverie.engine.backend.cuda.strict import StrictDevice


@pytest.mark.parametrize("name", ["cuda:99", "gpu", "cuda:x"])
def test_a_missing_device_is_a_clear_error(name, tmp_path):
    with pytest.raises(InputError, match=name):
        train("rbm", device=name)
    assert not (tmp_path / "runs").exists()


def test_threads_suit_the_work_and_the_machine(monkeypatch):
    assert devices.suitable_threads(1e4) == 1
    assert devices.suitable_threads(1e12) == devices.allowed_cpus()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert devices.suitable_threads(1e12) == 1


def test_training_a_tiny_model_leaves_the_callers_threads_alone(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    before = torch.get_num_threads()
    torch.set_num_threads(devices.allowed_cpus())
    try:
        assert train("mlp", "moons", epochs=1).settings.run.threads == 1
        assert torch.get_num_threads() == devices.allowed_cpus()
    finally:
        torch.set_num_threads(before)


def test_the_strict_device_catches_a_sync_and_a_stray_tensor():
    x = torch.ones(2, 2, device="meta")
    with StrictDevice(x.device):
        with pytest.raises(RuntimeError):
            x.sum().item()
        with pytest.raises(AssertionError, match="on cpu"):
            x @ torch.ones(2, 2)


def test_an_idle_gpu_comes_before_a_busy_one_with_more_memory(monkeypatch, tmp_path):
    report = "GPU-d, 0, 500\nGPU-a, 97, 70000\nGPU-b, 0, 30000\nGPU-c, 2, 40000\nGPU-e, [N/A], [N/A]"
    (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\necho '{report}'")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda index: SimpleNamespace(uuid="eabc"[index]))
    assert devices.free_gpus() == [3, 2, 1, 0]
