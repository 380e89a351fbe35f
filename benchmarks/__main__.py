"""Time every family and interface beside its fastest peer. It needs Linux, and requirements/benchmarks.txt."""

import argparse
import itertools
import pkgutil
import sys
import time
import timeit
import traceback
from importlib import import_module

import numpy as np

from benchmarks import races, table
from benchmarks.harness import RACES, Race
from benchmarks.recorders import Lanes


def matrix_rate() -> float:
    """The best float32 operations a second that this machine reaches on a large product."""
    square = np.ones((1536, 1536), np.float32)
    return 2 * 1536**3 / min(timeit.repeat(lambda: square @ square, number=1, repeat=8))


def chosen(patterns: list[str], every: bool) -> list[Race]:
    """A pattern that is a module's name picks that module. Any other picks the titles that hold it."""
    modules = [module.name for module in pkgutil.iter_modules(races.__path__)]
    words = [pattern for pattern in patterns if pattern not in modules]
    for module in modules:
        if words or not patterns or module in patterns or every:
            import_module(f"{races.__name__}.{module}")
    return [
        race
        for race in RACES.values()
        if not patterns or _module(race) in patterns or any(word in race.title for word in words)
    ]


def _module(race: Race) -> str:
    return race.entrants.__module__.rpartition(".")[2]


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("patterns", nargs="*", help="modules of benchmarks/races, or words in a race's title")
    parser.add_argument("--size", nargs="+", help="small, usual or large; all of them by default")
    parser.add_argument("--rounds", type=int, default=3, help="fewer are run once a size has taken 6 s")
    parser.add_argument("--write", action="store_true", help="put the results in docs/performance.md")
    options = parser.parse_args()
    if options.write and options.size:
        parser.error("--write needs every size.")
    if not (picked := chosen(options.patterns, every=options.write)):
        parser.error("No race matches.")
    rate, failed = matrix_rate(), []
    print(f"The matrix rate is {rate / 1e9:.0f} GFLOP/s.")
    for module, group in itertools.groupby(picked, _module):
        began = time.perf_counter()
        with Lanes() as recorders:
            for race in group:
                try:
                    heats = _heats(recorders, race, options.size or race.sizes, options.rounds, rate)
                except Exception:  # The other races are still worth having.
                    traceback.print_exc()
                    failed.append(race.title)
                    continue
                if options.write:
                    table.publish(table.rows(race, heats, rate), list(RACES))
        print(f"({module} took {time.perf_counter() - began:.0f} s)\n")
    if failed:
        print("Failed:", "; ".join(failed))
    return len(failed) > 0


def _heats(recorders: Lanes, race: Race, wanted, rounds: int, rate: float) -> dict[str, table.Heat]:
    heats: dict[str, table.Heat] = {}
    for size in (size for size in race.sizes if size in wanted):
        if not heats and race.warm:  # Imports and compiling are timed in races of their own.
            recorders.run(race, next(iter(race.sizes)), 1)
        heats[size] = recorders.run(race, size, rounds)
        print(table.lines(race, size, heats[size], rate), flush=True)
    return heats


if __name__ == "__main__":
    sys.exit(main())
