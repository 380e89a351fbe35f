"""Runs a sweep: whatever of its trials is not yet done, here or on a cluster."""

import dataclasses
import filecmp
import shutil
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path
from typing import Any

from reverie.engine.backend import devices
from reverie.engine.caveats import Caveat
from reverie.engine.errors import InputError
from reverie.engine.run import Run
from reverie.engine.runs import registry
from reverie.engine.runs.folder import RUNS, RunFolder, require_unused, unused_folder
from reverie.engine.search import cluster, leaderboard, local, tasks
from reverie.engine.search.ensemble import make_ensemble
from reverie.engine.search.leaderboard import Leaderboard
from reverie.engine.search.space import Space
from reverie.engine.settings import Settings
from reverie.engine.training import setup
from reverie.engine.training.control import Control
from reverie.engine.training.session import plain_faults


@dataclass(frozen=True)
class SweepRequest:
    base: Settings
    space: Space
    out: Path | None = None
    rank: str = ""
    """The validation metric to rank by; by default the model's headline."""
    gpus: int | None = None
    cluster: str = ""
    source: Any = None
    test_source: Any = None
    validation_source: Any = None
    """Data in memory, in place of the sources that the settings name."""


def run_sweep(sweep: SweepRequest, control: Control, begun: Callable[[Path], None] = lambda _: None) -> Leaderboard:
    """`begun` is given the sweep's folder once its leaderboard can be read. `control` can stop it."""
    sweep.space.trials(sweep.base)  # A mistake is named before a folder is made.
    leaderboard.parse_rank(sweep.rank)
    gpus = [] if sweep.cluster else _gpus(sweep)
    fresh = not (sweep.out and leaderboard.is_sweep(sweep.out))
    if sweep.out and fresh:
        require_unused(sweep.out)
    with plain_faults(), ExitStack() as stack:
        client = stack.enter_context(cluster.connected(sweep.cluster)) if sweep.cluster else None
        existed = bool(sweep.out and sweep.out.expanduser().exists())
        folder = RunFolder(sweep.out or unused_folder(RUNS, f"sweep-{sweep.base.preset.name}"))
        folder.path.mkdir(parents=True, exist_ok=True)
        folder.lock()
        stack.callback(folder.unlock)
        cache = tasks.DataCache(control.report_loading)
        try:
            sweep = dataclasses.replace(sweep, base=_with_kept_data(sweep, folder.path))
            record, todo = _plan(sweep, folder, cache, cluster.slots(client) if client else len(gpus), bool(gpus))
            if todo and gpus and _is_left_open(sweep):
                told: list[Caveat] = []
                task = max(todo, key=lambda task: task.work / devices.WORK_FOR_A_GPU[task.replays])
                device = devices.choose_device("auto", task.work, task.replays, told.append)
                gpus = [] if device.index is None else [[device.index]]
                if not gpus:  # The CPU does best with smaller stacks.
                    record, todo = _plan(sweep, folder, cache, 0, on_gpu=False)
                    todo = [dataclasses.replace(task, caveats=told) for task in todo]
        except BaseException:
            if fresh:
                folder.discard(keep_empty=existed)
            raise
        leaderboard.write_record(folder.path, record)
        stack.enter_context(_watching_for_stop(folder, control))
        registry.remember(folder.path)
        begun(folder.path)
        began = time.perf_counter()
        try:
            if todo and client:
                cluster.run_tasks(todo, cache, control, client)
            elif todo:
                local.run_tasks(todo, cache, control, gpus)
        finally:
            record["train_seconds"] += time.perf_counter() - began if todo else 0
            leaderboard.write_record(folder.path, record)
    ranked = leaderboard.read_leaderboard(folder.path)
    if sweep.space.bags > 1 and ranked.best and not control.stopping:
        _average_bags(ranked, ranked.best)
    return ranked


def _average_bags(ranked: leaderboard.Leaderboard, best: Path) -> None:
    if Run(best).predicts_a_target:
        shutil.rmtree(ranked.path / leaderboard.BAGGED, ignore_errors=True)  # It follows from the trials.
        make_ensemble([ranked.path], ranked.path / leaderboard.BAGGED)


@contextmanager
def _watching_for_stop(folder: RunFolder, control: Control) -> Iterator[None]:
    """Notice `reverie stop`."""
    over = threading.Event()

    def watch() -> None:
        while not over.wait(0.25):
            if folder.stop_requested():
                control.stop()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _plan(
    sweep: SweepRequest, folder: RunFolder, cache: tasks.DataCache, slots: int, on_gpu: bool
) -> tuple[dict[str, Any], list[tasks.SweepTask]]:
    trials = sweep.space.trials(sweep.base)
    trials = [dataclasses.replace(t, settings=setup.with_sources(t.settings, folder.path)) for t in trials]
    record = leaderboard.enrol(folder.path, trials, sweep.rank)
    by_data: dict[str, list[tuple[Settings, Path]]] = {}
    for trial, listed in zip(trials, record["trials"], strict=True):
        by_data.setdefault(tasks.data_key(trial.settings), []).append((trial.settings, folder.path / listed["folder"]))
    todo: list[tasks.SweepTask] = []
    for key, group in by_data.items():
        settings = group[0][0]
        fingerprint = cache.get(settings).fingerprint
        if record["fingerprints"].setdefault(sha256(key.encode()).hexdigest()[:20], fingerprint) != fingerprint:
            raise InputError(f"{settings.data.source} has changed since this sweep began. Choose another --out.")
        unfinished = [pair for pair in group if RunFolder(pair[1]).summary().status not in ("finished", "diverged")]
        if unfinished:
            todo += tasks.plan(unfinished, cache, slots // len(by_data), "cuda" if on_gpu else "cpu")
    return record, todo


def _with_kept_data(sweep: SweepRequest, folder: Path) -> Settings:
    """Data with no file of its own is kept once for all the trials, and never replaces what is kept already."""
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        in_memory = (sweep.source, sweep.test_source, sweep.validation_source)
        settings = setup.with_sources(sweep.base, Path(scratch), in_memory)
        for key, source in settings.sources.items():
            kept = Path(source)
            if kept.parent == Path(scratch):
                if not (folder / kept.name).exists():
                    kept.replace(folder / kept.name)
                elif not filecmp.cmp(kept, folder / kept.name, shallow=False):
                    raise InputError("The data has changed since this sweep began. Choose another --out.")
                settings = settings.replace({key: str(folder / kept.name)})
    return settings


def _is_left_open(sweep: SweepRequest) -> bool:
    """Whether a GPU is to be used only if some task is large enough to gain from one, and one passes its trial."""
    return sweep.base.run.device.lower() == "auto" and not sweep.gpus


def _gpus(sweep: SweepRequest) -> list[list[int]]:
    """For each process, the GPUs that it may take, best first.

    This one tries only its own, as a trial holds a GPU's memory, or the whole of an exclusive one, until it ends.
    """
    name = sweep.base.run.device.lower()
    if sweep.gpus == 0:
        return []
    if _is_left_open(sweep):
        return [[gpu] for gpu in devices.free_gpus()[:1]]
    device = devices.choose_device("cuda" if sweep.gpus and name == "auto" else name)
    own = [] if device.index is None else [device.index]
    if not sweep.gpus:
        return [own] if own else []
    free = devices.free_gpus() if name in ("auto", "cuda") else own
    if sweep.gpus > len(free):
        raise InputError(f"--gpus {sweep.gpus} asks for more than the {len(free)} that --device {name} offers.")
    others = [gpu for gpu in free if gpu not in own]
    workers = sweep.gpus - 1
    return [own, *(others[worker::workers] for worker in range(workers))]
