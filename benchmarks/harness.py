"""What a benchmark is written with: its declaration, and the clocks for Reverie and its peers."""

import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import reverie.engine

COMMAND = str(Path(sys.executable).with_name("reverie"))
OURS = "Reverie"


@dataclass
class Timing:
    seconds: float
    quality: str = ""
    """What the work achieved, such as "accuracy 0.981"."""
    flops: float = 0
    """Of the dense algorithm, where large products dominate. It is shown as a share of the machine's matrix rate."""
    peak: float = 0
    """Megabytes. Unless it is given, it is how far the implementation's process grew during the call."""


@dataclass
class Benchmark:
    title: str
    implementations: Callable[..., Mapping[str, Callable[[], Timing]]]
    """Takes a size's arguments, and returns Reverie's work and each peer's, by name."""
    sizes: dict[str, dict]
    linear: bool
    goal: float
    warm: bool


BENCHMARKS: dict[str, Benchmark] = {}


def benchmark(title: str, *, linear: bool = False, goal: float = 2, warm: bool = True, **sizes: dict):
    """Declare a benchmark at the sizes `small`, `usual` and `large`. A size with another name gets a row of its own.

    `linear` says that `large` is ten times the data of `usual`, for an algorithm whose work grows in proportion.
    With `warm`, the first size is run once off the clock.
    """

    def declare(implementations):
        BENCHMARKS[title] = Benchmark(title, implementations, sizes, linear, goal, warm)
        return implementations

    return declare


def clocked(work: Callable[[], object], quality: Callable[[object], str] = lambda _: "", flops: float = 0) -> Timing:
    """Time `work`. Its result is judged afterwards, off the clock."""
    began = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - began
    return Timing(seconds, quality(result), flops)


def high_water(pid: int) -> float:
    """The most megabytes that a process has held; 0 once it has ended."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(found[1]) * 1024 / 1e6 if found else 0.0


def trained(preset: str, data: object = None, **options: object):
    """The summary of a run through the Python interface. `train_seconds` counts validation and checkpoints."""
    return fitted(preset, data, **options).summary


def fitted(preset: str, data: object = None, **options: object):
    """A run through the Python interface, whose folder lasts as long as the run object."""
    folder = tempfile.TemporaryDirectory()
    run = reverie.engine.train(preset, data, out=folder.name, **options)
    run.scratch = folder
    return run


def command(*arguments: object) -> dict:
    """What `reverie ... --json` prints."""
    done = subprocess.run([COMMAND, *map(str, arguments), "--json"], capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return json.loads(done.stdout)
