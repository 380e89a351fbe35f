"""Tests this machine: a few presets learn, agree with the CPU's torch forms and resume, and are timed."""

import math
import platform
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal

import torch

from reverie.engine.backend import devices, products
from reverie.engine.backend.cuda import trial
from reverie.engine.contract import Contract
from reverie.engine.isolation import isolated
from reverie.engine.settings import resolve
from reverie.engine.training import setup
from reverie.engine.training.request import RunRequest

PRESETS: dict[str, dict[str, Any]] = {
    "mlp": {"train.optimizer": "adam", "train.learning_rate": 0.001},
    "rbm": {"model.clusters": 0},
    "cnn": {},
    "gmm": {"model.components": 4},
}
"""Between them they use products, random numbers, convolutions and factorisations. Their data comes with Reverie."""
_ROWS = 1000
_TIMED_SECONDS = 0.3


@dataclass(frozen=True)
class Check:
    name: str
    device: str
    status: Literal["passed", "failed"]
    seconds: float = 0.0
    detail: str = ""
    steps_per_second: float | None = None


@dataclass(frozen=True)
class Report:
    ok: bool
    """Whether every check passed."""
    device: str
    machine: dict[str, str]
    checks: list[Check]


@isolated()
def check_machine(name: str = "auto", on_check: Callable[[Check], None] = lambda _: None) -> Report:
    """`auto` tests the GPU that a large run would take, if there is one, and then the CPU."""
    told: list[str] = []
    device = devices.choose_device(name, tell=told.append)
    checks = [Check("GPU trial", "cuda", "failed", detail=note) for note in told]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        for place in dict.fromkeys([device, devices.CPU] if name.lower() == "auto" else [device]):
            for title, test in _tests(place, Path(scratch)):
                checks.append(_outcome(title, place, test))
                on_check(checks[-1])
    return Report(all(check.status == "passed" for check in checks), str(device), _machine(device), checks)


def steps_per_second(preset: str, settings: dict[str, Any], seconds: float, *, graphs: bool = True) -> float:
    """Once the first strides are over, with logging and validating included."""
    with tempfile.TemporaryDirectory() as out:
        trainer = setup.new_run(RunRequest(resolve(preset, settings), Path(out)))
        position, marks = trainer.position, [(0, 0.0)]
        try:
            # On a GPU, each length of graph is captured within the first epoch or two.
            loader = trainer.plan.loader
            opening = max(2 * loader.stride, loader.steps_per_epoch if loader.graphs else 0)
            for steps, limit in ((opening, 10 * seconds), (math.inf, seconds)):
                last, deadline = position.step + steps, position.seconds + limit
                while not (trainer.evaluating or trainer.ended):
                    if position.step >= last or (position.seconds >= deadline and position.step > marks[-1][0]):
                        break
                    trainer.plan.loader.graphs &= graphs
                    trainer.advance()
                marks.append((position.step, position.seconds))
            trainer.stop()
        finally:
            trainer.unlock()
    (first, began), (last_step, ended) = marks[1] if marks[2][0] > marks[1][0] else marks[0], marks[2]
    return (last_step - first) / (ended - began)


def _tests(device: torch.device, scratch: Path) -> Iterator[tuple[str, Callable[[], float | None]]]:
    for preset, changes in PRESETS.items():
        settings = changes | {"run.device": str(device)}
        contract = Contract(resolve(preset, settings), scratch, _ROWS)
        yield f"{preset} learns", contract.learns
        if device.type == "cuda":
            yield f"{preset} agrees", partial(contract.agrees, kernels=False)
            yield f"{preset} replays", contract.replays
        else:
            yield f"{preset} agrees", contract.agrees_without_kernels
        yield f"{preset} resumes", contract.resumes
        yield f"{preset} speed", partial(steps_per_second, preset, settings | {"train.tolerance": 0}, _TIMED_SECONDS)


def _outcome(name: str, device: torch.device, test: Callable[[], float | None]) -> Check:
    began = time.perf_counter()
    try:
        speed = test()
    except Exception as error:  # Whatever is wrong with the machine belongs in the report.
        detail = f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
        return Check(name, str(device), "failed", time.perf_counter() - began, detail)
    return Check(name, str(device), "passed", time.perf_counter() - began, steps_per_second=speed)


def _machine(device: torch.device) -> dict[str, str]:
    """What a bug report needs. It names no user, host or path."""
    found = {"reverie": version("reverie"), "python": platform.python_version(), "torch": str(torch.__version__)}
    found |= {package: version(package) for package in ("numba", "numpy")}
    found["system"] = platform.platform()
    found["processor"] = f"{devices.processor_name()}, large products by {products.BEST}"
    found["cores"] = str(devices.allowed_cpus())
    if device.type == "cuda":
        major, minor = torch.cuda.get_device_capability(device)
        found["gpu"] = f"{torch.cuda.get_device_name(device)}, sm_{major}{minor}, CUDA {torch.version.cuda}"
    else:
        found["gpu"] = "not tested" if torch.cuda.is_available() else f"none: {trial.absence()}"
    return found
