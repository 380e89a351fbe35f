"""The Python interface."""

import builtins
import signal
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from reverie.engine.arrays import Array
from reverie.engine.backend import devices
from reverie.engine.caveats import Caveat, about, warn
from reverie.engine.errors import TrainingError
from reverie.engine.isolation import exclusive, isolated
from reverie.engine.run import BaseRun, Run
from reverie.engine.runs.inheritance import resolve_run
from reverie.engine.search.compare import compare as compare_runs
from reverie.engine.search.ensemble import Ensemble, make_ensemble, open_run
from reverie.engine.search.leaderboard import Leaderboard
from reverie.engine.search.posterior import posterior as posteriors
from reverie.engine.search.space import Range, Space
from reverie.engine.search.sweep import SweepRequest, run_sweep
from reverie.engine.settings import Settings, by_key
from reverie.engine.training.background import signals_caught
from reverie.engine.training.callback import Callback
from reverie.engine.training.control import Control
from reverie.engine.training.progress import progress_bar
from reverie.engine.training.request import Listener, RunRequest
from reverie.engine.training.session import run_session

__all__ = ["Range", "Run", "compare", "ensemble", "load", "posterior", "resume", "sweep", "train"]


def train(
    preset: str | Path,
    data: Any = None,
    *,
    validation_data: Any = None,
    test_data: Any = None,
    start_from: str | Path | Run | None = None,
    target: str | None = None,
    settings: Mapping[str, Any] | None = None,
    epochs: int | None = None,
    max_seconds: float | None = None,
    seed: int | None = None,
    device: str | None = None,
    threads: int | None = None,
    out: str | Path | None = None,
    trust: bool = False,
    callback: Listener | None = None,
    progress: bool = False,
) -> Run:
    """Train a preset, given by name or as a TOML file. The arguments are those of `reverie run`.

    `data` is a name, a path, an array, a tensor, an (x, y) pair or a data frame. Bad input raises `InputError`,
    and a run that diverges or fails raises `TrainingError`.
    `callback` gets each logged record, and stops the run by returning False. `progress` shows a bar.
    """
    options = {"target": target, "epochs": epochs, "max_seconds": max_seconds, "seed": seed, "device": device}
    sources = (data, test_data, validation_data)
    resolved = _resolved(preset, sources, start_from, settings, options | {"threads": threads}, trust)
    request = RunRequest(resolved, Path(out) if out else None, *map(_in_memory, sources))
    return _train(request, callback, progress)


def resume(
    run: str | Path | Run,
    *,
    epochs: int | None = None,
    max_seconds: float | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str | None = None,
    threads: int | None = None,
    trust: bool = False,
    callback: Listener | None = None,
    progress: bool = False,
) -> Run:
    """Continue a run from its latest checkpoint, to `epochs` or `max_seconds` in all if either is given."""
    path = run.path if isinstance(run, Run) else Path(run)
    request = RunRequest(run=path, edits=settings or {}, device=device, threads=threads, trusted=trust)
    return _train(replace(request, epochs=epochs, max_seconds=max_seconds), callback, progress)


def load(run: str | Path, *, at: int | None = None, device: str = "cpu", trust: bool = False) -> Run | Ensemble:
    """Open a run folder. One that names its own `model.class`, and was made elsewhere, needs `trust`."""
    opened = open_run(run, at=at, trust=trust, device=device)
    warn(map(Caveat, opened.warnings))
    return opened


def sweep(
    preset: str | Path,
    grid: Mapping[str, Sequence[Any] | Range] | None = None,
    data: Any = None,
    *,
    validation_data: Any = None,
    test_data: Any = None,
    start_from: str | Path | Run | None = None,
    target: str | None = None,
    settings: Mapping[str, Any] | None = None,
    random: int = 0,
    seeds: int = 1,
    folds: int = 0,
    bags: int = 0,
    rank: str = "",
    gpus: int | None = None,
    cluster: str = "",
    out: str | Path | None = None,
    trust: bool = False,
) -> Leaderboard:
    """Train many settings, and rank them on validation data. The arguments are those of `reverie sweep`."""
    sources = (data, test_data, validation_data)
    base = _resolved(preset, sources, start_from, settings, {"target": target}, trust)
    space = Space(grid or {}, random, seeds, folds, bags)
    folder = Path(out) if out else None
    request = SweepRequest(base, space, folder, rank, gpus, cluster, *map(_in_memory, sources))
    control = Control()
    with _interruptible(control):
        leaderboard = run_sweep(request, control)
    if leaderboard.best_summary:
        warn(map(Caveat, leaderboard.best_summary.caveats))
    return leaderboard


@exclusive
def ensemble(runs: Sequence[str | Path | BaseRun], out: str | Path | None = None, *, trust: bool = False) -> Ensemble:
    """Average the predictions of runs into a new run."""
    made = make_ensemble([run.path if isinstance(run, BaseRun) else run for run in runs], out, trust=trust)
    warn(map(Caveat, made.summary.caveats))
    return made


@exclusive
def compare(
    first: str | Path | Run | Ensemble, second: str | Path | Run | Ensemble, data: Any = None
) -> dict[str, Any]:
    """What `reverie compare --json` prints."""
    one, other = (load(run) if isinstance(run, str | Path) else run for run in (first, second))
    return compare_runs(one, other, data)


@exclusive
def posterior(runs: Sequence[str | Path | Run], data: Any, priors: Sequence[float] = ()) -> Array:
    """Each model's posterior probability given each row of `data`, as [rows, runs]."""
    opened = [Run(run) if isinstance(run, str | Path) else run for run in runs]
    answer = posteriors(opened, data, priors)
    warn([*answer.notes, *(verdict for run in opened for verdict in about(run.path.name, run.verdicts))])
    return answer.values


def _resolved(
    preset: str | Path,
    sources: Sequence[Any],
    start_from: str | Path | Run | None,
    settings: Mapping[str, Any] | None,
    options: Mapping[str, Any],
    trust: bool,
) -> Settings:
    named = {
        name: source if _in_memory(source) is None else "-"
        for name, source in zip(("data", "test_data", "validation_data"), sources, strict=True)
    }
    named["start_from"] = start_from.path if isinstance(start_from, BaseRun) else start_from
    return resolve_run(preset, dict(settings or {}) | by_key(**options, **named), trusted=trust)


def _in_memory(data: Any) -> Any:
    return None if isinstance(data, str | Path) else data


@contextmanager
def _interruptible(control: Control) -> Iterator[None]:
    """A signal stops the work at a checkpoint, and is then raised again. The caller gets its thread count back."""
    threads = devices.threads_now()
    caught: list[int] = []
    try:
        with isolated(), signals_caught(lambda _: control.stop()) as caught:
            yield
    finally:
        devices.use(devices.CPU, threads)
        if caught:
            signal.raise_signal(caught[0])


def _train(request: RunRequest, callback: Listener | None, progress: bool) -> Run:
    """An interrupt goes on up in a script. In a notebook it ends only the training, so that the cell gets its run."""
    listener = Callback(callback)
    control = Control()
    try:
        with _interruptible(control), progress_bar() if progress else nullcontext() as control.on_snapshot:
            run_session(replace(request, listeners=[listener]), control)
        listener.raise_fault(control.snapshot.path)
    except KeyboardInterrupt as interrupt:
        if control.snapshot.path is None:
            raise
        kept = f"Interrupted. The run is kept in {control.snapshot.path}, and `resume` continues it."
        if not hasattr(builtins, "__IPYTHON__"):
            interrupt.add_note(kept)
            raise
        warn([Caveat(kept)])
    last = control.snapshot
    if request.run:  # A continued run's notes are of damaged checkpoints.
        warn(map(Caveat, last.notes))
    if last.error:
        raise last.error
    if last.status == "diverged":
        raise TrainingError(f"{last.message} The run is in {last.path}.")
    assert last.path is not None
    run = Run(last.path, trust=True)
    warn(map(Caveat, run.summary.caveats))
    return run
