"""Check and time everything on a GPU: `python -m benchmarks.cuda`. It needs no download and no peer."""

import sys
import tempfile
from pathlib import Path

import pytest
import torch

from benchmarks import eager
from benchmarks.harness import clocked
from benchmarks.inputs import NO_HOLDOUT, dense
from reverie.engine import sweep
from reverie.engine.backend import devices
from reverie.engine.checkup import steps_per_second
from reverie.engine.runs.datasets import load_data
from reverie.engine.settings import catalogue, resolve
from reverie.engine.training import setup

ENDLESS = {"train.epochs": 0, "train.patience": 0, "train.tolerance": 0}
PLAIN = NO_HOLDOUT | {"model.dropout": 0, "model.input_noise": 0, "train.clip": 0, "train.optimizer": "adam"}
PLAIN |= {"train.batch_size": eager.BATCH, "train.learning_rate": 0.001}
AGAINST_EAGER = {
    "mlp": (eager.mlp, PLAIN | {"model.hidden": [256, 128]}),
    "cnn": (
        eager.cnn,
        PLAIN
        | {"model.channels": [16, 32], "model.kernel": 5, "model.padding": False, "model.shift": 0}
        | {"model.hidden": [128]},
    ),
    "rbm": (eager.rbm, NO_HOLDOUT | {"model.hidden": 500, "train.batch_size": eager.BATCH}),
}


def speed(preset: str, settings: dict, device: str, seconds: float, *, graphs: bool = True) -> float:
    return steps_per_second(preset, settings | {"run.device": device}, seconds, graphs=graphs)


def choice_of_auto(preset: str) -> str:
    settings = resolve(preset)
    data = load_data(settings)
    model = setup.build_model([settings.tailored(data)], data)
    return devices.choose_device("auto", model.work(), model.replays).type


def presets(names: list[str], seconds: float) -> None:
    print(f"\n{'steps a second':<24}{'CPU':>10}{'GPU':>10}{'no graphs':>11}  auto")
    for name in names:
        for length in (0, seconds):  # The first round loads kernels and libraries.
            host, gpu = (speed(name, {}, device, length) for device in ("cpu", "cuda"))
        singly = speed(name, {}, "cuda", seconds, graphs=False)
        choice = choice_of_auto(name)
        verdict = "" if (gpu if choice == "cuda" else host) >= 0.9 * max(host, gpu) else ", which is the slower"
        print(f"{name:<24}{host:10,.1f}{gpu:10,.1f}{singly:11,.1f}  {choice}{verdict}", flush=True)


def against_eager(seconds: float) -> None:
    print("\nAgainst an eager PyTorch loop on the same GPU (the goals are 5x for mlp, and 2x for cnn and rbm)")
    for name, (loop, settings) in AGAINST_EAGER.items():
        ours = speed(name, ENDLESS | settings, "cuda", seconds)
        theirs = eager.speed(loop, seconds)
        print(f"{name:<24}{ours:10,.1f}{theirs:10,.1f} steps a second: {ours / theirs:.2f}x", flush=True)


def stacked(trials: int, epochs: int) -> None:
    settings = PLAIN | {"model.hidden": [64], "train.batch_size": 32, "train.epochs": epochs, "train.patience": 0}
    settings |= {"data.validation": 0.2, "train.validate_every": epochs, "run.device": "cuda"}

    data = dense(1_800, 61)

    def swept(count: int) -> tuple[float, float]:
        with tempfile.TemporaryDirectory() as out:
            timing = clocked(
                lambda: sweep("mlp", {"run.seed": [*range(count)]}, data, settings=settings, gpus=1, out=out),
                lambda board: max(trial.summary.train_seconds for trial in board.trials),
            )
        return timing.quality, timing.seconds

    swept(1)
    (loop, whole), (loop_of_all, whole_of_all) = swept(1), swept(trials)
    print(f"\n{trials} stacked trials cost {loop_of_all / loop:.1f}x one (the goal is 4x)", end="; ")
    print(f"with their folders and ranking, {whole_of_all / whole:.1f}x")


def main() -> int:
    if not torch.cuda.is_available():
        sys.exit("No CUDA device is visible.")
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    failed = pytest.main([str(Path(__file__).parent.parent / "tests/engine/test_gpu.py"), "-q", "-m", "cuda"])
    against_eager(2)
    stacked(256, 100)
    presets([info.name for info in catalogue() if "/" not in info.name], 1)
    return failed


if __name__ == "__main__":
    sys.exit(main())
