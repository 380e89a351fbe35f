"""Which device a run uses, and how many CPU threads."""

import math
import os
import re
import shutil
import subprocess
from collections.abc import Callable

import torch

from reverie.engine import forks
from reverie.engine.backend.cpu import processor
from reverie.engine.backend.cuda import trial
from reverie.engine.caveats import Caveat
from reverie.engine.errors import InputError
from reverie.engine.machine import usable_cpus

CPU = torch.device("cpu")
_WORK_FOR_A_THREAD = 1e6
WORK_FOR_A_GPU = {True: 5e6, False: 5e7}
"""By whether steps replay as graphs. Estimated from the launches in a step; `benchmarks.cuda` checks the choice."""
_BUSY_PERCENT = 10


def choose_device(
    name: str, work: float = math.inf, replays: bool = True, tell: Callable[[Caveat], None] = lambda _: None
) -> torch.device:
    """The device that `name` asks for, once it has passed a trial.

    `auto` takes the CPU for a step of few multiply-adds (`work`), or if no GPU passes, and then will `tell` why.
    """
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name.lower())
    if not match:
        raise InputError(f"The device must be auto, cpu, cuda or cuda:N; got {name!r}.")
    is_auto = match[0] == "auto"
    if match[0] == "cpu" or (is_auto and (work < WORK_FOR_A_GPU[replays] or not torch.cuda.is_available())):
        return CPU
    count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    if count == 0:
        raise InputError(f"Cannot use {name}: {trial.absence()}, or use --device cpu.")
    if match[1] and int(match[1]) >= count:
        raise InputError(f"Cannot use {name}: the devices here are cuda:0 to cuda:{count - 1}.")
    faults = []
    for index in [int(match[1])] if match[1] else free_gpus():
        device = torch.device("cuda", index)
        try:
            if note := trial.require_sound(device):
                tell(Caveat(note))
            return device
        except trial.UnusableGPUError as fault:
            faults.append(f"{device}: {fault}")
    if not is_auto:
        raise InputError(f"Cannot use {faults[0]}, or use --device cpu.")
    tell(Caveat(f"Using the CPU in place of {faults[0]}."))
    return CPU


def free_gpus() -> list[int]:
    """The visible GPUs: idle ones first, then by their free memory.

    The driver is asked, because asking torch would open a context on each, which takes memory from its other users.
    """
    indices = list(range(torch.cuda.device_count() if torch.cuda.is_available() else 0))
    if len(indices) < 2 or not shutil.which("nvidia-smi"):
        return indices
    query = ["nvidia-smi", "--query-gpu=uuid,utilization.gpu,memory.free", "--format=csv,noheader,nounits"]
    rows = re.findall(r"GPU-(\S+), (\d+), (\d+)", subprocess.run(query, capture_output=True, text=True).stdout)
    rank = {uuid: (int(percent) > _BUSY_PERCENT, -int(free)) for uuid, percent, free in rows}
    return sorted(indices, key=lambda index: rank.get(str(torch.cuda.get_device_properties(index).uuid), (True, 0)))


def processor_name() -> str:
    """Its design and its widest vectors, such as "znver5, AVX512"."""
    return f"{processor.NAME}, {torch.backends.cpu.get_cpu_capability()}"


def allowed_cpus() -> int:
    """The cores that this process may use, by its affinity, OMP_NUM_THREADS and a container's quota."""
    if forks.is_forked():
        return 1
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return min(usable_cpus(), int(asked))
    return usable_cpus()


def suitable_threads(work: float) -> int:
    """Threads for a step of `work` multiply-adds. Each one more costs a wake-up in every operation."""
    return max(1, min(allowed_cpus(), math.ceil(math.sqrt(work / _WORK_FOR_A_THREAD))))


def use(device: torch.device, threads: int) -> None:
    """Set up the calling thread to compute."""
    if forks.is_forked():
        threads = 1
    torch.set_num_threads(threads)
    if device.type == "cuda":
        torch.cuda.set_device(device)


def threads_now() -> int:
    """The calling thread's count, unless that is more than is allowed: torch's default ignores a container's quota."""
    return min(torch.get_num_threads(), allowed_cpus())


def wait_for(device: torch.device) -> None:
    """For this thread's own work. A wait for the whole device would break a graph that another is capturing."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
