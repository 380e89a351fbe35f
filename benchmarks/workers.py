"""Runs implementations by turns in two processes, so that neither side's thread settings or memory reach the other."""

import ctypes
import gc
import logging
import multiprocessing
import os
import statistics
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import lru_cache
from importlib import import_module
from pathlib import Path

from benchmarks.harness import BENCHMARKS, OURS, Benchmark, Timing, high_water

LONG_ROUND = 6.0
"""Seconds after which a size is given no more rounds."""


class Workers:
    def __init__(self) -> None:
        spawn = multiprocessing.get_context("spawn")
        self._ours, self._peers = (ProcessPoolExecutor(1, spawn, _start, (peer,)) for peer in (False, True))

    def __enter__(self) -> "Workers":
        return self

    def __exit__(self, *_: object) -> None:
        self._ours.shutdown()
        self._peers.shutdown()

    def run(self, benchmark: Benchmark, size: str, rounds: int) -> dict[str, Timing]:
        """Each implementation's median round."""
        where = (benchmark.implementations.__module__, benchmark.title, size)
        set_up = [worker.submit(_names, *where) for worker in (self._ours, self._peers)]
        names, _ = (answer.result() for answer in set_up)
        found: dict[str, list[Timing]] = {name: [] for name in names}
        began = time.perf_counter()
        for _ in range(rounds):
            for name, timings in found.items():
                timings.append((self._ours if name == OURS else self._peers).submit(_time, *where, name).result())
            if time.perf_counter() - began > LONG_ROUND:
                break
        return {
            name: replace(timings[-1], seconds=statistics.median(timing.seconds for timing in timings))
            for name, timings in found.items()
        }


def _start(peer: bool) -> None:
    if peer:
        os.environ["GOMP_SPINCOUNT"] = "300000"  # OpenMP's own default, which importing Reverie has replaced.
    warnings.simplefilter("ignore")
    logging.disable()


@lru_cache(maxsize=1)
def _implementations(module: str, title: str, size: str):
    import_module(module)
    return BENCHMARKS[title].implementations(**BENCHMARKS[title].sizes[size])


def _names(module: str, title: str, size: str) -> list[str]:
    return list(_implementations(module, title, size))


def _time(module: str, title: str, size: str, name: str) -> Timing:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # The high-water mark starts again from here.
    before = high_water(os.getpid())
    timing = _implementations(module, title, size)[name]()
    _come_to_rest()
    return replace(timing, peak=timing.peak or high_water(os.getpid()) - before)


def _come_to_rest() -> None:
    """Idle BLAS threads may go on spinning for a tenth of a second, which would slow the other side."""
    for _ in range(50):
        used = time.process_time()
        time.sleep(0.01)
        if time.process_time() - used < 0.001:
            return
