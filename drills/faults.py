"""What can happen to a run's files between two commands. Each test is given an unbroken run to compare with."""

import json
import math
import os
import shutil
import signal
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from drills import kills
from drills.commands import Child, assert_same, reverie, run_command, untouched
from reverie.engine.runs import checkpoints
from reverie.engine.runs.folder import FORMAT, RunFolder

RUN = run_command("mlp", {"train.epochs": 40, "train.batch_size": 4, "train.learning_rate": 0.1, "train.patience": 40})
"""It overfits early, so its best checkpoint is not its last."""


def killed_midway(out: str = "run") -> Path:
    reverie(*RUN, "--out", out, prepare=partial(kills.ambush, "saving", 2, 1)).expect(-signal.SIGKILL)
    return Path(out)


def _rewrite(path: Path, change: Callable[[bytes], bytes]) -> None:
    content = path.read_bytes()
    assert change(content) != content
    path.write_bytes(change(content))


def damaged_checkpoint(unbroken: Path) -> None:
    """The last and the best, cut short or with one bit flipped. Each gives way, with a message."""
    summary = RunFolder(unbroken).summary()
    assert 0 < summary.result_step < summary.steps
    for step, spoil in (
        (summary.steps, lambda content: content[: len(content) // 2]),
        (summary.result_step, lambda content: content[:-9] + bytes([content[-9] ^ 4]) + content[-8:]),
    ):
        run = shutil.copytree(unbroken, f"spoilt-{step}")
        _rewrite(checkpoints.path_of(RunFolder(run), step), spoil)
        reverie("predict", run, "--data", "data/table.csv").expect(0, f"step {step:,}", "is damaged")
        reverie("resume", run).expect(0, f"step {step:,}", "is damaged")
        assert_same(run, unbroken)
    for checkpoint in RunFolder(run).checkpoints.iterdir():
        checkpoint.write_bytes(b"")
    with untouched(run):
        reverie("resume", run).expect(2, "Every checkpoint is damaged")


def killed_sweep(_: Path) -> None:
    """Between the first checkpoints of its stacked trials, and again later. The same command does what is left."""
    command = ["sweep", *RUN[1:], "--epochs", 8, "--grid", "run.seed=1,2,3", "--json", "--out"]
    whole = json.loads(reverie(*command, "whole").expect(0).out)
    for turn in (1, 3):
        reverie(*command, "cut", prepare=partial(kills.ambush, "saving", turn, 0.001)).expect(-signal.SIGKILL)
    cut = json.loads(reverie(*command, "cut").expect(0).out)
    for found, expected in zip(cut["trials"], whole["trials"], strict=True):
        assert found["status"] == "finished", found
        losses = [trial["metrics"]["test"]["loss"] for trial in (found, expected)]
        assert math.isclose(*losses, rel_tol=1e-3), f"{found['run']} has the losses {losses}"


def two_processes(unbroken: Path) -> None:
    """Of two started at once, one trains. While one is live, a second is refused, and can still read and stop it."""
    first, second = (Child(*RUN, "--out", "raced") for _ in range(2))
    winner, loser = sorted((first.wait(), second.wait()), key=lambda ending: ending.status)
    winner.expect(0), loser.expect(2, "raced")
    assert_same("raced", unbroken)

    live = Child(*RUN, "--epochs", 0, "--set", "train.patience=0", "--out", "live")
    try:
        while not RunFolder("live").has_summary():
            assert not os.waitid(os.P_PID, live.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT), "It ended by itself"
            time.sleep(0.01)
        os.kill(live.pid, signal.SIGSTOP)  # So that it leaves the core to the others.
        reverie("resume", "live").expect(2, "another process")
        reverie(*RUN, "--out", "live").expect(2, "never overwritten")
        reverie("predict", "live", "--data", "data/table.csv").expect(0)
        os.kill(live.pid, signal.SIGCONT)
        reverie("stop", "live").expect(0, "is now stopped")
    except BaseException:
        live.kill()
        raise
    live.wait().expect(0)


def newer_format(unbroken: Path) -> None:
    """It is refused and left alone, though only its checkpoints say so, and it hides no other run."""
    shutil.copytree(unbroken, "runs/old")
    new = RunFolder(shutil.copytree(unbroken, "runs/new"))
    _rewrite(new.path / "summary.json", lambda text: json.dumps(json.loads(text) | {"format": FORMAT + 1}).encode())
    _rewrite(new.config, lambda text: text + b"\n[future]\nsetting = 1\n")
    with untouched(new.path):
        reverie("resume", new.path).expect(2, f"format {FORMAT + 1}", "Upgrade")
        reverie("eval", new.path).expect(2, "Upgrade")
    assert sorted(run["status"] for run in json.loads(reverie("runs", "--json").out)) == ["failed", "finished"]

    old = RunFolder("runs/old")
    latest = checkpoints.path_of(old, checkpoints.steps(old)[-1])
    _rewrite(latest, lambda content: content.replace(b'"format":"%d"' % FORMAT, b'"format":"%d"' % (FORMAT + 1)))
    with untouched(old.path):
        reverie("resume", old.path).expect(2, "Upgrade")


def moved_run(unbroken: Path) -> None:
    """Alone, and then with its data, as when a project is copied to another machine."""
    Path("far away").mkdir()
    alone = killed_midway().rename("far away/é")
    together = shutil.copytree(alone, "project/runs/run")
    reverie("resume", alone).expect(0)
    assert_same(alone, unbroken)
    Path("data").rename("project/data")
    reverie("resume", together).expect(0)
    assert_same(together, unbroken)


def changed_data(unbroken: Path) -> None:
    """One changed cell is refused, and so is a missing file. The same table saved another way is the same data."""
    run, table = killed_midway(), Path("data/table.csv")
    original = table.read_bytes()
    with untouched(run):
        _rewrite(table, lambda content: content.replace(b"oak", b"elm", 1))
        reverie("resume", run).expect(2, "table.csv has changed")
        table.unlink()
        reverie("resume", run).expect(2, "no longer at", "data.source")
    table.write_bytes(original.replace(b"\n", b"\r\n"))
    reverie("resume", run).expect(0)
    assert_same(run, unbroken)
