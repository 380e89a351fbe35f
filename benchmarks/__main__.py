"""Time every family and interface beside its fastest peer. It needs Linux, and requirements/benchmarks.txt."""

import argparse
import itertools
import pkgutil
import platform
import re
import sys
import time
import timeit
import traceback
from importlib import import_module
from pathlib import Path

import numpy as np
import torch

from benchmarks import suites, table
from benchmarks.harness import BENCHMARKS, Benchmark
from benchmarks.workers import Workers
from reverie.engine.backend.devices import CPU, allowed_cpus
from reverie.engine.backend.products import has_bfloat16


def matrix_rate() -> float:
    """The best float32 operations a second that this machine reaches on a large product."""
    square = np.ones((1536, 1536), np.float32)
    return 2 * 1536**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=8))


def machine(rate: float) -> str:
    """The processor, as a sentence. A virtual machine often hides the name, but not the family and the model."""
    facts = dict(re.findall(r"^(.+?)\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE))
    name = facts.get("model name", platform.machine())
    details = [f"{label} {facts[key]}" for key, label in (("cpu family", "family"), ("model", "model")) if key in facts]
    details.append(torch.backends.cpu.get_cpu_capability())
    if has_bfloat16(CPU):
        details.append("bfloat16")
    return (
        f"The machine has {allowed_cpus()} cores of {name} ({', '.join(details)}), Python {platform.python_version()} "
        f"and torch {torch.__version__}. Its matrix rate is {rate / 1e9:.0f} GFLOP/s."
    )


def chosen(patterns: list[str], every: bool) -> list[Benchmark]:
    """A pattern that is a module's name picks that module. Any other picks the titles that hold it."""
    modules = [module.name for module in pkgutil.iter_modules(suites.__path__)]
    words = [pattern for pattern in patterns if pattern not in modules]
    for module in modules:
        if words or not patterns or module in patterns or every:
            import_module(f"{suites.__name__}.{module}")
    return [
        benchmark
        for benchmark in BENCHMARKS.values()
        if not patterns or _module(benchmark) in patterns or any(word in benchmark.title for word in words)
    ]


def _module(benchmark: Benchmark) -> str:
    return benchmark.implementations.__module__.rpartition(".")[2]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="modules of benchmarks/suites, or words in a benchmark's title")
    parser.add_argument("--size", nargs="+", help="small, usual or large; all of them by default")
    parser.add_argument("--rounds", type=int, default=3, help="fewer are run once a size has taken 6 s")
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
    options = parser.parse_args()
    if options.write and options.size:
        parser.error("--write needs every size.")
    if not (picked := chosen(options.patterns, every=options.write)):
        parser.error("No benchmark matches.")
    rate, failed = matrix_rate(), []
    print(machine(rate))
    if options.write and not options.patterns:
        table.publish_machine(machine(rate))
    for module, group in itertools.groupby(picked, _module):
        began = time.perf_counter()
        with Workers() as workers:
            for benchmark in group:
                try:
                    by_size = _time_sizes(workers, benchmark, options.size or benchmark.sizes, options.rounds, rate)
                except Exception:  # The other benchmarks are still worth having.
                    traceback.print_exc()
                    failed.append(benchmark.title)
                    continue
                if options.write:
                    table.publish(table.rows(benchmark, by_size, rate), list(BENCHMARKS))
        print(f"({module} took {time.perf_counter() - began:.0f} s)\n")
    if failed:
        print("Failed:", "; ".join(failed))
    return len(failed) > 0


def _time_sizes(workers: Workers, benchmark: Benchmark, wanted, rounds: int, rate: float) -> dict[str, table.Timings]:
    by_size: dict[str, table.Timings] = {}
    for size in (size for size in benchmark.sizes if size in wanted):
        if not by_size and benchmark.warm:  # Imports and compiling are timed in benchmarks of their own.
            workers.run(benchmark, next(iter(benchmark.sizes)), 1)
        by_size[size] = workers.run(benchmark, size, rounds)
        print(table.lines(benchmark, size, by_size[size], rate), flush=True)
    return by_size


if __name__ == "__main__":
    sys.exit(main())
