"""python -m drills [PATTERN...] [--kills N] [--seed N] [--quick]"""

import argparse
import multiprocessing
import os
import shutil
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from drills import commands, disks, faults, kills, samples
from reverie.engine.backend.devices import allowed_cpus
from reverie.engine.settings import catalogue

FaultTest = Callable[[], Counter[str] | None]
FAULTS = (
    disks.full_disk,
    disks.file_size_limit,
    disks.read_only_disk,
    disks.read_only_folder,
    faults.damaged_checkpoint,
    faults.killed_sweep,
    faults.two_processes,
    faults.newer_format,
    faults.moved_run,
    faults.changed_data,
)
VARIANTS: dict[str, tuple[str, dict[str, Any]]] = {
    "mlp on a budget": ("mlp", {"train.epochs": 0, "train.max_seconds": 0.1, "train.patience": 0}),
    "mlp by lbfgs": ("mlp", {"train.optimizer": "lbfgs", "train.epochs": 30}),
    "rbm on two threads": ("rbm", {"train.epochs": 30, "run.threads": 2}),
    "dbn stopping early": ("dbn", {"train.epochs": 30, "train.patience": 2, "train.validate_every": 1}),
}
QUICK = ("dbn", "rbm", "mlp", "lstm", "gan", "gmm")
"""One of each family."""


def kill_tests(count: int, seed: int, quick: bool, patterns: list[str]) -> dict[str, FaultTest]:
    """The kills are shared out evenly among every model's preset and the variants."""
    cases = {info.name: (info.name, samples.short(info.name)) for info in catalogue() if "/" not in info.name}
    cases = {name: cases[name] for name in QUICK} if quick else VARIANTS | cases
    names = [name for name in cases if wanted(f"kills: {name}", patterns)]
    tests: dict[str, FaultTest] = {}
    for place, name in enumerate(names[:count]):
        share, random = len(range(place, count, len(names))), Random(f"{seed} {name}")
        tests[f"kills: {name}"] = partial(kills.kill_and_resume, *cases[name], share, random, place * share)
    return tests


def wanted(title: str, patterns: list[str]) -> bool:
    return any(pattern in title for pattern in patterns or [""])


def perform(test: FaultTest, folder: Path) -> tuple[str, Counter[str]]:
    """In a folder of its own."""
    samples.write(folder / "data")
    os.chdir(folder)
    try:
        hits = test() or Counter()
    except disks.Unavailable as reason:
        return f"skipped: {reason}", Counter()
    except AssertionError as error:
        return f"FAILED in {folder}: {error}", Counter()
    return "ok" + (f", {hits.total()} hit" if hits else ""), hits


def main() -> int:
    parser = argparse.ArgumentParser("python -m drills", description="Try what docs/runs.md promises of a run.")
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="only the tests whose titles hold one of these")
    parser.add_argument("--kills", type=int, help="in all; 200, or 12 with --quick")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--quick", action="store_true", help="kill one model of each family")
    options = parser.parse_args()
    began, root = time.perf_counter(), Path(tempfile.mkdtemp(prefix="drills-"))
    commands.import_everything()
    samples.write(root / "unbroken/data")
    os.chdir(root / "unbroken")
    commands.reverie(*faults.RUN, "--out", "run").expect(0)

    titled = {fault.__name__.replace("_", " "): fault for fault in FAULTS}
    tests: dict[str, FaultTest] = {
        title: partial(fault, root / "unbroken/run")
        for title, fault in titled.items()
        if wanted(title, options.patterns)
    }
    tests |= kill_tests(options.kills or (12 if options.quick else 200), options.seed, options.quick, options.patterns)
    failures, hits = 0, Counter[str]()
    with ProcessPoolExecutor(allowed_cpus(), multiprocessing.get_context("fork")) as pool:
        folders = [root / f"{place:02d}" for place in range(len(tests))]
        for title, (verdict, counted) in zip(tests, pool.map(perform, tests.values(), folders), strict=True):
            print(f"{title:32} {verdict}", flush=True)
            failures, hits = failures + verdict.startswith("FAILED"), hits + counted
    moments = ", ".join(f"{moment} {hits[moment]}" for moment in kills.MOMENTS)
    print(f"{hits.total()} kills hit a live process and resumed to the same result: {moments}.")
    print(f"{failures} of {len(tests)} fault tests failed, in {time.perf_counter() - began:.0f} s.")
    if not failures:
        shutil.rmtree(root)
    return int(bool(failures))


if __name__ == "__main__":
    sys.exit(main())
