"""`sweep`."""

from __future__ import annotations

import math
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from reverie.engine import processes
from reverie.engine.training.control import Abandoned, Control
from reverie.tui.commands import options as o
from reverie.tui.commands.background import in_background
from reverie.tui.commands.output import beside_baseline, complain, number, print_json, print_table, printable, say

if TYPE_CHECKING:
    from reverie.engine.search.leaderboard import Leaderboard

_BEGUN = "Sweeping"
_SHOWN = 20
_LINE_SECONDS = 2.0


def sweep(
    context: typer.Context,
    preset: o.Preset,
    grid: Annotated[list[str] | None, o.option("KEY=a,b,c", "Values to try, or LOW..HIGH[:log]; repeatable")] = None,
    draws: Annotated[int, o.option("N", "Try N choices at random, not the whole grid", "--random", min=0)] = 0,
    seeds: Annotated[int, o.option("N", "Repeat each choice over N seeds", min=1)] = 1,
    folds: Annotated[int, o.option("K", "K-fold cross-validation", min=0)] = 0,
    bags: Annotated[int, o.option("N", "Train on N resamples, and average the best choice's", min=0)] = 0,
    rank: Annotated[str, o.option("METRIC", "The validation metric to rank by, with :max or :min if need be")] = "",
    gpus: Annotated[int | None, o.option("N", "GPUs to use; by default one, if it pays", min=0)] = None,
    cluster: Annotated[str, o.option("ADDRESS", "A Dask scheduler, as tcp://HOST:PORT")] = "",
    data: o.Data = None,
    validation_data: o.ValidationData = None,
    test_data: o.TestData = None,
    start_from: o.From = None,
    target: o.Target = None,
    assignments: o.Set = None,
    epochs: o.Epochs = None,
    max_seconds: o.MaxSeconds = None,
    seed: o.Seed = None,
    device: o.Device = None,
    threads: o.Threads = None,
    out: Annotated[
        Path | None, o.option("DIR", "The sweep's folder. Given again, only what is unfinished is done")
    ] = None,
    detach: o.Detach = False,
    as_json: o.Json = False,
    trust: o.Trust = False,
) -> None:
    """Train many settings, and rank them on validation data."""
    from reverie.engine.runs.folder import RUNS, unused_folder
    from reverie.engine.search.space import Space, parse_grid

    base = o.settings_from(**context.params)
    space = Space(parse_grid(grid or ()), draws, seeds, folds, bags)
    count = len(space.trials(base))
    if detach:
        _detach((out or unused_folder(RUNS, f"sweep-{base.preset.name}")).expanduser().resolve(), as_json)
        return
    control = Control()
    progress = _Progress(count)

    def work() -> Leaderboard | None:
        from reverie.engine.search.sweep import SweepRequest, run_sweep

        try:
            return run_sweep(SweepRequest(base, space, out, rank, gpus, cluster), control, progress.begun)
        except Abandoned:
            return None

    board, caught = in_background(work, control, progress.show)
    if board and as_json:
        print_json(board.as_dict())
    elif board:
        _print_board(board)
    if control.stopping:
        say("Stopped. The same command, with the same --out, does what is left.")
    finished = bool(board and any(entry.status == "finished" for entry in board.trials))
    if board and not finished and not control.stopping:
        complain(f"No trial finished. The first: {board.as_dict()['trials'][0]['message']}")
    raise typer.Exit(128 + caught if caught else int(not finished and not control.stopping))


def _detach(out: Path, as_json: bool) -> None:
    """Give the same command to a process that outlives this one, and wait until its trials have begun."""
    from reverie.engine.search.leaderboard import read_leaderboard

    arguments = [argument for argument in sys.argv[1:] if argument not in ("--detach", "--json")]
    command = processes.python("reverie.tui", *arguments, "--out", out)
    out.parent.mkdir(parents=True, exist_ok=True)
    with (log := out.with_name(f"{out.name}.log")).open("ab") as errors:
        start = errors.tell()
        child = processes.start_apart(command, stdout=subprocess.DEVNULL, stderr=errors)
    while child.poll() is None and _BEGUN.encode() not in log.read_bytes()[start:]:
        time.sleep(0.05)
    say(log.read_bytes()[start:].decode(errors="replace").rstrip())
    if child.returncode:
        raise typer.Exit(child.returncode)
    if as_json:
        print_json(read_leaderboard(out).as_dict())
    else:
        print(printable(f"In the background: {out}\n`reverie open` follows it, and `reverie stop` ends it."))


class _Progress:
    def __init__(self, trials: int) -> None:
        self._trials = trials
        self._next = 0.0
        self._last = ""
        self._folder: Path | None = None

    def begun(self, folder: Path) -> None:
        self._folder = folder
        self._next = time.monotonic() + _LINE_SECONDS
        say(
            f"{_BEGUN} {self._trials:,} trials in {folder}"
            + ("; `reverie open` follows it" if sys.stderr.isatty() else "")
        )

    def show(self) -> None:
        if self._folder and (began := time.monotonic()) >= self._next:
            from reverie.engine.search.leaderboard import read_leaderboard

            states = Counter(entry.status for entry in read_leaderboard(self._folder).trials)
            line = ", ".join(f"{count:,} {status}" for status, count in sorted(states.items()))
            if line != self._last:
                say(line)
            self._last = line
            self._next = began + max(_LINE_SECONDS, 100 * (time.monotonic() - began))


def _print_board(board: Leaderboard) -> None:
    from reverie.engine.search.leaderboard import BAGGED

    keys = list(board.candidates[0].choice)
    repeated = len(board.candidates[0].entries) > 1
    rows = []
    for candidate in board.candidates[:_SHOWN]:
        states = Counter(entry.status for entry in candidate.entries)
        mean = "" if math.isnan(candidate.mean) else number(candidate.mean)
        std = f" ± {candidate.std:.2g}" if mean and repeated else ""
        state = ", ".join(f"{count} {status}" if repeated else status for status, count in states.items())
        rows.append([candidate.entries[0].path.name, *candidate.choice.values(), mean + std, state])
    print_table(["first trial" if repeated else "trial", *keys, f"validation {board.metric}".strip(), "status"], rows)
    lines = [f"... and {len(board.candidates) - _SHOWN:,} more."] if len(board.candidates) > _SHOWN else []
    faults = [entry for entry in board.trials if entry.status in ("failed", "diverged")]
    lines += [f"{entry.path.name}: {entry.summary.message}" for entry in faults[:3] if entry.summary]
    lines.append(f"{len(board.trials):,} trials in {board.train_seconds:.1f} s.")
    if best := board.best_summary:
        lines += [f"Best: {board.best}", *beside_baseline(best.report), *best.caveats]
    elif done := [entry.summary for entry in board.trials if entry.summary and entry.status == "finished"]:
        names = ", ".join(done[0].metrics.get("validation", ()))
        if not names:
            lines.append("These runs have no validation metrics, so they are not ranked. See data.validation.")
        elif board.metric not in done[0].metrics["validation"]:
            lines.append(f"Nothing is ranked. Repeat with this --out, and a --rank among: {names}.")
    if (board.path / BAGGED).exists():
        lines.append(f"The average of its bags: {board.path / BAGGED}")
    print(printable("\n".join(lines)))
